//! What machines and pools are told of Nodes and their pods.

use herdbook_journal::Error;

use super::Yard;
use super::clock::Clock;
use super::nodes::NodeBook;
use super::pen::Pen;
use crate::machine::{Machine, NodeSeen};
use crate::pool::PoolObservation;
use crate::{CordonOwner, Name, Node, PoolSpec, Status, clip};

/// The tolerated difference between the clocks of the API server, the provider and herdbook, in milliseconds.
const MAX_CLOCK_SKEW_MS: i64 = 60_000;
/// How many of the next victims of a scale-down are checked for protected pods.
const MAX_PROTECTED_POD_CHECKS: usize = 64;

/// Reduces `node` to what `machine` records of it under `spec`.
pub fn build_node_seen(node: &Node, machine: &Machine, spec: &PoolSpec) -> NodeSeen {
    let mut trouble = node.trouble.clone();
    trouble.iter_mut().for_each(clip);
    // The cordon of a removal is on record already. An adopted Node is in service, whatever taints it has.
    let is_removal_cordon = machine.removal.is_some() && node.cordoned_by == Some(CordonOwner::Herdbook);
    let is_starting = !machine.joined && !machine.is_adopted() && node.ready == Status::True;
    NodeSeen {
        name: node.name.clone(),
        uid: node.uid.clone(),
        ready: node.ready,
        trouble,
        faults: node.list_faults(&spec.health.conditions).collect(),
        flags: node.flags.clipped(),
        fenced: node.fenced,
        cordoned_by: node.cordoned_by.filter(|_| !is_removal_cordon),
        in_maintenance: node.in_maintenance,
        startup_blocker: is_starting.then(|| find_startup_blocker(node, spec)).flatten(),
    }
}

fn find_startup_blocker(node: &Node, spec: &PoolSpec) -> Option<String> {
    if node.conditions.get("NetworkUnavailable") == Some(&Status::True) {
        return Some("NetworkUnavailable=True".to_owned());
    }
    node.taint_keys.iter().find(|key| spec.node.is_startup_taint(key)).map(|key| format!("the startup taint {key}"))
}

/// Returns the provider ID of a Ready Node that has the name of the unjoined `machine`, and is newer than its VM (J2).
pub fn find_mismatched_provider_id(nodes: &NodeBook, machine: &Machine, clock: &Clock) -> Option<Name> {
    machine.provider_id.as_ref().filter(|_| !machine.joined && machine.gone.is_none())?;
    let node = nodes.get(machine.get_node_name()).filter(|node| node.ready == Status::True)?;
    let vm_created = machine.vm_created.unwrap_or_else(|| clock.to_wall_time(machine.born.at));
    let is_newer = node.created.is_none_or(|created| created >= vm_created.saturating_sub(MAX_CLOCK_SKEW_MS));
    node.provider_id.clone().filter(|_| is_newer && nodes.claimant(node).is_none())
}

impl Pen {
    /// Tells the pool which addresses of its ranges belong to Nodes of other machines.
    pub async fn report_addresses_in_use(&mut self, yard: &Yard) -> Result<(), Error> {
        let Some(nodes) = self.book(yard).filter(|nodes| nodes.known) else { return Ok(()) };
        let mut addresses: Vec<_> = {
            let pool = self.pool.state();
            let version = Some((nodes.address_version, pool.spec_record));
            if pool.blind.is_some() || std::mem::replace(&mut self.checked_addresses, version) == version {
                return Ok(());
            }
            let layouts = pool.blueprint.zones.values().chain([&pool.blueprint.common]);
            let ranges = layouts.flat_map(|layout| &layout.networks).flat_map(|network| &network.ranges);
            ranges
                .flat_map(|range| nodes.list_addresses(*range))
                .filter(|address| !pool.has_address(*address))
                .collect()
        };
        addresses.sort_unstable();
        addresses.dedup();
        self.pool.hear(PoolObservation::AddressesInUse(addresses), None).await.map(drop)
    }

    /// Looks for protected pods on the next victims, once for each drop of the count. The choice does not wait for it.
    pub fn start_protected_pod_check(&mut self, yard: &mut Yard) {
        let candidates: Vec<_> = {
            let (pool, Some(cluster)) = (self.pool.state(), &self.cluster) else { return };
            let is_new_drop = std::mem::replace(&mut self.checked_drop, pool.count.dropped_at) != pool.count.dropped_at;
            let has_choice = (1..pool.counts().staying).contains(&pool.replicas());
            if !is_new_drop || !has_choice || pool.blind.is_some() {
                return;
            }
            let with_node =
                |name: Name| Some((name.clone(), self.stalls.get(&name)?.machine.state().node_ref(cluster)?));
            pool.list_next_victims(MAX_PROTECTED_POD_CHECKS).into_iter().filter_map(with_node).collect()
        };
        let check = yard.caller.clone().find_protected_machines(self.key.clone(), candidates, self.gate(yard));
        yard.outbox.start(check);
    }
}
