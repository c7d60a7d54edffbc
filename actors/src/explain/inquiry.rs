//! What one question may read. Every way to a record passes the caller's scope here.

use std::collections::HashMap;
use std::sync::Arc;

use herdbook_journal::{Error, Finder, Head, Millis, Reader, Seq};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Library, QueryError, Scope, When, show_time, timestamp};
use crate::{Event, Fleet, Flock, HerdEvent, Record, Time};

/// How many records are read at once when going backwards.
const STRIDE: Seq = 4096;
/// The most gaps that an answer names.
const MAX_GAPS: usize = 10;

pub(super) type Records<'a> = Box<dyn Iterator<Item = Result<Record, QueryError>> + 'a>;

/// One caller's view of a journal, fixed at the record that was the last when it began.
pub struct Inquiry<'a> {
    library: &'a Library,
    scope: Scope,
    zone: TimeZone,
    head: Head,
    finder: Finder,
    /// Unset for a journal that nobody writes.
    wall_clock: Option<Millis>,
}

/// A point in a journal's history, which may lie between two records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// The last record by then.
    pub seq: Seq,
    pub wall: Millis,
    pub at: Time,
}

/// How far the journal behind an answer reaches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Horizon {
    /// Above 1, earlier history was pruned or not exported.
    pub first_record: Seq,
    pub last_record: Seq,
    /// What ages count back from: the present, or the last record of a journal that is not live.
    pub now: Timestamp,
    pub live: bool,
    /// What is missing from the history, in words.
    pub notes: Vec<String>,
}

/// The pools that a caller may see, at one record.
pub struct Pools<'a> {
    fleet: Arc<Fleet>,
    scope: &'a Scope,
}

impl Pools<'_> {
    /// By `NAMESPACE/POOL`, in that order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Flock)> {
        let pools = self.fleet.pools.iter().map(|(key, flock)| (key.as_str(), flock));
        pools.filter(|(key, _)| self.scope.allows_pool(key))
    }

    pub fn get(&self, key: &str) -> Option<&Flock> {
        self.fleet.pools.get(key).filter(|_| self.scope.allows_pool(key))
    }
}

impl Moment {
    pub fn of(record: &Record) -> Moment {
        Moment { seq: record.seq, wall: record.wall, at: Time(record.at) }
    }

    /// The wall time of another moment, by the clock as it stood at this one.
    pub fn wall_time(&self, time: Time) -> Timestamp {
        timestamp(time.0.saturating_add(self.wall.saturating_sub(self.at.0)))
    }

    /// A moment after `head`, with no record between them.
    fn after(head: Head, wall: Millis) -> Moment {
        Moment { seq: head.seq, wall, at: Time::resumed(&head, wall) }
    }
}

impl<'a> Inquiry<'a> {
    pub(super) fn new(library: &'a Library, scope: Scope, zone: TimeZone, wall_clock: Option<Millis>) -> Inquiry<'a> {
        Inquiry { head: library.reader.head(), finder: library.reader.finder(), library, scope, zone, wall_clock }
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// The first record of unbroken history.
    pub fn first(&self) -> Seq {
        self.library.reader.first()
    }

    /// The present; or the last record, if nobody writes the journal.
    pub fn now(&self) -> Moment {
        Moment::after(self.head, self.wall_clock.unwrap_or(self.head.wall))
    }

    /// The journal itself, for a caller who may see all of it.
    pub fn whole_journal(&self) -> Result<&Reader, QueryError> {
        (self.scope == Scope::All).then_some(&self.library.reader).ok_or(QueryError::Forbidden)
    }

    /// For a query that applies the scope itself.
    pub(super) fn unscoped_reader(&self) -> &Reader {
        &self.library.reader
    }

    /// Says which record a long query has reached.
    pub(super) fn report_progress(&self, seq: Seq) {
        (self.library.progress)(seq);
    }

    /// One record, unless it was pruned or is out of scope.
    pub fn record(&self, seq: Seq) -> Result<Option<Record>, QueryError> {
        Ok(self.finder.get(seq)?.filter(|record| self.shows(record)))
    }

    /// The records `from..=to`, with those that a checkpoint keeps.
    pub fn scan(&self, from: Seq, to: Seq) -> impl Iterator<Item = Result<Record, QueryError>> {
        self.scan_streams(from, to, |_| true)
    }

    /// The same, of the streams that are `wanted`. It is quicker for those that it leaves out.
    pub fn scan_streams(
        &self,
        from: Seq,
        to: Seq,
        wanted: impl Fn(&str) -> bool + Copy,
    ) -> impl Iterator<Item = Result<Record, QueryError>> {
        let reader = &self.library.reader;
        let kept =
            reader.kept_from(from).take_while(move |kept| !kept.as_ref().is_ok_and(|kept: &Record| kept.seq > to));
        let kept = kept.filter(move |kept| kept.as_ref().map_or(true, |kept| wanted(&kept.stream)));
        self.shown(kept.chain(reader.scan_streams(from..=to, wanted)))
    }

    /// The same, newest first.
    pub fn scan_back(
        &self,
        from: Seq,
        to: Seq,
        wanted: impl Fn(&str) -> bool + Copy,
    ) -> impl Iterator<Item = Result<Record, QueryError>> {
        let ends = (from.max(1)..=to.min(self.head.seq)).rev().step_by(STRIDE as usize);
        ends.flat_map(move |end| {
            let stretch: Vec<_> = self.scan_streams(end.saturating_sub(STRIDE - 1).max(from), end, wanted).collect();
            stretch.into_iter().rev()
        })
    }

    /// The records whose stream, or one of whose keys, is `key`. It uses the index.
    pub fn by_key(&self, key: &str) -> Result<Vec<Record>, QueryError> {
        self.shown(self.library.reader.by_key(key)?.into_iter().map(Ok)).collect()
    }

    /// The same for many keys, but for those whose records take more than `most_bytes`.
    pub fn by_keys<'k>(
        &self,
        keys: &'k [String],
        most_bytes: usize,
    ) -> Result<HashMap<&'k str, Vec<Record>>, QueryError> {
        let mut found = self.finder.by_keys(keys.iter().map(String::as_str), most_bytes)?;
        found.values_mut().for_each(|records| records.retain(|record| self.shows(record)));
        Ok(found)
    }

    /// The pools and their machines after record `seq`.
    pub fn pools(&self, seq: Seq) -> Result<Pools<'_>, QueryError> {
        let seq = seq.min(self.head.seq);
        if seq + 1 < self.first() {
            return Err(Error::Pruned { first: self.first() }.into());
        }
        Ok(Pools { fleet: self.library.fleet(seq, seq == self.head.seq)?, scope: &self.scope })
    }

    /// The moment that `when` means, or the present. A later time means the present too.
    pub fn moment(&self, when: Option<&When>) -> Result<Moment, QueryError> {
        let reader = &self.library.reader;
        match when {
            None => Ok(self.now()),
            Some(When::Record(seq)) if *seq > self.head.seq => {
                Err(QueryError::BadInput(format!("there is no record @{seq}; the last is @{}", self.head.seq)))
            }
            Some(When::Record(seq)) => Ok(reader.head_at(*seq).map(|head| Moment::after(head, head.wall))?),
            Some(when) => {
                let wall = self.wall(when)?;
                let wall = self.wall_clock.map_or(wall, |now| wall.min(now));
                self.moment_at(reader.seq_at(wall)?, wall)
            }
        }
    }

    /// The moment after record `seq` at which the clock showed `wall`.
    pub fn moment_at(&self, seq: Seq, wall: Millis) -> Result<Moment, QueryError> {
        Ok(Moment::after(self.library.reader.head_at(seq.min(self.head.seq))?, wall))
    }

    /// The first and the last record of a period, both ends included. A start before the history is its start.
    pub fn period(&self, since: Option<&When>, until: Option<&When>) -> Result<(Seq, Seq), QueryError> {
        let last = self.moment(until)?;
        let (first, backwards) = match since {
            None => (1, false),
            Some(When::Record(seq)) => (*seq, *seq > last.seq),
            Some(when) => {
                let wall = self.wall(when)?;
                let first = match self.library.reader.seq_at(wall.saturating_sub(1)) {
                    Err(Error::Pruned { first }) => first,
                    before => before? + 1,
                };
                (first, wall > last.wall)
            }
        };
        match since.zip(until).filter(|_| backwards) {
            Some((since, until)) => {
                Err(QueryError::BadInput(format!("the period ends ({until}) before it starts ({since})")))
            }
            None => Ok((first, last.seq)),
        }
    }

    /// Shows moments of journal time as people at `moment` would say them.
    pub fn clock(&self, moment: Moment) -> impl Fn(Time) -> String {
        move |time| show_time(moment.wall_time(time), timestamp(moment.wall), &self.zone)
    }

    /// Says so if the journal cannot tell what herdbook knew at a moment.
    pub fn doubt_about(&self, moment: Moment) -> Result<Option<String>, QueryError> {
        let show = |wall| show_time(timestamp(wall), timestamp(moment.wall), &self.zone);
        let then = show(moment.wall);
        Ok(match self.record(moment.seq + 1)? {
            Some(next) if moment.seq == 0 => Some(format!("The journal begins only at {}.", show(next.wall))),
            Some(Record { body: Event::Herd(HerdEvent::Started { .. }), wall, .. }) => {
                Some(format!("herdbook may not have been running at {then}: it started again at {}.", show(wall)))
            }
            _ if moment.wall > self.now().wall && moment.seq > 0 => {
                Some(format!("{then} is after the last record; the clocks are shown as if nothing more had happened."))
            }
            _ => None,
        })
    }

    pub fn horizon(&self) -> Result<Horizon, QueryError> {
        let (first, now) = (self.first(), timestamp(self.now().wall));
        let show = |wall| show_time(timestamp(wall), now, &self.zone);
        let mut notes = Vec::new();
        if first > 1 {
            let start = show(self.library.reader.head_at(first - 1)?.wall);
            notes.push(format!(
                "History before {start} (@{first}) was pruned or not exported; machines gone by then are unknown."
            ));
        }
        let own = self.by_key("herd")?;
        let gaps = own.iter().rev().filter_map(|record| match &record.body {
            Event::Herd(HerdEvent::Gap { cause }) => {
                Some(format!("Records from before {} (@{}) may be missing: {cause}", show(record.wall), record.seq))
            }
            _ => None,
        });
        notes.extend(gaps.take(MAX_GAPS));
        Ok(Horizon { first_record: first, last_record: self.head.seq, now, live: self.wall_clock.is_some(), notes })
    }

    fn wall(&self, when: &When) -> Result<Millis, QueryError> {
        let reader = &self.library.reader;
        let start = if self.head.seq == 0 { 0 } else { reader.head_at(self.first().min(self.head.seq))?.wall };
        let time = when.time(timestamp(self.now().wall), timestamp(start), &self.zone);
        time.map(Timestamp::as_millisecond).ok_or_else(|| QueryError::BadInput(format!("{when} is out of range")))
    }

    fn shows(&self, record: &Record) -> bool {
        record.seq <= self.head.seq && self.scope.allows_stream(&record.stream)
    }

    fn shown(
        &self,
        records: impl Iterator<Item = Result<Record, Error>>,
    ) -> impl Iterator<Item = Result<Record, QueryError>> {
        records.filter(|record| record.as_ref().map_or(true, |record| self.shows(record))).map(|record| Ok(record?))
    }
}
