//! `herdbook run` on a real API server and the fake Azure.

use serde_json::{Value, json};

use super::{allow_instance_adoption, assert_says, member_of_flex, standalone, with};
use crate::support::azure::{Api, Azure, CLIENT_SECRET, COMPUTE, provider};
use crate::support::*;

/// Pools, sets and VMs are named after the namespace, since the Nodes of all tests share one cluster.
struct Stage {
    lab: Lab,
    name: String,
    azure: Azure,
    kubelets: Kubelets,
    herdbook: Herdbook,
}

impl Stage {
    async fn new() -> Stage {
        let lab = Lab::new().await;
        let mut azure = Azure::start(&lab).await;
        let kubelets = azure.run_kubelets(&lab);
        lab.plane.install_herdbook_crds().await;
        let mut herdbook = Herdbook::prepare(&lab).await;
        herdbook.flags = azure.flags();
        herdbook.restart().await;
        Stage { name: lab.namespace.clone(), lab, azure, kubelets, herdbook }
    }

    async fn pool(&self, spec: Value, section: Value) {
        self.lab.pool(&self.name, with(spec, json!({"provider": provider(section)}))).await;
    }

    async fn ready(&self, machines: usize) {
        self.lab.pool_ready(&self.name, machines).await;
    }

    fn nodes(&self) -> Vec<String> {
        self.azure.world().vms.values().map(|vm| vm.hostname()).collect()
    }

    async fn removed_as(&self, reason: &str) -> Value {
        eventually(&format!("a machine is removed as {reason}"), async || {
            let why = self.herdbook.read_json(&["why"]).await;
            let mut machines = why["machines"].as_array().unwrap().iter();
            machines.find(|machine| machine["removed"]["reason"] == reason).cloned().ok_or(why.clone())
        })
        .await
    }
}

#[tokio::test]
async fn a_uniform_set_is_repaired_and_shrunk_and_never_has_more_than_asked() {
    let mut stage = Stage::new().await;
    stage.azure.world().add_set(&stage.name, "Uniform", 0, json!({}));
    let (spec, section) = (json!({"health": {"unhealthyTimeout": "1s"}}), json!({"scaleSet": stage.name}));
    stage.pool(with(spec.clone(), json!({"replicas": 5})), section.clone()).await;
    stage.ready(5).await;
    let nodes = stage.nodes();
    assert_says(stage.herdbook.read(&["why", &nodes[0]]).await, "vmss");
    assert_says(stage.herdbook.read(&["timeline", &nodes[0]]).await, "turned off the set's overprovision");

    stage.azure.world().vm(&nodes[1]).power = Some("stopped");
    assert_eq!(stage.removed_as("Stopped").await["node"], nodes[1]);
    eventually("it is replaced", async || stage.azure.world().made == 6).await;
    stage.ready(5).await;

    stage.herdbook.kill();
    std::fs::remove_dir_all(&stage.herdbook.journal).unwrap();
    stage.herdbook.restart().await;
    stage.lab.patch(NODE, &nodes[2], json!({"metadata": {"annotations": {"herdbook.io/keep": "true"}}})).await;
    stage.pool(with(spec, json!({"replicas": 1})), section).await;
    stage.ready(1).await;
    eventually("the kept machine alone is left", async || stage.nodes() == [nodes[2].clone()]).await;
    let mut world = stage.azure.world();
    assert_eq!((world.peak, world.made, world.parts.len(), world.set(&stage.name).capacity()), (5, 6, 2, 1));
}

#[tokio::test]
async fn one_pool_adopts_three_kinds_and_a_wrong_vm_type_is_a_condition() {
    let stage = Stage::new().await;
    let name = &stage.name;
    stage.azure.world().add_set(name, "Uniform", 1, json!({}));
    stage.azure.world().add_vm(&format!("{name}-plain"), json!({}));
    stage.azure.world().add_vm(&format!("{name}-member"), member_of_flex());
    for node in stage.nodes() {
        let label = json!({"metadata": {"labels": {"old": name}}});
        eventually("its Node is there", async || stage.lab.try_patch(NODE, &node, label.clone()).await).await;
    }
    let spec = |replicas| json!({"replicas": replicas, "adopt": {"nodeSelector": {"old": name}}});
    stage.pool(spec(4), allow_instance_adoption(standalone(), &[name])).await;
    stage.ready(4).await;
    assert_eq!(stage.azure.world().made, 4);
    assert_says(stage.herdbook.read(&["why", &format!("{name}-member")]).await, "vmssflex");

    stage.pool(spec(0), with(standalone(), json!({"vmType": "standard"}))).await;
    stage.lab.pool_says(name, "vmType is vm, but").await;
    throughout(2, "nothing is deleted", async || stage.nodes().len() == 4).await;
    stage.pool(spec(0), standalone()).await;
    stage.ready(0).await;
    let disks = [format!("{name}-member-3"), format!("{name}-plain-2")].map(|disk| format!("{COMPUTE}/disks/{disk}"));
    eventually("only the adopted VMs' disks are left", async || stage.azure.world().parts.iter().eq(&disks)).await;
    for command in ["timeline", "why"] {
        let arguments = [command, &format!("{name}-plain")];
        wait_until("the record names the retained disk", async || {
            stage.herdbook.read(&arguments).await.contains(&disks[1])
        })
        .await;
    }
    assert_eq!(stage.azure.world().made, 4);
}

#[tokio::test]
async fn a_pool_names_each_fault_and_heals() {
    let stage = Stage::new().await;
    stage.azure.gateway().client_secret = "rotated~secret".into();
    stage.azure.world().allocation_error = Some("AllocationFailed");
    stage.pool(json!({"replicas": 1}), json!({})).await;
    stage.lab.pool_says(&stage.name, "Invalid client secret").await;
    stage.lab.secret("azure", json!({"clientSecret": "rotated~secret"})).await;
    stage.lab.pool_says(&stage.name, "virtualMachine is needed").await;

    stage.pool(json!({"replicas": 1}), standalone()).await;
    eventually("the failed VM is deleted", async || !stage.azure.calls("DELETE", Api::Vm).is_empty()).await;
    stage.azure.world().allocation_error = None;
    let spot = json!({"virtualMachine": {"properties": {"priority": "Spot"}}});
    stage.pool(json!({"replicas": 1}), with(standalone(), spot)).await;
    let is_spot = || stage.azure.world().vms.values().map(|vm| vm.body["properties"]["priority"] == "Spot").eq([true]);
    eventually("a Spot VM has its place", async || is_spot()).await;
    stage.ready(1).await;

    let node = stage.nodes().remove(0);
    stage.azure.world().vm(&node).power = Some("deallocated");
    assert_eq!(stage.removed_as("Evicted").await["node"], node);
    let record = stage.herdbook.read(&["timeline"]).await + &stage.herdbook.log();
    assert_says(&record, "AllocationFailed");
    let tokens = stage.azure.gateway().tokens.clone();
    assert!(
        ![CLIENT_SECRET, "rotated~secret"]
            .into_iter()
            .chain(tokens.iter().map(String::as_str))
            .any(|secret| record.contains(secret))
    );
}

#[tokio::test]
async fn no_node_is_deleted_while_azure_denies_a_vm_whose_kubelet_reports() {
    let stage = Stage::new().await;
    stage.pool(json!({"replicas": 3}), standalone()).await;
    stage.ready(3).await;
    let nodes = stage.nodes();
    let look_ups = stage.azure.calls("GET", Api::Vm).len();
    stage.azure.world().vms.values_mut().for_each(|vm| vm.hidden = true);
    eventually("each is looked up", async || stage.azure.calls("GET", Api::Vm).len() >= look_ups + 3).await;
    throughout(2, "each Node stays", async || {
        futures::future::join_all(nodes.iter().map(|node| stage.lab.get(NODE, node))).await.iter().all(Option::is_some)
    })
    .await;
    assert!(nodes.iter().all(|node| stage.kubelets.is_running(node)));

    stage.azure.world().vms.values_mut().for_each(|vm| vm.hidden = false);
    eventually("it has three VMs", async || stage.nodes().len() == 3).await;
    stage.ready(3).await;
}

#[tokio::test]
async fn each_identity_is_used_only_when_it_is_named() {
    let mut stage = Stage::new().await;
    let token = stage.herdbook.scratch.write("federated", "federated-token");
    // The last two make azure_identity ask the fake, and not the metadata service.
    let environment = [
        ("AZURE_TENANT_ID", "tenant".to_owned()),
        ("AZURE_CLIENT_ID", "client".to_owned()),
        ("AZURE_FEDERATED_TOKEN_FILE", token.display().to_string()),
        ("IDENTITY_ENDPOINT", format!("{}/identity", stage.azure.url)),
        ("IDENTITY_HEADER", "header".to_owned()),
    ];
    stage.herdbook.environment = environment.map(|(name, value)| (name.to_owned(), value)).into();
    stage.herdbook.restart().await;
    for (replicas, identity) in [(1, "Workload"), (2, "Managed")] {
        let mut section = with(standalone(), json!({"identity": identity}));
        section["credentialsSecret"] = Value::Null;
        stage.pool(json!({"replicas": replicas}), section).await;
        stage.ready(replicas).await;
    }
    let logins: Vec<Value> =
        ["POST", "GET"].iter().flat_map(|method| stage.azure.calls(method, Api::Login)).map(|call| call.body).collect();
    assert_eq!((logins, stage.azure.world().made), (vec![json!("workload"), json!("managed")], 2));
}

#[tokio::test]
async fn the_api_server_takes_the_examples_and_needs_only_three_fields() {
    let lab = Lab::new().await;
    let least = |more: Value| json!({"spec": {"provider": with(provider(json!({"credentialsSecret": null})), json!({"azure": more}))}});
    lab.plane.install_herdbook_crds().await;
    for example in ["azure-vms", "azure-uniform"] {
        let file = format!("{}/examples/pools/{example}.yaml", env!("CARGO_MANIFEST_DIR"));
        lab.kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", &file]).await;
    }
    lab.try_apply(POOL, "a", least(json!({}))).await.unwrap();
    for (wrong, field) in [(json!({"location": null}), "location"), (json!({"vmType": "flex"}), "vmType")] {
        assert_says(lab.try_apply(POOL, "b", least(wrong)).await.unwrap_err().to_string(), field);
    }
}
