//! Metrics, `doctor`, backups of a running controller, and what none of them may show.

use std::path::Path;

use herdbook_journal::Reader;
use serde_json::json;

use crate::support::*;

async fn metrics(herdbook: &Herdbook) -> String {
    herdbook.get("/metrics").await.unwrap().text().await.unwrap()
}

async fn shows(herdbook: &Herdbook, sample: &str) {
    let has = async || {
        let text = metrics(herdbook).await;
        if text.lines().any(|line| line == sample) { Ok(()) } else { Err(text) }
    };
    eventually(sample, has).await;
}

#[tokio::test]
async fn metrics_count_a_repair_and_name_no_machine() {
    let lab = Lab::new().await;
    let (kubevirt, herdbook) = (KubeVirt::start(&lab).await, Herdbook::start(&lab).await);
    lab.pool("workers", json!({"replicas": 2, "health": {"unhealthyTimeout": "1s"}})).await;
    let machines = kubevirt.joined(2).await;
    lab.pool_ready("workers", 2).await;
    let pool = format!("namespace=\"{}\",pool=\"workers\"", lab.namespace);
    shows(&herdbook, &format!("herdbook_decisions_total{{{pool},action=\"remove\",reason=\"Stopped\"}} 0")).await;
    shows(&herdbook, "herdbook_calls_total{provider=\"kubevirt\",call=\"Delete\",outcome=\"refused\"} 0").await;
    kubevirt.power_off(&machines[0]).await;

    shows(&herdbook, &format!("herdbook_time_to_repair_seconds_count{{{pool}}} 1")).await;
    shows(&herdbook, &format!("herdbook_time_to_repair_seconds_bucket{{le=\"0.25\",{pool}}} 0")).await;
    shows(&herdbook, &format!("herdbook_decisions_total{{{pool},action=\"remove\",reason=\"Stopped\"}} 1")).await;
    shows(&herdbook, &format!("herdbook_machines{{{pool},phase=\"Ready\"}} 2")).await;
    shows(&herdbook, &format!("herdbook_pool_condition{{{pool},type=\"Ready\"}} 1")).await;
    shows(&herdbook, "herdbook_calls_total{provider=\"kubevirt\",call=\"Create\",outcome=\"ok\"} 3").await;
    shows(&herdbook, "herdbook_journal_gaps_total 0").await;
    assert!(!metrics(&herdbook).await.contains("workers-"));
    herdbook.read(&["replay"]).await;

    lab.patch(POOL, "workers", json!({"spec": {"deletionPolicy": "Delete"}})).await;
    lab.delete(POOL, "workers").await;
    wait_until("the deleted pool has no series", async || !metrics(&herdbook).await.contains(&pool)).await;
}

#[tokio::test]
async fn a_restored_backup_is_kept_and_costs_no_machine() {
    let lab = Lab::new().await;
    let (kubevirt, mut herdbook) = (KubeVirt::start(&lab).await, Herdbook::start(&lab).await);
    lab.pool("workers", json!({"replicas": 2})).await;
    let first = kubevirt.joined(2).await;
    let backup = herdbook.scratch.path().join("backup.hbj");
    herdbook.read(&["journal", "export", backup.to_str().unwrap()]).await;
    lab.kubectl(&["annotate", "node", &first[0], "herdbook.io/remove=test"]).await;
    lab.pool("workers", json!({"replicas": 3})).await;
    eventually("the marked one is gone", async || !kubevirt.vms().contains(&first[0])).await;
    lab.pool_ready("workers", 3).await;
    herdbook.process().signal("TERM");
    assert!(herdbook.ended().await.success());

    herdbook.journal = herdbook.scratch.path().join("restored");
    stdout_of(herdbook.command().args(["journal", "import"]).arg(&backup).arg("--journal").arg(&herdbook.journal))
        .await;
    herdbook.restart().await;
    shows(&herdbook, "herdbook_journal_gaps_total 1").await;
    shows(
        &herdbook,
        &format!("herdbook_machines{{namespace=\"{}\",pool=\"workers\",phase=\"Ready\"}} 3", lab.namespace),
    )
    .await;
    lab.pool_says("workers", "ends at record").await;
    assert_eq!(herdbook.read_json(&["why", &first[1]]).await["machines"][0]["created"]["reason"], "ScaleUp");
    throughout(2, "no machine comes or goes", async || (kubevirt.created().len(), kubevirt.deleted().len()) == (4, 1))
        .await;
    herdbook.read(&["replay"]).await;
    herdbook.read(&["journal", "verify"]).await;
}

#[tokio::test]
async fn no_secret_reaches_the_journal_an_export_a_log_or_a_metric() {
    let lab = Lab::new().await;
    let (kubevirt, mut herdbook) =
        (KubeVirt::start(&lab).await, Herdbook::start_with(&lab, &["--log-level", "debug"]).await);
    let guest = lab.service_account("guest").await;
    lab.grant_everywhere(&guest, json!([{"apiGroups": [""], "resources": ["*"], "verbs": ["*"]}])).await;
    lab.secret("join", json!({"userdata": "#cloud-config\npassword: planted-in-user-data"})).await;
    lab.secret("guest", json!({"value": guest.kubeconfig()})).await;
    lab.secret("broken", json!({"value": "users: [{user: {token: planted-in-a-kubeconfig"})).await;
    lab.secret("vcenter", json!({"username": "admin", "password": "planted-in-credentials"})).await;
    let mut inline = virtual_machine();
    inline["template"]["metadata"] = json!({"annotations": {"note": "planted-in-the-template"}});
    let (bootstrap, cluster) =
        (json!({"userDataSecret": {"name": "join"}}), |name| json!({"kubeconfigSecret": {"name": name}}));
    let provider = json!({"kubevirt": {"virtualMachine": inline}});
    lab.pool(
        "workers",
        json!({"replicas": 1, "bootstrap": bootstrap, "cluster": cluster("guest"), "provider": provider}),
    )
    .await;
    lab.pool("broken", json!({"replicas": 1, "cluster": cluster("broken")})).await;
    let vsphere = json!({
        "server": format!("https://127.0.0.1:{}", free_port()), "credentialsSecret": {"name": "vcenter"},
        "template": "/DC0/vm/t", "folder": "/DC0/vm", "resourcePool": "/DC0/host/C/Resources",
    });
    lab.pool("unreachable", json!({"replicas": 1, "provider": {"vsphere": vsphere}})).await;
    kubevirt.joined(1).await;
    lab.pool_says("broken", "kubeconfig").await;
    lab.pool_says("unreachable", "Blind").await;

    let export = herdbook.scratch.path().join("export");
    herdbook.read(&["journal", "export", export.to_str().unwrap()]).await;
    let mut texts =
        vec![metrics(&herdbook).await, herdbook.read(&["journal", "export", "-", "--format", "jsonl"]).await];
    herdbook.kill();
    let records =
        |path: &Path| format!("{:?}", Reader::open(path).unwrap().scan::<serde_json::Value>(1).collect::<Vec<_>>());
    texts.extend([records(&export), records(&herdbook.journal), herdbook.log()]);
    for text in texts {
        assert!(text.contains("workers") && !text.contains("planted-in") && !text.contains(&guest.token), "{text}");
    }
}

#[tokio::test]
async fn doctor_says_what_to_fix_and_changes_nothing() {
    let lab = Lab::new().await;
    let (_kubevirt, mut herdbook) = (KubeVirt::start(&lab).await, Herdbook::start(&lab).await);
    lab.pool("workers", json!({"replicas": 0, "bootstrap": {"userDataSecret": {"name": "join"}}})).await;
    lab.pool_says("workers", "Ready").await;
    herdbook.kill();
    let doctor = async || herdbook.command().args(["doctor", "-n", &lab.namespace]).output().await.unwrap();

    let sick = doctor().await;
    let text = String::from_utf8_lossy(&sick.stdout);
    let faults: Vec<&str> = text.lines().filter(|line| line.starts_with("FAIL")).collect();
    assert!(sick.status.code() == Some(1) && faults.len() == 1 && faults[0].contains("/join"), "{text}");
    lab.secret("join", json!({"userdata": "#cloud-config"})).await;
    let changes = || herdbook.writes().iter().filter(|write| !write.resource.ends_with("reviews")).count();
    let before = changes();
    let well = doctor().await;
    assert!(
        well.status.success() && String::from_utf8_lossy(&well.stdout).contains("workers: its provider"),
        "{well:?}"
    );
    assert_eq!(changes(), before);
}
