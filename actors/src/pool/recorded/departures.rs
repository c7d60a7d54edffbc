//! Why another controller deleted a machine, and what herdbook would have done.

use super::state::{Followed, Pending, Tracked};
use super::{Explanation, MEMORY, PASSED_DOWN, Recorded, SETTLING, because};
use crate::machine::Symptom;
use crate::pool::rules::opinion;
use crate::pool::{Grounds, Member, Pool, PoolDecision, Remove};
use crate::recorded::{Account, Api, Basis, How, Life, Order, Statement, Tier};
use crate::{Name, Phase, RemovalReason, Time, Verdict};

/// How many of the machines passed over a record names.
const NAMED: usize = 5;

type Reasoning = Option<Explanation<RemovalReason>>;

/// A delete that awaits its reason.
struct Case<'a> {
    pool: &'a Pool,
    recorded: &'a Recorded,
    member: &'a Member,
    followed: &'a Followed,
    departure: &'a Pending,
}

pub fn next(pool: &Pool, recorded: &Recorded, now: Time) -> Option<Verdict<PoolDecision>> {
    recorded.departures.iter().find_map(|departure| {
        let (member, followed) = (pool.members.get(&departure.machine)?, recorded.machines.get(&departure.machine)?);
        let case = Case { pool, recorded, member, followed, departure };
        Some(case.verdict(case.explain(now >= departure.seen.at + SETTLING)?))
    })
}

impl Case<'_> {
    fn explain(&self, last_call: bool) -> Reasoning {
        if let Some(stated) = self.stated(|statement| statement.decisive) {
            return Some(stated);
        }
        if self.departure.how != How::Watched {
            return because(RemovalReason::Unknown, Basis::InGap, []);
        }
        let found = self.with_its_pool().or_else(|| self.by_count(last_call));
        if found.is_some() || !last_call {
            return found;
        }
        (self.stated(|_| true))
            .or_else(|| self.by_loss())
            .or_else(|| self.by_imbalance())
            .or_else(|| because(RemovalReason::Unknown, Basis::Nothing, []))
    }

    fn stated(&self, counts: impl Fn(&Statement) -> bool) -> Reasoning {
        // An Event cannot be withdrawn, so it holds only for what follows soon.
        let announced = self.followed.announced.iter().filter(|(_, stamp)| self.departure.seen.at - stamp.at <= MEMORY);
        let announced = announced.map(|(statement, stamp)| (statement, stamp.seq));
        let on_object = self.followed.stated.iter().map(|(statement, record)| (statement, *record));
        let (statement, record) = on_object.chain(announced).find(|(statement, _)| counts(statement))?;
        let basis = Basis::Stated { text: statement.text.clone(), inferred: statement.inferred };
        because(statement.reason, basis, [record])
    }

    fn with_its_pool(&self) -> Reasoning {
        // A deployment can be deleted alone, and leave its sets running.
        let orphans = self.recorded.groups.values().any(|tracked| tracked.group.life == Life::Present);
        let deleted = |Tracked { group, .. }: &&Tracked| {
            !group.owned && (group.life == Life::Deleting || (group.life == Life::Gone && !orphans))
        };
        let tracked = self.recorded.groups.values().find(deleted)?;
        because(RemovalReason::PoolDeleted, Basis::GroupDeleted(tracked.group.key()), [tracked.record])
    }

    /// The last fall of a group's count, if it has left a machine too many.
    fn fall<'a>(&self, tracked: &'a Tracked) -> Option<&'a (crate::Stamp, crate::recorded::Step)> {
        let fall @ (fell, step) = tracked.fell.as_ref()?;
        let age = self.departure.seen.at - fell.at;
        // The count may have been put back before the delete that it caused was heard of.
        let wants = if age <= SETTLING { step.to } else { tracked.count.value };
        (age <= MEMORY && self.recorded.staying_in(tracked) > wants as usize).then_some(fall)
    }

    fn by_count(&self, last_call: bool) -> Reasoning {
        let recorded = self.recorded;
        let scale_down =
            if self.followed.facts.mark.is_some() { RemovalReason::Marked } else { RemovalReason::ScaleDown };
        let own = recorded.group_of(&self.followed.facts.set)?;
        let lowered = recorded.heads().find_map(|head| self.fall(head));
        let newer = recorded.newest_set().filter(|set| own.group.tier == Tier::Set && set.group.id != own.group.id);
        let Some((fell, step)) = self.fall(own) else {
            let (stamp, step) = lowered.filter(|_| last_call && newer.is_none())?;
            return because(scale_down, Basis::Count(step.clone()), [stamp.seq]);
        };
        let passed_down = |stamp: &crate::Stamp| {
            newer.is_none_or(|newer| stamp.seq > newer.first_record && fell.at - stamp.at <= PASSED_DOWN)
        };
        match (lowered.filter(|(stamp, _)| passed_down(stamp)), newer) {
            (Some((stamp, step)), _) => because(scale_down, Basis::Count(step.clone()), [stamp.seq, fell.seq]),
            (None, Some(newer)) => because(RemovalReason::Rollout, recorded.rollout(), [newer.first_record, fell.seq]),
            // The fall of the count above it may be on its way.
            (None, None) if own.group.owned && recorded.heads().next().is_some() && !last_call => None,
            (None, None) => because(scale_down, Basis::Count(step.clone()), [fell.seq]),
        }
    }

    fn by_loss(&self) -> Reasoning {
        let sick = self.member.standing.sick.as_ref()?;
        let reason = match sick.symptom {
            Symptom::VmGone => RemovalReason::Vanished,
            Symptom::NodeDeleted if self.recorded.controller == Api::Gardener && !self.was_ready() => {
                RemovalReason::Unhealthy
            }
            _ => return None,
        };
        because(reason, Basis::Lost(sick.symptom.clone()), [])
    }

    fn by_imbalance(&self) -> Reasoning {
        let own = self.recorded.group_of(&self.followed.facts.set)?;
        let (has, wants) = (self.recorded.staying_in(own), own.group.replicas?);
        match has > wants as usize {
            true if self.followed.facts.outdated => because(RemovalReason::Rollout, self.recorded.rollout(), []),
            true => because(RemovalReason::Surplus, Basis::Imbalance { has, wants }, [own.count.record]),
            false => None,
        }
    }

    /// The delete of its Node can be heard of just before its own.
    fn was_ready(&self) -> bool {
        let sick = self.member.standing.sick.as_ref();
        let overtaken = |at| self.departure.seen.at - at < crate::Span::seconds(1);
        self.member.is_ready()
            || sick.is_some_and(|sick| sick.symptom == Symptom::NodeDeleted && overtaken(sick.since.at))
    }

    fn verdict(&self, Explanation { reason, basis, causes }: Explanation<RemovalReason>) -> Verdict<PoolDecision> {
        use RemovalReason::*;
        let Case { pool, recorded, member, followed, departure } = *self;
        let own = recorded.group_of(&followed.facts.set).or(recorded.groups.values().next());
        let chosen = matches!(reason, ScaleDown | Marked | Surplus | Rollout);
        let (passed_over, others) = if chosen { self.passed_over(reason == Rollout) } else { Default::default() };
        let account = Account {
            controller: recorded.controller,
            basis,
            phase: if self.was_ready() { Phase::Ready } else { member.phase() },
            mark: followed.facts.mark.clone(),
            order: chosen.then(|| own.map_or(Order::Unknown, |own| own.group.order)),
            passed_over,
            others,
            opinion: match reason {
                ScaleDown | Marked | Surplus => opinion::victim(pool),
                Unhealthy | Stopped | NeverJoined => Some(opinion::repair(pool, member, departure.seen.at)),
                _ => None,
            },
        };
        let faults = member.standing.sick.iter().filter(|_| !self.was_ready()).map(|sick| sick.record);
        let causes = causes.into_iter().chain(faults).chain(member.standing.marked);
        let (machine, grounds) = (departure.machine.clone(), Grounds::Recorded(Box::new(account)));
        let remove =
            Remove { machine, reason, grounds, counts: pool.counts(), drain_deferred: false, requested_by: None };
        Verdict::new(PoolDecision::Remove(Box::new(remove)), causes)
    }

    /// A rollout chooses only among the machines of the old set.
    fn passed_over(&self, same_set: bool) -> (Vec<(Name, Phase)>, usize) {
        let set = &self.followed.facts.set;
        let stays = |other: &&Member| self.recorded.stays(other) && (!same_set || other.identity.template == *set);
        let healthy =
            self.pool.members.values().filter(|other| other.leaving.is_none() && other.standing.sick.is_none());
        let named = self.pool.sick_members().chain(healthy).filter(stays).take(NAMED);
        let named: Vec<_> = named.map(|other| (other.identity.name.clone(), other.phase())).collect();
        let all = if same_set { self.recorded.staying.get(set).copied().unwrap_or(0) } else { self.pool.index.staying };
        let others = all.saturating_sub(named.len() + self.recorded.departures.len());
        (named, others)
    }
}
