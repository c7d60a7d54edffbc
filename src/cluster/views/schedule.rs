//! When each view is written. The waits are what keeps a machine's life to a few writes.

use std::time::Duration;

use herdbook_actors::{ClusterId, MachineView, Name, NodeSettings, Notice, Phase, PoolKey, PoolView, View};

use super::events;
use super::queue::Queue;
use super::rush::Rush;
use crate::cluster::Mirror;
use crate::cluster::mirror::{MachineKey, Shown, State};
use crate::cluster::objects::PoolStatus;

const POOL: Duration = Duration::from_millis(50);
/// For a Node that takes pods, or is about to without its taints.
const PROMPT: Duration = Duration::from_millis(200);
const SOON: Duration = Duration::from_secs(1);
/// For a state that is likely to pass.
const PASSING: Duration = Duration::from_secs(3);
/// For a step on the way to Ready, of a machine that is already on show.
const IDLE: Duration = Duration::from_secs(10);

/// One queue for each kind, so that a thousand HerdMachines delay no status.
#[derive(Default)]
pub struct Queues {
    pub(super) pools: Queue<PoolKey>,
    pub(super) cards: Queue<MachineKey>,
    pub(super) nodes: Queue<MachineKey>,
    pub(super) events: Queue<PoolKey>,
    pub(super) rush: Rush,
}

impl Queues {
    /// Adding or removing the finalizer holds up work, so it does not wait.
    pub(in crate::cluster) fn pool_now(&self, pool: &PoolKey) {
        self.pools.add(pool, Duration::ZERO);
    }

    /// In a rush the counts change all the time, and are written less often.
    pub(in crate::cluster) fn pool(&self, state: &State, key: &PoolKey) {
        let shown = state.pools.get(key).zip(state.pool_views.get(key));
        let can_wait = self.rush.is_on() && shown.is_some_and(|(pool, view)| is_still_reconciling(&pool.status, view));
        self.pools.add(key, if can_wait { SOON } else { POOL });
    }

    pub(in crate::cluster) fn card(&self, state: &State, key: &MachineKey) {
        let Some(shown) = state.machines.get(key) else { return };
        let delay = match (shown.view.as_deref(), state.cards.contains_key(key)) {
            (None, _) => PROMPT,
            (Some(MachineView { phase: Phase::Creating | Phase::Joining, message: None, .. }), true) => IDLE,
            (Some(MachineView { phase: Phase::Creating, .. }), false) => PASSING,
            _ => SOON,
        };
        self.cards.add(key, delay);
    }

    pub(in crate::cluster) fn node(&self, state: &State, key: &MachineKey) {
        let Some(Shown { pool, view: Some(view) }) = state.machines.get(key) else { return };
        let has_settings = state.pool_views.get(pool).is_some_and(|pool| pool.node != NodeSettings::default());
        if view.node.is_some() {
            self.nodes.add(key, if view.papers.joined || has_settings { PROMPT } else { PASSING });
        }
    }

    /// Looks again at the machines that pass a test.
    pub(in crate::cluster) fn machines(&self, state: &State, test: impl Fn(&Shown) -> bool) {
        for (key, _) in state.machines.iter().filter(|(_, shown)| test(shown)) {
            self.card(state, key);
            self.node(state, key);
        }
    }

    /// Looks again at everything, after a time in which nothing could be written.
    pub(in crate::cluster) fn everything(&self, state: &State) {
        state.pools.keys().for_each(|pool| self.pool(state, pool));
        self.machines(state, |_| true);
    }

    pub(in crate::cluster) fn notice(&self, state: &mut State, pool: &PoolKey, notice: Notice) {
        events::merge(state.notices.entry(pool.clone()).or_default(), notice);
        self.events.add(pool, SOON);
    }
}

fn is_still_reconciling(status: &PoolStatus, view: &PoolView) -> bool {
    status.observed_generation == view.generation
        && status.conditions.iter().any(|shown| shown.kind == "Reconciling" && shown.status == "True")
        && view.conditions.iter().any(|new| new.kind == "Reconciling" && new.status)
}

impl Mirror {
    /// Counts a call of the actors, to which views give way when there are many.
    pub fn note_work(&self) {
        self.queues.rush.note_work();
    }

    pub(in crate::cluster) fn take_view(&self, pool: &PoolKey, view: View) {
        let (state, queues) = (&mut *self.lock(), &self.queues);
        match view {
            View::Pool(view) => {
                let resettle = state.pool_views.get(pool).is_none_or(|old| old.node != view.node);
                state.pool_views.insert(pool.clone(), view);
                queues.pool(state, pool);
                if resettle {
                    queues.machines(state, |shown| shown.pool == *pool);
                }
            }
            View::Machine(view) => self.take_machine(state, pool, view.papers.tags.machine.name.clone(), Some(view)),
            View::MachineGone { machine } => self.take_machine(state, pool, machine, None),
            View::Notice(notice) => queues.notice(state, pool, notice),
        }
    }

    fn take_machine(&self, state: &mut State, pool: &PoolKey, name: Name, view: Option<Box<MachineView>>) {
        let node_of = |view: Option<&MachineView>| -> Option<(ClusterId, Name)> {
            view?.node.as_ref().map(|node| (node.cluster.clone(), node.uid.clone()))
        };
        let (key, node) = ((pool.namespace.clone(), name), node_of(view.as_deref()));
        let old = state.machines.insert(key.clone(), Shown { pool: pool.clone(), view });
        if let Some(old) = old.and_then(|old| node_of(old.view.as_deref())) {
            state.owners.remove(&old);
        }
        state.owners.extend(node.map(|node| (node, key.clone())));
        self.note_work();
        self.queues.card(state, &key);
        self.queues.node(state, &key);
    }
}

#[cfg(test)]
mod tests {
    use herdbook_actors::{Condition, Span};
    use serde_json::json;
    use tokio::sync::mpsc::unbounded_channel;
    use tokio::time::Instant;

    use super::*;

    /// How long a new view waits, of a pool whose status says that it reconciles its first spec.
    async fn wait_for_status(rush: bool, generation: i64, reconciling: bool) -> Duration {
        let (mirror, key, start) = (Mirror::default(), PoolKey::new("n", "p"), Instant::now());
        let shown = json!({
            "type": "Reconciling", "status": "True", "reason": "", "message": "", "lastTransitionTime": "", "observedGeneration": 1,
        });
        let metadata = json!({"name": "p", "uid": "1", "resourceVersion": "1"});
        let pool = json!({"metadata": metadata, "status": {"observedGeneration": 1, "conditions": [shown]}});
        mirror.lock().pools.insert(key.clone(), serde_json::from_str(&pool.to_string()).unwrap());
        (0..if rush { 100 } else { 1 }).for_each(|_| mirror.note_work());
        let condition = Condition { kind: "Reconciling", status: reconciling, reason: "", message: String::new() };
        mirror.take_view(&key, View::Pool(PoolView { generation, conditions: vec![condition], ..PoolView::default() }));
        let (due, mut waits) = unbounded_channel();
        let write = async |_| due.send(start.elapsed()).map_err(|_| kube::Error::TlsRequired);
        tokio::select! {
            () = mirror.queues.pools.serve("a test", 1, Span::ZERO, write) => unreachable!(),
            wait = waits.recv() => wait.unwrap(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn in_a_rush_only_the_start_and_the_end_of_a_change_are_shown_at_once() {
        assert_eq!(wait_for_status(true, 1, true).await, SOON);
        assert_eq!(wait_for_status(true, 1, false).await, POOL);
        assert_eq!(wait_for_status(true, 2, true).await, POOL);
        assert_eq!(wait_for_status(false, 1, true).await, POOL);
    }
}
