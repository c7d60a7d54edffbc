//! What a removal does to pods and Nodes: drain order, protected pods, signals and cancellation.

use super::*;

const EXCLUSION_LABEL: &str = "/metadata/labels/node.kubernetes.io~1exclude-from-external-load-balancers";
const SCALE_DOWN_DISABLED: &str = "/metadata/annotations/cluster-autoscaler.kubernetes.io~1scale-down-disabled";
const PENDING_REMOVAL: &str = "herdbook.io/pending-removal";

/// Creates a running pod on `node`. `extra` is merged into the object.
async fn create_pod(lab: &Lab, node: &str, name: &str, extra: Value) {
    let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "app"}]});
    let mut pod = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
    json_patch::merge(&mut pod, &extra);
    lab.apply(POD, name, pod).await;
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    lab.patch(POD, &format!("{name}/status"), json!({"status": status})).await;
}

async fn is_evicted(lab: &Lab, pod: &str) -> bool {
    lab.get(POD, pod).await.is_none_or(|pod| pod["metadata"]["deletionTimestamp"].is_string())
}

async fn has_taint(lab: &Lab, node: &str, key: &str) -> bool {
    lab.object(NODE, node).await["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key)
}

async fn wait_for_taint(lab: &Lab, node: &str, key: &str, expected: bool) {
    wait_until(&format!("{node} has the taint {key}: {expected}"), async || {
        has_taint(lab, node, key).await == expected
    })
    .await;
}

/// Makes a budget refuse the eviction of a new pod on `node`.
async fn block_drain(farm: &Farm, node: &str) {
    farm.kubevirt.kubelets.run_pod(node, node).await;
    farm.kubevirt.kubelets.budget(node, node, 0).await;
}

#[tokio::test]
async fn critical_pod_is_evicted_after_the_others_have_terminated() {
    let farm = Farm::start(json!({"replicas": 1})).await;
    let (lab, node) = (&farm.lab, &farm.machines[0]);
    create_pod(lab, node, "storage", json!({"spec": {"priorityClassName": "system-node-critical"}})).await;
    create_pod(lab, node, "web", json!({"metadata": {"finalizers": ["example.com/slow"]}})).await;
    create_pod(lab, node, "skipped", json!({"metadata": {"labels": {"cluster.x-k8s.io/drain": "skip"}}})).await;
    farm.scale(0).await;
    farm.why_says(node, &["/web", "example.com/slow"]).await;
    assert!(!is_evicted(lab, "storage").await);

    lab.patch(POD, "web", json!({"metadata": {"finalizers": null}})).await;
    farm.gone(node).await;
    let evictions = farm.writes().into_iter().filter(|write| write.resource == "pods/eviction");
    let mut evicted: Vec<String> = evictions.map(|write| write.name).collect();
    evicted.dedup();
    assert_eq!(evicted, ["web", "storage"]);
}

#[tokio::test]
async fn budget_of_a_critical_pod_is_reported_on_a_node_that_is_not_ready() {
    let farm = Farm::start(json!({"replicas": 1})).await;
    let (lab, node) = (&farm.lab, &farm.machines[0]);
    create_pod(lab, node, "storage", json!({"spec": {"priorityClassName": "system-cluster-critical"}})).await;
    create_pod(lab, node, "unguarded", json!({"spec": {"priorityClassName": "system-cluster-critical"}})).await;
    create_pod(lab, node, "web", json!({})).await;
    farm.kubevirt.kubelets.budget("last-replica", "storage", 0).await;
    farm.kubevirt.kubelets.silence(node).await;
    farm.scale(0).await;
    farm.why_says(node, &["/storage", "last-replica"]).await;
    assert_eq!((is_evicted(lab, "web").await, is_evicted(lab, "unguarded").await), (true, false));
}

#[tokio::test]
async fn pod_that_arrives_after_the_cordon_is_not_awaited() {
    let farm = Farm::start(json!({"replicas": 1})).await;
    let (lab, node) = (&farm.lab, &farm.machines[0]);
    let tolerations = json!({"tolerations": [{"operator": "Exists"}]});
    create_pod(lab, node, "operator-0", json!({"metadata": {"finalizers": ["example.com/slow"]}, "spec": tolerations}))
        .await;
    farm.scale(0).await;
    farm.why_says(node, &["/operator-0"]).await;
    create_pod(lab, node, "operator-1", json!({"spec": tolerations})).await;
    lab.patch(POD, "operator-0", json!({"metadata": {"finalizers": null}})).await;
    farm.gone(node).await;
    assert!(!is_evicted(lab, "operator-1").await);
}

#[tokio::test]
async fn drain_waits_for_protected_pods_and_evicts_the_others() {
    let farm = Farm::start(json!({"replicas": 1})).await;
    let (lab, node) = (&farm.lab, &farm.machines[0]);
    let not_safe = json!({"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}});
    let protected = [
        ("a-karpenter", json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})),
        ("b-cluster-api", json!({"metadata": {"labels": {"cluster.x-k8s.io/drain": "wait-completed"}}})),
        ("c-batch", json!({"metadata": not_safe, "spec": {"restartPolicy": "Never"}})),
    ];
    for (name, extra) in &protected {
        create_pod(lab, node, name, extra.clone()).await;
    }
    create_pod(lab, node, "server", json!({"metadata": not_safe})).await;
    farm.scale(0).await;
    wait_until("the pod that never completes is evicted", async || is_evicted(lab, "server").await).await;
    for (name, _) in protected {
        farm.why_says(node, &[&format!("/{name} has")]).await;
        assert!(!is_evicted(lab, name).await, "{name}");
        lab.patch(POD, &format!("{name}/status"), json!({"status": {"phase": "Succeeded"}})).await;
    }
    farm.gone(node).await;
}

#[tokio::test]
async fn scale_down_takes_the_cordoned_nodes() {
    let farm = Farm::start(json!({"replicas": 4})).await;
    let cordoned = [farm.machines[1].as_str(), farm.machines[3].as_str()];
    for node in cordoned {
        farm.lab.kubectl(&["cordon", node]).await;
        farm.why_says(node, &["cordoned, not by herdbook"]).await;
    }
    farm.scale(2).await;
    assert_eq!(farm.settled(2).await, [farm.machines[0].clone(), farm.machines[2].clone()]);
}

#[tokio::test]
async fn cancelled_removal_undoes_only_what_herdbook_set() {
    let farm = Farm::start(json!({"replicas": 2})).await;
    let (lab, [plain, prepared]) = (&farm.lab, &farm.machines[..]) else { unreachable!() };
    lab.kubectl(&["cordon", prepared]).await;
    lab.kubectl(&["label", "node", prepared, "node.kubernetes.io/exclude-from-external-load-balancers=mine"]).await;
    farm.why_says(prepared, &["cordoned, not by herdbook"]).await;
    for node in [plain, prepared] {
        block_drain(&farm, node).await;
    }
    farm.scale(0).await;
    for (node, label) in [(plain, "true"), (prepared, "mine")] {
        farm.why_says(node, &["PodDisruptionBudget"]).await;
        shows(lab, NODE, node, EXCLUSION_LABEL, json!(label)).await;
    }

    farm.scale(2).await;
    for (node, cordon, label) in [(plain, Value::Null, Value::Null), (prepared, json!(true), json!("mine"))] {
        farm.why_says(node, &["its removal (ScaleDown) was cancelled", "uncordoned"]).await;
        shows(lab, NODE, node, "/spec/unschedulable", cordon).await;
        shows(lab, NODE, node, EXCLUSION_LABEL, label).await;
        shows(lab, MACHINE, node, "/status/phase", json!("Ready")).await;
        assert_eq!(farm.removal_reason(node).await, Value::Null);
    }
    assert_eq!((farm.kubevirt.created().len(), farm.kubevirt.deleted().len()), (2, 0));
}

#[tokio::test]
async fn removal_that_the_autoscaler_requested_is_final() {
    let farm = Farm::start(json!({"replicas": 2})).await;
    let (lab, node) = (&farm.lab, &farm.machines[1]);
    block_drain(&farm, node).await;
    let request = json!({"metadata": {"annotations": {"herdbook.io/remove-machines": node}}, "spec": {"replicas": 1}});
    lab.patch(POOL, "workers", request).await;
    farm.why_says(node, &["requested by test", "PodDisruptionBudget"]).await;
    lab.patch(POOL, "workers", json!({"metadata": {"annotations": null}})).await;
    farm.annotate(MACHINE, node, "herdbook.io/keep", "true").await;
    farm.why_says(node, &["kept by test"]).await;
    farm.kubevirt.kubelets.budget(node, node, 1).await;
    farm.gone(node).await;
}

#[tokio::test]
async fn rollout_taints_old_nodes_and_shields_new_ones_until_it_is_reverted() {
    let build_spec = |revision| json!({"replicas": 2, "autoscaling": {"max": 5}, "rollout": {"revision": revision, "minReady": "1h"}});
    let farm = Farm::start(build_spec("1")).await;
    let lab = &farm.lab;
    lab.pool("workers", build_spec("2")).await;
    let new_node = farm.kubevirt.joined(3).await.pop().unwrap();
    shows(lab, NODE, &new_node, SCALE_DOWN_DISABLED, json!("true")).await;
    assert!(!has_taint(lab, &new_node, PENDING_REMOVAL).await);
    for node in &farm.machines {
        wait_for_taint(lab, node, PENDING_REMOVAL, true).await;
    }

    lab.pool("workers", json!({"replicas": 2, "autoscaling": {"max": 5}, "rollout": {"revision": "1"}})).await;
    farm.gone(&new_node).await;
    for node in &farm.machines {
        wait_for_taint(lab, node, PENDING_REMOVAL, false).await;
        shows(lab, NODE, node, SCALE_DOWN_DISABLED, Value::Null).await;
    }
}

#[tokio::test]
async fn kept_machine_and_paused_pool_disable_the_autoscalers_scale_down() {
    let farm = Farm::start(json!({"replicas": 3, "autoscaling": {"max": 5}})).await;
    let (lab, [kept, plain, annotated]) = (&farm.lab, &farm.machines[..]) else { unreachable!() };
    farm.annotate(NODE, annotated, "cluster-autoscaler.kubernetes.io/scale-down-disabled", "true").await;
    farm.annotate(MACHINE, kept, "herdbook.io/keep", "true").await;
    shows(lab, NODE, kept, SCALE_DOWN_DISABLED, json!("true")).await;
    farm.annotate(POOL, "workers", "herdbook.io/paused", "true").await;
    shows(lab, NODE, plain, SCALE_DOWN_DISABLED, json!("true")).await;

    farm.annotate(POOL, "workers", "herdbook.io/paused", "false").await;
    farm.annotate(MACHINE, kept, "herdbook.io/keep", "false").await;
    for (node, expected) in [(plain, Value::Null), (kept, Value::Null), (annotated, json!("true"))] {
        shows(lab, NODE, node, SCALE_DOWN_DISABLED, expected).await;
    }
}

#[tokio::test]
async fn deleted_pool_clears_the_signals_of_its_retained_nodes() {
    let build_spec = |revision| json!({"replicas": 2, "autoscaling": {"max": 5}, "rollout": {"revision": revision, "minReady": "1h"}});
    let farm = Farm::start(build_spec("1")).await;
    let lab = &farm.lab;
    lab.pool("workers", build_spec("2")).await;
    let new_node = farm.kubevirt.joined(3).await.pop().unwrap();
    shows(lab, NODE, &new_node, SCALE_DOWN_DISABLED, json!("true")).await;
    for node in &farm.machines {
        wait_for_taint(lab, node, PENDING_REMOVAL, true).await;
    }

    lab.kubectl(&["delete", "herdpool/workers", "--timeout=80s"]).await;
    assert_eq!(lab.object(NODE, &new_node).await.pointer(SCALE_DOWN_DISABLED), None);
    for node in &farm.machines {
        assert!(!has_taint(lab, node, PENDING_REMOVAL).await, "{node} still has the taint");
    }
}
