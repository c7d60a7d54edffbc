//! What the actors show of themselves. Views are written off the critical path, and are never the truth.

use serde::{Deserialize, Serialize};

use super::{Flags, NodeRef, Papers, Power};
use crate::{CreateReason, Name, NodeSettings, WaitReason};

#[derive(Clone, Debug, PartialEq)]
pub enum View {
    Pool(PoolView),
    /// For the HerdMachine and the Node. It is shown again when either has lost its papers, or is deleted.
    Machine(Box<MachineView>),
    /// The machine is no longer the pool's: delete its HerdMachine. A Node that stays keeps its papers.
    MachineGone {
        machine: Name,
    },
    /// For a Kubernetes Event on the pool. One stands for a batch of like decisions.
    Notice(Notice),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolView {
    pub uid: String,
    pub generation: i64,
    /// The count that stands, also when `spec.replicas` is absent.
    pub desired: usize,
    pub live: usize,
    pub staying: usize,
    /// Staying machines that are ready.
    pub ready: usize,
    /// Staying machines that are known to have the present template.
    pub updated: usize,
    pub unhealthy: usize,
    /// `Ready`, `Reconciling`, `Stalled`, `ReplicasContested` and `Paused`.
    pub conditions: Vec<Condition>,
    pub waiting: Vec<(WaitReason, String)>,
    /// The provider's words, while it refuses creates.
    pub create_error: Option<String>,
    /// To be kept on each of the pool's Nodes.
    pub node: NodeSettings,
    /// The pool is being deleted and nothing is left to do: remove the finalizer.
    pub released: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub status: bool,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MachineView {
    /// To be written on the HerdMachine and the Node.
    pub papers: Papers,
    pub reason: CreateReason,
    pub phase: Phase,
    pub node: Option<NodeRef>,
    /// As its Node spells it, once that has one.
    pub provider_id: Option<Name>,
    pub kept: bool,
    pub power: Option<Power>,
    /// What is wrong with it, or what its removal waits for.
    pub message: Option<String>,
    /// What a HerdMachine that is written again must say, so that deleting it loses no mark or keep.
    pub card_flags: Flags,
    /// What its deleted Node said, to be added to the HerdMachine.
    pub inherited_flags: Flags,
    /// `None` once its drain is ordered: the Node then keeps the signals that it has.
    pub signals: Option<NodeSignals>,
}

/// What the Node of a serving machine tells the scheduler and Cluster Autoscaler.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NodeSignals {
    /// The machine is old or marked, so new pods should prefer other Nodes (D6, standard signals).
    pub pending_removal: bool,
    /// Cluster Autoscaler must not drain it: it is kept, its pool is paused, or a rollout needs it.
    pub scale_down_disabled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    /// The provider has yet to accept its create.
    Creating,
    /// Its Node has not yet been Ready.
    Joining,
    Ready,
    Unhealthy,
    Draining,
    Deleting,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub warning: bool,
    /// `Create`, `Restart`, `Remove` or `Wait`.
    pub action: &'static str,
    /// The name of the reason, such as `ScaleDown`.
    pub reason: &'static str,
    pub text: String,
    /// How many decisions it stands for.
    pub count: usize,
}
