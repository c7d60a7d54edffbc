//! R6, R7 and R8: the clocks, the remedies and the brake.

use std::collections::BTreeSet;

use super::{Ruling, faults, remove};
use crate::machine::Symptom;
use crate::pool::index::Age;
use crate::pool::timers::{Timer, TimerKind};
use crate::pool::{BrakeCause, Expiry, Grounds, Member, Pool, PoolDecision, Wait};
use crate::{Amount, Remedy, RemovalReason, Restart, Time, Verdict};

/// A machine with its timer.
#[derive(Clone, Copy)]
pub struct TimedMember<'a> {
    member: &'a Member,
    timer: Timer,
}

impl<'a> TimedMember<'a> {
    /// Returns `None` if no timeout applies to `member`.
    pub fn new(member: &'a Member) -> Option<TimedMember<'a>> {
        member.timer.map(|timer| TimedMember { member, timer })
    }

    pub fn to_wait(self, pool: &Pool) -> Wait {
        let deadline = self.timer.get_deadline();
        let Some(sick) = &self.member.standing.sick else { return Wait::Joining { due: deadline } };
        let due = (pool.spec.health.remedy != Remedy::None).then_some(deadline);
        let machine = self.member.identity.name.clone();
        Wait::Unhealthy { machine, symptom: sick.symptom.clone(), since: sick.since.at, due }
    }

    fn to_expiry(self) -> Expiry {
        let Timer { from, timeout, is_flapping, .. } = self.timer;
        let symptom = self.member.standing.sick.as_ref().map(|sick| sick.symptom.clone());
        let flap_count = self.member.flap_counter.as_ref().filter(|_| is_flapping).map(|counter| counter.period_count);
        Expiry { from, timeout, symptom, restarted: None, under_brake: false, flap_count }
    }
}

/// Returns the machine whose timer expires first, among the timers of `kinds`.
pub fn find_first_timer<'a>(pool: &'a Pool, kinds: &[TimerKind]) -> Option<TimedMember<'a>> {
    let firsts = kinds.iter().filter_map(|kind| pool.index.timers[*kind as usize].first());
    let (.., (_, name)) = firsts.min_by_key(|(deadline, _, age)| (deadline, age))?;
    TimedMember::new(pool.members.get(name)?)
}

pub fn vanished(pool: &Pool) -> Ruling {
    on_the_providers_word(pool, &pool.index.vanished, RemovalReason::Vanished)
}

pub fn evicted(pool: &Pool) -> Ruling {
    on_the_providers_word(pool, &pool.index.evicted, RemovalReason::Evicted)
}

fn on_the_providers_word(pool: &Pool, machines: &BTreeSet<Age>, reason: RemovalReason) -> Ruling {
    let member = pool.members.get(&machines.first()?.1)?;
    remove(pool, member, reason, Grounds::Provider, member.standing.fate.map(|(_, record)| record))
}

pub fn brake(pool: &Pool) -> Ruling {
    let (unhealthy, limit) = (pool.index.unhealthy, pool.unhealthy_limit());
    let cluster_wide = pool.cluster_brake.filter(|_| pool.spec.health.max_unhealthy != Amount::Percent(100));
    let cause = (unhealthy > limit).then_some(BrakeCause::Pool { unhealthy, limit });
    match (cause.or(cluster_wide.map(BrakeCause::Cluster)), pool.brake) {
        (Some(cause), None) => Some(Verdict::new(PoolDecision::BrakeOn(cause), [pool.last_record])),
        (None, Some(_)) => Some(Verdict::new(PoolDecision::BrakeOff, [pool.last_record])),
        _ => None,
    }
}

pub fn remedy(pool: &Pool, now: Time) -> Ruling {
    let timed = find_remediation_target(pool, now)?;
    let (member, mut expiry) = (timed.member, Expiry { under_brake: pool.brake.is_some(), ..timed.to_expiry() });
    let stopped = expiry.symptom == Some(Symptom::VmStopped);
    if pool.spec.health.remedy == Remedy::RestartFirst && timed.timer.may_restart {
        let how = if stopped { Restart::PowerOn } else { Restart::Reset };
        let restart = PoolDecision::Restart { machine: member.identity.name.clone(), how, expiry };
        return Some(Verdict::new(restart, faults(member)));
    }
    let last_restart = member.restart.filter(|_| !timed.timer.may_restart).map(|restart| restart.order);
    expiry.restarted = last_restart.map(|order| order.at);
    let reason = if stopped { RemovalReason::Stopped } else { RemovalReason::Unhealthy };
    remove(pool, member, reason, Grounds::Expired(expiry), faults(member).chain(last_restart.map(|order| order.seq)))
}

/// Returns the machine whose remediation is due and allowed. Under the brake no stopped VM is replaced (H3).
fn find_remediation_target(pool: &Pool, now: Time) -> Option<TimedMember<'_>> {
    if pool.spec.health.remedy == Remedy::None {
        return None;
    }
    let find = |kinds| find_first_timer(pool, kinds);
    let is_due = |timed: &TimedMember| timed.timer.get_deadline() <= now;
    let Some(resumes) = pool.get_brake_deadline() else { return find(&TimerKind::HEALTH).filter(is_due) };
    find(&[TimerKind::PowerOn]).filter(is_due).or_else(|| {
        let every_slot_joined = pool.leaving() == 0 && pool.index.unjoined == 0 && pool.missing() == 0;
        // A restart is the one remedy under way until it has cured the machine or failed.
        let next = find(&[TimerKind::Restarted]).or_else(|| find(&[TimerKind::Unhealthy]));
        next.filter(|timed| is_due(timed) && now >= resumes && every_slot_joined)
    })
}

pub fn never_joined(pool: &Pool, now: Time) -> Ruling {
    on_the_providers_word(pool, &pool.index.failed, RemovalReason::NeverJoined).or_else(|| {
        let timed = find_first_timer(pool, &[TimerKind::Joining]).filter(|timed| timed.timer.get_deadline() <= now)?;
        let grounds = Grounds::Expired(timed.to_expiry());
        remove(pool, timed.member, RemovalReason::NeverJoined, grounds, [timed.member.born.seq])
    })
}
