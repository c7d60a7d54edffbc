//! What the decision, the deferred start and the cancellation of a removal do to a pool's state.

use std::collections::BTreeSet;

use super::backoff::{JOIN_BACKOFF, back_off};
use super::{CancelCause, Gap, Grounds, Member, MemberRemoval, Pool, Remove, UnneededReplacement};
use crate::{CreateReason, Name, RemovalReason, Span, Stamp};

/// A marked machine's replacement waits this long (R4).
const MARK_GRACE: Span = Span::seconds(10);

impl Pool {
    pub(super) fn apply_removal(&mut self, stamp: Stamp, remove: &Remove) {
        let Some(member) = self.take_member(&remove.machine) else { return };
        self.end_early_failures(&member, stamp.at);
        match remove.reason {
            _ if self.index.is_outdated(&member) => {}
            RemovalReason::NeverJoined => back_off(&mut self.join_failures, &member, stamp, JOIN_BACKOFF, ""),
            RemovalReason::Unhealthy => self.note_early_failure(&member, stamp),
            _ => {}
        }
        self.unneeded_replacements.retain(|unneeded| unneeded.machine != remove.machine);
        let removal = MemberRemoval {
            drain_deferred: remove.drain_deferred,
            was_requested: remove.requested_by.is_some(),
            replacement: None,
            cancellation: member.get_cancellation(),
        };
        let removal = self.recorded.is_none().then(|| Box::new(removal));
        self.put_member(Member { leaving: Some((remove.reason, stamp.seq)), removal, ..member });
        if self.missing() > self.gaps.len() + self.held_gaps.len() {
            let rollout = remove.reason == RemovalReason::Rollout;
            let reason = if rollout { CreateReason::Rollout } else { CreateReason::Replacement };
            let gap = Gap { machine: remove.machine.clone(), reason, removal: stamp.seq };
            match (remove.reason, &remove.grounds) {
                (_, Grounds::Provider) => self.gaps.push_back(gap),
                (RemovalReason::Marked | RemovalReason::Evicted, _) => {
                    self.held_gaps.push_back((stamp.at + MARK_GRACE, gap));
                }
                _ => self.gaps.push_back(gap),
            }
        }
    }

    pub(super) fn apply_drain_start(&mut self, machine: &Name) {
        self.change_member(machine, |_, member| member.removal.get_or_insert_default().drain_deferred = false);
    }

    pub(super) fn apply_cancellation(
        &mut self,
        stamp: Stamp,
        machine: &Name,
        reason: RemovalReason,
        cause: CancelCause,
    ) {
        let mut replacement = None;
        self.change_member(machine, |_, member| {
            let cancellation = Some((reason, cause, stamp.seq));
            let removal = member.removal.replace(Box::new(MemberRemoval { cancellation, ..MemberRemoval::default() }));
            (member.leaving, replacement) = (None, removal.and_then(|removal| removal.replacement));
        });
        self.gaps.retain(|gap| gap.machine != *machine);
        self.held_gaps.retain(|(_, gap)| gap.machine != *machine);
        self.truncate_gaps();
        if self.surplus() <= self.unneeded_replacements.len() {
            return;
        }
        // A rollout creates the new machine first, so no create names the machine that it replaces.
        let replacement =
            replacement.or_else(|| self.find_newest_machine().filter(|_| reason == RemovalReason::Rollout));
        let unneeded =
            replacement.map(|name| UnneededReplacement { machine: name, replaced: machine.clone(), cause: stamp.seq });
        self.unneeded_replacements.extend(unneeded);
    }

    /// Drops the pending replacements that exceed the missing machines, those of marked machines first.
    pub(super) fn truncate_gaps(&mut self) {
        self.held_gaps.truncate(self.missing().saturating_sub(self.gaps.len()));
    }

    fn find_newest_machine(&self) -> Option<Name> {
        let listed: BTreeSet<&Name> = self.unneeded_replacements.iter().map(|unneeded| &unneeded.machine).collect();
        let removable = self.members.values().filter(|member| member.leaving.is_none() && !member.standing.kept);
        let candidates = removable.filter(|member| !listed.contains(&member.identity.name));
        candidates.max_by_key(|member| member.identity.serial).map(|member| member.identity.name.clone())
    }
}
