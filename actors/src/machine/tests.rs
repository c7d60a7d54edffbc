//! The steps of a machine that no scenario reaches.

use super::*;
use crate::{CallError, CreateReason, Identity, Power, RemovalReason, Span, Status, Vm};

struct Bench {
    machine: Machine,
    now: Time,
}

impl Bench {
    fn granted() -> Bench {
        let grant = Grant {
            identity: Identity::default(),
            site: "".into(),
            reason: CreateReason::ScaleUp,
            existing: None,
            recorded: Default::default(),
        };
        let mut bench = Bench { machine: Machine::default(), now: Time(0) };
        bench.hear(MachineObservation::Granted(Box::new(grant)));
        bench
    }

    /// Running, with a Ready Node, and told to leave.
    fn leaving() -> Bench {
        let mut bench = Bench::granted();
        bench.hear(vm(Power::Running));
        bench.hear(node(Status::True));
        bench.hear(MachineObservation::RemovalOrdered { reason: RemovalReason::ScaleDown, order: 1 });
        bench
    }

    fn stamp(&self) -> Stamp {
        Stamp { seq: self.machine.last_record + 1, at: self.now }
    }

    fn hear(&mut self, observation: MachineObservation) {
        if self.machine.is_news(&observation, self.now) {
            self.machine.observe(self.stamp(), &observation);
        }
    }

    fn answer(&mut self, call: Call, answer: Answer) {
        self.hear(MachineObservation::Answered { call, answer });
    }

    fn decide(&mut self) -> Vec<MachineDecision> {
        let next = || {
            let decision = self.machine.decide(self.now)?.decision;
            self.machine.commit(self.stamp(), &decision);
            Some(decision)
        };
        std::iter::from_fn(next).collect()
    }

    /// Goes to the next deadline, and says how far that was.
    fn wait(&mut self) -> Span {
        let due = self.machine.deadline(self.now).unwrap();
        due - std::mem::replace(&mut self.now, due)
    }
}

fn vm(power: Power) -> MachineObservation {
    let (id, site, provider_id) = ("id".into(), "".into(), "test://id".into());
    let vm = Vm {
        id,
        site,
        provider_id,
        power,
        ephemeral_root: None,
        evicted: false,
        hostname: None,
        kind: None,
        detail: None,
        stop_cause: None,
        changed_by: None,
    };
    MachineObservation::Vm(Box::new(vm))
}

fn node(ready: Status) -> MachineObservation {
    let node = NodeSeen { name: "n".into(), uid: "u".into(), ready, ..NodeSeen::default() };
    MachineObservation::Node(Box::new(node))
}

#[test]
fn a_create_in_doubt_is_repeated_as_such_and_a_vm_that_never_shows_is_looked_up() {
    let mut bench = Bench::granted();
    assert_eq!(bench.decide(), [MachineDecision::Create { repeat: false }]);
    bench.answer(Call::Create, Answer::Failed(CallError::unknown("timed out")));
    assert_eq!((bench.wait(), bench.decide()), (Span::seconds(5), vec![MachineDecision::Create { repeat: true }]));
    bench.answer(Call::Create, Answer::Accepted(Box::default()));
    bench.hear(MachineObservation::VmNotFound);
    assert_eq!(bench.machine.gone, None);
    assert_eq!((bench.wait(), bench.decide()), (Span::minutes(2), vec![MachineDecision::LookUp]));
    bench.hear(MachineObservation::VmNotFound);
    assert!(bench.machine.standing().is_gone());
}

#[test]
fn a_call_that_has_waited_is_called_off_when_it_no_longer_applies() {
    let mut bench = Bench::leaving();
    bench.hear(vm(Power::Stopped));
    assert_eq!(bench.decide(), [MachineDecision::Cordon, MachineDecision::Delete { after: DrainEnd::VmStopped }]);
    assert!(bench.machine.still_wants(Call::Delete, bench.now));
    assert!(!bench.machine.still_wants(Call::Restart, bench.now));
    bench.hear(vm(Power::Running));
    assert!(!bench.machine.still_wants(Call::Delete, bench.now), "a running VM must be drained first");
    assert!(bench.machine.still_wants(Call::Cordon, bench.now));
    bench.hear(MachineObservation::Terms(Terms { held: true, ..Terms::default() }));
    assert!(!bench.machine.still_wants(Call::Cordon, bench.now));
}

#[test]
fn a_ready_node_goes_only_if_its_vm_is_certainly_gone() {
    let after_a_delete_that = |answer| {
        let mut bench = Bench::leaving();
        bench.hear(vm(Power::Stopped));
        bench.decide();
        bench.answer(Call::Cordon, Answer::Done);
        bench.answer(Call::Delete, answer);
        bench.hear(MachineObservation::VmNotFound);
        assert_eq!(bench.machine.holdup(), None);
        bench.decide()
    };
    assert_eq!(after_a_delete_that(Answer::Done), [MachineDecision::DeleteNode]);
    assert_eq!(after_a_delete_that(Answer::Interrupted), [MachineDecision::DeleteNode]);
    assert_eq!(after_a_delete_that(Answer::Failed(CallError::refused("no"))), []);
}

#[test]
fn a_machine_whose_vm_is_gone_is_not_drained_and_ends_after_its_last_answer() {
    let mut bench = Bench::leaving();
    bench.hear(MachineObservation::VmNotFound);
    assert_eq!(bench.decide(), [MachineDecision::Cordon]);
    bench.answer(Call::Cordon, Answer::Done);
    assert_eq!((bench.decide(), bench.machine.is_draining(bench.now)), (vec![], false));
    bench.hear(node(Status::Unknown));
    assert_eq!(bench.decide(), [MachineDecision::DeleteNode]);
    bench.hear(MachineObservation::NodeDeleted);
    assert_eq!(bench.decide(), []);
    bench.answer(Call::DeleteNode, Answer::Done);
    assert_eq!(bench.decide(), [MachineDecision::Finish(End::Gone)]);
}

#[test]
fn a_drain_stops_at_its_timeout() {
    let mut bench = Bench::leaving();
    bench.hear(MachineObservation::Terms(Terms { drain_timeout: Some(Span::minutes(1)), ..Terms::default() }));
    bench.decide();
    bench.answer(Call::Cordon, Answer::Done);
    assert_eq!((bench.decide(), bench.machine.is_draining(bench.now)), (vec![MachineDecision::Drain], true));
    assert_eq!((bench.wait(), bench.machine.is_draining(bench.now)), (Span::minutes(1), false));
    assert_eq!(bench.machine.deadline(bench.now), None);
    assert_eq!(bench.decide(), [MachineDecision::Delete { after: DrainEnd::TimedOut }]);
}

#[test]
fn without_its_cluster_only_the_vm_is_deleted() {
    let mut bench = Bench::leaving();
    bench.hear(MachineObservation::Terms(Terms { closing: true, cluster_gone: true, ..Terms::default() }));
    assert_eq!(bench.decide(), [MachineDecision::Delete { after: DrainEnd::ClusterGone }]);
    bench.answer(Call::Delete, Answer::Done);
    bench.hear(MachineObservation::VmDestroyed);
    assert_eq!(bench.decide(), [MachineDecision::Finish(End::Gone)]);
}

/// Returns a joined machine whose VM was destroyed, and whose removal is ordered.
fn build_vanished_machine() -> Bench {
    let mut bench = Bench::granted();
    for observation in [vm(Power::Running), node(Status::True), MachineObservation::VmDestroyed] {
        bench.hear(observation);
    }
    bench.hear(MachineObservation::RemovalOrdered { reason: crate::RemovalReason::Vanished, order: 1 });
    assert_eq!(bench.decide(), [MachineDecision::Fence { trigger: FenceTrigger::VmDestroyed }]);
    bench
}

#[test]
fn failed_fence_is_retried_before_the_node_is_deleted() {
    let mut bench = build_vanished_machine();
    let mut retry_count = 0;
    let last_decisions = loop {
        bench.answer(Call::Fence, Answer::Failed(CallError::unknown("timed out")));
        if retry_count == 0 {
            assert_eq!(bench.decide(), [MachineDecision::Delete { after: DrainEnd::VmGone }]);
        }
        bench.wait();
        match &bench.decide()[..] {
            [MachineDecision::Fence { .. }] => retry_count += 1,
            decisions => break decisions.to_vec(),
        }
    };
    assert_eq!((retry_count, last_decisions), (4, vec![MachineDecision::DeleteNode]));
}

#[test]
fn destroyed_vm_that_runs_again_is_drained_and_not_fenced() {
    let mut bench = build_vanished_machine();
    bench.answer(Call::Fence, Answer::NotSent);
    bench.hear(MachineObservation::VmReturned);
    bench.hear(vm(Power::Running));
    bench.wait();
    assert_eq!(bench.decide(), [MachineDecision::Cordon]);
    bench.answer(Call::Cordon, Answer::Done);
    assert_eq!(bench.decide(), [MachineDecision::Drain, MachineDecision::Unfence]);
}

#[test]
fn missing_vm_gets_a_delete_only_if_its_node_was_not_ready_either() {
    let mut bench = Bench::leaving();
    bench.hear(node(Status::Unknown));
    bench.hear(MachineObservation::VmNotFound);
    assert_eq!(bench.decide(), [MachineDecision::DeleteNode, MachineDecision::Delete { after: DrainEnd::VmGone }]);
}
