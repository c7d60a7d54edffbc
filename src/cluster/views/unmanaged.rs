//! Sets a condition on each HerdPool in a namespace that no controller watches, so that none is ignored silently.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use herdbook_actors::{Name, PoolKey};
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::pool::build_stalled_status;
use crate::cluster::api::{self, Collection};
use crate::cluster::keys;
use crate::cluster::objects::PoolObject;
use crate::cluster::rivals::Claim;
use crate::cluster::watch::{Change, Selection, watch};

const REASON: &str = "NamespaceNotWatched";
const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// How long a namespace is skipped after another controller's Lease covered it, or after a failed call.
const RECHECK_INTERVAL: Duration = Duration::from_mins(5);

/// Reports the pools outside `namespaces` for as long as it is awaited. `lease` names this controller's own Lease.
pub async fn report_unmanaged_pools(client: &Client, namespaces: &[String], lease: &str) {
    let needs_report = |pool: &PoolObject| {
        let is_reported = pool.status.observed_generation == pool.generation
            && pool.status.conditions.iter().any(|condition| condition.reason == REASON);
        !is_reported && !namespaces.iter().any(|namespace| **namespace == *pool.key.namespace)
    };
    let mut changes = pin!(watch::<PoolObject>(client.clone(), Selection::all(keys::pools_path(None))));
    let mut timer = interval(REPORT_INTERVAL);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut pending: BTreeMap<PoolKey, PoolObject> = BTreeMap::new();
    let mut skip_until: HashMap<Name, Instant> = HashMap::new();
    loop {
        tokio::select! {
            Some(change) = changes.next() => match change {
                Change::Listed(pools) => {
                    pending = pools.into_iter().filter(needs_report).map(|pool| (pool.key.clone(), pool)).collect();
                }
                Change::Applied(pool) if needs_report(&pool) => drop(pending.insert(pool.key.clone(), pool)),
                Change::Applied(pool) | Change::Deleted(pool) => drop(pending.remove(&pool.key)),
                Change::Lost(cause) => tracing::warn!(cause, "cannot watch the HerdPools of other namespaces"),
            },
            _ = timer.tick() => {
                skip_until.retain(|_, until| *until > Instant::now());
                for pool in pending.values() {
                    if !skip_until.contains_key(&pool.key.namespace) && !report_pool(client, pool, lease).await {
                        skip_until.insert(pool.key.namespace.clone(), Instant::now() + RECHECK_INTERVAL);
                    }
                }
            }
        }
    }
}

/// Writes the condition. Returns false if another controller watches the pool's namespace, or if a call was refused.
async fn report_pool(client: &Client, pool: &PoolObject, lease: &str) -> bool {
    let namespace = &pool.key.namespace;
    let message = format!(
        "herdbook does not watch the namespace {namespace}, so this pool is neither scaled nor repaired: add \
         {namespace} to the Helm chart's value `namespaces`, or set `allNamespaces`"
    );
    let write = async {
        let claim = Claim { client: client.clone(), namespaces: vec![namespace.to_string()] };
        if claim.rival(lease).await?.is_some() {
            return Ok(false);
        }
        let status = build_stalled_status(pool, REASON, &message);
        let patch = json!({"metadata": {"resourceVersion": pool.version}, "status": status});
        let pools = Collection::new(client, keys::pools_path(Some(namespace)));
        pools.patch_status::<IgnoredAny>(&pool.key.name, &patch).await?;
        tracing::warn!(pool = %pool.key, "{message}");
        Ok::<_, kube::Error>(true)
    };
    write.await.unwrap_or_else(|error| {
        tracing::warn!(pool = %pool.key, cause = api::cause(&error), "failed to set the condition {REASON}");
        !matches!(api::code(&error), Some(403 | 422))
    })
}
