//! What each record does to a pool's state.

use super::backoff::{REFUSAL_BACKOFF, back_off};
use super::timers::MAX_RESTARTS;
use super::*;
use crate::machine::{End, Fate, Grant, Standing, Symptom};
use crate::{CreateReason, Name, Span};

/// VMs that vanish within this span are counted against the brake's limit (R12).
const VANISHING_WINDOW: Span = Span::minutes(1);

impl Pool {
    pub(super) fn would_change(&self, observation: &PoolObservation) -> bool {
        use PoolObservation::*;
        match observation {
            Spec(seen) => {
                self.spec_record == 0
                    || (&self.spec, &self.blueprint, &self.uid) != (&seen.spec, &seen.blueprint, &seen.edit.uid)
            }
            Replicas { to, .. } => self.count.field != *to,
            PauseAnnotation(annotation) => self.pause_annotation != *annotation,
            Deletion { deleting, cluster_gone } => {
                (self.deleting.is_some(), self.cluster_gone) != (*deleting, *cluster_gone)
            }
            Sight(blind) => self.blind != *blind,
            Resumed { .. } => self.blind != Some(Blindness::Starting),
            ProtectedMachines(machines) => !self.list_protected_machines().eq(machines),
            AddressesInUse(addresses) => self.addresses_in_use != *addresses,
            Cluster(cluster) => self.cluster() != cluster,
            ClusterBrake(tally) => self.cluster_brake.is_some() != tally.is_some(),
            Foreign(installation) => self.foreign != *installation,
            Candidates { first, more } => (&self.candidates, self.more_candidates) != (first, *more),
            Standing { machine, standing } => self.members.get(machine).is_some_and(|member| {
                let known = &member.standing;
                // The health of a machine decides nothing once its removal is final.
                let progress = |s: &crate::machine::Standing| {
                    (s.accepted, s.is_gone(), s.abandoned, s.hold_until, s.removal_is_final)
                };
                if member.leaving.is_some() && (known.removal_is_final || self.recorded.is_some()) {
                    (progress(known), &known.holdup, &known.end)
                        != (progress(standing), &standing.holdup, &standing.end)
                } else {
                    *known != **standing
                }
            }),
            PoolObservation::Recorded(sighting) => self.is_new_sighting(sighting),
            Opened { .. } | Closed | Gap { .. } | Found(_) => true,
        }
    }

    /// Drops what time or the last record has made moot, before the next record is folded.
    pub(super) fn advance(&mut self, stamp: Stamp) {
        self.last_record = stamp.seq;
        self.index.advance(stamp.at);
        while let Some((_, gap)) = self.held_gaps.pop_front_if(|(until, _)| *until <= stamp.at) {
            self.gaps.push_back(gap);
        }
        self.gaps.truncate(self.missing());
        if self.spares_released.is_some() && self.surplus() == 0 {
            self.spares_released = None;
        }
        if !self.unneeded_replacements.is_empty() {
            self.unneeded_replacements.truncate(self.surplus());
        }
    }

    pub(super) fn fold_observation(&mut self, stamp: Stamp, observation: &PoolObservation) {
        use PoolObservation::*;
        let was_paused = self.is_paused();
        match observation {
            Opened { seed } => *self = Pool { seed: *seed, last_record: stamp.seq, ..Pool::new(self.key.clone()) },
            Closed | PoolObservation::Recorded(_) => {}
            Gap { seed } => {
                self.seed = *seed;
                self.restart_all_timeouts(stamp.at);
            }
            Spec(seen) => self.take_spec(stamp, seen),
            Replicas { to, edit, .. } => {
                self.count.field = *to;
                if let Some(value) = *to {
                    self.count.note_writer(stamp.at, value, &edit.manager, self.spec.autoscaling.is_some());
                    self.set_count(stamp, value);
                }
            }
            PauseAnnotation(annotation) => self.pause_annotation.clone_from(annotation),
            Deletion { deleting, cluster_gone } => {
                self.deleting = deleting.then(|| self.deleting.unwrap_or(stamp.seq));
                self.cluster_gone = *cluster_gone;
            }
            Sight(blind) => self.apply_sight(stamp.at, blind),
            Resumed { last_active } => self.apply_resume(*last_active, stamp.at),
            ProtectedMachines(machines) => self.set_protected_machines(machines),
            AddressesInUse(addresses) => self.addresses_in_use.clone_from(addresses),
            Cluster(cluster) => self.cluster = Some(cluster.clone()),
            ClusterBrake(tally) => self.cluster_brake = *tally,
            Foreign(installation) => self.foreign.clone_from(installation),
            Candidates { first, more } => (self.candidates, self.more_candidates) = (first.clone(), *more),
            Found(found) => self.take_found(stamp, found),
            Standing { machine, standing } => self.take_standing(stamp, machine, standing),
        }
        if was_paused && !self.is_paused() {
            self.restart_all_timeouts(stamp.at);
        }
    }

    pub(super) fn fold_decision(&mut self, stamp: Stamp, decision: &PoolDecision) {
        match decision {
            PoolDecision::Create(create) => self.take_create(stamp, create),
            PoolDecision::Restart { machine, how, .. } => {
                let restart = Some(Restarted { order: stamp, how: *how, recovered: false });
                self.change_member(machine, |_, member| {
                    member.restart = restart;
                    member.restart_times.push(stamp.at);
                    member.restart_times.drain(..member.restart_times.len().saturating_sub(MAX_RESTARTS));
                    member.reset_flap_counter(stamp.at);
                });
            }
            PoolDecision::Remove(remove) => self.apply_removal(stamp, remove),
            PoolDecision::CancelRemoval { machine, reason, cause } => {
                self.apply_cancellation(stamp, machine, *reason, *cause);
            }
            PoolDecision::StartDrain { machine } => self.apply_drain_start(machine),
            PoolDecision::BrakeOn(cause) => {
                self.brake = Some((stamp, *cause));
                self.update_timed_members(|_, _| ());
            }
            PoolDecision::BrakeOff => {
                (self.brake, self.brake_lifted) = (None, stamp.seq);
                self.restart_health_timeouts(stamp.at);
            }
            PoolDecision::ScaleUpEnded => {
                self.spares_released = self.scale_up.take().filter(|scale_up| scale_up.begun).map(|_| stamp.seq);
            }
            PoolDecision::Wait(wait) => {
                let since = self.waits.get(&wait.reason()).map_or(stamp, |(since, _)| *since);
                self.waits.insert(wait.reason(), (since, wait.clone()));
            }
            PoolDecision::WaitOver(reason) => drop(self.waits.remove(reason)),
            PoolDecision::Finding(_) | PoolDecision::FindingOver(_) | PoolDecision::DoubtCleared { .. } => {}
            PoolDecision::Release => {
                self.released = true;
                self.members.clear();
                self.reindex();
            }
        }
    }

    fn set_protected_machines(&mut self, machines: &[Name]) {
        let previous: Vec<Name> = self.list_protected_machines().cloned().collect();
        for name in previous.iter().chain(machines) {
            self.change_member(name, |_, member| member.has_protected_pod = machines.contains(name));
        }
    }

    fn list_protected_machines(&self) -> impl Iterator<Item = &Name> {
        self.members.iter().filter(|(_, member)| member.has_protected_pod).map(|(name, _)| name)
    }

    fn take_spec(&mut self, stamp: Stamp, seen: &SpecSeen) {
        let before = self.index.zones().to_vec();
        (self.spec, self.blueprint, self.uid) = (seen.spec.clone(), seen.blueprint.clone(), seen.edit.uid.clone());
        self.spec_record = stamp.seq;
        self.reindex();
        if self.index.zones() != before {
            self.template_record = stamp.seq;
            let zones = self.index.zones();
            let unchanged =
                |zone: &Name, _: &mut Backoff| zones.iter().any(|now| now.0 == *zone && before.contains(now));
            self.refusals.retain(unchanged);
            self.join_failures.retain(unchanged);
            self.early_failures.retain(unchanged);
        }
        if self.spec.overprovision == 0 {
            (self.scale_up, self.spares_released) = (None, None);
        }
        if let Some(autoscaling) = self.spec.autoscaling.as_ref().filter(|_| self.count.writer.is_none()) {
            self.set_count(stamp, self.count.value.max(autoscaling.min));
        }
    }

    fn set_count(&mut self, stamp: Stamp, value: u32) {
        if value == self.count.value {
            return;
        }
        let spares = Some(self.spec.overprovision).filter(|spares| *spares > 0 && value > self.count.value);
        let begun = self.scale_up.is_some_and(|scale_up| scale_up.begun);
        self.scale_up = spares.map(|spares_left| ScaleUp { spares_left, begun });
        self.spares_released = None;
        self.count.set(stamp, value);
        // A lower count is taken to be meant for the marked machines first.
        self.truncate_gaps();
    }

    fn take_found(&mut self, stamp: Stamp, found: &FoundMember) {
        self.take_member(&found.identity.name);
        self.next_serial = self.next_serial.max(found.identity.serial.saturating_add(1));
        let leaving = found.leaving.map(|reason| (reason, stamp.seq));
        let mut member = Member { identity: found.identity.clone(), born: stamp, leaving, ..Member::default() };
        self.update_standing(stamp.at, &mut member, &found.standing);
        self.put_member(member);
        if self.count.writer.is_none() {
            let adopted = self.index.staying - self.index.vanished.len();
            let value = self.count.value.max(u32::try_from(adopted).unwrap_or(u32::MAX));
            self.count.set(stamp, value);
        }
    }

    fn take_standing(&mut self, stamp: Stamp, machine: &Name, standing: &Standing) {
        self.change_member(machine, |pool, member| {
            if standing.accepted && !member.standing.accepted {
                pool.refusals.remove(&member.zone());
                (member.grant, member.fills) = (None, None);
            }
            if standing.joined && !member.standing.joined {
                pool.join_failures.remove(&member.zone());
            }
            pool.update_standing(stamp.at, member, standing);
        });
        let Some(end) = &standing.end else { return };
        let Some(member) = self.take_member(machine) else { return };
        if let End::Refused { message } = end
            && !self.index.is_outdated(&member)
        {
            back_off(&mut self.refusals, &member, stamp, REFUSAL_BACKOFF, message);
        }
        if member.leaving.is_none() {
            if let Some(gap) = member.fills {
                self.gaps.push_front(*gap);
            }
            let spare = member.grant.is_some_and(|grant| grant.reason == CreateReason::Overprovision);
            if let Some(scale_up) = self.scale_up.as_mut().filter(|_| spare) {
                scale_up.spares_left = scale_up.spares_left.saturating_add(1);
            }
        }
    }

    fn update_standing(&mut self, at: Time, member: &mut Member, standing: &Standing) {
        self.advance_flap_counter(member, at);
        self.end_early_failures(member, at);
        self.hold_until = self.hold_until.max(standing.hold_until.unwrap_or_default());
        if standing.is_gone() && !member.standing.is_gone() && member.leaving.is_none() {
            while self.vanishings.pop_front_if(|then| at - *then >= VANISHING_WINDOW).is_some() {}
            self.vanishings.push_back(at);
            member.doubted = self.vanishings.len() > self.unhealthy_limit();
        }
        member.doubted &= matches!(standing.fate, Some((Fate::Gone { node_ready: true }, _)));
        let node_was_down = member.standing.sick.as_ref().is_some_and(|sick| sick.symptom != Symptom::VmStopped);
        if let Some(restart) = &mut member.restart {
            restart.recovered |= node_was_down && standing.ready_since.is_some();
        }
        if let Some(stamp) = standing.started.filter(|_| standing.started != member.standing.started)
            && member.external_start.as_ref().is_none_or(|start| start.period_ended || self.brake.is_some())
        {
            member.external_start = Some(Box::new(ExternalStart { stamp, recovered: false, period_ended: false }));
        }
        if let Some(start) = &mut member.external_start {
            start.recovered |= node_was_down && standing.ready_since.is_some();
            start.period_ended |= standing.ready_since.is_some();
        }
        if member.standing.in_maintenance && !standing.in_maintenance {
            member.maintenance_ended = Some(at);
        }
        if member.is_replacement && standing.joined {
            member.joined_at.get_or_insert(at);
        }
        if member.leaving.is_some() && standing.removal_requested_by.is_some() {
            member.removal.get_or_insert_default().was_requested = true;
        }
        // A Node that turns NotReady for a moment must not end the protection of J2 (provider ID mismatch) permanently.
        if member.standing.mismatch.is_some() {
            member.tried = Some(at);
        }
        // In whole seconds from the grant, so that machines granted together mostly share one deadline on record.
        let outcome = (standing.accepted || standing.holdup.is_some()).then(|| at - member.born.at);
        let tried = member.tried.or(outcome.map(|after| member.born.at + after.rounded_up_to_seconds()));
        member.tried = tried.filter(|_| !standing.joined);
        let previous = std::mem::replace(&mut member.standing, standing.clone());
        if previous.sick.is_none() && standing.sick.is_some() {
            member.count_unhealthy_period(at);
        }
    }

    fn take_create(&mut self, stamp: Stamp, create: &Create) {
        let Grant { identity, reason, existing, .. } = &create.grant;
        self.next_serial = identity.serial.saturating_add(1);
        if let Some(scale_up) = &mut self.scale_up {
            scale_up.begun = true;
            scale_up.spares_left =
                scale_up.spares_left.saturating_sub(u32::from(*reason == CreateReason::Overprovision));
        }
        self.candidates.retain(|candidate| Some(&candidate.provider_id) != existing.as_ref());
        let fills = create.replaces.as_ref().and_then(|_| self.gaps.pop_front()).map(Box::new);
        let grant = Some(Box::new(create.grant.clone()));
        if let Some(replaced) = create.replaces.as_ref().and_then(|name| self.members.get_mut(name)?.removal.as_mut()) {
            replaced.replacement = Some(identity.name.clone());
        }
        let (identity, is_replacement) = (identity.clone(), *reason == CreateReason::Replacement);
        self.put_member(Member { identity, born: stamp, grant, fills, is_replacement, ..Member::default() });
    }
}
