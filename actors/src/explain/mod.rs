//! Questions about a journal, and their answers. The command line, the HTTP API and the web page all ask these.
//!
//! A new question is a type that implements [`Query`], and one line in the server's list of routes.

mod archive;
mod context;
mod diff;
mod entry;
mod findings;
mod foresight;
mod inquiry;
mod library;
mod line;
mod names;
mod scope;
mod second_look;
mod state;
mod timeline;
mod when;
mod why;

use herdbook_journal::Error;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use archive::{Export, ExportFormat, Verify, VerifyAnswer, checkpoint, pruned};
pub use context::Context;
pub use diff::{Diff, DiffAnswer, MachineChange, Point, PoolChange};
pub use entry::{Entry, Kind};
pub use findings::{FindingRow, Findings, FindingsAnswer};
pub use foresight::{Plan, PlanAnswer};
pub use inquiry::{Horizon, Inquiry, Moment, Pools};
pub use library::Library;
pub use line::{count, describe, describe_machine_decision, describe_pool_decision, flag_changes};
pub use names::Named;
pub use scope::Scope;
pub use second_look::{FirstDifference, Replay, ReplayAnswer, Side};
pub use state::{MachineState, PoolCondition, PoolState, State, StateAnswer, Waiting};
pub use timeline::{Timeline, TimelineAnswer};
pub use when::{When, show_time, timestamp};
pub use why::{Decision, Fact, PassedOver, Story, Why, WhyAnswer};

use self::state::names_pool;
use crate::FleetError;

/// The most items that one page of an answer holds.
pub const MAX_PAGE: usize = 10_000;

/// A question. With only flat fields it can also be asked as the query string of a `GET`.
pub trait Query: Serialize + DeserializeOwned + Send + 'static {
    /// It is served at `/api/v1/NAME`.
    const NAME: &'static str;
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    /// May block. The answer must be bounded, so page whatever grows with the journal.
    fn answer(&self, inquiry: &Inquiry) -> Result<Self::Answer, QueryError>;
}

/// Why a question has no answer.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The question is wrong.
    #[error("{0}")]
    BadInput(String),
    /// It names something that the journal does not hold, or that the caller may not see.
    #[error("{0}")]
    NotFound(String),
    #[error("this needs the right to read every namespace")]
    Forbidden,
    #[error(transparent)]
    Journal(#[from] FleetError),
}

impl From<Error> for QueryError {
    fn from(error: Error) -> QueryError {
        match error {
            Error::Pruned { .. } => QueryError::BadInput(error.to_string()),
            _ => QueryError::Journal(error.into()),
        }
    }
}

/// The size of a page: as asked, or else the default.
pub fn page_size(limit: Option<usize>, default: usize) -> Result<usize, QueryError> {
    match limit.unwrap_or(default) {
        size @ 1..=MAX_PAGE => Ok(size),
        size => Err(QueryError::BadInput(format!("the limit must be from 1 to {MAX_PAGE}, not {size}"))),
    }
}

/// The numbers in a cursor, which has colons between them.
fn read_cursor<T: std::str::FromStr, const N: usize>(cursor: &str) -> Result<[T; N], QueryError> {
    let numbers: Option<Vec<T>> = cursor.split(':').map(|number| number.parse().ok()).collect();
    numbers.and_then(|numbers| numbers.try_into().ok()).ok_or_else(|| bad_cursor(cursor))
}

fn bad_cursor(cursor: &str) -> QueryError {
    QueryError::BadInput(format!("{cursor:?} is not the `next` of an answer"))
}
