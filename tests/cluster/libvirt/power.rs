//! Power states and their causes.

use super::*;

#[tokio::test]
async fn power_off_and_qemu_crash_are_reported_with_their_causes() {
    let (Fixture { libvirtd, rig, .. }, owned) = Fixture::start_with_vm().await;
    libvirtd.run_virsh(&format!("destroy {MACHINE}")).await;
    assert!(wait_for_state(&rig, &owned, Power::Stopped, Some(StopCause::PoweredOff)).await.is_powered_off());

    libvirtd.run_virsh("net-destroy nodes").await;
    assert_refused(rig.providers.restart(&vm_ref(&owned), Restart::PowerOn).await, "not active");
    assert_eq!(look_up_vm(&rig, &owned).await.stop_cause, Some(StopCause::PoweredOff), "after a failed start");

    libvirtd.run_virsh(&format!("net-start nodes; start {MACHINE}")).await;
    wait_for_state(&rig, &owned, Power::Running, None).await;
    libvirtd.kill_process(&format!("/run/libvirt/qemu/{MACHINE}.pid")).await;
    wait_for_state(&rig, &owned, Power::Stopped, Some(StopCause::Crashed)).await;
}

#[tokio::test]
async fn guest_shutdown_and_guest_panic_are_reported_with_their_causes() {
    let mut fixture = Fixture::start().await;
    for (name, stop_cause) in [("poweroff", StopCause::GuestShutdown), ("panic", StopCause::Crashed)] {
        fixture.patch_section(json!({"image": format!("{name}.img")}));
        let rig = &fixture.rig;
        rig.providers.create(&rig.new_vm(name)).await.unwrap();
        let owned = rig.until_power(name, Power::Stopped).await;
        wait_for_state(rig, &owned, Power::Stopped, Some(stop_cause)).await;
    }
}

#[tokio::test]
async fn paused_and_saved_domains_are_suspended_and_can_be_resumed_or_deleted() {
    let (mut fixture, owned) = Fixture::start_with_vm().await;
    for command in ["suspend", "managedsave"] {
        fixture.libvirtd.run_virsh(&format!("{command} {MACHINE}")).await;
        wait_for_state(&fixture.rig, &owned, Power::Stopped, Some(StopCause::Suspended)).await;
        fixture.rig.providers.restart(&vm_ref(&owned), Restart::PowerOn).await.unwrap();
        wait_for_state(&fixture.rig, &owned, Power::Running, None).await;
    }

    fixture.libvirtd.run_virsh(&format!("managedsave {MACHINE}")).await;
    fixture.restart_daemon().await;
    let rig = start_pool(&fixture.lab, fixture.libvirtd.build_provider(json!({}))).await;
    wait_for_state(&rig, &owned, Power::Stopped, Some(StopCause::Suspended)).await;
    rig.providers.delete(&vm_ref(&owned)).await.unwrap();
    fixture.assert_host_is_empty().await;
    rig.until("the VM is reported as destroyed", |heard| heard.destroyed == [MACHINE]).await;
}

#[tokio::test]
async fn daemon_restart_is_followed_by_a_list_with_the_missed_changes() {
    let (mut fixture, running) = Fixture::start_with_vm().await;
    let (crashed, powered_off) = (fixture.rig.running("crashed").await, fixture.rig.running("powered-off").await);
    fixture.libvirtd.run_virsh("destroy powered-off").await;
    wait_for_state(&fixture.rig, &powered_off, Power::Stopped, Some(StopCause::PoweredOff)).await;

    let Fixture { libvirtd, rig, .. } = &mut fixture;
    libvirtd.kill_daemon().await;
    rig.until("the watch is lost", |heard| heard.lost.is_some()).await;
    rig.providers.look_up(&vm_ref(&running)).await.unwrap_err();
    libvirtd.kill_process("/run/libvirt/qemu/crashed.pid").await;
    libvirtd.start_daemon().await;

    wait_for_state(rig, &crashed, Power::Stopped, Some(StopCause::Crashed)).await;
    wait_for_state(rig, &running, Power::Running, None).await;
    // The domain may have run, and migrated, while there was no connection.
    wait_for_state(rig, &powered_off, Power::Stopped, None).await;
    assert_eq!(rig.heard().destroyed.len(), 0);
    rig.providers.delete(&vm_ref(&powered_off)).await.unwrap();
    rig.until("the VM is reported as destroyed", |heard| heard.destroyed == ["powered-off"]).await;
}

#[tokio::test]
async fn domain_undefined_while_running_still_exists_and_can_be_deleted() {
    let (fixture, owned) = Fixture::start_with_vm().await;
    let Fixture { libvirtd, rig, .. } = &fixture;
    libvirtd.run_virsh(&format!("undefine {MACHINE}; suspend {MACHINE}")).await;
    // Events are processed in order, so the undefine has been processed once the suspend is reported.
    wait_for_state(rig, &owned, Power::Stopped, Some(StopCause::Suspended)).await;
    assert_eq!((rig.heard().destroyed.len(), libvirtd.list_created_volumes().len()), (0, 2));

    rig.providers.delete(&vm_ref(&owned)).await.unwrap();
    fixture.assert_host_is_empty().await;
    rig.until("the VM is reported as destroyed", |heard| heard.destroyed == [MACHINE]).await;
}
