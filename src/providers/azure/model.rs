//! The parts of Compute's resources that herdbook reads, and what they mean.

use std::collections::BTreeMap;

use herdbook_actors::{OwnedVm, Power, StopCause, Tags, Vm};
use serde::Deserialize;
use serde_json::Value;

use super::section::VmType;
use super::site::{Site, provider_id};

/// Comes before each key of [`Tags::pairs`]. Azure allows no slash in the name of a tag.
pub const TAG_PREFIX: &str = "herdbook-";

pub type AzureTags = BTreeMap<String, String>;

/// A standalone VM, a member of a Flexible set or an instance of a Uniform set.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub id: String,
    pub etag: Option<String>,
    pub tags: Option<AzureTags>,
    #[serde(default)]
    pub properties: Properties,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Properties {
    pub vm_id: String,
    pub provisioning_state: Option<String>,
    pub instance_view: Option<InstanceView>,
    pub virtual_machine_scale_set: Option<Value>,
    pub priority: Option<String>,
    pub time_created: Option<String>,
    pub os_profile: OsProfile,
    pub storage_profile: StorageProfile,
    pub network_profile: NetworkProfile,
    pub additional_capabilities: Capabilities,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capabilities {
    pub hibernation_enabled: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OsProfile {
    pub computer_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageProfile {
    pub os_disk: Disk,
    /// Whole, as a change must give each back with all that it has.
    pub data_disks: Vec<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Disk {
    pub create_option: String,
    pub delete_option: Value,
    pub managed_disk: Value,
    /// Set for an ephemeral disk, which cannot outlive its VM.
    pub diff_disk_settings: Option<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkProfile {
    pub network_interfaces: Vec<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct InstanceView {
    pub statuses: Vec<Status>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub code: String,
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct ScaleSet {
    pub etag: Option<String>,
    pub tags: Option<AzureTags>,
    pub zones: Option<Vec<String>>,
    #[serde(default)]
    pub sku: Sku,
    pub properties: SetProperties,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Sku {
    pub capacity: Option<usize>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SetProperties {
    pub orchestration_mode: Option<String>,
    pub overprovision: Option<bool>,
    pub provisioning_state: Option<String>,
    pub upgrade_policy: UpgradePolicy,
    pub virtual_machine_profile: Profile,
    pub spot_restore_policy: Policy,
    pub automatic_repairs_policy: Policy,
    pub single_placement_group: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Policy {
    #[serde(alias = "enableAutomaticOSUpgrade")]
    enabled: Option<bool>,
}

impl Policy {
    pub fn is_enabled(&self) -> bool {
        self.enabled == Some(true)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct UpgradePolicy {
    pub mode: Option<String>,
    #[serde(default, rename = "automaticOSUpgradePolicy")]
    pub automatic_os_upgrade_policy: Policy,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Profile {
    pub priority: Option<String>,
}

fn is(value: &Option<String>, word: &str) -> bool {
    value.as_ref().is_some_and(|value| value.eq_ignore_ascii_case(word))
}

impl ScaleSet {
    pub fn kind(&self) -> VmType {
        if is(&self.properties.orchestration_mode, "Flexible") { VmType::VmssFlex } else { VmType::Vmss }
    }

    /// An operation on the set is under way.
    pub fn is_busy(&self) -> bool {
        ["Creating", "Updating"].iter().any(|state| is(&self.properties.provisioning_state, state))
    }

    pub fn has_failed(&self) -> bool {
        is(&self.properties.provisioning_state, "Failed")
    }

    /// A change of the model is carried out on the instances that exist, with no drain.
    pub fn upgrades_itself(&self) -> bool {
        let mode = &self.properties.upgrade_policy.mode;
        mode.is_some() && !is(mode, "Manual")
    }
}

/// Whether a disk was made elsewhere, and not with its VM.
pub fn is_attached(disk: &Value) -> bool {
    says(&disk["createOption"], "Attach")
}

pub fn says(value: &Value, word: &str) -> bool {
    value.as_str().is_some_and(|value| value.eq_ignore_ascii_case(word))
}

impl Resource {
    /// The VM's name, or the instance's number.
    pub fn name(&self) -> &str {
        self.id.rsplit('/').next().unwrap_or_default()
    }

    /// See [`Vm::id`]. It starts with the name, since an adopted VM or an instance does not have its machine's.
    pub fn unique_id(&self) -> String {
        format!("{}/{}", self.name(), self.properties.vm_id).to_lowercase()
    }

    /// The kind of a VM that is not an instance of a Uniform set.
    pub fn kind(&self) -> VmType {
        if self.properties.virtual_machine_scale_set.is_some() { VmType::VmssFlex } else { VmType::Vm }
    }

    pub fn owner(&self) -> Option<Tags> {
        let tags = self.tags.as_ref()?;
        Tags::read(|key| tags.get(&format!("{TAG_PREFIX}{key}")).map(String::as_str))
    }

    pub fn is_deleting(&self) -> bool {
        is(&self.properties.provisioning_state, "Deleting")
    }

    pub fn get_creation_time(&self) -> Option<jiff::Timestamp> {
        self.properties.time_created.as_ref()?.parse().ok()
    }

    /// The VM as the actors know it. `state` is where its instance view is, and `set` is an instance's Uniform set.
    pub fn describe(&self, state: &Resource, site: &Site, set: Option<&ScaleSet>, tags: Tags) -> OwnedVm {
        let priority = set.map_or(&self.properties.priority, |set| &set.properties.virtual_machine_profile.priority);
        let Standing { power, deallocated, detail, stop_cause } = state.standing();
        // Azure does not say who deallocated a Spot VM.
        let is_deallocated_spot = deallocated && (is(priority, "Spot") || is(priority, "Low"));
        let can_hibernate = self.properties.additional_capabilities.hibernation_enabled == Some(true);
        let stop_cause = match (stop_cause, set.map(|set| &set.properties)) {
            (Some(_), Some(set)) if is_deallocated_spot && set.spot_restore_policy.is_enabled() => {
                Some(StopCause::RestartPending)
            }
            // A repair restarts, reimages or replaces the instance, at a time that the API does not report.
            (Some(StopCause::PoweredOff), Some(set)) if set.automatic_repairs_policy.is_enabled() => None,
            // A guest that hibernates by itself is `stopped`, with no hibernation status.
            (Some(StopCause::PoweredOff), _) if can_hibernate && !deallocated => None,
            (cause, _) => cause,
        };
        let hostname = self.properties.os_profile.computer_name.as_deref().map(str::to_lowercase);
        let created = self.get_creation_time();
        let vm = Vm {
            id: self.unique_id().into(),
            site: site.name(),
            provider_id: provider_id(&self.id),
            power,
            // A person may have deallocated it, and an adopted VM is not herdbook's to delete at once.
            evicted: is_deallocated_spot && !self.is_adopted(&tags, set.is_some()),
            hostname: hostname.filter(|name| **name != *tags.machine.name).map(Into::into),
            kind: Some(set.map_or(self.kind(), ScaleSet::kind).name().into()),
            detail,
            stop_cause,
            ephemeral_root: None,
            changed_by: None,
        };
        OwnedVm { tags, vm, created: created.map(|time| time.as_millisecond()) }
    }

    /// Returns true if herdbook did not create this VM or instance, whose machine has `tags`.
    fn is_adopted(&self, tags: &Tags, is_instance: bool) -> bool {
        let name = &tags.machine.name;
        // An adopted machine has its Node's name. Azure never gives an instance a name that herdbook generated.
        let is_hostname = is(&self.properties.os_profile.computer_name, name);
        let keeps_os_disk = !says(&self.properties.storage_profile.os_disk.delete_option, "Delete");
        !name.starts_with(&format!("{}-", tags.pool.name)) || if is_instance { is_hostname } else { keeps_os_disk }
    }

    /// The status with this prefix, and the rest of its code.
    fn status(&self, prefix: &str) -> Option<(&Status, &str)> {
        let statuses = &self.properties.instance_view.as_ref()?.statuses;
        statuses.iter().find_map(|status| Some((status, status.code.strip_prefix(prefix)?)))
    }

    pub fn standing(&self) -> Standing {
        let power = self.status("PowerState/").map(|(_, power)| power);
        let (status, step) = self.status("ProvisioningState/").unzip();
        let step = step.or(self.properties.provisioning_state.as_deref()).unwrap_or_default();
        let (step, code) = step.split_once('/').unwrap_or((step, "an operation has failed"));
        let (creating, failed) = (step.eq_ignore_ascii_case("creating"), step.eq_ignore_ascii_case("failed"));
        let message = status.and_then(|status| status.message.as_ref());
        let failure = failed.then(|| message.map_or_else(|| code.to_owned(), |message| format!("{code}: {message}")));

        // The provisioning state is that of the last operation, which may be no more than attaching a disk. So a
        // failure alone condemns no VM: it must also have no power state, or a guest that could not be set up.
        let stillborn = failed
            && (power.is_none() && status.is_some()
                || code.starts_with("OSProvisioning") && code != "OSProvisioningTimedOut"
                || code.contains("Allocation") && power != Some("running"));
        let state = match power {
            _ if stillborn => Power::Failed,
            Some("running" | "stopping" | "deallocating") => Power::Running,
            _ if creating => Power::Starting,
            Some("starting") => Power::Starting,
            Some("stopped" | "deallocated") => Power::Stopped,
            _ => Power::Unknown,
        };
        let deallocated = state == Power::Stopped && power == Some("deallocated");
        let stop_cause = if state == Power::Stopped { self.get_stop_cause(step, code) } else { None };
        let plain = if stop_cause == Some(StopCause::Suspended) {
            Some("hibernated")
        } else if deallocated {
            Some("deallocated")
        } else {
            (state == Power::Unknown).then_some("Azure lists no power state")
        };
        Standing { power: state, deallocated, detail: failure.or(plain.map(str::to_owned)), stop_cause }
    }

    /// Why a `stopped` or `deallocated` VM is stopped. `step` and `code` are the parts of its provisioning status.
    fn get_stop_cause(&self, step: &str, code: &str) -> Option<StopCause> {
        // A start, redeploy, reimage or resize passes through both power states, with the provisioning state `Updating`.
        let is_final = |step: &str| ["succeeded", "failed", "deleting"].contains(&step.to_lowercase().as_str());
        let is_idle = is_final(step) && self.properties.provisioning_state.as_deref().is_none_or(is_final);
        match self.status("HibernationState/") {
            Some((_, state)) => state.eq_ignore_ascii_case("hibernated").then_some(StopCause::Suspended),
            None => (is_idle && !code.contains("Hibernat")).then_some(StopCause::PoweredOff),
        }
    }
}

/// What an instance view says.
pub struct Standing {
    pub power: Power,
    deallocated: bool,
    pub detail: Option<String>,
    pub stop_cause: Option<StopCause>,
}

/// The owner's tags as Azure holds them.
pub fn azure_tags(tags: &Tags) -> impl Iterator<Item = (String, String)> {
    tags.pairs().into_iter().map(|(key, value)| (format!("{TAG_PREFIX}{key}"), value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_vm_that_never_came_up_has_failed() {
        for (step, power, expected) in [
            ("creating", None, Power::Starting),
            ("creating", Some("deallocated"), Power::Starting),
            ("succeeded", Some("running"), Power::Running),
            ("updating", Some("deallocating"), Power::Running),
            ("succeeded", Some("stopped"), Power::Stopped),
            ("succeeded", None, Power::Unknown),
            ("failed/ZonalAllocationFailed", Some("deallocated"), Power::Failed),
            ("failed/InternalOperationError", None, Power::Failed),
            ("failed/OSProvisioningClientError", Some("running"), Power::Failed),
            ("failed/OSProvisioningTimedOut", Some("running"), Power::Running),
            ("failed/AttachDiskWhileBeingDetached", Some("running"), Power::Running),
            ("failed/VMExtensionProvisioningError", Some("stopped"), Power::Stopped),
        ] {
            let codes = [Some(format!("ProvisioningState/{step}")), power.map(|power| format!("PowerState/{power}"))];
            let statuses: Vec<_> = codes.into_iter().flatten().map(|code| json!({"code": code})).collect();
            let vm = json!({"id": "a", "properties": {"instanceView": {"statuses": statuses}}});
            assert_eq!(Resource::deserialize(vm).unwrap().standing().power, expected, "{step} {power:?}");
        }
        let unseen = json!({"id": "a", "properties": {"provisioningState": "Failed"}});
        assert_eq!(Resource::deserialize(unseen).unwrap().standing().power, Power::Unknown);
    }
}
