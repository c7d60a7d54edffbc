//! The records of a pool's stream.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use super::Wait;
use crate::machine::{Grant, Standing, Symptom};
use crate::recorded::{Account, Basis, Finding, Sighting};
use crate::{
    Annotation, Blueprint, Candidate, ClusterId, Edit, Identity, Name, Phase, PoolSpec, RemovalReason, Restart, Span,
    Time, WaitReason,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PoolObservation {
    /// The pool is first seen. Its machines' names follow from the seed.
    Opened {
        seed: u32,
    },
    /// The HerdPool is gone, and no machine is left to look after.
    Closed,
    /// The journal may have lost records, and with them names that were used.
    Gap {
        seed: u32,
    },

    /// The spec, less `replicas`.
    Spec(Box<SpecSeen>),
    /// `spec.replicas` was written, or removed. `from` is the count that stood, unset if it was never written.
    Replicas {
        from: Option<u32>,
        to: Option<u32>,
        edit: Edit,
    },
    PauseAnnotation(Option<Box<Annotation>>),
    Deletion {
        deleting: bool,
        cluster_gone: bool,
    },

    /// What keeps herdbook from a full view; nothing once it has one (R12).
    Sight(Option<Blindness>),
    /// herdbook has started, and was last known to run at `last_active` (H1, outages).
    Resumed {
        last_active: Time,
    },
    /// Those of the next victims of a scale-down that run a protected pod (D5, protected pods).
    ProtectedMachines(Vec<Name>),
    /// The addresses in the pool's ranges that Nodes of other machines have.
    AddressesInUse(Vec<Ipv4Addr>),
    /// The cluster of its Nodes. Until this is heard, it is herdbook's own (R12).
    Cluster(ClusterId),
    /// The verdict over all pools of the cluster, with the counts when it turned on (R7).
    ClusterBrake(Option<Tally>),
    /// Another installation that Nodes name as this pool's owner (R13).
    Foreign(Option<Name>),
    /// The first few Nodes that match `spec.adopt`, those that another owner holds first.
    Candidates {
        first: Vec<Candidate>,
        more: bool,
    },

    /// A machine that the pool did not grant, or had seen go (R13).
    Found(Box<FoundMember>),
    Standing {
        machine: Name,
        standing: Box<Standing>,
    },
    /// Only in a pool that another controller runs.
    Recorded(Sighting),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpecSeen {
    pub spec: PoolSpec,
    pub blueprint: Blueprint,
    pub edit: Edit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundMember {
    pub identity: Identity,
    pub leaving: Option<RemovalReason>,
    pub standing: Standing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Blindness {
    /// The first full view is on its way.
    Starting,
    Cluster {
        cause: String,
    },
    Provider {
        cause: String,
    },
    /// The HerdPool cannot be used as it stands.
    Invalid {
        cause: String,
    },
    /// The HerdPool is not there, and was not seen being deleted.
    Absent,
}

/// Staying machines that are not kept, and those of them that are unhealthy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub unhealthy: usize,
    pub staying: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PoolDecision {
    Create(Box<Create>),
    Restart {
        machine: Name,
        how: Restart,
        expiry: Expiry,
    },
    Remove(Box<Remove>),
    /// The machine stays after all (D1, cancelling).
    CancelRemoval {
        machine: Name,
        reason: RemovalReason,
        cause: CancelCause,
    },
    /// The deferred drain of a marked machine starts (D8, replace before draining).
    StartDrain {
        machine: Name,
    },
    BrakeOn(BrakeCause),
    BrakeOff,
    /// The scale-up is over, and its spares are surplus (R9).
    ScaleUpEnded,
    /// A wait starts, or its particulars change.
    Wait(Wait),
    WaitOver(WaitReason),
    /// The pool is being deleted, and lets go of the machines that are left (R15).
    Release,
    /// A finding in a recorded pool begins, or gets worse.
    Finding(Box<Finding>),
    /// The one with this [`crate::recorded::Problem::key`] has ended.
    FindingOver(String),
    /// The unhealthy machines that this ready one was removed before have gone as well, or recovered.
    DoubtCleared {
        machine: Name,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Create {
    pub grant: Grant,
    /// The machine whose gap it fills.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Name>,
    pub counts: Counts,
    /// Set if another controller made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Box<Basis>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remove {
    pub machine: Name,
    pub reason: RemovalReason,
    pub grounds: Grounds,
    pub counts: Counts,
    /// True if its Node is cordoned only after a [`PoolDecision::StartDrain`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drain_deferred: bool,
    /// The writer that named the machine in `herdbook.io/remove-machines`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_by: Option<Name>,
}

/// Why a removal is cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CancelCause {
    Kept,
    /// Fewer than `replicas` machines are staying.
    BelowReplicas,
    NoLongerOld,
    /// The mark or the eviction request was withdrawn.
    Unmarked,
}

/// The pool just before a decision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub replicas: usize,
    pub live: usize,
    pub staying: usize,
    pub ready: usize,
}

/// The evidence for a removal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Grounds {
    /// It came first among the candidates (R3, R10).
    Chosen(Choice),
    /// It is marked and not ready (R4).
    MarkedNotReady,
    /// It is marked, and at least `floor` ready machines remain (R4).
    MarkedWithinBudget {
        floor: usize,
    },
    Expired(Expiry),
    /// The provider says so: its VM is gone, taken back or failed.
    Provider,
    /// It is a spare that the scale-up did not need (R9).
    Spare {
        ready: bool,
    },
    /// It was created to replace `machine`, whose removal was cancelled (D1).
    ReplacementNotNeeded {
        machine: Name,
    },
    PoolDeleted,
    /// Another controller deleted it.
    Recorded(Box<Account>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// The test that set it apart from the next candidate; unset if there was none.
    pub test: Option<VictimTest>,
    pub phase: Phase,
    /// The nearest five.
    pub passed_over: Vec<PassedOver>,
    /// How many candidates there were beyond those.
    pub others: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PassedOver {
    pub machine: Name,
    pub phase: Phase,
    /// The test that spared it.
    pub test: VictimTest,
}

/// The tests of R3, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VictimTest {
    Marked,
    Unhealthy,
    UnhealthyLonger,
    NotJoined,
    NotJoinedNewer,
    Cordoned,
    Old,
    FullerZone,
    NoProtectedPod,
    Oldest,
    Newest,
}

/// A clock that has run out (R6, R8).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expiry {
    pub from: Time,
    pub timeout: Span,
    /// Unset for a machine that never joined.
    pub symptom: Option<Symptom>,
    /// When it was restarted, if that is why it is not restarted again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarted: Option<Time>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub under_brake: bool,
    /// How often it turned unhealthy, if the timeout was reached by flapping (H4).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flap_count: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BrakeCause {
    Pool { unhealthy: usize, limit: usize },
    Cluster(Tally),
}
