//! One vCenter under one account, which all its pools share; and how a machine's VM is found in it.

use std::collections::HashMap;
use std::time::Duration;

use herdbook_actors::{Name, OwnedVm, Power, Span, VmRef};
use parking_lot::Mutex;

use super::addresses::Holder;
use super::clones::Clones;
use super::inventory::Inventory;
use super::placement::FOLDER;
use super::seen::{self, Seen};
use super::vim::{Error, Ref, Result, Session};
use super::{marks, stops};

pub struct Vcenter {
    pub(super) session: Session,
    pub(super) clones: Clones,
    pub(super) inventory: Inventory,
    /// Where each VM was last seen, by id. A search misses a VM that the account may no longer see, but a read of it
    /// fails.
    pub(super) last_seen: Mutex<HashMap<Name, Ref>>,
    /// The VMs with static addresses that the watch sees, whichever pool or installation owns them.
    pub(super) address_holders: Mutex<HashMap<Ref, Holder>>,
}

impl PartialEq for Vcenter {
    fn eq(&self, other: &Vcenter) -> bool {
        self.session.account == other.session.account
    }
}

/// The ways to a machine's VM. Each alone can miss it, or lead to another.
enum Lead<'a> {
    LastSeen,
    InstanceUuid,
    BiosUuid(&'a str),
    Name,
}

impl Vcenter {
    pub(super) fn new(session: Session) -> Vcenter {
        Vcenter {
            session,
            clones: Clones::default(),
            inventory: Inventory::default(),
            last_seen: Mutex::default(),
            address_holders: Mutex::default(),
        }
    }

    /// `None` means that there is no such object.
    pub(super) async fn see(&self, vm: &Ref) -> Result<Option<Seen>> {
        match self.session.read(vm, seen::QUERY.paths).await {
            Ok(object) => Seen::new(&self.session.login().await?.instance, &object)
                .map(Some)
                .map_err(|cause| Error::Refused(format!("the VM {} cannot be read: {cause}", vm.id))),
            Err(error) if error.is("ManagedObjectNotFound") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads a VM again, after a change.
    pub(super) async fn see_again(&self, vm: &Ref) -> Result<Seen> {
        self.see(vm).await?.ok_or_else(|| Error::Refused(format!("the VM {} has just been removed", vm.id)))
    }

    pub(super) async fn look_up(&self, vm: &VmRef, folder: &str, join_timeout: Span) -> Result<Option<OwnedVm>> {
        // The task is asked for first, so that a clone cannot end unnoticed between the two questions.
        if vm.id.is_none()
            && let Some(cloning) = self.clones.pending(&self.session, vm).await?
        {
            // Its machine has been given up, and no other call will come for it.
            if cloning.time_left(join_timeout).is_zero() {
                cloning.cancel(&self.session).await;
            }
            return Err(cloning.unfinished());
        }
        self.clones.forget(vm);
        let Some(seen) = self.find(vm, folder).await? else { return Ok(None) };
        let mut owned = seen.owned();
        if let Some(OwnedVm { vm, .. }) = owned.as_mut().filter(|owned| owned.vm.power == Power::Stopped)
            && let Some(stop) = stops::find_stop_event(&self.session, &seen.reference, Duration::from_secs(10)).await
        {
            stop.apply_to(vm);
        }
        Ok(owned)
    }

    /// The machine's VM, in whichever folder it is now. `None` means that vCenter certainly has none. `folder` is the
    /// pool's present one.
    pub(super) async fn find(&self, vm: &VmRef, folder: &str) -> Result<Option<Seen>> {
        let bios_uuid = self.bios_uuid(vm).await?;
        let leads = [Some(Lead::LastSeen), Some(Lead::InstanceUuid), bios_uuid.map(Lead::BiosUuid), Some(Lead::Name)];
        let mut doubt = None;
        for lead in leads.into_iter().flatten() {
            let Some(found) = self.follow(lead, vm, folder).await? else { continue };
            match self.see(&found).await {
                Ok(Some(seen)) if seen.is(vm) => return Ok(Some(seen)),
                Ok(Some(seen)) => doubt = seen.describe_damaged_marks(vm).map(Error::Refused).or(doubt),
                Ok(None) => {}
                Err(error) => doubt = Some(error),
            }
        }
        if let (None, Some(id)) = (&doubt, &vm.id) {
            self.last_seen.lock().remove(id);
        }
        doubt.map_or(Ok(None), Err)
    }

    async fn bios_uuid<'a>(&self, vm: &'a VmRef) -> Result<Option<&'a str>> {
        let Some(id) = &vm.id else { return Ok(None) };
        let here = &self.session.login().await?.instance;
        match id.split_once('/') {
            Some((vcenter, _)) if vcenter != here => Err(Error::Refused(format!(
                "{} was made in the vCenter {vcenter}, but the pool's server is the vCenter {here}",
                vm.machine
            ))),
            parts => Ok(parts.map(|(_, uuid)| uuid)),
        }
    }

    async fn follow(&self, lead: Lead<'_>, vm: &VmRef, folder: &str) -> Result<Option<Ref>> {
        match lead {
            Lead::LastSeen => Ok(vm.id.as_ref().and_then(|id| self.last_seen.lock().get(id).cloned())),
            Lead::InstanceUuid => self.session.find_by_instance_uuid(&marks::instance_uuid(vm)).await,
            Lead::BiosUuid(uuid) => self.session.find_by_bios_uuid(uuid).await,
            Lead::Name => {
                // A site may have been renamed. But while no folder shows, it may be the account's rights that are gone.
                let folder = match self.session.find_path(&vm.site).await? {
                    Some(site) if site.kind == "Folder" => site,
                    _ => FOLDER.at(&self.session, folder).await?,
                };
                let child = self.session.find_child(&folder, &vm.machine).await?;
                Ok(child.filter(|child| child.kind == seen::QUERY.kind))
            }
        }
    }
}
