//! Combines the records that a pool's hosts have of one UUID into the state of the VM.

use herdbook_actors::{Name, OwnedVm, Power, Vm};
use jiff::{SignedDuration, Timestamp};
use uuid::Uuid;

use super::record::{DomainRecord, Presence};
use super::status::Status;

pub const PROVIDER_ID_PREFIX: &str = "libvirt://";
/// Twice the longest duration of a create call. A domain that is still unstarted after it has been abandoned.
const CREATE_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

/// A record, with the host that it is from.
#[derive(Clone, Debug)]
pub struct HostRecord {
    pub site: Name,
    /// If false, `record` is the last state that was seen.
    pub is_reachable: bool,
    pub record: DomainRecord,
}

impl HostRecord {
    /// Returns true if the domain is stopped and this process never saw it run here, so that it may be an old
    /// definition of a guest that runs on another host.
    pub fn is_unconfirmed_stop(&self) -> bool {
        self.record.status.has_stopped() && self.record.last_active.is_none()
    }

    /// Like [`HostRecord::is_unconfirmed_stop`], but also true if the machine was last seen at another site.
    pub fn may_be_old_definition(&self, last_site: &Name) -> bool {
        self.is_unconfirmed_stop() || (self.record.status.has_stopped() && self.site != *last_site)
    }
}

#[derive(Debug)]
pub enum Resolution<'a> {
    /// The VM exists, or may exist. The record is the one that describes it.
    Exists(&'a HostRecord, Box<OwnedVm>),
    /// herdbook deleted it, or it was removed after it had certainly lost its memory state.
    Destroyed(&'a HostRecord),
    /// No host has it, but it may have been saved to a file or moved.
    Missing,
}

impl Resolution<'_> {
    /// Adjusts the resolution for a host that could not be read. A guest that has stopped on one host may have been
    /// started on that one, so its stop is reported as unknown, and only herdbook's own delete as a destruction.
    pub fn with_unavailable_host(self) -> Self {
        match self {
            Resolution::Exists(primary, mut owned)
                if owned.vm.power == Power::Stopped && primary.record.status.has_stopped() =>
            {
                let detail = "shut off, but another host of the pool cannot be checked for it";
                owned.vm = create_vm(primary.record.owner.uuid, &primary.site, Power::Unknown, Some(detail));
                Resolution::Exists(primary, owned)
            }
            Resolution::Destroyed(primary) if !primary.record.is_deleted => Resolution::Missing,
            other => other,
        }
    }
}

pub fn resolve_records(records: &[HostRecord], now: Timestamp) -> Resolution<'_> {
    let Some(primary) = records.iter().max_by_key(|candidate| rank_record(candidate, records)) else {
        return Resolution::Missing;
    };
    let HostRecord { site, is_reachable, record } = primary;
    let is_latest = records.iter().filter(|other| !std::ptr::eq(*other, primary)).all(|other| {
        record.last_active > other.record.last_active || !(other.record.is_present() || is_migrated(other))
    });
    let status = match record.status {
        // The guest may have run on another host after it stopped on this one.
        Status::Off(_) if !is_latest => Status::Off(None),
        status => status,
    };
    match (record.presence, status) {
        (Presence::Present, _) | (_, Status::Migrated) => {}
        _ if record.is_deleted => return Resolution::Destroyed(primary),
        // The guest ended where it had migrated to, and the source still has its definition.
        _ if records.iter().any(|other| other.record.is_present()) => {}
        (Presence::Removed, Status::Off(Some(_)) | Status::Unstarted) => return Resolution::Destroyed(primary),
        _ => return Resolution::Missing,
    }
    let (power, stop_cause, detail) = match status {
        _ if !is_reachable => (Power::Unknown, None, Some("its host is unreachable")),
        Status::Unstarted if is_abandoned(record, now) => (Power::Failed, None, Some("defined, but never started")),
        _ => status.to_power(),
    };
    let vm = Vm { stop_cause, ..create_vm(record.owner.uuid, site, power, detail) };
    Resolution::Exists(
        primary,
        Box::new(OwnedVm { tags: record.owner.tags.clone(), vm, created: record.owner.created }),
    )
}

pub fn create_vm(uuid: Uuid, site: &Name, power: Power, detail: Option<&str>) -> Vm {
    Vm {
        id: uuid.to_string().into(),
        site: site.clone(),
        provider_id: format!("{PROVIDER_ID_PREFIX}{uuid}").into(),
        power,
        ephemeral_root: None,
        evicted: false,
        hostname: None,
        kind: None,
        detail: detail.map(str::to_owned),
        changed_by: None,
        stop_cause: None,
    }
}

fn is_migrated(candidate: &HostRecord) -> bool {
    candidate.record.status == Status::Migrated
}

fn is_abandoned(record: &DomainRecord, now: Timestamp) -> bool {
    let created = record.owner.created.and_then(|created| Timestamp::from_millisecond(created).ok());
    created.is_none_or(|created| now.duration_since(created) > CREATE_TIMEOUT)
}

/// The record with the highest rank describes the VM. Any record under which the guest may be running outranks a stop.
fn rank_record(candidate: &HostRecord, records: &[HostRecord]) -> impl Ord + use<> {
    let HostRecord { is_reachable, record, .. } = candidate;
    // A removal ends the VM only if it is known to have happened after every migration.
    let is_after_migrations =
        records.iter().filter(|other| is_migrated(other)).all(|other| record.last_active > other.record.last_active);
    let rank = match (record.presence, record.status) {
        (_, Status::Migrated) => 1,
        (Presence::Present, Status::Running) if *is_reachable => 7,
        (Presence::Present, status) if *is_reachable && status.is_active() => 6,
        (Presence::Present, _) if !is_reachable => 5,
        (Presence::Present, Status::Saved | Status::Hibernated) => 4,
        (Presence::Present, _) => 3,
        _ if record.is_deleted => 2,
        (Presence::Removed, _) if is_after_migrations => 2,
        _ => 0,
    };
    (rank, record.last_active)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use herdbook_actors::StopCause;
    use tokio::time::Instant;

    use super::super::owner::tests::create_owner;
    use super::super::rpc::Domain;
    use super::Presence::{Missing, Present, Removed};
    use super::*;

    const POWERED_OFF: Status = Status::Off(Some(StopCause::PoweredOff));

    /// Each input is a presence, a status, and the second at which the domain was last active.
    fn create_records(inputs: &[(Presence, Status, Option<u64>)]) -> Vec<HostRecord> {
        let (start, owner) = (Instant::now(), create_owner());
        let create_record = |&(presence, status, second): &(Presence, Status, Option<u64>)| {
            let domain = Domain { name: "workers-a".into(), uuid: owner.uuid };
            let last_active = second.map(|second| start + Duration::from_secs(second));
            let record = DomainRecord { presence, last_active, ..DomainRecord::new(domain, owner.clone(), status) };
            HostRecord { site: "host".into(), is_reachable: true, record }
        };
        inputs.iter().map(create_record).collect()
    }

    fn describe_resolution(records: &[HostRecord], now_seconds: i64) -> String {
        match resolve_records(records, Timestamp::from_second(now_seconds).unwrap()) {
            Resolution::Exists(_, owned) => format!("{:?} {:?}", owned.vm.power, owned.vm.stop_cause),
            Resolution::Destroyed(_) => "Destroyed".into(),
            Resolution::Missing => "Missing".into(),
        }
    }

    #[test]
    fn vm_is_powered_off_or_destroyed_only_where_it_ran_last() {
        let migrated = (Present, Status::Migrated, Some(5));
        let cases = [
            (vec![(Removed, POWERED_OFF, None)], "Destroyed"),
            (vec![(Missing, POWERED_OFF, None)], "Missing"),
            (vec![(Removed, Status::Off(None), None)], "Missing"),
            (vec![(Removed, Status::Saved, Some(1))], "Missing"),
            (vec![(Removed, Status::Migrated, Some(1))], "Unknown None"),
            (vec![migrated, (Present, Status::Running, Some(1))], "Running None"),
            (vec![migrated, (Present, POWERED_OFF, Some(9))], "Stopped Some(PoweredOff)"),
            (vec![migrated, (Present, POWERED_OFF, Some(1))], "Stopped None"),
            (vec![migrated, (Removed, POWERED_OFF, Some(9))], "Stopped Some(PoweredOff)"),
            (vec![(Missing, Status::Migrated, Some(5)), (Removed, POWERED_OFF, Some(9))], "Destroyed"),
            (vec![(Present, Status::Migrated, Some(5)), (Missing, Status::Running, Some(9))], "Unknown None"),
            (vec![migrated, (Removed, POWERED_OFF, Some(1))], "Unknown None"),
            (vec![(Present, Status::Migrated, None), (Removed, POWERED_OFF, None)], "Unknown None"),
            (vec![(Present, Status::Saved, Some(1)), (Present, POWERED_OFF, Some(9))], "Stopped Some(Suspended)"),
        ];
        for (mut inputs, expected) in cases {
            assert_eq!(describe_resolution(&create_records(&inputs), 0), expected, "{inputs:?}");
            inputs.reverse();
            assert_eq!(describe_resolution(&create_records(&inputs), 0), expected, "{inputs:?}");
        }
    }

    #[test]
    fn record_on_an_unreachable_host_outranks_a_power_off() {
        let mut records = create_records(&[(Present, POWERED_OFF, Some(9)), (Present, POWERED_OFF, Some(1))]);
        records[1].is_reachable = false;
        assert_eq!(describe_resolution(&records, 0), "Unknown None");
    }

    #[test]
    fn unstarted_domain_is_starting_until_the_create_timeout_and_then_failed() {
        let records = create_records(&[(Present, Status::Unstarted, None)]);
        assert_eq!(describe_resolution(&records, 601), "Starting None");
        assert_eq!(describe_resolution(&records, 602), "Failed None");
    }
}
