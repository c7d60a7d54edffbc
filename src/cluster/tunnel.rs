//! Reaches the controller's loopback listener from outside the cluster, as `kubectl port-forward` does.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_util::io::InspectWriter;

use super::api;
use crate::server::connections::accept_connections;

/// As the chart labels the controller's pod, and has it listen.
const SELECTOR: &str = "app.kubernetes.io/name=herdbook,app.kubernetes.io/component=controller";
const PORT: u16 = 8470;

/// Gives a local address that leads there for as long as the runtime runs.
pub async fn open(namespace: &str) -> anyhow::Result<SocketAddr> {
    let pods: Api<Pod> = Api::namespaced(api::find_cluster().await?.0, namespace);
    let listed = api::in_time(pods.list(&ListParams::default().labels(SELECTOR).fields("status.phase=Running"))).await;
    let listed = listed.map_err(|error| anyhow!("cannot find herdbook's pod: {}", api::cause(&error)))?;
    let is_ready = |pod: &&Pod| {
        let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.into_iter().any(|condition| condition.type_ == "Ready" && condition.status == "True")
    };
    let pod = listed.items.iter().max_by_key(is_ready).map(ResourceExt::name_any).with_context(|| {
        format!("no herdbook runs in the namespace {namespace}; name another with --in-cluster=NAMESPACE")
    })?;
    // Tried now, so that a missing right is told in its own words.
    drop(connect(&pods, &pod).await?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(accept_connections(listener, move |local, activity| {
        let (pods, pod) = (pods.clone(), pod.clone());
        async move {
            // A connection that sends nothing gets no port-forward.
            ensure!(local.peek(&mut [0]).await? > 0, "the client closed the connection");
            let _request = activity.begin_request();
            let mut local = InspectWriter::new(local, |_: &[u8]| activity.record_write());
            Ok(tokio::io::copy_bidirectional(&mut local, &mut connect(&pods, &pod).await?).await?)
        }
    }));
    Ok(address)
}

async fn connect(pods: &Api<Pod>, pod: &str) -> anyhow::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
    let forwarder = api::in_time(pods.portforward(pod, &[PORT])).await.map_err(|error| {
        anyhow!("cannot reach the pod {pod}: {}; that needs get and create on pods/portforward", api::cause(&error))
    });
    forwarder?.take_stream(PORT).context("the port was not forwarded")
}
