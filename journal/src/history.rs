//! A journal's records at one moment. A clone is cheap, and later appends do not change it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::block::Block;
use crate::record::Raw;
use crate::segment::{Row, Segment};
use crate::snapshot::Snapshot;
use crate::{Checkpoint, Damage, Error, Head, Millis, Seq};

/// In order: the checkpoint, the segments, the closed blocks and the open block.
#[derive(Clone)]
pub(crate) struct History {
    pub installation: Arc<str>,
    pub checkpoint: Option<Checkpoint>,
    pub segments: Arc<Vec<Arc<Segment>>>,
    pub closed: Arc<Vec<Arc<Block>>>,
    open: Arc<Block>,
    pub snapshots: Arc<BTreeMap<Seq, Snapshot>>,
    pub unreadable_snapshots: Arc<Vec<Damage>>,
    /// An export has no disposable part: it is whole or damaged.
    pub is_export: bool,
    /// The last record to be seen. A reader's copy may hold later ones, which are not durable yet.
    pub head: Head,
}

pub(crate) type Loaded = Result<Arc<Block>, Error>;

impl History {
    pub fn new(installation: &str, checkpoint: Option<Checkpoint>) -> History {
        let head = checkpoint.as_ref().map(Checkpoint::head).unwrap_or_default();
        History {
            installation: installation.into(),
            checkpoint,
            segments: Arc::default(),
            closed: Arc::default(),
            open: Arc::new(Block::new(head)),
            snapshots: Arc::default(),
            unreadable_snapshots: Arc::default(),
            is_export: false,
            head,
        }
    }

    /// The head before the first record.
    pub fn start(&self) -> Head {
        self.checkpoint.as_ref().map(Checkpoint::head).unwrap_or_default()
    }

    /// Adds a stored segment, to a history that has no unsealed records yet.
    pub fn push_segment(&mut self, segment: Segment) -> Result<(), Error> {
        let (after, next) = (segment.span.after, self.head.next());
        if after.seq > self.head.seq {
            return Err(segment
                .source
                .damaged(format!("records {next} to {} are missing before it", after.seq))
                .at(next));
        }
        if after != self.head {
            return Err(segment.source.damaged("it does not continue the hash chain").at(next));
        }
        self.head = segment.span.last;
        self.open = Arc::new(Block::new(self.head));
        Arc::make_mut(&mut self.segments).push(Arc::new(segment));
        Ok(())
    }

    pub fn push(&mut self, record: Raw<'_>) -> Result<Head, Error> {
        self.head = Arc::make_mut(&mut self.open).push(record)?;
        if self.open.is_full() {
            self.close_block();
        }
        Ok(self.head)
    }

    pub fn close_block(&mut self) {
        if !self.open.bytes.is_empty() {
            let mut block = std::mem::replace(&mut self.open, Arc::new(Block::new(self.head)));
            Arc::make_mut(&mut block).bytes.shrink_to_fit();
            Arc::make_mut(&mut self.closed).push(block);
        }
    }

    /// Puts a segment in the place of the closed blocks that it was made from.
    pub fn seal(&mut self, segment: Segment) {
        Arc::make_mut(&mut self.closed).retain(|block| block.span.last.seq > segment.span.last.seq);
        Arc::make_mut(&mut self.segments).push(Arc::new(segment));
    }

    /// Forgets the unsealed records after `seq`.
    pub fn truncate(&mut self, seq: Seq) {
        let Some(cut) = self.unsealed().find(|block| block.span.last.seq > seq) else { return };
        self.open = Arc::new(cut.rebuilt(seq).expect("these records were pushed before"));
        self.head = self.open.span.last;
        Arc::make_mut(&mut self.closed).retain(|block| block.span.last.seq <= seq);
    }

    pub fn unsealed(&self) -> impl DoubleEndedIterator<Item = &Arc<Block>> {
        self.closed.iter().chain([&self.open]).filter(|block| !block.bytes.is_empty())
    }

    pub fn kept(&self) -> &[Arc<Segment>] {
        self.checkpoint.as_ref().map_or(&[], Checkpoint::kept)
    }

    /// The blocks from the one that holds `from` on, read one at a time.
    pub fn blocks(&self, from: Seq) -> impl Iterator<Item = Loaded> + Send + use<> {
        let unsealed: Vec<_> = self.unsealed().filter(|block| block.span.last.seq >= from).cloned().collect();
        blocks_of(&self.segments, from).chain(unsealed.into_iter().map(Ok))
    }

    /// The same for the checkpoint's records.
    pub fn kept_blocks(&self, from: Seq) -> impl Iterator<Item = Loaded> + Send + use<> {
        blocks_of(self.kept(), from)
    }

    /// The blocks that may hold one of some names, in order.
    pub fn blocks_with(&self, fingerprints: HashSet<u32>) -> impl Iterator<Item = Loaded> + Send + use<> {
        let unsealed = self.unsealed().filter(|block| !block.fingerprints.is_disjoint(&fingerprints));
        let unsealed: Vec<_> = unsealed.cloned().collect();
        let fingerprints = Vec::from_iter(fingerprints);
        let sealed = load([self.kept(), &self.segments].concat(), move |segment| segment.rows_with(&fingerprints));
        sealed.chain(unsealed.into_iter().map(Ok))
    }

    /// Checks a head that was computed afresh over as much of a block as can be seen.
    pub fn check_end_of(&self, block: &Block, computed: Head) -> Result<(), Error> {
        let stored = if block.span.last.seq < self.head.seq { block.span.last } else { self.head };
        if computed == stored { Ok(()) } else { Err(Error::damaged("its block", "does not match the hash chain")) }
    }

    pub fn head_at(&self, seq: Seq) -> Result<Head, Error> {
        let start = self.start();
        if let Some(known) = [start, self.head].into_iter().find(|head| head.seq == seq) {
            return Ok(known);
        }
        if seq < start.seq {
            return Err(Error::Pruned { first: start.next() });
        }
        match self.blocks(seq).next().filter(|_| seq < self.head.seq) {
            Some(block) => Ok(block?.head_at(seq)),
            None => Err(Error::Refused(format!("record {seq}, because its last is {}", self.head.seq))),
        }
    }

    pub fn seq_at(&self, wall: Millis) -> Result<Seq, Error> {
        let find = |block: &Block| block.through(self.head.seq).filter(|r| r.wall() <= wall).last().map(Raw::seq);
        if let Some(seq) = self.unsealed().rev().filter(|block| block.span.min_wall <= wall).find_map(|b| find(b)) {
            return Ok(seq);
        }
        for segment in self.segments.iter().rev().filter(|segment| segment.span.min_wall <= wall) {
            for row in segment.table()?.iter().rev().filter(|row| row.span.min_wall <= wall) {
                if let Some(seq) = find(&segment.block(row)?) {
                    return Ok(seq);
                }
            }
        }
        let start = self.start();
        if start.seq == 0 || start.wall <= wall { Ok(start.seq) } else { Err(Error::Pruned { first: start.next() }) }
    }

    /// Checks that a snapshot was taken of this very history.
    pub fn check_snapshot(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let within = (self.start().seq..=self.head.seq).contains(&snapshot.head.seq);
        if within && self.head_at(snapshot.head.seq)? == snapshot.head {
            return Ok(());
        }
        Err(snapshot.source.damaged("a snapshot belongs to another history"))
    }
}

fn blocks_of(segments: &[Arc<Segment>], from: Seq) -> impl Iterator<Item = Loaded> + Send + use<> {
    let later = Vec::from(&segments[segments.partition_point(|segment| segment.span.last.seq < from)..]);
    load(later, move |segment| Ok(segment.table()?.into_iter().filter(|row| row.span.last.seq >= from).collect()))
}

/// Reads the chosen blocks of each segment, when they are asked for.
fn load(
    segments: Vec<Arc<Segment>>,
    choose: impl Fn(&Segment) -> Result<Vec<Row>, Error> + Send,
) -> impl Iterator<Item = Loaded> + Send {
    segments.into_iter().flat_map(move |segment| {
        let (rows, failure) = match choose(&segment) {
            Ok(rows) => (rows, None),
            Err(error) => (Vec::new(), Some(Err(error))),
        };
        rows.into_iter().map(move |row| segment.block(&row).map(Arc::new)).chain(failure)
    })
}

/// Maps the records `from..=to` of some blocks, and ends after the first error.
pub(crate) fn map_records<T>(
    mut blocks: impl Iterator<Item = Loaded>,
    from: Seq,
    to: Seq,
    mut map: impl FnMut(Raw<'_>) -> Result<T, Error>,
) -> impl Iterator<Item = Result<T, Error>> {
    let (mut block, mut offset, mut ended) = (None::<Arc<Block>>, 0, from > to);
    std::iter::from_fn(move || {
        while !ended {
            let Some(record) = block.as_ref().and_then(|block| Raw::first(&block.bytes[offset..])) else {
                match blocks.next()? {
                    Ok(next) => (block, offset) = (Some(next), 0),
                    Err(error) => {
                        ended = true;
                        return Some(Err(error));
                    }
                }
                continue;
            };
            offset += record.bytes().len();
            ended = record.seq() >= to;
            if (from..=to).contains(&record.seq()) {
                return Some(map(record).inspect_err(|_| ended = true));
            }
        }
        None
    })
}
