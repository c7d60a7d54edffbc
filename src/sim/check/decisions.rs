//! Was each create, restart and removal allowed, given the world at the time?

use std::collections::{BTreeMap, BTreeSet};

use herdbook_actors::{Identity, Name, RemovalReason};

use super::{Invariant, Judge, Window, is_kept, is_old, node_looks_well, vm_looks_well};
use crate::sim::ledger::{Entry, Fact};
use crate::sim::scenario::Fault;
use crate::sim::world::{PoolId, PoolState, Vm};

/// The machines of one pool, by the decisions so far.
#[derive(Clone, Default)]
pub(super) struct Roll<'a> {
    /// Those of the present journal that have not ended, and whether each is leaving.
    members: BTreeMap<&'a Name, (&'a Identity, bool)>,
    /// All that any journal has granted.
    granted: BTreeSet<&'a Name>,
    /// Whether any machine has been adopted, which can set the count.
    adopted: bool,
}

impl<'a> Roll<'a> {
    pub(super) fn staying(&self) -> impl Iterator<Item = &'a Name> {
        self.members.iter().filter(|(_, (_, leaving))| !leaving).map(|(name, _)| *name)
    }

    pub(super) fn list_staying(&self) -> impl Iterator<Item = &'a Identity> {
        self.members.values().filter(|(_, leaving)| !leaving).map(|(identity, _)| *identity)
    }

    fn take(&mut self, entry: &'a Entry) {
        let name = &entry.machine;
        match &entry.fact {
            Fact::Granted(identity, _) => {
                self.members.insert(name, (identity, false));
                self.granted.insert(name);
            }
            Fact::Found { identity, leaving, .. } => {
                self.members.insert(name, (identity, leaving.is_some()));
                self.adopted = true;
            }
            Fact::Removed(_) => self.members.get_mut(name).into_iter().for_each(|(_, leaving)| *leaving = true),
            Fact::RemovalCancelled => self.members.get_mut(name).into_iter().for_each(|(_, leaving)| *leaving = false),
            Fact::Ended => drop(self.members.remove(name)),
            Fact::Released => self.members.clear(),
            Fact::SawVm(_) | Fact::Restarted | Fact::Calls(_) => {}
        }
    }
}

impl<'a> Judge<'a> {
    pub(super) fn decisions(&mut self) {
        let (mut rolls, mut disk) = (vec![Roll::default(); self.world.pools.len()], 0);
        for entry in &self.ledger.entries {
            if std::mem::replace(&mut disk, entry.disk) != disk {
                rolls.iter_mut().for_each(|roll| roll.members.clear());
            }
            self.decision(entry, &rolls[entry.pool]);
            rolls[entry.pool].take(entry);
        }
    }

    fn decision(&mut self, entry: &Entry, roll: &Roll<'a>) {
        let (time, window) = (entry.time, self.before(entry.time));
        let verb = match entry.fact {
            Fact::Granted(..) => "granted",
            Fact::Restarted => "restarted",
            Fact::Removed(_) => "removed",
            Fact::RemovalCancelled => return self.check_cancellation(entry),
            Fact::Found { .. } => "adopted",
            _ => return,
        };
        let what = format!("{} was {verb}", self.world.label(&entry.machine));
        if let Fact::Found { .. } = entry.fact {
            if self.world.is_foreign(&entry.machine) {
                self.broke(Invariant::Ownership, time, format!("{what}, and is another installation's"));
            }
            return;
        }
        if let Some(why) = self.hold(entry.pool, window) {
            self.broke(Invariant::Held, time, format!("{what} while {why}"));
        }
        if let Fact::Granted(..) = entry.fact {
            if window.always(self.pool(entry.pool), |state| state.foreign > 0) {
                self.broke(Invariant::Ownership, time, format!("{what} beside another installation's Nodes"));
            }
            if let Some(excess) = self.over_ceiling(entry.pool, window, roll) {
                self.broke(Invariant::Ceiling, time, format!("{what} as {excess}"));
            }
            return;
        }
        let Some(vm) = self.world.latest_vm(&entry.machine).filter(|vm| !self.was_denied(vm, time)) else { return };
        if window.always(&vm.state, |state| is_kept(state) && !state.gone) {
            self.broke(Invariant::Kept, time, format!("{what}, and is kept"));
        }
        let doubt = match entry.fact {
            Fact::Removed(reason) => self.doubt(reason, vm, window, roll).map(|doubt| format!(" as {reason}, {doubt}")),
            _ => self.too_soon(vm, window).map(|doubt| format!(", {doubt}")),
        };
        if let Some(doubt) = doubt {
            self.broke(Invariant::TrueReason, time, format!("{what}{doubt}"));
        }
        if entry.fact == Fact::Removed(RemovalReason::Rollout) {
            self.check_zone_keeps_ready_machine(vm, window, roll);
        }
        if entry.fact != Fact::Removed(RemovalReason::PoolDeleted)
            && let Some(spared) = self.sicker_than(vm, window, roll)
        {
            self.broke(
                Invariant::SickFirst,
                time,
                format!("{what} while {} stayed, not ready", self.world.label(spared)),
            );
        }
    }

    /// The least and the most that the count can be. Where the field is absent, a value that herdbook heard stands.
    pub(super) fn count(&self, pool: PoolId, state: &PoolState, window: Window, roll: &Roll) -> (usize, usize) {
        if let Some(replicas) = state.spec.replicas {
            return (replicas as usize, replicas as usize);
        }
        let written = |it: &PoolState| it.spec.replicas.max(it.spec.autoscaling.as_ref().map(|range| range.min));
        let most = self.specs(pool, window.and_all_before()).filter_map(written).max().unwrap_or(0) as usize;
        (0, if roll.adopted { most.max(roll.granted.len()) } else { most })
    }

    /// R1. It counts the VMs that exist or are yet to come of earlier grants, whatever herdbook believes of them.
    fn over_ceiling(&self, pool: PoolId, window: Window, roll: &Roll) -> Option<String> {
        let lists_lie = self.ever_faulty(window, &[Fault::ProviderListsNothing, Fault::LookUpsDenyVms]);
        let holds_slot = |vm: &&Vm| {
            let abandoned = window.and_all_before().ever(&vm.state, |state| state.flags.abandon.is_some());
            let traceless = lists_lie && window.ever(&vm.state, |state| state.card.is_none());
            let excused = abandoned || traceless || self.was_denied(vm, window.to);
            roll.granted.contains(&vm.facts.name) && vm.facts.gone.is_none_or(|gone| gone > window.to) && !excused
        };
        let vms = self.world.pools[pool].vms.iter().map(|id| &self.world.vms[*id]);
        let live = 1 + vms.filter(holds_slot).map(|vm| &vm.facts.name).collect::<BTreeSet<_>>().len();
        let ceiling = |state: &PoolState| {
            let (spec, (_, replicas)) = (&state.spec, self.count(pool, state, window, roll));
            let leaving = roll.members.len() - roll.staying().count();
            let rolling = roll.members.values().any(|(identity, _)| is_old(identity, state));
            let allowances = [
                leaving.min(spec.replacement.max_surge as usize),
                if rolling { spec.rollout.max_surge.rounded_up(replicas) } else { 0 },
                spec.overprovision as usize,
            ];
            replicas + allowances.into_iter().max().unwrap_or(0)
        };
        let ceiling = self.specs(pool, window).map(ceiling).max()?;
        (live > ceiling).then(|| format!("live machine {live}, and the ceiling was {ceiling}"))
    }

    /// The provider, the Nodes and the pools are heard apart, so moments of each may add up to ready.
    pub(super) fn maybe_ready(&self, vm: &Vm, window: Window) -> bool {
        let node = |pool: &PoolState| window.ever(&vm.state, |state| node_looks_well(state, &pool.spec));
        window.ever(&vm.state, vm_looks_well) && self.specs(vm.pool, window).any(node)
    }

    pub(super) fn surely_ready(&self, vm: &Vm, window: Window) -> bool {
        let node = |pool: &PoolState| window.always(&vm.state, |state| node_looks_well(state, &pool.spec));
        window.always(&vm.state, vm_looks_well) && self.specs(vm.pool, window).all(node)
    }

    /// R3: a machine that should have gone before this one.
    fn sicker_than(&self, vm: &Vm, window: Window, roll: &Roll<'a>) -> Option<&'a Name> {
        let wanted = self.surely_ready(vm, window)
            && window.always(&vm.state, |state| state.flags.mark.is_none() && !state.evicted)
            && window.always(self.pool(vm.pool), |pool| !is_old(&vm.tags.machine, pool));
        roll.staying().filter(|_| wanted).find(|name| {
            self.world.latest_vm(name).is_some_and(|other| {
                window.always(&other.state, |state| !state.gone && state.flags.keep.is_none())
                    && !self.maybe_ready(other, window)
                    && !self.was_denied(other, window.to)
            })
        })
    }
}
