//! The scenario's clock.

use herdbook_actors::Span;
use serde::Serialize;

/// A moment of a scenario. It counts milliseconds from the start, and is printed as seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "f64")]
pub struct Seconds(pub i64);

impl From<Seconds> for f64 {
    fn from(time: Seconds) -> f64 {
        time.0 as f64 / 1000.0
    }
}

impl From<Span> for Seconds {
    fn from(since_start: Span) -> Seconds {
        Seconds(since_start.as_millis())
    }
}

impl From<Seconds> for Span {
    fn from(time: Seconds) -> Span {
        Span::millis(time.0.max(0).unsigned_abs())
    }
}

impl std::ops::Add<Span> for Seconds {
    type Output = Seconds;

    fn add(self, span: Span) -> Seconds {
        Seconds(self.0.saturating_add(span.as_millis()))
    }
}

impl std::ops::Sub<Span> for Seconds {
    type Output = Seconds;

    fn sub(self, span: Span) -> Seconds {
        Seconds(self.0.saturating_sub(span.as_millis()))
    }
}

impl std::fmt::Display for Seconds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&Span::from(*self).to_string())
    }
}
