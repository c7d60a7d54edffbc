//! The rules of a pool that another controller runs. They are pure, and explain instead of ordering.

mod arrivals;
mod departures;
mod findings;
mod state;
mod suspects;

use herdbook_journal::Seq;

pub use state::{Followed, Recorded};

use super::{Pool, PoolDecision};
use crate::recorded::Basis;
use crate::{Span, Time, Verdict};

/// Each kind has its own watch, so a cause can arrive after its effect. This is how long it is waited for.
const SETTLING: Span = Span::seconds(3);
/// A count that changed longer ago than this explains nothing.
const MEMORY: Span = Span::minutes(10);
/// Within this, a change of a set's count is taken to follow from the one above it, even during a rollout.
const PASSED_DOWN: Span = Span::seconds(10);

/// A reason, what it rests on, and the records that show that.
struct Explanation<R> {
    reason: R,
    basis: Basis,
    causes: Vec<Seq>,
}

fn because<R>(reason: R, basis: Basis, causes: impl IntoIterator<Item = Seq>) -> Option<Explanation<R>> {
    Some(Explanation { reason, basis, causes: causes.into_iter().collect() })
}

pub(super) fn decide(pool: &Pool, recorded: &Recorded, now: Time) -> Option<Verdict<PoolDecision>> {
    departures::next(pool, recorded, now)
        .or_else(|| arrivals::next(pool, recorded, now))
        .or_else(|| findings::next(pool, recorded, now))
}

pub(super) fn deadline(pool: &Pool, recorded: &Recorded, now: Time) -> Option<Time> {
    let arrivals = recorded.arrivals.iter().map(|arrival| arrivals::due(recorded, arrival));
    let departures = recorded.departures.iter().map(|departure| departure.seen.at + SETTLING);
    arrivals.chain(departures).chain(findings::deadlines(pool, recorded, now)).filter(|due| *due > now).min()
}
