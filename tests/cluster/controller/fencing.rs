//! Fencing the Node of a powered-off VM.

use super::*;

const TAINT_KEY: &str = "node.kubernetes.io/out-of-service";

async fn is_tainted(lab: &Lab, node: &str) -> bool {
    let node = lab.object(NODE, node).await;
    node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == TAINT_KEY)
}

async fn create_pod(lab: &Lab, node: &str, name: &str, metadata: Value, tolerations: Value) {
    let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "app"}], "tolerations": tolerations});
    lab.apply(POD, name, json!({"metadata": metadata, "spec": spec})).await;
}

#[tokio::test]
async fn fence_deletes_pods_that_do_not_tolerate_the_taint_and_is_undone_after_power_on() {
    let farm = Farm::start(json!({"replicas": 2, "health": {"fenceAfter": "1s"}})).await;
    let (lab, [node, other_node]) = (&farm.lab, &farm.machines[..]) else { unreachable!() };
    farm.kubevirt.kubelets.run_pod(node, "database").await;
    farm.kubevirt.kubelets.budget("keep-one", "database", 0).await;
    farm.kubevirt.kubelets.run_pod(other_node, "elsewhere").await;
    create_pod(lab, node, "tolerates-all", json!({}), json!([{"operator": "Exists"}])).await;
    create_pod(lab, node, "tolerates-taint", json!({}), json!([{"key": TAINT_KEY, "value": "nodeshutdown"}])).await;
    create_pod(lab, node, "wrong-effect", json!({}), json!([{"operator": "Exists", "effect": "NoSchedule"}])).await;

    farm.kubevirt.power_off(node).await;
    farm.why_says(node, &["health.fenceAfter", "2 pods force-deleted"]).await;
    let pod_names: Vec<String> = lab.list(POD).await.iter().map(name_of).collect();
    assert_eq!(pod_names, ["elsewhere", "tolerates-all", "tolerates-taint"]);
    assert_eq!((is_tainted(lab, node).await, is_tainted(lab, other_node).await), (true, false));

    farm.kubevirt.power_on(node).await;
    farm.why_says(node, &["no longer fenced"]).await;
    assert!(!is_tainted(lab, node).await);
    assert_eq!(lab.object(NODE, node).await["metadata"]["annotations"]["herdbook.io/fenced"], Value::Null);
    assert_eq!(farm.kubevirt.deleted(), [""; 0]);
}

#[tokio::test]
async fn fenced_vm_is_not_started_while_an_old_pod_exists() {
    let health = json!({"fenceAfter": "0s", "stoppedTimeout": "2s", "remedy": "RestartFirst"});
    let farm = Farm::start(json!({"replicas": 1, "health": health})).await;
    let (lab, node) = (&farm.lab, &farm.machines[0]);
    create_pod(lab, node, "held", json!({"finalizers": ["example.com/backup"]}), json!([])).await;

    farm.kubevirt.power_off(node).await;
    lab.pool_says("workers", "/held still exists on the fenced Node").await;
    assert_eq!(lab.get(VMI, node).await, None);

    lab.patch(POD, "held", json!({"metadata": {"finalizers": null}})).await;
    farm.why_says(node, &["no longer fenced"]).await;
    assert!(lab.get(VMI, node).await.is_some());
}

#[tokio::test]
async fn taint_of_another_writer_stays_after_unfence() {
    let farm = Farm::start(json!({"replicas": 1, "health": {"fenceAfter": "0s"}})).await;
    let (lab, node) = (&farm.lab, &farm.machines[0]);
    lab.kubectl(&["taint", "node", node, &format!("{TAINT_KEY}=by-hand:NoExecute")]).await;
    farm.kubevirt.power_off(node).await;
    farm.why_says(node, &["its Node is fenced"]).await;
    farm.kubevirt.power_on(node).await;
    farm.why_says(node, &["no longer fenced"]).await;
    assert!(is_tainted(lab, node).await);
}

#[tokio::test]
async fn fence_without_the_right_to_delete_pods_sets_only_the_taint() {
    let farm = Farm::start(json!({"replicas": 1, "health": {"fenceAfter": "0s"}})).await;
    let (lab, node) = (&farm.lab, &farm.machines[0]);
    farm.kubevirt.kubelets.run_pod(node, "database").await;
    let mut rules = chart_rules(&["nodes", "identity", "pools", "kubevirt"]);
    for rule in rules.as_array_mut().unwrap().iter_mut().filter(|rule| rule["resources"] == json!(["pods"])) {
        rule["verbs"] = json!(["list"]);
    }
    lab.grant_everywhere(&farm.herdbook.account, rules).await;
    let impersonation = format!("--as={}", farm.herdbook.account.user);
    wait_until("the right is revoked", async || {
        lab.try_kubectl(&["auth", "can-i", "delete", "pods", &impersonation]).await.stdout.starts_with(b"no")
    })
    .await;

    farm.kubevirt.power_off(node).await;
    farm.why_says(node, &["no right to delete pods"]).await;
    assert!(is_tainted(lab, node).await);
    assert_eq!(lab.object(POD, "database").await["metadata"]["deletionTimestamp"], Value::Null);
}

#[tokio::test]
async fn removal_fences_the_node_and_keeps_it_while_its_volumes_detach() {
    let farm = Farm::start(json!({"replicas": 1, "health": {"stoppedTimeout": "0s"}})).await;
    let (lab, node) = (&farm.lab, &farm.machines[0]);
    farm.kubevirt.kubelets.run_pod(node, "database").await;
    let volumes = json!([{"name": "kubernetes.io/csi/d^orders", "devicePath": ""}]);
    lab.patch(NODE, &format!("{node}/status"), json!({"status": {"volumesAttached": volumes}})).await;

    farm.kubevirt.power_off(node).await;
    wait_until("the replacement is created", async || farm.kubevirt.created().len() == 2).await;
    assert_eq!(lab.get(POD, "database").await, None);
    assert!(is_tainted(lab, node).await);
    farm.why_says(node, &["Stopped", "fenced (1 pod force-deleted)"]).await;
    farm.gone(node).await;
}
