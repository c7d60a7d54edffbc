//! One login to one vCenter, renewed when it expires.

use std::sync::Arc;
use std::time::Duration;

use herdbook_actors::Span;
use http::HeaderValue;
use http::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use reqwest::{RequestBuilder, Url};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::xml::XSI;
use super::{Element, Error, Fault, Ref, Result, Trust};
use crate::providers::http::{Broken, client, exchange};

/// The longest silence on a connection. A watch asks to be answered well within it.
const READ_TIMEOUT: Duration = Duration::from_secs(45);
/// The least time between two attempts to log in.
const LOGIN_GAP: Duration = Duration::from_secs(1);
/// The waits after a refused login. By default vCenter locks an account after five failures in three minutes.
const FIRST_REFUSAL_WAIT: Span = Span::minutes(1);
const LONGEST_REFUSAL_WAIT: Span = Span::minutes(5);

/// Where to log in, and as whom.
pub struct Account {
    pub url: Url,
    pub trust: Trust,
    pub username: String,
    pub password: SecretString,
}

impl PartialEq for Account {
    fn eq(&self, other: &Account) -> bool {
        (&self.url, &self.trust, &self.username) == (&other.url, &other.trust, &other.username)
            && self.password.expose_secret() == other.password.expose_secret()
    }
}

/// What a login gives.
pub struct Login {
    /// The vCenter's own UUID.
    pub instance: String,
    /// The account's name as tasks and events spell it.
    pub user: String,
    services: Element,
    cookie: HeaderValue,
}

/// It logs in when first used, and out when dropped.
pub struct Session {
    pub account: Account,
    http: reqwest::Client,
    state: Mutex<State>,
}

struct State {
    login: Option<Arc<Login>>,
    next_attempt: Instant,
    /// The answer to every call until the next attempt.
    failure: Option<Error>,
    refusals: u32,
}

struct Reply {
    body: Element,
    cookie: Option<HeaderValue>,
}

impl Login {
    fn service(&self, name: &str) -> Result<Ref> {
        self.services.ref_at(name).ok_or_else(|| Error::lacking(name))
    }
}

impl Session {
    pub fn new(account: Account) -> anyhow::Result<Session> {
        let http = account.trust.apply(client().http1_only().read_timeout(READ_TIMEOUT))?.build()?;
        let state = State { login: None, next_attempt: Instant::now(), failure: None, refusals: 0 };
        Ok(Session { account, http, state: Mutex::new(state) })
    }

    /// A field of the `ServiceContent`, such as `rootFolder`.
    pub async fn service(&self, name: &str) -> Result<Ref> {
        self.login().await?.service(name)
    }

    /// Calls a method of one of the services.
    pub async fn ask(&self, service: &str, method: &str, arguments: &[Element]) -> Result<Element> {
        self.call(&self.service(service).await?, method, arguments).await
    }

    /// Calls a method, and returns the element that holds its `returnval`s.
    pub async fn call(&self, this: &Ref, method: &str, arguments: &[Element]) -> Result<Element> {
        let call_with = async |login: &Login| self.send(self.request(Some(login), this, method, arguments)).await;
        let login = self.login().await?;
        match call_with(&login).await {
            Err(error) if error.is("NotAuthenticated") => {
                self.state.lock().await.login.take_if(|current| Arc::ptr_eq(current, &login));
                let renewed = self.login().await?;
                if renewed.instance != login.instance {
                    return Err(Error::Refused(format!("{} has become another vCenter", self.account.url)));
                }
                Ok(call_with(&renewed).await?.body)
            }
            reply => Ok(reply?.body),
        }
    }

    /// The present login. Callers that come during an attempt share its result.
    pub async fn login(&self) -> Result<Arc<Login>> {
        let mut state = self.state.lock().await;
        if let Some(login) = &state.login {
            return Ok(login.clone());
        }
        if let Some(failure) = state.failure.as_ref().filter(|_| Instant::now() < state.next_attempt) {
            return Err(failure.clone());
        }
        sleep_until(state.next_attempt).await;
        let attempt = self.log_in().await.map(Arc::new);
        let refused = attempt.as_ref().is_err_and(|error| error.is("InvalidLogin") || error.is("NoPermission"));
        let wait =
            if refused { FIRST_REFUSAL_WAIT.doubled(state.refusals, LONGEST_REFUSAL_WAIT).into() } else { LOGIN_GAP };
        let Account { url, username, .. } = &self.account;
        let attempt = attempt.map_err(|error| {
            let hint = if refused { " (check the username and password in credentialsSecret)" } else { "" };
            Error::Refused(format!("cannot log in to {url} as {username}{hint}: {error}"))
        });
        *state = State {
            login: attempt.as_ref().ok().cloned(),
            next_attempt: Instant::now() + wait,
            failure: attempt.as_ref().err().cloned(),
            refusals: if refused { state.refusals + 1 } else { 0 },
        };
        attempt
    }

    async fn log_in(&self) -> Result<Login> {
        let root = Ref { kind: "ServiceInstance".into(), id: "ServiceInstance".into() };
        let content = self.send(self.request(None, &root, "RetrieveServiceContent", &[])).await?.body;
        let services = content.at("returnval").ok_or_else(|| Error::lacking("service content"))?;
        let Some(instance) = services.text_at("about.instanceUuid") else {
            return Err(Error::Refused("it is not a vCenter, and a lone ESXi host cannot clone".into()));
        };
        let manager = services.ref_at("sessionManager").ok_or_else(|| Error::lacking("sessionManager"))?;
        let credentials = [
            Element::leaf("userName", &self.account.username),
            Element::leaf("password", self.account.password.expose_secret()),
        ];
        let reply = self.send(self.request(None, &manager, "Login", &credentials)).await?;
        Ok(Login {
            instance: instance.to_ascii_lowercase(),
            user: reply.body.text_at("returnval.userName").unwrap_or_default().into(),
            services: services.clone(),
            cookie: reply.cookie.ok_or_else(|| Error::lacking("session cookie"))?,
        })
    }

    fn request(&self, login: Option<&Login>, this: &Ref, method: &str, arguments: &[Element]) -> RequestBuilder {
        let this = Element::link("_this", this);
        let arguments: String = arguments.iter().map(Element::to_string).collect();
        let envelope = format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsi="{XSI}"
 xmlns:xsd="http://www.w3.org/2001/XMLSchema"><Body>
<{method} xmlns="urn:vim25">{this}{arguments}</{method}></Body></Envelope>"#
        );
        self.http
            .post(self.account.url.clone())
            .header(CONTENT_TYPE, "text/xml; charset=utf-8")
            .header("SOAPAction", "urn:vim25/6.5")
            .headers(login.map(|login| (COOKIE, login.cookie.clone())).into_iter().collect())
            .body(envelope)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let broken = |Broken { sent, cause }| if sent { Error::InDoubt(cause) } else { Error::Refused(cause) };
        let (response, bytes) = exchange(request).await.map_err(broken)?;
        let cookie = response.headers().get_all(SET_COOKIE).iter().find_map(session_cookie);
        Ok(Reply { body: body_of(response.status(), &String::from_utf8_lossy(&bytes))?, cookie })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(login) = self.state.get_mut().login.take()
            && let Ok(manager) = login.service("sessionManager")
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(self.request(Some(&login), &manager, "Logout", &[]).send());
        }
    }
}

fn session_cookie(header: &HeaderValue) -> Option<HeaderValue> {
    let pair = header.to_str().ok()?.split(';').next().filter(|pair| pair.starts_with("vmware_soap_session="))?;
    let mut cookie = HeaderValue::from_str(pair).ok()?;
    cookie.set_sensitive(true);
    Some(cookie)
}

/// Nothing of a reply that is not SOAP is quoted: it may come from a server that the pool's author cannot reach.
fn body_of(status: http::StatusCode, document: &str) -> Result<Element> {
    let envelope = Element::parse(document).ok().filter(|envelope| envelope.name == "Envelope");
    let body = envelope.and_then(|envelope| envelope.children.into_iter().find(|child| child.name == "Body"));
    match body.and_then(|body| body.children.into_iter().next()) {
        Some(fault) if fault.name == "Fault" => Err(Error::Fault(Fault::from_soap(&fault))),
        Some(body) if status.is_success() && body.name.ends_with("Response") => match expiry_within(&body) {
            Some(fault) => Err(Error::Fault(fault)),
            None => Ok(body),
        },
        _ => Err(Error::InDoubt(format!("the answer (HTTP {status}) is not one of the vSphere API"))),
    }
}

/// A read with an expired login succeeds, with every property missing.
fn expiry_within(body: &Element) -> Option<Fault> {
    let missing = body.at("returnval")?.all("objects").filter_map(|object| object.at("missingSet.fault"));
    missing.map(Fault::from_localized).find(|fault| fault.class == "NotAuthenticated")
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;

    #[test]
    fn only_a_whole_soap_reply_is_an_answer() {
        let empty = "<Envelope><Body><FindByUuidResponse/></Body></Envelope>";
        assert!(body_of(StatusCode::OK, empty).is_ok());
        let others = [
            (StatusCode::SERVICE_UNAVAILABLE, empty),
            (StatusCode::OK, &empty[..empty.len() - 11]),
            (StatusCode::OK, "<Envelope><Body/></Envelope>"),
            (StatusCode::OK, "<html><Body><FindByUuidResponse/></Body></html>"),
            (StatusCode::NOT_FOUND, ""),
        ];
        for (status, document) in others {
            assert!(matches!(body_of(status, document), Err(Error::InDoubt(_))), "{status} {document}");
        }
    }
}
