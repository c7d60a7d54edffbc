//! Journal time, which runs with the monotonic clock and stands still during a turn.

use std::cell::Cell;
use std::time::Duration;

use herdbook_journal::Head;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::{Span, Time};

/// The wall clock has stepped when it is this many milliseconds off its course.
const STEP: i64 = 1000;

pub struct Clock {
    origin: (Instant, Time),
    wall_clock: Box<dyn Fn() -> i64>,
    now: Cell<Time>,
    wall: Cell<i64>,
    /// Wall time less journal time, as last put on record.
    offset: Cell<i64>,
}

impl Clock {
    /// Goes on from the last record, by the wall time that has passed since.
    pub fn resume(head: &Head, wall_clock: Box<dyn Fn() -> i64>) -> Clock {
        let wall = wall_clock();
        let now = Time::resumed(head, wall);
        let offset = Cell::new(wall.saturating_sub(now.0));
        Clock { origin: (Instant::now(), now), wall_clock, now: Cell::new(now), wall: Cell::new(wall), offset }
    }

    /// Starts a turn. Returns by how much the wall clock has stepped, if it has.
    pub fn tick(&self) -> Option<i64> {
        self.now.set(self.running());
        self.wall.set((self.wall_clock)());
        let offset = self.wall().saturating_sub(self.now().0);
        let step = offset.saturating_sub(self.offset.get());
        (step.saturating_abs() >= STEP).then(|| {
            self.offset.set(offset);
            step
        })
    }

    /// The time of this turn.
    pub fn now(&self) -> Time {
        self.now.get()
    }

    pub fn wall(&self) -> i64 {
        self.wall.get()
    }

    /// The time between turns.
    pub fn running(&self) -> Time {
        self.origin.1 + Span::from(self.origin.0.elapsed())
    }

    /// Converts journal time to milliseconds since the Unix epoch.
    pub fn to_wall_time(&self, time: Time) -> i64 {
        time.0.saturating_add(self.offset.get())
    }

    pub fn show(&self, time: Time) -> String {
        let wall = Timestamp::from_millisecond(self.to_wall_time(time)).unwrap_or(Timestamp::MAX);
        format!("{wall:.0}")
    }

    /// Never ends without a deadline.
    pub async fn sleep_until(&self, deadline: Option<Time>) {
        match deadline.and_then(|due| self.origin.0.checked_add(Duration::from(due - self.origin.1))) {
            Some(instant) => tokio::time::sleep_until(instant).await,
            None => std::future::pending().await,
        }
    }
}
