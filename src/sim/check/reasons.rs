//! Was the reason of a removal or restart true, and were its timeout, budget and brake honoured?

use herdbook_actors::{Amount, DeletionPolicy, Health, Power, Remedy, RemovalReason, Span};

use super::decisions::Roll;
use super::{Judge, Window, is_old};
use crate::sim::Seconds;
use crate::sim::scenario::{Action, Fault};
use crate::sim::world::{Call, CallKind, PoolState, Vm, VmState};

const OUT_OF_SIGHT: [Fault; 5] =
    [Fault::ControllerDown, Fault::JournalLost, Fault::ClusterDown, Fault::ProviderDown, Fault::LookUpsDenyVms];
const MOMENT: Span = Span::millis(1);

impl Judge<'_> {
    /// What speaks against a removal.
    pub(super) fn doubt(&self, reason: RemovalReason, vm: &Vm, window: Window, roll: &Roll) -> Option<String> {
        let (pool, state) = (self.pool(vm.pool), &vm.state);
        let unless = |holds: bool, doubt: &str| (!holds).then(|| doubt.to_owned());
        let remedy = || self.too_soon(vm, window).or_else(|| self.under_brake(vm, window, roll));
        let surplus = |it: &PoolState| roll.staying().count() > self.count(vm.pool, it, window, roll).0;
        match reason {
            RemovalReason::Unknown => Some("and only a recorded pool gives that reason".to_owned()),
            RemovalReason::Marked => unless(window.ever(state, |it| it.flags.mark.is_some()), "and had no mark")
                .or_else(|| self.under_floor(vm, window, roll, true).filter(|_| !window.ever(pool, surplus))),
            RemovalReason::Vanished => {
                // A create that was repeated after its first VM had come and gone unseen makes a second.
                let mut vms = self.world.vms.iter().filter(|other| other.facts.name == vm.facts.name);
                unless(vms.any(|vm| window.ever(&vm.state, |it| it.gone)), "and its VM existed")
            }
            RemovalReason::Evicted => {
                unless(window.ever(state, |it| it.evicted), "and was not evicted").or_else(|| {
                    let keeps_running = window.always(state, VmState::is_running) && !window.ever(pool, surplus);
                    self.under_floor(vm, window, roll, true).filter(|_| keeps_running)
                })
            }
            RemovalReason::Unhealthy => remedy(),
            RemovalReason::Stopped => {
                unless(window.ever(state, |it| it.power == Power::Stopped), "and was not stopped").or_else(remedy)
            }
            RemovalReason::NeverJoined => unless(!self.surely_ready(vm, window), "and was ready")
                .or_else(|| unless(self.had_time_to_join(vm, window), "before its joinTimeout")),
            RemovalReason::ScaleDown | RemovalReason::Surplus => {
                unless(window.ever(pool, surplus), "and there was no surplus")
            }
            RemovalReason::Rollout => unless(window.ever(pool, |it| is_old(&vm.tags.machine, it)), "and was not old")
                .or_else(|| self.under_floor(vm, window, roll, false)),
            RemovalReason::PoolDeleted => {
                let doomed = |it: &PoolState| it.deleting && it.spec.deletion_policy == DeletionPolicy::Delete;
                unless(window.ever(pool, doomed), "and its pool was not deleted with the policy Delete")
            }
        }
    }

    /// R4 and R10: a ready machine goes only if enough others are ready.
    fn under_floor(&self, vm: &Vm, window: Window, roll: &Roll, marked: bool) -> Option<String> {
        let floor = |pool: &PoolState| {
            let (rollout, (replicas, _)) = (&pool.spec.rollout, self.count(vm.pool, pool, window, roll));
            let at_least_one = marked || rollout.max_surge.rounded_up(replicas) == 0;
            replicas.saturating_sub(rollout.max_unavailable.rounded_down(replicas).max(usize::from(at_least_one)))
        };
        let floor = self.specs(vm.pool, window).map(floor).min()?;
        let others = roll.staying().filter(|name| **name != vm.facts.name);
        let ready = others.filter_map(|name| self.world.latest_vm(name)).filter(|it| self.maybe_ready(it, window));
        let ready = ready.count();
        (self.surely_ready(vm, window) && ready < floor)
            .then(|| format!("which left {ready} ready of at least {floor}"))
    }

    /// R8.
    fn had_time_to_join(&self, vm: &Vm, window: Window) -> bool {
        let creates = |call: &&Call| call.name == vm.facts.name && matches!(call.kind, CallKind::Create { .. });
        let granted = self.ledger.of(&vm.facts.name).next().map_or(window.to, |entry| entry.time);
        let called = self.world.calls.iter().find(creates).map_or(window.to, |call| call.arrived);
        let has_expired =
            |timeout| called + timeout <= window.to && self.find_recent_outage(timeout, window.to).is_none();
        window.and_all_before().ever(&vm.state, |state| state.power == Power::Failed)
            || window.ever(self.pool(vm.pool), |pool| has_expired(pool.spec.health.join_timeout))
            || self.clock_may_have_leapt(granted, window.to)
    }

    /// R6: a remedy needs an unhealthy machine, which herdbook has not seen ready for a whole timeout.
    pub(super) fn too_soon(&self, vm: &Vm, window: Window) -> Option<String> {
        if window.always(self.pool(vm.pool), |pool| pool.spec.health.remedy == Remedy::None) {
            return Some("and the remedy was None".to_owned());
        }
        let timeout = |it: &Health| it.stopped_timeout.unwrap_or(it.unhealthy_timeout).min(it.unhealthy_timeout);
        let timeout = self.specs(vm.pool, window).map(|pool| timeout(&pool.spec.health)).min()?;
        if let Some(end) = self.find_recent_outage(timeout, window.to) {
            return Some(format!("and a long outage had ended at {end}, within the timeout of {timeout}"));
        }
        let well = self.seen_within(timeout, vm, window, |then| self.surely_ready(vm, then));
        let well = well.filter(|_| !self.may_have_flapped(vm, timeout, window.to));
        let well = well.or(self.surely_ready(vm, window).then_some(window.to))?;
        Some(format!("and was ready at {well}, within the timeout of {timeout}"))
    }

    /// R7, for the pool's own limit.
    fn under_brake(&self, vm: &Vm, window: Window, roll: &Roll) -> Option<String> {
        let counts = |it: &VmState| !it.gone && !it.evicted && it.card == Some(true) && it.flags.keep.is_none();
        let is_unhealthy = |other: &&Vm| {
            window.always(&other.state, counts)
                && !self.maybe_ready(other, window)
                && !self.was_denied(other, window.to)
        };
        let unhealthy = roll.staying().filter_map(|name| self.world.latest_vm(name)).filter(is_unhealthy).count();
        let within_limit = |pool: &PoolState| {
            let (limit, (_, replicas)) = (pool.spec.health.max_unhealthy, self.count(vm.pool, pool, window, roll));
            limit == Amount::Percent(100) || unhealthy <= limit.rounded_down(replicas).max(1)
        };
        if window.ever(self.pool(vm.pool), within_limit) {
            return None;
        }
        if window.always(&vm.state, |it| it.power == Power::Stopped && !it.disconnected) {
            return Some(format!("with {unhealthy} machines unhealthy, and no stopped VM is replaced under the brake"));
        }
        let timeout = self.specs(vm.pool, window).map(|pool| pool.spec.health.brake_timeout).min()?;
        let all_well = |then: Window| {
            let mut vms = self.world.vms.iter().filter(|vm| vm.facts.created <= then.to);
            vms.all(|vm| self.surely_ready(vm, then) || then.always(&vm.state, |it| it.gone && it.card.is_none()))
        };
        let well = self.seen_within(timeout, vm, window, all_well)?;
        Some(format!("with {unhealthy} machines unhealthy, and all were well at {well}, within the brakeTimeout"))
    }

    /// A moment of the last `span` at which herdbook must have known that `held` of the time just before.
    pub(super) fn seen_within(
        &self,
        span: Span,
        vm: &Vm,
        window: Window,
        held: impl Fn(Window) -> bool,
    ) -> Option<Seconds> {
        let last_moments = vm.state.changes().iter().map(|(time, _)| *time - MOMENT);
        let mut recent = last_moments.filter(|time| *time <= window.to && *time + span > window.to);
        recent.find(|&time| {
            // To get its view back takes a list, a look-up and a sync, each of which may be late.
            let then = Window { from: time - self.lag() - self.lag() - self.lag(), to: time };
            let in_sight = !self.ever_faulty(then, &OUT_OF_SIGHT) && then.always(self.pool(vm.pool), |it| !it.deleting);
            in_sight && held(then) && !self.clock_may_have_leapt(time, window.to)
        })
    }

    /// Across a restart, herdbook has only the wall clock to go by.
    pub(super) fn clock_may_have_leapt(&self, from: Seconds, to: Seconds) -> bool {
        self.scenario.steps.iter().any(|step| matches!(step.action, Action::ClockJump(_)))
            && self.world.lives.iter().any(|life| (from..=to).contains(&life.from))
    }
}
