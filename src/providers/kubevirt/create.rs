//! Brings a VM into a pool: by making it, by finishing an earlier try, or by tagging one that exists.
//!
//! The Secret with the user data is made first, so that no crash leaves a VM that cannot boot.

use base64::prelude::*;
use herdbook_actors::{Accepted, CallError, VmRef, canonical_provider_id};
use serde_json::json;

use super::history::InstanceHistory;
use super::manifest::{holds_user_data, manifest, metadata};
use super::objects::{
    ADOPTED_LABEL, ADOPTED_VM_ANNOTATION, Meta, Object, PROVIDER_ID_PREFIX, VirtualMachine, adopted_label,
    user_data_secret,
};
use super::restart::start_new_instance;
use super::section::Section;
use super::site::{SECRETS, Site, VMS, discreet_error};
use crate::cluster::api;
use crate::providers::{Order, Pool, UserData};

pub async fn create(site: &Site, section: &Section, order: &Order<'_>) -> Result<Accepted, CallError> {
    let (tags, vm_ref) = (&order.vm.tags, order.vm_ref());
    let user_data = order.user_data(&[PROVIDER_ID_PREFIX, &tags.machine.name].concat()).await?;
    let manifest = manifest(&section.virtual_machine, tags, user_data.as_ref()).map_err(CallError::refused)?;
    if let Some(user_data) = &user_data {
        store_user_data(site, order, user_data).await?;
    }
    let error = match site.create(VMS, &manifest).await {
        Ok(vm) => return finish(site, &vm, &vm_ref).await,
        Err(error) => error,
    };
    if api::code(&error) == Some(409)
        && let Some(vm) = site.find(&vm_ref).await.map_err(CallError::unknown)?
    {
        return finish(site, &vm, &vm_ref).await;
    }
    let error = if holds_user_data(&section.virtual_machine) { discreet_error(error) } else { api::call_error(error) };
    if matches!(error, CallError::Refused { .. }) && user_data.is_some() {
        delete_user_data(site, &vm_ref).await.map_err(|left| CallError::unknown(format!("{error}; then {left}")))?;
    }
    Err(error)
}

pub async fn resume(site: &Site, pool: &Pool, order: &Order<'_>) -> Result<Option<Accepted>, CallError> {
    let vm_ref = order.vm_ref();
    match site.find(&vm_ref).await? {
        Some(vm) => finish(site, &vm, &vm_ref).await.map(Some),
        None if has_user_data(pool) => delete_user_data(site, &vm_ref).await.map(|()| None),
        None => Ok(None),
    }
}

/// The steps that need the VM to exist. So whatever fails here, the create has had its effect.
async fn finish(site: &Site, vm: &VirtualMachine, vm_ref: &VmRef) -> Result<Accepted, CallError> {
    let steps = async {
        if vm.has_user_data_secret()
            && let Some(secret) = own_user_data(site, vm_ref).await?
            && secret.owner_references.is_empty()
        {
            let Meta { name, uid, .. } = &vm.metadata;
            let owner = json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "name": name, "uid": uid});
            site.patch::<Object>(SECRETS, &secret, json!({"metadata": {"ownerReferences": [owner]}})).await?;
        }
        // KubeVirt leaves even the first start of such a VM to its maker. One that has run keeps its instance.
        if vm.strategy() == "Manual" && site.instance(vm).await?.is_none() {
            start_new_instance(site, vm, None).await?;
        }
        Ok::<_, CallError>(())
    };
    steps.await.map_err(CallError::unknown)?;
    Ok(Accepted { vm: vm.report(&site.name, None, &InstanceHistory::default()).map(|owned| owned.vm), note: None })
}

pub async fn adopt(site: &Site, order: &Order<'_>, provider_id: &str) -> Result<Accepted, CallError> {
    let canonical = canonical_provider_id(provider_id);
    let name = canonical.strip_prefix(PROVIDER_ID_PREFIX).unwrap_or_default();
    let unsure = |error| if order.vm.repeat { CallError::unknown(error) } else { error };
    let Some(mut vm) = site.get::<VirtualMachine>(VMS, name).await.map_err(unsure)? else {
        return Err(CallError::refused(format!(
            "{provider_id} is no VirtualMachine in the namespace {}",
            site.namespace
        )));
    };
    let instance = site.instance(&vm).await.map_err(unsure)?;
    let is_tagged = vm.metadata.belongs_to(&order.vm_ref());
    if !is_tagged && let Some(owner) = other_owner(&vm.metadata) {
        return Err(CallError::refused(format!("the VirtualMachine {name} belongs to {owner}")));
    }
    if !is_tagged || !vm.metadata.is_original() {
        let mut metadata = metadata(name, &order.vm.tags);
        metadata["labels"][ADOPTED_LABEL] = json!(adopted_label(&order.vm.tags.machine.name));
        metadata["annotations"][ADOPTED_VM_ANNOTATION] = json!(name);
        metadata["resourceVersion"] = json!(vm.metadata.resource_version);
        vm = site.patch(VMS, &vm.metadata, json!({"metadata": metadata})).await?;
    }
    let history = InstanceHistory::from_instance(instance.as_ref());
    Ok(Accepted { vm: vm.report(&site.name, instance.as_ref(), &history).map(|owned| owned.vm), note: None })
}

/// Adds [`ADOPTED_VM_ANNOTATION`] to a VM that release 0.1.0 adopted under another name, which the watch ignores until
/// then. `vm` must have been found by its UID, as nothing else tells it from a clone.
pub async fn annotate_adopted_vm(site: &Site, vm: &Meta) -> Result<(), CallError> {
    if !vm.is_original() {
        let patch = json!({"metadata": {"annotations": {ADOPTED_VM_ANNOTATION: vm.name}}});
        site.patch::<Object>(VMS, vm, patch).await?;
    }
    Ok(())
}

fn other_owner(vm: &Meta) -> Option<String> {
    let controller = vm.owner_references.iter().find(|owner| owner.controller == Some(true));
    let pool = vm
        .annotations
        .tags
        .as_ref()
        .map(|tags| format!("the pool {} of the installation {}", tags.pool, tags.installation));
    pool.or(controller.map(|owner| format!("the {} {}", owner.kind, owner.name)))
}

pub fn has_user_data(pool: &Pool) -> bool {
    pool.spec.bootstrap.as_ref().is_some_and(|bootstrap| bootstrap.user_data_secret.is_some())
}

async fn store_user_data(site: &Site, order: &Order<'_>, user_data: &UserData) -> Result<(), CallError> {
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata(&user_data_secret(&order.vm.tags.machine.name), &order.vm.tags),
        "immutable": true,
        "data": {"userdata": BASE64_STANDARD.encode(user_data.expose())},
    });
    let Err(error) = site.create::<Object>(SECRETS, &secret).await else { return Ok(()) };
    // An earlier call got this far after all. The next one sees how much further.
    if api::code(&error) == Some(409)
        && own_user_data(site, &order.vm_ref()).await.map_err(CallError::unknown)?.is_some()
    {
        return Err(CallError::unknown(api::cause(&error)));
    }
    Err(discreet_error(error))
}

pub async fn delete_user_data(site: &Site, vm: &VmRef) -> Result<(), CallError> {
    match own_user_data(site, vm).await? {
        Some(secret) => site.delete(SECRETS, &secret).await,
        None => Ok(()),
    }
}

async fn own_user_data(site: &Site, vm: &VmRef) -> Result<Option<Meta>, CallError> {
    let secret = site.get::<Object>(SECRETS, &user_data_secret(&vm.machine)).await?;
    Ok(secret.map(|secret| secret.metadata).filter(|secret| secret.belongs_to(vm)))
}
