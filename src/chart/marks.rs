//! The records that stand out: decisions, faults and what people did.

use herdbook_actors::machine::{Machine, MachineObservation};
use herdbook_actors::pool::{Blindness, Pool, PoolDecision, PoolObservation, Wait};
use herdbook_actors::replay::act;
use herdbook_actors::{Event, HerdEvent, Name, Record, Stamp, Time, writer_name};
use herdbook_journal::Seq;
use serde::{Deserialize, Serialize};

use super::Place;

/// Of more marks than this, those of the commonest sorts are thinned.
pub const MAX_MARKS: usize = 24_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub record: Seq,
    pub at: Time,
    pub kind: Kind,
    /// A reason, a symptom or a writer.
    pub label: String,
    /// The index of its machine's lane,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lane: Option<usize>,
    /// or else its pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Create,
    Restart,
    Remove,
    Brake,
    /// A wait begins.
    Wait,
    Fault,
    /// A machine is marked for removal.
    Mark,
    /// The count is written.
    Scale,
    /// Any other edit of a pool.
    Edit,
    /// Something happened to herdbook itself.
    Herd,
}

/// What a record is, if it stands out, given its pool and machine after it.
pub fn classify(record: &Record, place: Place) -> Option<(Kind, String)> {
    match &record.body {
        Event::Herd(event) => Some((Kind::Herd, herd_label(event)?.to_owned())),
        Event::PoolSaw(observation) => edit(observation),
        Event::PoolDecided(decided) => decision(&decided.decision, Stamp::of(record), place.pool?),
        Event::MachineSaw(observation) => machine_news(observation, record.seq, place.machine?),
        Event::MachineDecided(_) => None,
    }
}

fn herd_label(event: &HerdEvent) -> Option<&'static str> {
    Some(match event {
        HerdEvent::Started { .. } => "started",
        HerdEvent::Heartbeat => return None,
        HerdEvent::Stopped => "stopped",
        HerdEvent::Gap { .. } => "may have lost records",
        HerdEvent::ClockStepped { .. } => "saw the clock step",
        HerdEvent::Stalled { .. } => "stalled",
        HerdEvent::Pruned { .. } => "pruned its journal",
    })
}

fn edit(observation: &PoolObservation) -> Option<(Kind, String)> {
    Some(match observation {
        PoolObservation::Replicas { from, to, edit } => {
            let count = |count: &Option<u32>| count.map_or("unset".to_owned(), |count| count.to_string());
            let from = from.map(|from| format!("{from} → ")).unwrap_or_default();
            (Kind::Scale, format!("{from}{} by {}", count(to), writer_name(&edit.manager)))
        }
        PoolObservation::Spec(seen) => (Kind::Edit, format!("spec by {}", writer_name(&seen.edit.manager))),
        PoolObservation::PauseAnnotation(Some(pause)) => {
            (Kind::Edit, format!("paused by {}", writer_name(&pause.edit.manager)))
        }
        PoolObservation::PauseAnnotation(None) => (Kind::Edit, "resumed".to_owned()),
        PoolObservation::Deletion { deleting: true, .. } => (Kind::Edit, "deleted".to_owned()),
        _ => return None,
    })
}

fn decision(decision: &PoolDecision, stamp: Stamp, pool: &Pool) -> Option<(Kind, String)> {
    let begins = |reason| pool.waits.get(&reason).is_some_and(|(since, _)| *since == stamp);
    let (kind, label) = match decision {
        PoolDecision::Create(_) => (Kind::Create, act(decision)?.2),
        PoolDecision::Restart { .. } => (Kind::Restart, act(decision)?.2),
        PoolDecision::Remove(_) => (Kind::Remove, act(decision)?.2),
        PoolDecision::BrakeOn(_) => (Kind::Brake, "on"),
        PoolDecision::BrakeOff => (Kind::Brake, "off"),
        // Every start, boot and scale-down has these.
        PoolDecision::Wait(Wait::Blind(Blindness::Starting) | Wait::Joining { .. } | Wait::DropGrace { .. }) => {
            return None;
        }
        PoolDecision::Wait(wait) if begins(wait.reason()) => (Kind::Wait, wait.reason().name()),
        _ => return None,
    };
    Some((kind, label.to_owned()))
}

fn machine_news(observation: &MachineObservation, seq: Seq, machine: &Machine) -> Option<(Kind, String)> {
    if machine.removal.is_some() {
        return None;
    }
    if machine.marked == Some(seq) {
        return Some((Kind::Mark, format!("by {}", writer_name(&machine.mark()?.edit.manager))));
    }
    if matches!(observation, MachineObservation::Vm(vm) if vm.evicted) {
        return Some((Kind::Fault, "its VM is taken back".to_owned()));
    }
    machine.sick.as_ref().filter(|sick| sick.record == seq).map(|sick| (Kind::Fault, sick.symptom.to_string()))
}

/// Drops marks evenly from the commonest kinds, so that a flood of creates hides no removal.
pub fn thin(marks: &mut Vec<Mark>) {
    const KINDS: usize = Kind::Herd as usize + 1;
    let mut totals = [0; KINDS];
    marks.iter().for_each(|mark| totals[mark.kind as usize] += 1);
    let fits = |each: &usize| totals.iter().map(|total| total.min(each)).sum::<usize>() <= MAX_MARKS;
    let each = (1..=MAX_MARKS).rev().find(fits).unwrap_or(1);
    let mut seen = [0_usize; KINDS];
    marks.retain(|mark| {
        let kind = mark.kind as usize;
        seen[kind] += 1;
        seen[kind] * each / totals[kind] > (seen[kind] - 1) * each / totals[kind]
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_kind_hides_no_other() {
        let mark = |record| {
            let kind = if record % 1000 == 1 { Kind::Remove } else { Kind::Create };
            Mark { record, at: Time(0), kind, label: String::new(), lane: None, pool: None }
        };
        let mut marks: Vec<Mark> = (0..100_000).map(mark).collect();
        thin(&mut marks);
        assert_eq!(marks.len(), MAX_MARKS);
        assert_eq!(marks.iter().filter(|mark| mark.kind == Kind::Remove).count(), 100);
    }
}
