//! Creates a VM: defines the domain, creates its volumes, and starts it.
//!
//! The definition comes first and implies the names of the volumes, so a create that is interrupted at any point
//! leaves nothing without an owner. The UUID is random, so the define call can overwrite no other domain.

use herdbook_actors::{Accepted, CallError, Power};
use jiff::Timestamp;
use uuid::Uuid;

use super::delete::delete_records;
use super::error::{Error, to_call_error};
use super::host::Host;
use super::hosts::{Hosts, Search};
use super::owner::Owner;
use super::record::DomainRecord;
use super::resolve::{HostRecord, PROVIDER_ID_PREFIX, Resolution, create_vm, resolve_records};
use super::rpc::{Connection, Domain, RpcError};
use super::section::Section;
use super::seed::build_seed_image;
use super::status::Status;
use super::storage::{BaseImage, FilePool};
use super::xml::{Accelerator, DomainTemplate, format_overlay_volume, format_seed_volume};
use crate::providers::Order;

/// Where a system daemon keeps the logs of its domains.
const LOG_DIRECTORY: &str = "/var/log/libvirt/qemu";
const EMPTY_USER_DATA: &[u8] = b"#cloud-config\n";

pub async fn create_domain(hosts: &Hosts, section: &Section, order: &Order<'_>) -> Result<Accepted, CallError> {
    let host = select_host(hosts, section, order).map_err(CallError::refused)?;
    let connection = host.get_connection().await.map_err(CallError::refused)?;
    let (accelerator, storage, image) = read_prerequisites(&connection, section)
        .await
        .map_err(|error| CallError::refused(format!("cannot create a domain on {}: {error}", host.site)))?;
    let owner = Owner {
        tags: order.vm.tags.clone(),
        uuid: Uuid::new_v4(),
        created: Some(Timestamp::now().as_millisecond()),
        storage_pool: Some(section.storage_pool.clone()),
        is_unstarted: true,
        is_migrated: false,
    };
    let seed = build_seed(order, owner.uuid).await?;
    let template = DomainTemplate {
        section,
        accelerator,
        memory_bytes: section.get_memory_bytes().map_err(CallError::refused)?,
        volume_directory: &storage.directory,
        log_directory: host.uri().is_system().then_some(LOG_DIRECTORY),
    };
    let domain = define_domain(host, &connection, &template.format_domain(&owner), order).await?;
    let record = DomainRecord::new(domain, owner, Status::Unstarted);

    if let Err(error) = create_volumes_and_start(&connection, &record, (&storage, &image), &seed).await {
        let error = to_call_error(&format!("create domain {} on {}", record.domain.name, host.site), error);
        if let CallError::Refused { .. } = error {
            let records = [HostRecord { site: host.site.clone(), is_reachable: true, record }];
            let rollback = delete_records(hosts, &records[0].record.owner, &records).await;
            rollback.map_err(|cause| CallError::unknown(format!("{error}; the rollback also failed: {cause}")))?;
        }
        return Err(error);
    }
    let record = DomainRecord { status: Status::Running, ..record };
    let owner = Owner { is_unstarted: false, ..record.owner.clone() };
    if let Err(error) = record.write_owner(&connection, &owner).await {
        tracing::debug!(domain = record.domain.name, %error, "failed to record the first start; the watch will retry");
    }
    let note = (accelerator == Accelerator::Emulation).then(|| "the host has no KVM, so the guest is emulated".into());
    Ok(Accepted { vm: Some(create_vm(owner.uuid, &host.site, Power::Running, None)), note })
}

/// Returns the domain that an earlier create started. One that it only defined is deleted, because its seed may be
/// incomplete or its template outdated.
pub async fn resume_create(hosts: &Hosts, section: &Section, order: &Order<'_>) -> Result<Option<Accepted>, Error> {
    let Search { records, unreachable, .. } = hosts.search_vm(&order.vm_ref()).await?;
    // Only the host of the machine's zone has to be reachable.
    let target = select_host(hosts, section, order).ok().map(|host| &host.site);
    if let Some((_, error)) = unreachable.into_iter().find(|(site, _)| target.is_none_or(|target| site == target)) {
        return Err(error);
    }
    match resolve_records(&records, Timestamp::now()) {
        Resolution::Exists(primary, _) if primary.record.is_being_created() => {
            hosts.get_connection(primary).await?;
            delete_records(hosts, &primary.record.owner, &records).await.map(|()| None)
        }
        Resolution::Exists(_, owned) => Ok(Some(Accepted { vm: Some(owned.vm), note: None })),
        Resolution::Destroyed(_) | Resolution::Missing => Ok(None),
    }
}

fn select_host<'a>(hosts: &'a Hosts, section: &Section, order: &Order<'_>) -> Result<&'a Host, String> {
    let uri = section.get_uri(order.vm.tags.machine.zone.as_deref())?;
    Ok(hosts.find_host(&uri.to_string()).expect("the hosts are those of the section"))
}

async fn read_prerequisites(
    connection: &Connection,
    section: &Section,
) -> Result<(Accelerator, FilePool, BaseImage), Error> {
    let accelerator = Accelerator::from_capabilities(&connection.get_capabilities().await?)?;
    let storage = FilePool::read(connection, &section.storage_pool).await?;
    let image = storage.read_image(connection, section).await?;
    Ok((accelerator, storage, image))
}

async fn build_seed(order: &Order<'_>, uuid: Uuid) -> Result<Vec<u8>, CallError> {
    let user_data = order.user_data(&format!("{PROVIDER_ID_PREFIX}{uuid}")).await?;
    if user_data.as_ref().is_some_and(|user_data| user_data.is_ignition()) {
        return Err(CallError::refused(
            "the user data is an Ignition config, but a NoCloud seed serves only cloud-init",
        ));
    }
    let content = user_data.as_ref().map_or(EMPTY_USER_DATA, |user_data| user_data.expose());
    Ok(build_seed_image(uuid, &order.vm.tags.machine.name, content))
}

async fn define_domain(
    host: &Host,
    connection: &Connection,
    xml: &str,
    order: &Order<'_>,
) -> Result<Domain, CallError> {
    let name = &order.vm.tags.machine.name;
    let error = match connection.define_domain(xml).await {
        Ok(domain) => return Ok(domain),
        Err(error) => to_call_error(&format!("define domain {name} on {}", host.site), error),
    };
    // The name may be taken by an earlier attempt whose define call was delayed. A refusal would free its slot.
    if let Some(domain) = connection.find_domain_by_name(name).await.map_err(|_| CallError::unknown(&error))? {
        let record = host.read_record(connection, &domain).await.map_err(|_| CallError::unknown(&error))?;
        if record.is_some_and(|record| record.owner.matches(&order.vm_ref())) {
            return Err(CallError::unknown(error));
        }
    }
    Err(error)
}

async fn create_volumes_and_start(
    connection: &Connection,
    record: &DomainRecord,
    (storage, image): (&FilePool, &BaseImage),
    seed: &[u8],
) -> Result<(), RpcError> {
    let [overlay_name, seed_name] = record.owner.get_volume_names();
    connection.create_volume(&storage.pool, &format_overlay_volume(&overlay_name, image)).await?;
    let seed_volume = connection.create_volume(&storage.pool, &format_seed_volume(&seed_name, seed.len())).await?;
    connection.upload_volume(&seed_volume, seed).await?;
    connection.start_domain(&record.domain).await
}
