//! The tasks that carry out decisions, and report back.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use herdbook_journal::Seq;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::actor::{Peephole, Scribe};
use super::gate::Gate;
use crate::machine::{Answer, Call, FenceTrigger, Machine, MachineDecision};
use crate::{
    CallError, Cluster, CreateReason, DrainContext, Name, NewVm, NodeRef, Obstacle, OwnedVm, PoolKey, Provider, Span,
    VmRef, clip,
};

const CALL_TIMEOUT: Duration = Duration::from_mins(5);
/// The longest Retry-After that is obeyed.
const LONGEST_HOLD: Span = Span::minutes(60);
/// A drain is looked at again after a quarter of the time for which nothing has moved, within these bounds.
const DRAIN_PACE: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(15));
/// So that a cache that is stuck cannot hold a drain for ever.
const FRESH_PASS_EVERY: u32 = 10;
const LOOK_UP_RETRY: (Span, Span) = (Span::seconds(1), Span::seconds(30));

pub struct Caller {
    pub installation: Name,
    pub provider: Arc<dyn Provider>,
    pub cluster: Arc<dyn Cluster>,
    pub scribe: Rc<Scribe>,
    pub replies: mpsc::UnboundedSender<Reply>,
}

pub struct Reply {
    pub pool: PoolKey,
    pub machine: Name,
    pub outcome: Outcome,
}

pub enum Outcome {
    /// To the decision in the record `order`. `sighting` is what a look-up found.
    Answer {
        order: Seq,
        call: Call,
        answer: Answer,
        sighting: Option<Option<Box<OwnedVm>>>,
    },
    Draining {
        node: Name,
        obstacle: Option<Obstacle>,
    },
    /// The machines on whose Nodes a protected pod was found. The reply names no machine.
    ProtectedMachines(Vec<Name>),
    /// To a look-up of the survey, which goes on after an error.
    Surveyed {
        ticket: u64,
        result: Result<Option<Box<OwnedVm>>, CallError>,
    },
}

/// A task ends when this is dropped.
pub type Leash = oneshot::Sender<()>;

/// One decided call, with all that is needed to make it.
pub struct Errand {
    pub pool: PoolKey,
    pub gate: Rc<Gate>,
    pub machine: Peephole<Machine>,
    pub order: Seq,
    pub decision: MachineDecision,
    pub node: Option<NodeRef>,
}

impl Caller {
    pub fn vm_ref(&self, pool: &PoolKey, machine: &Name, site: &Name, id: &Option<Name>) -> VmRef {
        let (installation, pool, machine) = (self.installation.clone(), pool.clone(), machine.clone());
        VmRef { installation, pool, machine, site: site.clone(), id: id.clone() }
    }

    fn reply(&self, pool: &PoolKey, machine: &Name, outcome: Outcome) {
        // Nobody listens only while the herd is being dropped.
        let _ = self.replies.send(Reply { pool: pool.clone(), machine: machine.clone(), outcome });
    }

    pub async fn run_errand(self: Rc<Self>, errand: Errand, call: Call) {
        let Errand { pool, gate, machine, order, .. } = &errand;
        let clock = &self.scribe.clock;
        let of_node = call.targets_node();
        let queue = match call {
            _ if of_node => &gate.nodes,
            Call::Create if machine.state().reason == Some(CreateReason::Replacement) => &gate.replacements,
            Call::Create => &gate.growth,
            _ => &gate.provider,
        };
        let throttled = matches!(call, Call::Create | Call::Delete);
        let on_hold = || throttled && clock.running() < gate.hold_until.get();
        let turn = loop {
            let turn = queue.turn().await;
            // A first create goes back to the pool, which then probes with one machine at a time.
            if !on_hold() || errand.decision == (MachineDecision::Create { repeat: false }) {
                break turn;
            }
            // Other pools are not on hold, and need the turn.
            drop(turn);
            clock.sleep_until(Some(gate.hold_until.get())).await;
        };
        let wanted = !on_hold() && machine.state().still_wants(call, clock.running());
        let (answer, sighting) = match wanted {
            true => bounded(self.send(&errand)).await.unwrap_or_else(|error| (Answer::Failed(error), None)),
            false => (Answer::NotSent, None),
        };
        let asked_for = if let Answer::Failed(error) = &answer { error.retry_after() } else { None };
        if let Some(wait) = asked_for.filter(|_| throttled) {
            gate.hold_until.set(gate.hold_until.get().max(clock.running() + wait));
        }
        let name = machine.state().identity.name.clone();
        self.reply(pool, &name, Outcome::Answer { order: *order, call, answer, sighting });
        turn.end_after(asked_for.filter(|_| of_node)).await;
    }

    async fn send(&self, errand: &Errand) -> Result<(Answer, Option<Option<Box<OwnedVm>>>), CallError> {
        let (vm, papers, existing, is_fenced) = {
            let machine = errand.machine.state();
            let vm = self.vm_ref(&errand.pool, &machine.identity.name, &machine.site, &machine.vm_id);
            (vm, machine.papers(&self.installation, &errand.pool), machine.existing.clone(), machine.fence.is_some())
        };
        match (&errand.decision, &errand.node) {
            (MachineDecision::Create { repeat }, _) => {
                let new = NewVm { tags: papers.tags, site: vm.site, repeat: *repeat, existing };
                let mut accepted = self.provider.create(&new).await?;
                accepted.vm.iter_mut().for_each(crate::Vm::clip);
                accepted.note.iter_mut().for_each(clip);
                return Ok((Answer::Accepted(Box::new(accepted)), None));
            }
            (MachineDecision::LookUp, _) => {
                return Ok((Answer::Done, Some(self.provider.look_up(&vm).await?.map(Box::new))));
            }
            (MachineDecision::Restart { how }, node) => {
                if let Some(node) = node.as_ref().filter(|_| is_fenced) {
                    self.cluster.check_fenced_pods_deleted(node).await.map_err(CallError::refused)?;
                }
                self.provider.restart(&vm, *how).await?;
            }
            (MachineDecision::Fence { trigger }, Some(node)) => {
                if !self.confirm_power_off(errand, &vm, *trigger).await? {
                    return Ok((Answer::NotSent, None));
                }
                return Ok((Answer::Fenced(self.cluster.fence(node).await?), None));
            }
            (MachineDecision::Unfence, Some(node)) => {
                self.cluster.check_fenced_pods_deleted(node).await?;
                self.cluster.unfence(node).await?;
            }
            (MachineDecision::Delete { .. }, _) => return Ok((self.delete_vm(&vm).await?, None)),
            (MachineDecision::Cordon, Some(node)) => self.cluster.cordon(node, &papers).await?,
            (MachineDecision::Uncordon, Some(node)) => self.cluster.uncordon(node).await?,
            (MachineDecision::DeleteNode, Some(node)) => self.cluster.delete_node(node).await?,
            _ => return Ok((Answer::NotSent, None)),
        }
        Ok((Answer::Done, None))
    }

    /// Returns true if a fresh read shows `vm` powered off, or absent if it was destroyed, and the fence is still due after that read.
    async fn confirm_power_off(&self, errand: &Errand, vm: &VmRef, trigger: FenceTrigger) -> Result<bool, CallError> {
        let found = self.provider.look_up(vm).await?;
        let same_vm = found.filter(|found| Some(&found.vm.id) == vm.id.as_ref());
        let is_off = same_vm.map_or(trigger == FenceTrigger::VmDestroyed, |found| found.vm.is_powered_off());
        Ok(is_off && errand.machine.state().still_wants(Call::Fence, self.scribe.clock.running()))
    }

    /// The answer names the disks that remain, since nothing links them to the machine once its VM is gone.
    async fn delete_vm(&self, vm: &VmRef) -> Result<Answer, CallError> {
        let mut disks = self.provider.list_retained_disks(vm).await?;
        self.provider.delete(vm).await?;
        if disks.is_empty() {
            return Ok(Answer::Done);
        }
        disks.iter_mut().for_each(clip);
        let note = Some(format!("disks retained: {}", disks.join(", ")));
        Ok(Answer::Accepted(Box::new(crate::Accepted { vm: None, note })))
    }

    /// Evicts until the Node is drained, and reports each change in what is in the way.
    pub async fn drain(
        self: Rc<Self>,
        pool: PoolKey,
        machine: Name,
        node: NodeRef,
        mut context: DrainContext,
        gate: Rc<Gate>,
    ) {
        let (mut last, mut last_moved) = (None, Instant::now());
        for round in (0..FRESH_PASS_EVERY).cycle() {
            context.pods_expected = round > 0
                && matches!(
                    last,
                    Some(Obstacle::Budget { .. } | Obstacle::Terminating { .. } | Obstacle::ProtectedPod { .. })
                );
            let turn = gate.drains.turn().await;
            let pass = bounded(self.cluster.drain(&node, &mut context)).await;
            turn.end_after(pass.as_ref().err().and_then(CallError::retry_after)).await;
            let mut obstacle = pass.unwrap_or_else(|error| Some(Obstacle::Error { message: error.to_string() }));
            obstacle.iter_mut().for_each(Obstacle::clip);
            if obstacle.is_none() || obstacle != last {
                self.reply(&pool, &machine, Outcome::Draining { node: node.uid.clone(), obstacle: obstacle.clone() });
                // Errors differ from one try to the next, and are no sign of progress.
                if !matches!(obstacle, Some(Obstacle::Error { .. })) {
                    last_moved = Instant::now();
                }
                last = obstacle;
            }
            if last.is_none() {
                return;
            }
            tokio::time::sleep((last_moved.elapsed() / 4).clamp(DRAIN_PACE.0, DRAIN_PACE.1)).await;
        }
    }

    /// Reports which of `candidates` run a protected pod. A Node whose pods cannot be listed counts as having none.
    pub async fn find_protected_machines(
        self: Rc<Self>,
        pool: PoolKey,
        candidates: Vec<(Name, NodeRef)>,
        gate: Rc<Gate>,
    ) {
        let mut checks = JoinSet::new();
        for (machine, node) in candidates {
            let (cluster, gate) = (self.cluster.clone(), gate.clone());
            checks.spawn_local(async move {
                let _permit = gate.drains.turn().await;
                (cluster.has_protected_pod(&node).await == Ok(true)).then_some(machine)
            });
        }
        let mut machines: Vec<Name> = checks.join_all().await.into_iter().flatten().collect();
        machines.sort_unstable();
        self.reply(&pool, &Name::default(), Outcome::ProtectedMachines(machines));
    }

    /// Looks a VM up until the provider answers.
    pub async fn survey(self: Rc<Self>, vm: VmRef, ticket: u64, gate: Rc<Gate>) {
        for round in 0.. {
            let turn = gate.provider.turn().await;
            let result = bounded(self.provider.look_up(&vm)).await.map(|found| found.map(Box::new));
            drop(turn);
            let asked_for = result.as_ref().err().map(|error| error.retry_after().unwrap_or_default());
            self.reply(&vm.pool, &vm.machine, Outcome::Surveyed { ticket, result });
            let Some(asked_for) = asked_for else { return };
            tokio::time::sleep(LOOK_UP_RETRY.0.doubled(round, LOOK_UP_RETRY.1).max(asked_for).into()).await;
        }
    }
}

/// The task, and the leash whose drop ends it.
pub fn leashed(task: impl Future<Output = ()>) -> (Leash, impl Future<Output = ()>) {
    let (leash, dropped) = oneshot::channel();
    let task = async move {
        tokio::select! {
            biased;
            _ = dropped => {}
            () = task => {}
        }
    };
    (leash, task)
}

/// Bounds the time that a call takes, and what its error can ask for or put on record.
async fn bounded<T>(call: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
    let timed_out = |_| Err(CallError::unknown("no answer within five minutes"));
    let mut result = tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or_else(timed_out);
    if let Err(CallError::Refused { message, .. } | CallError::Unknown { message }) = &mut result {
        clip(message);
    }
    if let Err(CallError::Refused { retry_after: Some(wait), .. }) = &mut result {
        *wait = LONGEST_HOLD.min(*wait);
    }
    result
}
