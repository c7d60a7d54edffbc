//! The definitions of HerdPool and HerdMachine, made from the types that read them.

use herdbook_actors::PoolSpec;
use serde_json::{Value, json};

use super::keys::{GROUP, POOL, VERSION};
use super::objects::{CardStatus, PoolStatus};
use super::schema::{structural, with_defaults};
use crate::providers;

/// With a dash and five letters, a machine's name is still a host name and a label value.
pub const MAX_POOL_NAME: usize = 57;

/// Both CustomResourceDefinitions.
pub fn all() -> [Value; 2] {
    [herd_pool(), herd_machine()]
}

/// The schema of a HerdPool's `spec`.
pub fn pool_spec() -> Value {
    let mut spec = with_defaults::<PoolSpec>();
    spec["properties"]["provider"] = providers::schema();
    spec["required"] = json!(["provider"]);
    spec
}

fn herd_pool() -> Value {
    let mut status = structural::<PoolStatus>();
    // Flux and kstatus take a resource with no status as ready.
    status["default"] = json!({"observedGeneration": -1});
    let condition = |field| format!(r#".status.conditions[?(@.type=="Ready")].{field}"#);
    let version = json!({
        "schema": {"openAPIV3Schema": {
            "description": "A pool of machines that herdbook keeps at its count, healthy and up to date.",
            "type": "object",
            "required": ["spec"],
            "properties": {"metadata": {"type": "object"}, "spec": pool_spec(), "status": status},
            "x-kubernetes-validations": [{
                "rule": format!("size(self.metadata.name) <= {MAX_POOL_NAME} && !self.metadata.name.contains('.')"),
                "message": format!(
                    "a pool's name has at most {MAX_POOL_NAME} characters and no dot, as its machines' host names are made of it"
                ),
            }],
        }},
        "subresources": {
            "status": {},
            "scale": {
                "specReplicasPath": ".spec.replicas",
                "statusReplicasPath": ".status.replicas",
                "labelSelectorPath": ".status.selector",
            },
        },
        "additionalPrinterColumns": [
            column("Desired", "integer", ".status.desiredReplicas"),
            column("Current", "integer", ".status.replicas"),
            column("Ready", "integer", ".status.readyReplicas"),
            column("Up-to-date", "integer", ".status.updatedReplicas"),
            column("Status", "string", &condition("reason")),
            column("Age", "date", ".metadata.creationTimestamp"),
            wide("Message", &condition("message")),
        ],
    });
    definition("HerdPool", "hp", version)
}

fn herd_machine() -> Value {
    let description = "A view of one live machine of a HerdPool. Deleting it removes no machine: annotate it with \
                       herdbook.io/remove for that.";
    let version = json!({
        "schema": {"openAPIV3Schema": {
            "description": description,
            "type": "object",
            // With no status subresource, one write makes or changes the whole object.
            "properties": {"status": structural::<CardStatus>()},
        }},
        "additionalPrinterColumns": [
            column("Pool", "string", &format!(".metadata.labels.{}", POOL.replace('.', r"\."))),
            column("Phase", "string", ".status.phase"),
            column("Node", "string", ".status.node"),
            column("Zone", "string", ".status.zone"),
            column("Created-for", "string", ".status.createReason"),
            column("Leaving-for", "string", ".status.removalReason"),
            column("Age", "date", ".metadata.creationTimestamp"),
            wide("Provider-ID", ".status.providerID"),
            wide("Power", ".status.power"),
            wide("Message", ".status.message"),
        ],
    });
    definition("HerdMachine", "hm", version)
}

fn definition(kind: &str, short_name: &str, mut version: Value) -> Value {
    let singular = kind.to_lowercase();
    json_patch::merge(&mut version, &json!({"name": VERSION, "served": true, "storage": true}));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{singular}s.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "singular": singular,
                "plural": format!("{singular}s"),
                "shortNames": [short_name],
                "categories": ["herdbook"],
            },
            "versions": [version],
        },
    })
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

fn wide(name: &str, path: &str) -> Value {
    json!({"name": name, "type": "string", "jsonPath": path, "priority": 1})
}
