//! What adapters tell the actors.

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{Annotation, Card, ClusterId, Edit, Node, OwnedVm};
use crate::{Blueprint, Name, PoolKey, PoolSpec};

/// News of one object must come in order. It may be repeated, and what changes nothing is dropped.
///
/// A pool decides only while it has its spec, the HerdMachines, the Nodes of its cluster and its VMs in view. Each of
/// those views opens with a whole list and closes with a `…Lost`.
#[derive(Clone, Debug, PartialEq)]
pub enum News {
    /// Every HerdPool that exists, after a [`News::Pool`] or [`News::PoolInvalid`] for each; and every HerdMachine.
    Pools {
        present: Vec<PoolKey>,
        cards: Vec<Card>,
    },
    /// The HerdPools or HerdMachines cannot be watched.
    PoolsLost {
        cause: String,
    },
    /// The namespaces whose HerdPools or HerdMachines cannot be watched, each with the cause. Their pools make no
    /// decisions, and [`News::Pools`] may be incomplete for them. It replaces the previous set.
    FailedNamespaces(std::collections::BTreeMap<Name, String>),
    /// A HerdPool, which already has herdbook's finalizer or is being deleted.
    Pool {
        pool: PoolKey,
        seen: Box<PoolSeen>,
    },
    /// A HerdPool that cannot be used as it stands. It waits until the next [`News::Pool`].
    PoolInvalid {
        pool: PoolKey,
        cause: String,
    },
    PoolGone {
        pool: PoolKey,
    },
    Card(Box<Card>),
    CardGone {
        pool: PoolKey,
        machine: Name,
    },

    /// Every Node of a cluster, whoever owns it.
    Nodes {
        cluster: ClusterId,
        nodes: Vec<Node>,
    },
    NodesLost {
        cluster: ClusterId,
        cause: String,
    },
    Node {
        cluster: ClusterId,
        node: Box<Node>,
    },
    NodeGone {
        cluster: ClusterId,
        name: Name,
        uid: Name,
    },
    /// The Nodes that match `spec.adopt`. A pool with that field waits for this, after each [`News::Nodes`] and each
    /// change of the field.
    Candidates {
        pool: PoolKey,
        candidates: Vec<Candidate>,
    },

    /// The pool's VMs as the provider lists them. One that is missing is looked up, and is not taken as gone.
    Vms {
        pool: PoolKey,
        vms: Vec<OwnedVm>,
    },
    VmsLost {
        pool: PoolKey,
        cause: String,
    },
    /// Heard only between a [`News::Vms`] and a [`News::VmsLost`], like the next two.
    Vm(Box<OwnedVm>),
    /// The provider says that this very VM was destroyed.
    VmDestroyed {
        pool: PoolKey,
        machine: Name,
        id: Name,
    },
    /// The VM no longer shows in a list or watch, which can have other causes. It is looked up.
    VmMissing {
        pool: PoolKey,
        machine: Name,
    },

    /// Something about herdbook itself, for the record.
    Note(crate::HerdEvent),
    /// Nothing, but the wall clock is compared with journal time. Send it about once a second.
    Tick,
}

/// A HerdPool as the API server has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolSeen {
    pub spec: PoolSpec,
    pub blueprint: Blueprint,
    pub cluster: ClusterId,
    pub generation: i64,
    /// The object's UID and resource version, and the manager of the latest change to the spec.
    pub edit: Edit,
    /// The field manager that claims `spec.replicas`.
    pub replicas_manager: Option<String>,
    /// `herdbook.io/paused`, unless it is "false".
    pub paused: Option<Annotation>,
    /// It has a deletion timestamp.
    pub deleting: bool,
    /// It has the annotation `herdbook.io/cluster-gone`.
    pub cluster_gone: bool,
    /// Machines that the autoscaler has named on the pool, in the write that lowered `replicas`. Each counts as marked.
    pub marks: Vec<(Name, Annotation)>,
}

/// A Node that matches `spec.adopt` and is not yet the pool's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub node: Name,
    pub provider_id: Name,
    pub zone: Option<Name>,
    /// The other owner whose marks it still bears.
    pub held_by: Option<String>,
}

impl Candidate {
    /// Those that another owner holds first, then by name.
    pub(crate) fn sort(candidates: &mut [Candidate]) {
        candidates.sort_by(|a, b| (a.held_by.is_none(), &a.node).cmp(&(b.held_by.is_none(), &b.node)));
    }
}

/// Where adapters send news. It is bounded, so a sender waits while the actors are behind.
#[derive(Clone)]
pub struct Inbox(mpsc::Sender<Vec<News>>);

/// The actors' end of an [`Inbox`].
pub struct Mail(pub(crate) mpsc::Receiver<Vec<News>>);

impl Inbox {
    pub fn new() -> (Inbox, Mail) {
        let (sender, receiver) = mpsc::channel(4096);
        (Inbox(sender), Mail(receiver))
    }

    pub async fn send(&self, news: News) {
        self.send_all(vec![news]).await;
    }

    /// All of it is heard before anything is decided. Once the actors have stopped, news goes nowhere.
    pub async fn send_all(&self, news: Vec<News>) {
        let _ = self.0.send(news).await;
    }
}

impl Mail {
    /// The next news, for tests of an adapter. `None` once every [`Inbox`] is dropped.
    pub async fn next(&mut self) -> Option<Vec<News>> {
        self.0.recv().await
    }
}
