//! A pool's watch. Azure has none, so it compares lists, which it shares with the other pools.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::time::Duration;

use futures::future::try_join_all;
use herdbook_actors::{Name, OwnedVm};
use tokio::time::{Instant, sleep_until};

use super::arm::List;
use super::error::Result;
use super::ledger::Ledger;
use super::model::{Resource, ScaleSet};
use super::monitor::Monitor;
use super::site::Site;
use super::{Home, Place};
use crate::providers::Reporter;

/// For how many polls a scale set, and the tags of a group's VMs, are believed. herdbook's own changes show at once.
pub const SET_POLLS: u32 = 6;
const TAG_POLLS: u32 = 30;

pub async fn watch(place: &Place, sites: &[Site], monitor: &Monitor<'_>, report: &Reporter) -> Result<Infallible> {
    let (mut known, mut due) = poll(place, sites, monitor, report, true).await?;
    report.list(known.values().cloned().collect()).await;
    loop {
        sleep_until(due).await;
        let now;
        (now, due) = poll(place, sites, monitor, report, false).await?;
        for (_, gone) in known.iter().filter(|(id, _)| !now.contains_key(*id)) {
            report.missing(&gone.tags).await;
        }
        for (_, vm) in now.iter().filter(|(id, vm)| known.get(*id) != Some(vm)) {
            report.changed(vm.clone()).await;
        }
        known = now;
    }
}

/// The pool's VMs by id, and when the first of their lists runs out. Pools that share a list wake together.
async fn poll(
    place: &Place,
    sites: &[Site],
    monitor: &Monitor<'_>,
    report: &Reporter,
    first: bool,
) -> Result<(BTreeMap<Name, OwnedVm>, Instant)> {
    let believe = |polls| if first { Duration::ZERO } else { place.account.polls(polls) };
    let mut places = BTreeMap::new();
    for site in sites {
        let mut place = Place { site: site.clone(), ..place.clone() };
        let home = place.settle(believe(SET_POLLS)).await?;
        places.insert(place.site.clone(), (place, home));
    }
    if !matches!(places.get(&monitor.site), Some((_, Home::Uniform(_)))) {
        monitor.set_warnings(Default::default());
    }
    let lists = places.values().map(async |(place, home)| {
        let lifetime = |states: &List<Resource>| place.account.lifetime(&place.site, states);
        if let Home::Nowhere = home {
            return Ok((Vec::new(), Instant::now() + place.account.polls(1)));
        }
        let max_age = |states: &List<Resource>| if first { Duration::ZERO } else { lifetime(states) };
        let states = place.account.list(&place.site.states(), max_age).await?;
        let vms = match home {
            Home::Uniform(set) => {
                let ledger = monitor.inspect_set(place, set, &states.value.items).await;
                ledger.map(|ledger| instances(place, set, &ledger, &states.value.items, report)).unwrap_or_default()
            }
            _ => vms(place, &states.value.items, states.at, believe(TAG_POLLS), report).await?,
        };
        Result::Ok((vms, states.at + lifetime(&states.value)))
    });
    let (vms, dues): (Vec<_>, Vec<_>) = try_join_all(lists).await?.into_iter().unzip();
    let due = dues.into_iter().min().unwrap_or_else(|| Instant::now() + place.account.polls(1));
    Ok((vms.into_iter().flatten().map(|owned| (owned.vm.id.clone(), owned)).collect(), due))
}

fn instances(
    place: &Place,
    set: &ScaleSet,
    ledger: &Ledger,
    instances: &[Resource],
    report: &Reporter,
) -> Vec<OwnedVm> {
    let owned = instances.iter().filter_map(|vm| Some((vm, ledger.tags_of(vm).filter(|tags| report.owns(tags))?)));
    owned.map(|(instance, tags)| instance.describe(instance, &place.site, Some(set), tags)).collect()
}

/// The subscription's list has power states but no tags, and the group's has tags but no power states. The second is
/// read again when they differ about which VMs there are.
async fn vms(
    place: &Place,
    states: &[Resource],
    states_read: Instant,
    max_age: Duration,
    report: &Reporter,
) -> Result<Vec<OwnedVm>> {
    let path = place.site.vms();
    let prefix = format!("{}/", path.to_lowercase());
    let states = states.iter().map(|vm| (vm.id.to_lowercase(), vm)).filter(|(id, _)| id.starts_with(&prefix));
    let states: HashMap<String, &Resource> = states.collect();
    let state_of = |vm: &Resource| {
        let same = |id: &str| id.is_empty() || id.eq_ignore_ascii_case(&vm.properties.vm_id);
        states.get(&vm.id.to_lowercase()).copied().filter(|state| same(&state.properties.vm_id))
    };
    let agrees = |vms: &[Resource]| vms.len() == states.len() && vms.iter().all(|vm| state_of(vm).is_some());
    let max_age =
        |list: &List<Resource>| if agrees(&list.items) { max_age } else { max_age.min(states_read.elapsed()) };
    let list = place.account.list(&path, max_age).await?;

    let owned = list.value.items.iter().filter_map(|vm| Some((vm, vm.owner().filter(|tags| report.owns(tags))?)));
    owned.map(|(vm, tags)| place.describe_vm(vm, state_of(vm).unwrap_or(vm), tags)).collect()
}
