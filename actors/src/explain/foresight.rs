//! `plan`: what applying a HerdPool would do now.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Horizon, Inquiry, Query, QueryError, count, describe_pool_decision, names_pool};
use crate::plan::{self, When};
use crate::pool::{Blindness, Pool};
use crate::replay::act;
use crate::{Blueprint, Candidate, Name, PoolKey, PoolSpec};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    /// `POOL` or `NAMESPACE/POOL`. Unset means the only one.
    pub pool: Option<String>,
    /// Each of these that is unset stays as it is.
    pub spec: Option<PoolSpec>,
    pub blueprint: Option<Blueprint>,
    pub replicas: Option<u32>,
    /// The Nodes that match `spec.adopt`.
    pub candidates: Option<Vec<Candidate>>,
    /// By Node UID, the first of the spec's `health.conditions` that holds, as `TYPE=STATUS`.
    #[serde(rename = "nodeConditions", skip_serializing_if = "BTreeMap::is_empty")]
    pub node_conditions: BTreeMap<Name, Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanAnswer {
    pub namespace: Name,
    pub pool: Name,
    /// The journal does not know the pool.
    pub new: bool,
    /// The steps are those that would follow once it is resumed.
    #[serde(default)]
    pub paused: bool,
    pub steps: Vec<PlannedStep>,
    /// What the pool would still wait for at the end.
    pub waiting: Vec<PlannedWait>,
    pub notes: Vec<String>,
    pub journal: Horizon,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedStep {
    /// Steps of one wave are decided together. It counts from 1.
    pub wave: usize,
    pub when: When,
    /// `create`, `restart`, `remove`, or `keep` for a removal that is cancelled.
    pub action: String,
    pub machine: Name,
    pub reason: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedWait {
    pub reason: String,
    pub text: String,
}

impl Query for Plan {
    const NAME: &'static str = "plan";
    type Answer = PlanAnswer;

    fn answer(&self, inquiry: &Inquiry) -> Result<PlanAnswer, QueryError> {
        let (pool, now) = (self.find_pool(inquiry)?, inquiry.now());
        let mut spec =
            self.spec.clone().unwrap_or_else(|| PoolSpec { replicas: pool.count.field, ..pool.spec.clone() });
        spec.replicas = self.replicas.or(spec.replicas);
        spec.validate_change(&pool.spec).map_err(QueryError::BadInput)?;

        let mut notes = Vec::new();
        let simulated = &*pool.blueprint.provider == "simulator";
        if simulated && self.blueprint.is_some() {
            notes.push("The journal is a simulation's, so the provider section is not compared.".to_owned());
        }
        let (key, new) = (pool.key.clone(), pool.spec_record == 0);
        if let Some(blind) = pool.blind.as_ref().filter(|blind| !new && !matches!(blind, Blindness::Invalid { .. })) {
            notes.push(format!("The plan is made on the last view that herdbook had: {blind}."));
        }
        if spec.adopt.is_some() && self.candidates.is_none() && spec.adopt != pool.spec.adopt {
            notes.push(
                "The Nodes that match spec.adopt are not known; they would be adopted before any create.".to_owned(),
            );
        }
        let blueprint = self.blueprint.clone().filter(|_| !simulated).unwrap_or_else(|| pool.blueprint.clone());
        let (from, to) = (&pool.blueprint.provider, &blueprint.provider);
        if !from.is_empty() && from != to {
            let cause = format!("{key} cannot move from {from} to {to}, which would not know its VMs: make a new pool");
            return Err(QueryError::BadInput(cause));
        }
        let paused = spec.paused || pool.pause_annotation.is_some();
        if paused {
            notes.push("Nothing is done while the pool is paused. This is the plan for when it resumes.".to_owned());
        }
        let conditions = self.judge_conditions(inquiry, &pool, &spec, &mut notes)?;
        let plan = plan::plan(pool, now.at, spec, blueprint, self.candidates.clone(), conditions);
        if plan.cut {
            notes.push(format!("The plan goes on; only its first {} steps are shown.", plan::MAX_PLANNED));
        }
        if plan.more_to_adopt {
            notes.push(
                "More Nodes match spec.adopt than are on record; they would be adopted before any create.".to_owned(),
            );
        }

        let clock = inquiry.clock(now);
        let waves = plan.waves.iter().zip(1..);
        let decisions =
            waves.flat_map(|(wave, number)| wave.decisions.iter().map(move |next| (number, wave.when, next)));
        let steps = decisions.filter_map(|(wave, when, decision)| {
            let ((action, machine, reason), text) = (act(decision)?, describe_pool_decision(decision, &clock));
            Some(PlannedStep {
                wave,
                when,
                action: action.to_owned(),
                machine: machine.clone(),
                reason: reason.to_owned(),
                text,
            })
        });
        let waits = plan
            .waits
            .iter()
            .map(|wait| PlannedWait { reason: wait.reason().to_string(), text: wait.describe(&clock) });
        let (steps, waiting, journal) = (steps.collect(), waits.collect(), inquiry.horizon()?);
        Ok(PlanAnswer { namespace: key.namespace, pool: key.name, new, paused, steps, waiting, notes, journal })
    }
}

impl Plan {
    /// Returns, by machine, the first of the new `health.conditions` that holds. Notes the machines that are not known.
    fn judge_conditions(
        &self,
        inquiry: &Inquiry,
        pool: &Pool,
        spec: &PoolSpec,
        notes: &mut Vec<String>,
    ) -> Result<BTreeMap<Name, Option<String>>, QueryError> {
        let (mut conditions, mut unknown_count) = (BTreeMap::new(), 0);
        if spec.health.conditions == pool.spec.health.conditions {
            return Ok(conditions);
        }
        let pools = inquiry.pools(inquiry.now().seq)?;
        let machines = pools.get(&pool.key.to_string()).into_iter().flat_map(|flock| &flock.machines);
        let listed: Vec<String> = spec.health.conditions.iter().map(ToString::to_string).collect();
        let is_subset = spec.health.conditions.iter().all(|condition| pool.spec.health.conditions.contains(condition));
        for (name, node) in machines.filter_map(|(name, machine)| Some((name, machine.node.as_ref()?))) {
            let recorded = || node.faults.iter().find(|fault| listed.contains(fault)).cloned();
            match self.node_conditions.get(&node.uid).cloned().or_else(|| is_subset.then(recorded)) {
                Some(condition) => drop(conditions.insert(name.clone(), condition)),
                None => unknown_count += 1,
            }
        }
        if unknown_count > 0 {
            notes.push(format!(
                "The plan cannot tell whether the new health.conditions hold on {}. Each machine on which one holds \
                 turns unhealthy, and health.remedy applies after {}.",
                count(unknown_count, "Node"),
                spec.health.unhealthy_timeout
            ));
        }
        Ok(conditions)
    }

    fn find_pool(&self, inquiry: &Inquiry) -> Result<Pool, QueryError> {
        let pools = inquiry.pools(inquiry.now().seq)?;
        let named = |key: &str| self.pool.as_ref().is_none_or(|name| names_pool(name, key));
        let found: Vec<_> = pools.iter().filter(|(key, _)| named(key)).collect();
        match (found.as_slice(), &self.pool) {
            ([(_, flock)], _) if flock.pool.recorded.is_none() => Ok(flock.pool.clone()),
            // A HerdPool of that name would be a new one.
            ([(_, flock)], _) if self.spec.is_some() => Ok(Pool::new(flock.pool.key.clone())),
            ([(key, _)], _) => {
                Err(QueryError::BadInput(format!("another controller runs {key}, so herdbook cannot plan for it")))
            }
            ([], Some(name)) if self.spec.is_some() => {
                let key = PoolKey::parse(name).unwrap_or_else(|| PoolKey::new("default", name));
                // One that the caller may not see must not pass for new.
                let visible = inquiry.scope().allows(&key.namespace);
                let hidden =
                    || QueryError::BadInput(format!("the namespace {} is not among those read", key.namespace));
                visible.then(|| Pool::new(key.clone())).ok_or_else(hidden)
            }
            ([], name) => Err(QueryError::NotFound(format!("there is no pool {}", name.as_deref().unwrap_or("yet")))),
            (several, _) => {
                let names: Vec<&str> = several.iter().map(|(key, _)| *key).take(10).collect();
                Err(QueryError::BadInput(format!("say which pool is meant: {}", names.join(", "))))
            }
        }
    }
}
