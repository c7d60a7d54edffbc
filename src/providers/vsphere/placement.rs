//! Turns the paths and names of a pool into vCenter's objects. An error names the field at fault.

use super::network::Network;
use super::section::Section;
use super::vim::{Element, Error, Query, Ref, Result, Session};

/// Where the VMs of one zone go.
pub struct Placement<'a> {
    pub resource_pool: Ref,
    pub datastore: Option<Ref>,
    /// Each with the `backing` of a card that is connected to it.
    pub networks: Vec<(&'a Network, Element)>,
}

/// A field of the section, and the kinds of object that it may name.
pub struct Field(&'static str, &'static [&'static str]);

pub const TEMPLATE: Field = Field("template", &["VirtualMachine"]);
pub const FOLDER: Field = Field("folder", &["Folder"]);
const RESOURCE_POOL: Field = Field("resourcePool", &["ResourcePool"]);
// These two are also the properties of a cluster that list them.
const DATASTORE: Field = Field("datastore", &["Datastore"]);
const NETWORK: Field = Field("network", &["Network", "DistributedVirtualPortgroup", "OpaqueNetwork"]);

impl<'a> Placement<'a> {
    pub async fn find(session: &Session, section: &'a Section, zone: Option<&str>) -> Result<Placement<'a>> {
        let settings = section.settings(zone);
        let Some(path) = settings.resource_pool else {
            let machines = zone.map_or("a machine with no zone".into(), |zone| format!("the zone {zone:?}"));
            return Err(Error::Refused(format!("no resourcePool is set for {machines}")));
        };
        let resource_pool = RESOURCE_POOL.at(session, path).await?;
        let datastore = match settings.datastore {
            Some(name) => Some(DATASTORE.near(session, &resource_pool, name).await?),
            None => None,
        };
        let mut networks = Vec::new();
        for network in settings.networks {
            let found = NETWORK.near(session, &resource_pool, &network.name).await?;
            networks.push((network, backing(session, &found).await?));
        }
        Ok(Placement { resource_pool, datastore, networks })
    }
}

impl Field {
    pub async fn at(&self, session: &Session, path: &str) -> Result<Ref> {
        let Field(field, kinds) = self;
        match session.find_path(path).await? {
            Some(found) if kinds.contains(&found.kind.as_str()) => Ok(found),
            Some(Ref { kind, .. }) => {
                Err(Error::Refused(format!("the {field} {path:?} is a {kind}, not a {}", kinds[0])))
            }
            None => Err(self.absent(path, "vCenter")),
        }
    }

    /// Takes a path, or a name among those that the resource pool's hosts can reach.
    async fn near(&self, session: &Session, resource_pool: &Ref, name: &str) -> Result<Ref> {
        let Field(field, kinds) = self;
        if name.starts_with('/') {
            return self.at(session, name).await;
        }
        let cluster = session.read(resource_pool, &["owner"]).await?.link("owner");
        let cluster = cluster.ok_or_else(|| Error::lacking("cluster"))?;
        let mut found = session.read_through(&cluster, field, &Query { kind: kinds[0], paths: &["name"] }).await?;
        found.retain(|object| object.text("name").is_some_and(|escaped| unescape_name(escaped) == name));
        match found.as_slice() {
            [one] => Ok(one.reference.clone()),
            [] => Err(self.absent(name, "the resource pool's cluster")),
            _ => Err(Error::Refused(format!("more than one {field} is named {name:?}: give its inventory path"))),
        }
    }

    fn absent(&self, name: &str, within: &str) -> Error {
        Error::Refused(format!("the {} {name:?} is not found in {within}, or the account may not see it", self.0))
    }
}

/// Port groups are often named after a subnet, and the API escapes the slash.
pub fn unescape_name(name: &str) -> String {
    name.replace("%2f", "/").replace("%5c", "\\").replace("%25", "%")
}

async fn backing(session: &Session, network: &Ref) -> Result<Element> {
    let field = |name: &str, text: Option<&str>| text.map(|text| Element::leaf(name, text)).ok_or(Error::lacking(name));
    let (class, fields) = match network.kind.as_str() {
        "DistributedVirtualPortgroup" => {
            const SWITCH: &str = "config.distributedVirtualSwitch";
            let group = session.read(network, &["key", SWITCH]).await?;
            let switch = session.read(&group.link(SWITCH).ok_or_else(|| Error::lacking("switch"))?, &["uuid"]).await?;
            let port = [field("switchUuid", switch.text("uuid"))?, field("portgroupKey", group.text("key"))?];
            ("VirtualEthernetCardDistributedVirtualPortBackingInfo", vec![Element::new("port", port)])
        }
        "OpaqueNetwork" => {
            let segment = session.read(network, &["summary"]).await?;
            let copy = |name| field(name, segment.get("summary").and_then(|summary| summary.text_at(name)));
            ("VirtualEthernetCardOpaqueNetworkBackingInfo", vec![copy("opaqueNetworkId")?, copy("opaqueNetworkType")?])
        }
        _ => {
            let name = field("deviceName", session.read(network, &["name"]).await?.text("name"))?;
            ("VirtualEthernetCardNetworkBackingInfo", vec![name, Element::link("network", network)])
        }
    };
    Ok(Element::new("backing", fields).of_class(class))
}
