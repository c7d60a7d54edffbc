//! Writes the actors' views: each pool's status, HerdMachines, Nodes and Events.
//!
//! Each write is worked out from the [`Mirror`] when its turn comes, so changes in between cost one write, and a view
//! that the object already shows costs none.

mod autoscaling;
mod card;
mod events;
mod node;
mod pool;
mod queue;
mod rush;
mod schedule;
mod signals;
mod unmanaged;

use std::time::Duration;

use herdbook_actors::Span;
use kube::Client;
use tokio::time::Instant;

use super::mirror::State;
use super::objects::Versioned;
use super::{Mirror, api};
use crate::warnings::Warnings;

pub(super) use schedule::Queues;
pub use unmanaged::report_unmanaged_pools;

/// How long a write waits to be seen by the watch, before the next one may be worked out.
const ECHO: Duration = Duration::from_secs(5);
/// The longest that writes to herdbook's own cluster stop for its 429.
const REST: Span = Span::seconds(30);

/// Writes what differs, for as long as it is awaited. `gap` is why the journal may lack records.
pub async fn write(mirror: &Mirror, home: Client, gap: Option<String>, warnings: &Warnings) {
    let writer = Writer { mirror, home, gap, warnings, started: Instant::now() };
    let Queues { pools, cards, nodes, events, .. } = &mirror.queues;
    tokio::join!(
        pools.serve("a HerdPool", 8, REST, |key| writer.write_pool(key)),
        cards.serve("a HerdMachine", 8, REST, |key| writer.write_card(key)),
        // Nodes are of many clusters, and one that is overloaded must not hold up the others.
        nodes.serve("a Node", 16, Span::ZERO, |key| writer.write_node(key)),
        events.serve("an Event", 2, REST, |key| writer.write_events(key)),
        writer.requeue_pools_on_warning_change(),
    );
}

struct Writer<'a> {
    mirror: &'a Mirror,
    home: Client,
    gap: Option<String>,
    warnings: &'a Warnings,
    started: Instant,
}

impl Writer<'_> {
    /// Sends a write that was worked out from the version `before`, and waits until the mirror has a newer one. That
    /// change puts the object in its queue again, so losing a race with another writer is no failure.
    async fn settle(
        &self,
        before: Option<&str>,
        version: impl Fn(&State) -> Option<&str>,
        write: impl Future<Output = kube::Result<Option<Versioned>>>,
    ) -> kube::Result<()> {
        let moved_on = self.mirror.wait_until(ECHO, |state| version(state) != before);
        match write.await {
            Ok(Some(after)) if Some(&*after.metadata.resource_version) == before => Ok(()),
            Ok(_) => {
                moved_on.await;
                Ok(())
            }
            Err(error) if matches!(api::code(&error), Some(404 | 409)) => moved_on.await.then_some(()).ok_or(error),
            Err(error) => Err(error),
        }
    }
}
