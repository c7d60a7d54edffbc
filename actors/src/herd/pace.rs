//! Spaces turns out while news pours in. A turn costs a sync of the journal however little it hears.

use std::time::Duration;

use tokio::time::Instant;

/// So many turns may follow one another with no wait, which is more than any one change needs.
const BURST: u32 = 40;

pub struct Pace {
    gap: Duration,
    /// When the last turn would have begun, had all of them been a gap apart.
    booked: Instant,
}

impl Pace {
    pub fn new(gap: Duration) -> Pace {
        Pace { gap, booked: Instant::now() }
    }

    /// Books a turn, and says how long it waits.
    pub fn book(&mut self, now: Instant) -> Duration {
        self.booked = self.booked.max(now) + self.gap;
        self.booked.saturating_duration_since(now + BURST * self.gap).min(self.gap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_run_of_turns_waits() {
        let gap = Duration::from_millis(25);
        let (mut pace, mut now) = (Pace::new(gap), Instant::now());
        for _ in 0..2 {
            let mut waited = Duration::ZERO;
            for turn in 0..BURST + 100 {
                let wait = pace.book(now);
                assert_eq!(wait.is_zero(), turn < BURST);
                (now, waited) = (now + wait, waited + wait);
            }
            assert_eq!(waited, 100 * gap);
            now += BURST * gap;
        }
    }
}
