//! What a pool waits for. A wait is recorded again whenever it changes, so it holds no running count.

use serde::{Deserialize, Serialize};

use super::{Blindness, BrakeCause, Contest};
use crate::machine::{Call, ProviderIdMismatch, Symptom};
use crate::{Name, Obstacle, Time, WaitReason};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wait {
    Blind(Blindness),
    /// Too many VMs vanished at once to believe it of this one while its Node is Ready.
    VanishingDoubted {
        machine: Name,
    },
    /// `reason` is the value of the annotation, unset if the spec says so.
    Paused {
        reason: Option<String>,
    },
    Foreign {
        installation: Name,
    },
    /// A Node matches `spec.adopt` and has another owner.
    NodeHeld {
        node: Name,
        owner: String,
    },
    Brake {
        cause: BrakeCause,
        until: Time,
        /// True if every unhealthy machine has a stopped VM, so that nothing is replaced at `until` (H3).
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        all_stopped: bool,
    },
    Contested(Contest),
    Drain {
        machine: Name,
        obstacle: Obstacle,
    },
    Refused {
        zone: Option<Name>,
        message: String,
        until: Time,
    },
    NeverJoined {
        zone: Option<Name>,
        until: Time,
    },
    /// Replacements in the zone fail soon after they join (H5).
    RepeatedFailures {
        zone: Option<Name>,
        until: Time,
    },
    ProviderIdMismatch {
        machine: Name,
        mismatch: ProviderIdMismatch,
    },
    /// A marked machine is drained once its replacement has joined (D8).
    Replacement {
        machine: Name,
    },
    /// The rollout keeps the last ready machine of the zone (D7).
    ZoneBudget {
        zone: Name,
    },
    RetryAfter {
        until: Time,
    },
    Failing {
        machine: Name,
        call: Call,
        message: String,
    },
    AddressesFull {
        network: String,
    },
    /// `surge_would_help`: a higher `replacement.maxSurge` would make room.
    Ceiling {
        ceiling: usize,
        surge_would_help: bool,
    },
    MarkBudget {
        machine: Name,
        floor: usize,
    },
    /// A marked machine's replacement waits, as a lower count may be on its way.
    MarkGrace {
        until: Time,
    },
    RolloutBudget {
        floor: usize,
    },
    /// The count has just dropped, and a mark may be on its way.
    DropGrace {
        until: Time,
    },
    /// `due` is unset under the remedy None.
    Unhealthy {
        machine: Name,
        symptom: Symptom,
        since: Time,
        due: Option<Time>,
    },
    /// `due` is that of the first machine to be given up.
    Joining {
        due: Time,
    },
    Kept {
        machine: Name,
    },
}

impl Wait {
    pub fn reason(&self) -> WaitReason {
        match self {
            Wait::Blind(_) | Wait::VanishingDoubted { .. } => WaitReason::Blind,
            Wait::Paused { .. } => WaitReason::Paused,
            Wait::Foreign { .. } | Wait::NodeHeld { .. } | Wait::ProviderIdMismatch { .. } => WaitReason::Foreign,
            Wait::Brake { .. } => WaitReason::Brake,
            Wait::Contested(_) => WaitReason::Contested,
            Wait::Drain { .. } => WaitReason::Drain,
            Wait::Refused { .. }
            | Wait::NeverJoined { .. }
            | Wait::RepeatedFailures { .. }
            | Wait::RetryAfter { .. }
            | Wait::Failing { .. } => WaitReason::Backoff,
            Wait::AddressesFull { .. } => WaitReason::Addresses,
            Wait::Ceiling { .. } => WaitReason::Ceiling,
            Wait::MarkBudget { .. }
            | Wait::MarkGrace { .. }
            | Wait::RolloutBudget { .. }
            | Wait::Replacement { .. }
            | Wait::ZoneBudget { .. } => WaitReason::Budget,
            Wait::DropGrace { .. } | Wait::Unhealthy { .. } | Wait::Joining { .. } => WaitReason::Timeout,
            Wait::Kept { .. } => WaitReason::Kept,
        }
    }

    /// Whether it calls for a person's attention, as against being a plain step on the way.
    pub fn is_trouble(&self) -> bool {
        match self {
            Wait::Blind(blindness) => *blindness != Blindness::Starting,
            Wait::Drain { obstacle, .. } => obstacle.is_blocking(),
            _ => {
                use WaitReason::*;
                matches!(self.reason(), Blind | Foreign | Brake | Contested | Backoff | Addresses)
            }
        }
    }
}
