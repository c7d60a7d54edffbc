//! A pool's actor and its machines' actors, with what the running process knows of them beyond the journal.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use herdbook_journal::{Error, Seq};

use super::actor::Handle;
use super::calls::Leash;
use super::gate::Gate;
use super::nodes::Link;
use super::{Sight, Yard};
use crate::machine::{Answer, Launch, Machine, MachineObservation, Terms};
use crate::pool::{Pool, PoolObservation, Tally};
use crate::view::SignalInputs;
use crate::{Annotation, ClusterId, Flock, MachineView, Name, Notice, OwnedVm, PoolKey, PoolView, StreamId, Time};

/// Sorts machines in the order of their grants. The provider is called in that order, and they lie in memory in it.
pub type Rank = (u64, Name);

pub struct Pen {
    pub key: PoolKey,
    pub pool: Handle<Pool>,
    /// In no order, as each turn looks up many. [`Pen::names`] sorts them.
    pub stalls: HashMap<Name, Stall>,
    pub gate: Option<Rc<Gate>>,
    pub deadline: Option<Time>,

    pub presence: Presence,
    /// Unset until the HerdPool has been seen.
    pub cluster: Option<ClusterId>,
    pub generation: i64,
    pub marks: BTreeMap<Name, Annotation>,
    /// The Nodes that match `spec.adopt`, those that another owner holds first.
    pub candidates: Vec<crate::Candidate>,
    pub awaits_candidates: bool,
    /// What it has added to its cluster's tally.
    pub tally: Tally,

    pub vms: Sight,
    /// How many machines are at each site, and the sites that the provider was last asked to watch.
    pub sites: BTreeMap<Name, usize>,
    pub watched: Vec<Name>,
    pub survey: Survey,

    /// Machines that have heard something since they last decided.
    pub stirred: BTreeSet<Rank>,
    /// Machines with calls to make, and the terms that they have all been told.
    pub working: BTreeSet<Rank>,
    pub terms: Option<Terms>,

    /// The last drop of the count for which protected pods were looked for.
    pub checked_drop: Option<Time>,
    /// The version of the cluster's address index and the spec record from which addresses in use were last listed.
    pub checked_addresses: Option<(u64, Seq)>,

    /// The pool's inputs to the signals of its Nodes, as last published.
    pub signal_inputs: Option<SignalInputs>,
    pub unshown: BTreeSet<Rank>,
    pub shown: Option<PoolView>,
    pub notices: Vec<Notice>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Presence {
    Awaited,
    Present,
    Invalid(String),
    Absent,
}

/// The search for what the journal and the provider's list do not account for (R12, R13).
#[derive(Default)]
pub struct Survey {
    /// Names that a VM, Node or HerdMachine bears, and no machine.
    pub suspects: BTreeSet<Name>,
    pub unclaimed: BTreeMap<Name, OwnedVm>,
    /// Suspects whose VM a look-up did not find.
    pub not_found: BTreeSet<Name>,
    pub look_ups: BTreeMap<Name, LookUp>,
    pub tickets: u64,
    /// Why the last look-up failed, while any is open.
    pub error: Option<String>,
}

pub struct LookUp {
    pub ticket: u64,
    pub _leash: Leash,
}

pub struct Stall {
    pub machine: Handle<Machine>,
    pub deadline: Option<Time>,
    /// Its last record when the pool was last told how it stands.
    pub reported: Seq,
    /// The links and the site that are on the books for it.
    pub links: Vec<Link>,
    pub site: Option<Name>,
    /// The provider's watch has spoken since its own look-up began, whose answer may so be stale.
    pub overtaken: bool,
    /// The UID of the Node being drained.
    pub drain: Option<(Name, Leash)>,
    /// The setting with which that drain was started.
    pub waits_for_protected_pods: bool,
    pub shown: Option<Box<MachineView>>,
}

impl Stall {
    pub fn rank(&self, name: &Name) -> Rank {
        (self.machine.state().identity.serial, name.clone())
    }

    pub fn is_in_doubt(&self) -> bool {
        self.machine.state().launch == Launch::InDoubt
    }
}

impl Pen {
    fn new(pool: Pool, yard: &Yard) -> Pen {
        let key = pool.key.clone();
        Pen {
            pool: Handle::start(&StreamId::Pool(key.clone()), pool, &yard.scribe),
            key,
            stalls: HashMap::new(),
            gate: None,
            deadline: None,
            presence: Presence::Awaited,
            cluster: None,
            generation: 0,
            marks: BTreeMap::new(),
            candidates: Vec::new(),
            awaits_candidates: true,
            tally: Tally::default(),
            vms: Sight::Awaited,
            sites: BTreeMap::new(),
            watched: Vec::new(),
            survey: Survey::default(),
            stirred: BTreeSet::new(),
            working: BTreeSet::new(),
            terms: None,
            checked_drop: None,
            checked_addresses: None,
            signal_inputs: None,
            unshown: BTreeSet::new(),
            shown: None,
            notices: Vec::new(),
        }
    }

    pub async fn open(key: &PoolKey, yard: &mut Yard) -> Result<Pen, Error> {
        let pen = Pen::new(Pool::new(key.clone()), yard);
        pen.pool.hear(PoolObservation::Opened { seed: (yard.random)() }, None).await?;
        Ok(pen)
    }

    /// Takes up where the journal ends, which can be between any two records.
    pub async fn recover(flock: Flock, last_active: Time, gap: bool, yard: &mut Yard) -> Result<Pen, Error> {
        let members: Vec<Name> = flock.pool.members.keys().cloned().collect();
        let mut pen = Pen::new(flock.pool, yard);
        pen.pool.hear(PoolObservation::Resumed { last_active }, None).await?;
        for (name, machine) in flock.machines {
            let unanswered = [machine.vm_lane.busy, machine.node_lane.busy];
            pen.add_stall(&name, machine, yard);
            pen.stir(&name);
            for call in unanswered.into_iter().flatten() {
                pen.tell(&name, MachineObservation::Answered { call, answer: Answer::Interrupted }, None).await?;
            }
        }
        for name in &members {
            pen.pass_orders(name, yard).await?;
        }
        if gap {
            pen.pool.hear(PoolObservation::Gap { seed: (yard.random)() }, None).await?;
            for name in &members {
                pen.tell(name, MachineObservation::Gap, None).await?;
            }
        }
        Ok(pen)
    }

    pub fn add_stall(&mut self, name: &Name, machine: Machine, yard: &Yard) {
        let machine = Handle::start(&StreamId::Machine(self.key.clone(), name.clone()), machine, &yard.scribe);
        let stall = Stall {
            machine,
            deadline: None,
            reported: 0,
            links: Vec::new(),
            site: None,
            overtaken: false,
            drain: None,
            waits_for_protected_pods: false,
            shown: None,
        };
        self.stalls.insert(name.clone(), stall);
    }

    pub fn stir(&mut self, name: &Name) {
        self.stirred.extend(self.stalls.get(name).map(|stall| stall.rank(name)));
    }

    /// Stops a machine's actor, and takes it off the books.
    pub fn remove_stall(&mut self, name: &Name, yard: &mut Yard) {
        let Some(mut stall) = self.stalls.remove(name) else { return };
        yard.reschedule(&self.key, Some(name), &mut stall.deadline, None);
        if let Some(book) = self.cluster.as_ref().and_then(|cluster| yard.clusters.get_mut(cluster)) {
            book.release(&stall.links, &self.key, name);
        }
        self.working.remove(&stall.rank(name));
        self.move_site(stall.site, None);
        self.survey.look_ups.remove(name);
        yard.outbox.show(&self.key, crate::View::MachineGone { machine: name.clone() });
    }

    pub fn move_site(&mut self, from: Option<Name>, to: Option<Name>) {
        if let Some(site) = to {
            *self.sites.entry(site).or_default() += 1;
        }
        if let Some(count) = from.and_then(|site| self.sites.get_mut(&site)) {
            *count -= 1;
        }
        self.sites.retain(|_, count| *count > 0);
    }

    /// Has a machine hear something. Says whether it was news.
    pub async fn tell(
        &mut self,
        name: &Name,
        observation: MachineObservation,
        cause: Option<Seq>,
    ) -> Result<bool, Error> {
        let Some(stall) = self.stalls.get(name) else { return Ok(false) };
        let was_news = stall.machine.hear(observation, cause).await?;
        if was_news {
            self.stirred.insert(stall.rank(name));
        }
        Ok(was_news)
    }

    /// Tells a machine whatever the pool has decided for it and it has not heard.
    pub async fn pass_orders(&mut self, name: &Name, yard: &mut Yard) -> Result<(), Error> {
        let Some(member) = self.pool.state().members.get(name).cloned() else { return Ok(()) };
        // A machine hears of its removal only once its drain may start.
        let (cancellation, removal) =
            (member.get_cancellation(), member.leaving.filter(|_| !member.is_drain_deferred()));
        if let Some(grant) = member.grant.filter(|_| !self.stalls.contains_key(name)) {
            self.add_stall(name, Machine::default(), yard);
            self.tell(name, MachineObservation::Granted(grant), Some(member.born.seq)).await?;
        }
        if let Some(restart) = member.restart {
            let order = restart.order.seq;
            self.tell(name, MachineObservation::RestartOrdered { how: restart.how, order }, Some(order)).await?;
        }
        if let Some((reason, cause, order)) = cancellation {
            self.tell(name, MachineObservation::RemovalCancelled { reason, cause, order }, Some(order)).await?;
        }
        if let Some((reason, order)) = removal {
            self.tell(name, MachineObservation::RemovalOrdered { reason, order }, Some(order)).await?;
        }
        Ok(())
    }

    /// Made at the first call, when the provider knows the pool.
    pub fn gate(&mut self, yard: &mut Yard) -> Rc<Gate> {
        let open = || {
            let (provider, cluster) = (&yard.caller.provider, self.cluster.clone().unwrap_or_default());
            let (server, concurrency) = (provider.server(&self.key), provider.concurrency(&self.key));
            yard.servers.gate(server, concurrency, cluster, self.pool.state().hold_until)
        };
        self.gate.get_or_insert_with(open).clone()
    }

    pub fn names(&self) -> Vec<Name> {
        let mut names: Vec<Name> = self.stalls.keys().cloned().collect();
        names.sort_unstable();
        names
    }
}
