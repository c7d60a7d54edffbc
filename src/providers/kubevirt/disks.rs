//! Keeps the disks that herdbook did not create from being garbage-collected with a VM.
//!
//! Kubernetes deletes what a VM owns. That includes every disk of an adopted VM's templates, the claim with its TPM and
//! EFI state, and a disk that was added later by a tool that makes the VM its owner.
//!
//! KubeVirt takes back a DataVolume that a template names, unless the VM is terminating. So the owner reference of such
//! a disk is removed only after the delete, while a finalizer keeps the VM and its dependents in existence.

use std::collections::BTreeSet;

use herdbook_actors::CallError;
use serde_json::json;

use super::objects::{Instance, Meta, Object, VirtualMachine};
use super::site::{CLAIMS, DATA_VOLUMES, Kind, Site, VMS};

const FINALIZER: &str = "herdbook.io/retain-disks";
/// KubeVirt's label on a claim with TPM and EFI state, and the prefix of that claim's name.
const STATE_CLAIM_KEY: &str = "persistent-state-for";
const MAX_LABEL_VALUE_LENGTH: usize = 63;
/// KubeVirt updates a terminating VM several times, and each update can conflict with the removal of the finalizer.
const MAX_FINALIZER_ATTEMPTS: usize = 5;

pub fn are_all_own(vm: &VirtualMachine, instance: Option<&Instance>) -> bool {
    !vm.metadata.is_adopted && list_foreign_templates(vm).is_empty() && list_foreign_volumes(vm, instance).is_empty()
}

/// Runs before the delete: releases the disks that KubeVirt does not take back, and adds the finalizer for the others.
pub async fn prepare_deletion(site: &Site, vm: &VirtualMachine, instance: Option<&Instance>) -> Result<(), CallError> {
    let templates = list_foreign_templates(vm);
    for name in list_foreign_volumes(vm, instance).difference(&templates) {
        release_disk(site, name, &vm.metadata).await?;
    }
    if vm.metadata.is_adopted && vm.may_have_state_claim() {
        release_state_claims(site, vm).await?;
    }
    if !templates.is_empty() && !has_finalizer(&vm.metadata) {
        let finalizers = vm.metadata.finalizers.iter().map(String::as_str).chain([FINALIZER]);
        set_finalizers(site, &vm.metadata, finalizers.collect()).await?;
    }
    Ok(())
}

/// Runs after the delete: releases the disks of the templates, and then removes the finalizer. It is safe to repeat.
pub async fn finish_deletion(site: &Site, vm: &VirtualMachine) -> Result<(), CallError> {
    let templates = list_foreign_templates(vm);
    if templates.is_empty() && !has_finalizer(&vm.metadata) {
        return Ok(());
    }
    for name in templates {
        release_disk(site, name, &vm.metadata).await?;
    }
    let mut result = Ok(());
    for _ in 0..MAX_FINALIZER_ATTEMPTS {
        let current = site.get::<Object>(VMS, &vm.metadata.name).await?.map(|object| object.metadata);
        let Some(current) = current.filter(|current| current.uid == vm.metadata.uid && has_finalizer(current)) else {
            return Ok(());
        };
        let others = current.finalizers.iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
        result = set_finalizers(site, &current, others.collect()).await;
        if result.is_ok() {
            break;
        }
    }
    result
}

fn has_finalizer(vm: &Meta) -> bool {
    vm.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
}

async fn set_finalizers(site: &Site, vm: &Meta, finalizers: Vec<&str>) -> Result<(), CallError> {
    let patch = json!({"metadata": {"resourceVersion": vm.resource_version, "finalizers": finalizers}});
    site.patch::<Object>(VMS, vm, patch).await.map(drop)
}

fn is_own(vm: &VirtualMachine, disk: &str) -> bool {
    let mut templates = vm.spec.data_volume_templates.iter().map(|template| &template.metadata);
    templates.any(|template| *template.name == *disk && template.annotations.tags == vm.metadata.annotations.tags)
}

fn list_foreign_templates(vm: &VirtualMachine) -> BTreeSet<&str> {
    let names = vm.spec.data_volume_templates.iter().map(|template| &*template.metadata.name);
    names.filter(|name| !is_own(vm, name)).collect()
}

/// A disk that is plugged in only for this run shows only on the instance.
pub fn list_foreign_volumes<'a>(vm: &'a VirtualMachine, instance: Option<&'a Instance>) -> BTreeSet<&'a str> {
    let volumes = vm.spec.template.spec.volumes.iter().chain(instance.into_iter().flat_map(|run| &run.spec.volumes));
    let disks = volumes.flat_map(|volume| [&volume.data_volume, &volume.persistent_volume_claim]).flatten();
    disks.map(|disk| disk.name.as_str()).filter(|name| !is_own(vm, name)).collect()
}

async fn release_disk(site: &Site, name: &str, vm: &Meta) -> Result<(), CallError> {
    release_by_name(site, DATA_VOLUMES, name, vm).await?;
    release_by_name(site, CLAIMS, name, vm).await
}

/// A disk that is encrypted with a key in the TPM is unreadable without this claim.
async fn release_state_claims(site: &Site, vm: &VirtualMachine) -> Result<(), CallError> {
    let name = &vm.metadata.name;
    if name.len() <= MAX_LABEL_VALUE_LENGTH {
        for claim in site.list::<Object>(CLAIMS, format!("{STATE_CLAIM_KEY}={name}")).await? {
            remove_owner_reference(site, CLAIMS, &claim.metadata, &vm.metadata).await?;
        }
    }
    // Older releases of KubeVirt use a fixed name and no label, and newer ones can name the claim in the status.
    let in_status = &vm.status.virtual_machine_state_volume.persistent_volume_claim_info.name;
    release_by_name(site, CLAIMS, in_status, &vm.metadata).await?;
    release_by_name(site, CLAIMS, &format!("{STATE_CLAIM_KEY}-{name}"), &vm.metadata).await
}

async fn release_by_name(site: &Site, kind: Kind, name: &str, vm: &Meta) -> Result<(), CallError> {
    let Some(disk) = site.get::<Object>(kind, name).await? else { return Ok(()) };
    remove_owner_reference(site, kind, &disk.metadata, vm).await
}

async fn remove_owner_reference(site: &Site, kind: Kind, disk: &Meta, vm: &Meta) -> Result<(), CallError> {
    let others: Vec<_> = disk.owner_references.iter().filter(|owner| owner.uid != *vm.uid).collect();
    if others.len() < disk.owner_references.len() {
        let patch = json!({"metadata": {"resourceVersion": disk.resource_version, "ownerReferences": others}});
        site.patch::<Object>(kind, disk, patch).await?;
    }
    Ok(())
}
