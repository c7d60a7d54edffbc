//! The views of a pool and a machine, as pure functions of their state.

use herdbook_journal::Seq;

use crate::machine::Machine;
use crate::pool::{Member, Pool, PoolDecision, Wait};
use crate::{
    ClusterId, Condition, CreateReason, MachineView, Name, NodeRef, NodeSignals, Notice, Papers, PoolKey, PoolView,
    ShowTime, Tags, Time, WaitReason,
};

/// The maximum number of machines that a condition names.
const MAX_NAMED_MACHINES: usize = 5;

/// All that the [`NodeSignals`] of a pool's machines depend on, beyond each machine's own state.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SignalInputs {
    template_record: Seq,
    is_autoscaled: bool,
    is_paused: bool,
    is_rolling_out: bool,
    is_deleting: bool,
}

impl Pool {
    pub(crate) fn get_signal_inputs(&self) -> SignalInputs {
        let is_autoscaled = self.spec.autoscaling.is_some();
        SignalInputs {
            template_record: self.template_record,
            is_autoscaled,
            is_paused: is_autoscaled && self.is_paused(),
            is_rolling_out: is_autoscaled && self.is_rolling_out(),
            is_deleting: self.deleting.is_some(),
        }
    }

    /// See [`MachineView::signals`].
    pub(crate) fn get_node_signals(&self, member: &Member) -> Option<NodeSignals> {
        let (inputs, standing, is_old) = (self.get_signal_inputs(), &member.standing, self.is_outdated(member));
        let signals = NodeSignals {
            pending_removal: !standing.kept && (is_old || standing.marked.is_some()),
            scale_down_disabled: inputs.is_paused
                || (inputs.is_rolling_out && !is_old)
                || (inputs.is_autoscaled && standing.kept),
        };
        let is_serving = member.leaving.is_none() || member.is_drain_deferred();
        is_serving.then_some(if inputs.is_deleting { NodeSignals::default() } else { signals })
    }

    /// Lists the conditions that a pool has only while they are true.
    fn list_warnings(&self) -> impl Iterator<Item = Condition> {
        let deprecated = self.spec.find_deprecated_values().collect::<Vec<_>>().join("; ");
        let deprecated = (!deprecated.is_empty()).then(|| Condition {
            kind: "DeprecatedValue",
            status: true,
            reason: "ZeroTimeout",
            message: format!("the stored value keeps its meaning, which is no wait at all: {deprecated}"),
        });
        let names = self.list_unverified_machines();
        let (count, named) = (names.len(), names.take(MAX_NAMED_MACHINES).map(|name| &**name).collect::<Vec<_>>());
        let rest = if count > named.len() { format!(" and {} more", count - named.len()) } else { String::new() };
        let unverified = (count > 0).then(|| Condition {
            kind: "MachinesNotUpToDate",
            status: true,
            reason: "KeptOrAdopted",
            message: format!(
                "kept or adopted, and not known to have the present template: {}{rest}; `herdbook remove` replaces a machine that is not kept",
                named.join(", ")
            ),
        });
        deprecated.into_iter().chain(unverified)
    }

    pub fn view(&self, generation: i64, now: Time, time: ShowTime) -> PoolView {
        let counts = self.counts();
        PoolView {
            uid: self.uid.clone(),
            generation,
            desired: counts.replicas,
            live: counts.live,
            staying: counts.staying,
            ready: counts.ready,
            updated: self.updated() - self.list_unverified_machines().len(),
            unhealthy: self.unhealthy(),
            conditions: self.conditions(now, time),
            waiting: self.waits.iter().map(|(reason, (_, wait))| (*reason, self.describe(wait, time))).collect(),
            create_error: self
                .refusals
                .values()
                .next()
                .filter(|_| counts.staying < counts.replicas)
                .map(|r| r.message.clone()),
            node: self.spec.node.clone(),
            released: self.released,
        }
    }

    /// `Ready`, `Reconciling` and `Stalled` as kstatus reads them; `ReplicasContested`; and `Paused`.
    pub fn conditions(&self, now: Time, time: ShowTime) -> Vec<Condition> {
        let ready = self.is_settled() && self.blind.is_none();
        let waits = || self.waits.values().map(|(_, wait)| wait);
        // A call that is retried, or a budget that refuses for now, is no failure of the pool.
        let stalls = |wait: &&Wait| wait.is_trouble() && !matches!(wait, Wait::Drain { .. } | Wait::RetryAfter { .. });
        let stall = waits().find(stalls).filter(|_| !ready);
        let (reason, message) = match stall.or(waits().next()) {
            _ if ready => ("AsSpecified", format!("{0} of {0} machines are ready", self.replicas())),
            Some(wait) => (wait.reason().name(), self.describe(wait, time)),
            None => ("Progressing", format!("{} of {} machines are ready", self.counts().ready, self.replicas())),
        };
        let progress = |kind, status| Condition { kind, status, reason, message: message.clone() };
        let flag = |kind, (yes, no), message: Option<String>| Condition {
            kind,
            status: message.is_some(),
            reason: if message.is_some() { yes } else { no },
            message: message.unwrap_or_default(),
        };
        let paused = self.waits.get(&WaitReason::Paused).map(|(_, wait)| wait.describe(time));
        let permanent = [
            progress("Ready", ready),
            progress("Reconciling", !ready && stall.is_none()),
            progress("Stalled", stall.is_some()),
            flag("ReplicasContested", ("PutBack", "NotContested"), self.count.contest(now).map(ToString::to_string)),
            flag("Paused", ("Paused", "NotPaused"), paused),
        ];
        permanent.into_iter().chain(self.list_warnings()).collect()
    }

    /// The Event for a decision that has just been committed, if it merits one.
    pub(crate) fn notice(&self, decision: &PoolDecision, time: ShowTime) -> Option<Notice> {
        use crate::RemovalReason::{Evicted, NeverJoined, Stopped, Unhealthy, Vanished};
        let (warning, action, reason, text) = match decision {
            PoolDecision::Create(create) => {
                let purpose = match &create.replaces {
                    Some(machine) => format!("in place of {machine}"),
                    None => format!("for a count of {}", create.counts.replicas),
                };
                let verb = if create.grant.existing.is_some() { "Adopting" } else { "Creating" };
                (
                    false,
                    "Create",
                    create.grant.reason.name(),
                    format!("{verb} {} {purpose}", create.grant.identity.name),
                )
            }
            PoolDecision::Restart { machine, how, expiry } => {
                (true, "Restart", "Restarted", format!("{machine} is {how}: {expiry}"))
            }
            PoolDecision::Remove(remove) => {
                let fault = matches!(remove.reason, Unhealthy | Stopped | Vanished | Evicted | NeverJoined);
                (fault, "Remove", remove.reason.name(), format!("Removing {}: {}", remove.machine, remove.describe()))
            }
            PoolDecision::CancelRemoval { machine, reason, cause } => (
                false,
                "Remove",
                "RemovalCancelled",
                format!("Cancelling the removal of {machine} ({reason}): {cause}"),
            ),
            PoolDecision::Wait(wait) if wait.is_trouble() => (true, "Wait", wait.reason().name(), wait.describe(time)),
            _ => return None,
        };
        Some(Notice { warning, action, reason, text, count: 1 })
    }
}

impl Machine {
    pub(crate) fn tags(&self, installation: &Name, pool: &PoolKey) -> Tags {
        Tags { installation: installation.clone(), pool: pool.clone(), machine: self.identity.clone() }
    }

    pub(crate) fn papers(&self, installation: &Name, pool: &PoolKey) -> Papers {
        Papers {
            tags: self.tags(installation, pool),
            site: self.site.clone(),
            vm_id: self.vm_id.clone().filter(|_| self.seen),
            joined: self.joined,
            leaving: self.removal.as_ref().map(|removal| removal.reason),
            adopted: self.is_adopted(),
        }
    }

    pub(crate) fn node_ref(&self, cluster: &ClusterId) -> Option<NodeRef> {
        self.node.as_ref().map(|node| NodeRef {
            cluster: cluster.clone(),
            name: node.name.clone(),
            uid: node.uid.clone(),
        })
    }

    /// What is wrong with it, or what its work waits for.
    pub fn message(&self) -> Option<String> {
        let symptom = || self.sick.as_ref().filter(|_| self.removal.is_none()).map(|sick| sick.symptom.to_string());
        let detail = || self.vm.as_ref().filter(|_| self.ready_since.is_none())?.detail.clone();
        let blocker = || Some(format!("its Node has {}", self.node.as_ref()?.startup_blocker.as_ref()?));
        self.holdup().map(|holdup| holdup.to_string()).or_else(symptom).or_else(blocker).or_else(detail)
    }

    pub(crate) fn view(&self, installation: &Name, pool: &PoolKey, cluster: &ClusterId) -> MachineView {
        MachineView {
            papers: self.papers(installation, pool),
            reason: self.reason.unwrap_or(CreateReason::Adopted),
            phase: self.phase(),
            node: self.node_ref(cluster),
            provider_id: self.provider_id.clone(),
            kept: self.is_kept(),
            power: self.vm.as_ref().filter(|_| self.gone.is_none()).map(|vm| vm.power),
            message: self.message(),
            card_flags: self.card_flags.clone(),
            inherited_flags: self.inherited_flags.clone(),
            signals: None,
        }
    }
}
