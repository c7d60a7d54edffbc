//! Turns what a pool's adapters report into observations for its actors.

use std::collections::BTreeSet;

use herdbook_journal::{Error, Seq};

use super::calls::{Outcome, leashed};
use super::node_facts::{build_node_seen, find_mismatched_provider_id};
use super::nodes::Link;
use super::pen::{LookUp, Pen, Presence};
use super::{Sight, Yard};
use crate::machine::{Answer, Call, Launch, MachineObservation};
use crate::pool::{PoolObservation, SpecSeen};
use crate::{Candidate, ClusterId, Name, OwnedVm, PoolSeen, VmRef, clip};

/// How many of the Nodes that match `spec.adopt` a record names. The next few follow as these are taken.
const CANDIDATES_NAMED: usize = 32;

impl Pen {
    pub async fn pool_seen(&mut self, seen: PoolSeen, yard: &mut Yard) -> Result<(), Error> {
        let PoolSeen { mut spec, blueprint, cluster, generation, edit, replicas_manager, mut paused, deleting, .. } =
            seen;
        let (replicas, adopts) = (spec.replicas.take(), spec.adopt.is_some());
        spec.provider.take();
        paused.iter_mut().for_each(|annotation| clip(&mut annotation.value));
        let returned = std::mem::replace(&mut self.presence, Presence::Present) != Presence::Present;
        let (moved, rejudge, from) = {
            let pool = self.pool.state();
            self.awaits_candidates |= pool.spec.adopt != spec.adopt;
            let moved = (&pool.blueprint.provider, &pool.blueprint.site) != (&blueprint.provider, &blueprint.site);
            (
                moved,
                (&pool.spec.health.conditions, &pool.spec.node.startup_taints)
                    != (&spec.health.conditions, &spec.node.startup_taints),
                pool.count.written(),
            )
        };
        if returned || moved {
            (self.vms, self.watched) = (Sight::Awaited, Vec::new());
        }
        // Adapters forget the views of a pool that is gone.
        if returned {
            self.shown = None;
            self.names().iter().for_each(|name| self.show_again(name));
        }
        self.generation = generation;
        self.gate.take_if(|gate| gate.leads_to != (yard.caller.provider.server(&self.key), cluster.clone()));

        let count_edit = crate::Edit { manager: replicas_manager, ..edit.clone() };
        let observations = [
            PoolObservation::Spec(Box::new(SpecSeen { spec, blueprint, edit })),
            PoolObservation::Replicas { from, to: replicas, edit: count_edit },
            PoolObservation::PauseAnnotation(paused.map(Box::new)),
            PoolObservation::Deletion { deleting, cluster_gone: deleting && seen.cluster_gone },
        ];
        for observation in observations
            .into_iter()
            .chain((!adopts).then_some(PoolObservation::Candidates { first: Vec::new(), more: false }))
        {
            self.pool.hear(observation, None).await?;
        }

        let old_marks = std::mem::replace(&mut self.marks, seen.marks.into_iter().collect());
        let touched =
            if returned { self.names() } else { old_marks.keys().chain(self.marks.keys()).cloned().collect() };
        for name in &touched {
            self.tell_pool_mark(name).await?;
        }
        if self.cluster.as_ref() != Some(&cluster) {
            self.join_cluster(cluster, yard).await?;
        } else if rejudge {
            let spec_record = self.pool.state().spec_record;
            for name in &self.names() {
                self.bind_with_cause(name, Some(spec_record), yard).await?;
            }
        }
        Ok(())
    }

    pub async fn join_cluster(&mut self, cluster: ClusterId, yard: &mut Yard) -> Result<(), Error> {
        self.leave_cluster(yard);
        yard.clusters.entry(cluster.clone()).or_default();
        self.cluster = Some(cluster);
        self.bind_all(yard).await?;
        self.suspect_all(yard);
        Ok(())
    }

    pub fn leave_cluster(&mut self, yard: &mut Yard) {
        let Some(book) = self.cluster.take().and_then(|cluster| yard.clusters.get_mut(&cluster)) else { return };
        for (name, stall) in &mut self.stalls {
            book.release(&std::mem::take(&mut stall.links), &self.key, name);
        }
        book.retally(&mut self.tally, Default::default());
    }

    pub async fn tell_pool_mark(&mut self, name: &Name) -> Result<bool, Error> {
        let mut mark = self.marks.get(name).cloned().map(Box::new);
        mark.iter_mut().for_each(|mark| clip(&mut mark.value));
        self.tell(name, MachineObservation::PoolMark(mark), None).await
    }

    pub fn candidates_seen(&mut self, mut candidates: Vec<Candidate>) {
        Candidate::sort(&mut candidates);
        (self.candidates, self.awaits_candidates) = (candidates, false);
    }

    /// Tells the pool of the first Nodes that it could adopt and has not yet.
    pub async fn offer_candidates(&mut self) -> Result<bool, Error> {
        if self.awaits_candidates || self.pool.state().spec.adopt.is_none() {
            return Ok(false);
        }
        let mut free = self.candidates.iter().filter(|candidate| !self.stalls.contains_key(&candidate.node));
        let first = free.by_ref().take(CANDIDATES_NAMED).cloned().collect();
        self.pool.hear(PoolObservation::Candidates { first, more: free.next().is_some() }, None).await
    }

    pub async fn card_seen(&mut self, name: &Name, yard: &Yard) -> Result<(), Error> {
        let Some(card) = yard.card(&self.key, name) else { return Ok(()) };
        match self.stalls.get(name) {
            None => drop(self.survey.suspects.insert(name.clone())),
            Some(stall) if stall.shown.as_ref().is_some_and(|shown| shown.papers != card.papers) => {
                self.show_again(name)
            }
            Some(_) => {}
        }
        self.tell(name, MachineObservation::CardFlags(card.flags.clipped()), None).await.map(drop)
    }

    pub fn show_again(&mut self, name: &Name) {
        if let Some(stall) = self.stalls.get_mut(name) {
            stall.shown = None;
            self.unshown.insert(stall.rank(name));
        }
    }

    pub async fn bind_all(&mut self, yard: &mut Yard) -> Result<(), Error> {
        for name in &self.names() {
            self.bind(name, yard).await?;
        }
        Ok(())
    }

    /// Finds a machine's Node, and tells it how that stands.
    pub async fn bind(&mut self, name: &Name, yard: &mut Yard) -> Result<(), Error> {
        self.bind_with_cause(name, None, yard).await
    }

    /// Like [`Pen::bind`]. `cause` is the spec record that changed how the Node is judged.
    async fn bind_with_cause(&mut self, name: &Name, cause: Option<Seq>, yard: &mut Yard) -> Result<(), Error> {
        let believed = self.is_in_its_cluster();
        let book = self.cluster.as_ref().and_then(|cluster| yard.clusters.get_mut(cluster));
        let (Some(book), Some(stall)) = (book, self.stalls.get_mut(name)) else { return Ok(()) };
        let links = Link::of_machine(&stall.machine.state());
        if links != stall.links {
            book.release(&stall.links, &self.key, name);
            book.claim(&links, &self.key, name);
            stall.links = links;
        }
        if !book.known || !believed {
            return Ok(());
        }
        let node = book.node_of(&stall.links, &self.key, &stall.machine.state(), &yard.caller.installation);
        let observation = match node {
            Some(node) => MachineObservation::Node(Box::new(build_node_seen(
                node,
                &stall.machine.state(),
                &self.pool.state().spec,
            ))),
            None => MachineObservation::NodeDeleted,
        };
        if node.zip(stall.shown.as_ref()).is_some_and(|(node, shown)| node.papers.as_ref() != Some(&shown.papers)) {
            stall.shown = None;
        }
        let clock = &yard.scribe.clock;
        let mismatch =
            node.is_none().then(|| find_mismatched_provider_id(book, &stall.machine.state(), clock)).flatten();
        self.unshown.insert(stall.rank(name));
        let is_schedulable = node.is_some_and(|node| node.cordoned_by.is_none());
        self.tell(name, observation, cause).await?;
        if is_schedulable {
            self.tell(name, MachineObservation::NodeUncordoned, None).await?;
        }
        self.tell(name, MachineObservation::ProviderIdMismatch(mismatch), None).await.map(drop)
    }

    pub async fn vms_listed(&mut self, vms: Vec<OwnedVm>, yard: &mut Yard) -> Result<(), Error> {
        self.vms = Sight::Open;
        self.survey.unclaimed.clear();
        self.survey.not_found.clear();
        let listed: BTreeSet<(Name, Name)> =
            vms.iter().map(|vm| (vm.tags.machine.name.clone(), vm.vm.id.clone())).collect();
        for vm in vms {
            self.vm_seen(vm, yard).await?;
        }
        for name in self.names() {
            let id = self.stalls[&name].machine.state().vm_id.clone();
            if !id.is_some_and(|id| listed.contains(&(name.clone(), id))) {
                self.vm_missing(&name, yard);
            }
        }
        self.suspect_all(yard);
        Ok(())
    }

    pub async fn vm_seen(&mut self, mut owned: OwnedVm, yard: &mut Yard) -> Result<(), Error> {
        if owned.tags.installation != yard.caller.installation || owned.tags.pool != self.key {
            return Ok(());
        }
        owned.vm.clip();
        let name = owned.tags.machine.name.clone();
        match self.stalls.get_mut(&name) {
            Some(stall) if stall.machine.state().may_be_mine(&owned.vm) => {
                stall.overtaken = true;
                self.survey.look_ups.remove(&name);
                self.tell_vm(&name, Some(owned), yard).await
            }
            // It was reported as destroyed. Only a fresh read tells a VM that has been defined again from a stale list.
            Some(stall) if stall.machine.state().vm_id.as_ref() == Some(&owned.vm.id) => {
                self.recheck_vm(&name, yard);
                Ok(())
            }
            stall => {
                if stall.is_none() {
                    self.survey.look_ups.remove(&name);
                }
                self.survey.suspects.insert(name.clone());
                self.survey.unclaimed.insert(name, owned);
                Ok(())
            }
        }
    }

    pub async fn vm_destroyed(&mut self, name: &Name, id: &Name, yard: &mut Yard) -> Result<(), Error> {
        if self.survey.unclaimed.get(name).is_some_and(|unclaimed| unclaimed.vm.id == *id) {
            self.survey.unclaimed.remove(name);
        }
        let Some(stall) = self.stalls.get_mut(name) else {
            self.vm_missing(name, yard);
            return Ok(());
        };
        if stall.machine.state().vm_id.as_ref().is_none_or(|mine| mine == id) {
            stall.overtaken = true;
            self.survey.look_ups.remove(name);
            self.tell(name, MachineObservation::VmDestroyed, None).await?;
            self.offer_twin(name, yard).await?;
        }
        Ok(())
    }

    pub fn vm_missing(&mut self, name: &Name, yard: &mut Yard) {
        let Some(stall) = self.stalls.get_mut(name) else {
            self.survey.unclaimed.remove(name);
            self.survey.look_ups.remove(name);
            self.survey.suspects.insert(name.clone());
            return;
        };
        // A create in doubt settles itself. Its VM may be half made, and then only the repeat can finish it.
        if stall.machine.state().launch == Launch::Accepted && stall.machine.state().gone.is_none() {
            self.recheck_vm(name, yard);
        }
    }

    /// Looks up the VM of a machine whose recorded state is in doubt.
    fn recheck_vm(&mut self, name: &Name, yard: &mut Yard) {
        let Some(stall) = self.stalls.get_mut(name) else { return };
        stall.overtaken = true;
        let vm = {
            let machine = stall.machine.state();
            yard.caller.vm_ref(&self.key, name, &machine.site, &machine.vm_id)
        };
        self.look_up(vm, yard);
    }

    pub fn look_up(&mut self, vm: VmRef, yard: &mut Yard) {
        self.survey.tickets += 1;
        let (name, ticket) = (vm.machine.clone(), self.survey.tickets);
        let (_leash, task) = leashed(yard.caller.clone().survey(vm, ticket, self.gate(yard)));
        self.survey.look_ups.insert(name, LookUp { ticket, _leash });
        yard.outbox.start(task);
    }

    pub async fn replied(&mut self, name: &Name, outcome: Outcome, yard: &mut Yard) -> Result<(), Error> {
        match outcome {
            Outcome::Answer { order, call, answer, sighting } => {
                // An answer can outlive the life that it was for.
                let Some(stall) = self.stalls.get(name).filter(|stall| stall.machine.state().born.seq < order) else {
                    return Ok(());
                };
                if let Some(found) = sighting.filter(|_| !stall.overtaken) {
                    self.tell_vm(name, found.map(|found| *found), yard).await?;
                }
                // The fresh read before a fence contradicts the watch, so the VM's state is read again for the record.
                if (call, &answer) == (Call::Fence, &Answer::NotSent) {
                    self.recheck_vm(name, yard);
                }
                self.tell(name, MachineObservation::Answered { call, answer }, Some(order)).await?;
                self.bind(name, yard).await?;
                self.survey
                    .suspects
                    .extend(self.stalls.get(name).filter(|stall| stall.is_in_doubt()).map(|_| name.clone()));
            }
            Outcome::Draining { node, obstacle } => {
                if self.stalls.get(name).and_then(|stall| stall.drain.as_ref()).is_some_and(|(uid, _)| *uid == node) {
                    self.tell(name, MachineObservation::Draining(obstacle), None).await?;
                }
            }
            Outcome::ProtectedMachines(mut machines) => {
                machines.retain(|machine| self.stalls.contains_key(machine));
                self.pool.hear(PoolObservation::ProtectedMachines(machines), None).await?;
            }
            Outcome::Surveyed { ticket, .. }
                if self.survey.look_ups.get(name).is_none_or(|open| open.ticket != ticket) => {}
            Outcome::Surveyed { result: Err(error), .. } => {
                self.survey.error.get_or_insert_with(|| format!("looking up the VM of {name} fails: {error}"));
            }
            Outcome::Surveyed { result: Ok(found), .. } => {
                self.survey.look_ups.remove(name);
                match found {
                    found if self.stalls.contains_key(name) => self.tell_vm(name, found.map(|vm| *vm), yard).await?,
                    Some(found) => self.vm_seen(*found, yard).await?,
                    None => {
                        self.survey.not_found.insert(name.clone());
                        self.survey.suspects.insert(name.clone());
                    }
                }
            }
        }
        Ok(())
    }

    /// Tells a machine what a watch or look-up has shown.
    async fn tell_vm(&mut self, name: &Name, found: Option<OwnedVm>, yard: &mut Yard) -> Result<(), Error> {
        let Some(OwnedVm { mut vm, created, .. }) = found else {
            self.tell(name, MachineObservation::VmNotFound, None).await?;
            return self.offer_twin(name, yard).await;
        };
        vm.clip();
        if self.stalls.get(name).is_some_and(|stall| stall.machine.state().vm_id.as_ref() == Some(&vm.id)) {
            self.tell(name, MachineObservation::VmReturned, None).await?;
        }
        if let Some(created) = created {
            self.tell(name, MachineObservation::VmCreated(created), None).await?;
        }
        if self.tell(name, MachineObservation::Vm(Box::new(vm)), None).await? {
            self.bind(name, yard).await?;
        }
        Ok(())
    }

    /// A machine whose VM is gone takes another with its tags, as after a restore from a backup.
    async fn offer_twin(&mut self, name: &Name, yard: &mut Yard) -> Result<(), Error> {
        let Some(twin) = self.survey.unclaimed.get(name) else { return Ok(()) };
        if self.tell(name, MachineObservation::Vm(Box::new(twin.vm.clone())), None).await? {
            self.survey.unclaimed.remove(name);
            self.bind(name, yard).await?;
        }
        Ok(())
    }
}
