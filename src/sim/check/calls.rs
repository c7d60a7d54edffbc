//! Was each call allowed?

use std::collections::HashMap;

use herdbook_actors::Name;

use super::{Invariant, Judge};
use crate::sim::ledger::Fact;
use crate::sim::world::{Call, CallKind, Kubelet, Pod, Vm, VmState};

impl Judge<'_> {
    pub(super) fn calls(&mut self) {
        // For each machine, the calls so far that changed something.
        let mut effects: HashMap<&Name, Vec<CallKind>> = HashMap::new();
        for call in &self.world.calls {
            let earlier = effects.entry(&call.name).or_default();
            for (invariant, fault) in self.faults_of(call, earlier) {
                let what = format!("{:?} was sent for {}", call.kind, self.world.label(&call.name));
                self.broke(invariant, call.sent.time, format!("{what} {fault}"));
            }
            earlier.extend(call.changed.map(|_| call.kind));
        }
    }

    fn faults_of(&self, call: &Call, earlier: &[CallKind]) -> Vec<(Invariant, String)> {
        let mut faults = Vec::new();
        let mut require =
            |holds: bool, invariant, fault: &str| faults.extend((!holds).then(|| (invariant, fault.into())));
        require(!self.world.is_foreign(&call.name), Invariant::Ownership, "of another installation");
        require(self.was_decided(call), Invariant::DurableFirst, "with no durable decision");
        let pool = self.ledger.of(&call.name).next().map(|entry| entry.pool);
        let hold = pool.and_then(|pool| self.hold(pool, self.before(call.sent.time)));
        if let Some(why) = hold {
            require(false, Invariant::Held, &format!("while {why}"));
        }
        let made_before = earlier.iter().any(|kind| matches!(kind, CallKind::Create { .. }));
        match (call.kind, call.changed.map(|id| &self.world.vms[id])) {
            (CallKind::Create { repeat: false }, _) if made_before => {
                require(false, Invariant::OneVm, "as a first try, and it had a VM");
            }
            (CallKind::Create { .. }, Some(vm)) => {
                let known = self.durable(call).any(|fact| matches!(fact, Fact::SawVm(_)));
                require(!known, Invariant::OneVm, "and made it a second VM");
                require(!self.shares_an_address(vm), Invariant::OneVm, "with the address of another VM");
            }
            (CallKind::Restart, Some(vm)) => {
                let ordered = self.ledger.of(&call.name).filter(|entry| entry.fact == Fact::Restarted).count();
                let done = earlier.iter().filter(|kind| **kind == CallKind::Restart).count();
                // A power-on in doubt may be repeated, unlike a reset.
                let was_off = self.before(call.arrived).ever(&vm.state, |state| !state.is_running());
                require(done < ordered || was_off, Invariant::DurableFirst, "more often than was decided");
            }
            (CallKind::Delete, Some(vm)) => {
                require(!self.pod_could_move(call, vm), Invariant::Drained, "while its Ready Node had a pod");
                require(
                    !self.overrides_budget(call, vm),
                    Invariant::BudgetHonoured,
                    "although a budget protected its pod",
                );
            }
            (CallKind::Evict, Some(vm)) => {
                require(
                    !self.evicts_protected_pod(call, vm),
                    Invariant::BudgetHonoured,
                    "although its pod was protected",
                );
            }
            (CallKind::DeleteNode, Some(vm)) => {
                let alive = self.before(call.sent.time).always(&vm.state, |it| is_serving(it) || it.node.is_none());
                let deleted = self.durable(call).any(|fact| *fact == Fact::Calls(CallKind::Delete));
                let excused = deleted && self.was_denied(vm, call.sent.time);
                let died = self.before(call.sent.time).ever(&vm.state, |state| !state.is_running());
                require(!alive || died || excused, Invariant::Drained, "while it was Ready and its kubelet reported");
            }
            _ => {}
        }
        faults
    }

    /// What would have survived a power cut as the call left.
    fn durable(&self, call: &Call) -> impl Iterator<Item = &Fact> {
        let sent = call.sent;
        let entries = self.ledger.of(&call.name).filter(move |it| it.disk == sent.disk && it.seq <= sent.durable);
        entries.map(|entry| &entry.fact)
    }

    /// Both by the pool and by the machine.
    fn was_decided(&self, call: &Call) -> bool {
        let ordered = |fact: &Fact| match call.kind {
            CallKind::Create { .. } => matches!(fact, Fact::Granted(..)),
            CallKind::Restart => *fact == Fact::Restarted,
            // The machine alone decides these.
            CallKind::Fence | CallKind::Unfence | CallKind::Uncordon => true,
            _ => matches!(fact, Fact::Removed(_) | Fact::Found { leaving: Some(_), .. }),
        };
        self.durable(call).any(ordered) && self.durable(call).any(|fact| *fact == Fact::Calls(call.kind))
    }

    fn shares_an_address(&self, new: &Vm) -> bool {
        let (time, addresses) = (new.facts.created, &new.tags.machine.addresses);
        let others = self.world.pools[new.pool].vms.iter().map(|id| &self.world.vms[*id]);
        others.take_while(|vm| !addresses.is_empty() && vm.facts.n < new.facts.n).any(|vm| {
            let findable = self.before(time).always(&vm.state, |state| !state.gone && state.card.is_some());
            findable && !self.was_denied(vm, time) && vm.tags.machine.addresses == *addresses
        })
    }

    fn pod_could_move(&self, call: &Call, vm: &Vm) -> bool {
        let window = self.before(call.sent.time);
        let has_pod = |state: &VmState| state.node.as_ref().is_some_and(|node| node.pod != Pod::Gone);
        window.always(&vm.state, |state| is_serving(state) && has_pod(state)) && self.is_within_drain_timeout(call, vm)
    }

    /// Returns true if `drain.timeout` cannot have expired when `call` was sent.
    pub(super) fn is_within_drain_timeout(&self, call: &Call, vm: &Vm) -> bool {
        let window = self.before(call.sent.time);
        let mut removals = self.ledger.of(&call.name).filter(|entry| matches!(entry.fact, Fact::Removed(_)));
        let Some(since) = removals.next().map(|entry| entry.time) else { return false };
        let in_time = |timeout| since + timeout > window.to && !self.clock_may_have_leapt(since, window.to);
        window.always(self.pool(vm.pool), |pool| pool.spec.drain.timeout.is_none_or(in_time))
    }
}

fn is_serving(state: &VmState) -> bool {
    state.is_ready() && state.kubelet == Kubelet::Reporting
}
