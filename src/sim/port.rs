//! The world as a [`Provider`] and a [`Cluster`].

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use async_trait::async_trait;
use herdbook_actors::{
    Accepted, CallError, Cluster, DrainContext, FenceResult, Name, NewVm, NodeRef, Obstacle, OwnedVm, Papers, PoolKey,
    Provider, Restart, Span, View, VmRef,
};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::Seconds;
use super::scenario::Fault;
use super::world::{Sent, World};

/// The world on tokio's paused clock. Only one thread ever uses it; the lock is for the traits' sake.
pub struct Stage {
    world: Mutex<World>,
    start: OnceLock<Instant>,
    /// Tells the driver that the world's agenda has changed.
    pub stirred: Notify,
}

impl Stage {
    pub fn new(world: World) -> Arc<Stage> {
        Arc::new(Stage { world: Mutex::new(world), start: OnceLock::new(), stirred: Notify::new() })
    }

    /// Time 0 is when this is first asked.
    pub fn start(&self) -> Instant {
        *self.start.get_or_init(Instant::now)
    }

    pub fn now(&self) -> Seconds {
        Span::from(self.start().elapsed()).into()
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn sync_if_needed(&self) {
        if self.start.get().is_some() && self.world_now().start_sync() {
            self.stirred.notify_one();
        }
    }

    fn world_now(&self) -> MutexGuard<'_, World> {
        let mut world = self.world();
        world.now = self.now();
        world
    }
}

/// The way by which one life of herdbook reaches the world. Once that life is killed, nothing passes.
pub struct Port {
    pub stage: Arc<Stage>,
    pub life: Option<usize>,
}

impl Port {
    fn act(&self, act: impl FnOnce(&mut World)) {
        let mut world = self.stage.world_now();
        if world.life() == self.life {
            act(&mut world);
            self.stage.stirred.notify_one();
        }
    }

    async fn call<T: Send + 'static>(
        &self,
        outage: Fault,
        answer: impl FnOnce(&mut World, Sent) -> Result<T, CallError> + Send + 'static,
    ) -> Result<T, CallError> {
        let (reply, replied) = oneshot::channel();
        self.act(|world| world.call(outage, reply, answer));
        match replied.await {
            Ok(result) => result,
            Err(_killed) => std::future::pending().await,
        }
    }
}

#[async_trait]
impl Provider for Port {
    fn watch(&self, pool: &PoolKey, sites: Vec<Name>) {
        self.act(|world| world.watch(pool, sites));
    }

    async fn create(&self, vm: &NewVm) -> Result<Accepted, CallError> {
        let vm = vm.clone();
        self.call(Fault::ProviderDown, move |world, sent| world.create(sent, &vm)).await
    }

    async fn look_up(&self, vm: &VmRef) -> Result<Option<OwnedVm>, CallError> {
        let vm = vm.clone();
        self.call(Fault::ProviderDown, move |world, _| world.look_up(&vm)).await
    }

    async fn restart(&self, vm: &VmRef, how: Restart) -> Result<(), CallError> {
        let vm = vm.clone();
        self.call(Fault::ProviderDown, move |world, sent| world.restart(sent, &vm, how)).await
    }

    async fn delete(&self, vm: &VmRef) -> Result<(), CallError> {
        let vm = vm.clone();
        self.call(Fault::ProviderDown, move |world, sent| world.delete(sent, &vm)).await
    }
}

#[async_trait]
impl Cluster for Port {
    async fn cordon(&self, node: &NodeRef, papers: &Papers) -> Result<(), CallError> {
        let (node, papers) = (node.clone(), papers.clone());
        self.call(Fault::ClusterDown, move |world, sent| world.cordon(sent, &node, &papers)).await
    }

    async fn drain(&self, node: &NodeRef, context: &mut DrainContext) -> Result<Option<Obstacle>, CallError> {
        let (node, waits) = (node.clone(), context.waits_for_protected_pods);
        self.call(Fault::ClusterDown, move |world, sent| world.drain(sent, &node, waits)).await
    }

    async fn uncordon(&self, node: &NodeRef) -> Result<(), CallError> {
        let node = node.clone();
        self.call(Fault::ClusterDown, move |world, sent| world.uncordon(sent, &node)).await
    }

    async fn has_protected_pod(&self, node: &NodeRef) -> Result<bool, CallError> {
        let node = node.clone();
        self.call(Fault::ClusterDown, move |world, _| world.has_protected_pod(&node)).await
    }

    async fn fence(&self, node: &NodeRef) -> Result<FenceResult, CallError> {
        let node = node.clone();
        self.call(Fault::ClusterDown, move |world, sent| world.fence(sent, &node)).await
    }

    async fn check_fenced_pods_deleted(&self, node: &NodeRef) -> Result<(), CallError> {
        let node = node.clone();
        self.call(Fault::ClusterDown, move |world, _| world.check_fenced_pods_deleted(&node)).await
    }

    async fn unfence(&self, node: &NodeRef) -> Result<(), CallError> {
        let node = node.clone();
        self.call(Fault::ClusterDown, move |world, sent| world.unfence(sent, &node)).await
    }

    async fn delete_node(&self, node: &NodeRef) -> Result<(), CallError> {
        let node = node.clone();
        self.call(Fault::ClusterDown, move |world, sent| world.delete_node(sent, &node)).await
    }

    fn show(&self, pool: &PoolKey, view: View) {
        self.act(|world| world.show(pool, view));
    }
}
