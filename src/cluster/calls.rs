//! The actors' calls on Nodes.

use async_trait::async_trait;
use herdbook_actors::{CallError, Cluster, DrainContext, FenceResult, HOME, NodeRef, Obstacle, Papers, PoolKey, View};
use kube::Client;

use super::api::{Collection, call_error};
use super::{Mirror, cordon, drain, fencing, keys};

#[async_trait]
impl Cluster for Mirror {
    async fn cordon(&self, node: &NodeRef, papers: &Papers) -> Result<(), CallError> {
        let client = self.client_for(node, Some(&papers.tags.pool))?;
        let (state, labels) =
            self.lock().node(node).map(|seen| (seen.settings.cordon, seen.labels())).unwrap_or_default();
        cordon::cordon_node(&client, node, state, &labels, Some(papers)).await.map(drop).map_err(call_error)
    }

    async fn uncordon(&self, node: &NodeRef) -> Result<(), CallError> {
        cordon::uncordon_node(&self.client_for(node, None)?, node).await.map_err(call_error)
    }

    async fn has_protected_pod(&self, node: &NodeRef) -> Result<bool, CallError> {
        drain::has_protected_pod(&self.client_for(node, None)?, node).await.map_err(call_error)
    }

    async fn drain(&self, node: &NodeRef, context: &mut DrainContext) -> Result<Option<Obstacle>, CallError> {
        let plain =
            self.lock().node(node).is_some_and(|watched| watched.settings.cordon.is_cordoned && !watched.has_volumes);
        drain::drain(&self.client_for(node, None)?, node, plain, context).await.map_err(call_error)
    }

    async fn fence(&self, node: &NodeRef) -> Result<FenceResult, CallError> {
        fencing::fence_node(&self.client_for(node, None)?, node).await.map_err(call_error)
    }

    async fn check_fenced_pods_deleted(&self, node: &NodeRef) -> Result<(), CallError> {
        match fencing::find_fenced_pod(&self.client_for(node, None)?, node).await.map_err(call_error)? {
            Some(pod) => Err(CallError::refused(format!("pod {pod} still exists on the fenced Node {}", node.name))),
            None => Ok(()),
        }
    }

    async fn unfence(&self, node: &NodeRef) -> Result<(), CallError> {
        fencing::unfence_node(&self.client_for(node, None)?, node).await.map_err(call_error)
    }

    async fn delete_node(&self, node: &NodeRef) -> Result<(), CallError> {
        let nodes = Collection::new(&self.client_for(node, None)?, keys::NODES_PATH);
        nodes.delete(&node.name, &node.uid).await.map_err(call_error)
    }

    fn show(&self, pool: &PoolKey, view: View) {
        self.take_view(pool, view);
    }
}

impl Mirror {
    /// The client of the Node's pool. A Node that no view or papers place takes any client of its cluster, as long
    /// as all of them are one namespace's.
    fn client_for(&self, node: &NodeRef, pool: Option<&PoolKey>) -> Result<Client, CallError> {
        let state = self.lock();
        let pool = pool
            .or_else(|| Some(&state.machines.get(state.owner(&node.cluster, &node.uid)?)?.pool))
            .or_else(|| Some(&state.node(node)?.seen.papers.as_ref()?.tags.pool));
        let any = || {
            let mut members = state.access.iter().filter(|(_, (cluster, _))| *cluster == node.cluster);
            let (first, (_, client)) = members.next()?;
            let shared = node.cluster == HOME;
            (shared || members.all(|(other, _)| other.namespace == first.namespace)).then_some(client)
        };
        let client = pool.map_or_else(any, |pool| state.client(pool, &node.cluster));
        client
            .cloned()
            .ok_or_else(|| CallError::refused(format!("the cluster of the Node {} is not in view", node.name)))
    }
}
