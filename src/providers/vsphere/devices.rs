//! A VM's disks and network cards.

use super::vim::Element;

pub const PATH: &str = "config.hardware.device";
const CARDS: [&str; 5] =
    ["VirtualE1000", "VirtualVmxnet", "VirtualPCNet32", "VirtualSriovEthernetCard", "VirtualEthernetCard"];

/// The disks that herdbook may destroy, each by something that identifies it.
#[derive(Debug, PartialEq)]
pub struct OwnDisks(Vec<String>);

impl OwnDisks {
    /// What cannot be read names no disk.
    pub fn parse(mark: Option<&str>) -> OwnDisks {
        OwnDisks(mark.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default())
    }

    /// The disks of a clone that has yet to be made, which keeps its template's device keys.
    pub fn cloned_from(template: &[Element]) -> OwnDisks {
        OwnDisks(disks(template).into_iter().filter_map(slot).collect())
    }

    /// These very disks, and no other that later takes their place.
    pub fn exactly<'a>(disks: impl IntoIterator<Item = &'a Element>) -> OwnDisks {
        OwnDisks(disks.into_iter().filter_map(identity).collect())
    }

    pub fn holds(&self, disk: &Element) -> bool {
        !is_volume(disk) && [identity(disk), slot(disk)].iter().flatten().any(|name| self.0.contains(name))
    }

    pub fn to_mark(&self) -> String {
        serde_json::json!(self.0).to_string()
    }
}

/// The UUID outlasts a snapshot and a move to another datastore, which both change the file. But a copy of a disk can
/// have it too, as can the disk of each clone of one template, so the slot is part of it.
fn identity(disk: &Element) -> Option<String> {
    Some(format!("{} {}", slot(disk)?, disk.text_at("backing.uuid").or(file(disk))?))
}

/// A first-class disk, as every CSI volume is, has a life of its own.
pub fn is_volume(disk: &Element) -> bool {
    disk.at("vDiskId").is_some()
}

fn slot(disk: &Element) -> Option<String> {
    Some(format!("key {}", disk.text_at("key")?))
}

pub fn file(disk: &Element) -> Option<&str> {
    disk.text_at("backing.fileName")
}

/// In the order of their controllers and units.
pub fn disks(devices: &[Element]) -> Vec<&Element> {
    let mut disks: Vec<_> = devices.iter().filter(|device| device.is("VirtualDisk")).collect();
    disks.sort_by_key(|disk| (number(disk, "controllerKey"), number(disk, "unitNumber")));
    disks
}

pub fn cards(devices: &[Element]) -> impl Iterator<Item = &Element> {
    let is_card = |class: &String| CARDS.iter().any(|family| class.starts_with(family));
    devices.iter().filter(move |device| device.class.as_ref().is_some_and(is_card))
}

/// The MAC address of the card on the network that this backing names.
pub fn mac_address<'a>(devices: &'a [Element], backing: &Element) -> Option<&'a str> {
    fn network(backing: &Element) -> Option<&str> {
        ["deviceName", "port.portgroupKey", "opaqueNetworkId"].into_iter().find_map(|path| backing.text_at(path))
    }
    cards(devices).find(|card| card.at("backing").and_then(network) == network(backing))?.text_at("macAddress")
}

/// With no `fileOperation`, a disk's file stays.
pub fn detach(device: &Element) -> Element {
    change("remove", device.clone())
}

pub fn add_card(index: usize, backing: &Element) -> Element {
    let states = [("startConnected", true), ("allowGuestControl", true), ("connected", false)];
    let connectable = Element::new("connectable", states.map(|(name, state)| Element::leaf(name, state)));
    // A negative key stands for one that vCenter chooses.
    let key = Element::leaf("key", format!("-{}", 100 + index));
    change("add", Element::new("device", [key, backing.clone(), connectable]).of_class("VirtualVmxnet3"))
}

/// The change, if one is needed, that gives the first disk this size.
pub fn grow_first_disk(devices: &[Element], kib: Option<u64>) -> Result<Option<Element>, String> {
    let Some(kib) = kib else { return Ok(None) };
    let mut disk = Element::clone(disks(devices).first().ok_or("diskSize is set, but the template has no disk")?);
    let present = number(&disk, "capacityInKB").unwrap_or_default();
    if present > kib {
        return Err(format!("diskSize is below the {}Mi of the template's disk, which cannot shrink", present >> 10));
    }
    for field in &mut disk.children {
        match field.name.as_str() {
            "capacityInKB" => field.text = kib.to_string(),
            "capacityInBytes" => field.text = (kib << 10).to_string(),
            _ => {}
        }
    }
    Ok((present < kib).then(|| change("edit", disk)))
}

fn change(operation: &str, mut device: Element) -> Element {
    device.name = "device".into();
    Element::new("deviceChange", [Element::leaf("operation", operation), device])
}

fn number(device: &Element, path: &str) -> Option<u64> {
    device.text_at(path)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn disk(key: u32, file: &str, uuid: &str) -> Element {
        let backing = Element::new("backing", [Element::leaf("fileName", file), Element::leaf("uuid", uuid)]);
        Element::new("VirtualDevice", [Element::leaf("key", key), backing]).of_class("VirtualDisk")
    }

    #[test]
    fn a_disk_is_known_after_a_move_and_another_in_its_place_is_not() {
        let own = OwnDisks::parse(Some(&OwnDisks::exactly([&disk(2000, "[a] w/w.vmdk", "6000-1")]).to_mark()));
        assert!(own.holds(&disk(2000, "[b] w/w-000001.vmdk", "6000-1")));
        assert!(!own.holds(&disk(2000, "[a] w/w.vmdk", "6000-2")));
    }

    #[test]
    fn another_clones_disk_that_is_attached_beside_its_own_is_not_its_own() {
        let own = OwnDisks::exactly([&disk(2000, "[a] w/w.vmdk", "6000-1")]);
        assert!(!own.holds(&disk(2001, "[a] rescued/rescued.vmdk", "6000-1")));
    }

    #[test]
    fn a_disk_that_became_a_volume_or_a_damaged_mark_destroys_nothing() {
        let mut volume = disk(2000, "[a] w/w.vmdk", "6000-1");
        let own = OwnDisks::exactly([&volume]);
        assert!(!OwnDisks::parse(Some("6000-1")).holds(&volume));
        volume.children.push(Element::new("vDiskId", [Element::leaf("id", "1")]));
        assert!(!own.holds(&volume));
    }
}
