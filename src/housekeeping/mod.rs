//! A running process's care of its journal: opening it, and snapshots and retention beside the actors.

mod volume;

use std::path::{Path, PathBuf};
use std::time::Duration;

use herdbook_actors::{Event, Fleet, FleetError, HerdEvent, Inbox, News, Span, explain};
use herdbook_journal::{Error, Journal, Opened, Options, Seq};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::cli::BadInput;
pub use volume::{ReleasedReserve, VolumeSpace, monitor_volume};

const PACE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(60);
const PRUNE_INTERVAL: Duration = Duration::from_hours(1);
/// A start that had to release the reserve fails if less than this is free afterwards.
const MIN_AVAILABLE_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error(
    "the volume of the journal {} is full; enlarge it, or prune history with a shorter --retention or `herdbook journal prune`",
    .0.display()
)]
struct VolumeFull(PathBuf);

#[derive(Clone, Debug, Default, clap::Args)]
pub struct RetentionFlag {
    /// Drop history that is older than this, such as 365d. By default all is kept
    #[arg(long, value_name = "AGE", value_parser = retention)]
    retention: Option<Duration>,
}

fn retention(text: &str) -> anyhow::Result<Duration> {
    Ok(old_enough_to_prune(humantime::parse_duration(text)?)?)
}

/// Refuses an age that is more likely a slip than a wish to lose nearly all history.
pub fn old_enough_to_prune(age: Duration) -> Result<Duration, BadInput> {
    let refusal = || BadInput(format!("{} is under a day; write the age in days, such as 180d", Span::from(age)));
    (age >= Duration::from_hours(24)).then_some(age).ok_or_else(refusal)
}

/// Opens a journal from which the state can be recovered, setting aside what is damaged.
///
/// On a full volume it first recovers and prunes in the space of the reserve file.
pub fn open(directory: &Path, options: Options, flag: &RetentionFlag) -> anyhow::Result<Opened> {
    let Some(reserve) = ReleasedReserve::release_if_needed(directory) else {
        return Ok(open_and_check(directory, &options)?);
    };
    let Opened { journal, problems } = open_and_check(directory, &options)?;
    // The first record after a gap must be the report of that gap.
    let retention = flag.retention.filter(|_| problems.is_empty());
    if let Some(last) = retention.and_then(|retention| find_prune_point(&journal, retention)) {
        prune_offline(&journal, last)?;
        tracing::info!(before = last + 1, "pruned the journal to free space on its volume");
    }
    journal.close()?;
    // Pruned files are deleted when their last reader is dropped.
    drop((journal, reserve));
    if VolumeSpace::measure_directory(directory)?.available_bytes < MIN_AVAILABLE_BYTES {
        return Err(VolumeFull(directory.to_owned()).into());
    }
    let reopened = open_and_check(directory, &options)?;
    Ok(if problems.is_empty() { reopened } else { Opened { problems, ..reopened } })
}

/// Prunes the records up to `last` from a journal that no actor writes to. Blocks.
pub fn prune_offline(journal: &Journal, last: Seq) -> anyhow::Result<()> {
    let checkpoint = explain::checkpoint(&journal.reader(), last)?;
    let seq = explain::pruned(&checkpoint).append_to(journal, jiff::Timestamp::now().as_millisecond())?;
    futures::executor::block_on(tokio::task::unconstrained(journal.durable(seq)))?;
    Ok(journal.prune(&checkpoint)?)
}

fn find_prune_point(journal: &Journal, retention: Duration) -> Option<Seq> {
    let before = jiff::Timestamp::now().checked_sub(retention).unwrap_or(jiff::Timestamp::MIN);
    journal.reader().prune_point(before.as_millisecond())
}

fn open_and_check(directory: &Path, options: &Options) -> Result<Opened, Error> {
    let first = Journal::open(directory, options)?;
    // Opening checks only the newest records byte by byte, and the last snapshot can lie before them.
    if !matches!(
        Fleet::at(&first.journal.reader(), first.journal.head().seq),
        Err(FleetError::Journal(Error::Damaged(_)))
    ) {
        return Ok(first);
    }
    first.journal.close()?;
    Journal::open(directory, &Options { thorough: true, ..options.clone() })
}

/// Closes a journal whose actors have ended, and notes the stop if they had begun.
pub fn close(journal: &Journal) -> Result<(), Error> {
    if journal.head().epoch == journal.epoch() {
        HerdEvent::Stopped.append_to(journal, jiff::Timestamp::now().as_millisecond())?;
    }
    journal.close()
}

/// Never ends. A failure costs only speed or space, so it is logged and tried again.
pub async fn keep(journal: Journal, inbox: Inbox, flag: RetentionFlag) {
    let (mut snapshot, mut prune_at) = (0, Instant::now());
    loop {
        sleep(PACE).await;
        let mut round = async || {
            let journal = &journal;
            let head = journal.durable_head().seq;
            if head >= snapshot + Fleet::SNAPSHOT_INTERVAL {
                let journal = journal.clone();
                spawn_blocking(move || Fleet::save_snapshot(&journal, head)).await??;
                snapshot = head;
            }
            if let Some(retention) = flag.retention.filter(|_| Instant::now() >= prune_at) {
                prune(journal, &inbox, retention).await?;
                prune_at = Instant::now() + PRUNE_INTERVAL;
            }
            anyhow::Ok(())
        };
        if let Err(error) = round().await {
            tracing::warn!("cannot snapshot or prune the journal: {error:#}");
            sleep(RETRY).await;
        }
    }
}

async fn prune(journal: &Journal, inbox: &Inbox, retention: Duration) -> anyhow::Result<()> {
    let (journal, reader) = (journal.clone(), journal.reader());
    let Some(last) = find_prune_point(&journal, retention) else { return Ok(()) };
    let source = reader.clone();
    let checkpoint = spawn_blocking(move || explain::checkpoint(&source, last)).await??;
    // The actors write the record, as only they know journal time.
    let (event, mut seen) = (explain::pruned(&checkpoint), reader.head().seq);
    inbox.send(News::Note(event.clone())).await;
    let (event, mut on_record) = (Event::Herd(event), false);
    while !on_record {
        let head = reader.wait_after(seen).await?.seq;
        for record in reader.scan_streams::<Event, _>(seen + 1..=head, |stream| stream == "herd") {
            on_record |= record?.body == event;
        }
        seen = head;
    }
    spawn_blocking(move || journal.prune(&checkpoint)).await??;
    tracing::info!(before = last + 1, "pruned the journal");
    Ok(())
}
