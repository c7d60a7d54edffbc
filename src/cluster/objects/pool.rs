//! A HerdPool.

use herdbook_actors::{Annotation, Name, PoolKey, PoolSeen, PoolSpec, clip};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::meta::{Meta, parsed};
use crate::cluster::keys;

/// What is kept of a HerdPool.
#[derive(Clone, Debug)]
pub struct PoolObject {
    pub key: PoolKey,
    pub uid: Name,
    pub version: String,
    pub generation: i64,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    /// What the actors hear of it, but for the blueprint and the cluster; or why its spec cannot be read.
    pub seen: Result<PoolSeen, String>,
    pub status: PoolStatus,
}

/// The state of the pool, as herdbook last saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolStatus {
    /// The generation of the spec that this status answers.
    pub observed_generation: i64,
    /// The count that stands, also while spec.replicas is absent.
    pub desired_replicas: i64,
    /// Machines from the grant of their create until their VM is gone. Those that are leaving count too.
    pub replicas: i64,
    /// Machines that have joined, are healthy and are not leaving.
    pub ready_replicas: i64,
    /// Machines of the present template that are not leaving.
    pub updated_replicas: i64,
    /// Machines that have joined and are unhealthy now.
    pub unhealthy_replicas: i64,
    /// Machines whose removal is decided and not yet finished.
    pub leaving_replicas: i64,
    /// Selects the pool's Nodes and HerdMachines.
    pub selector: String,
    /// Why the pool is not yet as its spec asks.
    pub waiting: Vec<Waiting>,
    /// The provider's words, while it refuses to create VMs.
    pub create_error: Option<String>,
    /// The last Ready Node of an autoscaled pool. Cluster Autoscaler uses it to scale up from zero.
    pub node_info: Option<NodeInfo>,
    /// Ready, Reconciling, Stalled, Paused and ReplicasContested; and warnings such as JournalGap while they apply.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<PoolCondition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeInfo {
    /// The Node's label kubernetes.io/arch.
    pub architecture: Option<String>,
    /// The Node's label kubernetes.io/os.
    pub operating_system: Option<String>,
    /// The Node's allocatable ephemeral storage.
    pub ephemeral_storage: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// The waiting reason, such as Drain or Brake.
    pub reason: String,
    /// What the pool waits for, and what would end the wait.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolCondition {
    /// The name of the condition.
    #[serde(rename = "type")]
    pub kind: String,
    /// "True" or "False".
    pub status: String,
    /// The cause in one word.
    pub reason: String,
    /// The cause in a sentence.
    pub message: String,
    /// When the status last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
    /// The generation of the spec that this condition answers.
    pub observed_generation: i64,
}

impl PoolObject {
    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == keys::FINALIZER)
    }

    /// Whether only what the actors never hear of differs, such as the status.
    pub fn says_the_same(&self, other: &PoolObject) -> bool {
        let said = |pool: &PoolObject| {
            let steering =
                pool.seen.as_ref().ok().map(|seen| (seen.paused.clone(), seen.cluster_gone, seen.marks.clone()));
            (pool.uid.clone(), pool.generation, pool.deleting, pool.has_finalizer(), steering)
        };
        said(self) == said(other)
    }
}

impl<'de> Deserialize<'de> for PoolObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<PoolObject, D::Error> {
        #[derive(Deserialize)]
        struct Raw<'a> {
            #[serde(borrow)]
            metadata: Meta<'a>,
            spec: Option<&'a RawValue>,
            status: Option<&'a RawValue>,
        }
        let Raw { metadata: meta, spec, status } = Raw::deserialize(deserializer)?;
        Ok(PoolObject {
            key: PoolKey { namespace: meta.namespace.clone(), name: meta.name.clone() },
            generation: meta.generation,
            deleting: meta.deletion_timestamp.is_some(),
            seen: read_spec(spec).map(|spec| seen(&meta, spec)),
            status: parsed(status),
            uid: meta.uid,
            version: meta.resource_version,
            finalizers: meta.finalizers,
        })
    }
}

fn read_spec(json: Option<&RawValue>) -> Result<PoolSpec, String> {
    let mut json = serde_json::Deserializer::from_str(json.ok_or("the pool has no spec")?.get());
    let spec: PoolSpec = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let mut cause = format!("spec.{error}");
        // The position is one in the API server's JSON, which nobody has before them.
        cause.truncate(cause.rfind(" at line ").unwrap_or(cause.len()));
        clip(&mut cause);
        cause
    })?;
    spec.validate().map(|()| spec)
}

fn seen(meta: &Meta, spec: PoolSpec) -> PoolSeen {
    PoolSeen {
        spec,
        generation: meta.generation,
        edit: meta.edit(&["spec"]),
        replicas_manager: meta.manager_of(&["spec", "replicas"]),
        paused: meta.switch(keys::PAUSED),
        deleting: meta.deletion_timestamp.is_some(),
        cluster_gone: meta.switch(keys::CLUSTER_GONE).is_some(),
        marks: meta.annotation(keys::REMOVE_MACHINES, |_| true).map(marks).unwrap_or_default(),
        ..PoolSeen::default()
    }
}

/// Each machine gets an annotation that names it alone, so a change of the list is no news to the others.
fn marks(list: Annotation) -> Vec<(Name, Annotation)> {
    let names = list.value.split(',').map(str::trim).filter(|name| !name.is_empty());
    let mark = |name: &str| Annotation { key: list.key.clone(), value: name.to_owned(), edit: list.edit.clone() };
    names.map(|name| (name.into(), mark(name))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(annotations: &str, spec: &str) -> PoolObject {
        let meta = format!(r#"{{"name": "a", "uid": "u", "resourceVersion": "1", "annotations": {annotations}}}"#);
        serde_json::from_str(&format!(r#"{{"metadata": {meta}, "spec": {spec}}}"#)).unwrap()
    }

    #[test]
    fn a_bad_spec_is_named_and_the_object_still_reads() {
        let cause = pool("{}", r#"{"health": {"joinTimeout": "1d"}}"#).seen.unwrap_err();
        assert_eq!(cause, r#"spec.health.joinTimeout: "1d" is not a duration; write it like 30s, 5m or 1h30m"#);
        let deep = format!(r#"{{"provider": {}{}}}"#, "[".repeat(1000), "]".repeat(1000));
        assert!(pool("{}", &deep).seen.is_err());
    }

    #[test]
    fn the_autoscaler_names_machines_in_a_list() {
        let marks = pool(r#"{"herdbook.io/remove-machines": "a-1, a-2,,"}"#, "{}").seen.unwrap().marks;
        assert_eq!(marks.iter().map(|(name, _)| &**name).collect::<Vec<_>>(), ["a-1", "a-2"]);
    }
}
