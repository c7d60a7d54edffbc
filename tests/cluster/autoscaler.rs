//! Cluster Autoscaler's calls, made by grpcurl.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::*;

struct Caller {
    address: String,
    tls: Vec<String>,
}

impl Caller {
    fn plain() -> Caller {
        Caller { address: format!("127.0.0.1:{}", free_port()), tls: vec!["-plaintext".to_owned()] }
    }

    async fn try_call(&self, method: &str, request: Value) -> Result<Value, String> {
        let mut grpcurl = Command::new(tool("grpcurl"));
        grpcurl.env_clear().args(&self.tls).args(["-emit-defaults", "-import-path", "src/autoscaler"]);
        grpcurl.args(["-proto", "externalgrpc.proto", "-d", &request.to_string(), &self.address]);
        grpcurl.arg(format!("clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/{method}"));
        let output = grpcurl.output().await.unwrap();
        match output.status.success() {
            true => Ok(serde_json::from_slice(&output.stdout).unwrap()),
            false => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
        }
    }

    async fn call(&self, method: &str, request: Value) -> Value {
        self.try_call(method, request).await.unwrap()
    }

    async fn groups(&self) -> Vec<Value> {
        let groups = self.call("NodeGroups", json!({})).await;
        groups["nodeGroups"].as_array().unwrap().iter().map(|group| group["id"].clone()).collect()
    }
}

#[track_caller]
fn assert_refused(answer: Result<Value, String>, cause: &str) {
    assert!(answer.as_ref().is_err_and(|error| error.contains(cause)), "{answer:?}");
}

fn node(name: &str) -> Value {
    json!({"name": name, "providerID": format!("kubevirt://{name}")})
}

#[tokio::test]
async fn scales_up_from_zero_and_deletes_exactly_the_node_named() {
    let (lab, autoscaler) = (Lab::new().await, Caller::plain());
    let kubevirt = KubeVirt::start(&lab).await;
    let mut herdbook = Herdbook::start_with(&lab, &["--autoscaler-listen", &autoscaler.address]).await;
    let autoscaling = json!({"min": 0, "max": 3, "capacity": {"cpu": 4, "memory": "16Gi"}});
    lab.pool("workers", json!({"autoscaling": autoscaling, "node": {"labels": {"team": "search"}}})).await;
    lab.pool("fixed", json!({"replicas": 0})).await;
    let id = format!("{}/workers", lab.namespace);
    let target = async || autoscaler.call("NodeGroupTargetSize", json!({"id": id})).await["targetSize"].clone();

    autoscaler.call("Refresh", json!({})).await;
    eventually("the pool is a group", async || autoscaler.groups().await == [json!(id)]).await;
    let template = autoscaler.call("NodeGroupTemplateNodeInfo", json!({"id": id})).await;
    assert_eq!(template["nodeInfo"], template["nodeBytes"]);
    assert_eq!(template["nodeInfo"]["status"]["allocatable"]["cpu"]["string"], "4");
    assert_eq!(template["nodeInfo"]["metadata"]["labels"]["team"], "search");
    let too_many = autoscaler.try_call("NodeGroupIncreaseSize", json!({"id": id, "delta": 4})).await;
    assert_refused(too_many, "above autoscaling.max");
    autoscaler.call("NodeGroupIncreaseSize", json!({"id": id, "delta": 3})).await;
    assert_eq!(target().await, 3);
    let machines = kubevirt.joined(3).await;
    lab.pool_ready("workers", 3).await;

    let group_of =
        async |name| autoscaler.call("NodeGroupForNode", json!({"node": node(name)})).await["nodeGroup"].clone();
    assert_eq!(group_of(&machines[1]).await["maxSize"], 3);
    assert_eq!(group_of("stranger").await["id"], "");
    for (labels, expected) in [
        (json!({"kubernetes.io/os": "linux"}), ""),
        (json!({"herdbook.io/pool": "workers"}), ""),
        (json!({"herdbook.io/pool": "workers", "team": "search"}), &id),
    ] {
        let request = json!({"node": {"name": machines[1], "labels": labels}});
        assert_eq!(autoscaler.call("NodeGroupForNode", request).await["nodeGroup"]["id"], expected, "{labels}");
    }
    let unborn = json!({"providerID": format!("herdbook://{id}/missing.1.0")});
    for node in [json!({"name": machines[1]}), unborn] {
        assert_eq!(autoscaler.call("NodeGroupForNode", json!({"node": node})).await["nodeGroup"]["id"], id);
    }
    let instances = autoscaler.call("NodeGroupNodes", json!({"id": id})).await;
    let running = json!({"instanceState": "instanceRunning", "errorInfo": null});
    let wanted = json!({"id": format!("kubevirt://{}", machines[1]), "status": running});
    assert!(instances["instances"].as_array().unwrap().contains(&wanted), "{instances}");

    let delete =
        async |name| autoscaler.try_call("NodeGroupDeleteNodes", json!({"id": id, "nodes": [node(name)]})).await;
    lab.patch(NODE, &machines[0], json!({"metadata": {"annotations": {"herdbook.io/keep": "true"}}})).await;
    eventually("the keep is heard", async || herdbook.read(&["timeline", &machines[0]]).await.contains("keep")).await;
    assert_refused(delete(&machines[0]).await, "herdbook.io/keep");
    let (first, second) = tokio::join!(delete(&machines[1]), delete(&machines[1]));
    assert_eq!((first.is_ok(), second.is_ok(), target().await), (true, true, json!(2)));

    herdbook.kill();
    herdbook.restart().await;
    lab.pool_ready("workers", 2).await;
    wait_until("the annotation is removed", async || {
        lab.object(POOL, "workers").await["metadata"]["annotations"]["herdbook.io/remove-machines"].is_null()
    })
    .await;
    eventually("a late repeat is taken", async || delete(&machines[1]).await).await;
    assert_eq!(
        (target().await, kubevirt.deleted(), kubevirt.created().len()),
        (json!(2), vec![machines[1].clone()], 3)
    );
    assert!(herdbook.read(&["why", &machines[1]]).await.contains("cluster-autoscaler"));

    lab.patch(POOL, "workers", json!({"spec": {"paused": true}})).await;
    assert_refused(delete(&machines[2]).await, "paused");
}

#[tokio::test]
async fn template_has_architecture_and_storage_of_the_last_node_after_a_restart() {
    let (lab, autoscaler) = (Lab::new().await, Caller::plain());
    let kubevirt = KubeVirt::start(&lab).await;
    let mut herdbook = Herdbook::start_with(&lab, &["--autoscaler-listen", &autoscaler.address]).await;
    let wait_for_template = async |expected: Value| {
        wait_until(&format!("the template has {expected}"), async || {
            let request = json!({"id": format!("{}/workers", lab.namespace)});
            let node = autoscaler.try_call("NodeGroupTemplateNodeInfo", request).await?["nodeInfo"].take();
            let (labels, allocatable) = (&node["metadata"]["labels"], &node["status"]["allocatable"]);
            let actual = json!([labels["kubernetes.io/arch"], allocatable["ephemeral-storage"]["string"]]);
            if actual == expected { Ok(()) } else { Err(actual.to_string()) }
        })
        .await;
    };
    let patch_spec = async |spec: Value| lab.patch(POOL, "workers", json!({"spec": spec})).await;
    lab.pool("workers", json!({"autoscaling": {"max": 3, "capacity": {"cpu": 4}}})).await;
    wait_for_template(json!(["amd64", null])).await;

    patch_spec(json!({"replicas": 1})).await;
    let machine = kubevirt.joined(1).await.remove(0);
    lab.pool_ready("workers", 1).await;
    let (labels, allocatable) = (json!({"kubernetes.io/arch": "arm64"}), json!({"ephemeral-storage": "40Gi"}));
    let patch = json!({"metadata": {"labels": labels}, "status": {"allocatable": allocatable}});
    lab.patch(NODE, &format!("{machine}/status"), patch).await;
    // The status is recomputed with the pool's next change.
    patch_spec(json!({"autoscaling": {"max": 4}})).await;
    wait_for_template(json!(["arm64", "40Gi"])).await;

    patch_spec(json!({"replicas": 0})).await;
    lab.pool_ready("workers", 0).await;
    herdbook.restart().await;
    wait_for_template(json!(["arm64", "40Gi"])).await;

    let (labels, capacity) = (json!({"kubernetes.io/arch": "s390x"}), json!({"ephemeral-storage": "9Gi"}));
    patch_spec(json!({"node": {"labels": labels}, "autoscaling": {"capacity": capacity}})).await;
    wait_for_template(json!(["s390x", "9Gi"])).await;
}

#[tokio::test]
async fn each_certificate_sees_its_own_cluster_only() {
    let (lab, scratch) = (Lab::new().await, Scratch::default());
    let address = format!("127.0.0.1:{}", free_port());
    let authority = Authority::new(&scratch);
    authority.issue_with_byte_order_marks("tls");
    let caller = |name: &str| {
        let (certificate, key) = authority.issue(name);
        let tls = ["-cacert", &authority.certificate, "-cert", &certificate, "-key", &key];
        Caller { address: address.clone(), tls: tls.map(str::to_owned).to_vec() }
    };
    let guest_binding = format!("guest={}/guest", lab.namespace);
    let flags = ["--autoscaler-listen", &address, "--autoscaler-tls", scratch.path().to_str().unwrap()];
    let bindings = ["--autoscaler-client", "home=local", "--autoscaler-client", &guest_binding];
    let _herdbook = Herdbook::start_with(&lab, &[flags, bindings].concat()).await;
    let account = lab.service_account("guest").await;
    lab.grant_everywhere(&account, json!([{"apiGroups": [""], "resources": ["*"], "verbs": ["*"]}])).await;
    lab.secret("guest", json!({"value": account.kubeconfig()})).await;
    let autoscaling = json!({"min": 0, "max": 3});
    lab.pool("here", json!({"autoscaling": autoscaling})).await;
    lab.pool("there", json!({"autoscaling": autoscaling, "cluster": {"kubeconfigSecret": {"name": "guest"}}})).await;

    let id = |pool| json!(format!("{}/{pool}", lab.namespace));
    let (home, guest) = (caller("home"), caller("guest"));
    eventually("each sees its pool", async || {
        (home.groups().await, guest.groups().await) == (vec![id("here")], vec![id("there")])
    })
    .await;
    let across = guest.try_call("NodeGroupIncreaseSize", json!({"id": id("here"), "delta": 1})).await;
    assert_refused(across, "NotFound");
    assert_refused(caller("unbound").try_call("NodeGroups", json!({})).await, "PermissionDenied");
    let anonymous = Caller {
        address,
        tls: ["-connect-timeout", "2", "-cacert", &authority.certificate].map(str::to_owned).to_vec(),
    };
    assert!(anonymous.try_call("NodeGroups", json!({})).await.is_err());
}
