//! The one watch of a vCenter, which serves all its pools.
//!
//! It covers every VM that the account may see, so a VM is followed into any folder. An update only says which VM to
//! read again: `extraConfig` is too large, and changes too often, to be watched itself.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use herdbook_actors::{Name, OwnedVm, PoolKey, Power, Vm};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::addresses::Holder;
use super::seen::{self, Seen};
use super::stops::{self, Stop};
use super::vcenter::Vcenter;
use super::vim::{Collector, Object, Outcome, Query, Ref, Result, Updates};
use crate::providers::{Pool, Reporter};

const SIGNS: Query = Query {
    kind: seen::QUERY.kind,
    paths: &[
        "name",
        "config.changeVersion",
        seen::BIOS_UUID,
        seen::POWER,
        seen::CONNECTION,
        seen::HA_PROTECTION,
        seen::CLEAN_POWER_OFF,
    ],
};
/// How many VMs one call reads.
const BATCH: usize = 100;
const EVENT_QUERIES_AT_ONCE: usize = 16;
/// How long the news of a stop waits for the name of the user. If that comes later, it follows.
const FIRST_PATIENCE: Duration = Duration::from_millis(600);
const SECOND_PATIENCE: Duration = Duration::from_secs(3);
const READ_AGAIN_AFTER: Duration = Duration::from_secs(3);
/// A collector that lapses sooner than this is a fault to report, and not an expired login.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);

/// The way to the task that watches, while one runs.
#[derive(Default)]
pub struct Inventory(Mutex<Option<mpsc::UnboundedSender<Request>>>);

enum Request {
    Subscribe(Subscriber),
    Refresh(Ref),
}

/// It hears only of its own pool's VMs, so that the news costs no more with many pools.
#[derive(Clone)]
struct Subscriber {
    pool: PoolKey,
    events: mpsc::Sender<Event>,
}

#[derive(Clone)]
enum Event {
    List(Vec<OwnedVm>),
    Changed(Box<OwnedVm>),
    Left { vm: Box<OwnedVm>, destroyed: bool },
    Failed(String),
}

impl Inventory {
    pub fn refresh(&self, vm: &Ref) {
        if let Some(task) = &*self.0.lock() {
            let _ = task.send(Request::Refresh(vm.clone()));
        }
    }
}

/// Reports one pool's VMs until the watch fails.
pub async fn watch(vcenter: &Arc<Vcenter>, pool: &Pool, report: &Reporter) -> std::result::Result<Infallible, String> {
    // The task ends with its last subscriber, and may have been just about to.
    loop {
        let mut events = subscribe(vcenter, pool);
        while let Some(event) = events.recv().await {
            match event {
                Event::List(vms) => report.list(vms).await,
                Event::Changed(vm) => report.changed(*vm).await,
                Event::Left { vm, destroyed: true } => report.destroyed(&vm.tags, vm.vm.id).await,
                Event::Left { vm, destroyed: false } => report.missing(&vm.tags).await,
                Event::Failed(cause) => return Err(cause),
            }
        }
    }
}

fn subscribe(vcenter: &Arc<Vcenter>, pool: &Pool) -> mpsc::Receiver<Event> {
    let (sender, events) = mpsc::channel(BATCH);
    let subscriber = Subscriber { pool: pool.key.clone(), events: sender };
    let mut task = vcenter.inventory.0.lock();
    if task.as_ref().is_none_or(|task| task.send(Request::Subscribe(subscriber.clone())).is_err()) {
        let (sender, requests) = mpsc::unbounded_channel();
        *task = Some(sender);
        let watcher = Watcher {
            vcenter: vcenter.clone(),
            installation: pool.installation.clone(),
            requests,
            subscribers: vec![subscriber],
            vms: BTreeMap::new(),
            unsettled: BTreeSet::new(),
        };
        tokio::spawn(watcher.run());
    }
    events
}

struct Watcher {
    vcenter: Arc<Vcenter>,
    installation: Name,
    requests: mpsc::UnboundedReceiver<Request>,
    subscribers: Vec<Subscriber>,
    /// The installation's VMs, as they were last reported.
    vms: BTreeMap<Ref, OwnedVm>,
    /// Those to be read again soon, though vCenter may tell of no change.
    unsettled: BTreeSet<Ref>,
}

impl Watcher {
    async fn run(mut self) {
        let vcenter = self.vcenter.clone();
        let failure = loop {
            let collector = match Collector::open(&vcenter.session, &SIGNS).await {
                Ok(collector) => collector,
                Err(error) => break error,
            };
            let opened = Instant::now();
            let outcome = self.follow(&collector).await;
            // Closing takes calls to a vCenter that may be silent, which must delay no news.
            let closer = vcenter.clone();
            tokio::spawn(async move { collector.close(&closer.session).await });
            match outcome {
                Ok(()) => return,
                Err(error) if Collector::has_lapsed(&error) && opened.elapsed() >= SHORTEST_LIFE => {}
                Err(error) => break error,
            }
        };
        self.requests.close();
        while let Ok(request) = self.requests.try_recv() {
            if let Request::Subscribe(subscriber) = request {
                self.subscribers.push(subscriber);
            }
        }
        self.publish(Event::Failed(failure.to_string())).await;
    }

    /// Lists and then follows the VMs, for as long as anyone listens.
    async fn follow(&mut self, collector: &Collector) -> Result<()> {
        let vcenter = self.vcenter.clone();
        let Updates { mut version, objects } = collector.list(&vcenter.session).await?;
        self.vms.retain(|vm, _| objects.contains_key(vm));
        vcenter.address_holders.lock().retain(|vm, _| objects.contains_key(vm));
        let mut announced: BTreeSet<Ref> = objects.keys().cloned().collect();
        self.take_in(objects).await?;
        for subscriber in &self.subscribers {
            self.list_for(subscriber).await;
        }
        let mut again = Instant::now() + READ_AGAIN_AFTER;
        loop {
            // The wait outlives each request, as a collector takes one waiter at a time.
            let mut wait = pin!(collector.wait(&vcenter.session, version));
            let updates = loop {
                tokio::select! {
                    updates = &mut wait => break updates?,
                    Some(request) = self.requests.recv() => self.serve(request).await?,
                    () = sleep_until(again) => {
                        let mut unsettled = std::mem::take(&mut self.unsettled);
                        // The collector says nothing at all of a VM that comes and goes between two of its updates.
                        unsettled.extend(self.vms.keys().filter(|vm| !announced.contains(vm)).cloned());
                        self.report(unsettled.into_iter().map(|vm| (vm, true)).collect()).await?;
                        again = Instant::now() + READ_AGAIN_AFTER;
                    }
                    _ = join_all(self.subscribers.iter().map(|subscriber| subscriber.events.closed())) => return Ok(()),
                }
            };
            version = updates.version;
            for (vm, in_view) in &updates.objects {
                if *in_view {
                    announced.insert(vm.clone())
                } else {
                    announced.remove(vm)
                };
            }
            self.report(updates.objects).await?;
        }
    }

    async fn serve(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Subscribe(subscriber) => {
                self.subscribers.retain(|subscriber| !subscriber.events.is_closed());
                self.list_for(&subscriber).await;
                self.subscribers.push(subscriber);
                Ok(())
            }
            Request::Refresh(vm) => self.report([(vm, true)].into()).await,
        }
    }

    async fn report(&mut self, changed: BTreeMap<Ref, bool>) -> Result<()> {
        for event in self.take_in(changed).await? {
            self.publish(event).await;
        }
        Ok(())
    }

    /// Reads the VMs that have changed, and says what is news.
    async fn take_in(&mut self, changed: BTreeMap<Ref, bool>) -> Result<Vec<Event>> {
        let vcenter = self.vcenter.clone();
        let in_view: Vec<Ref> = changed.iter().filter(|(_, in_view)| **in_view).map(|(vm, _)| vm.clone()).collect();
        let mut present = BTreeMap::new();
        let mut removed: BTreeSet<&Ref> = changed.keys().collect();
        for batch in in_view.chunks(BATCH) {
            let instance = &vcenter.session.login().await?.instance;
            for object in vcenter.session.read_all(batch, &seen::QUERY).await? {
                removed.remove(&object.reference);
                present.extend(self.interpret(instance, &object).map(|vm| (object.reference, vm)));
            }
        }
        vcenter.address_holders.lock().retain(|vm, _| !removed.contains(vm));
        self.name_stoppers(&mut present).await;

        let (mut events, mut left) = (Vec::new(), Vec::new());
        for reference in changed.into_keys() {
            let (before, now) = (self.vms.remove(&reference), present.remove(&reference));
            if let Some(now) = &now {
                vcenter.last_seen.lock().insert(now.vm.id.clone(), reference.clone());
                self.vms.insert(reference.clone(), now.clone());
                events.extend((before.as_ref() != Some(now)).then(|| Event::Changed(Box::new(now.clone()))));
            }
            let is_same = |before: &OwnedVm| now.is_some_and(|now| now.tags == before.tags);
            if let Some(before) = before
                && !is_same(&before)
            {
                left.push((reference, before));
            }
        }
        events.extend(self.departures(left).await);
        Ok(events)
    }

    /// What to report of a VM, if it is the installation's.
    fn interpret(&mut self, instance: &str, object: &Object) -> Option<OwnedVm> {
        let before = self.vms.get(&object.reference);
        let seen = match Seen::new(instance, object) {
            Ok(seen) => seen,
            Err(cause) => {
                let mut owned = before?.clone();
                owned.vm = seen::mark_unreadable(owned.vm, cause);
                return Some(owned);
            }
        };
        let owned = seen.owned();
        match owned.as_ref().and_then(|owned| Holder::new(&owned.vm.site, &owned.tags)) {
            Some(holder) => self.vcenter.address_holders.lock().insert(seen.reference.clone(), holder),
            None => self.vcenter.address_holders.lock().remove(&seen.reference),
        };
        let owned = owned.filter(|owned| owned.tags.installation == self.installation)?;
        // The actors take a VM that shows as the end of its create, and would not repeat one that was cut short.
        if before.is_none() && seen.awaits_create(Timestamp::now()) {
            self.unsettled.insert(seen.reference);
            return None;
        }
        Some(owned)
    }

    async fn name_stoppers(&mut self, vms: &mut BTreeMap<Ref, OwnedVm>) {
        let session = &self.vcenter.session;
        let mut lookups = Vec::new();
        for (reference, OwnedVm { vm, .. }) in vms.iter_mut().filter(|(_, owned)| owned.vm.power == Power::Stopped) {
            let before = self.vms.get(reference).map(|before| &before.vm).filter(|vm| vm.power == Power::Stopped);
            lookups.push(async move {
                let patience = if before.is_some() { SECOND_PATIENCE } else { FIRST_PATIENCE };
                match (stops::find_stop_event(session, reference, patience).await, before) {
                    (Some(stop), _) => stop.apply_to(vm),
                    (None, Some(before)) => Stop::from_previous(before).apply_to(vm),
                    (None, None) => return Some(reference.clone()),
                }
                None
            });
        }
        let unexplained: Vec<_> = stream::iter(lookups).buffer_unordered(EVENT_QUERIES_AT_ONCE).collect().await;
        self.unsettled.extend(unexplained.into_iter().flatten());
    }

    /// Only a destroy task says that a VM was destroyed. One that is unregistered or hidden leaves in the same way.
    async fn departures(&self, left: Vec<(Ref, OwnedVm)>) -> Vec<Event> {
        let mut tasks = match left.is_empty() {
            true => Vec::new(),
            false => self.vcenter.session.recent_tasks().await.unwrap_or_default(),
        };
        tasks.retain(|task| task.operation == "VirtualMachine.destroy" && matches!(task.outcome, Outcome::Succeeded));
        let mut events = Vec::new();
        for (reference, vm) in left {
            let has_destroy_task = tasks.iter().any(|task| task.entity.as_ref() == Some(&reference));
            let destroyed = has_destroy_task && self.was_only_entry(&vm.vm).await;
            if destroyed {
                self.vcenter.last_seen.lock().remove(&vm.vm.id);
            }
            events.push(Event::Left { vm: Box::new(vm), destroyed });
        }
        events
    }

    /// A destroy task on an orphaned or duplicate inventory entry removes only the entry: the guest may run elsewhere.
    async fn was_only_entry(&self, vm: &Vm) -> bool {
        let Some((_, bios_uuid)) = vm.id.split_once('/') else { return false };
        vm.power != Power::Unknown && matches!(self.vcenter.session.find_by_bios_uuid(bios_uuid).await, Ok(None))
    }

    async fn list_for(&self, subscriber: &Subscriber) {
        let own = self.vms.values().filter(|vm| vm.tags.pool == subscriber.pool).cloned().collect();
        let _ = subscriber.events.send(Event::List(own)).await;
    }

    async fn publish(&self, event: Event) {
        for Subscriber { pool, events } in &self.subscribers {
            if !matches!(&event, Event::Changed(vm) | Event::Left { vm, .. } if vm.tags.pool != *pool) {
                let _ = events.send(event.clone()).await;
            }
        }
    }
}
