//! H4, flapping: a counter of unhealthy time that decays while the machine is healthy.

use serde::{Deserialize, Serialize};

use super::{Blindness, Member, Pool};
use crate::machine::Symptom;
use crate::{Span, Time};

/// The counter rises this many times as fast as it falls.
const RISE_RATE: i64 = 3;
/// The counter's limit, as a multiple of `unhealthyTimeout`.
const LIMIT_FACTOR: i64 = 3;

/// Exists while the machine is unhealthy or the level is above zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FlapCounter {
    /// The healthy milliseconds that would bring the counter to zero.
    level: i64,
    updated_at: Time,
    /// How often the machine has turned unhealthy since the level was last zero.
    pub period_count: u32,
}

impl FlapCounter {
    /// Returns when the counter reaches its limit, if it rises from `grace_end` at the earliest.
    pub fn get_deadline(&self, unhealthy_timeout: Span, grace_end: Time) -> Time {
        let remaining = (get_limit(unhealthy_timeout) - self.level).max(0).unsigned_abs();
        self.updated_at.max(grace_end) + Span::millis(remaining.div_ceil(RISE_RATE.unsigned_abs()))
    }
}

fn get_limit(unhealthy_timeout: Span) -> i64 {
    unhealthy_timeout.as_millis().saturating_mul(LIMIT_FACTOR * RISE_RATE)
}

impl Member {
    /// Sets the counter to zero at `now`.
    pub(super) fn reset_flap_counter(&mut self, now: Time) {
        let counter = FlapCounter { level: 0, updated_at: now, period_count: 1 };
        self.flap_counter = self.standing.sick.is_some().then(|| Box::new(counter));
    }

    /// Counts an unhealthy period that starts at `now`.
    pub(super) fn count_unhealthy_period(&mut self, now: Time) {
        match &mut self.flap_counter {
            Some(counter) => counter.period_count = counter.period_count.saturating_add(1),
            None => self.reset_flap_counter(now),
        }
    }
}

impl Pool {
    /// Advances the counter of `member` to `now`. Call it before the member's standing or the pool's view changes.
    pub(super) fn advance_flap_counter(&self, member: &mut Member, now: Time) {
        let Some(mut counter) = member.flap_counter.take() else { return };
        let sees_nodes = matches!(self.blind, None | Some(Blindness::Provider { .. }));
        let change = match &member.standing.sick {
            _ if !sees_nodes => 0,
            None => -(now - counter.updated_at).as_millis(),
            Some(sick) if sick.symptom == Symptom::VmStopped => 0,
            Some(sick) => {
                let rises_from = counter.updated_at.max(self.get_grace_end(member, sick));
                (now - rises_from).as_millis().saturating_mul(RISE_RATE)
            }
        };
        counter.level = counter.level.saturating_add(change).clamp(0, get_limit(self.spec.health.unhealthy_timeout));
        counter.updated_at = counter.updated_at.max(now);
        member.flap_counter = (counter.level > 0 || member.standing.sick.is_some()).then_some(counter);
    }
}
