//! How vCenter's certificate is verified. There is no way to skip that.

use std::sync::Arc;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};

use crate::pem::{self, Pem};

#[derive(Clone, Debug, PartialEq)]
pub enum Trust {
    /// The certificate authorities of the system.
    System,
    /// These certificate authorities alone.
    Authorities(Vec<CertificateDer<'static>>),
    /// This one certificate, whatever its names and dates.
    Thumbprint { algorithm: &'static Algorithm, hex: String },
}

impl Trust {
    /// Reads PEM, or the base64 of PEM as Kubernetes' own `caBundle` fields have it.
    pub fn authorities(bundle: &str) -> Result<Trust, String> {
        let bundle = bundle.trim_start_matches('\u{feff}');
        let pem = BASE64_STANDARD.decode(bundle.split_whitespace().collect::<String>()).unwrap_or(bundle.into());
        Pem::new("caBundle", &pem).and_then(|pem| pem.certificates()).map(Trust::Authorities).map_err(|error| error.0)
    }

    /// Reads a SHA-256 or SHA-1 in hex, with or without colons.
    pub fn thumbprint(text: &str) -> Result<Trust, String> {
        let hex = text.trim().replace(':', "").to_ascii_uppercase();
        [&SHA256, &SHA1_FOR_LEGACY_USE_ONLY]
            .into_iter()
            .find(|algorithm| hex.len() == 2 * algorithm.output_len() && hex.bytes().all(|b| b.is_ascii_hexdigit()))
            .map(|algorithm| Trust::Thumbprint { algorithm, hex })
            .ok_or_else(|| "thumbprint is not a SHA-256 or SHA-1 in hex, such as 3F:A0:…".into())
    }

    pub(super) fn apply(&self, client: reqwest::ClientBuilder) -> anyhow::Result<reqwest::ClientBuilder> {
        Ok(match self {
            Trust::System => client,
            Trust::Authorities(roots) => pem::trust_only(client, roots)?,
            Trust::Thumbprint { algorithm, hex } => {
                let crypto = CryptoProvider::get_default().context("no cryptography is installed")?;
                let config =
                    ClientConfig::builder_with_provider(crypto.clone()).with_safe_default_protocol_versions()?;
                let signatures = crypto.signature_verification_algorithms;
                let pin = Arc::new(Pin { algorithm, hex: hex.clone(), signatures });
                let config = config.dangerous().with_custom_certificate_verifier(pin).with_no_client_auth();
                client.tls_backend_preconfigured(config)
            }
        })
    }
}

/// Accepts one certificate, from a server that proves that it has the key.
#[derive(Debug)]
struct Pin {
    algorithm: &'static Algorithm,
    hex: String,
    signatures: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let hash = digest(self.algorithm, certificate);
        let pairs: Vec<String> = hash.as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
        if pairs.concat() != self.hex {
            let shown = pairs.join(":");
            return Err(rustls::Error::General(format!("the certificate's thumbprint is {shown}, not the pool's")));
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.signatures)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.signatures)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.signatures.supported_schemes()
    }
}
