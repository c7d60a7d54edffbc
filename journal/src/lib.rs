//! An append-only, hash-chained log of streams.
//!
//! A [`Journal`] appends records and says when they are durable; a [`Reader`] reads them back. Recent records are
//! committed to sled, and older ones are sealed into compressed, immutable segments. A [`MemoryDisk`] runs the same
//! code with no disk, thread or clock. `docs/journal-format.md` describes the bytes.

mod block;
mod chain;
mod checkpoint;
mod disk;
mod error;
mod export;
mod finder;
mod frame;
mod history;
mod index;
mod journal;
mod manifest;
mod memory;
mod packer;
mod reader;
mod record;
mod replica;
mod section;
mod segment;
mod shared;
mod snapshot;
mod verify;

pub use chain::{Hash, Head, Mark};
pub use checkpoint::Checkpoint;
pub use disk::{Opened, Options, Problem};
pub use error::{Damage, Error};
pub use finder::Finder;
pub use frame::{Frame, Upstream};
pub use journal::{Commits, Journal};
pub use memory::MemoryDisk;
pub use reader::Reader;
pub use record::{Draft, Envelope, MAX_RECORD_BYTES, Record};
pub use snapshot::MAX_STATE_BYTES;
pub use verify::{Verified, verify};

/// A record's place in the one total order. Counts from 1; 0 means "nothing yet".
pub type Seq = u64;

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

/// The version of the format that this build writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

/// How far a long operation has come, in records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Records dealt with so far.
    pub done: u64,
    /// Records in all.
    pub total: u64,
}
