//! Who may call, and which cluster's pools each caller sees.
//!
//! An autoscaler deletes the machines that have no Node in its own cluster, so it must never see another's.

use std::net::SocketAddr;
use std::path::PathBuf;

use herdbook_actors::{PoolKey, PoolSpec};
use tonic::{Request, Status};
use x509_cert::der::Decode;

use crate::cli::BadInput;
use crate::server::{Certificate, ClientCertificate, TlsMode};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster Autoscaler")]
pub struct AutoscalerFlags {
    /// Serve Cluster Autoscaler's externalgrpc protocol here. Off loopback it needs --autoscaler-tls
    #[arg(long, value_name = "ADDR")]
    pub autoscaler_listen: Option<SocketAddr>,
    /// A directory with tls.crt and tls.key, and the ca.crt that signs the autoscalers' client certificates
    #[arg(long, value_name = "DIR", requires = "autoscaler_listen")]
    autoscaler_tls: Option<PathBuf>,
    /// Bind the client certificate with this common name to the cluster of a kubeconfig Secret (NAME=NAMESPACE/SECRET),
    /// or to this one (NAME=local). Once any is given, other certificates are refused
    #[arg(long, value_name = "NAME=CLUSTER", requires = "autoscaler_tls", value_parser = binding)]
    autoscaler_client: Vec<(String, Home)>,
}

/// The cluster that a pool's Nodes are in.
#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    Local,
    Kubeconfig { namespace: String, secret: String },
}

impl Home {
    pub fn of(pool: &PoolKey, spec: &PoolSpec) -> Home {
        match &spec.cluster {
            None => Home::Local,
            Some(cluster) => Home::Kubeconfig {
                namespace: pool.namespace.to_string(),
                secret: cluster.kubeconfig_secret.name.clone(),
            },
        }
    }
}

fn binding(text: &str) -> Result<(String, Home), &'static str> {
    let wrong = "write NAME=NAMESPACE/SECRET or NAME=local";
    let (name, cluster) = text.rsplit_once('=').filter(|(name, _)| !name.is_empty()).ok_or(wrong)?;
    let home = match PoolKey::parse(cluster) {
        Some(key) => Home::Kubeconfig { namespace: key.namespace.to_string(), secret: key.name.to_string() },
        None if cluster == "local" => Home::Local,
        None => return Err(wrong),
    };
    Ok((name.to_owned(), home))
}

impl AutoscalerFlags {
    pub(super) fn tls(&self, address: SocketAddr) -> anyhow::Result<Option<Certificate>> {
        let Some(directory) = &self.autoscaler_tls else {
            let open = format!(
                "the autoscaler's listener on {address} could delete machines for anyone; give --autoscaler-tls"
            );
            return if address.ip().is_loopback() { Ok(None) } else { Err(BadInput(open).into()) };
        };
        Certificate::load_directory(directory, TlsMode::MutualGrpc).map(Some)
    }

    pub(super) fn audience(&self) -> Audience {
        Audience(self.autoscaler_client.clone())
    }
}

pub struct Audience(Vec<(String, Home)>);

impl Audience {
    /// The ways in which pools name the caller's cluster.
    pub fn homes<T>(&self, request: &Request<T>) -> Result<Vec<Home>, Status> {
        if self.0.is_empty() {
            return Ok(vec![Home::Local]);
        }
        let name = common_name(request).unwrap_or_default();
        let homes: Vec<Home> =
            self.0.iter().filter(|(bound, _)| *bound == name).map(|(_, home)| home.clone()).collect();
        let unbound =
            || Status::permission_denied(format!("no --autoscaler-client binds the certificate {name:?} to a cluster"));
        if homes.is_empty() { Err(unbound()) } else { Ok(homes) }
    }
}

fn common_name<T>(request: &Request<T>) -> Option<String> {
    let certificate = x509_cert::Certificate::from_der(&request.extensions().get::<ClientCertificate>()?.0).ok()?;
    Some(certificate.tbs_certificate().subject().common_name().ok()??.value().into_owned())
}
