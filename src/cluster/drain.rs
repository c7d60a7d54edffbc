//! Draining one Node: R11 (removing), D4 (drain order) and D5 (protected pods).

use futures::StreamExt;
use herdbook_actors::{DrainContext, NodeRef, Obstacle};
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::json;

use super::api::{Collection, cause, code};
use super::cordon::cordon_node;
use super::node_resources::{Pod, PodMeta, get_node, select_pods};
use super::volumes;
use super::watch::{list, list_cached};

/// How many evictions of one Node are under way at once.
const EVICTIONS: usize = 8;

/// The unfinished pods of a Node.
struct NodePods {
    staying: Vec<Pod>,
    leaving: Vec<Pod>,
}

/// Evicts once the pods that are still on the Node, and says what is left.
///
/// `is_plain` says that the watch shows the Node cordoned and with no volume. With no pod to move, it is then not read.
pub async fn drain(
    client: &Client,
    node: &NodeRef,
    is_plain: bool,
    context: &mut DrainContext,
) -> kube::Result<Option<Obstacle>> {
    let listed = if is_plain { Some(list_pods(client, node, context).await?) } else { None };
    if listed.as_ref().is_some_and(|pods| pods.leaving.is_empty()) {
        return Ok(None);
    }
    let Some(found) = get_node(client, node).await? else { return Ok(None) };
    let cordon = found.get_cordon_state();
    let needs_cordon = !cordon.is_cordoned || !cordon.is_annotated;
    if needs_cordon && !cordon_node(client, node, cordon, &found.metadata.labels, None).await? {
        return Ok(None);
    }
    let NodePods { staying, leaving } = match listed {
        Some(pods) => pods,
        None => list_pods(client, node, context).await?,
    };
    if leaving.is_empty() {
        let attached = found.status.volumes_attached.into_iter().map(|volume| volume.name).collect();
        let awaited = volumes::awaited(client, attached, staying.iter().flat_map(Pod::claims).collect()).await?;
        return Ok(awaited.map(|name| Obstacle::Volume { name }));
    }
    let (is_ready, waits_for_protected_pods) = (found.is_ready(), context.waits_for_protected_pods);
    let has_ordinary_pod = leaving.iter().any(|pod| !pod.is_system_critical());
    let steps = futures::stream::iter(leaving).map(async |pod| {
        let is_early = has_ordinary_pod && pod.is_system_critical();
        match pod.find_protection_marker().filter(|_| is_ready && waits_for_protected_pods) {
            Some(marker) => Some(Obstacle::ProtectedPod { pod: pod.get_qualified_name(), marker: marker.to_owned() }),
            None if !is_early => Some(evict(client, pod, false).await),
            None if is_ready => None,
            // On a Node that is not Ready the other pods never end, and the cut-off must know of this pod's budget.
            None => Some(evict(client, pod, true).await).filter(Obstacle::is_blocking),
        }
    });
    Ok(steps.buffered(EVICTIONS).collect::<Vec<_>>().await.into_iter().flatten().min_by_key(urgency))
}

/// See [`herdbook_actors::Cluster::has_protected_pod`].
pub async fn has_protected_pod(client: &Client, node: &NodeRef) -> kube::Result<bool> {
    let pods: Vec<Pod> = list_cached(client, &select_pods(node)).await?;
    Ok(pods.iter().any(|pod| !pod.is_exempt_from_drain() && pod.find_protection_marker().is_some()))
}

/// A fresh list can have etcd read every pod of the cluster. The server's cache will do to show that pods are left, but
/// never that none is.
async fn list_pods(client: &Client, node: &NodeRef, context: &mut DrainContext) -> kube::Result<NodePods> {
    if context.pods_expected {
        let cached = partition_pods(list_cached(client, &select_pods(node)).await?, context);
        if !cached.leaving.is_empty() {
            return Ok(cached);
        }
    }
    Ok(partition_pods(list(client, &select_pods(node)).await?.0, context))
}

fn partition_pods(mut pods: Vec<Pod>, context: &mut DrainContext) -> NodePods {
    // An evicted pod turns Succeeded before its kubelet has unmounted its volumes and confirmed the deletion.
    pods.retain(|pod| {
        !pod.is_finished() || pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0)
    });
    let list_tolerating =
        || pods.iter().filter(|pod| pod.tolerates_cordon()).map(|pod| pod.metadata.uid.clone()).collect();
    let initial = context.initial_tolerating_pods.get_or_insert_with(list_tolerating);
    // Evicting a pod that came after the cordon would only bring the next one.
    let is_late = |pod: &Pod| pod.tolerates_cordon() && !initial.contains(&pod.metadata.uid);
    let (staying, leaving) = pods.into_iter().partition(|pod| pod.is_exempt_from_drain() || is_late(pod));
    NodePods { staying, leaving }
}

/// What an operator must act on comes first.
fn urgency(obstacle: &Obstacle) -> u8 {
    match obstacle {
        Obstacle::Budget { .. } => 0,
        Obstacle::Error { .. } => 1,
        Obstacle::ProtectedPod { .. } => 2,
        Obstacle::Terminating { finalizers, .. } if !finalizers.is_empty() => 3,
        Obstacle::Terminating { .. } | Obstacle::Volume { .. } => 4,
    }
}

/// A pod counts as left until a later list lacks it, as another may have taken its name.
async fn evict(client: &Client, pod: Pod, is_dry_run: bool) -> Obstacle {
    let (pod, PodMeta { name, namespace, uid, finalizers, deletion_timestamp, .. }) =
        (pod.get_qualified_name(), pod.metadata);
    if deletion_timestamp.is_some() {
        return Obstacle::Terminating { pod, finalizers };
    }
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": uid}, "dryRun": is_dry_run.then_some(["All"])},
    });
    let evictions = Collection::new(client, format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"));
    match evictions.create::<IgnoredAny>(&eviction).await {
        Err(error) if !matches!(code(&error), Some(404 | 409)) => refusal(pod, &error),
        _ => Obstacle::Terminating { pod, finalizers },
    }
}

fn refusal(pod: String, error: &kube::Error) -> Obstacle {
    if let kube::Error::Api(status) = error
        && let Some(details) = &status.details
        && let Some(refusal) = details.causes.iter().find(|cause| cause.reason == "DisruptionBudget")
    {
        // The name is only in the text: "The disruption budget NAME needs 2 healthy pods and has 2 currently".
        let budget = refusal.message.strip_prefix("The disruption budget ").and_then(|rest| rest.split(' ').next());
        return Obstacle::Budget { pod, budget: budget.map(str::to_owned) };
    }
    Obstacle::Error { message: format!("cannot evict {pod}: {}", cause(error)) }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use axum::extract::RawQuery;
    use axum::routing::get;
    use axum::{Json, Router};
    use parking_lot::Mutex;

    use super::*;

    /// Says whether the Node counts as drained, and which lists were asked for.
    async fn second_pass(in_cache: bool, in_etcd: bool) -> (bool, Vec<&'static str>) {
        let lists = Arc::new(Mutex::new(Vec::new()));
        let asked = lists.clone();
        let pods = async move |RawQuery(query): RawQuery| {
            let cached = query.unwrap().contains("resourceVersion=0");
            asked.lock().push(if cached { "cached" } else { "fresh" });
            let pod = json!({"metadata": {"name": "app", "deletionTimestamp": "soon"}});
            let items = Vec::from_iter(if cached { in_cache } else { in_etcd }.then_some(pod));
            Json(json!({"metadata": {"resourceVersion": "1"}, "items": items}))
        };
        let found = async || {
            Json(
                json!({"metadata": {"uid": "1", "annotations": {crate::cluster::keys::CORDONED: ""}}, "spec": {"unschedulable": true}}),
            )
        };
        let server = Router::new().route("/api/v1/pods", get(pods)).route("/api/v1/nodes/n", get(found));
        let node = NodeRef { cluster: "home".into(), name: "n".into(), uid: "1".into() };
        let mut context = DrainContext { pods_expected: true, ..DrainContext::default() };
        let left = drain(&Client::new(server, "default"), &node, true, &mut context).await.unwrap();
        (left.is_none(), lists.lock().clone())
    }

    #[tokio::test]
    async fn the_cache_can_prolong_a_drain_but_not_end_it() {
        assert_eq!(second_pass(true, true).await, (false, vec!["cached"]));
        assert_eq!(second_pass(false, true).await, (false, vec!["cached", "fresh"]));
        assert_eq!(second_pass(false, false).await, (true, vec!["cached", "fresh"]));
    }
}
