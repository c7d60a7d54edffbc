//! The counters and histograms, record by record.

use std::collections::{BTreeSet, HashMap};

use herdbook_actors::machine::{Answer, Call, MachineObservation};
use herdbook_actors::pool::{Pool, PoolDecision, PoolObservation};
use herdbook_actors::recorded::Problem;
use herdbook_actors::replay::act;
use herdbook_actors::{
    CallError, CreateReason, Event, Fleet, HerdEvent, Name, PoolKey, Record, RemovalReason, StreamId, Time, WaitReason,
};
use herdbook_journal::Seq;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

pub type Labels = Vec<(&'static str, String)>;

/// Repairs that never complete, as when the count drops meanwhile, are forgotten beyond this many.
const MAX_REPAIRS: usize = 10_000;
const CALLS: &[Call] = &[
    Call::Create,
    Call::LookUp,
    Call::Restart,
    Call::Delete,
    Call::Cordon,
    Call::DeleteNode,
    Call::Fence,
    Call::Unfence,
];
const OUTCOMES: [&str; 4] = ["ok", "refused", "unknown", "not_sent"];

pub struct Tally {
    decisions: Family<Labels, Counter>,
    waits: Family<Labels, Counter>,
    findings: Family<Labels, Counter>,
    calls: Family<Labels, Counter>,
    call_seconds: Family<Labels, Histogram>,
    time_to_repair: Family<Labels, Histogram>,
    gaps: Counter,
    /// The pools whose counters have been initialized.
    pools: BTreeSet<PoolKey>,
    /// When each call that has no answer yet was decided.
    calling: HashMap<Seq, Time>,
    /// When the fault was first seen, by the machine whose readiness would end it; or, until that is granted, by the
    /// machine that it will replace.
    repairs: HashMap<Name, Time>,
}

pub fn labels<const N: usize>(pool: &PoolKey, more: [(&'static str, &str); N]) -> Labels {
    let all = [("namespace", &*pool.namespace), ("pool", &*pool.name)].into_iter().chain(more);
    all.map(|(key, value)| (key, value.to_owned())).collect()
}

pub fn seconds() -> Histogram {
    Histogram::new([0.01, 0.05, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 3600.0])
}

impl Default for Tally {
    fn default() -> Tally {
        Tally {
            decisions: Family::default(),
            waits: Family::default(),
            findings: Family::default(),
            calls: Family::default(),
            call_seconds: Family::new_with_constructor(seconds),
            time_to_repair: Family::new_with_constructor(seconds),
            gaps: Counter::default(),
            pools: BTreeSet::new(),
            calling: HashMap::new(),
            repairs: HashMap::new(),
        }
    }
}

impl Tally {
    pub fn register(&self, registry: &mut Registry) {
        registry.register("decisions", "Creates, restarts and removals by reason", self.decisions.clone());
        registry.register("waits", "Waits that began, by reason", self.waits.clone());
        registry.register("findings", "Findings that began in a recorded pool, by kind", self.findings.clone());
        registry.register("calls", "Calls to the provider and on Nodes, by outcome", self.calls.clone());
        registry.register("call_seconds", "From the decision on a call to its answer", self.call_seconds.clone());
        let help = "From the first sign of a fault until the machine, or its replacement, is ready";
        registry.register("time_to_repair_seconds", help, self.time_to_repair.clone());
        registry.register("journal_gaps", "Starts at which records were found missing or damaged", self.gaps.clone());
    }

    /// Creates each pool's counters at zero, because `increase()` ignores the first sample of a series. Drops the
    /// series of deleted pools.
    pub fn sync_pool_series(&mut self, fleet: &Fleet) {
        let existing: BTreeSet<&PoolKey> = fleet.pools.values().map(|flock| &flock.pool.key).collect();
        for key in self.pools.iter().filter(|key| !existing.contains(key)) {
            self.list_pool_series(key, true).for_each(|(family, labels)| _ = family.remove(&labels));
            self.time_to_repair.remove(&labels(key, []));
        }
        self.pools.retain(|key| existing.contains(key));
        for pool in fleet.pools.values().map(|flock| &flock.pool) {
            if self.pools.insert(pool.key.clone()) {
                let series = self.list_pool_series(&pool.key, pool.recorded.is_some());
                series.for_each(|(family, labels)| drop(family.get_or_create(&labels)));
            }
        }
        let managed = fleet.pools.values().map(|flock| &flock.pool).filter(|pool| pool.recorded.is_none());
        let providers: BTreeSet<&str> = managed.map(|pool| &*pool.blueprint.provider).collect();
        for provider in providers.into_iter().filter(|provider| !provider.is_empty()) {
            for (call, outcome) in CALLS.iter().flat_map(|call| OUTCOMES.map(|outcome| (call, outcome))) {
                let labels = vec![
                    ("provider", provider.to_owned()),
                    ("call", format!("{call:?}")),
                    ("outcome", outcome.to_owned()),
                ];
                drop(self.calls.get_or_create(&labels));
            }
        }
    }

    fn list_pool_series(
        &self,
        pool: &PoolKey,
        is_recorded: bool,
    ) -> impl Iterator<Item = (&Family<Labels, Counter>, Labels)> {
        let creates = CreateReason::ALL.iter().map(|reason| ("create", reason.name()));
        let removals = RemovalReason::ALL.iter().map(|reason| ("remove", reason.name()));
        let decisions = creates.chain(removals).chain([("restart", "PowerOn"), ("restart", "Reset")]);
        let decisions = decisions.filter(move |(_, reason)| is_recorded || *reason != "Unknown");
        let kinds = Problem::KINDS.into_iter().filter(move |_| is_recorded);
        decisions
            .map(move |(action, reason)| (&self.decisions, labels(pool, [("action", action), ("reason", reason)])))
            .chain(WaitReason::ALL.iter().map(move |reason| (&self.waits, labels(pool, [("reason", reason.name())]))))
            .chain(kinds.map(move |kind| (&self.findings, labels(pool, [("kind", kind)]))))
    }

    /// `fleet` is the state before the record.
    pub fn count(&mut self, fleet: &Fleet, record: &Record) {
        if let Event::Herd(HerdEvent::Gap { .. }) = record.body {
            self.gaps.inc();
        }
        let Some(flock) = StreamId::split(&record.stream).and_then(|(pool, _)| fleet.pools.get(pool)) else { return };
        let (pool, now) = (&flock.pool, Time(record.at));
        let took = |since: Time| std::time::Duration::from(now - since).as_secs_f64();
        match &record.body {
            Event::PoolDecided(decided) => self.count_decision(pool, &decided.decision, now),
            Event::PoolSaw(PoolObservation::Standing { machine, standing }) if standing.ready_since.is_some() => {
                if let Some(since) = self.repairs.remove(machine) {
                    self.time_to_repair.get_or_create(&labels(&pool.key, [])).observe(took(since));
                }
            }
            Event::MachineDecided(decided) => self.calling.extend(decided.decision.call().map(|_| (record.seq, now))),
            Event::MachineSaw(MachineObservation::Answered { call, answer }) => {
                let call = vec![("provider", pool.blueprint.provider.to_string()), ("call", format!("{call:?}"))];
                let outcome = match answer {
                    Answer::Done | Answer::Accepted(_) | Answer::Fenced(_) => "ok",
                    Answer::Failed(CallError::Refused { .. }) => "refused",
                    Answer::Failed(CallError::Unknown { .. }) | Answer::Interrupted => "unknown",
                    Answer::NotSent => "not_sent",
                };
                self.calls.get_or_create(&[&call[..], &[("outcome", outcome.to_owned())]].concat()).inc();
                if let Some(decided) = record.causes.first().and_then(|order| self.calling.remove(order)) {
                    self.call_seconds.get_or_create(&call).observe(took(decided));
                }
            }
            _ => {}
        }
    }

    fn count_decision(&mut self, pool: &Pool, decision: &PoolDecision, now: Time) {
        if let Some((action, _, reason)) = act(decision) {
            self.decisions.get_or_create(&labels(&pool.key, [("action", action), ("reason", reason)])).inc();
        }
        if self.repairs.len() > MAX_REPAIRS {
            self.repairs.clear();
        }
        let mut begin_repair = |machine: &Name| {
            let sick = pool.members.get(machine).and_then(|member| member.standing.sick.as_ref());
            self.repairs.entry(machine.clone()).or_insert(sick.map_or(now, |sick| sick.since.at));
        };
        use RemovalReason::{Evicted, Stopped, Unhealthy, Vanished};
        match decision {
            PoolDecision::Restart { machine, .. } => begin_repair(machine),
            PoolDecision::Remove(remove) if matches!(remove.reason, Unhealthy | Stopped | Vanished | Evicted) => {
                begin_repair(&remove.machine);
            }
            PoolDecision::Create(create) => {
                // It stays under the old name too, as this create may be refused.
                let since = create.replaces.as_ref().and_then(|replaced| self.repairs.get(replaced).copied());
                self.repairs.extend(since.map(|since| (create.grant.identity.name.clone(), since)));
            }
            PoolDecision::Finding(finding)
                if pool.recorded.iter().all(|recorded| !recorded.findings.contains_key(&finding.problem.key())) =>
            {
                self.findings.get_or_create(&labels(&pool.key, [("kind", finding.problem.kind())])).inc();
            }
            PoolDecision::Wait(wait) if !pool.waits.contains_key(&wait.reason()) => {
                self.waits.get_or_create(&labels(&pool.key, [("reason", wait.reason().name())])).inc();
            }
            _ => {}
        }
    }
}
