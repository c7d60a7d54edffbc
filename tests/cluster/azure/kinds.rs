//! The kind of a VM is detected, unless `vmType` limits the pool to one.

use std::collections::BTreeSet;

use super::*;
use crate::support::azure::Api;

#[tokio::test]
async fn no_call_goes_to_another_kinds_api() {
    for (section, vm_types, kind, apis) in [
        (standalone(), &[None, Some("vm"), Some("standard")][..], "vm", &[Api::Vm, Api::VmList][..]),
        (flexible(), &[None, Some("vmssflex")], "vmssflex", &[Api::Vm, Api::VmList, Api::Set]),
        (uniform(), &[None, Some("vmss")], "vmss", &[Api::Set, Api::Instance, Api::InstanceList]),
    ] {
        for vm_type in vm_types {
            let bench = Bench::new().await;
            let pool = bench.pool("a", with(section.clone(), json!({"vmType": vm_type})));
            pool.watch(&[]);
            pool.create(1).await.unwrap();
            let vm = pool.sees(1, Power::Running).await;
            assert_eq!(vm.kind.as_deref(), Some(kind));
            bench.providers.restart(&pool.vm_ref(1, Some(&vm)), Restart::Reset).await.unwrap();
            pool.delete(1, &vm).await.unwrap();
            pool.counts(0).await;
            assert_eq!(bench.azure.apis(), BTreeSet::from_iter(apis.iter().copied()), "{vm_type:?}");
        }
    }
}

#[tokio::test]
async fn a_mismatch_blinds_the_pool_deletes_nothing_and_heals_when_vm_type_is_dropped() {
    for (made_as, now, vm_type, other_apis) in [
        (uniform(), uniform(), "vmssflex", [Api::Instance, Api::InstanceList]),
        (uniform(), standalone(), "vm", [Api::Set, Api::InstanceList]),
        (flexible(), flexible(), "vmss", [Api::Vm, Api::VmList]),
        (flexible(), standalone(), "vm", [Api::Set, Api::InstanceList]),
        (standalone(), uniform(), "vmss", [Api::Vm, Api::VmList]),
    ] {
        let bench = Bench::new().await;
        let vm = bench.pool("a", made_as).running(1).await;
        bench.azure.gateway().calls.clear();
        let pool = bench.pool("a", with(now.clone(), json!({"vmType": vm_type})));
        pool.watch(&[&vm]);
        pool.is_blind(&format!("vmType is {vm_type}, but")).await;
        assert_says(refusal(pool.look_up(1, Some(&vm)).await), vm.kind.as_ref().unwrap());
        refusal(pool.delete(1, &vm).await);
        assert!(bench.azure.writes().is_empty() && bench.azure.apis().is_disjoint(&other_apis.into()));

        assert_eq!(bench.pool("a", now).blueprint, pool.blueprint);
        pool.sees(1, Power::Running).await;
    }
}

#[tokio::test]
async fn one_pool_adopts_all_three_kinds_and_finds_them_after_a_restart() {
    let mut bench = Bench::new().await;
    bench.azure.world().add_set("Old", "Uniform", 2, json!({}));
    let data_disk = json!({"lun": 0, "createOption": "Empty", "deleteOption": "Delete"});
    let storage = json!({"osDisk": {"deleteOption": "Delete"}, "dataDisks": [data_disk]});
    let plain = json!({"tags": {"team": "a"}, "properties": {"storageProfile": storage}});
    let plain = bench.azure.world().add_vm("Plain", plain);
    let ephemeral = json!({"osDisk": {"deleteOption": "Delete", "diffDiskSettings": {"option": "Local"}}});
    let member = with(member_of_flex(), json!({"properties": {"storageProfile": ephemeral}}));
    let member = bench.azure.world().add_vm("Flex_1a2b", member);
    let instance = bench.azure.world().vm("old000001").provider_id();

    let pool = bench.pool("a", allow_instance_adoption(standalone(), &["Old"]));
    pool.watch(&[]);
    pool.counts(0).await;
    let mut vms = Vec::new();
    for (serial, id) in (0..).zip([plain.to_uppercase(), member.to_lowercase(), instance]) {
        let vm = pool.adopt(serial, &id).await.unwrap().vm.unwrap();
        assert_eq!(pool.adopt(serial, &id).await.unwrap().vm.as_ref(), Some(&vm));
        refusal(pool.adopt(9, &id).await);
        vms.push(vm);
    }
    pool.counts(2).await;
    assert_eq!(bench.azure.writes().len(), 3);
    assert_eq!(bench.azure.world().vm("plain").body["tags"]["team"], "a");
    assert_eq!(vms.iter().map(|vm| vm.kind.as_deref().unwrap()).collect::<Vec<_>>(), ["vm", "vmssflex", "vmss"]);
    assert_says(refusal(pool.adopt(9, &format!("{plain}x")).await), "there is no VM");

    bench.restart();
    let pool = bench.pool("a", standalone());
    pool.watch(&vms.iter().collect::<Vec<_>>());
    for (serial, vm) in (0..).zip(&vms) {
        assert_eq!(pool.sees(serial, Power::Running).await, *vm);
        pool.delete(serial, vm).await.unwrap();
    }
    // What is left: both disks of `Plain`, and the disk and NIC of the instance that was not adopted.
    let parts = bench.azure.world().parts.clone();
    let left: Vec<_> = parts.iter().map(|id| id.rsplit('/').next().unwrap()).collect();
    assert_eq!(left, ["0-1", "Plain-3", "Plain-3-0", "0-1"]);
}
