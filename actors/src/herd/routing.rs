//! Takes each piece of news, and each reply, to the pool that it concerns.

use std::collections::{BTreeMap, BTreeSet};

use herdbook_journal::Error;

use super::calls::Reply;
use super::nodes::Link;
use super::pen::{Pen, Presence};
use super::{Herd, Sight, Yard};
use crate::{Card, ClusterId, News, Node, PoolKey, WaitReason, clip};

impl Herd {
    pub async fn route(&mut self, news: News) -> Result<(), Error> {
        match news {
            News::Pools { present, cards } => self.pools_listed(present, cards).await?,
            News::PoolsLost { cause } => {
                self.yard.management = lost(cause);
                self.yard.stirred.extend(self.pens.keys().cloned());
            }
            News::FailedNamespaces(causes) => {
                self.yard.failed_namespaces = causes.into_iter().map(|(name, cause)| (name, lost(cause))).collect();
                self.yard.stirred.extend(self.pens.keys().cloned());
            }
            News::Pool { pool, seen } => {
                let replaced = |pen: &Pen| pen.pool.state().released && pen.pool.state().uid != seen.edit.uid;
                if self.pens.get(&pool).is_some_and(replaced) {
                    self.close(&pool).await?;
                }
                if let Some((pen, yard)) = self.open(&pool).await? {
                    pen.pool_seen(*seen, yard).await?;
                }
            }
            News::PoolInvalid { pool, mut cause } => {
                clip(&mut cause);
                if let Some((pen, _)) = self.open(&pool).await? {
                    pen.presence = Presence::Invalid(cause);
                }
            }
            News::PoolGone { pool } => {
                if let Some((pen, _)) = self.stir(&pool) {
                    pen.presence = Presence::Absent;
                }
            }
            News::Card(card) => self.card_seen(*card).await?,
            News::CardGone { pool, machine } => {
                if let Some(cards) = self.yard.cards.get_mut(&pool) {
                    cards.remove(&machine);
                    if cards.is_empty() {
                        self.yard.cards.remove(&pool);
                    }
                }
                if let Some((pen, _)) = self.stir(&pool) {
                    pen.show_again(&machine);
                }
            }

            News::Nodes { cluster, nodes } => self.nodes_listed(&cluster, nodes).await?,
            News::NodesLost { cluster, cause } => {
                self.yard.clusters.entry(cluster.clone()).or_default().sight = lost(cause);
                self.yard.stirred.extend(pools_in(&self.pens, &cluster));
            }
            News::Node { cluster, node } => {
                let book = self.yard.clusters.entry(cluster.clone()).or_default();
                if book.get(&node.name) != Some(&node) {
                    let old = book.insert((*node).clone(), &self.yard.caller.installation);
                    self.node_changed(&cluster, old.iter().chain([&*node])).await?;
                }
            }
            News::NodeGone { cluster, name, uid } => {
                let book = self.yard.clusters.entry(cluster.clone()).or_default();
                if book.get(&name).is_some_and(|node| node.uid == uid) {
                    let old = book.remove(&name, &self.yard.caller.installation);
                    // A pool whose address range is full may now have room.
                    if old.as_ref().is_some_and(|node| !node.addresses.is_empty()) {
                        let is_full = |pen: &&Pen| pen.pool.state().waits.contains_key(&WaitReason::Addresses);
                        self.yard.stirred.extend(self.pens.values().filter(is_full).map(|pen| pen.key.clone()));
                    }
                    self.node_changed(&cluster, old.iter()).await?;
                }
            }
            News::Candidates { pool, candidates } => {
                if let Some((pen, _)) = self.stir(&pool) {
                    pen.candidates_seen(candidates);
                }
            }

            News::Vms { pool, vms } => {
                if let Some((pen, yard)) = self.stir(&pool) {
                    pen.vms_listed(vms, yard).await?;
                }
            }
            News::VmsLost { pool, cause } => {
                if let Some((pen, _)) = self.stir(&pool) {
                    pen.vms = lost(cause);
                    pen.survey.look_ups.clear();
                }
            }
            News::Vm(vm) => {
                if let Some((pen, yard)) = self.stir(&vm.tags.pool) {
                    pen.vm_seen(*vm, yard).await?;
                }
            }
            News::VmDestroyed { pool, machine, id } => {
                if let Some((pen, yard)) = self.stir(&pool) {
                    pen.vm_destroyed(&machine, &id, yard).await?;
                }
            }
            News::VmMissing { pool, machine } => {
                if let Some((pen, yard)) = self.stir(&pool) {
                    pen.vm_missing(&machine, yard);
                }
            }
            News::Note(event) => drop(self.yard.scribe.note(event)?),
            News::Tick => {}
        }
        Ok(())
    }

    pub async fn route_reply(&mut self, reply: Reply) -> Result<(), Error> {
        match self.stir(&reply.pool) {
            Some((pen, yard)) => pen.replied(&reply.machine, reply.outcome, yard).await,
            None => Ok(()),
        }
    }

    /// The pool, which will now decide in this turn.
    fn stir(&mut self, pool: &PoolKey) -> Option<(&mut Pen, &mut Yard)> {
        let pen = self.pens.get_mut(pool)?;
        self.yard.stirred.insert(pool.clone());
        Some((pen, &mut self.yard))
    }

    async fn open(&mut self, pool: &PoolKey) -> Result<Option<(&mut Pen, &mut Yard)>, Error> {
        if !self.pens.contains_key(pool) {
            self.pens.insert(pool.clone(), Pen::open(pool, &mut self.yard).await?);
        }
        Ok(self.stir(pool))
    }

    async fn pools_listed(&mut self, present: Vec<PoolKey>, cards: Vec<Card>) -> Result<(), Error> {
        self.yard.management = Sight::Open;
        self.yard.cards.clear();
        for card in cards {
            self.card_seen(card).await?;
        }
        let present: BTreeSet<PoolKey> = present.into_iter().collect();
        for (key, pen) in &mut self.pens {
            self.yard.stirred.insert(key.clone());
            if !present.contains(key) {
                pen.presence = Presence::Absent;
            }
            for name in pen.names().iter().filter(|name| self.yard.card(key, name).is_none()) {
                pen.show_again(name);
            }
        }
        Ok(())
    }

    async fn card_seen(&mut self, card: Card) -> Result<(), Error> {
        let tags = &card.papers.tags;
        if tags.installation != self.yard.caller.installation {
            return Ok(());
        }
        let (pool, machine) = (tags.pool.clone(), tags.machine.name.clone());
        self.yard.cards.entry(pool.clone()).or_default().insert(machine.clone(), card);
        match self.stir(&pool) {
            Some((pen, yard)) => pen.card_seen(&machine, yard).await,
            None => Ok(()),
        }
    }

    async fn nodes_listed(&mut self, cluster: &ClusterId, nodes: Vec<Node>) -> Result<(), Error> {
        self.yard.clusters.entry(cluster.clone()).or_default().replace_all(nodes, &self.yard.caller.installation);
        for pool in pools_in(&self.pens, cluster) {
            if let Some((pen, yard)) = self.stir(&pool) {
                pen.awaits_candidates = true;
                pen.bind_all(yard).await?;
                pen.suspect_all(yard);
            }
        }
        Ok(())
    }

    /// `versions` are the Node before and after, where there is one.
    async fn node_changed(&mut self, cluster: &ClusterId, versions: impl Iterator<Item = &Node>) -> Result<(), Error> {
        let mut last_link = None;
        for node in versions {
            let link = Some(Link::of_node(node));
            let claimant = self.yard.clusters.get(cluster).and_then(|book| book.claimant(node)).cloned();
            match claimant {
                Some(_) if link == last_link => {}
                Some((pool, machine)) => {
                    if let Some((pen, yard)) = self.stir(&pool) {
                        pen.bind(&machine, yard).await?;
                    }
                }
                None => {
                    self.suspect(cluster, node);
                    let named_machine =
                        self.yard.clusters.get(cluster).and_then(|book| book.find_machine_by_node_name(node)).cloned();
                    if let Some((pool, machine)) = named_machine
                        && let Some((pen, yard)) = self.stir(&pool)
                    {
                        pen.bind(&machine, yard).await?;
                    }
                }
            }
            last_link = link;
        }
        Ok(())
    }

    /// Brings a Node that no machine claims to the notice of each pool that its papers or its name point to.
    fn suspect(&mut self, cluster: &ClusterId, node: &Node) {
        // Each suspect costs a search of the journal, which a Node that is gone is not worth.
        let exists = self.yard.clusters.get(cluster).is_some_and(|book| book.get(&node.name).is_some());
        let prefix = node.name.rsplit_once('-').map(|(prefix, _)| prefix);
        let tags = node.papers.as_ref().map(|papers| &papers.tags);
        for pen in self.pens.values_mut().filter(|pen| pen.cluster.as_ref() == Some(cluster)) {
            let papered = tags.filter(|tags| tags.pool == pen.key).map(|tags| &tags.machine.name);
            for machine in papered.into_iter().chain((prefix == Some(&pen.key.name)).then_some(&node.name)) {
                pen.survey.suspects.extend(exists.then(|| machine.clone()));
                self.yard.stirred.insert(pen.key.clone());
            }
        }
    }
}

fn lost(mut cause: String) -> Sight {
    clip(&mut cause);
    Sight::Lost(cause)
}

pub fn pools_in(pens: &BTreeMap<PoolKey, Pen>, cluster: &ClusterId) -> Vec<PoolKey> {
    pens.values().filter(|pen| pen.cluster.as_ref() == Some(cluster)).map(|pen| pen.key.clone()).collect()
}
