//! What a delete destroys, and what it must not.

use super::*;

pub const VOLUME: &str = "[LocalDS_0] volumes/data.vmdk";

#[tokio::test]
async fn an_attached_disk_survives_its_vm() {
    let rig = Rig::new().await;
    let vm = rig.create("w1").await;
    rig.vcenter.admin_with("attach-disk", "w1", VOLUME).await;

    assert_eq!(rig.providers.list_retained_disks(&vm).await.unwrap(), [VOLUME]);
    rig.vcenter.once("ReconfigVM_Task", "fail-task", "FileLocked").await;
    assert_in_doubt(rig.providers.delete(&vm).await, "cannot detach");
    assert!(rig.vcenter.has_file("[LocalDS_0] w1/w1.vmdk").await);

    rig.providers.delete(&vm).await.unwrap();
    assert_eq!(rig.providers.look_up(&vm).await, Ok(None));
    assert!(rig.vcenter.has_file(VOLUME).await);
    assert!(!rig.vcenter.has_file("[LocalDS_0] w1/w1.vmdk").await);

    // The simulator does destroy a disk that is left attached.
    rig.vcenter.admin_with("attach-disk", "DC0_H0_VM0", "[LocalDS_0] volumes/other.vmdk").await;
    rig.vcenter.admin("power-off", "DC0_H0_VM0").await;
    rig.vcenter.admin("destroy", "DC0_H0_VM0").await;
    assert!(!rig.vcenter.has_file("[LocalDS_0] volumes/other.vmdk").await);
}

#[tokio::test]
async fn an_adopted_vm_has_no_disk_left_when_it_is_destroyed() {
    let rig = Rig::new().await;
    rig.vcenter.admin_with("attach-disk", "DC0_H0_VM0", VOLUME).await;
    let existing = Some(rig.vcenter.provider_id("DC0_H0_VM0").await.into());
    let adopted = rig.providers.create(&NewVm { existing, ..rig.order("a", None) }).await.unwrap().vm.unwrap();
    assert_eq!(rig.vcenter.vm("DC0_H0_VM0").await["disks"].as_array().unwrap().len(), 2);

    // Unlike vCenter, the simulator deletes the VM's whole directory, so this looks just before the destroy.
    rig.vcenter.once("Destroy_Task", "fail-task", "FileLocked").await;
    let vm = VmRef { id: Some(adopted.id), ..rig.unseen("a") };
    let retained = rig.providers.list_retained_disks(&vm).await.unwrap();
    assert_eq!(retained, ["[LocalDS_0] DC0_H0_VM0/disk1.vmdk", VOLUME]);
    assert_in_doubt(rig.providers.delete(&vm).await, "FileLocked");
    assert_eq!(rig.providers.list_retained_disks(&vm).await, Ok(retained));
    assert_eq!(rig.vcenter.vm("DC0_H0_VM0").await["disks"], json!([]));
    rig.providers.delete(&vm).await.unwrap();
    assert!(rig.vcenter.has_file(VOLUME).await);
}

#[tokio::test]
async fn a_snapshot_of_a_foreign_disk_holds_the_delete() {
    let rig = Rig::new().await;
    let vm = rig.create("w1").await;
    rig.vcenter.admin_with("attach-disk", "w1", VOLUME).await;
    rig.vcenter.admin_with("snapshot", "w1", "nightly").await;
    assert_refused(rig.providers.delete(&vm).await, r#"the snapshot "nightly" holds the disk [LocalDS_0] volumes"#);
    assert_eq!(rig.vcenter.vm("w1").await["power"], "poweredOn");

    rig.vcenter.admin("remove-snapshots", "w1").await;
    rig.providers.delete(&vm).await.unwrap();
}

#[tokio::test]
async fn a_copy_of_a_machine_is_not_the_machine() {
    let mut rig = Rig::new().await;
    let vm = rig.create("w1").await;
    rig.vcenter.admin_with("copy", "w1", "w1-for-debugging").await;
    assert_eq!(rig.vcenter.vm("w1-for-debugging").await["extraConfig"]["herdbook.machine"], "w1");
    assert_eq!(rig.watch().await, ["w1"]);

    rig.providers.delete(&vm).await.unwrap();
    rig.vcenter.admin_with("copy", "w1-for-debugging", "w1").await;
    assert_eq!(rig.providers.look_up(&rig.unseen("w1")).await, Ok(None));
    rig.providers.delete(&rig.unseen("w1")).await.unwrap();
    assert_eq!(rig.vcenter.vms().await.len(), 2);
}

#[tokio::test]
async fn a_vm_that_cannot_be_seen_or_reached_is_neither_gone_nor_deleted() {
    let mut rig = Rig::new().await;
    let vm = rig.create("w1").await;
    let fails = async |rig: &Rig, cause: &str| {
        for outcome in [rig.providers.look_up(&vm).await.map(drop), rig.providers.delete(&vm).await] {
            assert!(outcome.as_ref().is_err_and(|error| error.to_string().contains(cause)), "{cause}: {outcome:?}");
        }
        rig.vcenter.heal().await;
    };
    let blind = async |rig: &Rig, searches: &[&str]| {
        for search in searches {
            rig.vcenter.always(search, "empty", "").await;
        }
    };
    rig.vcenter.always("FindByUuid", "unavailable", "").await;
    fails(&rig, "HTTP 503").await;
    rig.vcenter.always("RetrievePropertiesEx", "empty", "").await;
    fails(&rig, "reply has no vm-").await;
    blind(&rig, &["FindByUuid", "FindByInventoryPath"]).await;
    fails(&rig, "the account may not see it").await;

    rig.watch().await;
    blind(&rig, &["FindByUuid", "FindChild"]).await;
    rig.vcenter.always("RetrievePropertiesEx", "fault", "NoPermission").await;
    fails(&rig, "NoPermission").await;

    rig.vcenter.admin_with("connection", "w1", "disconnected").await;
    assert_refused(rig.providers.delete(&vm).await, "host disconnected");
    rig.vcenter.admin_with("connection", "w1", "connected").await;
    rig.vcenter.admin_with("unset", "w1", "herdbook.pool").await;
    fails(&rig, "has lost its herdbook.* extraConfig").await;
    rig.vcenter.admin_with("connection", "w1", "inaccessible").await;
    rig.vcenter.admin_with("bios-uuid", "w1", "").await;
    rig.restart();
    fails(&rig, "cannot be read: inaccessible").await;
    assert_eq!(rig.vcenter.vm("w1").await["power"], "poweredOn");
}

#[tokio::test]
async fn vm_whose_instance_uuid_changed_is_neither_gone_nor_deleted() {
    let rig = Rig::new().await;
    let vm = rig.create("w1").await;
    let original = rig.vcenter.vm("w1").await["extraConfig"]["herdbook.instance-uuid"].take();
    let changed = "50112233-4455-6677-8899-aabbccddeeff";
    rig.vcenter.admin_with("instance-uuid", "w1", changed).await;
    assert_refused(rig.providers.look_up(&vm).await, &format!("set herdbook.instance-uuid to {changed}"));
    assert_refused(rig.providers.delete(&vm).await, "has lost its herdbook.* extraConfig");

    rig.vcenter.admin_with("instance-uuid", "w1", original.as_str().unwrap()).await;
    assert_eq!(rig.providers.look_up(&vm).await.unwrap().unwrap().vm.power, Power::Running);
}
