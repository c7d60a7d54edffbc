//! When timeouts start over: R12 (no decision on a stale view) and H1 (outages).

use super::{Blindness, Member, Pool};
use crate::{Name, Span, Time};

/// An outage of the cluster of this length restarts the health, join and drain timeouts.
const LONG_CLUSTER_OUTAGE: Span = Span::seconds(30);
/// Any outage of this length restarts the health, join and brake timeouts.
const LONG_OUTAGE: Span = Span::minutes(20);

impl Pool {
    /// Applies a start of herdbook at `now`, which was last known to run at `last_active`.
    pub(super) fn apply_resume(&mut self, last_active: Time, now: Time) {
        // An idle herdbook writes no record, so it may have run for longer. The counter of a ready machine falls until `now`.
        self.update_timed_members(|pool, member| {
            pool.advance_flap_counter(member, if member.is_ready() { now } else { last_active });
        });
        self.blind_since.get_or_insert(last_active);
        self.blind = Some(Blindness::Starting);
    }

    pub(super) fn apply_sight(&mut self, now: Time, blind: &Option<Blindness>) {
        self.update_timed_members(|pool, member| pool.advance_flap_counter(member, now));
        match blind {
            Some(Blindness::Cluster { .. }) => drop(self.cluster_lost_at.get_or_insert(now)),
            Some(Blindness::Starting) => {}
            _ => {
                if self.cluster_lost_at.take().is_some_and(|lost| now - lost >= LONG_CLUSTER_OUTAGE) {
                    self.restart_all_timeouts(now);
                }
            }
        }
        self.blind.clone_from(blind);
        if blind.is_some() {
            self.blind_since.get_or_insert(now);
            return;
        }
        if self.blind_since.take().is_some_and(|since| now - since >= LONG_OUTAGE) {
            self.brake_timeout_from = now;
            self.restart_health_timeouts(now);
        }
        // Their VMs may have joined unseen: a Node is found by a provider ID, which comes with the create's answer.
        if self.index.unanswered > 0 {
            self.update_timed_members(|_, member| {
                member.tried = member.tried.map(|tried| if member.standing.accepted { tried } else { now });
            });
        }
    }

    pub(super) fn restart_all_timeouts(&mut self, now: Time) {
        self.drain_clocks_from = now;
        self.restart_health_timeouts(now);
    }

    pub(super) fn restart_health_timeouts(&mut self, now: Time) {
        self.clocks_from = now;
        self.update_timed_members(|_, member| member.reset_flap_counter(now));
    }

    /// Applies `update` to each member that has a timer or a flap counter, and computes its timer again.
    pub(super) fn update_timed_members(&mut self, update: impl Fn(&Pool, &mut Member)) {
        let is_timed =
            |member: &&Member| member.timer.is_some() || member.tried.is_some() || member.flap_counter.is_some();
        let names: Vec<Name> =
            self.members.values().filter(is_timed).map(|member| member.identity.name.clone()).collect();
        for name in names {
            self.change_member(&name, |pool, member| update(pool, member));
        }
    }
}
