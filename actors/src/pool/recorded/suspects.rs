//! The suspicions about single machines, kept as they change so that no decision has to walk the pool.

use std::collections::{BTreeMap, BTreeSet};

use super::Recorded;
use super::findings::{Suspicion, of_member};
use crate::pool::Pool;
use crate::recorded::Problem;
use crate::{Name, Time};

/// All by [`Problem::key`].
#[derive(Clone, Debug, Default)]
pub struct Suspects {
    all: BTreeMap<String, Suspicion>,
    /// Those that were not due at the last record.
    waiting: BTreeSet<(Option<Time>, String)>,
    /// Those that were, and are not findings yet.
    ripe: BTreeSet<String>,
    /// Findings of which no suspicion is left.
    pub cleared: BTreeSet<String>,
}

impl Suspects {
    fn file(&mut self, key: String, suspicion: Option<Suspicion>, is_finding: bool) {
        if let Some(old) = self.all.remove(&key) {
            self.waiting.remove(&(old.due, key.clone()));
            self.ripe.remove(&key);
        }
        self.cleared.remove(&key);
        if let Some(suspicion) = suspicion {
            self.waiting.insert((suspicion.due, key.clone()));
            self.all.insert(key, suspicion);
        } else if is_finding {
            self.cleared.insert(key);
        }
    }

    /// When the next one is due.
    pub fn deadline(&self, now: Time) -> Option<Time> {
        self.waiting.iter().find_map(|(due, _)| due.filter(|due| *due > now))
    }
}

impl Recorded {
    /// The first by its key that is due, and no finding yet.
    pub(super) fn ripe_suspicion(&self, now: Time) -> Option<&Suspicion> {
        let Suspects { all, waiting, ripe, .. } = &self.suspects;
        let since_then = waiting.iter().take_while(|(due, _)| *due <= Some(now)).map(|(_, key)| key);
        all.get(since_then.filter(|key| !self.findings.contains_key(*key)).chain(ripe.first()).min()?)
    }

    pub(super) fn ripen(&mut self, now: Time) {
        let Suspects { waiting, ripe, .. } = &mut self.suspects;
        while waiting.first().is_some_and(|(due, _)| *due <= Some(now)) {
            ripe.extend(waiting.pop_first().map(|(_, key)| key).filter(|key| !self.findings.contains_key(key)));
        }
    }
}

impl Pool {
    /// Call it after each record about the machine.
    pub(super) fn suspect(&mut self, machine: &Name) {
        let Some(recorded) = &self.recorded else { return };
        let suspicions = self.members.get(machine).map(|member| of_member(self, recorded, member)).unwrap_or_default();
        let Some(recorded) = &mut self.recorded else { return };
        for (kind, suspicion) in ["MarkIgnored", "Unrepaired"].into_iter().zip(suspicions) {
            let key = Problem::key_of(kind, machine);
            let is_finding = recorded.findings.contains_key(&key);
            recorded.suspects.file(key, suspicion, is_finding);
        }
    }

    pub(in crate::pool) fn suspect_all(&mut self) {
        let Some(recorded) = &mut self.recorded else { return };
        recorded.suspects = Suspects::default();
        let found = recorded.findings.values().filter_map(|(_, finding)| finding.problem.machine());
        for machine in self.members.keys().chain(found).cloned().collect::<Vec<_>>() {
            self.suspect(&machine);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::machine::{End, Fate, Sick, Standing, Symptom};
    use crate::pool::bench::Bench;
    use crate::pool::{PoolDecision, PoolObservation};
    use crate::recorded::{Allowance, Api, Facts, How, Life, Sighting};
    use crate::{Annotation, Edit, Span, Stream};

    impl Bench {
        fn recording() -> Bench {
            let mut bench = Bench::blank();
            bench.set_grace(30);
            bench.hear(PoolObservation::Sight(None));
            bench
        }

        fn set_grace(&mut self, seconds: u64) {
            let grace = Span::seconds(seconds);
            self.hear(PoolObservation::Recorded(Sighting::RunBy { controller: Api::ClusterApi, grace }));
        }

        fn see(&mut self, machine: u64, facts: Facts) {
            let (name, facts) = (machine.to_string().into(), Box::new(facts));
            self.hear(PoolObservation::Recorded(Sighting::Machine { name, facts, how: How::AtFirst }));
        }

        fn stand_joined(&mut self, machine: u64, standing: Standing) {
            let standing = Box::new(Standing { accepted: true, joined: true, ..standing });
            self.hear(PoolObservation::Standing { machine: machine.to_string().into(), standing });
        }

        fn sick(&self) -> Standing {
            let sick = Sick { since: self.stamp(), symptom: Symptom::VmStopped, record: 1 };
            Standing { sick: Some(sick), ..Standing::default() }
        }

        /// Compares what is kept with a walk over the whole pool.
        fn check(&self) {
            let (pool, recorded) = (&self.pool, self.pool.recorded.as_ref().unwrap());
            let marked = pool.index.marked.iter().flat_map(|(_, (_, name))| pool.members.get(name));
            let marked = marked.flat_map(|member| of_member(pool, recorded, member)[0].clone());
            let all = pool.sick_members().flat_map(|member| of_member(pool, recorded, member)[1].clone()).chain(marked);
            let all: BTreeMap<_, _> = all.map(|suspicion| (suspicion.finding.problem.key(), suspicion)).collect();
            assert_eq!(recorded.suspects.all, all);
            assert!(recorded.findings.keys().filter(|key| !all.contains_key(*key)).eq(&recorded.suspects.cleared));
            let new = all.iter().find(|(key, it)| it.due <= Some(self.now) && !recorded.findings.contains_key(*key));
            assert_eq!(recorded.ripe_suspicion(self.now), new.map(|(_, suspicion)| suspicion));
            let later = all.values().flat_map(|suspicion| suspicion.due).filter(|due| *due > self.now);
            assert_eq!(recorded.suspects.deadline(self.now), later.min());
        }
    }

    proptest! {
        #[test]
        fn what_is_kept_is_what_a_walk_finds(steps in prop::collection::vec((0..20, 0..3u64, 0..400u64), 200)) {
            let mut bench = Bench::recording();
            let mark = Annotation { key: "delete".into(), value: String::new(), edit: Edit::default() };
            for (step, machine, seconds) in steps {
                let allowance = Some(Allowance { check: String::new(), timeout: Span::seconds(seconds) });
                let gone = Some((Fate::Gone { node_ready: false }, 1));
                match step {
                    0 => bench.see(machine, Facts { allowance, ..Facts::default() }),
                    1 | 2 => bench.see(machine, Facts { mark: Some(Box::new(mark.clone())), ..Facts::default() }),
                    3 if seconds < 100 => bench.see(machine, Facts { life: Life::Deleting, ..Facts::default() }),
                    4 => bench.stand_joined(machine, Standing { end: Some(End::Gone), ..Standing::default() }),
                    5 => bench.stand_joined(machine, Standing { ready_since: Some(bench.now), ..Standing::default() }),
                    6 | 7 => bench.stand_joined(machine, Standing { marked: Some(1), kept: seconds < 100, ..bench.sick() }),
                    8 => bench.stand_joined(machine, Standing { fate: gone, ..bench.sick() }),
                    9 => bench.set_grace(seconds),
                    10..13 => bench.now = bench.now + Span::seconds(seconds),
                    _ => drop(bench.decide_once()),
                }
                bench.check();
            }
        }
    }

    #[test]
    fn thousands_that_fail_together_each_get_a_finding_and_its_end() {
        const MACHINES: u64 = 10_000;
        let mut bench = Bench::recording();
        for machine in 0..MACHINES {
            bench.see(machine, Facts::default());
            bench.decide_once();
            bench.stand_joined(machine, bench.sick());
        }
        assert_eq!(bench.decide_once(), None);
        bench.now = bench.pool.deadline(bench.now).unwrap();
        let found = std::iter::from_fn(|| bench.decide_once()).filter(|next| matches!(next, PoolDecision::Finding(_)));
        assert_eq!(found.count() as u64, MACHINES);
        (0..MACHINES).for_each(|machine| bench.stand_joined(machine, Standing::default()));
        let over =
            std::iter::from_fn(|| bench.decide_once()).filter(|next| matches!(next, PoolDecision::FindingOver(_)));
        assert_eq!(over.count() as u64, MACHINES);
    }
}
