//! `replay`: would the rules decide the same again, and would they with other settings?

use herdbook_journal::Seq;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Horizon, Inquiry, Moment, Query, QueryError, describe_machine_decision, describe_pool_decision, names_pool,
    timestamp,
};
use crate::replay::{self, Decision, Difference, Options, act};
use crate::{Name, PoolSpec, RULES_VERSION, StreamId, recorded};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Replay {
    /// `PATH=VALUE` for each field of the spec to suppose otherwise. A value is JSON, or else plain text.
    pub set: Vec<String>,
    /// `POOL` or `NAMESPACE/POOL`.
    pub pool: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplayAnswer {
    pub what_if: bool,
    pub records: u64,
    /// How many decisions came out the same, before any difference.
    pub decisions: u64,
    pub difference: Option<FirstDifference>,
    /// What the comparison cannot tell.
    pub notes: Vec<String>,
    pub journal: Horizon,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FirstDifference {
    /// The recorded decision; or, if there is none, the last record before the derived one.
    pub record: Seq,
    pub time: Timestamp,
    pub namespace: Name,
    pub pool: Name,
    pub machine: Option<Name>,
    /// Either is null where nothing was decided.
    pub recorded: Option<Side>,
    pub derived: Option<Side>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Side {
    /// The version of the rules.
    pub rules: u16,
    pub machine: Option<Name>,
    pub reason: Option<String>,
    pub text: String,
    /// The whole decision, in the journal's form.
    pub decision: Value,
}

impl Query for Replay {
    const NAME: &'static str = "replay";
    type Answer = ReplayAnswer;

    fn answer(&self, inquiry: &Inquiry) -> Result<ReplayAnswer, QueryError> {
        let settings: Vec<Setting> = self.set.iter().map(|text| Setting::parse(text)).collect::<Result<_, _>>()?;
        suppose(&settings, &PoolSpec::default(), false).map_err(QueryError::BadInput)?;
        if !settings.is_empty() && inquiry.unscoped_reader().installation() == recorded::INSTALLATION {
            return Err(QueryError::BadInput(
                "another controller made this journal's decisions, so herdbook cannot tell what it would have done; \
                 `herdbook findings` has a second opinion"
                    .to_owned(),
            ));
        }
        let wanted = |pool: &str| {
            inquiry.scope().allows_pool(pool) && self.pool.as_ref().is_none_or(|name| names_pool(name, pool))
        };
        let supposition = |spec: &PoolSpec| suppose(&settings, spec, true);
        let options = Options {
            pools: &wanted,
            supposition: (!settings.is_empty()).then_some(&supposition),
            until: Some(inquiry.now().at),
            progress: &|seq| inquiry.report_progress(seq),
        };
        let replayed = replay::replay_with(inquiry.unscoped_reader(), options).map_err(|error| match error {
            replay::ReplayError::Supposition(message) => QueryError::BadInput(message),
            replay::ReplayError::Journal(error) => error.into(),
        })?;
        if let Some(pool) = self.pool.as_ref().filter(|_| replayed.records == 0) {
            return Err(QueryError::BadInput(format!("the journal has no record of a pool {pool:?}")));
        }
        let mut notes = Vec::new();
        if replayed.difference.is_some() && !settings.is_empty() {
            notes.push("History after that point is unknown: the world would have answered differently.".to_owned());
        }
        if settings.iter().any(|setting| setting.path[0] == "drain") {
            notes.push(
                "Only creates, restarts and removals are compared, not when a drain would have ended.".to_owned(),
            );
        }
        Ok(ReplayAnswer {
            what_if: !settings.is_empty(),
            records: replayed.records,
            decisions: replayed.decisions,
            difference: replayed.difference.map(|difference| FirstDifference::of(difference, inquiry)),
            notes,
            journal: inquiry.horizon()?,
        })
    }
}

impl FirstDifference {
    fn of(difference: Difference, inquiry: &Inquiry) -> FirstDifference {
        let Difference { record, wall, at, stream, recorded, derived } = difference;
        let clock = inquiry.clock(Moment { seq: record, wall, at });
        let (pool, own) = match stream {
            StreamId::Machine(pool, machine) => (pool, Some(machine)),
            StreamId::Pool(pool) => (pool, None),
            StreamId::Herd => Default::default(),
        };
        let side = |rules, decision: Decision| {
            let (act, text) = match &decision {
                Decision::Pool(decision) => (act(decision), describe_pool_decision(decision, &clock)),
                Decision::Machine(decision) => (None, describe_machine_decision(decision)),
            };
            let (machine, reason) = act.map(|(_, machine, reason)| (machine.clone(), reason.to_owned())).unzip();
            Side { rules, machine: machine.or(own.clone()), reason, text, decision: json!(decision) }
        };
        let recorded = recorded.map(|(rules, decision)| side(rules, decision));
        let derived = derived.map(|decision| side(RULES_VERSION, decision));
        let machine = derived.iter().chain(&recorded).find_map(|side| side.machine.clone());
        let (time, namespace) = (timestamp(wall), pool.namespace);
        FirstDifference { record, time, namespace, pool: pool.name, machine, recorded, derived }
    }
}

struct Setting {
    path: Vec<String>,
    value: String,
}

impl Setting {
    fn parse(text: &str) -> Result<Setting, QueryError> {
        let bad = |why: &str| Err(QueryError::BadInput(format!("cannot set {text:?}: {why}")));
        let Some((path, value)) = text.split_once('=') else { return bad("write it like health.unhealthyTimeout=2m") };
        let path = path.trim();
        // The key of a label or a resource has dots of its own.
        let path: Vec<String> = path.strip_prefix("spec.").unwrap_or(path).splitn(3, '.').map(str::to_owned).collect();
        match (&*path[0], path.get(1).map(String::as_str)) {
            ("provider", _) => bad("the journal holds only its hash; rollout.revision stands for a new template"),
            ("cluster" | "adopt", _) => bad("the journal holds only the Nodes that the pool had"),
            ("health", Some("conditions")) => bad("the journal holds only the Node conditions that were listed"),
            _ => Ok(Setting { path, value: value.trim().to_owned() }),
        }
    }

    fn apply(&self, spec: &Value) -> Result<Value, String> {
        let with = |value| {
            let mut spec = spec.clone();
            let mut place = &mut spec;
            for key in &self.path {
                if !place.is_object() {
                    *place = json!({});
                }
                place = &mut place[key];
            }
            *place = value;
            spec
        };
        let fits = |spec: Value| PoolSpec::deserialize(&spec).map(|_| spec).map_err(|error| error.to_string());
        let as_text = fits(with(json!(self.value)));
        match serde_json::from_str(&self.value) {
            Ok(value) => fits(with(value)).or_else(|error| as_text.or(Err(error))),
            Err(_) => as_text,
        }
    }
}

/// `whole` is whether `spec` is a real one. Of a blank one, only mistakes in the settings themselves are errors.
fn suppose(settings: &[Setting], spec: &PoolSpec, whole: bool) -> Result<PoolSpec, String> {
    let mut json = json!(spec);
    if json["autoscaling"].is_null() && settings.iter().any(|setting| setting.path[0] == "autoscaling") {
        json["autoscaling"] = json!({"max": crate::MAX_REPLICAS});
    }
    for setting in settings {
        json = setting.apply(&json).map_err(|error| format!("cannot set {}: {error}", setting.path.join(".")))?;
    }
    let spec = PoolSpec::deserialize(&json).map_err(|error| error.to_string())?;
    if whole { spec.validate().map(|()| spec) } else { Ok(spec) }
}
