//! Counts and orderings of a pool's members, kept as they change so that no rule has to walk the pool.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use herdbook_journal::Seq;

use super::timers::TimerKind;
use super::{CancelCause, Member, Pool};
use crate::machine::{Fate, Holdup};
use crate::{Name, PoolSpec, RemovalReason, Span, Time, VictimOrder};

/// Orders machines from the oldest.
pub type Age = (u64, Name);

#[derive(Clone, Debug, Default)]
pub struct Index {
    /// Each listed zone with its template; no zone is "".
    zones: Vec<(Name, Name)>,
    zoneless_template: Name,
    /// In a recorded pool, the set that has the present template.
    newest_set: Option<Name>,

    pub live: usize,
    pub staying: usize,
    /// Leaving, and not abandoned: the VM or the Node is still to go.
    pub departing: usize,
    pub old_live: usize,
    /// These count staying machines.
    pub ready: usize,
    pub unjoined: usize,
    pub old: usize,
    pub new_unready: usize,
    pub kept: usize,
    /// Those that count for the brake.
    pub unhealthy: usize,
    pub unanswered: usize,

    pub by_zone: BTreeMap<Name, Zone>,
    pub vanished: BTreeSet<Age>,
    pub doubted: BTreeSet<Age>,
    pub evicted: BTreeSet<Age>,
    pub failed: BTreeSet<Age>,
    /// Those that are not ready come first, in this and the next.
    pub marked: BTreeSet<(bool, Age)>,
    pub spares: BTreeSet<(bool, Reverse<Age>)>,
    /// Kept machines; first those that a rule would otherwise take.
    pub keepers: BTreeSet<(Reverse<bool>, Age)>,
    /// By [`TimerKind`], with the deadline and the origin of each timer.
    pub timers: [BTreeSet<(Time, Time, Age)>; TimerKind::ALL.len()],
    /// Machines whose provider ID differs from that of the Node of their name.
    pub mismatched: BTreeSet<Age>,
    /// Kept and adopted machines that count as new, but are not known to have the present template.
    pub unverified: BTreeSet<Age>,
    /// Removals whose reason no longer applies, and scale-downs that could be cancelled, each with its record.
    pub cancellable: BTreeSet<(Seq, Name)>,
    pub cancellable_scale_downs: BTreeSet<(Seq, Name)>,
    /// Removals whose drain is deferred, each with its record.
    pub deferred: BTreeSet<(Seq, Name)>,
    /// New machines that are ready, with the end of their `minReady`.
    pub ripening: BTreeSet<(Time, Age)>,
    /// Drains that wait; first those that are refused.
    pub draining: BTreeSet<(Reverse<bool>, Age)>,
    pub failing: BTreeSet<Age>,
    pub addresses: BTreeSet<(Ipv4Addr, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct Zone {
    pub staying: usize,
    pub new: usize,
    pub old_ready: usize,
    pub new_ready: usize,
    pub unanswered: usize,
    pub old_victims: BTreeSet<Rank>,
    pub new_victims: BTreeSet<Rank>,
}

/// A candidate's place in the order of R3, but for the test of its zone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub unmarked: bool,
    pub health: HealthRank,
    pub new: bool,
    pub has_protected_pod: bool,
    pub age: i128,
    pub name: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HealthRank {
    Unhealthy {
        since: Time,
    },
    NotJoined {
        serial: Reverse<u64>,
    },
    /// Healthy, and cordoned by another party.
    Cordoned,
    Ready,
}

/// Adds a member to each count and set, or takes it out of them.
#[derive(Clone, Copy)]
enum Change {
    Add,
    Remove,
}

impl Change {
    fn count(self, count: &mut usize, applies: bool) {
        match self {
            Change::Add => *count += usize::from(applies),
            Change::Remove => *count -= usize::from(applies),
        }
    }

    fn file<T: Ord>(self, set: &mut BTreeSet<T>, item: T) {
        match self {
            Change::Add => set.insert(item),
            Change::Remove => set.remove(&item),
        };
    }
}

impl Index {
    pub fn zones(&self) -> &[(Name, Name)] {
        &self.zones
    }

    /// Made from another template, or in a zone that is no longer listed.
    pub fn is_outdated(&self, member: &Member) -> bool {
        let template = match &member.identity.zone {
            _ if self.newest_set.is_some() => self.newest_set.as_ref(),
            None => Some(&self.zoneless_template),
            Some(zone) => self.zones.iter().find(|(listed, _)| listed == zone).map(|(_, template)| template),
        };
        template != Some(&member.identity.template)
    }

    pub fn advance(&mut self, now: Time) {
        while self.ripening.first().is_some_and(|(ripe, _)| *ripe <= now) {
            self.ripening.pop_first();
        }
    }

    fn update(&mut self, change: Change, member: &Member, spec: &PoolSpec) {
        let standing = &member.standing;
        let age = || (member.identity.serial, member.identity.name.clone());
        // A kept machine counts as new (R14).
        let old = self.is_outdated(member) && !(standing.kept && member.leaving.is_none());
        change.count(&mut self.live, member.is_live());
        change.count(&mut self.old_live, member.is_live() && old);
        change.count(&mut self.departing, member.leaving.is_some() && !standing.abandoned);
        for address in member.identity.addresses.values() {
            change.file(&mut self.addresses, (*address, member.identity.serial));
        }
        match standing.holdup.as_deref().filter(|_| !standing.abandoned) {
            Some(Holdup::Drain(obstacle)) => {
                change.file(&mut self.draining, (Reverse(obstacle.is_blocking()), age()));
            }
            Some(Holdup::Failing { .. }) => change.file(&mut self.failing, age()),
            None => {}
        }
        let Some((_, order)) = member.leaving else { return self.update_staying(change, member, spec, old) };
        let key = || (order, member.identity.name.clone());
        match self.find_cancel_cause(member) {
            Some(CancelCause::BelowReplicas) => change.file(&mut self.cancellable_scale_downs, key()),
            Some(_) => change.file(&mut self.cancellable, key()),
            None => {}
        }
        if member.is_drain_deferred() {
            change.file(&mut self.deferred, key());
        }
    }

    /// Returns why the removal of `member` is cancelled (D1). `BelowReplicas` applies only while machines are missing.
    pub fn find_cancel_cause(&self, member: &Member) -> Option<CancelCause> {
        let ((reason, _), standing) = (member.leaving?, &member.standing);
        let was_requested = member.removal.as_ref().is_some_and(|removal| removal.was_requested);
        if !member.is_ready() || standing.removal_is_final || was_requested {
            return None;
        }
        use RemovalReason::*;
        match reason {
            PoolDeleted | Unknown => None,
            _ if standing.kept => Some(CancelCause::Kept),
            _ if standing.marked.is_some() => None,
            ScaleDown => Some(CancelCause::BelowReplicas),
            Rollout => (!self.is_outdated(member)).then_some(CancelCause::NoLongerOld),
            Marked | Evicted => Some(CancelCause::Unmarked),
            Unhealthy | Stopped | Vanished | NeverJoined | Surplus => None,
        }
    }

    fn update_staying(&mut self, change: Change, member: &Member, spec: &PoolSpec, old: bool) {
        let (standing, ready) = (&member.standing, member.is_ready());
        let age = || (member.identity.serial, member.identity.name.clone());
        change.count(&mut self.staying, true);
        change.count(&mut self.ready, ready);
        change.count(&mut self.unjoined, !standing.joined);
        change.count(&mut self.old, old);
        change.count(&mut self.new_unready, !old && !ready);
        change.count(&mut self.kept, standing.kept);
        let fate = member.get_fate(spec.health.remedy);
        change.count(&mut self.unhealthy, standing.sick.is_some() && !standing.kept && fate.is_none());
        change.count(&mut self.unanswered, !standing.accepted);
        if let Some(since) = standing.ready_since.filter(|_| !old && spec.rollout.min_ready > Span::ZERO) {
            change.file(&mut self.ripening, (since + spec.rollout.min_ready, age()));
        }
        match fate {
            Some(Fate::Gone { .. }) if member.doubted => change.file(&mut self.doubted, age()),
            Some(Fate::Gone { .. }) => change.file(&mut self.vanished, age()),
            Some(Fate::Evicted) if !standing.kept => change.file(&mut self.evicted, age()),
            Some(Fate::Failed) if !standing.kept => change.file(&mut self.failed, age()),
            _ => {}
        }
        if let Some(timer) = &member.timer {
            change.file(&mut self.timers[timer.kind as usize], (timer.get_deadline(), timer.origin, age()));
        }
        if standing.mismatch.is_some() {
            change.file(&mut self.mismatched, age());
        }
        if !old && (standing.adopted || (standing.kept && self.is_outdated(member))) {
            change.file(&mut self.unverified, age());
        }
        let troubled = standing.kept
            && (!ready || standing.marked.is_some() || standing.fate.is_some() || self.is_outdated(member));

        let zone = self.by_zone.entry(member.zone()).or_default();
        change.count(&mut zone.staying, true);
        change.count(&mut zone.new, !old);
        change.count(if old { &mut zone.old_ready } else { &mut zone.new_ready }, ready);
        change.count(&mut zone.unanswered, !standing.accepted);
        if standing.kept {
            return change.file(&mut self.keepers, (Reverse(troubled), age()));
        }
        // Its Node cannot be drained, so only a mark or the deletion of the pool removes it (J2).
        if standing.mismatch.is_some() && standing.marked.is_none() {
            return;
        }
        change.file(if old { &mut zone.old_victims } else { &mut zone.new_victims }, rank(member, spec, old));
        if standing.marked.is_some() {
            change.file(&mut self.marked, (ready, age()));
        }
        if spec.overprovision > 0 {
            change.file(&mut self.spares, (ready, Reverse(age())));
        }
    }
}

fn rank(member: &Member, spec: &PoolSpec, old: bool) -> Rank {
    let serial = member.identity.serial;
    let health = match &member.standing.sick {
        Some(sick) => HealthRank::Unhealthy { since: sick.since.at },
        None if member.standing.joined && member.standing.cordoned => HealthRank::Cordoned,
        None if member.standing.joined => HealthRank::Ready,
        None => HealthRank::NotJoined { serial: Reverse(serial) },
    };
    let age = match spec.victim_order {
        VictimOrder::Oldest => i128::from(serial),
        VictimOrder::Newest => -i128::from(serial),
    };
    let (unmarked, name) = (member.standing.marked.is_none(), member.identity.name.clone());
    Rank { unmarked, health, new: !old, has_protected_pod: member.has_protected_pod && member.is_ready(), age, name }
}

impl Pool {
    /// Builds the index anew: after the spec has changed, or the pool was read from a snapshot.
    pub fn reindex(&mut self) {
        let template = |zone| self.blueprint.template(&self.spec, zone);
        let mut index = Index { zoneless_template: template(None), ..Index::default() };
        index.newest_set = self.recorded.as_ref().map(|recorded| recorded.template());
        index.zones = self.spec.zones.iter().map(|zone| (zone.as_str().into(), template(Some(zone)))).collect();
        if index.zones.is_empty() {
            index.zones.push((Name::default(), index.zoneless_template.clone()));
        }
        let mut members = std::mem::take(&mut self.members);
        for member in members.values_mut() {
            member.timer = self.compute_timer(member);
            index.update(Change::Add, member, &self.spec);
        }
        (self.members, self.index) = (members, index);
        self.suspect_all();
    }

    /// Whether the machine was made from another template, or is in a zone that is no longer listed.
    pub fn is_outdated(&self, member: &Member) -> bool {
        self.index.is_outdated(member)
    }

    pub(super) fn put_member(&mut self, mut member: Member) {
        self.take_member(&member.identity.name);
        member.timer = self.compute_timer(&member);
        self.index.update(Change::Add, &member, &self.spec);
        self.members.insert(member.identity.name.clone(), member);
    }

    /// `change` gets the pool without its members.
    pub(super) fn change_member(&mut self, name: &str, change: impl FnOnce(&mut Pool, &mut Member)) {
        let mut members = std::mem::take(&mut self.members);
        if let Some(member) = members.get_mut(name) {
            self.index.update(Change::Remove, member, &self.spec);
            change(self, member);
            member.timer = self.compute_timer(member);
            self.index.update(Change::Add, member, &self.spec);
        }
        self.members = members;
    }

    pub(super) fn take_member(&mut self, name: &str) -> Option<Member> {
        let member = self.members.remove(name)?;
        self.index.update(Change::Remove, &member, &self.spec);
        Some(member)
    }
}
