//! A journal in a directory.

mod head_file;
mod layout;
mod load;
mod lock;
mod open;
mod sealer;
mod tail;
mod writer;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

pub(crate) use layout::Layout;
pub use open::{Opened, Options, Problem};

use crate::export::{repack, usable_snapshots};
use crate::history::History;
use crate::shared::Shared;
use crate::{Damage, Error, Progress, manifest};
use lock::Lock;

/// An open directory. Dropping it closes the journal.
pub(crate) struct Disk {
    pub layout: Layout,
    shared: Arc<Shared>,
    running: Mutex<Option<Running>>,
}

pub(crate) struct Running {
    writer: JoinHandle<()>,
    lock: Lock,
}

impl Disk {
    /// Keeps the directory open, and others from changing its files, while the guard lives.
    pub fn hold(&self) -> MutexGuard<'_, Option<Running>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn close(&self) -> Result<(), Error> {
        let mut running = self.hold();
        if let Some(Running { writer, lock }) = running.take() {
            self.shared.fail(Error::Closed);
            // The writer reports its failures, panics included, through the shared state.
            _ = writer.join();
            drop(lock);
        }
        self.shared.lock().failure.clone().filter(|error| *error != Error::Closed).map_or(Ok(()), Err)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::debug!(%error, "the journal did not close cleanly");
        }
    }
}

/// Reads a directory without changing it: the history up to the first damage, and that damage.
pub(crate) fn read(dir: &Path) -> Result<(History, Option<Damage>), Error> {
    let layout = Layout::new(dir);
    // Once loaded, the history needs only files that never change, so a controller may start meanwhile.
    let _lock = Lock::for_reading(&layout)?;
    if !layout.holds_journal()? {
        return Err(Error::NotAJournal(dir.to_owned()));
    }
    let loaded = load::load(&layout, &std::env::temp_dir(), None, 0)?;
    Ok((loaded.history, loaded.damage.into_iter().next()))
}

/// Makes a journal directory that holds `history`.
pub(crate) fn create_from(dir: &Path, history: &History, progress: &mut dyn FnMut(Progress)) -> Result<(), Error> {
    let layout = Layout::new(dir);
    let refuse_a_journal = || if layout.holds_journal()? { Err(Error::Exists(dir.to_owned())) } else { Ok(()) };
    refuse_a_journal()?;
    layout.check_vacant()?;
    let _lock = Lock::for_writing(&layout)?;
    refuse_a_journal()?;
    let mut write = || {
        layout.prepare()?;
        // With the head first and the manifest last, a copy that is interrupted never passes as whole.
        layout.install(&layout.head(), &head_file::encode(history.head))?;
        if let Some(checkpoint) = &history.checkpoint {
            layout.install_with(&layout.checkpoint(), |write| checkpoint.copy(write))?;
        }
        repack(history, history.start(), progress, |span, bytes| layout.install(&layout.segment(span), &bytes))?;
        for snapshot in usable_snapshots(history, history.start()) {
            let (head, bytes) = snapshot?;
            layout.install(&layout.snapshot(head.seq), &bytes)?;
        }
        layout.install(&layout.manifest(), &manifest::encode(manifest::DIRECTORY, &history.installation)?)
    };
    write().inspect_err(|_| _ = layout.remove_copy())
}
