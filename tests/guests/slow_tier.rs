//! `kubeadm join` under systemd and cloud-init, and then herdbook as a pod on that guest.
//!
//! Run it with `tests/run --test guests -- --ignored slow_tier`.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::Step;
use crate::cluster::{
    BRIDGE_ADDRESS, LocalCluster, build_pool, get_condition, get_elements, get_name, get_string, is_ready,
    read_manifests,
};
use crate::output_log::OutputLog;
use crate::waiting::{wait_for, wait_until};

pub const STEPS: &[Step] = &[
    ("example_user_data_joins_with_kubeadm", example_user_data_joins_with_kubeadm),
    ("chart_runs_herdbook_as_a_pod", chart_runs_herdbook_as_a_pod),
];

fn example_user_data_joins_with_kubeadm(cluster: &LocalCluster) {
    let example = read_manifests("examples/kubevirt-kubeadm.yaml");
    let find_kind = |kind: &str| example.iter().find(|object| object["kind"] == kind).unwrap();
    let print_hash = r#"openssl x509 -pubkey -noout -in "$HERDBOOK_LOCAL_STATE/kubernetes/pki/ca.crt" |
        openssl pkey -pubin -outform der | sha256sum"#;
    let ca_hash = cluster.run_command(&["sh", "-c", print_hash]);
    // The two edits that the example asks for.
    let user_data = get_string(&find_kind("Secret")["stringData"]["userdata"])
        .replace("api.guest.example.com", BRIDGE_ADDRESS)
        .replace(&"0".repeat(64), &ca_hash[..64]);
    assert!(!user_data.contains("example.com:"), "the user data names another API server: {user_data}");
    let mut secret = find_kind("Secret").clone();
    secret["stringData"]["userdata"] = user_data.into();
    cluster.apply_object(&secret);
    let spec = &find_kind("HerdPool")["spec"];
    cluster.apply_object(&build_pool(
        "system",
        json!({"replicas": 1, "deletionPolicy": "Retain", "bootstrap": spec["bootstrap"], "node": spec["node"]}),
    ));

    let machine = cluster.wait_for_pool("system", 1).pop_first().unwrap();
    let node = cluster.get_object(&["node", &machine]);
    assert_eq!(
        node["spec"]["providerID"],
        format!("libvirt://{}", cluster.run_command(&["virsh", "domuuid", &machine]).trim())
    );
    for (key, value) in spec["node"]["labels"].as_object().unwrap() {
        assert_eq!(node["metadata"]["labels"][key], *value, "the label {key}");
    }
}

fn chart_runs_herdbook_as_a_pod(cluster: &LocalCluster) {
    // The retained guest becomes a Node outside every pool.
    let node = cluster.list_domains().pop_first().unwrap();
    cluster.delete_pool("system");
    cluster.run_script(&["kill", "herdbook"]);
    cluster.run_kubectl(&["delete", "lease/herdbook", "--ignore-not-found"]);
    cluster.run_kubectl(&["label", "node", &node, "herdbook.io/pool-"]);

    import_image(cluster, &node);
    route_pod_network(cluster, &node);
    let libvirt = enable_libvirt_tls(cluster);
    install_chart(cluster, &node);
    let first_pod = wait_for_herdbook_pod(cluster);
    assert_eq!(first_pod["spec"]["nodeName"], node);

    cluster.apply_object(&build_pool("workers", json!({"replicas": 1, "provider": {"libvirt": libvirt}})));
    let machine = cluster.wait_for_pool("workers", 1).pop_first().unwrap();
    let explain_creation =
        || cluster.query_herdbook(&["why", &machine, "--in-cluster"])["machines"][0]["created"].take();
    let creation = explain_creation();
    assert_eq!(creation["reason"], "ScaleUp", "{creation:#}");
    eprintln!("{}", cluster.run_command(&["kubectl", "exec", "herdbook-0", "--", "herdbook", "doctor"]));

    // A new pod finds the same records on the volume.
    cluster.run_kubectl(&["delete", "pod/herdbook-0"]);
    assert_ne!(wait_for_herdbook_pod(cluster)["metadata"]["uid"], first_pod["metadata"]["uid"]);
    assert_eq!(explain_creation()["time"], creation["time"]);

    cluster.run_kubectl(&["create", "job", "export", "--from=cronjob/herdbook-export"]);
    wait_until("the export Job is complete", || {
        let job = cluster.get_object(&["job/export"]);
        assert_ne!(get_condition(&job, "Failed")["status"], "True", "{job:#}");
        get_condition(&job, "Complete")["status"] == "True"
    });
    run_node_script(cluster, "check-export", &node, "test -s /var/export/export.hbj");

    cluster.delete_pool("workers");
    assert_eq!(cluster.list_domains(), BTreeSet::from([node]));
    assert_never_restarted(&cluster.get_object(&["pod/herdbook-0"]));
}

fn run_node_script(cluster: &LocalCluster, pod_name: &str, node: &str, script: &str) {
    cluster.start_node_script(pod_name, node, script);
    let phase = wait_for(&format!("the pod {pod_name} has exited"), || {
        Some(cluster.get_object(&["pod", pod_name])["status"]["phase"].take())
            .filter(|phase| phase == "Succeeded" || phase == "Failed")
    });
    assert_eq!(phase, "Succeeded", "{}", cluster.run_kubectl(&["logs", pod_name]));
}

/// Builds the image, and imports it into the guest's containerd. It also creates the directories of the volumes.
fn import_image(cluster: &LocalCluster, node: &str) {
    let [binary, image] = ["herdbook", "image.tar"].map(|name| format!("{}/{name}", cluster.state_directory.display()));
    cluster.run_command(&["strip", "-o", &binary, env!("CARGO_BIN_EXE_herdbook")]);
    cluster.run_command(&["deploy/build-image", &binary, &image]);
    OutputLog::default().record_output(cluster.build_command(&[
        "socat",
        "-u",
        &format!("OPEN:{image}"),
        "TCP4-LISTEN:9001",
    ]));
    let script = format!(
        "busybox nc {BRIDGE_ADDRESS} 9001 >/var/image.tar
        ctr --namespace k8s.io images import /var/image.tar
        mkdir /var/journal
        install --directory --owner=65532 /var/export"
    );
    run_node_script(cluster, "import-image", node, &script);
}

/// Replaces kube-proxy and a routed pod network: the pods of `node` reach the host and the Service `kubernetes`.
fn route_pod_network(cluster: &LocalCluster, node: &str) {
    let node = cluster.get_object(&["node", node]);
    let address = get_elements(&node["status"]["addresses"]).iter().find(|address| address["type"] == "InternalIP");
    cluster.run_command(&["ip", "route", "add", "203.0.113.0/24", "via", &get_string(&address.unwrap()["address"])]);
    cluster.run_command(&["ip", "address", "add", "10.96.0.1/32", "dev", "lo"]);
    let forwarder = ["socat", "TCP4-LISTEN:443,bind=10.96.0.1,fork,nodelay", "TCP4:127.0.0.1:6443,nodelay"];
    OutputLog::default().record_output(cluster.build_command(&forwarder));
}

/// Makes libvirtd listen for TLS, and returns the provider fields that reach it.
///
/// It reuses two of kubeadm's certificates. The same CA signs the kubelets', so only one client name is allowed.
fn enable_libvirt_tls(cluster: &LocalCluster) -> Value {
    let pki = cluster.state_directory.join("kubernetes/pki");
    let config_path = cluster.state_directory.join("libvirt/etc/libvirt/libvirtd.conf");
    let tls_settings = format!(
        r#"listen_tls = 1
        ca_file = "{pki}/ca.crt"
        cert_file = "{pki}/apiserver.crt"
        key_file = "{pki}/apiserver.key"
        tls_allowed_dn_list = ["*CN=kube-apiserver-kubelet-client*"]"#,
        pki = pki.display()
    );
    fs::write(&config_path, fs::read_to_string(&config_path).unwrap().replace("listen_tls = 0", &tls_settings))
        .unwrap();
    cluster.run_script(&["kill", "libvirtd"]);
    cluster.run_script(&["start", "libvirtd"]);

    let read_pem = |name| fs::read_to_string(pki.join(name)).unwrap();
    let credentials = json!({
        "ca.crt": read_pem("ca.crt"),
        "tls.crt": read_pem("apiserver-kubelet-client.crt"),
        "tls.key": read_pem("apiserver-kubelet-client.key"),
    });
    cluster.apply_object(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "libvirt"}, "stringData": credentials}),
    );
    json!({"uri": format!("qemu+tls://{BRIDGE_ADDRESS}/system"), "credentialsSecret": {"name": "libvirt"}})
}

/// Gives the release its pod, and a local PersistentVolume for the journal's claim.
fn install_chart(cluster: &LocalCluster, node: &str) {
    let on_node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let volume = json!({
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/var/journal"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
    });
    cluster.apply_object(
        &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "journal"}, "spec": volume}),
    );
    let values = json!({
        "replicas": 1,
        "image": {"repository": "localhost/herdbook", "pullPolicy": "Never"},
        "nodeSelector": {"kubernetes.io/hostname": node},
        "export": {"enabled": true, "volume": {"hostPath": {"path": "/var/export"}}},
    });
    let values = format!("--set-json={values}");
    cluster.run_command(&["helm", "upgrade", "herdbook", "deploy/helm/herdbook", "--reset-then-reuse-values", &values]);
}

fn wait_for_herdbook_pod(cluster: &LocalCluster) -> Value {
    wait_for("the pod herdbook-0 is Ready", || {
        let pod = cluster.list_objects(&["pods"]).into_iter().find(|pod| get_name(pod) == "herdbook-0")?;
        assert_never_restarted(&pod);
        is_ready(&pod).then_some(pod)
    })
}

fn assert_never_restarted(pod: &Value) {
    let container = &pod["status"]["containerStatuses"][0];
    assert_eq!(container["restartCount"].as_u64().unwrap_or(0), 0, "{container:#}");
}
