//! Work by key. A key waits once however often it is added, never runs twice at once, and is retried until it works.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::hash::Hash;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use herdbook_actors::Span;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::cluster::api;

const FIRST_RETRY: Span = Span::millis(250);
const LAST_RETRY: Span = Span::seconds(30);

pub struct Queue<K> {
    waiting: Mutex<Waiting<K>>,
    added: Notify,
}

struct Waiting<K> {
    due: HashMap<K, Instant>,
    /// The same, less the keys that are running.
    order: BTreeSet<(Instant, K)>,
    running: BTreeSet<K>,
}

impl<K> Default for Queue<K> {
    fn default() -> Queue<K> {
        let waiting = Waiting { due: HashMap::new(), order: BTreeSet::new(), running: BTreeSet::new() };
        Queue { waiting: Mutex::new(waiting), added: Notify::new() }
    }
}

impl<K: Clone + Debug + Hash + Ord> Queue<K> {
    /// Has the key run after `delay` at the latest.
    pub fn add(&self, key: &K, delay: Duration) {
        let (mut waiting, due) = (self.waiting.lock(), Instant::now() + delay);
        match waiting.due.get(key).copied() {
            Some(earlier) if earlier <= due => return,
            Some(later) => drop(waiting.order.remove(&(later, key.clone()))),
            None => {}
        }
        waiting.due.insert(key.clone(), due);
        if !waiting.running.contains(key) {
            waiting.order.insert((due, key.clone()));
            self.added.notify_one();
        }
    }

    /// Runs the keys as they fall due, `width` at a time, for ever. A 429 holds them all for at most `rest`.
    pub async fn serve<F: Future<Output = kube::Result<()>>>(
        &self,
        what: &str,
        width: usize,
        rest: Span,
        work: impl Fn(K) -> F,
    ) {
        let mut running = FuturesUnordered::new();
        let mut failures: HashMap<K, u32> = HashMap::new();
        let mut rest_until = Instant::now();
        loop {
            let next = self.waiting.lock().order.first().map(|(due, _)| rest_until.max(*due));
            let next = next.filter(|_| running.len() < width);
            if next.is_some_and(|due| due <= Instant::now()) {
                let work = &work;
                running.extend(self.start().map(|key| async move { (work(key.clone()).await, key) }));
                continue;
            }
            tokio::select! {
                Some((result, key)) = running.next() => {
                    self.finish(&key);
                    let Err(error) = result else {
                        failures.remove(&key);
                        continue;
                    };
                    let round = failures.entry(key.clone()).and_modify(|round| *round = round.saturating_add(1)).or_default();
                    tracing::warn!(?key, cause = api::cause(&error), "cannot write {what}; will try again");
                    let asked = api::call_error(error).retry_after().unwrap_or_default();
                    rest_until = rest_until.max(Instant::now() + asked.min(rest).into());
                    self.add(&key, FIRST_RETRY.doubled(*round, LAST_RETRY).max(asked).into());
                }
                () = self.added.notified() => {}
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
        }
    }

    fn start(&self) -> Option<K> {
        let mut waiting = self.waiting.lock();
        let (_, key) = waiting.order.pop_first()?;
        waiting.due.remove(&key);
        waiting.running.insert(key.clone());
        Some(key)
    }

    fn finish(&self, key: &K) {
        let mut waiting = self.waiting.lock();
        waiting.running.remove(key);
        if let Some(due) = waiting.due.get(key).copied() {
            waiting.order.insert((due, key.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn keys_merge_wait_for_their_own_run_and_are_retried() {
        let (queue, start, runs) = (Queue::default(), Instant::now(), Mutex::new(Vec::new()));
        for (key, millis) in [("a", 900), ("a", 100), ("a", 500), ("b", 200)] {
            queue.add(&key, Duration::from_millis(millis));
        }
        let (queue, runs) = (&queue, &runs);
        let serving = queue.serve("tests", 4, LAST_RETRY, |key| async move {
            let first = runs.lock().iter().all(|(run, _)| *run != key);
            runs.lock().push((key, start.elapsed().as_millis()));
            match (key, first) {
                ("a", true) => queue.add(&key, Duration::ZERO),
                ("b", true) => return Err(kube::Error::TlsRequired),
                _ => {}
            }
            sleep(Duration::from_secs(1)).await;
            Ok(())
        });
        timeout(Duration::from_secs(60), serving).await.unwrap_err();
        assert_eq!(*runs.lock(), [("a", 100), ("b", 200), ("b", 450), ("a", 1100)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_429_holds_the_other_keys_too() {
        let (queue, start, runs) = (Queue::default(), Instant::now(), Mutex::new(Vec::new()));
        queue.add(&"a", Duration::ZERO);
        queue.add(&"b", Duration::from_millis(100));
        let runs = &runs;
        let serving = queue.serve("tests", 4, LAST_RETRY, |key| async move {
            runs.lock().push((key, start.elapsed().as_millis()));
            let overloaded = kube::Error::Api(kube::core::Status { code: 429, ..Default::default() }.boxed());
            if start.elapsed().is_zero() { Err(overloaded) } else { Ok(()) }
        });
        timeout(Duration::from_secs(60), serving).await.unwrap_err();
        assert_eq!(*runs.lock(), [("a", 0), ("b", 1000), ("a", 1000)]);
    }
}
