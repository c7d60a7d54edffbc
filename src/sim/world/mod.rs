//! The simulated world: a provider, a cluster and a disk, as one state machine with an agenda. It has no clock of
//! its own, and keeps all that it has been for the checker.

mod cluster;
mod controller;
mod pool;
mod post;
mod provider;
mod steps;
mod trail;
mod vm;

use std::collections::{BTreeMap, HashMap};

use herdbook_actors::{Name, News, PoolKey, Span};
use herdbook_journal::MemoryDisk;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub use controller::{Call, CallKind, Life, Sent};
pub use pool::{Pool, PoolState};
pub use trail::Trail;
pub use vm::{Kubelet, Pod, Vm, VmState};

use super::Seconds;
use super::scenario::{Fault, Physics, Scenario, Step};
use post::Post;

/// The name under which the simulated herdbook owns its machines.
pub const INSTALLATION: &str = "simulator";
const NAMESPACE: &str = "default";
/// Where every VM is.
const SITE: &str = "datacenter";
/// 2027-01-02T10:00:00Z.
const WALL_AT_START: i64 = 1_798_884_000_000;

/// A place in [`World::pools`].
pub type PoolId = usize;
/// A place in [`World::vms`].
pub type VmId = usize;

type Event = Box<dyn FnOnce(&mut World) + Send>;

pub struct World {
    pub now: Seconds,
    pub physics: Physics,
    pub pools: Vec<Pool>,
    /// Every VM that ever was.
    pub vms: Vec<Vm>,
    /// The faults that hold, each with the only zone that it hits.
    pub faults: Trail<Vec<(Fault, Option<String>)>>,
    /// Each time that herdbook ran.
    pub lives: Vec<Life>,
    /// The journal in use is the last. The others were lost.
    pub disks: Vec<MemoryDisk>,
    /// Each call that asked for a change.
    pub calls: Vec<Call>,
    /// The latest VM of each machine.
    vm_names: HashMap<Name, VmId>,
    /// The VM behind each Node.
    node_names: HashMap<Name, VmId>,
    pool_names: HashMap<Name, PoolId>,
    /// Steps yet to run, last first.
    steps: Vec<(PoolId, Step)>,
    agenda: BTreeMap<(Seconds, u64), Event>,
    post: Post,
    /// Kills that wait for herdbook to take some more steps.
    ambushes: Vec<(u32, Step)>,
    wall_offset: i64,
    /// Orders the events of one instant, and makes ids.
    counter: u64,
    rng: ChaCha8Rng,
}

impl World {
    pub fn new(scenario: &Scenario, seed: u64) -> World {
        let pools: Vec<Pool> = scenario.pools.iter().map(|(name, spec)| Pool::new(name, spec)).collect();
        let with_pool = |step: &Step| Some((scenario.pool(step.pool.as_deref()).ok()?, step.clone()));
        World {
            now: Seconds(0),
            physics: scenario.world.clone(),
            pool_names: pools.iter().enumerate().map(|(id, pool)| (pool.key.name.clone(), id)).collect(),
            pools,
            vms: Vec::new(),
            faults: Trail::new(Seconds(i64::MIN), Vec::new()),
            lives: Vec::new(),
            disks: vec![MemoryDisk::default()],
            calls: Vec::new(),
            vm_names: HashMap::new(),
            node_names: HashMap::new(),
            steps: scenario.steps.iter().rev().filter_map(with_pool).collect(),
            agenda: BTreeMap::new(),
            post: Post::default(),
            ambushes: Vec::new(),
            wall_offset: 0,
            counter: 0,
            rng: ChaCha8Rng::seed_from_u64(seed),
        }
    }

    /// Runs all that is due: first what was under way, then the steps of this instant.
    pub fn advance(&mut self, now: Seconds) {
        self.now = now;
        loop {
            if let Some(event) = self.agenda.first_entry().filter(|event| event.key().0 <= now) {
                event.remove()(self);
            } else if let Some((pool, step)) = self.steps.pop_if(|(_, step)| Seconds::from(step.at) <= now) {
                self.take_step(pool, step);
            } else {
                return;
            }
        }
    }

    pub fn end(&mut self, until: Seconds) {
        self.now = until;
        self.kill_controller();
    }

    /// The news that reaches herdbook by now.
    pub fn news(&mut self) -> Vec<News> {
        self.post.due(self.now)
    }

    /// When something next happens, unless herdbook acts before.
    pub fn next_event(&self) -> Option<Seconds> {
        let event = self.agenda.first_key_value().map(|((time, _), _)| *time);
        let step = self.steps.last().map(|(_, step)| step.at.into());
        [event, step, self.post.next()].into_iter().flatten().min()
    }

    pub fn wall_clock(&self, now: Seconds) -> i64 {
        WALL_AT_START + now.0 + self.wall_offset
    }

    /// The last VM that was made for the machine. Nearly always it is the only one.
    pub fn latest_vm(&self, machine: &str) -> Option<&Vm> {
        self.vm_names.get(machine).map(|id| &self.vms[*id])
    }

    /// A machine's name, with the number by which a scenario knows it.
    pub fn label(&self, machine: &str) -> String {
        self.latest_vm(machine).map_or(machine.to_owned(), |vm| format!("{machine} (VM {})", vm.facts.n))
    }

    pub fn pool_id(&self, key: &PoolKey) -> Option<PoolId> {
        self.pool_names.get(&key.name).copied().filter(|_| &*key.namespace == NAMESPACE)
    }

    fn after(&mut self, delay: Span, event: impl FnOnce(&mut World) + Send + 'static) {
        let place = (self.now + delay, self.count());
        self.agenda.insert(place, Box::new(event));
    }

    fn count(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// A delay of at most `most`. Half are none at all, so that late and prompt things overtake each other.
    fn jitter(&mut self, most: Span) -> Span {
        let most = most.as_millis();
        Span::millis(if most == 0 { 0 } else { self.rng.random_range(-most..=most).max(0).unsigned_abs() })
    }

    fn has(&self, fault: Fault) -> bool {
        self.faults.now().iter().any(|(active, _)| *active == fault)
    }

    fn has_in(&self, fault: Fault, zone: Option<&str>) -> bool {
        self.faults.now().iter().any(|(active, only)| *active == fault && (only.is_none() || only.as_deref() == zone))
    }
}
