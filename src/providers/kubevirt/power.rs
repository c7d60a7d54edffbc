//! Whether a guest runs, by what a VM and its instance say.

use herdbook_actors::{Power, StopCause};

use super::history::InstanceHistory;
use super::objects::{Instance, VirtualMachine};

/// Values of `printableStatus` that need no words beside the power.
const PLAIN: [&str; 7] = ["Running", "Migrating", "Starting", "Provisioning", "Stopping", "Stopped", "Terminating"];

/// The power, and KubeVirt's word for a state that is not plain. The instance is heard first, as the VM's status is
/// made from it.
pub fn judge(vm: &VirtualMachine, instance: Option<&Instance>, history: &InstanceHistory) -> (Power, Option<String>) {
    let printable = vm.status.printable_status.as_deref();
    let halted = vm.strategy() == "Halted";
    let no_guest = match (will_start(vm, instance), history.is_end_unconfirmed()) {
        (true, _) => Power::Starting,
        (false, true) => Power::Unknown,
        (false, false) => Power::Stopped,
    };
    let power = match (instance.map(|instance| instance.status.phase.as_str()), printable) {
        (Some("Succeeded" | "Failed"), _) => no_guest,
        (Some(_), Some("Stopped")) if halted => no_guest,
        (Some("Running"), _) => Power::Running,
        (Some("Unknown"), _) => Power::Unknown,
        (Some(_), _) => Power::Starting,
        (None, _) if halted => no_guest,
        (None, Some("Stopped")) if !history.had_instance && awaits_first_start(vm) => Power::Starting,
        (None, Some("Stopped")) => no_guest,
        (None, None | Some("Running" | "Migrating" | "Paused" | "Stopping" | "Terminating"))
            if history.had_instance =>
        {
            no_guest
        }
        (None, Some("Running" | "Migrating" | "Paused")) => Power::Running,
        (None, Some("Stopping" | "Terminating" | "Unknown")) => Power::Unknown,
        (None, _) => Power::Starting,
    };
    let failure = describe_failure(vm).filter(|_| power != Power::Running);
    (power, failure.or(printable.filter(|word| !PLAIN.contains(word)).map(str::to_owned)))
}

/// KubeVirt writes `status.runStrategy` only once an instance has existed.
fn awaits_first_start(vm: &VirtualMachine) -> bool {
    vm.status.run_strategy.is_none()
        && vm.metadata.deletion_timestamp.is_none()
        && matches!(vm.strategy(), "Always" | "RerunOnFailure" | "Once")
}

/// Returns the reason of the VM's `Failure` condition, and its message unless that could quote user data.
fn describe_failure(vm: &VirtualMachine) -> Option<String> {
    let failure =
        vm.status.conditions.iter().find(|condition| condition.kind == "Failure" && condition.status == "True")?;
    let omitted = "the message of its Failure condition is omitted, as it may quote user data";
    Some(format!("{}: {}", failure.reason, if vm.has_inline_user_data() { omitted } else { &failure.message }))
}

/// Returns why a stopped VM is stopped, or `None` unless its host confirmed the stop.
pub fn find_stop_cause(
    vm: &VirtualMachine,
    instance: Option<&Instance>,
    history: &InstanceHistory,
) -> Option<StopCause> {
    let cause = history.get_confirmed_cause()?;
    let stays_off = match vm.strategy() {
        _ if vm.metadata.deletion_timestamp.is_some() => true,
        "Halted" | "Manual" => true,
        // A change to this strategy also starts the VM.
        "RerunOnFailure" => cause != StopCause::Crashed && vm.status.run_strategy == vm.spec.run_strategy,
        // Only the presence of the ended instance prevents another start.
        "Once" => instance.is_some_and(|instance| instance.metadata.deletion_timestamp.is_none()),
        "Always" => false,
        _ => return None,
    };
    Some(if stays_off { cause } else { StopCause::RestartPending })
}

/// Whether KubeVirt's controller has taken it upon itself to start a guest.
fn will_start(vm: &VirtualMachine, instance: Option<&Instance>) -> bool {
    let acted_on = vm.status.run_strategy.as_deref().filter(|strategy| *strategy == vm.strategy());
    let failed = instance.is_some_and(|instance| instance.status.phase == "Failed");
    let requested = vm.status.state_change_requests.iter().any(|request| request.action == "Start");
    vm.metadata.deletion_timestamp.is_none()
        && (requested || acted_on == Some("Always") || (acted_on == Some("RerunOnFailure") && failed))
}

/// Under any strategy but `External`, KubeVirt answers the same signal itself, by migrating the VM.
pub fn must_leave_host(vm: &VirtualMachine, instance: &Instance) -> bool {
    let strategy = instance.spec.eviction_strategy.as_ref().or(vm.spec.template.spec.eviction_strategy.as_ref());
    !instance.status.evacuation_node_name.is_empty() && strategy.is_some_and(|strategy| strategy == "External")
}

#[cfg(test)]
mod tests {
    use herdbook_actors::Power::*;
    use serde_json::json;

    use super::*;
    use crate::providers::kubevirt::history::InstanceEnd;
    use crate::providers::kubevirt::objects::parse_object;

    #[test]
    fn only_a_guest_that_stays_off_is_stopped() {
        // The strategy, whether the status repeats it, the printable status, the instance's phase, one seen before.
        let cases = [
            ("Always", false, None, None, false, Starting),
            ("Always", true, Some("Provisioning"), None, false, Starting),
            ("Always", true, Some("Starting"), Some("Scheduling"), true, Starting),
            ("Always", true, Some("Stopped"), Some("Running"), true, Running),
            ("Always", true, Some("Migrating"), Some("Running"), true, Running),
            ("Always", true, Some("Paused"), Some("Running"), true, Running),
            ("Always", true, Some("Unknown"), Some("Unknown"), true, Unknown),
            ("Always", true, Some("Stopped"), Some("Succeeded"), true, Starting),
            ("Always", true, Some("Stopped"), None, true, Starting),
            ("Always", true, Some("CrashLoopBackOff"), None, true, Starting),
            ("RerunOnFailure", true, Some("Stopped"), Some("Failed"), true, Starting),
            ("RerunOnFailure", true, Some("Running"), Some("Succeeded"), true, Stopped),
            ("Manual", true, Some("Running"), None, true, Stopped),
            ("Halted", true, Some("Stopping"), Some("Running"), true, Running),
            ("Halted", true, Some("Stopping"), Some("Succeeded"), true, Stopped),
            ("Halted", false, Some("Running"), None, false, Stopped),
            ("Always", false, Some("Running"), None, false, Running),
            ("Always", false, Some("Stopped"), None, false, Starting),
            ("Always", false, Some("Stopped"), None, true, Stopped),
            ("RerunOnFailure", true, Some("Stopped"), None, false, Stopped),
            ("Always", false, None, Some("Succeeded"), true, Stopped),
            ("Always", false, None, None, true, Stopped),
        ];
        for case @ (strategy, acted_on, printable, phase, had_instance, expected) in cases {
            let status = json!({"printableStatus": printable, "runStrategy": acted_on.then_some(strategy)});
            let vm = parse_object(&json!({"spec": {"runStrategy": strategy}, "status": status}));
            let instance = phase.map(|phase| parse_object(&json!({"status": {"phase": phase}})));
            let mut history = InstanceHistory::default();
            history.had_instance = had_instance;
            assert_eq!(judge(&vm, instance.as_ref(), &history).0, expected, "{case:?}");
        }
    }

    #[test]
    fn vm_is_powered_off_only_after_a_confirmed_end_with_no_restart_pending() {
        use StopCause::*;
        let (off, crashed) = (Some(InstanceEnd::Confirmed(PoweredOff)), Some(InstanceEnd::Confirmed(Crashed)));
        // spec.runStrategy, status.runStrategy, the phase of the instance, how it ended.
        let cases = [
            ("Halted", "Halted", None, off, (Stopped, Some(PoweredOff))),
            ("Halted", "Halted", None, None, (Stopped, None)),
            ("Halted", "Halted", None, Some(InstanceEnd::Unconfirmed), (Unknown, None)),
            ("Manual", "Manual", Some("Failed"), Some(InstanceEnd::AwaitingPodExit(Crashed)), (Unknown, None)),
            ("Manual", "Manual", Some("Failed"), crashed, (Stopped, Some(Crashed))),
            ("Always", "Always", None, off, (Starting, None)),
            ("Always", "Halted", None, off, (Stopped, Some(RestartPending))),
            ("RerunOnFailure", "RerunOnFailure", None, off, (Stopped, Some(PoweredOff))),
            ("RerunOnFailure", "RerunOnFailure", None, crashed, (Stopped, Some(RestartPending))),
            ("RerunOnFailure", "Halted", None, off, (Stopped, Some(RestartPending))),
            ("Once", "Once", Some("Failed"), crashed, (Stopped, Some(Crashed))),
            ("Once", "Once", None, crashed, (Stopped, Some(RestartPending))),
            ("WaitAsReceiver", "Halted", None, off, (Stopped, None)),
        ];
        for case @ (strategy, status_strategy, phase, end, expected) in cases {
            let status = json!({"printableStatus": "Stopped", "runStrategy": status_strategy});
            let vm: VirtualMachine = parse_object(&json!({"spec": {"runStrategy": strategy}, "status": status}));
            let instance = phase.map(|phase| parse_object(&json!({"status": {"phase": phase}})));
            let mut history = InstanceHistory::default();
            history.end = end;
            let actual = vm.describe(&"site".into(), instance.as_ref(), &history);
            assert_eq!((actual.power, actual.stop_cause), expected, "{case:?}");
        }
    }

    #[test]
    fn a_blocked_start_is_told_in_kubevirts_word() {
        let vm = parse_object(&json!({"status": {"printableStatus": "ErrImagePull"}}));
        assert_eq!(judge(&vm, None, &InstanceHistory::default()), (Starting, Some("ErrImagePull".to_owned())));
    }

    #[test]
    fn failure_message_is_omitted_if_the_spec_holds_user_data() {
        let failure = json!({"type": "Failure", "status": "True", "reason": "FailedCreate", "message": "hunter2"});
        for (template, expects_message) in [
            (json!({"spec": {"volumes": [{"cloudInitNoCloud": {"secretRef": {"name": "a"}}}]}}), true),
            (json!({"spec": {"volumes": [{"cloudInitNoCloud": {"userData": "hunter2"}}]}}), false),
            (json!({"spec": {"volumes": [{"cloudInitConfigDrive": {"networkDataBase64": "AA=="}}]}}), false),
            (json!({"metadata": {"annotations": {"kubevirt.io/ignitiondata": "hunter2"}}}), false),
        ] {
            let vm = parse_object(&json!({"spec": {"template": template}, "status": {"conditions": [failure]}}));
            let detail = judge(&vm, None, &InstanceHistory::default()).1.unwrap();
            assert!(detail.starts_with("FailedCreate: "), "{detail}");
            assert_eq!(detail.contains("hunter2"), expects_message, "{template}");
        }
    }

    #[test]
    fn only_an_external_eviction_is_herdbooks_business() {
        for (strategy, host, expected) in
            [("External", "a", true), ("External", "", false), ("LiveMigrate", "a", false)]
        {
            let instance =
                parse_object(&json!({"spec": {"evictionStrategy": strategy}, "status": {"evacuationNodeName": host}}));
            assert_eq!(must_leave_host(&VirtualMachine::default(), &instance), expected);
        }
    }
}
