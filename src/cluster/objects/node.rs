//! A Node.

use std::collections::BTreeMap;

use herdbook_actors::{Candidate, Name, Node, Status, Taint, clip};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::meta::{Meta, parsed};
use crate::cluster::cordon::CordonState;
use crate::cluster::keys;

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const ZONE: &str = "topology.kubernetes.io/zone";

/// The labels and annotations by which other controllers claim a Node.
const OWNERS: [(&str, &str); 6] = [
    ("cluster.x-k8s.io/machine", "Cluster API"),
    ("cluster.x-k8s.io/owner-name", "Cluster API"),
    ("node.gardener.cloud/machine-name", "Gardener"),
    ("worker.gardener.cloud/pool", "Gardener"),
    ("node.machine.sapcloud.io/last-applied-anno-labels-taints", "Gardener"),
    ("karpenter.sh/nodepool", "Karpenter"),
];

/// What is kept of a Node.
#[derive(Clone, Debug)]
pub struct NodeObject {
    /// What the actors hear of it.
    pub seen: Node,
    pub version: String,
    pub settings: Settings,
    /// When its Ready condition last changed, by the writer's clock.
    pub ready_changed: Option<jiff::Timestamp>,
    pub has_volumes: bool,
    /// `status.allocatable["ephemeral-storage"]`.
    pub ephemeral_storage: Option<Name>,
}

/// What only the view writer and adoption need. Equal from one heartbeat to the next.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub(in crate::cluster) cordon: CordonState,
    /// Who set the annotation that stops Cluster Autoscaler's scale-down, if the Node has it.
    pub scale_down_disabled: Option<AnnotationOwner>,
    pub taints: Vec<NodeTaint>,
    pub managed_labels: String,
    pub managed_taints: String,
    /// As JSON, which is smaller than a map and is seldom needed.
    labels: Box<str>,
    owner_annotation: Option<&'static (&'static str, &'static str)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AnnotationOwner {
    Herdbook,
    Other,
}

/// A taint as a Node has it, whoever set it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeTaint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

impl NodeTaint {
    /// `KEY:EFFECT`, of which a Node has at most one.
    pub fn id(&self) -> String {
        format!("{}:{}", self.key, self.effect)
    }
}

impl From<&Taint> for NodeTaint {
    fn from(Taint { key, value, effect }: &Taint) -> NodeTaint {
        let value = value.clone().unwrap_or_default();
        NodeTaint { key: key.clone(), value, effect: format!("{effect:?}"), time_added: None }
    }
}

impl NodeObject {
    pub fn labels(&self) -> BTreeMap<String, String> {
        serde_json::from_str(&self.settings.labels).unwrap_or_default()
    }

    /// A cloud controller has yet to initialise it, and will set its provider ID.
    pub fn awaits_cloud_controller(&self) -> bool {
        is_uninitialized(&self.settings.taints)
    }

    /// The Node as one to adopt, if it has all these labels and a provider ID to find its VM by.
    pub fn candidate(&self, selector: &BTreeMap<String, String>) -> Option<Candidate> {
        let labels = self.labels();
        if !selector.iter().all(|(key, value)| labels.get(key) == Some(value)) {
            return None;
        }
        let foreign =
            self.settings.owner_annotation.or_else(|| OWNERS.iter().find(|(key, _)| labels.contains_key(*key)));
        let held_by = match (&self.seen.papers, foreign) {
            (Some(papers), _) => Some(format!("the pool {}", papers.tags.pool)),
            (None, Some((key, owner))) => Some(format!("{owner} ({key})")),
            (None, None) => labels.get(keys::POOL).map(|pool| format!("the pool {pool}")),
        };
        Some(Candidate {
            node: self.seen.name.clone(),
            provider_id: self.seen.provider_id.clone()?,
            zone: labels.get(ZONE).map(|zone| zone.as_str().into()),
            held_by,
        })
    }
}

/// Returns true if kured, OpenShift's Machine Config Operator or a NodeMaintenance says that it is working on the Node.
fn is_maintenance_announced(annotations: &BTreeMap<String, String>, taints: &[NodeTaint]) -> bool {
    annotations.contains_key("weave.works/kured-reboot-in-progress")
        || annotations.get("machineconfiguration.openshift.io/state").is_some_and(|state| state == "Working")
        || taints.iter().any(|taint| matches!(taint.key.as_str(), "medik8s.io/drain" | "kubevirt.io/drain"))
}

fn is_uninitialized(taints: &[NodeTaint]) -> bool {
    taints.iter().any(|taint| taint.key == UNINITIALIZED)
}

#[derive(Deserialize)]
struct Raw<'a> {
    #[serde(borrow)]
    metadata: Meta<'a>,
    #[serde(default)]
    spec: RawSpec<'a>,
    #[serde(default)]
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSpec<'a> {
    #[serde(rename = "providerID")]
    provider_id: Option<Name>,
    unschedulable: bool,
    #[serde(borrow)]
    taints: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawStatus {
    volumes_attached: Option<Vec<IgnoredAny>>,
    conditions: Option<Vec<RawCondition>>,
    addresses: Option<Vec<RawAddress>>,
    allocatable: Option<RawAllocatable>,
}

#[derive(Deserialize)]
struct RawAllocatable {
    #[serde(rename = "ephemeral-storage")]
    ephemeral_storage: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawAddress {
    r#type: Name,
    address: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    #[serde(rename = "lastTransitionTime")]
    changed: Option<String>,
}

impl RawCondition {
    fn status(&self) -> Status {
        match self.status.as_str() {
            "True" => Status::True,
            "False" => Status::False,
            _ => Status::Unknown,
        }
    }

    fn trouble(&self) -> Option<String> {
        let parts: Vec<&str> = [&*self.reason, &*self.message].into_iter().filter(|part| !part.is_empty()).collect();
        let mut text = parts.join(": ");
        clip(&mut text);
        (!text.is_empty()).then_some(text)
    }
}

impl<'de> Deserialize<'de> for NodeObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<NodeObject, D::Error> {
        let Raw { metadata: mut meta, spec, status } = Raw::deserialize(deserializer)?;
        let taints: Vec<NodeTaint> = parsed(spec.taints);
        let (ready, others): (Vec<_>, Vec<_>) =
            status.conditions.into_iter().flatten().partition(|condition| condition.r#type == "Ready");
        let ready_changed = ready.first().and_then(|ready| ready.changed.as_ref()?.parse().ok());
        let (ready, trouble) = match ready.first() {
            None => (Status::Unknown, None),
            Some(ready) if ready.status() != Status::True => (ready.status(), ready.trouble()),
            Some(_) if is_uninitialized(&taints) => (Status::False, Some(format!("it has the taint {UNINITIALIZED}"))),
            Some(_) => (Status::True, None),
        };
        let settings = Settings {
            cordon: CordonState::new(spec.unschedulable, &meta.annotations),
            scale_down_disabled: meta.annotations.get(keys::SCALE_DOWN_DISABLED).map(|_| {
                let is_own = meta.annotations.contains_key(keys::MANAGED_ANNOTATIONS);
                if is_own { AnnotationOwner::Herdbook } else { AnnotationOwner::Other }
            }),
            taints,
            managed_labels: meta.annotations.remove(keys::MANAGED_LABELS).unwrap_or_default(),
            managed_taints: meta.annotations.remove(keys::MANAGED_TAINTS).unwrap_or_default(),
            labels: meta.labels.map_or("{}", RawValue::get).into(),
            owner_annotation: OWNERS.iter().find(|(key, _)| meta.annotations.contains_key(*key)),
        };
        let seen = Node {
            provider_id: spec.provider_id.filter(|id| !id.is_empty()),
            ready,
            trouble,
            conditions: others.into_iter().map(|other| (other.status(), other)).map(|(s, c)| (c.r#type, s)).collect(),
            flags: meta.flags(),
            papers: meta.papers(),
            cordoned_by: settings.cordon.get_owner(),
            in_maintenance: spec.unschedulable && is_maintenance_announced(&meta.annotations, &settings.taints),
            taint_keys: settings.taints.iter().map(|taint| taint.key.as_str().into()).collect(),
            addresses: (status.addresses.iter().flatten())
                .filter_map(|address| address.address.parse().ok().filter(|_| address.r#type == "InternalIP"))
                .collect(),
            created: meta
                .creation_timestamp
                .as_ref()
                .and_then(|time| Some(time.parse::<jiff::Timestamp>().ok()?.as_millisecond())),
            fenced: meta.annotations.contains_key(keys::FENCED),
            name: meta.name,
            uid: meta.uid,
        };
        let has_volumes = status.volumes_attached.is_some_and(|volumes| !volumes.is_empty());
        let ephemeral_storage = status.allocatable.and_then(|allocatable| allocatable.ephemeral_storage);
        Ok(NodeObject { seen, version: meta.resource_version, settings, ready_changed, has_volumes, ephemeral_storage })
    }
}

#[cfg(test)]
impl NodeObject {
    /// A Ready Node, changed by a merge patch.
    pub fn example(patch: serde_json::Value) -> NodeObject {
        let mut node = serde_json::json!({
            "metadata": {"name": "a", "uid": "u", "resourceVersion": "1"},
            "spec": {"providerID": "kubevirt://a"},
            "status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2027-01-02T10:00:00Z"}]},
        });
        json_patch::merge(&mut node, &patch);
        serde_json::from_str(&node.to_string()).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_heartbeat_changes_nothing() {
        let ready = json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": "2027-01-02T10:05:00Z"}]);
        let later = NodeObject::example(json!({"metadata": {"resourceVersion": "2"}, "status": {"conditions": ready}}));
        let before = NodeObject::example(json!({}));
        assert_eq!((before.seen, before.settings), (later.seen, later.settings));
    }

    #[test]
    fn a_node_is_ready_only_once_its_cloud_controller_is_done() {
        let waiting = json!({"spec": {"taints": [{"key": UNINITIALIZED, "effect": "NoSchedule"}]}});
        let ready = [json!({}), waiting, json!({"status": null})].map(|patch| NodeObject::example(patch).seen.ready);
        assert_eq!(ready, [Status::True, Status::False, Status::Unknown]);
    }

    #[test]
    fn maintenance_needs_a_cordon_and_an_announcement() {
        let annotate = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
        for (mut patch, expected) in [
            (annotate("weave.works/kured-reboot-in-progress", "2027-01-02T10:00:00Z"), true),
            (annotate("machineconfiguration.openshift.io/state", "Working"), true),
            (annotate("machineconfiguration.openshift.io/state", "Done"), false),
            (json!({"spec": {"taints": [{"key": "medik8s.io/drain", "effect": "NoSchedule"}]}}), true),
            (json!({}), false),
        ] {
            assert!(!NodeObject::example(patch.clone()).seen.in_maintenance, "{patch}");
            patch["spec"]["unschedulable"] = json!(true);
            assert_eq!(NodeObject::example(patch.clone()).seen.in_maintenance, expected, "{patch}");
        }
    }

    #[test]
    fn a_candidate_names_its_other_owner() {
        let selector = [("role".to_owned(), "old".to_owned())].into();
        let held_by = |labels, annotations| {
            let node = NodeObject::example(json!({"metadata": {"labels": labels, "annotations": annotations}}));
            node.candidate(&selector).map(|candidate| candidate.held_by.unwrap_or_default())
        };
        assert_eq!(held_by(json!({"role": "new"}), json!({})), None);
        assert_eq!(held_by(json!({"role": "old"}), json!({})).unwrap(), "");
        assert_eq!(held_by(json!({"role": "old", keys::POOL: "b"}), json!({})).unwrap(), "the pool b");
        let karpenter = held_by(json!({"role": "old", "karpenter.sh/nodepool": "x"}), json!({}));
        assert_eq!(karpenter.unwrap(), "Karpenter (karpenter.sh/nodepool)");
        let cluster_api = held_by(json!({"role": "old"}), json!({"cluster.x-k8s.io/machine": "x"}));
        assert_eq!(cluster_api.unwrap(), "Cluster API (cluster.x-k8s.io/machine)");
    }
}
