//! Lists objects, then watches them, and says at once when the view can no longer be trusted.
//!
//! kube's own watcher hides broken connections and waits minutes on a silent one. Decisions here must not.

use std::pin::Pin;
use std::time::Duration;

use futures::{AsyncBufRead, AsyncBufReadExt, Stream};
use herdbook_actors::Span;
use kube::Client;
use kube::api::{ListParams, WatchParams};
use kube::core::{Request, Status};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until};

use super::api::{cause, code, in_time, within};

/// The server ends each watch after this long, which proves that it is there and checks the rights again.
const WATCH_SECONDS: u32 = 10;
/// A watch that is silent for longer has stalled.
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
const PAGE_SIZE: u32 = 500;
const FIRST_RETRY: Span = Span::millis(250);
const LAST_RETRY: Span = Span::seconds(5);

/// What a watch reports.
#[derive(Debug, PartialEq)]
pub enum Change<T> {
    /// Every object that exists. It comes first, after each `Lost`, and when the server has forgotten the watch's place.
    Listed(Vec<T>),
    /// Created or changed.
    Applied(T),
    /// Deleted, or no longer selected.
    Deleted(T),
    /// The objects cannot be seen, for this cause, until the next `Listed`. It is not repeated for the same cause.
    Lost(String),
}

/// The objects to watch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selection {
    /// The path of the collection, as `kube::Resource::url_path` gives it.
    pub path: String,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl Selection {
    pub fn all(path: impl Into<String>) -> Selection {
        Selection { path: path.into(), ..Selection::default() }
    }
}

/// Watches until the stream is dropped, and retries by itself.
///
/// `T` needs only the fields that are used. It must read every object that the server can hold: one that it cannot
/// read loses the whole view, as leaving it out would report it as deleted.
pub fn watch<T: DeserializeOwned + Send>(client: Client, selection: Selection) -> impl Stream<Item = Change<T>> + Send {
    let watcher = Watcher { client, selection, open: None, lost: None, failures: 0 };
    futures::stream::unfold(watcher, |mut watcher| async { Some((watcher.next().await, watcher)) })
}

/// Every selected object, read afresh page by page, and the resource version of the list.
pub async fn list<T: DeserializeOwned>(client: &Client, selection: &Selection) -> kube::Result<(Vec<T>, String)> {
    list_with(client, selection, ListParams::default().limit(PAGE_SIZE)).await
}

/// Every selected object as the server's cache has it, which may be out of date.
pub async fn list_cached<T: DeserializeOwned>(client: &Client, selection: &Selection) -> kube::Result<Vec<T>> {
    Ok(list_with(client, selection, ListParams::default().match_any()).await?.0)
}

async fn list_with<T: DeserializeOwned>(
    client: &Client,
    selection: &Selection,
    mut params: ListParams,
) -> kube::Result<(Vec<T>, String)> {
    (params.label_selector, params.field_selector) = (selection.labels.clone(), selection.fields.clone());
    let mut objects = Vec::new();
    loop {
        let request = Request::new(&selection.path).list(&params).map_err(kube::Error::BuildRequest)?;
        // `Client::request` would log a body that it cannot read, and that can hold user data.
        let page: Page<T> = parse(&in_time(client.request_text(request)).await?)?;
        objects.extend(page.items.into_iter().flatten());
        if page.metadata.r#continue.is_empty() {
            return Ok((objects, page.metadata.resource_version));
        }
        params.continue_token = Some(page.metadata.r#continue);
    }
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: Place,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct Placed {
    metadata: Place,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Place {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> kube::Result<T> {
    serde_json::from_str(json).map_err(kube::Error::SerdeError)
}

struct Watcher {
    client: Client,
    selection: Selection,
    open: Option<Open>,
    /// The cause that was last reported, while the view is lost.
    lost: Option<String>,
    failures: u32,
}

struct Open {
    lines: Pin<Box<dyn AsyncBufRead + Send>>,
    /// Where it began, and the last event since. The place of that is read only when the watch is opened again.
    version: String,
    last_event: String,
    since: Instant,
}

impl Open {
    fn place(self) -> kube::Result<String> {
        if self.last_event.is_empty() {
            return Ok(self.version);
        }
        Ok(parse::<Placed>(parse::<Event>(&self.last_event)?.object.get())?.metadata.resource_version)
    }
}

impl Watcher {
    async fn next<T: DeserializeOwned>(&mut self) -> Change<T> {
        loop {
            let watching = self.open.is_some();
            match self.step().await {
                Ok(Some(change)) => return change,
                Ok(None) => {}
                // The server no longer has the history since our place. That is no outage.
                Err(error) if watching && code(&error) == Some(410) => self.failures += 1,
                Err(error) => {
                    self.failures = self.failures.saturating_add(1);
                    let cause = cause(&error);
                    if self.lost.replace(cause.clone()).as_ref() != Some(&cause) {
                        return Change::Lost(cause);
                    }
                }
            }
        }
    }

    async fn step<T: DeserializeOwned>(&mut self) -> kube::Result<Option<Change<T>>> {
        let Some(mut open) = self.open.take() else {
            if let Some(round) = self.failures.checked_sub(1) {
                sleep(FIRST_RETRY.doubled(round, LAST_RETRY).into()).await;
            }
            let (objects, version) = list(&self.client, &self.selection).await?;
            // A list counts only with its watch, or the right to one without the other would make the view flap.
            self.open = Some(connect(&self.client, &self.selection, version).await?);
            self.lost = None;
            return Ok(Some(Change::Listed(objects)));
        };
        let mut line = String::new();
        let read = async { open.lines.read_line(&mut line).await.map_err(kube::Error::ReadEvents) };
        if within(SILENCE, read).await? == 0 {
            self.failures = 0;
            sleep_until(open.since + FIRST_RETRY.into()).await;
            self.open = Some(connect(&self.client, &self.selection, open.place()?).await?);
            return Ok(None);
        }
        let event: Event = parse(&line)?;
        let object = event.object.get();
        let change = match event.r#type {
            "ADDED" | "MODIFIED" => Some(Change::Applied(parse(object)?)),
            "DELETED" => Some(Change::Deleted(parse(object)?)),
            "ERROR" => return Err(kube::Error::Api(parse::<Status>(object)?.boxed())),
            _ => None,
        };
        open.last_event = line;
        self.open = Some(open);
        Ok(change)
    }
}

async fn connect(client: &Client, selection: &Selection, version: String) -> kube::Result<Open> {
    let params = WatchParams {
        label_selector: selection.labels.clone(),
        field_selector: selection.fields.clone(),
        ..WatchParams::default().timeout(WATCH_SECONDS)
    };
    let request = Request::new(&selection.path).watch(&params, &version).map_err(kube::Error::BuildRequest)?;
    let lines = Box::pin(within(SILENCE, client.request_stream(request)).await?);
    Ok(Open { lines, version, last_event: String::new(), since: Instant::now() })
}
