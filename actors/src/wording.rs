//! Waits, symptoms and decisions in an operator's words. Status, Events and every reader show these same sentences.

use std::fmt;

use crate::machine::{Call, Holdup, Symptom};
use crate::pool::{
    Blindness, BrakeCause, CancelCause, Choice, Contest, Expiry, Grounds, Pool, Remove, VictimTest, Wait,
};
use crate::{Name, Obstacle, Remedy, RemovalReason, Restart, Time};

/// Turns a moment of journal time into a time of day for people.
pub type ShowTime<'a> = &'a dyn Fn(Time) -> String;

impl Wait {
    /// What it waits for, and what would end the wait.
    pub fn describe(&self, time: ShowTime) -> String {
        match self {
            Wait::Blind(blindness) => blindness.to_string(),
            Wait::VanishingDoubted { machine } => format!(
                "the VM of {machine} is reported gone, like too many others, but its Node is Ready; \
                 it is replaced once the Node is not"
            ),
            Wait::Paused { reason: Some(reason) } => format!("paused ({reason}); `herdbook resume` ends it"),
            Wait::Paused { reason: None } => "paused by spec.paused; setting it to false ends it".to_owned(),
            Wait::Foreign { installation } => format!(
                "Nodes name this pool under another installation, so nothing is created; \
                 run with --installation {installation} and a new journal to take them over, or delete those Nodes"
            ),
            Wait::NodeHeld { node, owner } => format!(
                "Node {node} matches spec.adopt but still belongs to {owner}, so nothing is created; \
                 remove that owner's marks from it, or narrow the selector"
            ),
            Wait::Brake { cause, all_stopped: true, .. } => format!(
                "the brake is on, as {cause}; their VMs are stopped, and are not replaced while it is on: \
                 start the VMs, or replace them with `herdbook remove`"
            ),
            Wait::RepeatedFailures { zone, until } => format!(
                "replacements{} fail soon after they join; the next try is at {}, or when the template changes",
                in_zone(zone),
                time(*until)
            ),
            Wait::ProviderIdMismatch { machine, mismatch } => format!(
                "the VM of {machine} has the provider ID {}, but the Ready Node of its name has {}; the VM is not \
                 deleted: correct the kubelet's provider ID, and delete the Node so that it registers again",
                mismatch.vm_provider_id, mismatch.node_provider_id
            ),
            Wait::Replacement { machine } => format!(
                "{machine} is marked, and is drained once its replacement has joined; \
                 replacement.maxSurge: 0 would drain it at once"
            ),
            Wait::ZoneBudget { zone } => {
                format!("the rollout keeps the last ready machine of zone {zone} until a new one there is ready")
            }
            Wait::Brake { cause, until, .. } => format!(
                "the brake is on, as {cause}; repairs resume when enough recover, or one at a time from {}",
                time(*until)
            ),
            Wait::Contested(contest) => {
                format!("{contest}; ready machines stay until {}, or until the count is raised", time(contest.until))
            }
            Wait::Drain { machine, obstacle } => format!("draining {machine}: {obstacle}"),
            Wait::Refused { zone, message, until } => {
                format!(
                    "the provider refused a create{}: {message}; the next try is at {}",
                    in_zone(zone),
                    time(*until)
                )
            }
            Wait::NeverJoined { zone, until } => format!(
                "a machine{} never joined; the next try is at {}, or when the template changes",
                in_zone(zone),
                time(*until)
            ),
            Wait::RetryAfter { until } => format!("the provider asks for no calls until {}", time(*until)),
            Wait::Failing { machine, call: Call::Delete, message } => format!(
                "deleting the VM of {machine} fails and is retried: {message}; \
                 if it can never be deleted, the annotation herdbook.io/abandon frees its slot"
            ),
            Wait::Failing { machine, call, message } => format!("{call} of {machine} fails and is retried: {message}"),
            Wait::AddressesFull { network } => {
                format!("every address of the network {network} is in use; widen its range, or let a machine go")
            }
            Wait::Ceiling { ceiling, surge_would_help } => format!(
                "the pool is at its ceiling of {ceiling}; the next machine starts when one is gone{}",
                if *surge_would_help { "; a higher replacement.maxSurge would make room" } else { "" }
            ),
            Wait::MarkBudget { machine, floor } => format!(
                "{machine} is marked, and goes once {floor} ready machines would remain; \
                 a higher rollout.maxUnavailable would let it go sooner"
            ),
            Wait::MarkGrace { until } => {
                format!("a marked machine is replaced at {}, unless a lower count comes first", time(*until))
            }
            Wait::RolloutBudget { floor } => {
                format!("the rollout keeps {floor} machines ready; the next old one goes when a new one is ready")
            }
            Wait::DropGrace { until } => {
                format!("the count has just dropped; a victim is chosen at {}, unless a mark names one", time(*until))
            }
            Wait::Unhealthy { machine, symptom, since, due } => {
                let end = match due {
                    Some(due) => format!("its timeout runs out at {}, unless it recovers", time(*due)),
                    None => "health.remedy is None, so it stays until it recovers or is marked".to_owned(),
                };
                format!("{machine} is unhealthy since {}: {symptom}; {end}", time(*since))
            }
            Wait::Joining { due } => format!("a new machine has no Ready Node yet; it is given up at {}", time(*due)),
            Wait::Kept { machine } => {
                format!("{machine} is kept; removing the annotation herdbook.io/keep releases it")
            }
        }
    }
}

impl Pool {
    /// [`Wait::describe`] as this pool stands: a timeout that decides nothing for now names no deadline.
    pub(crate) fn describe(&self, wait: &Wait, time: ShowTime) -> String {
        match (wait, self.remedy_held(wait)) {
            (Wait::Unhealthy { machine, symptom, since, .. }, Some(hold)) => {
                format!("{machine} is unhealthy since {}: {symptom}; its remedy waits {hold}", time(*since))
            }
            _ => wait.describe(time),
        }
    }

    /// What stands between an unhealthy machine and its remedy, other than its own timeout.
    pub(crate) fn remedy_held(&self, wait: &Wait) -> Option<&'static str> {
        let Wait::Unhealthy { symptom, due: Some(_), .. } = wait else { return None };
        let powers_on = self.spec.health.remedy == Remedy::RestartFirst && *symptom == Symptom::VmStopped;
        let holds = [
            (self.is_paused(), "until the pool is resumed"),
            (self.blind.is_some(), "until herdbook has a full view"),
            (self.brake.is_some() && !powers_on, "for the brake"),
        ];
        holds.into_iter().find_map(|(holds, words)| holds.then_some(words))
    }
}

fn in_zone(zone: &Option<Name>) -> String {
    zone.as_ref().map(|zone| format!(" in zone {zone}")).unwrap_or_default()
}

/// A field manager, which the API server does not always know.
pub fn writer_name(manager: &Option<String>) -> &str {
    manager.as_deref().unwrap_or("an unknown writer")
}

impl Remove {
    /// Why this machine, and why now.
    pub fn describe(&self) -> String {
        let text = self.describe_grounds();
        if self.drain_deferred { format!("{text}; its drain waits for its replacement") } else { text }
    }

    fn describe_grounds(&self) -> String {
        match (&self.grounds, self.reason) {
            (
                Grounds::Chosen(_) | Grounds::MarkedNotReady | Grounds::MarkedWithinBudget { .. },
                RemovalReason::Evicted,
            ) => "the provider asked its VM to leave its host".to_owned(),
            (_, RemovalReason::Marked) if let Some(writer) = &self.requested_by => format!("requested by {writer}"),
            (Grounds::ReplacementNotNeeded { machine }, _) => {
                format!("it was to replace {machine}, whose removal was cancelled")
            }
            (Grounds::Chosen(choice), _) => choice.to_string(),
            (Grounds::MarkedNotReady, _) => "it was marked and not ready".to_owned(),
            (Grounds::MarkedWithinBudget { floor }, _) => {
                let left = self.counts.ready.saturating_sub(1);
                format!("it was marked, and that left {left} ready of the {floor} required")
            }
            (Grounds::Expired(expiry), _) => expiry.to_string(),
            (Grounds::Provider, RemovalReason::Evicted) => "the provider took its VM back".to_owned(),
            (Grounds::Provider, RemovalReason::NeverJoined) => "the provider failed to make its VM".to_owned(),
            (Grounds::Provider, _) => "its VM was gone".to_owned(),
            (Grounds::Spare { ready: true }, _) => "the scale-up was complete, and it was the newest".to_owned(),
            (Grounds::Spare { ready: false }, _) => "the scale-up was complete, and it was not ready".to_owned(),
            (Grounds::Recorded(account), _) => account.to_string(),
            (Grounds::PoolDeleted, _) => "its pool was deleted with deletionPolicy: Delete".to_owned(),
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.test {
            Some(test) => write!(f, "chosen because {test}"),
            None if self.others > 0 => {
                f.write_str("chosen because each other candidate was its zone's last ready machine")
            }
            None => f.write_str("chosen because it was the only candidate"),
        }
    }
}

impl fmt::Display for VictimTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            VictimTest::Marked => "it was marked",
            VictimTest::Unhealthy => "it was unhealthy",
            VictimTest::UnhealthyLonger => "it had been unhealthy the longest",
            VictimTest::NotJoined => "it had not joined",
            VictimTest::NotJoinedNewer => "it was the newest of those that had not joined",
            VictimTest::Cordoned => "its Node was cordoned",
            VictimTest::NoProtectedPod => "it ran no pod that is protected from eviction",
            VictimTest::Old => "it was made from an old template",
            VictimTest::FullerZone => "its zone had the most machines",
            VictimTest::Oldest => "it was the oldest",
            VictimTest::Newest => "it was the newest",
        })
    }
}

impl fmt::Display for crate::BadCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={:?}", self.kind, self.status)
    }
}

impl fmt::Display for CancelCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            CancelCause::Kept => "it has the annotation herdbook.io/keep",
            CancelCause::BelowReplicas => "the pool has fewer machines than replicas",
            CancelCause::NoLongerOld => "it has the present template again",
            CancelCause::Unmarked => "the request for its removal was withdrawn",
        })
    }
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.symptom {
            Some(symptom) if let Some(count) = self.flap_count => write!(
                f,
                "its Node flapped, turning unhealthy {count} times, for 3 × unhealthyTimeout in all: {symptom}"
            )?,
            Some(symptom) => write!(f, "its timeout of {} ran out: {symptom}", self.timeout)?,
            None => write!(f, "it had no Ready Node after {}", self.timeout)?,
        }
        if self.restarted.is_some() {
            f.write_str(", and it had been restarted already")?;
        }
        if self.under_brake {
            f.write_str("; the brake was on, and allowed this one remedy")?;
        }
        Ok(())
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Symptom::VmGone => f.write_str("its VM is gone"),
            Symptom::VmStopped => f.write_str("its VM is stopped"),
            Symptom::NodeDeleted => f.write_str("its Node is deleted"),
            Symptom::NodeNotReady(status) => write!(f, "its Node is Ready={status:?}"),
            Symptom::Condition(condition) => write!(f, "its Node has {condition}"),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Obstacle::Budget { pod, budget } => {
                match budget {
                    Some(budget) => write!(f, "PodDisruptionBudget {budget}")?,
                    None => f.write_str("a PodDisruptionBudget")?,
                }
                write!(
                    f,
                    " refuses to evict pod {pod}; the drain goes on when it allows that, or ends at drain.timeout"
                )
            }
            Obstacle::Terminating { pod, finalizers } if finalizers.is_empty() => write!(f, "pod {pod} is terminating"),
            Obstacle::Terminating { pod, finalizers } => {
                write!(f, "pod {pod} is terminating, held by the finalizer {}", finalizers.join(", "))
            }
            Obstacle::ProtectedPod { pod, marker } => {
                write!(
                    f,
                    "pod {pod} has {marker}, and is not evicted; the drain goes on when it ends, or ends at drain.timeout"
                )
            }
            Obstacle::Volume { name } => write!(f, "the volume {name} is still attached"),
            Obstacle::Error { message } => write!(f, "evicting fails and is retried: {message}"),
        }
    }
}

impl fmt::Display for Holdup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Holdup::Drain(obstacle) => obstacle.fmt(f),
            Holdup::Failing { call, message } => write!(f, "{call} fails and is retried: {message}"),
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Call::Create => "creating the VM",
            Call::LookUp => "looking up the VM",
            Call::Restart => "restarting the VM",
            Call::Delete => "deleting the VM",
            Call::Cordon => "cordoning the Node",
            Call::DeleteNode => "deleting the Node",
            Call::Uncordon => "uncordoning the Node",
            Call::Fence => "fencing the Node",
            Call::Unfence => "removing the out-of-service taint",
        })
    }
}

impl fmt::Display for Restart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Restart::PowerOn => "powered on",
            Restart::Reset => "reset",
        })
    }
}

impl fmt::Display for Blindness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Blindness::Starting => {
                f.write_str("herdbook is getting its first full view of the cluster and the provider")
            }
            Blindness::Cluster { cause } => write!(f, "nothing is done until the cluster can be seen: {cause}"),
            Blindness::Provider { cause } => write!(f, "nothing is done until the provider can be seen: {cause}"),
            Blindness::Invalid { cause } => write!(f, "nothing is done until the HerdPool is corrected: {cause}"),
            Blindness::Absent => {
                f.write_str("the HerdPool went without herdbook's consent, or its namespace is no longer watched; its machines stay until it is seen again")
            }
        }
    }
}

impl fmt::Display for BrakeCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            BrakeCause::Pool { unhealthy, limit } => {
                write!(f, "{unhealthy} machines turned unhealthy and health.maxUnhealthy allows {limit}")
            }
            BrakeCause::Cluster(tally) => {
                write!(f, "{} of the cluster's {} machines turned unhealthy", tally.unhealthy, tally.staying)
            }
        }
    }
}

impl fmt::Display for Contest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (by, against) = (writer_name(&self.by), writer_name(&self.against));
        write!(f, "{by} put replicas back to {} after {against} had changed it", self.value)
    }
}
