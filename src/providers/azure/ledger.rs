//! Which instance of a Uniform scale set is which machine.
//!
//! Azure accepts tags for such an instance and drops them, and Ignition would take its `userData` for the node's
//! configuration. So the set's own tags hold the list, and change under its ETag:
//!
//! ```text
//! herdbook-machines-0 = TEMPLATE[:ZONE] NUMBER:VMID:NAME:SERIAL NUMBER:VMID:NAME:SERIAL …
//! ```
//! VMID is the start of the `vmId`, as numbers are used again. A NAME that starts with `-` follows the pool's name.

use std::collections::BTreeMap;

use herdbook_actors::{Identity, Name, PoolKey, Tags};

use super::model::{AzureTags, Resource, ScaleSet, TAG_PREFIX};

pub const MAX_TAGS: usize = 50;
const MAX_VALUE: usize = 256;
const PAGE: &str = "herdbook-machines-";

/// An installation's pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub installation: Name,
    pub pool: PoolKey,
}

impl Owner {
    pub fn of(tags: &Tags) -> Owner {
        Owner { installation: tags.installation.clone(), pool: tags.pool.clone() }
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the pool {} of the installation {}", self.pool, self.installation)
    }
}

/// An instance's number and the start of its `vmId`.
pub type Key = (u64, String);

pub fn key(instance: &Resource) -> Option<Key> {
    let check: String = instance.properties.vm_id.to_lowercase().chars().take(6).collect();
    Some((instance.name().parse().ok()?, check)).filter(|(_, check)| !check.is_empty())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ledger {
    pub owner: Owner,
    pub machines: BTreeMap<Key, Identity>,
}

impl Ledger {
    pub fn new(owner: &Owner) -> Ledger {
        Ledger { owner: owner.clone(), machines: BTreeMap::new() }
    }

    pub fn read(set: &ScaleSet) -> Option<Ledger> {
        let tags = set.tags.as_ref()?;
        let tag = |key: &str| tags.get(&format!("{TAG_PREFIX}{key}")).map(String::as_str);
        let pool = PoolKey::new(tag("namespace")?, tag("pool")?);
        let pages = tags.iter().filter(|(name, _)| name.starts_with(PAGE));
        let machines = pages.flat_map(|(_, page)| read_page(page, &pool.name)).collect();
        Some(Ledger { owner: Owner { installation: tag("installation")?.into(), pool }, machines })
    }

    pub fn tags_of(&self, instance: &Resource) -> Option<Tags> {
        let Owner { installation, pool } = self.owner.clone();
        Some(Tags { installation, pool, machine: self.machines.get(&key(instance)?)?.clone() })
    }

    /// The set's tags with this ledger in them, unless it does not fit.
    pub fn write(&self, set: &ScaleSet) -> Option<AzureTags> {
        let Owner { installation, pool } = &self.owner;
        let mut groups = BTreeMap::<String, Vec<String>>::new();
        for ((number, check), Identity { name, serial, zone, template, .. }) in &self.machines {
            let heading = zone.as_ref().map_or_else(|| template.to_string(), |zone| format!("{template}:{zone}"));
            let name = name.strip_prefix(&*pool.name).filter(|rest| rest.starts_with('-')).unwrap_or(name);
            groups.entry(heading).or_default().push(format!(" {number}:{check}:{name}:{serial}"));
        }
        let mut pages: Vec<String> = Vec::new();
        for (heading, entries) in groups {
            let first = pages.len();
            for entry in entries {
                match pages[first..].last_mut().filter(|page| page.len() + entry.len() <= MAX_VALUE) {
                    Some(page) => page.push_str(&entry),
                    None => pages.push(format!("{heading}{entry}")),
                }
            }
        }

        let mut tags = set.tags.clone().unwrap_or_default();
        tags.retain(|name, _| !name.starts_with(PAGE));
        for (key, value) in [("installation", installation), ("namespace", &pool.namespace), ("pool", &pool.name)] {
            tags.insert(format!("{TAG_PREFIX}{key}"), value.to_string());
        }
        tags.extend(pages.into_iter().enumerate().map(|(number, page)| (format!("{PAGE}{number}"), page)));
        (tags.len() <= MAX_TAGS && tags.values().all(|value| value.chars().count() <= MAX_VALUE)).then_some(tags)
    }
}

/// An entry that has been damaged is left out, and costs no other.
fn read_page(page: &str, pool: &str) -> Vec<(Key, Identity)> {
    let mut words = page.split(' ');
    let heading = words.next().unwrap_or_default();
    let (template, zone) = heading.split_once(':').map_or((heading, None), |(template, zone)| (template, Some(zone)));
    let entry = |word: &str| {
        let [number, check, name, serial] = word.split(':').collect::<Vec<_>>()[..] else { return None };
        let name = if name.starts_with('-') { format!("{pool}{name}") } else { name.to_owned() };
        let machine = Identity {
            name: Some(name).filter(|name| !name.is_empty() && !name.contains('/'))?.into(),
            serial: serial.parse::<u32>().ok()?.into(),
            zone: zone.map(Name::from),
            template: template.into(),
            addresses: BTreeMap::new(),
        };
        Some(((number.parse().ok()?, check.to_owned()), machine))
    };
    words.filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use herdbook_actors::machine_name;

    use super::*;

    fn ledger(count: u64) -> Ledger {
        let entry = |n| {
            let name = if n == 0 { "legacy-node".into() } else { machine_name("workers", 7, n) };
            let zone = (n % 100 == 1).then(|| "westeurope-1".into());
            let machine = Identity { name, serial: n, zone, template: "0123456789ab".into(), ..Identity::default() };
            ((n, format!("{n:06x}")), machine)
        };
        let owner = Owner { installation: "one".into(), pool: PoolKey::new("default", "workers") };
        Ledger { owner, machines: (0..count).map(entry).collect() }
    }

    #[test]
    fn a_ledger_reads_back_and_keeps_the_other_tags() {
        let mut set = ScaleSet { tags: Some([("team".into(), "a".into())].into()), ..ScaleSet::default() };
        for count in [450, 3, 0] {
            set.tags = ledger(count).write(&set);
            assert_eq!(Ledger::read(&set), Some(ledger(count)));
            assert_eq!(set.tags.as_ref().unwrap()["team"], "a");
        }
    }

    #[test]
    fn a_ledger_beyond_azures_limits_is_not_written() {
        assert_eq!(ledger(600).write(&ScaleSet::default()), None);
    }

    #[test]
    fn a_damaged_entry_costs_no_other() {
        let read = read_page("t x:a:-b:1 2:a:a/b:2 3:abc:-c:3 4:", "p");
        assert_eq!(read.iter().map(|(_, machine)| &*machine.name).collect::<Vec<_>>(), ["p-c"]);
    }
}
