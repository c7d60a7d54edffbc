//! A record as readers show it.

use herdbook_journal::Seq;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Moment, describe, show_time, timestamp};
use crate::machine::{Answer, Call, MachineDecision, MachineObservation};
use crate::pool::{Blindness, PoolDecision, PoolObservation, Wait};
use crate::recorded::{Life, Sighting};
use crate::{Event, Record, StreamId, WaitReason};

/// One line of a timeline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub record: Seq,
    pub time: Timestamp,
    /// Unset for a record about herdbook itself, like `pool`.
    pub namespace: Option<String>,
    pub pool: Option<String>,
    /// The machine that it is about, also for a pool's decision.
    pub machine: Option<String>,
    pub kind: Kind,
    /// The reason of a create, a removal or a wait.
    pub reason: Option<String>,
    pub text: String,
    pub causes: Vec<Seq>,
    /// It only repeats another record, or passes news between actors.
    pub bookkeeping: bool,
}

/// What sort of thing a record tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// herdbook itself: a start, a gap, a step of the clock.
    Herdbook,
    Observation,
    /// The pool's decisions, down to `Decision` for any other.
    Create,
    Restart,
    Remove,
    Wait,
    WaitOver,
    Decision,
    /// A machine's step in carrying out a decision.
    Step,
    /// The answer to a call.
    Outcome,
}

impl Entry {
    pub fn of(record: &Record, zone: &TimeZone) -> Entry {
        let (moment, time) = (Moment::of(record), timestamp(record.wall));
        let (pool, own) = StreamId::split(&record.stream).unwrap_or_default();
        let (namespace, pool) = pool.split_once('/').unzip();
        let (kind, reason) = classify(&record.body);
        Entry {
            record: record.seq,
            time,
            namespace: namespace.map(str::to_owned),
            pool: pool.map(str::to_owned),
            machine: subject(&record.body).or(Some(own).filter(|own| !own.is_empty())).map(str::to_owned),
            kind,
            reason: reason.map(str::to_owned),
            text: describe(record, &|at| show_time(moment.wall_time(at), time, zone)),
            causes: record.causes.clone(),
            bookkeeping: is_bookkeeping(&record.body),
        }
    }
}

pub(super) fn classify(event: &Event) -> (Kind, Option<&'static str>) {
    match event {
        Event::Herd(_) => (Kind::Herdbook, None),
        Event::MachineSaw(MachineObservation::Found(_)) => (Kind::Observation, Some("Adopted")),
        Event::MachineSaw(MachineObservation::Answered { .. }) => (Kind::Outcome, None),
        Event::PoolSaw(_) | Event::MachineSaw(_) => (Kind::Observation, None),
        Event::MachineDecided(_) => (Kind::Step, None),
        Event::PoolDecided(decided) => match &decided.decision {
            PoolDecision::Create(create) => (Kind::Create, Some(create.grant.reason.name())),
            PoolDecision::Restart { .. } => (Kind::Restart, Some("Restarted")),
            PoolDecision::Remove(remove) => (Kind::Remove, Some(remove.reason.name())),
            PoolDecision::Wait(wait) => (Kind::Wait, Some(wait.reason().name())),
            PoolDecision::WaitOver(reason) => (Kind::WaitOver, Some(reason.name())),
            PoolDecision::BrakeOn(_) | PoolDecision::BrakeOff => (Kind::Decision, Some(WaitReason::Brake.name())),
            PoolDecision::Finding(finding) => (Kind::Decision, Some(finding.problem.kind())),
            PoolDecision::CancelRemoval { .. } => (Kind::Decision, Some("RemovalCancelled")),
            PoolDecision::ScaleUpEnded
            | PoolDecision::StartDrain { .. }
            | PoolDecision::Release
            | PoolDecision::FindingOver(_)
            | PoolDecision::DoubtCleared { .. } => (Kind::Decision, None),
        },
    }
}

/// The machine that a record of a pool's stream is about.
pub(super) fn subject(event: &Event) -> Option<&str> {
    match event {
        Event::PoolSaw(PoolObservation::Standing { machine, .. }) => Some(machine),
        Event::PoolSaw(PoolObservation::Recorded(sighting)) => sighting.machine().map(|name| &**name),
        Event::PoolSaw(PoolObservation::Found(found)) => Some(&found.identity.name),
        Event::PoolDecided(decided) => match &decided.decision {
            PoolDecision::Create(create) => Some(&create.grant.identity.name),
            PoolDecision::Remove(remove) => Some(&remove.machine),
            PoolDecision::Finding(finding) => finding.problem.machine().map(|name| &**name),
            PoolDecision::Restart { machine, .. }
            | PoolDecision::CancelRemoval { machine, .. }
            | PoolDecision::StartDrain { machine }
            | PoolDecision::Wait(
                Wait::VanishingDoubted { machine }
                | Wait::Drain { machine, .. }
                | Wait::Failing { machine, .. }
                | Wait::MarkBudget { machine, .. }
                | Wait::Unhealthy { machine, .. }
                | Wait::ProviderIdMismatch { machine, .. }
                | Wait::Replacement { machine }
                | Wait::Kept { machine },
            ) => Some(machine),
            _ => None,
        },
        _ => None,
    }
}

pub(super) fn is_bookkeeping(event: &Event) -> bool {
    use MachineObservation::{Answered, Granted, RemovalCancelled, RemovalOrdered, RestartOrdered, Terms};
    use PoolObservation::{Found, Gap, Resumed, Sight, Standing};
    match event {
        Event::Herd(event) => *event == crate::HerdEvent::Heartbeat,
        // The count of the group at the top is the pool's own, which has a record too.
        Event::PoolSaw(PoolObservation::Recorded(Sighting::Group { group, .. })) => {
            !group.owned && group.life == Life::Present && group.rollout.is_none()
        }
        Event::MachineSaw(MachineObservation::Recorded(presence)) => {
            presence.life != Life::Present || presence.provider_id.is_none()
        }
        Event::PoolDecided(decided) if matches!(decided.decision, PoolDecision::DoubtCleared { .. }) => true,
        Event::PoolSaw(seen) => {
            matches!(seen, Standing { .. } | Found(_) | Gap { .. } | Resumed { .. } | Sight(Some(Blindness::Starting)))
        }
        Event::PoolDecided(decided) => matches!(
            decided.decision,
            PoolDecision::Wait(Wait::Blind(_) | Wait::Joining { .. } | Wait::DropGrace { .. } | Wait::Drain { .. })
                | PoolDecision::WaitOver(
                    WaitReason::Blind | WaitReason::Timeout | WaitReason::Ceiling | WaitReason::Drain
                )
        ),
        Event::MachineSaw(seen) => matches!(
            seen,
            Granted(_)
                | RemovalOrdered { .. }
                | RemovalCancelled { .. }
                | RestartOrdered { .. }
                | Terms(_)
                | Answered { call: Call::LookUp | Call::Delete | Call::Restart, answer: Answer::Done }
        ),
        Event::MachineDecided(decided) => !matches!(
            decided.decision,
            MachineDecision::Create { repeat: true }
                | MachineDecision::Delete { .. }
                | MachineDecision::Fence { .. }
                | MachineDecision::Finish(_)
        ),
    }
}
