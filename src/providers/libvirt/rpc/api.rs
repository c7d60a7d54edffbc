//! The remote procedures that the driver calls. Their numbers and argument layouts are part of libvirt's stable ABI.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;
use uuid::Uuid;

use super::packet::Packet;
use super::xdr::{Decode, DecodeError, Encode, Truncated};
use super::{Connection, Endpoint, ErrorCode, RpcError, RpcResultExt};

mod procedure {
    pub const OPEN: u32 = 1;
    pub const GET_CAPABILITIES: u32 = 7;
    pub const START_DOMAIN: u32 = 9;
    pub const DESTROY_DOMAIN: u32 = 12;
    pub const GET_DOMAIN_XML: u32 = 14;
    pub const FIND_DOMAIN_BY_NAME: u32 = 23;
    pub const FIND_DOMAIN_BY_UUID: u32 = 24;
    pub const RESUME_DOMAIN: u32 = 28;
    pub const FIND_NETWORK: u32 = 46;
    pub const COUNT_ACTIVE_DOMAINS: u32 = 51;
    pub const SUPPORTS_FEATURE: u32 = 60;
    pub const LIST_AUTH_TYPES: u32 = 66;
    pub const AUTHENTICATE_WITH_POLKIT: u32 = 70;
    pub const REFRESH_STORAGE_POOL: u32 = 83;
    pub const FIND_STORAGE_POOL: u32 = 84;
    pub const GET_STORAGE_POOL_XML: u32 = 88;
    pub const CREATE_VOLUME: u32 = 93;
    pub const DELETE_VOLUME: u32 = 94;
    pub const FIND_VOLUME: u32 = 95;
    pub const GET_VOLUME_XML: u32 = 99;
    pub const FIND_INTERFACE: u32 = 128;
    pub const IS_NETWORK_ACTIVE: u32 = 152;
    pub const HAS_MANAGED_SAVE_IMAGE: u32 = 183;
    pub const UPLOAD_VOLUME: u32 = 208;
    pub const GET_DOMAIN_STATE: u32 = 212;
    pub const UNDEFINE_DOMAIN: u32 = 231;
    pub const RESET_DOMAIN: u32 = 245;
    pub const SET_METADATA: u32 = 264;
    pub const GET_METADATA: u32 = 265;
    pub const WAKE_DOMAIN: u32 = 267;
    pub const LIST_DOMAINS: u32 = 273;
    pub const LIST_VOLUMES: u32 = 282;
    pub const REGISTER_EVENT: u32 = 316;
    pub const LIFECYCLE_EVENT: u32 = 318;
    pub const DEFINE_DOMAIN: u32 = 350;
    pub const METADATA_EVENT: u32 = 379;
}

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A domain's name is part of a file name, so no real one is longer.
const MAX_NAME_BYTES: usize = 255;
const NO_FLAGS: u32 = 0;
/// The value of `need_results` that makes a list call return the objects as well as their count.
const WITH_RESULTS: i32 = 1;
const AUTH_NONE: u32 = 0;
const AUTH_POLKIT: u32 = 2;
const KEEPALIVE_FEATURE: i32 = 10;
const LIFECYCLE_EVENT_ID: i32 = 0;
const METADATA_EVENT_ID: i32 = 23;
const METADATA_ELEMENT: i32 = 2;
/// Removes the managed save image (1) and the metadata of snapshots (2) and checkpoints (16). Keeps NVRAM (8), which
/// only an adopted domain has.
const UNDEFINE_FLAGS: u32 = 1 | 2 | 8 | 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Domain {
    pub name: String,
    pub uuid: Uuid,
}

impl Encode for Domain {
    fn encode(&self, output: &mut Vec<u8>) {
        // The daemon finds a domain by its UUID, and ignores the runtime ID.
        (&*self.name, self.uuid, -1i32).encode(output);
    }
}

impl Decode for Domain {
    fn decode(input: &mut &[u8]) -> Result<Domain, DecodeError> {
        let (Truncated::<MAX_NAME_BYTES>(name), uuid, _runtime_id): (_, _, i32) = Decode::decode(input)?;
        Ok(Domain { name, uuid })
    }
}

pub struct StoragePool {
    pub name: String,
    uuid: Uuid,
}

impl Encode for StoragePool {
    fn encode(&self, output: &mut Vec<u8>) {
        (&*self.name, self.uuid).encode(output);
    }
}

pub struct Volume {
    pool: String,
    pub name: String,
    /// In a file-based storage pool, the path of the file.
    pub key: String,
}

impl Encode for Volume {
    fn encode(&self, output: &mut Vec<u8>) {
        (&*self.pool, &*self.name, &*self.key).encode(output);
    }
}

impl Decode for Volume {
    fn decode(input: &mut &[u8]) -> Result<Volume, DecodeError> {
        Decode::decode(input).map(|(pool, name, key)| Volume { pool, name, key })
    }
}

#[derive(Debug)]
pub struct DomainEvent {
    pub domain: Domain,
    /// The `virDomainEventType` and its detail. `None` for a change of metadata.
    pub lifecycle: Option<(i32, i32)>,
}

impl DomainEvent {
    /// Returns `None` for a message that is not one of the registered events.
    pub(super) fn from_packet(packet: &Packet) -> Result<Option<DomainEvent>, DecodeError> {
        let input = &mut &packet.payload[..];
        let (_callback_id, domain, lifecycle): (i32, _, _) = match packet.procedure {
            procedure::LIFECYCLE_EVENT => (i32::decode(input)?, Domain::decode(input)?, Some(Decode::decode(input)?)),
            procedure::METADATA_EVENT => (i32::decode(input)?, Domain::decode(input)?, None),
            _ => return Ok(None),
        };
        Ok(Some(DomainEvent { domain, lifecycle }))
    }
}

/// Which definitions of a domain a metadata call reads or writes.
#[derive(Clone, Copy)]
pub enum MetadataScope {
    /// The live definition of an active domain, otherwise the persistent one.
    Current = 0,
    Persistent = 2,
    LiveAndPersistent = 3,
}

#[derive(Clone, Copy)]
pub enum XmlScope {
    Current = 0,
    /// The definition for the next start.
    Inactive = 2,
}

impl Connection {
    /// Connects, authenticates and subscribes to the lifecycle and metadata events of all domains.
    pub async fn open(endpoint: &Endpoint) -> Result<(Connection, mpsc::Receiver<DomainEvent>), RpcError> {
        let stream = timeout(CONNECT_TIMEOUT, endpoint.open_stream())
            .await
            .map_err(|_| RpcError::Connect(format!("timeout after {} s", CONNECT_TIMEOUT.as_secs())))?
            .map_err(|error| RpcError::Connect(error.to_string()))?;
        let (connection, events) = Connection::new(stream);
        connection.authenticate().await?;
        // Asking for this feature also makes the daemon send pings, and drop the connection if this process is gone.
        connection.call::<()>(procedure::SUPPORTS_FEATURE, KEEPALIVE_FEATURE).await?;
        connection.call::<()>(procedure::OPEN, (Some(&*endpoint.uri.to_driver_uri()), NO_FLAGS)).await?;
        for event_id in [LIFECYCLE_EVENT_ID, METADATA_EVENT_ID] {
            connection.call::<()>(procedure::REGISTER_EVENT, (event_id, None::<&Domain>)).await?;
        }
        Ok((connection, events))
    }

    async fn authenticate(&self) -> Result<(), RpcError> {
        match self.call::<Vec<u32>>(procedure::LIST_AUTH_TYPES, ()).await?.first() {
            None | Some(&AUTH_NONE) => Ok(()),
            Some(&AUTH_POLKIT) => self.call(procedure::AUTHENTICATE_WITH_POLKIT, ()).await,
            Some(_) => Err(RpcError::Connect("the daemon requires SASL, which herdbook does not support".into())),
        }
    }

    pub async fn get_capabilities(&self) -> Result<String, RpcError> {
        self.call_slow(procedure::GET_CAPABILITIES, ()).await
    }

    pub async fn count_active_domains(&self) -> Result<u32, RpcError> {
        self.call(procedure::COUNT_ACTIVE_DOMAINS, ()).await
    }

    pub async fn list_domains(&self) -> Result<Vec<Domain>, RpcError> {
        self.call(procedure::LIST_DOMAINS, (WITH_RESULTS, NO_FLAGS)).await
    }

    pub async fn find_domain_by_uuid(&self, uuid: Uuid) -> Result<Option<Domain>, RpcError> {
        self.call(procedure::FIND_DOMAIN_BY_UUID, uuid).await.ignore_code(ErrorCode::NoDomain)
    }

    pub async fn find_domain_by_name(&self, name: &str) -> Result<Option<Domain>, RpcError> {
        self.call(procedure::FIND_DOMAIN_BY_NAME, name).await.ignore_code(ErrorCode::NoDomain)
    }

    /// Returns the `virDomainState` and its reason.
    pub async fn get_domain_state(&self, domain: &Domain) -> Result<(i32, i32), RpcError> {
        self.call(procedure::GET_DOMAIN_STATE, (domain, NO_FLAGS)).await
    }

    pub async fn has_managed_save_image(&self, domain: &Domain) -> Result<bool, RpcError> {
        self.call(procedure::HAS_MANAGED_SAVE_IMAGE, (domain, NO_FLAGS)).await
    }

    pub async fn get_domain_xml(&self, domain: &Domain, scope: XmlScope) -> Result<String, RpcError> {
        self.call(procedure::GET_DOMAIN_XML, (domain, scope as u32)).await
    }

    /// Returns the element of `<metadata>` in the XML namespace `namespace`.
    pub async fn get_metadata(
        &self,
        domain: &Domain,
        namespace: &str,
        scope: MetadataScope,
    ) -> Result<Option<String>, RpcError> {
        let arguments = (domain, METADATA_ELEMENT, Some(namespace), scope as u32);
        self.call(procedure::GET_METADATA, arguments).await.ignore_code(ErrorCode::NoMetadata)
    }

    /// Replaces the element of `<metadata>` in the XML namespace `namespace`.
    pub async fn set_metadata(
        &self,
        domain: &Domain,
        (prefix, namespace): (&str, &str),
        element: &str,
        scope: MetadataScope,
    ) -> Result<(), RpcError> {
        let arguments = (domain, METADATA_ELEMENT, Some(element), Some(prefix), Some(namespace), scope as u32);
        self.call_slow(procedure::SET_METADATA, arguments).await
    }

    /// Overwrites, without an error, a domain that has the same name and UUID.
    pub async fn define_domain(&self, xml: &str) -> Result<Domain, RpcError> {
        self.call_slow(procedure::DEFINE_DOMAIN, (xml, NO_FLAGS)).await
    }

    pub async fn start_domain(&self, domain: &Domain) -> Result<(), RpcError> {
        self.call_slow(procedure::START_DOMAIN, domain).await
    }

    pub async fn resume_domain(&self, domain: &Domain) -> Result<(), RpcError> {
        self.call_slow(procedure::RESUME_DOMAIN, domain).await
    }

    pub async fn wake_domain(&self, domain: &Domain) -> Result<(), RpcError> {
        self.call_slow(procedure::WAKE_DOMAIN, (domain, NO_FLAGS)).await
    }

    pub async fn reset_domain(&self, domain: &Domain) -> Result<(), RpcError> {
        self.call_slow(procedure::RESET_DOMAIN, (domain, NO_FLAGS)).await
    }

    /// Powers the domain off. A persistent domain remains defined.
    pub async fn destroy_domain(&self, domain: &Domain) -> Result<(), RpcError> {
        self.call_slow(procedure::DESTROY_DOMAIN, domain).await
    }

    /// Removes the persistent definition. An active domain keeps running.
    pub async fn undefine_domain(&self, domain: &Domain) -> Result<(), RpcError> {
        self.call_slow(procedure::UNDEFINE_DOMAIN, (domain, UNDEFINE_FLAGS)).await
    }

    pub async fn is_network_active(&self, name: &str) -> Result<bool, RpcError> {
        let (name, uuid): (String, Uuid) = self.call(procedure::FIND_NETWORK, name).await?;
        self.call(procedure::IS_NETWORK_ACTIVE, (&*name, uuid)).await
    }

    /// Returns true if the host has a network interface, such as a bridge, named `name`.
    pub async fn has_interface(&self, name: &str) -> Result<bool, RpcError> {
        Ok(self.call::<()>(procedure::FIND_INTERFACE, name).await.ignore_code(ErrorCode::NoInterface)?.is_some())
    }

    pub async fn get_storage_pool(&self, name: &str) -> Result<StoragePool, RpcError> {
        self.call(procedure::FIND_STORAGE_POOL, name).await.map(|(name, uuid)| StoragePool { name, uuid })
    }

    pub async fn get_storage_pool_xml(&self, pool: &StoragePool) -> Result<String, RpcError> {
        self.call(procedure::GET_STORAGE_POOL_XML, (pool, NO_FLAGS)).await
    }

    pub async fn refresh_storage_pool(&self, pool: &StoragePool) -> Result<(), RpcError> {
        self.call_slow(procedure::REFRESH_STORAGE_POOL, (pool, NO_FLAGS)).await
    }

    pub async fn list_volumes(&self, pool: &StoragePool) -> Result<Vec<Volume>, RpcError> {
        self.call(procedure::LIST_VOLUMES, (pool, WITH_RESULTS, NO_FLAGS)).await
    }

    pub async fn find_volume(&self, pool: &StoragePool, name: &str) -> Result<Option<Volume>, RpcError> {
        self.call(procedure::FIND_VOLUME, (pool, name)).await.ignore_code(ErrorCode::NoVolume)
    }

    pub async fn get_volume_xml(&self, volume: &Volume) -> Result<String, RpcError> {
        self.call(procedure::GET_VOLUME_XML, (volume, NO_FLAGS)).await
    }

    pub async fn create_volume(&self, pool: &StoragePool, xml: &str) -> Result<Volume, RpcError> {
        self.call_slow(procedure::CREATE_VOLUME, (pool, xml, NO_FLAGS)).await
    }

    pub async fn upload_volume(&self, volume: &Volume, content: &[u8]) -> Result<(), RpcError> {
        let (offset, length) = (0u64, content.len() as u64);
        self.upload(procedure::UPLOAD_VOLUME, (volume, offset, length, NO_FLAGS), content).await
    }

    /// Succeeds even if a running guest uses the volume.
    pub async fn delete_volume(&self, volume: &Volume) -> Result<(), RpcError> {
        self.call_slow(procedure::DELETE_VOLUME, (volume, NO_FLAGS)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn event_retains_a_bounded_domain_name() {
        let domain = Domain { name: "é".repeat(1 << 20), uuid: Uuid::from_u128(1) };
        let payload = (0i32, &domain, 5i32, 1i32).to_xdr();
        let packet =
            Packet { program: 0, procedure: procedure::LIFECYCLE_EVENT, kind: 2, serial: 0, status: 0, payload };
        let event = DomainEvent::from_packet(&packet).unwrap().unwrap();
        assert_eq!((event.domain.uuid, event.lifecycle), (domain.uuid, Some((5, 1))));
        assert_eq!(event.domain.name.capacity(), 254);
    }
}
