//! R3, with the guard of R5 and the spares of R9: what goes when there is a surplus.

use std::cmp::Reverse;

use super::victims::{self, Among};
use super::{Ruling, faults, marks, remove};
use crate::pool::{Grounds, Member, Pool, PoolDecision, Wait};
use crate::{RemovalReason, Span, Time, Verdict};

/// After the count drops, a mark may be on its way for this long.
const DROP_GRACE: Span = Span::seconds(1);

/// The end of the grace after a drop, while it lasts.
pub fn grace(pool: &Pool, now: Time) -> Option<Time> {
    pool.count.dropped_at.map(|at| at + DROP_GRACE).filter(|until| now < *until)
}

pub fn end_of_scale_up(pool: &Pool) -> Ruling {
    // A rise that needs no machine, as when all were adopted, needs no spare either.
    let needless = !pool.scale_up?.begun && pool.missing() == 0;
    (needless || pool.index.ready >= pool.replicas())
        .then(|| Verdict::new(PoolDecision::ScaleUpEnded, [pool.count.record]))
}

pub fn victim(pool: &Pool, now: Time) -> Ruling {
    if pool.surplus() == 0 {
        return None;
    }
    let member = victims::first(pool, Among::All)?;
    let marked = member.standing.marked.is_some();
    if let Some(ended) = pool.spares_released.filter(|_| !marked) {
        let (ready, Reverse((_, name))) = pool.index.spares.first()?;
        let spare = pool.members.get(name)?;
        return remove(
            pool,
            spare,
            RemovalReason::Surplus,
            Grounds::Spare { ready: *ready },
            [pool.count.record, ended],
        );
    }
    if let Some(decision) = remove_unneeded_replacement(pool, member).filter(|_| !marked) {
        return Some(decision);
    }
    if protection(pool, member, now).is_some() {
        return None;
    }
    let reason = if marked { marks::get_reason(member) } else { RemovalReason::ScaleDown };
    let grounds = Grounds::Chosen(victims::choice(pool, Among::All)?);
    remove(pool, member, reason, grounds, faults(member).chain([pool.count.record]))
}

/// D1: the replacement of a machine that stays after all goes, unless it is ready and `first_victim` is not.
fn remove_unneeded_replacement(pool: &Pool, first_victim: &Member) -> Ruling {
    pool.unneeded_replacements.iter().find_map(|unneeded| {
        let member = pool.members.get(&unneeded.machine).filter(|member| {
            member.leaving.is_none()
                && !member.standing.kept
                && member.standing.mismatch.is_none()
                && (!member.is_ready() || first_victim.is_ready())
        })?;
        let grounds = Grounds::ReplacementNotNeeded { machine: unneeded.replaced.clone() };
        remove(pool, member, RemovalReason::Surplus, grounds, [unneeded.cause])
    })
}

/// Why a surplus stays.
pub fn wait(pool: &Pool, now: Time) -> Option<Wait> {
    if pool.surplus() == 0 {
        return None;
    }
    match victims::first(pool, Among::All) {
        Some(member) => protection(pool, member, now),
        None => pool.index.keepers.first().map(|(_, (_, name))| Wait::Kept { machine: name.clone() }),
    }
}

fn protection(pool: &Pool, member: &Member, now: Time) -> Option<Wait> {
    if member.standing.marked.is_some() {
        return None;
    }
    let contest = pool.count.contest(now).filter(|_| pool.spec.autoscaling.is_some() && member.is_ready());
    contest.cloned().map(Wait::Contested).or_else(|| grace(pool, now).map(|until| Wait::DropGrace { until }))
}
