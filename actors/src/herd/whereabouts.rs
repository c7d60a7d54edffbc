//! Keeps a pool that is pointed at the wrong cluster from taking all its Nodes for deleted (R12).

use herdbook_journal::Error;

use super::pen::{Pen, Stall};
use super::{Sight, Yard};
use crate::pool::{Blindness, PoolObservation};

impl Pen {
    /// Whether the cluster that it reaches is the one on record, whose word that a Node is gone counts.
    pub fn is_in_its_cluster(&self) -> bool {
        self.cluster.as_deref() == Some(self.pool.state().cluster())
    }

    /// Puts another cluster on record once it shows one of the pool's Nodes, or if the pool has none to lose.
    pub async fn follow_cluster(&mut self, yard: &mut Yard) -> Result<(), Error> {
        let book = self.book(yard).filter(|book| book.sight == Sight::Open && !self.is_in_its_cluster());
        let Some((book, cluster)) = book.zip(self.cluster.clone()) else { return Ok(()) };
        let has_node = |stall: &Stall| {
            let machine = stall.machine.state();
            machine.node.is_some() && machine.gone.is_none()
        };
        let is_there = |stall: &Stall| {
            book.node_of(&stall.links, &self.key, &stall.machine.state(), &yard.caller.installation).is_some()
        };
        if self.stalls.values().any(is_there) || !self.stalls.values().any(has_node) {
            self.pool.hear(PoolObservation::Cluster(cluster), None).await?;
            self.bind_all(yard).await?;
        }
        Ok(())
    }

    pub fn astray(&self) -> Option<Blindness> {
        let pool = self.pool.state();
        let reached = self.cluster.as_ref().filter(|_| !self.is_in_its_cluster() && !pool.cluster_gone)?;
        Some(Blindness::Cluster {
            cause: format!(
                "the pool's Nodes are in the cluster {}, but it now reaches {reached}, which has none of them: restore \
                 spec.cluster and its kubeconfig, or make a new pool for the other cluster",
                pool.cluster()
            ),
        })
    }
}
