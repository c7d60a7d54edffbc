//! Machines as KubeVirt VirtualMachines.

mod cache;
mod create;
mod delete;
mod disks;
mod history;
mod identity;
mod manifest;
mod objects;
mod observe;
mod power;
mod restart;
mod section;
mod site;
mod watches;

use std::convert::Infallible;

use async_trait::async_trait;
use herdbook_actors::{Accepted, Blueprint, CallError, Name, OwnedVm, PoolKey, Restart, VmRef};
use serde_json::Value;

use super::{Check, Driver, Order, Pool, Reporter, Setup, user_data};
pub use observe::{observe, source};
use section::Section;
use site::{Access, Site};
use watches::Watches;

pub struct KubeVirt {
    watches: Watches,
}

#[async_trait]
impl Driver for KubeVirt {
    const NAME: &'static str = "kubevirt";
    type Section = Section;
    type Access = Access;

    fn new(_: &Setup) -> KubeVirt {
        KubeVirt { watches: Watches::default() }
    }

    fn blueprint(pool: &PoolKey, section: &Section, written: &Value) -> Result<Blueprint, String> {
        section.blueprint(pool, written)
    }

    async fn access(&self, pool: &Pool, section: &Section) -> Result<Access, String> {
        identity::update_warning(pool, &section.virtual_machine);
        let (client, kubeconfig) = pool.cluster(section.kubeconfig_secret.as_ref()).await?;
        Ok(Access { client, kubeconfig })
    }

    async fn watch(
        &self,
        pool: &Pool,
        access: &Access,
        sites: &[Name],
        report: &Reporter,
    ) -> Result<Infallible, String> {
        self.watches.follow(pool, access, sites, report).await
    }

    async fn create(
        &self,
        pool: &Pool,
        section: &Section,
        access: &Access,
        order: &Order<'_>,
    ) -> Result<Accepted, CallError> {
        let site = Site::open(pool, access, &order.vm.site).await?;
        let accepted = create::create(&site, section, order).await?;
        self.watches.catch_up(access, &site, &order.vm.tags.machine.name).await;
        Ok(accepted)
    }

    async fn resume(
        &self,
        pool: &Pool,
        _: &Section,
        access: &Access,
        order: &Order<'_>,
    ) -> Result<Option<Accepted>, CallError> {
        create::resume(&Site::open(pool, access, &order.vm.site).await?, pool, order).await
    }

    async fn adopt(
        &self,
        pool: &Pool,
        _: &Section,
        access: &Access,
        order: &Order<'_>,
        provider_id: &str,
    ) -> Result<Accepted, CallError> {
        create::adopt(&Site::open(pool, access, &order.vm.site).await?, order, provider_id).await
    }

    async fn look_up(
        &self,
        pool: &Pool,
        _: &Section,
        access: &Access,
        vm: &VmRef,
    ) -> Result<Option<OwnedVm>, CallError> {
        let site = Site::open(pool, access, &vm.site).await?;
        let Some(found) = site.find(vm).await? else { return Ok(None) };
        create::annotate_adopted_vm(&site, &found.metadata).await?;
        let instance = site.instance(&found).await?;
        let mut history = self.watches.get_history(access, &site, &found).unwrap_or_default();
        history.record_instance(instance.as_ref());
        Ok(found.report(&site.name, instance.as_ref(), &history))
    }

    async fn restart(
        &self,
        pool: &Pool,
        _: &Section,
        access: &Access,
        vm: &VmRef,
        how: Restart,
    ) -> Result<(), CallError> {
        let site = Site::open(pool, access, &vm.site).await?;
        let found = site.find(vm).await?.ok_or_else(|| CallError::refused("the VirtualMachine is not there"))?;
        restart::restart(&site, &found, how, user_data::wants_tokens(&pool.spec)).await
    }

    async fn list_retained_disks(
        &self,
        pool: &Pool,
        _: &Section,
        access: &Access,
        vm: &VmRef,
    ) -> Result<Vec<String>, CallError> {
        let site = Site::open(pool, access, &vm.site).await?;
        let found = match self.watches.watched(access, &site, vm) {
            Some(watched) => Some(watched.vm),
            None => site.find(vm).await?,
        };
        let adopted = found.iter().filter(|found| found.metadata.is_adopted);
        Ok(adopted.flat_map(|found| disks::list_foreign_volumes(found, None)).map(str::to_owned).collect())
    }

    async fn delete(&self, pool: &Pool, _: &Section, access: &Access, vm: &VmRef) -> Result<(), CallError> {
        let site = Site::open(pool, access, &vm.site).await?;
        delete::delete(&site, pool, vm, self.watches.watched(access, &site, vm)).await
    }

    async fn check_prerequisites(&self, _: &Pool, section: &Section, _: &Access) -> Vec<Check> {
        let result = identity::check_template(&section.virtual_machine);
        result.is_err().then(|| Check::new("its template", &result)).into_iter().collect()
    }

    fn server(pool: &PoolKey, section: &Section) -> String {
        let by_secret = section.kubeconfig_secret.as_ref();
        by_secret.map(|secret| format!("{}/{}", pool.namespace, secret.name)).unwrap_or_default()
    }
}
