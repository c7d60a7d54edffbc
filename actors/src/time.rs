//! Journal time and lengths of time, both in whole milliseconds.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A moment in journal time, which never decreases and alone drives deadlines.
///
/// It counts from the Unix epoch but ignores steps of the wall clock. To show one to people, add the difference
/// between `wall` and `at` of the record that holds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    /// Journal time goes on from the last record by the wall time that has passed since, and never backwards.
    pub fn resumed(last: &herdbook_journal::Head, wall: i64) -> Time {
        if last.seq == 0 { Time(wall) } else { Time(last.at) + (Time(wall) - Time(last.wall)) }
    }
}

/// A length of time that is never negative, written as in Kubernetes (`30s`, `1h30m`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(i64);

impl Span {
    pub const ZERO: Span = Span(0);

    pub const fn millis(millis: u64) -> Span {
        Span(if millis > i64::MAX as u64 { i64::MAX } else { millis as i64 })
    }

    pub const fn seconds(seconds: u64) -> Span {
        Span::millis(seconds.saturating_mul(1000))
    }

    pub const fn minutes(minutes: u64) -> Span {
        Span::seconds(minutes.saturating_mul(60))
    }

    pub const fn as_millis(self) -> i64 {
        self.0
    }

    #[must_use]
    pub const fn rounded_up_to_seconds(self) -> Span {
        Span::seconds(self.0.unsigned_abs().div_ceil(1000))
    }

    /// The back-off of the given round: `self` in round 0, doubling up to `most`.
    #[must_use]
    pub fn doubled(self, round: u32, most: Span) -> Span {
        Span(self.0.saturating_mul(1 << round.min(32))).min(most)
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Duration {
        Duration::from_millis(span.0.unsigned_abs())
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Span {
        Span(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX))
    }
}

impl Add<Span> for Time {
    type Output = Time;

    fn add(self, span: Span) -> Time {
        Time(self.0.saturating_add(span.0))
    }
}

/// The time from `earlier` to `self`; zero if it is not earlier.
impl Sub for Time {
    type Output = Span;

    fn sub(self, earlier: Time) -> Span {
        Span(self.0.saturating_sub(earlier.0).max(0))
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a duration; write it like 30s, 5m or 1h30m")]
pub struct BadDuration(String);

impl FromStr for Span {
    type Err = BadDuration;

    fn from_str(text: &str) -> Result<Span, BadDuration> {
        // humantime also knows days and months, and would read a mistyped `5M` as five months.
        let kubernetes_units = text.chars().all(|c| c.is_ascii_digit() || ".hmsun".contains(c));
        let parsed = humantime::parse_duration(text).ok().filter(|_| kubernetes_units);
        parsed.map(Span::from).ok_or_else(|| BadDuration(text.to_owned()))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0s");
        }
        let mut rest = self.0;
        for (unit, size) in [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
            if rest >= size {
                write!(f, "{}{unit}", rest / size)?;
                rest %= size;
            }
        }
        Ok(())
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Span {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 32,
            "x-kubernetes-validations": [{
                "rule": r"self.matches('^(0|([0-9]{1,7}([.][0-9]{1,3})?(h|m|s|ms))+)$')",
                "message": "must be a duration like 30s, 5m or 1h30m",
            }],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_durations_as_kubernetes_writes_them() {
        for (text, millis) in [("0", 0), ("30s", 30_000), ("1.5h30m", 7_200_000), ("5m10s400ms", 310_400)] {
            assert_eq!(text.parse(), Ok(Span::millis(millis)), "{text}");
        }
        for text in ["", "5", "-5m", "5M", "1d", "5 m", "five"] {
            assert_eq!(text.parse::<Span>(), Err(BadDuration(text.to_owned())));
        }
    }

    #[test]
    fn writes_what_it_reads() {
        for text in ["0s", "5m", "1h30m", "26h1s5ms"] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_back_off_doubles_up_to_its_limit() {
        let rounds = [0, 1, 5, 6, u32::MAX].map(|round| Span::seconds(5).doubled(round, Span::minutes(5)));
        assert_eq!(rounds, [5, 10, 160, 300, 300].map(Span::seconds));
    }
}
