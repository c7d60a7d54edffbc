//! Making a VM: clone it, set it up, power it on. The VM itself says how far that got, so any later call can go on.

use std::time::Duration;

use herdbook_actors::{Accepted, VmRef};
use jiff::Timestamp;
use tokio::time::timeout;

use super::clones::Cloning;
use super::devices::{self, OwnDisks};
use super::guestinfo::{self, Interface};
use super::marks::{self, Marks};
use super::placement::{FOLDER, Placement, TEMPLATE};
use super::section::Section;
use super::seen::{self, Seen};
use super::vcenter::Vcenter;
use super::vim::{Element, Error, Ref, Result};
use crate::providers::{Order, Pool};

/// How long one call waits for a clone. The actors give up on a call after five minutes, and then repeat it.
const LONGEST_WAIT: Duration = Duration::from_secs(4 * 60);
const CANCEL_WAIT: Duration = Duration::from_secs(3);
const VAPP_CONFIG: &str = "config.vAppConfig";
const CORES_PER_SOCKET: &str = "config.hardware.numCoresPerSocket";

/// One call's work on a create.
pub struct Making<'a> {
    vcenter: &'a Vcenter,
    pool: &'a Pool,
    section: &'a Section,
    order: &'a Order<'a>,
    vm: VmRef,
}

impl<'a> Making<'a> {
    pub fn new(vcenter: &'a Vcenter, pool: &'a Pool, section: &'a Section, order: &'a Order<'a>) -> Making<'a> {
        Making { vcenter, pool, section, order, vm: order.vm_ref() }
    }

    pub async fn create(&self) -> Result<Accepted> {
        let Vcenter { session, clones, .. } = self.vcenter;
        if let Some(failure) = clones.failure(session, &self.vm).await {
            return Err(failure.during("the clone failed"));
        }
        let (template, arguments) = self.plan().await.map_err(Error::certain)?;
        let task = session.obtain(&template, "CloneVM_Task", &arguments).await?;
        let cloned = self.wait_for(&clones.remember(&self.vm, task)).await;
        if let Err(error @ Error::InDoubt(_)) = cloned {
            return Err(error);
        }
        clones.forget(&self.vm);
        // A failed clone may have left a VM, and a DuplicateName may be this very machine's.
        match (self.find().await.map_err(Error::in_doubt)?, cloned) {
            (Some(seen), Ok(())) => self.finish(seen).await,
            (Some(seen), Err(error)) if error.is("DuplicateName") => self.finish(seen).await,
            (Some(seen), Err(error)) => Err(self.discard(&seen, error.during("the clone failed")).await),
            (None, Ok(())) => Err(Error::InDoubt("the clone has ended, but its VM does not show yet".into())),
            (None, Err(error)) => Err(error.during("the clone failed")),
        }
    }

    /// Goes on with what an earlier call began. `None` means that nothing of that is left.
    pub async fn resume(&self) -> Result<Option<Accepted>> {
        let Vcenter { session, clones, .. } = self.vcenter;
        if let Some(cloning) = clones.pending(session, &self.vm).await?
            && let Err(error @ Error::InDoubt(_)) = self.wait_for(&cloning).await
        {
            return Err(error);
        }
        let Some(seen) = self.find().await? else { return Ok(None) };
        let outcome = match clones.failure(session, &self.vm).await {
            Some(failure) if !failure.is("DuplicateName") => Err(self.discard(&seen, failure).await),
            _ => self.finish(seen).await,
        };
        match outcome {
            Err(error @ Error::InDoubt(_)) => Err(error),
            // It was discarded, so the create starts over and meets the cause again.
            outcome => Ok(outcome.ok()),
        }
    }

    async fn find(&self) -> Result<Option<Seen>> {
        self.vcenter.find(&self.vm, &self.section.folder).await
    }

    /// Checks all that can be checked before the clone, and gives the template and the arguments of `CloneVM_Task`.
    async fn plan(&self) -> Result<(Ref, [Element; 3])> {
        let session = &self.vcenter.session;
        let name = &self.vm.machine;
        let template = TEMPLATE.at(session, &self.section.template).await?;
        let folder = FOLDER.at(session, &self.section.folder).await?;
        if session.find_child(&folder, name).await?.is_some() {
            return Err(Error::Refused(format!("the name {name} is taken in {}", self.section.folder)));
        }
        let placement = self.placement().await?;
        let source = session.read(&template, &[devices::PATH, seen::EXTRA_CONFIG, VAPP_CONFIG]).await?;
        let hardware = source.items(devices::PATH);
        self.grow_disk(hardware)?;
        // vCenter assigns the MAC addresses during the clone.
        let interfaces = placement.networks.iter().map(|(network, _)| {
            Interface::new(network, "", &self.order.vm.tags.machine).map(|interface| interface.to_placeholder_values())
        });
        let values = interfaces.collect::<std::result::Result<Vec<_>, _>>().map_err(Error::Refused)?;
        self.order.check_user_data(&values).await?;

        let (uuid, now) = (marks::instance_uuid(&self.vm), Timestamp::now());
        let start_by = now.checked_add(Duration::from(self.pool.spec.health.join_timeout)).unwrap_or(Timestamp::MAX);
        let marks = Marks::claim(self.order.vm, &uuid, &Marks::read(source.items(seen::EXTRA_CONFIG)))
            .with(marks::CREATED, now.as_millisecond())
            .with(marks::DISKS, OwnDisks::cloned_from(hardware).to_mark())
            .with(marks::START_BY, start_by);
        // vSphere's CSI driver finds its volumes by their UUIDs.
        let flags = Element::new("flags", [Element::leaf("diskUuidEnabled", true)]);
        let mut config = vec![Element::leaf("instanceUuid", &uuid), flags];
        if !placement.networks.is_empty() {
            config.extend(devices::cards(hardware).map(devices::detach));
            config.extend(placement.networks.iter().enumerate().map(|(n, (_, backing))| devices::add_card(n, backing)));
        }
        config.extend(marks.options());
        // With vApp properties, cloud-init would read those and not guestinfo. Removing them takes a privilege.
        if source.get(VAPP_CONFIG).is_some() {
            config.push(Element::leaf("vAppConfigRemoved", true));
        }

        let datastore = placement.datastore.iter().map(|datastore| Element::link("datastore", datastore));
        let spec = [
            Element::new("location", datastore.chain([Element::link("pool", &placement.resource_pool)])),
            Element::leaf("template", false),
            Element::new("config", config),
            Element::leaf("powerOn", false),
        ];
        Ok((template, [Element::link("folder", &folder), Element::leaf("name", name), Element::new("spec", spec)]))
    }

    /// A clone that has outlasted the join timeout is cancelled.
    async fn wait_for(&self, cloning: &Cloning) -> Result<()> {
        let session = &self.vcenter.session;
        let wait = async |limit| timeout(limit, session.wait_for(&cloning.task)).await.ok();
        let left = cloning.time_left(self.pool.spec.health.join_timeout);
        let mut outcome = wait(left.min(LONGEST_WAIT)).await;
        if outcome.is_none() && left <= LONGEST_WAIT {
            cloning.cancel(session).await;
            outcome = wait(CANCEL_WAIT).await;
        }
        outcome.unwrap_or_else(|| Err(cloning.unfinished()))
    }

    /// Any error but [`Error::InDoubt`] means that the VM is gone again.
    async fn finish(&self, mut seen: Seen) -> Result<Accepted> {
        if seen.is_starting() {
            if seen.is_off() {
                match self.start(&seen).await {
                    Ok(()) => {}
                    Err(error @ Error::InDoubt(_)) => return Err(error),
                    Err(error) => return Err(self.discard(&seen, error).await),
                }
            }
            let started = Marks::default().with(marks::START_BY, "");
            self.vcenter.reconfigure(&seen.reference, started.options()).await.map_err(Error::in_doubt)?;
            seen = self.vcenter.see_again(&seen.reference).await.map_err(Error::in_doubt)?;
        }
        Ok(Accepted { vm: Some(seen.vm()), note: None })
    }

    /// The guest's data waits until now, as vCenter chooses the BIOS UUID and the MAC addresses during the clone.
    async fn start(&self, seen: &Seen) -> Result<()> {
        let machine = &self.order.vm.tags.machine;
        if self.pool.blueprint.template(&self.pool.spec, machine.zone.as_deref()) != machine.template {
            return Err(Error::Refused("the pool's template has changed during the clone".into()));
        }
        let clone = self.vcenter.session.read(&seen.reference, &[devices::PATH, CORES_PER_SOCKET]).await?;
        let hardware = clone.items(devices::PATH);
        let mut interfaces = Vec::new();
        for (network, backing) in self.placement().await?.networks {
            let mac = devices::mac_address(hardware, &backing);
            let mac = mac.ok_or_else(|| format!("the clone has no network card on {:?}", network.name));
            interfaces.push(mac.and_then(|mac| Interface::new(network, mac, machine)).map_err(Error::Refused)?);
        }
        let values: Vec<_> = interfaces.iter().map(Interface::to_placeholder_values).collect();
        let user_data = self.order.render_user_data(&seen.provider_id(), &values).await?;
        let cloned = OwnDisks::parse(seen.marks.get(marks::DISKS));
        let own = OwnDisks::exactly(devices::disks(hardware).into_iter().filter(|disk| cloned.holds(disk)));

        let mut changes = self.size(clone.text(CORES_PER_SOCKET).and_then(|cores| cores.parse().ok()))?;
        changes.extend(self.grow_disk(hardware)?);
        let entries = guestinfo::entries(&machine.name, &interfaces, user_data.as_ref(), self.section.keep_user_data);
        changes.extend(entries.into_iter().map(marks::option));
        changes.extend(Marks::default().with(marks::DISKS, own.to_mark()).options());
        self.vcenter
            .reconfigure(&seen.reference, changes)
            .await
            .map_err(|error| error.during("cannot set up the VM"))?;
        self.vcenter.power_on(&seen.reference).await.map_err(|error| error.during("cannot power on the VM"))
    }

    /// Destroys a VM that could not be started, and gives the error to report.
    async fn discard(&self, seen: &Seen, cause: Error) -> Error {
        match self.vcenter.destroy(seen).await {
            Ok(()) => cause,
            Err(error) => Error::InDoubt(format!("{cause}; and its VM is still there: {error}")),
        }
    }

    fn size(&self, cores_per_socket: Option<u32>) -> Result<Vec<Element>> {
        let cpus = self.section.cpus;
        let uneven = cpus.zip(cores_per_socket).is_some_and(|(cpus, cores)| !cpus.is_multiple_of(cores));
        let memory = self.section.memory_mib().map_err(Error::Refused)?;
        let fields =
            [("numCPUs", cpus.map(u64::from)), ("numCoresPerSocket", uneven.then_some(1)), ("memoryMB", memory)];
        Ok(fields.into_iter().filter_map(|(name, value)| Some(Element::leaf(name, value?))).collect())
    }

    fn grow_disk(&self, hardware: &[Element]) -> Result<Option<Element>> {
        self.section.disk_kib().and_then(|kib| devices::grow_first_disk(hardware, kib)).map_err(Error::Refused)
    }

    async fn placement(&self) -> Result<Placement<'a>> {
        Placement::find(&self.vcenter.session, self.section, self.order.vm.tags.machine.zone.as_deref()).await
    }
}
