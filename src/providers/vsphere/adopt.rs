//! Taking the VM of an existing Node into a pool.

use herdbook_actors::{Accepted, canonical_provider_id};
use uuid::Uuid;

use super::marks::{self, Marks};
use super::placement::FOLDER;
use super::section::Section;
use super::vcenter::Vcenter;
use super::vim::{Element, Error, Ref, Result};
use crate::providers::Order;
use crate::providers::driver::adopted;

const VERSION: &str = "config.changeVersion";
const MAX_FOLDER_DEPTH: usize = 64;

impl Vcenter {
    pub(super) async fn adopt(&self, section: &Section, order: &Order<'_>, provider_id: &str) -> Result<Accepted> {
        // Until the VM is seen to be untagged, an earlier call may have tagged it.
        let unread = if order.vm.repeat { Error::in_doubt } else { Error::certain };
        let Some(vm) = self.find_by_provider_id(provider_id).await.map_err(unread)? else {
            return Err(Error::Refused(format!("vCenter has no VM with the provider ID {provider_id}")));
        };
        // Read before the tags, so that the write fails if another owner comes in between.
        let config = self.session.read(&vm, &[VERSION]).await.map_err(unread)?;
        let seen = self.see_again(&vm).await.map_err(unread)?;
        if seen.is(&order.vm_ref()) {
            return Ok(adopted(seen.vm()));
        }
        if let Some(tags) = seen.tags() {
            return Err(Error::Refused(format!(
                "{provider_id} is the machine {} of the pool {}, in the installation {}",
                tags.machine.name, tags.pool, tags.installation
            )));
        }
        if seen.is_template || self.session.find_path(&section.template).await?.as_ref() == Some(&vm) {
            return Err(Error::Refused(format!("{provider_id} is a template")));
        }
        // A kubelet chooses its provider ID, and so could name any VM that the account may destroy.
        if !self.is_under(&vm, &FOLDER.at(&self.session, &section.folder).await?).await? {
            return Err(Error::Refused(format!("{provider_id} is not under {}: move it there first", section.folder)));
        }

        // With no mark for its disks, none of them is destroyed with it.
        let marks = Marks::claim(order.vm, &seen.instance_uuid, &seen.marks).with(marks::PROVIDER_ID, provider_id);
        let version = config.text(VERSION).map(|version| Element::leaf("changeVersion", version));
        self.reconfigure(&vm, version.into_iter().chain(marks.options())).await?;
        Ok(adopted(self.see_again(&vm).await.map_err(Error::in_doubt)?.vm()))
    }

    /// Some guests read the first three groups of the BIOS UUID in the other byte order.
    async fn find_by_provider_id(&self, provider_id: &str) -> Result<Option<Ref>> {
        let uuid = canonical_provider_id(provider_id).strip_prefix("vsphere://").map(Uuid::parse_str);
        let Some(Ok(uuid)) = uuid else { return Ok(None) };
        match self.session.find_by_bios_uuid(&uuid.to_string()).await? {
            Some(vm) => Ok(Some(vm)),
            None => self.session.find_by_bios_uuid(&Uuid::from_bytes_le(uuid.into_bytes()).to_string()).await,
        }
    }

    async fn is_under(&self, vm: &Ref, folder: &Ref) -> Result<bool> {
        let mut entity = vm.clone();
        for _ in 0..MAX_FOLDER_DEPTH {
            match self.session.read(&entity, &["parent"]).await?.link("parent") {
                Some(parent) if parent == *folder => return Ok(true),
                Some(parent) if parent.kind == folder.kind => entity = parent,
                _ => break,
            }
        }
        Ok(false)
    }
}
