//! Kubeconfigs in the formats of common distributions work wherever kubectl accepts them.

use base64::prelude::{BASE64_STANDARD, Engine};
use herdbook::cluster::{api, kubeconfig};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use super::*;

const RSA: &str = "genrsa -traditional -out client.key 2048";
/// Writes an `EC PARAMETERS` block before the SEC1 key.
const ECDSA: &str = "ecparam -name prime256v1 -genkey -out client.key";
const ED25519: &str = "genpkey -algorithm ed25519 -out client.key";

struct KubeconfigFixture {
    lab: Lab,
    scratch: Scratch,
}

impl KubeconfigFixture {
    async fn new() -> KubeconfigFixture {
        let lab = Lab::new().await;
        lab.plane.install_herdbook_crds().await;
        KubeconfigFixture { lab, scratch: Scratch::default() }
    }

    async fn run_openssl(&self, arguments: &str) -> String {
        stdout_of(Command::new("openssl").current_dir(self.scratch.path()).args(arguments.split(' '))).await
    }

    /// Returns an administrator's certificate of X.509 `version` 1 or 3, and its key, as PEM.
    async fn issue_identity(&self, key_command: &str, version: u8) -> (String, String) {
        self.scratch.write("ca.crt", &self.lab.plane.admin.authority);
        self.scratch.write("ca.key", self.lab.plane.read_file("ca.key"));
        self.run_openssl(key_command).await;
        let help = Command::new("openssl").args(["req", "-help"]).output().await.unwrap();
        // From OpenSSL 3.2 on, a certificate without extensions is v3 unless this flag is given.
        let has_v1_flag = String::from_utf8_lossy(&[help.stdout, help.stderr].concat()).contains("-x509v1");
        let version_flag = match version {
            1 if has_v1_flag => " -x509v1",
            1 => "",
            _ => " -addext extendedKeyUsage=clientAuth",
        };
        let request = "req -new -key client.key -subj /CN=admin/O=system:masters -config /dev/null";
        self.run_openssl(&format!("{request} -CA ca.crt -CAkey ca.key -out client.crt{version_flag}")).await;
        let certificate = self.run_openssl("x509 -in client.crt -text").await;
        assert!(certificate.contains(&format!("Version: {version}")), "{certificate}");
        (certificate, std::fs::read_to_string(self.scratch.path().join("client.key")).unwrap())
    }

    /// Returns the administrator's kubeconfig with these JSON merge patches applied.
    fn build_kubeconfig(&self, cluster_patch: Value, user_patch: Value) -> Value {
        let mut kubeconfig: Value = serde_json::from_str(&self.lab.plane.admin.kubeconfig()).unwrap();
        json_patch::merge(&mut kubeconfig["clusters"][0]["cluster"], &cluster_patch);
        json_patch::merge(&mut kubeconfig["users"][0]["user"], &user_patch);
        kubeconfig
    }

    /// Asserts that kubectl, the Secret loader and herdbook's own loader all return `expected` for `bytes`.
    async fn assert_authenticates(&self, case: &str, bytes: impl AsRef<[u8]>, expected: bool) {
        let path = self.scratch.write("kubeconfig", &bytes);
        let mut kubectl = self.lab.plane.kubectl();
        let output = kubectl.env("KUBECONFIG", &path).args(["get", "--raw=/api/v1/namespaces/default"]).output().await;
        assert_eq!(output.as_ref().unwrap().status.success(), expected, "{case}, kubectl: {output:?}");

        let remote = kubeconfig::connect(bytes.as_ref()).unwrap_or_else(|error| panic!("{case}: {error}"));
        let result = api::cluster_uid(&remote.client).await;
        assert_eq!(result.is_ok(), expected, "{case}, in a Secret: {result:?}");

        let paths = format!("{}:{}", self.scratch.path().join("missing").display(), path.display());
        let (is_success, output) = self.run_doctor(&paths).await;
        assert_eq!(is_success, expected, "{case}, as KUBECONFIG: {output}");
    }

    async fn run_doctor(&self, paths: &str) -> (bool, String) {
        let mut doctor = herdbook_command();
        doctor.env("KUBECONFIG", paths).args(["doctor", "--namespace", &self.lab.namespace]);
        let output = doctor.output().await.unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// Encodes as the `base64` command does, in lines of 76 characters.
fn encode_wrapped(text: &str) -> String {
    text.as_bytes().chunks(57).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n").collect()
}

fn build_user((certificate, key): (String, String), encode: fn(&str) -> String) -> Value {
    json!({"token": null, "client-certificate-data": encode(&certificate), "client-key-data": encode(&key)})
}

#[tokio::test]
async fn client_certificates_of_common_distributions_authenticate() {
    let fixture = KubeconfigFixture::new().await;
    for (case, key_command, version) in
        [("kubeadm, kind", RSA, 3), ("MicroK8s", RSA, 1), ("k3s, RKE2", ECDSA, 3), ("Talos", ED25519, 3)]
    {
        let (certificate, mut key) = fixture.issue_identity(key_command, version).await;
        if key_command == ED25519 {
            key = key.replace("PRIVATE KEY", "ED25519 PRIVATE KEY");
        }
        let chain = certificate + &fixture.lab.plane.admin.authority;
        let user = build_user((chain, key), |text| BASE64_STANDARD.encode(text));
        fixture.assert_authenticates(case, fixture.build_kubeconfig(json!({}), user).to_string(), true).await;
    }
}

#[tokio::test]
async fn server_certificate_is_verified_as_by_kubectl() {
    let fixture = KubeconfigFixture::new().await;
    let (plane, other) = (&fixture.lab.plane, Authority::new(&fixture.scratch).pem());
    let trust = |pem: &str| json!({"certificate-authority-data": BASE64_STANDARD.encode(pem)});
    let mut pinned_with_wrong_name = trust(&plane.read_file("server.crt"));
    pinned_with_wrong_name["tls-server-name"] = json!("other.test");
    let unparsable = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (case, cluster, expected) in [
        ("CA bundle", trust(&format!("# comment\n{other}{unparsable}{}", plane.admin.authority)), true),
        ("server certificate as CA", trust(&plane.read_file("server.crt")), true),
        ("tls-server-name", json!({"tls-server-name": "localhost"}), true),
        ("trailing slash", json!({"server": format!("{}/", plane.admin.server)}), true),
        ("other CA", trust(&other), false),
        ("wrong tls-server-name", json!({"tls-server-name": "other.test"}), false),
        ("server certificate as CA, wrong name", pinned_with_wrong_name, false),
    ] {
        fixture.assert_authenticates(case, fixture.build_kubeconfig(cluster, json!({})).to_string(), expected).await;
    }
}

#[tokio::test]
async fn encodings_and_empty_fields_are_read_as_by_kubectl() {
    let fixture = KubeconfigFixture::new().await;
    let cluster = json!({"tls-server-name": "", "proxy-url": "", "certificate-authority": ""});
    let user = json!({"client-certificate-data": "", "client-key-data": "", "tokenFile": "", "as": "", "exec": null});
    let mut kubeconfig = fixture.build_kubeconfig(cluster, user);
    let unused_user = json!({"name": "unused", "user": {"tokenFile": "/dev/null"}});
    kubeconfig["users"].as_array_mut().unwrap().push(unused_user);
    let windows_text = format!("\u{feff}{}", serde_saphyr::to_string(&kubeconfig).unwrap().replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows_text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fixture.assert_authenticates("UTF-8 with BOM and CRLF", windows_text, true).await;
    fixture.assert_authenticates("UTF-16", utf16, true).await;
}

#[tokio::test]
async fn pool_works_with_wrapped_base64_and_x509_v1_certificate() {
    let fixture = KubeconfigFixture::new().await;
    let lab = &fixture.lab;
    let cluster = json!({"certificate-authority-data": encode_wrapped(&lab.plane.admin.authority)});
    let user = build_user(fixture.issue_identity(RSA, 1).await, encode_wrapped);
    let kubeconfig = fixture.build_kubeconfig(cluster, user).to_string();
    fixture.assert_authenticates("wrapped base64", &kubeconfig, true).await;

    let (_kubevirt, _herdbook) = (KubeVirt::start(lab).await, Herdbook::start(lab).await);
    lab.secret("guest", json!({"value": kubeconfig})).await;
    lab.pool("workers", json!({"replicas": 1, "cluster": {"kubeconfigSecret": {"name": "guest"}}})).await;
    lab.pool_ready("workers", 1).await;
}

#[tokio::test]
async fn own_kubeconfig_connects_through_an_authenticating_proxy() {
    let fixture = KubeconfigFixture::new().await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let cluster = json!({"proxy-url": format!("http://user:p%40ss@{}", proxy.local_addr().unwrap())});
    let path = fixture.scratch.write("kubeconfig", fixture.build_kubeconfig(cluster, json!({})).to_string());
    let target = fixture.lab.plane.admin.server.replace("https://", "");
    let mut requests = Vec::new();
    let serve_proxy = async {
        loop {
            let (mut client, mut request) = (BufReader::new(proxy.accept().await.unwrap().0), String::new());
            while client.read_line(&mut request).await.unwrap() > "\r\n".len() {}
            requests.push(request);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut server = TcpStream::connect(&target).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    };
    let (is_success, output) = tokio::select! {
        result = fixture.run_doctor(path.to_str().unwrap()) => result,
        never = serve_proxy => never,
    };
    assert!(is_success, "{output}");
    assert!(requests[0].starts_with(&format!("CONNECT {target} ")), "{requests:?}");
    assert!(requests[0].contains(&BASE64_STANDARD.encode("user:p@ss")), "{requests:?}");
}

#[tokio::test]
async fn invalid_credentials_are_named_without_being_quoted() {
    let fixture = KubeconfigFixture::new().await;
    let (certificate, _) = fixture.issue_identity(ECDSA, 3).await;
    let (_, other_key) = fixture.issue_identity(ECDSA, 3).await;
    let p521 = fixture.issue_identity("ecparam -name secp521r1 -genkey -out client.key", 3).await;
    for (user, expected) in [
        (json!({"token": "hunter2\n"}), "token contains a line break"),
        (json!({"client-key-data": "hunter2!"}), "client-key-data is not valid base64"),
        (json!({"client-key-data": encode_wrapped(&other_key)}), "must be set together"),
        (build_user((certificate, other_key), encode_wrapped), "client-key does not match"),
        (build_user(p521, encode_wrapped), "ECDSA P-256 or P-384"),
    ] {
        let error =
            kubeconfig::connect(fixture.build_kubeconfig(json!({}), user).to_string().as_bytes()).err().unwrap();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}
