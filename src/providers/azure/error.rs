//! What can go wrong with a call to Azure, and whether the call may have had its effect.

use std::time::Duration;

use herdbook_actors::CallError;
use serde::Deserialize;

use crate::providers::http::Broken;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Resource Manager said no.
    #[error("Azure answered {status} {fault}")]
    Answered { status: u16, fault: Fault, retry_after: Option<Duration> },
    /// Nothing was sent, or nothing came of it.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unknown(String),
}

/// The `error` of a reply or of a long-running operation.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Fault {
    pub code: String,
    pub message: String,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl Error {
    /// Resource Manager itself says that the resource, or what held it, does not exist. The 404 of a proxy or of an
    /// unknown subscription does not.
    pub fn is_absent(&self) -> bool {
        const CODES: [&str; 4] = ["NotFound", "ResourceNotFound", "ParentResourceNotFound", "ResourceGroupNotFound"];
        matches!(self, Error::Answered { status: 404, fault, .. } if CODES.contains(&fault.code.as_str()))
    }

    /// The resource has changed since it was read.
    pub fn is_stale(&self) -> bool {
        matches!(self, Error::Answered { status: 412, .. })
    }

    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Error::Answered { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    /// The same words, for a create that an earlier request may have carried out.
    pub fn in_doubt(self) -> Error {
        Error::Unknown(self.to_string())
    }

    pub fn doubt_if(self, doubt: bool) -> Error {
        if doubt { self.in_doubt() } else { self }
    }

    /// The same words, for a read that failed before anything was written.
    pub fn not_sent(self) -> Error {
        if self.retry_after().is_some() { self } else { Error::Refused(self.to_string()) }
    }

    pub fn transport(what: &str, Broken { sent, cause }: Broken) -> Error {
        let message = format!("cannot reach {what}: {cause}");
        if sent { Error::Unknown(message) } else { Error::Refused(message) }
    }
}

impl From<Error> for CallError {
    fn from(error: Error) -> CallError {
        match error {
            Error::Unknown(_) | Error::Answered { status: 408 | 500.., .. } => CallError::unknown(error),
            _ => CallError::Refused { message: error.to_string(), retry_after: error.retry_after().map(Into::into) },
        }
    }
}

/// Turns "it does not exist" into `None`, and leaves every other error an error.
pub fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_absent() => Ok(None),
        other => other.map(Some),
    }
}
