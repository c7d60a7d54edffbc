//! Several hosts: zones, migration, and a host that is unreachable.

use super::*;

fn build_zoned_provider(first: &Libvirtd, second: &Libvirtd) -> Value {
    first.build_provider(json!({"zones": [{"name": "b", "uri": second.get_socket_uri()}]}))
}

fn build_vm_in_zone_b(rig: &Rig, name: &str) -> NewVm {
    let mut new_vm = rig.new_vm(name);
    new_vm.tags.machine.zone = Some("b".into());
    new_vm
}

#[tokio::test]
async fn unreachable_host_makes_its_vms_unknown_and_leaves_the_other_zone_usable() {
    let (lab, first, mut second) = tokio::join!(Lab::new(), Libvirtd::start(), Libvirtd::start());
    let rig = start_pool(&lab, build_zoned_provider(&first, &second)).await;
    rig.providers.create(&build_vm_in_zone_b(&rig, MACHINE)).await.unwrap();
    let owned = rig.until_power(MACHINE, Power::Running).await;
    assert_eq!((first.list_domains().await, second.list_domains().await), (vec![], vec![MACHINE.to_owned()]));

    second.kill_daemon().await;
    wait_for_state(&rig, &owned, Power::Unknown, None).await;
    let restarted = start_pool(&lab, build_zoned_provider(&first, &second)).await;
    for rig in [&rig, &restarted] {
        assert_eq!(look_up_vm(rig, &owned).await.power, Power::Unknown);
        assert_refused(rig.providers.delete(&vm_ref(&owned)).await, "is unreachable");
        let repeat = NewVm { repeat: true, ..build_vm_in_zone_b(rig, MACHINE) };
        assert!(matches!(rig.providers.create(&repeat).await, Err(CallError::Unknown { .. })));
        assert_refused(rig.providers.create(&build_vm_in_zone_b(rig, "new")).await, "is unreachable");
    }
    let other = rig.running("other-zone").await;
    first.run_virsh("destroy other-zone").await;
    wait_for_state(&rig, &other, Power::Unknown, None).await;
    rig.providers.delete(&vm_ref(&other)).await.unwrap();
    rig.until_gone(&other).await;
    rig.until("the VM is reported as destroyed", |heard| heard.destroyed == ["other-zone"]).await;

    second.start_daemon().await;
    wait_for_state(&restarted, &owned, Power::Running, None).await;
    assert_eq!(rig.heard().lost, None);

    // A host that is dropped from the spec still has its VMs.
    let reduced = start_pool(&lab, first.build_provider(json!({}))).await;
    assert_eq!(look_up_vm(&reduced, &owned).await.power, Power::Unknown);
    assert_refused(reduced.providers.delete(&vm_ref(&owned)).await, "no longer in the pool's spec");
}

#[tokio::test]
async fn vm_that_migrates_within_the_pool_keeps_running_and_is_deleted_from_both_hosts() {
    let (lab, source) = tokio::join!(Lab::new(), Libvirtd::start());
    let destination = source.start_peer().await;
    let rig = start_pool(&lab, build_zoned_provider(&source, &destination)).await;
    for (name, options) in [("transient", ""), ("moved", "--persistent --undefinesource")] {
        let owned = rig.running(name).await;
        source.migrate_domain(name, &destination, options).await;
        rig.until("the VM is on the destination", |heard| *heard.vms[name].vm.site == destination.get_socket_uri())
            .await;
        wait_for_state(&rig, &owned, Power::Running, None).await;
        assert!(!rig.heard().destroyed.contains(&name.into()));

        rig.providers.delete(&vm_ref(&owned)).await.unwrap();
        rig.until_gone(&owned).await;
        assert_eq!((source.list_domains().await, destination.list_domains().await), (vec![], vec![]));
        assert_eq!(source.list_created_volumes().len(), 0);
    }
}

#[tokio::test]
async fn vm_that_migrates_out_of_the_pool_is_unknown_and_keeps_its_volumes() {
    let (mut fixture, defined) = Fixture::start_with_vm().await;
    let undefined = fixture.rig.running("undefined").await;
    let destination = fixture.libvirtd.start_peer().await;
    fixture.libvirtd.migrate_domain(MACHINE, &destination, "").await;
    fixture.libvirtd.migrate_domain("undefined", &destination, "--persistent --undefinesource").await;
    let assert_is_migrated = async |rig: &Rig, owned: &OwnedVm| {
        assert!(wait_for_state(rig, owned, Power::Unknown, None).await.detail.unwrap().contains("migrated"));
        assert_refused(rig.providers.delete(&vm_ref(owned)).await, "has migrated");
        assert_refused(rig.providers.restart(&vm_ref(owned), Restart::PowerOn).await, "has migrated");
    };
    assert_is_migrated(&fixture.rig, &undefined).await;
    assert_is_migrated(&fixture.rig, &defined).await;

    // After a restart of both the daemon and herdbook, only the metadata records the migration.
    let read_definition = async || fixture.libvirtd.run_virsh(&format!("dumpxml {MACHINE}")).await;
    wait_until("the migration is recorded", async || read_definition().await.contains(r#"migrated="true""#)).await;
    fixture.restart_daemon().await;
    let restarted = start_pool(&fixture.lab, fixture.libvirtd.build_provider(json!({}))).await;
    assert_is_migrated(&restarted, &defined).await;
    assert_is_migrated(&fixture.rig, &undefined).await;

    fixture.libvirtd.run_virsh(&format!("undefine {MACHINE}")).await;
    assert_holds_for(2, "the volumes exist", async || fixture.libvirtd.list_created_volumes().len() == 4).await;
    for rig in [&fixture.rig, &restarted] {
        assert_is_migrated(rig, &defined).await;
        assert!(rig.heard().destroyed.is_empty() && !rig.heard().powers.contains(&Power::Stopped));
    }
}

#[tokio::test]
async fn powered_off_vm_that_is_migrated_offline_is_not_destroyed_and_keeps_its_volumes() {
    let (Fixture { libvirtd, rig, .. }, owned) = Fixture::start_with_vm().await;
    let destination = libvirtd.start_peer().await;
    libvirtd.run_virsh(&format!("destroy {MACHINE}")).await;
    wait_for_state(&rig, &owned, Power::Stopped, Some(StopCause::PoweredOff)).await;
    libvirtd.migrate_domain(MACHINE, &destination, "--offline --persistent --undefinesource").await;

    // Only newer daemons emit an event for this. Without one the VM is missing, and with one it is unknown.
    let found = rig.providers.look_up(&vm_ref(&owned)).await.unwrap();
    assert!(found.as_ref().is_none_or(|found| found.vm.power == Power::Unknown), "{found:?}");
    assert_holds_for(2, "the volumes exist", async || libvirtd.list_created_volumes().len() == 2).await;
    assert_eq!(rig.heard().destroyed.len(), 0);
}

#[tokio::test]
async fn old_definition_is_not_taken_for_a_power_off_while_the_guests_host_cannot_be_read() {
    let (Fixture { lab, libvirtd: first, rig }, _) = Fixture::start_with_vm().await;
    drop(rig);
    let mut second = first.start_peer().await;
    let definition = first.run_virsh(&format!("destroy {MACHINE}; dumpxml {MACHINE}")).await;
    second.run_virsh(&format!("define {}; start {MACHINE}", second.write_file("moved.xml", &definition))).await;
    let provider = build_zoned_provider(&first, &second);
    let owned = start_pool(&lab, provider.clone()).await.until_power(MACHINE, Power::Running).await;
    second.kill_daemon().await;

    for (provider, expected) in [(provider, "is unreachable"), (first.build_provider(json!({})), "no longer in")] {
        let rig = create_pool(&lab, provider);
        rig.providers.watch(&rig.pool, vec![owned.vm.site.clone()]);
        assert_eq!(rig.until("the VMs are listed", |heard| heard.lists > 0).await.vms.len(), 0);
        let vm = look_up_vm(&rig, &owned).await;
        assert_eq!((vm.power, vm.stop_cause, &vm.site), (Power::Unknown, None, &owned.vm.site));
        assert_refused(rig.providers.delete(&vm_ref(&owned)).await, expected);
        assert_refused(rig.providers.restart(&vm_ref(&owned), Restart::PowerOn).await, expected);
    }
    assert_eq!(first.list_created_volumes().len(), 2);
}

#[tokio::test]
async fn definition_on_a_migration_source_keeps_the_vm_stopped_and_is_never_left_behind() {
    let (lab, mut source) = tokio::join!(Lab::new(), Libvirtd::start());
    let destination = source.start_peer().await;
    let rig = start_pool(&lab, build_zoned_provider(&source, &destination)).await;
    let owned = rig.running(MACHINE).await;
    source.migrate_domain(MACHINE, &destination, "").await;
    rig.until("the VM has moved", |heard| *heard.vms[MACHINE].vm.site == destination.get_socket_uri()).await;

    source.kill_daemon().await;
    assert_refused(rig.providers.delete(&vm_ref(&owned)).await, "is unreachable");
    source.start_daemon().await;

    // The domain is transient on the destination, and vanishes there.
    destination.run_virsh(&format!("destroy {MACHINE}")).await;
    wait_for_state(&rig, &owned, Power::Stopped, Some(StopCause::PoweredOff)).await;
    assert_eq!((rig.heard().destroyed.len(), source.list_created_volumes().len()), (0, 2));
    rig.providers.delete(&vm_ref(&owned)).await.unwrap();
    rig.until("the VM is reported as destroyed", |heard| heard.destroyed == [MACHINE]).await;
    assert_eq!((source.list_domains().await, source.list_created_volumes()), (vec![], vec![]));
}

#[tokio::test]
async fn observed_power_off_is_not_reported_after_the_guests_new_host_leaves_the_spec() {
    let (lab, first) = tokio::join!(Lab::new(), Libvirtd::start());
    let second = first.start_peer().await;
    let mut rig = start_pool(&lab, build_zoned_provider(&first, &second)).await;
    rig.running(MACHINE).await;
    let definition = first.run_virsh(&format!("destroy {MACHINE}; dumpxml {MACHINE}")).await;
    second.run_virsh(&format!("define {}; start {MACHINE}", second.write_file("moved.xml", &definition))).await;
    rig.until("the VM has moved", |heard| *heard.vms[MACHINE].vm.site == second.get_socket_uri()).await;
    let owned = rig.until_power(MACHINE, Power::Running).await;

    rig.set_spec(json!({"provider": first.build_provider(json!({}))}));
    rig.providers.watch(&rig.pool, vec![owned.vm.site.clone()]);
    rig.until("the list omits the old definition", |heard| heard.vms.is_empty()).await;
    let vm = look_up_vm(&rig, &owned).await;
    assert_eq!((vm.power, vm.stop_cause, &vm.site), (Power::Unknown, None, &owned.vm.site));
    assert_refused(rig.providers.delete(&vm_ref(&owned)).await, "no longer in the pool's spec");
    assert_eq!(first.list_created_volumes().len(), 2);
}
