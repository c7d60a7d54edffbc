//! Which of a drained Node's volumes have yet to detach.

use std::collections::BTreeSet;

use kube::Client;
use serde_json::Value;

use super::api::Collection;

/// The kinds of PersistentVolume, but for CSI, that show as attached. The others, such as NFS, are only mounted.
const ATTACHED: [&str; 8] =
    ["awsElasticBlockStore", "azureDisk", "cinder", "fc", "gcePersistentDisk", "iscsi", "rbd", "vsphereVolume"];

/// A PersistentVolumeClaim.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
}

/// The first attached volume that is not one of the claims of the pods that stay, which never detach.
pub async fn awaited(
    client: &Client,
    mut attached: Vec<String>,
    staying: BTreeSet<Claim>,
) -> kube::Result<Option<String>> {
    if attached.is_empty() {
        return Ok(None);
    }
    // Each in-tree plugin names its attachments in its own way, so those are only counted.
    let mut unnamed = 0;
    for claim in staying {
        let Some(volume) = volume_spec(client, &claim).await? else { continue };
        match volume["csi"]["driver"].as_str().zip(volume["csi"]["volumeHandle"].as_str()) {
            Some((driver, handle)) => attached.retain(|name| *name != format!("kubernetes.io/csi/{driver}^{handle}")),
            None => unnamed += usize::from(ATTACHED.iter().any(|kind| volume.get(kind).is_some())),
        }
    }
    attached.sort();
    Ok(attached.into_iter().nth(unnamed))
}

async fn volume_spec(client: &Client, claim: &Claim) -> kube::Result<Option<Value>> {
    let claims = Collection::new(client, format!("/api/v1/namespaces/{}/persistentvolumeclaims", claim.namespace));
    let found: Value = claims.get(&claim.name).await?.unwrap_or_default();
    let Some(name) = found["spec"]["volumeName"].as_str() else { return Ok(None) };
    let volume: Option<Value> = Collection::new(client, "/api/v1/persistentvolumes").get(name).await?;
    Ok(volume.map(|mut volume| volume["spec"].take()))
}
