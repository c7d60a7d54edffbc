//! Backup and restore.

use herdbook_journal::{Error, MemoryDisk, Progress, Reader, Seq};
use tempfile::tempdir;

use crate::support::*;

#[test]
fn a_live_journal_is_exported_and_restored_whole() {
    let dir = tempdir().unwrap();
    let (live, file, restored) = (dir.path().join("live"), dir.path().join("export"), dir.path().join("new/restored"));
    segmented(&live, &[300]);
    let journal = open(&live);
    fill(&journal, 700);
    journal.save_snapshot(650, b"state").unwrap();
    let mut steps = Vec::new();
    let head = journal.reader().export(std::fs::File::create(&file).unwrap(), None, |step| steps.push(step)).unwrap();
    assert_eq!(head, journal.head());
    assert!(steps.len() > 1 && steps.last() == Some(&Progress { done: 700, total: 700 }), "{steps:?}");

    let export = Reader::open(&file).unwrap();
    assert_holds(&export, 1..=700);
    assert_eq!(numbers(export.by_key("key-690").unwrap()), [690]);
    export.copy_to(&restored, |_| ()).unwrap();
    let journal = open(&restored);
    assert_eq!((journal.head(), journal.epoch()), (head, 3));
    assert_eq!(journal.reader().snapshots(Seq::MAX).collect::<Vec<_>>(), [(650, b"state".to_vec())]);
    fill(&journal, 710);
    assert_holds(&journal.reader(), 1..=710);
}

#[test]
fn an_export_holds_only_what_is_durable() {
    let disk = MemoryDisk::default();
    let journal = disk.open();
    assert_eq!(Reader::from_export(exported(&disk.reader())).unwrap().head().seq, 0);
    disk.hold_syncs(true);
    append_to(&journal, 900);
    journal.save_snapshot(900, b"ahead").unwrap();
    disk.sync_to(300);
    assert_holds(&Reader::from_export(exported(&disk.reader())).unwrap(), 1..=300);
}

#[test]
fn an_import_never_overwrites_and_a_failed_one_leaves_no_journal() {
    let (dir, mut bytes) = (tempdir().unwrap(), exported(&in_memory(300).reader()));
    let sound = Reader::from_export(bytes.clone()).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    assert!(matches!(Reader::from_export(bytes).unwrap().copy_to(dir.path(), |_| ()), Err(Error::Damaged(_))));
    assert!(matches!(Reader::open(dir.path()), Err(Error::NotAJournal(_))));
    sound.copy_to(dir.path(), |_| ()).unwrap();
    let before = files(dir.path());
    assert!(matches!(in_memory(1).reader().copy_to(dir.path(), |_| ()), Err(Error::Exists(_))));
    assert!(files(dir.path()) == before);
}

#[test]
fn an_export_to_a_full_disk_says_so() {
    let error = in_memory(10).reader().export(&mut [0; 100][..], None, |_| ()).unwrap_err();
    assert!(error.to_string().starts_with("cannot write the export"), "{error}");
}

#[test]
fn an_export_since_a_record_starts_at_its_checkpoint() {
    let reader = in_memory(700).reader();
    for since in [333, 700] {
        let checkpoint = reader.checkpoint(since, b"state", |record| record.stream == "stream-2", |_| ()).unwrap();
        let mut bytes = Vec::new();
        reader.export(&mut bytes, Some(&checkpoint), |_| ()).unwrap();
        let (export, dir) = (Reader::from_export(bytes).unwrap(), tempdir().unwrap());
        export.copy_to(dir.path(), |_| ()).unwrap();
        for copy in [export, open(dir.path()).reader()] {
            assert_holds(&copy, since + 1..=700);
            assert_eq!(copy.head(), reader.head());
            assert_eq!(copy.snapshots(since).next(), Some((since, b"state".to_vec())));
            assert_eq!(copy.by_key::<Body>("stream-2"), reader.by_key("stream-2"));
            assert_eq!(copy.verify(None, |_| ()).unwrap().checkpoint, Some(checkpoint.digest()));
        }
        let other = in_memory(0);
        (0..700).for_each(|_| _ = note(&other, 0, 0, &()).unwrap());
        assert!(matches!(other.reader().export(Vec::new(), Some(&checkpoint), |_| ()), Err(Error::Refused(_))));
    }
}

#[test]
fn every_byte_of_an_export_is_checked() {
    let journal = in_memory(4);
    journal.save_snapshot(4, b"four").unwrap();
    let (reader, mut sound) = (journal.reader(), Vec::new());
    reader.export(&mut sound, Some(&reader.checkpoint(2, b"two", |_| true, |_| ()).unwrap()), |_| ()).unwrap();
    let passes = |bytes: Vec<u8>| Reader::from_export(bytes).and_then(|reader| reader.verify(None, |_| ())).is_ok();
    assert!(passes(sound.clone()));
    assert!(!passes([&sound[..], b"\n"].concat()));
    for at in 0..sound.len() {
        assert!(Reader::from_export(sound[..at].to_vec()).is_err(), "cut to {at}");
        let mut changed = sound.clone();
        changed[at] ^= 1 << (at % 8);
        assert!(!passes(changed), "byte {at} changed");
    }
}
