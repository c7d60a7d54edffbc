//! Standalone VMs, and what holds for every kind.

use super::*;
use crate::support::azure::{Api, COMPUTE, Fault};

#[tokio::test]
async fn a_vm_gets_its_zone_user_data_and_set() {
    let bench = Bench::new().await;
    bench.lab.secret("join", json!({"userdata": "@HERDBOOK_NAME@ @HERDBOOK_PROVIDER_ID@"})).await;
    let spec = json!({"zones": ["westeurope-2"], "bootstrap": {"userDataSecret": {"name": "join"}}});
    let vm = bench.pool_with("a", flexible(), spec).running(1).await;

    assert_eq!(*vm.provider_id, format!("azure://{}/virtualMachines/a-1", COMPUTE.replace("Herd-Group", "herd-group")));
    let made = bench.azure.world().vm("a-1").clone();
    assert_eq!(made.custom_data, Some(format!("a-1 {}", vm.provider_id)));
    assert_eq!((&made.body["zones"], &made.body["tags"]["team"]), (&json!(["2"]), &json!("platform")));
    assert_says(made.body["properties"]["virtualMachineScaleSet"]["id"].as_str().unwrap(), "ScaleSets/flex");
}

#[tokio::test]
async fn a_delete_leaves_no_nic_or_os_disk_and_takes_no_other_disk() {
    for section in [standalone(), flexible(), uniform()] {
        let bench = Bench::new().await;
        let pool = bench.pool("a", section);
        let vm = pool.running(1).await;
        let disks = ["Detach", "Delete"].map(|option| bench.azure.world().attach_disk(&vm.provider_id, option, option));

        pool.delete(1, &vm).await.unwrap();
        assert_eq!(pool.look_up(1, Some(&vm)).await, Ok(None));
        assert_eq!(bench.azure.world().parts, disks.into());
        pool.delete(1, &vm).await.unwrap();
    }
}

#[tokio::test]
async fn a_data_disk_goes_with_its_vm_only_if_herdbook_made_it() {
    let bench = Bench::new().await;
    let scratch = json!({"dataDisks": [{"lun": 0, "createOption": "Empty", "diskSizeGB": 8}]});
    let pool =
        bench.pool("a", with(standalone(), json!({"virtualMachine": {"properties": {"storageProfile": scratch}}})));
    let vm = pool.running(1).await;
    // As when a person makes a new disk on the VM's page of the portal.
    let added = bench.azure.world().attach_disk("a-1", "added", "Delete");
    bench.azure.world().vm("a-1").body["properties"]["storageProfile"]["dataDisks"][1]["createOption"] = json!("Empty");

    pool.delete(1, &vm).await.unwrap();
    assert_eq!(bench.azure.world().parts, [added].into());
}

#[tokio::test]
async fn a_vm_that_cannot_be_allocated_has_failed_and_is_deleted_with_no_update() {
    for section in [standalone(), uniform()] {
        let bench = Bench::new().await;
        bench.azure.world().allocation_error = Some("ZonalAllocationFailed");
        let pool = bench.pool("a", section);
        pool.watch(&[]);
        pool.create(1).await.unwrap();
        let vm = pool.sees(1, Power::Failed).await;
        assert_says(vm.detail.as_ref().unwrap(), "ZonalAllocationFailed: ");

        let before = bench.azure.writes().len();
        pool.delete(1, &vm).await.unwrap();
        assert_eq!(bench.azure.writes().len(), before + 1);
        assert_eq!(bench.azure.world().parts, [].into());
    }
}

#[tokio::test]
async fn quota_is_a_refusal_and_throttling_one_with_a_wait_that_is_kept() {
    for (section, method, api) in [(standalone(), "PUT", Api::Vm), (uniform(), "PATCH", Api::Set)] {
        let bench = Bench::new().await;
        let pool = bench.pool("a", section);
        bench.azure.world().quota = Some(0);
        let error = pool.create(1).await.unwrap_err();
        assert_eq!(error.retry_after(), None);
        assert_says(refusal::<()>(Err(error)), "Total Regional Cores quota");

        bench.azure.world().quota = None;
        bench
            .azure
            .fail(Fault { retry_after: Some(1200), ..Fault::once(method, api, 429, "SubscriptionRequestsThrottled") });
        assert_eq!(pool.create(2).await.unwrap_err().retry_after(), Some(Span::seconds(1200)));
        let before = bench.azure.writes().len();
        assert!(pool.create(3).await.unwrap_err().retry_after() > Some(Span::seconds(1000)));
        assert_eq!((bench.azure.writes().len(), bench.azure.world().made), (before, 0));
    }
}

#[tokio::test]
async fn a_vm_whose_reply_was_lost_and_that_does_not_show_yet_is_not_made_twice() {
    let bench = Bench::new().await;
    let pool = bench.pool("a", standalone());
    bench.azure.world().slow_to_show = true;
    bench.azure.fail(Fault { carried_out: true, ..Fault::once("PUT", Api::Vm, 504, "GatewayTimeout") });
    doubt(pool.create(1).await);
    assert_says(doubt(pool.repeat(1).await), "does not show yet");

    bench.azure.world().vm("a-1").hidden = false;
    assert!(pool.repeat(1).await.unwrap().vm.is_some());
    assert_eq!(bench.azure.writes().iter().map(|call| call.status).collect::<Vec<_>>(), [504, 412]);
}

#[tokio::test]
async fn an_error_is_never_read_as_not_found() {
    for (section, api) in [(standalone(), Api::Vm), (uniform(), Api::Instance)] {
        let bench = Bench::new().await;
        let pool = bench.pool("a", section);
        let vm = pool.running(1).await;
        for (status, code) in [(403, "AuthorizationFailed"), (404, "SubscriptionNotFound"), (500, "InternalError")] {
            bench.azure.fail(Fault::once("GET", api, status, code));
            assert_says(pool.look_up(1, Some(&vm)).await.unwrap_err().to_string(), code);
        }
        assert_eq!(pool.look_up(1, Some(&vm)).await, Ok(Some(vm)));
    }
}

#[tokio::test]
async fn a_delete_that_fails_later_says_why_and_can_be_repeated() {
    for section in [standalone(), uniform()] {
        let bench = Bench::new().await;
        let pool = bench.pool("a", section);
        let vm = pool.running(1).await;
        bench.azure.world().delete_error = Some("InternalOperationError");
        assert_says(pool.delete(1, &vm).await.unwrap_err().to_string(), "InternalOperationError");
        bench.azure.world().delete_error = None;
        pool.delete(1, &vm).await.unwrap();
        assert!(bench.azure.world().vms.is_empty());
    }
}

#[tokio::test]
async fn a_vm_of_the_same_name_is_not_touched() {
    let bench = Bench::new().await;
    let pool = bench.pool("a", standalone());
    let first = pool.running(1).await;
    let tags = bench.azure.world().vm("a-1").body["tags"].clone();
    bench.azure.world().destroy("a-1");
    bench.azure.world().add_vm("a-1", json!({"tags": tags}));
    let others = with(tags, json!({"herdbook-installation": "two", "herdbook-machine": "a-2"}));
    let others = bench.azure.world().add_vm("a-2", json!({"tags": others}));

    assert_eq!(pool.look_up(1, Some(&first)).await, Ok(None));
    pool.delete(1, &first).await.unwrap();
    refusal(bench.providers.restart(&pool.vm_ref(1, Some(&first)), Restart::Reset).await);
    assert_eq!(pool.look_up(2, None).await, Ok(None));
    bench.providers.delete(&pool.vm_ref(2, None)).await.unwrap();
    assert_says(refusal(pool.repeat(2).await), "already has a VM named a-2");
    assert_says(refusal(pool.adopt(3, &others).await), "installation two");
    assert_eq!(bench.azure.writes().len(), 1);
    pool.watch(&[]);
    pool.counts(1).await;
}

#[tokio::test]
async fn a_vm_that_has_lost_its_tags_is_neither_gone_nor_deleted() {
    for section in [standalone(), uniform()] {
        let mut bench = Bench::new().await;
        let vm = bench.pool("a", section.clone()).running(1).await;
        bench.azure.world().vm(&vm.provider_id).body["tags"] = json!({});
        bench.azure.world().set("Uniform").body["tags"] = json!({});
        bench.restart();
        let pool = bench.pool("a", section);
        assert_says(refusal(pool.look_up(1, Some(&vm)).await), "lost herdbook's tags");
        assert_says(refusal(pool.delete(1, &vm).await), "lost herdbook's tags");
        assert_eq!(bench.azure.world().vms.len(), 1);
    }
}

#[tokio::test]
async fn a_stop_a_restart_and_a_spot_eviction_reach_one_vm() {
    let spot = json!({"virtualMachine": {"properties": {"priority": "Spot"}}});
    for (section, is_spot) in [(standalone(), false), (with(standalone(), spot), true), (uniform(), true)] {
        let bench = Bench::new().await;
        bench.azure.world().set("Uniform").body["properties"]["virtualMachineProfile"] = json!({"priority": "Spot"});
        let pool = bench.pool("a", section);
        pool.watch(&[]);
        let vm = pool.running(1).await;

        bench.azure.world().vm(&vm.provider_id).power = Some("stopped");
        assert!(!pool.sees(1, Power::Stopped).await.evicted);
        for (how, action) in [(Restart::PowerOn, "start"), (Restart::Reset, "restart")] {
            bench.providers.restart(&pool.vm_ref(1, Some(&vm)), how).await.unwrap();
            let path = format!("azure://{}", bench.azure.writes().pop().unwrap().path);
            assert!(path.eq_ignore_ascii_case(&format!("{}/{action}", vm.provider_id)), "{path}");
            eventually("it runs", async || bench.azure.world().vm(&vm.provider_id).power == Some("running")).await;
        }
        eventually("the restart is over", async || bench.azure.world().is_idle()).await;

        bench.azure.world().vm(&vm.provider_id).power = None;
        pool.sees(1, Power::Unknown).await;
        bench.azure.world().vm(&vm.provider_id).power = Some("deallocated");
        assert_eq!(pool.sees(1, Power::Stopped).await.evicted, is_spot);
        bench.azure.world().destroy(&vm.provider_id);
        pool.counts(0).await;
    }
}

#[tokio::test]
async fn what_is_missing_is_named() {
    let bench = Bench::new().await;
    bench.lab.secret("join", json!({"userdata": "x".repeat(70_000)})).await;
    let large = json!({"bootstrap": {"userDataSecret": {"name": "join"}}});
    for (section, spec, cause) in [
        (json!({}), json!({}), "virtualMachine is needed"),
        (json!({"scaleSet": "Flex"}), json!({}), "virtualMachine is needed"),
        (json!({"scaleSet": "typo"}), json!({}), "typo: it does not exist"),
        (with(standalone(), json!({"resourceGroup": "typo"})), json!({}), "ResourceGroupNotFound"),
        (standalone(), large, "70000 bytes"),
    ] {
        assert_says(refusal(bench.pool_with("a", section, spec).create(1).await), cause);
    }
    bench.azure.world().add_set("typo", "Uniform", 0, json!({}));
    bench.pool("a", json!({"scaleSet": "typo"})).running(1).await;
}
