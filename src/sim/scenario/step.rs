//! One thing that happens in a scenario.

use std::fmt;

use herdbook_actors::{Span, Status};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::{Jump, Vms, flow};

/// The most Nodes that `foreignNodes` makes.
const MAX_FOREIGN: u32 = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub at: Span,
    pub action: Action,
    /// Unset means the first.
    pub pool: Option<String>,
    /// The field manager of a `scale` or `patch`.
    pub by: Option<String>,
    /// Whose annotation a `mark` uses.
    pub with: Option<Marker>,
    /// How long a fault lasts. Written `for`.
    pub lasting: Option<Span>,
    /// The only zone that a fault hits.
    pub zone: Option<String>,
    /// A kill waits until herdbook has this many times more called, been answered, shown a view or synced.
    pub after: Option<u32>,
    /// The Node condition that `setCondition` sets. Written `type`.
    pub kind: Option<String>,
    /// What it sets it to; by default `True`.
    pub status: Option<Status>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Scale(Option<u32>),
    Patch(Map<String, Value>),
    Template(String),
    DeletePool(bool),
    /// Makes a pool that is gone again, with its last spec and template.
    CreatePool(bool),
    Mark(Vms),
    Unmark(Vms),
    Keep(Vms),
    Unkeep(Vms),
    Abandon(Vms),
    PowerOff(Vms),
    /// Stops the VMs with their memory kept. `PowerOn` resumes them.
    Suspend(Vms),
    PowerOn(Vms),
    Destroy(Vms),
    Evict(Vms),
    /// The provider asks the running VMs to leave their host.
    RequestEviction(Vms),
    CancelEviction(Vms),
    /// Another party cordons their Nodes.
    Cordon(Vms),
    /// Another party cordons their Nodes, and announces maintenance.
    StartMaintenance(Vms),
    /// Ends both of these.
    Uncordon(Vms),
    /// An agent removes the startup taint from their Nodes.
    Initialize(Vms),
    /// Their pods ask not to be evicted.
    ProtectPod(Vms),
    UnprotectPod(Vms),
    /// The provider loses touch with their host: it cannot tell their power state, nor restart or delete them.
    Disconnect(Vms),
    Reconnect(Vms),
    StopKubelet(Vms),
    NotReady(Vms),
    DeleteNode(Vms),
    SetCondition(Vms),
    Heal(Vms),
    BlockDrain(Vms),
    UnblockDrain(Vms),
    /// From now on this many Nodes name the pool under another installation.
    ForeignNodes(u32),
    ClockJump(Jump),
    Fault(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    ProviderDown,
    ProviderThrottled,
    ProviderListsNothing,
    /// Lists, watches and direct look-ups all deny the VMs, which run on.
    LookUpsDenyVms,
    CreatesFail,
    DeletesFail,
    CreateRepliesLost,
    NewNodesNeverJoin,
    /// The Nodes of VMs created meanwhile are Ready, but keep a startup taint.
    NewNodesUninitialized,
    /// VMs created meanwhile end in a failed state instead of running.
    NewVmsFail,
    ClusterDown,
    ControllerDown,
    JournalLost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Marker {
    Herdbook,
    ClusterApi,
    Gardener,
}

impl Fault {
    pub fn takes_zone(self) -> bool {
        matches!(self, Fault::CreatesFail | Fault::NewNodesNeverJoin | Fault::NewNodesUninitialized | Fault::NewVmsFail)
    }

    pub fn kills(self) -> bool {
        matches!(self, Fault::ControllerDown | Fault::JournalLost)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Action {
    /// What it does to the pool's spec, as a merge patch.
    pub fn patch(&self) -> Option<Value> {
        match self {
            Action::Scale(replicas) => Some(json!({"replicas": replicas})),
            Action::Patch(patch) => Some(Value::Object(patch.clone())),
            _ => None,
        }
    }

    /// The VMs that it is done to.
    pub fn vms(&self) -> Option<&Vms> {
        use Action::*;
        match self {
            Mark(vms)
            | Unmark(vms)
            | Keep(vms)
            | Unkeep(vms)
            | Abandon(vms)
            | PowerOff(vms)
            | Suspend(vms)
            | PowerOn(vms)
            | Destroy(vms)
            | Evict(vms)
            | Disconnect(vms)
            | Reconnect(vms)
            | StopKubelet(vms)
            | NotReady(vms)
            | DeleteNode(vms)
            | SetCondition(vms)
            | Heal(vms)
            | BlockDrain(vms)
            | UnblockDrain(vms)
            | RequestEviction(vms)
            | CancelEviction(vms)
            | Cordon(vms)
            | StartMaintenance(vms)
            | Uncordon(vms)
            | Initialize(vms)
            | ProtectPod(vms)
            | UnprotectPod(vms) => Some(vms),
            Scale(_) | Patch(_) | Template(_) | DeletePool(_) | CreatePool(_) | ForeignNodes(_) | ClockJump(_)
            | Fault(_) => None,
        }
    }

    pub fn fault(&self) -> Option<Fault> {
        if let Action::Fault(fault) = self { Some(*fault) } else { None }
    }
}

impl Step {
    pub fn new(at: Span, action: Action) -> Step {
        Step {
            at,
            action,
            pool: None,
            by: None,
            with: None,
            lasting: None,
            zone: None,
            after: None,
            kind: None,
            status: None,
        }
    }

    /// Each further key, its value (null if absent), and whether the action takes it.
    fn options(&self) -> [(&'static str, Value, bool); 8] {
        let fault = self.action.fault();
        let sets_condition = matches!(self.action, Action::SetCondition(_));
        [
            ("by", json!(self.by), fault.is_none()),
            ("with", json!(self.with), matches!(self.action, Action::Mark(_) | Action::Unmark(_))),
            ("type", json!(self.kind), sets_condition),
            ("status", json!(self.status), sets_condition),
            ("zone", json!(self.zone), fault.is_some_and(Fault::takes_zone)),
            ("after", json!(self.after), fault.is_some_and(Fault::kills)),
            ("for", json!(self.lasting), fault.is_some()),
            ("pool", json!(self.pool), true),
        ]
    }

    fn check(&self) -> Result<(), String> {
        if let Some((key, ..)) = self.options().iter().find(|(_, value, taken)| !value.is_null() && !taken) {
            return Err(format!("`{key}` does not go with {}", flow(&json!(self.action))));
        }
        match self.action {
            Action::Fault(_) if self.lasting.is_none() => Err("a fault needs `for`, as in for: 10m".to_owned()),
            Action::SetCondition(_) if self.kind.as_deref().is_none_or(|kind| kind == "Ready") => {
                Err("setCondition needs a `type` other than Ready, as in type: KernelDeadlock".to_owned())
            }
            Action::ForeignNodes(count) if count > MAX_FOREIGN => Err(format!("foreignNodes is at most {MAX_FOREIGN}")),
            _ => Ok(()),
        }
    }
}

/// The step as it is written, less `at`.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = flow(&json!(self.action));
        f.write_str(&action[1..action.len() - 1])?;
        let mut given = self.options().into_iter().filter(|(_, value, _)| !value.is_null());
        given.try_for_each(|(key, value, _)| write!(f, ", {key}: {}", flow(&value)))
    }
}

impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Step, D::Error> {
        deserializer.deserialize_map(StepVisitor)
    }
}

/// Written by hand because `#[serde(flatten)]` loses the lines of mistakes, and lets unknown keys pass.
struct StepVisitor;

impl<'de> de::Visitor<'de> for StepVisitor {
    type Value = Step;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a step like {at: 5m, powerOff: 2}")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Step, A::Error> {
        let (mut at, mut action) = (None, None);
        let mut step = Step::new(Span::ZERO, Action::DeletePool(false));
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "at" => at = map.next_value()?,
                "pool" => step.pool = map.next_value()?,
                "by" => step.by = map.next_value()?,
                "with" => step.with = map.next_value()?,
                "for" => step.lasting = map.next_value()?,
                "zone" => step.zone = map.next_value()?,
                "after" => step.after = map.next_value()?,
                "type" => step.kind = map.next_value()?,
                "status" => step.status = map.next_value()?,
                _ if action.is_some() => {
                    return Err(de::Error::custom(format!(
                        "unexpected `{key}`: a step has one action, and besides only at, pool, by, with, for, zone, \
                         after, type and status"
                    )));
                }
                _ => action = Some(Action::deserialize(MapAccessDeserializer::new(Entry { key, map: &mut map }))?),
            }
        }
        step.at = at.ok_or_else(|| de::Error::custom("a step needs `at`, as in at: 5m"))?;
        step.action = action.ok_or_else(|| de::Error::custom("a step needs an action, such as scale or powerOff"))?;
        step.check().map_err(de::Error::custom)?;
        Ok(step)
    }
}

/// An entry whose key has been read and whose value has not.
struct Entry<A> {
    key: String,
    map: A,
}

impl<'de, A: de::MapAccess<'de>> de::MapAccess<'de> for Entry<A> {
    type Error = A::Error;

    fn next_key_seed<K: de::DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        seed.deserialize(self.key.as_str().into_deserializer()).map(Some)
    }

    fn next_value_seed<V: de::DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}
