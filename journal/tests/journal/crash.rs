//! Kills, power cuts and failing disks. The tests that mount need root; those with strace and ulimit run anywhere.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use herdbook_journal::{Head, Journal, Mark, Options, Reader};
use tempfile::{TempDir, tempdir};

use crate::support::*;
use crate::workload::{Workload, assert_survived};

/// Kills a writer at a point chosen by `round`: a third of the time, while it recovers from the round before.
fn kill_one(dir: &Path, round: usize) -> Option<Mark> {
    let mut workload = Workload::start(dir, &[], u32::MAX, true);
    if round % 3 == 2 {
        std::thread::sleep(Duration::from_micros(pick(round, 60_000) as u64));
    } else {
        workload.follow(1 + pick(round, 40));
        std::thread::sleep(Duration::from_micros(pick(round, 2000) as u64));
    }
    workload.kill();
    workload.acknowledged
}

#[test]
fn kill_9_loses_nothing_that_was_acknowledged() {
    let (dir, mut acknowledged, mut starts) = (tempdir().unwrap(), None, BTreeSet::new());
    for round in 0..200 {
        acknowledged = kill_one(dir.path(), round).or(acknowledged);
        starts.insert(assert_survived(dir.path(), acknowledged.unwrap()).first());
    }
    assert!(starts.len() > 10, "it was pruned only {} times", starts.len());
}

/// A file system of the test's own.
struct Mount(TempDir);

impl Mount {
    fn new(options: &[&str], source: &Path) -> Mount {
        let dir = tempdir().unwrap();
        let status = Command::new("mount").args(options).arg(source).arg(dir.path()).status();
        assert!(status.unwrap().success(), "mount {options:?} failed; this test needs root");
        Mount(dir)
    }

    fn journal(&self) -> PathBuf {
        self.0.path().join("journal")
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(self.0.path()).status();
    }
}

/// The image under a mounted file system holds only what was synced, so a copy of it is what a power cut leaves.
#[test]
fn a_power_cut_loses_nothing_that_was_acknowledged() {
    let dir = tempdir().unwrap();
    let (mut image, mut acknowledged) = (dir.path().join("image"), None);
    fs::File::create(&image).unwrap().set_len(96 << 20).unwrap();
    let made = Command::new("mkfs.ext4").args(["-q", "-E", "lazy_itable_init=0"]).arg(&image).status();
    assert!(made.expect("mkfs.ext4 is not installed").success());
    for round in 0..15 {
        let disk = Mount::new(&["-o", "loop,commit=600,noauto_da_alloc"], &image);
        if let Some(acknowledged) = acknowledged {
            assert_survived(&disk.journal(), acknowledged);
        }
        acknowledged = kill_one(&disk.journal(), round).or(acknowledged);
        let after_the_cut = dir.path().join(round.to_string());
        fs::copy(&image, &after_the_cut).unwrap();
        fs::remove_file(std::mem::replace(&mut image, after_the_cut)).unwrap();
    }
}

/// The calls in a trace, each as it returns, except that a write counts from its start.
fn calls(trace: &str) -> Vec<String> {
    let (mut unfinished, mut calls) = (HashMap::new(), Vec::new());
    for (thread, call) in trace.lines().filter_map(|line| line.split_once(' ')) {
        match call.trim().strip_suffix("<unfinished ...>") {
            Some(start) if !start.contains("write") => _ = unfinished.insert(thread, start.to_owned()),
            _ if call.contains("resumed>") => calls.extend(unfinished.remove(thread)),
            _ => calls.push(call.trim().to_owned()),
        }
    }
    calls
}

#[test]
fn the_sync_comes_before_the_acknowledgement_and_before_sled_is_deleted() {
    let dir = tempdir().unwrap();
    let (trace, journal) = (dir.path().join("trace"), dir.path().join("journal"));
    let traced = "trace=write,pwrite64,fsync,fdatasync,/^rename,/^unlink";
    Workload::start(&journal, &["strace", "-fy", "-e", traced, "-o", trace.to_str().unwrap()], 150, false).finish();

    let (mut unsynced, mut committed) = (BTreeSet::new(), false);
    let (mut acknowledgements, mut sealed, mut renamed, mut deleted) = (0, 0, 0, 0);
    for call in calls(&fs::read_to_string(trace).unwrap()) {
        let file = call.split(['<', '>']).nth(1).unwrap_or_default().to_owned();
        if call.contains("\"acknowledged") {
            assert!(std::mem::take(&mut committed), "acknowledged before the sync: {call}");
            acknowledgements += 1;
        } else if call.contains("write") {
            unsynced.insert(file);
        } else if call.starts_with("fsync") || call.starts_with("fdatasync") {
            committed |= unsynced.remove(&file) && file.ends_with("/db") && call.starts_with("fdatasync");
            sealed = if file.ends_with("/segments") { renamed } else { sealed };
        } else if call.starts_with("rename") && call.contains(".seg\"") {
            assert!(!unsynced.contains(call.split('"').nth(1).unwrap()), "renamed before the sync: {call}");
            renamed += 1;
        } else if call.contains("in-use\"") && !call.contains("ENOENT") {
            assert_eq!(sealed, renamed, "deleted before the segment's name was synced: {call}");
            deleted += 1;
        }
    }
    assert_eq!(acknowledgements, 150);
    assert!(sealed > 1 && deleted > 1, "{sealed} sealed, {deleted} deleted");
}

/// Runs a writer until its disk fails, and returns what it was told before, if anything.
fn until_it_fails(dir: &Path, wrapper: &[&str], cause: &str) -> Option<Mark> {
    let mut workload = Workload::start(dir, wrapper, 100_000, false);
    workload.finish();
    assert!(workload.failure.as_ref().is_some_and(|failure| failure.contains(cause)), "{:?}", workload.failure);
    workload.acknowledged
}

fn assert_goes_on(dir: &Path, acknowledged: Mark) {
    let last = assert_survived(dir, acknowledged).head().seq + 10;
    fill(&open(dir), last);
    assert_holds(&Reader::open(dir).unwrap(), 1..=last);
}

#[test]
fn a_failed_sync_is_never_acknowledged_or_tried_again() {
    let dir = tempdir().unwrap();
    let strace =
        ["strace", "-f", "-o", "/dev/null", "-e", "trace=fdatasync", "-e", "inject=fdatasync:error=EIO:when=2"];
    // One sync succeeds. If the writer woke in the middle of the first batch, it covers too little to be acknowledged.
    let acknowledged = until_it_fails(dir.path(), &strace, "cannot sync").unwrap_or(Head::default().mark());
    assert!(acknowledged.seq <= 1 + pick(0, 12) as u64, "{acknowledged:?}");
    assert_goes_on(dir.path(), acknowledged);
}

#[test]
fn a_file_that_cannot_grow_stops_the_journal() {
    let dir = tempdir().unwrap();
    let limited = ["sh", "-c", "trap '' XFSZ; ulimit -f 150; exec \"$@\"", "sh"];
    assert_goes_on(dir.path(), until_it_fails(dir.path(), &limited, "File too large").unwrap());
}

#[test]
fn a_full_disk_stops_the_journal_until_there_is_room() {
    for size in ["size=200k", "size=500k", "size=1m"] {
        let disk = Mount::new(&["-t", "tmpfs", "-o", size], Path::new("journal-test"));
        let acknowledged = until_it_fails(&disk.journal(), &[], "free some space").unwrap();
        _ = fs::write(disk.0.path().join("filler"), vec![1; 1 << 20]);
        let open_error = || Journal::open(&disk.journal(), &Options::new(INSTALLATION)).err().unwrap().to_string();
        assert!(open_error().contains("free some space"), "{}", open_error());
        let remount = |options: &str| {
            assert!(Command::new("mount").args(["-o", options]).arg(disk.0.path()).status().unwrap().success());
        };
        remount("remount,size=64m");
        let read_only = Mount::new(&["-o", "bind,ro"], disk.0.path());
        assert_survived(&read_only.journal(), acknowledged);
        let refusal = Journal::open(&read_only.journal(), &Options::new(INSTALLATION)).err().unwrap().to_string();
        assert!(refusal.contains("mount the volume for writing"), "{refusal}");
        assert_goes_on(&disk.journal(), acknowledged);
    }
}
