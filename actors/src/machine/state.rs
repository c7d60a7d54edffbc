//! A machine's state.

use herdbook_journal::Seq;
use serde::{Deserialize, Serialize};

use super::*;
use crate::record::is_default;
use crate::recorded::Life;
use crate::{
    Annotation, CreateReason, Flags, Identity, Name, Obstacle, RemovalReason, Restart, Span, Stamp, Status, Time, Vm,
};

/// For this long after a create, a VM that has never been seen may only be slow to show (R12).
pub(super) const VISIBILITY_DELAY: Span = Span::minutes(2);
const FIRST_RETRY: Span = Span::seconds(1);
/// Longer, to let the provider's watch settle a create whose reply was lost.
const FIRST_CREATE_RETRY: Span = Span::seconds(5);
const LONGEST_RETRY: Span = Span::seconds(60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub identity: Identity,
    pub site: Name,
    /// Unset only before the first record.
    pub reason: Option<CreateReason>,
    pub born: Stamp,
    pub last_record: Seq,
    #[serde(skip_serializing_if = "is_default")]
    pub existing: Option<Name>,
    /// True if it was found, and had been taken over through `spec.adopt` before.
    #[serde(skip_serializing_if = "is_default")]
    pub found_as_adopted: bool,
    /// Set if another controller runs it.
    #[serde(skip_serializing_if = "is_default")]
    pub recorded: Option<Life>,
    pub launch: Launch,
    /// When the last create that may have had an effect was answered.
    pub launched_at: Time,
    /// Why no further create is sent.
    #[serde(skip_serializing_if = "is_default")]
    pub given_up: Option<End>,

    pub vm: Option<Vm>,
    pub vm_id: Option<Name>,
    pub provider_id: Option<Name>,
    /// The last record that told of the VM.
    pub vm_record: Seq,
    /// A watch, list or look-up has shown the VM.
    pub seen: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub gone: Option<Absence>,
    #[serde(skip_serializing_if = "is_default")]
    pub looked_at: Option<Time>,
    /// True if its Node was Ready while the provider did not find its VM, whose guest may so run on another host.
    #[serde(skip_serializing_if = "is_default")]
    pub may_have_migrated: bool,
    /// The [`crate::EphemeralRoot::instance_id`] with which it was first seen ready.
    #[serde(skip_serializing_if = "is_default")]
    pub ready_instance_id: Option<Name>,
    /// The record that showed the VM powered off. `None` unless it is still off.
    #[serde(skip_serializing_if = "is_default")]
    pub powered_off: Option<Stamp>,
    /// True from when the VM is seen stopped until it is seen starting or running.
    #[serde(skip_serializing_if = "is_default")]
    pub was_stopped: bool,
    /// The last record that showed the VM started by another party (H2, a VM that starts again).
    #[serde(skip_serializing_if = "is_default")]
    pub started: Option<Stamp>,
    /// When its VM was made, in milliseconds since the Unix epoch. Set only for a VM that was found or adopted.
    #[serde(skip_serializing_if = "is_default")]
    pub vm_created: Option<i64>,
    /// True if herdbook may have asked the provider to start the VM since it stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub start_requested: bool,
    /// Set from the first fence decision until the fence is undone.
    #[serde(skip_serializing_if = "is_default")]
    pub fence: Option<Box<Fence>>,

    pub node: Option<NodeSeen>,
    pub node_record: Seq,
    #[serde(skip_serializing_if = "is_default")]
    pub node_unready_since: Option<Time>,
    /// See [`MachineObservation::ProviderIdMismatch`].
    #[serde(skip_serializing_if = "is_default")]
    pub mismatched_provider_id: Option<Name>,
    pub joined: bool,
    pub ready_since: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub sick: Option<Sick>,

    #[serde(skip_serializing_if = "is_default")]
    pub card_flags: Flags,
    /// What its Node said when it was deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub inherited_flags: Flags,
    #[serde(skip_serializing_if = "is_default")]
    pub pool_mark: Option<Box<Annotation>>,
    /// The record that marked it.
    #[serde(skip_serializing_if = "is_default")]
    pub marked: Option<Seq>,

    /// The last restart ordered, and whether it has yet to be sent.
    #[serde(skip_serializing_if = "is_default")]
    pub restart_order: Seq,
    #[serde(skip_serializing_if = "is_default")]
    pub restart_due: Option<Restart>,
    #[serde(skip_serializing_if = "is_default")]
    pub removal: Option<Box<Removal>>,
    /// The pool's last decision to cancel its removal.
    #[serde(skip_serializing_if = "is_default")]
    pub cancel_order: Seq,
    /// True if its Node may still have the cordon of a cancelled removal.
    #[serde(skip_serializing_if = "is_default")]
    pub uncordon_due: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub terms: Terms,
    /// Calls to the provider and to the cluster go side by side, one at a time each.
    #[serde(skip_serializing_if = "is_default")]
    pub vm_lane: Lane,
    #[serde(skip_serializing_if = "is_default")]
    pub node_lane: Lane,
    /// The end of the last Retry-After.
    #[serde(skip_serializing_if = "is_default")]
    pub hold_until: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub end: Option<End>,
}

/// Whether a create has had its effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Launch {
    #[default]
    None,
    InDoubt,
    Accepted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Absence {
    Destroyed,
    /// A storage or permission fault can look the same.
    NotFound,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    pub reason: RemovalReason,
    /// The record in this stream that ordered it.
    pub ordered: Stamp,
    pub first_cordon: Option<Time>,
    /// The UID of the Node that each step was done to: a Node that registers again starts over.
    pub cordoned: Option<Name>,
    pub draining: Option<Name>,
    pub drained: Option<Name>,
    pub node_deleted: Option<Name>,
    pub obstacle: Option<Obstacle>,
    /// When the provider accepted a delete that is still thought to be under way.
    pub deleting: Option<Time>,
    pub delete_sent: bool,
    pub delete_in_doubt: bool,
    pub abandoned: bool,
    /// True once the delete call is decided. The removal can then no longer be cancelled.
    #[serde(default)]
    pub delete_decided: bool,
    /// True if a lost journal may have held that decision.
    #[serde(default)]
    pub history_lost: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    pub busy: Option<Call>,
    pub failures: u32,
    pub retry_at: Time,
    pub error: Option<(Call, String)>,
}

impl Removal {
    pub(super) fn new(reason: RemovalReason, ordered: Stamp) -> Box<Removal> {
        Box::new(Removal {
            reason,
            ordered,
            first_cordon: None,
            cordoned: None,
            draining: None,
            drained: None,
            node_deleted: None,
            obstacle: None,
            deleting: None,
            delete_sent: false,
            delete_in_doubt: false,
            abandoned: false,
            delete_decided: false,
            history_lost: false,
        })
    }
}

impl Lane {
    pub(super) fn forget_failures(&mut self) {
        *self = Lane { busy: self.busy, ..Lane::default() };
    }

    pub(super) fn settle(&mut self, call: Call, answer: &Answer, at: Time) {
        self.busy = None;
        match answer {
            Answer::Failed(error) => {
                let first = if call == Call::Create { FIRST_CREATE_RETRY } else { FIRST_RETRY };
                let wait = first.doubled(self.failures, LONGEST_RETRY).max(error.retry_after().unwrap_or_default());
                self.retry_at = at + wait;
                self.failures = self.failures.saturating_add(1);
                self.error = Some((call, error.to_string()));
            }
            Answer::NotSent | Answer::Interrupted => {}
            Answer::Done | Answer::Accepted(_) | Answer::Fenced(_) => self.forget_failures(),
        }
    }
}

impl Machine {
    pub fn node_is_ready(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.ready == Status::True)
    }

    /// Returns the name that its Node is expected to have.
    pub fn get_node_name(&self) -> &Name {
        self.vm.as_ref().and_then(|vm| vm.hostname.as_ref()).unwrap_or(&self.identity.name)
    }

    /// Returns true if its VM was taken over through `spec.adopt`.
    pub fn is_adopted(&self) -> bool {
        self.existing.is_some() || self.found_as_adopted
    }

    /// Whether it should have a VM made.
    pub(super) fn wants_vm(&self) -> bool {
        self.removal.is_none() && self.given_up.is_none() && !self.terms.closing
    }
}
