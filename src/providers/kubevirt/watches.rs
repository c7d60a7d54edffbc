//! One watch of VMs and one of instances for each namespace, shared by the pools that have VMs there.
//!
//! They have no label selector: with one, a VM that lost its label would look destroyed.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Weak};

use futures::StreamExt;
use herdbook_actors::{Name, VmRef};
use parking_lot::Mutex;
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{interval, timeout};

use super::cache::{Event, MAX_WATCH_LAG, NotSynced, SiteCache};
use super::history::InstanceHistory;
use super::objects::VirtualMachine;
use super::site::{Access, INSTANCES, Site, VMS};
use crate::cluster::watch::{Selection, watch};
use crate::providers::{Pool, Reporter};

#[derive(Default)]
pub struct Watches(Mutex<HashMap<Key, Weak<SiteWatch>>>);

/// Only pools with the same credentials share a watch.
type Key = (Option<blake3::Hash>, Name);

/// It runs while a pool holds it.
struct SiteWatch {
    state: Arc<Mutex<SiteCache>>,
    _task: JoinSet<()>,
}

/// A VM as the watches last showed it.
pub struct Watched {
    pub vm: VirtualMachine,
    pub has_instance: bool,
}

impl Watches {
    /// Reports one pool's VMs.
    pub async fn follow(
        &self,
        pool: &Pool,
        access: &Access,
        sites: &[Name],
        report: &Reporter,
    ) -> Result<Infallible, String> {
        let mut held = BTreeMap::new();
        loop {
            // The same address can lead to another cluster after an outage, so each list is checked anew.
            let mut watches = BTreeMap::new();
            for site in sites {
                let site = Site::open(pool, access, site).await.map_err(|error| error.to_string())?;
                watches.insert(site.name.clone(), self.share(access, site));
            }
            // Only now, or a watch that no other pool holds would start over.
            drop(std::mem::replace(&mut held, watches));

            let (sender, mut events) = unbounded_channel();
            let views: Vec<_> = held.values().map(|watch| watch.state.lock().subscribe(&pool.key, &sender)).collect();
            let view = views.into_iter().collect::<Result<Vec<_>, _>>();
            let is_open = view.is_ok();
            match view {
                Ok(lists) => report.list(lists.concat()).await,
                Err(NotSynced::Failed(cause)) => report.lost(cause).await,
                Err(NotSynced::Pending) => {}
            }
            while let Some(event) = events.recv().await {
                match event {
                    Event::Reset(None) => break,
                    Event::Reset(Some(cause)) => {
                        report.lost(cause).await;
                        break;
                    }
                    _ if !is_open => {}
                    Event::Changed(vm) => report.changed(*vm).await,
                    Event::Destroyed(tags, id) => report.destroyed(&tags, id).await,
                    Event::Missing(tags) => report.missing(&tags).await,
                }
            }
        }
    }

    /// Waits until the watch shows a new VM. Creates that outran it would hold up every pool's news behind their own.
    pub async fn catch_up(&self, access: &Access, site: &Site, vm: &Name) {
        let Some(watch) = self.running(access, site) else { return };
        let (sender, shown) = oneshot::channel();
        {
            let mut state = watch.state.lock();
            if state.vms.contains_key(vm) || state.vm_watch.is_err() {
                return;
            }
            state.awaited.insert(vm.clone(), sender);
        }
        let _ = timeout(MAX_WATCH_LAG, shown).await;
        watch.state.lock().awaited.remove(vm);
    }

    /// The VM that a call means, if it is in view, and its status is not about to follow its instance.
    pub fn watched(&self, access: &Access, site: &Site, vm: &VmRef) -> Option<Watched> {
        let watch = self.running(access, site)?;
        let state = watch.state.lock();
        let found = &state.vms.get(&vm.machine).filter(|_| state.is_synced())?.vm;
        let is_it = found.metadata.belongs_to(vm) && vm.id.as_ref() == Some(&found.metadata.uid);
        let has_instance = state.instances.contains_key(&vm.machine);
        let is_quiet = !has_instance || found.status.printable_status.as_deref() == Some("Running");
        (is_it && is_quiet).then(|| Watched { vm: found.clone(), has_instance })
    }

    /// Returns what the watch observed of the instances of `vm`, which was just read from the API server.
    pub fn get_history(&self, access: &Access, site: &Site, vm: &VirtualMachine) -> Option<InstanceHistory> {
        let watch = self.running(access, site)?;
        let state = watch.state.lock();
        let cached = state.vms.get(&vm.metadata.name).filter(|cached| cached.vm.metadata.uid == vm.metadata.uid)?;
        let mut history = cached.history.clone();
        if !state.is_synced() || cached.vm.metadata.generation != vm.metadata.generation {
            history.discard_evidence();
        }
        Some(history)
    }

    fn running(&self, access: &Access, site: &Site) -> Option<Arc<SiteWatch>> {
        self.0.lock().get(&(access.kubeconfig, site.name.clone()))?.upgrade()
    }

    fn share(&self, access: &Access, site: Site) -> Arc<SiteWatch> {
        let (mut watches, key) = (self.0.lock(), (access.kubeconfig, site.name.clone()));
        watches.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (state, mut task) = (Arc::new(Mutex::new(SiteCache::new(site.name.clone()))), JoinSet::new());
            task.spawn(keep_current(site, state.clone()));
            let started = Arc::new(SiteWatch { state, _task: task });
            watches.retain(|_, watch| watch.strong_count() > 0);
            watches.insert(key, Arc::downgrade(&started));
            started
        })
    }
}

async fn keep_current(site: Site, state: Arc<Mutex<SiteCache>>) {
    let mut vms = pin!(watch(site.client.clone(), Selection::all(site.path(VMS))));
    let mut instances = pin!(watch(site.client.clone(), Selection::all(site.path(INSTANCES))));
    let mut orphan_check = interval(MAX_WATCH_LAG);
    loop {
        tokio::select! {
            Some(change) = vms.next() => state.lock().apply_vm_change(change),
            Some(change) = instances.next() => state.lock().apply_instance_change(change),
            _ = orphan_check.tick() => state.lock().report_orphaned_instances(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::cluster::watch::Change;

    #[tokio::test(start_paused = true)]
    async fn a_create_waits_for_the_watch_but_not_for_ever() {
        let access = Access { client: kube::Client::new(axum::Router::new(), "n"), kubeconfig: None };
        let site = Site { client: access.client.clone(), namespace: "n".to_owned(), name: "n".into() };
        let state = Arc::new(Mutex::new(SiteCache::new(site.name.clone())));
        let (watches, watch) = (Watches::default(), Arc::new(SiteWatch { state, _task: JoinSet::new() }));
        watches.0.lock().insert((None, site.name.clone()), Arc::downgrade(&watch));
        watch.state.lock().apply_vm_change(Change::Listed(Vec::new()));
        let (lag, start) = (MAX_WATCH_LAG / 4, Instant::now());
        let create = async |name: &str| {
            watches.catch_up(&access, &site, &name.into()).await;
            start.elapsed()
        };
        let show = async {
            sleep(lag).await;
            let vm = json!({"metadata": {"name": "shown", "uid": "1", "resourceVersion": "1"}});
            watch.state.lock().apply_vm_change(Change::Applied(serde_json::from_str(&vm.to_string()).unwrap()));
        };
        assert_eq!(tokio::join!(create("shown"), create("never"), show), (lag, MAX_WATCH_LAG, ()));
    }
}
