//! The records in order, in words.

use std::collections::BTreeMap;

use herdbook_journal::Seq;
use serde::{Deserialize, Serialize};

use super::context::Context;
use super::entry::{classify, is_bookkeeping};
use super::inquiry::Records;
use super::{Entry, Horizon, Inquiry, Named, Query, QueryError, When, page_size, read_cursor};
use crate::{CreateReason, Record, RemovalReason, WaitReason};

/// One page reads no more records than this, and so may be short or empty.
const MAX_SEARCH: Seq = 250_000;
/// A page ends once its texts are this long.
const MAX_PAGE_BYTES: usize = 8 << 20;

/// Asks for a page of records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Timeline {
    /// A pool, machine, Node or provider ID.
    pub name: Option<String>,
    pub since: Option<When>,
    pub until: Option<When>,
    /// Reasons of creates, removals and waits, with commas between them.
    pub reason: Option<String>,
    /// Also lists bookkeeping.
    pub all: bool,
    /// Starts this many entries before the end, if they are among the latest records.
    pub tail: Option<usize>,
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimelineAnswer {
    pub entries: Vec<Entry>,
    pub next: Option<String>,
    /// The last record that was considered. To follow the journal, ask again with this as `after`.
    pub through: Seq,
    pub journal: Horizon,
}

impl Query for Timeline {
    const NAME: &'static str = "timeline";
    type Answer = TimelineAnswer;

    fn answer(&self, inquiry: &Inquiry) -> Result<TimelineAnswer, QueryError> {
        let size = page_size(self.limit, 2000)?;
        let named = self.name.as_deref().map(|name| Named::find(inquiry, name)).transpose()?;
        let filter = Filter { reasons: reasons(self.reason.as_deref())?, all: self.all, named };
        let (mut from, last) = match &self.after {
            Some(cursor) => {
                // The bare number of a record goes on from there to the present.
                let open = || read_cursor(cursor).map(|[done]| [done, inquiry.now().seq]);
                let [done, last]: [Seq; 2] = read_cursor(cursor).or_else(|_| open())?;
                (done.saturating_add(1), last.min(inquiry.now().seq))
            }
            None => inquiry.period(self.since.as_ref(), self.until.as_ref())?,
        };
        if let Some(tail) = self.tail.filter(|_| self.after.is_none()) {
            from = filter.start_of_tail(inquiry, from, last, tail)?;
        }
        let mut through = match filter.machines() {
            Some(_) => last,
            None => from.saturating_add(MAX_SEARCH).min(last),
        };
        let (context, mut entries, mut bytes) = (Context::new(inquiry), Vec::new(), 0);
        for record in filter.records(inquiry, from, through)? {
            let record = record?;
            if entries.len() == size || bytes > MAX_PAGE_BYTES {
                through = record.seq - 1;
                break;
            }
            let entry = Entry { text: context.describe(&record)?, ..Entry::of(&record, inquiry.zone()) };
            bytes += entry.text.len();
            entries.push(entry);
        }
        let next = (through < last).then(|| format!("{through}:{last}"));
        Ok(TimelineAnswer { entries, next, through, journal: inquiry.horizon()? })
    }
}

struct Filter {
    named: Option<Named>,
    reasons: Vec<&'static str>,
    all: bool,
}

impl Filter {
    /// Set if only machines are named, whose records the index finds.
    fn machines(&self) -> Option<&Named> {
        self.named.as_ref().filter(|named| named.pools.is_empty())
    }

    fn shows(&self, record: &Record) -> bool {
        if self.reasons.is_empty() {
            return self.all || !is_bookkeeping(&record.body);
        }
        classify(&record.body).1.is_some_and(|reason| self.reasons.contains(&reason))
    }

    fn wants(&self, stream: &str) -> bool {
        stream == "herd" || self.named.as_ref().is_none_or(|named| named.holds(stream))
    }

    fn shows_scanned(&self, record: &Result<Record, QueryError>) -> bool {
        record.as_ref().map_or(true, |record| self.shows(record))
    }

    fn records<'a>(&'a self, inquiry: &'a Inquiry, from: Seq, to: Seq) -> Result<Records<'a>, QueryError> {
        let Some(named) = self.machines() else {
            let records = inquiry.scan_streams(from, to, |stream| self.wants(stream));
            return Ok(Box::new(records.filter(|record| self.shows_scanned(record))));
        };
        let records = with_decisions(inquiry, named)?.into_values();
        Ok(Box::new(records.filter(move |record| (from..=to).contains(&record.seq) && self.shows(record)).map(Ok)))
    }

    fn start_of_tail(&self, inquiry: &Inquiry, from: Seq, last: Seq, tail: usize) -> Result<Seq, QueryError> {
        let newest_first: Records = match self.machines() {
            Some(_) => Box::new(self.records(inquiry, from, last)?.collect::<Vec<_>>().into_iter().rev()),
            None => {
                let records =
                    inquiry.scan_back(from.max(last.saturating_sub(MAX_SEARCH)), last, |stream| self.wants(stream));
                Box::new(records.filter(|record| self.shows_scanned(record)))
            }
        };
        newest_first.take(tail).try_fold(last + 1, |_, record| Ok(record?.seq))
    }
}

/// The records of machines, with their pools' decisions about them and the causes of those.
fn with_decisions(inquiry: &Inquiry, named: &Named) -> Result<BTreeMap<Seq, Record>, QueryError> {
    let mut records = BTreeMap::new();
    for stream in &named.machines {
        records.extend(inquiry.by_key(stream)?.into_iter().map(|record| (record.seq, record)));
    }
    for _decisions_then_their_causes in 0..2 {
        let causes = records.values().flat_map(|record| &record.causes).filter(|seq| !records.contains_key(*seq));
        for seq in causes.copied().collect::<Vec<_>>() {
            records.extend(inquiry.record(seq)?.map(|record| (seq, record)));
        }
    }
    Ok(records)
}

/// A misspelt reason is refused, as it would look like "this never happened".
fn reasons(list: Option<&str>) -> Result<Vec<&'static str>, QueryError> {
    let creates = CreateReason::ALL.iter().map(|reason| reason.name());
    let removals = RemovalReason::ALL.iter().map(|reason| reason.name());
    let waits = WaitReason::ALL.iter().map(|reason| reason.name());
    let known: std::collections::BTreeSet<&str> =
        creates.chain(removals).chain(waits).chain(["Restarted"]).chain(crate::recorded::Problem::KINDS).collect();
    let find = |typed: &str| {
        known.iter().copied().find(|reason| reason.eq_ignore_ascii_case(typed.trim())).ok_or_else(|| {
            let known = known.iter().copied().collect::<Vec<_>>().join(", ");
            QueryError::BadInput(format!("{typed:?} is not a reason; these are: {known}"))
        })
    };
    list.into_iter().flat_map(|list| list.split(',')).map(find).collect()
}
