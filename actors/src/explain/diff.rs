//! What changed between two moments.

use std::collections::{BTreeMap, BTreeSet};

use herdbook_journal::Seq;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::context::spec_changes;
use super::line::{flag_changes, node_health};
use super::state::{Viewer, names_pool};
use super::{Horizon, Inquiry, Moment, Pools, Query, QueryError, When, bad_cursor, page_size, read_cursor, timestamp};
use crate::machine::{End, Machine, MachineDecision, MachineObservation};
use crate::{Event, Flags, Flock, Name, Phase, PoolKey, StreamId};

/// Asks how the pools differ, and for a page of the machines that do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Diff {
    pub from: When,
    /// Unset means now.
    pub to: Option<When>,
    /// `POOL` or `NAMESPACE/POOL`.
    pub pool: Option<String>,
    pub limit: Option<usize>,
    /// The `next` of the page before, which also fixes the moments.
    pub after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiffAnswer {
    pub from: Point,
    pub to: Point,
    pub pools: Vec<PoolChange>,
    pub machines: Vec<MachineChange>,
    pub next: Option<String>,
    pub journal: Horizon,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub time: Timestamp,
    pub record: Seq,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolChange {
    pub namespace: Name,
    pub name: Name,
    pub changes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MachineChange {
    pub name: Name,
    pub namespace: Name,
    pub pool: Name,
    /// Its phase at each moment. Both are unset for one that came and went between them.
    pub before: Option<Phase>,
    pub after: Option<Phase>,
    /// The reasons of the decisions between the moments.
    pub created: Option<String>,
    pub removed: Option<String>,
    pub changes: Vec<String>,
}

impl Query for Diff {
    const NAME: &'static str = "diff";
    type Answer = DiffAnswer;

    fn answer(&self, inquiry: &Inquiry) -> Result<DiffAnswer, QueryError> {
        let size = page_size(self.limit, super::MAX_PAGE)?;
        let (from, to, after) = self.moments(inquiry)?;
        let (before, later) = (inquiry.pools(from.seq)?, inquiry.pools(to.seq)?);
        let named = |key: &str| self.pool.as_ref().is_none_or(|name| names_pool(name, key));
        let keys: BTreeSet<&str> =
            before.iter().chain(later.iter()).map(|(key, _)| key).filter(|key| named(key)).collect();
        let (mut touched, more) = touched(inquiry, (from.seq, to.seq), &named, after, size)?;
        if let Some(name) = self.pool.as_ref().filter(|_| keys.is_empty() && touched.is_empty()) {
            return Err(QueryError::NotFound(format!("no pool {name:?} at either time")));
        }
        let pools = keys.into_iter().filter_map(|key| {
            let changes = pool_changes(inquiry, (before.get(key), from), (later.get(key), to));
            let PoolKey { namespace, name } = PoolKey::parse(key)?;
            (!changes.is_empty()).then_some(PoolChange { namespace, name, changes })
        });
        let last = touched.keys().next_back().filter(|_| more);
        let next = last.map(|stream| format!("{}:{}:{}:{} {stream}", from.seq, from.wall, to.seq, to.wall));
        touched.retain(|stream, change| change.compare(stream, &before, &later));
        let point = |moment: Moment| Point { time: timestamp(moment.wall), record: moment.seq };
        Ok(DiffAnswer {
            from: point(from),
            to: point(to),
            pools: pools.collect(),
            machines: touched.into_values().collect(),
            next,
            journal: inquiry.horizon()?,
        })
    }
}

impl Diff {
    /// With the stream that ended the page before.
    fn moments(&self, inquiry: &Inquiry) -> Result<(Moment, Moment, &str), QueryError> {
        if let Some(cursor) = &self.after {
            let (moments, stream) = cursor.split_once(' ').ok_or_else(|| bad_cursor(cursor))?;
            let [from, from_wall, to, to_wall] = read_cursor::<i64, 4>(moments)?;
            let moment = |seq: i64, wall| inquiry.moment_at(seq.unsigned_abs(), wall);
            return Ok((moment(from, from_wall)?, moment(to, to_wall)?, stream));
        }
        let (from, to) = (inquiry.moment(Some(&self.from))?, inquiry.moment(self.to.as_ref())?);
        if from.seq > to.seq {
            return Err(QueryError::BadInput(format!("give the earlier time first; {} is the later", self.from)));
        }
        Ok((from, to, ""))
    }
}

/// The first `size` machines after a stream that have records in the period, and whether there are more.
fn touched(
    inquiry: &Inquiry,
    (from, to): (Seq, Seq),
    named: &dyn Fn(&str) -> bool,
    after: &str,
    size: usize,
) -> Result<(BTreeMap<String, MachineChange>, bool), QueryError> {
    let (mut machines, mut beyond) = (BTreeMap::<String, MachineChange>::new(), None::<String>);
    for record in inquiry.scan(from + 1, to) {
        let record = record?;
        let wanted = StreamId::split(&record.stream).is_some_and(|(pool, name)| !name.is_empty() && named(pool));
        if !wanted || *record.stream <= *after || beyond.as_ref().is_some_and(|beyond| record.stream >= *beyond) {
            continue;
        }
        let change = machines.entry(record.stream).or_default();
        match record.body {
            Event::MachineSaw(MachineObservation::Granted(grant)) => change.created = Some(grant.reason.to_string()),
            Event::MachineSaw(MachineObservation::Found(_)) => change.created = Some("Adopted".to_owned()),
            Event::MachineSaw(MachineObservation::RemovalOrdered { reason, .. }) => {
                change.removed = Some(reason.to_string());
            }
            Event::MachineSaw(MachineObservation::RemovalCancelled { .. }) => change.removed = None,
            Event::MachineSaw(MachineObservation::RestartOrdered { how, .. }) if change.changes.is_empty() => {
                change.changes.push(format!("{how} by herdbook"));
            }
            // It never had a VM, and so did not come and go.
            Event::MachineDecided(step) if matches!(&step.decision, MachineDecision::Finish(end) if *end != End::Gone) =>
            {
                (change.created, change.removed) = (None, None);
            }
            _ => {}
        }
        if machines.len() > size {
            beyond = machines.pop_last().map(|(stream, _)| stream);
        }
    }
    Ok((machines, beyond.is_some()))
}

impl MachineChange {
    /// Fills in how the machine differs, and says whether it does.
    fn compare(&mut self, stream: &str, before: &Pools, after: &Pools) -> bool {
        let Some(StreamId::Machine(key, name)) = StreamId::parse(stream) else { return false };
        let pool = key.to_string();
        let [before, after] = [before, after].map(|pools| pools.get(&pool).and_then(|flock| flock.machines.get(&name)));
        (self.name, self.namespace, self.pool) = (name, key.namespace, key.name);
        (self.before, self.after) = (before.map(Machine::phase), after.map(Machine::phase));
        if let Some((before, after)) = before.zip(after) {
            let power = |machine: &Machine| match machine.vm.as_ref().filter(|_| machine.gone.is_none()) {
                Some(vm) => format!("{:?}", vm.power),
                None => "none".to_owned(),
            };
            let node = |machine: &Machine| machine.node.as_ref().map_or("none".to_owned(), node_health);
            self.changes.extend(arrow("VM", power(before), power(after)));
            self.changes.extend(arrow("Node", node(before), node(after)));
            self.changes.extend(flag_changes(&flags(before), &flags(after)));
        }
        self.before != self.after || self.created.is_some() || self.removed.is_some() || !self.changes.is_empty()
    }
}

fn flags(machine: &Machine) -> Flags {
    let [mark, keep, abandon] =
        [machine.mark(), machine.flag(|flags| &flags.keep), machine.flag(|flags| &flags.abandon)]
            .map(|annotation| annotation.cloned().map(Box::new));
    Flags { mark, keep, abandon }
}

fn arrow<T: PartialEq + std::fmt::Display>(what: &str, before: T, after: T) -> Option<String> {
    (before != after).then(|| format!("{what} {before} → {after}"))
}

fn pool_changes(inquiry: &Inquiry, before: (Option<&Flock>, Moment), after: (Option<&Flock>, Moment)) -> Vec<String> {
    let [old, new] = [before, after].map(|(flock, moment)| Some(Viewer { inquiry, moment }.pool(&flock?.pool)));
    let (Some((old, before)), Some((new, after))) = (old.zip(before.0), new.as_ref().zip(after.0)) else {
        let first_seen = |new: super::PoolState| format!("first seen; {} of {} ready", new.ready, new.desired);
        return vec![new.map_or("gone".to_owned(), first_seen)];
    };
    let writer = crate::writer_name(&new.written_by);
    let desired =
        arrow("replicas", old.desired, new.desired).map(|change| format!("{change}, last written by {writer}"));
    let counts = [
        desired,
        arrow("live", old.live, new.live),
        arrow("ready", old.ready, new.ready),
        arrow("updated", old.updated, new.updated),
        arrow("unhealthy", old.unhealthy, new.unhealthy),
        arrow("status", &old.status, &new.status),
    ];
    let spec = spec_changes((&before.pool.spec, &before.pool.blueprint), (&after.pool.spec, &after.pool.blueprint));
    let ended = old.waiting.iter().filter(|wait| new.waiting.iter().all(|now| now.reason != wait.reason));
    let begun = new.waiting.iter().filter(|wait| old.waiting.iter().all(|then| then.text != wait.text));
    let ended = ended.map(|wait| format!("no longer waiting ({})", wait.reason));
    let begun = begun.map(|wait| format!("now waiting ({}): {}", wait.reason, wait.text));
    counts.into_iter().flatten().chain(spec).chain(ended).chain(begun).collect()
}
