//! Connection URIs, and the two transports: a Unix socket, and TLS that is always verified.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use reqwest::Url;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use crate::pem::Pem;

const DEFAULT_TLS_PORT: u16 = 16514;
const MODULAR_DAEMON_SOCKET: &str = "/run/libvirt/virtqemud-sock";
const MONOLITHIC_DAEMON_SOCKET: &str = "/run/libvirt/libvirt-sock";

/// A parsed connection URI.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Uri {
    address: Address,
    /// `/system` or `/session`.
    path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Address {
    Unix { socket: Option<String> },
    Tls { host: String, port: u16 },
}

/// No variant quotes the URI, which may contain a password.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UriError {
    #[error("must be qemu+tls://HOST/system, qemu:///system or qemu+unix:///system?socket=PATH")]
    Unsupported,
    #[error("has the unsupported parameter {0:?}; only a Unix socket takes a parameter, socket=PATH")]
    Parameter(String),
    #[error("must have an absolute path in its socket parameter")]
    SocketPath,
}

impl Uri {
    pub fn parse(text: &str) -> Result<Uri, UriError> {
        let url = Url::parse(text).map_err(|_| UriError::Unsupported)?;
        let has_user = !url.username().is_empty() || url.password().is_some();
        let mut address = match (url.scheme(), url.host_str().filter(|host| !host.is_empty()), url.path()) {
            ("qemu" | "qemu+unix", None, "/system" | "/session") => Address::Unix { socket: None },
            ("qemu" | "qemu+tls", Some(host), "/system") if !has_user => {
                Address::Tls { host: host.to_ascii_lowercase(), port: url.port().unwrap_or(DEFAULT_TLS_PORT) }
            }
            _ => return Err(UriError::Unsupported),
        };
        for (key, value) in url.query_pairs() {
            match &mut address {
                Address::Unix { socket } if key == "socket" => *socket = Some(value.into_owned()),
                _ => return Err(UriError::Parameter(key.into_owned())),
            }
        }
        match &address {
            Address::Unix { socket: Some(socket) } if !socket.starts_with('/') => Err(UriError::SocketPath),
            Address::Unix { socket: None } if url.path() == "/session" => Err(UriError::SocketPath),
            _ => Ok(Uri { address, path: url.path().to_owned() }),
        }
    }

    pub fn is_local(&self) -> bool {
        matches!(self.address, Address::Unix { .. })
    }

    pub fn is_system(&self) -> bool {
        self.path == "/system"
    }

    /// Returns the URI that the daemon opens on its side.
    pub(super) fn to_driver_uri(&self) -> String {
        format!("qemu://{}", self.path)
    }
}

impl Display for Uri {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path;
        match &self.address {
            Address::Unix { socket: None } => write!(formatter, "qemu://{path}"),
            Address::Unix { socket: Some(socket) } => write!(formatter, "qemu+unix://{path}?socket={socket}"),
            Address::Tls { host, port: DEFAULT_TLS_PORT } => write!(formatter, "qemu+tls://{host}{path}"),
            Address::Tls { host, port } => write!(formatter, "qemu+tls://{host}:{port}{path}"),
        }
    }
}

/// A client certificate, and the certificate authorities that may sign a daemon's certificate.
#[derive(Clone)]
pub struct TlsCredentials(Arc<ClientConfig>);

impl TlsCredentials {
    pub fn new(authorities: &Pem, certificate: &Pem, key: &Pem) -> anyhow::Result<TlsCredentials> {
        let mut roots = RootCertStore::empty();
        authorities.certificates()?.into_iter().try_for_each(|root| roots.add(root))?;
        let provider = CryptoProvider::get_default().context("no cryptography provider is installed")?;
        let config = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(certificate.certificates()?, key.key()?)?;
        Ok(TlsCredentials(Arc::new(config)))
    }
}

pub(super) trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

/// A daemon's address, with the credentials for it.
pub struct Endpoint {
    pub uri: Uri,
    pub tls: Option<TlsCredentials>,
}

impl Endpoint {
    pub(super) async fn open_stream(&self) -> io::Result<Box<dyn ByteStream>> {
        match (&self.uri.address, &self.tls) {
            (Address::Unix { socket }, _) => {
                let socket = socket.as_deref().unwrap_or_else(|| find_default_socket());
                Ok(Box::new(UnixStream::connect(socket).await?))
            }
            (Address::Tls { host, port }, Some(credentials)) => open_tls_stream(host, *port, credentials).await,
            (Address::Tls { .. }, None) => Err(io::Error::other("a TLS URI requires credentialsSecret")),
        }
    }
}

fn find_default_socket() -> &'static str {
    if Path::new(MODULAR_DAEMON_SOCKET).exists() { MODULAR_DAEMON_SOCKET } else { MONOLITHIC_DAEMON_SOCKET }
}

async fn open_tls_stream(host: &str, port: u16, credentials: &TlsCredentials) -> io::Result<Box<dyn ByteStream>> {
    let host = host.trim_matches(['[', ']']);
    let server_name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let tcp_stream = TcpStream::connect((host, port)).await?;
    tcp_stream.set_nodelay(true)?;
    let mut stream = TlsConnector::from(credentials.0.clone()).connect(server_name, tcp_stream).await?;
    // The daemon checks the client certificate after the handshake, and sends the byte 1 if it accepts it.
    match stream.read_u8().await {
        Ok(1) => Ok(Box::new(stream)),
        _ => Err(io::Error::other("the daemon rejected the client certificate")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn supported_uris_are_normalized() {
        let cases = [
            ("qemu+unix:///system", "qemu:///system"),
            ("qemu:///session?socket=/a%20b/sock", "qemu+unix:///session?socket=/a b/sock"),
            ("qemu://Host.Example.com:16514/system", "qemu+tls://host.example.com/system"),
            ("qemu+tls://[2001:db8::1]:1/system", "qemu+tls://[2001:db8::1]:1/system"),
        ];
        for (text, expected) in cases {
            assert_eq!(Uri::parse(text).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn unverified_and_unsupported_transports_are_rejected() {
        let cases = [
            ("qemu+tcp://host.example.com/system", UriError::Unsupported),
            ("qemu+ssh://host.example.com/system", UriError::Unsupported),
            ("qemu+tls://user:password@host.example.com/system", UriError::Unsupported),
            ("qemu+tls:///system", UriError::Unsupported),
            ("qemu:///embed", UriError::Unsupported),
            ("qemu+tls://host.example.com/system?no_verify=1", UriError::Parameter("no_verify".into())),
            ("qemu+tls://host.example.com/system?socket=/a", UriError::Parameter("socket".into())),
            ("qemu:///system?socket=relative", UriError::SocketPath),
            ("qemu:///session", UriError::SocketPath),
        ];
        for (text, expected) in cases {
            assert_eq!(Uri::parse(text), Err(expected), "{text}");
        }
    }
}
