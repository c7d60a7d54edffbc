//! TLS verification, trust in a local socket, and `doctor`.

use herdbook::providers::Check;
use herdbook_actors::PoolKey;

use super::*;
use crate::support::{Authority, Herdbook, POOL, Scratch, issue_client_credentials};

#[tokio::test]
async fn tls_fails_for_a_wrong_authority_host_name_or_client_certificate() {
    let (lab, libvirtd) = tokio::join!(Lab::new(), Libvirtd::start());
    let (valid, foreign) = (&libvirtd.credentials, issue_client_credentials(&Authority::new(&Scratch::default())));
    let replace_authority = |credentials: &Value, source: &Value| {
        let mut credentials = credentials.clone();
        credentials["ca.crt"] = source["ca.crt"].clone();
        credentials
    };
    // The daemon's certificate is for 127.0.0.1.
    let cases = [
        ("127.0.0.1", replace_authority(valid, &foreign), "invalid peer certificate"),
        ("127.0.0.2", valid.clone(), "not valid for name"),
        ("127.0.0.1", replace_authority(&foreign, valid), "rejected the client certificate"),
        ("127.0.0.1", replace_authority(valid, &json!({"ca.crt": "text"})), "ca.crt holds no PEM certificate"),
    ];
    for (address, credentials, expected) in cases {
        let (uri, _relay) = libvirtd.forward_tls_port(address).await;
        lab.secret("libvirt", credentials).await;
        let rig =
            create_pool(&lab, libvirtd.build_provider(json!({"uri": uri, "credentialsSecret": {"name": "libvirt"}})));
        assert_refused(rig.providers.create(&rig.new_vm(MACHINE)).await, expected);
    }
    assert_eq!(libvirtd.list_domains().await.len(), 0);
}

#[tokio::test]
async fn pools_share_one_connection_only_if_their_credentials_are_equal() {
    let (lab, libvirtd) = tokio::join!(Lab::new(), Libvirtd::start());
    let (uri, _relay) = libvirtd.forward_tls_port("127.0.0.1").await;
    let build_provider = |name| libvirtd.build_provider(json!({"uri": uri, "credentialsSecret": {"name": name}}));
    lab.secret("valid", libvirtd.credentials.clone()).await;
    lab.secret("foreign", issue_client_credentials(&Authority::new(&Scratch::default()))).await;
    let rig = start_pool(&lab, build_provider("valid")).await;
    let watch_pool = |name: &str, secret| {
        let key = PoolKey::new(&lab.namespace, name);
        let spec = serde_json::from_value(json!({"provider": build_provider(secret)})).unwrap();
        rig.providers.watch(&key, vec![rig.providers.set_pool(&key, &spec).unwrap().site]);
    };
    watch_pool("second", "valid");
    rig.until("the second pool is listed", |heard| heard.lists >= 2).await;
    assert_eq!(libvirtd.count_tls_connections(), 1);
    watch_pool("third", "foreign");
    rig.until("the third pool fails to connect", |heard| heard.lost.is_some()).await;
}

#[tokio::test]
async fn local_socket_is_refused_in_an_untrusted_namespace() {
    let Fixture { lab, libvirtd, rig } = Fixture::start().await;
    let mut new_vm = rig.new_vm(MACHINE);
    new_vm.tags.pool = PoolKey::new(&format!("{}-untrusted", lab.namespace), "workers");
    let spec = serde_json::from_value(json!({"provider": libvirtd.build_provider(json!({}))})).unwrap();
    rig.providers.set_pool(&new_vm.tags.pool, &spec).unwrap();
    assert_refused(rig.providers.create(&new_vm).await, "--trusted-namespace");
    assert_eq!(libvirtd.list_domains().await.len(), 0);
}

#[tokio::test]
async fn checks_name_each_missing_prerequisite_and_orphaned_volume() {
    let (mut fixture, _) = Fixture::start_with_vm().await;
    let list_failures = async |rig: &Rig| -> Vec<String> {
        let checks = rig.providers.check_prerequisites(&rig.pool).await.unwrap().into_iter();
        checks.filter_map(|Check { subject, result }| Some(format!("{subject}: {}", result.err()?))).collect()
    };
    assert_eq!(list_failures(&fixture.rig).await, [""; 0]);

    let orphan = format!("herdbook-workers-b-{}.qcow2", uuid::Uuid::new_v4());
    fixture.libvirtd.run_virsh(&format!("net-destroy nodes; vol-create-as nodes {orphan} 1M")).await;
    fixture.patch_section(json!({"image": "absent.qcow2", "networks": [{"name": "nodes"}, {"name": "absent"}]}));
    let failures = list_failures(&fixture.rig).await;
    let expected = ["image absent.qcow2 does not exist", &orphan, "it is not active", "Network not found"];
    assert_eq!(failures.len(), expected.len(), "{failures:?}");
    assert!(failures.iter().zip(expected).all(|(failure, expected)| failure.contains(expected)), "{failures:?}");

    fixture.patch_section(json!({"storagePool": "absent", "networks": []}));
    assert!(matches!(&list_failures(&fixture.rig).await[..], [failure] if failure.starts_with("storage pool absent")));
}

#[tokio::test]
async fn controller_scales_a_pool_and_reports_an_unreachable_host_and_doctor_prints_the_checks() {
    let (lab, libvirtd, mut second) = tokio::join!(Lab::new(), Libvirtd::start(), Libvirtd::start());
    let herdbook = Herdbook::start_with(&lab, &["--trusted-namespace", &lab.namespace]).await;
    let provider = libvirtd.build_provider(json!({"zones": [{"name": "b", "uri": second.get_socket_uri()}]}));
    lab.pool("workers", json!({"replicas": 2, "zones": ["a", "b"], "provider": provider})).await;
    for host in [&libvirtd, &second] {
        wait_until("the host runs one domain", async || host.run_virsh("list --name").await.lines().count() == 1).await;
    }
    lab.patch(POOL, "workers", json!({"spec": {"replicas": 0}})).await;
    for host in [&libvirtd, &second] {
        wait_until("the host has no domain", async || host.list_domains().await.is_empty()).await;
        assert_eq!(host.list_created_volumes().len(), 0);
    }

    second.kill_daemon().await;
    lab.pool_says("workers", "HostUnreachable").await;
    let mut doctor = herdbook.command();
    doctor.args(["doctor", "--namespace", &lab.namespace, "--trusted-namespace", &lab.namespace]);
    let output = String::from_utf8(doctor.output().await.unwrap().stdout).unwrap();
    let pool = format!("{}/workers", lab.namespace);
    assert!(output.contains(&format!("ok    {pool}: image halt.img on {}", libvirtd.get_socket_uri())), "{output}");
    assert!(output.contains(&format!("FAIL  {pool}: connection to {}", second.get_socket_uri())), "{output}");
}
