//! One host's record of a domain. A migration leaves records of the same UUID on several hosts.

use tokio::time::Instant;

use super::owner::{Owner, XML_NAMESPACE, XML_PREFIX};
use super::rpc::{Connection, Domain, ErrorCode, MetadataScope, RpcError, RpcResultExt};
use super::status::{History, Observation, Status, event};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Present,
    /// Events showed that it became both undefined and inactive, so `status` is its final status.
    Removed,
    /// It is no longer found or no longer has an owner, and no event says why.
    Missing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DomainRecord {
    pub domain: Domain,
    pub owner: Owner,
    pub status: Status,
    pub is_persistent: bool,
    pub presence: Presence,
    /// When this process last knew the domain to be active on this host.
    pub last_active: Option<Instant>,
    /// True once a delete has powered it off and deleted its volumes, so that its removal is a destruction.
    pub is_deleted: bool,
}

impl DomainRecord {
    /// Returns the record of an existing, persistent domain.
    pub fn new(domain: Domain, owner: Owner, status: Status) -> Self {
        let (presence, last_active) = (Presence::Present, status.is_active().then(Instant::now));
        Self { domain, owner, status, is_persistent: true, presence, last_active, is_deleted: false }
    }

    /// Reads a domain from the daemon. Returns `None` if it does not exist or has no owner.
    pub async fn read(connection: &Connection, domain: &Domain, history: History) -> Result<Option<Self>, RpcError> {
        let read_record = async {
            // The metadata is read before the state: `is_unstarted` is cleared only after the domain has started.
            let (xml, is_persistent) = read_owner_element(connection, domain).await?;
            let Some(owner) = xml.and_then(|xml| Owner::parse(&xml, domain.uuid)) else { return Ok(None) };
            Self::read_with_owner(connection, domain, owner, is_persistent, history).await.map(Some)
        };
        Ok(read_record.await.ignore_code(ErrorCode::NoDomain)?.flatten())
    }

    /// Reads the status of a domain whose metadata has been read already.
    pub async fn read_with_owner(
        connection: &Connection,
        domain: &Domain,
        owner: Owner,
        is_persistent: bool,
        history: History,
    ) -> Result<Self, RpcError> {
        let (state, reason) = connection.get_domain_state(domain).await?;
        let mut observation = Observation {
            state,
            reason,
            has_managed_save_image: false,
            is_marked_unstarted: owner.is_unstarted,
            is_marked_migrated: owner.is_migrated,
        };
        if observation.is_shut_off() {
            observation.has_managed_save_image = connection.has_managed_save_image(domain).await?;
        }
        Ok(Self { is_persistent, ..Self::new(domain.clone(), owner, observation.to_status(history)) })
    }

    pub fn apply_event(&mut self, lifecycle: (i32, i32)) {
        let status = self.status.apply_event(lifecycle);
        if self.status.is_active() || status.is_active() {
            self.last_active = Some(Instant::now());
        }
        self.status = status;
        if let (kind @ (event::DEFINED | event::UNDEFINED), _) = lifecycle {
            self.is_persistent = kind == event::DEFINED;
        }
    }

    pub fn mark_missing(&mut self) {
        self.presence = Presence::Missing;
        if self.status == Status::Migrating {
            self.status = Status::Migrated;
        }
    }

    /// Writes `owner` to the domain's metadata.
    pub async fn write_owner(&self, connection: &Connection, owner: &Owner) -> Result<(), RpcError> {
        let scope = match self.is_persistent && self.status.is_active() {
            true => MetadataScope::LiveAndPersistent,
            false => MetadataScope::Current,
        };
        let element = format!("<owner{}/>", owner.format_attributes());
        connection.set_metadata(&self.domain, (XML_PREFIX, XML_NAMESPACE), &element, scope).await
    }

    pub fn is_present(&self) -> bool {
        self.presence == Presence::Present
    }

    pub fn is_running(&self) -> bool {
        self.is_present() && self.status == Status::Running
    }

    /// Returns true until the domain's first start has succeeded.
    pub fn is_being_created(&self) -> bool {
        self.owner.is_unstarted && matches!(self.status, Status::Unstarted | Status::Starting)
    }

    /// Returns the owner with the flags that the status implies, if they differ from those in the metadata.
    pub fn get_updated_owner(&self) -> Option<Owner> {
        let (is_unstarted, is_migrated) = (self.is_being_created(), self.status == Status::Migrated);
        Some(Owner { is_unstarted, is_migrated, ..self.owner.clone() }).filter(|owner| *owner != self.owner)
    }
}

/// Returns the ownership element, if there is one, and whether the domain is persistent.
pub async fn read_owner_element(connection: &Connection, domain: &Domain) -> Result<(Option<String>, bool), RpcError> {
    let persistent = connection.get_metadata(domain, XML_NAMESPACE, MetadataScope::Persistent).await;
    match persistent.ignore_code(ErrorCode::OperationInvalid)? {
        Some(Some(xml)) => Ok((Some(xml), true)),
        other => Ok((connection.get_metadata(domain, XML_NAMESPACE, MetadataScope::Current).await?, other.is_some())),
    }
}
