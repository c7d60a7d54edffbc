//! Deletes a VM. Its definition is removed last, so an interrupted delete leaves no volume without an owner.

use herdbook_actors::{CallError, VmRef};
use jiff::Timestamp;
use uuid::Uuid;

use super::error::Error;
use super::hosts::{Hosts, Search};
use super::owner::{Owner, format_volume_names};
use super::record::DomainRecord;
use super::resolve::{HostRecord, Resolution, resolve_records};
use super::rpc::{Connection, ErrorCode, RpcResultExt, XmlScope};
use super::status::Status;
use super::storage::refresh_storage_pool;
use super::xml::list_attached_disks;

/// `storage_pool` is where the volumes are looked up if no record of the domain is left.
pub async fn delete_vm(hosts: &Hosts, storage_pool: &str, vm: &VmRef) -> Result<(), CallError> {
    let Search { records, uncertainty, .. } = hosts.search_vm(vm).await.map_err(CallError::refused)?;
    let refuse = |cause: &dyn std::fmt::Display| CallError::refused(format!("cannot delete {}: {cause}", vm.machine));
    let to_unknown = |error: Error| CallError::unknown(format!("failed to delete {}: {error}", vm.machine));
    let has_definition = records.iter().any(|found| found.record.is_present());
    let primary = match (resolve_records(&records, Timestamp::now()), &uncertainty) {
        (Resolution::Destroyed(primary), _) if primary.record.is_deleted && !has_definition => return Ok(()),
        (Resolution::Exists(primary, _) | Resolution::Destroyed(primary), _) => primary,
        (Resolution::Missing, Some(error)) => return Err(refuse(error)),
        (Resolution::Missing, None) => {
            let recorded_pool = records.iter().find_map(|found| found.record.owner.storage_pool.as_deref());
            return delete_orphaned_volumes(hosts, recorded_pool.unwrap_or(storage_pool), vm).await.map_err(to_unknown);
        }
    };
    if records.iter().any(|found| found.is_reachable && found.record.status == Status::Migrating) {
        return Err(refuse(&"its domain is being migrated"));
    }
    let is_migrated = primary.record.status == Status::Migrated;
    // A definition that is left on an unreachable host would return as a VM that cannot be deleted.
    let has_unreachable_definition = records.iter().any(|found| !found.is_reachable && found.record.is_present());
    match uncertainty {
        Some(error) if is_migrated || has_unreachable_definition || primary.may_be_old_definition(&vm.site) => {
            Err(refuse(&error))
        }
        None if is_migrated => {
            Err(refuse(&"its domain has migrated to a host that is not in spec.provider.libvirt.zones"))
        }
        _ => delete_records(hosts, &primary.record.owner, &records).await.map_err(to_unknown),
    }
}

/// Returns the sources of the domain's disks that herdbook did not create.
pub async fn list_retained_disks(hosts: &Hosts, vm: &VmRef) -> Result<Vec<String>, Error> {
    let Search { records, .. } = hosts.search_vm(vm).await?;
    let primary = match resolve_records(&records, Timestamp::now()) {
        Resolution::Exists(primary, _) if primary.record.is_present() => primary,
        _ => return Ok(Vec::new()),
    };
    let xml = hosts.get_connection(primary).await?.get_domain_xml(&primary.record.domain, XmlScope::Current).await?;
    let own_volumes = primary.record.owner.get_volume_names();
    let mut sources = list_attached_disks(&xml)?;
    sources.retain(|source| !own_volumes.iter().any(|volume| source.ends_with(volume)));
    Ok(sources)
}

/// Powers off and undefines the domain on every host that has it, and deletes its volumes.
pub async fn delete_records(hosts: &Hosts, owner: &Owner, records: &[HostRecord]) -> Result<(), Error> {
    let mut present: Vec<_> = records.iter().filter(|found| found.record.is_present()).collect();
    // If only a migration's source remained, it would suggest that the guest runs elsewhere.
    present.sort_by_key(|found| found.record.status != Status::Migrated);
    for found in &present {
        power_off_domain(&*hosts.get_connection(found).await?, &found.record).await?;
    }
    if let Some(storage_pool) = &owner.storage_pool {
        delete_volumes(hosts, storage_pool, (&owner.tags.machine.name, owner.uuid), records).await?;
    }
    hosts.0.iter().for_each(|host| host.mark_deleted(owner.uuid));
    for found in &present {
        let result = hosts.get_connection(found).await?.undefine_domain(&found.record.domain).await;
        result.ignore_code(ErrorCode::NoDomain)?;
    }
    for host in &hosts.0 {
        host.forget_migration(owner.uuid);
        host.notify_watches(owner.uuid);
    }
    Ok(())
}

/// Deletes the volumes of a domain that was removed without herdbook seeing how. The actors ask for that only once the
/// machine's removal is decided and its Node is not Ready, or its cluster is annotated as gone.
async fn delete_orphaned_volumes(hosts: &Hosts, storage_pool: &str, vm: &VmRef) -> Result<(), Error> {
    let Some(uuid) = vm.id.as_ref().and_then(|id| id.parse().ok()) else { return Ok(()) };
    for host in &hosts.0 {
        let has_other_owner = host.get_record(uuid).is_some_and(|found| !found.record.owner.matches(vm));
        if has_other_owner || host.get_connection().await?.find_domain_by_uuid(uuid).await?.is_some() {
            return Ok(());
        }
    }
    delete_volumes(hosts, storage_pool, (&vm.machine, uuid), &[]).await
}

async fn power_off_domain(connection: &Connection, record: &DomainRecord) -> Result<(), Error> {
    if !record.is_persistent && record.owner.storage_pool.is_some() {
        // A transient domain vanishes when it stops, and with it the record of its volumes.
        connection.define_domain(&connection.get_domain_xml(&record.domain, XmlScope::Inactive).await?).await?;
    }
    // Also sent to a domain that was inactive when it was read, in case it has been started since.
    let result = connection.destroy_domain(&record.domain).await;
    let was_destroyed = result.ignore_code(ErrorCode::OperationInvalid).ignore_code(ErrorCode::NoDomain)?.flatten();
    if was_destroyed.is_none() && record.status.is_active() {
        // A migration may have completed since the read, so the next attempt has to find out how the guest stopped.
        return Err(Error::StoppedDuringDelete { name: record.domain.name.clone() });
    }
    Ok(())
}

/// Deletes the overlay and the seed, unless something else uses one of them. Hosts may share their storage, and a
/// migration may have copied it, so every reachable host is checked.
async fn delete_volumes(
    hosts: &Hosts,
    storage_pool: &str,
    (machine, uuid): (&str, Uuid),
    records: &[HostRecord],
) -> Result<(), Error> {
    let volume_names = format_volume_names(machine, uuid);
    let (mut pools, mut volumes) = (Vec::new(), Vec::new());
    for host in &hosts.0 {
        // A host that does not have the domain may be unreachable, or have the storage pool inactive.
        let is_required =
            records.iter().any(|found| found.site == host.site && found.record.status != Status::Migrated);
        let connection = match host.get_connection().await {
            Err(_) if !is_required => continue,
            result => result?,
        };
        let pool = connection.get_storage_pool(storage_pool).await.ignore_code(ErrorCode::NoStoragePool)?;
        let Some(pool) = pool else { continue };
        match refresh_storage_pool(&connection, &pool).await {
            Err(error) if !is_required && error.has_code(ErrorCode::OperationInvalid) => continue,
            result => result?,
        }
        for name in &volume_names {
            volumes.extend(connection.find_volume(&pool, name).await?.map(|volume| (connection.clone(), volume)));
        }
        pools.push((host, connection, pool));
    }
    if volumes.is_empty() {
        return Ok(());
    }
    for (host, connection, pool) in pools {
        let usage = host.usage.get_usage(&connection, &pool).await?;
        for volume in &volume_names {
            if let Some(user) = usage.find_other_user(volume, uuid) {
                return Err(Error::VolumeInUse { volume: volume.clone(), user });
            }
        }
    }
    for (connection, volume) in volumes {
        connection.delete_volume(&volume).await.ignore_code(ErrorCode::NoVolume)?;
    }
    Ok(())
}
