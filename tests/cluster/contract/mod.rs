//! What every provider must do. Implement [`Subject`] for its server or fake, and write `contract!(ThatType);`.

pub mod cases;
mod rig;

use herdbook::providers::ProviderFlags;
use herdbook_actors::OwnedVm;
use serde_json::Value;

pub use rig::{Heard, Rig, vm_ref};

use crate::support::Lab;

/// A provider's far side, with no VM of any pool at the start.
#[allow(async_fn_in_trait)]
pub trait Subject: Sized {
    /// Also writes the Secrets that its section names.
    async fn start(lab: &Lab) -> Self;

    /// A pool's `spec.provider`.
    fn provider(&self) -> Value;

    fn flags(&self) -> ProviderFlags {
        ProviderFlags::default()
    }

    /// How many VMs were made since the start and still exist.
    async fn vms(&self) -> usize;

    /// How many other things that herdbook made for VMs still exist: disks, NICs, Secrets.
    async fn parts(&self) -> usize;

    /// What the guest would boot with.
    async fn user_data(&self, vm: &OwnedVm) -> String;

    /// As an administrator would.
    async fn power_off(&self, vm: &OwnedVm);

    /// As an administrator would.
    async fn destroy(&self, vm: &OwnedVm);

    /// The VM migrates, or its host is disconnected.
    async fn disturb(&self, vm: &OwnedVm);

    /// Makes a running VM that nobody has tagged, and gives its provider ID.
    async fn unowned_vm(&self, name: &str) -> String;

    /// Attaches a disk that would be destroyed with the VM, if nothing were done.
    async fn attach_foreign_disk(&self, vm: &OwnedVm);

    async fn foreign_disk_survives(&self) -> bool;

    /// While set, the provider turns down each new VM, as late as it can.
    async fn refuse_creates(&self, refuse: bool);

    /// While set, the pool's Secret holds credentials that the provider does not accept.
    async fn spoil_credentials(&self, spoil: bool);
}

/// Makes a test of each case.
#[macro_export]
macro_rules! contract {
    ($subject:ty) => {
        $crate::contract!($subject, whose machines share their user data);
        $crate::contract!($subject: user_data_reaches_the_guest_and_a_missing_secret_is_named);
    };
    ($subject:ty, whose machines share their user data) => {
        $crate::contract!($subject:
            a_vm_is_made_seen_found_and_deleted,
            a_repeated_create_makes_no_second_vm,
            a_create_of_an_outdated_template_is_refused,
            a_refused_create_leaves_nothing,
            only_a_restart_powers_on,
            a_vm_that_migrates_or_loses_its_host_is_not_stopped,
            a_vm_destroyed_from_outside_is_noticed,
            a_vm_with_another_id_is_left_alone,
            another_installations_vm_is_left_alone,
            wrong_credentials_are_never_not_found_and_heal,
            a_foreign_disk_survives_the_vm,
            an_unowned_vm_is_adopted_once
        );
    };
    ($subject:ty: $($case:ident),+) => {
        $(
            #[tokio::test]
            async fn $case() {
                $crate::contract::cases::$case($crate::contract::cases::Trial::<$subject>::start().await).await;
            }
        )+
    };
}
