//! The Helm chart, its alerts and its dashboard. No kubelet runs here, so the tests play its part.

mod permissions;

use std::collections::BTreeSet;
use std::fs;

use base64::prelude::*;
use herdbook::yaml::Source;
use herdbook_actors::WaitReason;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::*;

const ALERTS: &str = include_str!("../../deploy/helm/herdbook/files/alerts.yaml");
const DASHBOARD: &str = include_str!("../../deploy/helm/herdbook/files/dashboard.json");
const STATEFUL_SET: Kind = Kind::namespaced("apps/v1", "StatefulSet");
const CRON_JOB: Kind = Kind::namespaced("batch/v1", "CronJob");
const CRD: Kind = Kind::global("apiextensions.k8s.io/v1", "CustomResourceDefinition");

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).map(|text| text.as_str().unwrap())
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

fn alerts() -> Value {
    Source::new("alerts.yaml", ALERTS).document("alerts").unwrap()
}

/// Every switch that needs no other project's CRDs.
fn everything(namespace: &str) -> Value {
    json!({
        "namespaces": [namespace], "trustedNamespaces": [namespace], "lease": "other", "retention": "365d",
        "log": {"format": "json"},
        "tls": {"enabled": true, "secretName": "api"},
        "autoscaler": {"enabled": true, "secretName": "autoscaler", "clients": ["home=local", "guest=a/b"]},
        "azure": {
            "workloadIdentity": {"clientId": "1", "tenantId": "2"}, "managedClientId": "3", "pollInterval": "20s",
            "armEndpoint": "https://127.0.0.1:1", "loginEndpoint": "https://127.0.0.1:1", "caConfigMap": "roots",
        },
        "export": {"enabled": true, "volume": {"persistentVolumeClaim": {"claimName": "backups"}}},
        "monitoring": {"dashboard": true},
    })
}

/// The chart in a namespace of a real API server.
struct Release {
    lab: Lab,
    scratch: Scratch,
}

impl Release {
    /// The namespace admits only pods that meet the restricted standard.
    async fn new(lab: &Lab) -> Release {
        let lab = Lab::on(lab.plane.clone()).await;
        lab.kubectl(&["label", "namespace", &lab.namespace, "pod-security.kubernetes.io/enforce=restricted"]).await;
        let scratch = Scratch::default();
        Authority::new(&scratch).issue("tls");
        Release { lab, scratch }
    }

    fn build_helm_command(&self, arguments: &[&str], values: &Value) -> Command {
        let mut helm = Command::from(helm_command(&self.scratch, arguments, values));
        helm.env("KUBECONFIG", self.scratch.write("admin", self.lab.plane.admin.kubeconfig()));
        helm.args(["--namespace", &self.lab.namespace]);
        helm
    }

    async fn helm(&self, arguments: &[&str], values: &Value) -> String {
        stdout_of(&mut self.build_helm_command(arguments, values)).await
    }

    /// Gives the template of the controller's pod.
    async fn install(&self, values: &Value) -> Value {
        self.helm(&["upgrade", "--install", "fleet", CHART], values).await;
        self.lab.object(STATEFUL_SET, "fleet-herdbook").await["spec"]["template"].take()
    }

    async fn account(&self, pod: &Value) -> Account {
        let name = pod["spec"]["serviceAccountName"].as_str().unwrap();
        self.lab.object(Kind::namespaced("v1", "ServiceAccount"), name).await;
        self.lab.service_account(name).await
    }

    /// The pod's command, with its mounts in the scratch folder, and no temporary folder.
    async fn command(&self, pod: &Value) -> Command {
        let container = &pod["spec"]["containers"][0];
        let moved = |argument: &str| {
            items(&container["volumeMounts"]).fold(argument.to_owned(), |argument, mount| {
                argument.replace(mount["mountPath"].as_str().unwrap(), self.scratch.path().to_str().unwrap())
            })
        };
        let mut command = herdbook_command();
        command.env("KUBECONFIG", self.scratch.write("kubeconfig", self.account(pod).await.kubeconfig()));
        for variable in items(&container["env"]) {
            command.envs(variable["name"].as_str().zip(variable["value"].as_str()));
            let source = &variable["valueFrom"]["secretKeyRef"];
            let Some((name, key)) = source["name"].as_str().zip(source["key"].as_str()) else { continue };
            let value = BASE64_STANDARD.decode(self.lab.object(SECRET, name).await["data"][key].as_str().unwrap());
            command.env(variable["name"].as_str().unwrap(), String::from_utf8(value.unwrap()).unwrap());
        }
        command.env("TMPDIR", "/dev/null").args(texts(&container["args"]).map(moved));
        command
    }

    /// Runs the pod with its ports moved to free ones on loopback, until all its probes pass.
    async fn start(&self, pod: &Value) -> Process {
        let mut pod = pod.clone();
        let container = &mut pod["spec"]["containers"][0];
        let mut moved = Vec::new();
        for argument in container["args"].as_array_mut().unwrap() {
            let Some((flag, address)) = argument.as_str().unwrap().split_once("listen=") else { continue };
            let free = format!("127.0.0.1:{}", free_port());
            moved.push((address.to_owned(), free.clone()));
            *argument = json!(format!("{flag}listen={free}"));
        }
        let container = container.clone();
        let address = |port: &Value| {
            let declared = items(&container["ports"]).find(|declared| declared["name"] == *port).unwrap();
            &moved.iter().find(|(address, _)| *address == format!("0.0.0.0:{}", declared["containerPort"])).unwrap().1
        };
        let mut process = Process::spawn(self.command(&pod).await.as_std_mut(), self.scratch.path().join("pod.log"));
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            let get = &container[probe]["httpGet"];
            let url = format!("http://{}{}", address(&get["port"]), get["path"].as_str().unwrap());
            eventually(probe, async || {
                assert_eq!(process.ended(), None, "herdbook has ended");
                http.get(&url).send().await?.error_for_status()
            })
            .await;
        }
        for port in items(&container["ports"]) {
            std::net::TcpStream::connect(address(&port["name"])).unwrap();
        }
        process
    }

    /// Makes the pod as its StatefulSet or Job would.
    async fn admit(&self, name: &str, pod: &Value) {
        let mut pod = pod.clone();
        let claim = json!({"name": "journal", "persistentVolumeClaim": {"claimName": "journal"}});
        pod["spec"]["volumes"] = items(&pod["spec"]["volumes"]).cloned().chain([claim]).collect();
        self.lab.try_create(POD, name, pod).await.unwrap();
        self.lab.patch(POD, &format!("{name}/status"), json!({"status": {"phase": "Running"}})).await;
    }

    async fn may(&self, account: &Account, what: &[&str]) -> bool {
        self.lab.try_kubectl(&[&["auth", "can-i", "--as", &account.user], what].concat()).await.status.success()
    }
}

/// Unlike `Lab::pool`, it installs no CRDs.
async fn scale(lab: &Lab, replicas: usize) {
    let provider = json!({"kubevirt": {"virtualMachine": virtual_machine()}});
    let pool = json!({"spec": {"replicas": replicas, "provider": provider}});
    eventually("HerdPools are served", async || lab.try_apply(POOL, "workers", pool.clone()).await).await;
}

async fn stop(mut process: Process) {
    process.signal("TERM");
    assert!(eventually("herdbook ends", async || process.ended()).await.success());
    assert!(!process.log().contains("forbidden"));
}

#[tokio::test]
async fn a_release_runs_a_pool_through_an_upgrade_and_leaves_it_at_an_uninstall() {
    // It watches every namespace, so it needs a cluster of its own.
    let lab = Lab::on(ControlPlane::start().await).await;
    let (kubevirt, release) = (KubeVirt::start(&lab).await, Release::new(&lab).await);
    let pod = release.install(&json!({"allNamespaces": true})).await;
    release.admit("fleet-herdbook-0", &pod).await;
    let account = release.account(&pod).await;
    scale(&lab, 3).await;
    let process = release.start(&pod).await;
    lab.pool_ready("workers", 3).await;
    stop(process).await;

    let by_hand = Account { namespace: "default".to_owned(), ..account.clone() };
    let mut run = herdbook_command();
    run.env("KUBECONFIG", release.scratch.write("by-hand", by_hand.kubeconfig()));
    run.args(["run", "--listen=127.0.0.1:0", "--journal"]).arg(release.scratch.path().join("by-hand-journal"));
    let process = Process::spawn(run.as_std_mut(), release.scratch.path().join("by-hand.log"));
    scale(&lab, 2).await;
    lab.pool_ready("workers", 2).await;
    stop(process).await;

    // An older CRD, which lacks something.
    lab.patch(CRD, "herdpools.herdbook.io", json!({"spec": {"names": {"shortNames": null}}})).await;
    let pod = release.install(&everything(&lab.namespace)).await;
    assert_eq!(lab.object(CRD, "herdpools.herdbook.io").await["spec"]["names"]["shortNames"], json!(["hp"]));
    eventually("its rights are narrowed", async || !release.may(&account, &["get", "secrets"]).await).await;
    assert!(release.may(&account, &["create", "tokenreviews"]).await);
    release.admit("narrowed", &pod).await;
    release.lab.delete(POD, "narrowed").await;
    let process = release.start(&pod).await;
    let machines = kubevirt.joined(2).await;
    kubevirt.kubelets.run_pod(&machines[0], &machines[0]).await;
    lab.kubectl(&["annotate", "node", &machines[0], "herdbook.io/remove=test"]).await;
    scale(&lab, 1).await;
    lab.pool_ready("workers", 1).await;
    stop(process).await;

    // With no kubelet, the export gets as far as the API server's search for one.
    let job = release.lab.object(CRON_JOB, "fleet-herdbook-export").await;
    let export = &job["spec"]["jobTemplate"]["spec"]["template"];
    assert!(texts(&export["spec"]["containers"][0]["args"]).any(|argument| argument == "--keep=14"));
    release.admit("export", export).await;
    let said = release.command(export).await.output().await.unwrap().stderr;
    let said = String::from_utf8_lossy(&said);
    assert!(said.contains("pod fleet-herdbook-0 does not have a host assigned"), "{said}");

    release.helm(&["uninstall", "fleet"], &Value::Null).await;
    assert_eq!(release.lab.get(STATEFUL_SET, "fleet-herdbook").await, None);
    for name in ["herdpools.herdbook.io", "herdmachines.herdbook.io"] {
        assert_eq!(lab.object(CRD, name).await["metadata"]["deletionTimestamp"], Value::Null);
    }
    assert_eq!(kubevirt.vms(), [machines[1].clone()]);
    release.install(&json!({})).await;
}

#[tokio::test]
async fn the_recorder_runs_with_no_crds_and_can_only_read() {
    let lab = Lab::new().await;
    let values =
        json!({"mode": "record", "namespaces": [lab.namespace], "record": {"grace": "1m", "poolLabels": ["a", "b"]}});
    let objects = render(&values).unwrap();
    assert_eq!(of_kind(&objects, CRD.kind).count(), 0);
    let rules = objects.iter().flat_map(|role| items(&role["rules"]));
    assert_eq!(rules.flat_map(|rule| texts(&rule["verbs"])).collect::<BTreeSet<_>>(), ["get", "list", "watch"].into());

    let release = Release::new(&lab).await;
    let process = release.start(&release.install(&values).await).await;
    assert!(process.log().contains("watching"));
    stop(process).await;
}

#[tokio::test]
async fn a_second_replica_takes_over() {
    let (lab, postgres) = (Lab::new().await, Postgres::start().await);
    let (_kubevirt, first) = (KubeVirt::start(&lab).await, Release::new(&lab).await);
    first.lab.secret("database", json!({"url": postgres.url()})).await;
    let values = json!({
        "crds": {"install": false}, "namespaces": [lab.namespace], "installation": lab.namespace,
        "rbac": {"reportUnmanagedPools": false},
        "replicas": 2, "postgres": {"secretName": "database", "caSecretName": "authority"},
    });
    let pod = first.install(&values).await;
    first.admit("fleet-herdbook-0", &pod).await;
    assert_eq!(first.lab.object(STATEFUL_SET, "fleet-herdbook").await["spec"]["replicas"], 2);
    lab.pool("workers", json!({"replicas": 1})).await;
    let leader = first.start(&pod).await;
    lab.pool_ready("workers", 1).await;

    // Without the database it would never turn ready beside the first.
    let second = Release { lab: first.lab.clone(), scratch: Scratch::default() };
    let standby = second.start(&pod).await;
    stop(leader).await;
    lab.pool("workers", json!({"replicas": 2})).await;
    assert_eq!(condition(&lab.pool_ready("workers", 2).await, "JournalGap"), Value::Null);
    stop(standby).await;
}

#[tokio::test]
async fn the_chart_is_of_this_version_and_has_its_crds() {
    let advice = "run: herdbook crds > deploy/helm/herdbook/files/crds.yaml";
    let printed = stdout_of(herdbook_command().arg("crds")).await;
    assert!(fs::read_to_string(format!("{CHART}/files/crds.yaml")).unwrap() == printed, "{advice}");
    let objects = render(&json!({})).unwrap();
    let specs = |objects: &[Value]| of_kind(objects, CRD.kind).map(|crd| crd["spec"].clone()).collect::<Vec<_>>();
    let printed = Source::new("crds", printed).documents().unwrap();
    assert_eq!(specs(&objects), specs(&printed));
    let pod = &of_kind(&objects, "StatefulSet").next().unwrap()["spec"]["template"];
    assert_eq!(pod["spec"]["containers"][0]["image"], concat!("herdbook:", env!("CARGO_PKG_VERSION")));
}

#[tokio::test]
async fn it_passes_lint_and_by_default_needs_no_other_project() {
    let mut all = everything("team");
    all["monitoring"] = json!({"serviceMonitor": true, "prometheusRule": true, "dashboard": true});
    let scratch = Scratch::default();
    stdout_of(&mut helm_command(&scratch, &["lint", "--strict", CHART], &all).into()).await;
    let (plain, all) = (render(&json!({})).unwrap(), render(&all).unwrap());
    let versions: BTreeSet<_> = plain.iter().map(|object| object["apiVersion"].as_str().unwrap()).collect();
    assert_eq!(
        versions,
        ["v1", "apps/v1", CRD.api_version, "networking.k8s.io/v1", "rbac.authorization.k8s.io/v1"].into()
    );
    for object in plain.iter().chain(&all) {
        assert!(!object["rules"].to_string().contains('*'), "{object}");
    }
    assert_eq!(of_kind(&all, "PrometheusRule").next().unwrap()["spec"], alerts());
    assert_eq!(of_kind(&all, "ConfigMap").next().unwrap()["data"]["herdbook.json"], DASHBOARD);
}

#[test]
fn no_affinity_of_the_user_lets_it_onto_a_pool() {
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let term = |key| json!({"matchExpressions": [{"key": key, "operator": "Exists"}]});
    let given = json!({"nodeAffinity": {required: {"nodeSelectorTerms": [term("a"), term("b")]}}});
    for (affinity, keys) in [
        (json!({}), json!([["herdbook.io/pool"]])),
        (given, json!([["a", "herdbook.io/pool"], ["b", "herdbook.io/pool"]])),
    ] {
        let objects = render(&json!({"affinity": affinity})).unwrap();
        let pod = &of_kind(&objects, "StatefulSet").next().unwrap()["spec"]["template"]["spec"];
        let terms = items(&pod["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"]);
        let keys_of =
            |term: &Value| items(&term["matchExpressions"]).map(|each| each["key"].clone()).collect::<Value>();
        assert_eq!(terms.map(keys_of).collect::<Value>(), keys);
    }
}

#[test]
fn wrong_values_are_refused_by_name() {
    for (values, name) in [
        (json!({"namespace": "a"}), "namespace"),
        (json!({"namespaces": ["a"], "allNamespaces": true}), "allNamespaces"),
        (json!({"retention": "a year"}), "retention"),
        (json!({"trustedNamespaces": ["a,b"]}), "trustedNamespaces"),
        (json!({"autoscaler": {"enabled": true}}), "autoscaler.secretName"),
        (json!({"export": {"enabled": true}}), "export.volume"),
        (json!({"replicas": 2}), "postgres.secretName"),
        (json!({"mode": "record", "namespaces": ["a", "b"]}), "at most one"),
    ] {
        let complaint = render(&values).expect_err(name);
        assert!(complaint.contains(name), "{complaint}");
    }
}

#[tokio::test]
async fn promtool_passes_the_alerts_and_the_dashboard() {
    let promtool = async |arguments: [&str; 3]| {
        let output = Command::new(tool("promtool")).args(arguments).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    promtool(["check", "rules", &format!("{CHART}/files/alerts.yaml")]).await;
    promtool(["test", "rules", &format!("{CHART}/../../alerts.test.yaml")]).await;

    let dashboard: Value = serde_json::from_str(&DASHBOARD.replace("$__rate_interval", "5m")).unwrap();
    let queries = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])).enumerate();
    let rules: Vec<_> =
        queries.map(|(n, query)| json!({"record": format!("query{n}"), "expr": query["expr"]})).collect();
    assert!(!rules.is_empty());
    let scratch = Scratch::default();
    let file = scratch.write("panels.yaml", json!({"groups": [{"name": "panels", "rules": rules}]}).to_string());
    promtool(["check", "rules", file.to_str().unwrap()]).await;
}

#[test]
fn each_alert_is_tested_and_the_runbook_has_it_and_each_wait() {
    let read = |path| fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let (runbook, tests) = (read("docs/runbook.md"), read("deploy/alerts.test.yaml"));
    let alerts = alerts();
    let alerts: Vec<_> = items(&alerts["groups"][0]["rules"]).map(|rule| rule["alert"].as_str().unwrap()).collect();
    for alert in &alerts {
        assert!(tests.contains(&format!("alertname: {alert}\n")), "{alert} has no test");
    }
    for name in alerts.into_iter().chain(WaitReason::ALL.iter().map(|reason| reason.name())) {
        assert!(runbook.contains(&format!("\n### {name}\n")), "the runbook lacks {name}");
    }
}

#[tokio::test]
async fn every_metric_that_is_named_is_served() {
    // Some series appear only with PostgreSQL, after a repair, or during a wait.
    let (lab, postgres) = (Lab::new().await, Postgres::start().await);
    let kubevirt = KubeVirt::start(&lab).await;
    let herdbook = Herdbook::start_with(&lab, &["--postgres", &postgres.url()]).await;
    lab.pool("workers", json!({"replicas": 2, "health": {"unhealthyTimeout": "1s"}})).await;
    lab.pool("paused", json!({"replicas": 1, "paused": true})).await;
    let machines = kubevirt.joined(2).await;
    lab.pool_ready("workers", 2).await;
    kubevirt.power_off(&machines[0]).await;

    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("herdbook_")).map(str::to_owned).collect()
    };
    let named = names(&[ALERTS, DASHBOARD].concat());
    assert!(named.contains("herdbook_machines"));
    eventually("all are served", async || {
        let text = herdbook.get("/metrics").await.unwrap().text().await.unwrap();
        let served = names(&text.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n"));
        let missing: Vec<_> = named.difference(&served).cloned().collect();
        if missing.is_empty() { Ok(()) } else { Err(missing) }
    })
    .await;
}
