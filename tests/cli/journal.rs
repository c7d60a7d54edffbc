//! `herdbook journal`: export, import, verify and prune.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use clap::Parser;
use herdbook::housekeeping::{self, RetentionFlag};
use herdbook_actors::explain::{self, Library, Scope, State, When};
use herdbook_actors::{HerdEvent, Inbox, News, Record};
use herdbook_journal::{Hash, Journal, Options};
use jiff::tz::TimeZone;
use serde_json::Value;

use crate::folder::Folder;
use crate::reading::{append, ask};

/// Machine 1 goes on the first day, and machine 2 on the third. Machines 3 and 4 outlive the first day.
const DAYS: &str = "\
pools:
  workers: {replicas: 3}
steps:
  - {at: 1h, powerOff: 1}
  - {at: 50h, scale: 2}
until: 51h
";

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(
            |path| if path.is_dir() { files(&path) } else { [(path.clone(), std::fs::read(path).unwrap())].into() },
        )
        .collect()
}

/// Each machine's reasons, and how many causes are known for its create.
fn stories(folder: &Folder, journal: &str) -> BTreeMap<String, (Value, usize, Value)> {
    let why = folder.json(&format!("why --journal {journal} -o json"));
    let story = |machine: &Value| {
        let (created, name) = (&machine["created"], machine["name"].as_str().unwrap().to_owned());
        (
            name,
            (
                created["reason"].clone(),
                created["causes"].as_array().unwrap().len(),
                machine["removed"]["reason"].clone(),
            ),
        )
    };
    why["machines"].as_array().unwrap().iter().map(story).collect()
}

/// What [`stories`] must still give once the first day is cut off.
fn after_the_first_day(folder: &Folder) -> BTreeMap<String, (Value, usize, Value)> {
    let mut whole = stories(folder, "j");
    whole.retain(|_, (.., removed)| removed != "Stopped");
    assert_eq!(whole.len(), 3);
    whole
}

#[test]
fn an_export_is_read_directly_and_restores_the_same_chain() {
    let folder = Folder::played(DAYS);
    let before = files(&folder.path("j"));
    let head = folder.json("journal verify --journal j -o json")["head"].as_str().unwrap().to_owned();
    assert!(folder.text("journal export backup --journal j").contains(&head));
    assert_eq!(stories(&folder, "backup"), stories(&folder, "j"));
    folder.text("journal import backup --journal restored");
    folder.text(&format!("journal verify restored --head {head}"));
    folder.error(1, &format!("journal verify restored --head {}", "0".repeat(64)));
    folder.error(1, "journal import backup --journal j");
    folder.error(2, "journal export j/backup --journal j");
    folder.error(2, "journal export backup --journal backup --since 1h");
    assert_eq!(files(&folder.path("j")), before);
}

#[test]
fn damage_is_named_and_never_exported_or_imported() {
    let folder = Folder::played(DAYS);
    folder.text("journal export backup --journal j");
    let sound = std::fs::read(folder.path("backup")).unwrap();
    let mut changed = sound.clone();
    changed[sound.len() / 2] ^= 1;
    for damaged in [&changed[..], &sound[..sound.len() - 1]] {
        folder.write("damaged", damaged);
        assert!(folder.error(1, "journal verify damaged").contains("record"));
        for command in ["journal verify damaged", "why --journal damaged"] {
            assert_eq!(folder.error(1, command).matches("the journal is damaged").count(), 1, "{command}");
        }
        folder.error(1, "journal import damaged --journal restored");
        folder.error(1, "journal export backup --journal damaged");
    }
    assert_eq!(std::fs::read(folder.path("backup")).unwrap(), sound);
    folder.text("journal import backup --journal restored");
}

#[test]
fn an_export_since_a_time_explains_the_machines_live_then() {
    let folder = Folder::played(DAYS);
    folder.text("journal export recent --journal j --since 24h");
    assert!(folder.json("journal verify recent -o json")["firstRecord"].as_u64().unwrap() > 1);
    assert_eq!(stories(&folder, "recent"), after_the_first_day(&folder));
    folder.text("replay --journal recent");
    folder.error(1, "replay --journal recent --set victimOrder=Newest");
}

#[test]
fn json_lines_hold_every_record() {
    let folder = Folder::played(DAYS);
    let lines = folder.text("journal export - --format jsonl --journal j");
    let records = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["record"].as_u64().unwrap());
    assert!(records.eq(1..=folder.json("journal verify j -o json")["lastRecord"].as_u64().unwrap()));
}

/// Also holds the journal as `old`: ten years back, whatever today's date is, and with a segment for each day.
fn long_ago() -> Folder {
    let folder = Folder::played(DAYS);
    for day in folder.records().chunk_by(|one, next| next.at - one.at < 24 * 3_600_000) {
        let journal = Journal::open(&folder.path("old"), &Options::new("test")).unwrap().journal;
        for record in day {
            append(&journal, &Record { wall: record.wall - 3650 * 24 * 3_600_000, ..record.clone() });
        }
        journal.close().unwrap();
    }
    folder
}

#[test]
fn pruning_drops_old_blocks_and_is_on_record() {
    let folder = long_ago();
    assert!(folder.error(2, "journal prune --journal old --before 6m").contains("under a day"));
    assert!(folder.text("journal prune --journal old --before 2001-01-01").starts_with("Nothing is pruned"));
    assert!(folder.text("journal prune --journal old --before 2017-01-05T20:00:00Z").starts_with("Pruned "));
    assert!(folder.json("journal verify old -o json")["firstRecord"].as_u64().unwrap() > 1);
    assert!(folder.text("timeline --journal old").contains("was pruned"));
    assert_eq!(stories(&folder, "old"), after_the_first_day(&folder));
    folder.text("replay --journal old");
    assert!(folder.text("journal prune --journal old --before 2001-01-01").starts_with("Nothing is pruned"));
    assert!(folder.error(2, "journal prune --journal old --before @99999").contains("no record"));
}

#[test]
fn the_last_record_of_a_pruning_vouches_for_its_checkpoint() {
    for (wrong_one_is_last, status) in [(false, 0), (true, 1)] {
        let folder = long_ago();
        let journal = Journal::open_existing(&folder.path("old")).unwrap();
        let checkpoint = explain::checkpoint(&journal.reader(), journal.head().seq).unwrap();
        let wrong = HerdEvent::Pruned { before: journal.head().seq + 1, checkpoint: Hash::default() };
        let mut events = [wrong, explain::pruned(&checkpoint)];
        events.rotate_left(usize::from(wrong_one_is_last));
        for event in events {
            event.append_to(&journal, journal.head().wall).unwrap();
        }
        journal.prune(&checkpoint).unwrap();
        journal.close().unwrap();
        assert_eq!(folder.error(status, "journal verify old").contains("vouches"), wrong_one_is_last);
    }
}

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    retention: RetentionFlag,
}

#[tokio::test]
async fn retention_changes_no_answer_of_a_server_that_was_asked_before() {
    assert!(Flags::try_parse_from(["run", "--retention", "6m"]).is_err());
    let folder = long_ago();
    let journal = Journal::open_existing(&folder.path("old")).unwrap();
    let (reader, last) = (journal.reader(), journal.head().seq);
    let library = Library::live(reader.clone(), || jiff::Timestamp::now().as_millisecond());
    let at = |seq| State { at: Some(When::Record(seq)), ..State::default() };
    let before = ask(&reader, &at(last)).unwrap();
    library.ask(&at(5), Scope::All, TimeZone::UTC).unwrap();

    let (inbox, mut mail) = Inbox::new();
    let actors = async {
        let [News::Note(event)] = &mail.next().await.unwrap()[..] else { panic!("no note") };
        assert_eq!(reader.first(), 1, "it was pruned before that was on record");
        event.clone().append_to(&journal, journal.head().wall).unwrap();
        while reader.first() == 1 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        () = housekeeping::keep(journal.clone(), inbox, Flags::parse_from(["run", "--retention", "365d"]).retention) => {}
        pruned = tokio::time::timeout(Duration::from_secs(120), actors) => pruned.expect("nothing is pruned"),
    }
    let after = library.ask(&at(last), Scope::All, TimeZone::UTC).unwrap();
    assert_eq!((reader.first(), after.pools, after.machines), (last + 1, before.pools, before.machines));
}

#[test]
fn an_export_follows_a_link_and_replaces_only_a_plain_file() {
    let folder = Folder::played(DAYS);
    folder.write("backup", "");
    std::os::unix::fs::symlink("backup", folder.path("latest")).unwrap();
    folder.text("journal export latest --journal j");
    folder.text("journal verify backup");
    assert!(Command::new("mkfifo").arg(folder.path("pipe")).status().unwrap().success());
    assert!(folder.error(2, "journal export pipe --journal j").contains("not a plain file"));
}

#[test]
fn a_path_with_no_journal_is_wrong_input_for_every_command() {
    let folder = Folder::with(DAYS);
    for command in
        ["journal import s.yaml --journal new", "journal prune --before 1d --journal none", "ui --journal none"]
    {
        folder.error(2, command);
    }
}

#[test]
fn an_export_replaces_only_another_of_its_format() {
    let folder = Folder::played(DAYS);
    for (file, format, other) in [("backup", "journal", "jsonl"), ("lines", "jsonl", "journal")] {
        let export = |file, format| format!("journal export {file} --format {format} --journal j");
        folder.text(&export(file, format));
        folder.text(&export(file, format));
        let before = files(folder.0.path());
        for refused in [export(file, other), export("s.yaml", format)] {
            assert!(folder.error(2, &refused).contains("is no export"), "{refused}");
        }
        assert_eq!(files(folder.0.path()), before);
    }
}

#[test]
fn export_keep_deletes_only_older_exports_of_the_same_series_and_journal() {
    let directory = Folder::played(DAYS);
    directory.write("other.yaml", "pools:\n  other: {replicas: 1}\nuntil: 1h\n");
    directory.text("simulate other.yaml --journal lost");
    directory.text("journal export daily-1.hbj --journal lost");
    directory.write("daily-2.hbj", "not an export");
    for name in ["before-upgrade.hbj", "daily-3.hbj", "daily-4.hbj"] {
        directory.text(&format!("journal export {name} --journal j"));
    }

    let output = directory.text("journal export daily-5.hbj --journal j --keep 2");
    assert_eq!(output.matches("Deleted").count(), 1, "{output}");
    let exists = |number| directory.path(&format!("daily-{number}.hbj")).exists();
    assert_eq!([1, 2, 3, 4, 5].map(exists), [true, true, false, true, true]);
    assert!(directory.path("before-upgrade.hbj").exists());
    assert!(directory.error(2, "journal export - --journal j --keep 2").contains("--keep"));
}

#[test]
fn export_keep_does_not_count_a_corrupt_export_as_a_copy() {
    let directory = Folder::played(DAYS);
    for number in [1, 2] {
        directory.text(&format!("journal export daily-{number}.hbj --journal j"));
    }
    let mut bytes = std::fs::read(directory.path("daily-2.hbj")).unwrap();
    let middle_index = bytes.len() / 2;
    bytes[middle_index] ^= 1;
    directory.write("daily-2.hbj", &bytes);

    directory.text("journal export daily-3.hbj --journal j --keep 2");
    assert_eq!([1, 2, 3].map(|number| directory.path(&format!("daily-{number}.hbj")).exists()), [true; 3]);
}
