//! The errors of the RPC client.

use std::time::Duration;

use super::xdr::DecodeError;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RpcError {
    /// The daemon received the call and reported an error.
    #[error("{message}")]
    Remote { code: i32, message: String },
    #[error("failed to connect: {0}")]
    Connect(String),
    #[error("connection lost: {0}")]
    Disconnected(String),
    #[error("no reply to procedure {procedure} within {} s", timeout.as_secs())]
    Timeout { procedure: u32, timeout: Duration },
    #[error("the host has more than {limit} {subject}")]
    LimitExceeded { subject: &'static str, limit: usize },
    #[error("invalid packet from the daemon: {0}")]
    Decode(#[from] DecodeError),
}

/// The values of `virErrorNumber` that the driver handles.
#[derive(Clone, Copy)]
pub enum ErrorCode {
    Internal = 1,
    NoDomain = 42,
    NoStoragePool = 49,
    NoVolume = 50,
    /// The object is in the wrong state: not running, not persistent, or still being allocated.
    OperationInvalid = 55,
    NoInterface = 57,
    NoMetadata = 80,
}

impl RpcError {
    pub fn has_code(&self, expected: ErrorCode) -> bool {
        matches!(self, RpcError::Remote { code, .. } if *code == expected as i32)
    }
}

pub trait RpcResultExt<T> {
    /// Converts an error with `code` to `Ok(None)`.
    fn ignore_code(self, code: ErrorCode) -> Result<Option<T>, RpcError>;
}

impl<T> RpcResultExt<T> for Result<T, RpcError> {
    fn ignore_code(self, code: ErrorCode) -> Result<Option<T>, RpcError> {
        self.map(Some).or_else(|error| if error.has_code(code) { Ok(None) } else { Err(error) })
    }
}
