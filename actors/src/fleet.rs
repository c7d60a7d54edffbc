//! Every pool and live machine at one record: the fold of the whole journal.

use std::collections::BTreeMap;

use herdbook_journal::{Error, Journal, Reader, Seq};
use serde::{Deserialize, Serialize};

use crate::machine::{Answer, Machine, MachineObservation};
use crate::pool::{Pool, PoolDecision, PoolObservation};
use crate::{Event, HerdEvent, Name, PoolKey, Record, Stamp, Stream, StreamId, Time};

/// Snapshots and checkpoints hold it, so it is a stored format: add defaulted fields, and rename nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fleet {
    /// The last record folded.
    pub last: Stamp,
    /// Its wall time.
    pub wall: i64,
    /// The time of the last record that shows herdbook running.
    pub last_active: Time,
    /// By `NAMESPACE/POOL`.
    pub pools: BTreeMap<String, Flock>,
}

/// A pool and its machines.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Flock {
    pub pool: Pool,
    pub machines: BTreeMap<Name, Machine>,
}

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    #[error(transparent)]
    Journal(#[from] Error),
    #[error("the journal starts at record {0}, and has no readable state from before it")]
    NoCheckpoint(Seq),
    #[error("the checkpoint is not the one that record {0} vouches for")]
    ForgedCheckpoint(Seq),
}

impl Fleet {
    /// The records between two snapshots: few enough to fold in a fraction of a second.
    pub const SNAPSHOT_INTERVAL: Seq = 100_000;

    /// The state after record `seq`, from the nearest snapshot.
    pub fn at(reader: &Reader, seq: Seq) -> Result<Fleet, FleetError> {
        let mut fleet = match reader.snapshots(seq).find_map(|(_, bytes)| Fleet::decode(&bytes)) {
            Some(fleet) => fleet,
            None if reader.first() > 1 => return Err(FleetError::NoCheckpoint(reader.first())),
            None => Fleet::default(),
        };
        fleet.catch_up(reader, seq)?;
        Ok(fleet)
    }

    /// Folds the records up to `seq`, or all that there are. Fails if some of them have been pruned.
    pub fn catch_up(&mut self, reader: &Reader, seq: Seq) -> Result<(), Error> {
        let missing = usize::try_from(seq.saturating_sub(self.last.seq)).unwrap_or(usize::MAX);
        for record in reader.scan(self.last.seq + 1).take(missing) {
            let record: Record = record?;
            if record.seq != self.last.seq + 1 {
                return Err(Error::Pruned { first: record.seq });
            }
            self.apply(&record);
        }
        Ok(())
    }

    pub fn apply(&mut self, record: &Record) {
        self.fold(record);
    }

    /// Gives the machine whose record it is.
    pub(crate) fn fold(&mut self, record: &Record) -> Option<&Machine> {
        let stamp = Stamp::of(record);
        (self.last, self.wall) = (stamp, record.wall);
        if shows_activity(&record.body) {
            self.last_active = stamp.at;
        }
        let (pool, machine) = StreamId::split(&record.stream)?;
        if let Event::PoolSaw(PoolObservation::Opened { .. }) = record.body {
            let state = Pool::new(PoolKey::parse(pool).unwrap_or_default());
            self.pools.insert(pool.to_owned(), Flock { pool: state, machines: BTreeMap::new() });
        }
        if let Event::PoolSaw(PoolObservation::Closed) = record.body {
            self.pools.remove(pool);
        }
        self.pools.get_mut(pool)?.apply(stamp, machine, &record.body)
    }

    /// The wall time of a moment, by the clock as it stood at the last record.
    pub fn wall_time(&self, time: Time) -> i64 {
        time.0.saturating_add(self.wall.saturating_sub(self.last.at.0))
    }

    pub fn encode(&self) -> Vec<u8> {
        rmp_serde::to_vec_named(self).expect("a fleet has only string keys and plain values")
    }

    pub fn decode(bytes: &[u8]) -> Option<Fleet> {
        let mut fleet: Fleet = rmp_serde::from_slice(bytes).ok()?;
        for flock in fleet.pools.values_mut() {
            flock.pool.reindex();
        }
        Some(fleet)
    }

    /// Saves the state after a durable record. It blocks, and reads only the journal, so it
    /// can run beside the actors.
    pub fn save_snapshot(journal: &Journal, seq: Seq) -> Result<(), FleetError> {
        Ok(journal.save_snapshot(seq, &Fleet::at(&journal.reader(), seq)?.encode())?)
    }
}

/// Returns false for a record that `journal prune` writes, or that a start writes before every pool knows of the outage.
fn shows_activity(event: &Event) -> bool {
    !matches!(
        event,
        Event::Herd(HerdEvent::Pruned { .. } | HerdEvent::Started { .. } | HerdEvent::Gap { .. })
            | Event::PoolSaw(PoolObservation::Resumed { .. } | PoolObservation::Gap { .. })
            | Event::MachineSaw(
                MachineObservation::Answered { answer: Answer::Interrupted, .. } | MachineObservation::Gap
            )
    )
}

impl Flock {
    fn apply(&mut self, stamp: Stamp, machine: &str, event: &Event) -> Option<&Machine> {
        match event {
            Event::PoolSaw(observation) => {
                self.pool.observe(stamp, observation);
                // A machine is dropped only once its pool has heard of its end, or the pool would grant it again.
                if let PoolObservation::Standing { machine, standing } = observation
                    && standing.end.is_some()
                {
                    self.machines.remove(machine);
                }
            }
            Event::PoolDecided(decided) => {
                self.pool.commit(stamp, &decided.decision);
                if decided.decision == PoolDecision::Release {
                    self.machines.clear();
                }
            }
            Event::MachineSaw(observation) => {
                if let MachineObservation::Granted(_) | MachineObservation::Found(_) = observation {
                    self.machines.insert(machine.into(), Machine::default());
                }
                let machine = self.machines.get_mut(machine)?;
                machine.observe(stamp, observation);
                return Some(machine);
            }
            Event::MachineDecided(decided) => {
                let machine = self.machines.get_mut(machine)?;
                machine.commit(stamp, &decided.decision);
                return Some(machine);
            }
            Event::Herd(_) => {}
        }
        None
    }
}

impl Machine {
    /// The last life in a machine's records, which may be over.
    pub fn fold<'a>(records: impl IntoIterator<Item = &'a Record>) -> Option<Machine> {
        let mut machine = Machine::default();
        for record in records {
            match &record.body {
                Event::MachineSaw(observation) => machine.observe(Stamp::of(record), observation),
                Event::MachineDecided(decided) => machine.commit(Stamp::of(record), &decided.decision),
                _ => {}
            }
        }
        machine.reason.is_some().then_some(machine)
    }
}
