//! The least privileges of the chart, and what a pool reports if it needs more.

use super::*;

/// Returns the namespaces of the roles that name `resource`, with "" for a ClusterRole.
fn list_role_namespaces(values: &Value, resource: &str) -> BTreeSet<String> {
    let objects = render(values).unwrap();
    let names_resource = |rule: &Value| texts(&rule["resources"]).any(|name| name == resource);
    let roles = objects.iter().filter(|role| items(&role["rules"]).any(names_resource));
    roles.map(|role| role["metadata"]["namespace"].as_str().unwrap_or_default().to_owned()).collect()
}

#[test]
fn roles_cover_only_the_namespaces_that_the_values_name() {
    let listed = json!({"namespaces": ["a", "b"], "rbac": {"vmNamespaces": ["vms"]}});
    for (values, resource, expected) in [
        (json!({}), "secrets", &["herdbook"][..]),
        (json!({}), "virtualmachines", &["herdbook"]),
        (json!({}), "herdpools", &["", "herdbook"]),
        (json!({"trustedNamespaces": ["infra"]}), "secrets", &["herdbook", "infra"]),
        (json!({"rbac": {"kubeadmToken": true}}), "secrets", &["herdbook", "kube-system"]),
        (listed, "secrets", &["a", "b", "vms"]),
        (json!({"allNamespaces": true}), "secrets", &[""]),
        (json!({"rbac": {"nodes": false}}), "nodes", &[]),
        (json!({"mode": "record"}), "machinedeployments", &[""]),
    ] {
        assert_eq!(Vec::from_iter(list_role_namespaces(&values, resource)), expected, "{resource} with {values}");
    }
}

#[test]
fn network_policy_never_opens_the_metrics_port_to_every_source() {
    let render_ingress = |values: Value| {
        let objects = render(&values).unwrap();
        let policy = &of_kind(&objects, "NetworkPolicy").next().unwrap()["spec"];
        assert_eq!(policy["podSelector"], of_kind(&objects, "StatefulSet").next().unwrap()["spec"]["selector"]);
        let summarize = |rule: &Value| json!([rule["ports"][0]["port"], items(&rule["from"]).count()]);
        items(&policy["ingress"]).map(summarize).collect::<Value>()
    };
    assert_eq!(render_ingress(json!({})), json!([["metrics", 3]]));
    assert_eq!(render_ingress(json!({"networkPolicy": {"metricsFrom": []}})), json!([]));
    assert_eq!(render_ingress(everything("a")), json!([["metrics", 3], ["autoscaler", 0], ["https", 0]]));
}

#[tokio::test]
async fn upgrade_to_the_default_values_never_drops_a_pool_silently() {
    // The controller writes to the pools of every namespace, so it needs a cluster of its own.
    let lab = Lab::on(ControlPlane::start().await).await;
    let (kubevirt, release) = (KubeVirt::start(&lab).await, Release::new(&lab).await);
    let pod = release.install(&json!({"allNamespaces": true, "rbac": {"kubeadmToken": true}})).await;
    scale(&lab, 1).await;
    let process = release.start(&pod).await;
    lab.pool_ready("workers", 1).await;
    stop(process).await;

    let provider = json!({"kubevirt": {"namespace": "vms", "virtualMachine": virtual_machine()}});
    let bootstrap = json!({"userDataSecret": {"name": "join"}, "kubeadmToken": true});
    release.lab.apply(POOL, "tokens", json!({"spec": {"provider": provider, "bootstrap": bootstrap}})).await;
    let values = json!({"rbac": {"nodes": false}});
    let refusal = release.build_helm_command(&["upgrade", "fleet", CHART], &values).output().await.unwrap().stderr;
    let refusal = String::from_utf8_lossy(&refusal);
    let advice = format!("set namespaces={{{},{}}}", release.lab.namespace, lab.namespace);
    for expected in [
        &advice,
        "/workers needs rbac.nodes=true",
        "/tokens needs rbac.kubeadmToken=true",
        "/tokens needs vms in rbac.vmNamespaces",
    ] {
        assert!(refusal.contains(expected), "{refusal}");
    }
    release.lab.delete(POOL, "tokens").await;

    // This is what `helm template` renders, as it cannot look up the pools.
    let pod = release.install(&json!({"rbac": {"checkUpgrade": false}})).await;
    let account = release.account(&pod).await;
    for namespace in [&lab.namespace, "kube-system"] {
        let request = ["create", "secrets", "--namespace", namespace];
        wait_until("the permission is revoked", async || !release.may(&account, &request).await).await;
    }
    let process = release.start(&pod).await;
    scale(&lab, 2).await;
    lab.pool_says("workers", &format!("add {} to the Helm chart's value `namespaces`", lab.namespace)).await;
    let pool = lab.object(POOL, "workers").await;
    assert_eq!([&condition(&pool, "Ready")["status"], &condition(&pool, "Stalled")["status"]], ["False", "True"]);
    assert_eq!((kubevirt.created().len(), kubevirt.deleted().len()), (1, 0));
    stop(process).await;
    let mut doctor_pod = pod.clone();
    doctor_pod["spec"]["containers"][0]["args"] = json!(["doctor"]);
    stdout_of(&mut release.command(&doctor_pod).await).await;

    let process = release.start(&release.install(&json!({"namespaces": [lab.namespace]})).await).await;
    assert!(!lab.pool_ready("workers", 2).await["status"].to_string().contains("NamespaceNotWatched"));
    assert_eq!((kubevirt.created().len(), kubevirt.deleted().len()), (2, 0));
    drop(process);
}

#[tokio::test]
async fn pool_of_another_controller_is_not_reported_as_unmanaged() {
    let managed = Lab::on(ControlPlane::start().await).await;
    let (home, unmanaged) = (Lab::on(managed.plane.clone()).await, Lab::on(managed.plane.clone()).await);
    let _other_controller = Herdbook::start(&managed).await;
    managed.pool("workers", json!({"replicas": 0})).await;
    managed.pool_ready("workers", 0).await;
    let reporter = Herdbook::start_with(&home, &["--report-unmanaged-pools"]).await;

    // The second report starts after the first pass over all pools has ended.
    for name in ["first", "second"] {
        unmanaged.pool(name, json!({"replicas": 0})).await;
        unmanaged.pool_says(name, "NamespaceNotWatched").await;
    }
    assert!(!reporter.writes().iter().any(|write| write.name == "workers"));
}

#[tokio::test]
async fn missing_node_and_token_permissions_affect_only_the_pools_that_need_them() {
    let (lab, guest) = (Lab::new().await, Lab::on(ControlPlane::other().await).await);
    lab.plane.install_herdbook_crds().await;
    let kubevirt = KubeVirt::start_with(&lab, Kubelets::start(&guest), Fidelity::Full).await;
    let mut herdbook = Herdbook::prepare(&lab).await;
    herdbook.account = lab.service_account("limited").await;
    let account = herdbook.account.clone();
    lab.grant_everywhere(&account, chart_rules(&["identity"])).await;
    lab.grant(&account, chart_rules(&["lease", "pools", "kubevirt"])).await;
    let can_i = ["auth", "can-i", "--as", &account.user, "create", "leases"];
    wait_until("the permissions apply", async || lab.try_kubectl(&can_i).await.status.success()).await;
    herdbook.restart().await;

    lab.secret("guest", json!({"value": guest.plane.admin.kubeconfig()})).await;
    lab.pool("remote", json!({"replicas": 1, "cluster": {"kubeconfigSecret": {"name": "guest"}}})).await;
    let bootstrap = json!({"userDataSecret": {"name": "join"}, "kubeadmToken": true});
    lab.pool("local", json!({"replicas": 0, "bootstrap": bootstrap})).await;
    lab.pool_says("local", "needs the chart's rbac.nodes").await;
    lab.pool_says("local", "needs the chart's rbac.kubeadmToken").await;
    assert!(!lab.pool_ready("remote", 1).await["status"].to_string().contains("rbac."));
    assert_eq!(kubevirt.created().len(), 1);

    lab.grant_everywhere(&account, chart_rules(&["identity", "nodes", "kubevirt"])).await;
    wait_until("the pool recovers", async || {
        let status = lab.object(POOL, "local").await["status"].to_string();
        if status.contains("rbac.") { Err(status) } else { Ok(()) }
    })
    .await;
}
