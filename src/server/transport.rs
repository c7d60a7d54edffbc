//! Serves a router over HTTP/1 and HTTP/2, with or without TLS, within the limits of [`accept_connections`].

use std::convert::Infallible;

use axum::body::Body;
use axum::{BoxError, Router};
use http_body_util::BodyExt;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_util::io::InspectWriter;
use tower::ServiceExt;

use super::connections::{Activity, accept_connections};
use super::tls::Certificate;

/// Bounds the memory that an HTTP/1 connection can hold with incomplete headers.
const MAX_HEADER_BYTES: usize = 64 << 10;

/// A request extension: the client's verified certificate, if the listener uses mutual TLS.
#[derive(Clone)]
pub struct ClientCertificate(pub CertificateDer<'static>);

pub async fn serve_http(listener: TcpListener, router: Router, mut tls: Option<Certificate>) -> Infallible {
    let handle_connection = move |stream: tokio::net::TcpStream, activity| {
        let (router, acceptor) = (router.clone(), tls.as_mut().map(Certificate::get_acceptor));
        async move {
            stream.set_nodelay(true)?;
            let Some(acceptor) = acceptor else { return serve_connection(stream, router, activity, None).await };
            let stream = acceptor.accept(stream).await?;
            let client = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned().map(ClientCertificate);
            serve_connection(stream, router, activity, client).await
        }
    };
    accept_connections(listener, handle_connection).await
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    activity: Activity,
    client: Option<ClientCertificate>,
) -> Result<(), BoxError> {
    let writes = activity.clone();
    let stream = InspectWriter::new(stream, move |_: &[u8]| writes.record_write());
    let service = tower::service_fn(move |mut request: http::Request<_>| {
        let guard = activity.begin_request();
        if let Some(client) = &client {
            request.extensions_mut().insert(client.clone());
        }
        let response = router.clone().oneshot(request);
        async move {
            // The body owns the guard, so the request stays in flight until the whole response is sent.
            let retain_guard = move |error: axum::Error| {
                let _ = &guard;
                error
            };
            Ok::<_, Infallible>(response.await?.map(|body| Body::new(body.map_err(retain_guard))))
        }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(MAX_HEADER_BYTES);
    builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)).await
}
