//! The checks of `herdbook doctor`.

use std::collections::BTreeSet;

use super::error::Error;
use super::host::Host;
use super::hosts::Hosts;
use super::owner::parse_volume_name;
use super::rpc::Connection;
use super::section::{NetworkSource, Section};
use super::storage::FilePool;
use super::xml::Accelerator;
use crate::providers::{Check, Pool};

const MAX_LISTED_VOLUMES: usize = 10;

pub async fn check_hosts(pool: &Pool, section: &Section, hosts: &Hosts) -> Vec<Check> {
    // The check for orphaned volumes needs every reachable host's list of domains.
    hosts.list_connection_errors().await;
    let host_checks = futures::future::join_all(hosts.0.iter().map(|host| check_host(host, section, hosts))).await;
    let zones = pool.spec.zones.iter().map(|zone| Some(&**zone)).chain(pool.spec.zones.is_empty().then_some(None));
    let uris: Result<Vec<_>, _> = zones.map(|zone| section.get_uri(zone)).collect();
    [Check::new("a libvirt host for each zone", &uris)].into_iter().chain(host_checks.into_iter().flatten()).collect()
}

async fn check_host(host: &Host, section: &Section, hosts: &Hosts) -> Vec<Check> {
    let site = &host.site;
    let connection = host.get_connection().await;
    let mut checks = vec![Check::new(format!("connection to {site}"), &connection)];
    let Ok(connection) = connection else { return checks };

    let accelerator = async { Accelerator::from_capabilities(&connection.get_capabilities().await?) }.await;
    let hypervisor = if matches!(accelerator, Ok(Accelerator::Emulation)) { "QEMU without KVM" } else { "QEMU" };
    checks.push(Check::new(format!("{hypervisor} on {site}"), &accelerator));

    let storage = FilePool::read(&connection, &section.storage_pool).await;
    checks.push(Check::new(format!("storage pool {} on {site}", section.storage_pool), &storage));
    if let Ok(storage) = storage {
        let image = storage.read_image(&connection, section).await;
        checks.push(Check::new(format!("image {} on {site}", section.image), &image));
        let orphans = check_orphaned_volumes(host, &connection, &storage, hosts).await;
        checks.push(Check::new(format!("no orphaned volumes on {site}"), &orphans));
    }

    for source in section.list_network_sources() {
        let (subject, result) = match source {
            NetworkSource::Network(name) => match connection.is_network_active(name).await {
                Ok(is_active) => (format!("network {name}"), is_active.ok_or("it is not active".to_owned())),
                Err(error) => (format!("network {name}"), Err(error.to_string())),
            },
            NetworkSource::Bridge(name) => match connection.has_interface(name).await {
                Ok(exists) => (format!("bridge {name}"), exists.ok_or("it does not exist".to_owned())),
                // libvirt's interface driver is optional, and without it a bridge cannot be checked.
                Err(_) => continue,
            },
        };
        checks.push(Check::new(format!("{subject} on {site}"), &result));
    }
    checks
}

/// Fails if herdbook created a volume for a domain that no host of the pool has, such as that of an abandoned machine.
async fn check_orphaned_volumes(
    host: &Host,
    connection: &Connection,
    storage: &FilePool,
    hosts: &Hosts,
) -> Result<(), Error> {
    let volumes = connection.list_volumes(&storage.pool).await?;
    let usage = host.usage.get_usage(connection, &storage.pool).await?;
    let has_domain = |uuid| hosts.get_cached_records(uuid).iter().any(|found| found.record.is_present());
    let is_orphaned = |name: &String| parse_volume_name(name).is_some_and(|uuid| !has_domain(uuid));
    let names = volumes.into_iter().map(|volume| volume.name).filter(|name| !usage.is_attached(name));
    let orphans: BTreeSet<String> = names.filter(is_orphaned).collect();
    if orphans.is_empty() {
        return Ok(());
    }
    let listed: Vec<&str> = orphans.iter().take(MAX_LISTED_VOLUMES).map(String::as_str).collect();
    Err(Error::Prerequisite(format!(
        "{} volumes have no domain on a reachable host of the pool; delete them unless a guest on another host uses \
         them: {}",
        orphans.len(),
        listed.join(", ")
    )))
}
