//! A listener's TLS configuration, reloaded when its files are renewed.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustls::crypto::CryptoProvider;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

use crate::pem::Pem;

const RELOAD_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum TlsMode {
    /// HTTP/1, with no client certificate.
    ServerOnly,
    /// HTTP/2, with a client certificate that `ca.crt` has signed.
    MutualGrpc,
}

/// `tls.crt` and `tls.key` in a directory, as a Kubernetes Secret is mounted.
pub struct Certificate {
    directory: PathBuf,
    mode: TlsMode,
    acceptor: TlsAcceptor,
    read_at: Instant,
}

impl Certificate {
    pub fn load_directory(directory: &Path, mode: TlsMode) -> anyhow::Result<Certificate> {
        let open_file = |name| Pem::open(&directory.join(name));
        let (chain, key) = (open_file("tls.crt")?.certificates()?, open_file("tls.key")?.key()?);
        let provider = CryptoProvider::get_default().context("no TLS provider is installed")?;
        let verifier = match mode {
            TlsMode::ServerOnly => WebPkiClientVerifier::no_client_auth(),
            TlsMode::MutualGrpc => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(open_file("ca.crt")?.certificates()?);
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .build()
                    .with_context(|| format!("cannot use ca.crt in {}", directory.display()))?
            }
        };
        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .with_context(|| format!("cannot use tls.crt and tls.key in {}", directory.display()))?;
        config.alpn_protocols.extend((mode == TlsMode::MutualGrpc).then(|| b"h2".to_vec()));
        let acceptor = Arc::new(config).into();
        Ok(Certificate { directory: directory.to_owned(), mode, acceptor, read_at: Instant::now() })
    }

    pub(super) fn get_acceptor(&mut self) -> TlsAcceptor {
        if self.read_at.elapsed() > RELOAD_INTERVAL {
            self.read_at = Instant::now();
            match Certificate::load_directory(&self.directory, self.mode) {
                Ok(renewed) => *self = renewed,
                Err(error) => tracing::warn!("{error:#}; the last certificate stays in use"),
            }
        }
        self.acceptor.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn renewed_files_are_reloaded_and_invalid_files_are_ignored() {
        crate::pem::install_crypto_provider();
        let directory = tempfile::tempdir().unwrap();
        let issued = rcgen::generate_simple_self_signed([]).unwrap();
        let write_file = |name, text: String| std::fs::write(directory.path().join(name), text).unwrap();
        write_file("tls.crt", issued.cert.pem());
        write_file("ca.crt", issued.cert.pem());
        write_file("tls.key", issued.signing_key.serialize_pem());
        let mut certificate = Certificate::load_directory(directory.path(), TlsMode::MutualGrpc).unwrap();
        let original = certificate.get_acceptor();
        for (authority, expect_reload) in [(String::new(), false), (issued.cert.pem(), true)] {
            write_file("ca.crt", authority);
            tokio::time::advance(RELOAD_INTERVAL * 2).await;
            let current = certificate.get_acceptor();
            assert_eq!(!Arc::ptr_eq(current.config(), original.config()), expect_reload);
            assert_eq!(current.config().alpn_protocols, [b"h2"]);
        }
    }
}
