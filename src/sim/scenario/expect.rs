//! What a scenario expects, and how an outcome falls short of it.

use std::collections::BTreeMap;
use std::fmt;

use herdbook_actors::{CreateReason, RemovalReason, Span, WaitReason};
use serde::de::value::SeqAccessDeserializer;
use serde::{Deserialize, Deserializer, de};

use crate::sim::{PoolOutcome, Seconds, VmOutcome};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Expect {
    ready: Option<Figure>,
    live: Option<Figure>,
    peak: Option<Figure>,
    created: Option<Figure>,
    create_calls: Option<Figure>,
    removed: Option<BTreeMap<u32, RemovalReason>>,
    zones: BTreeMap<String, Figure>,
    vms: BTreeMap<u32, ExpectVm>,
    at: Vec<ExpectAt>,
    ready_from: Option<ReadyFrom>,
}

/// The outer `Option` is whether the key is given; the inner is null, for never or none.
type Nullable<T> = Option<Option<T>>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ExpectVm {
    #[serde(deserialize_with = "given")]
    created: Nullable<Figure>,
    #[serde(deserialize_with = "given")]
    ready: Nullable<Figure>,
    #[serde(deserialize_with = "given")]
    cordoned: Nullable<Figure>,
    #[serde(deserialize_with = "given")]
    fenced: Nullable<Figure>,
    #[serde(deserialize_with = "given")]
    delete_sent: Nullable<Figure>,
    #[serde(deserialize_with = "given")]
    gone: Nullable<Figure>,
    restarts: Option<Figure>,
    #[serde(deserialize_with = "given")]
    zone: Nullable<String>,
    template: Option<String>,
    #[serde(deserialize_with = "given")]
    reason: Nullable<CreateReason>,
}

fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct ExpectAt {
    time: Span,
    ready: Option<Figure>,
    live: Option<Figure>,
    waiting: Option<WaitReason>,
    condition: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct ReadyFrom {
    time: Span,
    least: usize,
}

/// An exact number, or `[least, most]`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Figure {
    least: f64,
    most: f64,
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.least == self.most { self.least.fmt(f) } else { write!(f, "{} to {}", self.least, self.most) }
    }
}

impl<'de> Deserialize<'de> for Figure {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Figure, D::Error> {
        deserializer.deserialize_any(FigureVisitor)
    }
}

struct FigureVisitor;

impl<'de> de::Visitor<'de> for FigureVisitor {
    type Value = Figure;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, or [least, most]")
    }

    fn visit_u64<E: de::Error>(self, exact: u64) -> Result<Figure, E> {
        self.visit_f64(exact as f64)
    }

    fn visit_f64<E: de::Error>(self, exact: f64) -> Result<Figure, E> {
        Ok(Figure { least: exact, most: exact })
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, bounds: A) -> Result<Figure, A::Error> {
        match Vec::<f64>::deserialize(SeqAccessDeserializer::new(bounds))?[..] {
            [least, most] if least <= most => Ok(Figure { least, most }),
            _ => Err(de::Error::custom("a range is [least, most], with the lower number first")),
        }
    }
}

/// The unmet expectations so far.
#[derive(Default)]
struct Unmet(Vec<String>);

impl Unmet {
    fn add(&mut self, what: &str, wanted: impl fmt::Display, actual: impl fmt::Display) {
        self.0.push(format!("{what}: wanted {wanted}, got {actual}"));
    }

    fn count(&mut self, what: &str, wanted: Option<Figure>, actual: usize) {
        if let Some(wanted) = wanted.filter(|wanted| !(wanted.least..=wanted.most).contains(&(actual as f64))) {
            self.add(what, wanted, actual);
        }
    }

    fn time(&mut self, what: &str, wanted: Nullable<Figure>, actual: Option<Seconds>) {
        match (wanted, actual.map(f64::from)) {
            (None, _) | (Some(None), None) => {}
            (Some(Some(wanted)), Some(actual)) if (wanted.least..=wanted.most).contains(&actual) => {}
            (Some(wanted), actual) => self.add(what, or(wanted, "never"), or(actual, "never")),
        }
    }

    fn value<T: PartialEq + fmt::Display>(&mut self, what: &str, wanted: Nullable<T>, actual: Option<T>) {
        if let Some(wanted) = wanted.filter(|wanted| *wanted != actual) {
            self.add(what, or(wanted, "none"), or(actual, "none"));
        }
    }

    fn among(&mut self, what: &str, wanted: Option<&str>, actual: Vec<&str>) {
        if let Some(wanted) = wanted.filter(|wanted| !actual.contains(wanted)) {
            self.add(what, wanted, if actual.is_empty() { "none".to_owned() } else { actual.join(", ") });
        }
    }
}

fn or(value: Option<impl fmt::Display>, otherwise: &str) -> String {
    value.map_or(otherwise.to_owned(), |value| value.to_string())
}

fn removals(removed: &BTreeMap<u32, RemovalReason>) -> String {
    format!("{{{}}}", removed.iter().map(|(n, reason)| format!("{n}: {reason}")).collect::<Vec<_>>().join(", "))
}

impl Expect {
    pub(super) fn check(&self, until: Span) -> Result<(), String> {
        let mut times = self.at.iter().map(|at| at.time).chain(self.ready_from.as_ref().map(|from| from.time));
        times.find(|time| *time > until).map_or(Ok(()), |late| Err(format!("the time {late} is after `until`")))
    }

    /// One line for each expectation that the pool did not meet.
    pub fn unmet(&self, pool: &PoolOutcome) -> Vec<String> {
        let mut unmet = Unmet::default();
        let end = pool.census_at(Seconds(i64::MAX));
        unmet.count("ready", self.ready, end.ready);
        unmet.count("live", self.live, end.live);
        unmet.count("peak", self.peak, pool.peak());
        unmet.count("created", self.created, pool.vms.len());
        unmet.count("createCalls", self.create_calls, pool.create_calls);
        let removed = pool.vms.iter().filter_map(|vm| Some((vm.n, vm.removed_reason?))).collect();
        if let Some(wanted) = self.removed.as_ref().filter(|wanted| **wanted != removed) {
            unmet.add("removed", removals(wanted), removals(&removed));
        }
        for (zone, wanted) in &self.zones {
            let there = pool.vms.iter().filter(|vm| vm.gone.is_none() && vm.zone.as_deref() == Some(zone));
            unmet.count(&format!("zones.{zone}"), Some(*wanted), there.count());
        }
        for (n, wanted) in &self.vms {
            match n.checked_sub(1).and_then(|index| pool.vms.get(index as usize)) {
                Some(vm) => wanted.compare(vm, &mut unmet),
                None if wanted.created == Some(None) => {}
                None => unmet.add(&format!("vms.{n}"), "a VM", format!("only {} VMs", pool.vms.len())),
            }
        }
        self.at.iter().for_each(|at| at.compare(pool, &mut unmet));
        if let Some(ReadyFrom { time, least }) = self.ready_from {
            let later = pool.history.iter().copied().filter(|census| census.time > time.into());
            if let Some(low) = [pool.census_at(time.into())].into_iter().chain(later).find(|at| at.ready < least) {
                let actual = format!("{} at {}", low.ready, Span::from(low.time).max(time));
                unmet.add(&format!("ready from {time}"), format!("at least {least}"), actual);
            }
        }
        unmet.0
    }
}

impl ExpectVm {
    fn compare(&self, vm: &VmOutcome, unmet: &mut Unmet) {
        let key = |name: &str| format!("vms.{}.{name}", vm.n);
        unmet.time(&key("created"), self.created, Some(vm.created));
        unmet.time(&key("ready"), self.ready, vm.ready);
        unmet.time(&key("cordoned"), self.cordoned, vm.cordoned);
        unmet.time(&key("fenced"), self.fenced, vm.fenced);
        unmet.time(&key("deleteSent"), self.delete_sent, vm.delete_sent);
        unmet.time(&key("gone"), self.gone, vm.gone);
        unmet.count(&key("restarts"), self.restarts, vm.restarts);
        unmet.value(&key("zone"), self.zone.as_ref().map(Option::as_deref), vm.zone.as_deref());
        unmet.value(&key("template"), self.template.as_deref().map(Some), Some(&*vm.template));
        unmet.value(&key("reason"), self.reason, vm.reason);
    }
}

impl ExpectAt {
    fn compare(&self, pool: &PoolOutcome, unmet: &mut Unmet) {
        let key = |name: &str| format!("{name} at {}", self.time);
        let time = self.time.into();
        let census = pool.census_at(time);
        unmet.count(&key("ready"), self.ready, census.ready);
        unmet.count(&key("live"), self.live, census.live);
        let waits = pool.waits.iter().filter(|wait| wait.during.holds(time)).map(|wait| wait.reason.name());
        unmet.among(&key("waiting"), self.waiting.map(WaitReason::name), waits.collect());
        let conditions = pool.conditions.iter().filter(|it| it.during.holds(time)).map(|it| it.kind);
        unmet.among(&key("condition"), self.condition.as_deref(), conditions.collect());
    }
}
