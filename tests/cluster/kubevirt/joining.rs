//! User data and bootstrap tokens, through the binary.

use serde_json::{Value, json};

use super::user_data_of;
use crate::support::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/kubevirt-kubeadm.yaml");

fn token_in(user_data: &str) -> String {
    user_data.split("token: \"").nth(1).unwrap().split('"').next().unwrap().to_owned()
}

async fn token_exists(cluster: &Lab, token: &str) -> bool {
    let system = Lab { namespace: "kube-system".to_owned(), ..cluster.clone() };
    system.get(SECRET, &format!("bootstrap-token-{}", &token[..6])).await.is_some()
}

#[tokio::test]
async fn the_kubeadm_example_joins_another_cluster_with_tokens_that_it_accepts() {
    let (lab, guest) = (Lab::new().await, Lab::on(ControlPlane::other().await).await);
    let kubevirt = KubeVirt::start_with(&lab, Kubelets::start(&guest), Fidelity::Full).await;
    kubevirt.hold_joins(true);
    let herdbook = Herdbook::start(&lab).await;
    lab.secret("guest", json!({"value": guest.plane.admin.kubeconfig()})).await;
    lab.kubectl(&["apply", "-f", EXAMPLE]).await;
    eventually("the VMs are made", async || kubevirt.vms().len() == 3).await;

    let mut tokens = Vec::new();
    for vm in kubevirt.vms() {
        let template = lab.object(VM, &vm).await["spec"]["template"].take();
        let spread_labels = &template["spec"]["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"];
        assert_eq!(*spread_labels, template["metadata"]["labels"]);
        let user_data = user_data_of(&lab, &vm).await;
        for filled in [&format!("hostname: {vm}\n"), &format!("\"kubevirt://{vm}\""), "\"example.com/tier=general\""] {
            assert!(user_data.contains(filled), "{filled} is not in {user_data}");
        }
        let token = token_in(&user_data);
        let kubelet =
            Lab { client: Account { token: token.clone(), ..guest.plane.admin.clone() }.client(), ..guest.clone() };
        let who = guest.path(Kind::global("authentication.k8s.io/v1", "SelfSubjectReview"));
        let review = eventually("the token is accepted", async || {
            kubelet.send(http::Method::POST, &who, "json", &json!({})).await
        })
        .await;
        let groups = review["status"]["userInfo"]["groups"].to_string();
        assert!(groups.contains("system:bootstrappers:kubeadm:default-node-token"), "{groups}");
        assert!(!tokens.contains(&token));
        tokens.push(token);
    }

    kubevirt.hold_joins(false);
    lab.pool_ready("workers", 3).await;
    for token in &tokens {
        eventually("the token is deleted", async || !token_exists(&guest, token).await).await;
    }
    herdbook.assert_never_wrote(tokens.iter().map(|token| &token[7..]).chain(["kubeadm.k8s.io"]));
}

#[tokio::test]
async fn a_token_is_deleted_when_its_machine_goes_or_joins_while_herdbook_is_down() {
    let lab = Lab::new().await;
    let kubevirt = KubeVirt::start(&lab).await;
    kubevirt.hold_joins(true);
    let mut herdbook = Herdbook::start(&lab).await;
    lab.secret("join", json!({"userdata": "token: \"@HERDBOOK_TOKEN@\""})).await;
    let spec = |replicas: u32| json!({"replicas": replicas, "bootstrap": {"userDataSecret": {"name": "join"}, "kubeadmToken": true}});
    lab.pool("workers", spec(2)).await;
    eventually("both creates are over", async || {
        lab.list(SECRET).await.iter().filter(|secret| secret["metadata"]["ownerReferences"].is_array()).count() == 2
    })
    .await;
    let mut tokens = std::collections::HashMap::new();
    for vm in kubevirt.vms() {
        tokens.insert(vm.clone(), token_in(&user_data_of(&lab, &vm).await));
    }

    lab.pool("workers", spec(1)).await;
    let gone = eventually("one VM is deleted", async || kubevirt.deleted().pop()).await;
    let gone_token = tokens.remove(&gone).unwrap();
    eventually("its token is deleted", async || !token_exists(&lab, &gone_token).await).await;
    assert_eq!(lab.get(SECRET, &format!("{gone}-userdata")).await, None);

    // So far it had no right to list tokens, and needed none.
    herdbook.kill();
    lab.in_namespace("kube-system").await.grant(&herdbook.account, chart_rules(&["tokens"])).await;
    let token = tokens.into_values().next().unwrap();
    assert!(token_exists(&lab, &token).await);
    kubevirt.hold_joins(false);
    kubevirt.joined(1).await;
    herdbook.restart().await;
    eventually("the other token is deleted", async || !token_exists(&lab, &token).await).await;
}

#[tokio::test]
async fn a_missing_secret_is_named_and_heals_and_its_edits_roll_nothing() {
    let lab = Lab::new().await;
    let kubevirt = KubeVirt::start(&lab).await;
    let _herdbook = Herdbook::start(&lab).await;
    let spec = |replicas: u32| -> Value {
        let taints = json!([{"key": "a", "value": "b", "effect": "NoSchedule"}, {"key": "c", "effect": "NoExecute"}]);
        json!({"replicas": replicas, "node": {"taints": taints}, "bootstrap": {"userDataSecret": {"name": "join"}}})
    };
    lab.pool("workers", spec(1)).await;
    lab.pool_says("workers", "/join does not exist").await;
    lab.secret("join", json!({"userdata": "first @HERDBOOK_TAINTS@"})).await;
    lab.pool_ready("workers", 1).await;
    let first = kubevirt.joined(1).await.remove(0);
    let owner = lab.object(SECRET, &format!("{first}-userdata")).await["metadata"]["ownerReferences"][0].take();
    assert_eq!(owner["uid"], lab.object(VM, &first).await["metadata"]["uid"]);

    lab.secret("join", json!({"userdata": "second"})).await;
    throughout(2, "nothing is rolled", async || kubevirt.created().len() == 1).await;
    lab.pool("workers", spec(2)).await;
    let vms = kubevirt.joined(2).await;
    assert_eq!(user_data_of(&lab, &vms[0]).await, "first a=b:NoSchedule,c:NoExecute");
    assert_eq!(user_data_of(&lab, &vms[1]).await, "second");

    lab.delete(SECRET, "join").await;
    lab.pool("workers", spec(0)).await;
    kubevirt.joined(0).await;
    assert_eq!(lab.list(SECRET).await, Vec::<Value>::new());
}
