//! The hosts of one pool, and the look-up of a VM across them.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use herdbook_actors::{Identity, Name, OwnedVm, Power, Tags, VmRef};
use jiff::Timestamp;
use uuid::Uuid;

use super::error::Error;
use super::host::Host;
use super::resolve::{HostRecord, Resolution, create_vm, resolve_records};
use super::rpc::{Connection, RpcError};
use super::section::UNASSIGNED_SITE;

/// Never empty.
#[derive(Clone, PartialEq)]
pub struct Hosts(pub Vec<Arc<Host>>);

/// What the hosts have of one VM, read past the cache wherever a host is reachable.
pub struct Search {
    pub records: Vec<HostRecord>,
    /// The site and the error of each host that did not answer.
    pub unreachable: Vec<(Name, Error)>,
    /// Why the VM may be running although no record shows that: a host is unreachable, or no longer in the spec.
    pub uncertainty: Option<Error>,
}

impl Hosts {
    pub fn find_host(&self, site: &str) -> Option<&Host> {
        self.0.iter().map(Arc::as_ref).find(|host| *host.site == *site)
    }

    /// Returns false if `site` names a host that is not in the pool's spec.
    pub fn is_listed(&self, site: &str) -> bool {
        site == UNASSIGNED_SITE || self.find_host(site).is_some()
    }

    /// Returns the connection to the host that `record` is from.
    pub async fn get_connection(&self, record: &HostRecord) -> Result<Arc<Connection>, Error> {
        self.find_host(&record.site).expect("records come from these hosts").get_connection().await
    }

    /// Returns an error for each host that is unreachable.
    pub async fn list_connection_errors(&self) -> Vec<Error> {
        join_all(self.0.iter().map(|host| host.get_connection())).await.into_iter().filter_map(Result::err).collect()
    }

    pub fn get_cached_records(&self, uuid: Uuid) -> Vec<HostRecord> {
        self.0.iter().filter_map(|host| host.get_record(uuid)).collect()
    }

    /// Fails if no host is reachable.
    pub async fn search_vm(&self, vm: &VmRef) -> Result<Search, Error> {
        let results = join_all(self.0.iter().map(|host| read_host_records(host, vm))).await;
        let (mut records, mut unreachable) = (Vec::new(), Vec::new());
        for (host, result) in self.0.iter().zip(results) {
            match result {
                Ok(found) => records.extend(found),
                Err(error @ Error::Unreachable { .. }) => {
                    let uuids = host.find_uuids(|record| record.owner.matches(vm));
                    let cached = uuids.into_iter().filter_map(|uuid| host.get_record(uuid));
                    records.extend(cached.map(|record| HostRecord { is_reachable: false, ..record }));
                    unreachable.push((host.site.clone(), error));
                }
                Err(error) => return Err(error),
            }
        }
        if unreachable.len() == self.0.len() {
            return Err(unreachable.swap_remove(0).1);
        }
        // Without an ID, earlier attempts of a create match too. The newest domain that still exists is the VM.
        let newest =
            records.iter().map(|found| &found.record).max_by_key(|found| (found.is_present(), found.owner.created));
        let uuid = newest.map(|record| record.owner.uuid);
        records.retain(|found| Some(found.record.owner.uuid) == uuid);

        let unlisted_site = (!self.is_listed(&vm.site))
            .then(|| Error::Prerequisite(format!("its host {} is no longer in the pool's spec", vm.site)));
        let uncertainty = unreachable.first().map(|(_, error)| error.clone()).or(unlisted_site);
        Ok(Search { records, unreachable, uncertainty })
    }

    pub async fn look_up_vm(&self, vm: &VmRef) -> Result<Option<OwnedVm>, Error> {
        let Search { records, uncertainty, .. } = self.search_vm(vm).await?;
        let uuid = vm.id.as_ref().and_then(|id| id.parse().ok());
        let resolution = resolve_records(&records, Timestamp::now());
        match (if uncertainty.is_some() { resolution.with_unavailable_host() } else { resolution }, uncertainty, uuid) {
            (Resolution::Exists(primary, mut owned), Some(_), _) if primary.may_be_old_definition(&vm.site) => {
                // The site remains the evidence that the guest last ran on the host that cannot be read.
                owned.vm.site = vm.site.clone();
                Ok(Some(*owned))
            }
            (Resolution::Exists(_, owned), ..) => Ok(Some(*owned)),
            (Resolution::Destroyed(_), _, Some(_)) | (_, None, _) => Ok(None),
            (_, Some(error), None) => Err(error),
            // An error would suspend the whole pool for as long as one host is down.
            (_, Some(error), Some(uuid)) => {
                let machine = Identity { name: vm.machine.clone(), ..Identity::default() };
                let tags = Tags { installation: vm.installation.clone(), pool: vm.pool.clone(), machine };
                let detail = match error {
                    Error::Unreachable { uri, .. } => format!("not found, and the host {uri} is unreachable"),
                    other => other.to_string(),
                };
                Ok(Some(OwnedVm { tags, vm: create_vm(uuid, &vm.site, Power::Unknown, Some(&detail)), created: None }))
            }
        }
    }
}

/// Reads the domains of one host that `vm` may refer to. For one that no longer exists, the cache says how it ended.
async fn read_host_records(host: &Host, vm: &VmRef) -> Result<Vec<HostRecord>, Error> {
    let connection = host.get_connection().await?;
    // Only a lost connection is followed by a list, which corrects the "unknown" that an unreachable host leads to.
    let to_error = |error: RpcError| match error {
        RpcError::Disconnected(_) => host.to_unreachable_error(error),
        other => other.into(),
    };
    let uuids: BTreeSet<Uuid> = match &vm.id {
        Some(id) => id.parse().into_iter().collect(),
        None => {
            let named = connection.find_domain_by_name(&vm.machine).await.map_err(to_error)?;
            // An adopted or renamed domain does not have its machine's name.
            let cached = host.find_uuids(|record| record.owner.matches(vm));
            named.map(|domain| domain.uuid).into_iter().chain(cached).collect()
        }
    };
    let mut records = Vec::new();
    for uuid in uuids {
        let current = match connection.find_domain_by_uuid(uuid).await.map_err(to_error)? {
            Some(domain) => host.read_record(&connection, &domain).await.map_err(to_error)?,
            None => None,
        };
        let record = match current {
            Some(record) => Some(record),
            None => host.wait_for_removal(uuid).await?,
        };
        let record = record.filter(|record| record.owner.matches(vm));
        records.extend(record.map(|record| HostRecord { site: host.site.clone(), is_reachable: true, record }));
    }
    Ok(records)
}
