//! `spec.adopt` takes only the VMs that the pool's section allows.

use super::*;

#[tokio::test]
async fn vm_in_another_resource_group_or_subscription_is_adopted_only_if_listed() {
    let bench = Bench::new().await;
    let provider_id = bench.azure.world().add_vm("database", json!({}));
    let qualified = format!("{}/{}", azure::SUBSCRIPTION, azure::GROUP);
    for (section, entry) in
        [(json!({"resourceGroup": "nodes"}), azure::GROUP), (json!({"subscriptionId": "other"}), &*qualified)]
    {
        let section = with(standalone(), section);
        bench.azure.gateway().calls.clear();
        assert_says(refusal(bench.pool("a", section.clone()).adopt(1, &provider_id).await), "adoption.resourceGroups");
        assert!(bench.azure.apis().is_empty());
        let section = with(section, json!({"adoption": {"resourceGroups": [entry]}}));
        bench.pool("a", section).adopt(1, &provider_id).await.unwrap();
    }
}

#[tokio::test]
async fn instance_is_adopted_only_if_its_set_and_the_deletion_of_its_disks_are_allowed() {
    let bench = Bench::new().await;
    bench.azure.world().add_set("Old", "Uniform", 1, json!({}));
    let provider_id = bench.azure.world().vm("old000000").provider_id();
    for (section, expected) in [
        (allow_instance_adoption(uniform(), &["Other"]), "adoption.scaleSets"),
        (json!({"scaleSet": "Old"}), "adoption.allowInstanceDiskDeletion"),
        (json!({"adoption": {"scaleSets": ["Old"]}}), "adoption.allowInstanceDiskDeletion"),
    ] {
        assert_says(refusal(bench.pool("a", section).adopt(1, &provider_id).await), expected);
    }
    assert!(bench.azure.writes().is_empty());

    let vm = bench.pool("a", allow_instance_adoption(uniform(), &["Old"])).adopt(1, &provider_id).await.unwrap().vm;
    // A machine that is already adopted does not depend on these fields.
    bench.pool("a", uniform()).delete(1, &vm.unwrap()).await.unwrap();
    assert!(bench.azure.world().vms.is_empty());
}

#[tokio::test]
async fn adopted_spot_vm_that_is_deallocated_is_stopped_and_not_evicted() {
    let bench = Bench::new().await;
    let spot = json!({"priority": "Spot"});
    bench.azure.world().add_vm("a-plain", json!({"properties": spot}));
    bench.azure.world().add_set("a-set", "Uniform", 2, json!({"properties": {"virtualMachineProfile": spot}}));
    let pool = bench.pool("a", allow_instance_adoption(standalone(), &["a-set"]));
    for (hostname, node) in [("a-plain", "a-plain"), ("a-set000000", "a-set000000"), ("a-set000001", "renamed")] {
        bench.azure.world().vm(hostname).power = Some("deallocated");
        let existing = Some(bench.azure.world().vm(hostname).provider_id().into());
        let mut order = NewVm { existing, ..pool.order(1) };
        order.tags.machine.name = node.into();
        let vm = bench.providers.create(&order).await.unwrap().vm.unwrap();
        let vm_ref = VmRef { machine: node.into(), ..pool.vm_ref(1, Some(&vm)) };
        let vm = bench.providers.look_up(&vm_ref).await.unwrap().unwrap().vm;
        assert_eq!((vm.power, vm.evicted), (Power::Stopped, false), "{node}");
    }
}
