//! The ownership element in a domain's `<metadata>`, and the names of the volumes that it owns.

use herdbook_actors::{Tags, VmRef};
use quick_xml::escape::escape;
use uuid::Uuid;

pub const XML_PREFIX: &str = "herdbook";
pub const XML_NAMESPACE: &str = "https://herdbook.io/libvirt/v1";
const MAX_ELEMENT_BYTES: usize = 4096;
const VOLUME_PREFIX: &str = "herdbook-";
const OVERLAY_SUFFIX: &str = ".qcow2";
const SEED_SUFFIX: &str = ".seed.iso";

#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub tags: Tags,
    /// The UUID of the domain. A clone has a copy of the element and another UUID, and so has no owner.
    pub uuid: Uuid,
    /// Milliseconds since the Unix epoch. `None` for an adopted domain.
    pub created: Option<i64>,
    /// The storage pool that contains the overlay and the seed. `None` for an adopted domain.
    pub storage_pool: Option<String>,
    /// True from the define call until the first start is recorded.
    pub is_unstarted: bool,
    /// True if the guest has migrated away from this definition. libvirt forgets that when its daemon restarts.
    pub is_migrated: bool,
}

impl Owner {
    /// Parses the element. Returns `None` if it is damaged or too large, or belongs to a domain other than `uuid`.
    pub fn parse(xml: &str, uuid: Uuid) -> Option<Owner> {
        let document = roxmltree::Document::parse(Some(xml).filter(|xml| xml.len() <= MAX_ELEMENT_BYTES)?).ok()?;
        let element = document.root_element();
        let get_attribute = |name: &str| element.attribute(name);
        Some(Owner {
            tags: Tags::read(get_attribute)?,
            uuid: get_attribute("uuid")?.parse().ok().filter(|recorded| *recorded == uuid)?,
            created: get_attribute("created").and_then(|created| created.parse().ok()),
            storage_pool: get_attribute("storage-pool").map(str::to_owned),
            is_unstarted: get_attribute("unstarted") == Some("true"),
            is_migrated: get_attribute("migrated") == Some("true"),
        })
    }

    /// Returns the attributes of the element, each preceded by a space.
    pub fn format_attributes(&self) -> String {
        let own_attributes = [
            ("uuid", Some(self.uuid.to_string())),
            ("created", self.created.map(|created| created.to_string())),
            ("storage-pool", self.storage_pool.clone()),
            ("unstarted", self.is_unstarted.then(|| "true".to_owned())),
            ("migrated", self.is_migrated.then(|| "true".to_owned())),
        ];
        let own_attributes = own_attributes.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let attributes = self.tags.pairs().into_iter().chain(own_attributes);
        attributes.map(|(name, value)| format!(" {name}='{}'", escape(&value))).collect()
    }

    /// Returns true if `vm` refers to this domain.
    pub fn matches(&self, vm: &VmRef) -> bool {
        self.tags.installation == vm.installation
            && self.tags.pool == vm.pool
            && self.tags.machine.name == vm.machine
            && vm.id.as_ref().is_none_or(|id| id.parse() == Ok(self.uuid))
    }

    pub fn get_volume_names(&self) -> [String; 2] {
        format_volume_names(&self.tags.machine.name, self.uuid)
    }
}

/// Returns the names of the overlay and the seed. Volumes have no metadata, so the random UUID in a name is the proof
/// of ownership. The names are derived and never stored, so no edit of the metadata selects another volume.
pub fn format_volume_names(machine: &str, uuid: Uuid) -> [String; 2] {
    [OVERLAY_SUFFIX, SEED_SUFFIX].map(|suffix| format!("{VOLUME_PREFIX}{machine}-{uuid}{suffix}"))
}

/// Returns the UUID of the domain for which herdbook created the volume `name`, or `None` for any other volume.
pub fn parse_volume_name(name: &str) -> Option<Uuid> {
    let name = name.strip_prefix(VOLUME_PREFIX)?;
    let stem = name.strip_suffix(OVERLAY_SUFFIX).or_else(|| name.strip_suffix(SEED_SUFFIX))?;
    stem.get(stem.len().checked_sub(uuid::fmt::Hyphenated::LENGTH)?..)?.parse().ok()
}

#[cfg(test)]
pub(super) mod tests {
    use herdbook_actors::{Identity, PoolKey};

    use super::*;

    pub fn create_owner() -> Owner {
        let machine = Identity { name: "workers-a".into(), zone: Some("<'a' & \"b\">".into()), ..Identity::default() };
        Owner {
            tags: Tags { installation: "one".into(), pool: PoolKey::new("default", "workers"), machine },
            uuid: Uuid::from_u128(1),
            created: Some(1_000),
            storage_pool: Some("default".into()),
            is_unstarted: false,
            is_migrated: false,
        }
    }

    #[test]
    fn element_round_trips_only_for_its_own_domain() {
        let owner = Owner { is_unstarted: true, is_migrated: true, ..create_owner() };
        let xml = format!("<owner{}/>", owner.format_attributes());
        assert_eq!(Owner::parse(&xml, Uuid::from_u128(2)), None);
        assert_eq!(Owner::parse(&format!("{xml}{}", " ".repeat(MAX_ELEMENT_BYTES)), owner.uuid), None);
        assert_eq!(Owner::parse(&xml, owner.uuid), Some(owner));
    }

    #[test]
    fn volume_names_are_pinned_and_identify_the_domain() {
        let owner = create_owner();
        let stem = "herdbook-workers-a-00000000-0000-0000-0000-000000000001";
        assert_eq!(owner.get_volume_names(), [format!("{stem}.qcow2"), format!("{stem}.seed.iso")]);
        assert_eq!(owner.get_volume_names().map(|name| parse_volume_name(&name)), [Some(owner.uuid); 2]);
        for name in ["node.qcow2", "herdbook-node.qcow2", stem] {
            assert_eq!(parse_volume_name(name), None);
        }
    }
}
