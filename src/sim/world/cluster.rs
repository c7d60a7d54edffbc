//! The simulated API server: Nodes, their one pod each, and the views that herdbook writes.

use herdbook_actors::{
    CallError, Card, CordonOwner, FenceResult, Flags, HOME, Identity, MachineView, Name, News, Node, NodeRef, Obstacle,
    Papers, PoolKey, Status, Tags, View,
};

use super::pool::DEFAULT_MANAGER;
use super::post::Watch;
use super::provider::provider_id;
use super::vm::NodeState;
use super::{CallKind, Pod, PoolId, SITE, Sent, VmId, VmState, World};
use crate::sim::scenario::Fault;

/// A foreign machine is named with this and a number. The number starts with 0, as no name of herdbook's own does.
const FOREIGN: &str = "-foreign-";
const STARTUP_TAINT: &str = "node.cilium.io/agent-not-ready";

fn node_uid(node: &NodeState) -> Name {
    format!("node-{}", node.uid).into()
}

impl World {
    pub fn cordon(&mut self, sent: Sent, node: &NodeRef, papers: &Papers) -> Result<(), CallError> {
        if let Some(id) = self.reach_node(CallKind::Cordon, sent, node)? {
            self.vms[id].facts.cordoned.get_or_insert(self.now);
            self.change_node(id, |node| node.cordoned_by = node.cordoned_by.or(Some(CordonOwner::Herdbook)));
            self.write_papers(id, papers);
            self.note_change(id);
        }
        Ok(())
    }

    /// A new pod is scheduled to the Node, if it has none.
    pub fn uncordon(&mut self, sent: Sent, node: &NodeRef) -> Result<(), CallError> {
        if let Some(id) = self.reach_node(CallKind::Uncordon, sent, node)? {
            self.change_node(id, |node| {
                node.cordoned_by.take_if(|owner| *owner == CordonOwner::Herdbook);
                node.schedule_pod();
            });
            self.note_change(id);
        }
        Ok(())
    }

    pub fn has_protected_pod(&self, node: &NodeRef) -> Result<bool, CallError> {
        self.reach(Fault::ClusterDown)?;
        Ok(self.find_node(node).is_some_and(|id| self.vms[id].state.now().pod_protected))
    }

    pub fn drain(
        &mut self,
        sent: Sent,
        node: &NodeRef,
        waits_for_protected_pods: bool,
    ) -> Result<Option<Obstacle>, CallError> {
        let Some(id) = self.reach_node(CallKind::Evict, sent, node)? else { return Ok(None) };
        self.change_node(id, |node| node.cordoned_by = node.cordoned_by.or(Some(CordonOwner::Herdbook)));
        let (state, pod) = (self.vms[id].state.now(), format!("default/app-{}", self.vms[id].facts.n));
        match state.node.as_ref().map(|node| node.pod) {
            None | Some(Pod::Gone) => return Ok(None),
            Some(Pod::Running) if state.pod_protected && waits_for_protected_pods && state.has_ready_node() => {
                return Ok(Some(Obstacle::ProtectedPod { pod, marker: "karpenter.sh/do-not-disrupt=true".to_owned() }));
            }
            Some(Pod::Running) if state.drain_blocked => {
                return Ok(Some(Obstacle::Budget { pod, budget: Some("app".to_owned()) }));
            }
            Some(Pod::Running) => {
                self.change_node(id, |node| node.pod = Pod::Evicted);
                self.note_change(id);
            }
            Some(Pod::Evicted) => {}
        }
        Ok(Some(Obstacle::Terminating { pod, finalizers: Vec::new() }))
    }

    pub fn fence(&mut self, sent: Sent, node: &NodeRef) -> Result<FenceResult, CallError> {
        let Some(id) = self.reach_node(CallKind::Fence, sent, node)? else { return Ok(FenceResult::default()) };
        let has_pod = self.vms[id].state.now().node.as_ref().is_some_and(|node| node.pod != Pod::Gone);
        self.vms[id].facts.fenced.get_or_insert(self.now);
        self.change_node(id, |node| (node.fenced, node.pod) = (true, Pod::Gone));
        self.note_change(id);
        Ok(FenceResult { deleted_pod_count: usize::from(has_pod), ..FenceResult::default() })
    }

    /// A simulated fence deletes the pod at once, so only an outage fails the check.
    pub fn check_fenced_pods_deleted(&self, _node: &NodeRef) -> Result<(), CallError> {
        self.reach(Fault::ClusterDown)
    }

    /// A new pod is scheduled to the Node, unless it is cordoned.
    pub fn unfence(&mut self, sent: Sent, node: &NodeRef) -> Result<(), CallError> {
        if let Some(id) = self.reach_node(CallKind::Unfence, sent, node)? {
            self.change_node(id, |node| {
                node.fenced = false;
                node.schedule_pod();
            });
            self.note_change(id);
        }
        Ok(())
    }

    pub fn delete_node(&mut self, sent: Sent, node: &NodeRef) -> Result<(), CallError> {
        if let Some(id) = self.reach_node(CallKind::DeleteNode, sent, node)? {
            self.remove_node(id);
            self.note_change(id);
        }
        Ok(())
    }

    fn reach_node(&mut self, kind: CallKind, sent: Sent, node: &NodeRef) -> Result<Option<VmId>, CallError> {
        self.note_call(kind, sent, &node.name);
        self.reach(Fault::ClusterDown).map(|()| self.find_node(node))
    }

    fn find_node(&self, meant: &NodeRef) -> Option<VmId> {
        let id = *self.node_names.get(&meant.name)?;
        (node_uid(self.vms[id].state.now().node.as_ref()?) == meant.uid).then_some(id)
    }

    pub fn show(&mut self, pool: &PoolKey, view: View) {
        let Some(pool) = self.pool_id(pool) else { return };
        let subject = match &view {
            View::Notice(_) => return,
            View::Pool(_) => None,
            View::Machine(view) => Some(view.papers.tags.machine.name.clone()),
            View::MachineGone { machine } => Some(machine.clone()),
        };
        if !self.survives_step() {
            return;
        }
        if let View::Pool(view) = &view {
            self.pools[pool].note_conditions(self.now, Some(view));
        }
        if self.has(Fault::ClusterDown) {
            self.pools[pool].unwritten.insert(subject, view);
        } else {
            self.write_view(pool, view);
        }
    }

    pub(super) fn write_view(&mut self, pool: PoolId, view: View) {
        match view {
            View::Pool(view) if view.released && view.uid == self.pools[pool].uid() => {
                self.edit_pool(pool, DEFAULT_MANAGER, |state| state.gone = state.deleting);
                self.pools[pool].note_conditions(self.now, None);
            }
            View::Machine(view) => self.write_machine(pool, &view),
            View::MachineGone { machine } => self.delete_card(pool, machine),
            View::Pool(_) | View::Notice(_) => {}
        }
    }

    fn write_machine(&mut self, pool: PoolId, view: &MachineView) {
        let name = &view.papers.tags.machine.name;
        if self.pools[pool].cards.get(name) != Some(&view.papers) {
            self.pools[pool].cards.insert(name.clone(), view.papers.clone());
            if let Some(&id) = self.vm_names.get(name) {
                self.change(id, |state| state.card = Some(view.papers.joined));
            }
            self.tell_of_card(pool, name);
        }
        if let Some(id) = view.node.as_ref().and_then(|node| self.find_node(node)) {
            self.write_papers(id, &view.papers);
        }
    }

    fn delete_card(&mut self, pool: PoolId, machine: Name) {
        if self.pools[pool].cards.remove(&machine).is_some() {
            if let Some(&id) = self.vm_names.get(&machine) {
                self.change(id, |state| (state.card, state.flags) = (None, Flags::default()));
            }
            let news = News::CardGone { pool: self.pools[pool].key.clone(), machine: machine.clone() };
            self.tell(Watch::Pools, &machine, news);
        }
    }

    fn write_papers(&mut self, id: VmId, papers: &Papers) {
        if self.vms[id].papers.as_ref() != Some(papers) {
            self.vms[id].papers = Some(papers.clone());
            self.tell_of_node(self.node(id));
        }
    }

    pub(super) fn card(&self, papers: &Papers) -> Card {
        let vm = self.latest_vm(&papers.tags.machine.name);
        Card { papers: papers.clone(), flags: vm.map(|vm| vm.state.now().flags.clone()).unwrap_or_default() }
    }

    fn tell_of_card(&mut self, pool: PoolId, name: &Name) {
        if let Some(card) = self.pools[pool].cards.get(name).map(|papers| self.card(papers)) {
            self.tell(Watch::Pools, name, News::Card(Box::new(card)));
        }
    }

    fn node(&self, id: VmId) -> Option<Node> {
        let vm = &self.vms[id];
        let node = vm.state.now().node.as_ref()?;
        let trouble = match node.ready {
            Status::True => None,
            Status::False => Some("KubeletNotReady: container runtime is down"),
            Status::Unknown => Some("NodeStatusUnknown: Kubelet stopped posting node status."),
        };
        Some(Node {
            name: vm.facts.name.clone(),
            uid: node_uid(node),
            provider_id: Some(provider_id(&vm.id)),
            ready: node.ready,
            trouble: trouble.map(str::to_owned),
            conditions: node.conditions.clone(),
            flags: Flags::default(),
            papers: vm.papers.clone(),
            fenced: node.fenced,
            cordoned_by: node.cordoned_by,
            in_maintenance: node.in_maintenance && node.cordoned_by.is_some(),
            taint_keys: Vec::from_iter(node.has_startup_taint.then(|| STARTUP_TAINT.into())),
            addresses: vm.tags.machine.addresses.values().copied().collect(),
            created: None,
        })
    }

    fn tell_of_node(&mut self, node: Option<Node>) {
        if let Some(node) = node {
            self.tell(Watch::Nodes, &node.name.clone(), News::Node { cluster: HOME.into(), node: Box::new(node) });
        }
    }

    fn tell_node_gone(&mut self, name: Name, uid: Name) {
        self.tell(Watch::Nodes, &name.clone(), News::NodeGone { cluster: HOME.into(), name, uid });
    }

    pub(super) fn report_cluster_change(&mut self, id: VmId, before: &VmState, after: &VmState) {
        let name = self.vms[id].facts.name.clone();
        if before.flags != after.flags {
            self.tell_of_card(self.vms[id].pool, &name);
        }
        match (&before.node, &after.node) {
            (Some(old), Some(new)) if NodeState { pod: new.pod, ..old.clone() } == *new => {}
            (_, Some(_)) => {
                self.node_names.insert(name, id);
                self.tell_of_node(self.node(id));
            }
            (Some(old), None) => {
                self.node_names.remove(&name);
                self.vms[id].papers = None;
                self.tell_node_gone(name, node_uid(old));
            }
            (None, None) => {}
        }
    }

    pub(super) fn list_nodes(&self) -> News {
        let foreign = |pool: PoolId| (0..self.pools[pool].state.now().foreign).map(move |n| self.foreign_node(pool, n));
        let own = (0..self.vms.len()).filter_map(|id| self.node(id));
        News::Nodes { cluster: HOME.into(), nodes: own.chain((0..self.pools.len()).flat_map(foreign)).collect() }
    }

    /// Whether this is the name of another installation's machine.
    pub fn is_foreign(&self, name: &str) -> bool {
        name.rsplit_once(FOREIGN).is_some_and(|(pool, n)| self.pool_names.contains_key(pool) && n.starts_with('0'))
    }

    pub(super) fn foreign_tags(&self, pool: PoolId, n: u32) -> Tags {
        let pool = self.pools[pool].key.clone();
        let name = format!("{}{FOREIGN}0{}", pool.name, n + 1).into();
        Tags { installation: "another".into(), pool, machine: Identity { name, ..Identity::default() } }
    }

    fn foreign_node(&self, pool: PoolId, n: u32) -> Node {
        let tags = self.foreign_tags(pool, n);
        let name = tags.machine.name.clone();
        Node {
            uid: name.clone(),
            provider_id: Some(provider_id(&name)),
            ready: Status::True,
            papers: Some(Papers {
                tags,
                site: SITE.into(),
                vm_id: Some(name.clone()),
                joined: true,
                leaving: None,
                adopted: false,
            }),
            name,
            ..Node::default()
        }
    }

    pub(super) fn set_foreign(&mut self, pool: PoolId, count: u32) {
        let mut state = self.pools[pool].state.now().clone();
        let before = std::mem::replace(&mut state.foreign, count);
        self.pools[pool].state.set(self.now, state);
        for n in before..count {
            self.tell_of_node(Some(self.foreign_node(pool, n)));
        }
        for n in count..before {
            let node = self.foreign_node(pool, n);
            self.tell_node_gone(node.name, node.uid);
        }
    }
}
