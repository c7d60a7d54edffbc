//! Checks from the workload's side: budgets, protected pods, zones, and the timeouts that herdbook could observe.

use herdbook_actors::{RemovalReason, Span, Status};

use super::decisions::Roll;
use super::{Invariant, Judge, Window, is_old};
use crate::sim::Seconds;
use crate::sim::ledger::{Entry, Fact};
use crate::sim::scenario::Fault;
use crate::sim::world::{Call, CallKind, Pod, PoolState, Vm, VmState};

/// An outage of this length restarts the health and join timeouts (H1).
const LONG_OUTAGE: Span = Span::minutes(20);

impl Judge<'_> {
    /// Returns the reason of the last removal that was decided for the machine of `call` before it was sent.
    fn find_removal_reason(&self, call: &Call) -> Option<RemovalReason> {
        let entries = self.ledger.of(&call.name).filter(|entry| entry.time <= call.sent.time);
        entries.fold(None, |last, entry| match entry.fact {
            Fact::Removed(reason) | Fact::Found { leaving: Some(reason), .. } => Some(reason),
            _ => last,
        })
    }

    fn is_voluntary(&self, call: &Call) -> bool {
        use RemovalReason::{Marked, PoolDeleted, Rollout, ScaleDown, Surplus};
        matches!(self.find_removal_reason(call), Some(ScaleDown | Marked | Rollout | Surplus | PoolDeleted))
    }

    /// D3: a budget holds a voluntary delete until the Node has been not Ready for `unhealthyTimeout`.
    pub(super) fn overrides_budget(&self, call: &Call, vm: &Vm) -> bool {
        let window = self.before(call.sent.time);
        let Some(timeout) = self.specs(vm.pool, window).map(|pool| pool.spec.health.unhealthy_timeout).min() else {
            return false;
        };
        let has_running_pod = |state: &VmState| state.node.as_ref().is_some_and(|node| node.pod == Pod::Running);
        let is_blocked = |state: &VmState| state.is_running() && state.drain_blocked && has_running_pod(state);
        let is_ready = |state: &VmState| state.node.as_ref().is_some_and(|node| node.ready == Status::True);
        let ready_at = self.seen_within(timeout, vm, window, |then| then.always(&vm.state, is_ready));
        ready_at.is_some_and(|from| Window { from: from - self.lag(), to: window.to }.always(&vm.state, is_blocked))
            && self.is_voluntary(call)
            && self.is_within_drain_timeout(call, vm)
    }

    /// D5: a voluntary drain evicts no protected pod from a Ready Node.
    pub(super) fn evicts_protected_pod(&self, call: &Call, vm: &Vm) -> bool {
        let is_protected = |state: &VmState| state.pod_protected && state.has_ready_node();
        let window = self.before(call.arrived);
        let was_evicted = window.and_all_before().ever(&vm.state, |state| state.evicted);
        self.is_voluntary(call) && !was_evicted && window.always(&vm.state, is_protected)
    }

    /// D7: a rollout takes a zone's last ready machine only if the new machines leave too few slots for the zones.
    pub(super) fn check_zone_keeps_ready_machine(&mut self, vm: &Vm, window: Window, roll: &Roll) {
        let Some(zone) = vm.facts.zone.as_deref() else { return };
        let is_covered = |pool: &PoolState| {
            let (replicas, _) = self.count(vm.pool, pool, window, roll);
            let staying = || roll.list_staying().map(|identity| (identity, self.world.latest_vm(&identity.name)));
            let is_kept = |other: Option<&Vm>| {
                other.is_some_and(|vm| window.and_all_before().ever(&vm.state, |it| it.flags.keep.is_some()))
            };
            let new_count = staying().filter(|(identity, other)| !is_old(identity, pool) || is_kept(*other)).count();
            let lacks_new_machine = |listed: &&String| {
                staying().all(|(identity, _)| identity.zone.as_deref() != Some(listed) || is_old(identity, pool))
            };
            let zones = &pool.spec.zones;
            zones.iter().any(|listed| listed == zone)
                && pool.spec.rollout.max_surge.rounded_up(replicas) > 0
                && zones.len() <= replicas
                && new_count + zones.iter().filter(lacks_new_machine).count() <= replicas
        };
        let others =
            roll.staying().filter(|name| **name != vm.facts.name).filter_map(|name| self.world.latest_vm(name));
        let mut neighbours = others.filter(|other| other.facts.zone.as_deref() == Some(zone));
        if window.always(self.pool(vm.pool), is_covered)
            && self.surely_ready(vm, window)
            && !neighbours.any(|other| self.maybe_ready(other, window) || self.was_denied(other, window.to))
        {
            let text = format!("{} was the last ready machine of zone {zone}", self.world.label(&vm.facts.name));
            self.broke(Invariant::ZoneKept, window.to, text);
        }
    }

    /// D1: the journal that cancels a removal has no delete decision for that machine.
    pub(super) fn check_cancellation(&mut self, cancellation: &Entry) {
        let is_earlier_delete = |entry: &Entry| {
            entry.fact == Fact::Calls(CallKind::Delete)
                && entry.disk == cancellation.disk
                && entry.seq < cancellation.seq
        };
        let vm = self.world.latest_vm(&cancellation.machine);
        let is_deleted = vm.and_then(|vm| vm.facts.delete_sent).is_some_and(|sent| sent < cancellation.time);
        if is_deleted || self.ledger.of(&cancellation.machine).any(is_earlier_delete) {
            let text =
                format!("the removal of {} was cancelled after its delete", self.world.label(&cancellation.machine));
            self.broke(Invariant::FinalDelete, cancellation.time, text);
        }
    }

    /// H1: returns the end of a long outage of herdbook, the cluster or the provider within `timeout` before `now`.
    pub(super) fn find_recent_outage(&self, timeout: Span, now: Seconds) -> Option<Seconds> {
        let is_outage = |faults: &Vec<(Fault, Option<String>)>| {
            faults
                .iter()
                .any(|(fault, _)| matches!(fault, Fault::ControllerDown | Fault::ClusterDown | Fault::ProviderDown))
        };
        let mut ends =
            self.world.faults.changes().iter().map(|(time, _)| *time).filter(|end| *end <= now && *end + timeout > now);
        ends.find(|&end| {
            let from = end - LONG_OUTAGE - self.lag();
            self.world.faults.always(from, end - Span::millis(1), is_outage) && !self.clock_may_have_leapt(from, now)
        })
    }

    /// H4: returns true if the machine may have been unhealthy for three times `timeout` in all.
    pub(super) fn may_have_flapped(&self, vm: &Vm, timeout: Span, now: Seconds) -> bool {
        let changes = vm.state.changes();
        let ends = changes.iter().skip(1).map(|(time, _)| *time).chain([now]);
        let periods =
            changes.iter().zip(ends).filter(|((start, _), _)| Some(*start) >= vm.facts.ready && *start <= now);
        let unhealthy = periods
            .filter(|((_, state), _)| !state.is_ready() || state.node.iter().any(|node| !node.conditions.is_empty()));
        let total_ms: i64 = unhealthy.map(|((start, _), end)| end.min(now).0 - start.0 + self.lag().as_millis()).sum();
        total_ms >= 3 * timeout.as_millis()
    }
}
