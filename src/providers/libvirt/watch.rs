//! The watch of one pool: reports the changes of its hosts' caches, and keeps the flags in the domains' metadata current.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::time::Duration;

use futures::{StreamExt, stream};
use herdbook_actors::{Name, OwnedVm, Power};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::error::Error;
use super::host::Change;
use super::hosts::Hosts;
use super::resolve::{HostRecord, Resolution, resolve_records};
use crate::providers::{Pool, Reporter};

/// Set on a pool while some, but not all, of its hosts are unreachable.
const UNREACHABLE_CONDITION: &str = "HostUnreachable";
const FLAG_UPDATE_INTERVAL: Duration = Duration::from_secs(1);
const FLAG_RETRY_INTERVAL: Duration = Duration::from_secs(15);
/// How long the hosts' caches outlive a watch, so that its successor knows what it saw.
const CACHE_RETENTION: Duration = Duration::from_secs(10);

struct PoolWatch<'a> {
    pool: &'a Pool,
    hosts: &'a Hosts,
    reporter: &'a Reporter,
    /// True if a machine was last seen on a host that is no longer in the spec.
    has_unlisted_site: bool,
    flag_update_queue: Mutex<BTreeSet<Uuid>>,
}

pub async fn watch_pool(pool: &Pool, hosts: &Hosts, sites: &[Name], reporter: &Reporter) -> Result<Infallible, String> {
    let (watch_ended, retained_hosts) = (CancellationToken::new(), hosts.clone());
    let _guard = watch_ended.clone().drop_guard();
    tokio::spawn(async move {
        watch_ended.cancelled().await;
        sleep(CACHE_RETENTION).await;
        drop(retained_hosts);
    });
    let has_unlisted_site = !sites.iter().all(|site| hosts.is_listed(site));
    let watch = PoolWatch { pool, hosts, reporter, has_unlisted_site, flag_update_queue: Mutex::default() };
    tokio::select! {
        never = watch.report_changes() => match never {},
        never = watch.run_flag_updates() => match never {},
    }
}

impl PoolWatch<'_> {
    async fn report_changes(&self) -> Infallible {
        let receive_change = |mut changes: broadcast::Receiver<Change>| async move {
            // After an overflow of the queue, a new list replaces the lost changes.
            Some((changes.recv().await.unwrap_or(Change::Connection), changes))
        };
        let subscriptions = self.hosts.0.iter().map(|host| Box::pin(stream::unfold(host.subscribe(), receive_change)));
        let mut changes = stream::select_all(subscriptions);
        let mut reported = HashMap::new();
        let mut is_listed = self.report_list(&mut reported).await;
        loop {
            match changes.next().await {
                Some(Change::Domain(uuid)) if is_listed => self.report_domain(uuid, &mut reported).await,
                _ => is_listed = self.report_list(&mut reported).await,
            }
        }
    }

    /// Returns false if no host is reachable.
    async fn report_list(&self, reported: &mut HashMap<Uuid, OwnedVm>) -> bool {
        let errors = self.hosts.list_connection_errors().await;
        let message = errors.iter().map(Error::to_string).collect::<Vec<_>>().join("; ");
        let is_any_host_reachable = errors.len() < self.hosts.0.len();
        if is_any_host_reachable && !errors.is_empty() {
            self.pool.set_warning(UNREACHABLE_CONDITION, "ConnectionFailed", &message);
        } else {
            self.pool.clear_warning(UNREACHABLE_CONDITION);
        }
        if !is_any_host_reachable {
            self.reporter.lost(message).await;
            return false;
        }
        let uuids =
            self.hosts.0.iter().flat_map(|host| host.find_uuids(|record| self.reporter.owns(&record.owner.tags)));
        let uuids: BTreeSet<Uuid> = uuids.collect();
        let previous = std::mem::take(reported);
        let mut destroyed = Vec::new();
        for &uuid in &uuids {
            match self.resolve_records(&self.get_records(uuid)) {
                Resolution::Exists(primary, owned) if self.is_reportable(primary, &owned) => {
                    reported.insert(uuid, *owned);
                }
                Resolution::Destroyed(_) => destroyed.extend(previous.get(&uuid)),
                _ => {}
            }
        }
        self.reporter.list(reported.values().cloned().collect()).await;
        for owned in destroyed {
            self.reporter.destroyed(&owned.tags, owned.vm.id.clone()).await;
        }
        self.flag_update_queue.lock().extend(uuids);
        true
    }

    async fn report_domain(&self, uuid: Uuid, reported: &mut HashMap<Uuid, OwnedVm>) {
        let records = self.get_records(uuid);
        match self.resolve_records(&records) {
            Resolution::Exists(primary, owned) => {
                if self.is_reportable(primary, &owned) && reported.get(&uuid) != Some(&owned) {
                    reported.insert(uuid, (*owned).clone());
                    self.reporter.changed(*owned).await;
                }
            }
            Resolution::Destroyed(_) => {
                if let Some(owned) = reported.remove(&uuid) {
                    self.reporter.destroyed(&owned.tags, owned.vm.id).await;
                }
            }
            Resolution::Missing => {
                if let Some(owned) = reported.remove(&uuid) {
                    self.reporter.missing(&owned.tags).await;
                }
            }
        }
        if !records.is_empty() {
            self.flag_update_queue.lock().insert(uuid);
        }
    }

    fn resolve_records<'a>(&self, records: &'a [HostRecord]) -> Resolution<'a> {
        let resolution = resolve_records(records, Timestamp::now());
        if self.hosts.0.iter().all(|host| host.is_reachable()) {
            resolution
        } else {
            resolution.with_unavailable_host()
        }
    }

    /// A domain that is being created is not reported: its create may roll back, or be repeated with another UUID. Nor
    /// is what may be an old definition of a guest on an unavailable host; a look-up knows where that machine was
    /// last seen.
    fn is_reportable(&self, primary: &HostRecord, owned: &OwnedVm) -> bool {
        let is_any_host_unreachable = !self.hosts.0.iter().all(|host| host.is_reachable());
        let may_be_old_definition = (self.has_unlisted_site && primary.record.status.has_stopped())
            || (is_any_host_unreachable && primary.is_unconfirmed_stop());
        let is_being_created = primary.record.is_being_created() && owned.vm.power != Power::Failed;
        !(is_being_created || may_be_old_definition)
    }

    fn get_records(&self, uuid: Uuid) -> Vec<HostRecord> {
        let mut records = self.hosts.get_cached_records(uuid);
        records.retain(|found| self.reporter.owns(&found.record.owner.tags));
        records
    }

    async fn run_flag_updates(&self) -> Infallible {
        let (mut failed, mut retry_at) = (BTreeSet::new(), Instant::now());
        loop {
            sleep(FLAG_UPDATE_INTERVAL).await;
            let mut uuids = std::mem::take(&mut *self.flag_update_queue.lock());
            let known_failures = failed.clone();
            if retry_at <= Instant::now() {
                uuids.append(&mut failed);
                retry_at = Instant::now() + FLAG_RETRY_INTERVAL;
            }
            for uuid in uuids {
                if let Err(error) = self.update_flags(uuid).await {
                    if !known_failures.contains(&uuid) {
                        tracing::warn!(pool = %self.pool.key, %uuid, %error, "failed to update the metadata of a domain");
                    }
                    failed.insert(uuid);
                }
            }
        }
    }

    /// Writes the flags that a domain's status implies, and forgets a migration once its destination is known.
    async fn update_flags(&self, uuid: Uuid) -> Result<(), Error> {
        let records = self.get_records(uuid);
        for found in records.iter().filter(|found| found.is_reachable && found.record.is_present()) {
            if let Some(owner) = found.record.get_updated_owner() {
                found.record.write_owner(&*self.hosts.get_connection(found).await?, &owner).await?;
            }
        }
        // The records are read again, because the guest may have migrated during a write.
        let records = self.get_records(uuid);
        if records.iter().any(|found| found.is_reachable && found.record.is_running()) {
            for found in records.iter().filter(|found| !found.record.is_present()) {
                self.hosts.find_host(&found.site).inspect(|host| host.forget_migration(uuid));
            }
        }
        Ok(())
    }
}
