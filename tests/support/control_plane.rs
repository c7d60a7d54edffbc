//! A throw-away etcd and kube-apiserver on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use rcgen::KeyPair;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Account, Process, Scratch, eventually, free_port, herdbook_command, stdout_of, tool};

pub struct ControlPlane {
    /// Has every right.
    pub admin: Account,
    api_server: Mutex<Option<Process>>,
    _etcd: Process,
    port: u16,
    etcd_url: String,
    herdbook_crds: OnceCell<()>,
    scratch: Scratch,
}

/// A write in the audit log.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub verb: String,
    /// Such as `nodes` or `herdpools/status`.
    pub resource: String,
    pub name: String,
    pub code: u64,
}

impl ControlPlane {
    /// The one that tests share.
    pub async fn shared() -> Arc<ControlPlane> {
        static SHARED: OnceCell<Arc<ControlPlane>> = OnceCell::const_new();
        SHARED.get_or_init(ControlPlane::start).await.clone()
    }

    /// A second shared one, with no CRDs of herdbook's, for tests of Nodes or VMs in another cluster.
    pub async fn other() -> Arc<ControlPlane> {
        static OTHER: OnceCell<Arc<ControlPlane>> = OnceCell::const_new();
        OTHER.get_or_init(ControlPlane::start).await.clone()
    }

    /// A new one with KubeVirt's CRDs. It costs seconds and 300 MB.
    pub async fn start() -> Arc<ControlPlane> {
        let plane = ControlPlane::bare().await;
        plane.install_crds(&kubevirt_crds()).await;
        plane
    }

    /// A new one with no CRDs.
    pub async fn bare() -> Arc<ControlPlane> {
        // Fails only if a provider is installed already.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (scratch, port) = (Scratch::default(), free_port());
        let admin = Account {
            user: "admin".to_owned(),
            token: uuid::Uuid::new_v4().to_string(),
            namespace: "default".to_owned(),
            server: format!("https://127.0.0.1:{port}"),
            authority: write_keys(&scratch),
        };
        scratch.write("tokens.csv", format!("{},admin,admin,system:masters\n", admin.token));
        scratch.write("kubeconfig", admin.kubeconfig());
        let writes = json!({"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]});
        let rules = json!([{"level": "None", "users": ["admin", "system:apiserver"]}, writes]);
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
        scratch.write("audit.json", policy.to_string());

        let [etcd_url, peer_url] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = Command::new(tool("etcd"));
        etcd.env_clear().current_dir(scratch.path()).args([
            "--data-dir=etcd".to_owned(),
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
        ]);
        let etcd = Process::spawn(&mut etcd, scratch.path().join("etcd.log"));
        let (api_server, herdbook_crds) = Default::default();
        let plane = ControlPlane { admin, api_server, _etcd: etcd, port, etcd_url, herdbook_crds, scratch };
        plane.start_api_server().await;
        Arc::new(plane)
    }

    /// Reads one of the API server's files, such as `ca.key` or `server.crt`.
    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.scratch.path().join(name)).unwrap()
    }

    pub fn api_server_pid(&self) -> u32 {
        self.api_server.lock().as_ref().expect("the API server runs").pid()
    }

    /// Never on a shared control plane.
    pub fn stop_api_server(&self) {
        *self.api_server.lock() = None;
    }

    /// Starts it on the same port and data, and waits until it serves.
    pub async fn start_api_server(&self) {
        let mut command = Command::new(tool("kube-apiserver"));
        command.env_clear().current_dir(self.scratch.path()).args([
            &format!("--etcd-servers={}", self.etcd_url),
            &format!("--secure-port={}", self.port),
            &format!("--service-account-issuer={}", self.admin.server),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--enable-bootstrap-token-auth",
            "--authorization-mode=RBAC",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.0.0.0/24",
            // Both count on controllers that are not here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            // As on OpenShift.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
        ]);
        let mut server = Process::spawn(&mut command, self.scratch.path().join("kube-apiserver.log"));
        let client = self.admin.client();
        for path in ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"] {
            eventually("kube-apiserver serves", async || {
                assert_eq!(server.ended(), None, "kube-apiserver has ended");
                client.request_text(http::Request::get(path).body(Vec::new()).unwrap()).await
            })
            .await;
        }
        *self.api_server.lock() = Some(server);
    }

    /// kubectl as the administrator.
    pub fn kubectl(&self) -> tokio::process::Command {
        let mut kubectl = tokio::process::Command::new(tool("kubectl"));
        kubectl.env_clear().env("HOME", self.scratch.path()).env("KUBECONFIG", self.scratch.path().join("kubeconfig"));
        kubectl.kill_on_drop(true);
        kubectl
    }

    /// Applies a file or folder of CRDs, and waits until they are served.
    pub async fn install_crds(&self, path: &Path) {
        stdout_of(self.kubectl().args(["apply", "--server-side", "--validate=false", "-f"]).arg(path)).await;
        let established = ["wait", "--for=condition=Established", "--timeout=60s", "-f"];
        // kubectl gives up on a CRD that has no conditions yet.
        eventually("the CRDs are served", async || {
            self.kubectl().args(established).arg(path).output().await.unwrap().status.success()
        })
        .await;
    }

    /// Installs what `herdbook crds` prints, once. [`super::Herdbook::start`] and [`super::Lab::pool`] call it.
    pub async fn install_herdbook_crds(&self) {
        let install = async || {
            let crds = stdout_of(herdbook_command().arg("crds")).await;
            self.install_crds(&self.scratch.write("herdbook-crds.yaml", crds)).await;
        };
        self.herdbook_crds.get_or_init(install).await;
    }

    /// Every write that an account has tried so far. The administrator's are not logged.
    pub fn writes(&self, account: &Account) -> Vec<Write> {
        let log = fs::read_to_string(self.scratch.path().join("audit.log")).unwrap_or_default();
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(&account.user));
        let events = whole_lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        let write = |event: Value| {
            let text = |pointer| event.pointer(pointer).and_then(Value::as_str);
            let resource = [text("/objectRef/resource"), text("/objectRef/subresource")];
            Write {
                verb: text("/verb").unwrap_or_default().to_owned(),
                resource: resource.into_iter().flatten().collect::<Vec<_>>().join("/"),
                name: text("/objectRef/name").unwrap_or_default().to_owned(),
                code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
            }
        };
        events.filter(|event| event["user"]["username"] == account.user.as_str()).map(write).collect()
    }
}

/// KubeVirt's own CRDs where they lie beside the repository, and otherwise ours, which check no field.
fn kubevirt_crds() -> PathBuf {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR"));
    let real = repository.join("../shared/data/kubevirt");
    if real.exists() { real } else { repository.join("tests/support/kubevirt/crds.yaml") }
}

/// Writes the server's certificate and keys, and gives its authority.
fn write_keys(scratch: &Scratch) -> String {
    let (authority, accounts) = (super::Authority::new(scratch), KeyPair::generate().unwrap());
    authority.issue("server");
    scratch.write("accounts.key", accounts.serialize_pem());
    scratch.write("accounts.pub", accounts.public_key_pem());
    authority.pem()
}
