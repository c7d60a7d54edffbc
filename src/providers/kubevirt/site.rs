//! A namespace in KubeVirt's cluster, and the calls there.
//!
//! A site is `NAMESPACE` in herdbook's own cluster, and `NAMESPACE@CLUSTER` in another, where CLUSTER is the UID of
//! `kube-system`. So a kubeconfig that comes to name another cluster is an error, and not the end of every VM. Until a
//! VM has been seen, CLUSTER is empty and means whichever the kubeconfig names.

use herdbook_actors::{CallError, Name, VmRef};
use kube::Client;
use kube::api::{DeleteParams, GetParams, Patch, PatchParams, Preconditions};
use kube::core::Request;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::objects::{ADOPTED_LABEL, Instance, Meta, VirtualMachine, adopted_label};
use crate::cluster::api;
use crate::cluster::watch::{self, Selection};
use crate::providers::Pool;
use crate::providers::secrets::{discreet_cause, is_object_name};

/// A kind of object: the root of its API, and its plural.
#[derive(Clone, Copy)]
pub struct Kind(&'static str, &'static str);

pub const VMS: Kind = Kind("apis/kubevirt.io/v1", "virtualmachines");
pub const INSTANCES: Kind = Kind("apis/kubevirt.io/v1", "virtualmachineinstances");
pub const DATA_VOLUMES: Kind = Kind("apis/cdi.kubevirt.io/v1beta1", "datavolumes");
pub const CLAIMS: Kind = Kind("api/v1", "persistentvolumeclaims");
pub const SECRETS: Kind = Kind("api/v1", "secrets");

/// The way to KubeVirt's cluster.
pub struct Access {
    pub client: Client,
    /// The hash of the kubeconfig, unless it is herdbook's own cluster.
    pub kubeconfig: Option<blake3::Hash>,
}

impl PartialEq for Access {
    fn eq(&self, other: &Access) -> bool {
        self.kubeconfig == other.kubeconfig
    }
}

#[derive(Clone)]
pub struct Site {
    pub client: Client,
    pub namespace: String,
    /// What the VMs here report as their site.
    pub name: Name,
}

impl Site {
    /// Checks that the pool may use this site, and that `access` leads there.
    pub async fn open(pool: &Pool, access: &Access, site: &str) -> Result<Site, CallError> {
        let (namespace, cluster) = site.split_once('@').map_or((site, None), |(name, cluster)| (name, Some(cluster)));
        if !is_object_name(namespace) {
            return Err(CallError::refused(format!("{site:?} is no place of a KubeVirt VM")));
        }
        let at_home = access.kubeconfig.is_none();
        if at_home && namespace != &*pool.key.namespace {
            pool.require_trust(&format!("a VM in the namespace {namespace}")).map_err(CallError::refused)?;
        }
        let site =
            |name: &str| Site { client: access.client.clone(), namespace: namespace.to_owned(), name: name.into() };
        if at_home && cluster.is_none() {
            return Ok(site(namespace));
        }
        let reached = cluster_uid(&access.client).await?;
        let expected = match cluster {
            Some("") => reached.clone(),
            Some(uid) => uid.into(),
            None => cluster_uid(&pool.secrets.client).await?,
        };
        if reached != expected {
            return Err(CallError::refused(format!(
                "the pool's VMs are in the cluster {expected}, but it now reaches the cluster {reached} (by the UID \
                 of kube-system): restore provider.kubevirt.kubeconfigSecret, or make a new pool for the other cluster"
            )));
        }
        Ok(if at_home { site(namespace) } else { site(&format!("{namespace}@{reached}")) })
    }

    pub fn path(&self, Kind(root, plural): Kind) -> String {
        format!("/{root}/namespaces/{}/{plural}", self.namespace)
    }

    /// The VirtualMachine that a call means, read afresh.
    pub async fn find(&self, vm: &VmRef) -> Result<Option<VirtualMachine>, CallError> {
        let has_id = |found: &VirtualMachine| vm.id.as_ref().map(|id| *id == found.metadata.uid);
        let is_it = |found: &VirtualMachine| {
            found.metadata.belongs_to(vm) && has_id(found).unwrap_or_else(|| found.metadata.is_original())
        };
        match self.get(VMS, &vm.machine).await? {
            Some(found) if is_it(&found) => return Ok(Some(found)),
            Some(found) if has_id(&found) == Some(true) && found.metadata.annotations.tags.is_none() => {
                let name = &found.metadata.name;
                return Err(CallError::refused(format!(
                    "the VirtualMachine {name} has lost its herdbook.io annotations"
                )));
            }
            _ => {}
        }
        // This also fails if KubeVirt is not installed, which a `get` cannot tell from a missing VM.
        let adopted = self.list(VMS, format!("{ADOPTED_LABEL}={}", adopted_label(&vm.machine))).await?;
        Ok(adopted.into_iter().find(is_it))
    }

    pub async fn list<T: DeserializeOwned>(&self, kind: Kind, label_selector: String) -> Result<Vec<T>, CallError> {
        let selection = Selection { labels: Some(label_selector), ..Selection::all(self.path(kind)) };
        Ok(watch::list(&self.client, &selection).await.map_err(api::call_error)?.0)
    }

    /// Resets the guest of the instance `name` inside its launcher pod. The reply has no body.
    pub async fn reset_instance(&self, name: &str) -> kube::Result<()> {
        let instances = self.path(Kind("apis/subresources.kubevirt.io/v1", INSTANCES.1));
        let request = http::Request::put(format!("{instances}/{name}/reset")).body(Vec::new());
        api::in_time(self.client.request_text(request.map_err(kube::Error::HttpError)?)).await.map(drop)
    }

    pub async fn instance(&self, vm: &VirtualMachine) -> Result<Option<Instance>, CallError> {
        Ok(self.get::<Instance>(INSTANCES, &vm.metadata.name).await?.filter(|instance| instance.is_run_of(vm)))
    }

    pub async fn get<T: DeserializeOwned>(&self, kind: Kind, name: &str) -> Result<Option<T>, CallError> {
        if !is_object_name(name) {
            return Ok(None);
        }
        match send(&self.client, Request::new(self.path(kind)).get(name, &GetParams::default())).await {
            Err(error) if api::code(&error) == Some(404) => Ok(None),
            found => found.map(Some).map_err(api::call_error),
        }
    }

    /// A misspelt field is refused, where by default it would be dropped.
    pub async fn create<T: DeserializeOwned>(&self, kind: Kind, object: &Value) -> kube::Result<T> {
        let request =
            http::Request::post(format!("{}?fieldManager={}&fieldValidation=Strict", self.path(kind), api::MANAGER));
        let request = request.header(http::header::CONTENT_TYPE, "application/json").body(object.to_string().into());
        send(&self.client, request.map_err(kube::core::request::Error::BuildRequest)).await
    }

    /// A merge patch of this very object. With a `resourceVersion` in it, only of that version.
    pub async fn patch<T: DeserializeOwned>(
        &self,
        kind: Kind,
        object: &Meta,
        mut patch: Value,
    ) -> Result<T, CallError> {
        patch["metadata"]["uid"] = json!(object.uid);
        let request =
            Request::new(self.path(kind)).patch(&object.name, &PatchParams::apply(api::MANAGER), &Patch::Merge(patch));
        send(&self.client, request).await.map_err(discreet_error)
    }

    /// Asks KubeVirt's controller to stop and start this very VM.
    pub async fn request_changes(&self, vm: &VirtualMachine, requests: Vec<Value>) -> Result<(), CallError> {
        // A merge patch of the status would check no UID. Any status has a printable one, by the CRD's default.
        let add = match vm.status.printable_status {
            Some(_) => json!({"op": "add", "path": "/status/stateChangeRequests", "value": requests}),
            None => json!({"op": "add", "path": "/status", "value": {"stateChangeRequests": requests}}),
        };
        let patch = json!([{"op": "test", "path": "/metadata/uid", "value": vm.metadata.uid}, add]);
        let patch = Patch::<()>::Json(serde_json::from_value(patch).map_err(CallError::refused)?);
        let params = PatchParams::apply(api::MANAGER);
        let request = Request::new(self.path(VMS)).patch_subresource("status", &vm.metadata.name, &params, &patch);
        send::<IgnoredAny>(&self.client, request).await.map(drop).map_err(discreet_error)
    }

    /// Deletes this very object, and in the background what it owns. One that is gone is a success.
    pub async fn delete(&self, kind: Kind, object: &Meta) -> Result<(), CallError> {
        self.delete_if(kind, object, None).await.map(drop)
    }

    /// The same, of only this version of it. Says whether it was deleted.
    pub async fn delete_unchanged(&self, kind: Kind, object: &Meta) -> Result<bool, CallError> {
        self.delete_if(kind, object, Some(object.resource_version.clone())).await
    }

    async fn delete_if(&self, kind: Kind, object: &Meta, resource_version: Option<String>) -> Result<bool, CallError> {
        let preconditions = Preconditions { uid: Some(object.uid.to_string()), resource_version };
        let params = DeleteParams::background().preconditions(preconditions);
        match send::<IgnoredAny>(&self.client, Request::new(self.path(kind)).delete(&object.name, &params)).await {
            Err(error) if !matches!(api::code(&error), Some(404 | 409)) => Err(discreet_error(error)),
            deleted => Ok(deleted.is_ok()),
        }
    }
}

/// For the write of an object that may hold user data.
pub fn discreet_error(error: kube::Error) -> CallError {
    let message = discreet_cause(&error);
    match api::call_error(error) {
        CallError::Refused { retry_after, .. } => CallError::Refused { message, retry_after },
        CallError::Unknown { .. } => CallError::Unknown { message },
    }
}

async fn cluster_uid(client: &Client) -> Result<Name, CallError> {
    let failed = |error| CallError::refused(format!("cannot tell which cluster has the VMs: {}", api::cause(&error)));
    api::cluster_uid(client).await.map_err(failed)
}

async fn send<T: DeserializeOwned>(
    client: &Client,
    request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
) -> kube::Result<T> {
    // `Client::request` would log a body that it cannot read.
    let body = api::in_time(client.request_text(request.map_err(kube::Error::BuildRequest)?)).await?;
    serde_json::from_str(&body).map_err(kube::Error::SerdeError)
}
