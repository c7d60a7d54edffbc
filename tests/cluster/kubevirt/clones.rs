//! A clone of a pool's VM has copies of its labels and annotations, and is not a machine.

use herdbook_actors::{NewVm, OwnedVm, Power, Provider, VmRef};
use serde_json::json;

use super::contract::Tenancy;
use crate::contract::cases::Trial;
use crate::contract::{Subject, vm_ref};
use crate::support::*;

const ADOPTED_VM_ANNOTATION: &str = "herdbook.io/adopted-vm";

/// Copies the VM `source` as a VirtualMachineClone does. The clone's name sorts first.
async fn clone_vm(lab: &Lab, source: &str) {
    let mut vm = lab.object(VM, source).await;
    vm["spec"]["runStrategy"] = json!("Halted");
    let metadata = json!({"labels": vm["metadata"]["labels"], "annotations": vm["metadata"]["annotations"]});
    lab.apply(VM, "0-clone", json!({"metadata": metadata, "spec": vm["spec"]})).await;
}

async fn adopt_under_another_name(Trial { subject, rig, name, .. }: &Trial<Tenancy>) -> OwnedVm {
    let existing = Some(subject.unowned_vm(name).await.into());
    subject.kubevirt.joined(1).await;
    rig.providers.create(&NewVm { existing, ..rig.new_vm("machine") }).await.unwrap();
    rig.until_power("machine", Power::Running).await
}

#[tokio::test]
async fn clone_is_neither_reported_nor_found_nor_deleted() {
    for is_adopted in [false, true] {
        let trial = Trial::<Tenancy>::start().await;
        let Trial { lab, rig, name, .. } = &trial;
        let original = if is_adopted { adopt_under_another_name(&trial).await } else { rig.running(name).await };
        clone_vm(lab, name).await;
        rig.providers.delete(&vm_ref(&original)).await.unwrap();
        rig.until_gone(&original).await;

        assert_eq!(rig.watch().await.vms.len(), 0);
        let without_id = VmRef { id: None, ..vm_ref(&original) };
        assert_eq!(rig.providers.look_up(&without_id).await, Ok(None));
        rig.providers.delete(&without_id).await.unwrap();
        assert!(lab.object(VM, "0-clone").await["metadata"]["deletionTimestamp"].is_null());
    }
}

#[tokio::test]
async fn vm_adopted_by_release_0_1_0_is_annotated_by_its_first_look_up() {
    let trial = Trial::<Tenancy>::start().await;
    let Trial { lab, rig, name, .. } = &trial;
    let original = adopt_under_another_name(&trial).await;
    lab.patch(VM, name, json!({"metadata": {"annotations": {ADOPTED_VM_ANNOTATION: null}}})).await;
    clone_vm(lab, name).await;
    rig.until("the VM is missing", |heard| heard.vms.is_empty()).await;

    assert_eq!(rig.providers.look_up(&vm_ref(&original)).await.unwrap().unwrap().vm.id, original.vm.id);
    assert_eq!(rig.until_power("machine", Power::Running).await.vm.id, original.vm.id);
    assert!(lab.object(VM, "0-clone").await["metadata"]["annotations"][ADOPTED_VM_ANNOTATION].is_null());
}
