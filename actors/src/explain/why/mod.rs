//! Why machines came and went, and what is waited for.

mod life;
mod story;
mod teller;

use std::collections::{BTreeMap, BTreeSet};

use herdbook_journal::Seq;
use serde::{Deserialize, Serialize};

use life::Life;
pub use story::{Decision, Fact, PassedOver, Story};

use super::context::Context;
use super::inquiry::Records;
use super::state::Viewer;
use super::{Horizon, Inquiry, Named, PoolState, Query, QueryError, Waiting, When, page_size};
use crate::{Flock, Record, StreamId};

/// One page reads no more records than this in search of machines, and so may be short or empty.
const MAX_SEARCH: Seq = 250_000;
/// How many machines are looked up at once.
const BATCH: usize = 256;
/// The most waits of single machines that are given for one pool.
const MAX_MACHINE_WAITS: usize = 100;

/// Asks for the story of one machine, or for a page of those of a pool or of all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Why {
    /// A pool, machine, Node or provider ID.
    pub name: Option<String>,
    /// Only machines whose removal was decided.
    pub removed: bool,
    /// Only machines whose create or removal lies in this period.
    pub since: Option<When>,
    pub until: Option<When>,
    /// Also lists machines that never had a VM.
    pub all: bool,
    /// The machine with the latest decision comes first, instead of the one with the earliest.
    pub newest: bool,
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WhyAnswer {
    pub machines: Vec<Story>,
    /// On the first page only, like `pools`.
    pub waiting: Vec<Waiting>,
    /// The pools that were asked about and still exist.
    pub pools: Vec<PoolState>,
    /// Whether the name was that of a machine, as against a pool's or none.
    pub by_machine: bool,
    /// How many machines were left off this page because they never had a VM.
    pub without_vm: usize,
    pub next: Option<String>,
    pub journal: Horizon,
}

/// The records whose decisions are asked for, and the last one that earlier pages have dealt with.
#[derive(Clone, Copy)]
struct Window {
    first: Seq,
    last: Seq,
    done: Option<Seq>,
}

impl Query for Why {
    const NAME: &'static str = "why";
    type Answer = WhyAnswer;

    fn answer(&self, inquiry: &Inquiry) -> Result<WhyAnswer, QueryError> {
        let size = page_size(self.limit, 200)?;
        let named = self.name.as_deref().map(|name| Named::find(inquiry, name)).transpose()?;
        let window = self.window(inquiry)?;
        let mut answer = WhyAnswer {
            machines: Vec::new(),
            waiting: Vec::new(),
            pools: Vec::new(),
            by_machine: named.as_ref().is_some_and(|named| named.pools.is_empty()),
            without_vm: 0,
            next: None,
            journal: inquiry.horizon()?,
        };
        match &named {
            Some(named) if answer.by_machine => self.look_up(inquiry, &named.machines, window, &mut answer)?,
            _ => self.search(inquiry, named.as_ref(), window, size, &mut answer)?,
        }
        if window.done.is_none() {
            add_waits(inquiry, named.as_ref(), &mut answer)?;
        }
        Ok(answer)
    }
}

impl Why {
    fn window(&self, inquiry: &Inquiry) -> Result<Window, QueryError> {
        let Some(cursor) = &self.after else {
            let (first, last) = inquiry.period(self.since.as_ref(), self.until.as_ref())?;
            return Ok(Window { first, last, done: None });
        };
        let [first, last, done] = super::read_cursor(cursor)?;
        Ok(Window { first, last: inquiry.now().seq.min(last), done: Some(done) })
    }

    /// The record of a life at which it is listed, if it is: so each is listed once, whatever the pages.
    fn anchor(&self, life: &Life, window: Window) -> Option<Seq> {
        let decisions = [(!self.removed).then_some(life.birth().seq), life.removal().map(|record| record.seq)];
        let mut within = decisions.into_iter().flatten().filter(|seq| (window.first..=window.last).contains(seq));
        if self.newest { within.next_back() } else { within.next() }
    }

    fn look_up(
        &self,
        inquiry: &Inquiry,
        streams: &BTreeSet<String>,
        window: Window,
        answer: &mut WhyAnswer,
    ) -> Result<(), QueryError> {
        let (context, mut stories) = (Context::new(inquiry), BTreeMap::new());
        for stream in streams {
            for life in Life::all(&context, stream)? {
                if let Some(anchor) = self.anchor(&life, window) {
                    stories.insert(anchor, Story::tell(&context, &life)?);
                }
            }
        }
        answer.machines = stories.into_values().collect();
        if self.newest {
            answer.machines.reverse();
        }
        Ok(())
    }

    fn search(
        &self,
        inquiry: &Inquiry,
        named: Option<&Named>,
        window: Window,
        size: usize,
        answer: &mut WhyAnswer,
    ) -> Result<(), QueryError> {
        let (mut decisions, end) = self.decisions(inquiry, named, window);
        let mut previous = None;
        let reached = 'page: loop {
            let batch: Vec<Record> = decisions.by_ref().take(BATCH.min(size + 1)).collect::<Result<_, _>>()?;
            if batch.is_empty() {
                break end;
            }
            let mut context = Context::new(inquiry);
            Story::prepare(&mut context, &batch.iter().map(|record| record.stream.as_str()).collect::<Vec<_>>())?;
            for record in batch {
                let lives = Life::all(&context, &record.stream)?;
                let Some(life) = lives.iter().find(|life| self.anchor(life, window) == Some(record.seq)) else {
                    continue;
                };
                if answer.machines.len() == size || answer.without_vm == super::MAX_PAGE {
                    break 'page previous;
                }
                previous = Some(record.seq);
                if life.never_had_a_vm() && !self.all {
                    answer.without_vm += 1;
                } else {
                    answer.machines.push(Story::tell(&context, life)?);
                }
            }
        };
        answer.next = reached.map(|done| format!("{}:{}:{done}", window.first, window.last));
        Ok(())
    }

    /// The records at which machines may be listed, as far as one page searches; and how far that is, if there is more.
    fn decisions<'a>(
        &'a self,
        inquiry: &'a Inquiry,
        named: Option<&'a Named>,
        window: Window,
    ) -> (Records<'a>, Option<Seq>) {
        let Window { first, last, done } = window;
        let wanted =
            move |stream: &str| StreamId::is_of_a_machine(stream) && named.is_none_or(|named| named.holds(stream));
        let decides = |record: &Result<Record, QueryError>| {
            record
                .as_ref()
                .map_or(true, |record| life::orders_removal(record) || (life::begins(record) && !self.removed))
        };
        if self.newest {
            let from = done.map_or(last, |done| done.saturating_sub(1));
            let to = from.saturating_sub(MAX_SEARCH).max(first);
            (Box::new(inquiry.scan_back(to, from, wanted).filter(decides)), Some(to).filter(|to| *to > first))
        } else {
            let from = done.map_or(first, |done| done.saturating_add(1));
            let to = from.saturating_add(MAX_SEARCH).min(last);
            (Box::new(inquiry.scan_streams(from, to, wanted).filter(decides)), Some(to).filter(|to| *to < last))
        }
    }
}

fn add_waits(inquiry: &Inquiry, named: Option<&Named>, answer: &mut WhyAnswer) -> Result<(), QueryError> {
    // A machine that is gone waits for nothing, and so needs no fold of the journal.
    if answer.by_machine && answer.machines.iter().all(|story| story.phase.is_none()) {
        return Ok(());
    }
    let viewer = Viewer { inquiry, moment: inquiry.now() };
    let pools = inquiry.pools(viewer.moment.seq)?;
    if answer.by_machine {
        for story in answer.machines.iter().filter(|story| story.phase.is_some()) {
            let flock = pools.get(&format!("{}/{}", story.namespace, story.pool));
            if let Some((flock, member)) = flock.and_then(|flock| Some((flock, flock.pool.members.get(&story.name)?))) {
                answer.waiting.extend(viewer.machine(flock, member).waiting);
            }
        }
        return Ok(());
    }
    for (_, flock) in pools.iter().filter(|(key, _)| named.is_none_or(|named| named.pools.contains(*key))) {
        let pool = viewer.pool(&flock.pool);
        answer.waiting.extend(all_waits(viewer, flock, &pool));
        answer.pools.push(pool);
    }
    Ok(())
}

/// The pool's own waits, and those that name one of its machines. The pool records only the first for each reason.
fn all_waits(viewer: Viewer, flock: &Flock, pool: &PoolState) -> Vec<Waiting> {
    let members = flock.pool.members.values().filter(|member| !flock.pool.waits_of(member).is_empty());
    let waits = members.flat_map(|member| viewer.machine(flock, member).waiting);
    let names_it = |wait: &Waiting| wait.machine.as_ref().is_some_and(|machine| wait.text.contains(&**machine));
    let of_machines: Vec<Waiting> = waits.filter(names_it).take(MAX_MACHINE_WAITS).collect();
    let own = pool.waiting.iter().filter(|own| !of_machines.iter().any(|wait| wait.text.starts_with(&own.text)));
    own.chain(&of_machines).cloned().collect()
}
