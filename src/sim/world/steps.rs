//! What each action and fault does to the world.

use herdbook_actors::{Annotation, CordonOwner, Edit, News, Power, Span, Status};
use herdbook_journal::MemoryDisk;

use super::pool::DEFAULT_MANAGER;
use super::post::Watch;
use super::{Kubelet, PoolId, PoolState, VmId, World};
use crate::cluster::keys;
use crate::sim::scenario::{Action, Fault, Marker, Step, Vms, patched};

impl World {
    pub(super) fn take_step(&mut self, pool: PoolId, step: Step) {
        let manager = step.by.as_deref().unwrap_or(DEFAULT_MANAGER);
        let gone = self.pools[pool].state.now().gone;
        match &step.action {
            Action::Fault(_) => match step.after.filter(|steps| *steps > 0) {
                Some(steps) => self.ambushes.push((steps, step)),
                None => self.start_fault(&step),
            },
            Action::ClockJump(jump) => {
                // Keeps the wall clock within the years that can be printed.
                const DECADES: i64 = 50 * 365 * 24 * 3_600_000;
                self.wall_offset = self.wall_offset.saturating_add(jump.0).clamp(-DECADES, DECADES);
                self.tell_now(News::Tick);
            }
            Action::ForeignNodes(count) => self.set_foreign(pool, *count),
            Action::CreatePool(true) if gone => self.edit_pool(pool, manager, |state| {
                (state.gone, state.deleting) = (false, false);
                state.incarnation += 1;
                manager.clone_into(&mut state.replicas_manager);
            }),
            action => match action.vms() {
                Some(vms) => self.select(pool, vms).into_iter().for_each(|id| self.do_to_vm(id, &step, manager)),
                None if gone => {}
                None => self.edit_pool(pool, manager, |state| edit(state, action, manager)),
            },
        }
    }

    fn select(&self, pool: PoolId, vms: &Vms) -> Vec<VmId> {
        let all = &self.pools[pool].vms;
        let mut chosen: Vec<VmId> = match vms {
            Vms::Numbers(numbers) => {
                numbers.iter().filter_map(|n| all.get(n.checked_sub(1)? as usize).copied()).collect()
            }
            Vms::All => all.clone(),
            Vms::Zone(zone) => {
                all.iter().copied().filter(|id| self.vms[*id].facts.zone.as_deref() == Some(zone)).collect()
            }
        };
        chosen.retain(|id| !self.vms[*id].state.now().gone);
        chosen
    }

    fn do_to_vm(&mut self, id: VmId, step: &Step, manager: &str) {
        let (now, vm) = (self.now, &self.vms[id]);
        let state = vm.state.now();
        let annotation = |key: &str, value: &str| {
            let (uid, resource_version) = (vm.facts.name.to_string(), self.counter.to_string());
            let edit = Edit { manager: Some(manager.to_owned()), uid, resource_version };
            Some(Box::new(Annotation { key: key.to_owned(), value: value.to_owned(), edit }))
        };
        match &step.action {
            Action::Mark(_) => {
                let mark = match step.with.unwrap_or(Marker::Herdbook) {
                    Marker::Herdbook => annotation(keys::REMOVE, "true"),
                    Marker::ClusterApi => annotation(keys::CLUSTER_API_MARK, "true"),
                    Marker::Gardener => annotation(keys::GARDENER_PRIORITY, "1"),
                };
                self.change(id, |state| state.flags.mark = mark);
            }
            Action::Keep(_) => {
                let keep = annotation(keys::KEEP, "true");
                self.change(id, |state| state.flags.keep = keep);
            }
            Action::Abandon(_) => {
                let abandon = annotation(keys::ABANDON, "true");
                self.change(id, |state| state.flags.abandon = abandon);
            }
            Action::Unmark(_) => self.change(id, |state| state.flags.mark = None),
            Action::Unkeep(_) => self.change(id, |state| state.flags.keep = None),
            Action::PowerOff(_) if state.power != Power::Failed => {
                self.change(id, |state| state.stop(now, Power::Stopped));
            }
            Action::Suspend(_) if state.is_running() => self.change(id, |state| {
                state.stop(now, Power::Stopped);
                state.suspended = true;
            }),
            Action::PowerOn(_) if state.power == Power::Stopped && !state.evicted => self.boot(id),
            Action::Destroy(_) => self.destroy(id),
            Action::Evict(_) => self.change(id, |state| {
                state.evicted = true;
                state.stop(now, Power::Stopped);
            }),
            Action::RequestEviction(_) if state.is_running() => self.change(id, |state| state.evicted = true),
            Action::CancelEviction(_) if state.is_running() => self.change(id, |state| state.evicted = false),
            Action::Cordon(_) | Action::StartMaintenance(_) => self.change_node(id, |node| {
                node.cordoned_by.get_or_insert(CordonOwner::Other);
                node.in_maintenance |= matches!(step.action, Action::StartMaintenance(_));
            }),
            Action::Uncordon(_) => self.change_node(id, |node| {
                (node.cordoned_by, node.in_maintenance) = (None, false);
                node.schedule_pod();
            }),
            Action::Initialize(_) => {
                self.vms[id].stays_uninitialized = false;
                self.change_node(id, |node| node.has_startup_taint = false);
            }
            Action::ProtectPod(_) => self.change(id, |state| state.pod_protected = true),
            Action::UnprotectPod(_) => self.change(id, |state| state.pod_protected = false),
            Action::Disconnect(_) => self.change(id, |state| state.disconnected = true),
            Action::Reconnect(_) => self.change(id, |state| state.disconnected = false),
            Action::NotReady(_) if state.is_running() && state.node.is_some() => self.change(id, |state| {
                state.kubelet = Kubelet::Reporting;
                state.node.iter_mut().for_each(|node| node.ready = Status::False);
            }),
            Action::StopKubelet(_) | Action::NotReady(_) => self.change(id, |state| state.silence(now, None)),
            Action::DeleteNode(_) => self.remove_node(id),
            Action::SetCondition(_) => self.change_node(id, |node| {
                node.conditions.insert(step.kind.clone().unwrap_or_default(), step.status.unwrap_or(Status::True));
            }),
            Action::Heal(vms) if !vm.never_joins || matches!(vms, Vms::Numbers(_)) => self.heal(id),
            Action::BlockDrain(_) => self.change(id, |state| state.drain_blocked = true),
            Action::UnblockDrain(_) => self.change(id, |state| state.drain_blocked = false),
            // It does not apply to a VM in this state.
            _ => {}
        }
    }

    pub(super) fn start_fault(&mut self, step: &Step) {
        let Some(fault) = step.action.fault() else { return };
        let entry = (fault, step.zone.clone());
        self.change_faults(fault, |faults| faults.push(entry.clone()));
        if fault.kills() {
            self.kill_controller();
        }
        if fault == Fault::JournalLost {
            self.disks.push(MemoryDisk::default());
        }
        self.after(step.lasting.unwrap_or(Span::ZERO), move |world| {
            world.change_faults(fault, |faults| drop(faults.extract_if(.., |active| *active == entry).next()));
        });
    }

    /// Where faults of one kind overlap, the watches notice only the first start and the last end.
    fn change_faults(&mut self, fault: Fault, change: impl FnOnce(&mut Vec<(Fault, Option<String>)>)) {
        let (held, mut faults) = (self.has(fault), self.faults.now().clone());
        change(&mut faults);
        self.faults.set(self.now, faults);
        match fault {
            _ if self.has(fault) == held => {}
            Fault::ProviderDown | Fault::ProviderListsNothing | Fault::LookUpsDenyVms => {
                for pool in 0..self.pools.len() {
                    if self.pools[pool].sites.is_some() {
                        self.restart_watch(Watch::Vms(pool));
                    }
                }
            }
            Fault::ClusterDown => {
                for pool in 0..self.pools.len() {
                    let views = std::mem::take(&mut self.pools[pool].unwritten);
                    views.into_values().rev().for_each(|view| self.write_view(pool, view));
                }
                self.restart_watch(Watch::Pools);
                self.restart_watch(Watch::Nodes);
            }
            _ => {}
        }
    }
}

fn edit(state: &mut PoolState, action: &Action, manager: &str) {
    match action {
        Action::Template(template) => state.template = template.as_str().into(),
        Action::DeletePool(delete) => state.deleting |= delete,
        _ => {}
    }
    // Like the API server, this refuses a patch that would make the spec invalid.
    if let Some(patch) = action.patch()
        && let Ok(spec) = patched(&state.spec, &patch)
    {
        state.spec = spec;
        if patch.get("replicas").is_some() {
            manager.clone_into(&mut state.replicas_manager);
        }
    }
}
