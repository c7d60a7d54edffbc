//! `journal verify`, `export`, `import` and `prune`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use herdbook_actors::explain::{Export, ExportFormat, Library, Scope, Verify, When, count};
use herdbook_journal::{Error, Hash, Journal, Reader};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::log::LogFlags;
use super::read::{Format, Output, Screen, Source, cannot_open, print_json, refusal};
use super::{BadInput, progress, rotation};
use crate::housekeeping;

/// How much of a file is read to tell whether it is an earlier export in JSON lines.
const LONGEST_LINE: u64 = 16 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Checks every byte and the hash chain; exit 1 names the first bad record or block
    Verify {
        /// The same as --journal
        #[arg(conflicts_with_all = ["journal", "server"])]
        path: Option<PathBuf>,
        /// A head that was noted elsewhere, as an earlier verify or the Lease gives it. The history must pass through it
        #[arg(long, value_name = "HASH", value_parser = hash)]
        head: Option<Hash>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        source: Source,
    },
    /// Copies the journal into one checksummed file, which every reader opens
    #[command(mut_arg("postgres", |flag| flag.conflicts_with_all(["server", "in_cluster"])))]
    Export {
        /// Where to write it, or - for standard output
        file: PathBuf,
        /// Start here, with the state and the records of the machines that were live then
        #[arg(long, value_name = "T")]
        since: Option<When>,
        /// jsonl is a line of JSON for each record, for log pipelines. It cannot be imported
        #[arg(long, value_parser = ["journal", "jsonl"], default_value = "journal")]
        format: String,
        /// Keep N exports whose names differ from FILE only in digits. An older one is deleted if the rest hold its records
        #[arg(long, value_name = "N", conflicts_with = "since")]
        keep: Option<NonZeroUsize>,
        #[command(flatten)]
        log: LogFlags,
        /// Whose log to export, where several in the database have a Lease of that name
        #[arg(long, value_name = "NAME", requires = "postgres")]
        installation: Option<String>,
        #[command(flatten)]
        source: Source,
    },
    /// Restores an export as a journal directory, or into PostgreSQL. It never overwrites a journal
    Import {
        file: PathBuf,
        /// The directory to make
        #[arg(long, value_name = "DIR", required_unless_present = "postgres")]
        journal: Option<PathBuf>,
        #[command(flatten)]
        log: LogFlags,
    },
    /// Drops whole blocks of old history from a journal that is not in use
    Prune {
        /// Keep everything from this time, age or record on
        #[arg(long, value_name = "T")]
        before: When,
        #[arg(long, value_name = "DIR")]
        journal: PathBuf,
    },
}

fn hash(text: &str) -> Result<Hash, &'static str> {
    text.parse().map_err(|_| "a head is 64 hexadecimal digits")
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Verify { path, head, output, mut source } => {
            source.journal = source.journal.or(path);
            verify(&source, head, output.format)
        }
        Command::Export { file, since, format, keep, log, installation, mut source } => {
            if keep.is_some() && (format == "jsonl" || file == Path::new("-")) {
                return Err(BadInput("--keep needs a FILE other than -, in the format journal".to_owned()).into());
            }
            let copy = log.is_given().then(tempfile::tempdir).transpose()?;
            if let Some(copy) = &copy {
                log.download(installation.as_deref(), copy.path())?;
                source.journal = Some(copy.path().to_owned());
            }
            let format = if format == "jsonl" { ExportFormat::Jsonl } else { ExportFormat::Journal };
            export(&source, &Export { since, format }, &file)?;
            keep.map_or(Ok(()), |keep| rotate_exports(&file, keep))
        }
        Command::Import { file, journal, log } => import(&file, journal.as_deref(), &log),
        Command::Prune { before, journal } => prune(&journal, &before),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn verify(source: &Source, head: Option<Hash>, format: Format) -> anyhow::Result<()> {
    let connection = source.connect().map_err(|error| {
        // Opening notices only some damage, and the first may lie before it.
        let first = source.journal.as_ref().and_then(|path| herdbook_journal::verify(path, None, |_| ()).err());
        first.filter(|first| matches!(first, Error::Damaged(_))).map_or(error, Into::into)
    })?;
    let answer = connection.ask(&Verify { head })?;
    if format == Format::Json {
        return print_json(&answer);
    }
    let mut screen = Screen::new(&connection.zone, Timestamp::now());
    let records = count((answer.last_record + 1 - answer.first_record) as usize, "record");
    let end = answer.last_time.map(|time| format!(", up to @{} at {}", answer.last_record, screen.full_time(time)));
    screen.line(format_args!("The journal is sound: {records}{}.", end.unwrap_or_default()))?;
    screen.line(format_args!("head {}", answer.head))?;
    answer
        .noted_at
        .iter()
        .try_for_each(|seq| screen.line(format_args!("The head that you gave is that of @{seq}.")))?;
    answer.notes.iter().try_for_each(|note| screen.line(note))?;
    Ok(screen.flush()?)
}

fn export(source: &Source, export: &Export, file: &Path) -> anyhow::Result<()> {
    let connection = source.connect()?;
    if file == Path::new("-") {
        return connection.export(export, &mut BufWriter::new(io::stdout().lock()));
    }
    let cannot_write = || format!("cannot write {}", file.display());
    // The new file is renamed into place, which would replace a device or a link itself.
    if file.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(BadInput(format!("{} is not a plain file; - stands for standard output", file.display())).into());
    }
    let target = file.canonicalize().or_else(|_| std::path::absolute(file)).with_context(cannot_write)?;
    let folder = target.parent().unwrap_or(&target);
    let inside = |journal: PathBuf| {
        [&*target, folder].iter().any(|path| path.canonicalize().is_ok_and(|path| path.starts_with(&journal)))
    };
    if source.journal.as_ref().and_then(|journal| journal.canonicalize().ok()).is_some_and(inside) {
        return Err(BadInput(format!("{} is part of the journal being read; export elsewhere", file.display())).into());
    }
    if target.metadata().is_ok_and(|found| found.len() > 0) && !is_export(&target, export.format) {
        let cause =
            format!("{} exists, and is no export in this format; delete it, or use another name", file.display());
        return Err(BadInput(cause).into());
    }
    // An earlier backup of this name stays until the new one is whole and on the disk.
    let draft = tempfile::NamedTempFile::new_in(folder).with_context(cannot_write)?;
    connection.export(export, &mut BufWriter::new(draft.as_file()))?;
    draft.as_file().sync_all().with_context(cannot_write)?;
    let head = (export.format == ExportFormat::Journal)
        .then(|| Reader::open(draft.path()))
        .transpose()?
        .map(|copy| copy.head());
    draft.persist(&target).with_context(cannot_write)?;
    File::open(folder).and_then(|folder| folder.sync_all()).with_context(cannot_write)?;
    let reach = head.map(|head| format!(", up to @{}\nhead {}", head.seq, head.hash)).unwrap_or_default();
    Ok(writeln!(io::stdout(), "Exported to {}{reach}", file.display())?)
}

fn rotate_exports(newest: &Path, keep_count: NonZeroUsize) -> anyhow::Result<()> {
    for path in rotation::delete_redundant_exports(&newest.canonicalize()?, keep_count.get())? {
        writeln!(io::stdout(), "Deleted {}", path.display())?;
    }
    Ok(())
}

fn is_export(file: &Path, format: ExportFormat) -> bool {
    match format {
        ExportFormat::Journal => !matches!(Reader::salvage(file), Err(Error::NotAJournal(_) | Error::Io { .. })),
        ExportFormat::Jsonl => {
            let first =
                File::open(file).ok().and_then(|file| BufReader::new(file.take(LONGEST_LINE)).lines().next()?.ok());
            let first = first.and_then(|line| serde_json::from_str::<serde_json::Value>(&line).ok());
            first.is_some_and(|line| line["record"].is_u64() && line["stream"].is_string())
        }
    }
}

fn import(file: &Path, journal: Option<&Path>, log: &LogFlags) -> anyhow::Result<()> {
    let reader = Reader::open(file).map_err(cannot_open)?;
    let bar = progress::records(2 * (reader.head().seq + 1 - reader.first()));
    reader.verify(None, |progress| bar.set_position(progress.done))?;
    let place = match journal {
        Some(journal) => {
            reader.copy_to(journal, |progress| bar.set_position(progress.total + progress.done))?;
            journal.display().to_string()
        }
        None => log.upload(&reader)?,
    };
    drop(bar);
    let head = reader.head();
    Ok(writeln!(io::stdout(), "Imported into {place}, up to @{}\nhead {}", head.seq, head.hash)?)
}

fn prune(directory: &Path, before: &When) -> anyhow::Result<()> {
    if let When::Age(age) = before {
        housekeeping::old_enough_to_prune((*age).into())?;
    }
    let _reserve = housekeeping::ReleasedReserve::release_if_needed(directory);
    let journal = Journal::open_existing(directory).map_err(cannot_open)?;
    let (reader, wall_clock) = (journal.reader(), || Timestamp::now().as_millisecond());
    let library = Library::live(reader.clone(), wall_clock);
    let inquiry = library.inquiry(Scope::All, TimeZone::system());
    let pruned_already = inquiry.period(Some(before), None).map_err(refusal)?.0 <= reader.first();
    let before = (!pruned_already).then(|| inquiry.moment(Some(before))).transpose().map_err(refusal)?;
    let Some(last) = before.and_then(|before| reader.prune_point(before.wall)) else {
        writeln!(io::stdout(), "Nothing is pruned: no whole block of history is that old.")?;
        return Ok(journal.close()?);
    };
    let first = reader.first();
    housekeeping::prune_offline(&journal, last)?;
    journal.close()?;
    let dropped = count((last + 1 - first) as usize, "record");
    Ok(writeln!(io::stdout(), "Pruned {dropped}. History now starts at @{}; live machines keep theirs.", last + 1)?)
}
