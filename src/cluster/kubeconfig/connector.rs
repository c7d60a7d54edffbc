//! Builds a Kubernetes client whose TLS accepts the same certificates as kubectl's.
//!
//! kube's own builder offers no access to the rustls configuration, which differs from Go's in three ways: it rejects
//! X.509 v1 client certificates, unusual private key labels, and a server certificate that is itself in the CA bundle.

use std::sync::Arc;
use std::time::Duration;

use axum::BoxError;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::AuthInfo;
use kube::{Client, Config};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore, SignatureScheme};
use secrecy::ExposeSecret;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt};
use x509_cert::der::Decode;

use crate::cli::BadInput;
use crate::pem::Pem;

/// Why no client can be built from a configuration. No message quotes a credential.
#[derive(Debug, thiserror::Error)]
pub enum ConnectorError {
    #[error("{0}")]
    Pem(#[from] BadInput),
    #[error("{0}-data is not valid base64")]
    Base64(&'static str),
    #[error("client-certificate and client-key must be set together")]
    IncompleteIdentity,
    #[error("client-key must be RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519")]
    UnsupportedKey,
    #[error("client-key does not match client-certificate")]
    KeyMismatch,
    #[error("certificate-authority contains no valid certificate")]
    NoAuthority,
    #[error("token contains a line break or another control character")]
    InvalidToken,
    #[error("tls-server-name is not a DNS name or an IP address")]
    InvalidServerName,
    #[error("the proxy URL must start with http:// or https://")]
    UnsupportedProxy,
    #[error("{}", crate::cluster::api::cause(.0))]
    Kube(kube::Error),
}

type TcpConnector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// The client never retries a request.
pub fn build_client(mut config: Config) -> Result<Client, ConnectorError> {
    // kube panics on such a token.
    if config.auth_info.token.as_ref().is_some_and(|token| HeaderValue::from_str(token.expose_secret()).is_err()) {
        return Err(ConnectorError::InvalidToken);
    }
    let tls = build_tls_config(&mut config)?;
    let tcp = build_tcp_connector(config.proxy_url.as_ref(), &tls)?;
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = ServerName::try_from(name).map_err(|_| ConnectorError::InvalidServerName)?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(tcp));
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_write_timeout(config.write_timeout);
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(ConnectorError::Kube)?)
        .layer(config.extra_headers_layer().map_err(ConnectorError::Kube)?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

fn build_tcp_connector(proxy_url: Option<&Uri>, tls: &ClientConfig) -> Result<TcpConnector, ConnectorError> {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    let Some(url) = proxy_url else {
        return Ok(TcpConnector::new(direct.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    // The matcher separates the URL's credentials from its address.
    let proxy = Matcher::builder().all(url.to_string()).build_strict().ok().and_then(|matcher| matcher.intercept(url));
    let proxy = proxy.filter(|_| matches!(url.scheme_str(), Some("http" | "https")));
    let proxy = proxy.ok_or(ConnectorError::UnsupportedProxy)?;
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
    let mut tunnel = Tunnel::new(proxy.uri().clone(), builder.wrap_connector(direct));
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(TcpConnector::new(tunnel.map_err(BoxError::from)))
}

/// Leaves system roots, reloading of a service account's CA, and certificates from `exec` plugins to kube.
fn build_tls_config(config: &mut Config) -> Result<ClientConfig, ConnectorError> {
    let identity = take_identity(&mut config.auth_info)?;
    // Go skips the certificates of a bundle that it cannot parse.
    let mut roots = RootCertStore::empty();
    if let Some(bundle) = &mut config.root_cert {
        bundle.retain(|certificate| roots.add(certificate.as_slice().into()).is_ok());
    }
    let mut tls = config.rustls_client_config().map_err(ConnectorError::Kube)?;
    if let Some(bundle) = config.root_cert.take()
        && !config.accept_invalid_certs
        && config.root_cert_file.is_none()
    {
        let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), tls.crypto_provider().clone());
        let inner = builder.build().map_err(|_| ConnectorError::NoAuthority)?;
        tls.dangerous().set_certificate_verifier(Arc::new(BundleVerifier { bundle, inner }));
    }
    if let Some((chain, key)) = identity {
        let key = tls.crypto_provider().key_provider.load_private_key(key.key()?);
        let identity = CertifiedKey::new(chain.certificates()?, key.map_err(|_| ConnectorError::UnsupportedKey)?);
        // Any other error means that rustls cannot parse the certificate, as with X.509 v1. The server validates it.
        if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
            return Err(ConnectorError::KeyMismatch);
        }
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    Ok(tls)
}

/// Removes the client certificate and key from `user`, and returns them in that order.
fn take_identity(user: &mut AuthInfo) -> Result<Option<(Pem, Pem)>, ConnectorError> {
    let (chain, key) = (user.client_certificate_data.take(), user.client_key_data.take());
    let chain = load_pem("client-certificate", chain.as_deref(), user.client_certificate.take())?;
    let key = load_pem("client-key", key.as_ref().map(ExposeSecret::expose_secret), user.client_key.take())?;
    if chain.is_some() != key.is_some() {
        return Err(ConnectorError::IncompleteIdentity);
    }
    Ok(chain.zip(key))
}

fn load_pem(field: &'static str, base64: Option<&str>, path: Option<String>) -> Result<Option<Pem>, ConnectorError> {
    let Some(base64) = base64 else { return Ok(path.map(|path| Pem::open(path.as_ref())).transpose()?) };
    let bytes = BASE64_STANDARD.decode(base64).map_err(|_| ConnectorError::Base64(field))?;
    Ok(Some(Pem::new(&format!("{field}-data"), &bytes)?))
}

/// Also trusts a server certificate that is itself in the CA bundle. Its name and validity period are still checked.
#[derive(Debug)]
struct BundleVerifier {
    bundle: Vec<Vec<u8>>,
    inner: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for BundleVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.bundle.iter().any(|trusted| **trusted == **leaf) {
            return self.inner.verify_server_cert(leaf, intermediates, name, ocsp_response, now);
        }
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        let parsed = x509_cert::Certificate::from_der(leaf).map_err(|_| CertificateError::BadEncoding)?;
        let (validity, now) = (parsed.tbs_certificate().validity(), Duration::from_secs(now.as_secs()));
        if now < validity.not_before.to_unix_duration() {
            Err(CertificateError::NotValidYet.into())
        } else if now > validity.not_after.to_unix_duration() {
            Err(CertificateError::Expired.into())
        } else {
            Ok(ServerCertVerified::assertion())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.inner.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.inner.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn certificate_in_bundle_is_trusted_only_for_its_name_and_validity_period() {
        crate::pem::install_crypto_provider();
        let mut params = CertificateParams::new(["api.test".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params.not_before, params.not_after) = (date_time_ymd(1971, 1, 1), date_time_ymd(1973, 1, 1));
        let [trusted, other] = [(); 2].map(|()| params.self_signed(&KeyPair::generate().unwrap()).unwrap());
        let mut roots = RootCertStore::empty();
        roots.add(trusted.der().clone()).unwrap();
        let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
        let inner = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
        let verifier = BundleVerifier { bundle: vec![trusted.der().to_vec()], inner };
        for (leaf, name, year, expected) in [
            (&trusted, "api.test", 1972, true),
            (&trusted, "other.test", 1972, false),
            (&trusted, "api.test", 1970, false),
            (&trusted, "api.test", 1974, false),
            (&other, "api.test", 1972, false),
        ] {
            let now = UnixTime::since_unix_epoch(Duration::from_hours((year - 1970) * 365 * 24));
            let result = verifier.verify_server_cert(leaf.der(), &[], &name.try_into().unwrap(), &[], now);
            assert_eq!(result.is_ok(), expected, "{name} in {year}: {result:?}");
        }
    }
}
