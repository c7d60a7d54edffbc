//! Keeps pools whose address ranges overlap from giving one address to two VMs.
//!
//! The actors allocate addresses within one pool. Two networks count as the same if they have the same server,
//! datacenter and name, so that isolated networks can use the same range.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use herdbook_actors::{Blueprint, Name, PoolKey, Tags, VmRef};
use parking_lot::Mutex;
use reqwest::Url;
use tokio::time::Instant;

use super::KEPT_FOR;
use super::placement::unescape_name;
use super::vcenter::Vcenter;
use super::vim::{Error, Result};
use crate::providers::Pool;

const OVERLAP_CONDITION: &str = "AddressRangesOverlap";

/// A machine with static addresses.
pub struct Holder {
    /// The inventory path of its VM's folder.
    site: Name,
    tags: Tags,
}

/// The addresses of a create, held until the watch has certainly seen its VM.
struct Reservation {
    server: Url,
    holder: Holder,
    created: Instant,
    lifetime: Duration,
}

struct PoolRanges {
    server: Url,
    blueprint: Blueprint,
    updated: Instant,
}

#[derive(Default)]
pub struct AddressRegistry {
    pools: Mutex<BTreeMap<PoolKey, PoolRanges>>,
    reservations: Mutex<Vec<Reservation>>,
}

impl Holder {
    /// `None` if the machine has no static address.
    pub fn new(site: &Name, tags: &Tags) -> Option<Holder> {
        (!tags.machine.addresses.is_empty()).then(|| Holder { site: site.clone(), tags: tags.clone() })
    }

    /// Fails if `other` belongs to another pool and has one of this machine's addresses.
    fn check_against(&self, other: &Holder) -> Result<()> {
        let Tags { installation, pool, machine } = &other.tags;
        if (installation, pool) == (&self.tags.installation, &self.tags.pool) {
            return Ok(());
        }
        let is_taken = |(network, address): &(&String, &Ipv4Addr)| {
            machine.addresses.iter().any(|(other_network, other_address)| {
                other_address == *address && is_same_network((&self.site, network), (&other.site, other_network))
            })
        };
        let Some((network, address)) = self.tags.machine.addresses.iter().find(is_taken) else { return Ok(()) };
        Err(Error::Refused(format!(
            "the address {address} on the network {network:?} is in use by the machine {} of the pool {pool}: give the \
             pools address ranges that do not overlap",
            machine.name
        )))
    }
}

impl AddressRegistry {
    /// Records the ranges of `pool`, and sets or clears its condition for an overlap with another pool's.
    pub fn update_ranges(&self, pool: &Pool, server: &Url) {
        let mut pools = self.pools.lock();
        pools.retain(|key, ranges| *key != pool.key && ranges.updated.elapsed() < KEPT_FOR);
        let mut others = pools.iter().filter(|(_, other)| other.server == *server);
        match others.find_map(|(key, other)| Some((key, find_overlap(&pool.blueprint, &other.blueprint)?))) {
            Some((other, overlap)) => {
                let message = format!(
                    "the pool {other} also has {overlap}: a create is refused if the other pool uses its address, so \
                     give the pools ranges that do not overlap"
                );
                pool.set_warning(OVERLAP_CONDITION, "SharedAddresses", message);
            }
            None => pool.clear_warning(OVERLAP_CONDITION),
        }
        if list_ranges(&pool.blueprint).next().is_some() {
            let ranges =
                PoolRanges { server: server.clone(), blueprint: pool.blueprint.clone(), updated: Instant::now() };
            pools.insert(pool.key.clone(), ranges);
        }
    }

    /// Reserves the addresses of `holder` for `lifetime`, unless a VM in `vcenters` or another create has one of them.
    pub fn reserve(&self, server: &Url, holder: Holder, lifetime: Duration, vcenters: &[Arc<Vcenter>]) -> Result<()> {
        let mut reservations = self.reservations.lock();
        reservations.retain(|reservation| reservation.created.elapsed() < reservation.lifetime);
        for reservation in reservations.iter().filter(|reservation| reservation.server == *server) {
            holder.check_against(&reservation.holder)?;
        }
        for vcenter in vcenters.iter().filter(|vcenter| vcenter.session.account.url == *server) {
            vcenter.address_holders.lock().values().try_for_each(|other| holder.check_against(other))?;
        }
        reservations.push(Reservation { server: server.clone(), holder, created: Instant::now(), lifetime });
        Ok(())
    }

    /// To be called when the machine certainly has no VM.
    pub fn release(&self, vm: &VmRef) {
        self.reservations.lock().retain(|Reservation { holder: Holder { tags, .. }, .. }| {
            tags.pool != vm.pool || tags.machine.name != vm.machine
        });
    }
}

/// Each range of each zone, with the name of its network.
fn list_ranges(blueprint: &Blueprint) -> impl Iterator<Item = (&str, Ipv4Addr, Ipv4Addr)> {
    let networks = blueprint.zones.values().chain([&blueprint.common]).flat_map(|layout| &layout.networks);
    networks.flat_map(|network| network.ranges.iter().map(|(first, last)| (network.name.as_str(), *first, *last)))
}

/// Describes the first addresses that are in a range of both pools.
fn find_overlap(own: &Blueprint, other: &Blueprint) -> Option<String> {
    // Zones usually repeat the same ranges.
    let [own_ranges, other_ranges] = [own, other].map(|blueprint| BTreeSet::from_iter(list_ranges(blueprint)));
    own_ranges.iter().find_map(|&(network, first, last)| {
        other_ranges.iter().find_map(|&(other_network, other_first, other_last)| {
            let (first, last) = (first.max(other_first), last.min(other_last));
            let overlaps = first <= last && is_same_network((&own.site, network), (&other.site, other_network));
            overlaps.then(|| format!("{first}-{last} on the network {network:?}"))
        })
    })
}

/// Each argument is a VM folder's inventory path, and a network's name or inventory path.
fn is_same_network(first: (&str, &str), second: (&str, &str)) -> bool {
    let [first, second] = [first, second].map(|(folder, network)| {
        let datacenter: Vec<_> =
            folder.split('/').filter(|part| !part.is_empty()).take_while(|part| *part != "vm").collect();
        let name = if network.starts_with('/') { network.rsplit('/').next().unwrap_or_default() } else { network };
        (datacenter, unescape_name(name))
    });
    first == second
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn networks_are_equal_by_datacenter_and_name() {
        for (other, expected) in [
            (("DC0/vm/other/", "192.0.2.0/24"), true),
            (("/DC0/vm", "/DC0/network/192.0.2.0%2f24"), true),
            (("/DC1/vm/workers", "192.0.2.0/24"), false),
            (("/DC0/vm/workers", "198.51.100.0/24"), false),
        ] {
            assert_eq!(is_same_network(("/DC0/vm/workers", "192.0.2.0/24"), other), expected, "{other:?}");
        }
    }
}
