//! Judges a run from the world's side. It shares no code with the rules.
//!
//! From the journals it takes only what was decided, and when. Whether that was right it reads from the world's own
//! past. herdbook is given the benefit of the doubt for what it cannot yet have heard: a fact counts against it only if
//! it held throughout the [`Window`] before the decision or call.

mod calls;
mod decisions;
mod fencing;
mod reasons;
mod settled;
#[cfg(test)]
mod tests;
mod workloads;

use std::fmt;

use herdbook_actors::replay::{Difference, Replayed, replay};
use herdbook_actors::{BadCondition, Identity, PoolSpec, Power, Span};
use serde::Serialize;

pub use settled::TIME_TO_SETTLE;

use super::ledger::Ledger;
use super::scenario::Fault;
use super::world::{PoolId, PoolState, Trail, Vm, VmState, World};
use super::{Scenario, Seconds};

/// What must hold in every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Invariant {
    /// herdbook neither stops, panics nor spins.
    KeepsRunning,
    /// No create above the ceiling.
    Ceiling,
    /// No VM twice for one machine, and no address for two machines.
    OneVm,
    /// No call without a durable decision before it.
    DurableFirst,
    /// No ready, unmarked, new machine is removed while one that is not ready, and not kept, stays.
    SickFirst,
    /// The reason of a removal is true, and its timeout or budget is honoured.
    TrueReason,
    /// No kept machine is restarted or removed.
    Kept,
    /// Nothing is decided or sent while paused or blind.
    Held,
    /// No VM is deleted under a pod that could still move, and no Node while its kubelet reports.
    Drained,
    /// No fence is decided while its guest runs, here or on another host, or is suspended; none comes before its time.
    SafeFence,
    /// No PodDisruptionBudget or protected pod is overridden without cause.
    BudgetHonoured,
    /// No rollout takes the last ready machine of a listed zone.
    ZoneKept,
    /// No removal is cancelled once its delete is decided.
    FinalDelete,
    /// Nothing of another owner is touched, and nothing is created beside it.
    Ownership,
    /// Once the faults end, each pool reaches its spec or waits for a true reason.
    Converges,
    /// Then it stays still.
    StaysStill,
    /// No staying machine is cordoned, and no dead Node or HerdMachine is left.
    Tidy,
    /// `replay` derives the same decisions.
    Replays,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Violation {
    pub invariant: Invariant,
    pub time: Seconds,
    pub text: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} broken at {}: {}", self.invariant, self.time, self.text)
    }
}

/// The first violation of each invariant, earliest first. The cost grows with the square of a pool's size.
pub fn violations(scenario: &Scenario, world: &World, ledger: &Ledger) -> Vec<Violation> {
    let mut judge = Judge { scenario, world, ledger, found: Vec::new() };
    judge.decisions();
    judge.calls();
    judge.check_fences();
    judge.end();
    judge.replay();
    judge.found.sort_by_key(|violation| violation.time);
    judge.found
}

struct Judge<'a> {
    scenario: &'a Scenario,
    world: &'a World,
    ledger: &'a Ledger,
    found: Vec<Violation>,
}

/// What herdbook knows at `to` of any one object is as it was at some moment from `from` on.
#[derive(Clone, Copy)]
struct Window {
    from: Seconds,
    to: Seconds,
}

impl Window {
    fn always<T: PartialEq>(self, trail: &Trail<T>, test: impl FnMut(&T) -> bool) -> bool {
        trail.always(self.from, self.to, test)
    }

    fn ever<T: PartialEq>(self, trail: &Trail<T>, test: impl FnMut(&T) -> bool) -> bool {
        trail.during(self.from, self.to).any(test)
    }

    fn and_all_before(self) -> Window {
        Window { from: Seconds(0), ..self }
    }
}

impl<'a> Judge<'a> {
    fn broke(&mut self, invariant: Invariant, time: Seconds, text: String) {
        if self.found.iter().all(|violation| violation.invariant != invariant) {
            self.found.push(Violation { invariant, time, text });
        }
    }

    /// The most by which herdbook's knowledge can trail the world while it sees.
    fn lag(&self) -> Span {
        let physics = &self.world.physics;
        let delays = [physics.notice_time, physics.news_delay, physics.call_time, physics.sync_time];
        Span::millis(delays.iter().fold(0, |sum: u64, delay| sum.saturating_add(delay.as_millis().unsigned_abs())))
    }

    fn before(&self, time: Seconds) -> Window {
        Window { from: time - self.lag(), to: time }
    }

    fn pool(&self, pool: PoolId) -> &'a Trail<PoolState> {
        &self.world.pools[pool].state
    }

    /// The specs that herdbook may have been going by.
    fn specs(&self, pool: PoolId, window: Window) -> impl Iterator<Item = &'a PoolState> + use<'a> {
        self.pool(pool).during(window.from, window.to)
    }

    fn ever_faulty(&self, window: Window, faults: &[Fault]) -> bool {
        window.ever(&self.world.faults, |active| active.iter().any(|(fault, _)| faults.contains(fault)))
    }

    /// The provider has lied about it, so herdbook may believe anything.
    fn was_denied(&self, vm: &Vm, by: Seconds) -> bool {
        let life = Window { from: vm.facts.created, to: vm.facts.gone.map_or(by, |gone| gone.min(by)) };
        self.ever_faulty(life, &[Fault::LookUpsDenyVms])
    }

    /// Why herdbook must have known that it may do nothing.
    fn hold(&self, pool: PoolId, window: Window) -> Option<&'static str> {
        let throughout = |outage| window.always(&self.world.faults, |active| active.iter().any(|it| it.0 == outage));
        [
            (window.always(self.pool(pool), |state| state.spec.paused), "the pool was paused"),
            (throughout(Fault::ProviderDown), "the provider was down"),
            (throughout(Fault::ClusterDown), "the cluster was down"),
        ]
        .into_iter()
        .find_map(|(holds, why)| holds.then_some(why))
    }

    fn replay(&mut self) {
        for disk in &self.world.disks {
            let fault = match replay(&disk.reader()) {
                Ok(Replayed { difference: None, .. }) => continue,
                Ok(Replayed { difference: Some(Difference { record, recorded, derived, .. }), .. }) => {
                    format!("record {record} is {recorded:?}, and a replay gives {derived:?}")
                }
                Err(error) => error.to_string(),
            };
            self.broke(Invariant::Replays, self.world.now, fault);
        }
    }
}

fn is_kept(state: &VmState) -> bool {
    state.card.is_some() && state.flags.keep.is_some()
}

/// As far as the provider tells.
fn vm_looks_well(state: &VmState) -> bool {
    !state.gone && (state.power != Power::Stopped || state.disconnected)
}

fn node_looks_well(state: &VmState, spec: &PoolSpec) -> bool {
    let holds = |bad: &BadCondition| state.node.iter().any(|node| node.conditions.get(&bad.kind) == Some(&bad.status));
    state.has_ready_node() && !spec.health.conditions.iter().any(holds)
}

fn is_old(machine: &Identity, pool: &PoolState) -> bool {
    let unlisted = machine.zone.as_ref().is_some_and(|zone| !pool.spec.zones.iter().any(|listed| **listed == **zone));
    unlisted || machine.template != pool.template_hash
}
