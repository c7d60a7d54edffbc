//! `herdbook simulate`: one scenario, or a storm of random ones.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use herdbook_actors::{FleetError, explain, printable};
use herdbook_journal::Error;
use indicatif::ProgressBar;
use serde_json::json;

use super::BadInput;
use super::read::output::{Format, Output};
use crate::sim::{self, Scenario, storm};
use crate::yaml::Source;

/// A storm of this many seeds, which is also the default, must reach every reason.
const FULL_STORM: u64 = 2000;

#[derive(clap::Args)]
pub struct Args {
    /// The scenario; - reads standard input
    #[arg(required_unless_present = "chaos", conflicts_with = "chaos")]
    file: Option<PathBuf>,
    /// Saves the journal in this new directory, for why, timeline and ui
    #[arg(long, value_name = "DIR", conflicts_with = "chaos")]
    journal: Option<PathBuf>,
    /// Sets names and delays [default: the scenario's, or 0]. With --chaos, the first seed
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Runs random scenarios under a checker, and writes a shrunk scenario for each kind of failure
    #[arg(long)]
    chaos: bool,
    /// How many scenarios the storm runs [default: 2000, or 1 with --seed]
    #[arg(long, value_name = "N", conflicts_with = "file", value_parser = clap::value_parser!(u64).range(1..))]
    seeds: Option<u64>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    let passed = match &args.file {
        Some(file) => play(&Scenario::read(&Source::open(file)?)?, args, &mut out)?,
        None => chaos(args, &mut out)?,
    };
    out.flush()?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn play(scenario: &Scenario, args: &Args, out: &mut dyn Write) -> anyhow::Result<bool> {
    if let Some(late) = scenario.steps.iter().find(|step| step.at > scenario.until) {
        eprintln!("herdbook: the steps from {} on are not played, as the run ends at {}", late.at, scenario.until);
    }
    let run = sim::run(scenario, args.seed.unwrap_or(scenario.seed))?;
    if let Some(dir) = &args.journal {
        run.save_journal(dir).map_err(|error| match error {
            FleetError::Journal(Error::Exists(_) | Error::NotAJournal(_)) => BadInput(error.to_string()).into(),
            _ => anyhow::Error::new(error),
        })?;
    }
    let failures = &run.outcome.failures;
    if args.output.format == Format::Json {
        writeln!(out, "{}", serde_json::to_string(&run.outcome)?)?;
    } else {
        run.write_timeline(scenario, out)?;
        for failure in failures {
            writeln!(out, "FAILED {}", printable(failure))?;
        }
        if failures.is_empty() && (scenario.invariants || !scenario.expect.is_empty()) {
            writeln!(out, "All is as expected.")?;
        }
    }
    Ok(failures.is_empty())
}

fn chaos(args: &Args, out: &mut dyn Write) -> anyhow::Result<bool> {
    let (first, count) = (args.seed.unwrap_or(0), args.seeds.unwrap_or(args.seed.map_or(FULL_STORM, |_| 1)));
    let end = first.checked_add(count).ok_or_else(|| BadInput(format!("seeds must be below {}", u64::MAX)))?;
    let bar = ProgressBar::new(count);
    let report = storm::storm(first..end, || bar.inc(1))?;
    bar.finish_and_clear();

    let mut failures = Vec::new();
    for failure in report.failures.values() {
        let file = format!("chaos-{}.yaml", failure.seed);
        let text = format!("# Breaks {:?}.\n{}", failure.violation.invariant, failure.shrunk().to_yaml());
        std::fs::write(&file, text).with_context(|| format!("seed {} failed; cannot write {file}", failure.seed))?;
        failures.push((failure, file));
    }
    let unreached = report.unreached();
    if args.output.format == Format::Json {
        let failures = failures.iter().map(|(failure, file)| {
            json!({"seed": failure.seed, "seeds": failure.seeds, "violation": failure.violation, "file": file})
        });
        let (seeds, failures): (_, Vec<_>) = (report.seeds, failures.collect());
        let all = json!({"seeds": seeds, "reached": report.reached, "unreached": unreached, "failures": failures});
        writeln!(out, "{all}")?;
    } else {
        for (kind, reasons) in &report.reached {
            let counts: Vec<String> = reasons.iter().map(|(reason, count)| format!("{reason} {count}")).collect();
            writeln!(out, "{kind:<8} {}", counts.join(", "))?;
        }
        for (failure, file) in &failures {
            writeln!(out, "FAILED seed {}: {}", failure.seed, failure.violation)?;
            let some: Vec<String> = failure.seeds.iter().take(10).map(u64::to_string).collect();
            writeln!(out, "  {} in this way, from {}", explain::count(failure.seeds.len(), "seed"), some.join(", "))?;
            writeln!(out, "  to see it: herdbook simulate {file}")?;
        }
        let failed: usize = report.failures.values().map(|failure| failure.seeds.len()).sum();
        let reach = match unreached.is_empty() {
            true => "every reason was reached".to_owned(),
            false => format!("not reached: {}", unreached.join(", ")),
        };
        writeln!(out, "Seeds {first} to {}: {failed} failed; {reach}.", end - 1)?;
    }
    Ok(failures.is_empty() && (unreached.is_empty() || count < FULL_STORM))
}
