//! A segment's index from names to blocks: a hash table on disk, so that history costs no memory.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::section::{Cursor, Kind, OVERHEAD};

const PAGE: Kind = Kind { tag: b"INDX", name: "index page", limit: 16 << 20 };
const ENTRY_BYTES: usize = 6;
const ENTRIES_PER_PAGE: usize = 128;
const PADDING: [u8; ENTRY_BYTES] = [0xff; ENTRY_BYTES];

/// 32-bit FNV-1a.
pub(crate) fn fingerprint(name: &str) -> u32 {
    name.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// Every page has the same number of slots, so a look-up is one read.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pages: u32,
    slots: u32,
}

impl Shape {
    fn page_bytes(self) -> u64 {
        OVERHEAD + 4 + u64::from(self.slots) * ENTRY_BYTES as u64
    }

    pub fn bytes(self) -> u64 {
        self.page_bytes().saturating_mul(self.pages.into())
    }

    fn page_of(self, fingerprint: u32) -> u32 {
        fingerprint.checked_rem(self.pages).unwrap_or(0)
    }

    /// The blocks that may hold one of some names. `cursor` is at the start of the index.
    pub fn look_up(self, cursor: &mut Cursor, fingerprints: &[u32]) -> Result<BTreeSet<usize>, Error> {
        let mut wanted: Vec<_> = fingerprints.iter().map(|print| (self.page_of(*print), print.to_le_bytes())).collect();
        wanted.sort_unstable();
        let (start, mut blocks) = (cursor.offset, BTreeSet::new());
        for on_page in wanted.chunk_by(|a, b| a.0 == b.0) {
            let number = on_page[0].0;
            cursor.offset = start;
            cursor.skip(self.page_bytes().saturating_mul(number.into()))?;
            let page = cursor.section(PAGE)?;
            let entries = page.strip_prefix(&number.to_le_bytes());
            let entries = entries.ok_or_else(|| cursor.source.damaged("an index page is out of place"))?;
            let found = entries.as_chunks::<ENTRY_BYTES>().0.iter();
            let found =
                found.filter(|entry| on_page.iter().any(|(_, print)| entry[..4] == *print) && **entry != PADDING);
            blocks.extend(found.map(|entry| usize::from(u16::from_le_bytes([entry[4], entry[5]]))));
        }
        Ok(blocks)
    }
}

/// Lays out pairs of a fingerprint and a block. The same pairs always give the same bytes.
pub(crate) fn build(mut entries: Vec<(u32, u16)>) -> (Shape, Vec<u8>) {
    entries.sort_unstable();
    let mut shape = Shape { pages: entries.len().div_ceil(ENTRIES_PER_PAGE).max(1) as u32, slots: 0 };
    let pages = loop {
        let mut pages = vec![Vec::new(); shape.pages as usize];
        entries.iter().for_each(|entry| pages[shape.page_of(entry.0) as usize].push(entry));
        shape.slots = pages.iter().map(Vec::len).max().unwrap_or(0) as u32;
        // Names chosen to share a page must not blow up the padding of all the others.
        if pages.len() * shape.slots as usize <= 4 * entries.len() {
            break pages;
        }
        shape.pages /= 2;
    };
    let mut out = Vec::new();
    for (number, page) in (0u32..).zip(pages) {
        let mut payload = number.to_le_bytes().to_vec();
        for (fingerprint, block) in page {
            payload.extend_from_slice(&fingerprint.to_le_bytes());
            payload.extend_from_slice(&block.to_le_bytes());
        }
        payload.resize(4 + shape.slots as usize * ENTRY_BYTES, PADDING[0]);
        PAGE.put(&mut out, &payload);
    }
    (shape, out)
}
