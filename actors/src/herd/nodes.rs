//! The Nodes of one cluster, and which machine each belongs to.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::net::Ipv4Addr;

use super::Sight;
use crate::machine::{Launch, Machine};
use crate::pool::Tally;
use crate::{Name, Node, PoolKey, Status, canonical_provider_id};

/// How a Node and a machine find each other: by provider ID, or by name while the Node has none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    ProviderId(Name),
    Name(Name),
}

impl Link {
    pub fn of_node(node: &Node) -> Link {
        match node.provider_id.as_deref().filter(|id| !id.is_empty()) {
            Some(id) => Link::ProviderId(canonical_provider_id(id)),
            None => Link::Name(node.name.clone()),
        }
    }

    /// A machine has none until it has a VM: a Node of its name would be someone else's.
    pub fn of_machine(machine: &Machine) -> Vec<Link> {
        if machine.launch != Launch::Accepted {
            return Vec::new();
        }
        let by_id = machine.provider_id.as_deref().map(|id| Link::ProviderId(canonical_provider_id(id)));
        by_id.into_iter().chain([Link::Name(machine.get_node_name().clone())]).collect()
    }
}

#[derive(Default)]
pub struct NodeBook {
    pub sight: Sight,
    /// It has been listed at least once, so a Node that is not in it is deleted.
    pub known: bool,
    nodes: HashMap<Name, Node>,
    /// The Nodes of each link; nearly always one.
    linked: HashMap<Link, Vec<Name>>,
    /// Pool, whether another installation's, machine and Node, as the papers have them.
    papered: BTreeSet<(PoolKey, bool, Name, Name)>,
    claims: HashMap<Link, (PoolKey, Name)>,
    /// Each InternalIP address with its Node, and a number that rises whenever they change.
    addresses: BTreeSet<(Ipv4Addr, Name)>,
    pub address_version: u64,
    /// The sum over the cluster's pools, and whether it tripped the brake when last looked at.
    pub tally: Tally,
    pub braked: bool,
}

impl NodeBook {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub fn replace_all(&mut self, nodes: Vec<Node>, installation: &Name) {
        (self.nodes, self.linked, self.papered, self.addresses) = Default::default();
        self.address_version += 1;
        (self.sight, self.known) = (Sight::Open, true);
        for node in nodes {
            self.insert(node, installation);
        }
    }

    /// Returns the Node that it replaces.
    pub fn insert(&mut self, node: Node, installation: &Name) -> Option<Node> {
        let (link, entry) = (Link::of_node(&node), paper_entry(&node, installation));
        let filed_alike = |old: &&mut Node| {
            Link::of_node(old) == link && paper_entry(old, installation) == entry && old.addresses == node.addresses
        };
        if let Some(old) = self.nodes.get_mut(&node.name).filter(filed_alike) {
            return Some(std::mem::replace(old, node));
        }
        let old = self.remove(&node.name, installation);
        self.linked.entry(link).or_default().push(node.name.clone());
        self.papered.extend(entry);
        self.addresses.extend(node.addresses.iter().map(|address| (*address, node.name.clone())));
        self.address_version += u64::from(!node.addresses.is_empty());
        self.nodes.insert(node.name.clone(), node);
        old
    }

    pub fn remove(&mut self, name: &str, installation: &Name) -> Option<Node> {
        let node = self.nodes.remove(name)?;
        if let Entry::Occupied(mut same) = self.linked.entry(Link::of_node(&node)) {
            same.get_mut().retain(|other| *other != node.name);
            if same.get().is_empty() {
                same.remove();
            }
        }
        if let Some(entry) = paper_entry(&node, installation) {
            self.papered.remove(&entry);
        }
        for address in &node.addresses {
            self.address_version += u64::from(self.addresses.remove(&(*address, node.name.clone())));
        }
        Some(node)
    }

    /// Lists the Nodes' addresses from `first` to `last`.
    pub fn list_addresses(&self, (first, last): (Ipv4Addr, Ipv4Addr)) -> impl Iterator<Item = Ipv4Addr> {
        let addresses = self.addresses.range((first, Name::default())..).map(|(address, _)| *address);
        addresses.take_while(move |address| *address <= last)
    }

    /// Returns the machine that expects a Node named like `node`, whatever the provider IDs say.
    pub fn find_machine_by_node_name(&self, node: &Node) -> Option<&(PoolKey, Name)> {
        self.claims.get(&Link::Name(node.name.clone()))
    }

    /// The machine that a Node belongs to.
    pub fn claimant(&self, node: &Node) -> Option<&(PoolKey, Name)> {
        self.claims.get(&Link::of_node(node))
    }

    /// The first machine to claim a link keeps it, so no pool can take another's Node.
    pub fn claim(&mut self, links: &[Link], pool: &PoolKey, machine: &Name) {
        for link in links {
            self.claims.entry(link.clone()).or_insert_with(|| (pool.clone(), machine.clone()));
        }
    }

    pub fn release(&mut self, links: &[Link], pool: &PoolKey, machine: &Name) {
        for link in links {
            if self.claims.get(link).is_some_and(|claimant| claimant.0 == *pool && claimant.1 == *machine) {
                self.claims.remove(link);
            }
        }
    }

    /// The Node of a machine with these links. Of several, one that is Ready; then the one that it has.
    pub fn node_of(&self, links: &[Link], pool: &PoolKey, machine: &Machine, installation: &Name) -> Option<&Node> {
        let name = &machine.identity.name;
        let unclaimed = |link: &&Link| self.claims.get(link).is_none_or(|owner| owner.0 == *pool && owner.1 == *name);
        // A name is weak proof, and does not outweigh papers that name another owner.
        let mine = |node: &&Node| {
            let papers = node.papers.as_ref().filter(|_| matches!(Link::of_node(node), Link::Name(_)));
            papers.is_none_or(|papers| papers.tags.installation == *installation && papers.tags.pool == *pool)
        };
        let bound = machine.node.as_ref().map(|node| &node.name);
        let names = links.iter().filter(unclaimed).filter_map(|link| self.linked.get(link)).flatten();
        let candidates = names.filter_map(|name| self.nodes.get(name)).filter(mine);
        candidates.min_by_key(|node| {
            (node.provider_id.is_none(), node.ready != Status::True, Some(&node.name) != bound, &node.name)
        })
    }

    /// A Node that no machine claims, and whose papers name this machine.
    pub fn papered_for(&self, pool: &PoolKey, machine: &Name) -> Option<&Node> {
        let named = self.papered_from(pool, false, machine).take_while(|(named, _)| *named == machine);
        named.map(|(_, node)| node).find(|node| self.claimant(node).is_none())
    }

    /// The machines that Nodes may belong to, going by papers that name the pool or a name that starts like its own.
    /// They come in no order.
    pub fn names_pointing_to<'a>(&'a self, pool: &PoolKey) -> impl Iterator<Item = &'a Name> + use<'a> {
        let prefix = format!("{}-", pool.name);
        let named = self.nodes.iter().filter(move |(name, _)| name.starts_with(&prefix));
        named
            .chain(self.papered_from(pool, false, &Name::default()))
            .filter(|(_, node)| self.claimant(node).is_none())
            .map(|(name, _)| name)
    }

    /// Replaces what a pool has added to the tally, which is remembered in `counted`.
    pub fn retally(&mut self, counted: &mut Tally, tally: Tally) {
        let old = std::mem::replace(counted, tally);
        self.tally.unhealthy = self.tally.unhealthy - old.unhealthy + tally.unhealthy;
        self.tally.staying = self.tally.staying - old.staying + tally.staying;
    }

    /// Another installation that Nodes name as the pool's owner.
    pub fn foreign(&self, pool: &PoolKey) -> Option<Name> {
        let (_, node) =
            self.papered_from(pool, true, &Name::default()).find(|(_, node)| self.claimant(node).is_none())?;
        node.papers.as_ref().map(|papers| papers.tags.installation.clone())
    }

    fn papered_from<'a>(
        &'a self,
        pool: &PoolKey,
        foreign: bool,
        first: &Name,
    ) -> impl Iterator<Item = (&'a Name, &'a Node)> + use<'a> {
        let pool = pool.clone();
        self.papered
            .range((pool.clone(), foreign, first.clone(), Name::default())..)
            .take_while(move |entry| entry.0 == pool && entry.1 == foreign)
            .filter_map(|(_, _, machine, node)| Some((machine, self.nodes.get(node)?)))
    }
}

fn paper_entry(node: &Node, installation: &Name) -> Option<(PoolKey, bool, Name, Name)> {
    let tags = &node.papers.as_ref()?.tags;
    Some((tags.pool.clone(), tags.installation != *installation, tags.machine.name.clone(), node.name.clone()))
}
