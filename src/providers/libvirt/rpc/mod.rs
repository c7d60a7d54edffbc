//! A client for the part of libvirt's RPC protocol that the driver uses.

mod api;
mod connection;
mod error;
mod packet;
mod transport;
mod xdr;

pub use api::{Domain, DomainEvent, MetadataScope, StoragePool, Volume, XmlScope};
pub use connection::Connection;
pub use error::{ErrorCode, RpcError, RpcResultExt};
pub use transport::{Endpoint, TlsCredentials, Uri};
