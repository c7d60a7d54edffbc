//! A journal volume that fills up. These tests mount a tmpfs, so they need root.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::process::Command;

use herdbook_actors::{Event, HerdEvent};
use herdbook_journal::{Draft, Journal, Options, Reader};

use super::*;

/// A tmpfs of 64 MiB.
struct Volume(Scratch);

impl Volume {
    fn mount_tmpfs() -> Volume {
        let directory = Scratch::default();
        let status =
            Command::new("mount").args(["-t", "tmpfs", "-o", "size=64m", "tmpfs"]).arg(directory.path()).status();
        assert!(status.unwrap().success(), "failed to mount a tmpfs; this test needs root");
        Volume(directory)
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes the file `name` until exactly `free_bytes` are left.
    fn fill_volume(&self, name: &str, free_bytes: u64) {
        let mut file = File::create(self.get_path(name)).unwrap();
        assert_eq!(io::copy(&mut io::repeat(1), &mut file).unwrap_err().kind(), ErrorKind::StorageFull);
        file.set_len(file.metadata().unwrap().len().saturating_sub(free_bytes)).unwrap();
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.0.path()).status();
    }
}

/// Writes about 5 MB of incompressible records that are ten days old, to a stream that no checkpoint retains.
fn write_old_history(herdbook: &Herdbook) {
    let journal = Journal::open(&herdbook.journal, &Options::new(&herdbook.installation)).unwrap().journal;
    let wall = jiff::Timestamp::now().as_millisecond() - 10 * 24 * 60 * 60 * 1000;
    let mut random = blake3::Hasher::new().finalize_xof();
    for _ in 0..30 {
        let mut bytes = vec![0; 200_000];
        random.read_exact(&mut bytes).unwrap();
        let cause = bytes.into_iter().map(|byte| char::from(byte >> 1)).collect();
        let body = &Event::Herd(HerdEvent::Gap { cause });
        journal.append(Draft { stream: "deleted/pool", keys: &[], at: wall, wall, causes: &[], body }).unwrap();
    }
    HerdEvent::Stopped.append_to(&journal, wall).unwrap();
    journal.close().unwrap();
}

async fn start_on_volume(lab: &Lab, volume: &Volume) -> Herdbook {
    lab.plane.install_herdbook_crds().await;
    let mut herdbook = Herdbook::prepare(lab).await;
    herdbook.journal = volume.get_path("journal");
    write_old_history(&herdbook);
    herdbook.restart().await;
    lab.pool("workers", json!({"replicas": 0})).await;
    lab.pool_ready("workers", 0).await;
    herdbook
}

/// Fills the volume, and edits the pool until the controller fails to write a record.
async fn fill_until_exit(lab: &Lab, volume: &Volume, herdbook: &mut Herdbook, filler_name: &str) {
    volume.fill_volume(filler_name, 0);
    let mut revision = 0;
    let status = wait_until("the controller exits", async || {
        revision += 1;
        let labels = json!({"revision": format!("{filler_name}-{revision}")});
        lab.pool("workers", json!({"replicas": 0, "node": {"labels": labels}})).await;
        herdbook.process().ended()
    });
    assert_eq!(status.await.code(), Some(1));
    let log = herdbook.log();
    assert!(log.lines().last().unwrap().contains("No space left on device (os error 28); free some space"), "{log}");
    assert!(!log.contains("Os {") && !log.contains("panicked"), "{log}");
}

#[tokio::test]
async fn low_free_space_is_reported_as_condition_and_metric() {
    let (lab, volume) = (Lab::new().await, Volume::mount_tmpfs());
    let herdbook = start_on_volume(&lab, &volume).await;
    let get_condition = async || condition(&lab.object(POOL, "workers").await, "JournalVolumeLow");
    assert!(get_condition().await.is_null());

    volume.fill_volume("filler", 4 << 20);
    wait_until("the condition is set", async || get_condition().await["status"] == "True").await;
    let metrics = herdbook.get("/metrics").await.unwrap().text().await.unwrap();
    let get_sample = |name| metrics.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok()).unwrap();
    assert_eq!(get_sample("herdbook_journal_volume_capacity_bytes "), 64 << 20);
    assert!((1 << 20..=4 << 20).contains(&get_sample("herdbook_journal_volume_available_bytes ")));

    std::fs::remove_file(volume.get_path("filler")).unwrap();
    wait_until("the condition is cleared", async || get_condition().await.is_null()).await;
}

#[tokio::test]
async fn restart_on_a_full_volume_can_always_prune() {
    let (lab, volume) = (Lab::new().await, Volume::mount_tmpfs());
    let mut herdbook = start_on_volume(&lab, &volume).await;
    fill_until_exit(&lab, &volume, &mut herdbook, "first").await;

    // Without retention, a restart continues on half of the reserve.
    herdbook.restart().await;
    lab.pool_says("workers", "JournalVolumeLow").await;
    fill_until_exit(&lab, &volume, &mut herdbook, "second").await;

    // The other half is only for pruning.
    for _ in 0..2 {
        herdbook.spawn();
        assert_eq!(herdbook.ended().await.code(), Some(1));
        assert!(herdbook.log().lines().last().unwrap().contains("is full; enlarge it, or prune"), "{}", herdbook.log());
    }
    assert_eq!(Reader::open(&herdbook.journal).unwrap().first(), 1);

    herdbook.flags = vec!["--retention=7d".to_owned()];
    herdbook.restart().await;
    assert!(herdbook.read_json(&["journal", "verify"]).await["firstRecord"].as_u64().unwrap() > 30);
    assert!(herdbook.get("/metrics").await.unwrap().text().await.unwrap().contains("herdbook_journal_gaps_total 0"));
}

#[tokio::test]
async fn prune_command_works_on_a_full_volume() {
    let (lab, volume) = (Lab::new().await, Volume::mount_tmpfs());
    let mut herdbook = start_on_volume(&lab, &volume).await;
    fill_until_exit(&lab, &volume, &mut herdbook, "filler").await;
    stdout_of(herdbook_command().args(["journal", "prune", "--before=7d", "--journal"]).arg(&herdbook.journal)).await;
    assert!(Reader::open(&herdbook.journal).unwrap().first() > 30);
}
