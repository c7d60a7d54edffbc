//! One controller acts at a time.

use super::*;

async fn standby(farm: &Farm) -> Herdbook {
    let mut standby = Herdbook::prepare(&farm.lab).await;
    standby.spawn();
    eventually("the second waits", async || standby.log().contains("waiting for the Lease")).await;
    assert_eq!(standby.get("/readyz").await.unwrap().status(), 503);
    standby
}

#[tokio::test]
async fn sigterm_hands_the_lease_on() {
    let mut farm = Farm::start(json!({"replicas": 1})).await;
    farm.herdbook.process().signal("TERM");
    assert_eq!(farm.herdbook.ended().await.code(), Some(0));
    assert_eq!(farm.lab.object(LEASE, "herdbook").await["spec"]["holderIdentity"], "");
    farm.herdbook.restart().await;
    farm.scale(2).await;
    farm.settled(2).await;
    assert_eq!(condition(&farm.lab.object(POOL, "workers").await, "JournalGap"), Value::Null);
}

#[tokio::test]
async fn a_leader_that_stalls_in_mid_create_wakes_to_do_nothing() {
    let mut farm = Farm::start(json!({"replicas": 1})).await;
    let standby = standby(&farm).await;
    farm.scale(2).await;
    farm.settled(2).await;
    assert_eq!(farm.kubevirt.created().len(), 2);

    // Frozen with a machine half made, and no request in a buffer: that would still be sent on waking.
    farm.kubevirt.hold_joins(true);
    farm.scale(3).await;
    eventually("the third VM is made", async || farm.kubevirt.created().len() == 3).await;
    farm.herdbook.process().signal("STOP");
    farm.kubevirt.hold_joins(false);
    farm.scale(6).await;
    eventually("the second leads", async || standby.log().contains("holding the Lease")).await;
    farm.settled(6).await;
    farm.scale(5).await;
    let machines = farm.settled(5).await;
    farm.herdbook.process().signal("CONT");
    assert_eq!(farm.herdbook.ended().await.code(), Some(1));
    assert!(farm.herdbook.log().contains("lost the Lease"));
    assert_eq!((farm.kubevirt.vms(), farm.kubevirt.created().len(), farm.kubevirt.peak()), (machines, 6, 6));
    assert_eq!(condition(&farm.lab.object(POOL, "workers").await, "JournalGap")["status"], "True");
}

#[tokio::test]
async fn one_that_cannot_renew_stops_acting_until_it_can() {
    let farm = Farm::start(json!({"replicas": 1})).await;
    farm.lab.grant(&farm.herdbook.account, json!([])).await;
    eventually("it is not ready", async || farm.herdbook.get("/readyz").await.unwrap().status() == 503).await;
    farm.scale(2).await;
    farm.stands_still(2).await;
    farm.why_says("workers", &["Blind", "Lease"]).await;

    farm.lab.grant(&farm.herdbook.account, chart_rules(&["lease"])).await;
    farm.settled(2).await;
}

#[tokio::test]
async fn an_outage_of_its_own_cluster_is_sat_out() {
    let mut farm = Farm::start(json!({"replicas": 1})).await;
    let relay = Relay::before(&mut farm.herdbook.account).await;
    farm.herdbook.restart().await;
    relay.stall(true);
    farm.scale(2).await;
    farm.why_says("workers", &["Blind"]).await;
    relay.stall(false);
    farm.settled(2).await;
    assert_eq!(farm.kubevirt.created().len(), 2);
}

#[tokio::test]
async fn one_with_another_lease_waits_for_the_same_pools() {
    let mut farm = Farm::start(json!({"replicas": 1})).await;
    let mut second = Herdbook::prepare(&farm.lab).await;
    let leases = json!([{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]}]);
    farm.lab.grant(&second.account, leases).await;
    let own = herdbook::cluster::api::Collection::new(&second.account.client(), farm.lab.path(LEASE));
    eventually("the right applies", async || own.get::<Value>("other").await).await;
    second.flags = vec!["--lease=other".to_owned()];
    second.spawn();
    let rival = format!("runs the same pools under the Lease {}/herdbook", farm.lab.namespace);
    eventually("the second waits", async || second.log().contains(&rival)).await;
    farm.scale(3).await;
    farm.settled(3).await;
    assert!(!second.log().contains("holding the Lease"));

    farm.herdbook.process().signal("TERM");
    eventually("the second leads", async || second.log().contains("holding the Lease")).await;
    farm.scale(4).await;
    farm.settled(4).await;
    assert_eq!(farm.kubevirt.created().len(), 4);
}
