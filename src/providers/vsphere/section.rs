//! The `vsphere` section of a pool.

use std::collections::BTreeSet;

use herdbook_actors::{Blueprint, Layout, MAX_ZONES, Quantity, digest};
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::network::Network;
use super::vim::Trust;
use crate::providers::schema::{CredentialsSecret, parse_size};

/// The most network cards that vSphere gives a VM.
const MAX_NETWORKS: usize = 10;
/// The fields that do not shape a machine (R10).
const NOT_SHAPING: [&str; 6] = ["server", "caBundle", "thumbprint", "credentialsSecret", "keepUserData", "zones"];

/// vSphere VMs, cloned from a template and named after their machines.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Section {
    /// The vCenter, such as https://vcenter.example.com.
    #[schemars(length(min = 1, max = 2048))]
    pub server: String,
    /// The certificate authorities that sign vCenter's certificate, as PEM. Unset means the system's.
    pub ca_bundle: Option<String>,
    /// The SHA-256 or SHA-1 of vCenter's certificate, in place of caBundle.
    pub thumbprint: Option<String>,
    /// The Secret with the keys "username" and "password".
    pub credentials_secret: CredentialsSecret,
    /// The inventory path of the template or VM to clone, such as /DC0/vm/ubuntu.
    #[schemars(length(min = 1, max = 2048))]
    pub template: String,
    /// The inventory path of the folder for new VMs, such as /DC0/vm/workers.
    #[schemars(length(min = 1, max = 2048))]
    pub folder: String,
    /// The inventory path of the resource pool, such as /DC0/host/Cluster/Resources. It may be left to the zones.
    pub resource_pool: Option<String>,
    /// The name or inventory path of a datastore. Unset means the template's.
    pub datastore: Option<String>,
    /// One network card for each, in place of the template's. Unset keeps the template's cards.
    #[schemars(length(max = MAX_NETWORKS))]
    pub networks: Option<Vec<Network>>,
    /// The number of virtual CPUs. Unset means the template's.
    #[schemars(range(min = 1, max = 4096))]
    pub cpus: Option<u32>,
    /// The memory, such as 16Gi. Unset means the template's.
    pub memory: Option<Quantity>,
    /// The size to which the first disk grows, such as 80Gi. Unset means the template's.
    pub disk_size: Option<Quantity>,
    /// Whether cloud-init leaves the user data in the VM's guestinfo, where any vCenter user who can read the VM can read
    /// it. Unset means that it is erased at the first boot, unless it has a bootcmd or a boothook.
    pub keep_user_data: Option<bool>,
    /// What differs in each of spec.zones.
    #[schemars(length(max = MAX_ZONES))]
    pub zones: Option<Vec<Zone>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Zone {
    /// The zone, as spec.zones names it.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// The resource pool in this zone.
    pub resource_pool: Option<String>,
    /// The datastore in this zone.
    pub datastore: Option<String>,
    /// The networks in this zone.
    #[schemars(length(max = MAX_NETWORKS))]
    pub networks: Option<Vec<Network>>,
}

/// The settings that hold in one zone.
pub struct Settings<'a> {
    pub resource_pool: Option<&'a str>,
    pub datastore: Option<&'a str>,
    pub networks: &'a [Network],
}

/// The address of a vCenter's API.
pub fn url(server: &str) -> Result<Url, String> {
    let scheme = if server.contains("://") { "" } else { "https://" };
    let url = Url::parse(&format!("{scheme}{}", server.trim()));
    let mut url = url.map_err(|error| format!("server is not a URL: {error}"))?;
    if url.scheme() != "https" {
        return Err("server must be an https URL".into());
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("server must hold no username or password: those go into credentialsSecret".into());
    }
    if !matches!(url.path().trim_end_matches('/'), "" | "/sdk") || url.query().or(url.fragment()).is_some() {
        return Err("server must end with its host or port, as https://vcenter.example.com does".into());
    }
    url.set_path("/sdk");
    Ok(url)
}

impl Section {
    pub fn url(&self) -> Result<Url, String> {
        url(&self.server)
    }

    pub fn trust(&self) -> Result<Trust, String> {
        match (&self.ca_bundle, &self.thumbprint) {
            (Some(_), Some(_)) => Err("set caBundle or thumbprint, not both".into()),
            (Some(bundle), None) => Trust::authorities(bundle),
            (None, Some(thumbprint)) => Trust::thumbprint(thumbprint),
            (None, None) => Ok(Trust::System),
        }
    }

    /// Rounded up to the 4 MiB in which vSphere counts.
    pub fn memory_mib(&self) -> Result<Option<u64>, String> {
        Ok(bytes("memory", &self.memory)?.map(|bytes| bytes.div_ceil(4 << 20) * 4))
    }

    /// Rounded up to whole MiB.
    pub fn disk_kib(&self) -> Result<Option<u64>, String> {
        Ok(bytes("diskSize", &self.disk_size)?.map(|bytes| bytes.div_ceil(1 << 20) << 10))
    }

    pub fn settings(&self, zone: Option<&str>) -> Settings<'_> {
        let own = self.zones.iter().flatten().find(|own| Some(own.name.as_str()) == zone);
        Settings {
            resource_pool: own.and_then(|own| own.resource_pool.as_deref()).or(self.resource_pool.as_deref()),
            datastore: own.and_then(|own| own.datastore.as_deref()).or(self.datastore.as_deref()),
            networks: own.and_then(|own| own.networks.as_deref()).or(self.networks.as_deref()).unwrap_or_default(),
        }
    }

    pub fn blueprint(&self, written: &Value) -> Result<Blueprint, String> {
        self.check()?;
        let mut blueprint = Blueprint {
            provider: "vsphere".into(),
            site: self.folder.as_str().into(),
            common: self.layout(None, shape(written, &Value::Null))?,
            ..Blueprint::default()
        };
        for (index, Zone { name, .. }) in self.zones.iter().flatten().enumerate() {
            let layout = self.layout(Some(name), shape(written, &written["zones"][index]));
            let layout = layout.map_err(|fault| format!("zone {name:?}: {fault}"))?;
            if blueprint.zones.insert(name.clone(), layout).is_some() {
                return Err(format!("the zone {name:?} is listed twice"));
            }
        }
        Ok(blueprint)
    }

    fn check(&self) -> Result<(), String> {
        self.url()?;
        self.trust()?;
        self.memory_mib()?;
        self.disk_kib()?;
        if self.cpus == Some(0) {
            return Err("cpus must be at least 1".into());
        }
        if self.resource_pool.is_none() && self.zones.iter().flatten().all(|zone| zone.resource_pool.is_none()) {
            return Err("resourcePool is missing".into());
        }
        Ok(())
    }

    fn layout(&self, zone: Option<&str>, shape: String) -> Result<Layout, String> {
        let all = self.settings(zone).networks;
        if all.len() > MAX_NETWORKS {
            return Err(format!("a VM has at most {MAX_NETWORKS} networks"));
        }
        let mut names = BTreeSet::new();
        let mut networks = Vec::new();
        for network in all {
            let name = &network.name;
            if !names.insert(name) {
                return Err(format!("the network {name:?} is listed twice"));
            }
            let ranges = network.ranges().map_err(|fault| format!("network {name:?}: {fault}"))?;
            if !ranges.is_empty() {
                let ranges = ranges.iter().map(|range| (range.first, range.last)).collect();
                networks.push(herdbook_actors::Network { name: name.clone(), ranges });
            }
        }
        Ok(Layout { shape, networks })
    }
}

/// The digest of the section with one zone's settings put in. So moving a setting into a zone rolls nothing.
fn shape(section: &Value, zone: &Value) -> String {
    let mut shape = fields_but(section, &NOT_SHAPING);
    shape.extend(fields_but(zone, &["name"]));
    for network in shape.get_mut("networks").and_then(Value::as_array_mut).into_iter().flatten() {
        *network = fields_but(network, &["addresses"]).into();
    }
    digest(shape.into())
}

fn fields_but(object: &Value, left_out: &[&str]) -> Map<String, Value> {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.retain(|field, _| !left_out.contains(&field.as_str()));
    fields
}

fn bytes(field: &str, quantity: &Option<Quantity>) -> Result<Option<u64>, String> {
    quantity.as_ref().map(|quantity| parse_size(field, quantity)).transpose()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn written(patch: Value) -> Value {
        let mut section = json!({
            "server": "https://vcenter.example.com",
            "credentialsSecret": {"name": "vcenter"},
            "template": "/DC0/vm/ubuntu",
            "folder": "/DC0/vm",
            "resourcePool": "/DC0/host/C0/Resources",
            "networks": [{"name": "lan", "addresses": ["192.0.2.10-192.0.2.40/24"], "gateway": "192.0.2.1"}],
            "zones": [{"name": "a", "datastore": "fast"}],
        });
        json_patch::merge(&mut section, &patch);
        section
    }

    fn section(patch: Value) -> Section {
        serde_json::from_value(written(patch)).unwrap()
    }

    fn shapes(patch: Value) -> [String; 2] {
        let blueprint = section(patch.clone()).blueprint(&written(patch)).unwrap();
        [None, Some("a")].map(|zone| blueprint.layout(zone).shape.clone())
    }

    #[test]
    fn the_shape_is_pinned() {
        assert_eq!(shapes(json!({})), ["ef24c9410231", "6f83f72418e5"]);
    }

    #[test]
    fn access_ranges_and_other_zones_roll_nothing() {
        let edits = [
            json!({"server": "vcenter2.example.com", "thumbprint": "AB".repeat(32)}),
            json!({"credentialsSecret": {"name": "other"}}),
            json!({"keepUserData": true}),
            json!({"networks": [{"name": "lan", "addresses": ["192.0.2.10-192.0.2.99/24"], "gateway": "192.0.2.1"}]}),
            json!({"zones": [{"name": "b", "datastore": "slow"}, {"name": "a", "datastore": "fast"}]}),
        ];
        for edit in edits {
            assert_eq!(shapes(edit.clone()), shapes(json!({})), "{edit}");
        }
    }

    #[test]
    fn an_edit_rolls_the_zones_where_it_holds() {
        let rolled = |edit| [0, 1].map(|zone| shapes(Value::clone(&edit))[zone] != shapes(json!({}))[zone]);
        assert_eq!(rolled(json!({"memory": "8Gi"})), [true, true]);
        assert_eq!(rolled(json!({"datastore": "slow"})), [true, false]);
        assert_eq!(rolled(json!({"zones": [{"name": "a", "datastore": "slow"}]})), [false, true]);
    }

    #[test]
    fn sizes_are_rounded_up_to_what_vsphere_takes() {
        let sized = section(json!({"memory": "1G", "diskSize": "1.5Gi"}));
        assert_eq!((sized.memory_mib(), sized.disk_kib()), (Ok(Some(956)), Ok(Some(1_572_864))));
    }

    #[test]
    fn a_bad_section_names_its_fault() {
        let faults = [
            (json!({"server": "http://vcenter"}), "https"),
            (json!({"server": "https://me:hunter2@vcenter"}), "no username or password"),
            (json!({"server": "https://vcenter/ui"}), "end with its host"),
            (json!({"thumbprint": "AB:CD"}), "SHA-256"),
            (json!({"caBundle": "ca.pem"}), "no PEM certificate"),
            (json!({"caBundle": "", "thumbprint": ""}), "not both"),
            (json!({"memory": 4096}), "with its unit"),
            (json!({"diskSize": "80GB"}), "with its unit"),
            (json!({"resourcePool": null}), "resourcePool is missing"),
            (json!({"zones": [{"name": "a"}, {"name": "a"}]}), "listed twice"),
            (json!({"networks": [{"name": "lan"}, {"name": "lan"}]}), "listed twice"),
        ];
        for (edit, cause) in faults {
            let fault = section(edit.clone()).blueprint(&written(edit)).unwrap_err();
            assert!(fault.contains(cause) && !fault.contains("hunter2"), "{fault}");
        }
    }
}
