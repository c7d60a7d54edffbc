//! A machine's health clock (R6), and what it tells its pool.

use herdbook_journal::Seq;
use serde::{Deserialize, Serialize};

use super::{Call, End, Launch, Machine};
use crate::record::is_default;
use crate::{Annotation, CordonOwner, Flags, Name, Obstacle, Phase, Power, Stamp, Status, Time};

/// All that the pool's rules know of a machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// The provider has accepted its create.
    #[serde(skip_serializing_if = "is_default")]
    pub accepted: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub joined: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub ready_since: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub sick: Option<Sick>,
    /// What the provider has done with its VM, and the record that says so.
    #[serde(skip_serializing_if = "is_default")]
    pub fate: Option<(Fate, Seq)>,
    /// The record that marked it.
    #[serde(skip_serializing_if = "is_default")]
    pub marked: Option<Seq>,
    #[serde(skip_serializing_if = "is_default")]
    pub kept: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub abandoned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub holdup: Option<Box<Holdup>>,
    #[serde(skip_serializing_if = "is_default")]
    pub hold_until: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub end: Option<End>,
    /// True if the provider asks the running VM to leave its host. It then counts as marked (H7, evictions).
    #[serde(skip_serializing_if = "is_default")]
    pub eviction_requested: bool,
    /// The writer that named it in `herdbook.io/remove-machines`.
    #[serde(skip_serializing_if = "is_default")]
    pub removal_requested_by: Option<Name>,
    /// True if the delete call of its VM is, or may have been, decided.
    #[serde(skip_serializing_if = "is_default")]
    pub removal_is_final: bool,
    /// See [`Machine::started`].
    #[serde(skip_serializing_if = "is_default")]
    pub started: Option<Stamp>,
    /// True if another party has cordoned its Node.
    #[serde(skip_serializing_if = "is_default")]
    pub cordoned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub in_maintenance: bool,
    /// See [`Machine::is_adopted`].
    #[serde(skip_serializing_if = "is_default")]
    pub adopted: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub mismatch: Option<Box<ProviderIdMismatch>>,
    /// Set once it has joined, if its VM loses its disks whenever it stops.
    #[serde(skip_serializing_if = "is_default")]
    pub ephemeral_root: Option<RootState>,
}

/// Whether an ephemeral root disk is still the one with which the machine joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RootState {
    Intact,
    Discarded,
}

/// A Ready Node has the machine's name and another provider ID (J2, provider ID mismatch).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProviderIdMismatch {
    pub vm_provider_id: Name,
    pub node_provider_id: Name,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sick {
    /// The record that started the clock.
    pub since: Stamp,
    pub symptom: Symptom,
    /// The record that showed the present symptom.
    pub record: Seq,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Symptom {
    VmGone,
    VmStopped,
    NodeDeleted,
    NodeNotReady(Status),
    Condition(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    Gone {
        node_ready: bool,
    },
    /// The provider has stopped it, and taken it back.
    Evicted,
    /// Its creation failed after the provider had accepted it.
    Failed,
}

/// What a machine's own work waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Holdup {
    Drain(Obstacle),
    Failing { call: Call, message: String },
}

impl Standing {
    pub fn is_gone(&self) -> bool {
        matches!(self.fate, Some((Fate::Gone { .. }, _)))
    }
}

impl Machine {
    pub fn standing(&self) -> Standing {
        Standing {
            accepted: self.launch == Launch::Accepted,
            joined: self.joined,
            ready_since: self.ready_since,
            sick: self.sick.clone(),
            fate: self.fate().map(|fate| (fate, self.vm_record)),
            marked: self.marked,
            kept: self.is_kept(),
            abandoned: self.removal.as_ref().is_some_and(|removal| removal.abandoned),
            holdup: self.holdup().map(Box::new),
            hold_until: self.hold_until,
            end: self.end.clone(),
            eviction_requested: self.is_eviction_requested(),
            removal_requested_by: self.pool_mark.as_ref().map(|mark| crate::writer_name(&mark.edit.manager).into()),
            removal_is_final: self.is_removal_final(),
            started: self.started,
            cordoned: self.node.as_ref().is_some_and(|node| node.cordoned_by == Some(CordonOwner::Other)),
            in_maintenance: self.node.as_ref().is_some_and(|node| node.in_maintenance),
            adopted: self.is_adopted(),
            ephemeral_root: self.vm.as_ref().filter(|_| self.joined).and_then(|vm| vm.ephemeral_root.as_ref()).map(
                |root| {
                    if root.instance_id == self.ready_instance_id { RootState::Intact } else { RootState::Discarded }
                },
            ),
            mismatch: (self.provider_id.clone().zip(self.mismatched_provider_id.clone())).map(
                |(vm_provider_id, node_provider_id)| Box::new(ProviderIdMismatch { vm_provider_id, node_provider_id }),
            ),
        }
    }

    fn is_removal_final(&self) -> bool {
        self.removal.as_ref().filter(|_| self.recorded.is_none()).is_some_and(|removal| {
            let is_deleting = removal.delete_sent || removal.delete_in_doubt || self.vm_lane.error.is_some();
            removal.delete_decided || removal.history_lost || removal.abandoned || is_deleting
        })
    }

    pub(super) fn is_eviction_requested(&self) -> bool {
        self.gone.is_none() && self.vm.as_ref().is_some_and(|vm| vm.evicted && vm.power != Power::Stopped)
    }

    pub fn phase(&self) -> Phase {
        match &self.removal {
            Some(removal) if removal.delete_sent || self.gone.is_some() || self.node.is_none() => Phase::Deleting,
            Some(_) => Phase::Draining,
            None if self.launch != Launch::Accepted => Phase::Creating,
            None if !self.joined => Phase::Joining,
            None if self.sick.is_some() => Phase::Unhealthy,
            None => Phase::Ready,
        }
    }

    pub fn is_kept(&self) -> bool {
        self.flag(|flags| &flags.keep).is_some()
    }

    /// The annotation that marks it, wherever that is.
    pub fn mark(&self) -> Option<&Annotation> {
        self.flag(|flags| &flags.mark).or(self.pool_mark.as_deref())
    }

    /// One of its flags, from its Node or its HerdMachine.
    pub fn flag(&self, pick: impl Fn(&Flags) -> &Option<Box<Annotation>>) -> Option<&Annotation> {
        let on_node = self.node.iter().map(|node| &node.flags);
        on_node.chain([&self.card_flags, &self.inherited_flags]).find_map(|flags| pick(flags).as_deref())
    }

    pub fn holdup(&self) -> Option<Holdup> {
        if let Some((call, message)) = self.vm_lane.error.as_ref().or(self.node_lane.error.as_ref()) {
            return Some(Holdup::Failing { call: *call, message: message.clone() });
        }
        let over = self.gone.is_some() || self.node.is_none();
        self.removal.as_ref().filter(|removal| !removal.delete_sent && !over)?.obstacle.clone().map(Holdup::Drain)
    }

    pub(super) fn power(&self) -> Option<Power> {
        self.vm.as_ref().map(|vm| vm.power)
    }

    fn fate(&self) -> Option<Fate> {
        if self.gone.is_some() {
            Some(Fate::Gone { node_ready: self.node_is_ready() })
        } else if self.vm.as_ref().is_some_and(|vm| vm.evicted && vm.power == Power::Stopped) {
            Some(Fate::Evicted)
        } else {
            (!self.joined && self.power() == Some(Power::Failed)).then_some(Fate::Failed)
        }
    }

    fn symptom(&self) -> Option<(Symptom, Seq)> {
        if !self.joined {
            return None;
        }
        if self.gone.is_some() {
            return Some((Symptom::VmGone, self.vm_record));
        }
        if self.power() == Some(Power::Stopped) {
            return Some((Symptom::VmStopped, self.vm_record));
        }
        let symptom = match &self.node {
            None => Symptom::NodeDeleted,
            Some(node) if node.ready != Status::True => Symptom::NodeNotReady(node.ready),
            Some(node) => Symptom::Condition(node.faults.first()?.clone()),
        };
        Some((symptom, self.node_record))
    }

    /// Brings all that follows from the facts up to date, after each observation.
    pub(super) fn judge_health(&mut self, stamp: Stamp) {
        self.sick = match (self.symptom(), self.sick.take()) {
            (Some((symptom, _)), Some(sick)) if sick.symptom == symptom => Some(sick),
            (Some((symptom, record)), sick) => {
                Some(Sick { since: sick.map_or(stamp, |sick| sick.since), symptom, record })
            }
            (None, _) => None,
        };
        self.ready_since = (self.joined && self.sick.is_none()).then(|| self.ready_since.unwrap_or(stamp.at));
        let is_marked = self.mark().is_some() || self.is_eviction_requested();
        self.marked = is_marked.then(|| self.marked.unwrap_or(stamp.seq));

        if self.ready_since.is_some() && self.ready_instance_id.is_none() {
            self.ready_instance_id = self.vm.as_ref().and_then(|vm| vm.ephemeral_root.as_ref()?.instance_id.clone());
        }
        let is_missing = self.gone == Some(super::Absence::NotFound);
        let is_reporting = self.node_is_ready() && self.power() != Some(Power::Stopped);
        self.may_have_migrated = is_missing && (self.may_have_migrated || is_reporting);

        let abandon = self.flag(|flags| &flags.abandon).is_some();
        if let Some(removal) = &mut self.removal {
            removal.abandoned |= abandon;
        }
        let unwanted = self.sick.is_none() || self.removal.is_some() || self.is_kept();
        let powered_on = self.restart_due == Some(crate::Restart::PowerOn) && self.power() != Some(Power::Stopped);
        if unwanted || powered_on {
            self.restart_due = None;
        }
        self.forget_moot_failures();
    }
}
