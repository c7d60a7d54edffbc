//! The memory of a journal that is written for long. It has a program to itself, as it reads that of the process.

use herdbook_journal::{Draft, Journal, Options};

/// Allocated, whether touched or not.
fn data_megabytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmData:")?.trim().strip_suffix(" kB"));
    kilobytes.unwrap().parse::<u64>().unwrap() / 1024
}

#[tokio::test]
async fn sealed_databases_leave_no_buffers_behind() {
    let dir = tempfile::tempdir().unwrap();
    let journal = Journal::open(dir.path(), &Options { seal_bytes: 40_000, ..Options::new("test") }).unwrap().journal;
    let (body, mut sizes) = ("x".repeat(1000), Vec::new());
    for sealed in 1..=24 {
        while dir.path().join("segments").read_dir().unwrap().count() < sealed {
            let seq = journal.append(Draft { stream: "a", keys: &[], at: 0, wall: 0, causes: &[], body: &body });
            journal.durable(seq.unwrap()).await.unwrap();
        }
        sizes.push(data_megabytes());
    }
    // Each database has a buffer of 8 MB. A few may wait to be freed, and sled may start more threads.
    assert!(sizes.iter().all(|size| *size < sizes[1] + 48), "{sizes:?}");
}
