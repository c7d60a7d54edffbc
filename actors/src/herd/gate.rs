//! Bounds on the calls under way: for each pool, and for all pools that call one server.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{ClusterId, Name, Span, Time};

const CLUSTER_CONCURRENCY: usize = 32;
/// A server takes as many calls as this many pools may make, so that no one pool can fill it.
const POOLS_AT_FULL_TILT: usize = 2;

/// A pool's way out. Each kind of call has a queue of its own, so a large scale-up delays no repair.
pub struct Gate {
    /// The provider's server, and the cluster of the Nodes.
    pub leads_to: (Name, ClusterId),
    pub growth: Queue,
    pub replacements: Queue,
    pub provider: Queue,
    pub nodes: Queue,
    /// Apart from the other calls on Nodes, as a list of pods can take seconds.
    pub drains: Queue,
    /// The end of the provider's Retry-After.
    pub hold_until: Cell<Time>,
}

pub struct Queue {
    own: Semaphore,
    shared: Rc<Semaphore>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Growth(Name),
    Replacements(Name),
    Provider(Name),
    Nodes(ClusterId),
    Drains(ClusterId),
}

/// The bounds that pools share, each for as long as a gate holds it.
#[derive(Default)]
pub struct Servers(BTreeMap<(Target, usize), Weak<Semaphore>>);

impl Servers {
    pub fn gate(&mut self, server: Name, concurrency: usize, cluster: ClusterId, hold_until: Time) -> Rc<Gate> {
        self.0.retain(|_, shared| shared.strong_count() > 0);
        Rc::new(Gate {
            leads_to: (server.clone(), cluster.clone()),
            replacements: self.queue(Target::Replacements(server.clone()), concurrency.max(1)),
            growth: self.queue(Target::Growth(server.clone()), concurrency.max(1)),
            provider: self.queue(Target::Provider(server), concurrency.max(1)),
            nodes: self.queue(Target::Nodes(cluster.clone()), CLUSTER_CONCURRENCY),
            drains: self.queue(Target::Drains(cluster), CLUSTER_CONCURRENCY),
            hold_until: Cell::new(hold_until),
        })
    }

    fn queue(&mut self, target: Target, width: usize) -> Queue {
        let known = self.0.entry((target, width)).or_default();
        let shared = known.upgrade().unwrap_or_else(|| Rc::new(Semaphore::new(POOLS_AT_FULL_TILT * width)));
        *known = Rc::downgrade(&shared);
        Queue { own: Semaphore::new(width), shared }
    }
}

impl Queue {
    pub async fn turn(&self) -> Turn<'_> {
        Turn { _permits: [self.own.acquire().await.ok(), self.shared.acquire().await.ok()] }
    }
}

/// A call may be under way for as long as this is held.
pub struct Turn<'a> {
    _permits: [Option<SemaphorePermit<'a>>; 2],
}

impl Turn<'_> {
    /// While the turn is kept, no other call takes its place at a server that has asked for a rest.
    pub async fn end_after(self, rest: Option<Span>) {
        if let Some(rest) = rest {
            tokio::time::sleep(rest.into()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    /// Takes turns until none is free, and keeps them.
    fn fill(queue: &Queue) -> usize {
        let mut context = Context::from_waker(Waker::noop());
        let free = || pin!(queue.turn()).poll(&mut context).map(std::mem::forget).is_ready().then_some(());
        std::iter::from_fn(free).count()
    }

    #[test]
    fn pools_of_one_server_share_a_bound_that_no_one_of_them_fills() {
        let mut servers = Servers::default();
        let gates = ["a", "a", "a", "b"].map(|server| servers.gate(server.into(), 5, "home".into(), Time(0)));
        assert_eq!(gates.each_ref().map(|gate| fill(&gate.growth)), [5, 5, 0, 5]);
        assert_eq!([&gates[2].replacements, &gates[2].provider].map(fill), [5, 5]);
        assert_eq!(gates.each_ref().map(|gate| fill(&gate.nodes)), [32, 32, 0, 0]);
    }

    #[tokio::test]
    async fn a_turn_is_not_free_during_a_rest() {
        let gate = Servers::default().gate("a".into(), 2, "home".into(), Time(0));
        let mut resting = pin!(gate.provider.turn().await.end_after(Some(Span::minutes(60))));
        assert!(resting.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        gate.provider.turn().await.end_after(None).await;
        assert_eq!(fill(&gate.provider), 1);
    }
}
