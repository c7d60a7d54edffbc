//! What the fake Azure holds, and how its operations change that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use base64::prelude::*;
use serde_json::{Value, json};

use super::{COMPUTE, LOCATION};

const OPERATION_TIME: Duration = Duration::from_millis(60);

/// A standalone VM, a member of a Flexible set or an instance of a Uniform set.
#[derive(Clone, Debug)]
pub struct AzureVm {
    /// The resource as Azure returns it, less what changes by itself.
    pub body: Value,
    pub power: Option<&'static str>,
    /// What follows `ProvisioningState/`.
    pub step: String,
    /// What follows `HibernationState/`, if the instance view has that status.
    pub hibernation: Option<&'static str>,
    pub custom_data: Option<String>,
    /// Lists and look-ups deny it.
    pub hidden: bool,
    pub(super) etag: u64,
    /// The Uniform set that it is an instance of.
    pub(super) set: Option<String>,
}

#[derive(Clone, Debug)]
pub struct AzureSet {
    pub body: Value,
    pub custom_data: Option<String>,
    pub(super) etag: u64,
}

pub(super) enum Effect {
    Boot(Vec<String>),
    /// Boots instances, and deletes the spares of overprovisioning.
    Grow {
        set: String,
        new: Vec<String>,
        spares: Vec<String>,
    },
    Destroy(Vec<String>),
    Nothing,
}

pub(super) struct Operation {
    due: Instant,
    effect: Effect,
    pub status: Value,
    /// The set that it works on.
    pub set: Option<String>,
}

/// Keys are resource IDs in lower case.
#[derive(Default)]
pub struct World {
    pub vms: BTreeMap<String, AzureVm>,
    pub sets: BTreeMap<String, AzureSet>,
    /// The NICs and disks that exist.
    pub parts: BTreeSet<String>,
    /// The most VMs that existed at once, and how many there ever were.
    pub peak: usize,
    pub made: usize,
    /// More VMs than this are refused at once.
    pub quota: Option<usize>,
    /// New VMs end with this error.
    pub allocation_error: Option<&'static str>,
    /// Deletes end with this error.
    pub delete_error: Option<&'static str>,
    /// A raise of a set's capacity ends with this error, and with its instances and the added capacity removed.
    pub scale_out_error: Option<&'static str>,
    /// The data disks of the image of new VMs. Azure creates them even if the request does not list them.
    pub image_data_disk_count: usize,
    /// No operation ends.
    pub stalled: bool,
    /// New VMs are hidden.
    pub slow_to_show: bool,
    pub page_size: usize,
    pub(super) operations: Vec<Operation>,
}

impl AzureVm {
    pub fn id(&self) -> &str {
        self.body["id"].as_str().unwrap()
    }

    pub fn provider_id(&self) -> String {
        format!("azure://{}", self.id())
    }

    pub fn hostname(&self) -> String {
        self.body["properties"]["osProfile"]["computerName"].as_str().unwrap().to_lowercase()
    }

    pub(super) fn instance_view(&self) -> Value {
        let mut step = json!({"code": format!("ProvisioningState/{}", self.step)});
        if self.step.starts_with("failed") {
            step["message"] = json!("The operation could not be completed.");
        }
        let power = self.power.map(|power| json!({"code": format!("PowerState/{power}")}));
        let hibernation = self.hibernation.map(|state| json!({"code": format!("HibernationState/{state}")}));
        json!({"statuses": Vec::from_iter([step].into_iter().chain(power).chain(hibernation))})
    }

    /// Its NICs and disks, each with whether it goes with the VM.
    fn parts(&self) -> Vec<(String, bool)> {
        let (storage, network) =
            (&self.body["properties"]["storageProfile"], &self.body["properties"]["networkProfile"]);
        let part = |id: &Value, option: &Value| (id.as_str().unwrap().to_owned(), option == "Delete");
        let disks = [&storage["osDisk"]].into_iter().chain(storage["dataDisks"].as_array().unwrap());
        let nics = network["networkInterfaces"].as_array().unwrap().iter();
        let disks = disks.map(|disk| part(&disk["managedDisk"]["id"], &disk["deleteOption"]));
        disks.chain(nics.map(|nic| part(&nic["id"], &nic["properties"]["deleteOption"]))).collect()
    }
}

impl AzureSet {
    pub fn capacity(&self) -> usize {
        self.body["sku"]["capacity"].as_u64().unwrap() as usize
    }
}

pub(super) fn take_custom_data(os_profile: Option<&mut Value>) -> Option<String> {
    let data = os_profile?.as_object_mut()?.remove("customData")?;
    Some(String::from_utf8(BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap())
}

impl World {
    /// The VM whose computer name, or whose provider ID, this is.
    pub fn vm(&mut self, name: &str) -> &mut AzureVm {
        let named = |vm: &&mut AzureVm| vm.hostname() == name || vm.provider_id().eq_ignore_ascii_case(name);
        self.vms.values_mut().find(named).unwrap_or_else(|| panic!("there is no VM {name}"))
    }

    pub fn set(&mut self, name: &str) -> &mut AzureSet {
        self.sets.get_mut(&set_id(name).to_lowercase()).unwrap()
    }

    /// Makes a running VM as another tool would, and gives its provider ID. Its NIC and disk outlive it.
    pub fn add_vm(&mut self, name: &str, more: Value) -> String {
        let mut body = json!({"properties": {"osProfile": {"computerName": name}}});
        json_patch::merge(&mut body, &more);
        let key = self.make_vm(&format!("{COMPUTE}/virtualMachines/{name}"), body, None);
        self.boot(&key);
        self.vms[&key].provider_id()
    }

    /// Makes a scale set of this orchestration mode, with running instances.
    pub fn add_set(&mut self, name: &str, mode: &str, capacity: usize, more: Value) {
        let mut body = json!({
            "id": set_id(name),
            "name": name,
            "location": LOCATION,
            "sku": {"name": "Standard_D2s_v5", "capacity": 0},
            "properties": {"orchestrationMode": mode, "provisioningState": "Succeeded"},
        });
        if mode == "Uniform" {
            json_patch::merge(
                &mut body["properties"],
                &json!({"overprovision": true, "upgradePolicy": {"mode": "Manual"}}),
            );
        }
        json_patch::merge(&mut body, &more);
        self.sets.insert(set_id(name).to_lowercase(), AzureSet { body, custom_data: None, etag: 1 });
        self.grow(name, capacity);
    }

    /// Raises a set's capacity from outside, with effect at once.
    pub fn grow(&mut self, name: &str, more: usize) {
        self.set(name).body["sku"]["capacity"] = json!(self.set(name).capacity() + more);
        for _ in 0..more {
            let key = self.make_instance(&set_id(name).to_lowercase());
            self.boot(&key);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.operations.iter().all(|operation| operation.status["status"] != "InProgress")
    }

    /// Attaches a disk that was made elsewhere, as a CSI driver does, and gives its ID.
    pub fn attach_disk(&mut self, vm: &str, name: &str, delete_option: &str) -> String {
        let id = format!("{COMPUTE}/disks/{name}");
        let disks = self.vm(vm).body["properties"]["storageProfile"]["dataDisks"].as_array_mut().unwrap();
        disks.push(json!({"lun": disks.len(), "createOption": "Attach", "deleteOption": delete_option, "managedDisk": {"id": id}}));
        self.parts.insert(id.clone());
        id
    }

    /// Deletes a VM at once, as a person or a Spot eviction might. The ETag of its set does not change.
    pub fn destroy(&mut self, name: &str) {
        let key = self.vm(name).id().to_lowercase();
        self.begin_delete(&key);
        self.remove(&key);
    }

    pub(super) fn make_vm(&mut self, id: &str, mut body: Value, set: Option<String>) -> String {
        self.made += 1;
        let (name, serial) = (id.rsplit('/').next().unwrap(), self.made);
        let custom_data = take_custom_data(body.pointer_mut("/properties/osProfile"));
        let properties = &mut body["properties"];
        let nic = &properties["networkProfile"]["networkInterfaceConfigurations"][0]["properties"];
        let option = nic.get("deleteOption").cloned().unwrap_or(json!("Detach"));
        let nic = json!({"id": format!("{}/networkInterfaces/{name}-{serial}", COMPUTE.replace("Compute", "Network")), "properties": {"deleteOption": option}});
        properties["networkProfile"] = json!({"networkInterfaces": [nic]});
        properties["storageProfile"]["osDisk"]["createOption"] = json!("FromImage");
        properties["storageProfile"]["osDisk"]["managedDisk"]["id"] = json!(format!("{COMPUTE}/disks/{name}-{serial}"));
        let disks = properties["storageProfile"].as_object_mut().unwrap().entry("dataDisks").or_insert(json!([]));
        for lun in 0..if set.is_none() { self.image_data_disk_count } else { 0 } {
            let disks = disks.as_array_mut().unwrap();
            if !disks.iter().any(|disk| disk["lun"] == lun) {
                disks.push(json!({"lun": lun, "createOption": "FromImage", "deleteOption": "Detach"}));
            }
        }
        for (lun, disk) in disks.as_array_mut().unwrap().iter_mut().enumerate() {
            disk["managedDisk"]["id"] = json!(format!("{COMPUTE}/disks/{name}-{serial}-{lun}"));
        }
        properties["vmId"] = json!(uuid::Uuid::new_v4());
        properties["timeCreated"] = json!(jiff::Timestamp::now());
        json_patch::merge(&mut body, &json!({"id": id, "name": name, "location": LOCATION}));

        let vm = AzureVm {
            body,
            power: None,
            step: "creating".into(),
            hibernation: None,
            custom_data,
            hidden: self.slow_to_show,
            etag: 1,
            set,
        };
        self.parts.extend(vm.parts().into_iter().map(|(id, _)| id));
        self.vms.insert(id.to_lowercase(), vm);
        self.peak = self.peak.max(self.vms.len());
        id.to_lowercase()
    }

    /// Takes the lowest free number, since Azure may use one again.
    pub(super) fn make_instance(&mut self, set: &str) -> String {
        let AzureSet { body, custom_data, .. } = self.sets[set].clone();
        let number = (0..).find(|number| !self.vms.contains_key(&format!("{set}/virtualmachines/{number}"))).unwrap();
        let instance = json!({
            "instanceId": number.to_string(),
            "properties": {
                "osProfile": {"computerName": format!("{}{number:06X}", body["name"].as_str().unwrap())},
                "storageProfile": {"osDisk": {"deleteOption": "Delete"}},
                "networkProfile": {"networkInterfaceConfigurations": [{"properties": {"deleteOption": "Delete"}}]},
            },
        });
        let id = format!("{}/virtualMachines/{number}", body["id"].as_str().unwrap());
        let key = self.make_vm(&id, instance, Some(set.to_owned()));
        self.vms.get_mut(&key).unwrap().custom_data = custom_data;
        key
    }

    /// The instances of a set that are not being deleted.
    pub(super) fn instances(&self, set: &str) -> Vec<String> {
        let live = self.vms.iter().filter(|(_, vm)| vm.set.as_deref() == Some(set) && vm.step != "deleting");
        live.map(|(key, _)| key.clone()).collect()
    }

    pub(super) fn begin_delete(&mut self, key: &str) {
        let Some(vm) = self.vms.get_mut(key).filter(|vm| vm.step != "deleting") else { return };
        vm.step = "deleting".into();
        if let Some(set) = vm.set.as_ref().and_then(|set| self.sets.get_mut(set)) {
            set.body["sku"]["capacity"] = json!(set.capacity().saturating_sub(1));
        }
    }

    /// Starts an operation, and gives its number.
    pub(super) fn start(&mut self, effect: Effect, set: Option<&str>) -> usize {
        let (due, status) = (Instant::now() + OPERATION_TIME, json!({"status": "InProgress"}));
        self.operations.push(Operation { due, effect, status, set: set.map(str::to_owned) });
        self.operations.len() - 1
    }

    pub(super) fn running(&self, set: &str) -> impl Iterator<Item = &Effect> {
        let running = move |op: &&Operation| op.set.as_deref() == Some(set) && op.status["status"] == "InProgress";
        self.operations.iter().filter(running).map(|operation| &operation.effect)
    }

    /// Ends the operations that are due.
    pub(super) fn advance(&mut self) {
        for at in 0..self.operations.len() {
            let operation = &mut self.operations[at];
            if self.stalled || operation.status["status"] != "InProgress" || operation.due > Instant::now() {
                continue;
            }
            let effect = std::mem::replace(&mut operation.effect, Effect::Nothing);
            self.operations[at].status = match self.apply(effect) {
                None => json!({"status": "Succeeded"}),
                Some(code) => json!({"status": "Failed", "error": {"code": code, "message": "It could not be done."}}),
            };
        }
    }

    fn apply(&mut self, effect: Effect) -> Option<&'static str> {
        match effect {
            Effect::Boot(keys) => keys.iter().fold(None, |error, key| self.boot(key).or(error)),
            Effect::Grow { set, new, spares } => {
                spares.iter().for_each(|key| self.remove(key));
                let rollback = self.scale_out_error.filter(|_| !new.is_empty());
                for key in new.iter().filter(|_| rollback.is_some()) {
                    self.begin_delete(key);
                    self.remove(key);
                }
                let error = self.apply(Effect::Boot(new)).or(rollback);
                let state = if error.is_some() { "Failed" } else { "Succeeded" };
                self.sets.get_mut(&set)?.body["properties"]["provisioningState"] = json!(state);
                error
            }
            Effect::Destroy(keys) => {
                for key in keys {
                    match (self.delete_error, self.vms.get_mut(&key)) {
                        (Some(code), Some(vm)) => vm.step = format!("failed/{code}"),
                        _ => self.remove(&key),
                    }
                }
                self.delete_error
            }
            Effect::Nothing => None,
        }
    }

    fn boot(&mut self, key: &str) -> Option<&'static str> {
        let vm = self.vms.get_mut(key).filter(|vm| vm.step != "deleting")?;
        (vm.step, vm.power) = match self.allocation_error {
            Some(code) => (format!("failed/{code}"), None),
            None => ("succeeded".into(), Some("running")),
        };
        self.allocation_error
    }

    fn remove(&mut self, key: &str) {
        for (id, _) in self.vms.remove(key).iter().flat_map(AzureVm::parts).filter(|(_, goes)| *goes) {
            self.parts.remove(&id);
        }
    }
}

pub(super) fn set_id(name: &str) -> String {
    format!("{COMPUTE}/virtualMachineScaleSets/{name}")
}
