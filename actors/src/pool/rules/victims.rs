//! The order of R3, in which scale-downs and rollouts take machines.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::mem::discriminant;

use crate::pool::index::{HealthRank, Rank, Zone};
use crate::pool::{Choice, Member, PassedOver, Pool, VictimTest};
use crate::{Name, Time, VictimOrder};

/// How many of the machines passed over a record names.
const NAMED: usize = 5;

#[derive(Clone, Copy)]
pub enum Among<'a> {
    All,
    /// Marked machines are left to R4, whose budget is never tighter.
    OldUnmarked {
        /// The zones whose ready machine is no candidate (D7).
        protected_zones: &'a [&'a Name],
    },
}

struct Candidate<'a> {
    rank: &'a Rank,
    zone_size: usize,
}

impl Candidate<'_> {
    fn key(&self) -> impl Ord {
        let Rank { unmarked, health, new, has_protected_pod, age, name } = self.rank;
        (*unmarked, *health, *new, Reverse(self.zone_size), *has_protected_pod, *age, name)
    }

    /// The first test by which it goes before `other`.
    fn beats(&self, other: &Candidate, order: VictimOrder) -> VictimTest {
        let (mine, theirs) = (self.rank, other.rank);
        let alike = discriminant(&mine.health) == discriminant(&theirs.health);
        match mine.health {
            _ if mine.unmarked != theirs.unmarked => VictimTest::Marked,
            HealthRank::Unhealthy { .. } if !alike => VictimTest::Unhealthy,
            HealthRank::Unhealthy { .. } if mine.health != theirs.health => VictimTest::UnhealthyLonger,
            HealthRank::NotJoined { .. } if !alike => VictimTest::NotJoined,
            HealthRank::NotJoined { .. } => VictimTest::NotJoinedNewer,
            HealthRank::Cordoned if !alike => VictimTest::Cordoned,
            _ if mine.new != theirs.new => VictimTest::Old,
            _ if self.zone_size != other.zone_size => VictimTest::FullerZone,
            _ if mine.has_protected_pod != theirs.has_protected_pod => VictimTest::NoProtectedPod,
            _ if order == VictimOrder::Oldest => VictimTest::Oldest,
            _ => VictimTest::Newest,
        }
    }
}

/// The first `each` candidates of every zone, old and new.
fn leaders<'a>(pool: &'a Pool, among: Among, each: usize) -> impl Iterator<Item = Candidate<'a>> {
    let (unmarked, protected_zones) = match among {
        Among::All => (false, &[][..]),
        Among::OldUnmarked { protected_zones } => (true, protected_zones),
    };
    let health = HealthRank::Unhealthy { since: Time(i64::MIN) };
    let from = Rank { unmarked, health, new: false, has_protected_pod: false, age: i128::MIN, name: Name::default() };
    pool.index.by_zone.iter().flat_map(move |(name, zone)| {
        let (from, is_protected) = (from.clone(), protected_zones.contains(&name));
        sets(zone, among)
            .flat_map(move |set| set.range(from.clone()..).take(each))
            .filter(move |rank| !is_protected || rank.health < HealthRank::Cordoned)
            .map(|rank| Candidate { rank, zone_size: zone.staying })
    })
}

fn sets<'a>(zone: &'a Zone, among: Among) -> impl Iterator<Item = &'a BTreeSet<Rank>> + use<'a> {
    [&zone.old_victims].into_iter().chain(matches!(among, Among::All).then_some(&zone.new_victims))
}

/// See [`Pool::list_next_victims`].
pub fn list_ready(pool: &Pool, count: usize) -> Vec<Name> {
    let mut ranks: Vec<&Rank> = leaders(pool, Among::All, usize::MAX).map(|candidate| candidate.rank).collect();
    ranks.retain(|rank| rank.health >= HealthRank::Cordoned);
    ranks.sort_unstable_by_key(|rank| (rank.unmarked, rank.health, rank.new, rank.age));
    ranks.into_iter().take(count).map(|rank| rank.name.clone()).collect()
}

pub fn first<'a>(pool: &'a Pool, among: Among) -> Option<&'a Member> {
    let first = leaders(pool, among, 1).min_by(|a, b| a.key().cmp(&b.key()))?;
    pool.members.get(&first.rank.name)
}

/// Why [`first`] comes first.
pub fn choice(pool: &Pool, among: Among) -> Option<Choice> {
    let mut ranking: Vec<Candidate> = leaders(pool, among, NAMED + 1).collect();
    ranking.sort_unstable_by(|a, b| a.key().cmp(&b.key()));
    let (victim, rest) = ranking.split_first()?;
    let phase = |candidate: &Candidate| pool.members.get(&candidate.rank.name).map(Member::phase);
    let passed_over = rest.iter().take(NAMED).map(|other| {
        let test = victim.beats(other, pool.spec.victim_order);
        Some(PassedOver { machine: other.rank.name.clone(), phase: phase(other)?, test })
    });
    let passed_over: Vec<PassedOver> = passed_over.collect::<Option<_>>()?;
    let candidates: usize = pool.index.by_zone.values().flat_map(|zone| sets(zone, among)).map(BTreeSet::len).sum();
    Some(Choice {
        test: passed_over.first().map(|next| next.test),
        phase: phase(victim)?,
        others: candidates - 1 - passed_over.len(),
        passed_over,
    })
}
