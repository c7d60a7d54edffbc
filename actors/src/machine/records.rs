//! The records of a machine's stream.

use herdbook_journal::Seq;
use serde::{Deserialize, Serialize};

use super::FenceTrigger;
use crate::pool::CancelCause;
use crate::record::is_default;
use crate::{
    Accepted, Annotation, CallError, CordonOwner, CreateReason, FenceResult, Flags, Identity, Name, Obstacle,
    RemovalReason, Restart, Span, Status, Time, Vm,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MachineObservation {
    /// The pool has granted its create. This or `Found` begins a life; a stream can hold several.
    Granted(Box<Grant>),
    Found(Box<Found>),

    Vm(Box<Vm>),
    /// The provider says that the VM was destroyed.
    VmDestroyed,
    /// A direct look-up has found the VM that was reported as destroyed.
    VmReturned,
    /// A direct look-up did not find the VM.
    VmNotFound,
    Node(Box<NodeSeen>),
    NodeDeleted,
    /// Its drained Node is schedulable again, so it may have new pods.
    NodeUncordoned,
    /// The annotations of its HerdMachine.
    CardFlags(Flags),
    /// The autoscaler has named it on the pool, or no longer does.
    PoolMark(Option<Box<Annotation>>),

    /// The pool has decided its removal, in the record `order`.
    RemovalOrdered {
        reason: RemovalReason,
        order: Seq,
    },
    /// The pool has cancelled its removal as `reason`, in the record `order`.
    RemovalCancelled {
        reason: RemovalReason,
        cause: CancelCause,
        order: Seq,
    },
    /// The provider ID of a Ready Node that has the machine's name and is not its Node (J2, provider ID mismatch).
    ProviderIdMismatch(Option<Name>),
    /// When an adopted VM was made, in milliseconds since the Unix epoch.
    VmCreated(i64),
    RestartOrdered {
        how: Restart,
        order: Seq,
    },
    Terms(Terms),
    /// The pool was deleted, and has let go of it.
    Released,
    /// The journal may have lost what was done for it.
    Gap,

    /// The outcome of a call.
    Answered {
        call: Call,
        answer: Answer,
    },
    /// What the drain waits for; nothing once it is done.
    Draining(Option<Obstacle>),
    /// Only for a machine that another controller runs.
    Recorded(crate::recorded::Presence),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub identity: Identity,
    pub site: Name,
    pub reason: CreateReason,
    /// The provider ID of the VM to take over, in place of making one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub existing: Option<Name>,
    /// Another controller has made it, and nothing is ever done to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recorded: bool,
}

/// A machine that the outside knows and the pool does not (R13).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    pub identity: Identity,
    pub site: Name,
    /// Unset if a look-up did not find it, and only its Node or HerdMachine is left.
    pub vm: Option<Vm>,
    pub vm_id: Option<Name>,
    pub provider_id: Option<Name>,
    /// When its VM was made, by the provider's clock.
    pub created: Option<i64>,
    pub joined: bool,
    pub leaving: Option<RemovalReason>,
    /// The journal knows it as gone, and its VM or Node has turned up since.
    pub returned: bool,
    /// See [`crate::Papers::adopted`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSeen {
    pub name: Name,
    pub uid: Name,
    pub ready: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// Those of the pool's `health.conditions` that hold, as `TYPE=STATUS`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub flags: Flags,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fenced: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cordoned_by: Option<CordonOwner>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_maintenance: bool,
    /// The startup taint or condition that makes it unusable. It is reported only until the machine has joined.
    #[serde(default, skip_serializing_if = "is_default")]
    pub startup_blocker: Option<String>,
}

impl NodeSeen {
    /// Returns true if pods can run on it (J1, Ready means usable).
    pub fn is_usable(&self) -> bool {
        self.ready == Status::True && self.startup_blocker.is_none()
    }
}

/// What a machine with work to do must know of its pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// The pool is paused or blind: nothing is sent.
    #[serde(skip_serializing_if = "is_default")]
    pub held: bool,
    /// The pool is being deleted: nothing is created.
    #[serde(skip_serializing_if = "is_default")]
    pub closing: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_gone: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub drain_timeout: Option<Span>,
    /// The clocks of a drain count from here at the earliest (R12).
    #[serde(skip_serializing_if = "is_default")]
    pub clocks_from: Time,
    /// `health.fenceAfter`; `None` while the brake is on.
    #[serde(skip_serializing_if = "is_default")]
    pub fence_after: Option<Span>,
    /// Set only for a machine that is being removed.
    #[serde(skip_serializing_if = "is_default")]
    pub blocked_drain: Option<BlockedDrainLimits>,
}

/// When a drain that a PodDisruptionBudget blocks is cut off, on a Node that is not Ready (D3).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockedDrainLimits {
    pub unhealthy_timeout: Span,
    /// `unhealthy_timeout` counts from here at the earliest.
    pub timeout_from: Time,
    /// The end of `brakeTimeout`, while the brake is on.
    pub brake_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    Create,
    LookUp,
    Restart,
    Delete,
    Cordon,
    DeleteNode,
    Fence,
    Unfence,
    Uncordon,
}

impl Call {
    /// Returns true if the call changes the Node, and false if it goes to the provider.
    pub fn targets_node(self) -> bool {
        match self {
            Call::Cordon | Call::DeleteNode | Call::Fence | Call::Unfence | Call::Uncordon => true,
            Call::Create | Call::LookUp | Call::Restart | Call::Delete => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Accepted(Box<Accepted>),
    Fenced(FenceResult),
    Failed(CallError),
    /// It was called off before its turn came.
    NotSent,
    /// herdbook stopped before the answer came, so it may have had its effect.
    Interrupted,
}

impl Answer {
    pub fn is_in_doubt(&self) -> bool {
        matches!(self, Answer::Interrupted | Answer::Failed(CallError::Unknown { .. }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MachineDecision {
    Create { repeat: bool },
    LookUp,
    Restart { how: Restart },
    Cordon,
    Drain,
    Delete { after: DrainEnd },
    DeleteNode,
    Finish(End),
    Fence { trigger: FenceTrigger },
    Unfence,
    Uncordon,
}

impl MachineDecision {
    /// The one call that carries it out. A drain is many, and finishing takes none.
    pub fn call(&self) -> Option<Call> {
        match self {
            MachineDecision::Create { .. } => Some(Call::Create),
            MachineDecision::LookUp => Some(Call::LookUp),
            MachineDecision::Restart { .. } => Some(Call::Restart),
            MachineDecision::Cordon => Some(Call::Cordon),
            MachineDecision::Delete { .. } => Some(Call::Delete),
            MachineDecision::DeleteNode => Some(Call::DeleteNode),
            MachineDecision::Fence { .. } => Some(Call::Fence),
            MachineDecision::Uncordon => Some(Call::Uncordon),
            MachineDecision::Unfence => Some(Call::Unfence),
            MachineDecision::Drain | MachineDecision::Finish(_) => None,
        }
    }
}

/// Why the VM may be deleted now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DrainEnd {
    Drained,
    NoNode,
    VmStopped,
    /// The VM is gone already. The delete removes only what was made for it.
    VmGone,
    /// The Node stayed not Ready: for 30 s of the drain, or for `unhealthyTimeout` if the drain was blocked.
    NodeNotReady,
    TimedOut,
    ClusterGone,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum End {
    /// Its VM and Node are gone.
    Gone,
    /// It never had a VM, as the provider refused to make one.
    Refused { message: String },
    /// It never had a VM, as its create was called off.
    Cancelled,
}
