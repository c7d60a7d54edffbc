//! What a pool decides. Every function here is pure, and takes time that does not grow with the size of the pool.

mod cancellation;
mod create;
mod deletion;
mod health;
mod limits;
mod marks;
pub(super) mod opinion;
mod rollout;
mod scale_down;
mod victims;
mod waiting;
mod zones;

use herdbook_journal::Seq;

use super::timers::TimerKind;
use super::{Grounds, Member, Pool, PoolDecision, Remove};
use crate::{RemovalReason, Time, Verdict};

type Ruling = Option<Verdict<PoolDecision>>;

pub fn decide(pool: &Pool, now: Time) -> Ruling {
    action(pool, now).or_else(|| waiting::change(pool, now))
}

fn action(pool: &Pool, now: Time) -> Ruling {
    if pool.released || pool.spec_record == 0 {
        return None;
    }
    if pool.deleting.is_some() {
        return deletion::next(pool);
    }
    // The brake is a verdict and no act, so its clock is kept while the pool is held.
    if pool.is_held() {
        return health::brake(pool);
    }
    // A machine whose VM is gone is not live, and so must not count when victims are chosen.
    health::vanished(pool)
        .or_else(|| cancellation::decide_cancellation(pool))
        .or_else(|| marks::decide_drain_start(pool))
        .or_else(|| scale_down::end_of_scale_up(pool))
        .or_else(|| scale_down::victim(pool, now))
        .or_else(|| marks::removal(pool))
        .or_else(|| health::evicted(pool))
        .or_else(|| health::brake(pool))
        .or_else(|| health::remedy(pool, now))
        .or_else(|| health::never_joined(pool, now))
        .or_else(|| rollout::removal(pool, now))
        .or_else(|| create::grant(pool, now))
}

pub fn deadline(pool: &Pool, now: Time) -> Option<Time> {
    let clocks = TimerKind::ALL.into_iter().filter_map(|kind| Some(pool.index.timers[kind as usize].first()?.0));
    let backoffs = [&pool.refusals, &pool.join_failures, &pool.early_failures]
        .into_iter()
        .flat_map(|zones| zones.values())
        .map(|backoff| backoff.until);
    let others = [
        pool.get_brake_deadline(),
        pool.grace_ends(now),
        pool.count.contest(now).map(|contest| contest.until),
        pool.index.ripening.iter().map(|(ripe, _)| *ripe).find(|ripe| *ripe > now),
        Some(pool.hold_until),
    ];
    clocks.chain(backoffs).chain(others.into_iter().flatten()).filter(|due| *due > now).min()
}

impl Pool {
    /// Lists up to `count` ready machines that a scale-down would take first if none had a protected pod.
    pub(crate) fn list_next_victims(&self, count: usize) -> Vec<crate::Name> {
        victims::list_ready(self, count)
    }

    /// The end of the next short wait for a mark or a lower count (R3, R4).
    pub(crate) fn grace_ends(&self, now: Time) -> Option<Time> {
        scale_down::grace(self, now).into_iter().chain(create::mark_grace(self, now)).min()
    }
}

fn remove(
    pool: &Pool,
    member: &Member,
    reason: RemovalReason,
    grounds: Grounds,
    causes: impl IntoIterator<Item = Seq>,
) -> Ruling {
    let drain_deferred = matches!(grounds, Grounds::MarkedWithinBudget { .. }) && marks::may_defer_drain(pool, member);
    let (machine, requested_by) = (member.identity.name.clone(), member.standing.removal_requested_by.clone());
    let remove = Remove { machine, reason, grounds, counts: pool.counts(), drain_deferred, requested_by };
    Some(Verdict::new(PoolDecision::Remove(Box::new(remove)), causes))
}

/// The records that show what is wrong with a machine.
fn faults(member: &Member) -> impl Iterator<Item = Seq> {
    member.standing.sick.iter().flat_map(|sick| [sick.since.seq, sick.record]).chain(member.standing.marked)
}
