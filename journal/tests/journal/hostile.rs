//! Exports from someone who knows the format, and computes the checksums. Written from `docs/journal-format.md`.

use herdbook_journal::{Error, Frame, Journal, MAX_RECORD_BYTES, Millis, Options, Reader, Seq};
use proptest::prelude::*;
use serde::de::IgnoredAny;

use crate::support::*;

type Sections = Vec<(String, Vec<u8>)>;

fn split(mut bytes: &[u8]) -> Sections {
    let mut sections = Vec::new();
    while let Some((header, rest)) = bytes.split_first_chunk::<8>() {
        let length = u32::from_le_bytes(header.as_chunks().0[1]) as usize;
        sections.push((String::from_utf8(header[..4].to_vec()).unwrap(), rest[..length].to_vec()));
        bytes = &rest[length + 32..];
    }
    sections
}

fn join(sections: &Sections) -> Vec<u8> {
    let encode = |(tag, payload): &(String, Vec<u8>)| {
        let section = [tag.as_bytes(), &(payload.len() as u32).to_le_bytes(), payload].concat();
        [&section[..], blake3::hash(&section).as_bytes()].concat()
    };
    sections.iter().flat_map(encode).collect()
}

fn payload<'a>(sections: &'a mut Sections, tag: &str) -> &'a mut Vec<u8> {
    &mut sections.iter_mut().rfind(|section| section.0 == tag).unwrap().1
}

/// Replaces a compressed payload with a smaller one, padded with a frame that zstd skips, so that nothing moves.
fn repack(payload: &mut Vec<u8>, content: &[u8]) -> bool {
    let mut packed = zstd::bulk::compress(content, 3).unwrap();
    let Some(padding) = payload.len().checked_sub(packed.len() + 8) else { return false };
    packed.extend([0x184d_2a50, padding as u32].map(u32::to_le_bytes).as_flattened());
    packed.resize(payload.len(), 0);
    *payload = packed;
    true
}

/// An export with every kind of section.
fn sample() -> Sections {
    let journal = in_memory(30);
    journal.save_snapshot(25, b"twenty-five").unwrap();
    let (reader, mut bytes) = (journal.reader(), Vec::new());
    let checkpoint = reader.checkpoint(10, b"ten", |record| record.seq % 2 == 0, |_| ()).unwrap();
    reader.export(&mut bytes, Some(&checkpoint), |_| ()).unwrap();
    split(&bytes)
}

/// Calls everything that reads. Whatever verifies against the true head must hold the true records.
fn read_in_every_way(bytes: Vec<u8>) {
    let Ok(reader) = Reader::from_export(bytes) else { return };
    for seq in [0, 4, 11, 20, reader.head().seq, Seq::MAX] {
        _ = (reader.get::<IgnoredAny>(seq), reader.head_at(seq), reader.snapshots(seq).count());
        _ = (reader.scan::<Body>(seq).count(), reader.frames(seq).count());
        _ = reader.checkpoint(seq, b"", |_| true, |_| ());
    }
    for wall in [Millis::MIN, wall(20), Millis::MAX] {
        _ = (reader.seq_at(wall), reader.prune_point(wall));
    }
    _ = (reader.by_key::<Body>("stream-4"), reader.kept::<Body>().count());
    _ = reader.export(Vec::new(), None, |_| ());
    if reader.verify(Some(in_memory(30).head().hash), |_| ()).is_ok() {
        assert_holds(&reader, 11..=30);
        assert_eq!(numbers(reader.by_key("stream-4").unwrap()), [4, 11, 18, 25]);
    }
}

fn edits() -> impl Strategy<Value = Vec<(prop::sample::Index, u8)>> {
    prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![any::<u8>(), 0..32u8, Just(0xff)]), 1..4)
}

fn apply(edits: &[(prop::sample::Index, u8)], bytes: &mut [u8]) {
    edits.iter().for_each(|(at, byte)| *at.get_mut(bytes) = *byte);
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn arbitrary_bytes_are_refused(bytes in prop::collection::vec(any::<u8>(), 0..300), kept in 0..12usize) {
        prop_assert!(Frame::from_bytes(&bytes).is_err());
        prop_assert!(Reader::from_export([join(&sample()[..kept].to_vec()), bytes].concat()).is_err());
    }

    #[test]
    fn edited_sections_fool_nobody(section: prop::sample::Index, edits in edits()) {
        let mut sections = sample();
        apply(&edits, &mut section.get_mut(&mut sections).1);
        read_in_every_way(join(&sections));
    }

    #[test]
    fn rearranged_sections_fool_nobody(from: prop::sample::Index, to: prop::sample::Index, copies in 0..3usize) {
        let mut sections = sample();
        let section = sections.remove(from.index(sections.len()));
        let to = to.index(sections.len());
        sections.splice(to..to, vec![section; copies]);
        read_in_every_way(join(&sections));
    }

    #[test]
    fn edited_records_fool_nobody(edits in edits()) {
        let mut sections = sample();
        let block = payload(&mut sections, "BLCK");
        let mut records = zstd::decode_all(&block[..]).unwrap();
        blank_the_last_texts(&mut records);
        apply(&edits, &mut records);
        prop_assert!(repack(block, &records));
        read_in_every_way(join(&sections));
    }
}

/// Changes the last two records so that their block compresses better, which leaves room for other edits.
fn blank_the_last_texts(records: &mut [u8]) {
    for text in [body(29).text, body(30).text] {
        let at = records.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
        records[at..][..text.len()].fill(b'0');
    }
}

#[test]
fn the_chain_is_as_documented() {
    let journal = in_memory(20);
    let mut sections = split(&exported(&journal.reader()));
    let (records, mut hash, mut at) = (zstd::decode_all(&payload(&mut sections, "BLCK")[..]).unwrap(), [0; 32], 0);
    while let Some(length) = records[at..].first_chunk().map(|length| u32::from_le_bytes(*length) as usize) {
        hash = blake3::hash(&[&hash[..], &records[at..at + length]].concat()).into();
        at += length;
    }
    assert_eq!(hash, journal.head().hash.0);
}

#[test]
fn a_rewritten_record_breaks_the_chain_though_every_checksum_is_right() {
    let mut sections = sample();
    let block = payload(&mut sections, "BLCK");
    let mut records = zstd::decode_all(&block[..]).unwrap();
    blank_the_last_texts(&mut records);
    assert!(repack(block, &records));
    let reader = Reader::from_export(join(&sections)).unwrap();
    let copied = reader.frames(1).collect::<Result<Vec<_>, _>>().map(drop);
    for result in [reader.verify(None, |_| ()).map(drop), reader.export(Vec::new(), None, |_| ()).map(drop), copied] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains("at record 11") && error.contains("hash chain"), "{error}");
    }
}

#[test]
fn a_block_or_a_state_cannot_expand_past_its_limit() {
    let journal = in_memory(200);
    journal.save_snapshot(200, &exported(&journal.reader())).unwrap();
    for tag in ["BLCK", "STAT"] {
        let mut sections = split(&exported(&journal.reader()));
        assert!(repack(payload(&mut sections, tag), &vec![0; 8 << 20]));
        let error = Reader::from_export(join(&sections)).unwrap().verify(None, |_| ()).unwrap_err();
        assert!(error.to_string().contains("too large"), "{error}");
    }
}

#[test]
fn a_small_export_cannot_make_a_look_up_hold_any_amount() {
    let (journal, text) = (in_memory(0), "x".repeat(MAX_RECORD_BYTES - 100));
    (0..260).for_each(|_| _ = note(&journal, 0, 0, &text).unwrap());
    let reader = Reader::from_export(exported(&journal.reader())).unwrap();
    assert!(matches!(reader.by_key::<IgnoredAny>("notes"), Err(Error::Refused(_))));
    assert_eq!(reader.scan::<IgnoredAny>(1).map(Result::unwrap).count(), 260);
}

#[test]
fn a_deeply_nested_body_is_an_error() {
    #[derive(serde::Serialize)]
    struct Nest(Vec<Nest>);
    let journal = in_memory(0);
    for depth in [63, 64] {
        note(&journal, 0, 0, &(1..depth).fold(Nest(vec![]), |inner, _| Nest(vec![inner]))).unwrap();
    }
    let results: Vec<_> = journal.reader().scan::<IgnoredAny>(1).collect();
    assert!(matches!(results[..], [Ok(_), Err(Error::Undecodable { seq: 2, .. })]), "{results:?}");
}

#[test]
fn a_newer_format_is_refused_in_clear_words() {
    let newer = rmp_serde::to_vec(&std::collections::BTreeMap::from([("format", 2), ("novelty", 1)])).unwrap();
    let file = |tag: &str| join(&vec![(tag.to_owned(), newer.clone())]);
    let stored = Files::from([("manifest".into(), file("HBJD"))]);
    let dir = directory_of(&stored);
    let writer = Journal::open(dir.path(), &Options::new(INSTALLATION)).err();
    for error in [Reader::from_export(file("HBJX")).err(), Reader::open(dir.path()).err(), writer] {
        assert!(error.unwrap().to_string().contains("format 2, and this build reads up to 1; use a newer release"));
    }
    assert_eq!(files(dir.path())[std::path::Path::new("manifest")], file("HBJD"));
}
