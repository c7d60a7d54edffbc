//! Finds what a Node belongs to, in constant time.

use std::collections::HashMap;

use herdbook_actors::{Name, canonical_provider_id};

/// What a Node is known by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Alias {
    ProviderId(Name),
    NodeName(Name),
}

impl Alias {
    /// The provider ID, or the name while the Node has none.
    pub fn of(provider_id: &str, node: &str) -> Alias {
        match provider_id {
            "" => Alias::NodeName(node.into()),
            id => Alias::ProviderId(canonical_provider_id(id)),
        }
    }
}

/// An alias can stand for several: two clusters can each have it, and a Uniform scale set uses its IDs again.
pub struct Index<T>(HashMap<Alias, Vec<T>>);

impl<T> Default for Index<T> {
    fn default() -> Index<T> {
        Index(HashMap::new())
    }
}

impl<T: PartialEq> Index<T> {
    pub fn get(&self, alias: &Alias) -> &[T] {
        self.0.get(alias).map_or(&[], Vec::as_slice)
    }

    pub fn add(&mut self, alias: Alias, bearer: T) {
        self.0.entry(alias).or_insert_with(|| Vec::with_capacity(1)).push(bearer);
    }

    /// Undoes one [`Index::add`].
    pub fn remove(&mut self, alias: &Alias, bearer: &T) {
        let Some(bearers) = self.0.get_mut(alias) else { return };
        if let Some(at) = bearers.iter().position(|other| other == bearer) {
            bearers.remove(at);
        }
        if bearers.is_empty() {
            self.0.remove(alias);
        }
    }
}
