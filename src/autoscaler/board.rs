//! The node groups, as the actors last showed them.

use std::collections::BTreeMap;
use std::sync::Arc;

use herdbook_actors::{Name, Notice, Phase, PoolKey, PoolSpec, View, canonical_provider_id};
use parking_lot::{Mutex, MutexGuard};

use super::access::Home;
use super::index::{Alias, Index};

/// What the autoscaler's reads are answered from.
#[derive(Default)]
pub struct Board(Mutex<Groups>);

#[derive(Default)]
pub struct Groups {
    pub by_pool: BTreeMap<PoolKey, Group>,
    /// The pool of each machine's Node. The autoscaler asks for that of every Node, in every pass.
    index: Index<PoolKey>,
}

/// Any pool. It is a node group while it has `spec.autoscaling`, and the actors have shown it.
#[derive(Default)]
pub struct Group {
    pub spec: PoolSpec,
    pub size: Option<Size>,
    /// `size` is what the autoscaler has written, and no view has caught up with it.
    ahead: bool,
    pub create_error: Option<String>,
    pub machines: BTreeMap<Name, Member>,
    index: Index<Name>,
    /// The autoscaler's deletes come side by side, and would only conflict.
    pub writing: Arc<tokio::sync::Mutex<()>>,
}

/// The count that stands, as of a generation of the HerdPool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub target: u32,
    pub generation: i64,
}

#[derive(Clone, Debug)]
pub struct Member {
    /// As its Node has it, byte for byte.
    pub provider_id: Option<Name>,
    pub node: Option<Name>,
    pub phase: Phase,
    pub kept: bool,
}

impl Member {
    pub fn is_leaving(&self) -> bool {
        matches!(self.phase, Phase::Draining | Phase::Deleting)
    }

    fn aliases(&self) -> impl Iterator<Item = Alias> + use<> {
        let provider_id = self.provider_id.as_deref().map(canonical_provider_id).map(Alias::ProviderId);
        provider_id.into_iter().chain(self.node.clone().map(Alias::NodeName))
    }
}

impl Board {
    /// Takes a pool's spec. Gives a warning for its Events when it has become one that the autoscaler handles badly.
    pub fn set_pool(&self, pool: &PoolKey, spec: &PoolSpec) -> Option<Notice> {
        let spans_zones = |spec: &PoolSpec| spec.autoscaling.is_some() && spec.zones.len() > 1;
        let spec = PoolSpec { provider: serde_json::Value::Null, ..spec.clone() };
        let mut groups = self.groups();
        let group = groups.by_pool.entry(pool.clone()).or_default();
        let old = std::mem::replace(&mut group.spec, spec);
        (spans_zones(&group.spec) && !spans_zones(&old)).then(|| Notice {
            warning: true,
            action: "Autoscale",
            reason: "SpansZones",
            text: "Cluster Autoscaler cannot choose the zone of a new machine; make one pool for each zone".to_owned(),
            count: 1,
        })
    }

    pub fn forget(&self, pool: &PoolKey) {
        let mut groups = self.groups();
        for member in groups.by_pool.remove(pool).iter().flat_map(|group| group.machines.values()) {
            member.aliases().for_each(|alias| groups.index.remove(&alias, pool));
        }
    }

    pub fn show(&self, pool: &PoolKey, view: &View) {
        let mut groups = self.groups();
        match view {
            View::Pool(view) => {
                let Some(group) = groups.by_pool.get_mut(pool) else { return };
                group.create_error.clone_from(&view.create_error);
                let target = u32::try_from(view.desired).unwrap_or(u32::MAX);
                group.shown(Size { target, generation: view.generation });
            }
            View::Machine(view) => {
                let node = view.node.as_ref().map(|node| node.name.clone());
                let member = Member { provider_id: view.provider_id.clone(), node, phase: view.phase, kept: view.kept };
                groups.put(pool, &view.papers.tags.machine.name, Some(member));
            }
            View::MachineGone { machine } => groups.put(pool, machine, None),
            View::Notice(_) => {}
        }
    }

    pub(super) fn groups(&self) -> MutexGuard<'_, Groups> {
        self.0.lock()
    }
}

impl Groups {
    /// The node group of this pool, if it is one and is in the caller's cluster.
    pub fn visible(&self, pool: &PoolKey, homes: &[Home]) -> Option<&Group> {
        self.by_pool.get(pool).filter(|group| group.is_visible(pool, homes))
    }

    /// The pools, of any cluster, that have a machine with this Node.
    pub fn pools_of(&self, node: &Alias) -> &[PoolKey] {
        self.index.get(node)
    }

    /// Sets or removes a machine.
    fn put(&mut self, pool: &PoolKey, name: &Name, member: Option<Member>) {
        let Some(group) = self.by_pool.get_mut(pool) else { return };
        group.take(name).iter().flat_map(Member::aliases).for_each(|alias| self.index.remove(&alias, pool));
        if let Some(member) = member {
            member.aliases().for_each(|alias| self.index.add(alias, pool.clone()));
            group.add(name.clone(), member);
        }
    }
}

impl Group {
    pub fn is_visible(&self, pool: &PoolKey, homes: &[Home]) -> bool {
        self.spec.autoscaling.is_some() && self.size.is_some() && homes.contains(&Home::of(pool, &self.spec))
    }

    pub fn target(&self) -> u32 {
        self.size.map_or(0, |size| size.target)
    }

    /// A view can be older than a write that the autoscaler has been told is done. Otherwise it counts even with a
    /// lower generation, as that of a HerdPool that was restored or made again is.
    pub fn shown(&mut self, size: Size) {
        if self.size.is_none_or(|known| !self.ahead || known.generation <= size.generation) {
            (self.size, self.ahead) = (Some(size), false);
        }
    }

    pub fn written(&mut self, size: Size) {
        if self.size.is_none_or(|known| known.generation < size.generation) {
            (self.size, self.ahead) = (Some(size), true);
        }
    }

    pub(super) fn add(&mut self, name: Name, member: Member) {
        member.aliases().for_each(|alias| self.index.add(alias, name.clone()));
        self.machines.insert(name, member);
    }

    fn take(&mut self, name: &Name) -> Option<Member> {
        let member = self.machines.remove(name)?;
        member.aliases().for_each(|alias| self.index.remove(&alias, name));
        Some(member)
    }

    /// The machine of a Node. Of two, it is the one that stays.
    pub fn machine_of(&self, node: &Alias) -> Option<&Name> {
        self.index.get(node).iter().min_by_key(|name| self.machines.get(*name).is_none_or(Member::is_leaving))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(phase: Phase) -> Option<Member> {
        Some(Member { provider_id: Some("azure:///Set/0".into()), node: Some("set0".into()), phase, kept: false })
    }

    #[test]
    fn a_node_is_found_while_a_machine_with_the_same_provider_id_leaves() {
        let (board, pool) = (Board::default(), PoolKey::new("default", "w"));
        board.set_pool(&pool, &PoolSpec::default());
        let aliases = [Alias::of("azure://set/0", "other"), Alias::of("", "set0")];
        let steps = [("new", member(Phase::Ready)), ("old", member(Phase::Deleting)), ("old", None)];
        for (name, member) in steps {
            let mut groups = board.groups();
            groups.put(&pool, &name.into(), member);
            for alias in &aliases {
                assert_eq!(groups.pools_of(alias).first(), Some(&pool));
                assert_eq!(groups.by_pool[&pool].machine_of(alias), Some(&"new".into()));
            }
        }
        board.forget(&pool);
        assert!(aliases.iter().all(|alias| board.groups().pools_of(alias).is_empty()));
    }

    #[test]
    fn a_write_stands_until_a_view_has_caught_up_and_no_longer() {
        let (mut group, size) = (Group::default(), |target, generation| Size { target, generation });
        group.shown(size(3, 7));
        group.written(size(4, 8));
        let targets = [size(3, 7), size(4, 8), size(2, 1)].map(|view| {
            group.shown(view);
            group.target()
        });
        assert_eq!(targets, [4, 4, 2]);
    }
}
