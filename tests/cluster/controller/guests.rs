//! Nodes in another cluster than the HerdPools.

use super::*;

/// A user of the guest cluster with the rights that the docs ask for.
async fn operator(guest: &Lab, name: &str) -> Account {
    let account = guest.service_account(name).await;
    guest.grant_everywhere(&account, chart_rules(&["nodes"])).await;
    account
}

fn spec(secret: &str, replicas: usize) -> Value {
    json!({"replicas": replicas, "cluster": {"kubeconfigSecret": {"name": secret}}})
}

/// A controller whose VMs join the guest cluster, which has no pool yet.
async fn start() -> (Farm, Lab) {
    let (lab, guest) = (Lab::new().await, Lab::on(ControlPlane::other().await).await);
    let kubevirt = KubeVirt::start_with(&lab, Kubelets::start(&guest), Fidelity::Full).await;
    (Farm { herdbook: Herdbook::start(&lab).await, lab, kubevirt, machines: Vec::new() }, guest)
}

#[tokio::test]
async fn a_rotated_kubeconfig_is_used_and_a_refused_list_blinds() {
    let (farm, guest) = start().await;
    let (lab, first) = (&farm.lab, operator(&guest, "first").await);
    lab.secret("guest", json!({"value": first.kubeconfig()})).await;
    lab.pool("workers", spec("guest", 2)).await;
    lab.pool_ready("workers", 2).await;
    for machine in farm.kubevirt.vms() {
        shows(&guest, NODE, &machine, "/metadata/labels/herdbook.io~1pool", json!("workers")).await;
        farm.kubevirt.kubelets.run_pod(&machine, &machine).await;
    }

    guest.grant_everywhere(&first, json!([])).await;
    lab.pool_says("workers", "forbidden").await;
    farm.scale(1).await;
    farm.stands_still(2).await;
    assert_eq!(condition(&lab.object(POOL, "workers").await, "Ready")["reason"], "Blind");

    lab.secret("guest", json!({"value": operator(&guest, "second").await.kubeconfig()})).await;
    lab.pool_ready("workers", 1).await;
    let removed = farm.kubevirt.deleted().remove(0);
    eventually("its Node is gone", async || guest.get(NODE, &removed).await.is_none()).await;
    assert_eq!(guest.get(POD, &removed).await, None);
    assert!(!farm.herdbook.log().contains(&first.token));
}

#[tokio::test]
async fn a_silent_cluster_blinds_only_its_own_pools() {
    let (farm, guest) = start().await;
    let (lab, mut account) = (&farm.lab, operator(&guest, "relayed").await);
    lab.secret("direct", json!({"value": account.kubeconfig()})).await;
    let relay = Relay::before(&mut account).await;
    lab.secret("relayed", json!({"value": account.kubeconfig()})).await;
    lab.pool("workers", spec("relayed", 1)).await;
    lab.pool_ready("workers", 1).await;

    relay.stall(true);
    lab.pool_says("workers", "no answer within").await;
    farm.scale(0).await;
    lab.pool("others", spec("direct", 1)).await;
    lab.pool_ready("others", 1).await;
    farm.stands_still(2).await;
    assert_eq!(farm.kubevirt.deleted(), [""; 0]);
    relay.stall(false);
    lab.pool_ready("workers", 0).await;
}

#[tokio::test]
async fn secrets_share_a_cluster_and_its_brake_but_not_their_rights() {
    let (farm, guest) = start().await;
    let lab = &farm.lab;
    for name in ["a", "b", "c"] {
        lab.secret(name, json!({"value": operator(&guest, name).await.kubeconfig()})).await;
        lab.pool(name, spec(name, 1)).await;
    }
    lab.secret("idle", json!({"value": guest.service_account("idle").await.kubeconfig()})).await;
    lab.secret("program", json!({"value": "users: [{name: u, user: {exec: {command: \"true\"}}}]"})).await;
    for (name, complaint) in [("idle", "cannot list Nodes"), ("program", "uses exec"), ("absent", "not found")] {
        lab.pool(name, spec(name, 1)).await;
        lab.pool_says(name, complaint).await;
    }
    let machines = farm.kubevirt.joined(3).await;
    for name in ["a", "b", "c"] {
        lab.pool_ready(name, 1).await;
    }
    // One unhealthy machine is within each pool's own limit.
    for machine in &machines {
        farm.kubevirt.kubelets.silence(machine).await;
    }
    lab.pool_says("a", "Brake").await;
    assert_eq!(farm.kubevirt.created(), machines);
}

#[tokio::test]
async fn a_pool_follows_its_cluster_to_a_new_address_but_not_to_one_without_its_nodes() {
    let (mut farm, guest) = start().await;
    let (lab, mut account) = (farm.lab.clone(), operator(&guest, "moving").await);
    lab.secret("guest", json!({"value": account.kubeconfig()})).await;
    let _relay = Relay::before(&mut account).await;
    lab.secret("moved", json!({"value": account.kubeconfig()})).await;
    let health = json!({"unhealthyTimeout": "1s"});
    lab.pool("workers", json!({"replicas": 1, "health": health, "cluster": spec("guest", 1)["cluster"]})).await;
    lab.pool_ready("workers", 1).await;

    lab.pool("workers", json!({"replicas": 1, "health": health})).await;
    farm.why_says("workers", &["Blind", "now reaches home, which has none of them"]).await;
    farm.herdbook.restart().await;
    farm.stands_still(3).await;
    farm.why_says("workers", &["which has none of them"]).await;

    lab.pool("workers", spec("moved", 2)).await;
    lab.pool_ready("workers", 2).await;
    assert_eq!((farm.kubevirt.created().len(), farm.kubevirt.deleted().len()), (2, 0));
}

#[tokio::test]
async fn clusters_at_one_address_are_told_apart() {
    let (farm, guest) = start().await;
    let (lab, mut account) = (&farm.lab, operator(&guest, "proxied").await);
    let proxy = Relay::before(&mut account).await;
    lab.secret("guest", json!({"value": account.kubeconfig()})).await;
    lab.pool("workers", spec("guest", 1)).await;
    lab.pool_ready("workers", 1).await;

    proxy.redirect(&lab.plane.admin);
    let other = Account { server: account.server, ..operator(lab, "other").await };
    lab.secret("guest", json!({"value": other.kubeconfig()})).await;
    farm.why_says("workers", &["which has none of them"]).await;
}
