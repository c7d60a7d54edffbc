//! Which disks are deleted with a VM.

use serde_json::{Value, json};

use super::model::{Resource, is_attached, says};

/// The data disks that herdbook created with a VM, separated by commas: the LUNs that `virtualMachine` lists, and
/// [`IMAGE_DISKS`].
pub const DISKS_TAG: &str = "herdbook-disks";
/// Stands for the image's data disks that `virtualMachine` does not list. Azure creates them with `deleteOption: Detach`.
pub const IMAGE_DISKS: &str = "image";

impl Resource {
    /// The data disks that herdbook did not make, and that would be destroyed with the VM. An instance of a Uniform set
    /// has no tags of its own, and gets its disks from the set's model.
    pub fn endangered_disks(&self, is_instance: bool) -> Vec<&Value> {
        let disks = self.properties.storage_profile.data_disks.iter();
        let foreign = disks.filter(|disk| !self.is_own_disk(disk, is_instance) && is_deleted_with_vm(disk));
        foreign.map(|disk| &disk["managedDisk"]["id"]).collect()
    }

    /// The update that makes Azure delete the image's data disks with this VM. `None` if it already would.
    pub fn build_image_disk_update(&self) -> Option<Value> {
        let current = &self.properties.storage_profile.data_disks;
        let mut disks = current.clone();
        for disk in disks.iter_mut().filter(|disk| self.is_image_disk(disk) && !is_deleted_with_vm(disk)) {
            disk["deleteOption"] = "Delete".into();
        }
        (disks != *current).then(|| json!({"properties": {"storageProfile": {"dataDisks": disks}}}))
    }

    /// The resource IDs of the disks that remain after herdbook deletes this standalone VM or Flexible set member.
    pub fn list_retained_disks(&self) -> Vec<String> {
        let storage = &self.properties.storage_profile;
        let os_disk = Some(&storage.os_disk).filter(|disk| !says(&disk.delete_option, "Delete"));
        let is_deleted =
            |disk: &Value| self.is_image_disk(disk) || self.is_own_disk(disk, false) && is_deleted_with_vm(disk);
        let data_disks = storage.data_disks.iter().filter(|disk| !is_deleted(disk)).map(|disk| &disk["managedDisk"]);
        let disks = os_disk.map(|disk| &disk.managed_disk).into_iter().chain(data_disks);
        disks.filter_map(|disk| disk["id"].as_str().map(str::to_owned)).collect()
    }

    fn is_own_disk(&self, disk: &Value, is_instance: bool) -> bool {
        !is_attached(disk) && (is_instance || self.has_disk_entry(&disk["lun"].to_string()) || self.is_image_disk(disk))
    }

    fn is_image_disk(&self, disk: &Value) -> bool {
        says(&disk["createOption"], "FromImage")
            && self.has_disk_entry(IMAGE_DISKS)
            && !self.has_disk_entry(&disk["lun"].to_string())
    }

    fn has_disk_entry(&self, entry: &str) -> bool {
        let entries = self.tags.as_ref().and_then(|tags| tags.get(DISKS_TAG));
        entries.is_some_and(|entries| entries.split(',').any(|listed| listed == entry))
    }
}

fn is_deleted_with_vm(disk: &Value) -> bool {
    says(&disk["deleteOption"], "Delete")
}
