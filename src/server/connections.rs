//! Bounds the number and the lifetime of a listener's connections.
//!
//! A full listener closes an old connection instead of refusing the new one, so that probes are always answered.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use axum::serve::Listener;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{self, AbortHandle, JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};

/// Per listener. The chart's four listeners together use at most half of 1,024 file descriptors.
const MAX_CONNECTIONS: usize = 128;
/// From accept until the first request's headers are complete, including any TLS handshake.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// From the end of a response until the next request's headers are complete.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// For a request that is in flight while nothing is written to the client.
const STALL_TIMEOUT: Duration = Duration::from_mins(10);

/// Tracks the requests of one connection, which determine its timeout and its eviction order.
#[derive(Clone)]
pub struct Activity(watch::Sender<ActivityState>);

struct ActivityState {
    has_received_request: bool,
    in_flight_count: usize,
    last_active: Instant,
}

/// Marks a request as in flight until it is dropped.
pub struct RequestGuard(Activity);

impl Activity {
    fn new() -> Activity {
        let state = ActivityState { has_received_request: false, in_flight_count: 0, last_active: Instant::now() };
        Activity(watch::Sender::new(state))
    }

    pub fn begin_request(&self) -> RequestGuard {
        self.0.send_modify(|state| {
            (state.has_received_request, state.last_active) = (true, Instant::now());
            state.in_flight_count += 1;
        });
        RequestGuard(self.clone())
    }

    /// Restarts the timeout, except before the first request: a TLS handshake must not extend `HEADER_TIMEOUT`.
    pub fn record_write(&self) {
        if self.0.borrow().has_received_request {
            self.0.send_modify(|state| state.last_active = Instant::now());
        }
    }

    /// The connection with the smallest key is evicted first: idle before busy, then least recently active.
    fn get_eviction_key(&self) -> (bool, Instant) {
        let state = self.0.borrow();
        (state.in_flight_count > 0, state.last_active)
    }

    async fn wait_until_timed_out(&self) {
        let mut changes = self.0.subscribe();
        loop {
            let deadline = changes.borrow_and_update().get_deadline();
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = sleep_until(deadline) => return,
            }
        }
    }
}

impl ActivityState {
    fn get_deadline(&self) -> Instant {
        let timeout = match (self.has_received_request, self.in_flight_count) {
            (false, _) => HEADER_TIMEOUT,
            (true, 0) => IDLE_TIMEOUT,
            (true, _) => STALL_TIMEOUT,
        };
        self.last_active + timeout
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| {
            state.in_flight_count -= 1;
            state.last_active = Instant::now();
        });
    }
}

/// Runs `handle_connection` for each connection until it returns, times out or is evicted. Dropping the returned
/// future closes all connections.
pub async fn accept_connections<F: Future + Send + 'static>(
    mut listener: TcpListener,
    mut handle_connection: impl FnMut(TcpStream, Activity) -> F,
) -> Infallible {
    let mut tasks = JoinSet::new();
    let mut connections: HashMap<task::Id, (AbortHandle, Activity)> = HashMap::new();
    loop {
        tokio::select! {
            biased;
            Some(result) = tasks.join_next_with_id() => {
                connections.remove(&result.as_ref().map_or_else(JoinError::id, |(id, ())| *id));
            }
            // An evicted connection counts until its task has ended and closed the socket.
            (stream, _) = Listener::accept(&mut listener), if connections.len() <= MAX_CONNECTIONS => {
                if connections.len() == MAX_CONNECTIONS
                    && let Some((task, _)) = connections.values().min_by_key(|(_, activity)| activity.get_eviction_key())
                {
                    task.abort();
                }
                let activity = Activity::new();
                let (connection, timer) = (handle_connection(stream, activity.clone()), activity.clone());
                let task = tasks.spawn(async move {
                    tokio::select! {
                        _ = connection => {}
                        () = timer.wait_until_timed_out() => {}
                    }
                });
                connections.insert(task.id(), (task, activity));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    /// Returns the time from the start of `scenario` until the connection times out.
    async fn measure_lifetime(scenario: impl AsyncFnOnce(&Activity)) -> Duration {
        let (activity, start) = (Activity::new(), Instant::now());
        let timer = async {
            activity.wait_until_timed_out().await;
            start.elapsed()
        };
        tokio::join!(timer, scenario(&activity)).0
    }

    #[tokio::test(start_paused = true)]
    async fn handshake_writes_do_not_extend_header_timeout() {
        let lifetime = measure_lifetime(async |activity| {
            sleep(HEADER_TIMEOUT / 2).await;
            activity.record_write();
        });
        assert_eq!(lifetime.await, HEADER_TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn idle_timeout_starts_when_the_last_request_ends() {
        let lifetime = measure_lifetime(async |activity| {
            let _request = activity.begin_request();
            drop(activity.begin_request());
            sleep(IDLE_TIMEOUT * 2).await;
        });
        assert_eq!(lifetime.await, IDLE_TIMEOUT * 3);
    }

    #[tokio::test(start_paused = true)]
    async fn request_times_out_only_without_writes() {
        let lifetime = measure_lifetime(async |activity| {
            let _request = activity.begin_request();
            sleep(STALL_TIMEOUT / 2).await;
            activity.record_write();
            sleep(STALL_TIMEOUT * 2).await;
        });
        assert_eq!(lifetime.await, STALL_TIMEOUT / 2 + STALL_TIMEOUT);
    }
}
