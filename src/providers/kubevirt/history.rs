//! Tracks how the most recent VirtualMachineInstance of a VM ended.
//!
//! KubeVirt deletes an instance when it stops, so the VirtualMachine alone does not show whether the host confirmed
//! the stop or the instance was force-deleted while its host was unreachable.

use herdbook_actors::{Name, StopCause};

use super::objects::{Instance, VirtualMachine};

/// How an instance ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstanceEnd {
    /// The host reported that the guest stopped.
    Confirmed(StopCause),
    /// The host reported a failure, and a launcher pod is still active. The guest may be paused in it.
    AwaitingPodExit(StopCause),
    /// The guest may still run: on an unreachable host, or as another VM after a cross-cluster migration.
    Unconfirmed,
}

/// What was observed of one VM's instances.
#[derive(Clone, Debug, Default)]
pub struct InstanceHistory {
    /// An instance was observed. It may have been deleted since.
    pub had_instance: bool,
    /// `None` if the last instance has not ended, or if there is no evidence of how it ended.
    pub end: Option<InstanceEnd>,
    instance_uid: Option<Name>,
    /// The instance was on a host and had finalizers, which KubeVirt removes only in a final phase.
    expects_final_phase: bool,
    /// The instance was on a host, which has not confirmed its end.
    may_be_running: bool,
    /// The same held for an earlier instance when it was replaced. Its guest would run the same Node.
    predecessor_may_be_running: bool,
}

impl InstanceHistory {
    /// Returns the history of a VM for which only the current `instance` is known.
    pub fn from_instance(instance: Option<&Instance>) -> InstanceHistory {
        let mut history = InstanceHistory::default();
        history.record_instance(instance);
        history
    }

    /// Records the current state of the VM's instance, or that it has none.
    pub fn record_instance(&mut self, instance: Option<&Instance>) {
        let Some(instance) = instance else {
            let was_force_deleted = match self.end {
                None => self.expects_final_phase,
                Some(end) => matches!(end, InstanceEnd::AwaitingPodExit(_)),
            };
            if was_force_deleted {
                self.end = Some(InstanceEnd::Unconfirmed);
            }
            return;
        };
        if self.instance_uid.as_ref() != Some(&instance.metadata.uid) {
            let instance_uid = Some(instance.metadata.uid.clone());
            let predecessor_may_be_running = self.predecessor_may_be_running || self.may_be_running;
            *self = InstanceHistory { had_instance: true, instance_uid, predecessor_may_be_running, ..Self::default() };
        }
        let status = &instance.status;
        self.expects_final_phase |= !instance.metadata.finalizers.is_empty() && !status.node_name.is_empty();
        // The first final state is the evidence: the Ready condition changes again when the launcher pod is deleted.
        self.end = match self.end.or_else(|| classify_end(instance)).filter(|_| instance.has_ended()) {
            Some(InstanceEnd::AwaitingPodExit(cause)) if status.active_pods.is_empty() => {
                Some(InstanceEnd::Confirmed(cause))
            }
            end => end,
        };
        self.may_be_running = !status.node_name.is_empty() && !matches!(self.end, Some(InstanceEnd::Confirmed(_)));
    }

    /// Discards evidence that missed watch events may have outdated. An unconfirmed end stays unconfirmed.
    pub fn discard_evidence(&mut self) {
        self.end.take_if(|end| *end != InstanceEnd::Unconfirmed);
        self.expects_final_phase = false;
    }

    /// Returns the cause of the stop if the host confirmed it, and no earlier instance may still run.
    pub fn get_confirmed_cause(&self) -> Option<StopCause> {
        match self.end {
            Some(InstanceEnd::Confirmed(cause)) if !self.predecessor_may_be_running => Some(cause),
            _ => None,
        }
    }

    /// Returns true if no guest of `vm`, which has no live instance, can still run.
    pub fn proves_no_guest(&self, vm: &VirtualMachine) -> bool {
        // KubeVirt writes both fields only once an instance has existed.
        let never_started = vm.status.run_strategy.is_none() && vm.status.observed_generation == 0;
        let may_be_running = self.may_be_running || self.predecessor_may_be_running || self.is_end_unconfirmed();
        self.get_confirmed_cause().is_some() || (never_started && !may_be_running)
    }

    /// Returns true if the instance has a final phase or is deleted, but its guest may still run.
    pub fn is_end_unconfirmed(&self) -> bool {
        matches!(self.end, Some(InstanceEnd::Unconfirmed | InstanceEnd::AwaitingPodExit(_)))
    }
}

/// Only virt-handler, on the host, sets `Succeeded` on an instance that did not migrate. `Failed` is also set by
/// virt-controller when the launcher pod object is missing or the host is unresponsive, which proves nothing.
fn classify_end(instance: &Instance) -> Option<InstanceEnd> {
    let status = &instance.status;
    let is_requested = instance.metadata.deletion_timestamp.is_some();
    let cause_unless_requested = |cause| if is_requested { StopCause::PoweredOff } else { cause };
    match status.phase.as_str() {
        "Succeeded" | "Failed" if status.migration_state.is_decentralized() => Some(InstanceEnd::Unconfirmed),
        "Succeeded" => Some(InstanceEnd::Confirmed(cause_unless_requested(StopCause::GuestShutdown))),
        "Failed" if status.reason == "NodeUnresponsive" => Some(InstanceEnd::Unconfirmed),
        "Failed" if status.node_name.is_empty() => None,
        "Failed" => match status.find_condition("Ready") {
            Some(ready) if ready.reason != "PodNotExists" => {
                Some(InstanceEnd::AwaitingPodExit(cause_unless_requested(StopCause::Crashed)))
            }
            _ => Some(InstanceEnd::Unconfirmed),
        },
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use herdbook_actors::StopCause::*;
    use serde_json::{Value, json};

    use super::InstanceEnd::*;
    use super::*;
    use crate::providers::kubevirt::objects::parse_object;

    /// Each patch is applied to a running instance in turn, and `null` deletes the instance.
    fn record_patches(patches: &[Value]) -> InstanceHistory {
        let mut instance = json!({
            "metadata": {"uid": "1", "finalizers": ["kubevirt.io/foregroundDeleteVirtualMachine"]},
            "status": {"phase": "Running", "nodeName": "host", "activePods": {"pod": "host"}},
        });
        let mut history = InstanceHistory::from_instance(Some(&parse_object(&instance)));
        for patch in patches {
            json_patch::merge(&mut instance, patch);
            history.record_instance(parse_object::<Option<Instance>>(&instance).as_ref());
        }
        history
    }

    #[test]
    fn end_is_confirmed_only_by_the_host() {
        let terminating = || json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
        let succeeded = || json!({"status": {"phase": "Succeeded"}});
        let failed =
            |reason| json!({"status": {"phase": "Failed", "conditions": [{"type": "Ready", "reason": reason}]}});
        let pod_exited = || json!({"status": {"activePods": null}});
        let unresponsive = json!({"status": {"reason": "NodeUnresponsive", "activePods": null}});
        let migrated = json!({"status": {"migrationState": {"targetState": {"syncAddress": "192.0.2.1:9185"}}}});
        let deleted = || Value::Null;
        let cases = [
            (vec![terminating()], None),
            (vec![succeeded()], Some(Confirmed(GuestShutdown))),
            (vec![succeeded(), terminating(), deleted()], Some(Confirmed(GuestShutdown))),
            (vec![terminating(), succeeded(), deleted()], Some(Confirmed(PoweredOff))),
            (vec![failed("GuestNotRunning")], Some(AwaitingPodExit(Crashed))),
            (vec![failed("GuestNotRunning"), pod_exited(), failed("PodNotExists")], Some(Confirmed(Crashed))),
            (vec![terminating(), failed("PodTerminating"), pod_exited(), deleted()], Some(Confirmed(PoweredOff))),
            (vec![failed("GuestNotRunning"), deleted()], Some(Unconfirmed)),
            (vec![pod_exited(), failed("PodNotExists"), deleted()], Some(Unconfirmed)),
            (vec![unresponsive, failed("PodTerminating")], Some(Unconfirmed)),
            (vec![terminating(), json!({"metadata": {"finalizers": null}}), deleted()], Some(Unconfirmed)),
            (vec![migrated, succeeded(), deleted()], Some(Unconfirmed)),
            (vec![succeeded(), json!({"metadata": {"uid": "2"}, "status": {"phase": "Pending"}})], None),
        ];
        for (patches, expected) in cases {
            assert_eq!(record_patches(&patches).end, expected, "{patches:?}");
        }
    }

    #[test]
    fn unconfirmed_end_outlasts_later_instances() {
        let succeeded = || json!({"status": {"phase": "Succeeded"}});
        let unresponsive = json!({"status": {"phase": "Failed", "reason": "NodeUnresponsive"}});
        for (first_end, expected) in [(succeeded(), Some(GuestShutdown)), (unresponsive, None)] {
            let replacement = json!({"metadata": {"uid": "2"}, "status": {"phase": "Running", "reason": null}});
            let history = record_patches(&[first_end, replacement, succeeded(), Value::Null]);
            assert_eq!(history.get_confirmed_cause(), expected);
            assert_eq!(history.proves_no_guest(&VirtualMachine::default()), expected.is_some());
        }
    }

    #[test]
    fn empty_history_proves_no_guest_only_for_a_vm_that_never_started() {
        for (status, expected) in
            [(json!({}), true), (json!({"runStrategy": "Halted"}), false), (json!({"observedGeneration": 1}), false)]
        {
            assert_eq!(InstanceHistory::default().proves_no_guest(&parse_object(&json!({"status": status}))), expected);
        }
    }

    #[test]
    fn missed_events_discard_a_confirmation_but_not_an_unconfirmed_end() {
        for (phase, expected) in [("Succeeded", None), ("Running", Some(Unconfirmed))] {
            let mut history = record_patches(&[json!({"status": {"phase": phase}}), Value::Null]);
            history.discard_evidence();
            history.record_instance(None);
            assert_eq!(history.end, expected);
        }
    }
}
