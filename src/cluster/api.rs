//! What every call to an API server shares: the client's settings, a time limit, and errors in plain words.

use std::time::Duration;

use herdbook_actors::{CallError, Name, Span, clip};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Api, Client, Config};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::kubeconfig::{self, ConnectorError};

/// The field manager of herdbook's writes.
pub const MANAGER: &str = "herdbook";
/// How long one request may take. kube itself would wait for ever on a silent server.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// A client that never repeats a request by itself: a 429 can be a disruption budget's answer, and each caller has
/// its own back-off.
pub fn client(mut config: Config) -> Result<Client, ConnectorError> {
    let agent = http::HeaderValue::from_static(concat!("herdbook/", env!("CARGO_PKG_VERSION")));
    config.headers.push((http::header::USER_AGENT, agent));
    kubeconfig::build_client(config)
}

/// A client for the cluster that kubectl would find, or else the one that this process runs in, and its address.
pub async fn find_cluster() -> anyhow::Result<(Client, String)> {
    let config = kubeconfig::load_default_config().map_err(|error| {
        anyhow::anyhow!(
            "no cluster found (the kubeconfig {error}); set KUBECONFIG, or run in a pod with a service account"
        )
    })?;
    let address = config.cluster_url.to_string();
    let unusable = |error| anyhow::anyhow!("cannot use the kubeconfig: {error}; check it with kubectl");
    Ok((client(config).map_err(unusable)?, address))
}

/// The UID of `kube-system`, which lasts as long as the cluster.
pub async fn cluster_uid(client: &Client) -> kube::Result<Name> {
    let found = in_time(Api::<Namespace>::all(client.clone()).get("kube-system")).await?;
    Ok(found.metadata.uid.unwrap_or_default().into())
}

/// Awaits a request for at most 30 seconds.
pub async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    within(TIME_LIMIT, request).await
}

/// Awaits a request for at most `limit`.
pub async fn within<T>(limit: Duration, request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let silence = |_| kube::Error::Service(format!("no answer within {}", Span::from(limit)).into());
    tokio::time::timeout(limit, request).await.map_err(silence)?
}

/// The HTTP status of an error that the API server answered with.
pub fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// The cause of an error in one line. For a missing right it names the user, verb and resource.
pub fn cause(error: &kube::Error) -> String {
    let mut text = match error {
        kube::Error::Api(status) if status.code == 401 => "the API server refuses the credentials (401)".to_owned(),
        kube::Error::Api(status) => status.message.clone(),
        _ => anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default(),
    };
    clip(&mut text);
    text
}

/// Tells a request that certainly had no effect from one that may have had it.
pub fn call_error(error: kube::Error) -> CallError {
    match &error {
        kube::Error::Api(status) if (400..500).contains(&status.code) && status.code != 408 => {
            let seconds = status.details.as_ref().map(|details| details.retry_after_seconds).filter(|wait| *wait > 0);
            // An overloaded server gives the time only in a header, which kube drops.
            let seconds = seconds.or((status.code == 429).then_some(1));
            CallError::Refused { message: cause(&error), retry_after: seconds.map(|wait| Span::seconds(wait.into())) }
        }
        _ => CallError::unknown(cause(&error)),
    }
}

/// A collection of objects, read and written as plain JSON so that only the fields in use are ever parsed.
#[derive(Clone)]
pub struct Collection {
    client: Client,
    request: Request,
    manager: &'static str,
}

impl Collection {
    pub fn new(client: &Client, path: impl Into<String>) -> Collection {
        Collection { client: client.clone(), request: Request::new(path), manager: MANAGER }
    }

    /// Writes as another field manager than the controller.
    #[must_use]
    pub fn written_by(self, manager: &'static str) -> Collection {
        Collection { manager, ..self }
    }

    /// `None` if there is no such object.
    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> kube::Result<Option<T>> {
        unless_missing(self.send(self.request.get(name, &GetParams::default())).await)
    }

    pub async fn create<T: DeserializeOwned>(&self, object: &Value) -> kube::Result<T> {
        let params = PostParams { field_manager: Some(self.manager.to_owned()), ..PostParams::default() };
        self.send(self.request.create(&params, object.to_string().into_bytes())).await
    }

    /// A merge patch. A resource version or UID in it is a precondition.
    pub async fn patch<T: DeserializeOwned>(&self, name: &str, patch: &Value) -> kube::Result<T> {
        self.send(self.request.patch(name, &self.patch_params(), &Patch::Merge(patch))).await
    }

    /// The same, of the status subresource.
    pub async fn patch_status<T: DeserializeOwned>(&self, name: &str, patch: &Value) -> kube::Result<T> {
        self.send(self.request.patch_subresource("status", name, &self.patch_params(), &Patch::Merge(patch))).await
    }

    fn patch_params(&self) -> PatchParams {
        PatchParams { field_manager: Some(self.manager.to_owned()), ..PatchParams::default() }
    }

    /// Deletes the object with this UID. It is a success if that one is not there.
    pub async fn delete(&self, name: &str, uid: &str) -> kube::Result<()> {
        self.delete_with(name, uid, DeleteParams::default()).await
    }

    /// Like [`Collection::delete`], with a grace period of zero.
    pub async fn force_delete(&self, name: &str, uid: &str) -> kube::Result<()> {
        self.delete_with(name, uid, DeleteParams::default().grace_period(0)).await
    }

    async fn delete_with(&self, name: &str, uid: &str, params: DeleteParams) -> kube::Result<()> {
        let preconditions = Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
        let request = self.request.delete(name, &DeleteParams { preconditions, ..params });
        match self.send::<IgnoredAny>(request).await {
            Err(error) if !matches!(code(&error), Some(404 | 409)) => Err(error),
            _ => Ok(()),
        }
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> kube::Result<T> {
        let text = in_time(self.client.request_text(request.map_err(kube::Error::BuildRequest)?)).await?;
        serde_json::from_str(&text).map_err(kube::Error::SerdeError)
    }
}

/// Turns "not found" into `None`.
fn unless_missing<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(error) if code(&error) == Some(404) => Ok(None),
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_429_always_asks_for_a_rest() {
        let rest = |status: Value| call_error(kube::Error::Api(serde_json::from_value(status).unwrap())).retry_after();
        let with_time = serde_json::json!({"code": 429, "details": {"retryAfterSeconds": 7}});
        assert_eq!(rest(with_time), Some(Span::seconds(7)));
        assert_eq!(rest(serde_json::json!({"code": 429})), Some(Span::seconds(1)));
        assert_eq!(rest(serde_json::json!({"code": 403})), None);
    }
}
