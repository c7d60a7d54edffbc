//! Polling with a timeout that suits emulated guests.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// On a heavily loaded machine, one guest can take five minutes to join. Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(900);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Calls `check` until it returns a value, and prints how long that took.
#[track_caller]
pub fn wait_for<T>(description: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            eprintln!("  {description} (after {} s)", start.elapsed().as_secs());
            return value;
        }
        assert!(start.elapsed() < TIMEOUT, "timeout after {TIMEOUT:?} waiting until {description}");
        sleep(POLL_INTERVAL);
    }
}

/// Calls `check` until it returns true.
#[track_caller]
pub fn wait_until(description: &str, mut check: impl FnMut() -> bool) {
    wait_for(description, || check().then_some(()));
}
