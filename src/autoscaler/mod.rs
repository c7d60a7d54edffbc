//! Cluster Autoscaler's externalgrpc service. Each pool with `spec.autoscaling` is a node group.
//!
//! Reads are answered from the actors' views. A change of size is one conditional write to the HerdPool, which the
//! actors then hear of like any other.

mod access;
mod board;
mod index;
mod service;
mod sizing;
mod template;

#[allow(clippy::all, reason = "generated")]
mod proto {
    tonic::include_proto!("clusterautoscaler.cloudprovider.v1.externalgrpc");
}

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kube::Client;
use tokio::net::TcpListener;

pub use access::AutoscalerFlags;
pub use board::Board;

use self::access::Audience;
use self::proto::cloud_provider_server::CloudProviderServer;
use crate::cluster::Mirror;
use crate::server::{Certificate, serve_http};

/// A listener that is bound, and does not answer yet.
pub struct Autoscaler {
    listener: TcpListener,
    tls: Option<Certificate>,
    audience: Audience,
}

impl Autoscaler {
    /// `None` unless `--autoscaler-listen` is given.
    pub async fn bind(flags: &AutoscalerFlags) -> anyhow::Result<Option<Autoscaler>> {
        let Some(address) = flags.autoscaler_listen else { return Ok(None) };
        let tls = flags.tls(address)?;
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen for the autoscaler on {address}"))?;
        Ok(Some(Autoscaler { listener, tls, audience: flags.audience() }))
    }

    /// Closes each connection at once, so that the caller dials again and may reach the leader.
    pub async fn turn_away(&self) -> Infallible {
        loop {
            if self.listener.accept().await.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    pub async fn serve(self, board: Arc<Board>, mirror: Arc<Mirror>, client: Client) -> Infallible {
        let service = CloudProviderServer::new(service::Service { board, mirror, client, audience: self.audience });
        serve_http(self.listener, axum::Router::new().fallback_service(service), self.tls).await
    }
}
