//! What a HerdPool stores for Cluster Autoscaler: facts about its last Node, and the names of deleted machines.

use herdbook_actors::{Phase, PoolKey, PoolView, WaitReason};

use crate::cluster::Mirror;
use crate::cluster::mirror::State;
use crate::cluster::objects::{NodeInfo, PoolObject};

impl Mirror {
    /// Returns the pool's `status.nodeInfo`.
    pub fn get_node_info(&self, pool: &PoolKey) -> Option<NodeInfo> {
        self.lock().pools.get(pool)?.status.node_info.clone()
    }
}

/// Describes the newest Ready Node of an autoscaled pool. Returns `None` if there is none.
pub(super) fn find_node_info(state: &State, pool: &PoolObject) -> Option<NodeInfo> {
    pool.seen.as_ref().ok()?.spec.autoscaling.as_ref()?;
    let machines = state.machines.values().filter(|shown| shown.pool == pool.key);
    let ready = machines.filter_map(|shown| shown.view.as_deref()).filter(|view| view.phase == Phase::Ready);
    let node = state.node(ready.max_by_key(|view| view.papers.tags.machine.serial)?.node.as_ref()?)?;
    let mut labels = node.labels();
    Some(NodeInfo {
        architecture: labels.remove("kubernetes.io/arch"),
        operating_system: labels.remove("kubernetes.io/os"),
        ephemeral_storage: node.ephemeral_storage.as_deref().map(str::to_owned),
    })
}

/// Returns true if `herdbook.io/remove-machines` names only machines that no longer exist.
///
/// Removing a name too early would let the lowered count select another machine, so this needs a complete view.
pub(super) fn is_removal_list_obsolete(state: &State, pool: &PoolObject, view: &PoolView) -> bool {
    let Some(seen) = pool.seen.as_ref().ok().filter(|seen| !seen.marks.is_empty()) else { return false };
    let mut keys = seen.marks.iter().map(|(name, _)| (pool.key.namespace.clone(), name.clone()));
    view.generation == pool.generation
        && view.waiting.iter().all(|(reason, _)| *reason != WaitReason::Blind)
        && keys.all(|key| !state.machines.contains_key(&key) && !state.cards.contains_key(&key))
        && state.machines.values().filter(|shown| shown.pool == pool.key).count() >= view.live
}
