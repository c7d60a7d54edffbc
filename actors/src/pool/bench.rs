//! A pool with no actor or journal, for tests.

use super::{Pool, PoolDecision, PoolObservation};
use crate::{PoolKey, Stamp, Stream, Time};

pub struct Bench {
    pub pool: Pool,
    pub now: Time,
}

impl Bench {
    pub fn blank() -> Bench {
        Bench { pool: Pool::new(PoolKey::new("default", "w")), now: Time(0) }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { seq: self.pool.last_record + 1, at: self.now }
    }

    pub fn hear(&mut self, observation: PoolObservation) {
        self.pool.observe(self.stamp(), &observation);
    }

    pub fn decide_once(&mut self) -> Option<PoolDecision> {
        let decision = self.pool.decide(self.now)?.decision;
        self.pool.commit(self.stamp(), &decision);
        Some(decision)
    }
}
