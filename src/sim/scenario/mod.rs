//! The scenario format, as `docs/scenarios.md` describes it.

mod expect;
mod step;
mod values;
mod writing;

use std::collections::BTreeMap;

use herdbook_actors::{PoolSpec, Span};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_saphyr::Spanned;

pub use expect::*;
pub use step::*;
pub use values::{Jump, Vms};
pub(crate) use writing::changes;

use crate::cli::BadInput;
use crate::cluster::crds::MAX_POOL_NAME;
use crate::yaml::{Source, line};
use values::Ordered;
use writing::flow;

/// The longest that a scenario may run.
const MAX_UNTIL: Span = Span::minutes(366 * 24 * 60);

/// Pools, what happens to them, and what should come of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scenario {
    /// In file order: a step means the first, unless it names another.
    pub pools: Vec<(String, PoolSpec)>,
    pub world: Physics,
    /// In the order in which they run.
    pub steps: Vec<Step>,
    pub until: Span,
    /// The seed, where the caller gives none.
    pub seed: u64,
    /// Whether the storm's checker judges the run too.
    pub invariants: bool,
    pub expect: BTreeMap<String, Expect>,
}

/// How long things take in the simulated world, and how much it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Physics {
    pub create_time: Span,
    pub join_time: Span,
    pub drain_time: Span,
    pub delete_time: Span,
    pub node_grace: Span,
    pub notice_time: Span,
    /// The most VMs that the provider holds.
    pub quota: Option<u32>,
    /// How many static addresses each pool has. Unset means that machines need none.
    pub addresses: Option<u16>,
    /// The most that a call, and again its reply, is on its way.
    pub call_time: Span,
    /// The most that news is late, on top of `notice_time`.
    pub news_delay: Span,
    /// Whether some news comes twice.
    pub repeat_news: bool,
    /// The most that a record takes to become durable.
    pub sync_time: Span,
}

impl Default for Physics {
    fn default() -> Physics {
        Physics {
            create_time: Span::seconds(20),
            join_time: Span::seconds(40),
            drain_time: Span::seconds(5),
            delete_time: Span::seconds(10),
            node_grace: Span::seconds(50),
            notice_time: Span::seconds(1),
            quota: None,
            addresses: None,
            call_time: Span::ZERO,
            news_delay: Span::ZERO,
            repeat_news: false,
            sync_time: Span::ZERO,
        }
    }
}

/// A scenario with the lines of its parts, before they are checked against each other.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a scenario, with pools, steps and until")]
struct Written {
    pools: Spanned<Ordered<Spanned<String>, PoolSpec>>,
    #[serde(default)]
    world: Physics,
    #[serde(default)]
    steps: Vec<Spanned<Step>>,
    until: Spanned<Span>,
    #[serde(default)]
    seed: u64,
    #[serde(default)]
    invariants: bool,
    #[serde(default)]
    expect: Ordered<Spanned<String>, Expect>,
}

impl Scenario {
    /// Reads and checks a scenario. An error names the file, the line and the cause.
    pub fn read(source: &Source) -> Result<Scenario, BadInput> {
        let Written { pools, world, mut steps, until, seed, invariants, expect } = source.document("scenario")?;
        if until.value > MAX_UNTIL {
            return Err(source.error(line(&until), format!("a scenario runs for at most {MAX_UNTIL}")));
        }
        if pools.value.0.is_empty() {
            return Err(source.error(line(&pools), "a scenario needs at least one pool"));
        }
        let mut scenario = Scenario { world, until: until.value, seed, invariants, ..Scenario::default() };
        for (name, spec) in pools.value.0 {
            check_name(&name.value).and_then(|()| check_spec(&spec)).map_err(|e| source.error(line(&name), e))?;
            scenario.pools.push((name.value, spec));
        }
        let mut specs: Vec<PoolSpec> = scenario.pools.iter().map(|(_, spec)| spec.clone()).collect();
        steps.sort_by_key(|step| step.value.at);
        for step in steps {
            scenario.check_step(&step.value, &mut specs).map_err(|cause| source.error(line(&step), cause))?;
            scenario.steps.push(step.value);
        }
        for (name, expect) in expect.0 {
            let checked = scenario.pool(Some(&name.value)).and_then(|_| expect.check(scenario.until));
            checked.map_err(|cause| source.error(line(&name), cause))?;
            scenario.expect.insert(name.value, expect);
        }
        Ok(scenario)
    }

    /// The place of the named pool in `pools`, or of the first.
    pub fn pool(&self, name: Option<&str>) -> Result<usize, String> {
        let Some(name) = name else { return Ok(0) };
        self.pools.iter().position(|(known, _)| known == name).ok_or_else(|| {
            let known: Vec<&str> = self.pools.iter().map(|(known, _)| known.as_str()).collect();
            format!("there is no pool {name:?}; the scenario has {}", known.join(", "))
        })
    }

    fn check_step(&self, step: &Step, specs: &mut [PoolSpec]) -> Result<(), String> {
        let spec = &mut specs[self.pool(step.pool.as_deref())?];
        if let Some(patch) = step.action.patch() {
            *spec = patched(spec, &patch)?;
        }
        Ok(())
    }
}

fn check_name(name: &str) -> Result<(), String> {
    let plain = name.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-');
    if plain && (1..=MAX_POOL_NAME).contains(&name.len()) {
        return Ok(());
    }
    Err(format!("the pool name {name:?} is not 1 to {MAX_POOL_NAME} lower-case letters, digits and '-'"))
}

fn check_spec(spec: &PoolSpec) -> Result<(), String> {
    if !spec.provider.is_null() {
        return Err("a simulated pool has no provider; the action `template` stands for a change of it".to_owned());
    }
    if spec.adopt.is_some() {
        return Err("`adopt` is not simulated: the world has no Nodes without an owner".to_owned());
    }
    spec.validate_change(&PoolSpec::default())
}

/// The spec after a JSON merge patch.
pub(crate) fn patched(spec: &PoolSpec, patch: &Value) -> Result<PoolSpec, String> {
    let mut merged = json!(spec);
    json_patch::merge(&mut merged, patch);
    let spec = serde_json::from_value(merged).map_err(|error| format!("in this patch: {error}"))?;
    check_spec(&spec).map(|()| spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Scenario, String> {
        Scenario::read(&Source::new("s.yaml", text)).map_err(|error| error.0)
    }

    #[test]
    fn a_mistake_gets_its_line_and_cause() {
        let mistakes = [
            ("steps: [{at: 5m, powerof: 1}]", "`powerof`"),
            ("steps: [{at: 5 minutes, powerOff: 1}]", "is not a duration"),
            ("steps: [{powerOff: 1}]", "`at`"),
            ("steps: [{at: 1m}]", "needs an action"),
            ("steps: [{at: 1m, powerOff: 1, heal: 2}]", "one action"),
            ("steps: [{at: 1m, powerOff: 0}]", "numbered from 1"),
            ("steps: [{at: 1m, powerOff: 1, for: 1m}]", "`for` does not go with"),
            ("steps: [{at: 1m, fault: providerDown}]", "needs `for`"),
            ("steps: [{at: 1m, fault: providerDown, for: 1m, zone: a}]", "`zone` does not go with"),
            ("steps: [{at: 1m, scale: 1, pool: b}]", "no pool \"b\""),
            ("steps: [{at: 1m, scale: 2000000}]", "at most"),
            ("steps: [{at: 1m, patch: {helth: {}}}]", "`helth`"),
            ("steps: [{at: 1m, patch: {autoscaling: {min: 3, max: 2}}}]", "is above"),
            ("world: {jointime: 1s}", "`jointime`"),
            ("expect: {b: {ready: 1}}", "no pool \"b\""),
            ("expect: {a: {ready: [3, 1]}}", "least"),
            ("expect: {a: {removed: {1: Gone}}}", "`Gone`"),
            ("expect: {a: {at: [{time: 2h, ready: 1}]}}", "after `until`"),
        ];
        for (text, cause) in mistakes {
            let message = read(&format!("pools: {{a: {{replicas: 1}}}}\nuntil: 1h\n{text}\n")).unwrap_err();
            assert!(message.starts_with("s.yaml:3: ") && message.contains(cause), "{text} gave {message}");
        }
    }

    #[test]
    fn the_first_pool_is_the_first_in_the_file_and_steps_of_one_instant_keep_their_order() {
        let steps = "[{at: 2m, scale: 3}, {at: 1m, scale: 2}, {at: 1m, scale: null}]";
        let scenario = read(&format!("pools: {{z: {{}}, a: {{}}}}\nuntil: 1h\nsteps: {steps}")).unwrap();
        assert_eq!(scenario.pools[0].0, "z");
        let actions: Vec<Action> = scenario.steps.into_iter().map(|step| step.action).collect();
        assert_eq!(actions, [Some(2), None, Some(3)].map(Action::Scale));
    }
}
