//! One record, and its bytes.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Millis, Seq};

/// The most that one record may take, encoded.
pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// Keeps a hostile body from exhausting the stack.
const MAX_BODY_DEPTH: usize = 64;

/// The length, the sequence number, the epoch and the two times.
const FIXED_BYTES: usize = 36;

/// A record to append.
#[derive(Debug)]
pub struct Draft<'a, T> {
    /// The stream that it belongs to.
    pub stream: &'a str,
    /// Further names under which [`Reader::by_key`](crate::Reader::by_key) finds it.
    pub keys: &'a [String],
    /// Journal time, which never decreases.
    pub at: Millis,
    /// Wall time, for people. It may step back.
    pub wall: Millis,
    /// The records that led to it.
    pub causes: &'a [Seq],
    /// Stored as MessagePack with named fields, and readable to a depth of 63.
    pub body: &'a T,
}

/// A record as it was appended. See [`Draft`] for the fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record<T> {
    /// Its place in the journal.
    pub seq: Seq,
    pub stream: String,
    pub keys: Vec<String>,
    pub at: Millis,
    pub wall: Millis,
    /// Rises each time a writer opens the journal.
    pub epoch: u64,
    pub causes: Vec<Seq>,
    pub body: T,
}

/// A record whose body has not been decoded.
#[derive(Debug)]
pub struct Envelope<'a> {
    /// Its place in the journal.
    pub seq: Seq,
    /// The stream that it belongs to.
    pub stream: &'a str,
    /// Its further names.
    pub keys: Vec<&'a str>,
    causes: &'a [[u8; 8]],
    body: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// The stream, then the keys.
    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        std::iter::once(self.stream).chain(self.keys.iter().copied())
    }
}

/// A record that waits for its sequence number and epoch, so that encoding needs no lock.
pub(crate) struct Encoded(Vec<u8>);

impl Encoded {
    pub fn new<T: Serialize>(draft: &Draft<'_, T>) -> Result<Encoded, Error> {
        let mut bytes = Vec::with_capacity(512);
        bytes.extend_from_slice(&[0; 20]);
        bytes.extend_from_slice(&draft.at.to_le_bytes());
        bytes.extend_from_slice(&draft.wall.to_le_bytes());
        put_text(&mut bytes, draft.stream);
        put_count(&mut bytes, draft.keys.len());
        draft.keys.iter().for_each(|key| put_text(&mut bytes, key));
        put_count(&mut bytes, draft.causes.len());
        draft.causes.iter().for_each(|cause| bytes.extend_from_slice(&cause.to_le_bytes()));
        rmp_serde::encode::write_named(&mut bytes, draft.body)
            .map_err(|error| Error::Refused(format!("a record that cannot be encoded: {error}")))?;
        let length = bytes.len();
        if length > MAX_RECORD_BYTES {
            return Err(Error::Refused(format!("a record of {length} bytes; the limit is {MAX_RECORD_BYTES}")));
        }
        bytes[..4].copy_from_slice(&(length as u32).to_le_bytes());
        Ok(Encoded(bytes))
    }

    pub fn number(&mut self, seq: Seq, epoch: u64) -> Raw<'_> {
        self.0[4..12].copy_from_slice(&seq.to_le_bytes());
        self.0[12..20].copy_from_slice(&epoch.to_le_bytes());
        Raw(&self.0)
    }
}

fn put_count(bytes: &mut Vec<u8>, count: usize) {
    // A count that does not fit makes the record too large anyway.
    bytes.extend_from_slice(&(count as u32).to_le_bytes());
}

fn put_text(bytes: &mut Vec<u8>, text: &str) {
    put_count(bytes, text.len());
    bytes.extend_from_slice(text.as_bytes());
}

fn take_count(bytes: &mut &[u8]) -> Option<usize> {
    let (count, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u32::from_le_bytes(*count) as usize)
}

fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = take_count(bytes)?;
    str::from_utf8(bytes.split_off(..length)?).ok()
}

/// The stored bytes of one record, at least [`FIXED_BYTES`] of them.
#[derive(Clone, Copy)]
pub(crate) struct Raw<'a>(&'a [u8]);

impl<'a> Raw<'a> {
    /// The record that `bytes` start with, if they start with a whole one.
    pub fn first(bytes: &'a [u8]) -> Option<Raw<'a>> {
        let length = take_count(&mut &*bytes).filter(|length| (FIXED_BYTES..=MAX_RECORD_BYTES).contains(length))?;
        bytes.get(..length).map(Raw)
    }

    /// The records in `bytes`, up to the first that is not whole.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Raw<'a>> {
        std::iter::from_fn(move || Raw::first(bytes).inspect(|record| bytes = &bytes[record.0.len()..]))
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    fn word(self, index: usize) -> [u8; 8] {
        self.0[4..].as_chunks().0[index]
    }

    pub fn seq(self) -> Seq {
        Seq::from_le_bytes(self.word(0))
    }

    pub fn epoch(self) -> u64 {
        u64::from_le_bytes(self.word(1))
    }

    pub fn at(self) -> Millis {
        Millis::from_le_bytes(self.word(2))
    }

    pub fn wall(self) -> Millis {
        Millis::from_le_bytes(self.word(3))
    }

    pub fn envelope(self) -> Result<Envelope<'a>, Error> {
        let parse = |mut rest: &'a [u8]| {
            let stream = take_text(&mut rest)?;
            let keys = (0..take_count(&mut rest)?).map(|_| take_text(&mut rest)).collect::<Option<_>>()?;
            let length = take_count(&mut rest)?.checked_mul(8)?;
            let causes = rest.split_off(..length)?.as_chunks().0;
            Some(Envelope { seq: self.seq(), stream, keys, causes, body: rest })
        };
        parse(&self.0[FIXED_BYTES..]).ok_or_else(|| Error::damaged("its envelope", "is malformed").at(self.seq()))
    }

    pub fn decode<T: DeserializeOwned>(self) -> Result<Record<T>, Error> {
        self.decode_with(self.envelope()?)
    }

    /// `envelope` is this record's own, parsed already.
    pub fn decode_with<T: DeserializeOwned>(self, envelope: Envelope<'a>) -> Result<Record<T>, Error> {
        let Envelope { seq, stream, keys, causes, body } = envelope;
        Ok(Record {
            seq,
            stream: stream.to_owned(),
            keys: keys.into_iter().map(str::to_owned).collect(),
            at: self.at(),
            wall: self.wall(),
            epoch: self.epoch(),
            causes: causes.iter().copied().map(Seq::from_le_bytes).collect(),
            body: unpack(body).map_err(|error| Error::Undecodable { seq, cause: error.to_string() })?,
        })
    }
}

/// Decodes MessagePack that may be hostile.
pub(crate) fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, rmp_serde::decode::Error> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
    deserializer.set_max_depth(MAX_BODY_DEPTH);
    T::deserialize(&mut deserializer)
}
