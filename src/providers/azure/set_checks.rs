//! What is wrong with a pool's Uniform scale set. The watch reports it as conditions, and `doctor` as failed checks.

use herdbook_actors::PoolSpec;

use super::ledger::{Ledger, MAX_TAGS, Owner};
use super::model::{Resource, ScaleSet, TAG_PREFIX};
use super::scale_out::{ScaleOut, UnboundInstances};
use super::section::Section;

const MAX_PLACEMENT_GROUP_SIZE: usize = 100;
/// What the set's tags hold while instance numbers and serials have up to five digits.
const MAX_MACHINES: usize = 400;
const MACHINES_PER_TAG: usize = 9;
/// The tags for the owner, the scale-out and overprovisioning.
const FIXED_TAG_COUNT: usize = 5;

/// What a pool asks for that a Uniform set cannot do.
pub fn beyond_uniform(
    section: &Section,
    set: &ScaleSet,
    zone: Option<&str>,
    has_user_data: bool,
) -> Option<&'static str> {
    if section.virtual_machine.is_some() {
        Some("it is Uniform, and makes its instances from its own model: leave out virtualMachine")
    } else if zone.is_some_and(|zone| set.zones.as_deref().unwrap_or_default() != [section.zone(zone)]) {
        Some("it is Uniform, and chooses the zones of its instances itself: leave out spec.zones")
    } else if has_user_data && set.upgrades_itself() {
        Some("new user data would make it upgrade all its instances, undrained: make its upgradePolicy.mode Manual")
    } else {
        None
    }
}

/// The most machines that a pool can have at once: its highest count, with its largest surge.
pub fn get_peak_size(spec: &PoolSpec) -> usize {
    let replicas = spec.replicas.unwrap_or(0).max(spec.autoscaling.as_ref().map_or(0, |range| range.max)) as usize;
    let surge = spec.overprovision.max(spec.replacement.max_surge) as usize;
    replicas + surge.max(spec.rollout.max_surge.rounded_up(replicas))
}

pub fn describe_size_limit(set: &ScaleSet, peak_size: usize) -> Option<String> {
    let other_tag_count = set.tags.iter().flatten().filter(|(name, _)| !name.starts_with(TAG_PREFIX)).count();
    let tag_limit = MAX_MACHINES.min(MAX_TAGS.saturating_sub(FIXED_TAG_COUNT + other_tag_count) * MACHINES_PER_TAG);
    let (limit, cause) = match set.properties.single_placement_group {
        None | Some(true) if MAX_PLACEMENT_GROUP_SIZE < tag_limit => {
            (MAX_PLACEMENT_GROUP_SIZE, "has singlePlacementGroup: set that to false")
        }
        _ => (tag_limit, "lists its machines in its tags: use a second pool, or a Flexible set"),
    };
    (peak_size > limit).then(|| {
        format!("the pool needs up to {peak_size} instances, surge included, but the set is limited to {limit} because it {cause}")
    })
}

/// Names the settings with which Azure creates, replaces or reimages instances by itself.
pub fn describe_automation(set: &ScaleSet) -> Option<String> {
    let policies = [
        ("spotRestorePolicy", &set.properties.spot_restore_policy),
        ("automaticRepairsPolicy", &set.properties.automatic_repairs_policy),
        ("upgradePolicy.automaticOSUpgradePolicy", &set.properties.upgrade_policy.automatic_os_upgrade_policy),
    ];
    let enabled: Vec<_> =
        policies.into_iter().filter(|(_, policy)| policy.is_enabled()).map(|(name, _)| name).collect();
    (!enabled.is_empty()).then(|| {
        format!("Azure restores, replaces or reimages its instances without a drain: disable {}", enabled.join(", "))
    })
}

/// `ledger` is the set's, if it has one. The machines of another owner count as unmanaged.
pub fn list_unbound(
    set: &ScaleSet,
    instances: &[Resource],
    ledger: Option<&Ledger>,
    owner: &Owner,
) -> UnboundInstances {
    match ledger.filter(|ledger| ledger.owner == *owner) {
        Some(ledger) => UnboundInstances::classify(instances, ledger, ScaleOut::read(set, ledger).as_ref()),
        None => UnboundInstances::classify(instances, &Ledger::new(owner), None),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn size_limit_depends_on_placement_group_and_other_tags() {
        for (single_placement_group, tag_count, limit) in
            [(None, 0, 100), (Some(true), 0, 100), (Some(false), 0, 400), (Some(false), 5, 360), (Some(true), 40, 45)]
        {
            let tags: Value = (0..tag_count).map(|index| (format!("tag{index}"), "")).collect();
            let set = json!({"tags": tags, "properties": {"singlePlacementGroup": single_placement_group}});
            let set = serde_json::from_value(set).unwrap();
            assert_eq!(describe_size_limit(&set, limit), None);
            assert!(describe_size_limit(&set, limit + 1).unwrap().contains(&format!("limited to {limit} ")));
        }
    }
}
