//! The evidence that fencing relies on: the cause of a stop, and the report that a VM is destroyed.

use herdbook_actors::{OwnedVm, Power, Provider, StopCause};
use serde_json::{Value, json};

use super::calls::pool;
use crate::contract::{Rig, vm_ref};
use crate::support::*;

const NAME: &str = "worker";

/// Creates a VM with a running instance. No stand-in runs, so that each test writes KubeVirt's states itself.
async fn start_vm(lab: &Lab) -> (Rig, OwnedVm) {
    let (rig, _) = pool(lab, virtual_machine()).await;
    rig.providers.create(&rig.new_vm(NAME)).await.unwrap();
    let instance = json!({
        "metadata": {"finalizers": ["kubevirt.io/foregroundDeleteVirtualMachine"]},
        "spec": virtual_machine()["template"]["spec"],
        "status": {"phase": "Running", "nodeName": "host", "activePods": {"pod": "host"}},
    });
    lab.apply(VMI, NAME, instance).await;
    let vm = rig.until_power(NAME, Power::Running).await;
    (rig, vm)
}

async fn delete_instance(lab: &Lab, last_status: Value) {
    lab.delete(VMI, NAME).await;
    lab.patch(VMI, NAME, json!({"status": last_status})).await;
    lab.patch(VMI, NAME, json!({"metadata": {"finalizers": null}})).await;
}

fn build_force_deleted_pod_status() -> Value {
    let ready = json!({"type": "Ready", "status": "False", "reason": "PodNotExists"});
    json!({"phase": "Failed", "activePods": null, "conditions": [ready]})
}

#[tokio::test]
async fn look_up_reports_power_off_only_if_the_host_confirmed_it() {
    for (last_status, expected) in [
        (json!({"phase": "Succeeded"}), (Power::Stopped, Some(StopCause::PoweredOff))),
        (build_force_deleted_pod_status(), (Power::Unknown, None)),
        (json!({"phase": "Running"}), (Power::Unknown, None)),
    ] {
        let lab = Lab::new().await;
        let (rig, vm) = start_vm(&lab).await;
        let look_up = async || rig.providers.look_up(&vm_ref(&vm)).await.unwrap().unwrap().vm;
        lab.patch(VM, NAME, json!({"spec": {"runStrategy": "Halted"}})).await;
        rig.until("the watch shows Halted", |heard| heard.vms.values().any(|vm| vm.vm.changed_by.is_some())).await;
        assert_eq!(look_up().await.power, Power::Running, "the guest is still stopping");

        delete_instance(&lab, last_status).await;
        assert_eq!(rig.until_power(NAME, expected.0).await.vm.stop_cause, expected.1);
        let found = look_up().await;
        assert_eq!((found.power, found.stop_cause), expected);

        lab.patch(VM, NAME, json!({"spec": {"runStrategy": "Always"}})).await;
        assert!(!look_up().await.is_powered_off());
    }
}

#[tokio::test]
async fn deleted_vm_is_destroyed_only_after_its_instance_ends() {
    let lab = Lab::new().await;
    let (rig, _) = start_vm(&lab).await;
    lab.delete(VM, NAME).await;
    let heard = rig.until("the VM is missing", |heard| heard.vms.is_empty()).await;
    assert_eq!(heard.destroyed.len(), 0);

    delete_instance(&lab, json!({"phase": "Succeeded"})).await;
    rig.until("the VM is destroyed", |heard| heard.destroyed.len() == 1).await;
}

#[tokio::test]
async fn vm_deleted_after_an_unconfirmed_end_is_not_destroyed() {
    let lab = Lab::new().await;
    let (rig, _) = start_vm(&lab).await;
    delete_instance(&lab, build_force_deleted_pod_status()).await;
    lab.delete(VM, NAME).await;
    let heard = rig.until("the VM is missing", |heard| heard.vms.is_empty()).await;
    assert_eq!(heard.destroyed.len(), 0);
}

#[tokio::test]
async fn deleted_vm_whose_last_instance_was_never_observed_is_not_destroyed() {
    let lab = Lab::new().await;
    let (rig, _) = pool(&lab, virtual_machine()).await;
    rig.providers.create(&rig.new_vm(NAME)).await.unwrap();
    lab.patch(VM, NAME, json!({"spec": {"runStrategy": "Halted"}})).await;
    lab.patch(VM, &format!("{NAME}/status"), json!({"status": {"runStrategy": "Halted"}})).await;
    assert_eq!(rig.until_power(NAME, Power::Stopped).await.vm.stop_cause, None);
    lab.delete(VM, NAME).await;
    let heard = rig.until("the VM is missing", |heard| heard.vms.is_empty()).await;
    assert_eq!(heard.destroyed.len(), 0);
}
