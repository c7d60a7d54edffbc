//! A pool's status and finalizer.

use std::time::Duration;

use herdbook_actors::{Condition, PoolKey, PoolView, WaitReason};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Writer;
use super::autoscaling::{find_node_info, is_removal_list_obsolete};
use crate::cluster::api::Collection;
use crate::cluster::keys;
use crate::cluster::mirror::State;
use crate::cluster::objects::{PoolCondition, PoolObject, PoolStatus, Waiting};

/// Every pool is blind until its first lists are in. That is no news, unless it lasts longer than this.
const WAKING: Duration = Duration::from_secs(3);
/// How long pools say that the journal has a gap.
const GAP_SHOWN: Duration = Duration::from_hours(24);
/// The minimum interval at which changed warnings requeue all pools.
const WARNING_INTERVAL: Duration = Duration::from_millis(250);

enum Write {
    Finalizers(Vec<String>),
    /// The finalizers without herdbook's.
    Release(Vec<String>),
    ClearRemovalList,
    Status(PoolStatus),
}

impl Writer<'_> {
    pub(super) async fn write_pool(&self, key: PoolKey) -> kube::Result<()> {
        let Some((write, before)) = self.plan_pool(&key) else { return Ok(()) };
        let pools = Collection::new(&self.home, keys::pools_path(Some(&key.namespace)));
        let mut patch: Value = json!({"metadata": {"resourceVersion": before}});
        if matches!(write, Write::Release(_)) {
            self.clear_node_signals(&key).await?;
        }
        let write = async {
            match write {
                Write::Finalizers(finalizers) | Write::Release(finalizers) => {
                    patch["metadata"]["finalizers"] = json!(finalizers);
                    pools.patch(&key.name, &patch).await.map(Some)
                }
                Write::ClearRemovalList => {
                    patch["metadata"]["annotations"] = json!({keys::REMOVE_MACHINES: null});
                    pools.patch(&key.name, &patch).await.map(Some)
                }
                Write::Status(status) => {
                    patch["status"] = json!(status);
                    pools.patch_status(&key.name, &patch).await.map(Some)
                }
            }
        };
        self.settle(Some(&before), |state: &State| state.pools.get(&key).map(|pool| &*pool.version), write).await
    }

    /// Never returns. A requeued pool whose status is unchanged costs no write.
    pub(super) async fn requeue_pools_on_warning_change(&self) {
        loop {
            self.warnings.wait_for_change().await;
            self.mirror.lock().pools.keys().for_each(|pool| self.mirror.queues.pool_now(pool));
            tokio::time::sleep(WARNING_INTERVAL).await;
        }
    }

    fn plan_pool(&self, key: &PoolKey) -> Option<(Write, String)> {
        let state = self.mirror.lock();
        let pool = state.pools.get(key).filter(|_| state.open)?;
        let view = state.pool_views.get(key).filter(|view| *view.uid == *pool.uid);
        let others = || pool.finalizers.iter().filter(|finalizer| *finalizer != keys::FINALIZER).cloned();
        let cards_are_gone = || !state.machines.values().any(|shown| shown.pool == *key && shown.view.is_none());
        let write = if pool.deleting && !pool.has_finalizer() {
            return None;
        } else if pool.deleting && view.is_some_and(|view| view.released) && cards_are_gone() {
            Write::Release(others().collect())
        } else if let Some(cause) = state.invalid.get(key) {
            Write::Status(self.append_warnings(pool, build_stalled_status(pool, "InvalidSpec", cause)))
        } else if !pool.has_finalizer() {
            Write::Finalizers(others().chain([keys::FINALIZER.to_owned()]).collect())
        } else if is_removal_list_obsolete(&state, pool, view?) {
            Write::ClearRemovalList
        } else {
            Write::Status(self.append_warnings(pool, self.status(&state, pool, view?)?))
        };
        let idle = matches!(&write, Write::Status(status) if *status == pool.status);
        (!idle).then(|| (write, pool.version.clone()))
    }

    /// The API server rejects duplicate condition types, so a warning is skipped if `status` already has its type.
    fn append_warnings(&self, pool: &PoolObject, mut status: PoolStatus) -> PoolStatus {
        for warning in self.warnings.list_conditions(&pool.key) {
            if status.conditions.iter().all(|condition| condition.kind != warning.kind) {
                status.conditions.push(dated(pool, status.observed_generation, &warning));
            }
        }
        status
    }

    fn status(&self, state: &State, pool: &PoolObject, view: &PoolView) -> Option<PoolStatus> {
        // What is left of a time since the start. The pool is looked at again when it is over.
        let within = |time: Duration| {
            time.checked_sub(self.started.elapsed()).inspect(|left| self.mirror.queues.pools.add(&pool.key, *left))
        };
        if view.waiting.iter().any(|(reason, _)| *reason == WaitReason::Blind) && within(WAKING).is_some() {
            return None;
        }
        let gap = self.gap.as_ref().filter(|_| within(GAP_SHOWN).is_some()).map(|cause| Condition {
            kind: "JournalGap",
            status: true,
            reason: "HistoryLost",
            message: format!("{cause}; machines that the journal does not know are adopted"),
        });
        let count = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
        let waiting =
            view.waiting.iter().map(|(reason, text)| Waiting { reason: reason.to_string(), message: text.clone() });
        Some(PoolStatus {
            observed_generation: view.generation,
            desired_replicas: count(view.desired),
            replicas: count(view.live),
            ready_replicas: count(view.ready),
            updated_replicas: count(view.updated),
            unhealthy_replicas: count(view.unhealthy),
            leaving_replicas: count(view.live.saturating_sub(view.staying)),
            selector: format!("{}={}", keys::POOL, pool.key.name),
            waiting: waiting.collect(),
            create_error: view.create_error.clone(),
            node_info: find_node_info(state, pool).or_else(|| pool.status.node_info.clone()),
            conditions: view.conditions.iter().chain(&gap).map(|new| dated(pool, view.generation, new)).collect(),
        })
    }
}

/// The counts stay as they were last known.
pub(super) fn build_stalled_status(pool: &PoolObject, reason: &'static str, cause: &str) -> PoolStatus {
    let conditions = [("Ready", false), ("Reconciling", false), ("Stalled", true)].map(|(kind, status)| {
        dated(pool, pool.generation, &Condition { kind, status, reason, message: cause.to_owned() })
    });
    PoolStatus { observed_generation: pool.generation, conditions: conditions.into(), ..pool.status.clone() }
}

fn dated(pool: &PoolObject, generation: i64, new: &Condition) -> PoolCondition {
    let status = if new.status { "True" } else { "False" };
    let unchanged = pool.status.conditions.iter().find(|old| old.kind == new.kind && old.status == status);
    PoolCondition {
        kind: new.kind.to_owned(),
        status: status.to_owned(),
        reason: new.reason.to_owned(),
        message: new.message.clone(),
        last_transition_time: unchanged
            .map_or_else(|| format!("{:.0}", Timestamp::now()), |old| old.last_transition_time.clone()),
        observed_generation: generation,
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::patch;
    use axum::{Json, Router};
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;
    use crate::cluster::{Mirror, views};
    use crate::warnings::Warnings;

    #[tokio::test(start_paused = true)]
    async fn status_is_patched_when_a_warning_is_set_or_cleared() {
        let (mirror, warnings, key) = (Mirror::default(), Warnings::default(), PoolKey::new("n", "p"));
        let metadata =
            json!({"namespace": "n", "name": "p", "uid": "1", "resourceVersion": "1", "finalizers": [keys::FINALIZER]});
        let pool = json!({"metadata": metadata});
        let ready = Condition { kind: "Ready", status: true, reason: "AsSpecified", message: String::new() };
        mirror.lock().open = true;
        mirror.lock().pools.insert(key.clone(), serde_json::from_str(&pool.to_string()).unwrap());
        let view = PoolView { uid: "1".to_owned(), conditions: vec![ready], ..PoolView::default() };
        mirror.lock().pool_views.insert(key.clone(), view);
        let (sender, mut patches) = unbounded_channel();
        let record_patch = move |body: String| async move {
            sender.send(serde_json::from_str::<Value>(&body).unwrap()).unwrap();
            Json(pool)
        };
        let router = Router::new().route(&format!("{}/p/status", keys::pools_path(Some("n"))), patch(record_patch));
        let mut receive_reasons = async || -> Vec<Value> {
            let patch = tokio::time::timeout(Duration::from_secs(60), patches.recv()).await.unwrap().unwrap();
            patch["status"]["conditions"].as_array().unwrap().iter().map(|entry| entry["reason"].clone()).collect()
        };
        let scenario = async {
            warnings.set_warning(None, "Ready", "Duplicate", "");
            warnings.set_warning(Some(&key), "Quota", "Exceeded", "");
            assert_eq!(receive_reasons().await, ["AsSpecified", "Exceeded"]);
            warnings.clear_warning(Some(&key), "Quota");
            assert_eq!(receive_reasons().await, ["AsSpecified"]);
        };
        tokio::select! {
            () = views::write(&mirror, kube::Client::new(router, "n"), None, &warnings) => unreachable!(),
            () = scenario => {}
        }
    }
}
