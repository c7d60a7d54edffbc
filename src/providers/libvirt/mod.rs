//! libvirt: QEMU domains with an overlay on a base image and a NoCloud seed, on one or several hosts.

mod adopt;
mod cache;
mod checks;
mod create;
mod delete;
mod error;
mod host;
mod hosts;
mod owner;
mod record;
mod resolve;
mod restart;
mod rpc;
mod section;
mod seed;
mod status;
mod storage;
mod usage;
mod watch;
mod xml;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use herdbook_actors::{Accepted, Blueprint, CallError, Name, OwnedVm, PoolKey, Restart, VmRef};
use parking_lot::Mutex;
use serde_json::Value;

use self::host::Host;
use self::hosts::Hosts;
use self::rpc::{Endpoint, TlsCredentials, Uri};
use self::section::Section;
use super::{Check, Driver, Order, Pool, Reporter, Secret, Setup};
use crate::pem::Pem;

const TLS_SECRET_KEYS: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

/// A URI and, for TLS, the hashes of the credentials. Pools with different credentials never share a connection.
type HostKey = (Uri, Vec<blake3::Hash>);

#[derive(Default)]
pub struct Libvirt {
    hosts: Mutex<HashMap<HostKey, Weak<Host>>>,
}

impl Libvirt {
    fn get_or_create_host(&self, uri: Uri, secret: Option<&Secret>) -> Result<Arc<Host>, String> {
        let hash_secret = |secret: &Secret| -> Result<Vec<_>, String> {
            TLS_SECRET_KEYS.iter().map(|key| secret.bytes(key).map(blake3::hash)).collect()
        };
        let key = (uri, secret.map(hash_secret).transpose()?.unwrap_or_default());
        let mut hosts = self.hosts.lock();
        if let Some(host) = hosts.get(&key).and_then(Weak::upgrade) {
            return Ok(host);
        }
        let tls = secret.map(parse_credentials).transpose();
        let tls = tls.map_err(|error| format!("credentialsSecret is invalid: {error:#}"))?;
        let host = Arc::new(Host::new(Endpoint { uri: key.0.clone(), tls }));
        hosts.retain(|_, host| host.strong_count() > 0);
        hosts.insert(key, Arc::downgrade(&host));
        Ok(host)
    }
}

fn parse_credentials(secret: &Secret) -> anyhow::Result<TlsCredentials> {
    let read_pem = |key| anyhow::Ok(Pem::new(key, secret.bytes(key).map_err(anyhow::Error::msg)?)?);
    let [authorities, certificate, key] = TLS_SECRET_KEYS.map(read_pem);
    TlsCredentials::new(&authorities?, &certificate?, &key?)
}

#[async_trait]
impl Driver for Libvirt {
    const NAME: &'static str = "libvirt";

    type Section = Section;
    type Access = Hosts;

    fn new(_: &Setup) -> Libvirt {
        Libvirt::default()
    }

    fn blueprint(_: &PoolKey, section: &Section, raw_config: &Value) -> Result<Blueprint, String> {
        section.build_blueprint(raw_config)
    }

    async fn access(&self, pool: &Pool, section: &Section) -> Result<Hosts, String> {
        let mut hosts = Vec::new();
        for uri in section.list_uris()? {
            let secret = match &section.credentials_secret {
                _ if uri.is_local() => pool.require_trust("a local libvirt socket").map(|()| None)?,
                Some(reference) => Some(pool.secret(&reference.name).await?),
                None => None,
            };
            hosts.push(self.get_or_create_host(uri, secret.as_deref())?);
        }
        Ok(Hosts(hosts))
    }

    async fn watch(
        &self,
        pool: &Pool,
        hosts: &Hosts,
        sites: &[Name],
        reporter: &Reporter,
    ) -> Result<Infallible, String> {
        watch::watch_pool(pool, hosts, sites, reporter).await
    }

    async fn create(
        &self,
        _: &Pool,
        section: &Section,
        hosts: &Hosts,
        order: &Order<'_>,
    ) -> Result<Accepted, CallError> {
        create::create_domain(hosts, section, order).await
    }

    async fn resume(
        &self,
        _: &Pool,
        section: &Section,
        hosts: &Hosts,
        order: &Order<'_>,
    ) -> Result<Option<Accepted>, CallError> {
        create::resume_create(hosts, section, order).await.map_err(CallError::unknown)
    }

    async fn adopt(
        &self,
        _: &Pool,
        _: &Section,
        hosts: &Hosts,
        order: &Order<'_>,
        provider_id: &str,
    ) -> Result<Accepted, CallError> {
        adopt::adopt_domain(hosts, order, provider_id).await
    }

    async fn look_up(&self, _: &Pool, _: &Section, hosts: &Hosts, vm: &VmRef) -> Result<Option<OwnedVm>, CallError> {
        hosts.look_up_vm(vm).await.map_err(CallError::refused)
    }

    async fn restart(&self, _: &Pool, _: &Section, hosts: &Hosts, vm: &VmRef, how: Restart) -> Result<(), CallError> {
        restart::restart_vm(hosts, vm, how).await
    }

    async fn list_retained_disks(
        &self,
        _: &Pool,
        _: &Section,
        hosts: &Hosts,
        vm: &VmRef,
    ) -> Result<Vec<String>, CallError> {
        delete::list_retained_disks(hosts, vm).await.map_err(CallError::refused)
    }

    async fn delete(&self, _: &Pool, section: &Section, hosts: &Hosts, vm: &VmRef) -> Result<(), CallError> {
        delete::delete_vm(hosts, &section.storage_pool, vm).await
    }

    async fn check_prerequisites(&self, pool: &Pool, section: &Section, hosts: &Hosts) -> Vec<Check> {
        checks::check_hosts(pool, section, hosts).await
    }

    fn server(_: &PoolKey, section: &Section) -> String {
        section.list_uris().unwrap_or_default().iter().map(Uri::to_string).collect::<Vec<_>>().join(" ")
    }

    /// A host serves at most three slow calls of a connection at once, so further creates would only queue.
    fn concurrency(&self, section: &Section) -> usize {
        4 * section.list_uris().map_or(1, |uris| uris.len())
    }
}
