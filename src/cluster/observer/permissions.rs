//! Checks the permissions in herdbook's own cluster that only some pools need.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use herdbook_actors::{HOME, PoolKey, PoolSpec};
use kube::Client;
use tokio::time::sleep;

use super::Observer;
use super::links::{Reach, Way};
use crate::cluster::preflight;

const CONDITION: &str = "MissingPermission";
/// How often a missing permission is checked again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Yields each new error of the check of Node permissions, and then the connection once the check passes.
pub(super) fn wait_for_node_permissions(client: Client) -> impl Stream<Item = Reach> + Send {
    stream::unfold(Some((client, None::<String>)), |state| async move {
        let (client, last_error) = state?;
        loop {
            if last_error.is_some() {
                sleep(RECHECK_INTERVAL).await;
            }
            let Err(error) = preflight::check_own_node_permissions(&client).await else {
                return Some((Ok(Way { cluster: HOME.into(), client, digest: None }), None));
            };
            let error = error.to_string();
            if last_error.as_ref() != Some(&error) {
                return Some((Err(error.clone()), Some((client, Some(error)))));
            }
        }
    })
}

impl Observer {
    /// Keeps a warning on `pool` while `spec` needs bootstrap tokens in this cluster and herdbook may not create them.
    /// Otherwise that would show only when a machine is replaced. `None` stops the check.
    pub(super) fn sync_token_permission_check(&mut self, pool: &PoolKey, spec: Option<&PoolSpec>) {
        if !spec.is_some_and(preflight::needs_token_permission) {
            self.token_checks.remove(pool);
            self.setup.warnings.clear_warning(Some(pool), CONDITION);
        } else if !self.token_checks.contains_key(pool) {
            let (client, warnings, key) = (self.setup.home.clone(), self.setup.warnings.clone(), pool.clone());
            let check = async move {
                while let Err(error) = preflight::check_token_permission(&client).await {
                    warnings.set_warning(Some(&key), CONDITION, "BootstrapTokens", error.to_string());
                    sleep(RECHECK_INTERVAL).await;
                }
                warnings.clear_warning(Some(&key), CONDITION);
            };
            let subscription = self.subscribe(stream::once(check).filter_map(|()| std::future::ready(None)));
            self.token_checks.insert(pool.clone(), subscription);
        }
    }
}
