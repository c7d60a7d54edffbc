//! Where a recorded pool's owner falls short of herdbook's rules, and it matters.

use std::collections::BTreeMap;

use herdbook_journal::Seq;

use super::Recorded;
use super::state::Doubt;
use crate::pool::rules::opinion;
use crate::pool::timers::TimerKind;
use crate::pool::{Member, Pool, PoolDecision};
use crate::recorded::{Finding, Life, Order, Problem};
use crate::{Span, Time, Verdict};

/// A machine that retires may take this many times the grace to drain.
const DRAIN_GRACES: u64 = 20;
/// A health check looks only every so often, so it may be late by this, or by a tenth of its timeout.
const CHECK_SLACK: Span = Span::seconds(15);

/// Something that is a finding from `due` on, if it lasts.
#[derive(Clone, Debug, PartialEq)]
pub struct Suspicion {
    pub due: Option<Time>,
    pub finding: Finding,
    causes: Vec<Seq>,
}

pub fn next(pool: &Pool, recorded: &Recorded, now: Time) -> Option<Verdict<PoolDecision>> {
    if let Some(doubt) = recorded.doubts.front().filter(|doubt| doubt.due() <= now) {
        return Some(wrong_victim(pool, recorded, doubt));
    }
    if pool.blind.is_some() {
        return None;
    }
    let suspicions: BTreeMap<String, Suspicion> =
        of_pool(pool, recorded, now).map(|suspicion| (suspicion.finding.problem.key(), suspicion)).collect();
    // The keys of findings about the whole pool sort before those about machines.
    let whole = recorded.findings.iter().take_while(|(_, (_, open))| open.problem.machine().is_none());
    let cleared = recorded.suspects.cleared.iter().filter_map(|key| recorded.findings.get_key_value(key));
    if let Some((key, (began, _))) = whole.filter(|(key, _)| !suspicions.contains_key(*key)).chain(cleared).next() {
        return Some(Verdict::new(PoolDecision::FindingOver(key.clone()), [began.seq]));
    }
    let is_new = |(key, suspicion): &(String, Suspicion)| match recorded.findings.get(key) {
        Some((_, open)) => excess(&suspicion.finding.problem) > excess(&open.problem),
        None => suspicion.due.is_some_and(|due| due <= now),
    };
    let new = suspicions.into_iter().find(is_new).map(|(_, suspicion)| suspicion);
    let Suspicion { finding, causes, .. } = new.or_else(|| recorded.ripe_suspicion(now).cloned())?;
    Some(Verdict::new(PoolDecision::Finding(Box::new(finding)), causes))
}

pub fn deadlines(pool: &Pool, recorded: &Recorded, now: Time) -> impl Iterator<Item = Time> {
    let ends = recorded.groups.values().filter_map(move |tracked| Some(tracked.count.contest(now)?.until));
    let starts =
        of_pool(pool, recorded, now).filter_map(|suspicion| suspicion.due).chain(recorded.suspects.deadline(now));
    starts.chain(ends).chain(recorded.doubts.front().map(Doubt::due))
}

fn excess(problem: &Problem) -> usize {
    match problem {
        Problem::Excess { asked, machines, strays, .. } => (machines + strays).saturating_sub(*asked),
        _ => 0,
    }
}

fn of_pool(pool: &Pool, recorded: &Recorded, now: Time) -> impl Iterator<Item = Suspicion> {
    let fights = recorded.groups.iter().filter_map(move |(key, tracked)| {
        let contest = tracked.count.contest(now).filter(|_| tracked.group.life == Life::Present)?.clone();
        let since = tracked.count.writer.as_ref()?.last_change;
        let finding = Finding { since, problem: Problem::CountFight { group: key.clone(), contest } };
        Some(Suspicion { due: Some(since), finding, causes: vec![tracked.count.record] })
    });
    too_many(pool, recorded).into_iter().chain(fights)
}

/// That its mark is ignored, and that it is not repaired.
pub fn of_member(pool: &Pool, recorded: &Recorded, member: &Member) -> [Option<Suspicion>; 2] {
    let (index, age) = (&pool.index, (member.identity.serial, member.identity.name.clone()));
    let timed = member.timer.is_some_and(|timer| timer.kind != TimerKind::Joining);
    let lost = [&index.vanished, &index.doubted, &index.evicted].iter().any(|set| set.contains(&age));
    let (sick, marked) = (lost || timed, index.marked.contains(&(member.is_ready(), age)));
    [mark_ignored(recorded, member).filter(|_| marked), unrepaired(pool, recorded, member).filter(|_| sick)]
}

fn too_many(pool: &Pool, recorded: &Recorded) -> Option<Suspicion> {
    let (over, counts) = (recorded.over_since?, pool.counts());
    let drain = Span::millis(recorded.grace.as_millis().unsigned_abs().saturating_mul(DRAIN_GRACES));
    let stuck = recorded.retiring.first().map(|(since, _)| *since + drain);
    let due = recorded.pressing_since.map(|since| since + recorded.grace).into_iter().chain(stuck).min();
    let problem = Problem::Excess {
        asked: recorded.asked()?,
        machines: counts.live,
        leaving: counts.live - counts.staying,
        strays: recorded.strays.len(),
    };
    // A delete that has no reason yet may turn out to be an ordinary one.
    let due = due.filter(|_| recorded.departures.is_empty());
    Some(Suspicion { due, finding: Finding { since: over.at, problem }, causes: vec![over.seq] })
}

fn unrepaired(pool: &Pool, recorded: &Recorded, member: &Member) -> Option<Suspicion> {
    let (machine, sick) = (member.identity.name.clone(), member.standing.sick.as_ref()?);
    let facts = &recorded.machines.get(&machine).filter(|_| recorded.stays(member))?.facts;
    let since = facts.unready_since.map_or(sick.since.at, |since| Time(since).min(sick.since.at));
    let own = opinion::timeout(pool, member);
    let timeout = facts.allowance.as_ref().map_or(own, |allowance| allowance.timeout);
    let slack = CHECK_SLACK.min(recorded.grace).max(Span::millis(timeout.as_millis().unsigned_abs() / 10));
    let problem =
        Problem::Unrepaired { machine, symptom: sick.symptom.clone(), allowance: facts.allowance.clone(), own };
    let causes = vec![sick.since.seq, sick.record];
    Some(Suspicion { due: Some(since + timeout + slack), finding: Finding { since, problem }, causes })
}

fn mark_ignored(recorded: &Recorded, member: &Member) -> Option<Suspicion> {
    let machine = member.identity.name.clone();
    let followed = recorded.machines.get(&machine).filter(|_| recorded.stays(member))?;
    let (since, mark) = (followed.marked_at?, followed.facts.mark.clone()?);
    let finding = Finding { since, problem: Problem::MarkIgnored { machine, mark, controller: recorded.controller } };
    Some(Suspicion { due: Some(since + recorded.grace), finding, causes: member.standing.marked.into_iter().collect() })
}

fn wrong_victim(pool: &Pool, recorded: &Recorded, doubt: &Doubt) -> Verdict<PoolDecision> {
    let Doubt { removal, removed, set, serial, order, rollout } = doubt;
    let candidate = |other: &&Member| recorded.stays(other) && (!rollout || other.identity.template == *set);
    let stayed = pool.sick_members().filter(candidate).find_map(|other| {
        Some((&other.identity.name, other.standing.sick.as_ref().filter(|sick| sick.since.seq < removal.seq)?))
    });
    let Some((stayed, sick)) = stayed else {
        return Verdict::new(PoolDecision::DoubtCleared { machine: removed.clone() }, [removal.seq]);
    };
    let goes_before = |other: &Member| match order {
        Order::Name => other.identity.name < *removed,
        Order::Oldest => other.identity.serial < *serial,
        Order::Newest => other.identity.serial > *serial,
        Order::Cost | Order::Unknown => false,
    };
    let peers = |other: &&Member| candidate(other) && other.identity.template == *set && other.born.seq < removal.seq;
    let problem = Problem::WrongVictim {
        removed: removed.clone(),
        stayed: stayed.clone(),
        symptom: sick.symptom.clone(),
        controller: recorded.controller,
        order: *order,
        in_order: !pool.members.values().filter(peers).any(goes_before),
    };
    Verdict::new(PoolDecision::Finding(Box::new(Finding { since: removal.at, problem })), [removal.seq, sick.record])
}

impl Recorded {
    /// Whether the member's object is there, and is not being deleted.
    pub(super) fn stays(&self, member: &Member) -> bool {
        self.machines.get(&member.identity.name).is_some_and(|followed| followed.facts.life == Life::Present)
    }
}

impl Pool {
    /// The staying machines that have joined and are unhealthy.
    pub(super) fn sick_members(&self) -> impl Iterator<Item = &Member> {
        let index = &self.index;
        let timed = TimerKind::HEALTH.into_iter().flat_map(|kind| &index.timers[kind as usize]).map(|(.., age)| age);
        let all = timed.chain([&index.vanished, &index.doubted, &index.evicted].into_iter().flatten());
        all.filter_map(|(_, name)| self.members.get(name)).filter(|member| member.standing.sick.is_some())
    }
}
