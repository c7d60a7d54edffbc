//! Once the faults have ended: is each pool as its spec asks, or held up by something that is really there?

use herdbook_actors::{CordonOwner, DeletionPolicy, Power, Remedy, Span, WaitReason};

use super::{Invariant, Judge, is_kept, is_old, node_looks_well};
use crate::sim::Seconds;
use crate::sim::ledger::Fact;
use crate::sim::world::{PoolId, PoolState, Vm};

/// The end of a run is judged if this long has passed since its last step and its last fault.
pub const TIME_TO_SETTLE: Span = Span::minutes(180);
/// The last part of that time, in which nothing may move.
const STILLNESS: Span = Span::minutes(30);

impl<'a> Judge<'a> {
    pub(super) fn end(&mut self) {
        let last_step = self.scenario.steps.last().map(|step| Seconds::from(step.at));
        let last_fault = self.world.faults.changes().last().map(|(time, _)| *time);
        let calm_since = last_step.max(last_fault).unwrap_or_default().max(Seconds(0));
        if self.world.faults.now().is_empty() && calm_since + TIME_TO_SETTLE <= self.world.now {
            for pool in 0..self.world.pools.len() {
                for (invariant, fault) in self.faults_at_end(pool) {
                    self.broke(invariant, self.world.now, format!("{}: {fault}", self.world.pools[pool].key.name));
                }
            }
        }
    }

    fn faults_at_end(&self, pool: PoolId) -> Vec<(Invariant, String)> {
        if self.pool(pool).now().gone {
            return self.left_by_deletion(pool).map(|fault| (Invariant::Tidy, fault)).into_iter().collect();
        }
        let hindrances = self.hindrances(pool);
        let waits: Vec<WaitReason> = self.ledger.pools[pool].open_waits().collect();
        let unexplained = match self.shortfall(pool) {
            Some(shortfall) if !waits.iter().any(|wait| hindrances.contains(wait)) => {
                Some(format!("{shortfall}; it waits for {waits:?}, and could wait for {hindrances:?}"))
            }
            None if hindrances.is_empty() && !waits.is_empty() => {
                Some(format!("all is well, and it waits for {waits:?}"))
            }
            _ => None,
        };
        let faults = [
            (Invariant::Converges, unexplained),
            (Invariant::StaysStill, self.movement(pool, &hindrances)),
            (Invariant::Tidy, self.litter(pool)),
        ];
        faults.into_iter().filter_map(|(invariant, fault)| Some((invariant, fault?))).collect()
    }

    fn all_vms(&self, pool: PoolId) -> impl Iterator<Item = &'a Vm> + use<'a> {
        let world = self.world;
        world.pools[pool].vms.iter().map(move |id| &world.vms[*id])
    }

    fn vms(&self, pool: PoolId) -> impl Iterator<Item = &'a Vm> + use<'a> {
        self.all_vms(pool).filter(|vm| !vm.state.now().gone)
    }

    /// How the pool differs from its spec.
    fn shortfall(&self, pool: PoolId) -> Option<String> {
        let state = self.pool(pool).now();
        let written_off = |vm: &Vm| {
            let now = vm.state.now();
            now.flags.abandon.is_some() && (now.disconnected || now.drain_blocked || now.pod_protected)
        };
        let vms: Vec<&Vm> = self.vms(pool).filter(|vm| !written_off(vm) || !self.is_leaving(vm)).collect();
        if state.deleting {
            return Some("it is still being deleted".to_owned());
        }
        if let Some(replicas) = state.spec.replicas.filter(|replicas| *replicas as usize != vms.len()) {
            return Some(format!("it has {} VMs of {replicas}", vms.len()));
        }
        vms.into_iter().find_map(|vm| {
            let now = vm.state.now();
            let flaws = [
                (!now.is_running() || !node_looks_well(now, &state.spec), "not ready"),
                (is_old(&vm.tags.machine, state), "old"),
                (now.node.as_ref().is_some_and(|node| node.fenced), "fenced"),
                (now.flags.mark.is_some(), "marked"),
                (self.is_leaving(vm), "still leaving"),
                (now.card.is_none(), "without a HerdMachine"),
            ];
            let (_, flaw) = flaws.into_iter().find(|(flawed, _)| *flawed)?;
            Some(format!("{} is {flaw}", self.world.label(&vm.facts.name)))
        })
    }

    /// The reasons for waiting that the world bears out, and that no time would end.
    fn hindrances(&self, pool: PoolId) -> Vec<WaitReason> {
        let (state, physics) = (self.pool(pool).now(), &self.world.physics);
        let any = |test: &dyn Fn(&Vm) -> bool| self.vms(pool).any(test);
        let live: usize = self.world.pools.iter().map(|pool| pool.census().live).sum();
        let sick = |vm: &Vm| !vm.state.now().is_running() || !node_looks_well(vm.state.now(), &state.spec);
        let possible = [
            (WaitReason::Paused, state.spec.paused),
            (WaitReason::Foreign, state.foreign > 0),
            (WaitReason::Kept, any(&|vm| is_kept(vm.state.now()))),
            (
                WaitReason::Drain,
                any(&|vm| (vm.state.now().drain_blocked || vm.state.now().pod_protected) && self.is_leaving(vm)),
            ),
            (WaitReason::Brake, any(&|vm| vm.state.now().power == Power::Stopped) && self.may_be_braked(pool)),
            (WaitReason::Backoff, any(&|vm| vm.state.now().disconnected)),
            (WaitReason::Backoff, physics.quota.is_some_and(|quota| live >= quota as usize)),
            (WaitReason::Addresses, physics.addresses.is_some_and(|all| self.vms(pool).count() >= all.into())),
            (WaitReason::Timeout, state.spec.health.remedy == Remedy::None && any(&sick)),
        ];
        possible.into_iter().filter_map(|(reason, possible)| possible.then_some(reason)).collect()
    }

    /// Returns true if the pool or the cluster has enough unhealthy machines for the brake (R7).
    fn may_be_braked(&self, pool: PoolId) -> bool {
        let count_unhealthy = |pool: PoolId| {
            let spec = &self.pool(pool).now().spec;
            self.vms(pool).filter(|vm| !vm.state.now().is_running() || !node_looks_well(vm.state.now(), spec)).count()
        };
        let spec = &self.pool(pool).now().spec;
        let limit = spec.health.max_unhealthy.rounded_down(spec.replicas.unwrap_or(0) as usize);
        count_unhealthy(pool) > limit || (0..self.world.pools.len()).map(count_unhealthy).sum::<usize>() >= 3
    }

    fn is_leaving(&self, vm: &Vm) -> bool {
        let last_disk = self.world.disks.len() - 1;
        self.ledger.of(&vm.facts.name).filter(|entry| entry.disk == last_disk).fold(false, |was, it| match it.fact {
            Fact::Removed(_) => true,
            Fact::RemovalCancelled => false,
            Fact::Found { leaving, .. } => leaving.is_some(),
            _ => was,
        })
    }

    fn movement(&self, pool: PoolId, hindrances: &[WaitReason]) -> Option<String> {
        let since = self.world.now - STILLNESS;
        if let Some(vm) = self.all_vms(pool).find(|vm| vm.state.changes().last().is_some_and(|it| it.0 > since)) {
            return Some(format!("{} still changes", self.world.label(&vm.facts.name)));
        }
        // Calls that are refused are never given up.
        let (retrying, last) = (hindrances.contains(&WaitReason::Backoff), self.ledger.pools[pool].last_record);
        (last > since && !retrying).then(|| format!("it still made a record at {last}"))
    }

    fn litter(&self, pool: PoolId) -> Option<String> {
        let PoolState { spec, deleting, .. } = self.pool(pool).now();
        let hands_off = spec.paused || (*deleting && spec.deletion_policy == DeletionPolicy::Retain);
        let in_node = self.all_vms(pool).find_map(|vm| {
            let (state, name) = (vm.state.now(), &vm.facts.name);
            let node = state.node.as_ref()?;
            let dead = (state.gone && !hands_off && self.is_known_as_own(vm))
                .then(|| format!("the Node of {} is left", self.world.label(name)));
            let stays = node.cordoned_by == Some(CordonOwner::Herdbook) && !state.gone && !self.is_leaving(vm);
            dead.or(stays.then(|| format!("{} is cordoned, and stays", self.world.label(name))))
        });
        let retrying = self.hindrances(pool).contains(&WaitReason::Backoff);
        let cards = self.world.pools[pool].cards.keys().filter(|_| !hands_off && !retrying);
        let card = cards.filter(|name| self.world.latest_vm(name).is_none_or(|vm| vm.state.now().gone)).min();
        in_node.or(card.map(|name| format!("the HerdMachine of {} is left", self.world.label(name))))
    }

    /// A name alone does not prove whose a Node is. It takes its papers, or the VM's provider ID.
    fn is_known_as_own(&self, vm: &Vm) -> bool {
        let last_disk = self.world.disks.len() - 1;
        vm.papers.is_some()
            || self.ledger.of(&vm.facts.name).any(|it| it.disk == last_disk && it.fact == Fact::SawVm(vm.id.clone()))
    }

    /// R15: with the policy Delete, nothing stays that herdbook could find.
    fn left_by_deletion(&self, pool: PoolId) -> Option<String> {
        let states = self.pool(pool).changes().iter().rev().take_while(|(_, state)| state.deleting);
        let (deleted, _) = states.clone().last()?;
        let deletes = states.clone().all(|(_, state)| state.spec.deletion_policy == DeletionPolicy::Delete);
        let left = self.vms(pool).find(|vm| {
            let abandoned = vm.state.changes().iter().any(|(_, state)| state.flags.abandon.is_some());
            deletes
                && !abandoned
                && !self.was_denied(vm, self.world.now)
                && self.before(*deleted).always(&vm.state, |it| it.card.is_some())
        });
        left.map(|vm| format!("{} is left", self.world.label(&vm.facts.name)))
    }
}
