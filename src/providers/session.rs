//! A driver together with one pool's section and credentials, with its types erased for the router.

use std::any::Any;
use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use herdbook_actors::{Accepted, CallError, Name, OwnedVm, Restart, VmRef};
use serde_json::Value;

use super::{Check, Driver, Order, Pool, Reporter, Setup};

/// A driver, ready to take pools.
pub(super) trait Binder: Send + Sync {
    fn bind(self: Arc<Self>, pool: Pool, written: &Value) -> Result<Arc<dyn Binding>, String>;
}

/// A driver with one version of a pool's spec.
#[async_trait]
pub(super) trait Binding: Send + Sync {
    fn pool(&self) -> &Pool;
    fn server(&self) -> Name;
    fn concurrency(&self) -> usize;
    async fn open(self: Arc<Self>) -> Result<Box<dyn Session>, String>;
}

/// A binding with its present credentials.
#[async_trait]
pub(super) trait Session: Any + Send + Sync {
    fn same_access(&self, other: &dyn Session) -> bool;
    async fn watch(&self, sites: &[Name], report: &Reporter) -> Result<Infallible, String>;
    async fn create(&self, order: &Order<'_>) -> Result<Accepted, CallError>;
    async fn look_up(&self, vm: &VmRef) -> Result<Option<OwnedVm>, CallError>;
    async fn restart(&self, vm: &VmRef, how: Restart) -> Result<(), CallError>;
    async fn list_retained_disks(&self, vm: &VmRef) -> Result<Vec<String>, CallError>;
    async fn delete(&self, vm: &VmRef) -> Result<(), CallError>;
    async fn check_prerequisites(&self) -> Vec<Check>;
}

pub(super) fn binder<D: Driver>(setup: &Setup) -> Arc<dyn Binder> {
    Arc::new(D::new(setup))
}

pub(super) fn parse<D: Driver>(written: &Value) -> Result<D::Section, String> {
    serde_path_to_error::deserialize(written).map_err(|error| {
        let path: String = error.path().iter().map(|segment| format!(".{segment}")).collect();
        format!("spec.provider.{}{}: {}", D::NAME, path.replace(".[", "["), error.inner())
    })
}

impl<D: Driver> Binder for D {
    fn bind(self: Arc<D>, pool: Pool, written: &Value) -> Result<Arc<dyn Binding>, String> {
        Ok(Arc::new(Bound { driver: self, pool, section: parse::<D>(written)? }))
    }
}

struct Bound<D: Driver> {
    driver: Arc<D>,
    pool: Pool,
    section: D::Section,
}

#[async_trait]
impl<D: Driver> Binding for Bound<D> {
    fn pool(&self) -> &Pool {
        &self.pool
    }

    fn server(&self) -> Name {
        format!("{} {}", D::NAME, D::server(&self.pool.key, &self.section)).into()
    }

    fn concurrency(&self) -> usize {
        self.driver.concurrency(&self.section)
    }

    async fn open(self: Arc<Self>) -> Result<Box<dyn Session>, String> {
        let access = self.driver.access(&self.pool, &self.section).await?;
        Ok(Box::new(Open { bound: self, access }))
    }
}

struct Open<D: Driver> {
    bound: Arc<Bound<D>>,
    access: D::Access,
}

#[async_trait]
impl<D: Driver> Session for Open<D> {
    fn same_access(&self, other: &dyn Session) -> bool {
        (other as &dyn Any).downcast_ref::<Self>().is_some_and(|other| other.access == self.access)
    }

    async fn watch(&self, sites: &[Name], report: &Reporter) -> Result<Infallible, String> {
        self.bound.driver.watch(&self.bound.pool, &self.access, sites, report).await
    }

    async fn create(&self, order: &Order<'_>) -> Result<Accepted, CallError> {
        let Bound { driver, pool, section } = &*self.bound;
        if let Some(provider_id) = &order.vm.existing {
            return driver.adopt(pool, section, &self.access, order, provider_id).await;
        }
        // A look that fails says nothing of the earlier call, so it must not free the machine's slot.
        if order.vm.repeat
            && let Some(made) = driver.resume(pool, section, &self.access, order).await.map_err(CallError::unknown)?
        {
            return Ok(made);
        }
        let machine = &order.vm.tags.machine;
        if pool.blueprint.template(&pool.spec, machine.zone.as_deref()) != machine.template {
            return Err(CallError::refused("the pool's template has changed since this machine was granted"));
        }
        driver.create(pool, section, &self.access, order).await
    }

    async fn look_up(&self, vm: &VmRef) -> Result<Option<OwnedVm>, CallError> {
        let Bound { driver, pool, section } = &*self.bound;
        driver.look_up(pool, section, &self.access, vm).await
    }

    async fn restart(&self, vm: &VmRef, how: Restart) -> Result<(), CallError> {
        let Bound { driver, pool, section } = &*self.bound;
        driver.restart(pool, section, &self.access, vm, how).await
    }

    async fn list_retained_disks(&self, vm: &VmRef) -> Result<Vec<String>, CallError> {
        let Bound { driver, pool, section } = &*self.bound;
        driver.list_retained_disks(pool, section, &self.access, vm).await
    }

    async fn delete(&self, vm: &VmRef) -> Result<(), CallError> {
        let Bound { driver, pool, section } = &*self.bound;
        driver.delete(pool, section, &self.access, vm).await
    }

    async fn check_prerequisites(&self) -> Vec<Check> {
        let Bound { driver, pool, section } = &*self.bound;
        driver.check_prerequisites(pool, section, &self.access).await
    }
}
