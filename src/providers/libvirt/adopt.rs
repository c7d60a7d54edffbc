//! Writes an owner into the metadata of an existing domain.

use herdbook_actors::{Accepted, CallError};
use jiff::Timestamp;
use uuid::Uuid;

use super::error::{Error, to_call_error};
use super::host::Host;
use super::hosts::Hosts;
use super::owner::Owner;
use super::record::{DomainRecord, read_owner_element};
use super::resolve::{HostRecord, PROVIDER_ID_PREFIX, Resolution, resolve_records};
use super::status::History;
use crate::providers::Order;
use crate::providers::driver::adopted;

pub async fn adopt_domain(hosts: &Hosts, order: &Order<'_>, provider_id: &str) -> Result<Accepted, CallError> {
    let uuid = provider_id.to_ascii_lowercase().strip_prefix(PROVIDER_ID_PREFIX).and_then(|uuid| uuid.parse().ok());
    let uuid = uuid.ok_or_else(|| CallError::refused(format!("provider ID {provider_id:?} is not libvirt://UUID")))?;
    let mut records = Vec::new();
    for host in &hosts.0 {
        // An earlier call may have written the owner, so a failed read is a refusal only the first time.
        let to_error = |error| if order.vm.repeat { CallError::unknown(error) } else { CallError::refused(error) };
        records.extend(read_candidate(host, uuid, order).await.map_err(to_error)?);
    }
    if let Some(other) = records.iter().map(|found| &found.record.owner).find(|owner| !owner.matches(&order.vm_ref())) {
        let (machine, pool) = (&other.tags.machine.name, &other.tags.pool);
        let installation = &other.tags.installation;
        return Err(CallError::refused(format!(
            "domain {uuid} is already machine {machine} of pool {pool} in installation {installation}"
        )));
    }
    let Resolution::Exists(primary, owned) = resolve_records(&records, Timestamp::now()) else {
        return Err(CallError::refused(format!("no host of the pool has a domain with the UUID {uuid}")));
    };
    let connection = hosts.get_connection(primary).await.map_err(CallError::unknown)?;
    let result = primary.record.write_owner(&connection, &primary.record.owner).await;
    result.map_err(|error| to_call_error(&format!("write the metadata of domain {uuid}"), error))?;
    Ok(adopted(owned.vm))
}

/// Reads the domain with its current owner or, if it has none, with the owner that `order` gives it.
async fn read_candidate(host: &Host, uuid: Uuid, order: &Order<'_>) -> Result<Option<HostRecord>, Error> {
    let connection = host.get_connection().await?;
    let Some(domain) = connection.find_domain_by_uuid(uuid).await? else { return Ok(None) };
    let (xml, is_persistent) = read_owner_element(&connection, &domain).await?;
    let owner = xml.and_then(|xml| Owner::parse(&xml, uuid)).unwrap_or_else(|| Owner {
        tags: order.vm.tags.clone(),
        uuid,
        created: None,
        storage_pool: None,
        is_unstarted: false,
        is_migrated: false,
    });
    let record = DomainRecord::read_with_owner(&connection, &domain, owner, is_persistent, History::None).await?;
    Ok(Some(HostRecord { site: host.site.clone(), is_reachable: true, record }))
}
