//! `spec.provider.azure`. The comments on its fields are what `kubectl explain` shows.

use herdbook_actors::{Blueprint, Layout, digest};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::error::{Error, Result};
use super::site::Site;
use crate::providers::free_form;
use crate::providers::schema::CredentialsSecret;

/// VMs on Azure: standalone, or in a Uniform or Flexible scale set.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Section {
    /// The subscription that holds the VMs.
    pub subscription_id: String,
    /// The resource group that holds the VMs. It must exist.
    pub resource_group: String,
    /// The region, such as westeurope.
    pub location: String,
    /// The scale set in which new VMs are made. It must exist. Whether it is Uniform or Flexible is detected.
    pub scale_set: Option<String>,
    /// Limits the pool to one kind of VM: vm (or standard), vmss (Uniform) or vmssflex (Flexible). Unset detects the
    /// kind of each scale set and each machine.
    pub vm_type: Option<VmType>,
    /// The Resource Manager body of a VM. It is needed unless the scale set is Uniform, which has its own model.
    #[serde(default)]
    #[schemars(schema_with = "free_form")]
    pub virtual_machine: Option<Map<String, Value>>,
    /// The Secret that holds a service principal, under the keys tenantId, clientId and clientSecret.
    pub credentials_secret: Option<CredentialsSecret>,
    /// Uses herdbook's own identity instead of a Secret: Workload or Managed.
    pub identity: Option<OwnIdentity>,
    /// Which VMs spec.adopt may take. By default these are the standalone VMs and Flexible set members in resourceGroup.
    pub adoption: Option<Adoption>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Adoption {
    /// Further resource groups whose VMs may be adopted, each as GROUP or SUBSCRIPTION/GROUP.
    #[schemars(length(max = 64))]
    resource_groups: Option<Vec<String>>,
    /// Uniform scale sets besides scaleSet whose instances may be adopted, in resourceGroup or one of resourceGroups.
    #[schemars(length(max = 64))]
    scale_sets: Option<Vec<String>>,
    /// Must be true to adopt instances of a Uniform scale set. Azure deletes an instance's OS disk and the data disks of
    /// the set's model with the instance, and cannot keep them.
    allow_instance_disk_deletion: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(extend("enum" = ["vm", "standard", "vmss", "vmssflex"]))]
pub enum VmType {
    #[serde(alias = "standard")]
    Vm,
    Vmss,
    VmssFlex,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
pub enum OwnIdentity {
    Workload,
    Managed,
}

impl VmType {
    pub fn name(self) -> &'static str {
        match self {
            VmType::Vm => "vm",
            VmType::Vmss => "vmss",
            VmType::VmssFlex => "vmssflex",
        }
    }

    /// Refuses `what`, which is of one of these kinds, if the pool is limited to another.
    pub(super) fn admit(only: Option<VmType>, what: impl std::fmt::Display, kinds: &[VmType]) -> Result<()> {
        let Some(only) = only.filter(|only| !kinds.contains(only)) else { return Ok(()) };
        let kinds = kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(" or ");
        Err(Error::Refused(format!(
            "vmType is {}, but {what} is of the kind {kinds}: correct vmType, or leave it out to have the kind detected",
            only.name()
        )))
    }
}

impl Section {
    pub(super) fn blueprint(&self, written: &Value) -> Result<Blueprint> {
        let site = self.get_site()?;
        self.list_adoption_groups()?;
        match (&self.scale_set, self.vm_type) {
            (Some(set), only) => {
                VmType::admit(only, format!("the scale set {set}"), &[VmType::Vmss, VmType::VmssFlex])?
            }
            (None, only) => VmType::admit(only, "a pool with no scaleSet", &[VmType::Vm])?,
        }
        let mut shape = written.as_object().cloned().unwrap_or_default();
        shape.retain(|field, _| !["adoption", "credentialsSecret", "identity", "vmType"].contains(&field.as_str()));
        let common = Layout { shape: digest(shape.into()), networks: Vec::new() };
        Ok(Blueprint { provider: "azure".into(), site: site.name(), common, zones: Default::default() })
    }

    pub(super) fn get_site(&self) -> Result<Site> {
        Site::new(&self.subscription_id, &self.resource_group, self.scale_set.as_deref())
    }

    fn list_adoption_groups(&self) -> Result<Vec<Site>> {
        let listed = self.adoption.iter().flat_map(|adoption| adoption.resource_groups.iter().flatten());
        let parse = |entry: &String| {
            let (subscription, group) = entry.split_once('/').unwrap_or((&self.subscription_id, entry));
            Site::new(subscription, group, None)
                .map_err(|error| Error::Refused(format!("adoption.resourceGroups: {error}")))
        };
        [&self.resource_group].into_iter().chain(listed).map(parse).collect()
    }

    /// Refuses to adopt a VM at `site` unless its resource group is allowed. A kubelet chooses its provider ID, and so
    /// could name any VM that the credentials can delete.
    pub(super) fn check_adoption_group(&self, site: &Site) -> Result<()> {
        let group = site.group();
        if self.list_adoption_groups()?.contains(&group) {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "the VM is in {group}, which is not the pool's resourceGroup: to adopt it, add that group to \
             spec.provider.azure.adoption.resourceGroups"
        )))
    }

    /// Refuses to adopt an instance of the Uniform set at `site` unless the set and the loss of its disks are allowed.
    pub(super) fn check_instance_adoption(&self, site: &Site) -> Result<()> {
        let Adoption { scale_sets, allow_instance_disk_deletion, .. } = self.adoption.clone().unwrap_or_default();
        let is_listed = scale_sets.iter().flatten().any(|name| site.set == Some(name.to_lowercase()));
        if !is_listed && *site != self.get_site()? {
            return Err(Error::Refused(format!(
                "the VM is an instance of {site}, which is not the pool's scaleSet: to adopt it, add the set's name to \
                 spec.provider.azure.adoption.scaleSets"
            )));
        }
        if allow_instance_disk_deletion != Some(true) {
            return Err(Error::Refused(format!(
                "Azure cannot keep the disks of an instance of {site} when it is deleted: to adopt it, set \
                 spec.provider.azure.adoption.allowInstanceDiskDeletion to true"
            )));
        }
        Ok(())
    }

    /// Azure's name for a zone. A Node's label has the region in front, and `spec.zones` may too.
    pub(super) fn zone<'a>(&self, zone: &'a str) -> &'a str {
        zone.strip_prefix(&format!("{}-", self.location.to_lowercase().replace(' ', ""))).unwrap_or(zone)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shape(more: Value) -> Result<String> {
        let mut written = json!({"subscriptionId": "s", "resourceGroup": "g", "location": "westeurope"});
        json_patch::merge(&mut written, &more);
        Ok(Section::deserialize(&written).unwrap().blueprint(&written)?.common.shape)
    }

    #[test]
    fn only_what_shapes_a_vm_starts_a_rollout() {
        let plain = shape(json!({})).unwrap();
        assert_eq!(plain, "74defe7dca4f");
        for same in [
            json!({"vmType": "standard"}),
            json!({"adoption": {"scaleSets": ["a"]}}),
            json!({"identity": "Managed"}),
            json!({"credentialsSecret": {"name": "a"}}),
        ] {
            assert_eq!(shape(same).unwrap(), plain);
        }
        for other in [json!({"scaleSet": "a"}), json!({"virtualMachine": {}}), json!({"location": "eastus"})] {
            assert_ne!(shape(other).unwrap(), plain);
        }
    }

    #[test]
    fn a_vm_type_that_contradicts_the_section_is_named() {
        for wrong in
            [json!({"vmType": "vm", "scaleSet": "a"}), json!({"vmType": "vmss"}), json!({"vmType": "vmssflex"})]
        {
            assert!(shape(wrong).unwrap_err().to_string().starts_with("vmType is vm"));
        }
    }
}
