//! `replay`: derives every decision again, or asks "what if".

use std::io;
use std::process::ExitCode;

use herdbook_actors::explain::{FirstDifference, Replay, Side, count};
use serde_json::Value;

use super::{Format, OnlyPool, Output, Screen, Source, print_json};
use crate::yaml;

#[derive(clap::Args)]
pub struct Args {
    /// Suppose that this field of the spec had always been so, as in health.unhealthyTimeout=2m. May be repeated
    #[arg(long, value_name = "PATH=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    only: OnlyPool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    source: Source,
}

pub fn run(Args { set, only: OnlyPool { pool }, output, source }: Args) -> anyhow::Result<ExitCode> {
    let connection = source.connect()?;
    let query = Replay { set: set.iter().map(|setting| with_json_value(setting)).collect::<Result<_, _>>()?, pool };
    let answer = connection.ask(&query)?;
    let status = if answer.difference.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
    if output.format == Format::Json {
        return print_json(&answer).map(|()| status);
    }
    let mut screen = Screen::new(&connection.zone, answer.journal.now);
    let (decisions, records) = (count(answer.decisions as usize, "decision"), count(answer.records as usize, "record"));
    match (&answer.difference, answer.what_if) {
        (None, false) => screen.line(format_args!("No difference: {decisions} derived again from {records}."))?,
        (None, true) => screen.line(format_args!(
            "No difference: with {}, every create, restart and removal would have been the same ({decisions}).",
            set.join(", ")
        ))?,
        (Some(difference), what_if) => {
            let supposing = if what_if { format!("With {}, the", set.join(", ")) } else { "The".to_owned() };
            screen.line(format_args!("{supposing} first difference comes after {decisions}:"))?;
            show(&mut screen, difference, what_if)?;
        }
    }
    answer.notes.iter().try_for_each(|note| screen.line(note))?;
    screen.close(&answer.journal)?;
    Ok(status)
}

/// A list or a map may be typed as YAML.
fn with_json_value(setting: &str) -> anyhow::Result<String> {
    match setting.split_once('=').filter(|(_, value)| value.starts_with(['[', '{'])) {
        Some((path, value)) => Ok(format!("{path}={}", yaml::Source::new(path, value).document::<Value>("value")?)),
        None => Ok(setting.to_owned()),
    }
}

fn show(screen: &mut Screen, difference: &FirstDifference, what_if: bool) -> io::Result<()> {
    let FirstDifference { record, time, namespace, pool, machine, recorded, derived } = difference;
    let machine = machine.as_ref().map(|machine| format!("  {machine}")).unwrap_or_default();
    let place = if recorded.is_some() { "" } else { "after " };
    screen.line(format_args!("  {}  {namespace}/{pool}{machine}  ({place}@{record})", screen.time(*time)))?;
    let labels = if what_if { ["what happened:", "what would have:"] } else { ["on record:", "derived today:"] };
    // The wording leaves out some of the evidence, which may be all that differs.
    let worded_alike = recorded.as_ref().zip(derived.as_ref()).is_some_and(|(one, other)| one.text == other.text);
    for (label, side) in labels.into_iter().zip([recorded, derived]) {
        let text = side.as_ref().map_or(
            "nothing at that time".to_owned(),
            |Side { rules, reason, text, decision, .. }| {
                let reason = reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
                let rules = if what_if { String::new() } else { format!(" [rules version {rules}]") };
                let detail = if worded_alike { format!(" {decision}") } else { String::new() };
                format!("{text}{reason}{rules}{detail}")
            },
        );
        screen.line(format_args!("    {label:<16} {text}"))?;
    }
    Ok(())
}
