//! Any record as one line of words. Text from outside is passed on as it is, so escape it where it is shown.

use crate::machine::{
    Answer, Call, DrainEnd, End, FenceTrigger, Found, MachineDecision, MachineObservation, NodeSeen, Terms,
};
use crate::pool::{Create, Grounds, PoolDecision, PoolObservation};
use crate::{
    Annotation, CallError, CordonOwner, CreateReason, Event, FenceResult, Flags, HerdEvent, Power, Record, Restart,
    ShowTime, Span, Status, StopCause, Vm, writer_name,
};

/// What a record says. A machine's records do not name the machine: see [`super::Entry`] for that.
pub fn describe(record: &Record, time: ShowTime) -> String {
    match &record.body {
        Event::Herd(event) => herd_event(event),
        Event::PoolSaw(observation) => pool_observation(observation),
        Event::PoolDecided(decided) => describe_pool_decision(&decided.decision, time),
        Event::MachineSaw(observation) => machine_observation(observation),
        Event::MachineDecided(decided) => describe_machine_decision(&decided.decision),
    }
}

/// `1 machine`, `2 machines`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn herd_event(event: &HerdEvent) -> String {
    match event {
        HerdEvent::Started { version, installation } => {
            format!("herdbook {version} started, as installation {installation}")
        }
        HerdEvent::Heartbeat => "herdbook is running".to_owned(),
        HerdEvent::Stopped => "herdbook stopped".to_owned(),
        HerdEvent::Gap { cause } => format!("records from before this one may be missing: {cause}"),
        HerdEvent::ClockStepped { by } => {
            let direction = if *by < 0 { "back" } else { "forward" };
            format!("the wall clock stepped {direction} by {}; no timeout is affected", Span::millis(by.unsigned_abs()))
        }
        HerdEvent::Stalled { late } => format!("herdbook did not get to run, and met a deadline {late} late"),
        HerdEvent::Pruned { before, .. } => format!("the history before @{before} was pruned"),
    }
}

fn pool_observation(observation: &PoolObservation) -> String {
    use PoolObservation::*;
    match observation {
        Opened { .. } => "the pool was first seen".to_owned(),
        Closed => "the pool is gone".to_owned(),
        Recorded(sighting) => sighting.to_string(),
        Gap { .. } => "its clocks start over, as records may be missing".to_owned(),
        Spec(seen) => format!("spec written by {}", writer_name(&seen.edit.manager)),
        Replicas { from, to, edit } => {
            let by = writer_name(&edit.manager);
            match (from, to) {
                (Some(from), Some(to)) => format!("replicas {from} → {to}, written by {by}"),
                (None, Some(to)) => format!("replicas set to {to}, written by {by}"),
                (Some(from), None) => format!("replicas was taken out of the spec; the count stays {from}"),
                (None, None) => "replicas was taken out of the spec".to_owned(),
            }
        }
        PauseAnnotation(Some(pause)) => format!("paused by {} ({})", writer_name(&pause.edit.manager), pause.value),
        PauseAnnotation(None) => "resumed".to_owned(),
        Deletion { deleting: true, cluster_gone: true } => "the HerdPool was deleted, and its cluster is gone".into(),
        Deletion { deleting: true, .. } => "the HerdPool was deleted".to_owned(),
        Deletion { cluster_gone: true, .. } => "its cluster is declared gone".to_owned(),
        Deletion { .. } => "the HerdPool is in use again".to_owned(),
        Resumed { .. } => crate::pool::Blindness::Starting.to_string(),
        ProtectedMachines(machines) if machines.is_empty() => {
            "no candidate for removal runs a protected pod".to_owned()
        }
        ProtectedMachines(machines) => format!("protected pods run on {}", machines.join(", ")),
        AddressesInUse(addresses) => format!("other Nodes use {} of its static addresses", addresses.len()),
        Sight(Some(blindness)) => blindness.to_string(),
        Sight(None) => "herdbook has a full view of the cluster and the provider".to_owned(),
        ClusterBrake(Some(tally)) => crate::pool::BrakeCause::Cluster(*tally).to_string(),
        ClusterBrake(None) => "enough of the cluster's machines are healthy again".to_owned(),
        Cluster(cluster) => format!("its Nodes are in the cluster {cluster}"),
        Foreign(Some(installation)) => format!("Nodes name this pool under the installation {installation}"),
        Foreign(None) => "no Node names this pool under another installation any more".to_owned(),
        Candidates { first, .. } if first.is_empty() => "no Node is left to adopt".to_owned(),
        Candidates { first, more } => {
            let nodes: Vec<&str> = first.iter().map(|candidate| &*candidate.node).collect();
            format!("Nodes match spec.adopt: {}{}", nodes.join(", "), if *more { " and more" } else { "" })
        }
        Found(found) => format!("{} was found, and counts as the pool's", found.identity.name),
        Standing { machine, standing } => {
            let state = match (&standing.end, &standing.sick) {
                (Some(_), _) => "gone",
                _ if standing.is_gone() => "without a VM",
                (_, Some(_)) => "unhealthy",
                _ if standing.joined => "ready",
                _ if standing.accepted => "joining",
                _ => "being created",
            };
            let marked = if standing.marked.is_some() { ", marked" } else { "" };
            format!("{machine} counts as {state}{marked}{}", if standing.kept { ", kept" } else { "" })
        }
    }
}

/// What a pool decided, and why.
pub fn describe_pool_decision(decision: &PoolDecision, time: ShowTime) -> String {
    match decision {
        PoolDecision::Create(create) if create.basis.is_some() => {
            let verb = if create.grant.reason == CreateReason::Adopted { "found" } else { "created" };
            format!("{} was {verb}{}: {}", create.grant.identity.name, inferred(decision), purpose(create))
        }
        PoolDecision::Remove(remove) if matches!(remove.grounds, Grounds::Recorded(_)) => {
            format!("{} was deleted{}: {}", remove.machine, inferred(decision), remove.describe())
        }
        PoolDecision::Finding(finding) => format!("finding {}: {}", finding.problem.kind(), finding.problem),
        PoolDecision::FindingOver(key) => format!("the finding {key} is over"),
        PoolDecision::DoubtCleared { machine } => format!("no unhealthy machine stayed in place of {machine}"),
        PoolDecision::Create(create) => {
            let identity = &create.grant.identity;
            let verb = if create.grant.existing.is_some() { "adopt" } else { "create" };
            let zone = identity.zone.as_ref().map(|zone| format!(" in zone {zone}")).unwrap_or_default();
            format!("{verb} {}{zone}: {}", identity.name, purpose(create))
        }
        PoolDecision::Restart { machine, how, expiry } => format!("{} {machine}: {expiry}", restart_verb(*how)),
        PoolDecision::Remove(remove) => format!("remove {}: {}", remove.machine, remove.describe()),
        PoolDecision::CancelRemoval { machine, reason, cause } => {
            format!("cancel the removal of {machine} ({reason}): {cause}")
        }
        PoolDecision::StartDrain { machine } => format!("drain {machine}: it no longer waits for a replacement"),
        PoolDecision::BrakeOn(cause) => format!("the brake went on, as {cause}"),
        PoolDecision::BrakeOff => "the brake went off; health timeouts start over".to_owned(),
        PoolDecision::ScaleUpEnded => "the scale-up is complete".to_owned(),
        PoolDecision::Wait(wait) => format!("waiting: {}", wait.describe(time)),
        PoolDecision::WaitOver(reason) => format!("the wait for {reason} is over"),
        PoolDecision::Release => "the pool is let go; machines that are left keep running".to_owned(),
    }
}

/// Whether the decision gives a reason that was deduced, for what another controller did.
pub(super) fn is_inferred(decision: &PoolDecision) -> bool {
    match decision {
        PoolDecision::Create(create) => create.basis.as_ref().is_some_and(|basis| basis.is_inferred()),
        PoolDecision::Remove(remove) => {
            matches!(&remove.grounds, Grounds::Recorded(account) if account.basis.is_inferred())
        }
        _ => false,
    }
}

fn inferred(decision: &PoolDecision) -> &'static str {
    if is_inferred(decision) { " (reason inferred)" } else { "" }
}

/// What a machine was wanted for.
pub(super) fn purpose(create: &Create) -> String {
    if let Some(basis) = &create.basis {
        return basis.to_string();
    }
    let (has, wants) = (create.counts.staying, create.counts.replicas);
    match (&create.replaces, create.grant.reason) {
        (Some(machine), _) => format!("it takes the place of {machine}"),
        (None, CreateReason::Rollout) => "it takes over from a machine with an old template".to_owned(),
        (None, CreateReason::Overprovision) => format!("it is a spare for the scale-up to {wants}"),
        (None, CreateReason::Adopted) => format!("its Node matches spec.adopt, and the pool had {has} of {wants}"),
        (None, _) => format!("the pool had {has} of {}", count(wants, "machine")),
    }
}

fn restart_verb(how: Restart) -> &'static str {
    match how {
        Restart::PowerOn => "power on",
        Restart::Reset => "reset",
    }
}

fn machine_observation(observation: &MachineObservation) -> String {
    use MachineObservation::*;
    match observation {
        Granted(grant) => format!("its create was granted ({})", grant.reason),
        Found(found) => finding(found).to_owned(),
        Vm(vm) => vm_state(vm),
        VmDestroyed => "its VM is gone".to_owned(),
        VmReturned => "its VM, which was reported as destroyed, exists again".to_owned(),
        VmNotFound => "its VM was looked up, and is not there".to_owned(),
        Node(node) => {
            let taint = node.fenced.then(|| "it has the out-of-service taint".to_owned());
            let parts = [format!("its Node is {}", node_health(node))].into_iter().chain(taint);
            let parts = parts.chain(describe_cordon(node).map(str::to_owned));
            parts.chain(flag_changes(&Flags::default(), &node.flags)).collect::<Vec<_>>().join("; ")
        }
        Recorded(presence) => presence.to_string(),
        NodeUncordoned => "its Node is schedulable again, so it is drained again".to_owned(),
        NodeDeleted => "its Node was deleted".to_owned(),
        CardFlags(flags) if *flags == Flags::default() => "its HerdMachine has no mark or keep any more".to_owned(),
        CardFlags(flags) => flag_changes(&Flags::default(), flags).join("; "),
        PoolMark(Some(mark)) => format!("named for removal by {}", writer_name(&mark.edit.manager)),
        PoolMark(None) => "no longer named for removal".to_owned(),
        RemovalOrdered { reason, .. } => format!("its removal was decided ({reason})"),
        RemovalCancelled { reason, cause, .. } => format!("its removal ({reason}) was cancelled: {cause}"),
        ProviderIdMismatch(Some(id)) => format!("a Ready Node has its name, but another provider ID: {id}"),
        ProviderIdMismatch(None) => "no Ready Node with another provider ID has its name any more".to_owned(),
        VmCreated(created) => format!("its VM was created at {:.0}", super::timestamp(*created)),
        RestartOrdered { how, .. } => format!("it is to be {how}"),
        Terms(terms) => terms_told(terms).to_owned(),
        Released => "its pool was deleted, and left it running".to_owned(),
        Gap => "records of it may be missing, so no create or restart is repeated".to_owned(),
        Answered { call, answer } => outcome(*call, answer),
        Draining(Some(obstacle)) => obstacle.to_string(),
        Draining(None) => "its Node is drained".to_owned(),
    }
}

fn finding(found: &Found) -> &'static str {
    match found {
        Found { returned: true, .. } => "its VM or Node turned up again after it had gone",
        Found { vm: None, .. } => "its Node or HerdMachine names this pool, but no VM was found",
        Found { leaving: Some(_), .. } => "its VM was found with this pool's tags, already marked as leaving",
        Found { .. } => "its VM was found with this pool's tags, and the journal had no live machine for it",
    }
}

fn terms_told(terms: &Terms) -> &'static str {
    match terms {
        Terms { held: true, .. } => "its calls are held, as the pool is paused or herdbook cannot see",
        Terms { closing: true, .. } => "its calls may go on, but for a create: the pool is being deleted",
        Terms { .. } => "its calls may go on",
    }
}

pub(super) fn vm_state(vm: &Vm) -> String {
    let state = match vm.power {
        Power::Stopped if vm.evicted => "was evicted",
        _ if vm.evicted => "was asked to leave its host",
        Power::Starting => "is starting",
        Power::Running => "is running",
        Power::Stopped => match vm.stop_cause {
            Some(StopCause::GuestShutdown) => "was shut down from inside",
            Some(StopCause::Crashed) => "crashed",
            Some(StopCause::Suspended) => "was suspended",
            Some(StopCause::RestartPending) => "was stopped for a restart",
            Some(StopCause::PoweredOff) | None => "was powered off",
        },
        Power::Unknown => "is in an unknown state",
        Power::Failed => "failed",
    };
    let by = vm.changed_by.as_ref().map(|by| match vm.power {
        Power::Starting | Power::Running if !vm.evicted => format!(", started by {by}"),
        _ => format!(" by {by}"),
    });
    let detail = vm.detail.as_deref().filter(|detail| !state.ends_with(detail));
    format!("its VM {state}{}{}", by.unwrap_or_default(), aside(detail))
}

pub(super) fn node_health(node: &NodeSeen) -> String {
    let ready = match node.ready {
        Status::True => "Ready".to_owned(),
        status => format!("Ready={status:?}{}", aside(node.trouble.as_deref())),
    };
    let faults: Vec<&str> = node.faults.iter().chain(&node.startup_blocker).map(String::as_str).collect();
    if faults.is_empty() { ready } else { format!("{ready}, with {}", faults.join(" and ")) }
}

/// Describes a cordon that another party has set, if `node` has one.
pub(super) fn describe_cordon(node: &NodeSeen) -> Option<&'static str> {
    let text = if node.in_maintenance { "cordoned for announced maintenance" } else { "cordoned, not by herdbook" };
    (node.cordoned_by == Some(CordonOwner::Other)).then_some(text)
}

fn aside(text: Option<&str>) -> String {
    text.map(|text| format!(" ({text})")).unwrap_or_default()
}

/// The annotations that were set or cleared, and by whom.
pub fn flag_changes(before: &Flags, after: &Flags) -> Vec<String> {
    let change = |verb, (before, after): (&Option<Box<Annotation>>, &Option<Box<Annotation>>)| match (before, after) {
        _ if before == after => None,
        (_, Some(set)) => Some(format!("{verb} by {} ({}={})", writer_name(&set.edit.manager), set.key, set.value)),
        (cleared, None) => cleared.as_ref().map(|cleared| format!("the annotation {} was taken off", cleared.key)),
    };
    let changes = [
        change("marked for removal", (&before.mark, &after.mark)),
        change("kept", (&before.keep, &after.keep)),
        change("abandoned", (&before.abandon, &after.abandon)),
    ];
    changes.into_iter().flatten().collect()
}

fn outcome(call: Call, answer: &Answer) -> String {
    match (answer, call) {
        (Answer::Failed(CallError::Refused { message, retry_after }), _) => {
            let pause = retry_after.map(|span| format!("retry after {span}"));
            format!("{call} was refused: {message}{}", aside(pause.as_deref()))
        }
        (Answer::Failed(CallError::Unknown { message }), _) => format!("{call} had no certain result: {message}"),
        (Answer::Interrupted, _) => format!("herdbook stopped while {call}, and has no answer"),
        (Answer::NotSent, Call::Fence) => "its Node was not fenced, as the power-off was not confirmed".to_owned(),
        (Answer::Fenced(result), _) => describe_fence_result(result),
        (Answer::Done, Call::Uncordon) => "its Node is uncordoned".to_owned(),
        (Answer::Done, Call::Fence) => "its Node is fenced".to_owned(),
        (Answer::Done, Call::Unfence) => "its Node is no longer fenced".to_owned(),
        (Answer::NotSent, _) => format!("{call} was called off before it was sent"),
        (Answer::Accepted(accepted), Call::Delete) => {
            format!("the provider accepted the delete{}", aside(accepted.note.as_deref()))
        }
        (Answer::Accepted(accepted), _) => {
            format!("the provider accepted the create{}", aside(accepted.note.as_deref()))
        }
        (Answer::Done, Call::Create) => "the provider accepted the create".to_owned(),
        (Answer::Done, Call::LookUp) => "the provider answered the look-up".to_owned(),
        (Answer::Done, Call::Restart) => "the provider accepted the restart".to_owned(),
        (Answer::Done, Call::Delete) => "the provider accepted the delete".to_owned(),
        (Answer::Done, Call::Cordon) => "its Node is cordoned".to_owned(),
        (Answer::Done, Call::DeleteNode) => "its Node is deleted".to_owned(),
    }
}

fn describe_fence_result(result: &FenceResult) -> String {
    let pods = match result.deletion_forbidden {
        true => "herdbook has no right to delete pods, so they move only once the Node is NotReady".to_owned(),
        false => format!("{} force-deleted", count(result.deleted_pod_count, "pod")),
    };
    format!("its Node is fenced (out-of-service taint set; {pods})")
}

/// The step that a machine decided on.
pub fn describe_machine_decision(decision: &MachineDecision) -> String {
    match decision {
        MachineDecision::Create { repeat: false } => "create its VM".to_owned(),
        MachineDecision::Create { repeat: true } => "create its VM again, under the same name".to_owned(),
        MachineDecision::LookUp => "look up its VM".to_owned(),
        MachineDecision::Restart { how } => format!("{} its VM", restart_verb(*how)),
        MachineDecision::Cordon => "cordon its Node".to_owned(),
        MachineDecision::Uncordon => "uncordon its Node".to_owned(),
        MachineDecision::Drain => "drain its Node".to_owned(),
        MachineDecision::Delete { after } => format!("delete its VM: {}", drain_end(*after)),
        MachineDecision::DeleteNode => "delete its Node".to_owned(),
        MachineDecision::Fence { trigger } => match trigger {
            FenceTrigger::Timeout { fence_after } => {
                format!("fence its Node: its VM has been powered off for {fence_after} (health.fenceAfter)")
            }
            FenceTrigger::Removal => "fence its Node: its VM is powered off, and its removal is decided".to_owned(),
            FenceTrigger::VmDestroyed => "fence its Node: its VM is destroyed, and it was not drained".to_owned(),
        },
        MachineDecision::Unfence => "remove the out-of-service taint: its VM runs again".to_owned(),
        MachineDecision::Finish(End::Gone) => "gone".to_owned(),
        MachineDecision::Finish(End::Refused { message }) => {
            format!("it never had a VM, as the provider refused: {message}")
        }
        MachineDecision::Finish(End::Cancelled) => "it never had a VM, as its create was called off".to_owned(),
    }
}

pub(super) fn drain_end(end: DrainEnd) -> &'static str {
    match end {
        DrainEnd::Drained => "its Node was drained",
        DrainEnd::VmGone => "the VM was gone, but its disks may have been left",
        DrainEnd::NoNode => "it had no Node to drain",
        DrainEnd::VmStopped => "a stopped VM needs no drain",
        DrainEnd::NodeNotReady => "the drain was cut short, as its Node stayed not Ready",
        DrainEnd::TimedOut => "drain.timeout ran out with pods left",
        DrainEnd::ClusterGone => "its cluster was gone",
    }
}
