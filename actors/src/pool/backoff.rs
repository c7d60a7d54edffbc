//! The back-off of a zone: after refusals (R2), machines that never joined (R8) and repeated failures (H5).

use std::collections::BTreeMap;

use herdbook_journal::Seq;
use serde::{Deserialize, Serialize};

use super::{Member, Pool};
use crate::{Name, Span, Stamp, Time};

/// The first and the longest back-off after a refusal, and after a machine that failed.
pub(super) const REFUSAL_BACKOFF: (Span, Span) = (Span::seconds(5), Span::minutes(5));
pub(super) const JOIN_BACKOFF: (Span, Span) = (Span::minutes(1), Span::minutes(30));
/// A replacement that fails within this time of joining is a repeated failure. One that stays ready for it ends them.
const EARLY_FAILURE_WINDOW: Span = Span::minutes(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backoff {
    pub round: u32,
    /// The record that began the round. Failures of machines granted before it are part of the same round.
    pub began: Seq,
    /// The record of the last failure.
    #[serde(default)]
    pub last_failure: Seq,
    pub until: Time,
    pub message: String,
}

/// Starts the next round of back-off in the zone of `failed`, unless its failure belongs to the present round.
pub(super) fn back_off(
    zones: &mut BTreeMap<Name, Backoff>,
    failed: &Member,
    stamp: Stamp,
    (first, longest): (Span, Span),
    message: &str,
) {
    let round = match zones.get_mut(&failed.zone()) {
        Some(backoff) if failed.born.seq < backoff.began => return backoff.last_failure = stamp.seq,
        Some(backoff) => backoff.round.saturating_add(1),
        None => 0,
    };
    let (until, message) = (stamp.at + first.doubled(round, longest), message.to_owned());
    zones.insert(failed.zone(), Backoff { round, began: stamp.seq, last_failure: stamp.seq, until, message });
}

impl Pool {
    /// Backs the zone off if `member`, which is removed as `Unhealthy`, is a replacement that joined recently.
    pub(super) fn note_early_failure(&mut self, member: &Member, stamp: Stamp) {
        if member.joined_at.is_none_or(|joined| stamp.at - joined > EARLY_FAILURE_WINDOW) {
            return;
        }
        let zone = member.zone();
        let has_ended = self.early_failures.contains_key(&zone)
            && self.members.values().any(|other| other.zone() == zone && self.is_stable(other, stamp.at));
        if has_ended {
            self.early_failures.remove(&zone);
        }
        back_off(&mut self.early_failures, member, stamp, JOIN_BACKOFF, "");
    }

    /// Ends the repeated failures of the zone of `member` if it proves them over. Call it before its standing changes.
    pub(super) fn end_early_failures(&mut self, member: &Member, now: Time) {
        if !self.early_failures.is_empty() && self.is_stable(member, now) {
            self.early_failures.remove(&member.zone());
        }
    }

    fn is_stable(&self, member: &Member, now: Time) -> bool {
        member.standing.ready_since.is_some_and(|since| now - since >= EARLY_FAILURE_WINDOW)
            && self.early_failures.get(&member.zone()).is_some_and(|backoff| member.born.seq > backoff.last_failure)
    }
}
