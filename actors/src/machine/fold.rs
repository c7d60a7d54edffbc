//! What each record does to a machine's state.

use super::state::VISIBILITY_DELAY;
use super::*;
use crate::recorded::Life;
use crate::{CallError, CordonOwner, CreateReason, Flags, Obstacle, Power, Restart, Status, Vm};

impl Machine {
    pub(super) fn would_change(&self, observation: &MachineObservation, now: Time) -> bool {
        use MachineObservation::*;
        match observation {
            Vm(vm) => self.may_be_mine(vm) && (!self.seen || self.gone.is_some() || self.vm.as_ref() != Some(vm)),
            VmDestroyed => self.gone != Some(Absence::Destroyed),
            VmReturned => self.gone == Some(Absence::Destroyed),
            VmNotFound => {
                // A VM that never showed, yet runs a kubelet, is hidden. Its replacement would be too, and so on for ever.
                let settled = self.seen || (now >= self.launched_at + VISIBILITY_DELAY && !self.node_is_ready());
                let open = self.launch == Launch::Accepted || (self.launch == Launch::InDoubt && !self.wants_vm());
                settled && open && self.gone.is_none()
            }
            Node(node) => {
                let deleted = self.removal.as_ref().and_then(|removal| removal.node_deleted.as_ref());
                self.node.as_ref() != Some(node) && deleted != Some(&node.uid)
            }
            NodeDeleted => self.node.is_some(),
            NodeUncordoned => self
                .removal
                .as_ref()
                .is_some_and(|removal| removal.drained.is_some() && removal.deleting.is_none() && self.gone.is_none()),
            CardFlags(flags) => self.card_flags != *flags,
            // A machine that is leaving keeps the mark, which makes its removal final.
            PoolMark(mark) if self.removal.is_some() => self.pool_mark.is_none() && mark.is_some(),
            PoolMark(mark) => self.pool_mark != *mark,
            RemovalCancelled { order, .. } => *order > self.cancel_order.max(self.born.seq),
            ProviderIdMismatch(provider_id) => self.mismatched_provider_id != *provider_id,
            VmCreated(_) => self.vm_created.is_none() && self.is_adopted(),
            RemovalOrdered { .. } => self.removal.is_none(),
            RestartOrdered { order, .. } => *order > self.restart_order,
            Terms(terms) => self.terms != *terms,
            Gap => self.launch != Launch::Accepted || self.restart_due.is_some(),
            Draining(obstacle) => self.removal.as_ref().is_some_and(|removal| {
                removal.drained != removal.draining && (obstacle.is_none() || removal.obstacle != *obstacle)
            }),
            Recorded(presence) => {
                !self.seen || (&self.provider_id, self.recorded) != (&presence.provider_id, Some(presence.life))
            }
            Granted(_) | Found(_) | Released | Answered { .. } => true,
        }
    }

    /// Another VM with this machine's tags, say one restored from a backup, counts only once the first is gone.
    pub(crate) fn may_be_mine(&self, vm: &Vm) -> bool {
        match &self.vm_id {
            None => true,
            Some(id) if *id == vm.id => self.gone != Some(Absence::Destroyed),
            Some(_) => self.gone.is_some() && self.removal.is_none(),
        }
    }

    pub(super) fn fold_observation(&mut self, stamp: Stamp, observation: &MachineObservation) {
        use MachineObservation::*;
        match observation {
            Granted(grant) => {
                let Grant { identity, site, reason, existing, recorded } = (**grant).clone();
                let recorded = recorded.then_some(Life::Present);
                *self = Machine {
                    identity,
                    site,
                    reason: Some(reason),
                    existing,
                    recorded,
                    born: stamp,
                    ..Machine::default()
                };
            }
            Found(found) => self.begin_as_found(stamp, found),
            Vm(vm) => {
                // A delete that came before the VM could be seen may have found nothing to delete.
                if let Some(removal) = self.removal.as_mut().filter(|_| !self.seen || self.gone.is_some()) {
                    removal.deleting = None;
                }
                self.seen = true;
                self.take_vm(stamp, vm);
            }
            VmNotFound if self.launch == Launch::InDoubt => self.launch = Launch::None,
            VmNotFound => (self.gone, self.vm_record) = (Some(Absence::NotFound), stamp.seq),
            VmReturned => self.gone = Some(Absence::NotFound),
            VmDestroyed => {
                if let Some(fence) = self.fence.as_deref_mut().filter(|fence| !fence.is_complete) {
                    *fence = Fence::default();
                }
                (self.gone, self.vm_record, self.launch) = (Some(Absence::Destroyed), stamp.seq, Launch::Accepted);
            }
            Node(node) => {
                let ready = node.ready == Status::True;
                self.joined |= node.is_usable();
                self.node_unready_since = (!ready).then(|| self.node_unready_since.unwrap_or(stamp.at));
                let previous = self.node.replace((**node).clone());
                self.node_record = stamp.seq;
                self.fence.take_if(|_| previous.as_ref().is_some_and(|previous| previous.uid != node.uid));
                // After a lost journal, only the Node shows what is left to undo.
                let previous = previous.unwrap_or_default();
                if node.fenced && !previous.fenced {
                    self.fence.get_or_insert_default();
                }
                let is_own_cordon = |node: &NodeSeen| node.cordoned_by == Some(CordonOwner::Herdbook);
                self.uncordon_due |= is_own_cordon(node) && !is_own_cordon(&previous);
                self.inherit(&node.flags, None);
            }
            NodeDeleted => {
                let flags = self.node.take().map(|node| node.flags).unwrap_or_default();
                self.inherit(&self.card_flags.clone(), Some(flags));
                (self.node_record, self.fence) = (stamp.seq, None);
            }
            NodeUncordoned => {
                if let Some(removal) = &mut self.removal {
                    (removal.cordoned, removal.draining, removal.drained) = (None, None, None);
                }
            }
            CardFlags(flags) => {
                self.card_flags = flags.clone();
                self.inherit(flags, None);
            }
            PoolMark(mark) => self.pool_mark.clone_from(mark),
            RemovalOrdered { reason, .. } => {
                self.removal = Some(Removal::new(*reason, stamp));
                self.vm_lane.forget_failures();
            }
            RemovalCancelled { order, .. } => self.cancel_removal(*order),
            ProviderIdMismatch(provider_id) => self.mismatched_provider_id.clone_from(provider_id),
            VmCreated(created) => self.vm_created = Some(*created),
            RestartOrdered { how, order } => (self.restart_due, self.restart_order) = (Some(*how), *order),
            Terms(terms) => {
                if self.terms.held && !terms.held {
                    (self.vm_lane.retry_at, self.node_lane.retry_at) = (stamp.at, stamp.at);
                }
                self.terms = *terms;
            }
            Gap => {
                self.restart_due = None;
                if self.launch != Launch::Accepted {
                    self.doubt_for_good(stamp.at);
                }
            }
            Answered { call, answer } => self.take_answer(stamp, *call, answer),
            Draining(obstacle) => {
                if let Some(removal) = &mut self.removal {
                    removal.obstacle.clone_from(obstacle);
                    // With no drain.timeout, a pod under a budget shows that no earlier drain had ended.
                    if matches!(obstacle, Some(Obstacle::Budget { .. })) && self.terms.drain_timeout.is_none() {
                        removal.history_lost = false;
                    }
                    if obstacle.is_none() {
                        removal.drained.clone_from(&removal.draining);
                    }
                }
            }
            Recorded(presence) => {
                (self.launch, self.seen) = (Launch::Accepted, true);
                (self.provider_id, self.recorded) = (presence.provider_id.clone(), Some(presence.life));
            }
            Released => {}
        }
    }

    pub(super) fn fold_decision(&mut self, stamp: Stamp, decision: &MachineDecision) {
        if let Some(call) = decision.call() {
            self.lane(call).busy = Some(call);
        }
        let uid = self.node.as_ref().map(|node| node.uid.clone());
        match (decision, &mut self.removal) {
            (MachineDecision::Cordon, Some(removal)) => {
                removal.first_cordon.get_or_insert(stamp.at);
                removal.cordoned = uid;
            }
            (MachineDecision::Drain, Some(removal)) => (removal.draining, removal.obstacle) = (uid, None),
            (MachineDecision::Delete { .. }, Some(removal)) => removal.delete_decided = true,
            (MachineDecision::DeleteNode, Some(removal)) => removal.node_deleted = uid,
            (MachineDecision::Fence { .. }, _) => drop(self.fence.get_or_insert_default()),
            (MachineDecision::Finish(end), _) => self.end = Some(end.clone()),
            _ => {}
        }
    }

    /// Ends a removal that was ordered before the record `order`.
    fn cancel_removal(&mut self, order: Seq) {
        self.cancel_order = order;
        let Some(removal) = self.removal.take_if(|removal| removal.ordered.seq < order) else { return };
        self.node_lane.forget_failures();
        self.uncordon_due |= removal.first_cordon.is_some();
        if let Some(node) = self.node.as_mut().filter(|_| self.uncordon_due) {
            node.cordoned_by.get_or_insert(CordonOwner::Herdbook);
        }
    }

    fn lane(&mut self, call: Call) -> &mut Lane {
        if call.targets_node() { &mut self.node_lane } else { &mut self.vm_lane }
    }

    fn begin_as_found(&mut self, stamp: Stamp, found: &Found) {
        *self = Machine {
            identity: found.identity.clone(),
            site: found.site.clone(),
            reason: Some(CreateReason::Adopted),
            born: stamp,
            launch: Launch::Accepted,
            vm_id: found.vm_id.clone(),
            provider_id: found.provider_id.clone(),
            vm_record: stamp.seq,
            seen: true,
            joined: found.joined,
            found_as_adopted: found.adopted,
            vm_created: found.created,
            removal: found
                .leaving
                .map(|reason| Box::new(Removal { history_lost: true, ..*Removal::new(reason, stamp) })),
            ..Machine::default()
        };
        match &found.vm {
            Some(vm) => self.take_vm(stamp, vm),
            // Its create was under way when the journal was lost. A provider ID proves that it was not.
            None if found.vm_id.is_none() && found.provider_id.is_none() && !found.joined && !found.returned => {
                self.seen = false;
                self.doubt_for_good(stamp.at);
            }
            None => self.gone = Some(Absence::NotFound),
        }
    }

    /// A create may have been sent, and is not to be repeated: only a look-up settles it.
    fn doubt_for_good(&mut self, at: Time) {
        (self.launch, self.launched_at) = (Launch::InDoubt, at);
        self.given_up.get_or_insert(End::Cancelled);
    }

    fn take_vm(&mut self, stamp: Stamp, vm: &Vm) {
        if self.launch != Launch::Accepted {
            self.vm_lane.forget_failures();
        }
        self.track_start(stamp, vm.power);
        (self.launch, self.given_up, self.gone) = (Launch::Accepted, None, None);
        (self.vm_id, self.provider_id) = (Some(vm.id.clone()), Some(vm.provider_id.clone()));
        (self.site, self.vm, self.vm_record) = (vm.site.clone(), Some(vm.clone()), stamp.seq);
    }

    /// Notes a start of the stopped VM that herdbook did not ask for.
    fn track_start(&mut self, stamp: Stamp, power: Power) {
        self.was_stopped |= power == Power::Stopped || self.power() == Some(Power::Stopped);
        if self.was_stopped && matches!(power, Power::Starting | Power::Running) {
            if !self.start_requested && self.vm_lane.busy != Some(Call::Restart) {
                self.started = Some(stamp);
            }
            (self.was_stopped, self.start_requested) = (false, false);
        }
    }

    /// Holds on to the flags of a deleted Node, each until an object that people can edit has it.
    fn inherit(&mut self, present: &Flags, from_node: Option<Flags>) {
        let (held, new) = (std::mem::take(&mut self.inherited_flags), from_node.unwrap_or_default());
        self.inherited_flags = Flags {
            mark: new.mark.or(held.mark).filter(|_| present.mark.is_none()),
            keep: new.keep.or(held.keep).filter(|_| present.keep.is_none()),
            abandon: new.abandon.or(held.abandon).filter(|_| present.abandon.is_none()),
        };
    }

    fn take_answer(&mut self, stamp: Stamp, call: Call, answer: &Answer) {
        self.lane(call).settle(call, answer, stamp.at);
        if let Answer::Failed(error) = answer
            && let Some(wait) = error.retry_after().filter(|_| matches!(call, Call::Create | Call::Delete))
        {
            self.hold_until = Some(stamp.at + wait);
        }
        let done = matches!(answer, Answer::Done | Answer::Accepted(_));
        match (call, &mut self.removal) {
            (Call::Create, _) => self.take_create_answer(stamp, answer),
            (Call::Fence, _) => self.apply_fence_result(answer, stamp.at),
            (Call::Uncordon, _) if done => self.uncordon_due = false,
            (Call::Unfence, _) if done => self.fence = None,
            (Call::Restart, _) => {
                self.start_requested |= self.was_stopped && (done || answer.is_in_doubt());
                // A second reset would undo the first one's boot; a second power-on does no harm.
                self.restart_due.take_if(|how| done || (answer.is_in_doubt() && *how == Restart::Reset));
            }
            (Call::LookUp, removal) if done => {
                self.looked_at = Some(stamp.at);
                if let Some(removal) = removal {
                    removal.deleting = None;
                }
            }
            (Call::Delete, Some(removal)) if done => (removal.deleting, removal.delete_sent) = (Some(stamp.at), true),
            (Call::Delete, Some(removal)) => removal.delete_in_doubt |= answer.is_in_doubt(),
            (Call::Cordon, Some(removal)) if !done => removal.cordoned = None,
            (Call::DeleteNode, Some(removal)) if !done => removal.node_deleted = None,
            (Call::DeleteNode, Some(removal)) => {
                self.node.take_if(|node| removal.node_deleted.as_ref() == Some(&node.uid));
            }
            _ => {}
        }
    }

    fn take_create_answer(&mut self, stamp: Stamp, answer: &Answer) {
        // The watch was quicker than the reply, and knows better.
        if self.launch == Launch::Accepted {
            return self.vm_lane.forget_failures();
        }
        match answer {
            Answer::Done | Answer::Accepted(_) => {
                (self.launch, self.launched_at, self.given_up) = (Launch::Accepted, stamp.at, None);
                if let Answer::Accepted(accepted) = answer
                    && let Some(vm) = &accepted.vm
                {
                    self.take_vm(stamp, vm);
                }
            }
            Answer::Interrupted | Answer::Failed(CallError::Unknown { .. }) => {
                (self.launch, self.launched_at) = (Launch::InDoubt, stamp.at)
            }
            // Being told to come back later says nothing of an earlier call that is still in doubt.
            Answer::Failed(error) if self.launch == Launch::InDoubt && error.retry_after().is_some() => {}
            Answer::Failed(error) => self.given_up = Some(End::Refused { message: error.to_string() }),
            Answer::NotSent if self.launch == Launch::None => self.given_up = Some(End::Cancelled),
            Answer::NotSent | Answer::Fenced(_) => {}
        }
    }
}
