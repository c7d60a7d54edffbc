//! A sound journal in a directory.

use std::fs;

use herdbook_journal::{Error, Journal, MAX_RECORD_BYTES, Mark, Options, Problem, Reader, Seq};
use tempfile::tempdir;

use crate::support::*;

#[test]
fn sealing_changes_no_answer() {
    let dir = tempdir().unwrap();
    let journal = Journal::open(dir.path(), &Options { seal_bytes: 200_000, ..Options::new(INSTALLATION) });
    let journal = journal.unwrap().journal;
    let reader = journal.reader();
    wait_until("several segments are sealed", || {
        fill(&journal, journal.head().seq + 100);
        dir.path().join("segments").read_dir().unwrap().count() > 2
    });
    let (last, model) = (journal.head().seq, in_memory(journal.head().seq).reader());
    let agrees = |reader: &Reader| {
        assert_holds(reader, 1..=last);
        for key in ["stream-0", "key-10", "key-600", "nothing"] {
            assert_eq!(reader.by_key::<Body>(key), model.by_key(key));
        }
        let (finder, keys) =
            (reader.finder(), (0..last).step_by(30).map(|seq| format!("key-{seq}")).collect::<Vec<_>>());
        let keys = || keys.iter().map(String::as_str);
        let short = finder.by_keys::<Body>(keys().chain(["stream-0"]), 10_000).unwrap();
        assert_eq!(short, keys().map(|key| (key, model.by_key(key).unwrap())).collect());
        let scanned: Vec<_> = model.scan::<Body>(1).map(Result::unwrap).collect();
        for seq in (0..last + 50).step_by(49).flat_map(|seq| [seq, (seq * 13) % last]) {
            assert_eq!(finder.get::<Body>(seq).unwrap().as_ref(), scanned.iter().find(|record| record.seq == seq));
            assert_eq!(reader.head_at(seq), model.head_at(seq));
            assert_eq!(reader.seq_at(wall(seq) + 1), Ok(seq.min(last)));
        }
    };
    agrees(&reader);
    journal.close().unwrap();
    agrees(&Reader::open(dir.path()).unwrap());
    assert_eq!(dir.path().join("tail").read_dir().unwrap().count(), 0);
}

#[test]
fn a_quiet_journal_is_sealed_after_a_day() {
    let dir = tempdir().unwrap();
    let journal = open(dir.path());
    for at in [0, 24 * 60 * 60 * 1000] {
        block_on(journal.durable(note(&journal, at, 0, &()).unwrap())).unwrap();
    }
    wait_until("there is something to prune", || {
        note(&journal, journal.head().at, 0, &()).unwrap();
        journal.reader().prune_point(1).is_some()
    });
    assert!(journal.head().seq < 50_000, "it was sealed for its size");
}

#[test]
fn what_nobody_waits_for_becomes_durable_and_is_counted() {
    let dir = tempdir().unwrap();
    let journal = open(dir.path());
    append(&journal).unwrap();
    wait_until("it is durable", || journal.durable_head().seq == 1);
    assert_eq!(journal.commits().count, 1);
    assert_eq!(journal.disk_bytes(), files(dir.path()).values().map(|bytes| bytes.len() as u64).sum::<u64>());
}

#[test]
fn closing_keeps_everything_and_reopening_raises_the_epoch() {
    let dir = tempdir().unwrap();
    let journal = open(dir.path());
    append_to(&journal, 50);
    journal.save_snapshot(40, b"forty").unwrap();
    journal.close().unwrap();
    assert_eq!((append(&journal), journal.save_snapshot(50, b"")), (Err(Error::Closed), Err(Error::Closed)));
    let journal = open(dir.path());
    assert_holds(&journal.reader(), 1..=50);
    assert_eq!((journal.head().epoch, journal.epoch()), (1, 2));
    assert_eq!(journal.reader().snapshots(Seq::MAX).collect::<Vec<_>>(), [(40, b"forty".to_vec())]);
}

#[test]
fn the_largest_records_stay_in_the_file_that_is_synced() {
    let dir = tempdir().unwrap();
    let journal = Journal::open(dir.path(), &Options { seal_bytes: usize::MAX, ..Options::new(INSTALLATION) });
    let (journal, text) = (journal.unwrap().journal, "x".repeat(MAX_RECORD_BYTES - 100));
    (0..10).for_each(|_| _ = note(&journal, 0, 0, &text).unwrap());
    block_on(journal.durable(10)).unwrap();
    let crashed = files(dir.path());
    assert!(!crashed.keys().any(|path| path.iter().any(|part| part == "blobs")), "{:?}", crashed.keys());
    let reader = open(directory_of(&crashed).path()).reader();
    assert_eq!(reader.head(), journal.head());
}

#[test]
fn reading_changes_nothing_even_after_a_crash() {
    let dir = tempdir().unwrap();
    segmented(dir.path(), &[20]);
    let journal = open(dir.path());
    fill(&journal, 40);
    let mut crashed = files(dir.path());
    crashed.remove(std::path::Path::new("lock"));
    let copy = directory_of(&crashed);
    assert_holds(&Reader::open(copy.path()).unwrap(), 1..=40);
    assert!(files(copy.path()) == crashed);
}

#[test]
fn a_live_directory_is_refused_but_a_reader_does_not_keep_a_writer_out() {
    let dir = tempdir().unwrap();
    segmented(dir.path(), &[5]);
    let reader = Reader::open(dir.path()).unwrap();
    let _journal = open(dir.path());
    assert_holds(&reader, 1..=5);
    assert!(Reader::open(dir.path()).err().unwrap().to_string().contains("--server"));
    assert!(matches!(Journal::open(dir.path(), &Options::new(INSTALLATION)), Err(Error::Locked(_))));
}

#[test]
fn another_installations_journal_is_refused_untouched() {
    let dir = tempdir().unwrap();
    segmented(dir.path(), &[5]);
    let before = files(dir.path());
    assert!(matches!(Journal::open(dir.path(), &Options::new("other")), Err(Error::OtherInstallation { .. })));
    assert!(files(dir.path()) == before);
}

#[test]
fn a_wrong_path_is_named() {
    let dir = tempdir().unwrap();
    let file = dir.path().join("notes.txt");
    fs::write(&file, "some text").unwrap();
    for path in [dir.path(), &file] {
        assert_eq!(Reader::open(path).err(), Some(Error::NotAJournal(path.to_owned())));
    }
    assert!(matches!(Journal::open_existing(dir.path()), Err(Error::NotAJournal(_))));
    assert!(Reader::open(&dir.path().join("absent")).err().unwrap().to_string().contains("absent"));
    assert!(Journal::open(&file, &Options::new(INSTALLATION)).err().unwrap().to_string().contains("notes.txt"));
}

#[test]
fn no_journal_is_started_among_other_files() {
    let dir = tempdir().unwrap();
    let (path, notes) = (dir.path(), dir.path().join("notes.txt"));
    fs::write(&notes, "some text").unwrap();
    let refusal = Some(Error::Occupied { path: path.to_owned(), example: "notes.txt".to_owned() });
    assert_eq!(Journal::open(path, &Options::new(INSTALLATION)).err(), refusal);
    assert_eq!(in_memory(1).reader().copy_to(path, |_| ()).err(), refusal);
    assert_eq!(path.read_dir().unwrap().count(), 1);

    fs::rename(&notes, path.join(".notes")).unwrap();
    for folder in ["lost+found/12", "empty", "unfinished.tmp/draft", "segments"] {
        fs::create_dir_all(path.join(folder)).unwrap();
    }
    for file in ["lock", "replica"] {
        fs::write(path.join(file), "").unwrap();
    }
    segmented(path, &[1]);
    // Once it is a journal's, other files are left alone, also when the journal starts afresh.
    fs::write(&notes, "some text").unwrap();
    segmented(path, &[2]);
    Journal::set_aside(path).unwrap();
    segmented(path, &[1]);
    assert!(notes.exists());
}

#[test]
fn a_rolled_back_or_rewritten_journal_is_kept_and_reported() {
    let dir = tempdir().unwrap();
    segmented(dir.path(), &[10]);
    let backup = files(dir.path());
    segmented(dir.path(), &[20]);
    let noted = Reader::open(dir.path()).unwrap().head().mark();
    let reopen = |dir: &tempfile::TempDir, noted: Mark| {
        Journal::open(dir.path(), &Options { noted: Some(noted), ..Options::new(INSTALLATION) }).unwrap()
    };
    segmented(dir.path(), &[30]);
    assert_eq!(reopen(&dir, noted).problems, []);
    assert_eq!(herdbook_journal::verify(dir.path(), Some(noted.hash), |_| ()).unwrap().noted_at, Some(20));

    let restored = directory_of(&backup);
    let verdict = herdbook_journal::verify(restored.path(), Some(noted.hash), |_| ());
    assert_eq!(verdict, Err(Error::HeadNotFound { hash: noted.hash, first: 1, last: 10 }));
    let opened = reopen(&restored, noted);
    assert_eq!(opened.problems, [Problem::Behind { noted, last: 10 }]);
    note(&opened.journal, 10, 0, &"another future").unwrap();
    fill(&opened.journal, 25);
    drop(opened);
    assert_eq!(reopen(&restored, noted).problems, [Problem::Diverged { noted }]);
    assert_eq!(reopen(&tempdir().unwrap(), noted).problems, [Problem::Behind { noted, last: 0 }]);
}
