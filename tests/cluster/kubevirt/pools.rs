//! Pools of KubeVirt machines, through the binary.

use serde_json::{Value, json};

use super::{tenant, with_disk};
use crate::support::*;

#[tokio::test]
async fn each_machine_has_its_zone_and_its_own_disk() {
    let lab = Lab::new().await;
    let kubevirt = KubeVirt::start(&lab).await;
    let _herdbook = Herdbook::start(&lab).await;
    let provider = json!({"kubevirt": {"virtualMachine": with_disk()}});
    lab.pool("workers", json!({"replicas": 2, "zones": ["a", "b"], "provider": provider})).await;

    let mut zones = Vec::new();
    for name in kubevirt.joined(2).await {
        let spec = lab.object(VM, &name).await["spec"].take();
        assert_eq!(spec["dataVolumeTemplates"][0]["metadata"]["name"], format!("{name}-root"));
        assert_eq!(spec["template"]["spec"]["volumes"][0]["dataVolume"]["name"], format!("{name}-root"));
        zones.push(spec["template"]["spec"]["nodeSelector"]["topology.kubernetes.io/zone"].clone());
    }
    zones.sort_by_key(Value::to_string);
    assert_eq!(zones, ["a", "b"]);
}

#[tokio::test]
async fn restart_first_powers_a_stopped_vm_on() {
    let lab = Lab::new().await;
    let kubevirt = KubeVirt::start(&lab).await;
    let _herdbook = Herdbook::start(&lab).await;
    lab.pool("workers", json!({"replicas": 1, "health": {"remedy": "RestartFirst", "stoppedTimeout": "1s"}})).await;
    lab.pool_ready("workers", 1).await;
    let vms = kubevirt.joined(1).await;

    kubevirt.power_off(&vms[0]).await;
    assert_eq!(kubevirt.joined(1).await, vms);
    assert_eq!(lab.object(VM, &vms[0]).await["spec"]["runStrategy"], "Always");
    lab.pool_ready("workers", 1).await;
    assert_eq!(kubevirt.created(), vms);
}

#[tokio::test]
async fn a_vm_that_must_leave_its_host_is_drained_and_replaced() {
    let lab = Lab::new().await;
    let kubevirt = KubeVirt::start(&lab).await;
    let _herdbook = Herdbook::start(&lab).await;
    let mut spec = virtual_machine();
    spec["template"]["spec"]["evictionStrategy"] = json!("External");
    lab.pool("workers", json!({"replicas": 1, "provider": {"kubevirt": {"virtualMachine": spec}}})).await;
    lab.pool_ready("workers", 1).await;
    let vm = kubevirt.joined(1).await.remove(0);
    kubevirt.kubelets.run_pod(&vm, "web").await;
    kubevirt.kubelets.budget("web", "web", 0).await;

    kubevirt.ask_to_leave_host(&vm).await;
    lab.pool_says("workers", "/web").await;
    assert_eq!(lab.object(NODE, &vm).await["metadata"]["annotations"]["herdbook.io/leaving"], "Evicted");
    assert_eq!(kubevirt.deleted().len(), 0);

    kubevirt.kubelets.budget("web", "web", 1).await;
    eventually("it is replaced", async || kubevirt.created().len() == 2).await;
    assert_eq!((lab.get(POD, "web").await, kubevirt.deleted(), kubevirt.peak()), (None, vec![vm], 1));
}

#[tokio::test]
async fn a_kubeconfig_may_be_rotated_but_one_for_another_cluster_costs_no_machine() {
    let (lab, infra) = (Lab::new().await, Lab::on(ControlPlane::other().await).await);
    let kubevirt = KubeVirt::start_with(&infra, Kubelets::start(&lab), Fidelity::Full).await;
    let mut herdbook = Herdbook::start(&lab).await;
    let section = json!({"virtualMachine": virtual_machine(), "namespace": infra.namespace, "kubeconfigSecret": {"name": "infra"}});
    let spec = |replicas: u32| json!({"replicas": replicas, "provider": {"kubevirt": section}});
    lab.pool("workers", spec(1)).await;
    lab.pool_says("workers", "/infra does not exist").await;
    lab.secret("infra", json!({"value": infra.plane.admin.kubeconfig()})).await;
    lab.pool_ready("workers", 1).await;
    let vm = kubevirt.joined(1).await.remove(0);

    let elsewhere = lab.in_namespace(&infra.namespace).await;
    lab.secret("infra", json!({"value": lab.plane.admin.kubeconfig()})).await;
    lab.pool_says("workers", "it now reaches the cluster").await;
    // Even with no journal, and no kubelet to vouch for the VM.
    herdbook.kill();
    herdbook.journal = herdbook.scratch.path().join("new-journal");
    kubevirt.kubelets.silence(&vm).await;
    herdbook.restart().await;
    throughout(2, "nothing is done", async || {
        lab.get(NODE, &vm).await.is_some() && elsewhere.list(VM).await.is_empty()
    })
    .await;

    kubevirt.kubelets.join(&vm, None).await;
    lab.secret("infra", json!({"value": tenant(&infra).await.kubeconfig()})).await;
    lab.pool("workers", spec(2)).await;
    lab.pool_ready("workers", 2).await;
    assert_eq!((kubevirt.created().len(), kubevirt.deleted().len()), (2, 0));
}

#[tokio::test]
async fn blocked_first_start_is_reported_as_starting_with_its_cause() {
    let lab = Lab::new().await;
    let kubevirt = KubeVirt::start(&lab).await;
    kubevirt.fail_first_starts("not authorized to clone images/node");
    let herdbook = Herdbook::start(&lab).await;
    lab.pool("workers", json!({"replicas": 1})).await;
    let machine = wait_until("the VM is created", async || kubevirt.vms().pop()).await;

    let explanation = wait_until("why names the cause", async || {
        let text = herdbook.read(&["why", &machine]).await;
        if text.contains("FailedCreate: not authorized to clone images/node") { Ok(text) } else { Err(text) }
    })
    .await;
    assert!(!explanation.contains("powered off"), "{explanation}");
}
