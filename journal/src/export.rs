//! A journal in one file.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::block::Span;
use crate::checkpoint::CHECKPOINT;
use crate::history::History;
use crate::packer::Packer;
use crate::section::{Kind, Source};
use crate::segment::{Numbering, SUMMARY, Segment};
use crate::snapshot::{SNAPSHOT, Snapshot};
use crate::{Checkpoint, Error, Head, Progress, Reader, disk, manifest};

const TRAILER: Kind = Kind { tag: b"DONE", name: "trailer", limit: 4096 };

/// Proves that the export is whole.
#[derive(PartialEq, Serialize, Deserialize)]
struct Trailer {
    head: Head,
    bytes_before: u64,
}

impl Reader {
    /// Writes the history up to the head at the call as one file, which [`Reader::open`] reads, and returns that head.
    /// With `since`, it starts at that checkpoint. Damage stops it, and what it has written by then does not open.
    ///
    /// A caller that writes to a file should sync it before reporting success.
    pub fn export(
        &self,
        mut out: impl Write,
        since: Option<&Checkpoint>,
        mut progress: impl FnMut(Progress),
    ) -> Result<Head, Error> {
        let history = self.history();
        let checkpoint = since.filter(|since| since.head().seq > 0).or(history.checkpoint.as_ref());
        let start = checkpoint.map(Checkpoint::head).unwrap_or_default();
        if history.head_at(start.seq)? != start {
            return Err(Error::Refused("a checkpoint of another history".into()));
        }
        let failure = |error| Error::io("write", "the export", &error);
        let mut bytes_before = 0;
        let mut write =
            |bytes: &[u8]| out.write_all(bytes).map(|()| bytes_before += bytes.len() as u64).map_err(failure);
        write(&manifest::encode(manifest::EXPORT, &history.installation)?)?;
        if let Some(checkpoint) = checkpoint {
            checkpoint.copy(&mut write)?;
        }
        repack(&history, start, &mut progress, |_, segment| write(&segment))?;
        usable_snapshots(&history, start).try_for_each(|snapshot| write(&snapshot?.1))?;
        let trailer = TRAILER.encode(&Trailer { head: history.head, bytes_before });
        out.write_all(&trailer).and_then(|()| out.flush()).map_err(failure)?;
        Ok(history.head)
    }

    /// Writes the history up to the head at the call as a journal directory, and returns that head. This is how an
    /// export is imported, and how a [`MemoryDisk`](crate::MemoryDisk) is saved.
    ///
    /// Refuses a directory that holds a journal or other files. If it fails, it leaves none.
    pub fn copy_to(&self, dir: &Path, mut progress: impl FnMut(Progress)) -> Result<Head, Error> {
        let history = self.history();
        disk::create_from(dir, &history, &mut progress).map(|()| history.head)
    }
}

/// Packs the records after `start` into new segments, and checks the chain on the way.
pub(crate) fn repack(
    history: &History,
    start: Head,
    progress: &mut dyn FnMut(Progress),
    sink: impl FnMut(Span, Vec<u8>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut packer = Packer::new(start, sink);
    let mut head = start;
    for block in history.blocks(start.next()) {
        let (block, first) = (block?, head.next());
        for record in block.through(history.head.seq).filter(|record| record.seq() > start.seq) {
            head = packer.push(record)?;
        }
        history.check_end_of(&block, head).map_err(|error| error.at(first))?;
        progress(Progress { done: head.seq - start.seq, total: history.head.seq - start.seq });
    }
    packer.finish().map(drop)
}

/// The snapshots after `start` that are sound, encoded.
pub(crate) fn usable_snapshots(history: &History, start: Head) -> impl Iterator<Item = Result<(Head, Vec<u8>), Error>> {
    let later = history.snapshots.range(start.next()..).map(|(_, snapshot)| snapshot);
    later.filter_map(|snapshot| {
        let state = history.check_snapshot(snapshot).and_then(|()| snapshot.state()).ok()?;
        Some(Snapshot::encode(snapshot.head, &state).map(|bytes| (snapshot.head, bytes)))
    })
}

/// Reads an export's outline. Damage after its checkpoint ends the history there, and is returned beside it.
pub(crate) fn load(source: &Arc<Source>) -> Result<(History, Option<Error>), Error> {
    let mut cursor = source.cursor(0)?;
    if source.len < 4 || !cursor.is_at(manifest::EXPORT)? {
        return Err(Error::NotAJournal(source.path.clone()));
    }
    let installation = manifest::read(manifest::EXPORT, &mut cursor)?;
    let checkpoint = cursor.is_at(CHECKPOINT)?.then(|| Checkpoint::read(&mut cursor)).transpose()?;
    let mut history = History::new(&installation, checkpoint);
    history.is_export = true;
    let mut read_rest = || {
        while cursor.is_at(SUMMARY)? {
            history.push_segment(Segment::read(&mut cursor, Numbering::Dense)?)?;
        }
        while cursor.is_at(SNAPSHOT)? {
            let snapshot = Snapshot::read(&mut cursor)?;
            Arc::make_mut(&mut history.snapshots).insert(snapshot.head.seq, snapshot);
        }
        let expected = Trailer { head: history.head, bytes_before: cursor.offset };
        if cursor.decode::<Trailer>(TRAILER)? != expected {
            return Err(source.damaged("a part of the export is missing"));
        }
        cursor.finish()
    };
    let failure = read_rest().err().map(|error| error.at(history.head.next()));
    Ok((history, failure))
}
