//! Where a running process listens.

use std::net::SocketAddr;
use std::path::PathBuf;

use kube::Client;

use super::guard::Guard;
use super::tls::{Certificate, TlsMode};
use super::tokens::Reviewer;
use super::{DEFAULT_ADDRESS, Server, Site};

#[derive(Clone, Debug, clap::Args)]
pub struct ListenFlags {
    /// Where to serve health and metrics, and on loopback the journal too; may be repeated
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: Vec<SocketAddr>,
    /// Where to serve the journal over TLS, to callers with a Kubernetes token
    #[arg(long, value_name = "ADDR", requires = "tls")]
    tls_listen: Option<SocketAddr>,
    /// A directory with tls.crt and tls.key for --tls-listen
    #[arg(long, value_name = "DIR", requires = "tls_listen")]
    tls: Option<PathBuf>,
}

impl ListenFlags {
    /// `client` checks the callers' tokens.
    pub fn start(&self, site: &Site, client: &Client) -> anyhow::Result<Vec<Server>> {
        let mut servers: Vec<Server> =
            self.listen.iter().map(|address| Server::start(*address, site.clone())).collect::<Result<_, _>>()?;
        if let Some((address, directory)) = self.tls_listen.zip(self.tls.as_ref()) {
            let guard = Guard::Tokens(Reviewer::new(client.clone(), site.library.clone()).into());
            let certificate = Certificate::load_directory(directory, TlsMode::ServerOnly)?;
            servers.push(Server::start_with(address, site.clone(), guard, Some(certificate))?);
        }
        servers.iter().for_each(|server| tracing::info!(address = %server.address(), "listening"));
        Ok(servers)
    }
}
