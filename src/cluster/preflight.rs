//! What must be right before the controller starts. Each fault is one line that says what to do.

use std::time::Duration;

use anyhow::{anyhow, bail};
use futures::future::try_join_all;
use herdbook_actors::PoolSpec;
use kube::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::api::{self, Collection};
use super::keys::{GROUP, VERSION};

/// CRDs that were just applied are served within this.
const CRD_DELAY: Duration = Duration::from_secs(3);

/// Where a right is needed.
#[derive(Clone, Copy)]
enum Place {
    /// In each namespace that is watched.
    Watched,
    /// In herdbook's own namespace.
    Own,
    Cluster,
}

/// Where, the API group, the resource and the verbs.
type Right = (Place, &'static str, &'static str, &'static [&'static str]);

/// The rights without which no pool works; those on Nodes are needed in the pool's cluster. A provider's
/// missing right shows on its pools instead.
const RIGHTS: [Right; 8] = [
    (Place::Watched, GROUP, "herdpools", &["list", "watch", "patch"]),
    (Place::Watched, GROUP, "herdpools/status", &["patch"]),
    (Place::Watched, GROUP, "herdmachines", &["list", "watch", "create", "patch", "delete"]),
    (Place::Watched, "", "events", &["create"]),
    (Place::Own, "coordination.k8s.io", "leases", &["get", "create", "patch"]),
    (Place::Cluster, "", "nodes", &["get", "list", "watch", "patch", "delete"]),
    (Place::Cluster, "", "pods", &["list"]),
    (Place::Cluster, "", "pods/eviction", &["create"]),
];

/// Checks that the API server answers and serves both CRDs.
pub async fn check_cluster(client: &Client, address: &str) -> anyhow::Result<()> {
    let deadline = Instant::now() + CRD_DELAY;
    while Instant::now() < deadline {
        let served =
            Collection::new(client, format!("/apis/{GROUP}")).get::<Value>(VERSION).await.map_err(|error| {
                anyhow!("cannot use the cluster at {address}: {}; check KUBECONFIG and the network", api::cause(&error))
            })?;
        let kinds = served.iter().filter_map(|served| served["resources"].as_array()).flatten();
        if kinds.filter(|kind| kind["name"] == "herdpools" || kind["name"] == "herdmachines").count() == 2 {
            return Ok(());
        }
        sleep(CRD_DELAY / 30).await;
    }
    bail!("herdbook's CRDs are not installed; run: herdbook crds | kubectl apply --server-side -f -");
}

/// Checks the permissions that every pool needs, in `namespaces`; with none, in all.
pub async fn check_rights(client: &Client, namespaces: &[String], lease: &str) -> anyhow::Result<()> {
    check(client, RIGHTS.into_iter().filter(|(scope, ..)| !matches!(scope, Place::Cluster)), namespaces, lease).await
}

/// Like [`check_rights`], but only logs a permission that is missing in one of `namespaces`: such a namespace may
/// have been deleted, which must not stop the pools of the others.
pub async fn check_startup_permissions(client: &Client, namespaces: &[String], lease: &str) -> anyhow::Result<()> {
    let Err(error) = check_rights(client, namespaces, lease).await else { return Ok(()) };
    let required = RIGHTS.into_iter().filter(|(scope, ..)| matches!(scope, Place::Own));
    if namespaces.is_empty() || check(client, required, &[], lease).await.is_err() {
        // The error also lists the missing Node permissions, so that all can be granted at once.
        return check(client, RIGHTS, namespaces, lease).await.and(Err(error));
    }
    tracing::warn!("{error}; starting anyway, as this affects only the pools of those namespaces");
    Ok(())
}

/// Checks the permissions that a pool needs if its Nodes are in herdbook's own cluster.
pub async fn check_own_node_permissions(client: &Client) -> anyhow::Result<()> {
    let result = check(client, RIGHTS.into_iter().filter(|(scope, ..)| matches!(scope, Place::Cluster)), &[], "").await;
    result.map_err(|error| anyhow!("a pool with no cluster.kubeconfigSecret needs the chart's rbac.nodes: {error}"))
}

/// Returns true if `spec` needs bootstrap tokens in herdbook's own cluster.
pub fn needs_token_permission(spec: &PoolSpec) -> bool {
    spec.cluster.is_none() && spec.bootstrap.as_ref().is_some_and(|bootstrap| bootstrap.kubeadm_token)
}

/// Checks that herdbook may create and revoke bootstrap tokens in its own cluster.
pub async fn check_token_permission(client: &Client) -> anyhow::Result<()> {
    let required: [Right; 1] = [(Place::Watched, "", "secrets", &["create", "delete"])];
    let result = check(client, required, &["kube-system".to_owned()], "").await;
    result.map_err(|error| anyhow!("bootstrap.kubeadmToken needs the chart's rbac.kubeadmToken: {error}"))
}

/// Checks the rights that a `cluster.kubeconfigSecret` needs.
pub async fn check_node_rights(client: &Client) -> anyhow::Result<()> {
    let on_nodes = RIGHTS.into_iter().filter(|(place, ..)| matches!(place, Place::Cluster));
    let on_volumes =
        ["persistentvolumeclaims", "persistentvolumes"].map(|kind| (Place::Cluster, "", kind, &["get"][..]));
    check(client, on_nodes.chain(on_volumes), &[], "").await
}

async fn check(
    client: &Client,
    rights: impl IntoIterator<Item = Right>,
    namespaces: &[String],
    lease: &str,
) -> anyhow::Result<()> {
    let mut asked = Vec::new();
    for (place, group, resource, verbs) in rights {
        let (namespaces, name) = match place {
            Place::Watched if !namespaces.is_empty() => (namespaces.iter().map(String::as_str).collect(), ""),
            Place::Own => (vec![client.default_namespace()], lease),
            _ => (vec![""], ""),
        };
        asked.extend(namespaces.into_iter().map(|namespace| lacking(client, namespace, group, resource, name, verbs)));
    }
    let asked = try_join_all(asked).await.map_err(|error| anyhow!("cannot check rights: {}", api::cause(&error)))?;
    let missing: Vec<String> = asked.into_iter().flatten().collect();
    if !missing.is_empty() {
        bail!(
            "missing rights: herdbook may not {}; grant those of the chart's files/rights.yaml",
            missing.join("; nor ")
        );
    }
    Ok(())
}

/// The verbs that are not allowed, in words.
async fn lacking(
    client: &Client,
    namespace: &str,
    group: &str,
    resource: &str,
    name: &str,
    verbs: &[&str],
) -> kube::Result<Option<String>> {
    let reviews = Collection::new(client, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    let (kind, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let mut denied = Vec::new();
    for verb in verbs {
        let attributes = json!({
            "namespace": namespace, "group": group, "resource": kind, "subresource": subresource, "verb": verb, "name": name,
        });
        let review: Value = reviews.create(&json!({"spec": {"resourceAttributes": attributes}})).await?;
        denied.extend((review["status"]["allowed"] != true).then_some(*verb));
    }
    let place = if namespace.is_empty() { String::new() } else { format!(" in the namespace {namespace}") };
    Ok((!denied.is_empty()).then(|| format!("{} {resource}{place}", denied.join(", "))))
}

/// The name that an installation has unless it is given one.
pub async fn default_installation(client: &Client) -> anyhow::Result<String> {
    let advice = "grant get on that namespace, or give --installation";
    let uid = api::cluster_uid(client).await;
    Ok(uid.map_err(|error| anyhow!("cannot read kube-system: {}; {advice}", api::cause(&error)))?.into())
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use axum::{Json, Router};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn crds_that_were_just_applied_are_waited_for() {
        for (seconds, found) in [(2, true), (60, false)] {
            let served = Instant::now() + Duration::from_secs(seconds);
            let discovery = async move || {
                let late = if Instant::now() < served { "other" } else { "herdmachines" };
                Json(json!({"resources": [{"name": "herdpools"}, {"name": late}]}))
            };
            let client =
                Client::new(Router::new().route(&format!("/apis/{GROUP}/{VERSION}"), get(discovery)), "default");
            assert_eq!(check_cluster(&client, "a test").await.is_ok(), found);
        }
    }
}
