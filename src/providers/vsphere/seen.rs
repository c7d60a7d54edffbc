//! What a VM's properties mean.

use herdbook_actors::{Name, OwnedVm, Power, StopCause, Tags, Vm, VmRef};
use jiff::Timestamp;

use super::marks::{self, Marks};
use super::vim::{Object, Query, Ref};

pub const POWER: &str = "runtime.powerState";
pub const CONNECTION: &str = "runtime.connectionState";
pub const HA_PROTECTION: &str = "runtime.dasVmProtection";
pub const CLEAN_POWER_OFF: &str = "runtime.cleanPowerOff";
pub const BIOS_UUID: &str = "config.uuid";
pub const EXTRA_CONFIG: &str = "config.extraConfig";
const INSTANCE_UUID: &str = "config.instanceUuid";
const IS_TEMPLATE: &str = "config.template";

pub const QUERY: Query = Query {
    kind: "VirtualMachine",
    paths: &[POWER, CONNECTION, HA_PROTECTION, CLEAN_POWER_OFF, BIOS_UUID, INSTANCE_UUID, IS_TEMPLATE, EXTRA_CONFIG],
};

/// A VM whose configuration could be read.
pub struct Seen {
    pub reference: Ref,
    /// `VCENTER-UUID/BIOS-UUID`, which stays when a VM or its host is registered again.
    pub id: Name,
    pub instance_uuid: String,
    pub marks: Marks,
    pub is_template: bool,
    bios_uuid: String,
    power: String,
    connection: String,
    /// vSphere HA stops protecting a VM that a user or its guest powers off, and restarts one that it still protects.
    is_ha_protected: bool,
    /// The VM's process was killed, or its host failed.
    is_unclean_power_off: bool,
}

impl Seen {
    /// The error says why the VM cannot be read. Nothing is known then, not even its owner.
    pub fn new(vcenter: &str, vm: &Object) -> Result<Seen, String> {
        if let Some(fault) = &vm.fault {
            return Err(fault.to_string());
        }
        let connection = vm.text(CONNECTION).unwrap_or("unknown");
        let marks = Marks::read(vm.items(EXTRA_CONFIG));
        // vCenter may keep only part of the configuration of a VM that it cannot reach.
        let whole = connection == "connected" || marks.get(marks::BOUND_TO).is_some();
        let (Some(bios_uuid), Some(instance_uuid), true) = (vm.text(BIOS_UUID), vm.text(INSTANCE_UUID), whole) else {
            return Err(trouble(connection).unwrap_or_else(|| "no configuration yet".into()));
        };
        let bios_uuid = bios_uuid.to_ascii_lowercase();
        Ok(Seen {
            reference: vm.reference.clone(),
            id: format!("{vcenter}/{bios_uuid}").into(),
            instance_uuid: instance_uuid.to_ascii_lowercase(),
            marks,
            is_template: vm.text(IS_TEMPLATE) == Some("true"),
            bios_uuid,
            power: vm.text(POWER).unwrap_or_default().into(),
            connection: connection.into(),
            is_ha_protected: vm.get(HA_PROTECTION).and_then(|state| state.text_at("dasProtected")) == Some("true"),
            is_unclean_power_off: vm.text(CLEAN_POWER_OFF) == Some("false"),
        })
    }

    /// A machine that someone has turned into a template is theirs.
    pub fn tags(&self) -> Option<Tags> {
        self.marks.tags(&self.instance_uuid).filter(|_| !self.is_template)
    }

    pub fn is(&self, vm: &VmRef) -> bool {
        vm.id.as_ref().is_none_or(|id| *id == self.id) && self.tags().is_some_and(|tags| is_tagged_as(&tags, vm))
    }

    /// Why this VM, which has the ID of `vm`, cannot be verified as that machine's. Such a VM is not gone.
    pub fn describe_damaged_marks(&self, vm: &VmRef) -> Option<String> {
        if vm.id.as_ref() != Some(&self.id) {
            return None;
        }
        let Some(tags) = self.marks.read_unverified_tags() else {
            return Some(format!("the VM {} has lost its herdbook.* extraConfig", self.reference.id));
        };
        // vCenter changes the instance UUID by itself when two inventory entries have the same one.
        (is_tagged_as(&tags, vm) && self.marks.tags(&self.instance_uuid).is_none()).then(|| {
            format!(
                "the VM {} has lost its herdbook.* extraConfig, which is bound to its previous instance UUID: if it is \
                 this machine's VM and not a copy, set herdbook.{} to {}",
                self.reference.id,
                marks::BOUND_TO,
                self.instance_uuid
            )
        })
    }

    pub fn provider_id(&self) -> String {
        self.marks.get(marks::PROVIDER_ID).map_or_else(|| format!("vsphere://{}", self.bios_uuid), str::to_owned)
    }

    pub fn is_off(&self) -> bool {
        self.power == "poweredOff"
    }

    pub fn is_starting(&self) -> bool {
        self.marks.get(marks::START_BY).is_some()
    }

    /// Whether a create may still come back to this clone, and power it on.
    pub fn awaits_create(&self, now: Timestamp) -> bool {
        let start_by = self.marks.get(marks::START_BY).and_then(|time| time.parse::<Timestamp>().ok());
        self.is_off() && start_by.is_some_and(|start_by| now < start_by)
    }

    /// Why its power state cannot be believed.
    pub fn trouble(&self) -> Option<String> {
        trouble(&self.connection)
    }

    /// The properties alone never prove a power-off: [`super::stops::Stop::apply_to`] adds that cause from the events.
    pub fn vm(&self) -> Vm {
        let mut stop_cause = None;
        let (power, detail) = match (self.trouble(), self.power.as_str()) {
            (Some(trouble), _) => (Power::Unknown, Some(trouble)),
            (None, "poweredOn") => (Power::Running, None),
            // A crash just after the first power-on leaves the mark, which must not hide every later power-off.
            (None, "poweredOff") if self.awaits_create(Timestamp::now()) => (Power::Starting, None),
            (None, "poweredOff") if self.is_ha_protected => {
                stop_cause = Some(StopCause::RestartPending);
                (Power::Stopped, Some("protected by vSphere HA".into()))
            }
            (None, "poweredOff") => (Power::Stopped, self.is_unclean_power_off.then(|| "unclean power-off".into())),
            (None, "suspended") => {
                stop_cause = Some(StopCause::Suspended);
                (Power::Stopped, Some("suspended".into()))
            }
            (None, _) => (Power::Unknown, None),
        };
        Vm {
            id: self.id.clone(),
            site: self.marks.get(marks::SITE).unwrap_or_default().into(),
            provider_id: self.provider_id().into(),
            power,
            ephemeral_root: None,
            evicted: false,
            hostname: None,
            kind: None,
            detail,
            stop_cause,
            changed_by: None,
        }
    }

    pub fn owned(&self) -> Option<OwnedVm> {
        let created = self.marks.get(marks::CREATED).and_then(|millis| millis.parse().ok());
        Some(OwnedVm { tags: self.tags()?, vm: self.vm(), created })
    }
}

fn is_tagged_as(tags: &Tags, vm: &VmRef) -> bool {
    tags.installation == vm.installation && tags.pool == vm.pool && tags.machine.name == vm.machine
}

/// The last report of a VM whose properties can no longer be read.
pub fn mark_unreadable(vm: Vm, cause: String) -> Vm {
    Vm { power: Power::Unknown, detail: Some(cause), changed_by: None, stop_cause: None, ..vm }
}

fn trouble(connection: &str) -> Option<String> {
    match connection {
        "connected" => None,
        "disconnected" => Some("host disconnected".into()),
        other => Some(other.into()),
    }
}
