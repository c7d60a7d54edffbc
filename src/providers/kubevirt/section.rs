//! The `kubevirt` section of a pool.

use herdbook_actors::{Blueprint, Layout, PoolKey, SecretRef, digest};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::providers::secrets::is_object_name;

/// KubeVirt VirtualMachines, each named after its machine.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Section {
    /// The spec of a KubeVirt VirtualMachine. runStrategy is Always unless it is given.
    #[schemars(schema_with = "super::identity::build_template_schema")]
    pub virtual_machine: Value,
    /// The namespace of the VMs. Unset means the pool's.
    #[schemars(length(min = 1, max = 63), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// The Secret that holds the kubeconfig of KubeVirt's cluster, by default under the key "value". Unset means this
    /// cluster.
    pub kubeconfig_secret: Option<SecretRef>,
}

impl Section {
    pub fn blueprint(&self, pool: &PoolKey, written: &Value) -> Result<Blueprint, String> {
        if let Some(namespace) = self.namespace.as_ref().filter(|namespace| !is_object_name(namespace)) {
            return Err(format!("{namespace:?} is not the name of a namespace"));
        }
        super::manifest::check(&self.virtual_machine)?;
        let namespace = self.namespace.as_deref().unwrap_or(&pool.namespace);
        let mut shape = written.clone();
        if let Some(fields) = shape.as_object_mut() {
            fields.remove("kubeconfigSecret");
        }
        Ok(Blueprint {
            provider: "kubevirt".into(),
            site: if self.kubeconfig_secret.is_some() { format!("{namespace}@").into() } else { namespace.into() },
            common: Layout { shape: digest(shape), networks: Vec::new() },
            ..Blueprint::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use herdbook_actors::PoolSpec;
    use serde_json::json;

    use super::*;
    use crate::providers::blueprint;

    fn template(section: Value) -> Result<String, String> {
        let blueprint = blueprint(&PoolKey::new("default", "workers"), &json!({"kubevirt": section}))?;
        Ok(blueprint.template(&PoolSpec::default(), None).to_string())
    }

    #[test]
    fn the_hash_never_changes_and_leaves_out_credentials() {
        let vm = json!({"template": {"spec": {"domain": {"cpu": {"cores": 2}, "devices": {}}}}});
        let pinned = Ok("bc5eda2e8988".to_owned());
        assert_eq!(template(json!({"virtualMachine": vm})), pinned);
        assert_eq!(
            template(json!({"virtualMachine": vm, "kubeconfigSecret": {"name": "a"}, "namespace": null})),
            pinned
        );
        assert_ne!(template(json!({"virtualMachine": vm, "namespace": "vms"})), pinned);
        assert_ne!(template(json!({"virtualMachine": {}})), pinned);
    }

    #[test]
    fn a_bad_section_is_refused_with_the_place_of_the_fault() {
        let cases = [
            (json!({}), "spec.provider.kubevirt: missing field `virtualMachine`"),
            (json!({"virtualMachine": {}, "nameSpace": "a"}), "unknown field `nameSpace`"),
            (json!({"virtualMachine": {}, "namespace": "a/../b"}), "not the name of a namespace"),
            (json!({"virtualMachine": {}, "kubeconfigSecret": {"name": 1}}), "kubevirt.kubeconfigSecret.name: invalid"),
            (json!({"virtualMachine": "hunter2"}), "virtualMachine must be an object"),
            (json!({"virtualMachine": {"template": {"spec": 1}}}), "virtualMachine.template.spec must be an object"),
            (json!({"virtualMachine": {"template": {"spec": {"volumes": ["hunter2"]}}}}), "volumes must be a list of"),
            (json!({"virtualMachine": {"dataVolumeTemplates": [{}]}}), "needs a metadata.name"),
            (json!({"virtualMachine": {"kind": "VirtualMachine", "spec": {}}}), "only what stands under its spec"),
            (json!({"virtualMachine": {"runStrategy": "Halted"}}), "would never start"),
            (json!({"virtualMachine": {"running": false}}), "would never start"),
            (json!({"virtualMachine": {"template": {"spec": {"hostname": "a"}}}}), "the same name"),
        ];
        for (section, expected) in cases {
            let error = template(section).unwrap_err();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}
