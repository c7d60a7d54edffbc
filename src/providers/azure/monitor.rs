//! What a pool's watch does for its Uniform scale sets: it restores removed tags, and sets warning conditions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use herdbook_actors::Identity;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::Place;
use super::ledger::{Key, Ledger, Owner, key};
use super::model::{Resource, ScaleSet};
use super::poll::SET_POLLS;
use super::set_checks::{describe_automation, describe_size_limit, list_unbound};
use super::site::Site;
use crate::providers::Pool;

/// The type and the reason of each condition.
const CONDITIONS: [(&str, &str); 3] = [
    ("UnmanagedInstances", "NotCreatedByPool"),
    ("ScaleSetAutomation", "AutomaticPolicyEnabled"),
    ("ScaleSetTooSmall", "InstanceLimit"),
];

/// What is remembered of one pool's scale set between polls, and across restarts of the watch.
#[derive(Default)]
pub struct SetState {
    /// See [`super::set_checks::get_peak_size`]. It follows the spec, whose changes do not restart the watch.
    pub peak_size: usize,
    machines: BTreeMap<Key, Identity>,
    last_restore: Option<Instant>,
    unmanaged: BTreeSet<Key>,
}

pub struct Monitor<'a> {
    pub pool: &'a Pool,
    /// The site of the pool's new VMs.
    pub site: Site,
    /// One for each watched scale set.
    pub states: BTreeMap<Site, Arc<Mutex<SetState>>>,
}

impl Monitor<'_> {
    /// Returns the ledger of the Uniform set at `place`, with any entries that were removed from its tags.
    pub async fn inspect_set(&self, place: &Place, set: &ScaleSet, instances: &[Resource]) -> Option<Ledger> {
        let owner = Owner { installation: self.pool.installation.clone(), pool: self.pool.key.clone() };
        let mut ledger = Ledger::read(set).unwrap_or_else(|| Ledger::new(&owner));
        let state = self.states.get(&place.site)?;
        if ledger.owner == owner && restore_entries(&mut ledger, instances, &mut state.lock()) {
            write_ledger(place, set, &ledger, state).await;
        }
        if place.site == self.site {
            let mut unbound = list_unbound(set, instances, Some(&ledger), &owner);
            let mut state = state.lock();
            // The set and its instances are read at different times, so one poll alone can show a false mismatch.
            let previous = std::mem::replace(&mut state.unmanaged, unbound.unmanaged.keys().cloned().collect());
            unbound.unmanaged.retain(|key, _| previous.contains(key));
            let size_limit = describe_size_limit(set, state.peak_size);
            self.set_warnings([unbound.describe_unmanaged(), describe_automation(set), size_limit]);
        }
        Some(ledger)
    }

    /// `messages` are in the order of [`CONDITIONS`]. `None` clears a condition.
    pub fn set_warnings(&self, messages: [Option<String>; 3]) {
        for ((condition_type, reason), message) in CONDITIONS.into_iter().zip(messages) {
            match message {
                Some(message) => {
                    self.pool.set_warning(condition_type, reason, format!("the scale set {}: {message}", self.site));
                }
                None => self.pool.clear_warning(condition_type),
            }
        }
    }
}

/// Adds to `ledger` the machines of the previous poll whose instances still exist. Returns true if any was missing.
///
/// Only entries that were read from Azure are restored. A VM ID from a Node is no evidence, as a guest can edit it.
fn restore_entries(ledger: &mut Ledger, instances: &[Resource], state: &mut SetState) -> bool {
    let entry_count = ledger.machines.len();
    for key in instances.iter().filter(|instance| !instance.is_deleting()).filter_map(key) {
        if let Some(machine) = state.machines.remove(&key) {
            ledger.machines.entry(key).or_insert(machine);
        }
    }
    state.machines.clone_from(&ledger.machines);
    ledger.machines.len() > entry_count
}

/// A failed write is retried at a later poll, at a rate that leaves creates most of the set's four writes a minute.
async fn write_ledger(place: &Place, set: &ScaleSet, ledger: &Ledger, state: &Mutex<SetState>) {
    if state.lock().last_restore.is_some_and(|time| time.elapsed() < place.account.polls(SET_POLLS)) {
        return;
    }
    state.lock().last_restore = Some(Instant::now());
    let result = match ledger.write(set) {
        Some(tags) => place.account.change_set(&place.site, set, &json!({"tags": tags})).await.map(drop),
        None => Err(place.refusal("its other tags leave no room")),
    };
    match result {
        Ok(()) => tracing::warn!(scale_set = %place.site, "restored the herdbook-* tags that were removed"),
        Err(error) => tracing::warn!(scale_set = %place.site, %error, "failed to restore the herdbook-* tags"),
    }
}
