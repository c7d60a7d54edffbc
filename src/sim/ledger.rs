//! What the journals of a run say was decided, on the scenario's clock. Lost journals count too.

use std::collections::{BTreeMap, HashMap};

use herdbook_actors::machine::{Answer, MachineDecision, MachineObservation};
use herdbook_actors::pool::{PoolDecision, PoolObservation};
use herdbook_actors::{CreateReason, Event, Identity, Name, Record, RemovalReason, StreamId, WaitReason};
use herdbook_journal::{Error, Seq};

use super::world::{CallKind, PoolId, World};
use super::{Period, Seconds, VmOutcome, Wait};

pub struct Ledger {
    pub pools: Vec<PoolLedger>,
    /// In the order written.
    pub entries: Vec<Entry>,
    by_machine: HashMap<Name, Vec<usize>>,
    last_disk: usize,
}

#[derive(Default)]
pub struct PoolLedger {
    pub waits: Vec<Wait>,
    /// When the pool, or a machine of it, last made a record.
    pub last_record: Seconds,
    /// The waits that are open, as places in `waits`.
    open: BTreeMap<WaitReason, usize>,
}

pub struct Entry {
    pub time: Seconds,
    pub disk: usize,
    pub seq: Seq,
    pub pool: PoolId,
    /// Empty for [`Fact::Released`].
    pub machine: Name,
    pub fact: Fact,
}

#[derive(PartialEq)]
pub enum Fact {
    Granted(Box<Identity>, CreateReason),
    /// `returned`: the journal knew it as gone.
    Found {
        identity: Box<Identity>,
        leaving: Option<RemovalReason>,
        returned: bool,
    },
    /// With the VM's id.
    SawVm(Name),
    Restarted,
    Removed(RemovalReason),
    RemovalCancelled,
    /// The machine has decided to make this call.
    Calls(CallKind),
    Ended,
    /// The pool has let go of all its machines.
    Released,
}

/// Each durable record of each journal, with the journal's place and the scenario's time.
///
/// Journal time keeps pace with the scenario's only while herdbook runs, so each life is measured from its start.
pub fn records(world: &World) -> impl Iterator<Item = Result<(usize, Seconds, Record), Error>> {
    world.disks.iter().enumerate().flat_map(move |(disk, memory)| {
        let (mut epoch, mut offset) = (0, 0);
        memory.reader().scan(1).map(move |record| {
            let record: Record = record?;
            if std::mem::replace(&mut epoch, record.epoch) != epoch {
                let life = world.lives.iter().find(|life| (life.disk, life.epoch) == (disk, epoch));
                offset = record.at - life.map_or(0, |life| life.from.0);
            }
            Ok((disk, Seconds(record.at - offset), record))
        })
    })
}

impl Ledger {
    pub fn read(world: &World) -> Result<Ledger, Error> {
        let pools = world.pools.iter().map(|_| PoolLedger::default()).collect();
        let mut ledger = Ledger { pools, entries: Vec::new(), by_machine: HashMap::new(), last_disk: 0 };
        for record in records(world) {
            let (disk, time, record) = record?;
            if std::mem::replace(&mut ledger.last_disk, disk) != disk {
                ledger.pools.iter_mut().for_each(|pool| pool.close_waits(time, |_| true));
            }
            let (key, machine) = match StreamId::parse(&record.stream) {
                Some(StreamId::Pool(key)) => (key, Name::default()),
                Some(StreamId::Machine(key, machine)) => (key, machine),
                _ => continue,
            };
            let Some(pool) = world.pool_id(&key) else { continue };
            ledger.pools[pool].take(time, &record.body);
            facts(machine, record.body, |machine, fact| {
                ledger.by_machine.entry(machine.clone()).or_default().push(ledger.entries.len());
                ledger.entries.push(Entry { time, disk, seq: record.seq, pool, machine, fact });
            });
        }
        ledger.last_disk = world.disks.len() - 1;
        Ok(ledger)
    }

    pub fn of(&self, machine: &str) -> impl Iterator<Item = &Entry> {
        self.by_machine.get(machine).into_iter().flatten().map(|place| &self.entries[*place])
    }

    /// Adds what the last journal says. To that, a machine whose VM it never knew was finished before it began.
    pub fn with_reasons(&self, mut vm: VmOutcome) -> VmOutcome {
        for entry in self.of(&vm.name).filter(|entry| entry.disk == self.last_disk) {
            match entry.fact {
                Fact::Granted(_, reason) => vm.reason = Some(reason),
                Fact::Found { leaving, returned, .. } => {
                    vm.reason = vm.reason.filter(|_| returned);
                    vm.removed_reason = vm.removed_reason.or(leaving);
                }
                Fact::SawVm(_) => vm.reason = vm.reason.or(Some(CreateReason::Adopted)),
                Fact::RemovalCancelled => vm.removed_reason = None,
                Fact::Removed(reason) => vm.removed_reason = vm.removed_reason.or(Some(reason)),
                _ => {}
            }
        }
        VmOutcome { removed_reason: vm.reason.and(vm.removed_reason), ..vm }
    }
}

impl PoolLedger {
    pub fn open_waits(&self) -> impl Iterator<Item = WaitReason> {
        self.open.keys().copied()
    }

    fn take(&mut self, time: Seconds, event: &Event) {
        self.last_record = time;
        match event {
            Event::PoolSaw(PoolObservation::Closed) => self.close_waits(time, |_| true),
            Event::PoolDecided(decided) => match &decided.decision {
                PoolDecision::Wait(wait) => {
                    self.open.entry(wait.reason()).or_insert_with(|| {
                        self.waits.push(Wait { reason: wait.reason(), during: Period { from: time, to: None } });
                        self.waits.len() - 1
                    });
                }
                PoolDecision::WaitOver(over) => self.close_waits(time, |reason| reason == *over),
                _ => {}
            },
            _ => {}
        }
    }

    fn close_waits(&mut self, time: Seconds, which: impl Fn(WaitReason) -> bool) {
        for (_, place) in self.open.extract_if(.., |reason, _| which(*reason)) {
            self.waits[place].during.to = Some(time);
        }
    }
}

fn facts(machine: Name, event: Event, mut note: impl FnMut(Name, Fact)) {
    match event {
        Event::PoolDecided(decided) => match decided.decision {
            PoolDecision::Create(create) => {
                let (identity, reason) = (create.grant.identity, create.grant.reason);
                note(identity.name.clone(), Fact::Granted(Box::new(identity), reason));
            }
            PoolDecision::Restart { machine, .. } => note(machine, Fact::Restarted),
            PoolDecision::Remove(remove) => note(remove.machine, Fact::Removed(remove.reason)),
            PoolDecision::CancelRemoval { machine, .. } => note(machine, Fact::RemovalCancelled),
            PoolDecision::Release => note(machine, Fact::Released),
            _ => {}
        },
        Event::MachineSaw(MachineObservation::Found(found)) => {
            let (identity, leaving, returned) = (Box::new(found.identity), found.leaving, found.returned);
            note(machine.clone(), Fact::Found { identity, leaving, returned });
            if let Some(vm) = found.vm {
                note(machine, Fact::SawVm(vm.id));
            }
        }
        Event::MachineSaw(MachineObservation::Vm(vm)) => note(machine, Fact::SawVm(vm.id)),
        Event::MachineSaw(MachineObservation::Answered { answer: Answer::Accepted(accepted), .. }) => {
            if let Some(vm) = accepted.vm {
                note(machine, Fact::SawVm(vm.id));
            }
        }
        Event::MachineDecided(decided) => {
            let fact = match decided.decision {
                MachineDecision::Create { repeat } => Fact::Calls(CallKind::Create { repeat }),
                MachineDecision::Restart { .. } => Fact::Calls(CallKind::Restart),
                MachineDecision::Cordon => Fact::Calls(CallKind::Cordon),
                MachineDecision::Drain => Fact::Calls(CallKind::Evict),
                MachineDecision::Delete { .. } => Fact::Calls(CallKind::Delete),
                MachineDecision::DeleteNode => Fact::Calls(CallKind::DeleteNode),
                MachineDecision::Fence { .. } => Fact::Calls(CallKind::Fence),
                MachineDecision::Uncordon => Fact::Calls(CallKind::Uncordon),
                MachineDecision::Unfence => Fact::Calls(CallKind::Unfence),
                MachineDecision::Finish(_) => Fact::Ended,
                MachineDecision::LookUp => return,
            };
            note(machine, fact);
        }
        _ => {}
    }
}
