//! Lets the actors' calls out only while the Lease is held.
//!
//! The actors also hear of a lapse, and then decide nothing. But a process that wakes from a long stall has calls in
//! hand before it hears anything, so each call looks at the clock itself.

use std::sync::Arc;

use async_trait::async_trait;
use herdbook_actors::{
    Accepted, CallError, Cluster, DrainContext, FenceResult, Name, NewVm, NodeRef, Obstacle, OwnedVm, Papers, PoolKey,
    Provider, Restart, View, VmRef,
};

use crate::autoscaler::Board;
use crate::cluster::Mirror;
use crate::cluster::lease::Tenure;
use crate::providers::Providers;

pub struct LeaseGuard {
    pub tenure: Tenure,
    pub providers: Arc<Providers>,
    pub mirror: Arc<Mirror>,
    pub board: Arc<Board>,
}

impl LeaseGuard {
    async fn pass<T>(&self, call: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
        self.mirror.note_work();
        let (mut call, mut lapsed) = (std::pin::pin!(call), std::pin::pin!(self.tenure.lapsed()));
        // The timer only wakes the call. It can fire later than a socket does, so the clock has the last word.
        std::future::poll_fn(|context| {
            if !self.tenure.is_held() || lapsed.as_mut().poll(context).is_ready() {
                return Err(CallError::unknown("herdbook cannot renew its Lease")).into();
            }
            call.as_mut().poll(context)
        })
        .await
    }
}

#[async_trait]
impl Provider for LeaseGuard {
    fn watch(&self, pool: &PoolKey, sites: Vec<Name>) {
        self.providers.watch(pool, sites);
    }

    fn server(&self, pool: &PoolKey) -> Name {
        self.providers.server(pool)
    }

    fn concurrency(&self, pool: &PoolKey) -> usize {
        self.providers.concurrency(pool)
    }

    async fn create(&self, vm: &NewVm) -> Result<Accepted, CallError> {
        self.pass(self.providers.create(vm)).await
    }

    async fn look_up(&self, vm: &VmRef) -> Result<Option<OwnedVm>, CallError> {
        self.providers.look_up(vm).await
    }

    async fn restart(&self, vm: &VmRef, how: Restart) -> Result<(), CallError> {
        self.pass(self.providers.restart(vm, how)).await
    }

    async fn list_retained_disks(&self, vm: &VmRef) -> Result<Vec<String>, CallError> {
        self.providers.list_retained_disks(vm).await
    }

    async fn delete(&self, vm: &VmRef) -> Result<(), CallError> {
        self.pass(self.providers.delete(vm)).await
    }
}

#[async_trait]
impl Cluster for LeaseGuard {
    async fn cordon(&self, node: &NodeRef, papers: &Papers) -> Result<(), CallError> {
        self.pass(self.mirror.cordon(node, papers)).await
    }

    async fn drain(&self, node: &NodeRef, context: &mut DrainContext) -> Result<Option<Obstacle>, CallError> {
        self.pass(self.mirror.drain(node, context)).await
    }

    async fn uncordon(&self, node: &NodeRef) -> Result<(), CallError> {
        self.pass(self.mirror.uncordon(node)).await
    }

    async fn has_protected_pod(&self, node: &NodeRef) -> Result<bool, CallError> {
        self.mirror.has_protected_pod(node).await
    }

    async fn fence(&self, node: &NodeRef) -> Result<FenceResult, CallError> {
        self.pass(self.mirror.fence(node)).await
    }

    async fn check_fenced_pods_deleted(&self, node: &NodeRef) -> Result<(), CallError> {
        self.pass(self.mirror.check_fenced_pods_deleted(node)).await
    }

    async fn unfence(&self, node: &NodeRef) -> Result<(), CallError> {
        self.pass(self.mirror.unfence(node)).await
    }

    async fn delete_node(&self, node: &NodeRef) -> Result<(), CallError> {
        self.pass(self.mirror.delete_node(node)).await
    }

    fn show(&self, pool: &PoolKey, view: View) {
        self.board.show(pool, &view);
        self.providers.show(pool, &view);
        self.mirror.show(pool, view);
    }
}
