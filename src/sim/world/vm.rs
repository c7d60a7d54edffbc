//! A VM, its kubelet and its Node, and how they move with time.

use std::collections::BTreeMap;

use herdbook_actors::{CordonOwner, Flags, Name, Papers, Power, Status, Tags};

use super::{PoolId, Trail, VmId, World};
use crate::sim::{Seconds, VmOutcome};

pub struct Vm {
    pub pool: PoolId,
    pub tags: Tags,
    pub state: Trail<VmState>,
    /// Its number, template and first times.
    pub facts: VmOutcome,
    pub id: Name,
    pub(super) created_wall: i64,
    /// What its Node says of it.
    pub papers: Option<Papers>,
    pub(super) never_joins: bool,
    /// True if its Node registers with a startup taint that no agent removes.
    pub(super) stays_uninitialized: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VmState {
    /// Never `Unknown`: see `disconnected`.
    pub power: Power,
    /// True if it is stopped with its memory kept, so that its pods continue at the next power-on.
    pub suspended: bool,
    pub gone: bool,
    pub evicted: bool,
    pub disconnected: bool,
    pub kubelet: Kubelet,
    pub node: Option<NodeState>,
    pub drain_blocked: bool,
    /// True while its pod asks not to be evicted.
    pub pod_protected: bool,
    /// The annotations of its HerdMachine, which show once there is one.
    pub flags: Flags,
    /// Whether it has a HerdMachine, and whether that says that it has joined.
    pub card: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kubelet {
    Reporting,
    /// Silent since then. It reports again at `back`, if that is set.
    Silent {
        since: Seconds,
        back: Option<Seconds>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeState {
    pub uid: u64,
    pub ready: Status,
    pub conditions: BTreeMap<String, Status>,
    pub cordoned_by: Option<CordonOwner>,
    pub in_maintenance: bool,
    pub has_startup_taint: bool,
    pub fenced: bool,
    pub pod: Pod,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pod {
    Running,
    Evicted,
    Gone,
}

impl NodeState {
    /// Gives a schedulable Node a new pod, if its last one is gone.
    pub(super) fn schedule_pod(&mut self) {
        if self.cordoned_by.is_none() && !self.fenced && self.pod == Pod::Gone {
            self.pod = Pod::Running;
        }
    }
}

impl VmState {
    pub(super) fn starting(now: Seconds, joins: Seconds) -> VmState {
        VmState {
            power: Power::Starting,
            suspended: false,
            gone: false,
            evicted: false,
            disconnected: false,
            kubelet: Kubelet::Silent { since: now, back: Some(joins) },
            node: None,
            drain_blocked: false,
            pod_protected: false,
            flags: Flags::default(),
            card: None,
        }
    }

    pub fn is_running(&self) -> bool {
        !self.gone && self.power == Power::Running
    }

    /// Returns true if a process of the guest runs, or continues when the VM is resumed.
    pub fn has_live_guest(&self) -> bool {
        self.is_running() || (!self.gone && self.suspended)
    }

    /// Returns true if its Node is Ready, and has no startup taint.
    pub fn has_ready_node(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.ready == Status::True && !node.has_startup_taint)
    }

    pub fn is_ready(&self) -> bool {
        self.is_running() && self.has_ready_node()
    }

    pub(super) fn silence(&mut self, now: Seconds, back: Option<Seconds>) {
        let since = if let Kubelet::Silent { since, .. } = self.kubelet { since } else { now };
        self.kubelet = Kubelet::Silent { since, back };
    }

    pub(super) fn stop(&mut self, now: Seconds, power: Power) {
        (self.power, self.suspended) = (power, false);
        self.silence(now, None);
    }
}

impl World {
    /// The one way in which a VM or its Node changes: it keeps the counts, sets the timers and sends the news.
    pub(super) fn change(&mut self, id: VmId, change: impl FnOnce(&mut VmState)) {
        let (now, vm) = (self.now, &mut self.vms[id]);
        let before = vm.state.now().clone();
        let mut after = before.clone();
        change(&mut after);
        if after == before {
            return;
        }
        vm.facts.ready = vm.facts.ready.or(after.is_ready().then_some(now));
        vm.facts.gone = vm.facts.gone.or(after.gone.then_some(now));
        let ready = isize::from(after.is_ready()) - isize::from(before.is_ready());
        self.pools[vm.pool].recount(now, isize::from(before.gone) - isize::from(after.gone), ready);
        vm.state.set(now, after.clone());
        self.set_timers(id, Some(&before), &after);
        self.report_vm_change(id, &before, &after);
        self.report_cluster_change(id, &before, &after);
    }

    pub(super) fn set_timers(&mut self, id: VmId, before: Option<&VmState>, after: &VmState) {
        let kubelet_before = before.map(|before| before.kubelet);
        if let Kubelet::Silent { since, back } = after.kubelet {
            if kubelet_before == Some(Kubelet::Reporting) {
                self.after(self.physics.node_grace, move |world| world.end_grace(id, since));
            }
            if let Some(back) = back.filter(|_| kubelet_before != Some(after.kubelet)) {
                self.after(Seconds(back.0 - self.now.0).into(), move |world| world.finish_boot(id));
            }
        }
        let pod_is_going = |state: &VmState| {
            state.kubelet == Kubelet::Reporting && state.node.as_ref().is_some_and(|node| node.pod == Pod::Evicted)
        };
        if pod_is_going(after) && !before.is_some_and(pod_is_going) {
            self.after(self.physics.drain_time, move |world| {
                if pod_is_going(world.vms[id].state.now()) {
                    world.change_node(id, |node| {
                        node.pod = Pod::Gone;
                        node.schedule_pod();
                    });
                }
            });
        }
    }

    pub(super) fn change_node(&mut self, id: VmId, change: impl FnOnce(&mut NodeState)) {
        self.change(id, |state| state.node.as_mut().map_or((), change));
    }

    fn end_grace(&mut self, id: VmId, silent_since: Seconds) {
        if matches!(self.vms[id].state.now().kubelet, Kubelet::Silent { since, .. } if since == silent_since) {
            self.change_node(id, |node| node.ready = Status::Unknown);
        }
    }

    fn finish_boot(&mut self, id: VmId) {
        let vm = &self.vms[id];
        if !vm.never_joins && matches!(vm.state.now().kubelet, Kubelet::Silent { back, .. } if back == Some(self.now)) {
            self.heal(id);
        }
    }

    /// The Node of a running VM is Ready at once, and is registered if it was not there.
    pub(super) fn heal(&mut self, id: VmId) {
        if !self.vms[id].state.now().is_running() {
            return;
        }
        if let Some(&earlier) = self.node_names.get(&self.vms[id].facts.name).filter(|other| **other != id) {
            self.remove_node(earlier);
        }
        let (uid, has_startup_taint) = (self.count(), self.vms[id].stays_uninitialized);
        self.vms[id].never_joins = false;
        self.change(id, |state| {
            state.kubelet = Kubelet::Reporting;
            let (ready, conditions) = (Status::True, BTreeMap::new());
            state.node = Some(match state.node.take() {
                Some(node) => NodeState { ready, conditions, ..node },
                None => NodeState {
                    uid,
                    ready,
                    conditions,
                    cordoned_by: None,
                    in_maintenance: false,
                    has_startup_taint,
                    fenced: false,
                    pod: Pod::Running,
                },
            });
        });
    }

    /// A power-on or a reset.
    pub(super) fn boot(&mut self, id: VmId) {
        let (now, back) = (self.now, self.now + self.physics.join_time);
        self.change(id, |state| {
            (state.power, state.suspended) = (Power::Running, false);
            state.silence(now, Some(back));
        });
    }

    /// A kubelet registers its Node only when it starts.
    pub(super) fn remove_node(&mut self, id: VmId) {
        let now = self.now;
        self.change(id, |state| {
            state.node = None;
            state.silence(now, None);
        });
    }

    pub(super) fn destroy(&mut self, id: VmId) {
        let now = self.now;
        self.change(id, |state| {
            state.gone = true;
            state.silence(now, None);
        });
    }
}
