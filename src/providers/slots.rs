//! State that the callers for one key share, and that leaves memory when they stop coming.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub struct Slots<K, V> {
    kept_for: Duration,
    /// Each with the time when it was last asked for.
    slots: Mutex<HashMap<K, (Instant, Arc<V>)>>,
}

impl<K: Eq + Hash, V: Default> Slots<K, V> {
    pub fn new(kept_for: Duration) -> Slots<K, V> {
        Slots { kept_for, slots: Mutex::default() }
    }

    /// Each new key drops the slots that nobody holds, or has asked for within `kept_for`.
    pub fn get(&self, key: K) -> Arc<V> {
        let mut slots = self.slots.lock();
        let slot = slots.remove(&key).map(|(_, slot)| slot).unwrap_or_else(|| {
            slots.retain(|_, (asked, slot)| Arc::strong_count(slot) > 1 || asked.elapsed() < self.kept_for);
            Arc::default()
        });
        slots.insert(key, (Instant::now(), slot.clone()));
        slot
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slot_lasts_while_it_is_held_or_asked_for() {
        let slots = Slots::<&str, ()>::new(Duration::from_secs(60));
        let [held, asked, idle] = ["held", "asked", "idle"].map(|key| Arc::downgrade(&slots.get(key)));
        let _holder = held.upgrade();
        tokio::time::advance(Duration::from_secs(61)).await;
        slots.get("asked");
        slots.get("new");
        assert_eq!([held, asked, idle].map(|slot| slot.upgrade().is_some()), [true, true, false]);
    }
}
