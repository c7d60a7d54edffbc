//! The files of a journal directory, and the ways to change them that survive a power cut.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::head_file;
use crate::block::Span;
use crate::error::During;
use crate::{Error, Seq};

/// A folder of numbered entries, and their extension.
#[derive(Clone, Copy)]
pub(crate) struct Series(&'static str, &'static str);

pub(crate) const SEGMENTS: Series = Series("segments", "seg");
pub(crate) const SNAPSHOTS: Series = Series("snapshots", "snap");
pub(crate) const TAILS: Series = Series("tail", "sled");
const SET_ASIDE: Series = Series("damaged", "aside");
/// What a file system keeps at its root, and what a controller keeps beside its journal.
const COMPANIONS: [&str; 2] = ["lost+found", "replica"];

#[derive(Clone)]
pub(crate) struct Layout {
    pub root: PathBuf,
}

impl Layout {
    pub fn new(root: &Path) -> Layout {
        Layout { root: root.to_owned() }
    }

    pub fn manifest(&self) -> PathBuf {
        self.root.join("manifest")
    }

    pub fn head(&self) -> PathBuf {
        self.root.join("head")
    }

    pub fn lock(&self) -> PathBuf {
        self.root.join("lock")
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.root.join("checkpoint")
    }

    pub fn scratch(&self) -> PathBuf {
        self.root.join("unfinished.tmp")
    }

    pub fn segment(&self, span: Span) -> PathBuf {
        self.entry(SEGMENTS, span.after.next())
    }

    pub fn snapshot(&self, seq: Seq) -> PathBuf {
        self.entry(SNAPSHOTS, seq)
    }

    pub fn entry(&self, Series(folder, extension): Series, number: u64) -> PathBuf {
        self.root.join(folder).join(format!("{number:020}.{extension}"))
    }

    /// The entries in order. Anything with another name is not the journal's, and is left alone.
    pub fn list(&self, series: Series) -> Result<Vec<(u64, PathBuf)>, Error> {
        let numbered = |path: PathBuf| {
            let number = path.file_stem()?.to_str()?.parse().ok()?;
            (path == self.entry(series, number)).then_some((number, path))
        };
        let mut entries: Vec<_> = children(&self.root.join(series.0))?.into_iter().filter_map(numbered).collect();
        entries.sort();
        Ok(entries)
    }

    /// Whether there is a journal, or what is left of one.
    pub fn holds_journal(&self) -> Result<bool, Error> {
        Ok(exists(&self.manifest())?
            || exists(&self.checkpoint())?
            || !self.list(SEGMENTS)?.is_empty()
            || !self.list(TAILS)?.is_empty()
            // A crash while a journal is being made leaves only the head of an empty one.
            || exists(&self.head())? && head_file::read(&self.head()).ok().is_none_or(|noted| noted.mark.seq > 0))
    }

    /// Refuses a directory that has other files, unless it has a journal too, or one that was set aside.
    pub fn check_vacant(&self) -> Result<(), Error> {
        let folders = [SEGMENTS, SNAPSHOTS, TAILS, SET_ASIDE].map(|series| self.root.join(series.0));
        let files = [self.head(), self.lock(), self.scratch()];
        let foreign = children(&self.root)?.into_iter().filter_map(|path| {
            let name = path.file_name()?.to_string_lossy().into_owned();
            let own = folders.contains(&path) || files.contains(&path) || COMPANIONS.contains(&&*name);
            let harmless = own || name.starts_with('.') || children(&path).is_ok_and(|inner| inner.is_empty());
            (!harmless).then_some(name)
        });
        match foreign.min() {
            Some(example) if !self.holds_journal()? && self.list(SET_ASIDE)?.is_empty() => {
                Err(Error::Occupied { path: self.root.clone(), example })
            }
            _ => Ok(()),
        }
    }

    /// Makes the folders, and clears away unfinished files.
    pub fn prepare(&self) -> Result<(), Error> {
        remove(&self.scratch())?;
        make_dir(&self.scratch())?;
        [SEGMENTS, SNAPSHOTS, TAILS].iter().try_for_each(|series| make_dir(&self.root.join(series.0)))
    }

    /// Puts a file in place, whole or not at all.
    pub fn install(&self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        self.install_with(path, |write| write(bytes))
    }

    pub fn install_with(
        &self,
        path: &Path,
        fill: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let draft = tempfile::Builder::new().make_in(self.scratch(), |draft| File::create_new(draft));
        let mut draft = draft.during("write", path)?;
        fill(&mut |bytes| draft.as_file_mut().write_all(bytes).during("write", path))?;
        draft.as_file().sync_all().during("sync", path)?;
        draft.persist(path).map_err(io::Error::from).during("write", path)?;
        sync_parent(path)
    }

    /// A folder under `damaged/` that does not exist yet.
    pub fn aside_folder(&self) -> Result<PathBuf, Error> {
        let last = self.list(SET_ASIDE)?.last().map_or(0, |(number, _)| *number);
        Ok(self.entry(SET_ASIDE, last.saturating_add(1)))
    }

    /// Moves files into `folder`, under the names that they have here.
    pub fn set_aside(&self, paths: &[PathBuf], folder: &Path) -> Result<(), Error> {
        // Newest first, so that a crash meanwhile leaves the damage to be found again.
        for path in paths.iter().rev() {
            let target = folder.join(path.strip_prefix(&self.root).expect("only the journal's files are set aside"));
            make_dir(parent(&target))?;
            fs::rename(path, &target).during("set aside", path)?;
            sync_parent(&target)?;
            sync_parent(path)?;
        }
        Ok(())
    }

    /// Undoes a copy into a directory that held no journal.
    pub fn remove_copy(&self) -> Result<(), Error> {
        let entries = self.list(SEGMENTS)?.into_iter().chain(self.list(SNAPSHOTS)?).map(|(_, path)| path);
        entries.chain([self.checkpoint(), self.manifest(), self.head()]).try_for_each(|path| remove(&path))
    }

    /// The size of the journal's files, without what was set aside.
    pub fn bytes(&self) -> u64 {
        let folders = [SEGMENTS, SNAPSHOTS, TAILS].map(|series| self.root.join(series.0));
        folders.iter().chain(&[self.checkpoint(), self.manifest(), self.head()]).map(|path| size(path)).sum()
    }
}

/// Files come and go while this runs, so what cannot be read counts as nothing.
fn size(path: &Path) -> u64 {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => children(path).unwrap_or_default().iter().map(|child| size(child)).sum(),
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    }
}

pub(crate) fn exists(path: &Path) -> Result<bool, Error> {
    path.try_exists().during("read", path)
}

/// None, if the folder is missing.
pub(crate) fn children(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.and_then(|all| all.map(|entry| Ok(entry?.path())).collect()).during("read", dir),
    }
}

pub(crate) fn make_dir(dir: &Path) -> Result<(), Error> {
    if dir.is_dir() {
        return Ok(());
    }
    if !exists(parent(dir))? {
        make_dir(parent(dir))?;
    }
    DirBuilder::new().recursive(true).mode(0o770).create(dir).during("make the directory", dir)?;
    sync_parent(dir)
}

pub(crate) fn remove(path: &Path) -> Result<(), Error> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.during("delete", path),
    }
}

pub(crate) fn sync(path: &Path) -> Result<(), Error> {
    File::open(path).and_then(|file| file.sync_all()).during("sync", path)
}

pub(crate) fn sync_parent(path: &Path) -> Result<(), Error> {
    sync(parent(path))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
