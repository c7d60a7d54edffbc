//! The steps by which a machine is created (R1), restarted (R6) and removed (R11).

use super::state::VISIBILITY_DELAY;
use super::{Absence, BlockedDrainLimits, Call, DrainEnd, End, Lane, Launch, Machine, MachineDecision, Removal, Terms};
use crate::recorded::Life;
use crate::{DrainContext, Obstacle, Power, RemovalReason, Span, Time, Verdict};

/// A drain that nothing blocks ends once it has run this long with the Node not Ready throughout.
const SILENT_DRAIN: Span = Span::seconds(30);
/// An accepted delete that has not taken effect by then is checked, and sent again.
const DELETE_CHECK: Span = Span::seconds(60);
const LOOK_UP_INTERVAL: Span = Span::seconds(30);

/// A decision, and the earliest moment for it.
pub(super) type Step = (Time, MachineDecision);
pub(super) const AT_ONCE: Time = Time(i64::MIN);

pub fn decide(machine: &Machine, now: Time) -> Option<Verdict<MachineDecision>> {
    if let Some(life) = machine.recorded {
        let ends = matches!(life, Life::Gone | Life::Superseded) && machine.end.is_none();
        return ends.then(|| Verdict::new(MachineDecision::Finish(End::Gone), [machine.last_record]));
    }
    let (_, decision) = steps(machine).find(|(due, _)| *due <= now)?;
    let removal_order = machine.removal.as_ref().map(|removal| removal.ordered.seq);
    let causes = match &decision {
        MachineDecision::Restart { .. } => [Some(machine.restart_order), None],
        MachineDecision::Fence { .. } => [Some(machine.get_power_record()), removal_order],
        MachineDecision::Uncordon => [Some(machine.cancel_order), Some(machine.node_record)],
        MachineDecision::Unfence => [Some(machine.vm_record), None],
        _ => [removal_order.or(Some(machine.born.seq)), None],
    };
    Some(Verdict::new(decision, causes.into_iter().flatten()))
}

pub fn deadline(machine: &Machine, now: Time) -> Option<Time> {
    steps(machine).map(|(due, _)| due).filter(|due| *due > now).min()
}

fn steps(machine: &Machine) -> impl Iterator<Item = Step> {
    let open = |lane: &Lane, step: Option<Step>| {
        step.filter(|_| lane.busy.is_none() && !machine.terms.held).map(|(due, step)| (due.max(lane.retry_at), step))
    };
    let finish = ending(machine).map(|end| (AT_ONCE, MachineDecision::Finish(end)));
    let all = [finish, open(&machine.node_lane, node_step(machine)), open(&machine.vm_lane, vm_step(machine))];
    all.into_iter().flatten().filter(|_| machine.end.is_none() && machine.recorded.is_none())
}

fn ending(machine: &Machine) -> Option<End> {
    if machine.vm_lane.busy.is_some() || machine.node_lane.busy.is_some() {
        return None;
    }
    if machine.launch == Launch::None && !machine.wants_vm() {
        return Some(machine.given_up.clone().unwrap_or(End::Cancelled));
    }
    let node_gone = machine.node.is_none() || machine.terms.cluster_gone;
    (machine.removal.is_some() && machine.gone.is_some() && node_gone && !machine.terms.held && !needs_cleanup(machine))
        .then_some(End::Gone)
}

/// Returns true if the VM is gone without herdbook's delete, which also removes what was made for it, such as volumes.
fn needs_cleanup(machine: &Machine) -> bool {
    let is_silent = !machine.may_have_migrated && !machine.node_is_ready() && !machine.terms.cluster_gone;
    let is_gone = machine.gone == Some(Absence::Destroyed) || is_silent;
    let is_undeleted = machine.removal.as_ref().is_some_and(|removal| !removal.delete_sent && !removal.abandoned);
    is_gone && is_undeleted && machine.vm_id.is_some()
}

fn vm_step(machine: &Machine) -> Option<Step> {
    let settle = || {
        let again = machine.looked_at.map_or(AT_ONCE, |at| at + LOOK_UP_INTERVAL);
        (again.max(machine.launched_at + VISIBILITY_DELAY), MachineDecision::LookUp)
    };
    match (machine.launch, &machine.removal) {
        (Launch::None | Launch::InDoubt, _) if machine.wants_vm() => {
            Some((AT_ONCE, MachineDecision::Create { repeat: machine.launch == Launch::InDoubt }))
        }
        (Launch::None, _) => None,
        (Launch::InDoubt, _) => Some(settle()),
        (Launch::Accepted, _) if machine.gone.is_some() => {
            let is_due = needs_cleanup(machine) && !machine.awaits_fence();
            is_due.then_some((AT_ONCE, MachineDecision::Delete { after: DrainEnd::VmGone }))
        }
        (Launch::Accepted, Some(removal)) => match removal.deleting {
            Some(since) => Some((since + DELETE_CHECK, MachineDecision::LookUp)),
            None if machine.awaits_fence() => None,
            None => drain_end(machine, removal).map(|(due, after)| (due, MachineDecision::Delete { after })),
        },
        (Launch::Accepted, None) if !machine.seen => Some(settle()),
        (Launch::Accepted, None) if machine.node_lane.busy == Some(Call::Fence) => None,
        (Launch::Accepted, None) => machine.restart_due.map(|how| (AT_ONCE, MachineDecision::Restart { how })),
    }
}

/// A fence comes first. Once it has failed, it is retried only while the removal has no other call due for the Node.
fn node_step(machine: &Machine) -> Option<Step> {
    let removal_step = plan_node_removal(machine);
    let is_idle = removal_step.as_ref().is_none_or(|(due, _)| machine.node_lane.retry_at < *due);
    let fence = machine.plan_fence().filter(|_| machine.awaits_fence() || is_idle);
    fence.or(removal_step).or_else(|| machine.plan_unfence()).or_else(|| plan_uncordon(machine))
}

fn plan_uncordon(machine: &Machine) -> Option<Step> {
    let is_due = machine.uncordon_due && machine.removal.is_none() && machine.node.is_some();
    (is_due && !machine.terms.cluster_gone).then_some((AT_ONCE, MachineDecision::Uncordon))
}

fn plan_node_removal(machine: &Machine) -> Option<Step> {
    let removal = machine.removal.as_ref().filter(|_| !machine.terms.cluster_gone)?;
    let uid = Some(&machine.node.as_ref()?.uid);
    // A kubelet that still reports outweighs a look-up, unless herdbook deleted the VM itself.
    let deleted = removal.delete_sent || removal.delete_in_doubt;
    let certainly_gone = machine.gone == Some(Absence::Destroyed) || (machine.gone.is_some() && deleted);
    if certainly_gone || ((machine.gone.is_some() || removal.abandoned) && !machine.node_is_ready()) {
        let due = machine.fence.as_ref().and_then(|fence| fence.keep_node_until);
        return Some((due.unwrap_or(AT_ONCE), MachineDecision::DeleteNode));
    }
    let step = if removal.cordoned.as_ref() != uid {
        MachineDecision::Cordon
    } else if removal.draining.as_ref() != uid && has_pods_to_move(machine, removal) {
        MachineDecision::Drain
    } else {
        return None;
    };
    Some((AT_ONCE, step))
}

fn has_pods_to_move(machine: &Machine, removal: &Removal) -> bool {
    let over = drain_end(machine, removal).is_some_and(|(due, _)| due == AT_ONCE);
    !over && machine.gone.is_none() && removal.deleting.is_none()
}

/// When and why the drain ends, if nothing more is heard.
fn drain_end(machine: &Machine, removal: &Removal) -> Option<(Time, DrainEnd)> {
    let at_once = match &machine.node {
        _ if machine.terms.cluster_gone => Some(DrainEnd::ClusterGone),
        _ if machine.power() == Some(Power::Stopped) => Some(DrainEnd::VmStopped),
        None => Some(DrainEnd::NoNode),
        Some(node) => (removal.drained.as_ref() == Some(&node.uid)).then_some(DrainEnd::Drained),
    };
    if let Some(end) = at_once {
        return Some((AT_ONCE, end));
    }
    let start = removal.first_cordon?.max(machine.terms.clocks_from);
    let is_blocked = removal.obstacle.as_ref().is_none_or(Obstacle::is_blocking) && !removal.reason.is_remediation();
    let silent = machine.node_unready_since.map(|since| {
        let due = match machine.terms.blocked_drain.filter(|_| is_blocked) {
            Some(BlockedDrainLimits { unhealthy_timeout, timeout_from, brake_until }) => {
                let timed_out = since.max(timeout_from) + unhealthy_timeout;
                timed_out.max(brake_until.unwrap_or(AT_ONCE)).max(start + SILENT_DRAIN)
            }
            None => since.max(start) + SILENT_DRAIN,
        };
        (due, DrainEnd::NodeNotReady)
    });
    let timeout = machine.terms.drain_timeout.map(|timeout| (start + timeout, DrainEnd::TimedOut));
    silent.into_iter().chain(timeout).min_by_key(|(due, _)| *due)
}

impl Machine {
    /// When its drain will be cut short, and why.
    pub fn drain_deadline(&self) -> Option<(Time, DrainEnd)> {
        drain_end(self, self.removal.as_ref()?).filter(|(due, _)| *due != AT_ONCE)
    }

    /// Whether it has, or will have, a call to make, and so must know its pool's [`Terms`].
    pub(crate) fn has_work(&self) -> bool {
        let may_fence = self.powered_off.is_some() || self.fence.is_some();
        !self.seen || self.removal.is_some() || self.restart_due.is_some() || may_fence || self.uncordon_due
    }

    /// Returns `terms` less what concerns only a removal, unless it has one. Fewer changes then need a record.
    pub(crate) fn select_terms(&self, terms: Terms) -> Terms {
        Terms { blocked_drain: terms.blocked_drain.filter(|_| self.removal.is_some()), ..terms }
    }

    /// Returns the context in which its drain starts. Remediations and evictions wait for no protected pod (D5).
    pub(crate) fn build_drain_context(&self) -> DrainContext {
        let is_urgent = |removal: &Removal| removal.reason.is_remediation() || removal.reason == RemovalReason::Evicted;
        let waits_for_protected_pods = !self.removal.as_deref().is_some_and(is_urgent) && !self.is_eviction_requested();
        DrainContext { waits_for_protected_pods, ..DrainContext::default() }
    }

    /// Whether evictions should be under way.
    pub(crate) fn is_draining(&self, now: Time) -> bool {
        let (Some(removal), Some(node)) = (&self.removal, &self.node) else { return false };
        let cut_short = self.drain_deadline().is_some_and(|(due, _)| due <= now);
        !self.terms.held
            && !cut_short
            && removal.draining.as_ref() == Some(&node.uid)
            && has_pods_to_move(self, removal)
    }

    /// Whether a call that was decided, and has waited for its turn, should still be sent.
    pub(crate) fn still_wants(&self, call: Call, now: Time) -> bool {
        let wanted = match call {
            Call::Create | Call::Restart | Call::Delete => {
                vm_step(self).is_some_and(|(due, step)| due <= now && step.call() == Some(call))
            }
            Call::Fence => self.plan_fence().is_some_and(|(due, _)| due <= now),
            Call::Unfence => self.plan_unfence().is_some(),
            Call::Uncordon => plan_uncordon(self).is_some(),
            Call::Cordon => self.removal.is_some(),
            Call::LookUp | Call::DeleteNode => true,
        };
        wanted && !self.terms.held
    }

    /// A failure holds nothing up once its call is no longer needed.
    pub(super) fn forget_moot_failures(&mut self) {
        if self.vm_lane.error.is_some() && vm_step(self).is_none() && self.launch == Launch::Accepted {
            self.vm_lane.forget_failures();
        }
        let is_moot = match self.node_lane.error {
            Some((Call::Fence, _)) => self.plan_fence().is_none(),
            Some((Call::Unfence, _)) => self.plan_unfence().is_none(),
            Some((Call::Uncordon, _)) => plan_uncordon(self).is_none(),
            Some((Call::Cordon, _)) if self.removal.is_none() => true,
            Some(_) => self.node.is_none(),
            None => false,
        };
        if is_moot {
            self.node_lane.forget_failures();
        }
    }
}
