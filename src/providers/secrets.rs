//! Reads the Secrets that pools name. They are read one by one and never watched, so the right `get` is enough.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1;
use kube::{Api, Client};
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::time::Instant;

use super::slots::Slots;
use crate::cluster::api;
use crate::cluster::kubeconfig::{self, Remote};

/// A burst of calls shares one read.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// A Secret that no pool has asked for in this long leaves memory.
const KEPT_FOR: Duration = Duration::from_secs(60);

/// The content of a Secret. Errors name the Secret and the key, and never a value.
pub struct Secret {
    name: String,
    data: BTreeMap<String, ByteString>,
    clusters: Mutex<BTreeMap<String, Remote>>,
}

impl Secret {
    pub fn has(&self, key: &str) -> bool {
        self.data.contains_key(key)
    }

    pub fn bytes(&self, key: &str) -> Result<&[u8], String> {
        let value = self.data.get(key).ok_or_else(|| format!("the Secret {} has no key {key:?}", self.name))?;
        Ok(&value.0)
    }

    /// A credential, less the byte-order mark and the last line ending that a file brings along.
    pub fn text(&self, key: &str) -> Result<SecretString, String> {
        let text = str::from_utf8(self.bytes(key)?)
            .map_err(|_| format!("the key {key:?} of the Secret {} is not UTF-8 text", self.name))?;
        Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
    }

    /// The client for a kubeconfig in this Secret, which keeps its connections until the Secret changes.
    pub(super) fn cluster(&self, key: Option<&str>) -> Result<Remote, String> {
        let key = key.unwrap_or(kubeconfig::DEFAULT_KEY);
        let mut clusters = self.clusters.lock();
        if let Some(remote) = clusters.get(key) {
            return Ok(remote.clone());
        }
        let remote = kubeconfig::connect(self.bytes(key)?)
            .map_err(|fault| format!("the kubeconfig in the Secret {} {fault}", self.name))?;
        Ok(clusters.entry(key.to_owned()).or_insert(remote).clone())
    }
}

type Reading = Result<Arc<Secret>, String>;
type Slot = tokio::sync::Mutex<Option<(Instant, Reading)>>;

pub(super) struct Secrets {
    /// For herdbook's own cluster.
    pub client: Client,
    slots: Slots<String, Slot>,
}

impl Secrets {
    pub fn new(client: Client) -> Secrets {
        Secrets { client, slots: Slots::new(KEPT_FOR) }
    }

    pub async fn read(&self, namespace: &str, name: &str) -> Reading {
        if !is_object_name(name) {
            return Err(format!("{name:?} is not the name of a Secret"));
        }
        let full_name = format!("{namespace}/{name}");
        let slot = self.slots.get(full_name.clone());
        let mut slot = slot.lock().await;
        let last = match slot.as_ref() {
            Some((at, reading)) if at.elapsed() < FRESH_FOR => return reading.clone(),
            other => other.and_then(|(_, reading)| reading.clone().ok()),
        };
        let reading = match api::in_time(Api::<v1::Secret>::namespaced(self.client.clone(), namespace).get(name)).await
        {
            Ok(found) => {
                let data = found.data.unwrap_or_default();
                let unchanged = last.filter(|last| last.data == data);
                Ok(unchanged.unwrap_or_else(|| Arc::new(Secret { name: full_name, data, clusters: Mutex::default() })))
            }
            Err(error) if api::code(&error) == Some(404) => Err(format!("the Secret {full_name} does not exist")),
            Err(error) => Err(format!("cannot read the Secret {full_name}: {}", api::cause(&error))),
        };
        *slot = Some((Instant::now(), reading.clone()));
        reading
    }
}

/// Whether text can name a Kubernetes object, and so can stand in a URL's path as it is.
pub(crate) fn is_object_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253
        && name.starts_with(plain)
        && name.ends_with(plain)
        && name.chars().all(|c| plain(c) || c == '-' || c == '.')
}

/// Why a write that held a secret failed. Validation and webhooks quote what they were sent, so their words are left
/// out, and only the fields at fault are named.
pub(super) fn discreet_cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if !is_about_the_caller(status) => {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            let fields: String = causes.map(|cause| format!(", {} {}", cause.field, cause.reason)).collect();
            let by = status.message.split('"').nth(1).filter(|_| status.message.starts_with("admission webhook"));
            let by = by.map_or("the API server".to_owned(), |webhook| format!("the webhook {webhook}"));
            format!("{by} answered {}{fields}; its message is left out, as it may quote a secret", status.code)
        }
        _ => api::cause(error),
    }
}

fn is_about_the_caller(status: &kube::core::Status) -> bool {
    let forbidden =
        ["is forbidden: User ", "is forbidden: exceeded quota", "is forbidden: unable to create new content"];
    !status.message.starts_with("admission webhook")
        && (matches!(status.code, 401 | 404 | 409 | 429) || forbidden.iter().any(|text| status.message.contains(text)))
}
