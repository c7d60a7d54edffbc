//! A pool's state.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv4Addr;

use herdbook_journal::Seq;
use serde::{Deserialize, Serialize};

use super::count::Count;
use super::flapping::FlapCounter;
use super::index::Index;
use super::timers::Timer;
use super::*;
use crate::machine::{BlockedDrainLimits, Fate, Grant, Standing, Terms};
use crate::record::is_default;
use crate::{
    Annotation, Blueprint, Candidate, ClusterId, CreateReason, Identity, Name, Phase, PoolKey, PoolSpec, Remedy,
    RemovalReason, Restart, Stamp, Time, WaitReason,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub key: PoolKey,
    pub last_record: Seq,
    pub seed: u32,
    pub next_serial: u64,

    /// Its `replicas` is unset: see `count`.
    pub spec: PoolSpec,
    pub blueprint: Blueprint,
    pub uid: String,
    /// 0 until a spec has been seen.
    pub spec_record: Seq,
    /// The last edit that could make machines old.
    pub template_record: Seq,
    pub count: Count,
    pub pause_annotation: Option<Box<Annotation>>,
    /// The record that showed its deletion timestamp.
    pub deleting: Option<Seq>,
    pub cluster_gone: bool,
    pub released: bool,

    pub blind: Option<Blindness>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) cluster: Option<ClusterId>,
    pub cluster_lost_at: Option<Time>,
    /// Since when herdbook has been down or has had no full view (H1, outages).
    #[serde(skip_serializing_if = "is_default")]
    pub(super) blind_since: Option<Time>,
    pub cluster_brake: Option<Tally>,
    /// See [`PoolObservation::AddressesInUse`]. They are sorted.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) addresses_in_use: Vec<Ipv4Addr>,
    pub foreign: Option<Name>,
    pub candidates: Vec<Candidate>,
    pub more_candidates: bool,

    /// Machines from their grant until their VM and Node are gone.
    pub members: BTreeMap<Name, Member>,
    /// The gaps that removals have left; and those of marked machines, with the end of their wait.
    pub gaps: VecDeque<Gap>,
    pub held_gaps: VecDeque<(Time, Gap)>,
    pub scale_up: Option<ScaleUp>,
    /// The surplus is the spares of the scale-up that this record ended.
    pub spares_released: Option<Seq>,
    /// Machines that a cancelled removal has made surplus, in the order in which they go.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) unneeded_replacements: VecDeque<UnneededReplacement>,
    pub brake: Option<(Stamp, BrakeCause)>,
    /// `brakeTimeout` counts from here at the earliest.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) brake_timeout_from: Time,
    /// The last record that lifted the brake.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) brake_lifted: Seq,
    /// The clocks of R6 and R8, and those of R11, count from here at the earliest.
    pub clocks_from: Time,
    pub drain_clocks_from: Time,
    pub vanishings: VecDeque<Time>,
    /// By zone; no zone is "".
    pub refusals: BTreeMap<Name, Backoff>,
    pub join_failures: BTreeMap<Name, Backoff>,
    /// Zones whose replacements fail soon after they join (H5, repeated failures).
    #[serde(skip_serializing_if = "is_default")]
    pub(super) early_failures: BTreeMap<Name, Backoff>,
    pub hold_until: Time,
    /// What it waits for, and since when.
    pub waits: BTreeMap<WaitReason, (Stamp, Wait)>,

    /// Set if another controller runs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded: Option<Box<super::Recorded>>,
    #[serde(skip)]
    pub(super) index: Index,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub identity: Identity,
    /// The record that granted or found it.
    pub born: Stamp,
    pub standing: Standing,
    /// When its create first had an outcome, which starts the wait for its Node (R8). Unset once it has joined.
    #[serde(skip_serializing_if = "is_default")]
    pub tried: Option<Time>,
    /// What its machine is told until it has heard it; unset for one that was found.
    #[serde(skip_serializing_if = "is_default")]
    pub grant: Option<Box<Grant>>,
    /// Goes back to the pool if no VM comes of it.
    #[serde(skip_serializing_if = "is_default")]
    pub fills: Option<Box<Gap>>,
    #[serde(skip_serializing_if = "is_default")]
    pub leaving: Option<(RemovalReason, Seq)>,
    #[serde(skip_serializing_if = "is_default")]
    pub restart: Option<Restarted>,
    /// Its VM is one of too many that vanished at once.
    #[serde(skip_serializing_if = "is_default")]
    pub doubted: bool,
    /// When its last restarts were ordered, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) restart_times: Vec<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) external_start: Option<Box<ExternalStart>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) flap_counter: Option<Box<FlapCounter>>,
    /// When its last announced maintenance ended (H6).
    #[serde(skip_serializing_if = "is_default")]
    pub(super) maintenance_ended: Option<Time>,
    /// True if it was created as `Replacement`.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) is_replacement: bool,
    /// When it joined. Set only if `is_replacement`.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) joined_at: Option<Time>,
    /// See [`PoolObservation::ProtectedMachines`].
    #[serde(skip_serializing_if = "is_default")]
    pub(super) has_protected_pod: bool,
    /// Set from the decision of a removal on.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) removal: Option<Box<MemberRemoval>>,
    /// Derived from the rest of the pool's state whenever the member is indexed.
    #[serde(skip)]
    pub(super) timer: Option<Timer>,
}

/// What is known of a member's last removal beyond [`Member::leaving`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct MemberRemoval {
    /// See [`Remove::drain_deferred`].
    pub drain_deferred: bool,
    /// True once it has been named in `herdbook.io/remove-machines`.
    pub was_requested: bool,
    /// The last machine that was created as its replacement.
    pub replacement: Option<Name>,
    /// The last cancellation of a removal, with its record. It stays when the machine is removed again.
    pub cancellation: Option<(RemovalReason, CancelCause, Seq)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct UnneededReplacement {
    pub machine: Name,
    pub replaced: Name,
    /// The record of the cancellation.
    pub cause: Seq,
}

/// A start of the stopped VM by another party (H2, a VM that starts again).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ExternalStart {
    pub stamp: Stamp,
    /// See [`Restarted::recovered`].
    pub recovered: bool,
    /// True once the machine has counted as ready, which ends the unhealthy period.
    pub period_ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restarted {
    pub order: Stamp,
    pub how: Restart,
    /// Its Node has turned Ready since. Until then a Ready Node may only not have been missed yet.
    pub recovered: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub machine: Name,
    pub reason: CreateReason,
    /// The record of the removal.
    pub removal: Seq,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScaleUp {
    pub spares_left: u32,
    /// A machine has been created for it.
    pub begun: bool,
}

impl Member {
    pub fn is_ready(&self) -> bool {
        self.standing.ready_since.is_some()
    }

    /// Whether it holds one of the pool's slots.
    pub fn is_live(&self) -> bool {
        self.leaving.is_none() || !(self.standing.is_gone() || self.standing.abandoned)
    }

    /// Returns true if it is leaving, and its Node is not to be cordoned yet (D8, replace before draining).
    pub fn is_drain_deferred(&self) -> bool {
        self.leaving.is_some() && self.removal.as_ref().is_some_and(|removal| removal.drain_deferred)
    }

    /// Returns the reason, the cause and the record of its last cancelled removal.
    pub(crate) fn get_cancellation(&self) -> Option<(RemovalReason, CancelCause, Seq)> {
        self.removal.as_ref()?.cancellation
    }

    /// Returns what the provider has done with its VM. Under `Remedy::None` an evicted VM counts as merely stopped.
    pub(super) fn get_fate(&self, remedy: Remedy) -> Option<Fate> {
        self.standing.fate.map(|(fate, _)| fate).filter(|fate| *fate != Fate::Evicted || remedy != Remedy::None)
    }

    pub(super) fn zone(&self) -> Name {
        self.identity.zone.clone().unwrap_or_default()
    }

    /// The phase of a staying machine.
    pub(super) fn phase(&self) -> Phase {
        match &self.standing {
            Standing { sick: Some(_), .. } => Phase::Unhealthy,
            Standing { joined: true, .. } => Phase::Ready,
            Standing { accepted: true, .. } => Phase::Joining,
            _ => Phase::Creating,
        }
    }
}

impl Pool {
    pub fn new(key: PoolKey) -> Pool {
        Pool { key, blind: Some(Blindness::Starting), ..Pool::default() }
    }

    /// The cluster of its Nodes.
    pub fn cluster(&self) -> &str {
        self.cluster.as_deref().unwrap_or(crate::HOME)
    }

    pub fn is_paused(&self) -> bool {
        self.spec.paused || self.pause_annotation.is_some()
    }

    pub(super) fn is_held(&self) -> bool {
        self.blind.is_some() || self.is_paused()
    }

    /// Returns when remediations resume, one machine at a time, if the brake is on.
    pub(super) fn get_brake_deadline(&self) -> Option<Time> {
        self.brake.map(|(since, _)| since.at.max(self.brake_timeout_from) + self.spec.health.brake_timeout)
    }

    pub(crate) fn terms(&self) -> Terms {
        Terms {
            held: self.is_held(),
            closing: self.deleting.is_some(),
            cluster_gone: self.cluster_gone,
            drain_timeout: self.spec.drain.timeout,
            clocks_from: self.drain_clocks_from,
            fence_after: self.spec.health.fence_after.filter(|_| self.brake.is_none()),
            blocked_drain: Some(BlockedDrainLimits {
                unhealthy_timeout: self.spec.health.unhealthy_timeout,
                timeout_from: self.clocks_from,
                brake_until: self.get_brake_deadline(),
            }),
        }
    }
}
