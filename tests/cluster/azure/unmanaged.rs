//! Instances of a Uniform set that herdbook did not create are never taken, and the pool's conditions name them.

use super::*;
use crate::support::azure::Api;

impl Pool<'_> {
    fn find_warning(&self, condition_type: &str) -> Option<String> {
        let conditions = self.bench.warnings.list_conditions(&self.key);
        conditions.into_iter().find(|condition| condition.kind == condition_type).map(|condition| condition.message)
    }

    async fn wait_for_warning(&self, condition_type: &str) -> String {
        wait_until(condition_type, async || self.find_warning(condition_type)).await
    }

    async fn wait_for_no_warning(&self, condition_type: &str) {
        wait_until("the condition is cleared", async || self.find_warning(condition_type).is_none()).await;
    }
}

#[tokio::test]
async fn create_is_refused_without_a_write_until_existing_instances_are_adopted_or_deleted() {
    let bench = Bench::new().await;
    bench.azure.world().add_set("Used", "Uniform", 2, json!({}));
    let pool = bench.pool("a", allow_instance_adoption(json!({"scaleSet": "Used"}), &[]));
    pool.watch(&[]);
    for message in [refusal(pool.create(1).await), pool.wait_for_warning("UnmanagedInstances").await] {
        assert_says(&message, "not machines of this pool (0, 1)");
        assert_says(&message, "spec.adopt");
    }
    assert_eq!(pool.look_up(1, None).await, Ok(None));
    assert!(bench.azure.writes().is_empty());

    let provider_id = bench.azure.world().vm("used000000").provider_id();
    pool.adopt(2, &provider_id).await.unwrap();
    assert_says(refusal(pool.create(3).await), "(1)");
    bench.azure.world().destroy("used000001");
    pool.running(4).await;
    pool.wait_for_no_warning("UnmanagedInstances").await;
    assert_eq!(bench.azure.world().made, 3);
}

#[tokio::test]
async fn failed_scale_out_does_not_claim_an_instance_that_is_added_later() {
    let bench = Bench::new().await;
    let pool = bench.pool("a", uniform());
    pool.running(1).await;
    bench.azure.world().slow_to_show = true;
    bench.azure.world().scale_out_error = Some("AllocationFailed");
    assert_says(refusal(pool.create(2).await), "AllocationFailed");

    bench.azure.world().slow_to_show = false;
    bench.azure.world().grow("Uniform", 1);
    assert_eq!(pool.look_up(2, None).await, Ok(None));
    assert_says(refusal(pool.create(3).await), "not machines of this pool (1)");
}

#[tokio::test]
async fn create_after_removal_of_the_tags_does_not_take_the_instance_of_another_machine() {
    let bench = Bench::new().await;
    let pool = bench.pool("a", uniform());
    let first = pool.running(1).await;
    bench.azure.world().set("Uniform").body["tags"] = json!({});
    assert_says(refusal(pool.create(2).await), "restore the set's herdbook-* tags");
    assert_says(refusal(pool.look_up(1, Some(&first)).await), "lost herdbook's tags");
}

#[tokio::test]
async fn watch_restores_removed_tags_and_keeps_the_other_tags() {
    let bench = Bench::new().await;
    let pool = bench.pool("a", uniform());
    let first = pool.running(1).await;
    pool.watch(&[]);
    pool.counts(1).await;
    let get_tags = || bench.azure.world().set("Uniform").body["tags"].clone();
    let machines = get_tags()["herdbook-machines-0"].take();

    bench.azure.fail(azure::Fault::once("PATCH", Api::Set, 500, "InternalError"));
    bench.azure.world().set("Uniform").body["tags"] = json!({"team": "platform"});
    wait_until("the tags are restored", async || get_tags()["herdbook-machines-0"] == machines).await;
    assert_eq!(get_tags()["team"], "platform");
    assert!(!bench.news.lock().iter().any(|news| matches!(news, News::VmMissing { .. })));
    assert_ne!(pool.running(2).await.id, first.id);
    pool.delete(1, &first).await.unwrap();
    assert_eq!(bench.azure.world().vms.len(), 1);
}

#[tokio::test]
async fn condition_names_each_enabled_policy_until_the_pool_leaves_the_set() {
    let bench = Bench::new().await;
    let policies = json!({
        "spotRestorePolicy": {"enabled": true},
        "automaticRepairsPolicy": {"enabled": true},
        "upgradePolicy": {"automaticOSUpgradePolicy": {"enableAutomaticOSUpgrade": true}},
    });
    bench.azure.world().add_set("Automatic", "Uniform", 0, json!({"properties": policies}));
    let pool = bench.pool("a", json!({"scaleSet": "Automatic"}));
    pool.watch(&[]);
    let expected = "disable spotRestorePolicy, automaticRepairsPolicy, upgradePolicy.automaticOSUpgradePolicy";
    assert_says(pool.wait_for_warning("ScaleSetAutomation").await, expected);
    bench.pool("a", standalone()).wait_for_no_warning("ScaleSetAutomation").await;
}

#[tokio::test]
async fn condition_follows_replicas_plus_surge_across_the_limit_of_a_placement_group() {
    let bench = Bench::new().await;
    let pool = bench.pool_with("a", uniform(), json!({"replicas": 100}));
    pool.watch(&[]);
    let message = pool.wait_for_warning("ScaleSetTooSmall").await;
    assert_says(&message, "up to 101 instances");
    assert_says(&message, "singlePlacementGroup");
    bench.pool_with("a", uniform(), json!({"replicas": 99})).wait_for_no_warning("ScaleSetTooSmall").await;
}
