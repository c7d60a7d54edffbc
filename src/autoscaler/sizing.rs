//! What each of the autoscaler's requests makes of a pool's count. Pure.

use std::collections::BTreeSet;

use herdbook_actors::{Phase, PoolKey};
use tonic::Status;

use super::board::Group;
use super::index::Alias;
use super::proto::{Instance, InstanceError, InstanceStatus, NodeId, instance_status::State};
use crate::cluster::keys;
use crate::providers::is_object_name;

/// The autoscaler's class of error for a lack of resources. It backs off from the group, and tries another.
const OUT_OF_RESOURCES: i32 = 1;

/// The part of a HerdPool that the autoscaler writes, always as one.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub replicas: u32,
    /// The machines that it has deleted.
    pub removed: Vec<String>,
    /// The generation of the HerdPool from which the other fields were read.
    pub generation: i64,
}

pub fn increase(group: &Group, mut order: Order, delta: i32) -> Result<Order, Status> {
    let delta = u32::try_from(delta).ok().filter(|delta| *delta > 0);
    let delta = delta.ok_or_else(|| Status::invalid_argument("the delta of an increase must be positive"))?;
    let max = group.spec.autoscaling.as_ref().map_or(0, |autoscaling| autoscaling.max);
    order.replicas = order.replicas.saturating_add(delta);
    if order.replicas > max {
        return Err(Status::failed_precondition(format!("{} is above autoscaling.max ({max})", order.replicas)));
    }
    Ok(order)
}

/// Drops requests that have no machine yet, and never a machine.
pub fn decrease(group: &Group, mut order: Order, delta: i32) -> Result<Order, Status> {
    if delta >= 0 {
        return Err(Status::invalid_argument("the delta of a decrease must be negative"));
    }
    let unfilled = unfilled(group, &order);
    if delta.unsigned_abs() > unfilled {
        let text = format!("only {unfilled} of the {} asked for have no machine; delete Nodes instead", order.replicas);
        return Err(Status::failed_precondition(text));
    }
    order.replicas -= delta.unsigned_abs();
    Ok(order)
}

/// Names each machine and lowers the count for it, once. It is all or nothing.
///
/// The count is not lowered for a machine above it, such as the surge of a rollout: that would remove a second one.
pub fn delete(pool: &PoolKey, group: &Group, mut order: Order, nodes: &[NodeId]) -> Result<Order, Status> {
    let (before, mut staying_count) = (order.replicas, count_staying(group, &order));
    let mut removed: BTreeSet<String> = order.removed.iter().cloned().collect();
    // Each change of `replicas` raises the generation, so a repeated delete of a missing instance no longer matches.
    let missing_prefix = format!("missing.{}.", order.generation);
    for node in nodes {
        let known = group.machine_of(&Alias::of(&node.provider_id, &node.name)).map(|name| &**name);
        let listed = || read_placeholder(&node.provider_id).filter(|(own, _)| own == pool).map(|(_, name)| name);
        let Some(name) = known.or_else(listed) else {
            if is_former_member(pool, group, &removed, node) {
                continue;
            }
            return Err(Status::not_found(format!("the Node {:?} is not a machine of {pool}", node.name)));
        };
        let member = group.machines.get(name);
        if (member.is_none() && !name.starts_with(&missing_prefix)) || !removed.insert(name.to_owned()) {
            continue;
        }
        if let Some(member) = member.filter(|member| !member.is_leaving()) {
            if member.kept {
                return Err(Status::failed_precondition(format!("{name} has the annotation herdbook.io/keep")));
            }
            staying_count -= 1;
        }
        if order.replicas > staying_count {
            order.replicas -= 1;
        }
        order.removed.push(name.to_owned());
    }
    let min = group.spec.autoscaling.as_ref().map_or(0, |autoscaling| autoscaling.min);
    if order.replicas < min.min(before) {
        return Err(Status::failed_precondition(format!("{} is below autoscaling.min ({min})", order.replicas)));
    }
    order.removed.retain(|name| group.machines.contains_key(&**name));
    Ok(order)
}

/// Returns true if `node` belonged to a machine of `pool` that is gone, so that deleting it again is a no-op.
fn is_former_member(pool: &PoolKey, group: &Group, removed: &BTreeSet<String>, node: &NodeId) -> bool {
    let names = [node.provider_id.rsplit('/').next().unwrap_or_default(), &node.name];
    let is_own_name =
        |name: &&str| removed.contains(*name) || name.rsplit_once('-').is_some_and(|(prefix, _)| prefix == &*pool.name);
    let has_pool_label = node.labels.get(keys::POOL).is_some_and(|label| *label == *pool.name);
    (has_pool_label || names.iter().any(is_own_name)) && names.iter().all(|name| !group.machines.contains_key(*name))
}

/// Every machine; and while creates are refused, a failed instance for each that is missing.
pub fn instances(pool: &PoolKey, group: &Group) -> Vec<Instance> {
    let instance = |id: String, state: State, failed: bool| {
        let error_info = group.create_error.clone().filter(|_| failed).map(|error_message| InstanceError {
            error_code: "CreateRefused".to_owned(),
            error_message,
            instance_error_class: OUT_OF_RESOURCES,
        });
        Instance { id, status: Some(InstanceStatus { instance_state: state.into(), error_info }) }
    };
    let machines = group.machines.iter().map(|(name, member)| {
        let state = match member.phase {
            Phase::Creating | Phase::Joining => State::InstanceCreating,
            Phase::Ready | Phase::Unhealthy => State::InstanceRunning,
            Phase::Draining | Phase::Deleting => State::InstanceDeleting,
        };
        let id = member.provider_id.as_deref().map_or_else(|| placeholder(pool, name), str::to_owned);
        instance(id, state, member.phase == Phase::Creating)
    });
    let generation = group.size.map_or(0, |size| size.generation);
    let missing = unfilled(group, &Order { replicas: group.target(), removed: Vec::new(), generation });
    let failed = (0..missing).take_while(|_| group.create_error.is_some());
    let failed = failed
        .map(|n| instance(placeholder(pool, &format!("missing.{generation}.{n}")), State::InstanceCreating, true));
    machines.chain(failed).collect()
}

/// The part of the count that has no staying machine.
fn unfilled(group: &Group, order: &Order) -> u32 {
    order.replicas.saturating_sub(count_staying(group, order))
}

fn count_staying(group: &Group, order: &Order) -> u32 {
    let removed: BTreeSet<&str> = order.removed.iter().map(String::as_str).collect();
    let staying = group.machines.iter().filter(|(name, member)| !member.is_leaving() && !removed.contains(&***name));
    u32::try_from(staying.count()).unwrap_or(u32::MAX)
}

/// The id of an instance that has no provider ID.
fn placeholder(pool: &PoolKey, name: &str) -> String {
    format!("herdbook://{pool}/{name}")
}

/// The pool and the name in such an id.
pub fn read_placeholder(id: &str) -> Option<(PoolKey, &str)> {
    let (pool, name) = id.strip_prefix("herdbook://")?.rsplit_once('/')?;
    is_object_name(name).then_some((PoolKey::parse(pool)?, name))
}

#[cfg(test)]
mod tests {
    use herdbook_actors::Autoscaling;
    use tonic::Code;

    use super::super::board::{Member, Size};
    use super::*;

    fn pool() -> PoolKey {
        PoolKey::new("default", "w")
    }

    /// Its machines are `m0`, `m1` and so on.
    fn group(target: u32, phases: &[Phase]) -> (Group, Order) {
        let mut group = Group::default();
        group.spec.autoscaling = Some(Autoscaling { min: 1, max: 5, capacity: Default::default() });
        group.shown(Size { target, generation: 7 });
        for (n, phase) in phases.iter().enumerate() {
            let (provider_id, node) = (Some(format!("kubevirt://m{n}").into()), Some(format!("m{n}").into()));
            group.add(format!("m{n}").into(), Member { provider_id, node, phase: *phase, kept: false });
        }
        (group, Order { replicas: target, removed: Vec::new(), generation: 7 })
    }

    fn nodes(names: &[&str]) -> Vec<NodeId> {
        let node = |name: &&str| NodeId {
            provider_id: format!("kubevirt://{name}"),
            name: name.to_string(),
            ..NodeId::default()
        };
        names.iter().map(node).collect()
    }

    #[test]
    fn a_delete_lowers_the_count_once_however_often_it_is_asked() {
        let (three, order) = group(3, &[Phase::Ready; 3]);
        let once = delete(&pool(), &three, order, &nodes(&["m2", "m2"])).unwrap();
        assert_eq!(once, Order { replicas: 2, removed: vec!["m2".to_owned()], generation: 7 });
        assert_eq!(delete(&pool(), &three, once.clone(), &nodes(&["m2"])).unwrap(), once);
        let (after_it_is_gone, _) = group(2, &[Phase::Ready; 2]);
        let cleaned = Order { removed: Vec::new(), ..once.clone() };
        assert_eq!(delete(&pool(), &after_it_is_gone, once, &nodes(&["m2"])).unwrap(), cleaned);
        let mut labelled = nodes(&["m2"]);
        labelled[0].labels.insert(keys::POOL.to_owned(), "w".to_owned());
        for late_repeat in [labelled, nodes(&["w-x7k2p"])] {
            assert_eq!(delete(&pool(), &after_it_is_gone, cleaned.clone(), &late_repeat).unwrap(), cleaned);
        }
        assert!(delete(&pool(), &after_it_is_gone, cleaned, &nodes(&["w-other-x7k2p"])).is_err());
    }

    #[test]
    fn deleting_surge_machines_does_not_lower_replicas() {
        let (group, order) = group(3, &[Phase::Ready; 4]);
        let first = delete(&pool(), &group, order.clone(), &nodes(&["m3"])).unwrap();
        assert_eq!((first.replicas, &*first.removed), (3, &["m3".to_owned()][..]));
        assert_eq!(delete(&pool(), &group, first, &nodes(&["m2"])).unwrap().replicas, 2);
        assert_eq!(delete(&pool(), &group, order, &nodes(&["m3", "m2"])).unwrap().replicas, 2);
    }

    #[test]
    fn deleting_a_leaving_machine_costs_no_other() {
        let phases = [Phase::Ready, Phase::Ready, Phase::Draining];
        for (target, left) in [(3, 2), (2, 2)] {
            let (group, order) = group(target, &phases);
            assert_eq!(delete(&pool(), &group, order, &nodes(&["m2"])).unwrap().replicas, left);
        }
    }

    #[test]
    fn a_delete_is_refused_whole() {
        let (mut group, order) = group(3, &[Phase::Ready; 3]);
        let code = |group: &Group, names| delete(&pool(), group, order.clone(), &nodes(names)).unwrap_err().code();
        assert_eq!(code(&group, &["m0", "stranger"]), Code::NotFound);
        assert_eq!(code(&group, &["m0", "m1", "m2"]), Code::FailedPrecondition);
        group.machines.get_mut("m1").unwrap().kept = true;
        assert_eq!(code(&group, &["m0", "m1"]), Code::FailedPrecondition);
    }

    #[test]
    fn sizes_stay_within_their_bounds() {
        let (group, order) = group(4, &[Phase::Ready, Phase::Joining]);
        let up = |delta| increase(&group, order.clone(), delta).map(|order| order.replicas).ok();
        let down = |delta| decrease(&group, order.clone(), delta).map(|order| order.replicas).ok();
        assert_eq!([up(-1), up(0), up(1), up(2), up(i32::MAX)], [None, None, Some(5), None, None]);
        assert_eq!([down(1), down(0), down(-2), down(-3), down(i32::MIN)], [None, None, Some(2), None, None]);
    }

    #[test]
    fn refused_creates_are_instances_that_can_be_deleted_once() {
        let (mut group, order) = group(3, &[Phase::Ready]);
        assert_eq!(instances(&pool(), &group).len(), 1);
        group.create_error = Some("quota".to_owned());
        let failed = instances(&pool(), &group).split_off(1);
        assert_eq!(failed.iter().filter(|instance| instance.status.as_ref().unwrap().error_info.is_some()).count(), 2);
        let first = [NodeId { provider_id: failed[0].id.clone(), name: failed[0].id.clone(), ..NodeId::default() }];
        let once = delete(&pool(), &group, order, &first).unwrap();
        assert_eq!((once.replicas, once.removed.len()), (2, 0));
        let stored = Order { generation: 8, ..once };
        assert_eq!(delete(&pool(), &group, stored.clone(), &first).unwrap(), stored);
    }

    #[test]
    fn delete_drops_names_of_machines_that_are_gone() {
        let (group, mut order) = group(3, &[Phase::Draining, Phase::Ready, Phase::Ready, Phase::Ready]);
        order.removed = ["m0".to_owned()].into_iter().chain((0..300).map(|n| format!("gone{n}"))).collect();
        let removed = delete(&pool(), &group, order, &nodes(&["m1"])).unwrap().removed;
        assert_eq!(removed, ["m0", "m1"]);
    }
}
