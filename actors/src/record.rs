//! What the journal holds. Every type here is a stored format: add variants and defaulted fields, and rename nothing.

use herdbook_journal::{Draft, Error, Hash, Journal, Seq};
use serde::{Deserialize, Serialize};

use crate::machine::{MachineDecision, MachineObservation};
use crate::pool::{PoolDecision, PoolObservation};
use crate::{Name, Span, StreamId, Time};

/// Raised whenever the rules would decide something differently.
pub const RULES_VERSION: u16 = 3;

pub type Record = herdbook_journal::Record<Event>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Herd(HerdEvent),
    PoolSaw(PoolObservation),
    PoolDecided(Decided<PoolDecision>),
    MachineSaw(MachineObservation),
    MachineDecided(Decided<MachineDecision>),
}

/// What happened to herdbook itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HerdEvent {
    Started {
        version: String,
        installation: Name,
    },
    /// A clean stop. It shows that nothing happened since the last record.
    Stopped,
    /// Records from before this one may be missing.
    Gap {
        cause: String,
    },
    /// The wall clock stepped by this many milliseconds.
    ClockStepped {
        by: i64,
    },
    /// The process did not run, and met a deadline this late.
    Stalled {
        late: Span,
    },
    /// herdbook was running. It is written once a minute while a deadline is pending and nothing else is recorded, so
    /// that the length of an outage is known afterwards (H1, outages).
    Heartbeat,
    /// The records before `before` were dropped, for a checkpoint with this digest.
    Pruned {
        before: Seq,
        checkpoint: Hash,
    },
}

impl HerdEvent {
    /// Appends it while no actor runs. Closing the journal makes it durable.
    pub fn append_to(self, journal: &Journal, wall: i64) -> Result<Seq, Error> {
        let (stream, at) = (&StreamId::Herd.to_string(), Time::resumed(&journal.head(), wall).0);
        journal.append(Draft { stream, keys: &[], at, wall, causes: &[], body: &Event::Herd(self) })
    }
}

/// A decision. The `at` of its record is the `now` that the rules were given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decided<D> {
    pub rules: u16,
    /// The last record of the stream that had been folded.
    pub after: Seq,
    pub decision: D,
}

/// Where a record stands in the journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub seq: Seq,
    pub at: Time,
}

impl Stamp {
    pub fn of(record: &Record) -> Stamp {
        Stamp { seq: record.seq, at: Time(record.at) }
    }
}

/// A decision and the records that caused it.
#[must_use]
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict<D> {
    pub decision: D,
    pub causes: Vec<Seq>,
}

impl<D> Verdict<D> {
    pub(crate) fn new(decision: D, causes: impl IntoIterator<Item = Seq>) -> Verdict<D> {
        let mut causes: Vec<Seq> = causes.into_iter().filter(|seq| *seq != 0).collect();
        causes.sort_unstable();
        causes.dedup();
        Verdict { decision, causes }
    }
}

/// The state of a pool or a machine: the fold of its stream, and the pure rules over it.
pub trait Stream {
    type Observation;
    type Decision;

    /// Whether the observation would change anything. Only then is it recorded.
    fn is_news(&self, observation: &Self::Observation, now: Time) -> bool;
    fn observe(&mut self, stamp: Stamp, observation: &Self::Observation);
    fn commit(&mut self, stamp: Stamp, decision: &Self::Decision);
    /// The next decision. Commit it and ask again, until there is none.
    fn decide(&self, now: Time) -> Option<Verdict<Self::Decision>>;
    /// The first moment after `now` at which there may be a decision although nothing is heard.
    fn deadline(&self, now: Time) -> Option<Time>;
    /// The last record folded.
    fn last_record(&self) -> Seq;
    /// The further names under which readers should find this observation.
    fn keys(&self, _observation: &Self::Observation) -> Vec<String> {
        Vec::new()
    }
    /// The same for a decision.
    fn decision_keys(&self, _decision: &Self::Decision) -> Vec<String> {
        Vec::new()
    }
    fn saw(observation: Self::Observation) -> Event;
    fn decided(decision: Decided<Self::Decision>) -> Event;
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
