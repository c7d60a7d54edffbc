//! The HTTP listener: health, readiness and the journal's API. It only reads, and runs on threads of its own.

mod api;
pub(crate) mod connections;
mod export;
mod guard;
mod listeners;
mod page;
mod tls;
mod tokens;
mod transport;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router, middleware};
use herdbook_actors::explain::Library;
use herdbook_journal::Reader;
use tokio::runtime::Runtime;

pub use api::{Failure, PREFIX};
use guard::Guard;
pub use listeners::ListenFlags;
pub(crate) use tls::{Certificate, TlsMode};
pub(crate) use transport::{ClientCertificate, serve_http};

/// Where `run` listens, and readers look, unless told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8470";

/// Says why the process is not ready, if it is not. It is called on the server's thread.
pub type Readiness = Arc<dyn Fn() -> Result<(), String> + Send + Sync>;

/// What a listener serves.
#[derive(Clone)]
pub struct Site {
    pub library: Arc<Library>,
    pub readiness: Readiness,
    /// Routes that anyone may use, such as `/metrics`.
    pub open: Router,
}

impl Site {
    /// For a journal that is being written.
    pub fn live(reader: Reader, readiness: Readiness) -> Site {
        Site { readiness, ..Site::of(Library::live(reader, || jiff::Timestamp::now().as_millisecond())) }
    }

    /// Always ready, and with no further routes.
    pub fn of(library: Library) -> Site {
        Site { library: Arc::new(library), readiness: Arc::new(|| Ok(())), open: Router::new() }
    }

    fn router(self, guard: Guard) -> Router {
        let Site { library, readiness, open } = self;
        let ready = async move || match readiness() {
            Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
            Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
        };
        let guarded = api::routes().merge(page::routes()).layer(Extension(library));
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .merge(open)
            .merge(guarded.layer(middleware::from_fn_with_state(guard, guard::admit)))
    }
}

/// A running listener. Dropping it stops it.
pub struct Server {
    address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Server {
    /// Binds the address and returns at once. It may be called inside or outside a runtime.
    ///
    /// Off loopback only health, readiness and the open routes are served: the journal is refused.
    pub fn start(address: SocketAddr, site: Site) -> anyhow::Result<Server> {
        Server::start_with(address, site, Guard::Local(address.ip()), None)
    }

    fn start_with(address: SocketAddr, site: Site, guard: Guard, tls: Option<Certificate>) -> anyhow::Result<Server> {
        let server = Server::listen(address, site.router(guard), tls);
        server.with_context(|| format!("cannot listen on {address} (--listen chooses another)"))
    }

    fn listen(address: SocketAddr, router: Router, tls: Option<Certificate>) -> io::Result<Server> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let mut server = Server { address: listener.local_addr()?, runtime: None };
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = server.runtime.insert(builder.worker_threads(1).thread_name("server").enable_all().build()?);
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        runtime.spawn(serve_http(listener, router, tls));
        Ok(server)
    }

    /// With the port that was chosen, if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
