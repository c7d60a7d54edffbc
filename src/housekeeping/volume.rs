//! The free space of the journal's volume, and the reserve file that lets a start recover when there is none.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::task::spawn_blocking;

use crate::warnings::Warnings;

/// Hidden, so that it does not make a directory count as occupied.
const RESERVE_FILE: &str = ".reserve";
/// Half of it holds the working copy of sled's files that recovery needs, usually a few tens of MiB.
const MAX_RESERVE_BYTES: u64 = 128 << 20;
/// The warning threshold is this share of the capacity, up to `MAX_WARNING_BYTES`.
const WARNING_PERCENT: u64 = 15;
const MAX_WARNING_BYTES: u64 = 1 << 30;
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const CONDITION_TYPE: &str = "JournalVolumeLow";

#[derive(Clone, Copy)]
pub struct VolumeSpace {
    /// Excludes the reserve file.
    pub available_bytes: u64,
    pub capacity_bytes: u64,
}

impl VolumeSpace {
    pub fn measure_directory(directory: &Path) -> io::Result<VolumeSpace> {
        let stats = rustix::fs::statvfs(directory)?;
        let [available_bytes, capacity_bytes] =
            [stats.f_bavail, stats.f_blocks].map(|block_count| block_count.saturating_mul(stats.f_frsize));
        Ok(VolumeSpace { available_bytes, capacity_bytes })
    }

    pub fn full_reserve_bytes(self) -> u64 {
        MAX_RESERVE_BYTES.min(self.capacity_bytes / 4)
    }

    fn warning_threshold_bytes(self) -> u64 {
        MAX_WARNING_BYTES.min(self.capacity_bytes / 100 * WARNING_PERCENT)
    }
}

/// A reserve file whose space is lent to recovery and pruning. Dropping it reallocates up to half of the full size,
/// so the journal can grow into the other half while every later start still has space to prune.
pub struct ReleasedReserve {
    directory: PathBuf,
    restore_bytes: u64,
}

impl ReleasedReserve {
    /// Returns `None` if there is no reserve file, or if the volume has enough free space without it.
    pub fn release_if_needed(directory: &Path) -> Option<ReleasedReserve> {
        let space = VolumeSpace::measure_directory(directory).ok()?;
        let (path, half_bytes) = (directory.join(RESERVE_FILE), space.full_reserve_bytes() / 2);
        if space.available_bytes >= half_bytes {
            return None;
        }
        let restore_bytes = path.metadata().ok()?.len().min(half_bytes);
        File::create(path).ok()?;
        Some(ReleasedReserve { directory: directory.to_owned(), restore_bytes })
    }
}

impl Drop for ReleasedReserve {
    fn drop(&mut self) {
        let result = VolumeSpace::measure_directory(&self.directory)
            .and_then(|space| grow_reserve(&self.directory, self.restore_bytes.min(space.available_bytes)));
        if let Err(error) = result {
            tracing::warn!(%error, "failed to reallocate the journal's reserve file");
        }
    }
}

/// Never shrinks the file.
fn grow_reserve(directory: &Path, size_bytes: u64) -> io::Result<()> {
    let mut file = File::options().create(true).write(true).truncate(false).open(directory.join(RESERVE_FILE))?;
    let missing_bytes = size_bytes.saturating_sub(file.seek(SeekFrom::End(0))?);
    if missing_bytes > 0 && rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, size_bytes).is_err() {
        // Some file systems have no fallocate, and some of those compress zeros.
        let incompressible = blake3::Hasher::new().finalize_xof();
        io::copy(&mut incompressible.take(missing_bytes), &mut file)?;
    }
    Ok(())
}

/// Grows the reserve file to its full size, or else to half, if at least as much space stays free.
fn replenish_reserve(directory: &Path) -> io::Result<()> {
    let space = VolumeSpace::measure_directory(directory)?;
    let reserved_bytes = directory.join(RESERVE_FILE).metadata().map_or(0, |metadata| metadata.len());
    let sizes = [space.full_reserve_bytes(), space.full_reserve_bytes() / 2];
    let size = sizes.into_iter().find(|size| space.available_bytes.saturating_add(reserved_bytes) >= 2 * size);
    size.filter(|size| *size > reserved_bytes).map_or(Ok(()), |size| grow_reserve(directory, size))
}

/// Maintains the reserve file, and sets a condition on all pools while free space is low. Never returns.
pub async fn monitor_volume(directory: &Path, warnings: &Warnings) {
    let mut has_logged_failure = false;
    loop {
        let path = directory.to_owned();
        let (replenished, space) =
            spawn_blocking(move || (replenish_reserve(&path), VolumeSpace::measure_directory(&path)))
                .await
                .unwrap_or_else(|error| (Ok(()), Err(error.into())));
        match &space {
            Ok(space) if space.available_bytes < space.warning_threshold_bytes() => {
                let message = format!(
                    "less than {} MiB is free on the journal's volume, and herdbook stops when it is full; \
                     enlarge the volume or set --retention",
                    space.warning_threshold_bytes().div_ceil(1 << 20)
                );
                warnings.set_warning(None, CONDITION_TYPE, "LowFreeSpace", message);
            }
            Ok(_) => warnings.clear_warning(None, CONDITION_TYPE),
            Err(_) => {}
        }
        let failure = replenished.and(space).err();
        if let Some(error) = failure.as_ref().filter(|_| !has_logged_failure) {
            tracing::warn!(%error, "failed to measure or reserve space in {}", directory.display());
        }
        has_logged_failure = failure.is_some();
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
