//! A watched namespace that is deleted or forbidden affects only its own pools.

use super::*;

async fn wait_until_watch_failure_is_reported(herdbook: &Herdbook, namespace: &str) {
    wait_until("the pool reports the failed watch", async || {
        let explanation = herdbook.read(&["why", &format!("{namespace}/workers")]).await;
        let is_reported = explanation.contains("cannot watch Herd") && explanation.contains("forbidden");
        if is_reported { Ok(()) } else { Err(explanation) }
    })
    .await;
}

async fn start_with_two_namespaces(home: &Lab, other: &Lab) -> Herdbook {
    let mut herdbook = Herdbook::prepare(home).await;
    let account = herdbook.account.clone();
    home.grant(&account, chart_rules(&["lease", "pools"])).await;
    other.grant(&account, chart_rules(&["pools"])).await;
    home.grant_everywhere(&account, chart_rules(&["nodes", "identity", "kubevirt"])).await;
    herdbook.namespaces.push(other.namespace.clone());
    herdbook.restart().await;
    herdbook
}

#[tokio::test]
async fn pool_of_a_forbidden_namespace_counts_towards_the_cluster_brake_after_a_restart() {
    let (healthy, forbidden) = (Lab::new().await, Lab::new().await);
    healthy.plane.install_herdbook_crds().await;
    let kubevirts = [KubeVirt::start(&healthy).await, KubeVirt::start(&forbidden).await];
    let mut herdbook = start_with_two_namespaces(&healthy, &forbidden).await;
    for lab in [&healthy, &forbidden] {
        lab.pool("workers", json!({"replicas": 3, "health": {"maxUnhealthy": 2}})).await;
        lab.pool_ready("workers", 3).await;
    }
    forbidden.grant(&herdbook.account, json!([])).await;
    wait_until_watch_failure_is_reported(&herdbook, &forbidden.namespace).await;
    herdbook.restart().await;

    for (kubevirt, unhealthy_count) in kubevirts.iter().zip([1, 3]) {
        for node in &kubevirt.created()[..unhealthy_count] {
            kubevirt.kubelets.silence(node).await;
        }
    }
    healthy.pool_says("workers", "the brake is on, as 4 of the cluster's 6 machines turned unhealthy").await;
}

#[tokio::test]
async fn forbidden_namespace_suspends_only_its_own_pools() {
    let (healthy, forbidden) = (Lab::new().await, Lab::new().await);
    healthy.plane.install_herdbook_crds().await;
    let _kubevirts = (KubeVirt::start(&healthy).await, KubeVirt::start(&forbidden).await);
    let mut herdbook = start_with_two_namespaces(&healthy, &forbidden).await;
    let account = herdbook.account.clone();
    for lab in [&healthy, &forbidden] {
        lab.pool("workers", json!({"replicas": 1})).await;
        lab.pool_ready("workers", 1).await;
    }

    // Deleting a namespace deletes its Roles.
    forbidden.grant(&account, json!([])).await;
    wait_until_watch_failure_is_reported(&herdbook, &forbidden.namespace).await;
    healthy.pool("workers", json!({"replicas": 2})).await;
    healthy.pool_ready("workers", 2).await;

    herdbook.restart().await;
    forbidden.pool("workers", json!({"replicas": 2})).await;
    healthy.pool("workers", json!({"replicas": 3})).await;
    healthy.pool_ready("workers", 3).await;
    wait_until_watch_failure_is_reported(&herdbook, &forbidden.namespace).await;
    assert_eq!(forbidden.list(VM).await.len(), 1);
    assert!(herdbook.log().contains(&format!("herdpools in the namespace {}", forbidden.namespace)));

    forbidden.grant(&account, chart_rules(&["pools"])).await;
    forbidden.pool_ready("workers", 2).await;
}
