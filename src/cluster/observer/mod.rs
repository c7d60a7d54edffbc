//! Watches HerdPools, HerdMachines and Nodes, keeps the [`Mirror`], and tells the actors what has changed.
//!
//! All watches feed one loop, so the actors hear news in the order that it was seen.

mod adoption;
mod cards;
mod links;
mod nodes;
mod permissions;
mod pools;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::stream::{AbortHandle, BoxStream, SelectAll};
use futures::{FutureExt, Stream, StreamExt};
use herdbook_actors::{ClusterId, Inbox, Name, News, PoolKey};
use kube::Client;

use super::lease::Tenure;
use super::mirror::State;
use super::objects::{CardObject, NodeObject, PoolObject};
use super::watch::{Change, Selection, watch};
use super::{Mirror, keys};
use crate::providers::Providers;

/// The most changes that are told at once.
const BATCH: usize = 256;

/// What the observer needs from the process.
pub struct Setup {
    pub home: Client,
    pub installation: Name,
    /// Those to watch; with none, all.
    pub namespaces: Vec<String>,
    pub tenure: Tenure,
    pub mirror: Arc<Mirror>,
    pub providers: Arc<Providers>,
    pub metrics: Arc<crate::metrics::Metrics>,
    pub board: Arc<crate::autoscaler::Board>,
    pub warnings: crate::warnings::Warnings,
}

/// A namespace, or all.
type Scope = Option<String>;

enum Input {
    Pools(Scope, Box<Change<PoolObject>>),
    Cards(Scope, Box<Change<CardObject>>),
    Nodes(ClusterId, Box<Change<NodeObject>>),
    Reach(links::Route, links::Reach),
    Lease { held: bool },
}

/// An input that must be healthy before pools decide: those of its namespace, or all if it has none.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Pools(Scope),
    Cards(Scope),
    Lease,
}

impl Source {
    fn namespace(&self) -> Option<&str> {
        match self {
            Source::Pools(scope) | Source::Cards(scope) => scope.as_deref(),
            Source::Lease => None,
        }
    }
}

#[derive(PartialEq)]
enum Sight {
    Awaited,
    Open,
    Lost(String),
}

/// Ends a stream of inputs when dropped.
struct Subscription(AbortHandle);

impl Drop for Subscription {
    fn drop(&mut self) {
        self.0.abort();
    }
}

struct Observer {
    setup: Setup,
    inputs: SelectAll<BoxStream<'static, Input>>,
    sources: BTreeMap<Source, Sight>,
    /// A source has changed, and the actors have yet to hear how all of them stand.
    sources_changed: bool,
    links: BTreeMap<links::Route, links::Link>,
    routes: HashMap<PoolKey, links::Route>,
    node_watches: HashMap<ClusterId, nodes::NodeWatch>,
    adoptions: HashMap<PoolKey, adoption::Adoption>,
    token_checks: HashMap<PoolKey, Subscription>,
    news: Vec<News>,
}

/// Observes for as long as it is awaited.
pub async fn run(setup: Setup, inbox: Inbox) {
    let mut observer = Observer::new(setup);
    while let Some(first) = observer.inputs.next().await {
        observer.hear(first);
        for _ in 1..BATCH {
            let Some(Some(input)) = observer.inputs.next().now_or_never() else { break };
            observer.hear(input);
        }
        observer.report_sources();
        observer.report_candidates();
        observer.setup.mirror.refreshed();
        if !observer.news.is_empty() {
            inbox.send_all(std::mem::take(&mut observer.news)).await;
        }
    }
}

impl Observer {
    fn new(setup: Setup) -> Observer {
        let mut inputs = SelectAll::new();
        let mut sources = BTreeMap::new();
        let mut scopes: Vec<Scope> = setup.namespaces.iter().cloned().map(Some).collect();
        scopes.extend(scopes.is_empty().then_some(None));
        for scope in scopes {
            let pools = watch(setup.home.clone(), Selection::all(keys::pools_path(scope.as_deref())));
            let cards = watch(setup.home.clone(), Selection::all(keys::machines_path(scope.as_deref())));
            sources.extend([Source::Pools(scope.clone()), Source::Cards(scope.clone())].map(|at| (at, Sight::Awaited)));
            let of_cards = scope.clone();
            inputs.push(pools.map(move |change| Input::Pools(scope.clone(), Box::new(change))).boxed());
            inputs.push(cards.map(move |change| Input::Cards(of_cards.clone(), Box::new(change))).boxed());
        }
        inputs.push(setup.tenure.changes().map(|held| Input::Lease { held }).boxed());
        Observer {
            setup,
            inputs,
            sources,
            sources_changed: false,
            links: BTreeMap::new(),
            routes: HashMap::new(),
            node_watches: HashMap::new(),
            adoptions: HashMap::new(),
            token_checks: HashMap::new(),
            news: Vec::new(),
        }
    }

    fn subscribe(&mut self, inputs: impl Stream<Item = Input> + Send + 'static) -> Subscription {
        let (inputs, handle) = futures::stream::abortable(inputs);
        self.inputs.push(inputs.boxed());
        Subscription(handle)
    }

    fn hear(&mut self, input: Input) {
        match input {
            Input::Pools(scope, change) => self.hear_pools(scope, *change),
            Input::Cards(scope, change) => self.hear_cards(scope, *change),
            Input::Nodes(cluster, change) => self.hear_nodes(&cluster, *change),
            Input::Reach(route, reach) => self.hear_reach(&route, reach),
            Input::Lease { held: true } => self.set_sight(Source::Lease, Sight::Open),
            Input::Lease { held: false } => self.lose(Source::Lease, "herdbook cannot renew its Lease".to_owned()),
        }
    }

    fn set_sight(&mut self, source: Source, sight: Sight) {
        let is_synced = sight == Sight::Open;
        let namespace = source.namespace().map(str::to_owned);
        if let Some(Sight::Lost(cause)) = self.sources.insert(source, sight).filter(|_| is_synced) {
            tracing::info!(namespace, "recovered from: {cause}");
        }
        self.sources_changed = true;
    }

    fn lose(&mut self, source: Source, cause: String) {
        match source.namespace() {
            Some(namespace) => tracing::warn!(namespace, cause, "reconciliation is suspended in this namespace"),
            None => tracing::warn!(cause, "reconciliation is suspended for all pools"),
        }
        self.set_sight(source, Sight::Lost(cause));
    }

    /// Returns the namespaces that have a failed watch, each with its first error.
    fn find_failed_namespaces(&self) -> BTreeMap<Name, String> {
        let mut causes = BTreeMap::new();
        for (source, sight) in &self.sources {
            if let (Some(namespace), Sight::Lost(cause)) = (source.namespace(), sight) {
                causes.entry(namespace.into()).or_insert_with(|| cause.clone());
            }
        }
        causes
    }

    /// Opens or closes the actors' view of the HerdPools and HerdMachines.
    fn report_sources(&mut self) {
        if !self.sources_changed {
            return;
        }
        let mirror = &self.setup.mirror;
        let mut state = mirror.lock();
        let failed = self.find_failed_namespaces();
        // A failure is reported at once. A recovery is reported only together with the complete list.
        let mut reported = state.failed_namespaces.clone();
        reported.extend(failed.clone());
        update_failed_namespaces(&mut state, &mut self.news, reported);
        // A failed namespace affects only its own pools, unless no other namespace is left.
        let all_failed = self.setup.namespaces.iter().all(|namespace| failed.contains_key(&**namespace));
        let is_isolated =
            |source: &Source| !all_failed && source.namespace().is_some_and(|name| failed.contains_key(name));
        let relevant = self.sources.iter().filter(|(source, _)| !is_isolated(source));
        let unsynced = relevant.map(|(_, sight)| sight).filter(|sight| **sight != Sight::Open);
        match unsynced.min_by_key(|sight| **sight == Sight::Awaited) {
            Some(Sight::Lost(cause)) => {
                state.open = false;
                self.news.push(News::PoolsLost { cause: cause.clone() });
            }
            Some(_) => return,
            // The list must follow the spec of each pool, and that names its cluster.
            None if self.links.values().any(|link| link.reach.is_none()) => return,
            None => {
                state.open = true;
                update_failed_namespaces(&mut state, &mut self.news, failed);
                mirror.queues.everything(&state);
                let known =
                    state.pools.values().filter(|pool| pool.has_finalizer() || state.invalid.contains_key(&pool.key));
                let present = known.map(|pool| pool.key.clone()).collect();
                self.news
                    .push(News::Pools { present, cards: state.cards.values().filter_map(CardObject::card).collect() });
            }
        }
        self.sources_changed = false;
    }
}

fn update_failed_namespaces(state: &mut State, news: &mut Vec<News>, causes: BTreeMap<Name, String>) {
    if causes != state.failed_namespaces {
        state.failed_namespaces.clone_from(&causes);
        news.push(News::FailedNamespaces(causes));
    }
}

fn in_scope(scope: &Scope, namespace: &str) -> bool {
    scope.as_deref().is_none_or(|only| only == namespace)
}
