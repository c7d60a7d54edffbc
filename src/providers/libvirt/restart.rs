//! Powers on or resets a VM.

use herdbook_actors::{CallError, Restart, VmRef};
use jiff::Timestamp;

use super::error::to_call_error;
use super::hosts::{Hosts, Search};
use super::resolve::{Resolution, resolve_records};
use super::status::Status;

pub async fn restart_vm(hosts: &Hosts, vm: &VmRef, how: Restart) -> Result<(), CallError> {
    let Search { records, uncertainty, .. } = hosts.search_vm(vm).await.map_err(CallError::refused)?;
    let refuse = |cause: &str| Err(CallError::refused(format!("cannot restart {}: {cause}", vm.machine)));
    let Resolution::Exists(primary, _) = resolve_records(&records, Timestamp::now()) else {
        return refuse("its domain was not found");
    };
    let connection = hosts.get_connection(primary).await.map_err(CallError::refused)?;
    let domain = &primary.record.domain;
    let result = match (primary.record.status, how, uncertainty) {
        // Starting the source of a migration would run a second copy of the guest.
        (Status::Migrated, ..) => return refuse("its domain has migrated to another host"),
        (status, _, Some(error)) if status.has_stopped() => {
            return refuse(&format!("it may be running on another host, and {error}"));
        }
        (Status::Unstarted, ..) => return refuse("the creation of its domain did not complete"),
        (Status::Migrating, Restart::Reset, _) => return refuse("its domain is being migrated"),
        (Status::Panicked, ..) => match connection.reset_domain(domain).await {
            Ok(()) => return connection.resume_domain(domain).await.map_err(CallError::unknown),
            failure => failure,
        },
        (_, Restart::Reset, _) => connection.reset_domain(domain).await,
        (Status::Starting | Status::Running | Status::Migrating | Status::Unrecognized, ..) => Ok(()),
        (Status::Paused { .. }, ..) => connection.resume_domain(domain).await,
        (Status::SuspendedToRam, ..) => connection.wake_domain(domain).await,
        (Status::Saved | Status::Hibernated | Status::Off(_), ..) => connection.start_domain(domain).await,
    };
    result.map_err(|error| to_call_error(&format!("restart domain {}", domain.name), error))
}
