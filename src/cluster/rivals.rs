//! Controllers that hold another Lease and watch some of the same pools, as one started by hand beside the chart's.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Client;
use serde_json::{Value, json};

use super::watch::{Selection, list};
use super::{api, keys};

/// The pools that a controller runs, as its Lease tells the others.
pub struct Claim {
    pub client: Client,
    /// With none, all.
    pub namespaces: Vec<String>,
}

impl Claim {
    pub fn metadata(&self) -> Value {
        json!({"labels": {keys::CONTROLLER: "true"}, "annotations": {keys::NAMESPACES: self.namespaces.join(",")}})
    }

    /// One that is at work, other than under the Lease `own`. Without the right to list Leases, none is seen.
    pub async fn rival(&self, own: &str) -> kube::Result<Option<String>> {
        let labels = Some(keys::CONTROLLER.to_owned());
        let controllers = Selection { labels, ..Selection::all("/apis/coordination.k8s.io/v1/leases") };
        let leases = match list::<Lease>(&self.client, &controllers).await {
            Err(error) if api::code(&error) == Some(403) => return Ok(None),
            listed => listed?.0,
        };
        let own = format!("{}/{own}", self.client.default_namespace());
        Ok(leases.into_iter().find_map(|Lease { metadata, spec }| {
            let (name, spec) = (format!("{}/{}", metadata.namespace?, metadata.name?), spec?);
            let holder = spec.holder_identity.filter(|holder| !holder.is_empty())?;
            let lasts = Duration::from_secs(spec.lease_duration_seconds?.try_into().ok()?);
            let at_work = Timestamp::now() < spec.renew_time?.0.checked_add(lasts).ok()?;
            (name != own && at_work && self.overlaps(metadata.annotations?.get(keys::NAMESPACES)?))
                .then(|| format!("{holder}, which runs the same pools under the Lease {name}"))
        }))
    }

    fn overlaps(&self, others: &str) -> bool {
        others.is_empty()
            || self.namespaces.is_empty()
            || others.split(',').any(|other| self.namespaces.iter().any(|own| own == other))
    }
}
