//! The simulator: one more provider and cluster under the real actors and the real journal code, on virtual time.
//!
//! [`run`] plays one [`Scenario`]; [`storm`] makes random ones, and has a checker judge them.

mod check;
mod driver;
mod ledger;
mod outcome;
mod port;
pub mod scenario;
mod seconds;
pub mod storm;
mod timeline;
mod world;

use std::path::Path;

use herdbook_actors::{Fleet, FleetError, HerdEvent};
use herdbook_journal::{Journal, Reader};

pub use check::{Invariant, Violation};
pub use outcome::*;
pub use scenario::Scenario;
pub use seconds::Seconds;

use driver::Wiring;
use ledger::Ledger;
use world::World;

/// A scenario that has been played.
pub struct Run {
    pub outcome: Outcome,
    /// The journal as it stood at the end.
    pub journal: Reader,
    /// What is also among the outcome's failures, less the unmet expectations.
    pub violations: Vec<Violation>,
    world: World,
    ledger: Ledger,
}

impl Run {
    /// Writes the journal as a controller would have left it: with snapshots, and with its stop on record.
    pub fn save_journal(&self, directory: &Path) -> Result<(), FleetError> {
        let head = self.journal.copy_to(directory, |_| ())?;
        let (journal, mut fleet) = (Journal::open_existing(directory)?, Fleet::default());
        for seq in (1..=head.seq / Fleet::SNAPSHOT_INTERVAL).map(|number| number * Fleet::SNAPSHOT_INTERVAL) {
            fleet.catch_up(&self.journal, seq)?;
            journal.save_snapshot(seq, &fleet.encode())?;
        }
        if self.world.lives.last().is_some_and(|life| life.to == Some(self.world.now)) {
            HerdEvent::Stopped.append_to(&journal, self.world.wall_clock(self.world.now))?;
        }
        Ok(journal.close()?)
    }
}

/// Plays a scenario. The same scenario and seed give the same outcome and the same journal.
///
/// It blocks, and makes a runtime of its own: from async code, call it on another thread.
pub fn run(scenario: &Scenario, seed: u64) -> anyhow::Result<Run> {
    run_wired(scenario, seed, Wiring::default())
}

fn run_wired(scenario: &Scenario, seed: u64, wiring: Wiring) -> anyhow::Result<Run> {
    let (world, breakdown) = driver::play(World::new(scenario, seed), scenario.until.into(), seed, wiring)?;
    let ledger = Ledger::read(&world)?;
    let violations = match breakdown {
        Some(text) => vec![Violation { invariant: Invariant::KeepsRunning, time: world.now, text }],
        None if scenario.invariants => check::violations(scenario, &world, &ledger),
        None => Vec::new(),
    };
    let mut outcome = Outcome::default();
    for (id, pool) in world.pools.iter().enumerate() {
        let name = &pool.key.name;
        let seen = PoolOutcome {
            create_calls: pool.create_calls,
            vms: pool.vms.iter().map(|vm| ledger.with_reasons(world.vms[*vm].facts.clone())).collect(),
            history: pool.history.clone(),
            waits: ledger.pools[id].waits.iter().copied().filter(|wait| wait.during.lasted()).collect(),
            conditions: pool.conditions.iter().copied().filter(|condition| condition.during.lasted()).collect(),
        };
        let unmet = scenario.expect.get(&**name).map(|expect| expect.unmet(&seen));
        outcome.failures.extend(unmet.into_iter().flatten().map(|line| format!("{name}: {line}")));
        outcome.pools.insert(name.clone(), seen);
    }
    outcome.failures.extend(violations.iter().map(Violation::to_string));
    Ok(Run { outcome, journal: world.disks[world.disks.len() - 1].reader(), violations, world, ledger })
}
