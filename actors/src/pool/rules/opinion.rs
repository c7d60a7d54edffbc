//! What these rules would do in a pool that another controller runs.

use super::health;
use super::victims::{self, Among};
use crate::pool::{Member, Pool};
use crate::recorded::Opinion;
use crate::{Span, Time};

/// R3: the machine that a scale-down would take now.
pub fn victim(pool: &Pool) -> Option<Opinion> {
    let machine = victims::first(pool, Among::All)?.identity.name.clone();
    Some(Opinion::Victim { machine, choice: victims::choice(pool, Among::All)? })
}

/// R6 to R8: how the machine's clock and the brake stand.
pub fn repair(pool: &Pool, member: &Member, now: Time) -> Opinion {
    Opinion::Repair {
        after: member.timer.map_or(Span::ZERO, |timer| now - timer.origin),
        timeout: member.timer.map(|timer| timer.get_deadline() - timer.origin),
        // A recorded pool's brake is never on, so a verdict can only be that it would go on.
        braked: member.standing.joined && health::brake(pool).is_some(),
    }
}

/// R6: how long an unhealthy machine may stay.
pub fn timeout(pool: &Pool, member: &Member) -> Span {
    member.timer.map_or(pool.spec.health.unhealthy_timeout, |timer| timer.timeout)
}
