//! One pool: the counts. Only it grants a create, a restart or a removal.

mod backoff;
#[cfg(test)]
mod bench;
mod count;
mod flapping;
mod fold;
mod index;
mod outages;
mod recorded;
mod records;
mod removals;
mod rules;
mod state;
#[cfg(test)]
mod tests;
mod timers;
mod wait;

use std::fmt::Display;

use herdbook_journal::Seq;

pub use backoff::Backoff;
pub use count::Contest;
pub use recorded::{Followed, Recorded};
pub use records::*;
pub use state::*;
pub use wait::*;

use crate::recorded::FINDINGS_KEY;
use crate::{Decided, Event, Stamp, Stream, Time, Verdict};

/// The key of every spec that a pool has had.
pub fn spec_key(pool: impl Display) -> String {
    format!("spec/{pool}")
}

/// The key of the creates that take a machine's place.
pub fn successor_key(pool: impl Display, machine: &str) -> String {
    format!("replaces/{pool}/{machine}")
}

impl Pool {
    /// Makes a record of this stream one of a machine's as well.
    fn machine_keys(&self, machine: Option<&crate::Name>) -> impl Iterator<Item = String> {
        machine.map(|name| crate::StreamId::Machine(self.key.clone(), name.clone()).to_string()).into_iter()
    }
}

impl Stream for Pool {
    type Observation = PoolObservation;
    type Decision = PoolDecision;

    fn is_news(&self, observation: &PoolObservation, _now: Time) -> bool {
        self.would_change(observation)
    }

    fn observe(&mut self, stamp: Stamp, observation: &PoolObservation) {
        self.advance(stamp);
        self.fold_observation(stamp, observation);
        self.follow_observation(stamp, observation);
    }

    fn commit(&mut self, stamp: Stamp, decision: &PoolDecision) {
        self.advance(stamp);
        self.fold_decision(stamp, decision);
        self.follow_decision(stamp, decision);
    }

    fn decide(&self, now: Time) -> Option<Verdict<PoolDecision>> {
        match &self.recorded {
            Some(recorded) => recorded::decide(self, recorded, now),
            None => rules::decide(self, now),
        }
    }

    fn deadline(&self, now: Time) -> Option<Time> {
        match &self.recorded {
            Some(recorded) => recorded::deadline(self, recorded, now),
            None => rules::deadline(self, now),
        }
    }

    fn last_record(&self) -> Seq {
        self.last_record
    }

    /// A pool is found by its name, and its specs together.
    fn keys(&self, observation: &PoolObservation) -> Vec<String> {
        match observation {
            PoolObservation::Opened { .. } => vec![self.key.name.to_string()],
            PoolObservation::Spec(_) => vec![spec_key(&self.key)],
            PoolObservation::Recorded(sighting) => self.machine_keys(sighting.machine()).collect(),
            _ => Vec::new(),
        }
    }

    fn decision_keys(&self, decision: &PoolDecision) -> Vec<String> {
        match decision {
            PoolDecision::Create(create) => {
                create.replaces.iter().map(|machine| successor_key(&self.key, machine)).collect()
            }
            PoolDecision::Finding(finding) => {
                self.machine_keys(finding.problem.machine()).chain([FINDINGS_KEY.to_owned()]).collect()
            }
            PoolDecision::FindingOver(_) => vec![FINDINGS_KEY.to_owned()],
            _ => Vec::new(),
        }
    }

    fn saw(observation: PoolObservation) -> Event {
        Event::PoolSaw(observation)
    }

    fn decided(decision: Decided<PoolDecision>) -> Event {
        Event::PoolDecided(decision)
    }
}
