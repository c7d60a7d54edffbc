//! The objects as they were last seen, beside the views that they should show.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use herdbook_actors::{ClusterId, MachineView, Name, NodeRef, Notice, PoolKey, PoolView};
use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::objects::{CardObject, NodeObject, PoolObject};
use super::views::Queues;

/// Shared by the observer, the view writer and the calls on Nodes.
#[derive(Default)]
pub struct Mirror {
    state: Mutex<State>,
    refreshed: Notify,
    pub(super) queues: Queues,
}

/// The namespace and name of a machine, which are those of its HerdMachine.
pub(super) type MachineKey = (Name, Name);

#[derive(Default)]
pub(super) struct State {
    /// The HerdPools and HerdMachines are in view, and the Lease is held.
    pub open: bool,
    /// The namespaces whose entries in `pools` and `cards` are stale or missing, each with the watch error.
    pub failed_namespaces: BTreeMap<Name, String>,
    pub pools: BTreeMap<PoolKey, PoolObject>,
    pub cards: HashMap<MachineKey, CardObject>,
    /// Only the clusters that are in view.
    pub nodes: HashMap<ClusterId, HashMap<Name, NodeObject>>,
    /// How each pool reaches its Nodes.
    pub access: HashMap<PoolKey, (ClusterId, Client)>,
    /// Why a pool cannot be used.
    pub invalid: HashMap<PoolKey, String>,

    pub pool_views: HashMap<PoolKey, PoolView>,
    pub machines: HashMap<MachineKey, Shown>,
    /// The machine of each Node, by cluster and UID.
    pub owners: HashMap<(ClusterId, Name), MachineKey>,
    /// Events that are yet to be written.
    pub notices: HashMap<PoolKey, Vec<Notice>>,
}

pub(super) struct Shown {
    pub pool: PoolKey,
    /// Unset once the machine is gone, until its HerdMachine is too.
    pub view: Option<Box<MachineView>>,
}

impl Mirror {
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Whether the HerdPools and HerdMachines are in view.
    pub fn is_open(&self) -> bool {
        self.lock().open
    }

    /// Says that objects have changed.
    pub(super) fn refreshed(&self) {
        self.refreshed.notify_waiters();
    }

    /// Waits until the objects pass a test, or the time is up.
    pub(super) async fn wait_until(&self, limit: Duration, test: impl Fn(&State) -> bool) -> bool {
        let passed = async {
            loop {
                let refreshed = self.refreshed.notified();
                if test(&self.lock()) {
                    return;
                }
                refreshed.await;
            }
        };
        tokio::time::timeout(limit, passed).await.is_ok()
    }
}

impl State {
    pub fn node(&self, node: &NodeRef) -> Option<&NodeObject> {
        self.nodes.get(&node.cluster)?.get(&node.name).filter(|found| found.seen.uid == node.uid)
    }

    /// The machine whose Node this is.
    pub fn owner(&self, cluster: &ClusterId, uid: &Name) -> Option<&MachineKey> {
        self.owners.get(&(cluster.clone(), uid.clone()))
    }

    /// A pool's own client for a cluster. Pools share watches, but write only with their own credentials.
    pub fn client(&self, pool: &PoolKey, cluster: &ClusterId) -> Option<&Client> {
        self.access.get(pool).filter(|(reached, _)| reached == cluster).map(|(_, client)| client)
    }
}
