//! What a guest reads at its first boot: its name, its addresses and its user data.

use std::net::Ipv4Addr;

use base64::prelude::{BASE64_STANDARD, Engine};
use herdbook_actors::Identity;
use serde_json::{Map, Value, json};

use super::network::{Network, Range};
use crate::providers::UserData;
use crate::providers::user_data::InterfaceValues;

/// cloud-init reads the user data again at each boot for these, so they would stop working once it is redacted.
const PER_BOOT_MARKERS: [&str; 2] = ["bootcmd", "cloud-boothook"];

/// One network card, as its guest is to set it up.
pub struct Interface<'a> {
    network: &'a Network,
    mac: String,
    /// Unset means DHCP.
    address: Option<(Ipv4Addr, Range)>,
}

impl<'a> Interface<'a> {
    pub fn new(network: &'a Network, mac: &str, machine: &Identity) -> Result<Interface<'a>, String> {
        let ranges = network.ranges()?;
        let granted = machine.addresses.get(&network.name).copied();
        let address = granted.and_then(|own| Some((own, *ranges.iter().find(|range| range.shares_subnet(own))?)));
        if address.is_none() && !ranges.is_empty() {
            return Err(format!("the addresses of {:?} have changed since this machine was granted", network.name));
        }
        Ok(Interface { network, mac: mac.to_ascii_lowercase(), address })
    }

    pub fn to_placeholder_values(&self) -> InterfaceValues {
        let address = self.address.map(|(address, range)| (address, range.prefix));
        InterfaceValues { address, gateway: self.network.gateway, mac: self.mac.clone() }
    }

    /// As a unit of systemd-networkd. `None` with DHCP, which is Flatcar's default.
    fn to_networkd_unit(&self) -> Option<String> {
        let (address, range) = self.address?;
        let gateway = self.network.gateway.iter().map(|gateway| format!("Gateway={gateway}\n"));
        let nameservers = self.network.nameservers.iter().flatten().map(|server| format!("DNS={server}\n"));
        let settings: String = gateway.chain(nameservers).collect();
        Some(format!(
            "[Match]\nPermanentMACAddress={}\n\n[Network]\nAddress={address}/{}\n{settings}",
            self.mac, range.prefix
        ))
    }

    /// In cloud-init's network configuration, version 2.
    fn for_cloud_init(&self) -> Value {
        let mut config = json!({"match": {"macaddress": self.mac}, "dhcp4": self.address.is_none()});
        if let Some((address, range)) = self.address {
            config["addresses"] = json!([format!("{address}/{}", range.prefix)]);
        }
        if let Some(gateway) = self.network.gateway {
            config["routes"] = json!([{"to": "0.0.0.0/0", "via": gateway}]);
        }
        if let Some(nameservers) = &self.network.nameservers {
            config["nameservers"] = json!({"addresses": nameservers});
        }
        config
    }

    /// As dracut's kernel arguments.
    fn for_afterburn(&self, name: &str, hostname: &str) -> String {
        let gateway = self.network.gateway.map(|gateway| gateway.to_string()).unwrap_or_default();
        let ip = match self.address {
            Some((address, range)) => format!("{address}::{gateway}:{}:{hostname}:{name}:none", range.mask()),
            None => format!("{name}:dhcp"),
        };
        let nameservers = self.network.nameservers.iter().flatten().map(|server| format!(" nameserver={server}"));
        format!("ifname={name}:{} ip={ip}{}", self.mac, nameservers.collect::<String>())
    }
}

/// The `extraConfig` entries for a machine. `keep_user_data` is the section's field.
pub fn entries(
    hostname: &str,
    interfaces: &[Interface],
    user_data: Option<&UserData>,
    keep_user_data: Option<bool>,
) -> Vec<(String, String)> {
    let named = || interfaces.iter().enumerate().map(|(index, interface)| (format!("net{index}"), interface));
    let mut metadata = json!({"instance-id": hostname, "local-hostname": hostname});
    if !interfaces.is_empty() {
        let ethernets: Map<_, _> = named().map(|(name, interface)| (name, interface.for_cloud_init())).collect();
        metadata["network"] = json!({"version": 2, "ethernets": ethernets});
    }
    let cloud_init_data = user_data.filter(|data| !data.is_ignition());
    if cloud_init_data.is_some_and(|data| !keep_user_data.unwrap_or_else(|| has_per_boot_commands(data))) {
        metadata["redact"] = json!(["userdata"]);
    }
    let mut entries = vec![("guestinfo.hostname".to_owned(), hostname.to_owned())];
    entries.extend(encoded("guestinfo.metadata", metadata.to_string().as_bytes()));
    match user_data {
        Some(data) if data.is_ignition() => {
            let mut extended = None;
            if interfaces.iter().any(|interface| interface.address.is_some()) {
                let arguments: Vec<_> = named().map(|(name, card)| card.for_afterburn(&name, hostname)).collect();
                entries.push(("guestinfo.afterburn.initrd.network-kargs".into(), arguments.join(" ")));
                let units = named().filter_map(|(name, card)| {
                    Some((format!("/etc/systemd/network/50-herdbook-{name}.network"), card.to_networkd_unit()?))
                });
                let files = units.chain([("/etc/hostname".to_owned(), format!("{hostname}\n"))]);
                extended = add_ignition_files(data.expose(), files);
            }
            entries.extend(encoded("guestinfo.ignition.config.data", extended.as_deref().unwrap_or(data.expose())));
        }
        Some(data) => entries.extend(encoded("guestinfo.userdata", data.expose())),
        None => {}
    }
    entries
}

fn has_per_boot_commands(data: &UserData) -> bool {
    let text = String::from_utf8_lossy(data.expose());
    PER_BOOT_MARKERS.iter().any(|marker| text.contains(marker))
}

/// Adds each path and content of `files` to an Ignition config, unless the config already writes that path. `None` if
/// `config` is not one of Ignition's versions 2 or 3.
///
/// Flatcar applies Afterburn's kernel arguments only in its initramfs, so the booted system needs these files.
fn add_ignition_files(config: &[u8], files: impl Iterator<Item = (String, String)>) -> Option<Vec<u8>> {
    let mut config: Value = serde_json::from_slice(config).ok()?;
    let version_fields = match config.pointer("/ignition/version")?.as_str()?.split('.').next()? {
        "2" => json!({"filesystem": "root"}),
        "3" => json!({"overwrite": true}),
        _ => return None,
    };
    let storage = config.as_object_mut()?.entry("storage").or_insert(json!({})).as_object_mut()?;
    let nodes = storage.values().filter_map(Value::as_array).flatten();
    let existing_paths: Vec<Value> = nodes.map(|node| node["path"].clone()).collect();
    let listed = storage.entry("files").or_insert(json!([])).as_array_mut()?;
    for (path, content) in files.filter(|(path, _)| !existing_paths.iter().any(|existing| existing == path)) {
        let source = format!("data:;base64,{}", BASE64_STANDARD.encode(content));
        let mut file = json!({"path": path, "mode": 0o644, "contents": {"source": source}});
        json_patch::merge(&mut file, &version_fields);
        listed.push(file);
    }
    Some(config.to_string().into_bytes())
}

fn encoded(key: &str, data: &[u8]) -> [(String, String); 2] {
    [(key.into(), BASE64_STANDARD.encode(data)), (format!("{key}.encoding"), "base64".into())]
}
