//! D7, zones in a rollout: no listed zone loses its last ready machine.

use crate::pool::Pool;
use crate::{Name, Time};

/// Lists the zones that have a ready old machine and no new machine. A slot is reserved for each.
fn list_reserved_zones(pool: &Pool) -> impl Iterator<Item = &Name> {
    pool.index.zones().iter().map(|(zone, _)| zone).filter(|zone| is_reserved(pool, zone))
}

fn is_reserved(pool: &Pool, zone: &str) -> bool {
    pool.index.by_zone.get(zone).is_some_and(|zone| zone.old_ready > 0 && zone.new == 0)
}

/// Returns how many slots for new machines are not reserved, or `None` if the rule does not apply.
fn count_unreserved_slots(pool: &Pool) -> Option<usize> {
    let applies = pool.rollout_surge() > 0 && (1..=pool.replicas()).contains(&pool.spec.zones.len());
    let free_slot_count = pool.replicas().saturating_sub(pool.updated());
    applies.then(|| free_slot_count.checked_sub(list_reserved_zones(pool).count())).flatten()
}

/// Returns a test of whether the rollout may create its next machine in a zone.
pub fn build_placement_filter(pool: &Pool) -> impl Fn(&str) -> bool {
    let only_reserved = count_unreserved_slots(pool) == Some(0);
    move |zone| !only_reserved || is_reserved(pool, zone)
}

/// Lists the zones whose only ready machine is old. A new machine counts as ready after `minReady`.
pub fn list_protected_zones(pool: &Pool, now: Time) -> Vec<&Name> {
    if count_unreserved_slots(pool).is_none() {
        return Vec::new();
    }
    let count_below_min_ready = |zone: &Name| {
        let names = pool.index.ripening.iter().filter(|(until, _)| *until > now).map(|(_, (_, name))| name);
        names.filter(|name| pool.members.get(*name).is_some_and(|member| member.zone() == *zone)).count()
    };
    let is_protected = |name: &&Name| {
        pool.index.by_zone.get(*name).is_some_and(|zone| {
            zone.old_ready == 1 && (zone.new_ready == 0 || zone.new_ready == count_below_min_ready(name))
        })
    };
    pool.index.zones().iter().map(|(zone, _)| zone).filter(is_protected).collect()
}
