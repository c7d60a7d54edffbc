//! Times as people type and read them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use herdbook_journal::{Millis, Seq};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Span;

/// A time of day up to this far ahead still means today, as in `--until 10:05` typed at 10:04.
const SOON: SignedDuration = SignedDuration::from_hours(1);

/// A time, an age or a record number.
#[derive(Clone, Debug, PartialEq)]
pub enum When {
    Record(Seq),
    Instant(Timestamp),
    /// In the caller's time zone, like the next.
    Civil(civil::DateTime),
    TimeOfDay(civil::Time),
    Age(Span),
}

impl When {
    /// The time that it means at `now`, for a history that begins at `start`. A record number has none.
    pub(super) fn time(&self, now: Timestamp, start: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            When::Record(_) => None,
            When::Instant(time) => Some(*time),
            When::Civil(time) => zone.to_timestamp(*time).ok(),
            When::Age(age) => Some(timestamp(now.as_millisecond().saturating_sub(age.as_millis()).max(0))),
            When::TimeOfDay(time) => {
                let on = |date: civil::Date| zone.to_timestamp(date.to_datetime(*time)).ok();
                let date = zone.to_datetime(now).date();
                let (today, yesterday) = (on(date)?, on(date.yesterday().ok()?)?);
                let begun_today = zone.to_datetime(start).date() == date;
                Some(if today.duration_since(now) > SOON && !begun_today { yesterday } else { today })
            }
        }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "{0:?} is not a time; write it like 10:05, \"2027-01-02 10:05\" or 2027-01-02T10:05:00Z, \
     as an age like 90m or 2d, or as a record like @1234"
)]
pub struct BadTime(String);

impl FromStr for When {
    type Err = BadTime;

    fn from_str(typed: &str) -> Result<When, BadTime> {
        let text = typed.trim();
        let record = || text.strip_prefix('@')?.parse().ok().map(When::Record);
        let instant = || text.replace(" UTC", "Z").parse().ok().map(When::Instant);
        // jiff also reads `1005` as a time and `20270102` as a date, which may have been meant as records.
        // It would ignore a zone in brackets.
        let is_dated = text.get(4..5) == Some("-") && !text.contains('[');
        let dated = || text.parse().ok().filter(|_| is_dated).map(When::Civil);
        let of_day = || {
            let (hour, rest) = text.split_once(':').filter(|_| !text.contains(['+', '-', '[']))?;
            format!("{hour:0>2}:{rest}").parse().ok().map(When::TimeOfDay)
        };
        let age = || {
            let age = text.trim_start_matches('-').trim_end_matches(" ago");
            // humantime would read a mistyped `5M` as five months.
            let age = humantime::parse_duration(age).ok().filter(|_| !age.contains('M'));
            age.or((text == "now").then_some(Duration::ZERO)).map(|age| When::Age(age.into()))
        };
        let when = record().or_else(instant).or_else(dated).or_else(of_day).or_else(age);
        when.ok_or_else(|| BadTime(typed.to_owned()))
    }
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            When::Record(seq) => write!(f, "@{seq}"),
            When::Instant(time) => time.fmt(f),
            When::Civil(time) => time.fmt(f),
            When::TimeOfDay(time) => time.fmt(f),
            When::Age(age) => age.fmt(f),
        }
    }
}

impl Serialize for When {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for When {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<When, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// A record's wall time. One beyond the calendar is shown as its nearer end.
pub fn timestamp(wall: Millis) -> Timestamp {
    Timestamp::from_millisecond(wall).unwrap_or(if wall < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// The time of day, with the date unless that is the date of `near`, and with the zone if its offset differs.
pub fn show_time(time: Timestamp, near: Timestamp, zone: &TimeZone) -> String {
    let (time, near) = (time.to_zoned(zone.clone()), near.to_zoned(zone.clone()));
    let date = if time.date() == near.date() { "" } else { "%Y-%m-%d " };
    let offset = if time.offset() == near.offset() { "" } else { " %Z" };
    time.strftime(&format!("{date}%H:%M:%S{offset}")).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meant(text: &str, now: &str, start: &str) -> String {
        let when: When = text.parse().unwrap();
        assert_eq!(when.to_string().parse(), Ok(when.clone()), "it must survive the way to a server");
        let zone = TimeZone::fixed(jiff::tz::offset(1));
        when.time(now.parse().unwrap(), start.parse().unwrap(), &zone).unwrap().to_string()
    }

    #[test]
    fn reads_times_as_people_type_them() {
        for (text, expected) in [
            ("2027-01-02T10:05:00Z", "2027-01-02T10:05:00Z"),
            ("2027-01-02 10:05:00 UTC", "2027-01-02T10:05:00Z"),
            ("2027-01-02T10:05:00.5-05:00", "2027-01-02T15:05:00.5Z"),
            ("2027-01-02 10:05", "2027-01-02T09:05:00Z"),
            ("2027-01-02", "2027-01-01T23:00:00Z"),
            ("10:05", "2027-01-02T09:05:00Z"),
            ("9:05:30", "2027-01-02T08:05:30Z"),
            ("13:30", "2027-01-02T12:30:00Z"),
            ("23:50", "2027-01-01T22:50:00Z"),
            ("90m", "2027-01-02T10:30:00Z"),
            ("2d", "2026-12-31T12:00:00Z"),
            ("1h ago", "2027-01-02T11:00:00Z"),
            ("now", "2027-01-02T12:00:00Z"),
        ] {
            assert_eq!(meant(text, "2027-01-02T12:00:00Z", "2026-12-01T00:00:00Z"), expected, "{text}");
        }
        assert_eq!(meant("23:50", "2027-01-02T12:00:00Z", "2027-01-02T08:00:00Z"), "2027-01-02T22:50:00Z");
        assert_eq!("@1234".parse(), Ok(When::Record(1234)));
    }

    #[test]
    fn refuses_what_could_mean_several_things() {
        for text in [
            "",
            "1234",
            "20270102",
            "5M",
            "@",
            "@-1",
            "25:00",
            "10:05+02:00",
            "2027-02-30",
            "2027-01-02T10:05[Asia/Tokyo]",
            "soon",
        ] {
            assert_eq!(text.parse::<When>(), Err(BadTime(text.to_owned())));
        }
    }

    #[test]
    fn shows_the_date_only_where_it_differs() {
        let (near, zone) = ("2027-01-02T12:00:00Z".parse().unwrap(), TimeZone::fixed(jiff::tz::offset(1)));
        assert_eq!(show_time("2027-01-01T23:00:00Z".parse().unwrap(), near, &zone), "00:00:00");
        assert_eq!(show_time("2027-01-01T22:59:59Z".parse().unwrap(), near, &zone), "2027-01-01 23:59:59");
    }
}
