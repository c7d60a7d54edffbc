//! What counts as joined or unhealthy, and which values of a spec are safe.

use super::*;

const AGENT_TAINT: &str = "node.cilium.io/agent-not-ready";

/// Starts a pool of one machine whose VM runs and has no Node yet. Returns the machine's name.
async fn start_unjoined(mut spec: Value) -> (Farm, String) {
    spec["replicas"] = json!(0);
    let farm = Farm::start(spec).await;
    farm.kubevirt.hold_joins(true);
    farm.scale(1).await;
    let name = wait_until("a VM is created", async || farm.kubevirt.created().pop()).await;
    (farm, name)
}

async fn register_node(lab: &Lab, name: &str, spec: Value, conditions: Value) {
    lab.try_create(NODE, name, json!({"spec": spec, "status": {"conditions": conditions}})).await.unwrap();
}

#[tokio::test]
async fn machine_joins_only_once_its_node_is_usable_and_no_startup_taint_returns() {
    let build_taint = |key| json!({"key": key, "effect": "NoSchedule"});
    let node = json!({"taints": [build_taint(AGENT_TAINT)], "startupTaints": [build_taint("example.com/driver")]});
    let (farm, name) = start_unjoined(json!({"node": node})).await;
    let taints = [AGENT_TAINT, "example.com/driver"].map(build_taint);
    let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "NetworkUnavailable", "status": "True"}]);
    register_node(&farm.lab, &name, json!({"providerID": format!("kubevirt://{name}"), "taints": taints}), conditions)
        .await;

    let expect_message = async |blocker: &str| {
        shows(&farm.lab, MACHINE, &name, "/status/message", json!(format!("its Node has {blocker}"))).await;
        shows(&farm.lab, MACHINE, &name, "/status/phase", json!("Joining")).await;
    };
    expect_message("NetworkUnavailable=True").await;
    farm.kubevirt.kubelets.set_condition(&name, "NetworkUnavailable", "False").await;
    for key in [AGENT_TAINT, "example.com/driver"] {
        expect_message(&format!("the startup taint {key}")).await;
        farm.lab.kubectl(&["taint", "node", &name, &format!("{key}-")]).await;
    }
    shows(&farm.lab, NODE, &name, "/metadata/annotations/herdbook.io~1joined", json!("true")).await;
    let taints = farm.lab.object(NODE, &name).await["spec"]["taints"].to_string();
    assert!(!taints.contains(AGENT_TAINT) && !taints.contains("example.com/driver"), "{taints}");
}

#[tokio::test]
async fn vm_whose_node_has_another_provider_id_is_not_deleted() {
    let (farm, name) = start_unjoined(json!({})).await;
    register_node(&farm.lab, &name, json!({"providerID": "other://id"}), json!([{"type": "Ready", "status": "True"}]))
        .await;
    for text in ["other://id", &format!("kubevirt://{name}")] {
        farm.lab.pool_says("workers", text).await;
    }
    let pool = farm.lab.patch(POOL, "workers", json!({"spec": {"health": {"joinTimeout": "1ms"}}})).await;
    shows(&farm.lab, POOL, "workers", "/status/observedGeneration", pool["metadata"]["generation"].clone()).await;
    farm.scale(0).await;
    shows(&farm.lab, POOL, "workers", "/status/desiredReplicas", json!(0)).await;
    farm.stands_still(3).await;
    assert_eq!(condition(&farm.lab.object(POOL, "workers").await, "Stalled")["status"], "True");

    farm.lab.delete(NODE, &name).await;
    farm.gone(&name).await;
}

#[tokio::test]
async fn announced_reboot_outlasts_the_unhealthy_timeout() {
    let farm = Farm::start(json!({"replicas": 1, "health": {"unhealthyTimeout": "1ms"}})).await;
    let node = &farm.machines[0];
    farm.annotate(NODE, node, "machineconfiguration.openshift.io/state", "Working").await;
    farm.lab.kubectl(&["cordon", node]).await;
    farm.kubevirt.kubelets.silence(node).await;
    shows(&farm.lab, POOL, "workers", "/status/unhealthyReplicas", json!(1)).await;
    assert_eq!(farm.removal_reason(node).await, Value::Null);

    farm.annotate(NODE, node, "machineconfiguration.openshift.io/state", "Degraded").await;
    farm.why_says(node, &["removed", "Unhealthy"]).await;
}

#[tokio::test]
async fn plan_predicts_a_new_health_condition_and_why_names_the_edit() {
    let farm = Farm::start(json!({"replicas": 1, "health": {"unhealthyTimeout": "0s"}})).await;
    let node = &farm.machines[0];
    farm.kubevirt.kubelets.set_condition(node, "KernelDeadlock", "True").await;
    farm.lab.kubectl(&["cordon", node]).await;
    farm.why_says(node, &["cordoned, not by herdbook"]).await;
    let mut pool = farm.lab.object(POOL, "workers").await;
    let health = json!({"conditions": [{"type": "KernelDeadlock", "status": "True"}]});
    pool["spec"]["health"] = health.clone();
    let file = farm.herdbook.scratch.write("pool.json", pool.to_string());
    let arguments = ["plan", "-f", file.to_str().unwrap()];
    let step = farm.herdbook.read_json(&arguments).await["pools"][0]["steps"][0].take();
    assert_eq!([&step["machine"], &step["reason"], &step["when"]], [node.as_str(), "Unhealthy", "AfterTimeout"]);
    let offline = stdout_of(herdbook_command().args(arguments).args(["--server", &farm.herdbook.url()])).await;
    assert!(offline.contains("cannot tell whether the new health.conditions hold on 1 Node"), "{offline}");

    farm.lab.patch(POOL, "workers", json!({"spec": {"health": health}})).await;
    farm.why_says(node, &["Unhealthy", "spec written by test: health.conditions"]).await;
}

#[tokio::test]
async fn kept_old_machine_is_not_counted_as_up_to_date() {
    let farm = Farm::start(json!({"replicas": 2})).await;
    let kept = &farm.machines[0];
    farm.annotate(MACHINE, kept, "herdbook.io/keep", "true").await;
    farm.why_says(kept, &["kept by"]).await;
    farm.lab.patch(POOL, "workers", json!({"spec": {"rollout": {"revision": "2"}}})).await;
    farm.gone(&farm.machines[1]).await;
    let pool = farm.lab.pool_ready("workers", 2).await;
    assert_eq!(pool["status"]["updatedReplicas"], 1);
    assert!(condition(&pool, "MachinesNotUpToDate")["message"].as_str().unwrap().contains(kept));
}

#[tokio::test]
async fn zero_timeouts_are_refused_with_both_meanings() {
    let lab = Lab::new().await;
    lab.pool("workers", json!({"drain": {"timeout": "10s"}, "health": {"joinTimeout": "0h1s"}})).await;
    for spec in [json!({"drain": {"timeout": "0s"}}), json!({"health": {"joinTimeout": "0"}})] {
        let error = lab.try_patch(POOL, "workers", json!({"spec": spec})).await.unwrap_err().to_string();
        assert!(error.contains("without a limit") && error.contains("at once"), "{error}");
    }
}

#[tokio::test]
async fn stored_zero_timeout_keeps_working_and_gets_a_condition() {
    let lab = Lab::on(ControlPlane::start().await).await;
    let kubevirt = KubeVirt::start(&lab).await;
    let _herdbook = Herdbook::start(&lab).await;
    let crd = Kind::global("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    let current = lab.object(crd, "herdpools.herdbook.io").await["spec"].take();
    let previous: Value = serde_json::from_str(&current.to_string().replace("self.matches('[1-9]')", "true")).unwrap();
    let try_zero = async |name| {
        let provider = json!({"kubevirt": {"virtualMachine": virtual_machine()}});
        lab.try_create(POOL, name, json!({"spec": {"drain": {"timeout": "0s"}, "provider": provider}})).await
    };
    lab.patch(crd, "herdpools.herdbook.io", json!({"spec": previous})).await;
    wait_until("the schema of release 0.1.0 accepts the pool", async || try_zero("workers").await).await;
    lab.patch(crd, "herdpools.herdbook.io", json!({"spec": current})).await;
    wait_until("the present schema refuses such a pool", async || {
        let _ = lab.try_delete(POOL, "probe").await;
        try_zero("probe").await.is_err_and(|error| error.to_string().contains("ambiguous"))
    })
    .await;

    lab.patch(POOL, "workers", json!({"spec": {"replicas": 1}})).await;
    kubevirt.joined(1).await;
    assert_eq!(condition(&lab.pool_ready("workers", 1).await, "DeprecatedValue")["status"], "True");
}

#[tokio::test]
async fn million_replicas_grant_a_bounded_number_of_creates() {
    let farm = Farm::start(json!({"replicas": 1})).await;
    let (quota, limit) = (Kind::namespaced("v1", "ResourceQuota"), json!({"count/virtualmachines.kubevirt.io": "1"}));
    farm.lab.apply(quota, "limit", json!({"spec": {"hard": limit}})).await;
    farm.lab.patch(quota, "limit/status", json!({"status": {"hard": limit, "used": limit}})).await;
    farm.scale(1_000_000).await;
    farm.lab.pool_says("workers", "exceeded quota").await;
    farm.scale(1).await;
    farm.lab.pool_ready("workers", 1).await;
    let record_count = farm.herdbook.read_json(&["timeline"]).await["journal"]["lastRecord"].as_u64().unwrap();
    assert!(record_count < 10_000, "{record_count} records");
}
