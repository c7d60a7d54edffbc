//! The trait that a provider implements.

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use herdbook_actors::{Accepted, Blueprint, CallError, Name, NewVm, OwnedVm, PoolKey, Restart, Tags, Vm, VmRef};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::tokens::Tokens;
use super::user_data::{self, InterfaceValues, UserData};
use super::{Pool, Reporter, Setup};

/// One kind of provider. One value serves all its pools, so it is the place for what they share: sessions, watches.
///
/// Every message reaches the journal, so none may hold a secret or user data. A site comes from a Node, which a guest
/// can edit: it never chooses a server or credentials.
#[async_trait]
pub trait Driver: Sized + Send + Sync + 'static {
    /// The key under `spec.provider`.
    const NAME: &'static str;

    /// What stands under that key. Its comments are what `kubectl explain` shows.
    type Section: DeserializeOwned + JsonSchema + Send + Sync;

    /// All that [`Driver::watch`] depends on but the sites, credentials included. When it changes, the watch restarts.
    type Access: PartialEq + Send + Sync;

    /// Must call nothing: it also runs where no pool uses this provider.
    fn new(setup: &Setup) -> Self;

    /// Checks a section, and says what shapes a machine (R10). That is hashed from `written`, the section as the user
    /// wrote it, so that no later default changes it.
    fn blueprint(pool: &PoolKey, section: &Self::Section, written: &Value) -> Result<Blueprint, String>;

    /// Reads the pool's credentials with [`Pool::secret`]. It is asked before each call and every few seconds, so it
    /// must not call the provider.
    async fn access(&self, pool: &Pool, section: &Self::Section) -> Result<Self::Access, String>;

    /// Reports the VMs at these sites, then their changes, until it fails or is dropped. After a failure it is called
    /// again, with back-off.
    async fn watch(
        &self,
        pool: &Pool,
        access: &Self::Access,
        sites: &[Name],
        report: &Reporter,
    ) -> Result<Infallible, String>;

    /// Makes a VM from the pool's present template. No earlier call has made it.
    async fn create(
        &self,
        pool: &Pool,
        section: &Self::Section,
        access: &Self::Access,
        order: &Order<'_>,
    ) -> Result<Accepted, CallError>;

    /// Finds what an earlier create of this machine made, and finishes it. `None` means that it made no VM, and that
    /// nothing of it is left. The pool's template may have changed since.
    async fn resume(
        &self,
        pool: &Pool,
        section: &Self::Section,
        access: &Self::Access,
        order: &Order<'_>,
    ) -> Result<Option<Accepted>, CallError> {
        let found = self.look_up(pool, section, access, &order.vm_ref()).await?;
        Ok(found.map(|owned| Accepted { vm: Some(owned.vm), note: None }))
    }

    /// Tags the existing VM with this provider ID, unless it has another owner. It is safe to repeat.
    async fn adopt(
        &self,
        pool: &Pool,
        section: &Self::Section,
        access: &Self::Access,
        order: &Order<'_>,
        provider_id: &str,
    ) -> Result<Accepted, CallError>;

    /// See [`herdbook_actors::Provider::look_up`].
    async fn look_up(
        &self,
        pool: &Pool,
        section: &Self::Section,
        access: &Self::Access,
        vm: &VmRef,
    ) -> Result<Option<OwnedVm>, CallError>;

    /// The only call that powers on a VM that has run before.
    async fn restart(
        &self,
        pool: &Pool,
        section: &Self::Section,
        access: &Self::Access,
        vm: &VmRef,
        how: Restart,
    ) -> Result<(), CallError>;

    /// See [`herdbook_actors::Provider::list_retained_disks`].
    async fn list_retained_disks(
        &self,
        _pool: &Pool,
        _section: &Self::Section,
        _access: &Self::Access,
        _vm: &VmRef,
    ) -> Result<Vec<String>, CallError> {
        Ok(Vec::new())
    }

    /// See [`herdbook_actors::Provider::delete`].
    async fn delete(
        &self,
        pool: &Pool,
        section: &Self::Section,
        access: &Self::Access,
        vm: &VmRef,
    ) -> Result<(), CallError>;

    /// Checks, for `herdbook doctor`, that what the section refers to exists and is usable. It creates nothing.
    async fn check_prerequisites(&self, _pool: &Pool, _section: &Self::Section, _access: &Self::Access) -> Vec<Check> {
        Vec::new()
    }

    /// See [`herdbook_actors::Provider::server`].
    fn server(pool: &PoolKey, section: &Self::Section) -> String;

    /// See [`herdbook_actors::Provider::concurrency`].
    fn concurrency(&self, _section: &Self::Section) -> usize {
        32
    }
}

/// One line of the output of `herdbook doctor`.
#[derive(Debug, PartialEq)]
pub struct Check {
    /// What was checked, such as `image node.qcow2`.
    pub subject: String,
    pub result: Result<(), String>,
}

impl Check {
    pub fn new<T>(subject: impl Into<String>, result: &Result<T, impl ToString>) -> Check {
        Check { subject: subject.into(), result: result.as_ref().map(drop).map_err(ToString::to_string) }
    }
}

/// The answer to an adoption. The record says what is left for the operator to clear away one day (R11).
pub(super) fn adopted(vm: Vm) -> Accepted {
    Accepted { vm: Some(vm), note: Some("herdbook did not create its disks, and will leave them behind".into()) }
}

/// One create, as a driver gets it.
pub struct Order<'a> {
    pub vm: &'a NewVm,
    pub(super) pool: &'a Pool,
    pub(super) tokens: Option<Arc<Tokens>>,
}

impl Order<'_> {
    /// The VM that this create makes.
    pub fn vm_ref(&self) -> VmRef {
        let Tags { installation, pool, machine } = self.vm.tags.clone();
        VmRef { installation, pool, machine: machine.name, site: self.vm.site.clone(), id: None }
    }

    /// This machine's user data, if the pool has any, with its placeholders filled in and its bootstrap token made.
    /// An error is always [`CallError::Refused`], so ask before making anything.
    pub async fn user_data(&self, provider_id: &str) -> Result<Option<UserData>, CallError> {
        self.render_user_data(provider_id, &[]).await
    }

    /// [`Order::user_data`] with the placeholders of the machine's network interfaces.
    pub(super) async fn render_user_data(
        &self,
        provider_id: &str,
        interfaces: &[InterfaceValues],
    ) -> Result<Option<UserData>, CallError> {
        user_data::for_machine(self, provider_id, interfaces).await.map_err(CallError::refused)
    }

    /// Refuses what [`Order::render_user_data`] would, and makes no token. For a provider ID that is known only later.
    pub(super) async fn check_user_data(&self, interfaces: &[InterfaceValues]) -> Result<(), CallError> {
        user_data::checked(self, "", interfaces).await.map(drop).map_err(CallError::refused)
    }

    /// The user data where all the pool's machines get one text. What needs a single machine is refused by name.
    pub async fn shared_user_data(&self) -> Result<Option<UserData>, CallError> {
        user_data::for_pool(self.pool).await.map_err(CallError::refused)
    }
}
