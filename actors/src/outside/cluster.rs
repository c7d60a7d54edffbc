//! The calls that drain and delete Nodes, and show the actors' state in the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{CallError, Edit, Papers, View};
use crate::{BadCondition, Name, PoolKey, Status};

/// Names a cluster of Nodes. Pools with the same id share its Nodes, its outages and its brake.
pub type ClusterId = Name;

/// The cluster that herdbook runs in.
pub const HOME: &str = "home";

/// A Node, less its heartbeats.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: Name,
    pub uid: Name,
    pub provider_id: Option<Name>,
    /// `False` also while a cloud controller has yet to initialise it.
    pub ready: Status,
    /// The reason and message of a Ready condition that is not true.
    pub trouble: Option<String>,
    /// The status of each other condition.
    pub conditions: BTreeMap<String, Status>,
    pub flags: Flags,
    pub papers: Option<Papers>,
    /// True if herdbook has fenced it, and has not yet undone that.
    pub fenced: bool,
    /// `None` while it is schedulable.
    pub cordoned_by: Option<CordonOwner>,
    /// True if it is cordoned, and a maintenance tool has announced work on it (H6, announced maintenance).
    pub in_maintenance: bool,
    pub taint_keys: Vec<Name>,
    /// Its InternalIP addresses.
    pub addresses: Vec<Ipv4Addr>,
    /// Its creation timestamp, in milliseconds since the Unix epoch.
    pub created: Option<i64>,
}

impl Node {
    /// Lists those of `conditions` that hold, as `TYPE=STATUS`.
    pub fn list_faults(&self, conditions: &[BadCondition]) -> impl Iterator<Item = String> {
        conditions.iter().filter(|bad| self.conditions.get(&bad.kind) == Some(&bad.status)).map(ToString::to_string)
    }
}

/// Who made a Node unschedulable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CordonOwner {
    Herdbook,
    Other,
}

/// A HerdMachine.
#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    pub papers: Papers,
    pub flags: Flags,
}

/// The annotations by which people steer one machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flags {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<Box<Annotation>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<Box<Annotation>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abandon: Option<Box<Annotation>>,
}

/// An annotation and who set it. One with the same key and value is no news, whatever its `edit`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Annotation {
    pub key: String,
    pub value: String,
    pub edit: Edit,
}

impl PartialEq for Annotation {
    fn eq(&self, other: &Annotation) -> bool {
        self.key == other.key && self.value == other.value
    }
}

/// The Node that a call means. A Node of that name with another UID is not it.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeRef {
    pub cluster: ClusterId,
    pub name: Name,
    pub uid: Name,
}

/// What a drain waits for. Where there are several things, the first that is not plain waiting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Obstacle {
    /// A PodDisruptionBudget refuses the eviction. Pods are `NAMESPACE/NAME`.
    Budget { pod: String, budget: Option<String> },
    /// Evicted, and not yet gone.
    Terminating { pod: String, finalizers: Vec<String> },
    /// The pod is not evicted, as it has this annotation or label (D5, protected pods).
    ProtectedPod { pod: String, marker: String },
    /// The pods are gone, and this volume is still attached.
    Volume { name: String },
    /// The cluster did not answer, or refused for another reason.
    Error { message: String },
}

impl Obstacle {
    /// Returns true if a pod is left that has not been evicted, and false if the drain waits only for terminations.
    pub fn is_blocking(&self) -> bool {
        match self {
            Obstacle::Budget { .. } | Obstacle::ProtectedPod { .. } | Obstacle::Error { .. } => true,
            Obstacle::Terminating { .. } | Obstacle::Volume { .. } => false,
        }
    }
}

/// The settings of one drain, and what its passes share.
#[derive(Clone, Debug, Default)]
pub struct DrainContext {
    /// True if a protected pod on a Ready Node is awaited instead of evicted.
    pub waits_for_protected_pods: bool,
    /// True if the last pass left pods. A cache then suffices to show that pods are left.
    pub pods_expected: bool,
    /// The UIDs of the pods that tolerated the cordon in the first pass. Later pods that tolerate it are ignored.
    pub initial_tolerating_pods: Option<BTreeSet<String>>,
}

/// What fencing a Node did, beyond setting the out-of-service taint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FenceResult {
    pub deleted_pod_count: usize,
    /// True if herdbook has no right to delete pods, so that only the taint was set.
    pub deletion_forbidden: bool,
    /// The number of volumes that were attached to the Node, and that Kubernetes now detaches by force.
    pub attached_volume_count: usize,
}

#[async_trait]
pub trait Cluster: Send + Sync {
    /// Cordons the Node and writes the papers, which say that it is leaving, in one step. A Node that is not there is
    /// a success.
    async fn cordon(&self, node: &NodeRef, papers: &Papers) -> Result<(), CallError>;

    /// Evicts the pods that are still there, once, and says what is left. `None` means that the Node is drained. It is
    /// called again until then, and is dropped at any await point when the drain is called off.
    async fn drain(&self, node: &NodeRef, context: &mut DrainContext) -> Result<Option<Obstacle>, CallError>;

    /// Undoes what [`Cluster::cordon`] set, and leaves what another writer set. A Node that is not there is a success.
    async fn uncordon(&self, node: &NodeRef) -> Result<(), CallError>;

    /// Returns true if a drain of `node` would wait for a protected pod. The answer may come from a cache.
    async fn has_protected_pod(&self, node: &NodeRef) -> Result<bool, CallError>;

    /// Sets the out-of-service taint, and force-deletes the pods that do not tolerate it. It is safe to repeat, and a
    /// Node that is not there is a success.
    async fn fence(&self, node: &NodeRef) -> Result<FenceResult, CallError>;

    /// Fails while the Node is fenced and has a pod that does not tolerate the out-of-service taint.
    async fn check_fenced_pods_deleted(&self, node: &NodeRef) -> Result<(), CallError>;

    /// Removes the out-of-service taint, if herdbook set it. A Node that is not there is a success.
    async fn unfence(&self, node: &NodeRef) -> Result<(), CallError>;

    /// A Node that is not there is a success.
    async fn delete_node(&self, node: &NodeRef) -> Result<(), CallError>;

    /// Takes a changed view of a pool or one of its machines. It must not block; it writes later, and retries itself.
    fn show(&self, pool: &PoolKey, view: View);
}
