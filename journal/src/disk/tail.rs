//! The newest records, in sled. No other file knows sled.
//!
//! Each stretch between two sealings gets a database of its own, which is deleted whole. So sled never has much to
//! recover, and its file and its memory stay small.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Once;

use super::layout::{children, exists, remove, sync, sync_parent};
use crate::error::During;
use crate::{Error, Frame};

/// sled puts a page of over a quarter of its segment size in a file that it never syncs. A page holds up to about 26
/// values, so these sizes keep every page in the one file that is synced.
const SLED_SEGMENT_BYTES: usize = 8 << 20;
const VALUE_BYTES: usize = 32 << 10;
const CACHE_BYTES: u64 = 4 << 20;

/// Marks a database that is neither half made nor half deleted.
const IN_USE: &str = "in-use";

pub(crate) struct Tail {
    path: PathBuf,
    db: sled::Db,
    /// sled's own file. On Linux its `flush` does not sync it.
    file: File,
    next_key: u64,
}

fn open_sled(path: &Path) -> sled::Result<sled::Db> {
    sled::Config::new()
        .path(path)
        .segment_size(SLED_SEGMENT_BYTES)
        .cache_capacity(CACHE_BYTES)
        .flush_every_ms(None)
        .open()
}

/// When sled clones an I/O error, it keeps only the `Debug` text. This restores the OS error code from that text.
fn convert_error(error: sled::Error) -> io::Error {
    let error = io::Error::from(error);
    let code = error.to_string().split_once("Os { code: ").and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
    code.map_or(error, io::Error::from_raw_os_error)
}

/// sled frees a database's buffers of 8 MB through a list of the thread that last used them, and only when that is
/// full. A thread that seldom calls sled would keep dozens.
fn release_buffers() {
    sled::pin().flush();
}

impl Tail {
    pub fn create(path: PathBuf) -> Result<Tail, Error> {
        let db =
            open_sled(&path).and_then(|db| db.flush().map(|_| db)).map_err(convert_error).during("write", &path)?;
        release_buffers();
        children(&path)?.iter().try_for_each(|child| sync(child))?;
        sync(&path)?;
        File::create_new(path.join(IN_USE)).during("write", &path)?;
        sync(&path)?;
        sync_parent(&path)?;
        Ok(Tail { file: File::open(path.join("db")).during("open", &path)?, path, db, next_key: 0 })
    }

    /// Returns their size. They are not safe before [`Tail::sync`].
    pub fn write(&mut self, frames: &[Frame]) -> Result<usize, Error> {
        let mut size = 0;
        for bytes in frames.iter().map(Frame::to_bytes) {
            for value in bytes.chunks(VALUE_BYTES) {
                self.db
                    .insert(self.next_key.to_be_bytes(), value)
                    .map_err(convert_error)
                    .during("write", &self.path)?;
                self.next_key += 1;
            }
            size += bytes.len();
        }
        Ok(size)
    }

    /// Returns once all that was written would survive a power cut.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.db.flush().map_err(convert_error).during("write", &self.path)?;
        self.file.sync_data().during("sync", &self.path)
    }

    /// Only once its records are sealed.
    pub fn delete(self) -> Result<(), Error> {
        drop(self.db);
        release_buffers();
        delete(&self.path)
    }
}

pub(crate) fn delete(path: &Path) -> Result<(), Error> {
    remove(&path.join(IN_USE))?;
    sync(path)?;
    remove(path)
}

/// Shows each whole frame to `visit`. Works on a copy under `scratch`, because sled changes what it opens, and
/// overwrites whatever follows damage.
pub(crate) fn read(
    path: &Path,
    scratch: &Path,
    visit: &mut dyn FnMut(Frame) -> Result<(), Error>,
) -> Result<(), Error> {
    if !exists(&path.join(IN_USE))? {
        return Ok(());
    }
    let copy = tempfile::tempdir_in(scratch).during("make a working copy in", scratch)?;
    for file in children(path)?.iter().filter(|child| child.is_file()) {
        let target = copy.path().join(file.file_name().unwrap_or_default());
        // Not fs::copy, which would carry over a read-only mode.
        let mut original = File::open(file).during("read", file)?;
        File::create(&target).and_then(|mut to| io::copy(&mut original, &mut to)).during("write", &target)?;
    }
    let damaged = |what: &str| Error::damaged(path.display(), what);
    let failure = |error| match convert_error(error) {
        error if error.raw_os_error().is_some() => Error::io("read a copy of", path.display(), &error),
        _ => damaged("sled cannot read it"),
    };
    let read_all = || {
        let (db, mut bytes) = (open_sled(copy.path()).map_err(failure)?, Vec::new());
        for (number, entry) in (0u64..).zip(db.iter()) {
            let (key, value) = entry.map_err(failure)?;
            if key != number.to_be_bytes() {
                return Err(damaged("a frame is missing"));
            }
            bytes.extend_from_slice(&value);
            if Frame::length(&bytes).is_some_and(|length| length <= bytes.len()) {
                visit(Frame::from_bytes(&bytes).map_err(|_| damaged("a frame does not match its hashes"))?)?;
                bytes.clear();
            }
        }
        // A frame that is left unfinished was never acknowledged. If it was, the head file tells.
        Ok(())
    };
    let outcome = contain_panic(read_all);
    release_buffers();
    outcome.unwrap_or_else(|| Err(damaged("sled cannot read it")))
}

/// sled panics on many kinds of damage. That is an answer here, so it must not reach the program's panic hook, which
/// would print it or end the process.
fn contain_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static CONTAINED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !CONTAINED.get() {
                previous(info);
            }
        }));
    });
    CONTAINED.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    CONTAINED.set(false);
    result.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cloned_sled_error_keeps_its_os_error_code() {
        let original = sled::Error::Io(io::Error::from_raw_os_error(28));
        assert_eq!(convert_error(original.clone().clone()).raw_os_error(), Some(28));
        assert_eq!(convert_error(original).raw_os_error(), Some(28));
        assert_eq!(convert_error(sled::Error::Unsupported("x".to_owned())).raw_os_error(), None);
    }
}
