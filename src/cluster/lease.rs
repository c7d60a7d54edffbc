//! The Lease under which one controller acts at a time.
//!
//! Every write is conditional, and every wait is timed by this process's own clock. The holder stops acting well
//! before anybody else may begin.

use std::time::Duration;

use futures::Stream;
use herdbook_journal::Mark;
use jiff::Timestamp;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::api::{self, Collection};
use super::keys;
use super::rivals::Claim;

const RENEWAL: Duration = Duration::from_secs(2);
const TIME_LIMIT: Duration = Duration::from_secs(5);

struct Pace {
    /// How long others leave a Lease alone after they last saw it change.
    duration: Duration,
    /// How long the holder acts after it sent its last renewal that succeeded.
    term: Duration,
    /// How often one who waits looks at the Lease.
    poll: Duration,
}

const ALONE: Pace =
    Pace { duration: Duration::from_secs(15), term: Duration::from_secs(10), poll: Duration::from_secs(1) };
/// With less margin, as the database fences too.
const AMONG_REPLICAS: Pace =
    Pace { duration: Duration::from_secs(10), term: Duration::from_secs(7), poll: Duration::from_millis(500) };

/// Whether this process may act now.
#[derive(Clone)]
pub struct Tenure(watch::Receiver<Instant>);

impl Tenure {
    pub fn is_held(&self) -> bool {
        Instant::now() < *self.0.borrow()
    }

    /// Resolves once it is not held.
    pub async fn lapsed(&self) {
        while self.is_held() {
            let until = *self.0.borrow();
            sleep_until(until).await;
        }
    }

    /// `false` each time that it lapses, and `true` when it is held again.
    pub fn changes(&self) -> impl Stream<Item = bool> + Send + use<> {
        futures::stream::unfold((self.clone(), true), |(mut tenure, held)| async move {
            if held {
                tenure.lapsed().await;
            } else {
                tenure.0.wait_for(|until| Instant::now() < *until).await.ok()?;
            }
            Some((!held, (tenure, !held)))
        })
    }
}

/// One process's dealings with the Lease.
pub struct Lease {
    leases: Collection,
    claim: Claim,
    name: String,
    identity: String,
    pace: Pace,
    /// Tells this process from an earlier or later one with the same identity.
    acquired: String,
    /// The resource version after this process's last write.
    version: Option<String>,
    until: watch::Sender<Instant>,
}

#[derive(Deserialize)]
struct Found {
    metadata: kube::api::ObjectMeta,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: String,
    acquire_time: String,
    lease_duration_seconds: u32,
    lease_transitions: i32,
}

impl Found {
    fn head(&self) -> Option<Mark> {
        self.metadata.annotations.as_ref()?.get(keys::JOURNAL_HEAD)?.parse().ok()
    }
}

impl Lease {
    /// In the client's default namespace. A Lease that is held under `identity` is taken at once, so no other living
    /// process may have it. `namespaces` are those that the controller watches; with none, all.
    pub fn new(client: &Client, name: &str, identity: String, namespaces: Vec<String>) -> Lease {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", client.default_namespace());
        Lease {
            leases: Collection::new(client, path),
            claim: Claim { client: client.clone(), namespaces },
            name: name.to_owned(),
            identity,
            pace: ALONE,
            acquired: String::new(),
            version: None,
            until: watch::Sender::new(Instant::now()),
        }
    }

    /// For one of several replicas, which take over from each other sooner.
    #[must_use]
    pub fn among_replicas(self, id: &str) -> Lease {
        Lease { identity: format!("{}#{id}", self.identity), pace: AMONG_REPLICAS, ..self }
    }

    pub fn tenure(&self) -> Tenure {
        Tenure(self.until.subscribe())
    }

    /// The journal's head as the last holder noted it.
    pub async fn noted_head(&self) -> kube::Result<Option<Mark>> {
        Ok(self.read().await?.and_then(|found| found.head()))
    }

    /// Waits for as long as it takes, and gives the head that the last holder noted.
    pub async fn acquire(&mut self) -> Option<Mark> {
        let (mut unchanged, mut reported) = (None, String::new());
        loop {
            let obstacle = match self.try_acquire(&mut unchanged).await {
                Ok(Ok(head)) => return head,
                Ok(Err(holder)) => format!("it is held by {holder}"),
                Err(error) => api::cause(&error),
            };
            if obstacle != reported {
                tracing::info!(lease = self.name, cause = obstacle, "waiting for the Lease");
                reported = obstacle;
            }
            sleep(self.pace.poll).await;
        }
    }

    /// Gives the noted head, or else the holder. `unchanged` is the version last seen, and since when.
    async fn try_acquire(
        &mut self,
        unchanged: &mut Option<(Option<String>, Instant)>,
    ) -> kube::Result<Result<Option<Mark>, String>> {
        let found = self.read().await?;
        self.version = found.as_ref().and_then(|found| found.metadata.resource_version.clone());
        let mut transitions = 0;
        if let Some(Found { spec, .. }) = &found {
            unchanged.take_if(|(version, _)| *version != self.version);
            let (_, since) = unchanged.get_or_insert((self.version.clone(), Instant::now()));
            let expired = since.elapsed() >= Duration::from_secs(spec.lease_duration_seconds.into());
            if !(expired || spec.holder_identity.is_empty() || spec.holder_identity == self.identity) {
                return Ok(Err(spec.holder_identity.clone()));
            }
            transitions = spec.lease_transitions.saturating_add(1);
        }
        // `hold` looks again; this look only keeps one that waits from writing at each try.
        if let Some(rival) = self.rival().await? {
            return Ok(Err(rival));
        }
        self.acquired = now();
        // The old head stays until a renewal, by when a gap is on record.
        let rival = self.hold(json!({"spec": {"leaseTransitions": transitions}})).await?;
        Ok(rival.map_or(Ok(found.and_then(|found| found.head())), Err))
    }

    /// Renews it, through any outage, until another process has taken it. Gives that one's name.
    pub async fn keep(&mut self, head: impl Fn() -> Mark) -> String {
        self.keep_while(|| Some(head())).await
    }

    /// The same, but lets it run out for as long as there is no head to note.
    pub async fn keep_while(&mut self, head: impl Fn() -> Option<Mark>) -> String {
        let mut failing = false;
        loop {
            sleep(if failing { self.pace.poll } else { RENEWAL }).await;
            let Some(head) = head() else {
                failing = true;
                continue;
            };
            match self.renew(head).await {
                Ok(Some(holder)) => return holder,
                Ok(None) => failing = false,
                Err(error) if !std::mem::replace(&mut failing, true) => {
                    tracing::warn!(lease = self.name, cause = api::cause(&error), "cannot renew the Lease");
                }
                Err(_) => {}
            }
        }
    }

    /// Gives the holder, if it is another.
    async fn renew(&mut self, head: Mark) -> kube::Result<Option<String>> {
        match self.hold(noting(head)).await {
            // Somebody has edited or deleted it, or the answer to the last renewal was lost.
            Err(error) if matches!(api::code(&error), Some(404 | 409)) => match self.reread().await? {
                None => self.hold(noting(head)).await,
                holder => Ok(holder),
            },
            result => result,
        }
    }

    async fn rival(&self) -> kube::Result<Option<String>> {
        api::within(TIME_LIMIT, self.claim.rival(&self.name)).await
    }

    /// Takes its present version, or gives the holder if that is another.
    async fn reread(&mut self) -> kube::Result<Option<String>> {
        let found = self.read().await?;
        let is_ours = |spec: &Spec| spec.holder_identity == self.identity && spec.acquire_time == self.acquired;
        if let Some(found) = found.as_ref().filter(|found| !is_ours(&found.spec)) {
            self.until.send_replace(Instant::now());
            return Ok(Some(found.spec.holder_identity.clone()));
        }
        self.version = found.and_then(|found| found.metadata.resource_version);
        Ok(None)
    }

    /// Lets the next one begin at once. Call it only when nothing acts any more.
    pub async fn release(mut self, head: Mark) -> kube::Result<()> {
        self.until.send_replace(Instant::now());
        if self.reread().await?.is_some() {
            return Ok(());
        }
        let mut lease = noting(head);
        lease["spec"] = json!({"holderIdentity": ""});
        self.write(lease).await
    }

    /// Gives the rival to which it has yielded, if any.
    async fn hold(&mut self, mut lease: Value) -> kube::Result<Option<String>> {
        let sent = Instant::now();
        let spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.pace.duration.as_secs(),
            "acquireTime": self.acquired,
            "renewTime": now(),
        });
        json_patch::merge(&mut lease, &json!({"metadata": self.claim.metadata(), "spec": spec}));
        self.write(lease).await?;
        // Each writes before it looks, so of two that begin or come back together, at least one sees the other.
        if !self.tenure().is_held()
            && let Some(rival) = self.rival().await?
        {
            self.write(json!({"spec": {"holderIdentity": ""}})).await?;
            return Ok(Some(rival));
        }
        self.until.send_replace(sent + self.pace.term);
        Ok(None)
    }

    async fn write(&mut self, mut lease: Value) -> kube::Result<()> {
        json_patch::merge(&mut lease, &json!({"metadata": {"name": self.name, "resourceVersion": self.version}}));
        let written: Found = match self.version {
            Some(_) => api::within(TIME_LIMIT, self.leases.patch(&self.name, &lease)).await?,
            None => api::within(TIME_LIMIT, self.leases.create(&lease)).await?,
        };
        self.version = written.metadata.resource_version;
        Ok(())
    }

    async fn read(&self) -> kube::Result<Option<Found>> {
        api::within(TIME_LIMIT, self.leases.get(&self.name)).await
    }
}

fn noting(head: Mark) -> Value {
    json!({"metadata": {"annotations": {keys::JOURNAL_HEAD: head.to_string()}}})
}

/// With exactly six decimals, as the API server demands and gives back.
fn now() -> String {
    format!("{:.6}", Timestamp::now())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use axum::routing::get;
    use axum::{Json, Router};
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test]
    async fn it_is_given_back_to_a_rival_that_began_at_the_same_moment() {
        let holders = Arc::new(Mutex::new(Vec::new()));
        let (written, seen) = (holders.clone(), holders.clone());
        let write = async move |Json(lease): Json<Value>| {
            written.lock().push(lease["spec"]["holderIdentity"].clone());
            Json(json!({"metadata": {"resourceVersion": "2"}}))
        };
        let all = async move || {
            let metadata = json!({"namespace": "n", "name": "other", "annotations": {keys::NAMESPACES: ""}});
            let spec = json!({"holderIdentity": "rival", "leaseDurationSeconds": 3600, "renewTime": now()});
            let rival = (!seen.lock().is_empty()).then(|| json!({"metadata": metadata, "spec": spec}));
            Json(json!({"metadata": {"resourceVersion": "2"}, "items": Vec::from_iter(rival)}))
        };
        let free = async || Json(json!({"metadata": {"resourceVersion": "1"}}));
        let server = Router::new()
            .route("/apis/coordination.k8s.io/v1/leases", get(all))
            .route("/apis/coordination.k8s.io/v1/namespaces/n/leases/own", get(free).patch(write));
        let mut lease = Lease::new(&Client::new(server, "n"), "own", "me".to_owned(), Vec::new());
        assert!(lease.try_acquire(&mut None).await.unwrap().unwrap_err().starts_with("rival"));
        assert_eq!((holders.lock().clone(), lease.tenure().is_held()), (vec![json!("me"), json!("")], false));
    }
}
