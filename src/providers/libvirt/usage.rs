//! Finds what uses a volume. libvirt does not check that before it deletes one.

use std::collections::HashMap;
use std::sync::Arc;

use roxmltree::Document;
use tokio::sync::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::error::Error;
use super::owner::parse_volume_name;
use super::rpc::{Connection, Domain, ErrorCode, RpcError, RpcResultExt, StoragePool, Volume, XmlScope};
use super::xml::find_element;

const MAX_FILE_NAME_BYTES: usize = 255;
const MAX_DISK_SOURCES: usize = 65_536;

/// What refers to each file of one host and storage pool. Files are identified by base name, which is unique for
/// herdbook's volumes and does not depend on the mount point.
#[derive(Default)]
pub struct VolumeUsage {
    domains: HashMap<String, Vec<Domain>>,
    /// The volumes that have the key as their backing file.
    overlays: HashMap<String, Vec<String>>,
}

impl VolumeUsage {
    /// Describes a domain other than `owner` that refers to `volume`, or a volume that it backs. A volume that `owner`
    /// itself uses, such as an external snapshot, does not count.
    pub fn find_other_user(&self, volume: &str, owner: Uuid) -> Option<String> {
        let list_domains = |name: &str| self.domains.get(name).into_iter().flatten();
        if let Some(domain) = list_domains(volume).find(|domain| domain.uuid != owner) {
            return Some(format!("domain {}", domain.name));
        }
        self.overlays.get(volume)?.iter().find_map(|overlay| {
            let is_exclusive = list_domains(overlay).map(|domain| domain.uuid == owner).min() == Some(true);
            (!is_exclusive).then(|| format!("volume {overlay}"))
        })
    }

    /// Returns true if a domain refers to `volume`.
    pub fn is_attached(&self, volume: &str) -> bool {
        self.domains.contains_key(volume)
    }

    async fn scan_host(connection: &Connection, pool: &StoragePool) -> Result<VolumeUsage, Error> {
        let mut usage = VolumeUsage::default();
        let mut source_count = 0;
        for domain in connection.list_domains().await? {
            for scope in [XmlScope::Current, XmlScope::Inactive] {
                let xml = connection.get_domain_xml(&domain, scope).await.ignore_code(ErrorCode::NoDomain)?;
                for name in xml.as_deref().map(list_disk_sources).transpose()?.unwrap_or_default() {
                    source_count += 1;
                    if source_count > MAX_DISK_SOURCES {
                        return Err(RpcError::LimitExceeded { subject: "disks", limit: MAX_DISK_SOURCES }.into());
                    }
                    usage.domains.entry(name).or_default().push(domain.clone());
                }
            }
        }
        let is_foreign = |volume: &Volume| parse_volume_name(&volume.name).is_none();
        for volume in connection.list_volumes(pool).await?.into_iter().filter(is_foreign) {
            let Some(xml) = connection.get_volume_xml(&volume).await.ignore_code(ErrorCode::NoVolume)? else {
                continue;
            };
            if let Some(path) = find_element(&Document::parse(&xml)?, &["backingStore", "path"]) {
                let backing_file = get_base_name(path.text().unwrap_or_default());
                usage.overlays.entry(backing_file).or_default().push(volume.name);
            }
        }
        Ok(usage)
    }
}

/// Lets concurrent deletes share one scan of a host.
#[derive(Default)]
pub struct UsageCache(Mutex<Option<Scan>>);

struct Scan {
    started: Instant,
    storage_pool: String,
    usage: Arc<VolumeUsage>,
}

impl UsageCache {
    /// Returns the result of a scan that started after this call did. It sees the volumes of the pool's last refresh.
    pub async fn get_usage(&self, connection: &Connection, pool: &StoragePool) -> Result<Arc<VolumeUsage>, Error> {
        let requested = Instant::now();
        let mut last_scan = self.0.lock().await;
        if let Some(scan) = last_scan.as_ref().filter(|scan| scan.started > requested && scan.storage_pool == pool.name)
        {
            return Ok(scan.usage.clone());
        }
        let started = Instant::now();
        let usage = Arc::new(VolumeUsage::scan_host(connection, pool).await?);
        *last_scan = Some(Scan { started, storage_pool: pool.name.clone(), usage: usage.clone() });
        Ok(usage)
    }
}

/// Returns the base names of a domain's disks and of their backing files.
fn list_disk_sources(domain_xml: &str) -> Result<Vec<String>, Error> {
    let document = Document::parse(domain_xml)?;
    let sources = document.descendants().filter(|node| node.has_tag_name("source"));
    Ok(sources
        .filter_map(|source| source.attribute("file").or(source.attribute("volume")))
        .map(get_base_name)
        .collect())
}

fn get_base_name(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or(path);
    name[..name.floor_char_boundary(MAX_FILE_NAME_BYTES)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deep_nesting_is_rejected_and_long_names_are_truncated() {
        assert!(list_disk_sources(&format!("{}{}", "<a>".repeat(100_000), "</a>".repeat(100_000))).is_err());
        let xml = format!("<disk><source file='/images/{}'/></disk>", "a".repeat(1000));
        assert_eq!(list_disk_sources(&xml).unwrap(), ["a".repeat(MAX_FILE_NAME_BYTES)]);
    }
}
