//! Checks each fence against the guest's true state (F1, fencing).

use herdbook_actors::Name;

use super::{Invariant, Judge, Window, is_kept};
use crate::sim::Seconds;
use crate::sim::ledger::Fact;
use crate::sim::world::{CallKind, Vm, VmState};

impl Judge<'_> {
    pub(super) fn check_fences(&mut self) {
        for entry in self.ledger.entries.iter().filter(|entry| entry.fact == Fact::Calls(CallKind::Fence)) {
            let window = self.before(entry.time);
            // A create that is repeated after its first VM has come and gone unseen makes a second VM of the name.
            let vms =
                self.world.vms.iter().filter(|vm| vm.facts.name == entry.machine && vm.facts.created <= window.to);
            let faults: Option<Vec<_>> = vms.map(|vm| self.find_fence_fault(vm, window)).collect();
            if let Some(fault) = faults.and_then(|mut faults| faults.pop()) {
                self.report_fence(&entry.machine, entry.time, &format!("was decided {fault}"));
            }
        }
        for call in self.world.calls.iter().filter(|call| call.kind == CallKind::Fence) {
            let Some(vm) = call.changed.map(|id| &self.world.vms[id]) else { continue };
            // The power state is read just before the call, so it can be stale only by the latency of one reply.
            let window = Window { from: call.sent.time - self.world.physics.call_time, to: call.sent.time };
            if window.always(&vm.state, VmState::has_live_guest) {
                self.report_fence(&call.name, call.sent.time, "was sent with no fresh read of the power state");
            }
        }
    }

    fn find_fence_fault(&self, vm: &Vm, window: Window) -> Option<&'static str> {
        // A VM that the provider denies, as after a migration, is missed only by a new list and a look-up.
        let is_denied = self.was_denied(vm, window.to);
        let window = if is_denied { Window { from: window.from - self.lag() - self.lag(), ..window } } else { window };
        if window.always(&vm.state, VmState::has_live_guest) {
            let was_suspended = window.ever(&vm.state, |state| state.suspended);
            return Some(if was_suspended { "while its guest was suspended" } else { "while its guest was running" });
        }
        let is_removal = |fact: &Fact| matches!(fact, Fact::Removed(_) | Fact::Found { leaving: Some(_), .. });
        if self.ledger.of(&vm.facts.name).any(|entry| entry.time <= window.to && is_removal(&entry.fact)) {
            return None;
        }
        if window.always(self.pool(vm.pool), |pool| pool.spec.health.fence_after.is_none()) {
            return Some("with no removal and no fenceAfter");
        }
        window.always(&vm.state, is_kept).then_some("for a kept machine")
    }

    fn report_fence(&mut self, machine: &Name, time: Seconds, fault: &str) {
        self.broke(Invariant::SafeFence, time, format!("the fence of {} {fault}", self.world.label(machine)));
    }
}
