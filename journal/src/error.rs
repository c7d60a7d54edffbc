//! What can go wrong, in words for an operator.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::{FORMAT_VERSION, Hash, Seq};

/// Why a journal could not be opened, read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused a read or a write.
    #[error("cannot {action} {place}: {cause}{}", advice(*kind))]
    Io { action: &'static str, place: String, kind: ErrorKind, cause: String },
    /// Another process has the directory open.
    #[error("the journal {0} is in use by another process; stop that one, or use another directory")]
    Locked(PathBuf),
    /// A reader was pointed at a directory that is being written.
    #[error("the journal {0} is in use by a running process; read it with --server")]
    Live(PathBuf),
    /// The path holds something else.
    #[error("{0} is not a journal; give a journal's directory or an exported file")]
    NotAJournal(PathBuf),
    /// A copy would have overwritten a journal.
    #[error("{0} already holds a journal, which is never overwritten; move it away, or use another directory")]
    Exists(PathBuf),
    /// A new journal would have been made among other files.
    #[error("{path} holds no journal, but other files such as {example:?}; give a new or empty directory")]
    Occupied { path: PathBuf, example: String },
    /// The journal was written by another installation.
    #[error("the journal {path} belongs to installation {found:?}, not {expected:?}; use another directory")]
    OtherInstallation { path: PathBuf, found: String, expected: String },
    /// The journal was written by a later release.
    #[error("{place} has journal format {found}, and this build reads up to {FORMAT_VERSION}; use a newer release")]
    NewerFormat { place: String, found: u32 },
    /// Stored bytes are changed, cut or missing.
    #[error("{0}; restore a backup, or another copy of that file")]
    Damaged(Damage),
    /// The history is sound, but does not hold a head that was noted elsewhere.
    #[error("no record from {first} to {last} has the hash {hash}; this is an older copy, or another history")]
    HeadNotFound { hash: Hash, first: Seq, last: Seq },
    /// A record is intact, but its body is not of the type asked for.
    #[error("cannot understand record {seq}: {cause:?}; use the release that wrote it, or a newer one")]
    Undecodable { seq: Seq, cause: String },
    /// The moment asked for lies before the checkpoint.
    #[error("history before record {first} was pruned or not exported; ask for a later time, or read an older export")]
    Pruned { first: Seq },
    /// The request was wrong. Nothing changed, and the journal goes on.
    #[error("the journal refuses {0}")]
    Refused(String),
    /// The [`Upstream`](crate::Upstream) did not commit a frame.
    #[error("the remote log did not commit: {0}")]
    Upstream(String),
    /// The journal was closed, or its [`MemoryDisk`](crate::MemoryDisk) opened again.
    #[error("the journal is closed; open it again")]
    Closed,
}

fn advice(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "; free some space or enlarge the volume, and start again",
        ErrorKind::PermissionDenied => "; check its owner and permissions",
        ErrorKind::ReadOnlyFilesystem => "; mount the volume for writing",
        ErrorKind::NotFound => "; check the path",
        _ => "",
    }
}

/// A place where a journal is not what was written.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, thiserror::Error)]
#[error("the journal is damaged{}: {place}: {what}", seq.map(|seq| format!(" at record {seq}")).unwrap_or_default())]
pub struct Damage {
    /// The file.
    pub place: String,
    /// The first record that cannot be trusted, where the damage is in records.
    pub seq: Option<Seq>,
    /// What is wrong there.
    pub what: String,
}

// Not `#[from]`, which would make the damage a cause too, so that it is told twice.
impl From<Damage> for Error {
    fn from(damage: Damage) -> Error {
        Error::Damaged(damage)
    }
}

impl Error {
    pub(crate) fn damaged(place: impl Display, what: impl Display) -> Error {
        Error::Damaged(Damage { place: place.to_string(), seq: None, what: what.to_string() })
    }

    /// Says which record damage starts at, unless that is known already.
    pub(crate) fn at(mut self, seq: Seq) -> Error {
        if let Error::Damaged(damage) = &mut self {
            damage.seq.get_or_insert(seq);
        }
        self
    }

    pub(crate) fn io(action: &'static str, place: impl Display, error: &io::Error) -> Error {
        Error::Io { action, place: place.to_string(), kind: error.kind(), cause: error.to_string() }
    }
}

/// Names the step and the file in an I/O error.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|error| Error::io(action, path.display(), &error))
    }
}
