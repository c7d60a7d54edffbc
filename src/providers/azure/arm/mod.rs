//! Azure Resource Manager's protocol: tokens, errors, pages, throttling and long-running operations.

mod operation;

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName, IF_MATCH, IF_NONE_MATCH, RETRY_AFTER};
use reqwest::{Method, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

pub use self::operation::{Operation, Progress};
use super::error::{Error, Fault, Result};
use super::flags::Flags;
use super::login::{Credential, Login};
use crate::providers::http::exchange;

const API_VERSION: &str = "2024-07-01";
const MAX_PAGES: usize = 1000;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// A client for one credential.
pub struct Arm {
    http: reqwest::Client,
    endpoint: Url,
    login: Login,
    /// See [`Flags::beat`].
    pub beat: Duration,
    // A burst of calls stays inside Resource Manager's buckets (250 reads and 25 a second, 200 writes and 10 a
    // second), and leaves room for the lists: a pool whose list is throttled is blind.
    reads: Pacer,
    polls: Pacer,
    writes: Pacer,
    /// The 429s that still stand, by method and the path that each covers.
    throttled: Mutex<HashMap<(Method, String), (Instant, Fault)>>,
}

/// What must be true of a resource for a write to go ahead.
pub enum Only<'a> {
    IfNew,
    IfUnchanged(&'a Option<String>),
    Always,
}

pub struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

/// Every item of a list, and how many requests it took.
pub struct List<T> {
    pub items: Vec<T>,
    pub pages: u32,
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|error| {
            // The text of the error can quote the body.
            Error::Unknown(format!(
                "Azure's reply cannot be read ({:?} error at byte {})",
                error.classify(),
                error.column()
            ))
        })
    }

    fn header(&self, name: HeaderName) -> Option<String> {
        Some(self.headers.get(name)?.to_str().ok()?.to_owned())
    }

    fn retry_after(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.header(RETRY_AFTER)?.parse().ok()?).min(MAX_RETRY_AFTER))
    }
}

#[derive(Default, Deserialize)]
struct Outcome {
    status: Option<String>,
    error: Option<Fault>,
}

impl Arm {
    pub fn new(flags: &Flags, credential: Credential) -> Result<Arm> {
        Ok(Arm {
            http: flags.client(false)?,
            endpoint: flags.arm_endpoint.clone(),
            login: Login::new(flags, credential)?,
            beat: flags.beat(),
            reads: Pacer::new(150, 15),
            polls: Pacer::new(50, 5),
            writes: Pacer::new(150, 8),
            throttled: Mutex::default(),
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.reads.turn().await;
        self.send(Method::GET, self.url(path)?, None, None).await?.json()
    }

    /// Reads every page, or fails: part of a list says nothing about what is absent.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<List<T>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page<T> {
            value: Vec<T>,
            next_link: Option<String>,
        }
        let mut list = List { items: Vec::new(), pages: 0 };
        let mut url = self.url(path)?;
        while (list.pages as usize) < MAX_PAGES {
            let page: Page<T> = match self.send(Method::GET, url, None, None).await {
                Err(error) if list.pages > 0 && error.is_absent() => return Err(error.in_doubt()),
                reply => reply?.json()?,
            };
            list.items.extend(page.value);
            list.pages += 1;
            match page.next_link.filter(|link| !link.is_empty()) {
                Some(link) => url = self.link(&link)?,
                None => return Ok(list),
            }
        }
        Err(Error::Unknown(format!("Azure's list has over {MAX_PAGES} pages")))
    }

    pub async fn write(&self, method: Method, path: &str, only: Only<'_>, body: Option<&Value>) -> Result<Reply> {
        let condition = match only {
            Only::IfNew => Some((IF_NONE_MATCH, "*")),
            Only::IfUnchanged(Some(etag)) => Some((IF_MATCH, etag.as_str())),
            Only::IfUnchanged(None) => {
                return Err(Error::Refused(format!("Azure gave no ETag for {path}, so it cannot be changed safely")));
            }
            Only::Always => None,
        };
        self.writes.turn().await;
        self.send(method, self.url(path)?, condition, body).await
    }

    fn url(&self, path: &str) -> Result<Url> {
        let mut url = self.link(path)?;
        url.query_pairs_mut().append_pair("api-version", API_VERSION);
        Ok(url)
    }

    /// Replies name further URLs. The token goes to none outside the operator's endpoint.
    fn link(&self, link: &str) -> Result<Url> {
        let url = self.endpoint.join(link).ok().filter(|url| url.origin() == self.endpoint.origin());
        url.ok_or_else(|| Error::Unknown(format!("Azure's reply links to another server than {}", self.endpoint)))
    }

    async fn send(
        &self,
        method: Method,
        url: Url,
        condition: Option<(HeaderName, &str)>,
        body: Option<&Value>,
    ) -> Result<Reply> {
        let resource = url.path().to_owned();
        let subscription = resource.split_inclusive('/').take(3).collect::<String>();
        self.check_throttle(&method, [&resource, &subscription])?;

        let mut request = self.http.request(method.clone(), url).bearer_auth(self.login.token().await?.secret());
        if let Some((name, value)) = condition {
            request = request.header(name, value);
        }
        request = match body {
            Some(body) => request.json(body),
            // Azure answers 411 to a POST without a length.
            None if method == Method::POST => request.header("content-length", 0),
            None => request,
        };
        let (mut head, body) =
            exchange(request).await.map_err(|broken| Error::transport("Azure Resource Manager", broken))?;
        let reply = Reply { status: head.status().as_u16(), headers: std::mem::take(head.headers_mut()), body };
        if (200..300).contains(&reply.status) {
            return Ok(reply);
        }

        let Reply { status, .. } = reply;
        let fault = reply.json::<Outcome>().unwrap_or_default().error;
        let fault = fault.unwrap_or_else(|| Fault { code: "Unreadable".into(), message: "no cause given".into() });
        // Quota errors have the same code as throttling, so only the status tells them apart.
        let retry_after = (status == 429).then(|| reply.retry_after().unwrap_or(self.beat));
        if let Some(wait) = retry_after {
            let scope = if fault.code.ends_with("RequestsThrottled") { subscription } else { resource };
            self.throttled.lock().insert((method, scope), (Instant::now() + wait, fault.clone()));
        } else if status == 401 {
            self.login.reject().await;
        }
        Err(Error::Answered { status, fault, retry_after })
    }

    /// Calls made before Retry-After is over can prolong it, so they are answered here.
    fn check_throttle(&self, method: &Method, scopes: [&String; 2]) -> Result<()> {
        let now = Instant::now();
        let mut throttled = self.throttled.lock();
        throttled.retain(|_, (until, _)| *until > now);
        match scopes.iter().find_map(|scope| throttled.get(&(method.clone(), (*scope).clone()))) {
            Some((until, fault)) => {
                Err(Error::Answered { status: 429, fault: fault.clone(), retry_after: Some(*until - now) })
            }
            None => Ok(()),
        }
    }
}

/// A token bucket whose callers wait their turn.
struct Pacer {
    gap: Duration,
    burst: u32,
    /// When the bucket will be full again.
    full: Mutex<Instant>,
}

impl Pacer {
    fn new(burst: u32, per_second: u32) -> Pacer {
        Pacer { gap: Duration::from_secs(1) / per_second, burst, full: Mutex::new(Instant::now()) }
    }

    async fn turn(&self) {
        let now = Instant::now();
        let debt = {
            let mut full = self.full.lock();
            *full = now.max(*full) + self.gap;
            *full - now
        };
        sleep_until(now + debt.saturating_sub(self.gap * self.burst)).await;
    }
}

#[cfg(test)]
mod tests;
