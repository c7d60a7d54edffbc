//! The checks of `herdbook doctor`. They read only what the pool's own calls need the right to read.

use std::time::Duration;

use super::binding::find_manager_tag;
use super::error::Result;
use super::ledger::{Ledger, Owner};
use super::model::{Resource, ScaleSet};
use super::section::Section;
use super::set_checks::{beyond_uniform, describe_automation, describe_size_limit, get_peak_size, list_unbound};
use super::{Home, Place, body};
use crate::providers::{Check, Pool, user_data};

pub async fn check_prerequisites(pool: &Pool, section: &Section, mut place: Place) -> Vec<Check> {
    let home = match place.settle(Duration::ZERO).await {
        Ok(Home::Nowhere) => Err(place.refusal("it does not exist")),
        home => home,
    };
    let mut checks =
        Vec::from_iter(section.scale_set.iter().map(|name| Check::new(format!("scale set {name}"), &home)));
    match home {
        Ok(Home::Group) => {
            let vms = place.account.arm.list::<Resource>(&place.site.vms()).await;
            checks.push(Check::new(format!("resource group {}", section.resource_group), &vms));
            checks.push(Check::new("virtualMachine", &body::read_template(section)));
        }
        Ok(Home::Uniform(set)) => {
            let compatibility = check_compatibility(pool, section, &place, &set).await;
            checks.extend([
                Check::new("pool settings for a Uniform set", &compatibility),
                Check::new("instances of the scale set", &check_instances(pool, &place).await),
                Check::new("policies of the scale set", &fail_if_some(&place, describe_automation(&set))),
                Check::new(
                    "size limit of the scale set",
                    &fail_if_some(&place, describe_size_limit(&set, get_peak_size(&pool.spec))),
                ),
            ]);
        }
        Ok(Home::Nowhere) | Err(_) => {}
    }
    checks
}

async fn check_compatibility(pool: &Pool, section: &Section, place: &Place, set: &ScaleSet) -> Result<()> {
    let has_user_data = user_data::for_pool(pool).await.map_err(|cause| place.refusal(&cause))?.is_some();
    let mut zones = pool.spec.zones.iter().map(|zone| Some(zone.as_str())).chain([None]);
    let cause = zones.find_map(|zone| beyond_uniform(section, set, zone, has_user_data));
    fail_if_some(place, cause.map(str::to_owned))
}

async fn check_instances(pool: &Pool, place: &Place) -> Result<()> {
    let (set, instances) = place.read().await?;
    let (ledger, owner) =
        (Ledger::read(&set), Owner { installation: pool.installation.clone(), pool: pool.key.clone() });
    let cause = match (ledger.as_ref().filter(|ledger| ledger.owner != owner), find_manager_tag(&set)) {
        (Some(other), _) if !instances.is_empty() => Some(format!("it belongs to {}", other.owner)),
        (_, Some(tag)) => Some(format!("its tag {tag} says that another controller manages it")),
        _ => list_unbound(&set, &instances, ledger.as_ref(), &owner).describe_unmanaged(),
    };
    fail_if_some(place, cause)
}

fn fail_if_some(place: &Place, cause: Option<String>) -> Result<()> {
    cause.map_or(Ok(()), |cause| Err(place.refusal(&cause)))
}
