//! Where the database is, and connections to it. The URL holds a password, so no part of it is ever shown.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::cli::BadInput;
use crate::pem::Pem;

/// The environment variable that holds the URL.
pub const VARIABLE: &str = "HERDBOOK_POSTGRES";

/// For each host of the URL, and for all of them with the login.
const DIAL_LIMIT: Duration = Duration::from_secs(2);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// A request that was given up must not stay queued for a lock, and a commit must have reached the disk.
const SESSION: &str = "
    SET lock_timeout = '3s';
    SET idle_in_transaction_session_timeout = '60s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

#[derive(clap::Args)]
pub struct PostgresFlag {
    /// Commit the journal to this database, so that another replica can take over: postgres://USER:PASSWORD@HOST/NAME
    #[arg(long, value_name = "URL", env = VARIABLE, hide_env_values = true, conflicts_with = "retention")]
    postgres: Option<String>,
}

impl PostgresFlag {
    pub fn is_given(&self) -> bool {
        self.postgres.is_some()
    }

    pub fn database(&self) -> Result<Option<Database>, BadInput> {
        self.postgres.as_deref().map(Database::parse).transpose()
    }
}

/// A database and how to log in to it.
#[derive(Clone)]
pub struct Database {
    config: Config,
    /// The file of the authorities to trust, in place of the system's.
    authorities: Option<PathBuf>,
}

/// Closed when dropped, even with a request unanswered.
pub struct Connection {
    pub client: Client,
    _driver: JoinSet<()>,
}

impl Database {
    /// TLS is required and verified under every `sslmode` but `disable`.
    pub fn parse(url: &str) -> Result<Database, BadInput> {
        let url = url.trim_start_matches('\u{feff}').trim();
        // Taken for unset, an empty Secret would have each replica keep a history of its own.
        if url.is_empty() {
            return Err(BadInput(format!("the PostgreSQL URL is empty; to do without a database, unset {VARIABLE}")));
        }
        let database = Database::read(url).ok_or_else(|| {
            BadInput(
                "the PostgreSQL URL is not of the form postgres://USER:PASSWORD@HOST:PORT/NAME?OPTIONS, or has an \
                 unknown option; percent-encode any @ ? & or % in the user or password"
                    .to_owned(),
            )
        })?;
        database.roots().map_err(|error| BadInput(format!("{error:#}")))?;
        Ok(database)
    }

    fn read(url: &str) -> Option<Database> {
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let is_url = ["postgres://", "postgresql://"].iter().any(|scheme| place.starts_with(scheme));
        if !is_url || place.matches('@').count() > 1 || query.contains('@') {
            return None;
        }
        // The client library knows neither `sslrootcert` nor the modes that verify.
        let (mut mode, mut authorities, mut others) = (SslMode::Require, None, Vec::new());
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=')? {
                ("sslmode", "disable") => mode = SslMode::Disable,
                ("sslmode", "allow" | "prefer" | "require" | "verify-ca" | "verify-full") => mode = SslMode::Require,
                ("sslrootcert", "system") => authorities = None,
                ("sslrootcert", path) => {
                    authorities = Some(percent_encoding::percent_decode_str(path).decode_utf8().ok()?.as_ref().into());
                }
                _ => others.push(option),
            }
        }
        let mut config: Config = format!("{place}?{}", others.join("&")).parse().ok()?;
        config.ssl_mode(mode).target_session_attrs(TargetSessionAttrs::ReadWrite);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(DIAL_LIMIT);
        }
        if config.get_application_name().is_none() {
            config.application_name("herdbook");
        }
        (!config.get_hosts().is_empty()).then_some(Database { config, authorities })
    }

    /// Read for each connection, so that a renewed file needs no restart.
    fn roots(&self) -> anyhow::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        match &self.authorities {
            _ if self.config.get_ssl_mode() == SslMode::Disable => {}
            Some(path) => {
                roots.add_parsable_certificates(Pem::open_as("the file of sslrootcert", path)?.certificates()?);
                ensure!(!roots.is_empty(), "the file of sslrootcert holds no certificate that can be used");
            }
            None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        }
        Ok(roots)
    }

    pub async fn connect(&self) -> anyhow::Result<Connection> {
        let provider = CryptoProvider::get_default().context("no TLS provider is installed")?;
        let tls = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let tls = MakeRustlsConnect::new(tls.with_root_certificates(self.roots()?).with_no_client_auth());
        let connect = async {
            let (client, connection) = self.config.connect(tls).await?;
            let mut driver = JoinSet::new();
            // The client's next request fails with it.
            driver.spawn(async move { _ = connection.await });
            client.batch_execute(SESSION).await?;
            Ok(Connection { client, _driver: driver })
        };
        within(CONNECT_LIMIT, connect).await.context("cannot connect")
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> anyhow::Result<T> {
    Ok(timeout(limit, request).await.ok().with_context(|| format!("no answer within {}s", limit.as_secs()))??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_url_is_named() {
        assert!(Database::parse("\n").err().unwrap().0.contains("is empty"));
    }
}
