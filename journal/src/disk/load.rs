//! Finding the longest sound history in a directory. Changes nothing.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::head_file::{self, Noted};
use super::layout::{Layout, SEGMENTS, SNAPSHOTS, TAILS, exists};
use super::tail;
use crate::history::History;
use crate::section::Source;
use crate::segment::{Numbering, Segment};
use crate::snapshot::Snapshot;
use crate::{Checkpoint, Damage, Error, Frame, Seq, manifest};

/// Passed as `depth`, to check every byte.
pub(crate) const EVERYTHING: u64 = u64::MAX;

pub(crate) struct Loaded {
    pub history: History,
    /// The highest epoch seen anywhere.
    pub epoch: u64,
    /// In the order of history.
    pub damage: Vec<Damage>,
    /// Files that are damaged, or come after damage.
    pub bad: Vec<PathBuf>,
    /// Files that are of no further use.
    pub spent: Vec<PathBuf>,
}

/// Checks the outline of every file, and every byte of the segments that hold the last `depth` records.
pub(crate) fn load(layout: &Layout, scratch: &Path, expected: Option<&str>, depth: u64) -> Result<Loaded, Error> {
    let history = History::new(expected.unwrap_or_default(), None);
    let mut loaded = Loaded { history, epoch: 0, damage: Vec::new(), bad: Vec::new(), spent: Vec::new() };
    loaded.manifest(layout, expected)?;
    let noted = loaded.sound(&layout.head(), head_file::read(&layout.head()))?;
    let damage_before = loaded.damage.len();

    let checked_after =
        if depth == 0 { Seq::MAX } else { noted.map_or(0, |noted| noted.mark.seq).saturating_sub(depth) };
    loaded.checkpoint(&layout.checkpoint(), checked_after)?;
    for (first, path) in layout.list(SEGMENTS)? {
        if loaded.damage.len() > damage_before {
            loaded.bad.push(path);
        } else if first <= loaded.history.start().seq {
            // Left by a crash while pruning.
            loaded.spent.push(path);
        } else {
            let result = loaded.segment(&path, checked_after);
            loaded.sound(&path, result)?;
        }
    }
    for (_, path) in layout.list(TAILS)? {
        if loaded.damage.len() == damage_before {
            let mut read_copy = |scratch: &Path| tail::read(&path, scratch, &mut |frame| loaded.frame(&path, &frame));
            let result = match read_copy(scratch) {
                // If the temporary directory cannot hold the copy either, the first error is the one to report.
                Err(full @ Error::Io { kind: ErrorKind::StorageFull | ErrorKind::QuotaExceeded, .. }) => {
                    read_copy(&std::env::temp_dir()).map_err(|_| full)
                }
                result => result,
            };
            loaded.sound(&path, result.map_err(|error| error.at(loaded.history.head.next())))?;
        }
    }
    if let Some(noted) = noted.filter(|_| loaded.damage.len() == damage_before) {
        loaded.reach(layout, noted)?;
    }
    loaded.epoch = noted.map_or(0, |noted| noted.epoch).max(loaded.history.head.epoch);
    loaded.snapshots(layout)?;
    Ok(loaded)
}

impl Loaded {
    /// Notes a file's damage and goes on. Any other error ends the loading.
    fn sound<T>(&mut self, path: &Path, result: Result<T, Error>) -> Result<Option<T>, Error> {
        match result {
            Err(Error::Damaged(damage)) => {
                self.damage.push(damage);
                self.bad.extend(exists(path)?.then(|| path.to_owned()));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn manifest(&mut self, layout: &Layout, expected: Option<&str>) -> Result<(), Error> {
        let path = layout.manifest();
        let read = |source: Arc<Source>| source.whole(|cursor| manifest::read(manifest::DIRECTORY, cursor));
        let Some(found) = self.sound(&path, Source::named(&path).and_then(read))? else { return Ok(()) };
        if let Some(expected) = expected.filter(|expected| *expected != found) {
            return Err(Error::OtherInstallation { path: layout.root.clone(), found, expected: expected.to_owned() });
        }
        self.history.installation = found.into();
        Ok(())
    }

    fn checkpoint(&mut self, path: &Path, checked_after: Seq) -> Result<(), Error> {
        if exists(path)? {
            let checkpoint = Source::held(path)?.whole(Checkpoint::read).and_then(|checkpoint| {
                if checkpoint.head().seq > checked_after { checkpoint.verify() } else { Ok(()) }.map(|()| checkpoint)
            });
            self.history = History::new(&self.history.installation.clone(), self.sound(path, checkpoint)?);
        }
        Ok(())
    }

    fn segment(&mut self, path: &Path, checked_after: Seq) -> Result<(), Error> {
        let segment = Source::named(path)?.whole(|cursor| Segment::read(cursor, Numbering::Dense));
        let segment = segment.map_err(|error| error.at(self.history.head.next()))?;
        if segment.span.last.seq > checked_after && segment.span.after == self.history.head {
            segment.verify(&mut |_| ())?;
        }
        self.history.push_segment(segment)
    }

    fn frame(&mut self, path: &Path, frame: &Frame) -> Result<(), Error> {
        // A crash after sealing leaves records in both places.
        if frame.last().seq < self.history.head.seq {
            return Ok(());
        }
        let records = frame.records_after(self.history.head);
        let mut records =
            records.ok_or_else(|| Error::damaged(path.display(), "it does not continue the hash chain"))?;
        records.try_for_each(|record| self.history.push(record).map(drop))
    }

    /// Checks that the history reaches the head file.
    fn reach(&mut self, layout: &Layout, Noted { mark, .. }: Noted) -> Result<(), Error> {
        let (head, path) = (self.history.head, layout.head());
        if mark.seq > head.seq {
            // The head file stays, so that this is found again until the next record is written.
            let what = format!("records {} to {} were written, and are missing", head.next(), mark.seq);
            self.damage.push(Damage { place: layout.root.display().to_string(), seq: Some(head.next()), what });
        } else if mark.seq >= self.history.start().seq && self.history.head_at(mark.seq)?.hash != mark.hash {
            self.sound::<()>(&path, Err(Error::damaged(path.display(), "it is the head of another history")))?;
        }
        Ok(())
    }

    fn snapshots(&mut self, layout: &Layout) -> Result<(), Error> {
        let wanted = self.history.start().next()..=self.history.head.seq;
        for (seq, path) in layout.list(SNAPSHOTS)? {
            match wanted.contains(&seq).then(|| Source::named(&path)?.whole(Snapshot::read)) {
                Some(Ok(snapshot)) if snapshot.head.seq == seq => {
                    Arc::make_mut(&mut self.history.snapshots).insert(seq, snapshot);
                }
                Some(Err(Error::Damaged(damage))) => {
                    Arc::make_mut(&mut self.history.unreadable_snapshots).push(damage);
                    self.spent.push(path);
                }
                Some(Err(error)) => return Err(error),
                _ => self.spent.push(path),
            }
        }
        Ok(())
    }
}
