//! What is written on HerdMachines and Nodes.

use super::*;

#[tokio::test]
async fn node_settings_are_kept_and_only_herdbooks_own_are_removed() {
    let taint = |key, value| json!({"key": key, "value": value, "effect": "NoSchedule"});
    let settings = json!({"labels": {"team": "a", "tier": "x"}, "taints": [taint("gpu", "1"), taint("old", "1")]});
    let farm = Farm::start(json!({"replicas": 1, "node": settings})).await;
    let (lab, node) = (&farm.lab, &farm.machines[0]);
    let taints = json!([taint("theirs", "1"), taint("old", "1")]);
    lab.patch(NODE, node, json!({"metadata": {"labels": {"team": null, "theirs": "y"}}, "spec": {"taints": taints}}))
        .await;
    shows(lab, NODE, node, "/spec/taints", json!([taint("theirs", "1"), taint("old", "1"), taint("gpu", "1")])).await;
    shows(lab, NODE, node, "/metadata/labels/team", json!("a")).await;

    lab.pool("workers", json!({"replicas": 1, "node": {"labels": {"team": "b"}, "taints": [taint("gpu", "2")]}})).await;
    shows(lab, NODE, node, "/spec/taints", json!([taint("theirs", "1"), taint("gpu", "2")])).await;
    let labels = json!({"team": "b", "theirs": "y", "herdbook.io/pool": "workers", "kubernetes.io/hostname": node});
    shows(lab, NODE, node, "/metadata/labels", labels).await;
    assert_eq!(farm.kubevirt.created(), farm.machines);
}

#[tokio::test]
async fn a_node_gets_its_provider_id_and_a_machine_costs_few_writes() {
    let farm = Farm::start(json!({"replicas": 0})).await;
    farm.kubevirt.omit_provider_ids();
    farm.scale(1).await;
    let machine = farm.settled(1).await.remove(0);
    assert_eq!(farm.lab.object(NODE, &machine).await["spec"]["providerID"], format!("kubevirt://{machine}"));
    let writes = || farm.writes().into_iter().filter(|write| write.name == machine).collect::<Vec<_>>();
    farm.stands_still(1).await;
    let to_create = writes().len();
    assert!((3..=4).contains(&to_create), "{:?}", writes());

    farm.scale(0).await;
    farm.gone(&machine).await;
    farm.stands_still(1).await;
    assert!((4..=6).contains(&(writes().len() - to_create)), "{:?}", writes());
}

#[tokio::test]
async fn edited_or_deleted_views_are_written_again_and_cost_no_machine() {
    let farm = Farm::start(json!({"replicas": 2})).await;
    let (lab, [edited, deleted]) = (&farm.lab, &farm.machines[..]) else { unreachable!() };
    let damage =
        json!({"metadata": {"labels": {"herdbook.io/pool": "other"}, "annotations": {"herdbook.io/site": null}}});
    for kind in [MACHINE, NODE] {
        lab.patch(kind, edited, damage.clone()).await;
        shows(lab, kind, edited, "/metadata/labels/herdbook.io~1pool", json!("workers")).await;
        assert!(lab.object(kind, edited).await["metadata"]["annotations"]["herdbook.io/site"].is_string());
    }

    farm.annotate(MACHINE, deleted, "herdbook.io/keep", "forensics").await;
    shows(lab, MACHINE, deleted, "/status/kept", json!(true)).await;
    lab.delete(MACHINE, deleted).await;
    shows(lab, MACHINE, deleted, "/metadata/annotations/herdbook.io~1keep", json!("forensics")).await;
    has_event(lab, "HerdMachineRestored", "herdbook remove").await;
    assert_eq!((farm.kubevirt.created(), farm.kubevirt.deleted()), (farm.machines.clone(), vec![]));
}

#[tokio::test]
async fn objects_restored_in_any_order_with_no_journal_cost_no_machine() {
    let mut farm = Farm::start(json!({"replicas": 2})).await;
    shows(&farm.lab, LEASE, "herdbook", "/spec/leaseTransitions", json!(0)).await;
    eventually("the Lease notes the journal's head", async || {
        farm.lab.object(LEASE, "herdbook").await["metadata"]["annotations"]["herdbook.io/journal-head"].is_string()
    })
    .await;
    farm.herdbook.kill();
    std::fs::remove_dir_all(&farm.herdbook.journal).unwrap();
    farm.lab.patch(POOL, "workers", json!({"metadata": {"finalizers": null}})).await;
    farm.lab.delete(POOL, "workers").await;
    farm.lab.delete(MACHINE, &farm.machines[0]).await;

    farm.herdbook.restart().await;
    farm.stands_still(1).await;
    farm.lab.pool("workers", json!({"replicas": 2})).await;
    farm.settled(2).await;
    assert_eq!((farm.kubevirt.created(), farm.kubevirt.deleted()), (farm.machines.clone(), vec![]));
    farm.why_says(&farm.machines[0], &["Adopted"]).await;
    assert_eq!(condition(&farm.lab.object(POOL, "workers").await, "JournalGap")["status"], "True");
}

#[tokio::test]
async fn an_unusable_pool_says_why_and_stops_no_other() {
    let lab = Lab::new().await;
    let kubevirt = KubeVirt::start(&lab).await;
    let _herdbook = Herdbook::start_with(&lab, &["--trusted-namespace", "elsewhere"]).await;
    lab.pool("greedy", json!({"replicas": 1, "adopt": {"nodeSelector": {"a": "b"}}})).await;
    lab.pool("workers", json!({"replicas": 1})).await;
    lab.pool_says("greedy", "--trusted-namespace").await;
    assert_eq!(condition(&lab.object(POOL, "greedy").await, "Stalled")["reason"], "InvalidSpec");
    lab.pool_ready("workers", 1).await;
    assert_eq!(kubevirt.created().len(), 1);

    lab.pool("greedy", json!({"replicas": 1})).await;
    lab.pool_ready("greedy", 1).await;
}

#[tokio::test]
async fn a_node_is_adopted_once_its_other_owner_has_let_go() {
    let lab = Lab::new().await;
    let (kubevirt, herdbook) = (KubeVirt::start(&lab).await, Herdbook::start(&lab).await);
    let (old, mut spec) = (&lab.namespace.clone(), virtual_machine());
    spec["runStrategy"] = json!("Always");
    lab.apply(VM, old, json!({"spec": spec})).await;
    let farm = Farm { machines: kubevirt.joined(1).await, lab, kubevirt, herdbook };
    let claim = |value: Value| json!({"metadata": {"labels": {"batch": old}, "annotations": {"cluster.x-k8s.io/machine": value}}});
    farm.lab.patch(NODE, old, claim(json!("m"))).await;

    let spec = json!({"replicas": 2, "adopt": {"nodeSelector": {"batch": old}}});
    let manifest = json!({"apiVersion": "herdbook.io/v1alpha1", "kind": "HerdPool", "metadata": {"name": "workers"}, "spec": spec});
    let manifest = farm.herdbook.scratch.write("pool.yaml", manifest.to_string());
    let plan = farm.herdbook.read(&["plan", "-f", manifest.to_str().unwrap()]).await;
    assert!(plan.contains(&format!("Node {old} matches spec.adopt but still belongs to Cluster API")), "{plan}");

    farm.lab.pool("workers", spec).await;
    farm.lab.pool_says("workers", "Cluster API").await;
    assert_eq!(farm.kubevirt.created(), farm.machines);
    farm.lab.patch(NODE, old, claim(Value::Null)).await;
    farm.settled(2).await;
    assert_eq!(farm.kubevirt.created().len(), 2);
    farm.why_says(old, &["Adopted"]).await;
}
