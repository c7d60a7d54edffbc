//! What herdbook keeps on a Node: its papers, the pool's label, `spec.node`, its signals and a provider ID.

use herdbook_actors::{CordonOwner, MachineView, NodeRef, NodeSettings, NodeSignals, Papers};
use kube::Client;
use serde_json::{Map, Value, json};

use super::Writer;
use super::signals::{build_signal_annotations, update_signal_taint};
use crate::cluster::api::Collection;
use crate::cluster::keys;
use crate::cluster::mirror::{MachineKey, State};
use crate::cluster::objects::{NodeObject, NodeTaint, paper_annotations};

struct Write {
    client: Client,
    node: NodeRef,
    before: String,
    patch: Value,
}

impl Writer<'_> {
    pub(super) async fn write_node(&self, key: MachineKey) -> kube::Result<()> {
        let Some(Write { client, node, before, patch }) = plan(&self.mirror.lock(), &key) else { return Ok(()) };
        let write = async { Collection::new(&client, keys::NODES_PATH).patch(&node.name, &patch).await.map(Some) };
        self.settle(Some(&before), |state: &State| state.node(&node).map(|node| &*node.version), write).await?;
        // A heartbeat that won the race changes nothing that would put the Node in the queue again.
        let state = self.mirror.lock();
        if state.node(&node).is_some_and(|node| node.version != before) {
            self.mirror.queues.node(&state, &key);
        }
        Ok(())
    }
}

fn plan(state: &State, key: &MachineKey) -> Option<Write> {
    let shown = state.machines.get(key).filter(|shown| state.open && state.pools.contains_key(&shown.pool))?;
    let MachineView { node, papers, provider_id, signals, .. } = shown.view.as_deref()?;
    let node = node.as_ref()?;
    let object = state.node(node)?;
    // The cordon writes the papers of a machine that leaves.
    // On a Node that release 0.1.0 cordoned, they are also the only proof of whose cordon it is.
    if (papers.leaving.is_some() || object.seen.cordoned_by == Some(CordonOwner::Herdbook))
        && !object.settings.cordon.is_annotated
    {
        return None;
    }
    Some(Write {
        patch: patch(object, papers, provider_id.as_deref(), *signals, &state.pool_views.get(&shown.pool)?.node)?,
        client: state.client(&shown.pool, &node.cluster)?.clone(),
        node: node.clone(),
        before: object.version.clone(),
    })
}

/// `None` if the Node is as it should be.
fn patch(
    node: &NodeObject,
    papers: &Papers,
    provider_id: Option<&str>,
    signals: Option<NodeSignals>,
    wanted: &NodeSettings,
) -> Option<Value> {
    let mut annotations =
        if node.seen.papers.as_ref() == Some(papers) { Map::new() } else { paper_annotations(papers) };
    let wanted_taints: Vec<NodeTaint> = wanted.get_permanent_taints().map(NodeTaint::from).collect();
    for (key, was, list) in [
        (keys::MANAGED_LABELS, &node.settings.managed_labels, wanted.labels.keys().cloned().collect::<Vec<_>>()),
        (keys::MANAGED_TAINTS, &node.settings.managed_taints, wanted_taints.iter().map(NodeTaint::id).collect()),
    ] {
        let list = list.join(",");
        if list != *was {
            annotations.insert(key.to_owned(), if list.is_empty() { Value::Null } else { json!(list) });
        }
    }
    let labels = labels(node, &papers.tags.pool.name, wanted);
    let mut spec = Map::new();
    if let Some(id) = provider_id.filter(|_| node.seen.provider_id.is_none() && !node.awaits_cloud_controller()) {
        spec.insert("providerID".to_owned(), json!(id));
    }
    let mut taints = taints(node, wanted_taints, wanted);
    if let Some(signals) = signals {
        annotations.extend(build_signal_annotations(node, signals));
        update_signal_taint(&mut taints, signals);
    }
    if taints != node.settings.taints {
        spec.insert("taints".to_owned(), json!(taints));
    }
    // The version keeps the patch from another Node of this name, and from undoing a taint that was just added.
    let changed = !(annotations.is_empty() && labels.is_empty() && spec.is_empty());
    let metadata = json!({"resourceVersion": node.version, "annotations": annotations, "labels": labels});
    changed.then(|| json!({"metadata": metadata, "spec": spec}))
}

/// The labels to set, and with null those to remove.
fn labels(node: &NodeObject, pool: &str, wanted: &NodeSettings) -> Map<String, Value> {
    let present = node.labels();
    let managed = node.settings.managed_labels.split(',').map(|key| (key.to_owned(), Value::Null));
    let wanted = wanted.labels.iter().map(|(key, value)| (key.clone(), json!(value)));
    let mut labels: Map<_, _> = managed.chain(wanted).chain([(keys::POOL.to_owned(), json!(pool))]).collect();
    labels.retain(|key, value| present.get(key).map(String::as_str) != value.as_str());
    labels
}

/// The whole list, in which the taints that stay keep their places.
fn taints(node: &NodeObject, mut wanted: Vec<NodeTaint>, settings: &NodeSettings) -> Vec<NodeTaint> {
    let mut taints = Vec::new();
    for present in &node.settings.taints {
        let id = present.id();
        match wanted.iter().position(|taint| taint.id() == id) {
            Some(place) => taints.push(NodeTaint { value: wanted.remove(place).value, ..present.clone() }),
            // Only the agent that it waits for removes a startup taint.
            None if settings.is_startup_taint(&present.key) => taints.push(present.clone()),
            None if node.settings.managed_taints.split(',').any(|managed| managed == id) => {}
            None => taints.push(present.clone()),
        }
    }
    taints.extend(wanted);
    taints
}

#[cfg(test)]
mod tests {
    use herdbook_actors::{Identity, PoolKey, Tags};

    use super::*;

    #[test]
    fn a_provider_id_is_left_to_a_cloud_controller_that_will_set_it() {
        let tags = Tags { installation: "i".into(), pool: PoolKey::new("n", "p"), machine: Identity::default() };
        let papers = Papers { tags, site: "n".into(), vm_id: None, joined: false, leaving: None, adopted: false };
        let written = |spec| {
            let node = NodeObject::example(json!({"spec": spec}));
            patch(&node, &papers, Some("kubevirt://b"), None, &NodeSettings::default()).unwrap()["spec"].take()
        };
        let taints = json!([{"key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule"}]);
        assert_eq!(written(json!({"providerID": null})), json!({"providerID": "kubevirt://b"}));
        assert_eq!(written(json!({"providerID": null, "taints": taints})), json!({}));
        assert_eq!(written(json!({})), json!({}));
    }
}
