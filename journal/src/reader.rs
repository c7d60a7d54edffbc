//! The reading end.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::error::During;
use crate::history::{History, map_records};
use crate::record::Raw;
use crate::section::Source;
use crate::shared::{Backlog, Shared};
use crate::{Checkpoint, Damage, Envelope, Error, Finder, Head, Millis, Progress, Record, Seq, disk, export};

/// What a small, hostile export could otherwise make [`Reader::by_key`] hold has no bound.
const MAX_GATHERED_BYTES: usize = 256 << 20;

/// Reads a journal. Its calls block, and never delay the writer. Damage is an error, never a shorter answer.
#[derive(Clone)]
pub struct Reader {
    shared: Arc<Shared>,
    sight: Sight,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sight {
    Durable,
    Appended,
}

fn whole((reader, damage): (Reader, Option<Damage>)) -> Result<Reader, Error> {
    damage.map_or(Ok(reader), |damage| Err(damage.into()))
}

impl Reader {
    /// Opens a journal's directory or an export, and never changes it. A directory that is being written is refused.
    ///
    /// A directory that was not closed cleanly has its newest records in sled, which are read from a temporary copy.
    pub fn open(path: &Path) -> Result<Reader, Error> {
        whole(Reader::salvage(path)?)
    }

    /// Opens an export that is in memory.
    pub fn from_export(bytes: Vec<u8>) -> Result<Reader, Error> {
        whole(Reader::export_in(&Source::memory(bytes))?)
    }

    /// Opens as much of a journal as comes before a missing or cut file, and returns that damage too.
    pub fn salvage(path: &Path) -> Result<(Reader, Option<Damage>), Error> {
        let kind = path.metadata().during("read", path)?.file_type();
        if kind.is_dir() {
            disk::read(path).map(|(history, damage)| (Reader::finished(history), damage))
        } else if kind.is_file() {
            Reader::export_in(&Source::held(path)?)
        } else {
            Err(Error::NotAJournal(path.to_owned()))
        }
    }

    fn export_in(source: &Arc<Source>) -> Result<(Reader, Option<Damage>), Error> {
        match export::load(source)? {
            (history, None) => Ok((Reader::finished(history), None)),
            (history, Some(Error::Damaged(damage))) => Ok((Reader::finished(history), Some(damage))),
            (_, Some(error)) => Err(error),
        }
    }

    fn finished(history: History) -> Reader {
        let shared = Shared::new(history, 0, Backlog::None);
        shared.fail(Error::Closed);
        Reader::new(shared, Sight::Durable)
    }

    pub(crate) fn new(shared: Arc<Shared>, sight: Sight) -> Reader {
        Reader { shared, sight }
    }

    pub(crate) fn history(&self) -> History {
        let state = self.shared.lock();
        let mut history = state.history.clone();
        if self.sight == Sight::Durable {
            history.head = state.durable;
        }
        history
    }

    /// The last record.
    pub fn head(&self) -> Head {
        self.history().head
    }

    /// The first record of unbroken history: 1, or the one after the checkpoint.
    pub fn first(&self) -> Seq {
        self.history().start().next()
    }

    /// The head as it was after record `seq`.
    pub fn head_at(&self, seq: Seq) -> Result<Head, Error> {
        self.history().head_at(seq)
    }

    /// The installation that the journal belongs to. Empty if it names none.
    pub fn installation(&self) -> String {
        self.history().installation.to_string()
    }

    /// One record, also from among those that the checkpoint keeps.
    pub fn get<T: DeserializeOwned>(&self, seq: Seq) -> Result<Option<Record<T>>, Error> {
        self.finder().get(seq)
    }

    /// Streams the records from `from`, or from [`Reader::first`] if that is later, to the head at the call. Ends after
    /// the first error.
    pub fn scan<T: DeserializeOwned>(&self, from: Seq) -> impl Iterator<Item = Result<Record<T>, Error>> + use<T> {
        let history = self.history();
        map_records(history.blocks(from), from, history.head.seq, |record| record.decode())
    }

    /// The same within a range, of the streams that are `wanted`. The other records are not decoded.
    pub fn scan_streams<T: DeserializeOwned, F: FnMut(&str) -> bool>(
        &self,
        range: RangeInclusive<Seq>,
        mut wanted: F,
    ) -> impl Iterator<Item = Result<Record<T>, Error>> + use<T, F> {
        let (history, (from, to)) = (self.history(), range.into_inner());
        let decode = move |record: Raw<'_>| {
            let envelope = record.envelope()?;
            wanted(envelope.stream).then(|| record.decode_with(envelope)).transpose()
        };
        map_records(history.blocks(from), from, to.min(history.head.seq), decode).filter_map(Result::transpose)
    }

    /// Streams the records before [`Reader::first`] that the checkpoint keeps.
    pub fn kept<T: DeserializeOwned>(&self) -> impl Iterator<Item = Result<Record<T>, Error>> + use<T> {
        self.kept_from(1)
    }

    /// The same, from record `from` on.
    pub fn kept_from<T: DeserializeOwned>(&self, from: Seq) -> impl Iterator<Item = Result<Record<T>, Error>> + use<T> {
        map_records(self.history().kept_blocks(from), from, Seq::MAX, |record| record.decode())
    }

    /// The records whose stream, or one of whose keys, is `key`, in order. Includes those that the checkpoint keeps.
    ///
    /// Refuses to gather more than 256 MiB.
    pub fn by_key<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<Record<T>>, Error> {
        let refusal = || Error::Refused(format!("to gather over {MAX_GATHERED_BYTES} bytes of records under {key:?}"));
        self.finder().by_keys([key], MAX_GATHERED_BYTES)?.remove(key).ok_or_else(refusal)
    }

    /// For many look-ups.
    pub fn finder(&self) -> Finder {
        Finder::new(self.history())
    }

    /// The last record that [`Journal::prune`](crate::Journal::prune) can drop so that only records with a wall time
    /// before `wall` go. Only whole segments are dropped, so there may be none.
    pub fn prune_point(&self, wall: Millis) -> Option<Seq> {
        let history = self.history();
        let old = history.segments.iter().take_while(|segment| segment.span.max_wall < wall);
        old.last().map(|segment| segment.span.last.seq)
    }

    /// The last record whose wall time is at or before `wall`, or 0. Where the clock stepped back and showed a time
    /// twice, that is the later of the two. A time before the checkpoint is [`Error::Pruned`].
    pub fn seq_at(&self, wall: Millis) -> Result<Seq, Error> {
        self.history().seq_at(wall)
    }

    /// The saved states up to a record, newest first, each read when it is asked for. Those that are damaged or of
    /// another history are passed over. Ends with the checkpoint's state, where history starts at one.
    ///
    /// If none of them will do, folding from nothing is right only where [`Reader::first`] is 1.
    pub fn snapshots(&self, at_or_before: Seq) -> impl Iterator<Item = (Seq, Vec<u8>)> + use<> {
        let history = self.history();
        let (start, last) = (history.start().seq, at_or_before.min(history.head.seq));
        let saved = history.snapshots.range(..=last).rev().map(|(_, snapshot)| snapshot);
        let checkpoint = history.checkpoint.iter().map(Checkpoint::snapshot).filter(|_| start <= last);
        let candidates: Vec<_> =
            saved.filter(|snapshot| snapshot.head.seq > start).chain(checkpoint).cloned().collect();
        candidates.into_iter().filter_map(move |snapshot| {
            let state = history.check_snapshot(&snapshot).and_then(|()| snapshot.state());
            let state = state.inspect_err(|error| tracing::warn!(%error, "passing over a snapshot"));
            Some((snapshot.head.seq, state.ok()?))
        })
    }

    /// Waits for a durable record after `seq`, and returns the head. Fails once no more can come.
    pub async fn wait_after(&self, seq: Seq) -> Result<Head, Error> {
        let shared = &self.shared;
        shared
            .wait(|state| (state.durable.seq > seq).then_some(Ok(state.durable)).or(state.failure.clone().map(Err)))
            .await
    }

    /// Makes a checkpoint, to prune or export with: `state` as of record `seq`, and the records up to it that `keep`
    /// chooses. It is held in memory, compressed.
    pub fn checkpoint(
        &self,
        seq: Seq,
        state: &[u8],
        mut keep: impl FnMut(&Envelope<'_>) -> bool,
        mut progress: impl FnMut(Progress),
    ) -> Result<Checkpoint, Error> {
        Checkpoint::build(&self.history(), seq, state, &mut keep, &mut progress)
    }
}
