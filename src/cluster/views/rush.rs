//! Tells when the actors are busy with many machines at once, so that views can leave the API server to them.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Each call or changed view counts as this much work, so it takes over 100 a second to keep a rush going.
const WORK: Duration = Duration::from_millis(10);
/// Less work than this in hand is no rush; more than twice this is not counted, so a rush ends soon after its work.
const THRESHOLD: Duration = Duration::from_millis(500);
/// The longest that one rush holds writes back.
const PATIENCE: Duration = Duration::from_secs(30);

/// Since when there has been work in hand, and until when there will be.
#[derive(Default)]
pub struct Rush(Mutex<Option<(Instant, Instant)>>);

impl Rush {
    pub fn note_work(&self) {
        let (mut rush, now) = (self.0.lock(), Instant::now());
        let (since, until) = rush.filter(|(_, until)| *until > now).unwrap_or((now, now));
        *rush = Some((since, (until + WORK).min(now + 2 * THRESHOLD)));
    }

    pub fn is_on(&self) -> bool {
        self.end().is_some()
    }

    pub async fn lull(&self) {
        while let Some(end) = self.end() {
            sleep_until(end).await;
        }
    }

    fn end(&self) -> Option<Instant> {
        let (since, until) = (*self.0.lock())?;
        Some(until.checked_sub(THRESHOLD)?.min(since + PATIENCE)).filter(|end| *end > Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn writes_wait_for_a_rush_but_not_for_ever() {
        // Pieces of work in each tenth of a second, for how many seconds, and the wait that begins after the first.
        for (pieces, seconds, waited) in [(9, 60, 0), (100, 5, 4), (100, 60, 29)] {
            let rush = Rush::default();
            let work = async {
                for _ in 0..10 * seconds {
                    (0..pieces).for_each(|_| rush.note_work());
                    sleep(Duration::from_millis(100)).await;
                }
            };
            let write = async {
                sleep(Duration::from_secs(1)).await;
                let start = Instant::now();
                rush.lull().await;
                start.elapsed().as_secs()
            };
            assert_eq!(tokio::join!(work, write).1, waited, "{pieces} for {seconds} s");
        }
    }
}
