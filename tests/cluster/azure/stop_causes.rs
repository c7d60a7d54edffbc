//! Which states of a VM count as powered off, and so allow its Node to be fenced.

use herdbook_actors::StopCause::{PoweredOff, RestartPending, Suspended};

use super::*;

#[tokio::test]
async fn look_up_reports_power_off_only_for_stopped_vm_without_operation_or_hibernation() {
    for section in [standalone(), flexible(), uniform()] {
        let bench = Bench::new().await;
        let pool = bench.pool("a", section);
        let vm = pool.running(1).await;
        for (power, step, hibernation, expected) in [
            ("stopped", "succeeded", None, Some(PoweredOff)),
            ("running", "succeeded", None, None),
            ("deallocated", "succeeded", None, Some(PoweredOff)),
            ("stopping", "updating", None, None),
            ("deallocating", "updating", None, None),
            ("stopped", "updating", None, None),
            ("deallocated", "updating", None, None),
            ("stopped", "creating", None, None),
            ("stopped", "failed/VMExtensionProvisioningError", None, Some(PoweredOff)),
            ("stopped", "failed/VMHibernateFailed", None, None),
            ("deallocated", "succeeded", Some("Hibernated"), Some(Suspended)),
            ("deallocated", "succeeded", Some("Hibernating"), None),
        ] {
            {
                let mut world = bench.azure.world();
                let state = world.vm(&vm.provider_id);
                (state.power, state.step, state.hibernation) = (Some(power), step.into(), hibernation);
            }
            let actual = pool.look_up(1, Some(&vm)).await.unwrap().unwrap();
            assert_eq!(actual.stop_cause, expected, "{power} {step} {hibernation:?}");
        }
    }
}

#[tokio::test]
async fn stopped_vm_that_can_hibernate_is_powered_off_only_once_deallocated() {
    let bench = Bench::new().await;
    let capabilities = json!({"properties": {"additionalCapabilities": {"hibernationEnabled": true}}});
    let pool = bench.pool("a", with(standalone(), json!({"virtualMachine": capabilities})));
    let vm = pool.running(1).await;
    bench.azure.world().vm("a-1").power = Some("stopped");
    pool.watch(&[]);
    assert_eq!(pool.sees(1, Power::Stopped).await.stop_cause, None);
    assert_eq!(pool.look_up(1, Some(&vm)).await.unwrap().unwrap().stop_cause, None);
    bench.azure.world().vm("a-1").power = Some("deallocated");
    assert!(pool.look_up(1, Some(&vm)).await.unwrap().unwrap().is_powered_off());
}

#[tokio::test]
async fn instance_that_its_set_restores_or_repairs_is_not_powered_off() {
    for (policy, expected) in [
        (json!({}), Some(PoweredOff)),
        (json!({"spotRestorePolicy": {"enabled": true}}), Some(RestartPending)),
        (json!({"automaticRepairsPolicy": {"enabled": true}}), None),
    ] {
        let bench = Bench::new().await;
        let properties = with(policy, json!({"virtualMachineProfile": {"priority": "Spot"}}));
        bench.azure.world().add_set("Spot", "Uniform", 0, json!({"properties": properties}));
        let pool = bench.pool("a", json!({"scaleSet": "Spot"}));
        let vm = pool.running(1).await;
        bench.azure.world().vm(&vm.provider_id).power = Some("deallocated");
        assert_eq!(pool.look_up(1, Some(&vm)).await.unwrap().unwrap().stop_cause, expected);
    }
}
