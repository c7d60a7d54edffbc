//! The storm: random scenarios, each judged by the checker.

mod generate;
mod shrink;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Context;
use herdbook_actors::{CreateReason, RemovalReason, WaitReason};
use serde::Serialize;

pub use generate::scenario;
pub(super) use shrink::shrink;

use super::ledger::Fact;
use super::{Invariant, Run, Scenario, Violation, run};

/// What a range of seeds came to. It does not depend on how they were shared among threads.
#[derive(Debug, PartialEq, Serialize)]
pub struct Report {
    pub seeds: u64,
    /// How often each reason was given, under `create`, `removal` and `waiting`.
    pub reached: BTreeMap<&'static str, BTreeMap<&'static str, u64>>,
    /// For each invariant that was the first to break in some run, the lowest such seed.
    pub failures: BTreeMap<Invariant, Failure>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Failure {
    pub seed: u64,
    pub violation: Violation,
    /// Every seed that failed in this way.
    pub seeds: BTreeSet<u64>,
}

/// Runs the seeds on every core, and calls `progress` after each.
pub fn storm(seeds: Range<u64>, progress: impl Fn() + Sync) -> anyhow::Result<Report> {
    let taken = AtomicU64::new(0);
    let work = || {
        let mut report = Report::default();
        while let Some(seed) = seeds.clone().nth(taken.fetch_add(1, Ordering::Relaxed) as usize) {
            report.add(seed, &run(&scenario(seed), seed).with_context(|| format!("seed {seed}"))?);
            progress();
        }
        anyhow::Ok(report)
    };
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_fold(Report::default(), |mut all, worker| {
            all.merge(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            Ok(all)
        })
    })
}

impl Failure {
    /// A small scenario whose first violation is of the same invariant.
    pub fn shrunk(&self) -> Scenario {
        shrink(scenario(self.seed), |candidate| {
            let first = run(candidate, self.seed).ok().and_then(|run| run.violations.into_iter().next());
            first.is_some_and(|violation| violation.invariant == self.violation.invariant)
        })
    }
}

impl Default for Report {
    fn default() -> Report {
        let reached = BTreeMap::from([
            (
                "create",
                CreateReason::ALL
                    .iter()
                    .filter(|reason| **reason != CreateReason::Unknown)
                    .map(|reason| (reason.name(), 0))
                    .collect(),
            ),
            (
                "removal",
                RemovalReason::ALL
                    .iter()
                    .filter(|reason| **reason != RemovalReason::Unknown)
                    .map(|reason| (reason.name(), 0))
                    .collect(),
            ),
            ("waiting", WaitReason::ALL.iter().map(|reason| (reason.name(), 0)).collect()),
        ]);
        Report { seeds: 0, reached, failures: BTreeMap::new() }
    }
}

impl Report {
    /// The reasons that no seed reached, as in `removal Evicted`.
    pub fn unreached(&self) -> Vec<String> {
        let all = self.reached.iter().flat_map(|(kind, reasons)| reasons.iter().map(move |reason| (kind, reason)));
        all.filter(|(_, (_, count))| **count == 0).map(|(kind, (reason, _))| format!("{kind} {reason}")).collect()
    }

    fn add(&mut self, seed: u64, run: &Run) {
        self.seeds += 1;
        for entry in &run.ledger.entries {
            match entry.fact {
                Fact::Granted(_, reason) => self.reach("create", reason.name(), 1),
                Fact::Found { .. } => self.reach("create", CreateReason::Adopted.name(), 1),
                Fact::Removed(reason) => self.reach("removal", reason.name(), 1),
                _ => {}
            }
        }
        for wait in run.ledger.pools.iter().flat_map(|pool| &pool.waits) {
            self.reach("waiting", wait.reason.name(), 1);
        }
        if let Some(violation) = run.violations.first() {
            self.fail(Failure { seed, violation: violation.clone(), seeds: [seed].into() });
        }
    }

    fn reach(&mut self, kind: &'static str, reason: &'static str, times: u64) {
        *self.reached.entry(kind).or_default().entry(reason).or_default() += times;
    }

    fn fail(&mut self, mut failure: Failure) {
        if let Some(mut other) = self.failures.remove(&failure.violation.invariant) {
            if other.seed < failure.seed {
                std::mem::swap(&mut other, &mut failure);
            }
            failure.seeds.extend(other.seeds);
        }
        self.failures.insert(failure.violation.invariant, failure);
    }

    fn merge(&mut self, other: Report) {
        self.seeds += other.seeds;
        for (kind, reasons) in other.reached {
            reasons.into_iter().for_each(|(reason, times)| self.reach(kind, reason, times));
        }
        other.failures.into_values().for_each(|failure| self.fail(failure));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use herdbook_journal::Head;

    use super::*;
    use crate::yaml::Source;

    #[test]
    fn each_storm_can_be_written_as_a_file() {
        for seed in 0..200 {
            let written = scenario(seed).to_yaml();
            let read = Scenario::read(&Source::new("storm.yaml", &*written)).map_err(|error| error.0);
            assert_eq!(read, Ok(scenario(seed)), "{written}");
        }
    }

    #[test]
    fn storms_use_every_action_and_fault() {
        let steps = (0..200).flat_map(|seed| scenario(seed).steps);
        let used: HashSet<String> = steps
            .flat_map(|step| [step.action.fault().map(|fault| fault.to_string()), Some(step.to_string())])
            .filter_map(|text| Some(text?.split(':').next()?.to_owned()))
            .collect();
        // The parser lists all that there is when it meets a name that it does not know.
        for unknown in ["x: 1", "fault: x"] {
            let text = format!("steps: [{{{unknown}}}]");
            let message = Scenario::read(&Source::new("", text)).unwrap_err().0;
            for name in message.split_once("expected one of ").unwrap().1.split(", ") {
                assert!(used.contains(name.trim_matches('`')), "no storm uses {name}");
            }
        }
    }

    #[test]
    fn the_same_seed_gives_the_same_journal_and_outcome() {
        let play = |seed| -> (Head, _) {
            let run = run(&scenario(seed), seed).unwrap();
            (run.journal.head(), run.outcome)
        };
        for seed in 0..20 {
            assert_eq!(play(seed), play(seed), "seed {seed}");
        }
    }
}
