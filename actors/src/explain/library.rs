//! A journal that is open for questions.

use std::sync::{Arc, Mutex, PoisonError};

use herdbook_journal::{Millis, Reader, Seq};
use jiff::tz::TimeZone;

use super::{Inquiry, Query, QueryError, Scope};
use crate::Fleet;

/// Beyond this many records, starting from a snapshot is quicker than catching up.
const MAX_CATCH_UP: Seq = 200_000;

/// A journal, and the states last folded from it. Threads share it.
pub struct Library {
    pub(super) reader: Reader,
    wall_clock: Option<fn() -> Millis>,
    pub(super) progress: Box<dyn Fn(Seq) + Send + Sync>,
    /// Apart, so that a look at the past does not cost the next look at the present a new fold.
    present: Shelf,
    past: Shelf,
}

type Shelf = Mutex<Option<Arc<Fleet>>>;

impl Library {
    /// A journal that nobody writes. "Now" is the time of its last record.
    pub fn finished(reader: Reader) -> Library {
        Library {
            reader,
            wall_clock: None,
            progress: Box::new(|_| ()),
            present: Shelf::default(),
            past: Shelf::default(),
        }
    }

    /// A journal that is being written. "Now" is what the clock says.
    pub fn live(reader: Reader, wall_clock: fn() -> Millis) -> Library {
        Library { wall_clock: Some(wall_clock), ..Library::finished(reader) }
    }

    /// Has queries that read the whole journal say which record they have reached.
    #[must_use]
    pub fn with_progress(self, progress: impl Fn(Seq) + Send + Sync + 'static) -> Library {
        Library { progress: Box::new(progress), ..self }
    }

    /// Answers from the records of `scope` alone, with times of day in `zone`. It blocks.
    pub fn ask<Q: Query>(&self, query: &Q, scope: Scope, zone: TimeZone) -> Result<Q::Answer, QueryError> {
        query.answer(&self.inquiry(scope, zone))
    }

    /// The journal as it stands now, for several questions that must agree.
    pub fn inquiry(&self, scope: Scope, zone: TimeZone) -> Inquiry<'_> {
        Inquiry::new(self, scope, zone, self.wall_clock.map(|clock| clock()))
    }

    /// Waits for a record after `seq`. Says whether one came; on a journal that has ended, none does.
    pub async fn wait_after(&self, seq: Seq) -> bool {
        self.reader.wait_after(seq).await.is_ok()
    }

    pub(super) fn fleet(&self, seq: Seq, present: bool) -> Result<Arc<Fleet>, QueryError> {
        let shelf = if present { &self.present } else { &self.past };
        // The shelf is empty while a state is folded, so a failure leaves nothing half done.
        let mut shelf = shelf.lock().unwrap_or_else(PoisonError::into_inner);
        let earliest = seq.saturating_sub(MAX_CATCH_UP).max(self.reader.first() - 1);
        let near = |fleet: &Arc<Fleet>| (earliest..=seq).contains(&fleet.last.seq);
        let mut fleet = match shelf.take().filter(near) {
            Some(fleet) => fleet,
            None => Arc::new(Fleet::at(&self.reader, seq)?),
        };
        if fleet.last.seq < seq {
            Arc::make_mut(&mut fleet).catch_up(&self.reader, seq)?;
        }
        Ok(shelf.insert(fleet).clone())
    }
}
