//! Looking records up by number and by name, many at a time.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use serde::de::DeserializeOwned;

use crate::block::Block;
use crate::history::{History, map_records};
use crate::index::fingerprint;
use crate::record::Raw;
use crate::{Error, Record, Seq};

/// How many blocks are kept, as records that are wanted together mostly lie together.
const RECENT_BLOCKS: usize = 16;

/// Finds records of a journal as it stood when [`Reader::finder`](crate::Reader::finder) was called, also among those
/// that the checkpoint keeps.
pub struct Finder {
    history: History,
    /// The one used last comes first.
    recent: Mutex<VecDeque<Arc<Block>>>,
}

/// The records of one key, and how many more bytes of them are wanted.
struct Gathering<T> {
    records: Vec<Record<T>>,
    room: usize,
}

impl Finder {
    pub(crate) fn new(history: History) -> Finder {
        Finder { history, recent: Mutex::default() }
    }

    /// One record.
    pub fn get<T: DeserializeOwned>(&self, seq: Seq) -> Result<Option<Record<T>>, Error> {
        if seq > self.history.head.seq {
            return Ok(None);
        }
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let place = recent.iter().position(|block| (block.span.after.next()..=block.span.last.seq).contains(&seq));
        let read = || self.history.kept_blocks(seq).chain(self.history.blocks(seq)).next();
        let Some(block) = place.and_then(|place| recent.remove(place)).map(Ok).or_else(read).transpose()? else {
            return Ok(None);
        };
        recent.truncate(RECENT_BLOCKS - 1);
        recent.push_front(block);
        recent[0].records().find(|record| record.seq() == seq).map(Raw::decode).transpose()
    }

    /// For each key, the records that have it as their stream or one of their keys, in order. A key whose records take
    /// more than `most_bytes` is left out.
    ///
    /// It visits each segment once, so many keys take little longer than one.
    pub fn by_keys<'k, T: DeserializeOwned>(
        &self,
        keys: impl IntoIterator<Item = &'k str>,
        most_bytes: usize,
    ) -> Result<HashMap<&'k str, Vec<Record<T>>>, Error> {
        let begin = |key| (key, Gathering { records: Vec::new(), room: most_bytes });
        let mut open: HashMap<&'k str, Gathering<T>> = keys.into_iter().map(begin).collect();
        let blocks = self.history.blocks_with(open.keys().copied().map(fingerprint).collect());
        let gather = |record: Raw<'_>| {
            for name in record.envelope()?.names() {
                let Some(gathering) = open.get_mut(name) else { continue };
                match gathering.room.checked_sub(record.bytes().len()) {
                    _ if gathering.records.last().is_some_and(|last| last.seq == record.seq()) => {}
                    Some(room) => {
                        gathering.records.push(record.decode()?);
                        gathering.room = room;
                    }
                    None => drop(open.remove(name)),
                }
            }
            Ok(!open.is_empty())
        };
        map_records(blocks, 1, self.history.head.seq, gather).find(|goes_on| *goes_on != Ok(true)).transpose()?;
        Ok(open.into_iter().map(|(key, gathering)| (key, gathering.records)).collect())
    }
}
