//! What came of a scenario: the output of `simulate -o json`.

use std::collections::BTreeMap;

use herdbook_actors::{CreateReason, Name, RemovalReason, WaitReason};
use serde::Serialize;

use super::Seconds;

/// What the simulated world saw. Only names, reasons, waits and conditions come from the controller.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Outcome {
    pub pools: BTreeMap<Name, PoolOutcome>,
    /// Expectations that were not met, and invariants that were broken.
    pub failures: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolOutcome {
    pub create_calls: usize,
    pub vms: Vec<VmOutcome>,
    /// The counts at time 0, and at the end of each instant that changed them.
    pub history: Vec<Census>,
    pub waits: Vec<Wait>,
    pub conditions: Vec<TrueCondition>,
}

/// One VM. Each time is the first, and `None` is never.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VmOutcome {
    pub n: u32,
    pub name: Name,
    pub zone: Option<Name>,
    pub template: Name,
    pub created: Seconds,
    pub ready: Option<Seconds>,
    pub cordoned: Option<Seconds>,
    pub fenced: Option<Seconds>,
    pub delete_sent: Option<Seconds>,
    pub gone: Option<Seconds>,
    pub restarts: usize,
    /// Unset if a lost journal has forgotten the machine.
    pub reason: Option<CreateReason>,
    pub removed_reason: Option<RemovalReason>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Census {
    pub time: Seconds,
    /// VMs that exist.
    pub live: usize,
    /// Running VMs with a Ready Node.
    pub ready: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Wait {
    pub reason: WaitReason,
    #[serde(flatten)]
    pub during: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct TrueCondition {
    #[serde(rename = "type")]
    pub kind: &'static str,
    #[serde(flatten)]
    pub during: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Period {
    pub from: Seconds,
    /// Unset if it lasted to the end.
    pub to: Option<Seconds>,
}

impl Period {
    pub(super) fn lasted(self) -> bool {
        self.to != Some(self.from)
    }

    pub fn holds(self, time: Seconds) -> bool {
        self.from <= time && self.to.is_none_or(|to| time < to)
    }
}

impl PoolOutcome {
    /// The counts once all of that instant has happened.
    pub fn census_at(&self, time: Seconds) -> Census {
        let earlier = &self.history[..self.history.partition_point(|census| census.time <= time)];
        earlier.last().copied().unwrap_or_default()
    }

    /// The most VMs at once.
    pub fn peak(&self) -> usize {
        self.history.iter().map(|census| census.live).max().unwrap_or(0)
    }
}
