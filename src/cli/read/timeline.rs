//! `timeline`: the records in order, as text, JSON or CSV.

use std::io::{self, Stdout, Write};
use std::process::ExitCode;

use herdbook_actors::explain::{Entry, Kind, Timeline, TimelineAnswer, When};
use herdbook_actors::printable;
use jiff::civil::Date;
use jiff::tz::{Offset, TimeZone};

use super::output::{JsonList, json_line};
use super::{Screen, Source};

/// How many entries `--follow` starts with, unless told where to start.
const FOLLOW_TAIL: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// A pool (POOL or NAMESPACE/POOL), machine, Node or provider ID [default: everything]
    name: Option<String>,
    /// From this time (10:05, "2027-01-02 10:05", RFC 3339), age (10m) or record (@1234)
    #[arg(long, value_name = "T")]
    since: Option<When>,
    /// Up to then
    #[arg(long, value_name = "T")]
    until: Option<When>,
    /// Only creates, removals and waits with these reasons, such as ScaleDown or Unhealthy,Stopped
    #[arg(long, value_delimiter = ',')]
    reason: Vec<String>,
    /// Also the bookkeeping between herdbook's actors: every record
    #[arg(long)]
    all: bool,
    /// Only the last N entries
    #[arg(long, value_name = "N")]
    tail: Option<usize>,
    /// Go on printing as a server's journal grows; JSON is then one entry on each line
    #[arg(short, long, conflicts_with = "until")]
    follow: bool,
    /// The form of the output
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Csv,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { name, since, until, reason, all, tail, follow, output, source } = args;
    let connection = source.connect()?;
    let tail = tail.or((follow && since.is_none() && source.journal.is_none()).then_some(FOLLOW_TAIL));
    let reason = (!reason.is_empty()).then(|| reason.join(","));
    let mut query = Timeline { name, since, until, reason, all, tail, ..Timeline::default() };
    let mut page = connection.ask(&query)?;
    let mut printer = Printer::begin(output, follow, &connection.zone, &page)?;
    loop {
        printer.print(&page.entries)?;
        let waits = page.next.is_none();
        if waits && !(follow && page.journal.live) {
            printer.end(&page)?;
            return Ok(ExitCode::SUCCESS);
        }
        query.after = page.next.or_else(|| Some(page.through.to_string()));
        page = connection.ask_after(&query, waits.then_some(page.through))?;
    }
}

enum Printer {
    Text(Text),
    Json(JsonList),
    JsonLines,
    Csv(Box<csv::Writer<Stdout>>, TimeZone),
}

impl Printer {
    fn begin(format: Format, follow: bool, zone: &TimeZone, first: &TimelineAnswer) -> io::Result<Printer> {
        Ok(match format {
            Format::Text => {
                let screen = Screen::new(zone, first.journal.now);
                Printer::Text(Text { screen, zone: zone.clone(), day: None, width: 0 })
            }
            Format::Json if follow => Printer::JsonLines,
            Format::Json => Printer::Json(JsonList::begin("entries")?),
            Format::Csv => {
                first.journal.notes.iter().for_each(|note| eprintln!("{}", printable(note)));
                let mut writer = csv::Writer::from_writer(io::stdout());
                writer.write_record([
                    "record",
                    "time",
                    "namespace",
                    "pool",
                    "machine",
                    "kind",
                    "reason",
                    "text",
                    "causes",
                ])?;
                Printer::Csv(Box::new(writer), zone.clone())
            }
        })
    }

    fn print(&mut self, entries: &[Entry]) -> io::Result<()> {
        match self {
            Printer::Text(text) => text.print(entries),
            Printer::Json(list) => list.extend(entries),
            Printer::JsonLines => entries.iter().try_for_each(|entry| writeln!(io::stdout(), "{}", json_line(entry)?)),
            Printer::Csv(writer, zone) => {
                entries.iter().try_for_each(|entry| writer.write_record(row(entry, zone)).map_err(io_error))?;
                writer.flush()
            }
        }
    }

    fn end(self, last: &TimelineAnswer) -> io::Result<()> {
        match self {
            Printer::Text(Text { mut screen, day, .. }) => {
                if day.is_none() {
                    screen.line("No record matches.")?;
                }
                screen.close(&last.journal)
            }
            Printer::Json(list) => list.end(last),
            Printer::JsonLines | Printer::Csv(..) => Ok(()),
        }
    }
}

/// Keeps a closed pipe recognisable.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

fn row(entry: &Entry, zone: &TimeZone) -> [String; 9] {
    let causes: Vec<String> = entry.causes.iter().map(ToString::to_string).collect();
    [
        &entry.record.to_string(),
        &format!("{:.3}", entry.time.display_with_offset(zone.to_offset(entry.time))),
        entry.namespace.as_deref().unwrap_or_default(),
        entry.pool.as_deref().unwrap_or_default(),
        entry.machine.as_deref().unwrap_or_default(),
        &format!("{:?}", entry.kind),
        entry.reason.as_deref().unwrap_or_default(),
        &entry.text,
        &causes.join(" "),
    ]
    .map(cell)
}

/// Text that no spreadsheet runs as a formula, not even one that splits lines at semicolons.
fn cell(text: &str) -> String {
    let defuse = |part: &str| {
        let formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if formula { "'" } else { "" })
    };
    printable(text).split(';').map(defuse).collect::<Vec<_>>().join(";")
}

struct Text {
    screen: Screen,
    zone: TimeZone,
    /// Of the last entry.
    day: Option<(Date, Offset)>,
    width: usize,
}

impl Text {
    fn print(&mut self, entries: &[Entry]) -> io::Result<()> {
        self.width = entries.iter().map(|entry| subject(entry).chars().count()).fold(self.width, usize::max);
        let digits = entries.last().map_or(0, |last| last.record.to_string().len());
        for entry in entries {
            let time = entry.time.to_zoned(self.zone.clone());
            if self.day.replace((time.date(), time.offset())) != self.day {
                self.screen.line(time.strftime("%Y-%m-%d %Z"))?;
            }
            let reason = entry.reason.as_ref().filter(|_| entry.kind != Kind::WaitOver);
            let reason = reason.map(|reason| format!("[{reason}] ")).unwrap_or_default();
            let (clock, record, width) = (time.strftime("%H:%M:%S"), entry.record, self.width);
            self.screen.line(format_args!(
                "{clock}  @{record:<digits$}  {:width$}  {reason}{}",
                subject(entry),
                entry.text
            ))?;
        }
        self.screen.flush()
    }
}

fn subject(entry: &Entry) -> String {
    let pool = || Some(format!("{}/{}", entry.namespace.as_ref()?, entry.pool.as_ref()?));
    // A pool's decision names its machine in its text.
    let own = !matches!(entry.kind, Kind::Create | Kind::Restart | Kind::Remove | Kind::Wait);
    entry.machine.clone().filter(|_| own).or_else(pool).unwrap_or("herdbook".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula() {
        for (text, safe) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("a;-2;\"+3", "a;'-2;'\"+3"),
            ("\t=1\n=2", r"\t=1\n=2"),
            ("Ready=Unknown; gone", "Ready=Unknown; gone"),
        ] {
            assert_eq!(cell(text), safe);
        }
    }
}
