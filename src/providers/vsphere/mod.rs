//! vSphere: VMs that are cloned from a template, through vCenter.

mod addresses;
mod adopt;
mod changes;
mod clones;
mod create;
mod devices;
mod doctor;
mod guestinfo;
mod inventory;
mod marks;
mod network;
mod observe;
mod placement;
mod section;
mod seen;
mod stops;
mod vcenter;
mod vim;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use herdbook_actors::{Accepted, Blueprint, CallError, Name, OwnedVm, PoolKey, Restart, VmRef};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::time::Instant;

use self::addresses::{AddressRegistry, Holder};
use self::create::Making;
use self::section::Section;
use self::vcenter::Vcenter;
use self::vim::{Account, Session};
use super::{Check, Driver, Order, Pool, Reporter, Setup};
pub use observe::{Observer, ObserverFlags};

/// A pool asks for its access every few seconds, so one that has not in this long is gone.
const KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Vsphere {
    /// What each pool last asked for, and when. Pools with the same account share one, and it logs out with the last.
    vcenters: Mutex<HashMap<PoolKey, (Instant, Arc<Vcenter>)>>,
    addresses: AddressRegistry,
}

type Access = Arc<Vcenter>;

#[async_trait]
impl Driver for Vsphere {
    const NAME: &'static str = "vsphere";

    type Section = Section;
    type Access = Access;

    fn new(_: &Setup) -> Vsphere {
        Vsphere::default()
    }

    fn blueprint(_: &PoolKey, section: &Section, written: &Value) -> Result<Blueprint, String> {
        section.blueprint(written)
    }

    async fn access(&self, pool: &Pool, section: &Section) -> Result<Access, String> {
        let secret = pool.secret(&section.credentials_secret.name).await?;
        let account = Account {
            url: section.url()?,
            trust: section.trust()?,
            username: secret.text("username")?.expose_secret().into(),
            password: secret.text("password")?,
        };
        self.addresses.update_ranges(pool, &account.url);
        let mut vcenters = self.vcenters.lock();
        let vcenter = match vcenters.values().find(|(_, vcenter)| vcenter.session.account == account) {
            Some((_, vcenter)) => vcenter.clone(),
            None => {
                let session = Session::new(account).map_err(|error| format!("cannot set up TLS: {error:#}"))?;
                Arc::new(Vcenter::new(session))
            }
        };
        vcenters.insert(pool.key.clone(), (Instant::now(), vcenter.clone()));
        vcenters.retain(|_, (asked, _)| asked.elapsed() < KEPT_FOR);
        Ok(vcenter)
    }

    async fn watch(&self, pool: &Pool, vcenter: &Access, _: &[Name], report: &Reporter) -> Result<Infallible, String> {
        inventory::watch(vcenter, pool, report).await
    }

    async fn create(
        &self,
        pool: &Pool,
        section: &Section,
        vcenter: &Access,
        order: &Order<'_>,
    ) -> Result<Accepted, CallError> {
        if let Some(holder) = Holder::new(&order.vm.site, &order.vm.tags) {
            let mut vcenters: Vec<_> = self.vcenters.lock().values().map(|(_, vcenter)| vcenter.clone()).collect();
            vcenters.sort_by_key(Arc::as_ptr);
            vcenters.dedup_by(|first, second| Arc::ptr_eq(first, second));
            let lifetime = pool.spec.health.join_timeout.into();
            self.addresses.reserve(&vcenter.session.account.url, holder, lifetime, &vcenters)?;
        }
        let result = Making::new(vcenter, pool, section, order).create().await.map_err(CallError::from);
        if let Err(CallError::Refused { .. }) = result {
            self.addresses.release(&order.vm_ref());
        }
        result
    }

    async fn resume(
        &self,
        pool: &Pool,
        section: &Section,
        vcenter: &Access,
        order: &Order<'_>,
    ) -> Result<Option<Accepted>, CallError> {
        Ok(Making::new(vcenter, pool, section, order).resume().await?)
    }

    async fn adopt(
        &self,
        _: &Pool,
        section: &Section,
        vcenter: &Access,
        order: &Order<'_>,
        provider_id: &str,
    ) -> Result<Accepted, CallError> {
        Ok(vcenter.adopt(section, order, provider_id).await?)
    }

    async fn look_up(
        &self,
        pool: &Pool,
        section: &Section,
        vcenter: &Access,
        vm: &VmRef,
    ) -> Result<Option<OwnedVm>, CallError> {
        Ok(vcenter.look_up(vm, &section.folder, pool.spec.health.join_timeout).await?)
    }

    async fn restart(
        &self,
        _: &Pool,
        section: &Section,
        vcenter: &Access,
        vm: &VmRef,
        how: Restart,
    ) -> Result<(), CallError> {
        Ok(vcenter.restart(vm, &section.folder, how).await?)
    }

    async fn delete(&self, _: &Pool, section: &Section, vcenter: &Access, vm: &VmRef) -> Result<(), CallError> {
        vcenter.delete(vm, &section.folder).await?;
        self.addresses.release(vm);
        Ok(())
    }

    async fn list_retained_disks(
        &self,
        _: &Pool,
        section: &Section,
        vcenter: &Access,
        vm: &VmRef,
    ) -> Result<Vec<String>, CallError> {
        Ok(vcenter.list_retained_disks(vm, &section.folder).await.map_err(vim::Error::certain)?)
    }

    async fn check_prerequisites(&self, pool: &Pool, section: &Section, vcenter: &Access) -> Vec<Check> {
        doctor::check_prerequisites(&vcenter.session, pool, section).await
    }

    fn server(_: &PoolKey, section: &Section) -> String {
        section.server.clone()
    }

    /// A create lasts as long as its clone, and a host runs only a few of those at once.
    fn concurrency(&self, _: &Section) -> usize {
        16
    }
}
