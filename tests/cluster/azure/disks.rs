//! The data disks of an image, and the disks that a delete leaves behind.

use std::collections::BTreeSet;

use super::*;

/// Deletes machine 1, checks that exactly the disks that the provider listed remain, and returns their count.
async fn delete_and_count_retained_disks(pool: &Pool<'_>, vm: &Vm) -> usize {
    let listed = pool.bench.providers.list_retained_disks(&pool.vm_ref(1, Some(vm))).await.unwrap();
    pool.delete(1, vm).await.unwrap();
    assert_eq!(pool.bench.azure.world().parts, BTreeSet::from_iter(listed.clone()));
    listed.len()
}

#[tokio::test]
async fn unlisted_data_disks_of_the_image_are_deleted_with_a_created_vm() {
    let kept = json!({"dataDisks": [{"lun": 1, "createOption": "FromImage", "deleteOption": "Detach"}]});
    let kept = with(standalone(), json!({"virtualMachine": {"properties": {"storageProfile": kept}}}));
    for (section, expected) in [(standalone(), 1), (flexible(), 1), (kept, 2)] {
        let bench = Bench::new().await;
        bench.azure.world().image_data_disk_count = 2;
        let pool = bench.pool("a", section);
        let vm = pool.running(1).await;
        bench.azure.world().attach_disk("a-1", "volume", "Delete");
        assert_eq!(delete_and_count_retained_disks(&pool, &vm).await, expected);
    }
}

#[tokio::test]
async fn all_disks_of_an_adopted_vm_are_retained_and_listed() {
    let bench = Bench::new().await;
    bench.azure.world().image_data_disk_count = 2;
    let provider_id = bench.azure.world().add_vm("old", json!({"tags": {"herdbook-disks": "image,0"}}));
    let pool = bench.pool("a", standalone());
    let vm = pool.adopt(1, &provider_id).await.unwrap().vm.unwrap();
    assert_eq!(delete_and_count_retained_disks(&pool, &vm).await, 3);
}

#[tokio::test]
async fn denied_update_of_the_image_disks_does_not_block_the_delete() {
    let bench = Bench::new().await;
    bench.azure.world().image_data_disk_count = 1;
    let pool = bench.pool("a", standalone());
    let vm = pool.running(1).await;
    bench.azure.fail(azure::Fault::once("PATCH", azure::Api::Vm, 403, "RequestDisallowedByPolicy"));
    pool.delete(1, &vm).await.unwrap();
    assert_eq!(bench.azure.calls("DELETE", azure::Api::Vm).len(), 1);
}
