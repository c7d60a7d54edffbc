//! Standalone VMs and members of Flexible scale sets, which have one API.

use herdbook_actors::{Accepted, OwnedVm, Tags, VmRef};
use reqwest::Method;
use serde_json::{Value, json};

use super::Place;
use super::arm::Only;
use super::disks::DISKS_TAG;
use super::error::{Error, Result, found};
use super::ledger::Owner;
use super::model::{Resource, azure_tags};
use super::section::VmType;
use crate::providers::driver::adopted;

impl Place {
    pub(super) async fn find_vm(&self, vm: &VmRef) -> Result<Option<(Resource, OwnedVm)>> {
        let name = vm.id.as_ref().and_then(|id| id.split_once('/')).map_or(&*vm.machine, |(name, _)| name);
        let Some(resource) = self.account.vm(&self.site, name).await? else { return Ok(None) };
        let Some(tags) = super::recognise(vm, &resource, resource.owner())? else { return Ok(None) };
        let owned = self.describe_vm(&resource, &resource, tags)?;
        Ok(Some((resource, owned)))
    }

    pub(super) fn describe_vm(&self, vm: &Resource, state: &Resource, tags: Tags) -> Result<OwnedVm> {
        VmType::admit(self.only, format_args!("the VM {}", vm.name()), &[vm.kind()])?;
        Ok(vm.describe(state, &self.site, None, tags))
    }

    /// The VM is not returned, although the reply has its id: for a while a look-up can still deny it, and the actors
    /// allow for that only until they have seen it.
    pub(super) async fn create_vm(&self, name: &str, body: &Value) -> Result<Accepted> {
        // A PUT on a VM that exists would change it.
        if self.account.vm(&self.site, name).await.map_err(Error::not_sent)?.is_some() {
            return Err(Error::Refused(format!("the resource group already has a VM named {name}")));
        }
        match self.account.arm.write(Method::PUT, &self.site.vm(name)?, Only::IfNew, Some(body)).await {
            Err(error) if error.is_stale() => {
                Err(Error::Unknown(format!("the VM {name} exists, but does not show yet")))
            }
            reply => reply.map(|_| Accepted::default()),
        }
    }

    pub(super) async fn adopt_vm(&self, name: &str, tags: &Tags, repeat: bool) -> Result<Accepted> {
        let vm = self.account.vm(&self.site, name).await.map_err(|error| error.doubt_if(repeat))?;
        let vm = vm.filter(|vm| !vm.is_deleting());
        let vm = vm.ok_or_else(|| Error::Refused(format!("there is no VM {name} in {}", self.site)))?;
        let accepted = adopted(self.describe_vm(&vm, &vm, tags.clone())?.vm);
        match vm.owner() {
            Some(owner) if Owner::of(&owner) == Owner::of(tags) && owner.machine.name == tags.machine.name => {}
            Some(owner) => {
                let (machine, owner) = (&owner.machine.name, Owner::of(&owner));
                return Err(Error::Refused(format!("the VM {name} is the machine {machine} of {owner}")));
            }
            None => {
                let (path, change) = (self.site.vm(name)?, adoption(&vm, tags));
                self.account.arm.write(Method::PATCH, &path, Only::IfUnchanged(&vm.etag), Some(&change)).await?;
            }
        }
        self.account.forget_list(&self.site.vms()).await;
        Ok(accepted)
    }

    pub(super) async fn delete_vm(&self, vm: &VmRef) -> Result<()> {
        let Some((vm, _)) = self.find_vm(vm).await? else { return Ok(()) };
        // This comes first, as the update lists every data disk and would attach again those that have been detached.
        if let Some(update) = vm.build_image_disk_update().filter(|_| !vm.is_deleting()) {
            let path = self.site.vm(vm.name())?;
            // A policy may deny the update, and it fails for a VM that cannot be allocated. Neither may block the delete.
            let result =
                match self.account.arm.write(Method::PATCH, &path, Only::IfUnchanged(&vm.etag), Some(&update)).await {
                    Err(error @ Error::Answered { status: 400 | 403, .. }) => Err(error),
                    reply => self.account.arm.finish(reply?.operation()).await,
                };
            if let Err(error) = result {
                tracing::warn!(vm = path, %error, "the update that sets deleteOption on the image's data disks failed");
            }
        }
        self.account.save_disks(&self.site, &vm).await?;
        match found(self.account.arm.write(Method::DELETE, &self.site.vm(vm.name())?, Only::Always, None).await)? {
            Some(reply) => self.account.arm.finish(reply.operation()).await,
            None => Ok(()),
        }
    }
}

/// Tags a VM, and settles what goes with it one day: its NICs, and no disk that can be kept.
fn adoption(vm: &Resource, tags: &Tags) -> Value {
    let mut all = vm.tags.clone().unwrap_or_default();
    all.remove(DISKS_TAG);
    all.extend(azure_tags(tags));
    let mut nics = vm.properties.network_profile.network_interfaces.clone();
    for nic in &mut nics {
        json_patch::merge(nic, &json!({"properties": {"deleteOption": "Delete"}}));
    }
    let os_disk = &vm.properties.storage_profile.os_disk;
    let fate = if os_disk.diff_disk_settings.is_some() { "Delete" } else { "Detach" };
    let mut storage = json!({"osDisk": {"createOption": os_disk.create_option, "deleteOption": fate}});
    let mut disks = vm.properties.storage_profile.data_disks.clone();
    if !disks.is_empty() {
        disks.iter_mut().for_each(|disk| json_patch::merge(disk, &json!({"deleteOption": "Detach"})));
        storage["dataDisks"] = disks.into();
    }
    json!({"tags": all, "properties": {"storageProfile": storage, "networkProfile": {"networkInterfaces": nics}}})
}
