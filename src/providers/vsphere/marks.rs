//! What herdbook writes into a VM's `extraConfig`. A guest can write only keys under `guestinfo.`, so none of these.

use std::collections::BTreeMap;

use herdbook_actors::{NewVm, Tags, VmRef};
use serde_json::json;

use super::vim::Element;

const PREFIX: &str = "herdbook.";
/// The instance UUID of the VM that the marks are meant for. A copy of a VM has its marks, and another UUID.
pub const BOUND_TO: &str = "instance-uuid";
pub const SITE: &str = "site";
/// Milliseconds since the Unix epoch.
pub const CREATED: &str = "created";
/// Set from the clone until the first power-on, while being off is no fault: the end of the machine's time to join.
pub const START_BY: &str = "start-by";
/// The disks that are destroyed with the VM.
pub const DISKS: &str = "disks";
/// The files of the disks that a delete has detached, as a JSON array, so that a repeated delete can still name them.
pub const DETACHED_DISKS: &str = "detached-disks";
/// The provider ID under which the VM was adopted.
pub const PROVIDER_ID: &str = "provider-id";

#[derive(Default)]
pub struct Marks(BTreeMap<String, String>);

impl Marks {
    /// Picks them out of a whole `extraConfig`. The last entry of a key counts, and an empty one removes it.
    pub fn read(extra_config: &[Element]) -> Marks {
        let entry = |option: &Element| {
            let key = option.text_at("key")?.strip_prefix(PREFIX)?;
            Some((key.to_owned(), option.text_at("value").unwrap_or_default().to_owned()))
        };
        let mut marks: BTreeMap<_, _> = extra_config.iter().filter_map(entry).collect();
        marks.retain(|_, value| !value.is_empty());
        Marks(marks)
    }

    /// Marks for a new owner, which also remove those of any earlier one.
    pub fn claim(vm: &NewVm, instance_uuid: &str, earlier: &Marks) -> Marks {
        let blank = Marks(earlier.0.keys().map(|key| (key.clone(), String::new())).collect());
        let tagged = vm.tags.pairs().into_iter().fold(blank, |marks, (key, value)| marks.with(key, value));
        tagged.with(BOUND_TO, instance_uuid).with(SITE, &vm.site)
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Marks {
        self.0.insert(key.into(), value.to_string());
        self
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// The owner's tags, if they are meant for the VM with this instance UUID.
    pub fn tags(&self, instance_uuid: &str) -> Option<Tags> {
        Tags::read(|key| self.get(key)).filter(|_| self.get(BOUND_TO) == Some(instance_uuid))
    }

    /// The owner's tags, whichever VM they are meant for.
    pub fn read_unverified_tags(&self) -> Option<Tags> {
        self.tags(self.get(BOUND_TO)?)
    }

    /// As the `extraConfig` of a change.
    pub fn options(self) -> impl Iterator<Item = Element> {
        self.0.into_iter().map(|(key, value)| option((format!("{PREFIX}{key}"), value)))
    }
}

pub fn option((key, value): (String, String)) -> Element {
    let value = Element::leaf("value", value).of_class("xsd:string");
    Element::new("extraConfig", [Element::leaf("key", key), value]).of_class("OptionValue")
}

/// The instance UUID that a machine's clone gets, by which it is found when the reply was lost.
pub fn instance_uuid(vm: &VmRef) -> String {
    let owner = json!([vm.installation, vm.pool.namespace, vm.pool.name, vm.machine]).to_string();
    let hash = blake3::hash(owner.as_bytes());
    uuid::Builder::from_random_bytes(std::array::from_fn(|index| hash.as_bytes()[index])).into_uuid().to_string()
}

#[cfg(test)]
mod tests {
    use herdbook_actors::PoolKey;

    use super::*;

    #[test]
    fn the_instance_uuid_is_pinned() {
        let pool = PoolKey::new("default", "workers");
        let vm = VmRef { installation: "one".into(), pool, machine: "workers-x7k2p".into(), site: "".into(), id: None };
        assert_eq!(instance_uuid(&vm), "2c232972-9fc1-4597-9b8b-1411deb37c0e");
    }
}
