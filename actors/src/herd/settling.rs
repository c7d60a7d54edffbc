//! The second half of a turn: machines report, pools decide, machines decide, and views follow.

use std::collections::BTreeSet;

use herdbook_journal::Error;

use super::calls::{Errand, leashed};
use super::pen::{Pen, Presence};
use super::routing::pools_in;
use super::{Herd, Sight, Yard};
use crate::machine::{MachineDecision, MachineObservation};
use crate::pool::{Blindness, FoundMember, PoolDecision, PoolObservation};
use crate::{Name, Notice, PoolKey, Stream, View};

/// A number of decision passes at one instant that only a loop in the rules can reach.
const MAX_PASSES: usize = 10_000;

impl Herd {
    pub async fn settle(&mut self) -> Result<(), Error> {
        let (mut touched, mut pass_count) = (BTreeSet::new(), 0);
        while !self.yard.stirred.is_empty() {
            pass_count += 1;
            assert!(pass_count < MAX_PASSES, "pools {:?} still decide after {MAX_PASSES} passes", self.yard.stirred);
            let mut pools = std::mem::take(&mut self.yard.stirred);
            for pool in &pools {
                if let Some(pen) = self.pens.get_mut(pool) {
                    pen.take_stock(&mut self.yard).await?;
                }
            }
            self.spread_brakes(&mut pools);
            for pool in &pools {
                let Some(pen) = self.pens.get_mut(pool) else { continue };
                if pen.decide(&mut self.yard).await? {
                    self.yard.stirred.insert(pool.clone());
                }
            }
            touched.append(&mut pools);
        }
        for pool in &touched {
            let Some(pen) = self.pens.get_mut(pool) else { continue };
            if pen.presence == Presence::Absent && pen.stalls.is_empty() {
                self.close(pool).await?;
            } else {
                pen.show(&mut self.yard);
            }
        }
        Ok(())
    }

    /// When the verdict over a cluster changes, all its pools decide (R7).
    fn spread_brakes(&mut self, pools: &mut BTreeSet<PoolKey>) {
        let clusters: BTreeSet<_> = pools.iter().filter_map(|pool| self.pens.get(pool)?.cluster.clone()).collect();
        for cluster in clusters {
            let Some(book) = self.yard.clusters.get_mut(&cluster) else { continue };
            if std::mem::replace(&mut book.braked, book.tally.trips_the_brake()) != book.braked {
                pools.extend(pools_in(&self.pens, &cluster));
            }
        }
    }

    pub async fn close(&mut self, pool: &PoolKey) -> Result<(), Error> {
        let Some(mut pen) = self.pens.remove(pool) else { return Ok(()) };
        pen.leave_cluster(&mut self.yard);
        self.yard.reschedule(pool, None, &mut pen.deadline, None);
        pen.pool.hear(PoolObservation::Closed, None).await.map(drop)
    }
}

impl Pen {
    /// Brings the pool up to date on its machines, and on how much it can see.
    async fn take_stock(&mut self, yard: &mut Yard) -> Result<(), Error> {
        // R7: a pool whose namespace has failed since the start still counts towards its cluster's brake.
        if self.cluster.is_none() && yard.failed_namespaces.contains_key(&self.key.namespace) {
            let recorded_cluster = self.pool.state().cluster().into();
            self.join_cluster(recorded_cluster, yard).await?;
        }
        self.follow_cluster(yard).await?;
        let lists = self.missing_list(yard).or_else(|| self.astray());
        if lists.is_none() && !self.pool.state().released {
            self.investigate(yard).await?;
        }
        for (_, name) in self.stirred.clone() {
            self.report(&name, yard).await?;
        }
        self.watch_sites(yard);
        if self.survey.look_ups.is_empty() {
            self.survey.error = None;
        }
        // Look-ups hold the pool only while it gets its view back, not each time that one VM is missed.
        let surveying = self.pool.state().blind.is_some() && !self.survey.look_ups.is_empty();
        let failing = self.survey.error.clone().map(|cause| Blindness::Provider { cause });
        let blind = lists.or_else(|| surveying.then(|| failing.unwrap_or(Blindness::Starting)));
        self.pool.hear(PoolObservation::Sight(blind), None).await?;
        self.offer_candidates().await?;
        self.report_addresses_in_use(yard).await?;

        let Some(book) = self.cluster.as_ref().and_then(|cluster| yard.clusters.get_mut(cluster)) else {
            return Ok(());
        };
        book.retally(&mut self.tally, self.pool.state().tally());
        if book.sight == Sight::Open {
            self.pool.hear(PoolObservation::Foreign(book.foreign(&self.key)), None).await?;
        }
        Ok(())
    }

    /// R12: the first of the pool's lists that is not in view.
    fn missing_list(&self, yard: &Yard) -> Option<Blindness> {
        let pool = self.pool.state();
        let nodes = match self.book(yard) {
            _ if pool.cluster_gone => &Sight::Open,
            Some(book) => &book.sight,
            None => &Sight::Awaited,
        };
        let candidates_awaited = self.awaits_candidates && pool.spec.adopt.is_some() && pool.deleting.is_none();
        let management = yard.failed_namespaces.get(&self.key.namespace).unwrap_or(&yard.management);
        Some(match (management, &self.presence, nodes, &self.vms) {
            (Sight::Lost(cause), ..) => Blindness::Cluster { cause: cause.clone() },
            (_, Presence::Absent, ..) => Blindness::Absent,
            (_, Presence::Invalid(cause), ..) => Blindness::Invalid { cause: cause.clone() },
            (_, _, Sight::Lost(cause), _) => Blindness::Cluster { cause: cause.clone() },
            (Sight::Open, Presence::Present, Sight::Open, Sight::Lost(cause)) => {
                Blindness::Provider { cause: cause.clone() }
            }
            (Sight::Open, Presence::Present, Sight::Open, Sight::Open) if !candidates_awaited => return None,
            _ => Blindness::Starting,
        })
    }

    fn watch_sites(&mut self, yard: &Yard) {
        let pool = self.pool.state();
        if self.presence != Presence::Present || pool.released {
            return;
        }
        let others = || self.sites.keys().filter(|site| **site != pool.blueprint.site);
        if !self.watched.iter().eq([&pool.blueprint.site].into_iter().chain(others())) {
            self.watched = [&pool.blueprint.site].into_iter().chain(others()).cloned().collect();
            yard.caller.provider.watch(&self.key, self.watched.clone());
        }
    }

    /// Tells the pool how a machine stands. Says whether that was news.
    async fn report(&mut self, name: &Name, yard: &mut Yard) -> Result<bool, Error> {
        let Some(stall) = self.stalls.get_mut(name) else { return Ok(false) };
        let record = stall.machine.state().last_record;
        if std::mem::replace(&mut stall.reported, record) == record {
            return Ok(false);
        }
        let (observation, ended, site) = {
            let machine = stall.machine.state();
            let standing = machine.standing();
            let observation = if self.pool.state().members.contains_key(name) {
                PoolObservation::Standing { machine: name.clone(), standing: Box::new(standing) }
            } else {
                let leaving = machine.removal.as_ref().map(|removal| removal.reason);
                PoolObservation::Found(Box::new(FoundMember { identity: machine.identity.clone(), leaving, standing }))
            };
            (observation, machine.end.is_some(), Some(machine.site.clone()))
        };
        if stall.site != site {
            let old = std::mem::replace(&mut stall.site, site.clone());
            self.move_site(old, site);
        }
        let was_news = self.pool.hear(observation, Some(record)).await?;
        if ended {
            self.remove_stall(name, yard);
            if self.survey.unclaimed.contains_key(name) {
                self.survey.suspects.insert(name.clone());
            }
        }
        Ok(was_news)
    }

    /// Lets the pool decide, and then its machines. Says whether the pool must decide again.
    async fn decide(&mut self, yard: &mut Yard) -> Result<bool, Error> {
        // Until every pool and Node is known, the tally is of a part of the cluster only.
        let book = self.book(yard).filter(|book| book.known && yard.management == Sight::Open);
        if let Some(verdict) = book.map(|book| book.braked.then_some(book.tally)) {
            self.pool.hear(PoolObservation::ClusterBrake(verdict), None).await?;
        }
        let mut again = false;
        for (record, decision) in self.pool.decide().await? {
            again |= self.carry_out(record, &decision, yard).await?;
        }
        let (terms, deadline) = (self.pool.state().terms(), self.pool.state().deadline(yard.now()));
        yard.reschedule(&self.key, None, &mut self.deadline, deadline);
        self.start_protected_pod_check(yard);
        if self.terms.replace(terms) != Some(terms) {
            self.stirred.extend(self.working.iter().cloned());
        }

        let ranks = std::mem::take(&mut self.stirred);
        for rank @ (_, name) in &ranks {
            let machine = self.stalls.get(name).map(|stall| stall.machine.state());
            let own_terms = machine.filter(|machine| machine.has_work()).map(|machine| machine.select_terms(terms));
            if let Some(own_terms) = own_terms {
                self.tell(name, MachineObservation::Terms(own_terms), None).await?;
                self.working.insert(rank.clone());
                self.work(name, yard).await?;
            } else {
                self.working.remove(rank);
            }
            self.keep_up(name, yard);
            again |= self.report(name, yard).await?;
        }
        self.stirred.clear();
        self.unshown.extend(ranks);
        Ok(again)
    }

    /// Says whether the decision changed the pool's machines.
    async fn carry_out(&mut self, record: u64, decision: &PoolDecision, yard: &mut Yard) -> Result<bool, Error> {
        let notice = self.pool.state().notice(decision, &|time| yard.scribe.clock.show(time));
        if let Some(notice) = notice {
            tracing::info!(record, pool = %self.key, reason = notice.reason, "{}", crate::printable(&notice.text));
            self.add_notice(notice);
        }
        match decision {
            PoolDecision::Create(create) => self.pass_orders(&create.grant.identity.name, yard).await?,
            PoolDecision::Remove(remove) => self.pass_orders(&remove.machine, yard).await?,
            PoolDecision::Restart { machine, .. }
            | PoolDecision::CancelRemoval { machine, .. }
            | PoolDecision::StartDrain { machine } => self.pass_orders(machine, yard).await?,
            PoolDecision::Release => {
                for name in &self.names() {
                    self.tell(name, MachineObservation::Released, Some(record)).await?;
                    self.remove_stall(name, yard);
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn add_notice(&mut self, notice: Notice) {
        match self.notices.iter_mut().find(|like| (like.action, like.reason) == (notice.action, notice.reason)) {
            Some(like) => like.count += 1,
            None => self.notices.push(notice),
        }
    }

    /// Lets a machine decide, and starts its calls.
    async fn work(&mut self, name: &Name, yard: &mut Yard) -> Result<(), Error> {
        let Some(stall) = self.stalls.get(name) else { return Ok(()) };
        for (order, decision) in stall.machine.decide().await? {
            let (gate, cluster) = (self.gate(yard), self.cluster.clone().unwrap_or_default());
            let (Some(call), Some(stall)) = (decision.call(), self.stalls.get_mut(name)) else { continue };
            stall.overtaken &= decision != MachineDecision::LookUp;
            let (node, machine) = (stall.machine.state().node_ref(&cluster), stall.machine.peephole());
            let errand = Errand { pool: self.key.clone(), gate, machine, order, decision, node };
            yard.outbox.start(yard.caller.clone().run_errand(errand, call));
        }
        Ok(())
    }

    /// Keeps a machine's deadline set, and its drain running for just as long as its state calls for one.
    fn keep_up(&mut self, name: &Name, yard: &mut Yard) {
        let Some(stall) = self.stalls.get_mut(name) else { return };
        let (deadline, node, context) = {
            let machine = stall.machine.state();
            let cluster = self.cluster.as_ref().filter(|_| machine.is_draining(yard.now()));
            (
                machine.deadline(yard.now()),
                cluster.and_then(|cluster| machine.node_ref(cluster)),
                machine.build_drain_context(),
            )
        };
        yard.reschedule(&self.key, Some(name), &mut stall.deadline, deadline);
        let waits = context.waits_for_protected_pods;
        let is_outdated = std::mem::replace(&mut stall.waits_for_protected_pods, waits) != waits;
        stall.drain.take_if(|(uid, _)| is_outdated || node.as_ref().is_none_or(|node| node.uid != *uid));
        if let Some(node) = node.filter(|_| stall.drain.is_none()) {
            let uid = node.uid.clone();
            let (leash, task) =
                leashed(yard.caller.clone().drain(self.key.clone(), name.clone(), node, context, self.gate(yard)));
            self.stalls.entry(name.clone()).and_modify(|stall| stall.drain = Some((uid, leash)));
            yard.outbox.start(task);
        }
    }

    fn show(&mut self, yard: &mut Yard) {
        let pool = self.pool.state();
        // A restart would otherwise rewrite every status twice.
        if matches!(pool.blind, Some(Blindness::Starting | Blindness::Absent)) && !pool.released {
            return;
        }
        let view = pool.view(self.generation, yard.now(), &|time| yard.scribe.clock.show(time));
        if self.shown.as_ref() != Some(&view) {
            yard.outbox.show(&self.key, View::Pool(view.clone()));
            self.shown = Some(view);
        }
        for notice in self.notices.drain(..) {
            yard.outbox.show(&self.key, View::Notice(notice));
        }
        let Some(cluster) = &self.cluster else { return };
        let inputs = pool.get_signal_inputs();
        if self.signal_inputs.replace(inputs) != Some(inputs) {
            self.unshown.extend(self.stalls.iter().map(|(name, stall)| stall.rank(name)));
        }
        for (_, name) in std::mem::take(&mut self.unshown) {
            let Some(stall) = self.stalls.get_mut(&name) else { continue };
            let mut view = Box::new(stall.machine.state().view(&yard.caller.installation, &self.key, cluster));
            view.signals = pool.members.get(&name).and_then(|member| pool.get_node_signals(member));
            let node = view.node.as_ref().and_then(|node| yard.clusters.get(cluster)?.get(&node.name));
            view.provider_id = node.and_then(|node| node.provider_id.clone()).or(view.provider_id);
            if stall.shown.as_ref() != Some(&view) {
                yard.outbox.show(&self.key, View::Machine(view.clone()));
                stall.shown = Some(view);
            }
        }
    }
}
