//! The herd of `record`: the same actors, told what other controllers do.
//!
//! It is given no provider and no cluster, so nothing that it decides can become a call.

mod hearing;
mod machines;
mod mirror;
mod pools;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use herdbook_journal::{Error, Journal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::mirror::Mirror;
use self::pools::Paddock;
use super::actor::Scribe;
use super::clock::Clock;
use super::outbox::pass_on_panic;
use crate::recorded::{EventObject, How, INSTALLATION, Id, Report, Source};
use crate::{Fleet, FleetError, HerdEvent, Name, PoolKey, Span, Time};

/// How long an object waits for the one that it refers to, which comes by another watch.
const PATIENCE: Span = Span::seconds(1);

/// Everything that recording needs from outside.
pub struct Recording {
    pub journal: Journal,
    /// Why records may be missing from the end of the journal, if opening it found that they may.
    pub gap: Option<String>,
    /// The first batch must have the first report of every kind.
    pub reports: mpsc::Receiver<Vec<Report>>,
    /// How long a surplus or a mark may last before it is a finding.
    pub grace: Span,
    /// The wall clock, in milliseconds since the Unix epoch.
    pub wall_clock: Box<dyn Fn() -> i64>,
}

/// Recovers from the journal, and records until it fails or the reports end. It must run inside an actix System.
pub async fn record(recording: Recording) -> Result<(), FleetError> {
    let mut task = JoinSet::new();
    task.spawn_local(serve(recording));
    task.join_next().await.and_then(pass_on_panic).unwrap_or(Ok(()))
}

struct Recorder {
    scribe: Rc<Scribe>,
    grace: Span,
    /// The wall time at which it had its first view; unset until then.
    watching_since: Option<i64>,
    sources: BTreeMap<Source, View>,
    mirror: Mirror,
    paddocks: BTreeMap<PoolKey, Paddock>,
    /// The pool of each group, and the pool and name of each machine.
    groups: BTreeMap<Id, PoolKey>,
    machines: BTreeMap<Id, (PoolKey, Name)>,
    /// The pool of each Node that has no machine.
    strays: BTreeMap<Name, PoolKey>,
    /// What has changed since the actors were last told.
    changed_groups: BTreeSet<Id>,
    changed_machines: BTreeMap<Id, How>,
    /// What waits for another object, and until when.
    homeless: BTreeMap<Id, Time>,
    events: Vec<(Time, Id, EventObject)>,
    /// Listed Events from before this wall time are on record already.
    events_from: i64,
    /// The pools that must decide.
    stirred: BTreeSet<PoolKey>,
}

/// Whether a kind is in view.
#[derive(Clone, PartialEq)]
enum View {
    Open,
    Absent,
    Lost { cause: String, since: Time, was_open: bool },
}

async fn serve(Recording { journal, gap, mut reports, grace, wall_clock }: Recording) -> Result<(), FleetError> {
    let head = journal.head();
    let fleet = Fleet::at(&journal.writer_view(), head.seq)?;
    let scribe = Rc::new(Scribe::new(journal.clone(), Clock::resume(&head, wall_clock)));
    let version = env!("CARGO_PKG_VERSION").to_owned();
    scribe.note(HerdEvent::Started { version, installation: INSTALLATION.into() })?;
    let down = (head.seq > 0).then(|| {
        format!("the recorder was down, for some or all of the time since {}", scribe.clock.show(Time(head.at)))
    });
    for cause in gap.into_iter().chain(down) {
        scribe.note(HerdEvent::Gap { cause })?;
    }
    let mut recorder = Recorder::new(scribe.clone(), grace, head.wall);
    for flock in fleet.pools.into_values() {
        recorder.recover(flock).await?;
    }
    loop {
        recorder.settle().await?;
        let deadline = recorder.deadline();
        let first = tokio::select! {
            biased;
            error = journal.failed() => return Err(error.into()),
            batch = reports.recv() => match batch {
                Some(batch) => Some(batch),
                None => return Ok(()),
            },
            () = scribe.clock.sleep_until(deadline) => None,
        };
        recorder.begin_turn(deadline)?;
        let waiting = reports.len();
        for batch in first.into_iter().chain(std::iter::from_fn(|| reports.try_recv().ok()).take(waiting)) {
            recorder.hear(batch).await?;
        }
    }
}

impl Recorder {
    fn new(scribe: Rc<Scribe>, grace: Span, events_from: i64) -> Recorder {
        let (sources, mirror, paddocks, groups, machines, strays) = Default::default();
        let (watching_since, changed_groups, changed_machines, homeless, events, stirred) = Default::default();
        Recorder {
            scribe,
            grace,
            watching_since,
            sources,
            mirror,
            paddocks,
            groups,
            machines,
            strays,
            changed_groups,
            changed_machines,
            homeless,
            events,
            events_from,
            stirred,
        }
    }

    fn now(&self) -> Time {
        self.scribe.clock.now()
    }

    fn deadline(&self) -> Option<Time> {
        let waiting = self.homeless.values().copied().chain(self.events.iter().map(|(until, ..)| *until));
        self.paddocks.values().filter_map(|paddock| paddock.deadline).chain(waiting).min()
    }

    fn begin_turn(&mut self, deadline: Option<Time>) -> Result<(), Error> {
        let now = self.scribe.begin_turn(deadline)?;
        let due = self.paddocks.iter().filter(|(_, paddock)| paddock.deadline.is_some_and(|due| due <= now));
        self.stirred.extend(due.map(|(key, _)| key.clone()));
        Ok(())
    }

    /// Tells the actors what has changed, and lets pools decide, until none has more to say.
    async fn settle(&mut self) -> Result<(), Error> {
        for id in self.homeless.keys() {
            self.changed_machines.entry(id.clone()).or_default();
        }
        loop {
            self.tell_changes().await?;
            if self.stirred.is_empty() {
                return Ok(());
            }
            for key in std::mem::take(&mut self.stirred) {
                self.decide(&key).await?;
            }
        }
    }

    async fn tell_changes(&mut self) -> Result<(), Error> {
        while let Some(id) = self.changed_groups.pop_first() {
            self.tell_group(&id).await?;
        }
        while let Some((id, how)) = self.changed_machines.pop_first() {
            self.tell_machine(&id, how).await?;
        }
        self.tell_events().await
    }
}
