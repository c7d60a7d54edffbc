//! Words for a pool's records that take the records around them into account.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use herdbook_journal::Seq;
use serde_json::Value;

use super::{Inquiry, Kind, Moment, QueryError, describe};
use crate::pool::{Blindness, PoolDecision, PoolObservation, SpecSeen, Wait, spec_key};
use crate::{Event, HerdEvent, Record, StreamId, writer_name};

/// The records around a decision are read in stretches of this length, and no more of them than this.
pub(super) const STRETCH: Seq = 2048;
const MAX_STRETCHES: usize = 4;
/// A key with more bytes of records is read only when it is needed, so that few long lives are in memory at once.
const MAX_READ_AHEAD: usize = 64 << 10;
/// The most changed fields that one line names.
const MAX_CHANGES: usize = 6;

/// Remembers what it has read, as the machines of one answer mostly share their surroundings.
pub struct Context<'a> {
    pub inquiry: &'a Inquiry<'a>,
    notable: RefCell<BTreeMap<Seq, Rc<[Record]>>>,
    specs: RefCell<BTreeMap<String, Rc<[Record]>>>,
    read_ahead: BTreeMap<String, Rc<[Record]>>,
}

impl<'a> Context<'a> {
    pub fn new(inquiry: &'a Inquiry<'a>) -> Context<'a> {
        Context { inquiry, notable: RefCell::default(), specs: RefCell::default(), read_ahead: BTreeMap::new() }
    }

    /// Reads the records of many keys in one pass over the index, where each on its own would take a pass.
    pub(super) fn read_ahead(&mut self, mut keys: Vec<String>) -> Result<(), QueryError> {
        keys.retain(|key| !self.read_ahead.contains_key(key));
        let found = self.inquiry.by_keys(&keys, MAX_READ_AHEAD)?;
        self.read_ahead.extend(found.into_iter().map(|(key, records)| (key.to_owned(), records.into())));
        Ok(())
    }

    /// The first record of a key, if it was read ahead.
    pub(super) fn first_read_ahead(&self, key: &str) -> Option<&Record> {
        self.read_ahead.get(key)?.first()
    }

    /// Like [`Inquiry::by_key`].
    pub(super) fn by_key(&self, key: &str) -> Result<Rc<[Record]>, QueryError> {
        self.read_ahead.get(key).cloned().map_or_else(|| Ok(self.inquiry.by_key(key)?.into()), Ok)
    }

    /// Like [`describe`], but says what an edit of the spec changed, and when a count was put back.
    pub fn describe(&self, record: &Record) -> Result<String, QueryError> {
        let plain = describe(record, &self.inquiry.clock(Moment::of(record)));
        Ok(match &record.body {
            Event::PoolSaw(PoolObservation::Replicas { to: Some(to), from: Some(_), edit }) => {
                let earlier = self.between(&record.stream, record.seq.saturating_sub(STRETCH), record.seq - 1)?;
                let undone = earlier.into_iter().rev().map_while(|record| match record.body {
                    Event::PoolSaw(PoolObservation::Replicas { from, edit: other, .. }) => {
                        (other.manager != edit.manager).then_some(Some((from, other.manager)))
                    }
                    _ => Some(None),
                });
                let writes: Vec<_> = undone.flatten().collect();
                let one_writer = writes.iter().take_while(|(_, manager)| *manager == writes[0].1);
                match one_writer.last().filter(|(from, _)| *from == Some(*to)) {
                    Some((_, other)) => format!("{plain}, putting back what {} had changed", writer_name(other)),
                    None => plain,
                }
            }
            Event::PoolSaw(PoolObservation::Spec(seen)) => match self.spec_changes(record, seen)? {
                changes if changes.is_empty() => plain,
                changes => format!("{plain}: {}", changes.join(", ")),
            },
            _ => plain,
        })
    }

    /// The writes, holds and restarts of herdbook that bear on a pool from one record to another. Of a long span it
    /// reads only the end.
    pub fn between(&self, pool_stream: &str, from: Seq, to: Seq) -> Result<Vec<Record>, QueryError> {
        let mut found = Vec::new();
        for stretch in (from / STRETCH..=to / STRETCH).rev().take(MAX_STRETCHES) {
            let records = remembered(&self.notable, stretch, || {
                let not_of_a_machine = |stream: &str| !StreamId::is_of_a_machine(stream);
                let records =
                    self.inquiry.scan_streams(stretch * STRETCH, (stretch + 1) * STRETCH - 1, not_of_a_machine);
                records.filter(|record| record.as_ref().map_or(true, |record| is_notable(&record.body))).collect()
            })?;
            let relevant = |record: &&Record| record.stream == pool_stream || record.stream == "herd";
            let within = records.iter().rev().filter(|record| (from..=to).contains(&record.seq));
            found.extend(within.filter(relevant).cloned());
        }
        found.reverse();
        Ok(found)
    }

    fn spec_changes(&self, record: &Record, seen: &SpecSeen) -> Result<Vec<String>, QueryError> {
        let key = spec_key(StreamId::split(&record.stream).unwrap_or_default().0);
        let specs = remembered(&self.specs, key.clone(), || self.by_key(&key))?;
        Ok(match specs.iter().rfind(|earlier| earlier.seq < record.seq).map(|earlier| &earlier.body) {
            Some(Event::PoolSaw(PoolObservation::Spec(before))) => {
                spec_changes((&before.spec, &before.blueprint), (&seen.spec, &seen.blueprint))
            }
            // The first spec sets the count only in this way.
            _ => seen.spec.autoscaling.iter().map(|range| format!("autoscaling.min is {}", range.min)).collect(),
        })
    }
}

fn remembered<K: Ord>(
    memory: &RefCell<BTreeMap<K, Rc<[Record]>>>,
    key: K,
    read: impl FnOnce() -> Result<Rc<[Record]>, QueryError>,
) -> Result<Rc<[Record]>, QueryError> {
    Ok(match memory.borrow_mut().entry(key) {
        Entry::Occupied(known) => known.get().clone(),
        Entry::Vacant(new) => new.insert(read()?).clone(),
    })
}

fn is_notable(event: &Event) -> bool {
    use PoolObservation::{PauseAnnotation, Replicas, Sight, Spec};
    match event {
        Event::Herd(event) => !matches!(event, HerdEvent::Pruned { .. } | HerdEvent::Heartbeat),
        Event::PoolSaw(Sight(Some(Blindness::Starting))) => false,
        Event::PoolSaw(seen) => matches!(seen, Replicas { .. } | PauseAnnotation(_) | Sight(_) | Spec(_)),
        Event::PoolDecided(decided) => match &decided.decision {
            PoolDecision::Wait(wait) => delays(wait).is_some(),
            decision => matches!(decision, PoolDecision::BrakeOn(_) | PoolDecision::BrakeOff),
        },
        Event::MachineSaw(_) | Event::MachineDecided(_) => false,
    }
}

/// The kind of decision that a wait holds back. Pauses, the brake and lost sight have records of their own.
pub(super) fn delays(wait: &Wait) -> Option<Kind> {
    use Wait::*;
    match wait {
        Refused { .. } | NeverJoined { .. } | RetryAfter { .. } | AddressesFull { .. } => Some(Kind::Create),
        RepeatedFailures { .. } | Ceiling { .. } | Foreign { .. } | NodeHeld { .. } => Some(Kind::Create),
        Contested(_) | MarkBudget { .. } | Kept { .. } => Some(Kind::Remove),
        _ => None,
    }
}

type Design<'a> = (&'a crate::PoolSpec, &'a crate::Blueprint);

/// Each field that differs, as `health.unhealthyTimeout 5m → 30s`. Of the provider section only a hash is known.
pub(super) fn spec_changes(before: Design, after: Design) -> Vec<String> {
    let mut changes = Vec::new();
    if before.1 != after.1 {
        changes.push("the provider section changed".to_owned());
    }
    compare("", &serde_json::json!(before.0), &serde_json::json!(after.0), &mut changes);
    if changes.len() > MAX_CHANGES {
        let more = changes.drain(MAX_CHANGES..).count();
        changes.push(format!("and {more} more"));
    }
    changes
}

fn compare(path: &str, before: &Value, after: &Value, changes: &mut Vec<String>) {
    let fields = [before, after].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
    let fields: std::collections::BTreeSet<&String> = fields.collect();
    for field in &fields {
        compare(format!("{path}.{field}").trim_start_matches('.'), &before[field], &after[field], changes);
    }
    let show = |value: &Value| match value {
        Value::Null => "unset".to_owned(),
        Value::String(text) if !text.is_empty() => text.clone(),
        other => other.to_string(),
    };
    if fields.is_empty() && before != after {
        changes.push(format!("{path} {} → {}", show(before), show(after)));
    }
}
