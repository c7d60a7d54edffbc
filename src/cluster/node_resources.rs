//! The fields of a Node and of its pods that draining and fencing read from the API server.

use std::collections::BTreeMap;

use herdbook_actors::NodeRef;
use kube::Client;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::api::Collection;
use super::objects::NodeTaint;
use super::watch::Selection;
use super::{keys, volumes};

/// Reads `node` past every cache. Returns `None` if no Node has its name and UID.
pub async fn get_node(client: &Client, node: &NodeRef) -> kube::Result<Option<Node>> {
    let found: Option<Node> = Collection::new(client, keys::NODES_PATH).get(&node.name).await?;
    Ok(found.filter(|found| found.metadata.uid == *node.uid))
}

/// Selects the pods that are bound to `node`, in all namespaces.
pub fn select_pods(node: &NodeRef) -> Selection {
    Selection { fields: Some(format!("spec.nodeName={}", node.name)), ..Selection::all("/api/v1/pods") }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: NodeMeta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeMeta {
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    pub taints: Vec<NodeTaint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub volumes_attached: Vec<AttachedVolume>,
    conditions: Vec<NodeCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeCondition {
    r#type: String,
    status: String,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }
}

#[derive(Deserialize)]
pub struct AttachedVolume {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: PodMeta,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodMeta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub annotations: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub owner_references: Vec<OwnerReference>,
    pub finalizers: Vec<String>,
    pub deletion_timestamp: Option<IgnoredAny>,
    pub deletion_grace_period_seconds: Option<i64>,
}

#[derive(Deserialize)]
pub struct OwnerReference {
    kind: String,
    controller: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    priority_class_name: String,
    restart_policy: String,
    volumes: Vec<Value>,
    tolerations: Vec<Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

impl Pod {
    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn is_mirror(&self) -> bool {
        self.metadata.annotations.contains_key("kubernetes.io/config.mirror")
    }

    fn is_controlled_by(&self, kind: &str) -> bool {
        self.metadata.owner_references.iter().any(|owner| owner.kind == kind && owner.controller == Some(true))
    }

    fn get_drain_label(&self) -> Option<&str> {
        self.metadata.labels.get("cluster.x-k8s.io/drain").map(String::as_str)
    }

    /// Returns true for a pod that no drain evicts: a mirror pod, a DaemonSet's pod, or one labelled to be skipped.
    pub fn is_exempt_from_drain(&self) -> bool {
        self.is_mirror() || self.is_controlled_by("DaemonSet") || self.get_drain_label() == Some("skip")
    }

    pub fn is_system_critical(&self) -> bool {
        matches!(self.spec.priority_class_name.as_str(), "system-node-critical" | "system-cluster-critical")
    }

    /// Returns true if the scheduler may bind the pod to a cordoned Node.
    pub fn tolerates_cordon(&self) -> bool {
        let (key, effect) = ("node.kubernetes.io/unschedulable".to_owned(), "NoSchedule".to_owned());
        self.tolerates(&NodeTaint { key, value: String::new(), effect, time_added: None })
    }

    /// Returns the annotation or label that protects this running pod from eviction (D5, protected pods).
    pub fn find_protection_marker(&self) -> Option<&'static str> {
        let is_annotated = |key, value| self.metadata.annotations.get(key).is_some_and(|present| present == value);
        let completes =
            self.is_controlled_by("Job") || matches!(self.spec.restart_policy.as_str(), "Never" | "OnFailure");
        if self.status.phase != "Running" || self.metadata.deletion_timestamp.is_some() {
            None
        } else if is_annotated("karpenter.sh/do-not-disrupt", "true") {
            Some("karpenter.sh/do-not-disrupt=true")
        } else if self.get_drain_label() == Some("wait-completed") {
            Some("cluster.x-k8s.io/drain=wait-completed")
        } else {
            (completes && is_annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"))
                .then_some("cluster-autoscaler.kubernetes.io/safe-to-evict=false")
        }
    }

    /// Returns `NAMESPACE/NAME`.
    pub fn get_qualified_name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    /// Returns true if one of the pod's tolerations matches `taint`, by Kubernetes' rules.
    pub fn tolerates(&self, taint: &NodeTaint) -> bool {
        self.spec.tolerations.iter().any(|Toleration { key, operator, value, effect }| {
            (key.is_empty() || *key == taint.key)
                && (effect.is_empty() || *effect == taint.effect)
                && (operator == "Exists" || *value == taint.value)
        })
    }

    pub fn claims(&self) -> impl Iterator<Item = volumes::Claim> {
        self.spec.volumes.iter().filter_map(|volume| {
            let name = match volume.get("ephemeral") {
                Some(_) => format!("{}-{}", self.metadata.name, volume["name"].as_str()?),
                None => volume["persistentVolumeClaim"]["claimName"].as_str()?.to_owned(),
            };
            Some(volumes::Claim { namespace: self.metadata.namespace.clone(), name })
        })
    }
}
