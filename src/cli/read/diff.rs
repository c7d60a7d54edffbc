//! `diff`: what changed between two moments.

use std::io;
use std::process::ExitCode;

use herdbook_actors::explain::{Diff, DiffAnswer, MachineChange, When};

use super::output::JsonList;
use super::{Format, OnlyPool, Output, Screen, Source};

#[derive(clap::Args)]
pub struct Args {
    /// The earlier moment: a time (10:05, "2027-01-02 10:05", RFC 3339), an age (10m) or a record (@1234)
    #[arg(value_name = "T1")]
    from: When,
    /// The later moment [default: now]
    #[arg(value_name = "T2")]
    to: Option<When>,
    #[command(flatten)]
    only: OnlyPool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    source: Source,
}

pub fn run(Args { from, to, only: OnlyPool { pool }, output, source }: Args) -> anyhow::Result<ExitCode> {
    let (connection, mut query) = (source.connect()?, Diff { from, to, pool, limit: None, after: None });
    let mut first = connection.ask(&query)?;
    query.after = first.next.take();
    let machines = std::mem::take(&mut first.machines);
    let mut each_page = |show: &mut dyn FnMut(&[MachineChange]) -> io::Result<()>| {
        show(&machines)?;
        while query.after.is_some() {
            let page = connection.ask(&query)?;
            show(&page.machines)?;
            query.after = page.next;
        }
        anyhow::Ok(())
    };
    if output.format == Format::Json {
        let mut list = JsonList::begin("machines")?;
        each_page(&mut |page| list.extend(page))?;
        list.end(&first)?;
        return Ok(ExitCode::SUCCESS);
    }
    let (mut screen, mut changed) = (Screen::new(&connection.zone, first.to.time), !first.pools.is_empty());
    pools(&mut screen, &first)?;
    each_page(&mut |page| {
        changed |= !page.is_empty();
        screen.gap(!page.is_empty())?;
        page.iter().try_for_each(|machine| screen.line(line(machine)))
    })?;
    if !changed {
        screen.line("Nothing changed.")?;
    }
    screen.close(&first.journal)?;
    Ok(ExitCode::SUCCESS)
}

fn pools(screen: &mut Screen, answer: &DiffAnswer) -> io::Result<()> {
    let [from, to] =
        [answer.from, answer.to].map(|point| format!("{} (@{})", screen.full_time(point.time), point.record));
    screen.line(format_args!("From {from} to {to}"))?;
    for pool in &answer.pools {
        screen.gap(true)?;
        screen.line(format_args!("{}/{}", pool.namespace, pool.name))?;
        pool.changes.iter().try_for_each(|change| screen.line(format_args!("  {change}")))?;
    }
    Ok(())
}

fn line(machine: &MachineChange) -> String {
    let (sign, phases) = match (machine.before, machine.after) {
        (None, Some(after)) => ('+', format!("now {after:?}")),
        (Some(before), None) => ('-', format!("{before:?} → gone")),
        (None, None) => ('±', "came and went".to_owned()),
        (Some(before), Some(after)) if before == after => ('~', format!("still {after:?}")),
        (Some(before), Some(after)) => ('~', format!("{before:?} → {after:?}")),
    };
    let created = machine.created.iter().map(|reason| format!("created ({reason})"));
    let removed = machine.removed.iter().map(|reason| format!("removed ({reason})"));
    let parts: Vec<String> =
        [phases].into_iter().chain(created).chain(removed).chain(machine.changes.clone()).collect();
    format!("{sign} {}  {}", machine.name, parts.join("; "))
}
