//! The names of pools, machines and their streams.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A name that is cheap to copy. A short one is held in place, which spares the maps of a large pool a cache miss each.
pub type Name = smol_str::SmolStr;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PoolKey {
    pub namespace: Name,
    pub name: Name,
}

impl PoolKey {
    pub fn new(namespace: &str, name: &str) -> PoolKey {
        PoolKey { namespace: namespace.into(), name: name.into() }
    }

    /// Reads `NAMESPACE/POOL`.
    pub fn parse(text: &str) -> Option<PoolKey> {
        let (namespace, name) = text.split_once('/')?;
        (!namespace.is_empty() && !name.is_empty() && !name.contains('/')).then(|| PoolKey::new(namespace, name))
    }
}

impl fmt::Display for PoolKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A stream of the journal: `herd`, `pool/NAMESPACE/POOL` or `machine/NAMESPACE/POOL/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StreamId {
    Herd,
    Pool(PoolKey),
    Machine(PoolKey, Name),
}

impl StreamId {
    /// `NAMESPACE/POOL` and the machine's name, which is empty for a pool's stream, with no allocation.
    pub fn split(stream: &str) -> Option<(&str, &str)> {
        match stream.strip_prefix("machine/") {
            Some(rest) => rest.rsplit_once('/'),
            None => Some((stream.strip_prefix("pool/")?, "")),
        }
    }

    pub fn is_of_a_machine(stream: &str) -> bool {
        StreamId::split(stream).is_some_and(|(_, machine)| !machine.is_empty())
    }

    pub fn parse(stream: &str) -> Option<StreamId> {
        let mut parts = stream.splitn(4, '/');
        match (parts.next()?, parts.next(), parts.next(), parts.next()) {
            ("herd", None, ..) => Some(StreamId::Herd),
            ("pool", Some(namespace), Some(pool), None) => Some(StreamId::Pool(PoolKey::new(namespace, pool))),
            ("machine", Some(namespace), Some(pool), Some(name)) => {
                Some(StreamId::Machine(PoolKey::new(namespace, pool), name.into()))
            }
            _ => None,
        }
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            StreamId::Herd => f.write_str("herd"),
            StreamId::Pool(pool) => write!(f, "pool/{pool}"),
            StreamId::Machine(pool, name) => write!(f, "machine/{pool}/{name}"),
        }
    }
}

/// Kubernetes' alphabet for generated names, which spells no words.
const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: u32 = 5;
const SUFFIXES: u64 = (ALPHABET.len() as u64).pow(SUFFIX_LENGTH);
/// Has no factor in common with `SUFFIXES`, so stepping by it visits every suffix once.
const STRIDE: u64 = 8_868_113;

/// The name of a pool's machine. It looks random, but repeats only after 14 million machines.
pub fn machine_name(pool: &str, seed: u32, serial: u64) -> Name {
    let number = (u64::from(seed) + serial % SUFFIXES) * STRIDE % SUFFIXES;
    let base = ALPHABET.len() as u64;
    let suffix = (0..SUFFIX_LENGTH).map(|place| char::from(ALPHABET[(number / base.pow(place) % base) as usize]));
    pool.chars().chain(['-']).chain(suffix).collect::<String>().into()
}

/// A provider ID as it is compared: cloud controllers differ in case and in the number of slashes.
pub fn canonical_provider_id(id: &str) -> Name {
    match id.to_ascii_lowercase().split_once(':') {
        Some((scheme, path)) => {
            let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
            format!("{scheme}://{}", parts.join("/")).into()
        }
        None => id.into(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_do_not_repeat() {
        let names: HashSet<Name> = (0..50_000).map(|serial| machine_name("workers", u32::MAX, serial)).collect();
        assert_eq!(names.len(), 50_000);
        assert_ne!(STRIDE % 3, 0);
    }

    #[test]
    fn provider_ids_match_whatever_their_case_and_slashes() {
        assert_eq!(
            canonical_provider_id("azure:///Subscriptions/A//vm/"),
            canonical_provider_id("azure://subscriptions/a/VM")
        );
        assert_ne!(canonical_provider_id("kubevirt://a"), canonical_provider_id("vsphere://a"));
    }

    #[test]
    fn a_stream_name_reads_back() {
        let pool = PoolKey::new("default", "workers");
        for id in [StreamId::Herd, StreamId::Pool(pool.clone()), StreamId::Machine(pool, "workers-x7k2p".into())] {
            assert_eq!(StreamId::parse(&id.to_string()), Some(id));
        }
    }
}
