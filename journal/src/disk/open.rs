//! Opening a directory for writing.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::layout::{Layout, SEGMENTS, SNAPSHOTS, TAILS, exists, remove};
use super::load::{EVERYTHING, Loaded, load};
use super::lock::Lock;
use super::{Disk, Running, head_file, sealer, tail, writer};
use crate::history::History;
use crate::shared::{Backlog, Shared};
use crate::{Damage, Error, Head, Journal, Mark, Seq, manifest};

/// At start, the segments with this many of the last records are checked byte by byte.
const CHECKED_AT_START: u64 = 50_000;

/// How to open a journal.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whose journal it is. A new one gets this name, and one with another name is refused.
    pub installation: String,
    /// A head that was noted elsewhere. A history that does not pass through it is reported.
    pub noted: Option<Mark>,
    /// Check every byte of history, not only the outline and the end. Use it after a read has met damage.
    pub thorough: bool,
    /// Records are sealed once this many bytes of them are in sled, or once they span a day.
    pub seal_bytes: usize,
}

impl Options {
    /// The defaults.
    pub fn new(installation: impl Into<String>) -> Options {
        Options { installation: installation.into(), noted: None, thorough: false, seal_bytes: 6 << 20 }
    }
}

/// A journal that is ready for appends, and what was wrong with it.
pub struct Opened {
    /// Holds the longest history that is sound.
    pub journal: Journal,
    /// If there are any, records may be missing. Record that before anything else: the first commit ends the report.
    pub problems: Vec<Problem>,
}

/// A reason why a journal may lack records that were acknowledged.
#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    /// Files were changed, cut or missing. What was damaged, and what came after it, is now in `set_aside`.
    Damaged { damage: Damage, set_aside: Option<PathBuf> },
    /// The history ends before the noted head: a restored backup, or a new volume.
    Behind { noted: Mark, last: Seq },
    /// The history has another record in the noted head's place.
    Diverged { noted: Mark },
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Problem::Damaged { damage, set_aside: Some(folder) } => write!(f, "{damage}; see {}", folder.display()),
            Problem::Damaged { damage, set_aside: None } => damage.fmt(f),
            Problem::Behind { noted, last } => {
                write!(f, "the journal ends at record {last}, but record {} was written", noted.seq)
            }
            Problem::Diverged { noted } => write!(f, "record {} is not the one that was written", noted.seq),
        }
    }
}

impl Journal {
    /// Opens the journal in `dir` under a new epoch, or makes one if `dir` has no other files. Blocks.
    ///
    /// Damage does not stop it: it is set aside, never deleted, and reported. Install any panic hook before this.
    pub fn open(dir: &Path, options: &Options) -> Result<Opened, Error> {
        let manifest = manifest::encode(manifest::DIRECTORY, &options.installation)?;
        let layout = Layout::new(dir);
        layout.check_vacant()?;
        let lock = Lock::for_writing(&layout)?;
        layout.prepare()?;
        let fill_in = |head| {
            for (path, bytes) in [(layout.head(), &head_file::encode(head)), (layout.manifest(), &manifest)] {
                if !exists(&path)? {
                    layout.install(&path, bytes)?;
                }
            }
            Ok::<_, Error>(())
        };
        if !layout.holds_journal()? {
            fill_in(Head::default())?;
        }
        let examine = |depth| {
            let loaded = load(&layout, &layout.scratch(), Some(&options.installation), depth)?;
            let problem = options.noted.map(|noted| compare(&loaded.history, noted)).transpose()?.flatten();
            Ok((loaded, problem))
        };
        let (mut loaded, problem) = match examine(if options.thorough { EVERYTHING } else { CHECKED_AT_START }) {
            // A noted head lies in a damaged block.
            Err(Error::Damaged(_)) => examine(EVERYTHING),
            result => result,
        }?;
        let mut problems = set_damage_aside(&layout, &mut loaded)?;
        problems.extend(problem);
        let head = loaded.history.head;
        fill_in(head)?;
        Ok(Opened { journal: start(layout, lock, loaded, options.seal_bytes)?, problems })
    }

    /// Opens a journal for maintenance, whoever's it is. Refuses one that is missing or damaged, so that the gap is
    /// left for its owner to record.
    pub fn open_existing(dir: &Path) -> Result<Journal, Error> {
        let layout = Layout::new(dir);
        if !layout.holds_journal()? {
            return Err(Error::NotAJournal(dir.to_owned()));
        }
        let lock = Lock::for_writing(&layout)?;
        layout.prepare()?;
        let loaded = load(&layout, &layout.scratch(), None, CHECKED_AT_START)?;
        match loaded.damage.first() {
            Some(damage) => Err(damage.clone().into()),
            None => start(layout, lock, loaded, Options::new("").seal_bytes),
        }
    }

    /// Moves a journal that is not in use to a new folder under `damaged/`, where it can still be read, and returns
    /// that folder. `dir` then holds no journal.
    pub fn set_aside(dir: &Path) -> Result<PathBuf, Error> {
        let layout = Layout::new(dir);
        let _lock = Lock::for_writing(&layout)?;
        let mut paths = vec![layout.manifest(), layout.head(), layout.checkpoint()];
        paths.retain(|path| path.exists());
        for series in [SEGMENTS, TAILS, SNAPSHOTS] {
            paths.extend(layout.list(series)?.into_iter().map(|(_, path)| path));
        }
        let folder = layout.aside_folder()?;
        layout.set_aside(&paths, &folder).map(|()| folder)
    }
}

fn compare(history: &History, noted: Mark) -> Result<Option<Problem>, Error> {
    if noted.seq > history.head.seq {
        return Ok(Some(Problem::Behind { noted, last: history.head.seq }));
    }
    let differs = noted.seq >= history.start().seq && history.head_at(noted.seq)?.hash != noted.hash;
    Ok(differs.then_some(Problem::Diverged { noted }))
}

fn set_damage_aside(layout: &Layout, loaded: &mut Loaded) -> Result<Vec<Problem>, Error> {
    if loaded.damage.is_empty() {
        return Ok(Vec::new());
    }
    // Next to damage nothing counts as spent: it may be all that is left of something.
    let mut paths = [std::mem::take(&mut loaded.bad), std::mem::take(&mut loaded.spent)].concat();
    let tails: Vec<_> = layout.list(TAILS)?.into_iter().map(|(_, path)| path).collect();
    paths.retain(|path| !tails.contains(path));
    let folder = layout.aside_folder()?;
    layout.set_aside(&paths, &folder)?;
    // What could be read from sled is sealed before sled's files go.
    seal_loaded(layout, &mut loaded.history)?;
    layout.set_aside(&tails, &folder)?;
    let set_aside = (paths.len() + tails.len() > 0).then_some(folder);
    Ok(loaded.damage.drain(..).map(|damage| Problem::Damaged { damage, set_aside: set_aside.clone() }).collect())
}

/// Seals what a crash left in sled, and starts the writer on a new database.
fn start(layout: Layout, lock: Lock, mut loaded: Loaded, seal_bytes: usize) -> Result<Journal, Error> {
    loaded.spent.iter().try_for_each(|path| remove(path))?;
    for damage in std::mem::take(&mut loaded.history.unreadable_snapshots).iter() {
        tracing::warn!(%damage, "dropped a snapshot");
    }
    seal_loaded(&layout, &mut loaded.history)?;
    layout.list(TAILS)?.iter().try_for_each(|(_, path)| tail::delete(path))?;
    let shared = Shared::new(loaded.history, loaded.epoch.saturating_add(1), Backlog::Frames(Vec::new()));
    let writer = writer::start(&layout, &shared, seal_bytes)?;
    let disk = Disk { layout, shared: shared.clone(), running: Mutex::new(Some(Running { writer, lock })) };
    Ok(Journal { shared, opening: 0, disk: Some(Arc::new(disk)) })
}

fn seal_loaded(layout: &Layout, history: &mut History) -> Result<(), Error> {
    history.close_block();
    sealer::seal(layout, &history.closed.clone(), |segment| history.seal(segment))
}
