//! Warning conditions that components outside the actors add to `status.conditions` of HerdPools.
//!
//! Warnings are not journaled and do not affect decisions. They last until they are cleared, the pool is deleted or
//! the process exits, so a component must set them again after a restart.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use herdbook_actors::{Condition, PoolKey, clip};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// A shared set of warning conditions. Clones refer to the same set.
///
/// In each method, `pool` selects one pool, and `None` selects all present and future pools.
#[derive(Clone, Default)]
pub struct Warnings(Arc<Shared>);

#[derive(Default)]
struct Shared {
    conditions: Mutex<HashMap<Option<PoolKey>, ConditionsByType>>,
    changed: Notify,
}

type ConditionsByType = BTreeMap<&'static str, Condition>;

impl Warnings {
    /// Sets the condition `condition_type` to `True`. Repeating a call has no effect. `message` must contain no secret.
    pub fn set_warning(
        &self,
        pool: Option<&PoolKey>,
        condition_type: &'static str,
        reason: &'static str,
        message: impl Into<String>,
    ) {
        let mut condition = Condition { kind: condition_type, status: true, reason, message: message.into() };
        clip(&mut condition.message);
        let previous =
            self.0.conditions.lock().entry(pool.cloned()).or_default().insert(condition_type, condition.clone());
        if previous.as_ref().is_none_or(|previous| previous.reason != reason) {
            let pool = pool.map(tracing::field::display);
            tracing::warn!(pool, condition = condition_type, reason, "{}", condition.message);
        }
        if previous != Some(condition) {
            self.0.changed.notify_one();
        }
    }

    /// Removes the condition `condition_type`, if it was set with the same value of `pool`.
    pub fn clear_warning(&self, pool: Option<&PoolKey>, condition_type: &'static str) {
        let removed = self.0.conditions.lock().get_mut(&pool.cloned()).and_then(|set| set.remove(condition_type));
        if removed.is_some() {
            tracing::info!(pool = pool.map(tracing::field::display), condition = condition_type, "warning cleared");
            self.0.changed.notify_one();
        }
    }

    /// Drops the warnings of a deleted pool.
    pub fn remove_pool(&self, pool: &PoolKey) {
        self.0.conditions.lock().remove(&Some(pool.clone()));
    }

    /// Returns the warnings of `pool`, sorted by type. A pool's own warning overrides a global one of the same type.
    pub fn list_conditions(&self, pool: &PoolKey) -> Vec<Condition> {
        let conditions = self.0.conditions.lock();
        let scopes = [None, Some(pool.clone())];
        let merged: BTreeMap<_, _> = scopes.iter().filter_map(|scope| conditions.get(scope)).flatten().collect();
        merged.into_values().cloned().collect()
    }

    /// Waits for a change since the previous call. Only one task may call this.
    pub(crate) async fn wait_for_change(&self) {
        self.0.changed.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn pool_warning_overrides_global_warning_until_cleared() {
        let (warnings, first, second) = (Warnings::default(), PoolKey::new("n", "a"), PoolKey::new("n", "b"));
        let list_reasons =
            |pool| warnings.list_conditions(pool).iter().map(|condition| condition.reason).collect::<Vec<_>>();
        warnings.set_warning(None, "Disk", "Global", "");
        warnings.set_warning(Some(&first), "Disk", "Own", "");
        warnings.set_warning(Some(&first), "Quota", "Exceeded", "");
        assert_eq!((list_reasons(&first), list_reasons(&second)), (vec!["Own", "Exceeded"], vec!["Global"]));
        warnings.clear_warning(Some(&first), "Disk");
        assert_eq!(list_reasons(&first), ["Global", "Exceeded"]);
        warnings.remove_pool(&first);
        assert_eq!(list_reasons(&first), ["Global"]);
    }

    #[test]
    fn only_changes_notify_the_writer() {
        let warnings = Warnings::default();
        let is_notified = || warnings.wait_for_change().now_or_never().is_some();
        for (message, expected) in [("a", true), ("a", false), ("b", true)] {
            warnings.set_warning(None, "Disk", "Low", message);
            assert_eq!(is_notified(), expected, "{message}");
        }
        for expected in [true, false] {
            warnings.clear_warning(None, "Disk");
            assert_eq!(is_notified(), expected);
        }
    }
}
