//! `findings`: where another controller's conduct and herdbook's rules differ, and it matters.

use std::process::ExitCode;

use herdbook_actors::explain::{Findings, When};

use super::{Format, Output, Screen, Source, print_json};
use crate::cli::BadInput;

#[derive(clap::Args)]
pub struct Args {
    /// Only this pool: POOL or NAMESPACE/POOL
    pool: Option<String>,
    /// Only findings that have not ended
    #[arg(long)]
    open: bool,
    /// Only findings that had not ended by this time, age or record
    #[arg(long, value_name = "T")]
    since: Option<When>,
    /// The findings as they stood at this time, age or record
    #[arg(long, value_name = "T")]
    until: Option<When>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    source: Source,
}

pub fn run(Args { pool, open, since, until, output, source }: Args) -> anyhow::Result<ExitCode> {
    let connection = source.connect()?;
    let answer = connection.ask(&Findings { pool, since, until, open, limit: None })?;
    if !answer.recorded {
        let cause =
            "only a journal of `herdbook record` has findings; for herdbook's own pools, see `status` and `why`";
        return Err(BadInput(cause.to_owned()).into());
    }
    if output.format == Format::Json {
        return print_json(&answer).map(|()| ExitCode::SUCCESS);
    }
    let mut screen = Screen::new(&connection.zone, answer.journal.now);
    if answer.findings.is_empty() {
        screen.line("No findings.")?;
    }
    if answer.omitted > 0 {
        screen.line(format_args!("{} earlier findings are left out; --until shows them.", answer.omitted))?;
    }
    for (index, finding) in answer.findings.iter().enumerate() {
        screen.gap(index + answer.omitted > 0)?;
        let (since, length) = (screen.time(finding.since), finding.length());
        let place = format!("{}/{}", finding.namespace, finding.pool);
        screen.line(format_args!("{} in {place}, {since}{length} (@{})", finding.kind, finding.record))?;
        screen.line(format_args!("  {}.", finding.text))?;
        screen.line(format_args!("  {}.", finding.opinion))?;
    }
    screen.close(&answer.journal)?;
    Ok(ExitCode::SUCCESS)
}
