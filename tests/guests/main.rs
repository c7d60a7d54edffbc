//! Tests with real QEMU guests and kubelets, in the cluster that `deploy/local-cluster` starts.
//!
//! The tests of one suite share a cluster and run in order. Selecting one also runs those before it.

mod benchmark;
mod cluster;
mod lifecycle;
mod output_log;
mod slow_tier;
mod waiting;

use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use parking_lot::Mutex;

use cluster::LocalCluster;

/// A test's name, and its function, which panics on failure.
type Step = (&'static str, fn(&LocalCluster));

struct Suite {
    /// The arguments of `deploy/local-cluster` that start the cluster.
    up_arguments: &'static [&'static str],
    steps: &'static [Step],
    started_step_count: usize,
    /// `None` before the first step, after the last step, and after a failure.
    cluster: Option<LocalCluster>,
}

impl Suite {
    fn run_steps_through(&mut self, last_index: usize) -> Result<Completion, Failed> {
        if let Some(reason) = cluster::get_unsupported_reason() {
            return Ok(Completion::ignored_with(reason));
        }
        let cluster = match (self.cluster.take(), self.started_step_count) {
            (Some(cluster), _) => cluster,
            (None, 0) => {
                // A panic in `start` counts as a failure of the first step.
                self.started_step_count = 1;
                let cluster = LocalCluster::start(self.up_arguments);
                self.started_step_count = 0;
                cluster
            }
            (None, count) => return Err(format!("not run, because {} failed", self.steps[count - 1].0).into()),
        };
        for (_, run_step) in &self.steps[self.started_step_count..=last_index] {
            self.started_step_count += 1;
            run_step(&cluster);
        }
        self.cluster = (self.started_step_count < self.steps.len()).then_some(cluster);
        Ok(Completion::Completed)
    }
}

fn build_trials(
    prefix: &'static str,
    up_arguments: &'static [&'static str],
    steps: &'static [Step],
) -> impl Iterator<Item = Trial> {
    let suite = Arc::new(Mutex::new(Suite { up_arguments, steps, started_step_count: 0, cluster: None }));
    steps.iter().enumerate().map(move |(index, (name, _))| {
        let suite = suite.clone();
        Trial::ignorable_test(format!("{prefix}::{name}"), move || suite.lock().run_steps_through(index))
    })
}

fn main() -> std::process::ExitCode {
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let opt_in_trials = build_trials("slow_tier", &["up", "--no-pool"], slow_tier::STEPS)
        .chain(build_trials("benchmark", &["up", "--no-pool"], benchmark::STEPS))
        .map(|trial| trial.with_ignored_flag(true));
    let trials = build_trials("lifecycle", &["up"], lifecycle::STEPS).chain(opt_in_trials);
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
