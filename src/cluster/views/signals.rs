//! D6: the taint and the annotation by which a Node signals a pending or forbidden removal.

use futures::{StreamExt, TryStreamExt, stream};
use herdbook_actors::{Name, NodeSignals, PoolKey};
use kube::Client;
use serde_json::{Map, Value, json};

use super::Writer;
use crate::cluster::api::{self, Collection};
use crate::cluster::keys;
use crate::cluster::mirror::State;
use crate::cluster::objects::{AnnotationOwner, NodeObject, NodeTaint, Versioned};

const MAX_CONCURRENT_PATCHES: usize = 16;

/// Returns the annotations to set, and with null those to remove. One that another writer has set is left unchanged.
pub(super) fn build_signal_annotations(node: &NodeObject, signals: NodeSignals) -> Map<String, Value> {
    let values = match (signals.scale_down_disabled, node.settings.scale_down_disabled) {
        (true, None) => [json!("true"), json!(keys::SCALE_DOWN_DISABLED)],
        (false, Some(AnnotationOwner::Herdbook)) => [Value::Null, Value::Null],
        _ => return Map::new(),
    };
    [keys::SCALE_DOWN_DISABLED, keys::MANAGED_ANNOTATIONS].map(str::to_owned).into_iter().zip(values).collect()
}

pub(super) fn update_signal_taint(taints: &mut Vec<NodeTaint>, signals: NodeSignals) {
    match (signals.pending_removal, taints.iter().position(|taint| taint.key == keys::PENDING_REMOVAL)) {
        (true, None) => taints.push(NodeTaint {
            key: keys::PENDING_REMOVAL.to_owned(),
            value: String::new(),
            effect: "PreferNoSchedule".to_owned(),
            time_added: None,
        }),
        (false, Some(index)) => drop(taints.remove(index)),
        _ => {}
    }
}

impl Writer<'_> {
    /// Removes the signals from the Nodes that a deleted `pool` retains, as nothing else would remove them.
    ///
    /// Only a conflict is returned for a retry. A pool must stay deletable when its Nodes cannot be written.
    pub(super) async fn clear_node_signals(&self, pool: &PoolKey) -> kube::Result<()> {
        let Some((client, patches)) = plan_clearing_patches(&self.mirror.lock(), pool) else { return Ok(()) };
        let nodes = &Collection::new(&client, keys::NODES_PATH);
        let send_patch = |(name, patch): (Name, Value)| async move {
            match nodes.patch::<Versioned>(&name, &patch).await {
                Err(error) if api::code(&error) == Some(409) => return Err(error),
                Err(error) => tracing::warn!(%pool, node = %name, cause = api::cause(&error), "cannot clear signals"),
                Ok(_) => {}
            }
            Ok(())
        };
        stream::iter(patches).map(Ok).try_for_each_concurrent(MAX_CONCURRENT_PATCHES, send_patch).await
    }
}

fn plan_clearing_patches(state: &State, pool: &PoolKey) -> Option<(Client, Vec<(Name, Value)>)> {
    let (cluster, client) = state.access.get(pool)?;
    let patches = state.nodes.get(cluster)?.iter().filter_map(|(name, node)| {
        node.seen.papers.as_ref().filter(|papers| papers.tags.pool == *pool)?;
        let annotations = build_signal_annotations(node, NodeSignals::default());
        let mut taints = node.settings.taints.clone();
        update_signal_taint(&mut taints, NodeSignals::default());
        if annotations.is_empty() && taints == node.settings.taints {
            return None;
        }
        let metadata = json!({"resourceVersion": node.version, "annotations": annotations});
        Some((name.clone(), json!({"metadata": metadata, "spec": {"taints": taints}})))
    });
    Some((client.clone(), patches.collect()))
}
