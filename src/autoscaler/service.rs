//! The gRPC methods.

use std::sync::Arc;

use herdbook_actors::PoolKey;
use kube::Client;
use serde_json::{Value, json};
use tonic::{Request, Response, Status};

use super::access::{Audience, Home};
use super::board::{Board, Group, Size};
use super::index::Alias;
use super::proto::cloud_provider_server::CloudProvider;
use super::proto::*;
use super::sizing::{self, Order};
use crate::cluster::api::{self, Collection};
use crate::cluster::{Mirror, keys};

/// The field manager that `why` names for the autoscaler's writes.
const MANAGER: &str = "cluster-autoscaler";
/// A write is tried again this often when the pool has changed under it, as it does with each update of its status.
const ATTEMPTS: usize = 20;

pub struct Service {
    pub board: Arc<Board>,
    pub mirror: Arc<Mirror>,
    pub client: Client,
    pub audience: Audience,
}

type Answer<T> = Result<Response<T>, Status>;

impl Service {
    fn with_group<T>(
        &self,
        homes: &[Home],
        id: &str,
        use_it: impl FnOnce(&PoolKey, &Group) -> Result<T, Status>,
    ) -> Result<T, Status> {
        let unknown = || Status::not_found(format!("there is no node group {id:?}; ids are NAMESPACE/POOL"));
        let pool = PoolKey::parse(id).ok_or_else(unknown)?;
        use_it(&pool, self.board.groups().visible(&pool, homes).ok_or_else(unknown)?)
    }

    fn read<T>(
        &self,
        request: &Request<GroupId>,
        read: impl FnOnce(&PoolKey, &Group) -> Result<T, Status>,
    ) -> Answer<T> {
        let homes = self.audience.homes(request)?;
        self.with_group(&homes, &request.get_ref().id, read).map(Response::new)
    }

    /// Reads the HerdPool afresh, and writes what `change` makes of it, unless it has changed meanwhile.
    async fn write(
        &self,
        homes: &[Home],
        id: &str,
        change: impl Fn(&PoolKey, &Group, Order) -> Result<Order, Status>,
    ) -> Answer<Nothing> {
        let (pool, writing) = self.with_group(homes, id, |pool, group| Ok((pool.clone(), group.writing.clone())))?;
        let _alone = writing.lock().await;
        let pools = Collection::new(&self.client, keys::pools_path(Some(&pool.namespace))).written_by(MANAGER);
        let unavailable = |error| Status::unavailable(api::cause(&error));
        for _ in 0..ATTEMPTS {
            let object: Value = pools.get(&pool.name).await.map_err(unavailable)?.unwrap_or_default();
            refuse_if_held(&pool, &object)?;
            let (old, new) = self.with_group(homes, id, |pool, group| {
                let old = stored_order(&object, group.target());
                Ok((old.clone(), change(pool, group, old)?))
            })?;
            if new == old {
                return Ok(Response::new(Nothing {}));
            }
            let removed = Some(new.removed.join(",")).filter(|names| !names.is_empty());
            let metadata = json!({
                "resourceVersion": object["metadata"]["resourceVersion"],
                "annotations": {keys::REMOVE_MACHINES: removed},
            });
            let patch = json!({"metadata": metadata, "spec": {"replicas": new.replicas}});
            let written: Value = match pools.patch(&pool.name, &patch).await {
                Err(error) if api::code(&error) == Some(409) => continue,
                result => result.map_err(unavailable)?,
            };
            let size =
                Size { target: new.replicas, generation: written["metadata"]["generation"].as_i64().unwrap_or(0) };
            self.board.groups().by_pool.entry(pool).and_modify(|group| group.written(size));
            return Ok(Response::new(Nothing {}));
        }
        Err(Status::aborted(format!("{pool} keeps changing; try again")))
    }
}

fn refuse_if_held(pool: &PoolKey, object: &Value) -> Result<(), Status> {
    let metadata = &object["metadata"];
    let annotated = metadata["annotations"][keys::PAUSED].as_str().is_some_and(|value| value != "false");
    if object.is_null() || !metadata["deletionTimestamp"].is_null() {
        Err(Status::failed_precondition(format!("{pool} is being deleted")))
    } else if annotated || object["spec"]["paused"] == true {
        Err(Status::failed_precondition(format!("{pool} is paused")))
    } else {
        Ok(())
    }
}

/// `standing` is the count that stands while `spec.replicas` is absent.
fn stored_order(object: &Value, standing: u32) -> Order {
    let replicas = object["spec"]["replicas"].as_u64().and_then(|replicas| u32::try_from(replicas).ok());
    let names = object["metadata"]["annotations"][keys::REMOVE_MACHINES].as_str().unwrap_or_default().split(',');
    let removed = names.map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
    let generation = object["metadata"]["generation"].as_i64().unwrap_or(0);
    Order { replicas: replicas.unwrap_or(standing), removed, generation }
}

fn node_group(pool: &PoolKey, group: &Group) -> NodeGroup {
    let (min, max) = group.spec.autoscaling.as_ref().map_or((0, 0), |autoscaling| (autoscaling.min, autoscaling.max));
    let debug = format!("HerdPool {pool} ({min} to {max})");
    NodeGroup { id: pool.to_string(), min_size: signed(min), max_size: signed(max), debug }
}

/// Returns true for a registered Node that herdbook has not labelled yet.
///
/// The autoscaler expects `target size - registered Nodes of the group` more Nodes. If such a Node counted as
/// registered, the pods that select its labels would fit neither it nor an expected Node, and cause another scale-up.
fn is_awaiting_labels(pool: &PoolKey, group: &Group, node: &NodeId) -> bool {
    let has_label = |key: &str, value: &str| node.labels.get(key).is_some_and(|actual| actual == value);
    let mut spec_labels = group.spec.node.labels.iter().filter(|(key, _)| *key != keys::POOL);
    // The autoscaler's stand-in for an instance without a Node has no labels at all.
    !node.labels.is_empty()
        && !(has_label(keys::POOL, &pool.name) && spec_labels.all(|(key, value)| has_label(key, value)))
}

fn signed(count: u32) -> i32 {
    i32::try_from(count).unwrap_or(i32::MAX)
}

#[tonic::async_trait]
impl CloudProvider for Service {
    async fn node_groups(&self, request: Request<Nothing>) -> Answer<Groups> {
        let (homes, groups) = (self.audience.homes(&request)?, self.board.groups());
        let visible = groups.by_pool.iter().filter(|(pool, group)| group.is_visible(pool, &homes));
        Ok(Response::new(Groups { node_groups: visible.map(|(pool, group)| node_group(pool, group)).collect() }))
    }

    async fn node_group_for_node(&self, request: Request<OneNode>) -> Answer<OneGroup> {
        let (homes, groups) = (self.audience.homes(&request)?, self.board.groups());
        let node = request.into_inner().node.unwrap_or_default();
        let listed = sizing::read_placeholder(&node.provider_id).map(|(pool, _)| pool);
        let mut pools = groups.pools_of(&Alias::of(&node.provider_id, &node.name)).iter().chain(&listed);
        let found = pools.find_map(|pool| Some((pool, groups.visible(pool, &homes)?)));
        let found = found.filter(|(pool, group)| !is_awaiting_labels(pool, group, &node));
        let node_group = found.map(|(pool, group)| node_group(pool, group)).unwrap_or_default();
        Ok(Response::new(OneGroup { node_group: Some(node_group) }))
    }

    async fn node_group_target_size(&self, request: Request<GroupId>) -> Answer<TargetSize> {
        self.read(&request, |_, group| Ok(TargetSize { target_size: signed(group.target()) }))
    }

    async fn node_group_nodes(&self, request: Request<GroupId>) -> Answer<Instances> {
        self.read(&request, |pool, group| Ok(Instances { instances: sizing::instances(pool, group) }))
    }

    async fn node_group_template_node_info(&self, request: Request<GroupId>) -> Answer<Template> {
        let last_node = PoolKey::parse(&request.get_ref().id).and_then(|pool| self.mirror.get_node_info(&pool));
        self.read(&request, |pool, group| {
            let lacking =
                || Status::unimplemented(format!("{pool} needs spec.autoscaling.capacity to scale up from zero"));
            let node =
                Some(super::template::template(pool, &group.spec, last_node.unwrap_or_default()).ok_or_else(lacking)?);
            Ok(Template { node_info: node.clone(), node_bytes: node })
        })
    }

    async fn node_group_get_options(&self, request: Request<GroupId>) -> Answer<Nothing> {
        self.read(&request, |_, _| Ok(Nothing {}))
    }

    async fn node_group_increase_size(&self, request: Request<Resize>) -> Answer<Nothing> {
        let (homes, Resize { id, delta }) = (self.audience.homes(&request)?, request.into_inner());
        self.write(&homes, &id, |_, group, order| sizing::increase(group, order, delta)).await
    }

    async fn node_group_decrease_target_size(&self, request: Request<Resize>) -> Answer<Nothing> {
        let (homes, Resize { id, delta }) = (self.audience.homes(&request)?, request.into_inner());
        self.write(&homes, &id, |_, group, order| sizing::decrease(group, order, delta)).await
    }

    async fn node_group_delete_nodes(&self, request: Request<Deletion>) -> Answer<Nothing> {
        let (homes, Deletion { id, nodes }) = (self.audience.homes(&request)?, request.into_inner());
        self.write(&homes, &id, |pool, group, order| sizing::delete(pool, group, order, &nodes)).await
    }

    async fn gpu_label(&self, _: Request<Nothing>) -> Answer<Nothing> {
        Ok(Response::new(Nothing {}))
    }

    async fn get_available_gpu_types(&self, _: Request<Nothing>) -> Answer<Nothing> {
        Ok(Response::new(Nothing {}))
    }

    async fn cleanup(&self, _: Request<Nothing>) -> Answer<Nothing> {
        Ok(Response::new(Nothing {}))
    }

    async fn refresh(&self, request: Request<Nothing>) -> Answer<Nothing> {
        self.audience.homes(&request).map(|_| Response::new(Nothing {}))
    }
}
