//! Taking a Node out.

use super::*;

#[tokio::test]
async fn a_budget_holds_a_drain_and_is_named() {
    let farm = Farm::start(json!({"replicas": 1})).await;
    let (node, kubelets) = (&farm.machines[0], &farm.kubevirt.kubelets);
    kubelets.run_pod(node, "ledger").await;
    kubelets.budget("keep-one", "ledger", 0).await;
    farm.scale(0).await;
    farm.why_says(node, &["/ledger", "keep-one"]).await;
    shows(&farm.lab, NODE, node, "/metadata/annotations/herdbook.io~1leaving", json!("ScaleDown")).await;

    farm.lab.kubectl(&["uncordon", node]).await;
    shows(&farm.lab, NODE, node, "/spec/unschedulable", json!(true)).await;
    assert_eq!(farm.kubevirt.deleted(), [""; 0]);

    kubelets.budget("keep-one", "ledger", 1).await;
    farm.gone(node).await;
    assert_eq!(farm.lab.get(POD, "ledger").await, None);
}

#[tokio::test]
async fn only_pods_and_volumes_that_can_leave_are_awaited() {
    let farm = Farm::start(json!({"replicas": 1})).await;
    let (lab, node) = (&farm.lab, &farm.machines[0]);
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true});
    let claims = ["logs", "share"].map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    for (name, metadata, volumes) in [
        ("daemon", json!({"ownerReferences": [owner]}), json!(claims)),
        ("mirror", json!({"annotations": {"kubernetes.io/config.mirror": "x"}}), json!([])),
        ("finished", json!({}), json!([])),
        ("held", json!({"finalizers": ["example.com/backup"]}), json!([])),
    ] {
        let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "app"}], "volumes": volumes});
        lab.apply(POD, name, json!({"metadata": metadata, "spec": spec})).await;
    }
    lab.patch(POD, "finished/status", json!({"status": {"phase": "Succeeded"}})).await;
    let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
    let (disk, files) = (json!({"driver": "d", "volumeHandle": "logs"}), json!({"secretName": "s", "shareName": "s"}));
    for (claim, kind, source) in [("logs", "csi", disk), ("share", "azureFile", files)] {
        let (name, volume) =
            (format!("{}-{claim}", lab.namespace), json!({"capacity": size, "accessModes": modes, kind: source}));
        lab.apply(Kind::global("v1", "PersistentVolume"), &name, json!({"spec": volume})).await;
        let spec = json!({"resources": {"requests": size}, "accessModes": modes, "volumeName": name});
        lab.apply(Kind::namespaced("v1", "PersistentVolumeClaim"), claim, json!({"spec": spec})).await;
    }
    let attach = async |handles: &[&str]| {
        let volume = |handle| json!({"name": format!("kubernetes.io/csi/d^{handle}"), "devicePath": ""});
        let volumes: Vec<Value> = handles.iter().map(volume).collect();
        lab.patch(NODE, &format!("{node}/status"), json!({"status": {"volumesAttached": volumes}})).await;
    };
    attach(&["logs", "orders"]).await;

    farm.scale(0).await;
    farm.why_says(node, &["/held", "example.com/backup"]).await;
    lab.patch(POD, "held", json!({"metadata": {"finalizers": null}})).await;
    farm.why_says(node, &["d^orders"]).await;
    assert_eq!(farm.kubevirt.deleted(), [""; 0]);
    attach(&["logs"]).await;
    farm.gone(node).await;
    let evicted: Vec<Write> = farm.writes().into_iter().filter(|write| write.resource == "pods/eviction").collect();
    assert!(!evicted.is_empty() && evicted.iter().all(|write| write.name == "held"), "{evicted:?}");
}

#[tokio::test]
async fn drain_waits_until_kubelet_deletes_a_terminated_pod() {
    let farm = Farm::start(json!({"replicas": 1})).await;
    let (lab, node, kubelets) = (&farm.lab, &farm.machines[0], &farm.kubevirt.kubelets);
    kubelets.run_pod(node, "database").await;
    // The test takes the kubelet's two steps itself.
    kubelets.stop(node);
    farm.scale(0).await;
    farm.why_says(node, &["/database is terminating"]).await;

    lab.patch(POD, "database/status", json!({"status": {"phase": "Succeeded"}})).await;
    assert_holds_for(3, "the VM is not deleted", async || farm.kubevirt.deleted().is_empty()).await;
    lab.delete(POD, "database").await;
    farm.gone(node).await;
}

#[tokio::test]
async fn another_vms_node_of_the_same_name_is_left_alone() {
    let farm = Farm::start(json!({"replicas": 1})).await;
    let (node, kubelets) = (&farm.machines[0], &farm.kubevirt.kubelets);
    farm.lab.delete(NODE, node).await;
    kubelets.join(node, Some("kubevirt://somebody-else")).await;
    kubelets.run_pod(node, "theirs").await;
    farm.scale(0).await;
    farm.lab.pool_ready("workers", 0).await;
    farm.stands_still(1).await;
    let stranger = farm.lab.object(NODE, node).await;
    assert_eq!(
        (&stranger["spec"]["unschedulable"], &stranger["metadata"]["annotations"]),
        (&Value::Null, &Value::Null)
    );
    assert_eq!(farm.lab.object(POD, "theirs").await["metadata"]["deletionTimestamp"], Value::Null);
}

#[tokio::test]
async fn a_node_that_registers_after_the_delete_was_sent_is_not_left() {
    let farm = Farm::start(json!({"replicas": 0})).await;
    farm.kubevirt.hold_joins(true);
    farm.kubevirt.hold_deletes(true);
    farm.scale(1).await;
    let late = eventually("a VM is made", async || farm.kubevirt.created().pop()).await;
    eventually("it runs", async || farm.lab.get(VMI, &late).await).await;
    farm.scale(0).await;
    eventually("its delete is sent", async || farm.kubevirt.deleted_at(&late)).await;
    farm.kubevirt.kubelets.join(&late, Some(&format!("kubevirt://{late}"))).await;
    farm.kubevirt.hold_deletes(false);
    farm.gone(&late).await;
}
