//! A pool as a driver sees it.

use std::sync::Arc;

use herdbook_actors::{Blueprint, Name, PoolKey, PoolSpec, SecretRef};
use kube::Client;

use super::secrets::{Secret, Secrets};
use crate::warnings::Warnings;

/// One version of a pool's spec, and the little else that its driver may reach.
pub struct Pool {
    pub installation: Name,
    pub key: PoolKey,
    pub spec: PoolSpec,
    pub blueprint: Blueprint,
    pub(super) trusted: bool,
    pub(super) secrets: Arc<Secrets>,
    pub(super) warnings: Warnings,
}

impl Pool {
    /// A Secret of the pool's namespace, at most a second old. The error names it.
    pub async fn secret(&self, name: &str) -> Result<Arc<Secret>, String> {
        self.secrets.read(&self.key.namespace, name).await
    }

    /// Adds a condition to this pool's `status.conditions`. See [`Warnings::set_warning`].
    pub fn set_warning(&self, condition_type: &'static str, reason: &'static str, message: impl Into<String>) {
        self.warnings.set_warning(Some(&self.key), condition_type, reason, message);
    }

    /// Removes a condition that [`Pool::set_warning`] added.
    pub fn clear_warning(&self, condition_type: &'static str) {
        self.warnings.clear_warning(Some(&self.key), condition_type);
    }

    /// Refuses `what`, which uses herdbook's own rights, unless the operator has listed the pool's namespace.
    pub fn require_trust(&self, what: &str) -> Result<(), String> {
        let namespace = &self.key.namespace;
        match self.trusted {
            true => Ok(()),
            false => Err(format!(
                "{what} is not allowed for pools in the namespace {namespace}: \
                 herdbook's operator can allow it with --trusted-namespace {namespace}"
            )),
        }
    }

    /// A client for the cluster that a kubeconfig Secret names, with the hash of that kubeconfig; or for herdbook's own.
    pub(super) async fn cluster(
        &self,
        kubeconfig: Option<&SecretRef>,
    ) -> Result<(Client, Option<blake3::Hash>), String> {
        let Some(kubeconfig) = kubeconfig else { return Ok((self.secrets.client.clone(), None)) };
        let remote = self.secret(&kubeconfig.name).await?.cluster(kubeconfig.key.as_deref())?;
        Ok((remote.client, Some(remote.digest)))
    }
}
