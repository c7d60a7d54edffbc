//! Ways for many callers to share one call to Azure.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::error::{Error, Result};
use crate::providers::slots::Slots;

/// Longer than the longest poll interval.
const KEPT_FOR: Duration = Duration::from_secs(3600);

/// The answer to a read, and when it was asked for.
pub struct Read<T> {
    pub at: Instant,
    pub value: Arc<T>,
}

type Slot<T> = tokio::sync::Mutex<Option<(Instant, Result<Arc<T>>)>>;

/// The latest answer for each path.
pub struct Reads<T>(Slots<String, Slot<T>>);

impl<T> Default for Reads<T> {
    fn default() -> Reads<T> {
        Reads(Slots::new(KEPT_FOR))
    }
}

impl<T> Reads<T> {
    /// An answer that is younger than its `max_age` when this is called. An error is shared only with those who were
    /// waiting for it.
    pub async fn get(
        &self,
        path: &str,
        max_age: impl Fn(&T) -> Duration,
        read: impl Future<Output = Result<T>>,
    ) -> Result<Read<T>> {
        let asked = Instant::now();
        let slot = self.0.get(path.to_owned());
        let mut slot = slot.lock().await;
        slot.take_if(|(at, answer)| *at + answer.as_deref().map_or(Duration::ZERO, &max_age) <= asked);
        let (at, answer) = match &*slot {
            Some(known) => known,
            None => {
                let started = Instant::now();
                let answer = read.await.map(Arc::new);
                slot.insert((if answer.is_ok() { started } else { Instant::now() }, answer))
            }
        };
        Ok(Read { at: *at, value: answer.clone()? })
    }

    /// To be called after a write, with what it answered if that is known.
    pub async fn replace(&self, path: &str, value: Option<T>) {
        *self.0.get(path.to_owned()).lock().await = value.map(|value| (Instant::now(), Ok(Arc::new(value))));
    }
}

/// Jobs that are done together by whichever of their callers gets the turn. No task outlives the callers.
pub struct Batch<J, A>(Mutex<Vec<(J, oneshot::Sender<Result<A>>)>>);

impl<J, A> Default for Batch<J, A> {
    fn default() -> Batch<J, A> {
        Batch(Mutex::default())
    }
}

/// Jobs are of one moment while no more than this passes between them.
const QUIET: Duration = Duration::from_millis(250);
const MOST_QUIET_SPELLS: usize = 8;

impl<J, A> Batch<J, A> {
    /// `work` answers each job in order, while it holds `turn`.
    pub async fn run<F>(&self, job: J, turn: &tokio::sync::Mutex<()>, work: impl FnOnce(Vec<J>) -> F) -> Result<A>
    where
        F: Future<Output = Vec<Result<A>>>,
    {
        let (sender, mut answer) = oneshot::channel();
        self.0.lock().push((job, sender));
        let dropped = || Error::Unknown("the call that stood for this one was given up".into());
        let _turn = tokio::select! {
            biased;
            answer = &mut answer => return answer.unwrap_or_else(|_| Err(dropped())),
            turn = turn.lock() => turn,
        };
        if let Ok(answer) = answer.try_recv() {
            return answer;
        }
        let waiting = || self.0.lock().len();
        for _ in 0..MOST_QUIET_SPELLS {
            let before = waiting();
            sleep(QUIET).await;
            if waiting() == before {
                break;
            }
        }
        let queue = std::mem::take(&mut *self.0.lock());
        let (jobs, senders): (Vec<_>, Vec<_>) = queue.into_iter().filter(|(_, sender)| !sender.is_closed()).unzip();
        for (sender, answer) in senders.into_iter().zip(work(jobs).await) {
            let _ = sender.send(answer);
        }
        answer.try_recv().unwrap_or_else(|_| Err(dropped()))
    }
}
