//! The records of one machine, from its grant or discovery until its end.

use std::collections::BTreeMap;

use herdbook_journal::Seq;

use super::Fact;
use crate::explain::line::{describe_cordon, drain_end, flag_changes, node_health, vm_state};
use crate::explain::{Context, QueryError, count, describe};
use crate::machine::{Answer, Call, DrainEnd, End, Machine, MachineDecision, MachineObservation, NodeSeen};
use crate::{Event, Flags, Name, Obstacle, Power, Record, Stamp, Stream, StreamId};

pub struct Life {
    /// Never empty.
    pub records: Vec<Record>,
    /// As the last record left it.
    pub machine: Machine,
    /// The name that its Node had last.
    pub node: Option<Name>,
    /// What each observation changed, in words.
    changes: BTreeMap<Seq, String>,
    /// The same name was found again later, with no end of this life on record.
    superseded: bool,
    /// The last record that cancelled a removal.
    last_cancellation: Seq,
}

/// Whether a life starts here. A VM that returns belongs to the life that it had.
pub fn begins(record: &Record) -> bool {
    match &record.body {
        Event::MachineSaw(MachineObservation::Granted(_)) => true,
        Event::MachineSaw(MachineObservation::Found(found)) => !found.returned,
        _ => false,
    }
}

pub fn orders_removal(record: &Record) -> bool {
    match &record.body {
        Event::MachineSaw(MachineObservation::RemovalOrdered { .. }) => true,
        Event::MachineSaw(MachineObservation::Found(found)) => found.leaving.is_some(),
        _ => false,
    }
}

impl Life {
    /// The lives in a stream, oldest first.
    pub fn all(context: &Context, stream: &str) -> Result<Vec<Life>, QueryError> {
        let mut lives: Vec<Life> = Vec::new();
        for record in context.by_key(stream)?.iter() {
            if begins(record) || lives.is_empty() {
                lives.last_mut().into_iter().for_each(|earlier| earlier.superseded = true);
                let (records, machine, changes) = Default::default();
                lives.push(Life { records, machine, node: None, changes, superseded: false, last_cancellation: 0 });
            }
            lives.last_mut().into_iter().for_each(|life| life.fold(record.clone()));
        }
        lives.retain(|life| life.machine.reason.is_some());
        Ok(lives)
    }

    fn fold(&mut self, record: Record) {
        match &record.body {
            Event::MachineSaw(observation) => {
                self.changes.extend(self.change(observation).map(|text| (record.seq, text)));
                self.machine.observe(Stamp::of(&record), observation);
                if matches!(observation, MachineObservation::RemovalCancelled { .. }) && self.machine.removal.is_none()
                {
                    self.last_cancellation = record.seq;
                }
            }
            Event::MachineDecided(decided) => self.machine.commit(Stamp::of(&record), &decided.decision),
            _ => {}
        }
        if let Some(node) = &self.machine.node {
            self.node = Some(node.name.clone());
        }
        self.records.push(record);
    }

    fn change(&self, observation: &MachineObservation) -> Option<String> {
        let parts = match (observation, &self.machine.node) {
            (MachineObservation::Node(node), before) => {
                let health = |node: &NodeSeen| (node.ready, node.faults.clone(), node.startup_blocker.clone());
                let turned = before.as_ref().is_none_or(|before| health(before) != health(node));
                let verb = if before.is_some() { "turned" } else { "appeared as" };
                let turned = turned.then(|| format!("its Node {verb} {}", node_health(node)));
                let flags =
                    flag_changes(before.as_ref().map_or(&Flags::default(), |before| &before.flags), &node.flags);
                let cordon =
                    describe_cordon(node).filter(|text| before.as_ref().and_then(describe_cordon) != Some(text));
                turned.into_iter().chain(cordon.map(|text| format!("its Node was {text}"))).chain(flags).collect()
            }
            (MachineObservation::CardFlags(flags), _) => flag_changes(&self.machine.card_flags, flags),
            (MachineObservation::Vm(vm), _) => {
                let unchanged = self.machine.vm.as_ref().is_some_and(|before| vm_state(before) == vm_state(vm));
                (!unchanged).then(|| vm_state(vm)).into_iter().collect()
            }
            (MachineObservation::VmDestroyed, _) if self.machine.removal.is_none() => {
                vec!["its VM was destroyed, not by herdbook".to_owned()]
            }
            _ => return None,
        };
        Some(parts.join("; "))
    }

    pub fn birth(&self) -> &Record {
        &self.records[0]
    }

    /// `NAMESPACE/POOL`.
    pub fn pool(&self) -> &str {
        StreamId::split(&self.birth().stream).unwrap_or_default().0
    }

    /// The record that told it of its removal, unless that was cancelled.
    pub fn removal(&self) -> Option<&Record> {
        self.records.get(self.find_removal_index())
    }

    /// Returns the index of [`Life::removal`] in `records`, or their length if there is none.
    fn find_removal_index(&self) -> usize {
        let is_effective = |record: &Record| record.seq > self.last_cancellation && orders_removal(record);
        self.records.iter().position(is_effective).unwrap_or(self.records.len())
    }

    pub fn never_had_a_vm(&self) -> bool {
        matches!(self.machine.end, Some(End::Refused { .. } | End::Cancelled))
    }

    pub fn is_over(&self) -> bool {
        let released = |record: &Record| record.body == Event::MachineSaw(MachineObservation::Released);
        self.machine.end.is_some() || self.superseded || self.records.iter().any(released)
    }

    /// One of its records, as the change that it was.
    pub fn fact(&self, record: &Record) -> Fact {
        let change = self.changes.get(&record.seq).filter(|change| !change.is_empty()).cloned();
        Fact::of(record, change.unwrap_or_else(|| describe(record, &|_| String::new())))
    }

    /// The way from the grant to Ready, and all else that is worth telling before the removal.
    pub fn start(&self) -> (Vec<Fact>, Vec<Fact>) {
        use MachineObservation::*;
        let (mut steps, mut events, mut joined) = (Vec::<Fact>::new(), Vec::new(), false);
        let adopted = self.machine.reason == Some(crate::CreateReason::Adopted);
        for record in self.records.iter().take(self.find_removal_index()).skip(1) {
            let step = match &record.body {
                Event::MachineSaw(Answered { call: Call::Create, answer: Answer::Accepted(_) }) if adopted => {
                    Some("taken over".to_owned())
                }
                Event::MachineSaw(Answered { call: Call::Create, answer: Answer::Accepted(accepted) }) => Some(
                    accepted
                        .note
                        .as_ref()
                        .map_or("create accepted".to_owned(), |note| format!("create accepted ({note})")),
                ),
                Event::MachineSaw(Vm(vm)) if !joined && vm.power == Power::Running => Some("running".to_owned()),
                Event::MachineSaw(Node(node)) if !joined && node.is_usable() => {
                    joined = true;
                    if node.flags != Flags::default() {
                        events.push(self.fact(record));
                    }
                    Some("Ready".to_owned())
                }
                Event::MachineSaw(Vm(vm)) if !joined && vm.power == Power::Starting && vm.detail.is_none() => None,
                _ => {
                    events.extend(self.is_event(record).then(|| self.fact(record)));
                    None
                }
            };
            let step = step.filter(|step| steps.iter().all(|earlier| earlier.text != *step));
            steps.extend(step.map(|step| Fact::of(record, step)));
        }
        (steps, events)
    }

    /// The way from the removal to the end, and what held it up.
    pub fn ending(&self) -> (Vec<Fact>, Vec<Fact>) {
        use MachineObservation::*;
        let (mut steps, mut holdups, mut after) = (Vec::<Fact>::new(), Vec::new(), DrainEnd::Drained);
        for record in self.records.iter().skip(self.find_removal_index() + 1) {
            let mut step = |text: &str| {
                if steps.last().is_none_or(|last| last.text != text) {
                    steps.push(Fact::of(record, text.to_owned()));
                }
            };
            match &record.body {
                Event::MachineDecided(decided) => match decided.decision {
                    MachineDecision::Delete { after: end } => after = end,
                    MachineDecision::Finish(End::Gone) => step("gone"),
                    MachineDecision::Finish(_) => holdups.push(self.fact(record)),
                    _ => {}
                },
                Event::MachineSaw(Answered { call: Call::Cordon, answer: Answer::Done }) => step("cordoned"),
                Event::MachineSaw(Answered { answer: Answer::Fenced(result), .. }) if !result.deletion_forbidden => {
                    step(&format!("fenced ({} force-deleted)", count(result.deleted_pod_count, "pod")));
                }
                Event::MachineSaw(Draining(None)) => step("drained"),
                Event::MachineSaw(Answered {
                    call: Call::Delete,
                    answer: answer @ (Answer::Done | Answer::Accepted(_)),
                }) => {
                    let note = if let Answer::Accepted(accepted) = answer { accepted.note.as_ref() } else { None };
                    let note = note.map(|note| format!(" ({note})")).unwrap_or_default();
                    match after {
                        DrainEnd::Drained => step(&format!("delete sent{note}")),
                        DrainEnd::VmGone if note.is_empty() => {}
                        end => step(&format!("delete sent ({}){note}", drain_end(end))),
                    }
                }
                Event::MachineSaw(Draining(Some(Obstacle::Budget { pod, budget }))) => {
                    let budget = budget.as_deref().unwrap_or("of unknown name");
                    holdups.push(Fact::of(record, format!("PodDisruptionBudget {budget} refused to evict pod {pod}")));
                }
                Event::MachineSaw(Draining(Some(Obstacle::Terminating { finalizers, .. })))
                    if finalizers.is_empty() => {}
                // What a removal does to the VM and the Node is no news.
                Event::MachineSaw(Vm(_) | VmDestroyed | VmNotFound | NodeDeleted) => {}
                Event::MachineSaw(Node(node)) if node.flags.abandon.is_none() => {}
                _ => holdups.extend(self.is_event(record).then(|| self.fact(record))),
            }
        }
        (steps, holdups)
    }

    fn is_event(&self, record: &Record) -> bool {
        use MachineObservation::*;
        match &record.body {
            _ if self.changes.get(&record.seq).is_some_and(String::is_empty) => false,
            Event::MachineSaw(Answered { call, answer }) => {
                matches!(answer, Answer::Failed(_)) || matches!(call, Call::Fence | Call::Unfence | Call::Uncordon)
            }
            Event::PoolSaw(crate::pool::PoolObservation::Recorded(sighting)) => {
                matches!(sighting, crate::recorded::Sighting::Event { .. })
            }
            Event::PoolDecided(decided) => matches!(decided.decision, crate::pool::PoolDecision::Finding(_)),
            Event::MachineSaw(seen) => !matches!(seen, Recorded(_) | Terms(_) | RestartOrdered { .. }),
            Event::MachineDecided(decided) => {
                matches!(decided.decision, MachineDecision::Finish(End::Cancelled) | MachineDecision::Fence { .. })
            }
            _ => false,
        }
    }
}
