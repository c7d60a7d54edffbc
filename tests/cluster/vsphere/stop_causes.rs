//! Which states of a VM count as powered off or destroyed, and so allow its Node to be fenced.

use herdbook_actors::StopCause::{GuestShutdown, PoweredOff, RestartPending, Suspended};

use super::*;

#[tokio::test]
async fn look_up_reports_power_off_only_if_no_restart_is_pending() {
    let rig = Rig::new().await;
    let (power_off, post) = (("power-off", ""), |event| ("post-event", event));
    let cases: [(&[(&str, &str)], _); 12] = [
        (&[power_off], Some(PoweredOff)),
        (&[("shut-down-guest", "")], Some(GuestShutdown)),
        (&[("suspend", "")], Some(Suspended)),
        (&[("ha-protected", "true"), power_off], Some(RestartPending)),
        (&[power_off, post("VmPowerOffOnIsolationEvent")], Some(RestartPending)),
        (&[power_off, post("VmShutdownOnIsolationEvent")], Some(RestartPending)),
        (&[power_off, post("NotEnoughResourcesToStartVmEvent")], Some(RestartPending)),
        (&[power_off, post("VmStartingEvent")], None),
        (&[power_off, post("VmStartingEvent"), post("VmFailedToPowerOnEvent")], Some(PoweredOff)),
        (&[power_off, post("VmPoweredOnEvent")], None),
        (&[power_off, ("clean-power-off", "false")], None),
        (&[power_off, ("connection", "disconnected")], None),
    ];
    for (index, (actions, expected)) in cases.into_iter().enumerate() {
        let vm = rig.create(&format!("w{index}")).await;
        for (action, value) in actions {
            rig.vcenter.admin_with(action, &vm.machine, value).await;
        }
        assert_eq!(rig.providers.look_up(&vm).await.unwrap().unwrap().vm.stop_cause, expected, "{actions:?}");
    }
}

#[tokio::test]
async fn look_up_does_not_reuse_the_cause_that_the_watch_found() {
    let mut rig = Rig::new().await;
    let vm = rig.create("w1").await;
    rig.vcenter.admin_with("ha-protected", "w1", "true").await;
    rig.watch().await;
    rig.vcenter.admin("power-off", "w1").await;
    assert_eq!(rig.change().await.stop_cause, Some(RestartPending));
    rig.vcenter.admin_with("ha-protected", "w1", "false").await;
    while !rig.change().await.is_powered_off() {}

    rig.vcenter.always("QueryEvents", "unavailable", "").await;
    let stopped = rig.providers.look_up(&vm).await.unwrap().unwrap().vm;
    assert_eq!((stopped.power, stopped.stop_cause), (Power::Stopped, None));
}

#[tokio::test]
async fn destroy_of_orphaned_or_duplicate_entry_is_reported_as_missing() {
    let mut rig = Rig::new().await;
    let vms = [rig.create("orphaned").await, rig.create("duplicate").await];
    rig.vcenter.admin_with("connection", "orphaned", "orphaned").await;
    let bios_uuid = rig.vcenter.vm("duplicate").await["uuid"].take();
    rig.vcenter.admin_with("bios-uuid", "DC0_H0_VM0", bios_uuid.as_str().unwrap()).await;
    rig.watch().await;
    for VmRef { pool, machine, .. } in vms {
        rig.vcenter.admin("power-off", &machine).await;
        rig.vcenter.admin("destroy", &machine).await;
        assert_eq!(rig.wait_for_removal().await, News::VmMissing { pool, machine });
    }
}
