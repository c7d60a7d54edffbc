//! How each pool reaches the cluster of its Nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use herdbook_actors::{ClusterId, HOME, Name, News, PoolKey, PoolSpec, SecretRef};
use kube::Client;
use kube::api::ListParams;
use kube::core::Request;
use tokio::time::{sleep, timeout};

use super::permissions::wait_for_node_permissions;
use super::{Input, Observer, Subscription};
use crate::cluster::kubeconfig;
use crate::cluster::{api, keys};

/// How often a kubeconfig Secret is read again. Watching it would need the right to list every Secret.
const RECHECK: Duration = Duration::from_secs(5);
/// How long the first attempt to reach a cluster may hold up the pools of other clusters.
const FIRST_ANSWER: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Route {
    Home,
    Secret { namespace: Name, secret: SecretRef },
}

/// A way in whose own credentials have listed Nodes, or why there is none. Without that proof, a kubeconfig that only
/// names a server would share the watch of whoever can reach it.
pub(super) type Reach = Result<Way, String>;

#[derive(Clone)]
pub(super) struct Way {
    pub cluster: ClusterId,
    pub client: Client,
    /// Changes when the kubeconfig is rotated.
    pub digest: Option<blake3::Hash>,
}

pub(super) struct Link {
    /// Unset until the first attempt has an answer.
    pub reach: Option<Reach>,
    pools: BTreeSet<PoolKey>,
    _checks: Subscription,
}

impl Route {
    pub fn of(pool: &PoolKey, spec: &PoolSpec) -> Route {
        spec.cluster.as_ref().map_or(Route::Home, |cluster| Route::Secret {
            namespace: pool.namespace.clone(),
            secret: cluster.kubeconfig_secret.clone(),
        })
    }

    /// Stands for the cluster while this route does not reach it, and is never in view.
    fn unreached(&self) -> ClusterId {
        match self {
            Route::Home => HOME.into(),
            Route::Secret { namespace, secret } => {
                format!("secret {namespace}/{} {}", secret.name, secret.key.as_deref().unwrap_or_default()).into()
            }
        }
    }
}

impl Observer {
    /// Puts a pool on a route, and gives its cluster once that is known.
    pub(super) fn link(&mut self, pool: &PoolKey, route: Route) -> Option<ClusterId> {
        if self.routes.get(pool) != Some(&route) {
            self.unlink(pool);
            self.routes.insert(pool.clone(), route.clone());
        }
        if !self.links.contains_key(&route) {
            let link = self.open_link(&route);
            self.links.insert(route.clone(), link);
            self.align_node_watches();
        }
        let link = self.links.get_mut(&route)?;
        link.pools.insert(pool.clone());
        let mut state = self.setup.mirror.lock();
        match link.reach.as_ref()? {
            Ok(way) => {
                state.access.insert(pool.clone(), (way.cluster.clone(), way.client.clone()));
                Some(way.cluster.clone())
            }
            Err(_) => {
                state.access.remove(pool);
                Some(route.unreached())
            }
        }
    }

    fn open_link(&mut self, route: &Route) -> Link {
        let home = self.setup.home.clone();
        let checks = match route.clone() {
            Route::Home => wait_for_node_permissions(home).boxed(),
            Route::Secret { namespace, secret } => checks(home, namespace, secret).boxed(),
        };
        let route = route.clone();
        let checks = self.subscribe(checks.map(move |reach| Input::Reach(route.clone(), reach)));
        Link { reach: None, pools: BTreeSet::new(), _checks: checks }
    }

    pub(super) fn unlink(&mut self, pool: &PoolKey) {
        self.setup.mirror.lock().access.remove(pool);
        let Some(route) = self.routes.remove(pool) else { return };
        if self.links.get_mut(&route).is_some_and(|link| link.pools.remove(pool) && link.pools.is_empty()) {
            self.links.remove(&route);
            self.align_node_watches();
        }
    }

    pub(super) fn hear_reach(&mut self, route: &Route, reach: Reach) {
        let Some(link) = self.links.get_mut(route) else { return };
        if let Err(cause) = &reach {
            tracing::warn!(cause, "cannot reach a cluster of Nodes");
            self.news.push(News::NodesLost { cluster: route.unreached(), cause: cause.clone() });
        }
        link.reach = Some(reach);
        link.pools.clone().iter().for_each(|pool| self.announce(pool));
        self.align_node_watches();
    }
}

/// Each change in where a Secret leads.
fn checks(home: Client, namespace: Name, secret: SecretRef) -> impl Stream<Item = Reach> + Send {
    let slow = format!("the cluster of the Secret {namespace}/{} has not answered yet", secret.name);
    let checker = Checker { home, namespace, secret, last: None };
    let changes = stream::unfold(checker, |mut checker| async { Some((checker.next().await, checker)) });
    stream::once(async move {
        let mut changes = Box::pin(changes);
        let first = timeout(FIRST_ANSWER, changes.next()).await.unwrap_or(Some(Err(slow)));
        stream::iter(first).chain(changes)
    })
    .flatten()
}

struct Checker {
    home: Client,
    namespace: Name,
    secret: SecretRef,
    /// The digest of the kubeconfig that works, or the cause that was last reported.
    last: Option<Result<Option<blake3::Hash>, String>>,
}

impl Checker {
    async fn next(&mut self) -> Reach {
        let mut forgiven = false;
        loop {
            if self.last.is_some() {
                sleep(RECHECK).await;
            }
            let reach = match (self.attempt().await, &self.last) {
                (Ok(None), _) => {
                    forgiven = false;
                    continue;
                }
                // One failed read, or a Secret caught in mid-rotation, is no outage.
                (Err(_), Some(Ok(_))) if !std::mem::replace(&mut forgiven, true) => continue,
                (Err(cause), Some(Err(last))) if cause == *last => continue,
                (Err(cause), _) => Err(cause),
                (Ok(Some(way)), _) => Ok(way),
            };
            self.last = Some(reach.as_ref().map(|way| way.digest).map_err(Clone::clone));
            return reach;
        }
    }

    /// `None` if the kubeconfig is still the one that works.
    async fn attempt(&self) -> Result<Option<Way>, String> {
        let Checker { home, namespace, secret, last } = self;
        let text = kubeconfig::read(home, namespace, secret).await?;
        if *last == Some(Ok(Some(blake3::hash(&text)))) {
            return Ok(None);
        }
        let place = kubeconfig::place(namespace, secret);
        let remote = kubeconfig::connect(&text).map_err(|fault| format!("{place} {fault}"))?;
        let probe = async {
            let request = Request::new(keys::NODES_PATH).list(&ListParams::default().limit(1));
            remote.client.request_text(request.map_err(kube::Error::BuildRequest)?).await
        };
        api::in_time(probe).await.map_err(|error| format!("cannot list Nodes with {place}: {}", api::cause(&error)))?;
        // A proxy can serve many clusters at one address. The UID alone would not do, as any server can claim it.
        let cluster = match api::cluster_uid(&remote.client).await {
            Ok(uid) => format!("{} ({uid})", remote.server),
            Err(error) if api::code(&error) == Some(403) => remote.server,
            Err(error) => return Err(format!("cannot read kube-system with {place}: {}", api::cause(&error))),
        };
        Ok(Some(Way { cluster: cluster.into(), client: remote.client, digest: Some(remote.digest) }))
    }
}
