//! The contract that every provider keeps, for each kind of VM.

use super::*;
use crate::contract::Subject;
use crate::support::azure::CLIENT_SECRET;

mod vm {
    crate::contract!(super::Fake<0>);
}

mod vmssflex {
    crate::contract!(super::Fake<1>);
}

mod vmss {
    crate::contract!(super::Fake<2>, whose machines share their user data);
}

const SECTIONS: [fn() -> Value; 3] = [standalone, flexible, uniform];

struct Fake<const KIND: usize> {
    lab: Lab,
    azure: Azure,
}

impl<const KIND: usize> Subject for Fake<KIND> {
    async fn start(lab: &Lab) -> Self {
        Fake { lab: lab.clone(), azure: azure_with_sets(lab).await }
    }

    fn provider(&self) -> Value {
        azure::provider(allow_instance_adoption(SECTIONS[KIND](), &[]))
    }

    fn flags(&self) -> ProviderFlags {
        flags(&self.azure)
    }

    async fn vms(&self) -> usize {
        self.azure.world().vms.len()
    }

    async fn parts(&self) -> usize {
        self.azure.world().parts.len()
    }

    async fn user_data(&self, vm: &OwnedVm) -> String {
        self.azure.world().vm(&vm.vm.provider_id).custom_data.clone().unwrap()
    }

    async fn power_off(&self, vm: &OwnedVm) {
        self.azure.world().vm(&vm.vm.provider_id).power = Some("stopped");
    }

    async fn destroy(&self, vm: &OwnedVm) {
        self.azure.world().destroy(&vm.vm.provider_id);
    }

    async fn disturb(&self, vm: &OwnedVm) {
        self.azure.world().vm(&vm.vm.provider_id).power = None;
    }

    async fn unowned_vm(&self, name: &str) -> String {
        let mut world = self.azure.world();
        match SECTIONS[KIND]()["scaleSet"].as_str() {
            None => world.add_vm(name, json!({})),
            Some("Flex") => world.add_vm(name, member_of_flex()),
            Some(set) => {
                world.grow(set, 1);
                world.vm("uniform000000").provider_id()
            }
        }
    }

    async fn attach_foreign_disk(&self, vm: &OwnedVm) {
        self.azure.world().attach_disk(&vm.vm.provider_id, "volume", "Delete");
    }

    async fn foreign_disk_survives(&self) -> bool {
        self.azure.world().parts.iter().any(|id| id.ends_with("/volume"))
    }

    async fn refuse_creates(&self, refuse: bool) {
        self.azure.world().allocation_error = refuse.then_some("AllocationFailed");
    }

    async fn spoil_credentials(&self, spoil: bool) {
        self.lab.secret("azure", json!({"clientSecret": if spoil { "wrong" } else { CLIENT_SECRET }})).await;
    }
}
