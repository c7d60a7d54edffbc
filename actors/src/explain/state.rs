//! The pools and machines as herdbook saw them at one moment.

use std::collections::BTreeMap;
use std::ops::Bound;

use herdbook_journal::Seq;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Horizon, Inquiry, Moment, Query, QueryError, When, page_size, timestamp};
use crate::machine::{DrainEnd, Machine};
use crate::pool::{Member, Pool, Wait};
use crate::{Flock, Name, Obstacle, Phase, Power, Stamp, Status, Time};

/// Asks for the pools, and a page of their machines.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct State {
    /// Unset means now.
    pub at: Option<When>,
    /// `POOL` or `NAMESPACE/POOL`.
    pub pool: Option<String>,
    /// Leaves out the machines that are ready and not marked.
    pub troubled: bool,
    pub limit: Option<usize>,
    /// The `next` of the page before, which also fixes the moment.
    pub after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateAnswer {
    pub time: Timestamp,
    /// The last record by then.
    pub record: Seq,
    pub pools: Vec<PoolState>,
    pub machines: Vec<MachineState>,
    pub next: Option<String>,
    pub journal: Horizon,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolState {
    pub namespace: Name,
    pub name: Name,
    pub provider: Name,
    pub desired: usize,
    /// The field manager that last changed the count.
    pub written_by: Option<String>,
    pub live: usize,
    pub ready: usize,
    pub updated: usize,
    pub unhealthy: usize,
    pub leaving: usize,
    /// `Ready`, `Reconciling`, `Stalled`, `Paused` or `Deleting`.
    pub status: String,
    pub conditions: Vec<PoolCondition>,
    pub waiting: Vec<Waiting>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolCondition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: bool,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineState {
    pub name: Name,
    pub namespace: Name,
    pub pool: Name,
    pub zone: Option<Name>,
    pub phase: Phase,
    pub created: Timestamp,
    /// Why it came, and why it is leaving.
    pub reason: Option<String>,
    pub leaving: Option<String>,
    pub node: Option<Name>,
    pub node_ready: Option<Status>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<Name>,
    pub power: Option<Power>,
    pub kind: Option<Name>,
    pub old: bool,
    pub marked: bool,
    pub kept: bool,
    pub message: Option<String>,
    pub waiting: Vec<Waiting>,
}

/// What a pool or a machine waits for, and what would end the wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub namespace: Name,
    pub pool: Name,
    /// Unset for a wait of the pool.
    pub machine: Option<Name>,
    pub reason: String,
    pub since: Timestamp,
    /// When its clock runs out, if it has one.
    pub until: Option<Timestamp>,
    pub text: String,
}

impl Query for State {
    const NAME: &'static str = "state";
    type Answer = StateAnswer;

    fn answer(&self, inquiry: &Inquiry) -> Result<StateAnswer, QueryError> {
        let size = page_size(self.limit, 1000)?;
        let (moment, after) = match &self.after {
            Some(cursor) => resume(inquiry, cursor)?,
            None => (inquiry.moment(self.at.as_ref())?, Default::default()),
        };
        let all = inquiry.pools(moment.seq)?;
        let named = |key: &str| self.pool.as_ref().is_none_or(|name| names_pool(name, key));
        let pools: BTreeMap<&str, &Flock> = all.iter().filter(|(key, _)| named(key)).collect();
        if let Some(name) = self.pool.as_ref().filter(|_| pools.is_empty()) {
            let known: Vec<&str> = all.iter().map(|(key, _)| key).take(10).collect();
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            return Err(QueryError::NotFound(format!("no pool {name:?} at that time; the pools are: {known}")));
        }
        let viewer = Viewer { inquiry, moment };
        let machines = pools.range(after.0..).flat_map(|(key, flock)| {
            let from = if *key == after.0 { Bound::Excluded(after.1) } else { Bound::Unbounded };
            let members = flock.pool.members.range::<str, _>((from, Bound::Unbounded));
            members.map(|(_, member)| viewer.machine(flock, member))
        });
        let wanted = |machine: &MachineState| !self.troubled || machine.phase != Phase::Ready || machine.marked;
        let mut machines: Vec<MachineState> = machines.filter(wanted).take(size + 1).collect();
        let more = machines.drain(size.min(machines.len())..).count() > 0;
        let cursor = |last: &MachineState| {
            format!("{}:{}:{}/{}/{}", moment.seq, moment.wall, last.namespace, last.pool, last.name)
        };
        let mut journal = inquiry.horizon()?;
        journal.notes.extend(inquiry.doubt_about(moment)?);
        Ok(StateAnswer {
            time: timestamp(moment.wall),
            record: moment.seq,
            pools: pools.values().map(|flock| viewer.pool(&flock.pool)).collect(),
            next: machines.last().filter(|_| more).map(cursor),
            machines,
            journal,
        })
    }
}

/// Whether `POOL` or `NAMESPACE/POOL`, as typed, means the pool with this key.
pub(super) fn names_pool(name: &str, key: &str) -> bool {
    key.eq_ignore_ascii_case(name) || key.split_once('/').is_some_and(|(_, pool)| pool.eq_ignore_ascii_case(name))
}

/// The moment of the first page, and the pool and machine that ended the last.
fn resume<'a>(inquiry: &Inquiry, cursor: &'a str) -> Result<(Moment, (&'a str, &'a str)), QueryError> {
    let mut parts = cursor.splitn(3, ':');
    let mut parse =
        || Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.rsplit_once('/')?));
    let (seq, wall, after) = parse().ok_or_else(|| super::bad_cursor(cursor))?;
    Ok((inquiry.moment_at(seq, wall)?, after))
}

/// Words the state at one moment.
#[derive(Clone, Copy)]
pub(super) struct Viewer<'a> {
    pub inquiry: &'a Inquiry<'a>,
    pub moment: Moment,
}

impl Viewer<'_> {
    pub fn pool(&self, pool: &Pool) -> PoolState {
        let view = pool.view(0, self.moment.at, &self.inquiry.clock(self.moment));
        let progress = view.conditions.iter().find(|condition| condition.status).map(|condition| condition.kind);
        let status = match progress {
            _ if pool.deleting.is_some() => "Deleting",
            _ if pool.is_paused() => "Paused",
            progress => progress.unwrap_or_default(),
        };
        let conditions = view.conditions.into_iter().map(|condition| PoolCondition {
            kind: condition.kind.to_owned(),
            status: condition.status,
            reason: condition.reason.to_owned(),
            message: condition.message,
        });
        PoolState {
            namespace: pool.key.namespace.clone(),
            name: pool.key.name.clone(),
            provider: pool.blueprint.provider.clone(),
            desired: view.desired,
            written_by: pool.count.writer.as_ref().and_then(|writer| writer.manager.clone()),
            live: view.live,
            ready: view.ready,
            updated: view.updated,
            unhealthy: view.unhealthy,
            leaving: pool.members.len().saturating_sub(view.staying),
            status: status.to_owned(),
            conditions: conditions.collect(),
            waiting: pool.waits.values().map(|(since, wait)| self.waiting(pool, None, since.at, wait)).collect(),
        }
    }

    pub fn machine(&self, flock: &Flock, member: &Member) -> MachineState {
        let (pool, name) = (&flock.pool, &member.identity.name);
        // Between a grant and the machine's first record.
        let unborn = Machine::default();
        let machine = flock.machines.get(name).unwrap_or(&unborn);
        let vm = machine.vm.as_ref();
        MachineState {
            name: name.clone(),
            namespace: pool.key.namespace.clone(),
            pool: pool.key.name.clone(),
            zone: member.identity.zone.clone(),
            phase: machine.phase(),
            created: machine.vm_created.map_or_else(|| self.moment.wall_time(member.born.at), timestamp),
            reason: machine.reason.or(member.grant.as_ref().map(|grant| grant.reason)).map(|why| why.to_string()),
            leaving: member.leaving.map(|(reason, _)| reason.to_string()),
            node: machine.node.as_ref().map(|node| node.name.clone()),
            node_ready: machine.node.as_ref().map(|node| node.ready),
            provider_id: machine.provider_id.clone(),
            power: vm.filter(|_| machine.gone.is_none()).map(|vm| vm.power),
            kind: vm.and_then(|vm| vm.kind.clone()),
            old: pool.is_outdated(member),
            marked: member.standing.marked.is_some(),
            kept: member.standing.kept,
            message: machine.message(),
            waiting: self.waits(pool, member, machine),
        }
    }

    fn waits(&self, pool: &Pool, member: &Member, machine: &Machine) -> Vec<Waiting> {
        let name = Some(&member.identity.name);
        let ordered = machine.removal.as_ref().map(|removal| removal.ordered);
        let word = |wait: &Wait| {
            let shared = pool.waits.get(&wait.reason()).map(|(since, _)| *since);
            let since = match wait {
                Wait::Unhealthy { since, .. } => Some(Stamp { at: *since, seq: 0 }),
                Wait::Joining { .. } => None,
                Wait::Drain { .. } => ordered,
                _ => shared,
            };
            self.waiting(pool, name, since.unwrap_or(member.born).at.max(member.born.at), wait)
        };
        let mut waits: Vec<Waiting> = pool.waits_of(member).iter().map(word).collect();
        let drain = waits.iter_mut().find(|wait| wait.reason == "Drain");
        if let Some((drain, (due, end))) = drain.zip(machine.drain_deadline()) {
            let why = if end == DrainEnd::TimedOut { "" } else { ", as its Node is not Ready" };
            drain.until = Some(self.moment.wall_time(due));
            drain.text += &format!("; it is cut short at {}{why}", self.inquiry.clock(self.moment)(due));
        }
        waits
    }

    fn waiting(&self, pool: &Pool, machine: Option<&Name>, since: Time, wait: &Wait) -> Waiting {
        let clock = self.inquiry.clock(self.moment);
        let mut text = pool.describe(wait, &clock);
        if let Wait::Drain { obstacle: Obstacle::Budget { .. }, .. } = wait {
            text +=
                &format!(" ({})", pool.spec.drain.timeout.map_or("not set".to_owned(), |timeout| timeout.to_string()));
        }
        let until = deadline(wait).filter(|_| pool.remedy_held(wait).is_none());
        Waiting {
            namespace: pool.key.namespace.clone(),
            pool: pool.key.name.clone(),
            machine: machine.cloned(),
            reason: wait.reason().to_string(),
            since: self.moment.wall_time(since),
            until: until.map(|due| self.moment.wall_time(due)),
            text,
        }
    }
}

fn deadline(wait: &Wait) -> Option<Time> {
    match wait {
        Wait::Brake { until, all_stopped: false, .. }
        | Wait::RepeatedFailures { until, .. }
        | Wait::Refused { until, .. }
        | Wait::NeverJoined { until, .. }
        | Wait::RetryAfter { until }
        | Wait::MarkGrace { until }
        | Wait::DropGrace { until }
        | Wait::Joining { due: until } => Some(*until),
        Wait::Contested(contest) => Some(contest.until),
        Wait::Unhealthy { due, .. } => *due,
        _ => None,
    }
}
