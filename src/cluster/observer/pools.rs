//! News of HerdPools.

use std::collections::HashSet;

use herdbook_actors::{News, PoolKey};

use super::links::Route;
use super::{Observer, Scope, Sight, Source, in_scope};
use crate::cluster::objects::PoolObject;
use crate::cluster::watch::Change;

impl Observer {
    pub(super) fn hear_pools(&mut self, scope: Scope, change: Change<PoolObject>) {
        match change {
            Change::Applied(pool) => self.pool_applied(pool),
            Change::Deleted(pool) => self.pool_deleted(&pool.key),
            Change::Lost(cause) => self.lose(Source::Pools(scope), format!("cannot watch HerdPools: {cause}")),
            Change::Listed(pools) => {
                let listed: HashSet<&PoolKey> = pools.iter().map(|pool| &pool.key).collect();
                let mut gone: Vec<PoolKey> = self.setup.mirror.lock().pools.keys().cloned().collect();
                gone.retain(|key| in_scope(&scope, &key.namespace) && !listed.contains(key));
                gone.iter().for_each(|key| self.pool_deleted(key));
                pools.into_iter().for_each(|pool| self.pool_applied(pool));
                self.set_sight(Source::Pools(scope), Sight::Open);
            }
        }
    }

    fn pool_applied(&mut self, pool: PoolObject) {
        let (key, mirror) = (pool.key.clone(), self.setup.mirror.clone());
        let mut state = mirror.lock();
        if !pool.has_finalizer() {
            mirror.queues.pool_now(&key);
        }
        let is_news = state.pools.get(&key).is_none_or(|old| !old.says_the_same(&pool));
        if state.pools.insert(key.clone(), pool).is_none() {
            mirror.queues.machines(&state, |shown| shown.pool == key);
        }
        mirror.queues.pool(&state, &key);
        drop(state);
        if is_news {
            self.announce(&key);
        }
    }

    fn pool_deleted(&mut self, key: &PoolKey) {
        self.setup.mirror.lock().pools.remove(key);
        self.setup.mirror.lock().pool_views.remove(key);
        self.setup.board.forget(key);
        self.setup.warnings.remove_pool(key);
        self.withdraw(key);
    }

    /// Tells the providers and the actors of a pool as it now stands.
    pub(super) fn announce(&mut self, key: &PoolKey) {
        let Some(pool) = self.setup.mirror.lock().pools.get(key).cloned() else { return };
        let held = pool.has_finalizer();
        if pool.deleting && !held {
            return self.withdraw(key);
        }
        let checked = pool.seen.and_then(|mut seen| {
            seen.blueprint = self.setup.providers.set_pool(key, &seen.spec)?;
            Ok(seen)
        });
        let mut seen = match checked {
            Ok(seen) => seen,
            Err(cause) => {
                tracing::warn!(pool = %key, cause, "the pool cannot be used as it stands");
                self.setup.mirror.lock().invalid.insert(key.clone(), cause.clone());
                return self.news.push(News::PoolInvalid { pool: key.clone(), cause });
            }
        };
        self.setup.mirror.lock().invalid.remove(key);
        // No VM may be made for a pool that could be deleted unseen. It is announced once the finalizer is written.
        if !held {
            return self.news.push(News::PoolGone { pool: key.clone() });
        }
        self.sync_token_permission_check(key, Some(&seen.spec));
        let Some(cluster) = self.link(key, Route::of(key, &seen.spec)) else { return };
        seen.cluster = cluster;
        self.follow_adoption(key, &seen);
        if let Some(warning) = self.setup.board.set_pool(key, &seen.spec) {
            tracing::warn!(pool = %key, "{}", warning.text);
            herdbook_actors::Cluster::show(&*self.setup.mirror, key, herdbook_actors::View::Notice(warning));
        }
        self.news.push(News::Pool { pool: key.clone(), seen: Box::new(seen) });
    }

    fn withdraw(&mut self, key: &PoolKey) {
        self.news.push(News::PoolGone { pool: key.clone() });
        self.setup.mirror.lock().invalid.remove(key);
        self.setup.providers.remove_pool(key);
        self.adoptions.remove(key);
        self.sync_token_permission_check(key, None);
        self.unlink(key);
    }
}
