//! The running actors, and the loop that carries their mail.
//!
//! Work goes in turns, each at one instant of journal time: all that has arrived is heard, then pools decide, then
//! machines do, until none has more to say. Calls and views leave once the records before them are durable. No actor
//! ever has more than one message waiting, so back-pressure is all at the [`crate::Inbox`].

mod actor;
mod adoption;
mod calls;
mod clock;
mod gate;
mod hearing;
mod node_facts;
mod nodes;
mod outbox;
mod pace;
mod pen;
pub(crate) mod recording;
mod routing;
mod settling;
mod whereabouts;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use herdbook_journal::{Error, Journal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

pub use actor::{MachineActor, PoolActor};

use self::actor::Scribe;
use self::calls::{Caller, Reply};
use self::clock::Clock;
use self::gate::Servers;
use self::nodes::NodeBook;
use self::outbox::Outbox;
use self::pace::Pace;
use self::pen::Pen;
use crate::{Card, Cluster, ClusterId, Fleet, FleetError, HerdEvent, Mail, Name, PoolKey, Provider, Span, Time};

/// A deadline that is met later than this is a stall of the process, and is put on record.
pub(crate) const STALL: Span = Span::seconds(2);

/// See [`HerdEvent::Heartbeat`].
const HEARTBEAT_INTERVAL: Span = Span::minutes(1);

/// Everything that the actors need from outside.
pub struct Setup {
    pub installation: Name,
    pub journal: Journal,
    /// Why records may be missing from the end of the journal, if opening it found that they may.
    pub gap: Option<String>,
    pub provider: Arc<dyn Provider>,
    pub cluster: Arc<dyn Cluster>,
    pub mail: Mail,
    /// The wall clock, in milliseconds since the Unix epoch.
    pub wall_clock: Box<dyn Fn() -> i64>,
    /// Random numbers, from which machines get their names.
    pub random: Box<dyn FnMut() -> u32>,
    /// How far apart turns are while news pours in. No deadline waits for it.
    pub pace: Duration,
}

/// Recovers from the journal, and runs the actors until the journal fails or every [`crate::Inbox`] is dropped.
///
/// It must run inside an actix System. Dropping it stops the actors and their calls. A panic in one of them is passed
/// on, as only recovery from the journal is sure to give a sound state.
pub async fn run(setup: Setup) -> Result<(), FleetError> {
    // As a task beside the actors, a message to one of them costs no trip through the runtime's driver.
    let mut task = JoinSet::new();
    task.spawn_local(serve(setup));
    task.join_next().await.and_then(outbox::pass_on_panic).unwrap_or(Ok(()))
}

struct Herd {
    pens: BTreeMap<PoolKey, Pen>,
    yard: Yard,
}

/// What the pools share.
struct Yard {
    scribe: Rc<Scribe>,
    caller: Rc<Caller>,
    outbox: Outbox,
    servers: Servers,
    random: Box<dyn FnMut() -> u32>,
    /// The view of HerdPools and HerdMachines.
    management: Sight,
    /// Overrides `management` for the pools of these namespaces.
    failed_namespaces: BTreeMap<Name, Sight>,
    cards: BTreeMap<PoolKey, HashMap<Name, Card>>,
    clusters: BTreeMap<ClusterId, NodeBook>,
    /// Of a pool, or of one of its machines.
    deadlines: BTreeSet<(Time, PoolKey, Option<Name>)>,
    /// The pools that have heard something in this turn.
    stirred: BTreeSet<PoolKey>,
}

/// Whether a list of the outside is being kept up to date.
#[derive(Clone, Debug, Default, PartialEq)]
enum Sight {
    #[default]
    Awaited,
    Open,
    Lost(String),
}

async fn serve(setup: Setup) -> Result<(), FleetError> {
    let Setup { installation, journal, gap, provider, cluster, mut mail, wall_clock, random, pace } = setup;
    let fleet = Fleet::at(&journal.writer_view(), journal.head().seq)?;
    let scribe = Rc::new(Scribe::new(journal.clone(), Clock::resume(&journal.head(), wall_clock)));
    let (sender, mut replies) = mpsc::unbounded_channel();
    let caller = Rc::new(Caller { installation, provider, cluster, scribe: scribe.clone(), replies: sender });
    let yard = Yard {
        scribe: scribe.clone(),
        outbox: Outbox::new(journal.clone(), caller.cluster.clone()),
        caller,
        servers: Servers::default(),
        random,
        management: Sight::Awaited,
        failed_namespaces: BTreeMap::new(),
        cards: BTreeMap::new(),
        clusters: BTreeMap::new(),
        deadlines: BTreeSet::new(),
        stirred: BTreeSet::new(),
    };
    let mut herd = Herd { pens: BTreeMap::new(), yard };
    herd.recover(fleet, gap).await?;
    herd.settle().await?;

    let mut pace = Pace::new(pace);
    loop {
        let deadline = herd.yard.deadlines.first().map(|(due, ..)| *due);
        let (mut answered, mut heard): (Vec<Reply>, _) = (Vec::new(), Vec::new());
        let heartbeat = deadline.map(|_| Time(journal.head().at) + HEARTBEAT_INTERVAL);
        let (mut wake, mut listening) = (deadline.min(heartbeat), true);
        loop {
            tokio::select! {
                biased;
                error = journal.failed() => return Err(error.into()),
                sent = herd.yard.outbox.send_durable() => { sent?; continue }
                reply = replies.recv(), if listening => answered.extend(reply),
                news = mail.0.recv(), if listening => match news {
                    Some(news) => heard.push(news),
                    None => return Ok(()),
                },
                () = scribe.clock.sleep_until(wake) => break,
            }
            let wait = pace.book(Instant::now());
            if wait.is_zero() {
                break;
            }
            (wake, listening) = (wake.into_iter().chain([scribe.clock.running() + wait.into()]).min(), false);
        }
        // Lets all else of this instant arrive, so that it is heard before anything is decided.
        tokio::task::yield_now().await;
        answered.extend(std::iter::from_fn(|| replies.try_recv().ok()));
        heard.extend(std::iter::from_fn(|| mail.0.try_recv().ok()));

        herd.begin_turn(deadline)?;
        for reply in answered {
            herd.route_reply(reply).await?;
        }
        for news in heard.into_iter().flatten() {
            herd.route(news).await?;
        }
        // A turn that has a record of its own needs no heartbeat.
        herd.settle().await?;
        if heartbeat.is_some() && scribe.clock.now() >= Time(journal.head().at) + HEARTBEAT_INTERVAL {
            scribe.note(HerdEvent::Heartbeat)?;
        }
    }
}

impl Herd {
    async fn recover(&mut self, fleet: Fleet, gap: Option<String>) -> Result<(), Error> {
        let (version, installation) = (env!("CARGO_PKG_VERSION").to_owned(), self.yard.caller.installation.clone());
        self.yard.scribe.note(HerdEvent::Started { version, installation })?;
        if let Some(cause) = &gap {
            self.yard.scribe.note(HerdEvent::Gap { cause: cause.clone() })?;
        }
        for flock in fleet.pools.into_values() {
            let pen = Pen::recover(flock, fleet.last_active, gap.is_some(), &mut self.yard).await?;
            self.yard.stirred.insert(pen.key.clone());
            self.pens.insert(pen.key.clone(), pen);
        }
        Ok(())
    }

    fn begin_turn(&mut self, deadline: Option<Time>) -> Result<(), Error> {
        let now = self.yard.scribe.begin_turn(deadline)?;
        for (_, pool, machine) in self.yard.deadlines.iter().take_while(|(due, ..)| *due <= now) {
            if let Some(pen) = self.pens.get_mut(pool) {
                machine.iter().for_each(|name| pen.stir(name));
                self.yard.stirred.insert(pool.clone());
            }
        }
        Ok(())
    }
}

impl Yard {
    fn now(&self) -> Time {
        self.scribe.clock.now()
    }

    /// Moves the deadline of a pool or machine, which is remembered in `slot`.
    fn reschedule(&mut self, pool: &PoolKey, machine: Option<&Name>, slot: &mut Option<Time>, due: Option<Time>) {
        if *slot == due {
            return;
        }
        if let Some(old) = std::mem::replace(slot, due) {
            self.deadlines.remove(&(old, pool.clone(), machine.cloned()));
        }
        self.deadlines.extend(due.map(|due| (due, pool.clone(), machine.cloned())));
    }

    fn card(&self, pool: &PoolKey, machine: &str) -> Option<&Card> {
        self.cards.get(pool)?.get(machine)
    }
}
