//! The little that is read of KubeVirt's objects, and the tags that are written on them.

use std::collections::BTreeMap;

use herdbook_actors::{EphemeralRoot, Name, OwnedVm, Power, Tags, Vm, VmRef, digest};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::history::InstanceHistory;
use super::power;
use crate::cluster::keys::PREFIX;

/// On an adopted VM, whose name need not be its machine's.
pub const ADOPTED_LABEL: &str = "herdbook.io/adopted-as";
/// On an adopted VM: its own name.
pub const ADOPTED_VM_ANNOTATION: &str = "herdbook.io/adopted-vm";
pub const PROVIDER_ID_PREFIX: &str = "kubevirt://";

pub fn annotations(tags: &Tags) -> Value {
    tags.pairs().into_iter().map(|(key, value)| ([PREFIX, key].concat(), Value::from(value))).collect()
}

/// A hash, as a Node's name can be too long for a label.
pub fn adopted_label(machine: &str) -> String {
    digest(json!(machine))
}

pub fn user_data_secret(machine: &str) -> String {
    format!("{machine}-userdata")
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Meta,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: Name,
    pub namespace: Name,
    pub uid: Name,
    pub resource_version: String,
    pub generation: i64,
    pub finalizers: Vec<String>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub annotations: Annotations,
    #[serde(rename = "labels", deserialize_with = "has_adopted_label")]
    pub is_adopted: bool,
    pub owner_references: Vec<OwnerReference>,
    /// The field manager that last set a VM's run strategy.
    #[serde(rename = "managedFields", deserialize_with = "power_manager")]
    pub power_manager: Option<String>,
}

/// What is read of an object's annotations.
#[derive(Clone, Default)]
pub struct Annotations {
    pub tags: Option<Box<Tags>>,
    /// The value of [`ADOPTED_VM_ANNOTATION`].
    pub adopted_vm_name: Option<Name>,
    has_ignition_data: bool,
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Annotations, D::Error> {
        let all = Option::<BTreeMap<String, String>>::deserialize(deserializer)?.unwrap_or_default();
        Ok(Annotations {
            tags: Tags::read(|key| all.get(&[PREFIX, key].concat()).map(String::as_str)).map(Box::new),
            adopted_vm_name: all.get(ADOPTED_VM_ANNOTATION).map(|name| name.as_str().into()),
            has_ignition_data: all.contains_key("kubevirt.io/ignitiondata"),
        })
    }
}

impl Meta {
    /// Returns true if the ownership annotations name the machine of `vm`. They do so on a clone as well.
    pub fn belongs_to(&self, vm: &VmRef) -> bool {
        let same = |tags: &Tags| tags.installation == vm.installation && tags.pool == vm.pool;
        self.annotations.tags.as_ref().is_some_and(|tags| same(tags) && tags.machine.name == vm.machine)
    }

    /// Returns true if this VM is the one on which herdbook wrote the ownership annotations. A clone, or a snapshot that
    /// is restored under another name, has copies of them.
    pub fn is_original(&self) -> bool {
        let Annotations { tags, adopted_vm_name, .. } = &self.annotations;
        tags.as_ref().is_some_and(|tags| *adopted_vm_name.as_ref().unwrap_or(&tags.machine.name) == self.name)
    }
}

fn has_adopted_label<'de, D: Deserializer<'de>>(labels: D) -> Result<bool, D::Error> {
    Ok(Option::<BTreeMap<String, IgnoredAny>>::deserialize(labels)?.is_some_and(|all| all.contains_key(ADOPTED_LABEL)))
}

fn power_manager<'de, D: Deserializer<'de>>(entries: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Entry {
        manager: Option<String>,
        subresource: Option<String>,
        fields_v1: Option<Box<RawValue>>,
    }
    let sets_power = |entry: &Entry| {
        let fields = entry.fields_v1.as_deref().map_or("", RawValue::get);
        entry.subresource.is_none() && (fields.contains(r#""f:runStrategy""#) || fields.contains(r#""f:running""#))
    };
    Ok(Vec::<Entry>::deserialize(entries)?.into_iter().rfind(sets_power).and_then(|entry| entry.manager))
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct VirtualMachine {
    pub metadata: Meta,
    pub spec: VmSpec,
    pub status: VmStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VmSpec {
    pub run_strategy: Option<String>,
    pub running: Option<bool>,
    pub data_volume_templates: Vec<Object>,
    pub template: Box<Template>,
    preference: Option<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Template {
    metadata: Meta,
    pub spec: InstanceSpec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VmStatus {
    pub printable_status: Option<String>,
    /// The strategy that KubeVirt's controller is acting on.
    pub run_strategy: Option<String>,
    pub observed_generation: i64,
    pub state_change_requests: Vec<StateChange>,
    pub conditions: Vec<Condition>,
    pub virtual_machine_state_volume: StateVolume,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateVolume {
    pub persistent_volume_claim_info: Named,
}

#[derive(Clone, Deserialize)]
pub struct StateChange {
    pub action: String,
}

/// A VirtualMachineInstance: one run of a VM.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Instance {
    pub metadata: Meta,
    pub spec: InstanceSpec,
    pub status: InstanceStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceSpec {
    pub eviction_strategy: Option<String>,
    pub termination_grace_period_seconds: Option<i64>,
    pub volumes: Vec<Volume>,
    #[serde(rename = "domain", deserialize_with = "has_tpm_or_efi")]
    has_tpm_or_efi: bool,
}

fn has_tpm_or_efi<'de, D: Deserializer<'de>>(domain: D) -> Result<bool, D::Error> {
    let domain = Value::deserialize(domain)?;
    Ok(["/devices/tpm", "/firmware/bootloader/efi"].iter().any(|path| domain.pointer(path).is_some()))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceStatus {
    pub phase: String,
    pub reason: String,
    pub node_name: String,
    pub evacuation_node_name: String,
    /// The host of each launcher pod that has not terminated, by pod UID.
    pub active_pods: BTreeMap<String, String>,
    pub conditions: Vec<Condition>,
    pub migration_state: MigrationState,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

impl InstanceStatus {
    pub fn find_condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MigrationState {
    source_state: MigrationEndpoint,
    target_state: MigrationEndpoint,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MigrationEndpoint {
    sync_address: Option<String>,
}

impl MigrationState {
    /// Returns true for a migration to or from a VM in another namespace or cluster.
    pub fn is_decentralized(&self) -> bool {
        self.source_state.sync_address.is_some() || self.target_state.sync_address.is_some()
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub data_volume: Option<Named>,
    pub persistent_volume_claim: Option<Named>,
    host_disk: Option<IgnoredAny>,
    container_disk: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
    cloud_init_no_cloud: Option<CloudInit>,
    cloud_init_config_drive: Option<CloudInit>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CloudInit {
    secret_ref: Named,
    user_data: Option<IgnoredAny>,
    user_data_base64: Option<IgnoredAny>,
    network_data: Option<IgnoredAny>,
    network_data_base64: Option<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    #[serde(alias = "claimName")]
    pub name: String,
}

impl VirtualMachine {
    pub fn strategy(&self) -> &str {
        let by_running = if self.spec.running == Some(false) { "Halted" } else { "Always" };
        self.spec.run_strategy.as_deref().unwrap_or(by_running)
    }

    /// Whether it boots from a Secret that herdbook made.
    pub fn has_user_data_secret(&self) -> bool {
        let own = user_data_secret(&self.metadata.name);
        self.list_cloud_init_sources().any(|source| source.secret_ref.name == own)
    }

    /// Returns true if the spec itself holds user data, which a message of KubeVirt could quote.
    pub fn has_inline_user_data(&self) -> bool {
        let is_inline = |source: &CloudInit| {
            source
                .user_data
                .or(source.user_data_base64)
                .or(source.network_data)
                .or(source.network_data_base64)
                .is_some()
        };
        self.spec.template.metadata.annotations.has_ignition_data || self.list_cloud_init_sources().any(is_inline)
    }

    fn list_cloud_init_sources(&self) -> impl Iterator<Item = &CloudInit> {
        let volumes = self.spec.template.spec.volumes.iter();
        volumes.flat_map(|volume| [&volume.cloud_init_no_cloud, &volume.cloud_init_config_drive]).flatten()
    }

    /// Returns true if it boots with herdbook's user data, and each new instance starts with blank disks only.
    pub fn has_ephemeral_root(&self) -> bool {
        let volumes = &self.spec.template.spec.volumes;
        let is_persistent = |volume: &Volume| {
            volume.data_volume.is_some() || volume.persistent_volume_claim.is_some() || volume.host_disk.is_some()
        };
        volumes.iter().any(|volume| volume.container_disk.or(volume.ephemeral).is_some())
            && !volumes.iter().any(is_persistent)
            && self.has_user_data_secret()
    }

    /// Returns true unless it certainly has no claim for TPM and EFI state. A preference can turn on either.
    pub fn may_have_state_claim(&self) -> bool {
        self.spec.template.spec.has_tpm_or_efi
            || self.spec.preference.is_some()
            || !self.status.virtual_machine_state_volume.persistent_volume_claim_info.name.is_empty()
    }

    /// What the actors are told of it, if it has an owner. `history` must include `instance`.
    pub fn report(&self, site: &Name, instance: Option<&Instance>, history: &InstanceHistory) -> Option<OwnedVm> {
        let Meta { name, creation_timestamp, annotations, .. } = &self.metadata;
        let tags = annotations.tags.as_deref()?.clone();
        let hostname = (*name != tags.machine.name).then(|| name.clone());
        let vm = Vm { hostname, ..self.describe(site, instance, history) };
        Some(OwnedVm { tags, vm, created: creation_timestamp.map(Timestamp::as_millisecond) })
    }

    /// The same, whoever owns it.
    pub fn describe(&self, site: &Name, instance: Option<&Instance>, history: &InstanceHistory) -> Vm {
        let Meta { name, uid, power_manager, .. } = &self.metadata;
        let (power, detail) = power::judge(self, instance, history);
        let running = instance.filter(|instance| instance.status.phase == "Running");
        let instance_id = running.map(|instance| instance.metadata.uid.clone());
        Vm {
            id: uid.clone(),
            site: site.clone(),
            provider_id: [PROVIDER_ID_PREFIX, name].concat().into(),
            power,
            evicted: instance.is_some_and(|instance| power::must_leave_host(self, instance)),
            ephemeral_root: self.has_ephemeral_root().then_some(EphemeralRoot { instance_id }),
            hostname: None,
            kind: None,
            detail,
            stop_cause: power::find_stop_cause(self, instance, history).filter(|_| power == Power::Stopped),
            changed_by: power_manager.clone().filter(|_| self.strategy() == "Halted"),
        }
    }
}

impl Instance {
    /// One of an earlier VM of the same name is not.
    pub fn is_run_of(&self, vm: &VirtualMachine) -> bool {
        let mut owners = self.metadata.owner_references.iter().filter(|owner| owner.kind == "VirtualMachine");
        owners.all(|owner| owner.uid == *vm.metadata.uid)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }
}

/// Parses `object` from text, as the raw values in `managedFields` require.
#[cfg(test)]
pub fn parse_object<T: serde::de::DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}
