//! Reasons and findings where the order and the timing of arrival matter.

use serde_json::{Value, json};

use super::rig::{Rig, play};

const START: i64 = 1_800_000_000_000;
const CLUSTER_API: &str = "cluster.x-k8s.io/v1beta2";

fn object(api_version: &str, kind: &str, name: &str, patch: Value) -> Value {
    let namespace = if api_version == CLUSTER_API { "default" } else { "" };
    let metadata = json!({"name": name, "namespace": namespace, "uid": name, "resourceVersion": "1"});
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}), patch)
}

fn with(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

fn group(kind: &str, name: &str, replicas: u32, by: &str) -> Value {
    let claims = json!([{"manager": by, "fieldsV1": {"f:spec": {"f:replicas": {}}}}]);
    object(CLUSTER_API, kind, name, json!({"metadata": {"managedFields": claims}, "spec": {"replicas": replicas}}))
}

fn bare(replicas: u32, by: &str) -> Value {
    group("MachineSet", "s1", replicas, by)
}

fn deployment(replicas: u32, by: &str) -> Value {
    group("MachineDeployment", "workers", replicas, by)
}

fn set(revision: u32, replicas: u32) -> Value {
    let metadata = json!({
        "ownerReferences": [{"kind": "MachineDeployment", "name": "workers"}],
        "annotations": {"machinedeployment.clusters.x-k8s.io/revision": revision.to_string()},
    });
    with(group("MachineSet", &format!("s{revision}"), replicas, "capi"), json!({"metadata": metadata}))
}

/// Its name starts with that of its set.
fn machine(name: &str) -> Value {
    let owners = json!([{"kind": "MachineSet", "name": &name[..2]}]);
    object(
        CLUSTER_API,
        "Machine",
        name,
        json!({"metadata": {"ownerReferences": owners}, "spec": {"providerID": format!("x://{name}")}}),
    )
}

fn deleting(object: Value) -> Value {
    with(object, json!({"metadata": {"deletionTimestamp": "2027-01-15T08:00:00Z"}}))
}

fn node(name: &str, ready: &str) -> Value {
    let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
    object("v1", "Node", name, json!({"spec": {"providerID": format!("x://{name}")}, "status": status}))
}

impl Rig {
    async fn add(&self, names: &[&str]) {
        for name in names {
            self.apply(machine(name)).await;
            self.apply(node(name, "True")).await;
        }
        self.wait(5.0).await;
    }

    async fn remove(&self, name: &str, drain: f64) {
        self.apply(deleting(machine(name))).await;
        self.wait(drain).await;
        self.delete(node(name, "True")).await;
        self.delete(deleting(machine(name))).await;
    }
}

#[test]
fn a_delete_is_a_scale_down_in_either_order_but_only_as_far_as_the_count_fell() {
    let told = play(START, async |rig| {
        rig.apply(bare(5, "ann")).await;
        rig.add(&["s1a", "s1b", "s1c", "s1d", "s1e"]).await;
        rig.apply(bare(4, "bob")).await;
        rig.remove("s1a", 0.0).await;
        rig.wait(10.0).await;
        rig.remove("s1b", 0.0).await;
        rig.wait(2.9).await;
        rig.apply(bare(3, "cat")).await;
        rig.wait(0.5).await;
        rig.remove("s1c", 0.0).await;
        rig.wait(3.1).await;
        rig.apply(bare(2, "cat")).await;
    });
    let expected =
        ["s1a ~ScaleUp ~ScaleDown", "s1b ~ScaleUp ~ScaleDown", "s1c ~ScaleUp ~Unknown", "s1d ~ScaleUp", "s1e ~ScaleUp"];
    assert_eq!(told.reasons(), expected);
    let removed = told.story("s1b").removed.as_ref().unwrap();
    assert!(removed.text.starts_with("cat scaled MachineSet/s1 from 4 to 3"), "{}", removed.text);
    assert_eq!(removed.passed_over.iter().map(|other| &*other.name).collect::<Vec<_>>(), ["s1c", "s1d", "s1e"]);
}

#[test]
fn a_rollout_and_autoscaling_with_slow_drains_have_no_finding() {
    let told = play(START, async |rig| {
        rig.apply(deployment(2, "flux")).await;
        rig.apply(set(1, 2)).await;
        rig.add(&["s1a", "s1b"]).await;
        for (step, (new, old)) in (1..).zip([("s2a", "s1a"), ("s2b", "s1b")]) {
            rig.apply(set(2, step)).await;
            rig.add(&[new]).await;
            rig.wait(300.0).await;
            rig.apply(set(1, 2 - step)).await;
            rig.remove(old, 240.0).await;
        }
        // The set is heard of before its deployment.
        rig.apply(set(2, 3)).await;
        rig.apply(machine("s2c")).await;
        rig.apply(deployment(3, "autoscaler")).await;
        rig.add(&["s2c"]).await;
        rig.apply(set(2, 2)).await;
        rig.apply(deleting(machine("s2a"))).await;
        rig.apply(deployment(2, "autoscaler")).await;
        rig.remove("s2a", 240.0).await;
    });
    let expected =
        ["s1a ~ScaleUp ~Rollout", "s1b ~ScaleUp ~Rollout", "s2a ~Rollout ~ScaleDown", "s2b ~Rollout", "s2c ~ScaleUp"];
    assert_eq!(told.reasons(), expected);
    assert!(told.story("s2c").created.text.starts_with("autoscaler scaled"));
    assert!(told.story("s2a").removed.as_ref().unwrap().text.starts_with("autoscaler scaled"));
    assert_eq!(told.kinds(), [""; 0]);
}

#[test]
fn an_unhealthy_machine_that_goes_in_the_same_scale_down_did_not_stay() {
    let told = play(START, async |rig| {
        rig.apply(bare(3, "ann")).await;
        rig.add(&["s1a", "s1b", "s1c"]).await;
        rig.apply(node("s1b", "Unknown")).await;
        rig.apply(bare(1, "ann")).await;
        rig.remove("s1a", 0.5).await;
        rig.remove("s1b", 0.5).await;
    });
    assert_eq!(told.kinds(), [""; 0]);
}

#[test]
fn a_node_that_outlives_its_machine_and_a_drain_that_never_ends_are_excess() {
    let told = play(START, async |rig| {
        rig.apply(bare(3, "ann")).await;
        rig.add(&["s1a", "s1b", "s1c"]).await;
        rig.apply(bare(2, "ann")).await;
        rig.delete(machine("s1a")).await;
        rig.wait(90.5).await;
        rig.delete(node("s1a", "True")).await;
        rig.apply(bare(1, "ann")).await;
        rig.remove("s1b", 660.5).await;
    });
    let found: Vec<String> = told.findings.iter().map(|found| format!("{}{}", found.text, found.length())).collect();
    let expected = [
        "2 machines and 1 Node with no machine where 2 were asked for, for 1m30s",
        "2 machines (1 being deleted) where 1 were asked for, for 11m",
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_node_is_unrepaired_only_beyond_its_check() {
    let rules = json!([{"type": "Ready", "status": "False", "timeoutSeconds": 60}]);
    let check =
        object(CLUSTER_API, "MachineHealthCheck", "c", json!({"spec": {"checks": {"unhealthyNodeConditions": rules}}}));
    let told = play(START, async |rig| {
        rig.apply(check).await;
        rig.apply(bare(2, "ann")).await;
        rig.add(&["s1a", "s1b"]).await;
        for (name, seconds) in [("s1a", 74.0), ("s1b", 76.0)] {
            rig.apply(node(name, "False")).await;
            rig.wait(seconds).await;
            rig.apply(node(name, "True")).await;
        }
    });
    assert_eq!((told.kinds(), told.findings[0].machine.as_deref()), (vec!["Unrepaired"], Some("s1b")));
}

#[test]
fn an_owner_that_no_object_could_be_counts_as_none() {
    let told = play(START, async |rig| {
        for (name, owner) in [("s1a", "a/b".to_owned()), ("s1b", "x".repeat(1_100_000))] {
            let owners = json!([{"kind": "MachineSet", "name": owner}]);
            rig.apply(with(machine(name), json!({"metadata": {"ownerReferences": owners}}))).await;
        }
        rig.wait(2.0).await;
    });
    assert_eq!(told.reasons(), ["s1a ~Unknown", "s1b ~Unknown"]);
}

#[test]
fn karpenters_own_reasons_are_read_and_outlast_their_withdrawal_only_after_the_delete() {
    let claim = |name: &str, conditions: Value| {
        let patch =
            json!({"metadata": {"labels": {"karpenter.sh/nodepool": "p"}}, "status": {"conditions": conditions}});
        object("karpenter.sh/v1", "NodeClaim", name, patch)
    };
    let disrupted =
        |name, reason| claim(name, json!([{"type": "DisruptionReason", "status": "True", "reason": reason}]));
    let event = |about: Value, reason: &str, message: &str| {
        let metadata = json!({"creationTimestamp": "2027-01-15T08:00:00Z"});
        object(
            "v1",
            "Event",
            reason,
            json!({"metadata": metadata, "involvedObject": about, "reason": reason, "message": message}),
        )
    };
    let told = play(START, async |rig| {
        rig.apply(event(json!({"kind": "Pod"}), "Nominated", "Pod should schedule on: nodeclaim/a")).await;
        for name in ["a", "b", "c"] {
            rig.apply(claim(name, json!([]))).await;
        }
        let about = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": "b"});
        rig.apply(event(about, "DisruptionLaunching", "Launching NodeClaim: Drifted")).await;
        rig.wait(5.0).await;
        rig.apply(disrupted("a", "Drifted")).await;
        rig.apply(deleting(claim("a", json!([])))).await;
        rig.apply(disrupted("b", "Underutilized")).await;
        rig.apply(claim("b", json!([]))).await;
        rig.apply(deleting(claim("b", json!([])))).await;
    });
    assert_eq!(told.reasons(), ["a ScaleUp Rollout", "b Rollout ~Unknown", "c ~Unknown"]);
}
