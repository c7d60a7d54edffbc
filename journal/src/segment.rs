//! Reading a segment: sealed, compressed blocks with a table and an index.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::block::{BLOCK_BYTES, Block, MAX_BLOCK_BYTES, Span};
use crate::index::{self, Shape};
use crate::section::{Cursor, Kind, OVERHEAD, Source};

pub(crate) const SUMMARY: Kind = Kind { tag: b"SEGM", name: "segment summary", limit: 4096 };
pub(crate) const TABLE: Kind = Kind { tag: b"TABL", name: "block table", limit: 256 << 10 };
pub(crate) const BLOCK: Kind = Kind { tag: b"BLCK", name: "block", limit: MAX_BLOCK_BYTES + BLOCK_BYTES };

/// The most bytes of records in a segment that is still taking blocks.
pub(crate) const SEGMENT_BYTES: usize = 8 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct Summary {
    pub span: Span,
    pub table_bytes: u64,
    pub block_bytes: u64,
    pub index: Shape,
}

/// A row of the block table.
#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    pub span: Span,
    /// Counted from the first block.
    pub offset: u64,
}

/// Whether every sequence number is there, as in history, or only some, as in a checkpoint.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Numbering {
    Dense,
    Sparse,
}

/// All that stays in memory of a segment.
pub(crate) struct Segment {
    pub source: Arc<Source>,
    pub span: Span,
    numbering: Numbering,
    index: Shape,
    table_at: u64,
    blocks_at: u64,
    index_at: u64,
}

impl Segment {
    /// Reads the summary, and moves past the rest.
    pub fn read(cursor: &mut Cursor, numbering: Numbering) -> Result<Segment, Error> {
        let Summary { span, table_bytes, block_bytes, index } = cursor.decode(SUMMARY)?;
        if span.last.seq <= span.after.seq || span.last.seq > i64::MAX as u64 {
            return Err(cursor.source.damaged("a segment's records are misnumbered"));
        }
        let (table_at, blocks_at) = (cursor.skip(table_bytes)?, cursor.skip(block_bytes)?);
        let index_at = cursor.skip(index.bytes())?;
        Ok(Segment { source: cursor.source.clone(), span, numbering, index, table_at, blocks_at, index_at })
    }

    /// The blocks, which are checked to cover the segment without a gap.
    pub fn table(&self) -> Result<Vec<Row>, Error> {
        let read = || {
            let mut cursor = self.source.cursor(self.table_at)?;
            let rows: Vec<Row> = cursor.decode(TABLE)?;
            let mut whole = Span::empty(self.span.after);
            let linked = rows.iter().all(|Row { span, .. }| {
                let follows = span.after == whole.last && span.last.seq > span.after.seq;
                whole.extend(*span);
                follows
            });
            if !linked || whole != self.span || cursor.offset != self.blocks_at {
                return Err(self.source.damaged("a block table does not match its segment"));
            }
            Ok(rows)
        };
        read().map_err(|error: Error| error.at(self.span.after.next()))
    }

    /// Reads a block, and checks its checksum and that it holds the records that the table promises.
    pub fn block(&self, row: &Row) -> Result<Block, Error> {
        self.block_and_size(row).map(|(block, _)| block).map_err(|error| error.at(row.span.after.next()))
    }

    fn block_and_size(&self, row: &Row) -> Result<(Block, u64), Error> {
        let packed = self.source.cursor(self.blocks_at.saturating_add(row.offset))?.section(BLOCK)?;
        let bytes = zstd::bulk::decompress(&packed, MAX_BLOCK_BYTES)
            .map_err(|_| self.source.damaged("a block is too large, or is not compressed with zstd"))?;
        let block = Block { span: row.span, bytes, fingerprints: HashSet::new() };
        let (mut seq, mut length) = (row.span.after.seq, 0);
        let ordered = block.records().all(|record| {
            let follows = record.seq() > seq && (self.numbering == Numbering::Sparse || record.seq() == seq + 1);
            (seq, length) = (record.seq(), length + record.bytes().len());
            follows
        });
        if !ordered || seq != row.span.last.seq || length != block.bytes.len() {
            return Err(self.source.damaged("a block does not hold the records that it should"));
        }
        Ok((block, packed.len() as u64 + OVERHEAD))
    }

    /// The blocks that may hold one of some names, in order.
    pub fn rows_with(&self, fingerprints: &[u32]) -> Result<Vec<Row>, Error> {
        let found = self.source.cursor(self.index_at).and_then(|mut at| self.index.look_up(&mut at, fingerprints));
        let found = found.map_err(|error| error.at(self.span.after.next()))?;
        if found.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self.table()?.into_iter().enumerate();
        Ok(rows.filter(|(number, _)| found.contains(number)).map(|(_, row)| row).collect())
    }

    /// Checks every byte: computes the chain and the index afresh. Shows each sound block to `visit`.
    pub fn verify(&self, visit: &mut dyn FnMut(&Block)) -> Result<(), Error> {
        let (mut entries, mut offset, mut size) = (Vec::new(), 0, 0);
        for (number, row) in (0..).zip(self.table()?) {
            let first = row.span.after.next();
            let (stored, stored_size) = self.block_and_size(&row).map_err(|error| error.at(first))?;
            let block = stored.rebuilt(row.span.last.seq)?;
            if block.span != row.span {
                return Err(self.source.damaged("a block's records do not match the hash chain").at(first));
            }
            if row.offset != offset || size >= SEGMENT_BYTES {
                return Err(self.source.damaged("a block is out of place").at(first));
            }
            (offset, size) = (offset + stored_size, size + block.bytes.len());
            entries.extend(block.fingerprints.iter().map(|fingerprint| (*fingerprint, number)));
            visit(&block);
        }
        let (shape, pages) = index::build(entries);
        let same = shape == self.index && self.blocks_at + offset == self.index_at;
        if !same || *self.source.cursor(self.index_at)?.bytes(pages.len())? != pages {
            return Err(self.source.damaged("a segment's index does not match its records").at(self.span.after.next()));
        }
        Ok(())
    }
}
