//! Pools through the binary, on a real API server.

use std::collections::BTreeSet;

use super::*;

/// herdbook with one pool. That is named after the namespace, so that its Nodes' names are the test's own.
struct Site {
    lab: Lab,
    vcenter: Vcenter,
    kubelets: Kubelets,
    herdbook: Herdbook,
    pool: String,
    joined: BTreeSet<String>,
}

impl Site {
    async fn start() -> Site {
        let lab = Lab::new().await;
        let (vcenter, herdbook) = tokio::join!(Vcenter::start(&lab), Herdbook::start(&lab));
        let (kubelets, pool) = (Kubelets::start(&lab), lab.namespace.clone());
        Site { lab, vcenter, kubelets, herdbook, pool, joined: BTreeSet::new() }
    }

    async fn apply(&self, mut spec: Value, section: Value) {
        spec["provider"] = self.vcenter.provider(section);
        self.lab.pool(&self.pool, spec).await;
    }

    /// Waits for one more VM to run, and starts its kubelet.
    async fn join_next(&mut self) -> String {
        let is_next = |(name, vm): &(String, Value)| vm["power"] == "poweredOn" && !self.joined.contains(name);
        let (name, _) =
            eventually("another VM runs", async || self.vcenter.vms().await.into_iter().find(is_next)).await;
        self.kubelets.join(&name, Some(&self.vcenter.provider_id(&name).await)).await;
        self.joined.insert(name.clone());
        name
    }

    async fn ready(&self, machines: usize) {
        self.lab.pool_ready(&self.pool, machines).await;
    }

    async fn why(&self, machine: &str) -> Value {
        self.herdbook.read_json(&["why", machine]).await["machines"][0].take()
    }

    async fn until_node_is_gone(&self, node: &str) {
        eventually("the Node is deleted", async || self.lab.get(NODE, node).await.is_none()).await;
    }
}

#[tokio::test]
async fn a_power_off_and_a_delete_from_disk_are_replaced_and_explained() {
    let mut site = Site::start().await;
    site.apply(json!({"replicas": 1, "health": {"unhealthyTimeout": "3s"}}), json!({})).await;
    let first = site.join_next().await;
    site.ready(1).await;

    // The Node goes on saying Ready, so only the watch can have told.
    let stopped = jiff::Timestamp::now();
    site.kubelets.stop(&first);
    site.vcenter.admin("power-off", &first).await;
    let second = site.join_next().await;
    site.until_node_is_gone(&first).await;
    let removed = site.why(&first).await["removed"].take();
    assert_eq!(removed["reason"], "Stopped");
    let decided: jiff::Timestamp = removed["time"].as_str().unwrap().parse().unwrap();
    assert!(decided.duration_since(stopped).as_secs_f64() > 2.0, "{removed}");
    let story = site.herdbook.read(&["why", &first]).await;
    assert!(story.contains("admin"), "{story}");

    site.apply(json!({"replicas": 1, "health": {"unhealthyTimeout": "1h"}}), json!({})).await;
    site.ready(1).await;
    site.vcenter.admin("power-off", &second).await;
    site.vcenter.admin("destroy", &second).await;
    let third = site.join_next().await;
    site.until_node_is_gone(&second).await;
    assert_eq!(site.why(&second).await["removed"]["reason"], "Vanished");
    assert_eq!(site.why(&third).await["created"]["reason"], "Replacement");
    assert_eq!(site.vcenter.vms().await.into_keys().collect::<Vec<_>>(), [third]);
    assert_eq!(site.vcenter.count("Login").await, 1);
}

#[tokio::test]
async fn addresses_are_never_given_twice_and_wider_ranges_or_more_zones_roll_nothing() {
    let mut site = Site::start().await;
    let section = |range: &str| json!({"networks": [{"name": "VM Network", "addresses": [range]}]});
    let address = async |site: &Site, vm: &str| site.vcenter.vm(vm).await["extraConfig"]["herdbook.addresses"].take();
    site.apply(json!({"replicas": 3, "zones": ["a"]}), section("192.0.2.10-192.0.2.11/24")).await;
    let [first, second] = [site.join_next().await, site.join_next().await];
    site.lab.pool_says(&site.pool, "every address of the network VM Network is in use").await;
    let freed = address(&site, &first).await;
    assert_ne!(freed, address(&site, &second).await);

    // With the journal lost, only the VMs say which addresses are taken.
    site.herdbook.kill();
    site.herdbook.journal.set_extension("new");
    site.herdbook.restart().await;
    eventually("the VMs are adopted", async || site.herdbook.try_read(&["why", &first]).await.status.success()).await;
    throughout(1, "there are two VMs", async || site.vcenter.vms().await.len() == 2).await;
    site.vcenter.admin("power-off", &first).await;
    site.vcenter.admin("destroy", &first).await;
    let third = site.join_next().await;
    assert_eq!(address(&site, &third).await, freed);

    let mut wider = section("192.0.2.10-192.0.2.12/24");
    wider["zones"] = json!([{"name": "b", "resourcePool": "/DC0/host/DC0_C1/Resources"}]);
    site.apply(json!({"replicas": 3, "zones": ["a", "b"]}), wider).await;
    let fourth = site.join_next().await;
    assert_eq!(address(&site, &fourth).await, r#"{"VM Network":"192.0.2.12"}"#);
    assert_eq!(site.vcenter.vm(&fourth).await["cluster"], "DC0_C1");
    assert_eq!(site.lab.pool_ready(&site.pool, 3).await["status"]["updatedReplicas"], 3);
    assert_eq!(site.vcenter.count("CloneVM_Task").await, 4);
}

#[tokio::test]
async fn a_clone_that_ends_while_herdbook_is_down_is_powered_on() {
    let mut site = Site::start().await;
    site.vcenter.once("CloneVM_Task", "hold", "").await;
    site.apply(json!({"replicas": 1}), json!({})).await;
    eventually("the clone runs", async || site.vcenter.count("CloneVM_Task").await == 1).await;
    site.herdbook.kill();
    site.vcenter.order("release-clones", json!({})).await;
    site.herdbook.restart().await;
    site.join_next().await;
    site.ready(1).await;
    assert_eq!(site.vcenter.count("CloneVM_Task").await, 1);
}

#[tokio::test]
async fn a_clone_that_never_ends_holds_up_no_other_machine() {
    let mut site = Site::start().await;
    site.vcenter.once("CloneVM_Task", "hold", "").await;
    site.apply(json!({"replicas": 1}), json!({})).await;
    eventually("the clone runs", async || site.vcenter.count("CloneVM_Task").await == 1).await;
    site.herdbook.restart().await;
    site.apply(json!({"replicas": 2}), json!({})).await;
    site.join_next().await;
    site.lab.pool_says(&site.pool, r#""readyReplicas":1"#).await;

    site.apply(json!({"replicas": 2, "health": {"joinTimeout": "1s"}}), json!({})).await;
    // The call under way would wait its four minutes out.
    site.herdbook.restart().await;
    let story = async || site.herdbook.read(&["why", &site.pool, "-o", "json"]).await;
    eventually("the clone is given up", async || story().await.contains("NeverJoined")).await;
}

#[tokio::test]
async fn wrong_credentials_and_a_missing_template_are_named_and_heal() {
    let mut site = Site::start().await;
    site.lab.delete(SECRET, "vcenter").await;
    site.apply(json!({"replicas": 1}), json!({"template": "/DC0/vm/ubuntu"})).await;
    site.lab.pool_says(&site.pool, "/vcenter does not exist").await;
    site.lab.secret("vcenter", json!({"username": Vcenter::USER, "password": "hunter2"})).await;
    site.lab.pool_says(&site.pool, "InvalidLogin").await;
    site.lab.secret("vcenter", json!({"username": Vcenter::USER, "password": Vcenter::PASSWORD})).await;
    site.lab.pool_says(&site.pool, r#"the template \"/DC0/vm/ubuntu\" is not found"#).await;
    site.vcenter.admin_with("copy", "DC0_H0_VM0", "ubuntu").await;
    site.join_next().await;
    site.ready(1).await;
    assert_eq!(site.vcenter.count("Login").await, 2);

    let section =
        json!({"template": "/DC0/vm/ubuntu", "caBundle": null, "thumbprint": site.vcenter.replace_certificate()});
    site.apply(json!({"replicas": 1}), section).await;
    eventually("herdbook logs in again", async || site.vcenter.count("Login").await == 3).await;
    assert_eq!(site.lab.pool_ready(&site.pool, 1).await["status"]["updatedReplicas"], 1);
    let record = site.herdbook.read(&["timeline", "-o", "json"]).await + &site.herdbook.log();
    assert!(record.contains("InvalidLogin") && !record.contains("hunter2") && !record.contains("s3cret"));
}

#[tokio::test]
async fn a_node_that_reports_outlasts_a_lost_host_and_a_vm_that_vcenter_forgets() {
    let mut site = Site::start().await;
    site.apply(json!({"replicas": 1, "health": {"unhealthyTimeout": "1s"}}), json!({})).await;
    let machine = site.join_next().await;
    site.ready(1).await;
    site.vcenter.admin_with("connection", &machine, "disconnected").await;
    site.vcenter.admin("power-off", &machine).await;
    eventually("it is on record", async || site.herdbook.read(&["timeline"]).await.contains("host disconnected")).await;
    throughout(2, "the machine stays", async || site.why(&machine).await["removed"].is_null()).await;

    site.vcenter.admin("unregister", &machine).await;
    eventually("the VM is missed", async || site.why(&machine).await["removed"]["reason"] == "Vanished").await;
    throughout(2, "the Node stays", async || site.lab.get(NODE, &machine).await.is_some()).await;
    site.kubelets.silence(&machine).await;
    site.until_node_is_gone(&machine).await;
}

#[tokio::test]
async fn existing_nodes_are_adopted_and_removed_like_any_other() {
    let site = Site::start().await;
    let node = format!("{}-old", site.pool);
    site.kubelets.join(&node, Some(&site.vcenter.unowned_vm("legacy").await.to_uppercase())).await;
    let adopt = json!({"nodeSelector": {"kubernetes.io/hostname": node}});
    site.apply(json!({"replicas": 1, "adopt": adopt}), json!({})).await;
    let status = site.lab.pool_ready(&site.pool, 1).await["status"].take();
    assert_eq!(status["updatedReplicas"], 0, "an adopted machine is not known to have the present template");
    assert_eq!(site.why(&node).await["created"]["reason"], "Adopted");
    assert_eq!(site.vcenter.vm("legacy").await["extraConfig"]["herdbook.pool"], site.pool);

    site.apply(json!({"replicas": 0}), json!({})).await;
    site.until_node_is_gone(&node).await;
    assert_eq!((site.vcenter.vms().await.len(), site.vcenter.count("CloneVM_Task").await), (0, 0));
}

#[tokio::test]
async fn the_example_is_valid() {
    let example: Value = serde_saphyr::from_str(include_str!("../../../examples/pools/vsphere.yaml")).unwrap();
    let stored = Lab::new().await.pool("workers", example["spec"].clone()).await["spec"]["provider"].take();
    assert_eq!(stored, example["spec"]["provider"], "the API server prunes and defaults nothing");
    let blueprint = herdbook::providers::blueprint(&PoolKey::default(), &stored).unwrap();
    assert_eq!(blueprint.zones.keys().collect::<Vec<_>>(), ["a", "b"]);
}
