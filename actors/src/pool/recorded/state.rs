//! What a recorded pool's stream adds to the pool's state.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use herdbook_journal::Seq;
use serde::{Deserialize, Serialize};

use super::SETTLING;
use super::suspects::Suspects;
use crate::pool::count::Count;
use crate::pool::{Grounds, Pool, PoolDecision, PoolObservation, Remove};
use crate::record::is_default;
use crate::recorded::*;
use crate::{CreateReason, Edit, Name, Phase, RemovalReason, Span, Stamp, Time};

/// How many of an object's Events are remembered, so that one that is said again is no news.
const EVENTS_REMEMBERED: usize = 24;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recorded {
    pub controller: Api,
    pub grace: Span,
    /// By [`Group::key`].
    pub(crate) groups: BTreeMap<Name, Tracked>,
    /// Each machine from its first sighting to its end.
    pub machines: BTreeMap<Name, Followed>,
    /// Creates and deletes that have no reason yet.
    pub(super) arrivals: VecDeque<Pending>,
    pub(super) departures: VecDeque<Pending>,
    /// By set: how many members stay, and the removals that have left it short.
    pub(super) staying: BTreeMap<Name, usize>,
    pub(super) gaps: BTreeMap<Name, VecDeque<(Name, Seq)>>,
    pub(super) outdated: BTreeSet<Name>,
    /// Members that leave in a scale-down or a rollout, by when they began to.
    pub(super) retiring: BTreeSet<(Time, Name)>,
    pub strays: Vec<Name>,
    /// Since when there is more than was asked for; and since when that holds without those that retire.
    pub(super) over_since: Option<Stamp>,
    pub(super) pressing_since: Option<Time>,
    /// Ready machines that were chosen while one was unhealthy, which may be about to go as well.
    pub(super) doubts: VecDeque<Doubt>,
    /// By [`Problem::key`].
    pub findings: BTreeMap<String, (Stamp, Finding)>,
    events: VecDeque<Name>,
    #[serde(skip)]
    pub(super) suspects: Suspects,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tracked {
    pub group: Group,
    pub first_record: Seq,
    pub record: Seq,
    pub count: Count,
    pub rose: Option<(Stamp, Step)>,
    pub fell: Option<(Stamp, Step)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Followed {
    pub facts: Facts,
    /// What its object said last before it was deleted, and what its Events say.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) stated: Option<(Statement, Seq)>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) announced: Option<(Statement, Stamp)>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) came: Option<(CreateReason, String, Seq)>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) marked_at: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    retiring_since: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    events: VecDeque<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pending {
    pub machine: Name,
    pub seen: Stamp,
    pub how: How,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Doubt {
    pub removal: Stamp,
    pub removed: Name,
    pub set: Name,
    pub serial: u64,
    pub order: Order,
    pub rollout: bool,
}

impl Doubt {
    pub fn due(&self) -> Time {
        self.removal.at + SETTLING
    }
}

impl Recorded {
    fn present(&self) -> impl Iterator<Item = &Tracked> {
        self.groups.values().filter(|tracked| tracked.group.life != Life::Gone)
    }

    pub(super) fn sets(&self) -> impl Iterator<Item = &Tracked> {
        self.present().filter(|tracked| tracked.group.tier == Tier::Set)
    }

    /// The groups above the sets that have a count, from the top.
    pub(super) fn heads(&self) -> impl Iterator<Item = &Tracked> {
        [Tier::Pool, Tier::Deployment].into_iter().filter_map(|tier| {
            self.present().find(|tracked| tracked.group.tier == tier && tracked.group.replicas.is_some())
        })
    }

    /// The group whose count a machine of this set answers to.
    pub(super) fn group_of(&self, set: &str) -> Option<&Tracked> {
        let is_set = |tracked: &&Tracked| tracked.group.tier == Tier::Set && *tracked.group.id.name == *set;
        self.groups.values().find(is_set).or_else(|| self.heads().last())
    }

    /// The staying machines that count against a group.
    pub(super) fn staying_in(&self, tracked: &Tracked) -> usize {
        match tracked.group.tier {
            Tier::Set => self.staying.get(&tracked.group.id.name).copied().unwrap_or(0),
            _ => self.staying.values().sum(),
        }
    }

    pub(super) fn newest_set(&self) -> Option<&Tracked> {
        self.sets().max_by_key(|set| (set.group.revision, set.first_record))
    }

    /// The name of the set that has the present template; empty if there is none.
    pub(in crate::pool) fn template(&self) -> Name {
        self.newest_set().map(|set| set.group.id.name.clone()).unwrap_or_default()
    }

    pub(super) fn rollout(&self) -> Basis {
        Basis::Rollout { to: self.template(), note: self.present().find_map(|tracked| tracked.group.rollout.clone()) }
    }

    /// The pool's count, if it has one.
    pub fn replicas(&self) -> Option<u32> {
        self.heads().next().map_or_else(|| self.in_sets(), |head| head.group.replicas)
    }

    /// The write that last changed the pool's count.
    pub(crate) fn count_edit(&self) -> Edit {
        let source = self.heads().next().or_else(|| self.sets().max_by_key(|set| set.count.record));
        source.map(|tracked| tracked.group.edit.clone()).unwrap_or_default()
    }

    pub(super) fn in_sets(&self) -> Option<u32> {
        self.sets().filter_map(|set| set.group.replicas).reduce(u32::saturating_add)
    }

    /// The count, with the surge that a rollout has asked for.
    pub(super) fn asked(&self) -> Option<usize> {
        let replicas = self.replicas()? as usize;
        Some(match self.sets().filter(|set| set.group.replicas > Some(0)).count() {
            0 if self.sets().next().is_none() => replicas + self.outdated.len(),
            0 | 1 => replicas,
            _ => replicas.max(self.in_sets().unwrap_or(0) as usize),
        })
    }

    /// Whether nothing of the pool is left to tell of.
    pub(crate) fn is_over(&self) -> bool {
        self.present().next().is_none()
            && self.machines.is_empty()
            && self.findings.is_empty()
            && self.doubts.is_empty()
    }

    fn is_news(&self, sighting: &Sighting) -> bool {
        match sighting {
            Sighting::RunBy { controller, grace } => (self.controller, self.grace) != (*controller, *grace),
            Sighting::Group { group, .. } => match self.groups.get(&group.key()) {
                Some(known) => known.group != Group { edit: known.group.edit.clone(), ..(**group).clone() },
                None => group.life != Life::Gone,
            },
            Sighting::Machine { name, facts, .. } => self.machines.get(name).is_none_or(|known| known.facts != **facts),
            Sighting::Strays(nodes) => self.strays != *nodes,
            Sighting::Event { machine: None, note } => !self.events.contains(&note.digest),
            Sighting::Event { machine: Some(name), note } => {
                self.machines.get(name).is_some_and(|known| !known.events.contains(&note.digest))
            }
        }
    }

    fn see(&mut self, stamp: Stamp, sighting: &Sighting) {
        match sighting {
            Sighting::RunBy { controller, grace } => (self.controller, self.grace) = (*controller, *grace),
            Sighting::Group { group, .. } => self.see_group(stamp, group),
            Sighting::Machine { name, facts, how } => self.see_machine(stamp, name, facts, *how),
            Sighting::Strays(nodes) => self.strays.clone_from(nodes),
            Sighting::Event { machine, note } => {
                let mut events = &mut self.events;
                if let Some(followed) = machine.as_ref().and_then(|name| self.machines.get_mut(name)) {
                    if let Some(reason) = note.came {
                        followed.came = Some((reason, format!("Event {}: {}", note.reason, note.message), stamp.seq));
                    }
                    followed.announced = note.goes.clone().map(|goes| (goes, stamp)).or(followed.announced.take());
                    events = &mut followed.events;
                }
                events.push_front(note.digest.clone());
                events.truncate(EVENTS_REMEMBERED);
            }
        }
    }

    fn see_group(&mut self, stamp: Stamp, group: &Group) {
        let new = || Tracked { first_record: stamp.seq, ..Tracked::default() };
        let tracked = self.groups.entry(group.key()).or_insert_with(new);
        let from = tracked.group.replicas;
        if let Some(to) = group.replicas.filter(|to| Some(*to) != from) {
            let step = Some((stamp, Step { group: group.key(), from, to, by: group.edit.manager.clone() }));
            *(if Some(to) < from { &mut tracked.fell } else { &mut tracked.rose }) = step;
            tracked.count.note_writer(stamp.at, to, &group.edit.manager, false);
            tracked.count.set(stamp, to);
        }
        (tracked.group, tracked.record) = (group.clone(), stamp.seq);
    }

    fn see_machine(&mut self, stamp: Stamp, name: &Name, facts: &Facts, how: How) {
        let pending = || Pending { machine: name.clone(), seen: stamp, how };
        if !self.machines.contains_key(name) {
            self.arrivals.push_back(pending());
        }
        let followed = self.machines.entry(name.clone()).or_default();
        if followed.facts.life == Life::Present && matches!(facts.life, Life::Deleting | Life::Gone) {
            self.departures.push_back(pending());
        }
        // Deleting a machine overwrites what was said before, and that is the better evidence.
        let keep = followed.stated.as_ref().is_some_and(|(old, _)| match &facts.stated {
            Some(new) => old == new || (facts.life != Life::Present && (old.decisive || !new.decisive)),
            None => facts.life != Life::Present,
        });
        if !keep {
            followed.stated = facts.stated.clone().map(|stated| (stated, stamp.seq));
        }
        followed.marked_at = facts.mark.as_ref().map(|_| followed.marked_at.unwrap_or(stamp.at));
        followed.facts = facts.clone();
        match facts.outdated && facts.life == Life::Present {
            true => self.outdated.insert(name.clone()),
            false => self.outdated.remove(name),
        };
    }

    fn take_removal(&mut self, stamp: Stamp, remove: &Remove) {
        take_pending(&mut self.departures, &remove.machine);
        let Some(followed) = self.machines.get_mut(&remove.machine) else { return };
        let set = followed.facts.set.clone();
        use RemovalReason::{Marked, PoolDeleted, Rollout, ScaleDown, Surplus};
        if matches!(remove.reason, ScaleDown | Marked | Rollout | Surplus | PoolDeleted) {
            followed.retiring_since = Some(stamp.at);
            self.retiring.insert((stamp.at, remove.machine.clone()));
        }
        if let Grounds::Recorded(account) = &remove.grounds
            && let Some(order) = account.order.filter(|_| account.phase == Phase::Ready && account.mark.is_none())
            && account.passed_over.iter().any(|(_, phase)| *phase == Phase::Unhealthy)
        {
            let (removed, serial, rollout) = (remove.machine.clone(), followed.serial(), remove.reason == Rollout);
            self.doubts.push_back(Doubt { removal: stamp, removed, set: set.clone(), serial, order, rollout });
        }
        self.count_out(&set);
        self.gaps.entry(set).or_default().push_back((remove.machine.clone(), stamp.seq));
    }

    fn count_out(&mut self, set: &Name) {
        if let Some(staying) = self.staying.get_mut(set) {
            *staying = staying.saturating_sub(1);
        }
        self.staying.retain(|_, staying| *staying > 0);
    }

    fn end(&mut self, name: &Name) {
        let Some(followed) = self.machines.remove(name) else { return };
        if followed.facts.life == Life::Superseded {
            self.count_out(&followed.facts.set);
        }
        if let Some(since) = followed.retiring_since {
            self.retiring.remove(&(since, name.clone()));
        }
    }

    /// Drops the gaps that no count wants filled, and the groups that are gone and explain nothing any more.
    fn tidy(&mut self) {
        let mut gaps = std::mem::take(&mut self.gaps);
        gaps.retain(|set, gaps| {
            let room = |group: &Tracked| (group.count.value as usize).saturating_sub(self.staying_in(group));
            gaps.truncate(self.group_of(set).map_or(0, room));
            !gaps.is_empty()
        });
        self.gaps = gaps;
        let mut groups = std::mem::take(&mut self.groups);
        groups.retain(|_, tracked| tracked.group.life != Life::Gone || self.staying_in(tracked) > 0);
        self.groups = groups;
    }
}

impl Followed {
    /// Orders machines by age, as a serial number does.
    pub(super) fn serial(&self) -> u64 {
        self.facts.created.map_or(0, |created| created.max(0).unsigned_abs() / 1000)
    }
}

fn take_pending(queue: &mut VecDeque<Pending>, machine: &Name) {
    if let Some(index) = queue.iter().position(|pending| pending.machine == *machine) {
        queue.remove(index);
    }
}

impl Pool {
    pub(in crate::pool) fn is_new_sighting(&self, sighting: &Sighting) -> bool {
        self.recorded.as_ref().is_none_or(|recorded| recorded.is_news(sighting))
    }

    /// Folds what is particular to a recorded pool, after all else.
    pub(in crate::pool) fn follow_observation(&mut self, stamp: Stamp, observation: &PoolObservation) {
        match (observation, &mut self.recorded) {
            (PoolObservation::Recorded(sighting), recorded) => {
                let recorded = recorded.get_or_insert_default();
                let template = recorded.template();
                recorded.see(stamp, sighting);
                self.blueprint.provider = recorded.controller.slug().into();
                if template != recorded.template() || matches!(sighting, Sighting::RunBy { .. }) {
                    self.reindex();
                }
            }
            (PoolObservation::Standing { machine, standing }, Some(recorded)) if standing.end.is_some() => {
                recorded.end(machine);
            }
            _ => {}
        }
        let machine = match observation {
            PoolObservation::Recorded(sighting) => sighting.machine(),
            PoolObservation::Standing { machine, .. } => Some(machine),
            PoolObservation::Found(found) => Some(&found.identity.name),
            _ => None,
        };
        self.take_stock(stamp, machine);
    }

    pub(in crate::pool) fn follow_decision(&mut self, stamp: Stamp, decision: &PoolDecision) {
        let Some(recorded) = &mut self.recorded else { return };
        let machine = match decision {
            PoolDecision::Create(create) => Some(&create.grant.identity.name),
            PoolDecision::Remove(remove) => Some(&remove.machine),
            PoolDecision::Finding(finding) => finding.problem.machine(),
            PoolDecision::FindingOver(key) => recorded.findings.get(key).and_then(|(_, open)| open.problem.machine()),
            _ => None,
        }
        .cloned();
        match decision {
            PoolDecision::Create(create) => {
                let identity = &create.grant.identity;
                take_pending(&mut recorded.arrivals, &identity.name);
                *recorded.staying.entry(identity.template.clone()).or_default() += 1;
                if let Some(gaps) = recorded.gaps.get_mut(&identity.template).filter(|_| create.replaces.is_some()) {
                    gaps.pop_front();
                }
            }
            PoolDecision::Remove(remove) => recorded.take_removal(stamp, remove),
            PoolDecision::Finding(finding) if finding.problem.lasts() => {
                let began = recorded.findings.get(&finding.problem.key()).map_or(stamp, |(began, _)| *began);
                recorded.findings.insert(finding.problem.key(), (began, (**finding).clone()));
            }
            PoolDecision::Finding(_) | PoolDecision::DoubtCleared { .. } => drop(recorded.doubts.pop_front()),
            PoolDecision::FindingOver(key) => drop(recorded.findings.remove(key)),
            _ => {}
        }
        self.take_stock(stamp, machine.as_ref());
    }

    /// `machine` is the one that the record is about.
    fn take_stock(&mut self, stamp: Stamp, machine: Option<&Name>) {
        if let Some(machine) = machine {
            self.suspect(machine);
        }
        let Some(recorded) = &mut self.recorded else { return };
        recorded.ripen(stamp.at);
        recorded.tidy();
        let has = self.index.live + recorded.strays.len();
        let excess = recorded.asked().map_or(0, |asked| has.saturating_sub(asked));
        recorded.over_since = (excess > 0).then(|| recorded.over_since.unwrap_or(stamp));
        let pressing = excess > recorded.retiring.len();
        recorded.pressing_since = pressing.then(|| recorded.pressing_since.unwrap_or(stamp.at));
        if recorded.replicas().is_none() {
            self.count.value = u32::try_from(self.index.staying).unwrap_or(u32::MAX);
        }
    }
}
