//! Tokens for Resource Manager, from the one kind of credential that a pool names.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::{Secret, TokenCredential};
use azure_core::error::ErrorKind;
use azure_core::http::headers::Headers;
use azure_core::http::{AsyncRawResponse, ClientOptions, HttpClient, Request, RetryOptions, Transport};
use azure_identity::{
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions, ManagedIdentityCredential,
    ManagedIdentityCredentialOptions, UserAssignedId, WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::error::{Error, Result};
use super::flags::Flags;
use crate::providers::http::exchange;

/// Who herdbook is to Azure.
#[derive(Clone, PartialEq, Eq)]
pub enum Credential {
    Secret { tenant: String, client: String, secret: Secret },
    Workload,
    Managed,
}

pub struct Login {
    credential: Credential,
    options: ClientOptions,
    scope: String,
    managed_client: Option<String>,
    /// How long after a failed login the next may be tried, and how old a token must be to be given up.
    pause: Duration,
    session: Mutex<Option<Session>>,
}

struct Session {
    since: Instant,
    /// The credential keeps its token, and renews it in time.
    source: Result<Arc<dyn TokenCredential>>,
}

impl Login {
    pub fn new(flags: &Flags, credential: Credential) -> Result<Login> {
        // The metadata service is local to the VM, and must not be asked through a proxy.
        let client = flags.client(credential == Credential::Managed)?;
        let mut cloud = CustomConfiguration::default();
        cloud.authority_host = flags.login_endpoint.to_string();
        let options = ClientOptions {
            cloud: Some(Arc::new(cloud.into())),
            transport: Some(Transport::new(Arc::new(Wire(client)))),
            retry: RetryOptions::none(),
            ..ClientOptions::default()
        };
        Ok(Login {
            credential,
            options,
            scope: format!("{}.default", flags.arm_endpoint),
            managed_client: flags.managed_client_id.clone(),
            pause: flags.beat() * 3,
            session: Mutex::default(),
        })
    }

    pub async fn token(&self) -> Result<Secret> {
        let mut session = self.session.lock().await;
        session.take_if(|session| session.source.is_err() && session.since.elapsed() >= self.pause);
        let session = session.get_or_insert_with(|| Session { since: Instant::now(), source: self.source() });
        let token = session.source.clone()?.get_token(&[&self.scope], None).await.map_err(failure);
        if let Err(error) = &token {
            *session = Session { since: Instant::now(), source: Err(error.clone()) };
        }
        Ok(token?.token)
    }

    /// Resource Manager has rejected the token: the next call logs in again, unless the last login was just now.
    pub async fn reject(&self) {
        self.session.lock().await.take_if(|session| session.since.elapsed() >= self.pause);
    }

    fn source(&self) -> Result<Arc<dyn TokenCredential>> {
        let client_options = self.options.clone();
        Ok(match self.credential.clone() {
            Credential::Secret { tenant, client, secret } => {
                let options = ClientSecretCredentialOptions { client_options };
                ClientSecretCredential::new(&tenant, client, secret, Some(options)).map_err(failure)?
            }
            Credential::Workload => {
                let credential_options = ClientAssertionCredentialOptions { client_options };
                let options = WorkloadIdentityCredentialOptions { credential_options, ..Default::default() };
                WorkloadIdentityCredential::new(Some(options)).map_err(|error| {
                    let needs = "AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_FEDERATED_TOKEN_FILE";
                    Error::Refused(format!("{} (workload identity needs {needs} in herdbook's pod)", failure(error)))
                })?
            }
            Credential::Managed => {
                let user_assigned_id = self.managed_client.clone().map(UserAssignedId::ClientId);
                let options = ManagedIdentityCredentialOptions { user_assigned_id, client_options };
                ManagedIdentityCredential::new(Some(options)).map_err(failure)?
            }
        })
    }
}

/// Leaves out the trace ids and times, which would make each failure a new cause.
fn failure(error: azure_core::Error) -> Error {
    let text = error.to_string();
    let cause = text.lines().next().and_then(|line| line.split(" Trace ID:").next()).unwrap_or_default();
    Error::Refused(format!("cannot log in to Azure: {cause}"))
}

/// Carries the requests of azure_identity, which is built without an HTTP client of its own.
#[derive(Debug)]
struct Wire(reqwest::Client);

#[async_trait]
impl HttpClient for Wire {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let fail = |message: String| azure_core::Error::with_message(ErrorKind::Credential, message);
        let broken = |error| fail(Error::transport("the login service", error).to_string());
        let method = request.method().as_str().parse().map_err(|_| fail("unknown method".to_owned()))?;
        let mut call = self.0.request(method, request.url().clone()).body(azure_core::Bytes::from(request.body()));
        for (name, value) in request.headers().iter() {
            call = call.header(name.as_str(), value.as_str());
        }
        let (head, body) = exchange(call).await.map_err(broken)?;
        let status = head.status();
        if !status.is_success() {
            // azure_identity cannot read a description with an escape in it, and most have a line break.
            let said: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
            return Err(fail(said["error_description"].as_str().map_or_else(|| status.to_string(), str::to_owned)));
        }
        Ok(AsyncRawResponse::from_bytes(status.as_u16().into(), Headers::new(), body))
    }
}
