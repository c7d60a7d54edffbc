//! R13: VMs, Nodes and HerdMachines that name this pool, and belong to none of its machines.

use herdbook_journal::Error;

use super::Yard;
use super::nodes::{Link, NodeBook};
use super::pen::{Pen, Stall};
use crate::machine::{Absence, Found, Machine, MachineObservation};
use crate::{Name, Node, OwnedVm, Papers, Status, StreamId, View};

/// What to do about a suspect.
enum Finding {
    Nothing,
    /// Only the HerdMachine of a machine that is gone.
    StaleCard,
    LookUp(Box<Papers>),
    Machine(Box<Found>),
}

impl Pen {
    /// After a fresh list, everything that bears the pool's name is looked at again.
    pub fn suspect_all(&mut self, yard: &Yard) {
        let cards = yard.cards.get(&self.key).into_iter().flat_map(|cards| cards.keys());
        let nodes = self.book(yard).into_iter().flat_map(|book| book.names_pointing_to(&self.key));
        let unsettled = |name: &&Name| self.stalls.get(*name).is_none_or(Stall::is_in_doubt);
        self.survey.suspects.extend(cards.chain(nodes).filter(unsettled).cloned());
    }

    pub fn book<'a>(&self, yard: &'a Yard) -> Option<&'a NodeBook> {
        yard.clusters.get(self.cluster.as_ref()?)
    }

    /// Call it only with every list in view.
    pub async fn investigate(&mut self, yard: &mut Yard) -> Result<(), Error> {
        while let Some(name) = self.survey.suspects.pop_first() {
            if self.survey.look_ups.contains_key(&name) {
                continue;
            }
            if self.stalls.contains_key(&name) {
                self.follow_node_to_vm(&name, yard);
                continue;
            }
            match self.examine(&name, yard) {
                Finding::Nothing => {}
                Finding::StaleCard => yard.outbox.show(&self.key, View::MachineGone { machine: name }),
                Finding::LookUp(papers) => {
                    self.look_up(yard.caller.vm_ref(&self.key, &name, &papers.site, &papers.vm_id), yard);
                }
                Finding::Machine(found) => {
                    self.add_stall(&name, Machine::default(), yard);
                    self.tell(&name, MachineObservation::Found(found), None).await?;
                    self.bind(&name, yard).await?;
                    self.card_seen(&name, yard).await?;
                    self.tell_pool_mark(&name).await?;
                }
            }
        }
        Ok(())
    }

    /// A Ready Node of its name shows that a create in doubt has probably worked, whatever the provider's list says.
    fn follow_node_to_vm(&mut self, name: &Name, yard: &mut Yard) {
        let node_is_ready =
            self.book(yard).and_then(|book| book.get(name)).is_some_and(|node| node.ready == Status::True);
        if let Some(stall) = self.stalls.get(name).filter(|stall| node_is_ready && stall.is_in_doubt()) {
            let vm = yard.caller.vm_ref(&self.key, name, &stall.machine.state().site, &None);
            self.look_up(vm, yard);
        }
    }

    fn examine(&mut self, name: &Name, yard: &Yard) -> Finding {
        let (vm, not_found) = (self.survey.unclaimed.remove(name), self.survey.not_found.remove(name));
        let book = self.book(yard);
        let node = book.and_then(|book| book.papered_for(&self.key, name));
        let card = yard.card(&self.key, name);
        if vm.is_none() && node.is_none() && card.is_none() && book.and_then(|book| book.get(name)).is_none() {
            return Finding::Nothing;
        }
        let past = self.past(name, yard);
        let installation = &yard.caller.installation;
        let past_node =
            past.as_ref().and_then(|past| book?.node_of(&Link::of_machine(past), &self.key, past, installation));
        // A Node that joined after its pool had let go of it has no papers, but the journal still knows whose it is.
        let remembered = past.as_ref().filter(|_| past_node.is_some()).map(|past| past.papers(installation, &self.key));
        let written = node.and_then(|node| node.papers.as_ref()).into_iter().chain(card.map(|card| &card.papers));
        let papers: Vec<&Papers> = written.chain(&remembered).collect();
        let node = node.or(past_node);

        // A VM with another id is not the one whose removal was decided, whatever its tags say.
        let same_vm = |id: &Option<Name>| vm.as_ref().zip(id.as_ref()).is_none_or(|(vm, id)| vm.vm.id == *id);
        if let Some(past) = past.as_ref().filter(|past| past.removal.is_some() && same_vm(&past.vm_id)) {
            let vm = vm.filter(|_| past.gone != Some(Absence::Destroyed));
            return returned(past, vm, past_node).unwrap_or(if card.is_some() {
                Finding::StaleCard
            } else {
                Finding::Nothing
            });
        }
        let papers: Vec<&Papers> = papers.into_iter().filter(|papers| same_vm(&papers.vm_id)).collect();
        let (identity, site, vm_id) = match (&vm, papers.first()) {
            (Some(owned), _) => (owned.tags.machine.clone(), owned.vm.site.clone(), None),
            (None, None) => return Finding::Nothing,
            (None, Some(_)) if node.is_none() && past.is_some_and(|past| past.end.is_some()) => {
                return Finding::StaleCard;
            }
            (None, Some(papers)) if !not_found => return Finding::LookUp(Box::new((*papers).clone())),
            (None, Some(papers)) => (papers.tags.machine.clone(), papers.site.clone(), papers.vm_id.clone()),
        };
        Finding::Machine(Box::new(Found {
            identity,
            site,
            vm_id,
            provider_id: vm.as_ref().map(|owned| owned.vm.provider_id.clone()).or_else(|| node?.provider_id.clone()),
            created: vm.as_ref().and_then(|owned| owned.created),
            vm: vm.map(|owned| owned.vm),
            joined: papers.iter().any(|papers| papers.joined),
            leaving: papers.iter().find_map(|papers| papers.leaving),
            returned: false,
            adopted: papers.iter().any(|papers| papers.adopted),
        }))
    }

    /// The machine's last life, from the journal: machines that are gone are not kept in memory.
    fn past(&self, name: &Name, yard: &Yard) -> Option<Machine> {
        let stream = StreamId::Machine(self.key.clone(), name.clone()).to_string();
        match yard.scribe.journal.writer_view().by_key(&stream) {
            Ok(records) => Machine::fold(&records),
            // To adopt destroys least.
            Err(error) => {
                tracing::warn!(stream, %error, "cannot read a machine's past, so it counts as unknown");
                None
            }
        }
    }
}

/// A machine whose removal was decided, and whose VM or Node has turned up since.
fn returned(past: &Machine, vm: Option<OwnedVm>, node: Option<&Node>) -> Option<Finding> {
    let removal = past.removal.as_ref()?;
    let late_node = node.is_some_and(|node| removal.node_deleted.as_ref() != Some(&node.uid));
    (vm.is_some() || late_node).then(|| {
        Finding::Machine(Box::new(Found {
            identity: past.identity.clone(),
            site: past.site.clone(),
            vm_id: past.vm_id.clone(),
            provider_id: past.provider_id.clone(),
            created: vm.as_ref().and_then(|owned| owned.created),
            vm: vm.map(|owned| owned.vm),
            joined: past.joined,
            leaving: Some(removal.reason),
            returned: true,
            adopted: past.is_adopted(),
        }))
    })
}
