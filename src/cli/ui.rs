//! `ui`.

use std::fmt::Display;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::ExitCode;

use herdbook_actors::explain::{Library, State};
use herdbook_journal::Reader;
use reqwest::Url;

use super::BadInput;
use super::read::{Source, cannot_open};
use crate::server::{DEFAULT_ADDRESS, Server, Site};

#[derive(clap::Args)]
pub struct Args {
    /// The loopback address at which to serve a journal; port 0 takes any that is free
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS, requires = "journal")]
    listen: SocketAddr,
    #[command(flatten)]
    source: Source,
}

pub fn run(Args { listen, source }: Args) -> anyhow::Result<ExitCode> {
    let namespace = source.namespace.as_deref();
    if let Some(path) = &source.journal {
        if !listen.ip().is_loopback() {
            Err(BadInput(format!("{listen} is not a loopback address, so anyone could read the journal there")))?;
        }
        return serve([("The page", Reader::open(path).map_err(cannot_open)?)], listen, namespace);
    }
    // A running herdbook serves the page itself.
    let connection = source.connect()?;
    connection.ask(&State { limit: Some(1), ..State::default() })?;
    let page = link(connection.url().map_or("", Url::as_str), namespace)?;
    if source.tunnel().is_some() {
        writeln!(io::stdout(), "The page is at {page} until you press Ctrl-C")?;
        connection.wait_for_ctrl_c()?;
    } else {
        writeln!(io::stdout(), "The page is at {page}")?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Serves a page for each named journal, until Ctrl-C. For several, the port must be 0.
pub fn serve(
    journals: impl IntoIterator<Item = (impl Display, Reader)>,
    address: SocketAddr,
    namespace: Option<&str>,
) -> anyhow::Result<ExitCode> {
    let mut servers = Vec::new();
    for (name, journal) in journals {
        let server = Server::start(address, Site::of(Library::finished(journal)))?;
        writeln!(io::stdout(), "{name} is at {}", link(&format!("http://{}", server.address()), namespace)?)?;
        servers.push(server);
    }
    writeln!(io::stdout(), "Press Ctrl-C to stop.")?;
    super::runtime()?.block_on(tokio::signal::ctrl_c())?;
    Ok(ExitCode::SUCCESS)
}

fn link(server: &str, namespace: Option<&str>) -> anyhow::Result<Url> {
    let mut url = Url::parse(&format!("{}/", server.trim_end_matches('/')))?;
    url.set_fragment(namespace.map(|namespace| format!("namespace={namespace}")).as_deref());
    Ok(url)
}
