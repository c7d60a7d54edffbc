//! The spec of a HerdPool. The comments on its fields are what `kubectl explain` shows.

use std::collections::{BTreeMap, BTreeSet};

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

use crate::{Amount, Span};

/// The most machines that one pool may ask for.
pub const MAX_REPLICAS: u32 = 1_000_000;
/// The most zones that one pool may list.
pub const MAX_ZONES: usize = 64;

// What a Node accepts. One label that it refuses would keep all the others off it too.
const LABEL_KEY: &str = "^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$";
const LABEL_VALUE: &str = "^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$";

// Cluster API reads a zero as "no limit", and herdbook as "at once" (D9, zero).
const ZERO_JOIN_TIMEOUT: &str = "health.joinTimeout: 0s is ambiguous; write a long duration such as 8760h to wait without a limit, or 1s to give up at once";
const ZERO_DRAIN_TIMEOUT: &str =
    "drain.timeout: 0s is ambiguous; leave it out to wait without a limit, or write 1s to delete the VM at once";

/// The prefix of a CEL rule that accepts an unchanged string. Before Kubernetes 1.33, the API server's own ratcheting
/// does not cover writes to the status, so a stored value that violates a rule would block them.
pub const UNCHANGED_OR: &str = "self == oldSelf.orValue('') || ";

/// Adds a rule to the schema of a duration, which applies only to a new or changed value.
fn refuse_zero(schema: &mut Schema, message: &str) {
    if let Some(serde_json::Value::Array(rules)) = schema.get_mut("x-kubernetes-validations") {
        let rule = format!("{UNCHANGED_OR}self.matches('[1-9]')");
        rules.push(serde_json::json!({"rule": rule, "optionalOldSelf": true, "message": message}));
    }
}

/// What a pool should be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PoolSpec {
    /// How many machines the pool has. When it is absent the last value stands, so a manifest can leave it to an
    /// autoscaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub replicas: Option<u32>,
    /// The zones over which machines are spread evenly. Machines in a zone that is no longer listed are rolled.
    #[schemars(length(max = MAX_ZONES), inner(length(min = 1, max = 63)), extend("x-kubernetes-list-type" = "set"))]
    pub zones: Vec<String>,
    /// Which of otherwise equal machines a scale-down removes first: Oldest or Newest.
    pub victim_order: VictimOrder,
    /// How machines that leave are replaced.
    pub replacement: Replacement,
    /// Spare machines to start with each scale-up, so that one dud does not delay it. Those not needed are removed.
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub overprovision: u32,
    /// How machines are replaced when the template changes.
    pub rollout: Rollout,
    /// When a machine is unhealthy, and what is done about it.
    pub health: Health,
    /// How pods are moved off a machine that leaves.
    pub drain: Drain,
    /// Makes the pool a node group of Cluster Autoscaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<Autoscaling>,
    /// While true, events are recorded and nothing is done. The annotation herdbook.io/paused does the same.
    pub paused: bool,
    /// What deleting the pool does to its machines: Retain keeps the VMs and Nodes, Delete drains and deletes them.
    pub deletion_policy: DeletionPolicy,
    /// Labels and taints that are kept on the pool's Nodes. Changing them replaces no machine.
    pub node: NodeSettings,
    /// The cluster that the machines join. Unset means this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<NodeCluster>,
    /// What a new VM needs to join its cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<Bootstrap>,
    /// Takes the VMs of existing Nodes into the pool, before any new one is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopt: Option<Adopt>,
    /// The provider section as the user wrote it. It can hold user data, so it is never serialized.
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub provider: serde_json::Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum VictimOrder {
    #[default]
    Oldest,
    Newest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Replacement {
    /// How many replacements may start, above replicas, while the machines that they replace are still leaving.
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub max_surge: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Rollout {
    /// How many machines may exist above replicas during a rollout. A percentage is of replicas, rounded up.
    pub max_surge: Amount,
    /// How far ready machines may fall below replicas during a rollout. A percentage is rounded down.
    pub max_unavailable: Amount,
    /// How long a new machine must have been ready before an old one is removed for it.
    pub min_ready: Span,
    /// Change it to roll every machine, say after editing the user data.
    #[schemars(length(max = 253))]
    pub revision: String,
}

impl Default for Rollout {
    fn default() -> Rollout {
        Rollout {
            max_surge: Amount::Count(1),
            max_unavailable: Amount::Count(0),
            min_ready: Span::ZERO,
            revision: String::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Health {
    /// How long a machine may be unhealthy before the remedy applies.
    pub unhealthy_timeout: Span,
    /// The same, for a machine whose VM is stopped. Unset means unhealthyTimeout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_timeout: Option<Span>,
    /// How long after its VM is powered off a Node is fenced: tainted out-of-service, with its pods force-deleted. Unset
    /// means that it is fenced only when the machine's removal is decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence_after: Option<Span>,
    /// The timeout of a cordoned Node on which kured, the Machine Config Operator or a NodeMaintenance has announced
    /// maintenance, where it is longer than the other timeouts.
    pub maintenance_timeout: Span,
    /// How long a new machine has to bring up a usable Node before it is given up. It must be above 0s.
    #[schemars(transform = |schema: &mut Schema| refuse_zero(schema, ZERO_JOIN_TIMEOUT))]
    pub join_timeout: Span,
    /// With more unhealthy machines than this, repairs stop: the fault is likely not theirs. A percentage is of
    /// replicas, rounded down, and at least 1. 100% turns the brake off.
    pub max_unhealthy: Amount,
    /// How long repairs stop for, before they resume one machine at a time.
    pub brake_timeout: Span,
    /// What is done at the timeout: Replace, RestartFirst, or None to only report.
    pub remedy: Remedy,
    /// Further Node conditions that make a machine unhealthy.
    #[schemars(length(max = 64))]
    pub conditions: Vec<BadCondition>,
}

impl Default for Health {
    fn default() -> Health {
        Health {
            unhealthy_timeout: Span::minutes(5),
            stopped_timeout: None,
            fence_after: None,
            maintenance_timeout: Span::minutes(60),
            join_timeout: Span::minutes(20),
            max_unhealthy: Amount::Percent(40),
            brake_timeout: Span::minutes(30),
            remedy: Remedy::Replace,
            conditions: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Remedy {
    Replace,
    RestartFirst,
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BadCondition {
    /// The type of the Node condition, such as KernelDeadlock.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316))]
    pub kind: String,
    /// The status that is unhealthy: "True", "False" or "Unknown".
    pub status: Status,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Status {
    True,
    False,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// How long after the cordon the VM is deleted although pods remain. Unset means never: PodDisruptionBudgets are
    /// honoured for ever. It must be above 0s.
    #[schemars(transform = |schema: &mut Schema| refuse_zero(schema, ZERO_DRAIN_TIMEOUT))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "self.min <= self.max", "message": "min must not be above max"}]))]
pub struct Autoscaling {
    /// The fewest machines that the autoscaler may ask for.
    #[serde(default)]
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub min: u32,
    /// The most machines that the autoscaler may ask for.
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub max: u32,
    /// The resources of one Node, such as cpu and memory. Needed to scale up from zero.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, Quantity>,
}

/// A Kubernetes quantity, such as 4 or 16Gi.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Quantity {
    Whole(u64),
    Text(String),
}

impl JsonSchema for Quantity {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": "^[0-9]+([.][0-9]+)?(m|[kMGTPE]|[KMGTPE]i)?$",
            "minimum": 0,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct NodeSettings {
    /// Labels for each Node.
    #[schemars(extend(
        "maxProperties" = 256,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE},
        "x-kubernetes-validations" = [{
            "rule": format!("self.all(key, key.matches('{LABEL_KEY}'))"),
            "message": "each key must be a label's name, like team or example.com/team",
        }],
    ))]
    pub labels: BTreeMap<String, String>,
    /// Taints for each Node.
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    pub taints: Vec<Taint>,
    /// Taints that a Node registers with, and that an agent removes once the Node is usable. A machine has not joined
    /// while its Node has one, and herdbook never adds one to a Node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    pub startup_taints: Vec<Taint>,
}

impl NodeSettings {
    /// Returns true if `key` is in `startupTaints`, or is a well-known startup taint (J1, Ready means usable).
    pub fn is_startup_taint(&self, key: &str) -> bool {
        key.ends_with("agent-not-ready")
            || key.starts_with("readiness.k8s.io/")
            || ["node.cloudprovider.kubernetes.io/uninitialized", "node.cluster.x-k8s.io/uninitialized"].contains(&key)
            || self.startup_taints.iter().any(|taint| taint.key == key)
    }

    /// Returns the taints that herdbook keeps on a Node.
    pub fn get_permanent_taints(&self) -> impl Iterator<Item = &Taint> {
        self.taints.iter().filter(|taint| !self.is_startup_taint(&taint.key))
    }

    /// Returns the taints that a kubelet registers its Node with, each key and effect once.
    pub fn get_registration_taints(&self) -> impl Iterator<Item = &Taint> {
        let is_listed = |new: &Taint| self.taints.iter().any(|old| (&old.key, old.effect) == (&new.key, new.effect));
        self.taints.iter().chain(self.startup_taints.iter().filter(move |taint| !is_listed(taint)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    /// The taint's key.
    #[schemars(length(min = 1, max = 317), pattern(LABEL_KEY))]
    pub key: String,
    /// The taint's value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(LABEL_VALUE))]
    pub value: Option<String>,
    /// NoSchedule, PreferNoSchedule or NoExecute.
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NodeCluster {
    /// The Secret that holds that cluster's kubeconfig, by default under the key "value".
    pub kubeconfig_secret: SecretRef,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Bootstrap {
    /// The Secret that holds cloud-init or Ignition data, by default under the key "userdata". Naming another Secret
    /// starts a rollout; editing this one does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data_secret: Option<SecretRef>,
    /// Makes a short-lived kubeadm bootstrap token for each machine, and fills it into the user data.
    pub kubeadm_token: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    /// The name of a Secret in the pool's namespace.
    #[schemars(length(min = 1, max = 253), pattern("^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The key within that Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Adopt {
    /// The labels that a Node must all have.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 64))]
    pub node_selector: BTreeMap<String, String>,
}

impl PoolSpec {
    /// Returns a message for each value that a stored pool may keep, but that is refused as a new value.
    pub fn find_deprecated_values(&self) -> impl Iterator<Item = &'static str> + use<> {
        let drain = (self.drain.timeout == Some(Span::ZERO)).then_some(ZERO_DRAIN_TIMEOUT);
        drain.into_iter().chain((self.health.join_timeout == Span::ZERO).then_some(ZERO_JOIN_TIMEOUT))
    }

    /// Checks this spec as the API server checks a write that replaces `stored`.
    pub fn validate_change(&self, stored: &PoolSpec) -> Result<(), String> {
        let is_new = |message: &&str| stored.find_deprecated_values().all(|old| old != *message);
        self.find_deprecated_values().find(is_new).map_or_else(|| self.validate(), |message| Err(message.to_owned()))
    }

    /// Checks what the API server checks and the types do not, for specs that come from a file.
    pub fn validate(&self) -> Result<(), String> {
        let counts = [self.replicas.unwrap_or(0), self.overprovision, self.autoscaling.as_ref().map_or(0, |a| a.max)];
        if counts.iter().any(|count| *count > MAX_REPLICAS) {
            return Err(format!("a pool has at most {MAX_REPLICAS} machines"));
        }
        if let Some(Autoscaling { min, max, .. }) = self.autoscaling.as_ref().filter(|a| a.min > a.max) {
            return Err(format!("autoscaling.min ({min}) is above autoscaling.max ({max})"));
        }
        if self.zones.len() > MAX_ZONES {
            return Err(format!("a pool has at most {MAX_ZONES} zones"));
        }
        let mut seen = BTreeSet::new();
        match self.zones.iter().find(|zone| zone.is_empty() || !seen.insert(*zone)) {
            Some(zone) => Err(format!("the zone {zone:?} is empty or listed twice")),
            None => Ok(()),
        }
    }
}
