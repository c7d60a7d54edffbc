//! Every reason for which a pool waits is on record, from when it starts until it ends.

use std::cmp::Reverse;

use super::health::{self, TimedMember};
use super::{Ruling, create, marks, rollout, scale_down};
use crate::machine::Holdup;
use crate::pool::timers::TimerKind;
use crate::pool::{Member, Pool, PoolDecision, Wait};
use crate::{DeletionPolicy, Time, Verdict, WaitReason};

/// The next difference between the waits that apply and those on record.
pub fn change(pool: &Pool, now: Time) -> Ruling {
    let waits = current(pool, now);
    let decision = WaitReason::ALL.iter().find_map(|reason| {
        match (waits.iter().find(|wait| wait.reason() == *reason), pool.waits.get(reason)) {
            (Some(wait), recorded) if recorded.is_none_or(|(_, recorded)| recorded != wait) => {
                Some(PoolDecision::Wait(wait.clone()))
            }
            (None, Some(_)) => Some(PoolDecision::WaitOver(*reason)),
            _ => None,
        }
    })?;
    Some(Verdict::new(decision, []))
}

/// Of several waits with one reason, the first is the one that is recorded.
fn current(pool: &Pool, now: Time) -> Vec<Wait> {
    let index = &pool.index;
    let mut waits = Vec::new();
    if pool.released {
        return waits;
    }
    waits.extend(holds(pool));
    let held_up = index.draining.first().map(|(_, age)| age).into_iter().chain(index.failing.first());
    waits.extend(held_up.filter_map(|(_, name)| holdup(pool.members.get(name)?)));
    waits.extend(index.doubted.first().map(|(_, name)| Wait::VanishingDoubted { machine: name.clone() }));

    let all_must_go = pool.deleting.is_some() && pool.spec.deletion_policy == DeletionPolicy::Delete;
    let kept = index.keepers.first().filter(|(Reverse(troubled), _)| *troubled || all_must_go);
    waits.extend(kept.map(|(_, (_, name))| Wait::Kept { machine: name.clone() }));
    if pool.deleting.is_some() {
        return waits;
    }
    waits.extend(pool.foreign.clone().map(|installation| Wait::Foreign { installation }));
    waits.extend(index.mismatched.first().and_then(|(_, name)| find_mismatch(pool.members.get(name)?)));
    waits.extend(brake(pool));
    waits.extend(health::find_first_timer(pool, &TimerKind::HEALTH).map(|timed| timed.to_wait(pool)));
    waits.extend(health::find_first_timer(pool, &[TimerKind::Joining]).map(|timed| timed.to_wait(pool)));
    waits.extend(scale_down::wait(pool, now));
    waits.extend(index.deferred.first().map(|(_, name)| Wait::Replacement { machine: name.clone() }));
    waits.extend(marks::wait(pool));
    waits.extend(rollout::wait(pool, now));
    waits.extend(create::waits(pool, now));
    waits
}

fn holds(pool: &Pool) -> impl Iterator<Item = Wait> {
    let reason = || pool.pause_annotation.as_ref().map(|annotation| annotation.value.clone());
    pool.blind.clone().map(Wait::Blind).into_iter().chain(pool.is_paused().then(|| Wait::Paused { reason: reason() }))
}

fn brake(pool: &Pool) -> Option<Wait> {
    let ((_, cause), until) = pool.brake.zip(pool.get_brake_deadline())?;
    let all_stopped = health::find_first_timer(pool, &[TimerKind::Restarted, TimerKind::Unhealthy]).is_none();
    (pool.index.unhealthy > 0).then_some(Wait::Brake { cause, until, all_stopped })
}

fn find_mismatch(member: &Member) -> Option<Wait> {
    let mismatch = member.standing.mismatch.as_deref()?.clone();
    Some(Wait::ProviderIdMismatch { machine: member.identity.name.clone(), mismatch })
}

fn holdup(member: &Member) -> Option<Wait> {
    let machine = member.identity.name.clone();
    Some(match member.standing.holdup.as_deref()?.clone() {
        Holdup::Drain(obstacle) => Wait::Drain { machine, obstacle },
        Holdup::Failing { call, message } => Wait::Failing { machine, call, message },
    })
}

impl Pool {
    /// What one machine waits for. The pool's own record names only the first machine for each reason.
    pub fn waits_of(&self, member: &Member) -> Vec<Wait> {
        if self.recorded.is_some() {
            return Vec::new();
        }
        let machine = || member.identity.name.clone();
        let mut waits: Vec<Wait> = holdup(member).into_iter().collect();
        waits.extend(member.is_drain_deferred().then(|| Wait::Replacement { machine: machine() }));
        let outdated = self.is_outdated(member);
        let due = !member.is_ready() || member.standing.marked.is_some() || outdated || member.leaving.is_some();
        if member.leaving.is_none() && member.standing.kept {
            waits.extend(due.then(|| Wait::Kept { machine: machine() }));
        } else if member.leaving.is_none() {
            waits.extend(member.doubted.then(|| Wait::VanishingDoubted { machine: machine() }));
            waits.extend(find_mismatch(member));
            waits.extend(TimedMember::new(member).map(|timed| timed.to_wait(self)));
            waits.extend(brake(self).filter(|_| member.standing.sick.is_some()));
            if member.standing.marked.is_some() {
                waits.extend(
                    member.is_ready().then(|| Wait::MarkBudget { machine: machine(), floor: marks::floor(self) }),
                );
            } else if outdated {
                waits.push(Wait::RolloutBudget { floor: rollout::floor(self) });
            }
        }
        waits.extend(holds(self).filter(|_| due));
        waits
    }
}
