//! R4, marks: a marked machine is removed, whatever the count. D8, replace before draining.

use super::{Ruling, faults, remove};
use crate::pool::{Grounds, Member, Pool, PoolDecision, Wait};
use crate::{RemovalReason, Verdict};

pub fn removal(pool: &Pool) -> Ruling {
    let (ready, (_, name)) = pool.index.marked.first()?;
    let grounds = match ready {
        false => Grounds::MarkedNotReady,
        true if pool.index.ready > floor(pool) => Grounds::MarkedWithinBudget { floor: floor(pool) },
        true => return None,
    };
    let member = pool.members.get(name)?;
    remove(pool, member, get_reason(member), grounds, faults(member))
}

/// Returns the removal reason of a marked machine.
pub fn get_reason(member: &Member) -> RemovalReason {
    if member.standing.eviction_requested { RemovalReason::Evicted } else { RemovalReason::Marked }
}

/// Returns true if the drain of the marked `member` may wait for its replacement.
pub fn may_defer_drain(pool: &Pool, member: &Member) -> bool {
    let can_surge = pool.spec.replacement.max_surge > 0 && pool.deleting.is_none();
    can_surge && member.is_ready() && !member.standing.eviction_requested
}

pub fn decide_drain_start(pool: &Pool) -> Ruling {
    let index = &pool.index;
    let is_due = |member: &Member| {
        let replacement = member.removal.as_ref().and_then(|removal| pool.members.get(removal.replacement.as_ref()?));
        replacement.is_some_and(|new| new.standing.joined && new.leaving.is_none()) || !may_defer_drain(pool, member)
    };
    let has_surplus = index.staying - index.unjoined + index.deferred.len() > pool.replicas();
    let first_due = index.deferred.iter().find(|(_, name)| pool.members.get(name).is_some_and(is_due));
    let (order, machine) = first_due.or(index.deferred.first().filter(|_| has_surplus))?;
    Some(Verdict::new(PoolDecision::StartDrain { machine: machine.clone() }, [*order]))
}

pub fn wait(pool: &Pool) -> Option<Wait> {
    let (ready, (_, name)) = pool.index.marked.first()?;
    (*ready && pool.index.ready <= floor(pool)).then(|| Wait::MarkBudget { machine: name.clone(), floor: floor(pool) })
}

/// The ready machines that must remain.
pub fn floor(pool: &Pool) -> usize {
    pool.replicas().saturating_sub(pool.max_unavailable().max(1))
}
