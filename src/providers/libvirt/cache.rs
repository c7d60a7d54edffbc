//! The records of one host's owned domains, including recently removed ones. Its size is bounded.

use std::collections::HashMap;

use uuid::Uuid;

use super::record::DomainRecord;
use super::rpc::RpcError;
use super::status::Status;

/// Beyond this, the records of removed domains are evicted. A host with more existing domains is an error.
pub const MAX_RECORDS: usize = 4096;

#[derive(Default)]
pub struct RecordCache(HashMap<Uuid, DomainRecord>);

impl RecordCache {
    pub fn get(&self, uuid: Uuid) -> Option<&DomainRecord> {
        self.0.get(&uuid)
    }

    pub fn iter(&self) -> impl Iterator<Item = &DomainRecord> {
        self.0.values()
    }

    pub fn insert(&mut self, mut record: DomainRecord) -> Result<(), RpcError> {
        let uuid = record.domain.uuid;
        match self.0.get(&uuid) {
            Some(previous) => record.is_deleted = previous.is_deleted && !record.status.is_active(),
            None if self.0.len() >= MAX_RECORDS => self.evict_record()?,
            None => {}
        }
        self.0.insert(uuid, record);
        Ok(())
    }

    /// Evicts the removed domain that was active longest ago. A migrated one is evicted last, as its
    /// guest may be running.
    fn evict_record(&mut self) -> Result<(), RpcError> {
        let removed = self.iter().filter(|record| !record.is_present());
        let oldest = removed.min_by_key(|record| (record.status == Status::Migrated, record.last_active));
        let uuid = oldest.ok_or(RpcError::LimitExceeded { subject: "owned domains", limit: MAX_RECORDS })?.domain.uuid;
        self.0.remove(&uuid);
        Ok(())
    }

    /// Replaces the existing domains with those of a new list.
    pub fn replace_present(&mut self, listed: Vec<DomainRecord>) -> Result<(), RpcError> {
        self.0.values_mut().filter(|record| record.is_present()).for_each(DomainRecord::mark_missing);
        listed.into_iter().try_for_each(|record| self.insert(record))
    }

    /// See [`DomainRecord::is_deleted`].
    pub fn mark_deleted(&mut self, uuid: Uuid) {
        self.0.entry(uuid).and_modify(|record| record.is_deleted = true);
    }

    /// Removes the record if it is the source of a migration.
    pub fn remove_migrated(&mut self, uuid: Uuid) {
        if self.get(uuid).is_some_and(|record| record.status == Status::Migrated) {
            self.0.remove(&uuid);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::owner::tests::create_owner;
    use super::super::record::Presence;
    use super::super::rpc::Domain;
    use super::*;

    fn create_record(index: usize, presence: Presence, status: Status) -> DomainRecord {
        let domain = Domain { name: "workers-a".into(), uuid: Uuid::from_u128(index as u128) };
        DomainRecord { presence, ..DomainRecord::new(domain, create_owner(), status) }
    }

    #[test]
    fn full_cache_evicts_removed_then_migrated_records_and_never_an_existing_one() {
        let mut cache = RecordCache::default();
        cache.insert(create_record(0, Presence::Missing, Status::Migrated)).unwrap();
        cache.insert(create_record(1, Presence::Removed, Status::Off(None))).unwrap();
        let mut insert_running = |index| {
            let result = cache.insert(create_record(index, Presence::Present, Status::Running));
            result.map(|()| [0, 1].map(|index| cache.get(Uuid::from_u128(index)).is_some()))
        };
        (2..MAX_RECORDS).for_each(|index| assert_eq!(insert_running(index), Ok([true, true])));
        assert_eq!(insert_running(MAX_RECORDS), Ok([true, false]));
        assert_eq!(insert_running(MAX_RECORDS + 1), Ok([false, false]));
        assert!(matches!(insert_running(MAX_RECORDS + 2), Err(RpcError::LimitExceeded { .. })));
    }
}
