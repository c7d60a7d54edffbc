//! One machine: its VM and Node as seen, its health clock, and the steps of its creation and removal.

mod fencing;
mod fold;
mod records;
mod rules;
mod standing;
mod state;
#[cfg(test)]
mod tests;

use herdbook_journal::Seq;

pub use fencing::{Fence, FenceTrigger};
pub use records::*;
pub use standing::*;
pub use state::*;

use crate::{Decided, Event, Stamp, Stream, Time, Verdict, canonical_provider_id};

impl Stream for Machine {
    type Observation = MachineObservation;
    type Decision = MachineDecision;

    fn is_news(&self, observation: &MachineObservation, now: Time) -> bool {
        self.would_change(observation, now)
    }

    fn observe(&mut self, stamp: Stamp, observation: &MachineObservation) {
        let was_powered_off = self.is_powered_off();
        self.fold_observation(stamp, observation);
        self.track_power_off(stamp, was_powered_off);
        self.judge_health(stamp);
        self.last_record = stamp.seq;
    }

    fn commit(&mut self, stamp: Stamp, decision: &MachineDecision) {
        self.fold_decision(stamp, decision);
        self.last_record = stamp.seq;
    }

    fn decide(&self, now: Time) -> Option<Verdict<MachineDecision>> {
        rules::decide(self, now)
    }

    fn deadline(&self, now: Time) -> Option<Time> {
        rules::deadline(self, now)
    }

    fn last_record(&self) -> Seq {
        self.last_record
    }

    /// A machine is found by its name, its Node's name and its canonical provider ID.
    fn keys(&self, observation: &MachineObservation) -> Vec<String> {
        let mut keys = Vec::new();
        let (born, vm) = match observation {
            MachineObservation::Granted(grant) => (Some(&grant.identity), None),
            MachineObservation::Found(found) => {
                keys.extend(found.provider_id.as_deref().map(|id| canonical_provider_id(id).to_string()));
                (Some(&found.identity), None)
            }
            MachineObservation::Recorded(presence) if presence.provider_id != self.provider_id => {
                keys.extend(presence.provider_id.as_deref().map(|id| canonical_provider_id(id).to_string()));
                (None, None)
            }
            MachineObservation::Vm(vm) => (None, Some(&**vm)),
            MachineObservation::Answered { answer: Answer::Accepted(accepted), .. } => (None, accepted.vm.as_ref()),
            MachineObservation::Node(node) if self.node.is_none() && node.name != self.identity.name => {
                keys.push(node.name.to_string());
                (None, None)
            }
            _ => (None, None),
        };
        keys.extend(born.map(|identity| identity.name.to_string()));
        let new_id = vm.map(|vm| &vm.provider_id).filter(|id| self.provider_id.as_ref() != Some(id));
        keys.extend(new_id.map(|id| canonical_provider_id(id).to_string()));
        keys
    }

    fn saw(observation: MachineObservation) -> Event {
        Event::MachineSaw(observation)
    }

    fn decided(decision: Decided<MachineDecision>) -> Event {
        Event::MachineDecided(decision)
    }
}
