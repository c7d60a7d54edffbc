//! R15: a pool that is being deleted.

use super::victims::{self, Among};
use super::{Ruling, health, marks, remove};
use crate::pool::{Blindness, Grounds, Pool, PoolDecision};
use crate::{DeletionPolicy, RemovalReason, Verdict};

pub fn next(pool: &Pool) -> Ruling {
    let retain = pool.spec.deletion_policy == DeletionPolicy::Retain;
    // Letting go needs no provider, whose credentials often go with the pool's namespace.
    let sees_enough = pool.blind.is_none() || (retain && matches!(pool.blind, Some(Blindness::Provider { .. })));
    if pool.is_paused() || !sees_enough {
        return None;
    }
    if let Some(decision) = marks::decide_drain_start(pool) {
        return Some(decision);
    }
    let creates_settled = pool.index.unanswered == 0 || pool.blind.is_some();
    let done = if retain { creates_settled } else { pool.index.staying == 0 };
    if done && pool.index.departing == 0 {
        return Some(Verdict::new(PoolDecision::Release, pool.deleting));
    }
    if retain {
        return None;
    }
    health::vanished(pool).or_else(|| {
        let mut mismatched = pool.index.mismatched.iter().filter_map(|(_, name)| pool.members.get(name));
        let member = victims::first(pool, Among::All).or_else(|| mismatched.find(|member| !member.standing.kept))?;
        remove(pool, member, RemovalReason::PoolDeleted, Grounds::PoolDeleted, pool.deleting)
    })
}
