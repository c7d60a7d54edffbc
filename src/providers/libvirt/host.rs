//! One libvirt host: its connection, and a cache of its owned domains that lifecycle events keep current.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::ready;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use herdbook_actors::{Name, Span};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::cache::{MAX_RECORDS, RecordCache};
use super::error::Error;
use super::record::{DomainRecord, Presence};
use super::resolve::HostRecord;
use super::rpc::{Connection, Domain, DomainEvent, Endpoint, RpcError, Uri};
use super::status::{History, Status};
use super::usage::UsageCache;

const MIN_RECONNECT_DELAY: Span = Span::seconds(1);
const MAX_RECONNECT_DELAY: Span = Span::seconds(8);
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// How long the events of a domain that is not found may take to arrive.
const MAX_EVENT_DELAY: Duration = Duration::from_secs(2);
const MAX_QUEUED_CHANGES: usize = 1024;
const LIST_CONCURRENCY: usize = 4;

#[derive(Clone, Copy)]
pub enum Change {
    Domain(Uuid),
    /// The host became reachable or unreachable.
    Connection,
}

/// `None` until the first attempt to connect has ended. A connection is published after its list is in the cache.
type ConnectionState = Option<Result<Arc<Connection>, RpcError>>;

/// Shared by all pools with the same URI and credentials. It connects on first use, and disconnects when dropped.
pub struct Host {
    /// The normalized URI, which is the [`herdbook_actors::Vm::site`] of the host's domains.
    pub site: Name,
    pub usage: UsageCache,
    monitor: Arc<Monitor>,
    monitor_task: OnceLock<AbortOnDropHandle<()>>,
}

struct Monitor {
    endpoint: Endpoint,
    connection: watch::Sender<ConnectionState>,
    cache: Mutex<RecordCache>,
    /// When a read first failed to find each domain whose events do not yet imply its removal.
    not_found_since: Mutex<HashMap<Uuid, Instant>>,
    changes: broadcast::Sender<Change>,
}

impl PartialEq for Host {
    fn eq(&self, other: &Host) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Host {
    pub fn new(endpoint: Endpoint) -> Host {
        let site = endpoint.uri.to_string().into();
        let (connection, changes) = (watch::Sender::new(None), broadcast::Sender::new(MAX_QUEUED_CHANGES));
        let monitor = Arc::new(Monitor {
            endpoint,
            connection,
            cache: Mutex::default(),
            not_found_since: Mutex::default(),
            changes,
        });
        Host { site, usage: UsageCache::default(), monitor, monitor_task: OnceLock::new() }
    }

    pub fn uri(&self) -> &Uri {
        &self.monitor.endpoint.uri
    }

    /// Returns the current connection. It waits only for the first attempt to connect.
    pub async fn get_connection(&self) -> Result<Arc<Connection>, Error> {
        self.monitor_task.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(self.monitor.clone().run())));
        let mut states = self.monitor.connection.subscribe();
        let state = states.wait_for(Option::is_some).await.ok().and_then(|state| state.clone());
        state.expect("the host holds the sender").map_err(|cause| self.to_unreachable_error(cause))
    }

    pub fn to_unreachable_error(&self, cause: RpcError) -> Error {
        Error::Unreachable { uri: self.site.to_string(), cause }
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Change> {
        self.monitor.changes.subscribe()
    }

    pub fn is_reachable(&self) -> bool {
        matches!(*self.monitor.connection.borrow(), Some(Ok(_)))
    }

    pub fn get_record(&self, uuid: Uuid) -> Option<HostRecord> {
        let is_reachable = self.is_reachable();
        Some(HostRecord { site: self.site.clone(), is_reachable, record: self.monitor.get_record(uuid)? })
    }

    pub fn find_uuids(&self, predicate: impl Fn(&DomainRecord) -> bool) -> Vec<Uuid> {
        self.monitor.find_domains(predicate).into_iter().map(|domain| domain.uuid).collect()
    }

    /// Reads a domain from the daemon, and interprets it with what the cache knows of its past.
    pub async fn read_record(
        &self,
        connection: &Connection,
        domain: &Domain,
    ) -> Result<Option<DomainRecord>, RpcError> {
        read_record_with_history(connection, domain, self.monitor.get_record(domain.uuid), History::Continuous).await
    }

    /// Returns the final record of a domain that a read did not find. A reply can overtake the events that say whether
    /// the guest was destroyed or has migrated, so this waits until the cache has processed them.
    pub async fn wait_for_removal(&self, uuid: Uuid) -> Result<Option<DomainRecord>, Error> {
        let (mut changes, deadline) = (self.subscribe(), Instant::now() + 3 * POLL_INTERVAL);
        loop {
            match self.monitor.get_record(uuid) {
                Some(record) if record.is_present() => {
                    self.monitor.mark_not_found(uuid);
                    let change = timeout_at(deadline, changes.recv()).await;
                    let _ = change.map_err(|_| Error::RemovalPending { name: record.domain.name })?;
                }
                record => return Ok(record),
            }
        }
    }

    /// Drops the record of a migration whose destination is known.
    pub fn forget_migration(&self, uuid: Uuid) {
        self.monitor.cache.lock().remove_migrated(uuid);
    }

    /// See [`DomainRecord::is_deleted`].
    pub fn mark_deleted(&self, uuid: Uuid) {
        self.monitor.cache.lock().mark_deleted(uuid);
    }

    /// Makes the watches resolve the domain again.
    pub fn notify_watches(&self, uuid: Uuid) {
        let _ = self.monitor.changes.send(Change::Domain(uuid));
    }
}

async fn read_record_with_history(
    connection: &Connection,
    domain: &Domain,
    previous: Option<DomainRecord>,
    to_history: fn(Status) -> History,
) -> Result<Option<DomainRecord>, RpcError> {
    let history = previous.as_ref().map_or(History::None, |previous| to_history(previous.status));
    let last_active = previous.and_then(|previous| previous.last_active);
    let record = DomainRecord::read(connection, domain, history).await?;
    Ok(record.map(|record| DomainRecord { last_active: record.last_active.or(last_active), ..record }))
}

impl Monitor {
    async fn run(self: Arc<Self>) {
        let mut failure_count = 0;
        loop {
            let Err(cause) = self.connect_and_monitor().await;
            let previous_cause = self.connection.send_replace(Some(Err(cause.clone()))).and_then(Result::err);
            failure_count = if previous_cause.is_some() { u32::saturating_add(failure_count, 1) } else { 0 };
            if previous_cause.as_ref() != Some(&cause) {
                tracing::warn!(uri = %self.endpoint.uri, %cause, "libvirt host is unreachable");
                let _ = self.changes.send(Change::Connection);
            }
            sleep(MIN_RECONNECT_DELAY.doubled(failure_count, MAX_RECONNECT_DELAY).into()).await;
        }
    }

    async fn connect_and_monitor(&self) -> Result<Infallible, RpcError> {
        let (connection, events) = Connection::open(&self.endpoint).await?;
        let connection = Arc::new(connection);
        self.list_domains(&connection).await?;
        self.connection.send_replace(Some(Ok(connection.clone())));
        let _ = self.changes.send(Change::Connection);
        self.process_events(&connection, events).await
    }

    async fn list_domains(&self, connection: &Connection) -> Result<(), RpcError> {
        let read_domain = |domain: Domain| async move {
            read_record_with_history(connection, &domain, self.get_record(domain.uuid), History::Interrupted).await
        };
        let reads = stream::iter(connection.list_domains().await?).map(read_domain).buffer_unordered(LIST_CONCURRENCY);
        // One record more than fits is enough for the cache to reject the list.
        let listed = reads.try_filter_map(|record| ready(Ok(record))).take(MAX_RECORDS + 1).try_collect().await?;
        self.cache.lock().replace_present(listed)
    }

    async fn process_events(
        &self,
        connection: &Connection,
        mut events: mpsc::Receiver<DomainEvent>,
    ) -> Result<Infallible, RpcError> {
        let mut polls = interval(POLL_INTERVAL);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                event = events.recv() => match event {
                    Some(event) => self.handle_event(connection, event).await?,
                    None => return Err(connection.wait_until_closed().await),
                },
                _ = polls.tick() => self.poll_domains(connection).await?,
            }
        }
    }

    /// Applies the event, then reads the domain. A domain that is not found, although its events do not yet imply that,
    /// stays present until the next poll: the events that say how it ended are usually still queued.
    async fn handle_event(
        &self,
        connection: &Connection,
        DomainEvent { domain, lifecycle }: DomainEvent,
    ) -> Result<(), RpcError> {
        let mut previous = self.get_record(domain.uuid);
        if let (Some(record), Some(lifecycle)) = (&mut previous, lifecycle) {
            record.apply_event(lifecycle);
        }
        let record = match (
            read_record_with_history(connection, &domain, previous.clone(), History::Continuous).await,
            previous,
        ) {
            (Ok(Some(record)), _) => record,
            (Ok(None), None) => return Ok(()),
            (Ok(None), Some(record)) if !record.is_persistent && !record.status.is_active() => {
                DomainRecord { presence: Presence::Removed, ..record }
            }
            (Ok(None), Some(record)) => {
                self.mark_not_found(domain.uuid);
                record
            }
            (Err(error), previous) => {
                // The event may be the only evidence of a migration.
                previous.map_or(Ok(()), |record| self.cache.lock().insert(record))?;
                return Err(error);
            }
        };
        self.store_record(record)
    }

    /// Reads the domains that can change without an event.
    async fn poll_domains(&self, connection: &Connection) -> Result<(), RpcError> {
        // A proxy daemon answers keepalive itself, so only a call shows that the QEMU driver is still behind it.
        connection.count_active_domains().await?;
        let is_overdue = |_: &Uuid, since: &mut Instant| since.elapsed() >= MAX_EVENT_DELAY;
        let not_found: HashMap<_, _> = self.not_found_since.lock().extract_if(is_overdue).collect();
        let needs_read = |record: &DomainRecord| {
            // A failed start emits no event, nor does the undefine that ends a migration in libvirt 11.3. An unstarted
            // domain is stored again so that the watch notices its timeout.
            let is_transitional = matches!(record.status, Status::Starting | Status::Unstarted | Status::Migrated);
            record.is_present() && (is_transitional || not_found.contains_key(&record.domain.uuid))
        };
        for domain in self.find_domains(needs_read) {
            let Some(mut previous) = self.get_record(domain.uuid) else { continue };
            let record =
                read_record_with_history(connection, &domain, Some(previous.clone()), History::Continuous).await?;
            previous.mark_missing();
            self.store_record(record.unwrap_or(previous))?;
        }
        Ok(())
    }

    fn mark_not_found(&self, uuid: Uuid) {
        self.not_found_since.lock().entry(uuid).or_insert_with(Instant::now);
    }

    fn get_record(&self, uuid: Uuid) -> Option<DomainRecord> {
        self.cache.lock().get(uuid).cloned()
    }

    fn find_domains(&self, predicate: impl Fn(&DomainRecord) -> bool) -> Vec<Domain> {
        self.cache.lock().iter().filter(|record| predicate(record)).map(|record| record.domain.clone()).collect()
    }

    fn store_record(&self, record: DomainRecord) -> Result<(), RpcError> {
        let uuid = record.domain.uuid;
        self.cache.lock().insert(record)?;
        let _ = self.changes.send(Change::Domain(uuid));
        Ok(())
    }
}
