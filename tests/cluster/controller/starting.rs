//! A controller that cannot start says why in one line.

use super::*;

async fn refuses(herdbook: &mut Herdbook, texts: &[&str]) {
    let before = herdbook.log().len();
    herdbook.spawn();
    assert_eq!(herdbook.ended().await.code(), Some(1));
    let said = &herdbook.log()[before..];
    assert!(said.lines().count() == 1 && texts.iter().all(|text| said.contains(text)), "{said}");
}

#[tokio::test]
async fn with_no_cluster_or_no_crds() {
    let mut herdbook = Herdbook::prepare(&Lab::on(ControlPlane::other().await).await).await;
    refuses(&mut herdbook, &["CRDs are not installed", "herdbook crds | kubectl apply"]).await;
    herdbook.account.token = "wrong".to_owned();
    refuses(&mut herdbook, &["refuses the credentials"]).await;
    herdbook.account.server = format!("https://127.0.0.1:{}", free_port());
    refuses(&mut herdbook, &["cannot use the cluster at https://127.0.0.1:", "Connection refused"]).await;
    herdbook.environment = vec![("KUBECONFIG".to_owned(), "/dev/null".to_owned())];
    refuses(&mut herdbook, &["no cluster found", "set KUBECONFIG"]).await;
}

#[tokio::test]
async fn with_missing_rights() {
    let lab = Lab::new().await;
    lab.plane.install_herdbook_crds().await;
    let mut herdbook = Herdbook::prepare(&lab).await;
    herdbook.account = lab.service_account("nobody").await;
    refuses(&mut herdbook, &["may not list, watch, patch herdpools in", "create pods/eviction", "rights.yaml"]).await;
}

#[tokio::test]
async fn with_a_journal_that_is_locked_or_cannot_be_written() {
    let lab = Lab::new().await;
    let first = Herdbook::start(&lab).await;
    let mut second = Herdbook::prepare(&lab).await;
    second.journal = first.journal.clone();
    refuses(&mut second, &["in use by another process"]).await;
    second.journal = second.scratch.write("file", "").join("journal");
    refuses(&mut second, &["cannot", "file/journal"]).await;
}

#[tokio::test]
async fn it_may_open_as_many_files_as_the_system_allows() {
    let most = rlimit::Resource::NOFILE.get_hard().unwrap();
    rlimit::Resource::NOFILE.set(most - 1, most).unwrap();
    let mut herdbook = Herdbook::start(&Lab::new().await).await;
    let limits = rlimit::ProcLimits::read_process(herdbook.process().pid().try_into().unwrap()).unwrap();
    assert_eq!(limits.max_open_files.unwrap().soft_limit, Some(most));
}

#[tokio::test]
async fn logs_can_be_json_and_the_installation_is_by_default_the_cluster() {
    let lab = Lab::new().await;
    lab.plane.install_herdbook_crds().await;
    let herdbook = Herdbook::prepare(&lab).await;
    let mut run = herdbook.command();
    run.args(["run", "--listen", &herdbook.address, "--namespace", &lab.namespace, "--log-format", "json"]);
    let process =
        Process::spawn(run.arg("--journal").arg(&herdbook.journal).as_std_mut(), herdbook.scratch.path().join("log"));
    let first = eventually("it logs", async || process.log().split_once('\n').map(|(line, _)| line.to_owned())).await;
    let system = lab.object(Kind::global("v1", "Namespace"), "kube-system").await;
    assert_eq!(serde_json::from_str::<Value>(&first).unwrap()["installation"], system["metadata"]["uid"]);
}
