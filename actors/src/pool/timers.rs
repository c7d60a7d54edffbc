//! The timeout that applies to a staying machine: R6 (one clock), R8 (never joined), and H2 to H6.

use super::{Member, Pool};
use crate::machine::{RootState, Sick, Symptom};
use crate::{Remedy, Span, Time};

/// A VM that was restarted or started has at least this long to be ready.
const MIN_BOOT_TIMEOUT: Span = Span::minutes(5);
/// A machine whose timeout expires again this soon after a restart is replaced.
const RESTART_INTERVAL: Span = Span::minutes(60);
/// A machine with this many restarts within [`RESTART_WINDOW`] is replaced.
pub(super) const MAX_RESTARTS: usize = 3;
const RESTART_WINDOW: Span = Span::minutes(24 * 60);

/// What follows when a timer expires. The brake treats each kind differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimerKind {
    /// Its VM runs, and has not become ready since herdbook restarted it.
    Restarted,
    /// Its VM is stopped, and is to be powered on.
    PowerOn,
    /// Its VM is stopped, and is to be replaced.
    Stopped,
    Unhealthy,
    Joining,
}

impl TimerKind {
    pub const ALL: [TimerKind; 5] = [Self::Restarted, Self::PowerOn, Self::Stopped, Self::Unhealthy, Self::Joining];
    pub const HEALTH: [TimerKind; 4] = [Self::Restarted, Self::PowerOn, Self::Stopped, Self::Unhealthy];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timer {
    pub kind: TimerKind,
    /// When the fault or the restart was first recorded. It orders timers with the same deadline.
    pub origin: Time,
    pub from: Time,
    pub timeout: Span,
    /// False if earlier restarts rule out another one.
    pub may_restart: bool,
    /// True if the flap counter reaches its limit before the timeout would expire.
    pub is_flapping: bool,
}

impl Timer {
    pub fn get_deadline(&self) -> Time {
        self.from + self.timeout
    }

    /// Replaces the timeout with one of `timeout` from `from`, if that expires later.
    fn extend(&mut self, (from, timeout): (Time, Span)) {
        if from + timeout > self.get_deadline() {
            (self.from, self.timeout) = (from, timeout);
        }
    }
}

impl Pool {
    /// Returns the timer of `member`, or `None` if no timeout applies to it.
    pub(super) fn compute_timer(&self, member: &Member) -> Option<Timer> {
        let standing = &member.standing;
        if member.leaving.is_some() || standing.kept || member.get_fate(self.spec.health.remedy).is_some() {
            return None;
        }
        if standing.joined {
            return standing.sick.as_ref().map(|sick| self.compute_health_timer(member, sick));
        }
        let tried = member.tried.filter(|_| standing.mismatch.is_none())?;
        let mut timer = self.start_timer(TimerKind::Joining, tried, self.spec.health.join_timeout);
        if let Some(start) = &member.external_start {
            timer.extend((start.stamp.at, self.get_boot_timeout()));
        }
        Some(timer)
    }

    /// Returns when the timeout of `machine` expires, or the brake's if that is later.
    pub(crate) fn get_remediation_deadline(&self, machine: &str) -> Option<Time> {
        Some(self.members.get(machine)?.timer?.get_deadline()).max(self.get_brake_deadline())
    }

    fn compute_health_timer(&self, member: &Member, sick: &Sick) -> Timer {
        let (health, is_stopped) = (&self.spec.health, sick.symptom == Symptom::VmStopped);
        let timeout = health.stopped_timeout.filter(|_| is_stopped).unwrap_or(health.unhealthy_timeout);
        let restarted_at = self.find_pending_restart(member, sick);
        let mut timer = match restarted_at {
            Some(at) => self.start_timer(TimerKind::Restarted, at, self.get_boot_timeout()),
            None => self.start_timer(TimerKind::Unhealthy, sick.since.at, timeout),
        };
        self.list_grace_periods(member, sick).for_each(|period| timer.extend(period));
        if let Some(counter) = member.flap_counter.as_ref().filter(|counter| counter.period_count > 1 && !is_stopped) {
            let deadline = counter.get_deadline(health.unhealthy_timeout, self.get_grace_end(member, sick));
            if deadline < timer.get_deadline() {
                (timer.timeout, timer.is_flapping) = (deadline - timer.from, true);
            }
        }
        let can_restart = restarted_at.is_none() && !self.is_restart_futile(member, is_stopped);
        let next_restart = member.get_next_restart_time();
        // Under the brake no stopped VM is replaced, so it waits until it may be powered on again.
        if can_restart && is_stopped && self.brake.is_some() && health.remedy == Remedy::RestartFirst {
            timer.extend((timer.from, next_restart - timer.from));
        }
        timer.may_restart = can_restart && timer.get_deadline() >= next_restart;
        if is_stopped && timer.may_restart && health.remedy == Remedy::RestartFirst {
            timer.kind = TimerKind::PowerOn;
        } else if is_stopped {
            timer.kind = TimerKind::Stopped;
            // H3, mass power-off: it was stopped under the brake, and is still off.
            if sick.record < self.brake_lifted {
                timer.extend((self.clocks_from, health.brake_timeout));
            }
        }
        timer
    }

    /// Returns true if the VM would boot from blank disks, with a bootstrap token that was revoked when it joined.
    fn is_restart_futile(&self, member: &Member, is_stopped: bool) -> bool {
        let has_single_use_token = self.spec.bootstrap.as_ref().is_some_and(|bootstrap| bootstrap.kubeadm_token);
        let root = member.standing.ephemeral_root;
        has_single_use_token && root.is_some_and(|root| is_stopped || root == RootState::Discarded)
    }

    fn start_timer(&self, kind: TimerKind, origin: Time, timeout: Span) -> Timer {
        Timer { kind, origin, from: origin.max(self.clocks_from), timeout, may_restart: false, is_flapping: false }
    }

    fn get_boot_timeout(&self) -> Span {
        self.spec.health.unhealthy_timeout.max(MIN_BOOT_TIMEOUT)
    }

    /// Returns when herdbook restarted the machine, if `sick` is the fault that it was for, or is part of that boot.
    fn find_pending_restart(&self, member: &Member, sick: &Sick) -> Option<Time> {
        let restart = member.restart.filter(|restart| !restart.recovered)?;
        let is_booting = sick.symptom != Symptom::VmStopped
            && sick.since.at + self.spec.health.unhealthy_timeout <= restart.order.at + self.get_boot_timeout();
        (sick.since.seq < restart.order.seq || is_booting).then_some(restart.order.at)
    }

    /// Lists the start and length of the time that an external start (H2) or announced maintenance (H6) gives.
    fn list_grace_periods(&self, member: &Member, sick: &Sick) -> impl Iterator<Item = (Time, Span)> + use<> {
        let start = member.external_start.as_ref().filter(|start| {
            !start.recovered && (sick.since.seq < start.stamp.seq || sick.symptom != Symptom::VmStopped)
        });
        let boot = start.map(|start| (start.stamp.at, self.get_boot_timeout()));
        let maintenance = (sick.since.at.max(self.clocks_from), self.spec.health.maintenance_timeout);
        // The usual timeout starts when the maintenance ends, which may be just before the Node is Ready.
        let after_maintenance = member
            .maintenance_ended
            .filter(|ended| *ended >= sick.since.at)
            .map(|ended| (ended, self.spec.health.unhealthy_timeout.min(maintenance.0 + maintenance.1 - ended)));
        boot.into_iter().chain(member.standing.in_maintenance.then_some(maintenance).or(after_maintenance))
    }

    /// Returns the time until which the flap counter of `member` does not rise.
    pub(super) fn get_grace_end(&self, member: &Member, sick: &Sick) -> Time {
        let restart =
            self.find_pending_restart(member, sick).map(|at| (at.max(self.clocks_from), self.get_boot_timeout()));
        let ends = self.list_grace_periods(member, sick).chain(restart).map(|(from, length)| from + length);
        ends.max().unwrap_or(Time(i64::MIN))
    }
}

impl Member {
    /// Returns the earliest time at which its earlier restarts allow another one.
    fn get_next_restart_time(&self) -> Time {
        let after_last = self.restart.map(|last| last.order.at + RESTART_INTERVAL);
        let oldest = self.restart_times.first().filter(|_| self.restart_times.len() >= MAX_RESTARTS);
        after_last.max(oldest.map(|time| *time + RESTART_WINDOW)).unwrap_or(Time(i64::MIN))
    }
}
