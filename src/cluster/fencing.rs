//! Fencing one Node: Kubernetes' non-graceful node shutdown, without the wait for the Node to turn NotReady.

use futures::{StreamExt, stream};
use herdbook_actors::{FenceResult, NodeRef};
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::{Collection, code};
use super::keys;
use super::node_resources::{Node, Pod, get_node, select_pods};
use super::objects::NodeTaint;
use super::watch::list;

/// The maximum number of concurrent pod deletions for one Node.
const DELETE_CONCURRENCY: usize = 16;
/// The maximum number of attempts at a patch that conflicts with another writer of the Node.
const MAX_PATCH_ATTEMPTS: usize = 5;

fn build_taint() -> NodeTaint {
    NodeTaint {
        key: "node.kubernetes.io/out-of-service".to_owned(),
        value: "nodeshutdown".to_owned(),
        effect: "NoExecute".to_owned(),
        time_added: Some(format!("{:.0}", jiff::Timestamp::now())),
    }
}

/// See [`herdbook_actors::Cluster::fence`].
pub async fn fence_node(client: &Client, node: &NodeRef) -> kube::Result<FenceResult> {
    let taint = build_taint();
    let add_taint = |found: &Node| {
        let is_tainted = found.spec.taints.iter().any(|present| present.id() == taint.id());
        match (is_tainted, found.metadata.annotations.contains_key(keys::FENCED)) {
            (true, true) => None,
            (true, false) => Some((found.spec.taints.clone(), json!("taint-set-by-another-writer"))),
            (false, _) => {
                Some(([&found.spec.taints[..], std::slice::from_ref(&taint)].concat(), json!(keys::OWN_TAINT)))
            }
        }
    };
    let Some(found) = patch_taints(client, node, add_taint).await? else { return Ok(FenceResult::default()) };

    let mut result = FenceResult { attached_volume_count: found.status.volumes_attached.len(), ..Default::default() };
    let deletions = stream::iter(list_pods_to_delete(client, node).await?).map(async |pod| {
        let pods = Collection::new(client, format!("/api/v1/namespaces/{}/pods", pod.metadata.namespace));
        pods.force_delete(&pod.metadata.name, &pod.metadata.uid).await
    });
    // Every pod gets its attempt, so that a webhook that rejects one deletion does not hold the others.
    for deletion in deletions.buffer_unordered(DELETE_CONCURRENCY).collect::<Vec<_>>().await {
        match deletion {
            Ok(()) => result.deleted_pod_count += 1,
            Err(error) if code(&error) == Some(403) => result.deletion_forbidden = true,
            Err(error) => return Err(error),
        }
    }
    if result.deletion_forbidden {
        tracing::warn!(node = %node.name, "no right to delete pods: fencing set only the out-of-service taint");
    }
    Ok(result)
}

/// Returns `NAMESPACE/NAME` of a pod that fencing should have deleted, or `None` if `node` is not fenced.
pub async fn find_fenced_pod(client: &Client, node: &NodeRef) -> kube::Result<Option<String>> {
    if get_node(client, node).await?.is_none_or(|found| !found.metadata.annotations.contains_key(keys::FENCED)) {
        return Ok(None);
    }
    let pods = list_pods_to_delete(client, node).await?;
    let remaining = pods.into_iter().find(|pod| !pod.is_finished());
    Ok(remaining.map(|pod| pod.get_qualified_name()))
}

/// See [`herdbook_actors::Cluster::unfence`].
pub async fn unfence_node(client: &Client, node: &NodeRef) -> kube::Result<()> {
    let taint_id = build_taint().id();
    let remove_taint = |found: &Node| {
        let is_own = found.metadata.annotations.get(keys::FENCED)? == keys::OWN_TAINT;
        let remaining = found.spec.taints.iter().filter(|taint| !is_own || taint.id() != taint_id);
        Some((remaining.cloned().collect(), Value::Null))
    };
    patch_taints(client, node, remove_taint).await.map(drop)
}

/// Lists the pods of `node` that do not tolerate the taint. Mirror pods are left out: they belong to the kubelet.
async fn list_pods_to_delete(client: &Client, node: &NodeRef) -> kube::Result<Vec<Pod>> {
    let (mut pods, _) = list::<Pod>(client, &select_pods(node)).await?;
    let taint = build_taint();
    pods.retain(|pod| !pod.is_mirror() && !pod.tolerates(&taint));
    Ok(pods)
}

/// Writes the taints and the value of [`keys::FENCED`] that `build_change` returns, if any, in one conditional patch.
/// Returns the Node as it was before, or `None` if it does not exist.
async fn patch_taints(
    client: &Client,
    node: &NodeRef,
    build_change: impl Fn(&Node) -> Option<(Vec<NodeTaint>, Value)>,
) -> kube::Result<Option<Node>> {
    let mut attempt_count = 0;
    loop {
        let Some(found) = get_node(client, node).await? else { return Ok(None) };
        let Some((taints, annotation)) = build_change(&found) else { return Ok(Some(found)) };
        let metadata =
            json!({"resourceVersion": found.metadata.resource_version, "annotations": {keys::FENCED: annotation}});
        let patch = json!({"metadata": metadata, "spec": {"taints": taints}});
        attempt_count += 1;
        match Collection::new(client, keys::NODES_PATH).patch::<IgnoredAny>(&node.name, &patch).await {
            Err(error) if matches!(code(&error), Some(404 | 409)) && attempt_count < MAX_PATCH_ATTEMPTS => {}
            result => return result.map(|_| Some(found)),
        }
    }
}
