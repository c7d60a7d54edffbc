//! The journal as a whole: exporting it, verifying it, and the checkpoint at which a shortened one starts.

use std::collections::BTreeSet;
use std::io::{self, Write};

use herdbook_journal::{Checkpoint, Envelope, Hash, Reader, Seq, Verified};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{Entry, Inquiry, Query, QueryError, When, timestamp};
use crate::{Event, Fleet, FleetError, HerdEvent, StreamId};

/// How far a checkpoint follows causes: from a machine to its grant, the removal that it replaces, and that one's cause.
const CAUSE_DEPTH: usize = 3;

/// The state after record `seq`, with the records that explain the machines that are live then.
pub fn checkpoint(reader: &Reader, seq: Seq) -> Result<Checkpoint, FleetError> {
    let fleet = Fleet::at(reader, seq)?;
    let is_live = |stream: &str| {
        let flock = StreamId::split(stream).and_then(|(pool, machine)| Some((fleet.pools.get(pool)?, machine)));
        flock.is_some_and(|(flock, machine)| flock.machines.contains_key(machine))
    };
    let pools = fleet.pools.values().map(|flock| &flock.pool);
    let mut wanted: BTreeSet<Seq> =
        pools.flat_map(|pool| [pool.spec_record, pool.template_record, pool.count.record]).collect();
    let machines = fleet.pools.values().flat_map(|flock| flock.machines.values());
    let oldest = machines.map(|machine| machine.born.seq).min().unwrap_or(seq);
    for record in reader.kept::<IgnoredAny>().chain(reader.scan(oldest)) {
        let record = record?;
        if record.seq > seq {
            break;
        }
        if is_live(&record.stream) {
            wanted.extend(record.causes);
        }
    }
    let mut newest = wanted.clone();
    for _ in 1..CAUSE_DEPTH {
        let mut causes = BTreeSet::new();
        for seq in newest {
            causes.extend(reader.get::<IgnoredAny>(seq)?.into_iter().flat_map(|record| record.causes));
        }
        newest = causes.into_iter().filter(|cause| wanted.insert(*cause)).collect();
    }
    // herdbook's own records tell of gaps, which no pruning may hide.
    let keep =
        |record: &Envelope| record.stream == "herd" || record.names().any(is_live) || wanted.contains(&record.seq);
    Ok(reader.checkpoint(seq, &fleet.encode(), keep, |_| ())?)
}

/// Not a [`Query`], as its answer is a stream.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Export {
    pub since: Option<When>,
    pub format: ExportFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExportFormat {
    /// One checksummed file that every reader opens, and `journal import` restores.
    #[default]
    Journal,
    /// A line of JSON for each record.
    Jsonl,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    entry: Entry,
    stream: &'a str,
    epoch: u64,
    event: &'a Event,
}

/// An export that has been found possible, and is ready to be written.
pub struct PreparedExport<'a> {
    inquiry: &'a Inquiry<'a>,
    format: ExportFormat,
    first: Seq,
    checkpoint: Option<Checkpoint>,
}

impl Export {
    pub fn prepare<'a>(&self, inquiry: &'a Inquiry<'a>) -> Result<PreparedExport<'a>, QueryError> {
        let reader = inquiry.whole_journal()?;
        let first = inquiry.period(self.since.as_ref(), None)?.0.min(inquiry.now().seq + 1);
        let shortened = self.format == ExportFormat::Journal && first > reader.first();
        let checkpoint = shortened.then(|| checkpoint(reader, first - 1)).transpose()?;
        Ok(PreparedExport { inquiry, format: self.format, first, checkpoint })
    }
}

impl PreparedExport<'_> {
    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        let inquiry = self.inquiry;
        if self.format == ExportFormat::Journal {
            let progress = |progress: herdbook_journal::Progress| inquiry.report_progress(self.first + progress.done);
            inquiry.unscoped_reader().export(&mut out, self.checkpoint.as_ref(), progress).map_err(io::Error::other)?;
            return out.flush();
        }
        for record in inquiry.scan(self.first, inquiry.now().seq) {
            let record = record.map_err(io::Error::other)?;
            let entry = Entry::of(&record, inquiry.zone());
            serde_json::to_writer(
                &mut out,
                &Line { entry, stream: &record.stream, epoch: record.epoch, event: &record.body },
            )?;
            out.write_all(b"\n")?;
            inquiry.report_progress(record.seq);
        }
        out.flush()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Verify {
    /// A hash that was noted elsewhere, and that the history must pass through.
    pub head: Option<Hash>,
}

/// What was found in a sound journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VerifyAnswer {
    pub first_record: Seq,
    pub last_record: Seq,
    pub last_time: Option<Timestamp>,
    pub head: Hash,
    /// The record that has the hash that was asked for.
    pub noted_at: Option<Seq>,
    pub notes: Vec<String>,
}

impl Query for Verify {
    const NAME: &'static str = "verify";
    type Answer = VerifyAnswer;

    fn answer(&self, inquiry: &Inquiry) -> Result<VerifyAnswer, QueryError> {
        let reader = inquiry.whole_journal()?;
        let progress = |progress: herdbook_journal::Progress| inquiry.report_progress(inquiry.first() + progress.done);
        let Verified { first, head, checkpoint, noted_at, unusable_snapshots } = reader.verify(self.head, progress)?;
        // A pruning that was recorded and then interrupted is done again, so only the last record counts.
        let voucher = inquiry.by_key("herd")?.into_iter().rev().find_map(|record| match record.body {
            Event::Herd(HerdEvent::Pruned { before, checkpoint }) if before == first => Some((record.seq, checkpoint)),
            _ => None,
        });
        if let Some((record, _)) = voucher.filter(|(_, vouched)| Some(*vouched) != checkpoint) {
            return Err(FleetError::ForgedCheckpoint(record).into());
        }
        let mut notes = inquiry.horizon()?.notes;
        notes
            .extend(unusable_snapshots.iter().map(|damage| format!("A snapshot is passed over, at no loss: {damage}")));
        let last_time = (head.seq > 0).then(|| timestamp(head.wall));
        Ok(VerifyAnswer { first_record: first, last_record: head.seq, last_time, head: head.hash, noted_at, notes })
    }
}

/// The record to make durable before `journal.prune(checkpoint)`, by which the chain vouches for the checkpoint.
pub fn pruned(checkpoint: &Checkpoint) -> HerdEvent {
    HerdEvent::Pruned { before: checkpoint.head().seq + 1, checkpoint: checkpoint.digest() }
}
