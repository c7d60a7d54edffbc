//! Serves each [`Query`] at `/api/v1/NAME`: by `GET` with a query string, or by `POST` with a JSON body.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::JsonRejection;
use axum::extract::{self, FromRequestParts, RawQuery};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use herdbook_actors::explain::{self, Library, Query, QueryError, Scope};
use herdbook_journal::Seq;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// What the path of every query starts with.
pub const PREFIX: &str = "/api/v1/";

/// How many queries run at once, and how long another waits for its turn.
const MAX_RUNNING: usize = 4;
const MAX_QUEUEING: Duration = Duration::from_secs(30);
/// Shorter than the idle time-outs of common proxies.
const MAX_WAIT: Duration = Duration::from_secs(25);

pub fn routes() -> Router {
    let queries = [
        route::<explain::State>(),
        route::<explain::Why>(),
        route::<explain::Timeline>(),
        route::<explain::Diff>(),
        route::<explain::Findings>(),
        route::<crate::chart::ChartQuery>(),
        route::<crate::report::ReportQuery>(),
        route::<crate::report::HtmlReportQuery>(),
        route::<explain::Replay>(),
        route::<explain::Plan>(),
        route::<explain::Verify>(),
        export_route(),
    ];
    let unknown = async || Failure::new(StatusCode::NOT_FOUND, "this release of herdbook has no such query");
    let router = Router::new().route(&format!("{PREFIX}{{*query}}"), get(unknown).post(unknown));
    queries.into_iter().fold(router, Router::merge).layer(Extension(Arc::new(Semaphore::new(MAX_RUNNING))))
}

fn route<Q: Query>() -> Router {
    let by_string = async |caller: Caller, RawQuery(string): RawQuery| {
        caller.ask::<Q>(parameters(string.as_deref(), |name| !Common::NAMES.contains(&name))?).await
    };
    let by_body = async |caller: Caller, body: Result<Json<Q>, JsonRejection>| {
        caller.ask(body.map_err(|rejection| Failure::bad(rejection.body_text()))?.0).await
    };
    Router::new().route(&format!("{PREFIX}{}", Q::NAME), get(by_string).post(by_body))
}

fn export_route() -> Router {
    let export = async |caller: Caller, RawQuery(string): RawQuery| {
        let export = parameters(string.as_deref(), |name| !Common::NAMES.contains(&name))?;
        let (zone, scope) = (caller.common.zone()?, caller.scope.narrowed(caller.common.namespace.as_deref()));
        super::export::stream(caller.library, scope, zone, export).await
    };
    Router::new().route(&format!("{PREFIX}export"), get(export))
}

/// An answer that is an error: `{"error": "…"}`.
#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl ToString) -> Failure {
        Failure { status, message: message.to_string() }
    }

    fn bad(message: impl ToString) -> Failure {
        Failure::new(StatusCode::BAD_REQUEST, message)
    }

    fn internal(message: impl ToString) -> Failure {
        Failure::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl From<QueryError> for Failure {
    fn from(error: QueryError) -> Failure {
        match error {
            QueryError::BadInput(_) => Failure::bad(error),
            QueryError::NotFound(_) => Failure::new(StatusCode::NOT_FOUND, error),
            QueryError::Forbidden => Failure::new(StatusCode::FORBIDDEN, error),
            QueryError::Journal(_) => Failure::internal(error),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(serde_json::json!({"error": self.message}))).into_response()
    }
}

/// The parameters that every query takes, always in the query string.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Common {
    tz: Option<String>,
    namespace: Option<String>,
    wait_after: Option<Seq>,
}

impl Common {
    const NAMES: [&str; 3] = ["tz", "namespace", "waitAfter"];

    /// The first of the listed zones that this machine knows.
    fn zone(&self) -> Result<TimeZone, Failure> {
        let Some(zones) = &self.tz else { return Ok(TimeZone::UTC) };
        let known = zones.split(',').find_map(|zone| DateTimeParser::new().parse_time_zone(zone).ok());
        known.ok_or_else(|| Failure::bad(format!("unknown time zone {zones:?}; give one like Asia/Tokyo or -05:00")))
    }
}

/// Reads those parameters of a query string whose names are `wanted`.
fn parameters<T: DeserializeOwned>(string: Option<&str>, wanted: impl Fn(&str) -> bool) -> Result<T, Failure> {
    let pairs = string.unwrap_or_default().split('&');
    let pairs: Vec<&str> = pairs.filter(|pair| wanted(pair.split('=').next().unwrap_or_default())).collect();
    let uri: Uri = format!("/?{}", pairs.join("&")).parse().map_err(Failure::bad)?;
    extract::Query::try_from_uri(&uri).map(|query| query.0).map_err(|rejection| Failure::bad(rejection.body_text()))
}

struct Caller {
    library: Arc<Library>,
    turns: Arc<Semaphore>,
    scope: Scope,
    common: Common,
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Caller, Failure> {
        let common = parameters(parts.uri.query(), |name| Common::NAMES.contains(&name))?;
        let given = &mut parts.extensions;
        let caller =
            || Some(Caller { library: given.remove()?, turns: given.remove()?, scope: given.remove()?, common });
        caller().ok_or_else(|| Failure::internal("the API is mounted without its guard"))
    }
}

impl Caller {
    async fn ask<Q: Query>(self, query: Q) -> Result<Response, Failure> {
        let (zone, scope) = (self.common.zone()?, self.scope.narrowed(self.common.namespace.as_deref()));
        if let Some(seq) = self.common.wait_after {
            // A journal that has ended waits out the time too, or its followers would ask without pause.
            let news = async {
                if !self.library.wait_after(seq).await {
                    std::future::pending::<()>().await;
                }
            };
            let _ = timeout(MAX_WAIT, news).await;
        }
        let turn = timeout(MAX_QUEUEING, self.turns.acquire_owned()).await.map_err(|_| {
            Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the server is busy with other queries; try again")
        })?;
        let json = tokio::task::spawn_blocking(move || {
            // Held here, as the work goes on even if the caller hangs up.
            let _turn = turn;
            serde_json::to_vec(&self.library.ask(&query, scope, zone)?).map_err(Failure::internal)
        });
        Ok(([(header::CONTENT_TYPE, "application/json")], json.await.map_err(Failure::internal)??).into_response())
    }
}
