//! The Node that a new machine would have, from which the autoscaler scales a group up from zero.

use std::collections::BTreeMap;

use herdbook_actors::{PoolKey, PoolSpec, Quantity};

use super::proto::{Node, node};
use crate::cluster::keys;
use crate::cluster::objects::NodeInfo;

/// The kubelet's default.
const PODS: &str = "110";
/// What Cluster Autoscaler's own providers assume. It applies until the pool has had a Node.
const DEFAULT_ARCHITECTURE: &str = "amd64";

/// `None` without `autoscaling.capacity`. Values in `spec` override those of `last_node`.
pub fn template(pool: &PoolKey, spec: &PoolSpec, last_node: NodeInfo) -> Option<Node> {
    let given = &spec.autoscaling.as_ref().filter(|autoscaling| !autoscaling.capacity.is_empty())?.capacity;
    let given = given.iter().map(|(resource, quantity)| match quantity {
        Quantity::Whole(number) => (resource.clone(), number.to_string()),
        Quantity::Text(text) => (resource.clone(), text.clone()),
    });
    let storage = last_node.ephemeral_storage.map(|quantity| ("ephemeral-storage".to_owned(), quantity));
    let capacity = [("pods".to_owned(), PODS.to_owned())].into_iter().chain(storage).chain(given);
    let capacity: BTreeMap<_, _> = capacity.map(|(resource, string)| (resource, node::Quantity { string })).collect();

    let name = format!("{}-template", pool.name);
    let zone =
        spec.zones.first().filter(|_| spec.zones.len() == 1).map(|zone| ("topology.kubernetes.io/zone", &**zone));
    let labels = [
        ("kubernetes.io/os", last_node.operating_system.as_deref().unwrap_or("linux")),
        ("kubernetes.io/arch", last_node.architecture.as_deref().unwrap_or(DEFAULT_ARCHITECTURE)),
        ("kubernetes.io/hostname", &name),
        (keys::POOL, &pool.name),
    ];
    let labels = labels.into_iter().chain(zone).map(|(key, value)| (key.to_owned(), value.to_owned()));
    let labels = labels.chain(spec.node.labels.clone()).collect();
    let taints = spec.node.get_permanent_taints().map(|taint| node::Taint {
        key: taint.key.clone(),
        value: taint.value.clone().unwrap_or_default(),
        effect: format!("{:?}", taint.effect),
    });
    let ready = node::Condition { r#type: "Ready".to_owned(), status: "True".to_owned() };
    Some(Node {
        metadata: Some(node::Metadata { name, labels }),
        spec: Some(node::Spec { taints: taints.collect() }),
        status: Some(node::Status { allocatable: capacity.clone(), capacity, conditions: vec![ready] }),
    })
}
