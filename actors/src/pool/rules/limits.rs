//! The figures that the rules are written in.

use crate::pool::{Counts, Pool, Tally};

impl Pool {
    /// The count that stands.
    pub fn replicas(&self) -> usize {
        self.count.value as usize
    }

    pub fn counts(&self) -> Counts {
        Counts {
            replicas: self.replicas(),
            live: self.index.live,
            staying: self.index.staying,
            ready: self.index.ready,
        }
    }

    /// Staying machines that are new.
    pub fn updated(&self) -> usize {
        self.index.staying - self.index.old
    }

    /// Lists the machines that count as new, but are not known to have the present template.
    pub(crate) fn list_unverified_machines(&self) -> impl ExactSizeIterator<Item = &crate::Name> {
        self.index.unverified.iter().map(|(_, name)| name)
    }

    /// Returns true while an old machine is live.
    pub(crate) fn is_rolling_out(&self) -> bool {
        self.index.old_live > 0
    }

    /// Returns true if a machine of the pool has been given `address`.
    pub(crate) fn has_address(&self, address: std::net::Ipv4Addr) -> bool {
        self.index.addresses.range((address, 0)..=(address, u64::MAX)).next().is_some()
    }

    /// Staying machines that have joined and are not ready, kept ones too.
    pub fn unhealthy(&self) -> usize {
        self.index.staying - self.index.ready - self.index.unjoined
    }

    /// What the pool adds to its cluster's brake (R7).
    pub fn tally(&self) -> Tally {
        Tally { unhealthy: self.index.unhealthy, staying: self.index.staying - self.index.kept }
    }

    /// Whether it is as its spec asks, with nothing under way.
    pub fn is_settled(&self) -> bool {
        let counts = [self.index.live, self.index.staying, self.index.ready, self.updated()];
        counts == [self.replicas(); 4] && self.index.marked.is_empty() && self.deleting.is_none()
    }

    pub(in crate::pool) fn missing(&self) -> usize {
        self.replicas().saturating_sub(self.index.staying)
    }

    pub(in crate::pool) fn surplus(&self) -> usize {
        let rolling = self.index.old > 0 && self.replicas() > 0;
        let tolerated = self.spares().max(if rolling { self.rollout_surge() } else { 0 });
        self.index.staying.saturating_sub(self.replicas() + tolerated)
    }

    /// R1: no create takes the live machines above this.
    pub(super) fn ceiling(&self) -> usize {
        let replacing = self.leaving().min(self.spec.replacement.max_surge as usize);
        let rolling = if self.index.old_live > 0 { self.rollout_surge() } else { 0 };
        self.replicas() + replacing.max(rolling).max(self.spares())
    }

    pub(super) fn leaving(&self) -> usize {
        self.index.live - self.index.staying
    }

    pub(super) fn spares(&self) -> usize {
        self.scale_up.map_or(0, |_| self.spec.overprovision as usize)
    }

    pub(super) fn rollout_surge(&self) -> usize {
        self.spec.rollout.max_surge.rounded_up(self.replicas())
    }

    pub(super) fn max_unavailable(&self) -> usize {
        let unavailable = self.spec.rollout.max_unavailable.rounded_down(self.replicas());
        if self.rollout_surge() == 0 { unavailable.max(1) } else { unavailable }
    }

    /// R7: with more unhealthy machines than this, the brake is on.
    pub(in crate::pool) fn unhealthy_limit(&self) -> usize {
        match self.spec.health.max_unhealthy {
            crate::Amount::Percent(100) => usize::MAX,
            percent @ crate::Amount::Percent(_) => percent.rounded_down(self.replicas()).max(1),
            crate::Amount::Count(count) => count as usize,
        }
    }
}

impl Tally {
    /// R7: so much of a cluster is unhealthy that the fault is likely not the machines'.
    pub fn trips_the_brake(self) -> bool {
        self.unhealthy >= 3 && self.unhealthy * 2 > self.staying
    }
}
