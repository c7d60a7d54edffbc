//! R1, R2 and R9: whether a machine is wanted, whether there is room for it, and where it goes.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use herdbook_journal::Seq;

use super::{Ruling, zones};
use crate::machine::Grant;
use crate::pool::{Create, Pool, PoolDecision, Wait};
use crate::{CreateReason, Identity, Name, Network, Time, Verdict, machine_name};

/// The maximum number of creates without an answer, but for replacements. It bounds the memory that a count can cost.
const MAX_UNANSWERED_CREATES: usize = 256;

/// Why one more machine is wanted.
struct Need {
    reason: CreateReason,
    replaces: Option<Name>,
    cause: Seq,
}

struct Place {
    zone: Option<Name>,
    template: Name,
    addresses: BTreeMap<String, Ipv4Addr>,
}

pub fn grant(pool: &Pool, now: Time) -> Ruling {
    let need = need(pool, now)?;
    if barriers(pool, now).next().is_some() {
        return None;
    }
    let site = pool.blueprint.site.clone();
    let grant = match pool.candidates.first() {
        Some(candidate) => {
            let listed = |zone: &Name| pool.spec.zones.iter().any(|listed| **listed == **zone);
            let zone = candidate.zone.clone().filter(listed);
            if backoff(pool, &zone.clone().unwrap_or_default(), now).is_some() {
                return None;
            }
            let template = pool.blueprint.template(&pool.spec, zone.as_deref());
            let identity = Identity {
                name: candidate.node.clone(),
                serial: pool.next_serial,
                zone,
                template,
                ..Identity::default()
            };
            Grant {
                identity,
                site,
                reason: CreateReason::Adopted,
                existing: Some(candidate.provider_id.clone()),
                recorded: false,
            }
        }
        None if pool.more_candidates => return None,
        None => {
            let Place { zone, template, addresses } = place(pool, need.reason, now)?;
            let (name, serial) = (pool.next_serial..=u64::MAX)
                .map(|serial| (machine_name(&pool.key.name, pool.seed, serial), serial))
                .find(|(name, _)| !pool.members.contains_key(name))?;
            let identity = Identity { name, serial, zone, template, addresses };
            Grant { identity, site, reason: need.reason, existing: None, recorded: false }
        }
    };
    let create = Create { grant, replaces: need.replaces, counts: pool.counts(), basis: None };
    Some(Verdict::new(PoolDecision::Create(Box::new(create)), [need.cause]))
}

/// All that keeps a machine that is missing from being granted.
pub fn waits(pool: &Pool, now: Time) -> Vec<Wait> {
    let mut waits = Vec::new();
    if let Some(need) = need(pool, now) {
        waits.extend(barriers(pool, now));
        let zones = pool.index.zones().iter().map(|(zone, _)| zone);
        let unlisted = pool.refusals.keys().filter(|_| !pool.candidates.is_empty());
        waits.extend(zones.clone().chain(unlisted).filter_map(|zone| backoff(pool, zone, now)));
        if place(pool, need.reason, now).is_none() {
            waits.extend(zones.filter_map(|zone| addresses(pool, zone).err()));
        }
    }
    waits.extend(mark_grace(pool, now).map(|until| Wait::MarkGrace { until }));
    waits
}

/// When the next replacement of a marked machine may start.
pub fn mark_grace(pool: &Pool, now: Time) -> Option<Time> {
    pool.held_gaps.iter().map(|(until, _)| *until).find(|until| *until > now)
}

fn need(pool: &Pool, now: Time) -> Option<Need> {
    let ripe = pool.held_gaps.partition_point(|(until, _)| *until <= now);
    let held = pool.held_gaps.len() - ripe;
    let gap = pool.gaps.front().or(pool.held_gaps.front().filter(|_| ripe > 0).map(|(_, gap)| gap));
    let plain = |reason, cause| Some(Need { reason, replaces: None, cause });
    let spare_wanted = pool.scale_up.is_some_and(|scale_up| scale_up.spares_left > 0);
    let may_grow = pool.index.unanswered < MAX_UNANSWERED_CREATES;

    if may_grow && pool.missing() > pool.gaps.len() + pool.held_gaps.len() {
        plain(CreateReason::ScaleUp, pool.count.record)
    } else if let Some(gap) = gap.filter(|_| pool.missing() > 0) {
        Some(Need { reason: gap.reason, replaces: Some(gap.machine.clone()), cause: gap.removal })
    } else if !may_grow {
        None
    } else if pool.index.old > 0 && pool.updated() + held < pool.replicas() {
        plain(CreateReason::Rollout, pool.template_record)
    } else if spare_wanted && pool.index.staying + held < pool.replicas() + pool.spares() {
        plain(CreateReason::Overprovision, pool.count.record)
    } else {
        None
    }
}

/// What holds the creates of every zone.
fn barriers(pool: &Pool, now: Time) -> impl Iterator<Item = Wait> {
    let held_node = pool
        .candidates
        .iter()
        .find_map(|candidate| Some(Wait::NodeHeld { node: candidate.node.clone(), owner: candidate.held_by.clone()? }));
    let surge_would_help = pool.leaving() > pool.spec.replacement.max_surge as usize && pool.missing() > 0;
    [
        pool.foreign.clone().map(|installation| Wait::Foreign { installation }),
        held_node,
        (now < pool.hold_until).then_some(Wait::RetryAfter { until: pool.hold_until }),
        (pool.index.live >= pool.ceiling()).then(|| Wait::Ceiling { ceiling: pool.ceiling(), surge_would_help }),
    ]
    .into_iter()
    .flatten()
}

fn backoff(pool: &Pool, zone: &Name, now: Time) -> Option<Wait> {
    let named = || Some(zone.clone()).filter(|zone| !zone.is_empty());
    let probing = pool.index.by_zone.get(zone).is_some_and(|zone| zone.unanswered > 0);
    if let Some(refusal) = pool.refusals.get(zone).filter(|refusal| now < refusal.until || probing) {
        return Some(Wait::Refused { zone: named(), message: refusal.message.clone(), until: refusal.until });
    }
    if let Some(failure) = pool.early_failures.get(zone).filter(|failure| now < failure.until) {
        return Some(Wait::RepeatedFailures { zone: named(), until: failure.until });
    }
    let failure = pool.join_failures.get(zone).filter(|failure| now < failure.until)?;
    Some(Wait::NeverJoined { zone: named(), until: failure.until })
}

/// The open zone with the fewest new staying machines.
fn place(pool: &Pool, reason: CreateReason, now: Time) -> Option<Place> {
    let is_allowed =
        (reason == CreateReason::Rollout && pool.missing() == 0).then(|| zones::build_placement_filter(pool));
    let allowed = pool.index.zones().iter().filter(|(zone, _)| is_allowed.as_ref().is_none_or(|test| test(zone)));
    let open = allowed.filter(|(zone, _)| backoff(pool, zone, now).is_none());
    let (zone, template, addresses) = open
        .filter_map(|(zone, template)| Some((zone, template, addresses(pool, zone).ok()?)))
        .min_by_key(|(zone, ..)| pool.index.by_zone.get(*zone).map_or(0, |zone| zone.new))?;
    Some(Place { zone: Some(zone.clone()).filter(|zone| !zone.is_empty()), template: template.clone(), addresses })
}

fn addresses(pool: &Pool, zone: &str) -> Result<BTreeMap<String, Ipv4Addr>, Wait> {
    let networks = pool.blueprint.layout(Some(zone)).networks.iter();
    networks
        .map(|network| match free_address(pool, network) {
            Some(address) => Ok((network.name.clone(), address)),
            None => Err(Wait::AddressesFull { network: network.name.clone() }),
        })
        .collect()
}

/// Goes round the ranges, so that an address which has just been freed rests while others are free.
fn free_address(pool: &Pool, network: &Network) -> Option<Ipv4Addr> {
    let all = || network.ranges.iter().flat_map(|(first, last)| u32::from(*first)..=u32::from(*last));
    let size = all().count();
    let start = usize::try_from(pool.next_serial.checked_rem(size as u64)?).ok()?;
    let taken = |address: &Ipv4Addr| pool.has_address(*address) || pool.addresses_in_use.binary_search(address).is_ok();
    all().skip(start).chain(all().take(start)).map(Ipv4Addr::from).find(|address| !taken(address))
}
