//! Cordoning one Node, and undoing only what herdbook set (D1, cancelling; D6, standard signals).

use std::collections::BTreeMap;

use herdbook_actors::{CordonOwner, NodeRef, Papers};
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::{Collection, code};
use super::keys;
use super::node_resources::{Node, get_node};
use super::objects::paper_annotations;

/// What a cordon sets on a Node, and which of it herdbook has set.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CordonState {
    pub is_cordoned: bool,
    /// True if the Node has the annotation [`keys::CORDONED`].
    pub is_annotated: bool,
    owns_cordon: bool,
    owns_label: bool,
}

impl CordonState {
    pub fn new(is_cordoned: bool, annotations: &BTreeMap<String, String>) -> CordonState {
        let annotation = annotations.get(keys::CORDONED);
        let owns = |part| annotation.is_some_and(|list| list.split(',').any(|listed| listed == part));
        // Release 0.1.0 wrote only the removal reason with its cordon.
        let is_leaving = annotation.is_none() && annotations.contains_key("herdbook.io/leaving");
        CordonState {
            is_cordoned,
            is_annotated: annotation.is_some(),
            owns_cordon: owns("cordon") || is_leaving,
            owns_label: owns("label"),
        }
    }

    pub fn get_owner(self) -> Option<CordonOwner> {
        self.is_cordoned.then_some(if self.owns_cordon { CordonOwner::Herdbook } else { CordonOwner::Other })
    }
}

impl Node {
    pub(super) fn get_cordon_state(&self) -> CordonState {
        CordonState::new(self.spec.unschedulable, &self.metadata.annotations)
    }
}

/// Cordons `node`, excludes it from external load balancers and writes `papers`, in one patch. `state` and `labels` are
/// the Node's as last seen. Returns false if the Node does not exist.
pub async fn cordon_node(
    client: &Client,
    node: &NodeRef,
    state: CordonState,
    labels: &BTreeMap<String, String>,
    papers: Option<&Papers>,
) -> kube::Result<bool> {
    let label_value = labels.get(keys::EXCLUDE_FROM_LOAD_BALANCERS);
    let parts =
        [("cordon", state.owns_cordon || !state.is_cordoned), ("label", state.owns_label || label_value.is_none())];
    let owned: Vec<&str> = parts.into_iter().filter_map(|(part, is_owned)| is_owned.then_some(part)).collect();
    let mut annotations = papers.map(paper_annotations).unwrap_or_default();
    annotations.insert(keys::CORDONED.to_owned(), json!(owned.join(",")));
    let labels = json!({keys::EXCLUDE_FROM_LOAD_BALANCERS: label_value.map_or("true", String::as_str)});
    let metadata = json!({"uid": node.uid, "annotations": annotations, "labels": labels});
    patch_node(client, node, &json!({"metadata": metadata, "spec": {"unschedulable": true}})).await
}

/// See [`herdbook_actors::Cluster::uncordon`].
pub async fn uncordon_node(client: &Client, node: &NodeRef) -> kube::Result<()> {
    let Some(state) = get_node(client, node).await?.map(|found| found.get_cordon_state()) else { return Ok(()) };
    let annotations = json!({keys::CORDONED: null, "herdbook.io/leaving": null});
    let mut patch = json!({"metadata": {"uid": node.uid, "annotations": annotations}});
    if state.owns_label {
        patch["metadata"]["labels"] = json!({keys::EXCLUDE_FROM_LOAD_BALANCERS: null});
    }
    if state.owns_cordon {
        patch["spec"] = json!({"unschedulable": null});
    }
    patch_node(client, node, &patch).await.map(drop)
}

/// Applies `patch`, which names the UID of `node`. Returns false if that Node does not exist.
async fn patch_node(client: &Client, node: &NodeRef, patch: &Value) -> kube::Result<bool> {
    match Collection::new(client, keys::NODES_PATH).patch::<IgnoredAny>(&node.name, patch).await {
        Ok(_) => Ok(true),
        // The server refuses to change a UID, which is how it says that this is another Node.
        Err(error) if matches!(code(&error), Some(404 | 409 | 422)) && get_node(client, node).await?.is_none() => {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}
