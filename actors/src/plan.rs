//! What the rules would do with another spec, if every call succeeded and every new machine joined.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::machine::{End, Sick, Standing, Symptom};
use crate::pool::{Pool, PoolDecision, PoolObservation, SpecSeen, Wait};
use crate::{Blueprint, Candidate, Edit, Name, PoolSpec, Span, Stamp, Stream, Time};

/// A plan stops after this many creates, restarts and removals.
pub const MAX_PLANNED: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub waves: Vec<Wave>,
    /// What the pool would still wait for at the end.
    pub waits: Vec<Wait>,
    /// It goes on past [`MAX_PLANNED`].
    pub cut: bool,
    /// More Nodes match `spec.adopt` than are known, and nothing is created before they are adopted.
    pub more_to_adopt: bool,
}

/// Decisions that are made together.
#[derive(Clone, Debug, PartialEq)]
pub struct Wave {
    pub when: When,
    pub decisions: Vec<PoolDecision>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum When {
    AtOnce,
    /// After the short wait for a mark or a lower count.
    AfterGrace,
    /// Once the timeout of the machines that the new `health.conditions` make unhealthy has expired.
    AfterTimeout,
    /// Once the machines that are leaving are gone.
    OnceGone,
    /// Once the new machines are ready, and have been for `rollout.minReady`.
    OnceReady,
}

/// `pool` is the pool as it stands, or [`Pool::new`] for one that does not exist yet. A pause is taken to end now.
///
/// `conditions` has, for each machine whose Node is known, the first of `spec.health.conditions` that holds on it.
pub fn plan(
    pool: Pool,
    now: Time,
    mut spec: PoolSpec,
    blueprint: Blueprint,
    candidates: Option<Vec<Candidate>>,
    conditions: BTreeMap<Name, Option<String>>,
) -> Plan {
    let names = |leaving| {
        let busy = pool
            .members
            .values()
            .filter(move |member| member.leaving.is_some() == leaving && !member.is_drain_deferred());
        busy.filter(move |member| leaving || !member.standing.joined).map(|member| member.identity.name.clone())
    };
    let (leaving, joining) = (names(true).collect(), names(false).collect());
    // The count is put down to its present writer, as a plan cannot know of a fight.
    let manager = pool.count.writer.as_ref().and_then(|writer| writer.manager.clone());
    let edit = Edit { manager, uid: pool.uid.clone(), ..Edit::default() };
    let count = PoolObservation::Replicas { from: pool.count.written(), to: spec.replicas.take(), edit: edit.clone() };
    let (mut first, more) = match candidates {
        None if spec.adopt == pool.spec.adopt => (pool.candidates.clone(), pool.more_candidates),
        given => (given.unwrap_or_default(), false),
    };
    first.retain(|candidate| !pool.members.contains_key(&candidate.node));
    Candidate::sort(&mut first);
    spec.paused = false;
    let mut rehearsal = Rehearsal { pool, now, leaving, joining, last_join: now, failing: Vec::new() };
    rehearsal.hear(PoolObservation::Spec(Box::new(SpecSeen { spec, blueprint, edit })));
    rehearsal.hear(PoolObservation::PauseAnnotation(None));
    rehearsal.hear(count);
    rehearsal.hear(PoolObservation::Candidates { first, more });
    rehearsal.hear(PoolObservation::Sight(None));
    conditions.into_iter().for_each(|(machine, condition)| rehearsal.apply_condition(machine, condition));

    let (mut plan, mut room, mut next) = (Plan::default(), MAX_PLANNED, Some(When::AtOnce));
    while let Some(when) = next {
        let mut decisions = rehearsal.decide(room + 1);
        plan.cut = decisions.len() > room;
        decisions.truncate(room);
        room -= decisions.len();
        plan.waves.extend((!decisions.is_empty()).then_some(Wave { when, decisions }));
        if plan.cut {
            return plan;
        }
        next = rehearsal.go_on();
    }
    plan.more_to_adopt = more && rehearsal.pool.candidates.is_empty();
    plan.waits = rehearsal.pool.waits.into_values().map(|(_, wait)| wait).collect();
    plan
}

struct Rehearsal {
    pool: Pool,
    now: Time,
    leaving: Vec<Name>,
    joining: Vec<Name>,
    last_join: Time,
    /// The machines that the new spec makes unhealthy.
    failing: Vec<Name>,
}

impl Rehearsal {
    fn stamp(&self) -> Stamp {
        Stamp { seq: self.pool.last_record + 1, at: self.now }
    }

    fn hear(&mut self, observation: PoolObservation) {
        if self.pool.is_news(&observation, self.now) {
            self.pool.observe(self.stamp(), &observation);
        }
    }

    /// Judges `machine` again, on whose Node `condition` holds. Other symptoms take precedence.
    fn apply_condition(&mut self, machine: Name, condition: Option<String>) {
        let Some(mut standing) = self.pool.members.get(&machine).map(|member| Box::new(member.standing.clone())) else {
            return;
        };
        match (condition, &standing.sick) {
            (Some(condition), None) if standing.joined => {
                let sick = Sick { since: self.stamp(), symptom: Symptom::Condition(condition), record: 0 };
                (standing.sick, standing.ready_since) = (Some(sick), None);
                self.failing.push(machine.clone());
            }
            (None, Some(Sick { symptom: Symptom::Condition(_), .. })) => {
                (standing.sick, standing.ready_since) = (None, Some(self.now));
            }
            _ => return,
        }
        self.hear(PoolObservation::Standing { machine, standing });
    }

    fn decide(&mut self, most: usize) -> Vec<PoolDecision> {
        let mut acts = Vec::new();
        while let Some(verdict) = self.pool.decide(self.now).filter(|_| acts.len() < most) {
            self.pool.commit(self.stamp(), &verdict.decision);
            match &verdict.decision {
                PoolDecision::Create(create) => {
                    let machine = create.grant.identity.name.clone();
                    self.joining.push(machine.clone());
                    let standing = Box::new(Standing { accepted: true, ..Standing::default() });
                    self.hear(PoolObservation::Standing { machine, standing });
                }
                PoolDecision::Restart { machine, .. } => self.joining.push(machine.clone()),
                PoolDecision::Remove(remove) if remove.drain_deferred => {}
                PoolDecision::Remove(remove) => self.leaving.push(remove.machine.clone()),
                PoolDecision::StartDrain { machine } => {
                    self.leaving.push(machine.clone());
                    continue;
                }
                PoolDecision::CancelRemoval { machine, .. } => self.leaving.retain(|name| name != machine),
                _ => continue,
            }
            acts.push(verdict.decision);
        }
        acts
    }

    /// Lets the next thing happen, the quickest first. `None` when nothing more will.
    fn go_on(&mut self) -> Option<When> {
        if let Some(until) = self.pool.grace_ends(self.now) {
            self.now = until;
            return Some(When::AfterGrace);
        }
        if !self.leaving.is_empty() {
            for machine in std::mem::take(&mut self.leaving) {
                let standing = Box::new(Standing { end: Some(End::Gone), ..Standing::default() });
                self.hear(PoolObservation::Standing { machine, standing });
            }
            return Some(When::OnceGone);
        }
        let min_ready = self.pool.spec.rollout.min_ready;
        if !self.joining.is_empty() {
            for machine in std::mem::take(&mut self.joining) {
                let Some(member) = self.pool.members.get(&machine) else { continue };
                let (marked, kept, ready_since) = (member.standing.marked, member.standing.kept, Some(self.now));
                let standing =
                    Standing { accepted: true, joined: true, ready_since, marked, kept, ..Standing::default() };
                self.hear(PoolObservation::Standing { machine, standing: Box::new(standing) });
            }
            self.last_join = self.now;
            return Some(When::OnceReady);
        }
        let deadlines = self.failing.iter().filter_map(|name| self.pool.get_remediation_deadline(name));
        if let Some(deadline) = deadlines.filter(|deadline| *deadline > self.now).min() {
            self.now = deadline;
            return Some(When::AfterTimeout);
        }
        let rolling = self.pool.updated() < self.pool.counts().staying;
        (rolling && min_ready > Span::ZERO && self.now < self.last_join + min_ready).then(|| {
            self.now = self.last_join + min_ready;
            When::OnceReady
        })
    }
}
