//! The simulated provider. Like the real ones, it holds one VM of a name at a time.

use herdbook_actors::{
    Accepted, CallError, Name, NewVm, News, OwnedVm, PoolKey, Power, Restart, Span, StopCause, Tags, Vm as VmReport,
    VmRef,
};

use super::post::Watch;
use super::{CallKind, PoolId, SITE, Sent, Trail, Vm, VmId, VmState, World};
use crate::sim::VmOutcome;
use crate::sim::scenario::Fault;

const RETRY_AFTER: Span = Span::seconds(30);

pub(super) fn running_vm(id: &Name) -> VmReport {
    VmReport {
        id: id.clone(),
        site: SITE.into(),
        provider_id: provider_id(id),
        power: Power::Running,
        ephemeral_root: None,
        evicted: false,
        hostname: None,
        kind: None,
        detail: None,
        stop_cause: None,
        changed_by: None,
    }
}

pub(super) fn provider_id(vm_id: &str) -> Name {
    format!("simulator://{vm_id}").into()
}

impl World {
    pub fn watch(&mut self, pool: &PoolKey, sites: Vec<Name>) {
        if let Some(pool) = self.pool_id(pool) {
            self.pools[pool].sites = Some(sites);
            self.restart_watch(Watch::Vms(pool));
        }
    }

    pub fn create(&mut self, sent: Sent, new: &NewVm) -> Result<Accepted, CallError> {
        let machine = &new.tags.machine;
        self.note_call(CallKind::Create { repeat: new.repeat }, sent, &machine.name);
        let pool = self.pool_id(&new.tags.pool).ok_or_else(|| CallError::refused("no such pool"))?;
        self.pools[pool].create_calls += 1;
        self.reach(Fault::ProviderDown)?;
        let id = match self.existing(&machine.name) {
            Some(id) => id,
            None => self.admit(pool, &new.tags).map(|()| self.make_vm(pool, &new.tags))?,
        };
        if self.has(Fault::CreateRepliesLost) {
            return Err(CallError::unknown("the call timed out"));
        }
        Ok(Accepted { vm: Some(self.report(id).vm), note: None })
    }

    fn admit(&self, pool: PoolId, tags: &Tags) -> Result<(), CallError> {
        let zone = tags.machine.zone.as_deref();
        self.throttle()?;
        let held = || self.pools.iter().map(|pool| pool.census().live).sum::<usize>();
        if self.has_in(Fault::CreatesFail, zone) {
            Err(CallError::refused("out of capacity"))
        } else if let Some(quota) = self.physics.quota.filter(|quota| held() >= *quota as usize) {
            Err(CallError::refused(format!("the quota of {quota} VMs is used up")))
        } else if self.pools[pool].state.now().template_hash != tags.machine.template {
            Err(CallError::refused("the pool's template has changed"))
        } else {
            Ok(())
        }
    }

    fn throttle(&self) -> Result<(), CallError> {
        if self.has(Fault::ProviderThrottled) {
            return Err(CallError::Refused { message: "too many requests".to_owned(), retry_after: Some(RETRY_AFTER) });
        }
        Ok(())
    }

    fn make_vm(&mut self, pool: PoolId, tags: &Tags) -> VmId {
        let (id, now) = (self.vms.len(), self.now);
        let (name, zone) = (&tags.machine.name, tags.machine.zone.as_deref());
        let mut state = VmState::starting(now, now + self.physics.create_time + self.physics.join_time);
        state.card = self.pools[pool].cards.get(name).map(|papers| papers.joined);
        if let Some(earlier) = self.vm_names.insert(name.clone(), id) {
            state.flags = self.vms[earlier].state.now().flags.clone();
        }
        let facts = VmOutcome {
            n: self.pools[pool].vms.len() as u32 + 1,
            name: name.clone(),
            zone: tags.machine.zone.clone(),
            template: self.pools[pool].state.now().template.clone(),
            created: now,
            ..VmOutcome::default()
        };
        self.vms.push(Vm {
            pool,
            tags: tags.clone(),
            state: Trail::new(now, state.clone()),
            facts,
            id: format!("vm-{}", id + 1).into(),
            created_wall: self.wall_clock(now),
            papers: None,
            never_joins: self.has_in(Fault::NewNodesNeverJoin, zone),
            stays_uninitialized: self.has_in(Fault::NewNodesUninitialized, zone),
        });
        self.pools[pool].vms.push(id);
        self.pools[pool].recount(now, 1, 0);
        let fails = self.has_in(Fault::NewVmsFail, zone);
        self.after(self.physics.create_time, move |world| {
            let now = world.now;
            world.change(id, |state| match state.power {
                Power::Starting if fails => state.stop(now, Power::Failed),
                Power::Starting => state.power = Power::Running,
                _ => {}
            });
        });
        self.set_timers(id, None, &state);
        self.note_change(id);
        self.tell_of_vm(id);
        id
    }

    pub fn look_up(&self, vm: &VmRef) -> Result<Option<OwnedVm>, CallError> {
        self.reach(Fault::ProviderDown)?;
        Ok(self.find(vm).map(|id| self.report(id)))
    }

    pub fn restart(&mut self, sent: Sent, vm: &VmRef, how: Restart) -> Result<(), CallError> {
        self.note_call(CallKind::Restart, sent, &vm.machine);
        self.reach(Fault::ProviderDown)?;
        let id = self.find(vm).ok_or_else(|| CallError::refused("no such VM"))?;
        self.reach_host(id)?;
        let state = self.vms[id].state.now();
        match (how, state.power) {
            (_, Power::Stopped) if state.evicted => return Err(CallError::refused("the VM is evicted")),
            (Restart::PowerOn, Power::Running | Power::Starting) => return Ok(()),
            (Restart::PowerOn, Power::Stopped) | (Restart::Reset, Power::Running) => self.boot(id),
            (_, power) => return Err(CallError::refused(format!("the VM is {power:?}"))),
        }
        self.vms[id].facts.restarts += 1;
        self.note_change(id);
        Ok(())
    }

    pub fn delete(&mut self, sent: Sent, vm: &VmRef) -> Result<(), CallError> {
        self.note_call(CallKind::Delete, sent, &vm.machine);
        self.reach(Fault::ProviderDown)?;
        let Some(id) = self.find(vm).filter(|id| self.vms[*id].facts.delete_sent.is_none()) else { return Ok(()) };
        self.throttle()?;
        self.reach_host(id)?;
        if self.has(Fault::DeletesFail) {
            return Err(CallError::refused("the VM is locked"));
        }
        self.vms[id].facts.delete_sent = Some(self.now);
        self.after(self.physics.delete_time, move |world| world.destroy(id));
        self.note_change(id);
        Ok(())
    }

    fn reach_host(&self, id: VmId) -> Result<(), CallError> {
        if self.vms[id].state.now().disconnected { Err(CallError::refused("its host is disconnected")) } else { Ok(()) }
    }

    fn existing(&self, name: &str) -> Option<VmId> {
        self.vm_names.get(name).copied().filter(|id| !self.vms[*id].state.now().gone)
    }

    /// The very VM that a call means, if the provider admits to it.
    fn find(&self, meant: &VmRef) -> Option<VmId> {
        let id = self.existing(&meant.machine).filter(|_| !self.has(Fault::LookUpsDenyVms))?;
        let vm = &self.vms[id];
        let owned = vm.tags.installation == meant.installation && vm.tags.pool == meant.pool;
        (owned && &*meant.site == SITE && meant.id.as_ref().is_none_or(|id| *id == vm.id)).then_some(id)
    }

    fn report(&self, id: VmId) -> OwnedVm {
        let (vm, state) = (&self.vms[id], self.vms[id].state.now());
        let report = VmReport {
            power: if state.disconnected { Power::Unknown } else { state.power },
            stop_cause: (state.power == Power::Stopped && !state.disconnected).then_some(if state.suspended {
                StopCause::Suspended
            } else {
                StopCause::PoweredOff
            }),
            evicted: state.evicted,
            detail: state.disconnected.then(|| "host disconnected".to_owned()),
            ..running_vm(&vm.id)
        };
        OwnedVm { tags: vm.tags.clone(), vm: report, created: Some(vm.created_wall) }
    }

    fn shows_vms(&self, pool: PoolId) -> bool {
        !self.has(Fault::LookUpsDenyVms) && self.pools[pool].sites.iter().flatten().any(|site| &**site == SITE)
    }

    /// It also lists the VMs of another installation's pool of that name, which a real adapter would leave out.
    pub(super) fn list_vms(&self, pool: PoolId) -> News {
        let mut vms = Vec::new();
        if self.shows_vms(pool) && !self.has(Fault::ProviderListsNothing) {
            let existing = self.pools[pool].vms.iter().filter(|id| !self.vms[**id].state.now().gone);
            vms.extend(existing.map(|id| self.report(*id)));
            let foreign = |tags: Tags| OwnedVm { vm: running_vm(&tags.machine.name), tags, created: None };
            vms.extend((0..self.pools[pool].state.now().foreign).map(|n| foreign(self.foreign_tags(pool, n))));
        }
        News::Vms { pool: self.pools[pool].key.clone(), vms }
    }

    pub(super) fn report_vm_change(&mut self, id: VmId, before: &VmState, after: &VmState) {
        let seen = |state: &VmState| {
            (state.gone, state.evicted, (!state.disconnected).then_some((state.power, state.suspended)))
        };
        if !before.gone && seen(before) != seen(after) {
            self.tell_of_vm(id);
        }
    }

    fn tell_of_vm(&mut self, id: VmId) {
        let vm = &self.vms[id];
        let (pool, machine) = (vm.pool, vm.facts.name.clone());
        let news = if vm.state.now().gone {
            News::VmDestroyed { pool: vm.tags.pool.clone(), machine: machine.clone(), id: vm.id.clone() }
        } else {
            News::Vm(Box::new(self.report(id)))
        };
        if self.shows_vms(pool) {
            self.tell(Watch::Vms(pool), &machine, news);
        }
    }
}
