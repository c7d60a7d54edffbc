//! Uniform scale sets never have more instances than machines, and lose none but by name.

use futures::future::{join_all, try_join_all};

use super::*;
use crate::support::azure::{Api, Fault};

fn capacities(bench: &Bench) -> Vec<u64> {
    bench.azure.calls("PATCH", Api::Set).iter().filter_map(|call| call.body["sku"]["capacity"].as_u64()).collect()
}

#[tokio::test]
async fn the_calls_of_one_moment_are_one_write() {
    let bench = Bench::new().await;
    bench.azure.world().set("Uniform").body["tags"] = json!({"team": "platform"});
    let pool = bench.pool("a", uniform());
    let made = try_join_all((0..100).map(|serial| pool.create(serial))).await.unwrap();

    let patches = bench.azure.calls("PATCH", Api::Set);
    assert_eq!(patches[0].body["properties"], json!({"overprovision": false}));
    assert!(patches.len() == 3 && patches.iter().all(|call| call.if_match), "{patches:#?}");
    assert_eq!((capacities(&bench), bench.azure.world().peak), (vec![100], 100));
    assert_eq!(bench.azure.world().set("Uniform").body["tags"]["team"], "platform");
    for part in ["raised to 100", "turned off the set's overprovision", "Azure names the VM"] {
        assert_says(made[0].note.as_ref().unwrap(), part);
    }

    let vms: Vec<Vm> = made.into_iter().map(|accepted| accepted.vm.unwrap()).collect();
    try_join_all((0..60).map(|serial| pool.delete(serial, &vms[serial as usize]))).await.unwrap();
    assert_eq!(bench.azure.writes().len(), 4);
    assert_eq!(bench.azure.world().set("Uniform").capacity(), 40);
    pool.watch(&[]);
    pool.counts(40).await;
    assert_eq!(pool.sees(60, Power::Running).await.hostname.as_deref(), Some("uniform00003c"));
    assert!(bench.azure.gateway().calls.iter().all(|call| call.status < 400));
}

#[tokio::test]
async fn a_crash_at_any_write_makes_no_second_instance() {
    for (after, carried_out) in [(0, true), (1, false), (1, true), (2, false), (2, true)] {
        let mut bench = Bench::new().await;
        bench.azure.fail(Fault { after, carried_out, ..Fault::once("PATCH", Api::Set, 500, "InternalError") });
        let pool = bench.pool("a", uniform());
        join_all([1, 2].map(async |serial| doubt(pool.create(serial).await))).await;

        bench.restart();
        let pool = bench.pool("a", uniform());
        let made = try_join_all([2, 1].map(|serial| pool.repeat(serial))).await.unwrap();
        assert_ne!(made[0].vm.as_ref().unwrap().id, made[1].vm.as_ref().unwrap().id);
        assert_says(made[0].note.as_ref().unwrap(), "overprovision");
        assert_eq!(bench.azure.world().made, 2, "write {after}");
    }
}

#[tokio::test]
async fn a_create_in_doubt_is_settled_with_the_instance_that_it_made() {
    let bench = Bench::new().await;
    let pool = bench.pool("a", uniform());
    bench.azure.fail(Fault { after: 2, ..Fault::once("PATCH", Api::Set, 403, "AuthorizationFailed") });
    doubt(pool.create(1).await);
    let vm = pool.look_up(1, None).await.unwrap().unwrap();
    assert_eq!(pool.look_up(2, None).await, Ok(None));
    pool.delete(1, &vm).await.unwrap();
    assert!(bench.azure.world().vms.is_empty());
}

#[tokio::test]
async fn an_instance_that_does_not_show_yet_is_waited_for() {
    let bench = Bench::new().await;
    let pool = bench.pool("a", uniform());
    bench.azure.world().slow_to_show = true;
    doubt(pool.create(1).await);
    doubt(pool.repeat(1).await);
    bench.azure.world().vm("uniform000000").hidden = false;
    pool.repeat(1).await.unwrap();
    assert_eq!(capacities(&bench), [1]);
}

#[tokio::test]
async fn a_raise_that_comes_second_does_not_shrink_the_set() {
    let bench = Bench::new().await;
    let pool = bench.pool("a", uniform());
    pool.running(1).await;
    bench.azure.gateway().race = Some(Box::new(|world| world.grow("Uniform", 4)));
    assert_says(refusal(pool.create(2).await), "not machines of this pool (1, 2, 3, 4)");
    assert!(bench.azure.writes().iter().any(|call| call.status == 412));
    assert_eq!(bench.azure.world().set("Uniform").capacity(), 5);
    assert_eq!(bench.azure.world().vms.len(), 5);
}

#[tokio::test]
async fn a_number_that_is_used_again_is_another_vm() {
    let bench = Bench::new().await;
    let pool = bench.pool("a", uniform());
    let first = pool.running(1).await;
    bench.azure.world().destroy(&first.provider_id);
    let second = pool.running(2).await;
    assert_eq!(first.provider_id, second.provider_id);

    assert_eq!(pool.look_up(1, Some(&first)).await, Ok(None));
    pool.delete(1, &first).await.unwrap();
    assert_eq!(pool.look_up(2, Some(&second)).await, Ok(Some(second)));
}

#[tokio::test]
async fn a_set_serves_one_pool_until_it_is_empty() {
    let bench = Bench::new().await;
    let (a, b) = (bench.pool("a", uniform()), bench.pool("b", allow_instance_adoption(uniform(), &[])));
    let vm = a.running(1).await;
    assert_says(refusal(b.create(1).await), "/a of the installation one");
    assert_says(refusal(b.adopt(1, &vm.provider_id).await), "serves one pool");
    b.watch(&[]);
    b.counts(0).await;
    a.delete(1, &vm).await.unwrap();
    b.running(1).await;

    bench.azure.world().add_set("Managed", "Uniform", 1, json!({"tags": {"aks-managed-poolName": "x"}}));
    assert_says(refusal(bench.pool("c", json!({"scaleSet": "Managed"})).create(1).await), "aks-managed-poolName");
}

#[tokio::test]
async fn what_a_uniform_set_cannot_do_is_refused() {
    let bench = Bench::new().await;
    bench.azure.world().add_set("Rolling", "Uniform", 0, json!({"properties": {"upgradePolicy": {"mode": "Rolling"}}}));
    bench.lab.secret("join", json!({"own": "@HERDBOOK_NAME@", "userdata": "join @HERDBOOK_POOL@"})).await;
    let data = |key| json!({"bootstrap": {"userDataSecret": {"name": "join", "key": key}}});
    for (section, spec, cause) in [
        (uniform(), data("own"), "@HERDBOOK_NAME@, but here all machines share one"),
        (uniform(), json!({"zones": ["1"]}), "leave out spec.zones"),
        (with(uniform(), standalone()), json!({}), "leave out virtualMachine"),
        (json!({"scaleSet": "Rolling"}), data("userdata"), "upgradePolicy.mode"),
    ] {
        assert_says(refusal(bench.pool_with("a", section, spec).create(1).await), cause);
    }
    assert!(bench.azure.writes().is_empty());

    let vm = bench.pool_with("a", uniform(), data("userdata")).running(1).await;
    assert_eq!(bench.azure.world().vm(&vm.provider_id).custom_data.as_deref(), Some("join a"));
}

#[tokio::test]
async fn an_instance_whose_operation_never_ends_holds_up_no_other_call() {
    let bench = Bench::new().await;
    let pool = bench.pool("a", uniform());
    pool.running(1).await;
    eventually("the set is at rest", async || bench.azure.world().is_idle()).await;
    bench.azure.world().stalled = true;
    for serial in [2, 3] {
        assert_eq!(pool.create(serial).await.unwrap().vm.unwrap().power, Power::Starting);
    }
    assert_eq!(capacities(&bench), [1, 2, 3]);
}

#[tokio::test]
async fn a_delete_waits_for_the_one_before_it_and_a_create_does_not() {
    let bench = Bench::new().await;
    let pool = bench.pool("a", uniform());
    let (first, second) = tokio::join!(pool.running(1), pool.running(2));
    bench.azure.world().stalled = true;
    let later = async {
        eventually("the first delete is sent", async || bench.azure.calls("POST", Api::Set).len() == 1).await;
        let create = async {
            pool.create(3).await.unwrap();
            pool.create(4).await.unwrap();
            bench.azure.world().stalled = false;
        };
        tokio::join!(pool.delete(2, &second), create).0
    };
    tokio::try_join!(pool.delete(1, &first), later).unwrap();
    assert_eq!(bench.azure.world().vms.len(), 2);
    assert_eq!(bench.azure.world().set("Uniform").capacity(), 2);
}
