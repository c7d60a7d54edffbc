//! The `libvirt` section of a pool.

use std::collections::BTreeSet;

use herdbook_actors::{Blueprint, Layout, MAX_ZONES, Quantity, digest};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::rpc::Uri;
use crate::providers::schema::{CredentialsSecret, parse_size};

/// The site of a machine whose domain has not been seen. After that, the site is the URI of the domain's host.
pub const UNASSIGNED_SITE: &str = "libvirt";
const MAX_NETWORKS: usize = 10;
const MAX_CPUS: u32 = 255;
const MAX_NAME_LENGTH: usize = 255;
/// The fields that are not part of the template hash (R10).
const CONNECTION_FIELDS: [&str; 3] = ["uri", "credentialsSecret", "zones"];

/// QEMU domains on libvirt hosts, each named after its machine.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Section {
    /// The host: qemu+tls://HOST/system, or in a trusted namespace qemu:///system or
    /// qemu+unix:///system?socket=PATH. It may be left to the zones.
    #[schemars(length(min = 1, max = 2048))]
    uri: Option<String>,
    /// The Secret with the keys "ca.crt", "tls.crt" and "tls.key". Required for TLS.
    pub credentials_secret: Option<CredentialsSecret>,
    /// The storage pool that contains the image and receives each machine's volumes. Its type must be dir, fs or netfs.
    #[schemars(length(min = 1, max = MAX_NAME_LENGTH))]
    pub storage_pool: String,
    /// The base image: a qcow2 or raw volume in the storage pool. Each machine gets a copy-on-write overlay of it.
    #[schemars(length(min = 1, max = MAX_NAME_LENGTH))]
    pub image: String,
    /// One network interface for each entry.
    #[schemars(length(max = MAX_NETWORKS))]
    networks: Vec<Network>,
    /// The number of virtual CPUs.
    #[schemars(range(min = 1, max = MAX_CPUS))]
    pub cpus: u32,
    /// The memory, such as 4Gi.
    memory: Quantity,
    /// The size of the root disk, such as 20Gi. Unset means the size of the image.
    disk_size: Option<Quantity>,
    /// The host of each of spec.zones. A zone that is not listed uses uri.
    #[schemars(length(max = MAX_ZONES))]
    zones: Option<Vec<Zone>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Network {
    /// The name of a libvirt network.
    #[schemars(length(min = 1, max = MAX_NAME_LENGTH))]
    name: Option<String>,
    /// The name of a bridge on the host, in place of name.
    #[schemars(length(min = 1, max = 15))]
    bridge: Option<String>,
}

/// What a network interface is connected to.
pub enum NetworkSource<'a> {
    Network(&'a str),
    Bridge(&'a str),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Zone {
    /// The zone, as spec.zones names it.
    #[schemars(length(min = 1, max = 63))]
    name: String,
    /// The host of this zone.
    #[schemars(length(min = 1, max = 2048))]
    uri: String,
}

impl Section {
    pub fn build_blueprint(&self, raw_config: &Value) -> Result<Blueprint, String> {
        self.validate()?;
        let mut fields = raw_config.as_object().cloned().unwrap_or_default();
        fields.retain(|field, _| !CONNECTION_FIELDS.contains(&field.as_str()));
        Ok(Blueprint {
            provider: "libvirt".into(),
            site: UNASSIGNED_SITE.into(),
            common: Layout { shape: digest(fields.into()), networks: Vec::new() },
            ..Blueprint::default()
        })
    }

    fn validate(&self) -> Result<(), String> {
        if !self.list_uris()?.iter().all(Uri::is_local) && self.credentials_secret.is_none() {
            return Err("credentialsSecret is required for a TLS URI".into());
        }
        let mut zone_names = BTreeSet::new();
        if let Some(zone) = self.zones.iter().flatten().find(|zone| !zone_names.insert(&zone.name)) {
            return Err(format!("the zone {:?} is listed twice", zone.name));
        }
        if !(1..=MAX_CPUS).contains(&self.cpus) {
            return Err(format!("cpus is {}, but must be from 1 to {MAX_CPUS}", self.cpus));
        }
        if self.networks.len() > MAX_NETWORKS {
            return Err(format!(
                "networks has {} entries, but at most {MAX_NETWORKS} are allowed",
                self.networks.len()
            ));
        }
        for (index, network) in self.networks.iter().enumerate() {
            match (&network.name, &network.bridge) {
                (Some(name), None) | (None, Some(name)) => validate_name(&format!("networks[{index}]"), name)?,
                _ => return Err(format!("networks[{index}] must have exactly one of name and bridge")),
            }
        }
        validate_name("storagePool", &self.storage_pool)?;
        validate_name("image", &self.image)?;
        self.get_memory_bytes()?;
        self.get_disk_bytes().map(drop)
    }

    /// Returns the distinct hosts of the section; there is at least one.
    pub fn list_uris(&self) -> Result<Vec<Uri>, String> {
        let zones = self.zones.iter().flatten().map(|zone| Some(&*zone.name));
        let mut uris = Vec::new();
        for zone in self.uri.iter().map(|_| None).chain(zones) {
            let uri = self.get_uri(zone)?;
            if !uris.contains(&uri) {
                uris.push(uri);
            }
        }
        if uris.is_empty() { Err("uri is missing, and zones has no entry".into()) } else { Ok(uris) }
    }

    /// Returns the host on which a machine of `zone` is created.
    pub fn get_uri(&self, zone: Option<&str>) -> Result<Uri, String> {
        match (self.zones.iter().flatten().find(|listed| Some(&*listed.name) == zone), &self.uri, zone) {
            (Some(Zone { name, uri }), ..) => Uri::parse(uri).map_err(|error| format!("uri of zone {name:?} {error}")),
            (None, Some(uri), _) => Uri::parse(uri).map_err(|error| format!("uri {error}")),
            (None, None, Some(zone)) => Err(format!("uri is missing, and zones has no entry for the zone {zone:?}")),
            (None, None, None) => Err("uri is missing, and the pool has no spec.zones".into()),
        }
    }

    pub fn list_network_sources(&self) -> impl Iterator<Item = NetworkSource<'_>> {
        self.networks.iter().filter_map(|Network { name, bridge }| {
            name.as_deref().map(NetworkSource::Network).or(bridge.as_deref().map(NetworkSource::Bridge))
        })
    }

    pub fn get_memory_bytes(&self) -> Result<u64, String> {
        parse_size("memory", &self.memory)
    }

    pub fn get_disk_bytes(&self) -> Result<Option<u64>, String> {
        self.disk_size.as_ref().map(|size| parse_size("diskSize", size)).transpose()
    }
}

/// Rejects what libvirt accepts in no name, and what XML cannot represent.
fn validate_name(field: &str, name: &str) -> Result<(), String> {
    let is_forbidden = |character: char| character == '/' || character.is_control();
    if name.is_empty() || name.len() > MAX_NAME_LENGTH || name.contains(is_forbidden) {
        return Err(format!(
            "{field} is {name:?}, but must be a name of 1 to {MAX_NAME_LENGTH} bytes, with no slash or control character"
        ));
    }
    Ok(())
}

#[cfg(test)]
pub(super) mod tests {
    use herdbook_actors::{PoolKey, PoolSpec};
    use serde_json::json;

    use super::*;

    pub fn create_raw_config(patch: Value) -> Value {
        let mut config = json!({
            "uri": "qemu+tls://a.example.com/system", "credentialsSecret": {"name": "libvirt"},
            "storagePool": "default", "image": "node.qcow2", "networks": [{"name": "default"}],
            "cpus": 2, "memory": "4Gi",
        });
        json_patch::merge(&mut config, &patch);
        config
    }

    fn get_template_hash(patch: Value) -> Result<String, String> {
        let provider = json!({"libvirt": create_raw_config(patch)});
        let blueprint = crate::providers::blueprint(&PoolKey::new("default", "workers"), &provider)?;
        Ok(blueprint.template(&PoolSpec::default(), None).to_string())
    }

    #[test]
    fn template_hash_is_pinned_and_excludes_hosts_and_credentials() {
        let expected = Ok("843a14c0903c".to_owned());
        assert_eq!(get_template_hash(json!({})), expected);
        let zones = json!([{"name": "b", "uri": "qemu+tls://b.example.com/system"}]);
        assert_eq!(
            get_template_hash(json!({"uri": null, "zones": zones, "credentialsSecret": {"name": "b"}})),
            expected
        );
        for patch in [json!({"image": "new.qcow2"}), json!({"diskSize": "20Gi"}), json!({"networks": []})] {
            assert_ne!(get_template_hash(patch), expected);
        }
    }

    #[test]
    fn invalid_section_is_rejected_with_the_field_name() {
        let zone = json!({"name": "a", "uri": "qemu+tls://a.example.com/system"});
        let cases = [
            (json!({"uri": null}), "uri is missing"),
            (json!({"uri": "qemu+tcp://a.example.com/system"}), "uri must be qemu+tls://"),
            (json!({"zones": [{"name": "a", "uri": "a.example.com"}]}), "uri of zone \"a\" must be"),
            (json!({"zones": [zone, zone]}), "the zone \"a\" is listed twice"),
            (json!({"credentialsSecret": null}), "credentialsSecret is required"),
            (json!({"cpus": 0}), "cpus is 0"),
            (json!({"memory": 4096}), "memory is \"4096\""),
            (json!({"diskSize": "large"}), "diskSize is \"large\""),
            (json!({"image": "../node.qcow2"}), "image is \"../node.qcow2\""),
            (json!({"networks": [{"name": "a", "bridge": "b"}]}), "networks[0] must have exactly one"),
        ];
        for (patch, expected) in cases {
            let error = get_template_hash(patch).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
