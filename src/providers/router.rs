//! Takes the actors' calls to the driver of each pool.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use herdbook_actors::{
    Accepted, Blueprint, CallError, Inbox, Name, NewVm, OwnedVm, PoolKey, PoolSpec, Provider, Restart, View, VmRef,
};
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::registry::{self, KINDS};
use super::secrets::Secrets;
use super::session::{Binder, Binding, Session};
use super::tokens::Tokens;
use super::{Check, Order, Pool, ProviderFlags, Reporter, user_data, watching};
use crate::warnings::Warnings;

/// What the providers need from the process.
pub struct Setup {
    /// For herdbook's own cluster.
    pub client: Client,
    pub inbox: Inbox,
    pub installation: Name,
    /// The namespaces whose pools may use herdbook's own rights and identity.
    pub trusted_namespaces: BTreeSet<String>,
    pub flags: ProviderFlags,
}

/// The [`Provider`] of the controller. Dropping it ends its watches.
pub struct Providers {
    setup: Setup,
    secrets: Arc<Secrets>,
    drivers: HashMap<&'static str, Arc<dyn Binder>>,
    pools: Mutex<HashMap<PoolKey, Route>>,
    warnings: Warnings,
}

#[derive(Default)]
struct Route {
    /// Unset while the pool has not been seen, or is gone.
    binding: watch::Sender<Option<Arc<dyn Binding>>>,
    tokens: Option<Arc<Tokens>>,
    /// The one task that watches the pool's VMs.
    watching: JoinSet<()>,
}

impl Providers {
    /// Calls nothing yet.
    pub fn new(setup: Setup) -> Providers {
        Providers {
            secrets: Arc::new(Secrets::new(setup.client.clone())),
            drivers: KINDS.iter().map(|kind| (kind.name, (kind.start)(&setup))).collect(),
            pools: Mutex::default(),
            warnings: Warnings::default(),
            setup,
        }
    }

    /// Makes drivers write their warnings to `warnings`. Call it before [`Providers::set_pool`].
    #[must_use]
    pub fn with_warnings(self, warnings: Warnings) -> Providers {
        Providers { warnings, ..self }
    }

    /// Takes a pool's spec, before the actors hear of it. An error is the cause for `News::PoolInvalid`: the provider
    /// section cannot be used, or the spec asks for more than its namespace is trusted with.
    pub fn set_pool(&self, key: &PoolKey, spec: &PoolSpec) -> Result<Blueprint, String> {
        let blueprint = registry::blueprint(key, &spec.provider)?;
        let pool = Pool {
            installation: self.setup.installation.clone(),
            key: key.clone(),
            spec: spec.clone(),
            blueprint: blueprint.clone(),
            trusted: self.setup.trusted_namespaces.contains(&*key.namespace),
            secrets: self.secrets.clone(),
            warnings: self.warnings.clone(),
        };
        let wants_tokens = user_data::wants_tokens(spec);
        if spec.cluster.is_none() && wants_tokens {
            pool.require_trust("bootstrap.kubeadmToken on herdbook's own cluster")?;
        }
        if spec.cluster.is_none() && spec.adopt.is_some() {
            pool.require_trust("adopt on herdbook's own cluster")?;
        }
        let (kind, written) = registry::choose(&spec.provider)?;
        let binding = self.drivers[kind.name].clone().bind(pool, written)?;

        let mut pools = self.pools.lock();
        let route = pools.entry(key.clone()).or_default();
        if wants_tokens && !route.tokens.as_ref().is_some_and(|tokens| tokens.serves(spec)) {
            route.tokens = Some(Tokens::start(binding.clone()));
        }
        route.binding.send_replace(Some(binding));
        Ok(blueprint)
    }

    /// The pool is gone: its watch rests until a pool of that name is set again.
    pub fn remove_pool(&self, key: &PoolKey) {
        if let Some(route) = self.pools.lock().get_mut(key) {
            route.binding.send_replace(None);
            route.tokens = None;
        }
    }

    /// Ends the pool's watch, and keeps the pool available for calls.
    pub fn stop_watch(&self, key: &PoolKey) {
        if let Some(route) = self.pools.lock().get_mut(key) {
            route.watching.abort_all();
        }
    }

    /// Takes each view that the actors show, to delete the bootstrap token of a machine that has joined or gone.
    pub fn show(&self, pool: &PoolKey, view: &View) {
        let spent = match view {
            View::Machine(machine) if machine.papers.joined => &machine.papers.tags.machine.name,
            View::MachineGone { machine } => machine,
            _ => return,
        };
        if let Some(tokens) = self.tokens(pool) {
            tokens.revoke(spent);
        }
    }

    /// See [`super::Driver::check_prerequisites`]. Fails if the pool's credentials cannot be read.
    pub async fn check_prerequisites(&self, pool: &PoolKey) -> Result<Vec<Check>, CallError> {
        Ok(self.session(pool).await?.check_prerequisites().await)
    }

    fn tokens(&self, pool: &PoolKey) -> Option<Arc<Tokens>> {
        self.pools.lock().get(pool)?.tokens.clone()
    }

    fn binding(&self, pool: &PoolKey) -> Result<Arc<dyn Binding>, String> {
        let binding = self.pools.lock().get(pool).and_then(|route| route.binding.borrow().clone());
        binding.ok_or_else(|| format!("the HerdPool {pool} is not in view"))
    }

    async fn session(&self, pool: &PoolKey) -> Result<Box<dyn Session>, CallError> {
        self.binding(pool).map_err(CallError::refused)?.open().await.map_err(CallError::refused)
    }
}

#[async_trait]
impl Provider for Providers {
    fn watch(&self, pool: &PoolKey, sites: Vec<Name>) {
        let report = Reporter::new(self.setup.inbox.clone(), self.setup.installation.clone(), pool.clone());
        let mut pools = self.pools.lock();
        let route = pools.entry(pool.clone()).or_default();
        route.watching = JoinSet::new();
        route.watching.spawn(watching::run(route.binding.subscribe(), sites, report));
    }

    fn server(&self, pool: &PoolKey) -> Name {
        self.binding(pool).map(|binding| binding.server()).unwrap_or_default()
    }

    fn concurrency(&self, pool: &PoolKey) -> usize {
        self.binding(pool).map_or(1, |binding| binding.concurrency())
    }

    async fn create(&self, vm: &NewVm) -> Result<Accepted, CallError> {
        // Until an earlier call has been looked for, nothing may be called certain.
        let not_sent = |cause| if vm.repeat { CallError::unknown(cause) } else { CallError::refused(cause) };
        let binding = self.binding(&vm.tags.pool).map_err(not_sent)?;
        let session = binding.clone().open().await.map_err(not_sent)?;
        let order = Order { vm, pool: binding.pool(), tokens: self.tokens(&vm.tags.pool) };
        let outcome = session.create(&order).await;
        if let (Err(CallError::Refused { .. }), Some(tokens)) = (&outcome, &order.tokens) {
            tokens.revoke(&vm.tags.machine.name);
        }
        outcome
    }

    async fn look_up(&self, vm: &VmRef) -> Result<Option<OwnedVm>, CallError> {
        self.session(&vm.pool).await?.look_up(vm).await
    }

    async fn restart(&self, vm: &VmRef, how: Restart) -> Result<(), CallError> {
        self.session(&vm.pool).await?.restart(vm, how).await
    }

    async fn list_retained_disks(&self, vm: &VmRef) -> Result<Vec<String>, CallError> {
        self.session(&vm.pool).await?.list_retained_disks(vm).await
    }

    async fn delete(&self, vm: &VmRef) -> Result<(), CallError> {
        self.session(&vm.pool).await?.delete(vm).await
    }
}
