//! Derives every decision again from the recorded observations, with today's rules, and compares.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};

use herdbook_journal::{Reader, Seq};

use crate::herd::STALL;
use crate::machine::MachineDecision;
use crate::pool::{Pool, PoolDecision, PoolObservation};
use crate::{Event, Fleet, FleetError, HerdEvent, Name, PoolSpec, Record, Stamp, Stream, StreamId, Time};

/// A journal with more records than this is replayed on several threads.
const WORTH_THREADS: Seq = 50_000;
const MAX_THREADS: usize = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replayed {
    /// Of the pools that were replayed, and their machines.
    pub records: u64,
    /// How many recorded decisions were derived again and found the same.
    pub decisions: u64,
    /// The first; what would have followed it is unknown.
    pub difference: Option<Difference>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// The recorded decision; or, if there is none, the record after which one was derived.
    pub record: Seq,
    /// In milliseconds since the Unix epoch.
    pub wall: i64,
    pub at: Time,
    pub stream: StreamId,
    /// With the version of the rules that made it.
    pub recorded: Option<(u16, Decision)>,
    pub derived: Option<Decision>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(untagged)]
pub enum Decision {
    Pool(PoolDecision),
    Machine(MachineDecision),
}

/// Gives another spec in place of each that a pool ever had, `replicas` included.
pub type Supposition<'a> = &'a (dyn Fn(&PoolSpec) -> Result<PoolSpec, String> + Sync);

#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// Which pools to replay, by `NAMESPACE/POOL`.
    pub pools: &'a (dyn Fn(&str) -> bool + Sync),
    /// With one, only creates, restarts and removals are compared: their machine, reason and time.
    pub supposition: Option<Supposition<'a>>,
    /// The present, up to which a supposition's deadlines count.
    pub until: Option<Time>,
    pub progress: &'a (dyn Fn(Seq) + Sync),
}

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("{0}")]
    Supposition(String),
    #[error(transparent)]
    Journal(#[from] FleetError),
}

/// Compares every decision of every pool.
pub fn replay(reader: &Reader) -> Result<Replayed, ReplayError> {
    replay_with(reader, Options { pools: &|_| true, supposition: None, until: None, progress: &|_| () })
}

pub fn replay_with(reader: &Reader, options: Options) -> Result<Replayed, ReplayError> {
    let long = reader.head().seq + 1 - reader.first() > WORTH_THREADS;
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    // Only a single pass can tell which difference comes first, and after how many decisions.
    let agreed = (long && threads > 1).then(|| replay_side_by_side(reader, options, threads)).flatten();
    agreed.map_or_else(|| replay_share(reader, options, (0, 1), &AtomicBool::new(false)), Ok)
}

/// Pools read only their own streams, so each thread takes some. `None` unless all find no difference.
fn replay_side_by_side(reader: &Reader, options: Options, threads: usize) -> Option<Replayed> {
    let give_up = &AtomicBool::new(false);
    let share = |number| {
        let options = if number == 0 { options } else { Options { progress: &|_| (), ..options } };
        let agreed =
            replay_share(reader, options, (number, threads), give_up).ok().filter(|own| own.difference.is_none());
        give_up.fetch_or(agreed.is_none(), Ordering::Relaxed);
        agreed
    };
    std::thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|number| scope.spawn(move || share(number))).collect();
        let mut shares =
            shares.into_iter().map(|share| share.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        shares.try_fold(Replayed::default(), |sum, share| {
            let Replayed { records, decisions, .. } = share?;
            Some(Replayed { records: sum.records + records, decisions: sum.decisions + decisions, difference: None })
        })
    })
}

/// Replays every `shares`-th pool, in the order in which they appear.
fn replay_share(
    reader: &Reader,
    options: Options,
    (share, shares): (usize, usize),
    give_up: &AtomicBool,
) -> Result<Replayed, ReplayError> {
    let mut dealt: HashMap<String, bool> = HashMap::new();
    // Records come in runs of one pool, which spares most of them the look-up.
    let mut last: Option<(String, bool)> = None;
    let mut is_mine = |pool: &str| match &mut last {
        Some((known, mine)) if known == pool => *mine,
        last => {
            let mine = dealt.get(pool).copied().unwrap_or_else(|| {
                let mine = dealt.len() % shares == share && (options.pools)(pool);
                *dealt.entry(pool.to_owned()).or_insert(mine)
            });
            let known = last.get_or_insert_default();
            pool.clone_into(&mut known.0);
            known.1 = mine;
            mine
        }
    };
    let mut fleet = Fleet::at(reader, reader.first().saturating_sub(1))?;
    fleet.pools.retain(|pool, _| is_mine(pool));
    let epoch = reader.head_at(fleet.last.seq).map_err(FleetError::from)?.epoch;
    let mut replay = Replay::new(fleet, epoch, options.supposition)?;
    let mut outcome = Ok(());
    let wanted = |stream: &str| StreamId::split(stream).is_none_or(|(pool, _)| is_mine(pool));
    for record in reader.scan_streams(replay.fleet.last.seq + 1..=Seq::MAX, wanted) {
        let mut record: Record = record.map_err(FleetError::from)?;
        if replay.result.records.is_multiple_of(1 << 14) {
            (options.progress)(record.seq);
            if give_up.load(Ordering::Relaxed) {
                break;
            }
        }
        let pool = StreamId::split(&record.stream).map(|(pool, _)| pool);
        replay.result.records += u64::from(pool.is_some());
        if let (Event::PoolSaw(observation), Some(supposition)) = (&mut record.body, options.supposition)
            && let Some(flock) = pool.and_then(|pool| replay.fleet.pools.get(pool))
        {
            suppose(&flock.pool, observation, supposition)?;
        }
        outcome = replay.step(record);
        if outcome.is_err() {
            break;
        }
    }
    let idle = |until: &Time| options.supposition.is_some() && !replay.stopped && *until - replay.fleet.last.at > STALL;
    if let Some(until) = options.until.filter(idle) {
        outcome = outcome.and_then(|()| replay.pass_time(until));
    }
    Ok(Replayed { difference: outcome.err().map(|difference| *difference), ..replay.result })
}

struct Replay<'a> {
    fleet: Fleet,
    supposition: Option<Supposition<'a>>,
    result: Replayed,
    /// The last record's.
    epoch: u64,
    /// herdbook is down after the last record, which may lie in the middle of a turn.
    stopped: bool,
    /// The streams that have had a record at the present instant.
    stirred: Vec<String>,
    deadlines: BTreeSet<(Time, String)>,
    scheduled: HashMap<String, Time>,
}

impl<'a> Replay<'a> {
    fn new(mut fleet: Fleet, epoch: u64, supposition: Option<Supposition<'a>>) -> Result<Replay<'a>, ReplayError> {
        let mut stirred = Vec::new();
        for flock in fleet.pools.values_mut() {
            let (pool, machines) = (&flock.pool.key, flock.machines.keys().filter(|_| supposition.is_none()));
            let streams = machines.map(|name| StreamId::Machine(pool.clone(), name.clone()));
            stirred.extend(streams.chain([StreamId::Pool(pool.clone())]).map(|stream| stream.to_string()));
            if let Some(supposition) = supposition {
                flock.pool.suppose(fleet.last, supposition)?;
            }
        }
        let (result, deadlines, scheduled) = Default::default();
        Ok(Replay { fleet, supposition, result, epoch, stopped: false, stirred, deadlines, scheduled })
    }

    fn step(&mut self, record: Record) -> Result<(), Box<Difference>> {
        let at = Time(record.at);
        // `journal prune` opens the journal anew. Retention is a step of the running process, whose clocks go on.
        let reopened = std::mem::replace(&mut self.epoch, record.epoch) != record.epoch;
        let pruned_while_down = reopened && matches!(record.body, Event::Herd(HerdEvent::Pruned { .. }));
        match record.body {
            // The turn before may have been cut short, and nothing was decided while herdbook was down.
            Event::Herd(HerdEvent::Started { .. }) => {}
            _ if pruned_while_down => {}
            Event::Herd(HerdEvent::Stopped) if self.supposition.is_none() => {}
            Event::Herd(HerdEvent::Stalled { .. }) if !self.stopped => self.check_settled(self.fleet.last.at)?,
            _ if at > self.fleet.last.at && !self.stopped => self.pass_time(at)?,
            _ => {}
        }
        self.stopped = pruned_while_down || matches!(record.body, Event::Herd(HerdEvent::Stopped));
        let exact = self.supposition.is_none();
        let fold = match &record.body {
            Event::PoolDecided(_) => self.compare(&record)?,
            Event::MachineDecided(_) if exact => self.compare(&record)?,
            Event::MachineSaw(_) | Event::MachineDecided(_) => exact,
            Event::PoolSaw(_) | Event::Herd(_) => true,
        };
        let machine = if fold { self.fleet.fold(&record) } else { None };
        let has_a_step = machine.is_some_and(|machine| machine.decide(Time(i64::MAX)).is_some());
        (self.fleet.last, self.fleet.wall) = (Stamp::of(&record), record.wall);
        let is_pool = matches!(record.body, Event::PoolSaw(_) | Event::PoolDecided(_));
        if (has_a_step || is_pool) && self.stirred.last() != Some(&record.stream) {
            self.stirred.push(record.stream);
        }
        Ok(())
    }

    /// Says whether the record is to be folded.
    fn compare(&mut self, record: &Record) -> Result<bool, Box<Difference>> {
        let (at, what_if) = (Time(record.at), self.supposition.is_some());
        let derived = self.derive(&record.stream, at);
        let same = match (&record.body, &derived) {
            // Waits, the brake and the end of a scale-up are derived afresh, in place of those on record.
            (Event::PoolDecided(recorded), _) if what_if && act(&recorded.decision).is_none() => {
                return Ok(recorded.decision == PoolDecision::Release);
            }
            (Event::PoolDecided(recorded), Some(Decision::Pool(derived))) if what_if => {
                act(&recorded.decision) == act(derived)
            }
            (Event::PoolDecided(recorded), Some(Decision::Pool(derived))) => recorded.decision == *derived,
            (Event::MachineDecided(recorded), Some(Decision::Machine(derived))) => recorded.decision == *derived,
            _ => false,
        };
        if !same {
            let (stream, recorded) = (stream_of(&record.stream), decision_in(&record.body));
            return Err(Box::new(Difference { record: record.seq, wall: record.wall, at, stream, recorded, derived }));
        }
        self.result.decisions += 1;
        // Its zone, template and grounds may differ from those on record.
        if let (Some(_), Some(Decision::Pool(derived))) = (self.supposition, derived)
            && let Some(flock) = StreamId::split(&record.stream).and_then(|(pool, _)| self.fleet.pools.get_mut(pool))
        {
            flock.pool.commit(Stamp::of(record), &derived);
        }
        Ok(self.supposition.is_none())
    }

    /// The next decision of a stream that counts in the comparison.
    fn derive(&mut self, stream: &str, now: Time) -> Option<Decision> {
        let (pool, machine) = StreamId::split(stream)?;
        let flock = self.fleet.pools.get_mut(pool)?;
        if !machine.is_empty() {
            return Some(Decision::Machine(flock.machines.get(machine)?.decide(now)?.decision));
        }
        loop {
            let decision = flock.pool.decide(now)?.decision;
            if self.supposition.is_none() || act(&decision).is_some() {
                return Some(Decision::Pool(decision));
            }
            flock.pool.commit(Stamp { seq: self.fleet.last.seq, at: now }, &decision);
        }
    }

    /// A turn leaves nothing undecided, and the next comes within [`STALL`] of a deadline. So a supposed deadline that
    /// close before a recorded decision cannot be told from the real one.
    fn pass_time(&mut self, until: Time) -> Result<(), Box<Difference>> {
        self.check_settled(self.fleet.last.at)?;
        while let Some(due) = self.deadlines.first().map(|(due, _)| *due).filter(|due| until - *due > STALL) {
            self.check_settled(due)?;
        }
        Ok(())
    }

    fn check_settled(&mut self, now: Time) -> Result<(), Box<Difference>> {
        let mut stirred = std::mem::take(&mut self.stirred);
        while self.deadlines.first().is_some_and(|(due, _)| *due <= now) {
            stirred.extend(self.deadlines.pop_first().map(|(_, stream)| stream));
        }
        stirred.sort_unstable();
        stirred.dedup();
        for stream in stirred.drain(..) {
            if let Some(derived) = self.derive(&stream, now) {
                let (record, wall, stream) = (self.fleet.last.seq, self.fleet.wall_time(now), stream_of(&stream));
                return Err(Box::new(Difference {
                    record,
                    wall,
                    at: now,
                    stream,
                    recorded: None,
                    derived: Some(derived),
                }));
            }
            let due = self.deadline(&stream, now);
            if self.scheduled.get(&stream) == due.as_ref() {
                continue;
            }
            if let Some((stream, old)) = self.scheduled.remove_entry(&stream) {
                self.deadlines.remove(&(old, stream));
            }
            if let Some(due) = due {
                self.scheduled.insert(stream.clone(), due);
                self.deadlines.insert((due, stream));
            }
        }
        self.stirred = stirred;
        Ok(())
    }

    fn deadline(&self, stream: &str, now: Time) -> Option<Time> {
        let (pool, machine) = StreamId::split(stream)?;
        let flock = self.fleet.pools.get(pool)?;
        if machine.is_empty() { flock.pool.deadline(now) } else { flock.machines.get(machine)?.deadline(now) }
    }
}

fn decision_in(event: &Event) -> Option<(u16, Decision)> {
    match event {
        Event::PoolDecided(decided) => Some((decided.rules, Decision::Pool(decided.decision.clone()))),
        Event::MachineDecided(decided) => Some((decided.rules, Decision::Machine(decided.decision.clone()))),
        _ => None,
    }
}

fn stream_of(stream: &str) -> StreamId {
    StreamId::parse(stream).unwrap_or(StreamId::Herd)
}

/// A create, restart, removal or cancelled removal: its kind, machine and reason.
pub fn act(decision: &PoolDecision) -> Option<(&'static str, &Name, &'static str)> {
    match decision {
        PoolDecision::Create(create) => Some(("create", &create.grant.identity.name, create.grant.reason.name())),
        PoolDecision::Restart { machine, how: crate::Restart::PowerOn, .. } => Some(("restart", machine, "PowerOn")),
        PoolDecision::Restart { machine, how: crate::Restart::Reset, .. } => Some(("restart", machine, "Reset")),
        PoolDecision::Remove(remove) => Some(("remove", &remove.machine, remove.reason.name())),
        PoolDecision::CancelRemoval { machine, .. } => Some(("keep", machine, "RemovalCancelled")),
        _ => None,
    }
}

fn suppose(pool: &Pool, observation: &mut PoolObservation, supposition: Supposition) -> Result<(), ReplayError> {
    let other = |spec: &PoolSpec| supposition(spec).map_err(ReplayError::Supposition);
    match observation {
        PoolObservation::Spec(seen) => seen.spec = PoolSpec { replicas: None, ..other(&seen.spec)? },
        PoolObservation::Replicas { to, .. } => *to = other(&PoolSpec { replicas: *to, ..pool.spec.clone() })?.replicas,
        _ => {}
    }
    Ok(())
}

impl Pool {
    /// Applies a supposition to a pool that comes from a checkpoint.
    fn suppose(&mut self, stamp: Stamp, supposition: Supposition) -> Result<(), ReplayError> {
        let edit = crate::Edit { uid: self.uid.clone(), ..Default::default() };
        let seen =
            crate::pool::SpecSeen { spec: self.spec.clone(), blueprint: self.blueprint.clone(), edit: edit.clone() };
        let count = PoolObservation::Replicas { from: self.count.written(), to: self.count.field, edit };
        for mut observation in [PoolObservation::Spec(Box::new(seen)), count] {
            suppose(self, &mut observation, supposition)?;
            if self.is_news(&observation, stamp.at) {
                self.observe(stamp, &observation);
            }
        }
        Ok(())
    }
}
