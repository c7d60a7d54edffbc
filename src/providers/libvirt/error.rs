//! The errors of the driver.

use herdbook_actors::CallError;

use super::rpc::RpcError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Rpc(#[from] RpcError),
    #[error("libvirt host {uri} is unreachable: {cause}")]
    Unreachable { uri: String, cause: RpcError },
    #[error("invalid XML from the daemon: {0}")]
    InvalidXml(String),
    /// The section refers to something that the host lacks, or that the driver cannot use.
    #[error("{0}")]
    Prerequisite(String),
    #[error("volume {volume} is in use by {user}; detach it there so that it can be deleted")]
    VolumeInUse { volume: String, user: String },
    #[error("domain {name} stopped or migrated after the delete had started")]
    StoppedDuringDelete { name: String },
    #[error("domain {name} was removed, and the event with the cause has not arrived yet")]
    RemovalPending { name: String },
}

impl From<roxmltree::Error> for Error {
    fn from(error: roxmltree::Error) -> Error {
        Error::InvalidXml(error.to_string())
    }
}

/// Classifies the failure of a single call that changes a domain: only an error from the daemon rules out an effect.
pub fn to_call_error(operation: &str, error: RpcError) -> CallError {
    let message = format!("failed to {operation}: {error}");
    if matches!(error, RpcError::Remote { .. }) { CallError::refused(message) } else { CallError::unknown(message) }
}
