//! A template must not give every VM the same MAC address, firmware UUID or serial.

use serde_json::{Value, json};

use crate::support::*;

const CRD: Kind = Kind::global("apiextensions.k8s.io/v1", "CustomResourceDefinition");

fn build_pool(replicas: u32, domain: &Value) -> Value {
    let mut template = virtual_machine();
    json_patch::merge(&mut template["template"]["spec"]["domain"], domain);
    json!({"spec": {"replicas": replicas, "provider": {"kubevirt": {"virtualMachine": template}}}})
}

fn build_domain(mac_address: &str) -> Value {
    json!({"devices": {"interfaces": [{"name": "a", "bridge": {}}, {"name": "b", "macAddress": mac_address}]}})
}

#[tokio::test]
async fn new_template_with_a_fixed_identity_is_refused() {
    let lab = Lab::new().await;
    lab.plane.install_herdbook_crds().await;
    for (field, domain) in [
        ("macAddress", build_domain("02:00:00:00:00:01")),
        ("uuid", json!({"firmware": {"uuid": "5d307ca9-b3ef-428c-8861-06e72d69f223"}})),
        ("serial", json!({"firmware": {"serial": "1"}})),
    ] {
        let error = lab.try_apply(POOL, "workers", build_pool(3, &domain)).await.unwrap_err().to_string();
        assert!(error.contains(&format!("{field} would be the same in every VM")), "{error}");
    }
    let pool = build_pool(3, &build_domain(""));
    assert_eq!(lab.apply(POOL, "workers", pool.clone()).await["spec"]["provider"], pool["spec"]["provider"]);
}

#[tokio::test]
async fn stored_template_with_a_fixed_identity_keeps_running_with_a_warning() {
    // It changes the CRD, so it needs a control plane of its own.
    let lab = Lab::on(ControlPlane::start().await).await;
    let _kubevirt = KubeVirt::start(&lab).await;
    let _herdbook = Herdbook::start(&lab).await;
    let set_crd_spec = async |spec: &Value| lab.patch(CRD, "herdpools.herdbook.io", json!({"spec": spec})).await;
    let current = lab.object(CRD, "herdpools.herdbook.io").await["spec"].take();
    let mut previous = current.clone();
    let provider = "/versions/0/schema/openAPIV3Schema/properties/spec/properties/provider";
    previous.pointer_mut(provider).unwrap()["properties"]["kubevirt"]["properties"]["virtualMachine"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    set_crd_spec(&previous).await;
    let stored = build_domain("02:00:00:00:00:01");
    wait_until("the pool is stored", async || lab.try_apply(POOL, "workers", build_pool(0, &stored)).await).await;
    set_crd_spec(&current).await;
    let probe = format!("{}?dryRun=All", lab.path(POOL));
    let mut new_pool = build_pool(0, &stored);
    json_patch::merge(
        &mut new_pool,
        &json!({"apiVersion": POOL.api_version, "kind": POOL.kind, "metadata": {"name": "a"}}),
    );
    wait_until("the rule applies", async || lab.send(http::Method::POST, &probe, "json", &new_pool).await.is_err())
        .await;

    lab.apply(POOL, "workers", build_pool(1, &stored)).await;
    let warning = condition(&lab.pool_ready("workers", 1).await, "SharedIdentity");
    assert!(warning["message"].as_str().unwrap().contains("macAddress"), "{warning}");
    lab.try_apply(POOL, "workers", build_pool(1, &build_domain("02:00:00:00:00:02"))).await.unwrap_err();

    lab.apply(POOL, "workers", build_pool(1, &json!({}))).await;
    wait_until("the warning is cleared", async || {
        condition(&lab.object(POOL, "workers").await, "SharedIdentity").is_null()
    })
    .await;
}
