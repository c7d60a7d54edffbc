//! herdbook as the world sees it: a process that starts, calls, syncs and is killed.

use herdbook_actors::{CallError, Name};
use herdbook_journal::{Journal, Seq};
use tokio::sync::oneshot;

use super::post::{Post, Watch};
use super::{VmId, World};
use crate::sim::Seconds;
use crate::sim::scenario::Fault;

/// One run of herdbook, from its start to its kill.
pub struct Life {
    pub from: Seconds,
    pub to: Option<Seconds>,
    /// A place in [`World::disks`].
    pub disk: usize,
    pub epoch: u64,
    pub journal: Journal,
    syncing: bool,
}

/// When a call left herdbook, and how much of which journal was durable then.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub time: Seconds,
    pub disk: usize,
    pub durable: Seq,
}

/// A call that asked for a change, whether or not it got it.
#[derive(Clone, Debug)]
pub struct Call {
    pub kind: CallKind,
    pub sent: Sent,
    pub arrived: Seconds,
    /// The name of the machine or Node.
    pub name: Name,
    /// The VM that it made or changed, or whose Node it changed.
    pub changed: Option<VmId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    Create { repeat: bool },
    Restart,
    Delete,
    Cordon,
    Evict,
    DeleteNode,
    Fence,
    Unfence,
    Uncordon,
}

impl World {
    pub(super) fn is_running(&self) -> bool {
        self.life().is_some()
    }

    /// The place in [`World::lives`] of the herdbook that runs.
    pub fn life(&self) -> Option<usize> {
        self.lives.last().filter(|life| life.to.is_none()).map(|_| self.lives.len() - 1)
    }

    /// Starts a life, unless one runs or a fault forbids it.
    pub fn start_controller(&mut self) -> Option<Journal> {
        if self.is_running() || self.faults.now().iter().any(|(fault, _)| fault.kills()) {
            return None;
        }
        let disk = self.disks.len() - 1;
        let journal = self.disks[disk].open();
        self.disks[disk].hold_syncs(self.physics.sync_time.as_millis() > 0);
        let epoch = journal.epoch();
        self.lives.push(Life { from: self.now, to: None, disk, epoch, journal: journal.clone(), syncing: false });
        self.restart_watch(Watch::Pools);
        self.restart_watch(Watch::Nodes);
        Some(journal)
    }

    /// Its calls that are on their way still arrive.
    pub(super) fn kill_controller(&mut self) {
        if let Some(life) = self.life() {
            self.lives[life].to = Some(self.now);
            // It may run on until it next yields, and must make nothing more durable.
            self.disks[self.lives[life].disk].hold_syncs(true);
            self.post = Post::default();
            for pool in &mut self.pools {
                pool.sites = None;
                pool.unwritten.clear();
            }
        }
    }

    /// Counts one step of herdbook, and springs the kills that waited for it. Says whether it is still alive.
    pub(super) fn survives_step(&mut self) -> bool {
        self.ambushes.iter_mut().for_each(|(left, _)| *left = left.saturating_sub(1));
        for (_, step) in self.ambushes.extract_if(.., |(left, _)| *left == 0).collect::<Vec<_>>() {
            self.start_fault(&step);
        }
        self.is_running()
    }

    /// Starts a sync if records wait for one, and says whether it did.
    pub fn start_sync(&mut self) -> bool {
        let Some(life) = self.life().filter(|life| !self.lives[*life].syncing) else { return false };
        let Life { journal, disk, .. } = &self.lives[life];
        let (disk, head) = (*disk, journal.head().seq);
        if head == journal.durable_head().seq {
            return false;
        }
        self.lives[life].syncing = true;
        let delay = self.jitter(self.physics.sync_time);
        self.after(delay, move |world| {
            if world.life() == Some(life) && world.survives_step() {
                world.disks[disk].sync_to(head);
                world.lives[life].syncing = false;
            }
        });
        true
    }

    /// Carries a call there and its reply back. An `outage` fails either leg, and the caller cannot tell which.
    pub fn call<T: Send + 'static>(
        &mut self,
        outage: Fault,
        reply: oneshot::Sender<Result<T, CallError>>,
        answer: impl FnOnce(&mut World, Sent) -> Result<T, CallError> + Send + 'static,
    ) {
        let Some(life) = self.life().filter(|_| self.survives_step()) else { return };
        let Life { journal, disk, .. } = &self.lives[life];
        let sent = Sent { time: self.now, disk: *disk, durable: journal.durable_head().seq };
        let there = self.jitter(self.physics.call_time);
        self.after(there, move |world| {
            let result = answer(world, sent);
            let back = world.jitter(world.physics.call_time);
            world.after(back, move |world| {
                if world.life() == Some(life) && world.survives_step() {
                    // The caller may have called the call off.
                    let _ = reply.send(world.reach(outage).and(result));
                }
            });
        });
    }

    pub(super) fn reach(&self, outage: Fault) -> Result<(), CallError> {
        if self.has(outage) { Err(CallError::unknown("connection timed out")) } else { Ok(()) }
    }

    pub(super) fn note_call(&mut self, kind: CallKind, sent: Sent, name: &Name) {
        self.calls.push(Call { kind, sent, arrived: self.now, name: name.clone(), changed: None });
    }

    /// Notes that the call just noted had its effect.
    pub(super) fn note_change(&mut self, vm: VmId) {
        if let Some(call) = self.calls.last_mut() {
            call.changed = Some(vm);
        }
    }
}
