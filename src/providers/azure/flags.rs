//! What the operator decides about Azure. No pool can choose where a token goes.

use std::time::Duration;

use clap::{Args, FromArgMatches};
use herdbook_actors::Span;
use reqwest::Url;
use rustls::pki_types::CertificateDer;

use super::error::{Error, Result};
use crate::pem::{self, Pem};

#[derive(Clone, Debug, Args)]
#[group(id = "azure")]
pub struct Flags {
    /// Azure Resource Manager, for a sovereign cloud
    #[arg(long = "azure-arm-endpoint", value_name = "URL", default_value = "https://management.azure.com", value_parser = origin)]
    pub arm_endpoint: Url,
    /// Microsoft Entra ID, for a sovereign cloud
    #[arg(long = "azure-login-endpoint", value_name = "URL", default_value = "https://login.microsoftonline.com", value_parser = origin)]
    pub login_endpoint: Url,
    /// PEM certificates to trust for Azure's endpoints, instead of the system's
    #[arg(long = "azure-ca-file", value_name = "FILE", value_parser = roots)]
    pub ca: Option<Roots>,
    /// The user-assigned Azure identity for `identity: Managed` [default: the system-assigned one]
    #[arg(long = "azure-managed-client-id", value_name = "ID")]
    pub managed_client_id: Option<String>,
    /// How often Azure's power states are listed. A list of over four pages is read less often
    #[arg(long = "azure-poll-interval", value_name = "DURATION", default_value = "10s", value_parser = interval)]
    pub poll_interval: Duration,
}

#[derive(Clone, Debug)]
pub struct Roots(Vec<CertificateDer<'static>>);

impl Default for Flags {
    fn default() -> Flags {
        let command = Flags::augment_args(clap::Command::new("azure"));
        Flags::from_arg_matches(&command.get_matches_from(["azure"])).expect("each flag has a valid default")
    }
}

impl Flags {
    /// The unit of every wait for Azure. Polling less often does not slow down creates and deletes.
    pub(super) fn beat(&self) -> Duration {
        self.poll_interval.min(Duration::from_secs(10))
    }

    pub(super) fn client(&self, direct: bool) -> Result<reqwest::Client> {
        let failure = |error: reqwest::Error| Error::transport("Azure", error.into());
        let mut builder = crate::providers::http::client().timeout(Duration::from_secs(60));
        if let Some(Roots(roots)) = &self.ca {
            builder = pem::trust_only(builder, roots).map_err(failure)?;
        }
        if direct {
            builder = builder.no_proxy();
        }
        builder.build().map_err(failure)
    }
}

fn origin(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text)?;
    let bare = url.as_str() == format!("{}/", url.origin().ascii_serialization());
    anyhow::ensure!(url.scheme() == "https" && bare, "it must be https://HOST or https://HOST:PORT");
    Ok(url)
}

fn roots(path: &str) -> anyhow::Result<Roots> {
    Ok(Roots(Pem::open(path.as_ref())?.certificates()?))
}

fn interval(text: &str) -> anyhow::Result<Duration> {
    let span: Span = text.parse().map_err(anyhow::Error::msg)?;
    anyhow::ensure!((Span::millis(10)..=Span::minutes(10)).contains(&span), "it must be from 10ms to 10m");
    Ok(span.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_a_bare_https_origin() {
        assert_eq!(origin("https://arm.example:443").unwrap().as_str(), "https://arm.example/");
        for url in ["http://arm.example", "https://arm.example/path", "https://user@arm.example", "arm.example"] {
            assert!(origin(url).is_err(), "{url}");
        }
    }
}
