//! A HerdPool, its HerdMachines, and its counts.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;

use herdbook_actors::{
    Blueprint, Edit, HOME, Layout, Name, Network, News, Papers, PoolKey, PoolSeen, PoolSpec, PoolView, View,
};

use super::post::Watch;
use super::{NAMESPACE, PoolId, SITE, Trail, VmId, World};
use crate::sim::{Census, Period, Seconds, TrueCondition};

/// The field manager of a step that names none.
pub(super) const DEFAULT_MANAGER: &str = "kubectl";
const FIRST_TEMPLATE: &str = "v1";
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);

pub struct Pool {
    pub key: PoolKey,
    pub state: Trail<PoolState>,
    /// VM number 1 comes first.
    pub vms: Vec<VmId>,
    pub history: Vec<Census>,
    pub conditions: Vec<TrueCondition>,
    pub create_calls: usize,
    /// Its HerdMachines.
    pub cards: HashMap<Name, Papers>,
    /// The sites that herdbook watches.
    pub(super) sites: Option<Vec<Name>>,
    /// Views that wait for the cluster to be back: of a machine, or of the pool.
    pub(super) unwritten: BTreeMap<Option<Name>, View>,
    /// The conditions that are true, as places in `conditions`.
    true_conditions: BTreeMap<&'static str, usize>,
}

#[derive(Clone, PartialEq)]
pub struct PoolState {
    pub spec: PoolSpec,
    pub template: Name,
    /// What the tags of a new VM say of its template.
    pub template_hash: Name,
    pub deleting: bool,
    pub gone: bool,
    /// How many Nodes name it under another installation.
    pub foreign: u32,
    /// Rises each time that a pool of this name is made.
    pub incarnation: u32,
    pub(super) generation: i64,
    pub(super) manager: String,
    pub(super) replicas_manager: String,
}

impl Pool {
    pub(super) fn new(name: &str, spec: &PoolSpec) -> Pool {
        let state = PoolState {
            spec: spec.clone(),
            template: FIRST_TEMPLATE.into(),
            template_hash: blueprint(FIRST_TEMPLATE, 0, None).template(spec, None),
            deleting: false,
            gone: false,
            foreign: 0,
            incarnation: 1,
            generation: 1,
            manager: DEFAULT_MANAGER.to_owned(),
            replicas_manager: DEFAULT_MANAGER.to_owned(),
        };
        Pool {
            key: PoolKey::new(NAMESPACE, name),
            // Before all steps, so that it has "always" been so at time 0.
            state: Trail::new(Seconds(i64::MIN), state),
            vms: Vec::new(),
            history: vec![Census::default()],
            conditions: Vec::new(),
            create_calls: 0,
            cards: HashMap::new(),
            sites: None,
            unwritten: BTreeMap::new(),
            true_conditions: BTreeMap::new(),
        }
    }

    pub fn census(&self) -> Census {
        self.history.last().copied().unwrap_or_default()
    }

    /// Keeps one entry for each instant that ends with other counts than it began with.
    pub(super) fn recount(&mut self, time: Seconds, live: isize, ready: isize) {
        let last = self.census();
        let (live, ready) = (last.live.saturating_add_signed(live), last.ready.saturating_add_signed(ready));
        self.history.pop_if(|last| last.time == time);
        if self.history.last().is_none_or(|last| (last.live, last.ready) != (live, ready)) {
            self.history.push(Census { time, live, ready });
        }
    }

    pub(super) fn uid(&self) -> String {
        format!("{}-{}", self.key.name, self.state.now().incarnation)
    }

    pub(super) fn note_conditions(&mut self, now: Seconds, view: Option<&PoolView>) {
        let conditions = view.iter().flat_map(|view| &view.conditions);
        let kinds: Vec<&str> = conditions.filter(|it| it.status).map(|it| it.kind).collect();
        for (_, place) in self.true_conditions.extract_if(.., |kind, _| !kinds.contains(kind)) {
            self.conditions[place].during.to = Some(now);
        }
        for kind in kinds {
            self.true_conditions.entry(kind).or_insert_with(|| {
                self.conditions.push(TrueCondition { kind, during: Period { from: now, to: None } });
                self.conditions.len() - 1
            });
        }
    }
}

/// Each pool has an address range of its own.
fn blueprint(template: &str, pool: PoolId, addresses: Option<u16>) -> Blueprint {
    let network = |count: u16| {
        let first = FIRST_ADDRESS.to_bits().wrapping_add((pool as u32) << 16);
        let last = |more| Ipv4Addr::from_bits(first.wrapping_add(u32::from(more)));
        let range = count.checked_sub(1).map(|more| (last(0), last(more)));
        Network { name: "lan".to_owned(), ranges: range.into_iter().collect() }
    };
    let common = Layout { shape: template.to_owned(), networks: addresses.map(network).into_iter().collect() };
    Blueprint { provider: "simulator".into(), site: SITE.into(), common, zones: BTreeMap::new() }
}

impl World {
    /// Changes the HerdPool as the API server would: a write that changes nothing is no new generation.
    pub(super) fn edit_pool(&mut self, pool: PoolId, manager: &str, edit: impl FnOnce(&mut PoolState)) {
        let before = self.pools[pool].state.now();
        let mut state = before.clone();
        edit(&mut state);
        if state == *before {
            return;
        }
        state.generation += 1;
        state.template_hash = blueprint(&state.template, pool, None).template(&state.spec, None);
        manager.clone_into(&mut state.manager);
        self.pools[pool].state.set(self.now, state);
        let name = format!("pool/{}", self.pools[pool].key.name).into();
        self.tell(Watch::Pools, &name, self.pool_news(pool));
    }

    fn pool_news(&self, id: PoolId) -> News {
        let (pool, state) = (&self.pools[id], self.pools[id].state.now());
        if state.gone {
            return News::PoolGone { pool: pool.key.clone() };
        }
        let resource_version = state.generation.to_string();
        let seen = PoolSeen {
            spec: state.spec.clone(),
            blueprint: blueprint(&state.template, id, self.physics.addresses),
            cluster: HOME.into(),
            generation: state.generation,
            edit: Edit { manager: Some(state.manager.clone()), uid: pool.uid(), resource_version },
            replicas_manager: state.spec.replicas.map(|_| state.replicas_manager.clone()),
            deleting: state.deleting,
            ..PoolSeen::default()
        };
        News::Pool { pool: pool.key.clone(), seen: Box::new(seen) }
    }

    pub(super) fn list_pools(&self) -> Vec<News> {
        let present = || (0..self.pools.len()).filter(|pool| !self.pools[*pool].state.now().gone);
        let in_order = self.pools.iter().flat_map(|pool| BTreeMap::from_iter(&pool.cards).into_values());
        let cards = in_order.map(|papers| self.card(papers)).collect();
        let all = News::Pools { present: present().map(|pool| self.pools[pool].key.clone()).collect(), cards };
        present().map(|pool| self.pool_news(pool)).chain([all]).collect()
    }
}
