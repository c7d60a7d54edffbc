//! Where a reader's answers come from: a journal on disk, or a server.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use herdbook_actors::explain::{Export, Library, Query, QueryError, Scope};
use herdbook_journal::{Error, Reader, Seq};
use indicatif::ProgressBar;
use jiff::tz::TimeZone;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use tokio::runtime::Runtime;

use crate::cli::{BadInput, progress};
use crate::cluster::tunnel;
use crate::pem::{self, Pem};
use crate::server::{DEFAULT_ADDRESS, PREFIX};

/// The namespace that the chart is installed in, unless the operator chose another.
const HOME: &str = "herdbook";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for a replay of a large journal.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(600);

/// The flags that every reader takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Source")]
pub struct Source {
    /// Read this journal: a directory, or an exported file
    #[arg(long, value_name = "PATH", conflicts_with = "server")]
    pub journal: Option<PathBuf>,
    /// Ask this running herdbook [default: http://127.0.0.1:8470]
    #[arg(long, value_name = "URL", value_parser = server_url)]
    pub server: Option<Url>,
    /// Ask the herdbook in the cluster that kubectl would use, by a port-forward. The default for `kubectl herdbook`
    #[arg(long, value_name = "NAMESPACE", num_args = 0..=1, require_equals = true, default_missing_value = HOME, conflicts_with_all = ["journal", "server"])]
    in_cluster: Option<String>,
    /// A file with a Kubernetes token, for an https server
    #[arg(long, value_name = "FILE", requires = "server")]
    token_file: Option<PathBuf>,
    /// A file with the certificate authority of an https server [default: the system's]
    #[arg(long, value_name = "FILE", requires = "server")]
    ca_file: Option<PathBuf>,
    /// Show only this namespace
    #[arg(short, long)]
    pub namespace: Option<String>,
}

/// Answers queries, the same from either source. Use it outside any runtime.
pub struct Connection {
    backend: Backend,
    namespace: Option<String>,
    /// The zone in which times are typed and shown: the system's, which `TZ` overrides.
    pub zone: TimeZone,
}

enum Backend {
    Journal(Box<Library>, ProgressBar),
    Server { url: Url, client: reqwest::Client, runtime: Runtime },
}

fn server_url(text: &str) -> Result<Url, String> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{text}")).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| format!("write it like http://{DEFAULT_ADDRESS}"))
}

/// A path that holds no journal is wrong input; a journal that cannot be read is a failure.
pub fn cannot_open(error: Error) -> anyhow::Error {
    match error {
        Error::NotAJournal(_) | Error::Io { kind: ErrorKind::NotFound, .. } => BadInput(error.to_string()).into(),
        error => error.into(),
    }
}

impl Source {
    pub fn connect(&self) -> anyhow::Result<Connection> {
        let backend = match &self.journal {
            Some(path) => {
                let reader = Reader::open(path).map_err(cannot_open)?;
                let (start, bar) = (reader.first(), progress::records(reader.head().seq + 1 - reader.first()));
                let shown = bar.clone();
                let library =
                    Library::finished(reader).with_progress(move |seq| shown.set_position(seq.saturating_sub(start)));
                Backend::Journal(Box::new(library), bar)
            }
            None => self.server()?,
        };
        Ok(Connection { backend, namespace: self.namespace.clone(), zone: TimeZone::system() })
    }

    /// The namespace of the herdbook to forward a port to, if that is how it is reached.
    pub fn tunnel(&self) -> Option<&str> {
        self.in_cluster.as_deref().or((self.server.is_none() && crate::cli::is_kubectl_plugin()).then_some(HOME))
    }

    fn server(&self) -> anyhow::Result<Backend> {
        let runtime = crate::cli::runtime()?;
        let url = match (&self.server, self.tunnel()) {
            (Some(url), _) => url.clone(),
            (None, Some(namespace)) => format!("http://{}", runtime.block_on(tunnel::open(namespace))?).parse()?,
            (None, None) => format!("http://{DEFAULT_ADDRESS}").parse()?,
        };
        let mut client = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(ANSWER_TIMEOUT);
        if url.scheme() == "http" {
            // No certificate is checked over plain HTTP, so a machine without any can still read.
            client = client.no_proxy().tls_certs_only([]);
        } else if let Some(path) = &self.ca_file {
            client = pem::trust_only(client, &Pem::open(path)?.certificates()?)?;
        }
        if let Some(path) = &self.token_file {
            if url.scheme() != "https" {
                return Err(BadInput("a token is sent only to an https server".to_owned()).into());
            }
            let token =
                std::fs::read_to_string(path).map_err(|error| BadInput(format!("{}: {error}", path.display())))?;
            let bearer = HeaderValue::try_from(format!("Bearer {}", token.trim_start_matches('\u{feff}').trim()));
            let mut bearer = bearer.map_err(|_| BadInput(format!("{} does not hold one token", path.display())))?;
            bearer.set_sensitive(true);
            client = client.default_headers([(AUTHORIZATION, bearer)].into_iter().collect());
        }
        Ok(Backend::Server { url, client: client.build()?, runtime })
    }
}

impl Connection {
    /// For a journal that this process holds.
    pub fn to(library: Library, zone: TimeZone) -> Connection {
        Connection { backend: Backend::Journal(Box::new(library), ProgressBar::hidden()), namespace: None, zone }
    }

    /// The server's address, unless a journal is read directly.
    pub fn url(&self) -> Option<&Url> {
        if let Backend::Server { url, .. } = &self.backend { Some(url) } else { None }
    }

    /// Keeps a port-forward going.
    pub fn wait_for_ctrl_c(&self) -> std::io::Result<()> {
        if let Backend::Server { runtime, .. } = &self.backend {
            runtime.block_on(tokio::signal::ctrl_c())
        } else {
            Ok(())
        }
    }

    pub fn ask<Q: Query>(&self, query: &Q) -> anyhow::Result<Q::Answer> {
        self.ask_after(query, None)
    }

    /// A server first waits, for some seconds at most, until there is a record after `seq`.
    pub fn ask_after<Q: Query>(&self, query: &Q, seq: Option<Seq>) -> anyhow::Result<Q::Answer> {
        match &self.backend {
            Backend::Journal(library, bar) => {
                let answer = library.ask(query, self.scope(), self.zone.clone());
                bar.finish_and_clear();
                answer.map_err(refusal)
            }
            Backend::Server { url, client, runtime } => runtime.block_on(async {
                let request = client.post(endpoint(url, Q::NAME)).query(&self.common(seq)).json(query);
                let answer = send(request, url).await?.json().await;
                let unlike = || {
                    format!("{} does not answer as this release of herdbook does", url.origin().ascii_serialization())
                };
                answer.map_err(reqwest::Error::without_url).with_context(unlike)
            }),
        }
    }

    pub fn export(&self, export: &Export, out: &mut impl Write) -> anyhow::Result<()> {
        match &self.backend {
            Backend::Journal(library, bar) => {
                let written =
                    export.prepare(&library.inquiry(self.scope(), self.zone.clone())).map_err(refusal)?.write(out);
                bar.finish_and_clear();
                Ok(written?)
            }
            Backend::Server { url, client, runtime } => runtime.block_on(async {
                let request = client.get(endpoint(url, "export")).query(&self.common(None)).query(export);
                let (mut response, bar) = (send(request, url).await?, progress::bytes());
                while let Some(chunk) =
                    response.chunk().await.map_err(reqwest::Error::without_url).context("the export was cut short")?
                {
                    out.write_all(&chunk)?;
                    bar.inc(chunk.len() as u64);
                }
                Ok(out.flush()?)
            }),
        }
    }

    fn scope(&self) -> Scope {
        Scope::All.narrowed(self.namespace.as_deref())
    }

    fn common(&self, wait_after: Option<Seq>) -> [(&str, Option<String>); 3] {
        [
            ("tz", Some(self.zone_names())),
            ("namespace", self.namespace.clone()),
            ("waitAfter", wait_after.map(|seq| seq.to_string())),
        ]
    }

    /// The zone's name, and its offset for a server that has no database of zones.
    fn zone_names(&self) -> String {
        let offset = jiff::Timestamp::now().to_zoned(self.zone.clone()).strftime("%:z").to_string();
        self.zone.iana_name().map(|name| format!("{name},{offset}")).unwrap_or(offset)
    }
}

/// A question that is wrong is wrong input.
pub fn refusal(error: QueryError) -> anyhow::Error {
    match error {
        QueryError::BadInput(message) | QueryError::NotFound(message) => BadInput(message).into(),
        error => error.into(),
    }
}

fn endpoint(server: &Url, name: &str) -> String {
    format!("{}{PREFIX}{name}", server.as_str().trim_end_matches('/'))
}

async fn send(request: reqwest::RequestBuilder, url: &Url) -> anyhow::Result<reqwest::Response> {
    #[derive(Deserialize)]
    struct Refusal {
        error: String,
    }
    let server = url.origin().ascii_serialization();
    let response = request.send().await.map_err(|error| {
        let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
        if cause.starts_with("invalid peer certificate") {
            return anyhow!(
                "{server} is not trusted: {cause}; check the host name, or give its authority with --ca-file"
            );
        }
        anyhow!(
            "no herdbook answers at {server}: {cause}; give --server URL, --in-cluster, or a journal with --journal"
        )
    })?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    Err(match response.json().await {
        Ok(Refusal { error }) if matches!(status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND) => {
            BadInput(error).into()
        }
        Ok(Refusal { error }) => anyhow!(error),
        Err(_) => anyhow!("{server} answers {status}; is that herdbook's address?"),
    })
}
