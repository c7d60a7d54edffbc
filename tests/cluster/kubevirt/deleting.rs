//! Deleting a VM: the disks that must outlive it, and a deletion that never finishes.

use herdbook_actors::{CallError, NewVm, OwnedVm, Power, Provider};
use serde_json::{Value, json};

use super::calls::pool;
use super::{disk_owned_by, has_owner, rights, with_disk};
use crate::contract::{Rig, vm_ref};
use crate::support::*;

const NAME: &str = "worker";
const CLAIM: Kind = Kind::namespaced("v1", "PersistentVolumeClaim");

/// Adopts a stopped VM that has a TPM and owns its DataVolume `root`.
async fn adopt_vm(lab: &Lab) -> (Rig, Account, OwnedVm) {
    let (rig, account) = pool(lab, virtual_machine()).await;
    let mut spec = with_disk();
    spec["runStrategy"] = json!("Halted");
    spec["template"]["spec"]["domain"]["devices"]["tpm"] = json!({"persistent": true});
    lab.apply(VM, NAME, json!({"spec": spec})).await;
    disk_owned_by(lab, NAME, "root").await;
    let existing = Some(format!("kubevirt://{NAME}").into());
    rig.providers.create(&NewVm { existing, ..rig.new_vm(NAME) }).await.unwrap();
    let vm = rig.until_power(NAME, Power::Stopped).await;
    (rig, account, vm)
}

#[tokio::test]
async fn templated_disk_is_released_only_while_its_vm_is_terminating() {
    let lab = Lab::new().await;
    let (rig, account, vm) = adopt_vm(&lab).await;
    let mut rules = rights("");
    for rule in rules.as_array_mut().unwrap().iter_mut().filter(|rule| rule["resources"][0] == "datavolumes") {
        rule["verbs"] = json!(["get", "patch"]);
    }
    lab.grant(&account, rules).await;
    let can_i = ["auth", "can-i", "--as", &account.user, "delete", "datavolumes.cdi.kubevirt.io"];
    wait_until("the permission is revoked", async || !lab.try_kubectl(&can_i).await.status.success()).await;

    // OwnerReferencesPermissionEnforcement refuses the release, which interrupts the call after the VM's delete.
    let result = rig.providers.delete(&vm_ref(&vm)).await;
    assert!(matches!(result, Err(CallError::Unknown { .. })), "{result:?}");
    assert!(lab.object(VM, NAME).await["metadata"]["deletionTimestamp"].is_string());
    assert!(has_owner(&lab, "root").await);

    lab.grant(&account, rights("")).await;
    wait_until("a repeated delete succeeds", async || rig.providers.delete(&vm_ref(&vm)).await).await;
    assert_eq!((lab.get(VM, NAME).await, has_owner(&lab, "root").await), (None, false));
}

#[tokio::test]
async fn state_claims_of_an_adopted_vm_are_released() {
    let lab = Lab::new().await;
    let (rig, _, vm) = adopt_vm(&lab).await;
    let owner = json!({"apiVersion": VM.api_version, "kind": VM.kind, "name": NAME, "uid": vm.vm.id});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Mi"}}});
    for (name, labels) in [
        ("persistent-state-for-worker-x7k2p", json!({"persistent-state-for": NAME})),
        ("persistent-state-for-worker", json!({})),
    ] {
        lab.apply(CLAIM, name, json!({"metadata": {"labels": labels, "ownerReferences": [owner]}, "spec": spec})).await;
    }

    assert_eq!(rig.providers.list_retained_disks(&vm_ref(&vm)).await.unwrap(), ["root"]);
    rig.providers.delete(&vm_ref(&vm)).await.unwrap();
    let owners: Vec<_> =
        lab.list(CLAIM).await.iter().map(|claim| claim["metadata"]["ownerReferences"].clone()).collect();
    assert_eq!(owners, [Value::Null, Value::Null]);
}

#[tokio::test]
async fn vm_stuck_on_a_dead_host_stalls_the_pool_and_names_the_host() {
    let lab = Lab::new().await;
    let kubevirt = KubeVirt::start(&lab).await;
    let _herdbook = Herdbook::start(&lab).await;
    lab.pool("workers", json!({"replicas": 1})).await;
    lab.pool_ready("workers", 1).await;
    let machine = kubevirt.joined(1).await.remove(0);

    // The VM is already terminating, so that the test need not wait for the repeat of the delete call.
    kubevirt.hold_deletes(true);
    let ready = json!({"type": "Ready", "status": "False", "reason": "PodTerminating", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    lab.patch(VMI, &machine, json!({"status": {"nodeName": "host-1", "conditions": [ready]}})).await;
    lab.delete(VM, &machine).await;
    lab.kubectl(&["annotate", "node", &machine, "herdbook.io/remove=test"]).await;
    for expected in ["host host-1", "node.kubernetes.io/out-of-service", "herdbook.io/abandon"] {
        lab.pool_says("workers", expected).await;
    }
    let stalled = condition(&lab.object(POOL, "workers").await, "Stalled");
    assert_eq!((stalled["status"].as_str(), stalled["reason"].as_str()), (Some("True"), Some("Backoff")));
    assert_eq!(kubevirt.created().len(), 1);

    kubevirt.hold_deletes(false);
    wait_until("the machine is replaced", async || kubevirt.created().len() == 2).await;
}
