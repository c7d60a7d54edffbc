//! News on its way to herdbook. Within one watch, the news of one object keeps its order; all else may overtake.

use std::collections::{BTreeMap, HashMap};

use herdbook_actors::{HOME, Name, News, Span};
use rand::RngExt;

use super::{PoolId, World};
use crate::sim::Seconds;
use crate::sim::scenario::Fault;

/// With `repeatNews`, one in this many is repeated.
const REPEAT_ONE_IN: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Watch {
    /// HerdPools and HerdMachines.
    Pools,
    Nodes,
    Vms(PoolId),
}

#[derive(Default)]
pub struct Post {
    queue: BTreeMap<(Seconds, u64), (Option<Watch>, News)>,
    open: HashMap<Watch, OpenWatch>,
}

/// When a watch's list, and the latest news of each object, arrive.
struct OpenWatch {
    listed: Seconds,
    latest: HashMap<Name, Seconds>,
}

impl Post {
    pub fn next(&self) -> Option<Seconds> {
        self.queue.first_key_value().map(|((time, _), _)| *time)
    }

    pub fn due(&mut self, now: Seconds) -> Vec<News> {
        std::iter::from_fn(|| Some(self.queue.first_entry().filter(|entry| entry.key().0 <= now)?.remove().1)).collect()
    }
}

impl World {
    /// Sends news of one object, if the watch is open.
    pub(super) fn tell(&mut self, watch: Watch, object: &Name, news: News) {
        if self.physics.repeat_news && self.rng.random_ratio(1, REPEAT_ONE_IN) {
            self.tell_once(watch, object, news.clone());
        }
        self.tell_once(watch, object, news);
    }

    fn tell_once(&mut self, watch: Watch, object: &Name, news: News) {
        let notice = if matches!(watch, Watch::Vms(_)) { self.physics.notice_time } else { Span::ZERO };
        let earliest = self.now + notice + self.jitter(self.physics.news_delay);
        let Some(open) = self.post.open.get_mut(&watch) else { return };
        let arrival = open.latest.entry(object.clone()).or_insert(open.listed);
        *arrival = earliest.max(*arrival);
        let place = (*arrival, self.count());
        self.post.queue.insert(place, (Some(watch), news));
    }

    /// Sends news that belongs to no watch, at once.
    pub(super) fn tell_now(&mut self, news: News) {
        if self.is_running() {
            let place = (self.now, self.count());
            self.post.queue.insert(place, (None, news));
        }
    }

    /// Starts a watch over with a whole list, or with the news that it is lost. What was still on its way is dropped.
    pub(super) fn restart_watch(&mut self, watch: Watch) {
        if !self.is_running() {
            return;
        }
        let later = (self.now + Span::millis(1), 0)..;
        self.post.queue.extract_if(later, |_, (of, _)| *of == Some(watch)).for_each(drop);
        let outage = if matches!(watch, Watch::Vms(_)) { Fault::ProviderDown } else { Fault::ClusterDown };
        let arrival = self.now + self.jitter(self.physics.news_delay);
        let news = if self.has(outage) {
            self.post.open.remove(&watch);
            vec![self.lost(watch)]
        } else {
            self.post.open.insert(watch, OpenWatch { listed: arrival, latest: HashMap::new() });
            match watch {
                Watch::Pools => self.list_pools(),
                Watch::Nodes => vec![self.list_nodes()],
                Watch::Vms(pool) => vec![self.list_vms(pool)],
            }
        };
        for news in news {
            let place = (arrival, self.count());
            self.post.queue.insert(place, (Some(watch), news));
        }
    }

    fn lost(&self, watch: Watch) -> News {
        let cause = "connection refused".to_owned();
        match watch {
            Watch::Pools => News::PoolsLost { cause },
            Watch::Nodes => News::NodesLost { cluster: HOME.into(), cause },
            Watch::Vms(pool) => News::VmsLost { pool: self.pools[pool].key.clone(), cause },
        }
    }
}
