//! The XML of a new domain and of its volumes. Every value that comes from a user or a host is escaped.

use quick_xml::escape::escape;
use roxmltree::{Document, Node};

use super::error::Error;
use super::owner::{Owner, XML_NAMESPACE, XML_PREFIX};
use super::section::{NetworkSource, Section};
use super::storage::BaseImage;

const ARCHITECTURE: &str = "x86_64";
/// The oldest model with x86-64-v2, which current distributions require. It has no AVX, which is slow to emulate.
const EMULATED_CPU: &str = "<cpu mode='custom' check='none'><model>Nehalem</model></cpu>";
const HOST_CPU: &str = "<cpu mode='host-passthrough'/>";
/// Only the owner may read a volume: the seed contains a bootstrap token, and the overlay the kubelet's key.
const VOLUME_PERMISSIONS: &str = "<permissions><mode>0600</mode></permissions>";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accelerator {
    Kvm,
    Emulation,
}

impl Accelerator {
    /// Selects KVM if the host's capabilities offer it.
    pub fn from_capabilities(xml: &str) -> Result<Accelerator, Error> {
        let document = Document::parse(xml)?;
        let is_architecture = |node: &Node| node.has_tag_name("arch") && node.attribute("name") == Some(ARCHITECTURE);
        let domains = document.descendants().filter(is_architecture).flat_map(|architecture| architecture.children());
        let types: Vec<_> = domains.filter_map(|domain| domain.attribute("type")).collect();
        if types.contains(&"kvm") {
            Ok(Accelerator::Kvm)
        } else if types.contains(&"qemu") {
            Ok(Accelerator::Emulation)
        } else {
            Err(Error::Prerequisite(format!("the host has no QEMU for {ARCHITECTURE} guests")))
        }
    }
}

/// Returns the first element at `path` below the root element.
pub fn find_element<'a>(document: &'a Document<'a>, path: &[&str]) -> Option<Node<'a, 'a>> {
    let find_child = |parent: Node<'a, 'a>, name: &&str| parent.children().find(|child| child.has_tag_name(*name));
    path.iter().try_fold(document.root_element(), find_child)
}

/// Returns the path or name of each disk of a domain, without backing files.
pub fn list_attached_disks(domain_xml: &str) -> Result<Vec<String>, Error> {
    let document = Document::parse(domain_xml)?;
    let disk_elements = document.descendants().filter(|node| node.has_tag_name("disk"));
    let sources = disk_elements.flat_map(|disk| disk.children()).filter(|node| node.has_tag_name("source"));
    let names =
        sources.filter_map(|source| ["file", "dev", "volume", "name"].iter().find_map(|key| source.attribute(*key)));
    Ok(names.map(str::to_owned).collect())
}

pub struct DomainTemplate<'a> {
    pub section: &'a Section,
    pub accelerator: Accelerator,
    pub memory_bytes: u64,
    /// The directory of the storage pool.
    pub volume_directory: &'a str,
    /// The directory for the log of the serial console, if it is logged.
    pub log_directory: Option<&'a str>,
}

impl DomainTemplate<'_> {
    /// Disks are given by path, because libvirt's AppArmor driver does not resolve a disk of the type `volume`. There
    /// is a video device because GRUB in some cloud images does not boot without one.
    pub fn format_domain(&self, owner: &Owner) -> String {
        let (name, uuid, attributes) = (escape(&*owner.tags.machine.name), owner.uuid, owner.format_attributes());
        let (cpu_count, memory_kib) = (self.section.cpus, self.memory_bytes.div_ceil(1024));
        let (domain_type, cpu) = match self.accelerator {
            Accelerator::Kvm => ("kvm", HOST_CPU),
            Accelerator::Emulation => ("qemu", EMULATED_CPU),
        };
        let [overlay, seed] =
            owner.get_volume_names().map(|volume| escape(format!("{}/{volume}", self.volume_directory)).into_owned());
        let interfaces: String = self.section.list_network_sources().map(format_interface).collect();
        let format_log = |directory| format!("<log file='{}/{name}-console.log' append='on'/>", escape(directory));
        let console_log = self.log_directory.map(format_log).unwrap_or_default();
        format!(
            "<domain type='{domain_type}'>
              <name>{name}</name>
              <uuid>{uuid}</uuid>
              <metadata><{XML_PREFIX}:owner xmlns:{XML_PREFIX}='{XML_NAMESPACE}'{attributes}/></metadata>
              <memory unit='KiB'>{memory_kib}</memory>
              <vcpu>{cpu_count}</vcpu>
              <os><type arch='{ARCHITECTURE}' machine='q35'>hvm</type><boot dev='hd'/></os>
              <features><acpi/><apic/></features>
              {cpu}
              <clock offset='utc'/>
              <on_poweroff>destroy</on_poweroff>
              <on_reboot>restart</on_reboot>
              <on_crash>destroy</on_crash>
              <pm><suspend-to-mem enabled='no'/><suspend-to-disk enabled='no'/></pm>
              <devices>
                <disk type='file' device='disk'>
                  <driver name='qemu' type='qcow2' discard='unmap'/>
                  <source file='{overlay}'/>
                  <target dev='vda' bus='virtio'/>
                </disk>
                <disk type='file' device='disk'>
                  <driver name='qemu' type='raw'/>
                  <source file='{seed}'/>
                  <target dev='vdb' bus='virtio'/>
                  <readonly/>
                </disk>
                {interfaces}
                <serial type='pty'>{console_log}</serial>
                <video><model type='vga'/></video>
                <rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>
                <panic model='isa'/>
                <controller type='usb' model='none'/>
                <memballoon model='none'/>
              </devices>
            </domain>"
        )
    }
}

fn format_interface(source: NetworkSource) -> String {
    let (kind, name) = match source {
        NetworkSource::Network(name) => ("network", name),
        NetworkSource::Bridge(name) => ("bridge", name),
    };
    format!("<interface type='{kind}'><source {kind}='{}'/><model type='virtio'/></interface>", escape(name))
}

pub fn format_overlay_volume(name: &str, image: &BaseImage) -> String {
    let (name, capacity) = (escape(name), image.overlay_bytes);
    let (image_path, image_format) = (escape(&image.path), escape(&image.format));
    format!(
        "<volume>
          <name>{name}</name>
          <capacity>{capacity}</capacity>
          <allocation>0</allocation>
          <target><format type='qcow2'/><compat>1.1</compat>{VOLUME_PERMISSIONS}</target>
          <backingStore><path>{image_path}</path><format type='{image_format}'/></backingStore>
        </volume>"
    )
}

pub fn format_seed_volume(name: &str, capacity: usize) -> String {
    let (name, target) = (escape(name), format!("<target><format type='raw'/>{VOLUME_PERMISSIONS}</target>"));
    format!("<volume><name>{name}</name><capacity>{capacity}</capacity>{target}</volume>")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::owner::tests::create_owner;
    use super::super::section::tests::create_raw_config;
    use super::*;

    #[test]
    fn kvm_is_selected_only_if_offered_for_the_guest_architecture() {
        let select_accelerator = |architecture: &str, domains: &str| {
            let xml =
                format!("<capabilities><guest><arch name='{architecture}'>{domains}</arch></guest></capabilities>");
            Accelerator::from_capabilities(&xml).ok()
        };
        let both = "<domain type='qemu'/><domain type='kvm'/>";
        assert_eq!(select_accelerator("x86_64", both), Some(Accelerator::Kvm));
        assert_eq!(select_accelerator("x86_64", "<domain type='qemu'/>"), Some(Accelerator::Emulation));
        assert_eq!(select_accelerator("aarch64", both), None);
    }

    #[test]
    fn markup_in_names_remains_text() {
        let text = "a'><disk>&\"";
        let section = serde_json::from_value(create_raw_config(json!({"networks": [{"bridge": text}]}))).unwrap();
        let template = DomainTemplate {
            section: &section,
            accelerator: Accelerator::Kvm,
            memory_bytes: 1 << 30,
            volume_directory: text,
            log_directory: Some(text),
        };
        let owner = create_owner();
        let xml = template.format_domain(&owner);
        let document = Document::parse(&xml).unwrap();
        let get_attribute = |path: &[&str], name: &str| find_element(&document, path).unwrap().attribute(name).unwrap();
        assert_eq!(get_attribute(&["devices", "interface", "source"], "bridge"), text);
        assert!(get_attribute(&["devices", "disk", "source"], "file").starts_with(text));
        assert_eq!(Some(get_attribute(&["metadata", "owner"], "zone")), owner.tags.machine.zone.as_deref());
        assert_eq!((get_attribute(&[], "type"), get_attribute(&["cpu"], "mode")), ("kvm", "host-passthrough"));
    }
}
