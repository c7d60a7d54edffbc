//! What a VM, a Node and a HerdMachine say about their machine, so that a lost journal loses no machine (R13).

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::{Name, PoolKey, RemovalReason};

/// Who a machine is. Fixed when its create is granted, and written on its VM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub name: Name,
    /// Rises with each machine of the pool, and so gives their ages.
    pub serial: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Name>,
    /// The hash of its template.
    pub template: Name,
    /// Its static address on each network that has a range.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<String, Ipv4Addr>,
}

/// A machine's owner and identity.
#[derive(Clone, Debug, PartialEq)]
pub struct Tags {
    pub installation: Name,
    pub pool: PoolKey,
    pub machine: Identity,
}

/// What a Node or HerdMachine says besides.
#[derive(Clone, Debug, PartialEq)]
pub struct Papers {
    pub tags: Tags,
    /// Where the VM is. See [`crate::Vm::site`].
    pub site: Name,
    /// See [`crate::Vm::id`].
    pub vm_id: Option<Name>,
    pub joined: bool,
    pub leaving: Option<RemovalReason>,
    /// True if its VM was taken over through `spec.adopt`, so that its real template is unknown.
    pub adopted: bool,
}

impl Tags {
    /// The keys of [`Tags::pairs`]. An adapter puts its own prefix before them.
    pub const KEYS: [&str; 8] =
        ["installation", "namespace", "pool", "machine", "serial", "template", "zone", "addresses"];

    pub fn pairs(&self) -> Vec<(&'static str, String)> {
        let Identity { name, serial, zone, template, addresses } = &self.machine;
        let values = [
            Some(self.installation.to_string()),
            Some(self.pool.namespace.to_string()),
            Some(self.pool.name.to_string()),
            Some(name.to_string()),
            Some(serial.to_string()),
            Some(template.to_string()),
            zone.as_deref().map(str::to_owned),
            (!addresses.is_empty()).then(|| serde_json::json!(addresses).to_string()),
        ];
        Tags::KEYS.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?))).collect()
    }

    /// Reads back [`Tags::pairs`]. Only the owner and the name must be whole: a machine with other tags damaged is
    /// still the pool's.
    pub fn read<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Option<Tags> {
        let name = |key| get(key).filter(|value| (1..=253).contains(&value.len()) && !value.contains('/'));
        Some(Tags {
            installation: get("installation")?.into(),
            pool: PoolKey::new(name("namespace")?, name("pool")?),
            machine: Identity {
                name: name("machine")?.into(),
                serial: get("serial").and_then(|serial| serial.parse::<u32>().ok()).map_or(0, u64::from),
                zone: get("zone").map(Name::from),
                template: get("template").unwrap_or_default().into(),
                addresses: get("addresses").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default(),
            },
        })
    }
}

impl Papers {
    /// The keys of [`Papers::pairs`] beyond [`Tags::KEYS`].
    pub const KEYS: [&str; 5] = ["site", "vm-id", "joined", "leaving", "adopted"];

    pub fn pairs(&self) -> Vec<(&'static str, String)> {
        let values = [
            Some(self.site.to_string()),
            self.vm_id.as_deref().map(str::to_owned),
            self.joined.then(|| "true".to_owned()),
            self.leaving.map(|reason| reason.to_string()),
            self.adopted.then(|| "true".to_owned()),
        ];
        let own = Papers::KEYS.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?)));
        self.tags.pairs().into_iter().chain(own).collect()
    }

    /// Reads back [`Papers::pairs`].
    pub fn read<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Option<Papers> {
        Some(Papers {
            tags: Tags::read(&get)?,
            site: get("site")?.into(),
            vm_id: get("vm-id").map(Name::from),
            joined: get("joined") == Some("true"),
            leaving: get("leaving").and_then(RemovalReason::parse),
            adopted: get("adopted") == Some("true"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn papers_read_back() {
        let machine = Identity {
            name: "workers-x7k2p".into(),
            serial: 7,
            zone: Some("a".into()),
            template: "0123456789ab".into(),
            addresses: [("lan".to_owned(), Ipv4Addr::new(192, 0, 2, 10))].into(),
        };
        let papers = Papers {
            tags: Tags { installation: "one".into(), pool: PoolKey::new("default", "workers"), machine },
            site: "default".into(),
            vm_id: Some("uid".into()),
            joined: true,
            leaving: Some(RemovalReason::Marked),
            adopted: true,
        };
        let pairs: BTreeMap<&str, String> = papers.pairs().into_iter().collect();
        assert_eq!(Papers::read(|key| pairs.get(key).map(String::as_str)), Some(papers));
        assert_eq!(Papers::read(|key| pairs.get(key).filter(|_| key != "pool").map(String::as_str)), None);
    }
}
