//! R10: old machines go as new ones prove themselves.

use super::victims::{self, Among};
use super::{Ruling, faults, remove, scale_down, zones};
use crate::machine::Symptom;
use crate::pool::{Grounds, Member, Pool, Wait};
use crate::{RemovalReason, Time};

pub fn removal(pool: &Pool, now: Time) -> Ruling {
    if pool.index.old == 0 {
        return None;
    }
    let among = Among::OldUnmarked { protected_zones: &zones::list_protected_zones(pool, now) };
    let member = victims::first(pool, among).filter(|member| hindrance(pool, member, now).is_none())?;
    // H3, mass power-off. The pool waits as `Brake`.
    if pool.brake.is_some() && member.standing.sick.as_ref().is_some_and(|sick| sick.symptom == Symptom::VmStopped) {
        return None;
    }
    let grounds = Grounds::Chosen(victims::choice(pool, among)?);
    remove(pool, member, RemovalReason::Rollout, grounds, faults(member).chain([pool.template_record]))
}

pub fn wait(pool: &Pool, now: Time) -> Option<Wait> {
    if pool.index.old == 0 {
        return None;
    }
    let protected_zones = &zones::list_protected_zones(pool, now);
    if let Some(member) = victims::first(pool, Among::OldUnmarked { protected_zones }) {
        return hindrance(pool, member, now);
    }
    let member = victims::first(pool, Among::OldUnmarked { protected_zones: &[] })?;
    hindrance(pool, member, now).or(Some(Wait::ZoneBudget { zone: member.zone() }))
}

pub fn floor(pool: &Pool) -> usize {
    pool.replicas().saturating_sub(pool.max_unavailable())
}

fn hindrance(pool: &Pool, member: &Member, now: Time) -> Option<Wait> {
    let (index, floor) = (&pool.index, floor(pool));
    let unripe = index.ripening.len() - index.ripening.iter().take_while(|(ripe, _)| *ripe <= now).count();
    let proven = index.staying - index.new_unready - unripe;
    if proven <= floor || (member.is_ready() && index.ready - unripe <= floor) {
        return Some(Wait::RolloutBudget { floor });
    }
    // A surplus that R3 may not take is not the rollout's to take either.
    scale_down::grace(pool, now).map(|until| Wait::DropGrace { until }).or_else(|| scale_down::wait(pool, now))
}
