//! The calls that make and destroy VMs.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{CallError, Tags};
use crate::{Name, PoolKey};

/// A VM as its provider reports it. Each change is a record, so leave out what changes often and means little.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vm {
    /// An id that no other VM ever has, not even one of the same name.
    pub id: Name,
    /// Where within the provider it is, in the provider's own words: a namespace, a folder, a resource group.
    ///
    /// It is also read back from Nodes, which a guest can edit. So it never chooses a server or credentials: those
    /// come from the pool's spec.
    pub site: Name,
    /// What its Node has as `spec.providerID`.
    pub provider_id: Name,
    pub power: Power,
    /// The provider has taken it back, or asks it to leave its host. It is drained first if it still runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub evicted: bool,
    /// Set if the VM loses the contents of all its disks whenever it stops.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ephemeral_root: Option<EphemeralRoot>,
    /// The name of its Node, where that is not the machine's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hostname: Option<Name>,
    /// The kind of VM, where the provider has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<Name>,
    /// The provider's own words for a state that is not plain: `ErrImagePull`, `host disconnected`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Who brought about this power state, where the provider tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_by: Option<String>,
    /// Why `power` is [`Power::Stopped`]. `None` if the VM is not stopped, or if the provider cannot tell why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_cause: Option<StopCause>,
}

impl Vm {
    /// Returns true if the guest's memory state is certainly lost and its platform will not restart it. Only then may
    /// its Node be fenced (F1, fencing).
    pub fn is_powered_off(&self) -> bool {
        self.power == Power::Stopped && self.stop_cause.is_some_and(StopCause::is_power_off)
    }
}

/// The state of a VM whose disks are blank at each start. With a single-use bootstrap token, its Node can join only once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EphemeralRoot {
    /// Changes whenever the disks are discarded, but not at a reset. `None` while the VM is not running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<Name>,
}

/// Why a VM is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopCause {
    /// It was powered off or deallocated through the platform, or the platform reports only that it is off.
    PoweredOff,
    /// Its operating system shut down.
    GuestShutdown,
    /// Its kernel panicked, or its hypervisor process died.
    Crashed,
    /// It is suspended, paused, saved or hibernated. Its processes continue when it resumes.
    Suspended,
    /// It is off, but its platform restarts it, as vSphere HA does after a host is isolated.
    RestartPending,
}

impl StopCause {
    /// Returns true if no process of the guest can continue, and nothing is about to start the VM.
    pub fn is_power_off(self) -> bool {
        match self {
            StopCause::PoweredOff | StopCause::GuestShutdown | StopCause::Crashed => true,
            StopCause::Suspended | StopCause::RestartPending => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Power {
    /// Being made or started. Only its Node counts.
    Starting,
    /// Running or migrating.
    Running,
    /// Certainly running no guest: powered off, suspended or deallocated. Its Node is not drained.
    Stopped,
    /// The provider cannot tell, say because the host is disconnected. Only its Node counts.
    Unknown,
    /// Its creation has failed for good. It is deleted, and a new machine tries again.
    Failed,
}

/// A VM with its owner's tags.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnedVm {
    pub tags: Tags,
    pub vm: Vm,
    /// When it was made, in milliseconds since the Unix epoch.
    pub created: Option<i64>,
}

/// The VM to make.
#[derive(Clone, Debug, PartialEq)]
pub struct NewVm {
    /// To be written on the VM by the very call that makes it, wherever the provider allows.
    pub tags: Tags,
    pub site: Name,
    /// An earlier call for this machine may have had its effect: look before making anything.
    pub repeat: bool,
    /// Make nothing, but tag the VM with this provider ID, unless it has another owner (`spec.adopt`).
    pub existing: Option<Name>,
}

/// A create that the provider has accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    /// The VM, if it has an id yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<Vm>,
    /// What else the provider did, for the record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The VM that a call means. A VM of that name with another id or another owner is not it.
#[derive(Clone, Debug, PartialEq)]
pub struct VmRef {
    pub installation: Name,
    pub pool: PoolKey,
    pub machine: Name,
    pub site: Name,
    /// Unset until the VM has been seen.
    pub id: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Restart {
    PowerOn,
    Reset,
}

/// Makes and destroys the VMs of every pool. Calls return once the provider has accepted them; the result comes as
/// [`super::News`]. A call that takes over five minutes counts as [`CallError::Unknown`].
#[async_trait]
pub trait Provider: Send + Sync {
    /// Says at which sites the pool has VMs, whenever that changes or the pool is first seen. The provider answers
    /// each call with a [`super::News::Vms`] of all those sites, and then reports their changes.
    fn watch(&self, pool: &PoolKey, sites: Vec<Name>);

    /// Names what answers the pool's calls. Pools that give the same name share a bound on the calls under way.
    fn server(&self, _pool: &PoolKey) -> Name {
        Name::default()
    }

    /// How many calls of each kind a pool may have under way at once: replacements, other creates, and the rest.
    fn concurrency(&self, _pool: &PoolKey) -> usize {
        32
    }

    /// Makes the VM, or returns the one that an earlier call made. If there is none and the pool's present template is
    /// not the one in the tags, it refuses.
    async fn create(&self, vm: &NewVm) -> Result<Accepted, CallError>;

    /// Asks for this one VM, past every cache. `None` means that it certainly is not there: an error is never that,
    /// and nor is a VM that is still being made.
    async fn look_up(&self, vm: &VmRef) -> Result<Option<OwnedVm>, CallError>;

    async fn restart(&self, vm: &VmRef, how: Restart) -> Result<(), CallError>;

    /// Returns the paths or IDs of the disks that [`Provider::delete`] will leave behind. It changes nothing.
    async fn list_retained_disks(&self, _vm: &VmRef) -> Result<Vec<String>, CallError> {
        Ok(Vec::new())
    }

    /// Deletes the VM and all that herdbook made for it, but no other disk. A VM that is not there is a success.
    async fn delete(&self, vm: &VmRef) -> Result<(), CallError>;
}
