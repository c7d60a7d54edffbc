//! Reading the journal from elsewhere: over TLS with a token, and through a port-forward.

use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use http::Method;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};

use crate::support::*;

async fn token_for_herdbook(lab: &Lab, account: &str) -> String {
    let path = format!("/api/v1/namespaces/{}/serviceaccounts/{account}/token", lab.namespace);
    let reply = lab.send(Method::POST, &path, "json", &json!({"spec": {"audiences": ["herdbook"]}})).await.unwrap();
    reply["status"]["token"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_caller_sees_only_the_namespaces_that_it_may_read() {
    let (mine, scratch) = (Lab::new().await, Scratch::default());
    let theirs = mine.in_namespace(&format!("{}-theirs", mine.namespace)).await;
    let (address, authority) = (format!("127.0.0.1:{}", free_port()), Authority::new(&scratch));
    authority.issue_with_byte_order_marks("tls");
    let (own_vms, other_vms) = (KubeVirt::start(&mine).await, KubeVirt::start(&theirs).await);
    let flags = ["--tls-listen", &address, "--tls", scratch.path().to_str().unwrap(), "--namespace", &theirs.namespace];
    let herdbook = Herdbook::start_with(&mine, &flags).await;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "system:auth-delegator"});
    let subjects = json!([{"kind": "ServiceAccount", "name": "herdbook", "namespace": mine.namespace}]);
    let binding = Kind::global("rbac.authorization.k8s.io/v1", "ClusterRoleBinding");
    mine.apply(binding, &format!("{}-delegator", mine.namespace), json!({"roleRef": role, "subjects": subjects})).await;
    mine.pool("open", json!({"replicas": 1})).await;
    theirs.pool("hidden", json!({"replicas": 1})).await;
    let (own, other) = (own_vms.joined(1).await.remove(0), other_vms.joined(1).await.remove(0));

    let may_list = json!([{"apiGroups": ["herdbook.io"], "resources": ["herdpools"], "verbs": ["list"]}]);
    let tenant = mine.service_account("tenant").await;
    mine.grant(&tenant, may_list.clone()).await;
    mine.grant_everywhere(&mine.service_account("auditor").await, may_list).await;
    mine.service_account("nobody").await;
    let roots = reqwest::Certificate::from_pem_bundle(authority.pem().as_bytes()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only(roots).build().unwrap();
    let get = async |token: &str, path: &str| {
        let reply = client.get(format!("https://{address}{path}")).bearer_auth(token).send().await.unwrap();
        (reply.status().as_u16(), reply.text().await.unwrap_or_default())
    };

    assert_eq!(get("", "/healthz").await.0, 200);
    // The last is a good token, but one for the API server.
    for refused in ["", "nonsense", &tenant.token] {
        assert_eq!(get(refused, "/api/v1/state").await.0, 401);
    }
    assert_eq!(get(&token_for_herdbook(&mine, "nobody").await, "/api/v1/state").await.0, 403);
    let (auditor, tenant) = (token_for_herdbook(&mine, "auditor").await, token_for_herdbook(&mine, "tenant").await);
    for query in ["state", "why", "timeline?all=true", "diff?from=@1", "chart", "report", "export?format=jsonl"] {
        let path = format!("/api/v1/{query}");
        eventually(&format!("the auditor's {query} shows all"), async || {
            get(&auditor, &path).await.1.contains("hidden")
        })
        .await;
        let (status, text) = get(&tenant, &path).await;
        assert_eq!(
            (status, text.contains("open")),
            if query.starts_with("export") { (403, false) } else { (200, true) },
            "{text}"
        );
        assert!(!text.contains("hidden") && !text.contains(&theirs.namespace), "{query}: {text}");
    }
    let by_name =
        ["why?name=hiden".to_owned(), format!("timeline?name={other}"), "plan?pool=hidden&replicas=2".to_owned()];
    for query in by_name.into_iter().chain(["replay?pool=hidden".to_owned(), "verify".to_owned()]) {
        let (status, text) = get(&tenant, &format!("/api/v1/{query}")).await;
        assert!((400..500).contains(&status) && !text.contains(&theirs.namespace), "{query}: {text}");
    }
    assert_eq!(get(&tenant, &format!("/api/v1/state?namespace={}", theirs.namespace)).await.0, 403);

    let mut why = herdbook.command();
    why.args(["why", &own, "--server", &format!("https://{address}"), "--ca-file", &authority.certificate]);
    assert!(
        stdout_of(why.arg("--token-file").arg(scratch.write("token", format!("{tenant}\r\n"))))
            .await
            .contains("ScaleUp")
    );
    assert!(!herdbook.log().contains(&tenant));
}

#[tokio::test]
async fn a_kubeconfig_alone_reaches_the_controller_in_the_cluster() {
    let (lab, scratch) = (Lab::new().await, Scratch::default());
    let herdbook = Herdbook::start(&lab).await;
    lab.pool("workers", json!({"replicas": 0})).await;
    lab.pool_says("workers", "Ready").await;
    let kubelet = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoints = json!({"kubeletEndpoint": {"Port": kubelet.local_addr().unwrap().port()}});
    let status = json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": endpoints});
    lab.try_create(NODE, &lab.namespace, json!({"status": status})).await.unwrap();
    let labels = json!({"app.kubernetes.io/name": "herdbook", "app.kubernetes.io/component": "controller"});
    let spec = json!({"nodeName": lab.namespace, "containers": [{"name": "herdbook", "image": "herdbook"}]});
    lab.apply(POD, "herdbook-0", json!({"metadata": {"labels": labels}, "spec": spec})).await;
    lab.patch(POD, "herdbook-0/status", json!({"status": {"phase": "Running"}})).await;
    let _kubelet =
        tokio::spawn(forward_ports(kubelet, Authority::new(&scratch).issue("kubelet"), herdbook.address.clone()));

    let plugin = scratch.path().join("kubectl-herdbook");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_herdbook"), &plugin).unwrap();
    let mut kubectl = tokio::process::Command::new(tool("kubectl"));
    kubectl
        .env_clear()
        .env("PATH", scratch.path())
        .env("KUBECONFIG", scratch.write("admin", lab.plane.admin.kubeconfig()));
    kubectl.args(["herdbook", "status", "-o", "json"]);
    let elsewhere = kubectl.output().await.unwrap();
    assert!(
        String::from_utf8_lossy(&elsewhere.stderr).contains("no herdbook runs in the namespace herdbook"),
        "{elsewhere:?}"
    );
    let status = stdout_of(kubectl.arg(format!("--in-cluster={}", lab.namespace))).await;
    assert_eq!(serde_json::from_str::<Value>(&status).unwrap()["pools"][0]["name"], "workers");
}

/// Plays a kubelet's port-forward: a WebSocket whose messages start with 0 for data, and 1 for errors.
async fn forward_ports(listener: TcpListener, (certificate, key): (String, String), target: String) {
    let (chain, key) =
        (vec![CertificateDer::from_pem_file(certificate).unwrap()], PrivateKeyDer::from_pem_file(key).unwrap());
    let builder =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::CryptoProvider::get_default().unwrap().clone());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    while let Ok((stream, _)) = listener.accept().await {
        let mut socket =
            tokio_tungstenite::accept_hdr_async(acceptor.accept(stream).await.unwrap(), Kubelet).await.unwrap();
        for channel in [0, 1] {
            socket.send(Message::binary([&[channel][..], &8470u16.to_le_bytes()].concat())).await.unwrap();
        }
        let (mut pod, mut buffer) = (TcpStream::connect(&target).await.unwrap(), [0; 4096]);
        loop {
            tokio::select! {
                message = socket.next() => match message {
                    Some(Ok(Message::Binary(bytes))) => pod.write_all(&bytes[1..]).await.unwrap(),
                    _ => break,
                },
                Ok(size @ 1..) = pod.read(&mut buffer[1..]) => socket.send(Message::binary(buffer[..=size].to_vec())).await.unwrap(),
            }
        }
    }
}

struct Kubelet;

impl Callback for Kubelet {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        assert!(request.uri().to_string().ends_with("/herdbook-0?port=8470"), "{request:?}");
        response.headers_mut().insert("sec-websocket-protocol", "v4.channel.k8s.io".parse().unwrap());
        Ok(response)
    }
}
