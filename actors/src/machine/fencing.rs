//! F1, fencing: when the Node of a powered-off or destroyed VM is fenced, and when that is undone.

use herdbook_journal::Seq;
use serde::{Deserialize, Serialize};

use super::rules::{AT_ONCE, Step};
use super::{Absence, Answer, Call, Machine, MachineDecision};
use crate::{Power, Span, Stamp, Time, Vm};

/// The delay before a fence is decided again, after the provider did not confirm the power-off.
const UNCONFIRMED_RETRY_DELAY: Span = Span::seconds(1);
/// How long a fenced Node with attached volumes is kept. Kubernetes detaches by force only while the Node has the taint.
const VOLUME_DETACH_DELAY: Span = Span::seconds(30);

/// The progress of fencing one Node. The Node may have the taint for as long as this exists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fence {
    /// True if the fence call has succeeded since the VM last ran.
    pub is_complete: bool,
    /// True if the fence call has failed since the VM last ran. The removal then continues without it.
    pub has_failed: bool,
    /// The earliest time at which the Node may be deleted. Until then a fence that has failed is retried.
    pub keep_node_until: Option<Time>,
}

/// Why a Node is fenced now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FenceTrigger {
    /// Its VM has been powered off for `health.fenceAfter`.
    Timeout { fence_after: Span },
    /// Its VM is powered off, and the machine's removal is decided.
    Removal,
    /// Its VM is destroyed, and the Node was not drained.
    VmDestroyed,
}

impl Machine {
    pub(super) fn is_powered_off(&self) -> bool {
        self.gone.is_none() && self.vm.as_ref().is_some_and(Vm::is_powered_off)
    }

    /// Returns the record that shows the VM powered off or destroyed, or else its latest state.
    pub(super) fn get_power_record(&self) -> Seq {
        self.powered_off.map_or(self.vm_record, |stamp| stamp.seq)
    }

    /// Updates `powered_off` after the observation at `stamp`. A guest that may have run again needs a new fence.
    pub(super) fn track_power_off(&mut self, stamp: Stamp, was_powered_off: bool) {
        if self.is_powered_off() {
            self.powered_off.get_or_insert(stamp);
        } else if was_powered_off {
            self.powered_off = None;
            if let Some(fence) = self.fence.as_deref_mut().filter(|_| self.gone.is_none()) {
                *fence = Fence::default();
            }
        }
    }

    /// Returns the fence decision and its due time, if the Node must be fenced.
    pub(super) fn plan_fence(&self) -> Option<Step> {
        let node = self.node.as_ref().filter(|_| !self.terms.cluster_gone)?;
        let is_drained = self.removal.as_ref().is_some_and(|removal| removal.drained.as_ref() == Some(&node.uid));
        if is_drained || self.fence.as_ref().is_some_and(|fence| fence.is_complete) {
            return None;
        }
        // The provider can report a VM as off for a while after it has accepted a start.
        let may_be_starting = self.start_requested || self.vm_lane.busy == Some(Call::Restart);
        let powered_off = self.powered_off.filter(|_| !may_be_starting);
        let (due, trigger) = match (&self.removal, self.gone) {
            (Some(_), Some(Absence::Destroyed)) => (AT_ONCE, FenceTrigger::VmDestroyed),
            (Some(_), _) => powered_off.map(|_| (AT_ONCE, FenceTrigger::Removal))?,
            (None, _) => {
                let fence_after = self.terms.fence_after.filter(|_| !self.is_kept())?;
                (powered_off?.at + fence_after, FenceTrigger::Timeout { fence_after })
            }
        };
        Some((due, MachineDecision::Fence { trigger }))
    }

    /// Returns the unfence decision if the Node may be fenced, and its VM runs and is not being deleted.
    pub(super) fn plan_unfence(&self) -> Option<Step> {
        let is_running = self.gone.is_none() && self.power() == Some(Power::Running);
        let is_deleting = self.removal.as_ref().is_some_and(|removal| removal.delete_sent);
        let is_due = self.fence.is_some() && self.node.is_some() && is_running && !is_deleting;
        (is_due && !self.terms.cluster_gone).then_some((AT_ONCE, MachineDecision::Unfence))
    }

    /// Returns true if the removal must wait for the result of a fence call.
    pub(super) fn awaits_fence(&self) -> bool {
        self.plan_fence().is_some() && !self.fence.as_ref().is_some_and(|fence| fence.has_failed)
    }

    /// Applies the result of a fence call, which was recorded at `at`.
    pub(super) fn apply_fence_result(&mut self, answer: &Answer, at: Time) {
        let may_have_run = self.gone.is_none() && self.powered_off.is_none();
        let Some(fence) = &mut self.fence else { return };
        match answer {
            Answer::Fenced(result) => {
                fence.is_complete = !may_have_run;
                fence.keep_node_until = (result.attached_volume_count > 0).then(|| at + VOLUME_DETACH_DELAY);
            }
            Answer::Failed(_) => {
                fence.has_failed = !may_have_run;
                fence.keep_node_until.get_or_insert(at + VOLUME_DETACH_DELAY);
            }
            Answer::NotSent => self.node_lane.retry_at = at + UNCONFIRMED_RETRY_DELAY,
            Answer::Done | Answer::Accepted(_) | Answer::Interrupted => {}
        }
    }
}
