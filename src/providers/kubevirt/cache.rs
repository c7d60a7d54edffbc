//! The VirtualMachines and instances of one namespace, as their two watches report them.

use std::collections::HashMap;
use std::time::Duration;

use herdbook_actors::{Name, OwnedVm, PoolKey, Tags};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::history::InstanceHistory;
use super::objects::{Instance, VirtualMachine};
use crate::cluster::watch::Change;

/// How far a watch is expected to lag behind the API server or the other watch.
pub const MAX_WATCH_LAG: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub enum Event {
    /// The cache was relisted, or a watch failed with this error. The subscriber must subscribe again.
    Reset(Option<String>),
    Changed(Box<OwnedVm>),
    Destroyed(Box<Tags>, Name),
    /// The machine has no VirtualMachine in the cache any more, but its guest may still run.
    Missing(Box<Tags>),
}

#[derive(Clone)]
pub enum NotSynced {
    Pending,
    Failed(String),
}

pub struct SiteCache {
    site: Name,
    /// The VMs that have ownership annotations, without their clones.
    pub vms: HashMap<Name, CachedVm>,
    pub instances: HashMap<Name, Instance>,
    /// Deleted VMs whose instance has not ended, each with the time at which to report it as missing.
    deleted_vms: HashMap<Name, (CachedVm, Option<Instant>)>,
    pub vm_watch: Result<(), NotSynced>,
    instance_watch: Result<(), NotSynced>,
    subscribers: HashMap<PoolKey, UnboundedSender<Event>>,
    /// Each sender is dropped when the watch shows its VM.
    pub awaited: HashMap<Name, oneshot::Sender<()>>,
}

pub struct CachedVm {
    pub vm: VirtualMachine,
    pub history: InstanceHistory,
}

impl CachedVm {
    fn sync_instance<'a>(&mut self, instances: &'a HashMap<Name, Instance>) -> Option<&'a Instance> {
        let instance = instances.get(&self.vm.metadata.name).filter(|instance| instance.is_run_of(&self.vm));
        self.history.record_instance(instance);
        instance
    }

    fn build_report(&mut self, site: &Name, instances: &HashMap<Name, Instance>) -> Option<OwnedVm> {
        let instance = self.sync_instance(instances);
        self.vm.report(site, instance, &self.history)
    }
}

impl SiteCache {
    pub fn new(site: Name) -> SiteCache {
        let (vms, instances, deleted_vms, subscribers, awaited) = Default::default();
        let (vm_watch, instance_watch) = (Err(NotSynced::Pending), Err(NotSynced::Pending));
        SiteCache { site, vms, instances, deleted_vms, vm_watch, instance_watch, subscribers, awaited }
    }

    pub fn is_synced(&self) -> bool {
        self.vm_watch.is_ok() && self.instance_watch.is_ok()
    }

    /// Returns the current VMs of `pool`, and sends its later events to `sender`.
    pub fn subscribe(&mut self, pool: &PoolKey, sender: &UnboundedSender<Event>) -> Result<Vec<OwnedVm>, NotSynced> {
        self.subscribers.insert(pool.clone(), sender.clone());
        self.vm_watch.clone().and(self.instance_watch.clone())?;
        let in_pool = |cached: &&mut CachedVm| {
            cached.vm.metadata.annotations.tags.as_ref().is_some_and(|tags| tags.pool == *pool)
        };
        let vms = self.vms.values_mut().filter(in_pool);
        Ok(vms.filter_map(|cached| cached.build_report(&self.site, &self.instances)).collect())
    }

    pub fn apply_vm_change(&mut self, change: Change<VirtualMachine>) {
        match change {
            Change::Listed(vms) => {
                let mut previous = std::mem::take(&mut self.vms);
                for vm in vms {
                    self.store_vm(previous.remove(&vm.metadata.name), vm);
                }
                self.vm_watch = Ok(());
                self.reset_subscribers(None);
            }
            Change::Applied(vm) => {
                let name = vm.metadata.name.clone();
                let before = self.build_report(&name);
                let previous = self.vms.remove(&name);
                self.store_vm(previous, vm);
                self.send_change(&name, before);
            }
            Change::Deleted(vm) if !vm.metadata.is_original() => {}
            Change::Deleted(vm) => {
                let name = vm.metadata.name.clone();
                let history = self.vms.remove(&name).map(|cached| cached.history).unwrap_or_default();
                let deleted = (CachedVm { vm, history }, Some(Instant::now() + MAX_WATCH_LAG));
                self.deleted_vms.insert(name.clone(), deleted);
                self.resolve_deleted_vm(&name);
            }
            Change::Lost(cause) => self.vm_watch = self.report_watch_failure(&cause),
        }
    }

    pub fn apply_instance_change(&mut self, change: Change<Instance>) {
        match change {
            Change::Applied(instance) => self.store_instance(instance.metadata.name.clone(), Some(instance)),
            Change::Deleted(instance) => {
                let name = instance.metadata.name.clone();
                self.store_instance(name.clone(), Some(instance));
                self.store_instance(name, None);
            }
            Change::Listed(instances) => {
                self.instances =
                    instances.into_iter().map(|instance| (instance.metadata.name.clone(), instance)).collect();
                self.vms.values_mut().for_each(|cached| cached.history.discard_evidence());
                self.instance_watch = Ok(());
                self.reset_subscribers(None);
            }
            Change::Lost(cause) => self.instance_watch = self.report_watch_failure(&cause),
        }
    }

    /// Reports each VM that was deleted [`MAX_WATCH_LAG`] ago and whose instance has not ended, once.
    pub fn report_orphaned_instances(&mut self) {
        let now = Instant::now();
        let mut missing = Vec::new();
        for (cached, deadline) in self.deleted_vms.values_mut() {
            if deadline.take_if(|deadline| *deadline <= now).is_some() {
                missing.extend(cached.vm.metadata.annotations.tags.clone());
            }
        }
        for tags in missing {
            self.send_event(&tags.pool.clone(), Event::Missing(tags));
        }
    }

    fn store_vm(&mut self, previous: Option<CachedVm>, vm: VirtualMachine) {
        self.awaited.remove(&vm.metadata.name);
        if vm.metadata.is_original() {
            let previous = previous.filter(|previous| previous.vm.metadata.uid == vm.metadata.uid);
            let history = previous.map(|previous| previous.history).unwrap_or_default();
            self.vms.insert(vm.metadata.name.clone(), CachedVm { vm, history });
        }
    }

    fn store_instance(&mut self, name: Name, instance: Option<Instance>) {
        let before = self.build_report(&name);
        match instance {
            Some(instance) => self.instances.insert(name.clone(), instance),
            None => self.instances.remove(&name),
        };
        self.send_change(&name, before);
        self.resolve_deleted_vm(&name);
    }

    /// Reports a deleted VM as destroyed once its instance has ended, or as missing if a guest may still run.
    fn resolve_deleted_vm(&mut self, name: &str) {
        let Some((cached, _)) = self.deleted_vms.get_mut(name) else { return };
        let instance = cached.sync_instance(&self.instances);
        let is_unconfirmed = cached.history.is_end_unconfirmed();
        if instance.is_some_and(|instance| !instance.has_ended() || is_unconfirmed) {
            return;
        }
        let Some((CachedVm { vm, history }, _)) = self.deleted_vms.remove(name) else { return };
        let is_destroyed = history.proves_no_guest(&vm);
        if let Some(tags) = vm.metadata.annotations.tags {
            let pool = tags.pool.clone();
            let event = if is_destroyed { Event::Destroyed(tags, vm.metadata.uid) } else { Event::Missing(tags) };
            self.send_event(&pool, event);
        }
    }

    fn build_report(&mut self, name: &str) -> Option<OwnedVm> {
        self.vms.get_mut(name)?.build_report(&self.site, &self.instances)
    }

    fn send_change(&mut self, name: &str, before: Option<OwnedVm>) {
        let after = self.build_report(name);
        if after == before {
            return;
        }
        if let Some(before) = before.filter(|before| after.as_ref().is_none_or(|after| after.tags != before.tags)) {
            self.send_event(&before.tags.pool.clone(), Event::Missing(Box::new(before.tags)));
        }
        if let Some(after) = after {
            self.send_event(&after.tags.pool.clone(), Event::Changed(Box::new(after)));
        }
    }

    fn send_event(&self, pool: &PoolKey, event: Event) {
        // A subscriber whose receiver is closed is removed at the next reset.
        self.subscribers.get(pool).map(|subscriber| subscriber.send(event));
    }

    fn report_watch_failure(&mut self, cause: &str) -> Result<(), NotSynced> {
        let hint = if cause.starts_with("404") { "; is it installed in that cluster?" } else { "" };
        let cause = format!("cannot watch KubeVirt: {}{hint}", cause.trim_end());
        self.reset_subscribers(Some(&cause));
        Err(NotSynced::Failed(cause))
    }

    fn reset_subscribers(&mut self, error: Option<&str>) {
        // The list that each subscriber gets next omits these VMs.
        self.deleted_vms.clear();
        for (_, subscriber) in self.subscribers.drain() {
            let _ = subscriber.send(Event::Reset(error.map(str::to_owned)));
        }
    }
}
