//! The calls that change or destroy a VM that exists.

use std::collections::BTreeSet;

use herdbook_actors::{Restart, VmRef};

use super::devices::{self, OwnDisks};
use super::marks::{self, Marks};
use super::seen::{POWER, Seen};
use super::vcenter::Vcenter;
use super::vim::{Element, Error, Ref, Result};

impl Vcenter {
    /// The changes are fields of a `VirtualMachineConfigSpec`, in its order.
    pub(super) async fn reconfigure(&self, vm: &Ref, changes: impl IntoIterator<Item = Element>) -> Result<()> {
        let outcome = self.session.run(vm, "ReconfigVM_Task", &[Element::new("spec", changes)]).await;
        self.inventory.refresh(vm);
        outcome
    }

    pub(super) async fn power_on(&self, vm: &Ref) -> Result<()> {
        self.switch(vm, "PowerOnVM_Task", "poweredOn").await
    }

    /// A VM that already is in that state is a success.
    async fn switch(&self, vm: &Ref, method: &str, state: &str) -> Result<()> {
        match self.session.run(vm, method, &[]).await {
            Err(error) if error.is("InvalidPowerState") => {
                (self.session.read(vm, &[POWER]).await?.text(POWER) == Some(state)).then_some(()).ok_or(error)
            }
            outcome => outcome,
        }
    }

    pub(super) async fn restart(&self, vm: &VmRef, folder: &str, how: Restart) -> Result<()> {
        let seen = self.find(vm, folder).await.map_err(Error::certain)?;
        let seen = seen.ok_or_else(|| Error::Refused(format!("vCenter has no VM of {}", vm.machine)))?;
        match how {
            Restart::PowerOn => self.power_on(&seen.reference).await,
            Restart::Reset => self.session.run(&seen.reference, "ResetVM_Task", &[]).await,
        }
    }

    pub(super) async fn list_retained_disks(&self, vm: &VmRef, folder: &str) -> Result<Vec<String>> {
        // A VM that has never been reported has only the disks of its clone.
        let seen = if vm.id.is_some() { self.find(vm, folder).await? } else { None };
        // The delete of an unreachable VM is refused, with a better message than a failed read would give.
        let Some(seen) = seen.filter(|seen| seen.trouble().is_none()) else { return Ok(Vec::new()) };
        let foreign = self.foreign_disks(&seen.reference, &OwnDisks::parse(seen.marks.get(marks::DISKS))).await?;
        Ok(list_disk_files(&seen, &foreign).into_iter().collect())
    }

    pub(super) async fn delete(&self, vm: &VmRef, folder: &str) -> Result<()> {
        if vm.id.is_none()
            && let Some(cloning) = self.clones.pending(&self.session, vm).await?
        {
            cloning.cancel(&self.session).await;
            return Err(cloning.unfinished());
        }
        self.clones.forget(vm);
        match self.find(vm, folder).await? {
            Some(seen) => self.destroy(&seen).await,
            None => Ok(()),
        }
    }

    /// vCenter deletes every disk that is attached, so the others' are taken off first.
    pub(super) async fn destroy(&self, seen: &Seen) -> Result<()> {
        if let Some(trouble) = seen.trouble() {
            return Err(Error::Refused(format!(
                "vCenter cannot reach the VM ({trouble}): if it is lost for good, remove it from the inventory or \
                 annotate the machine with herdbook.io/abandon"
            )));
        }
        let (vm, own) = (&seen.reference, OwnDisks::parse(seen.marks.get(marks::DISKS)));
        self.check_snapshots(vm, &own).await?;
        // From here on an error may follow a step that had its effect.
        let steps = async {
            if !seen.is_off() {
                self.switch(vm, "PowerOffVM_Task", "poweredOff").await?;
            }
            let foreign = self.foreign_disks(vm, &own).await?;
            if !foreign.is_empty() {
                let files = serde_json::json!(list_disk_files(seen, &foreign));
                let record = Marks::default().with(marks::DETACHED_DISKS, files).options();
                let detached = self.reconfigure(vm, foreign.iter().map(devices::detach).chain(record)).await;
                detached.map_err(|error| error.during("cannot detach the disks that herdbook did not create"))?;
            }
            self.session.run(vm, "Destroy_Task", &[]).await
        };
        steps.await.map_err(Error::in_doubt)
    }

    /// A disk that is part of a snapshot is destroyed with the VM even when it is detached.
    async fn check_snapshots(&self, vm: &Ref, own: &OwnDisks) -> Result<()> {
        let snapshots = self.session.read(vm, &["snapshot"]).await?;
        let mut trees: Vec<&Element> = snapshots.items("snapshot").iter().collect();
        while let Some(tree) = trees.pop() {
            trees.extend(tree.all("childSnapshotList"));
            let Some(snapshot) = tree.ref_at("snapshot") else { continue };
            if let Some(disk) = self.foreign_disks(&snapshot, own).await?.first() {
                return Err(Error::Refused(format!(
                    "the snapshot {:?} holds the disk {}, which herdbook did not create: delete the snapshot first",
                    tree.text_at("name").unwrap_or_default(),
                    devices::file(disk).unwrap_or_default()
                )));
            }
        }
        Ok(())
    }

    async fn foreign_disks(&self, vm_or_snapshot: &Ref, own: &OwnDisks) -> Result<Vec<Element>> {
        let object = self.session.read(vm_or_snapshot, &[devices::PATH]).await?;
        let hardware = object.get(devices::PATH).ok_or_else(|| Error::lacking("list of devices"))?;
        Ok(devices::disks(&hardware.children).into_iter().filter(|disk| !own.holds(disk)).cloned().collect())
    }
}

/// The files of the `foreign` disks, and of those that an earlier delete detached. CSI volumes are left out, as their
/// PersistentVolumes still refer to them.
fn list_disk_files(seen: &Seen, foreign: &[Element]) -> BTreeSet<String> {
    let detached = seen.marks.get(marks::DETACHED_DISKS).and_then(|json| serde_json::from_str(json).ok());
    let mut files: BTreeSet<String> = detached.unwrap_or_default();
    files.extend(foreign.iter().filter(|disk| !devices::is_volume(disk)).filter_map(devices::file).map(str::to_owned));
    files
}
