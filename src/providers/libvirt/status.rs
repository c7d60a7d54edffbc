//! The status of a domain on one host, from libvirt's states and lifecycle events.

use herdbook_actors::{Power, StopCause};

/// `virDomainState`.
mod state {
    pub const RUNNING: i32 = 1;
    pub const BLOCKED: i32 = 2;
    pub const PAUSED: i32 = 3;
    pub const SHUTTING_DOWN: i32 = 4;
    pub const SHUT_OFF: i32 = 5;
    pub const CRASHED: i32 = 6;
    pub const PM_SUSPENDED: i32 = 7;
}

/// `virDomainPausedReason`.
mod paused {
    pub const MIGRATION: i32 = 2;
    pub const SAVE: i32 = 3;
    pub const DUMP: i32 = 4;
    pub const IO_ERROR: i32 = 5;
    pub const SHUTTING_DOWN: i32 = 8;
    pub const SNAPSHOT: i32 = 9;
    pub const STARTING_UP: i32 = 11;
    pub const POSTCOPY: i32 = 12;
    pub const POSTCOPY_FAILED: i32 = 13;
}

/// `virDomainShutoffReason`.
mod shut_off {
    pub const SHUTDOWN: i32 = 1;
    pub const DESTROYED: i32 = 2;
    pub const CRASHED: i32 = 3;
    pub const MIGRATED: i32 = 4;
    pub const SAVED: i32 = 5;
    pub const FAILED: i32 = 6;
}

/// `virDomainEventType`, and pairs of a type and its detail.
pub mod event {
    pub const DEFINED: i32 = 0;
    pub const UNDEFINED: i32 = 1;
    pub const STARTED: i32 = 2;
    pub const RESUMED: i32 = 4;
    pub const STOPPED: i32 = 5;
    pub const UNDEFINED_BY_MIGRATION: (i32, i32) = (UNDEFINED, 2);
    pub const STARTED_BY_MIGRATION: (i32, i32) = (STARTED, 1);
    pub const PAUSED_FOR_MIGRATION: (i32, i32) = (3, 1);
    pub const PAUSED_FOR_POSTCOPY: (i32, i32) = (3, 7);
    pub const STOPPED_BY_SHUTDOWN: (i32, i32) = (STOPPED, 0);
    pub const STOPPED_BY_DESTROY: (i32, i32) = (STOPPED, 1);
    pub const STOPPED_BY_PANIC: (i32, i32) = (STOPPED, 2);
    pub const STOPPED_BY_MIGRATION: (i32, i32) = (STOPPED, 3);
    pub const STOPPED_BY_SAVE: (i32, i32) = (STOPPED, 4);
    pub const STOPPED_BY_QEMU_FAILURE: (i32, i32) = (STOPPED, 5);
    pub const SUSPENDED_TO_DISK: (i32, i32) = (7, 1);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    /// Defined by a create that has not started it yet.
    Unstarted,
    /// QEMU is being launched.
    Starting,
    Running,
    /// Paused as the source or the destination of a migration.
    Migrating,
    Paused {
        is_io_error: bool,
    },
    SuspendedToRam,
    /// The guest has panicked, and its QEMU process is kept.
    Panicked,
    /// Active, in a state that this release does not know.
    Unrecognized,
    /// Shut off, with a memory image that libvirt saved.
    Saved,
    /// The guest has written its memory to its own disk.
    Hibernated,
    /// Shut off by or during a migration, so the guest may be running on another host.
    Migrated,
    /// Shut off, with the cause if libvirt still knows it.
    Off(Option<StopCause>),
}

/// What one read of a domain returns.
#[derive(Clone, Copy, Default)]
pub struct Observation {
    pub state: i32,
    pub reason: i32,
    pub has_managed_save_image: bool,
    /// See [`super::owner::Owner::is_unstarted`].
    pub is_marked_unstarted: bool,
    /// See [`super::owner::Owner::is_migrated`].
    pub is_marked_migrated: bool,
}

/// The last known status of a domain.
#[derive(Clone, Copy)]
pub enum History {
    None,
    /// Every event since has been received.
    Continuous(Status),
    /// The connection was lost since, so the domain may have run.
    Interrupted(Status),
}

impl Observation {
    pub fn is_shut_off(&self) -> bool {
        self.state == state::SHUT_OFF
    }

    pub fn to_status(self, history: History) -> Status {
        match (self.state, self.reason) {
            (state::RUNNING | state::BLOCKED | state::SHUTTING_DOWN, _) => Status::Running,
            (state::PAUSED, paused::SAVE | paused::DUMP | paused::SHUTTING_DOWN | paused::SNAPSHOT) => Status::Running,
            (state::PAUSED, paused::MIGRATION | paused::POSTCOPY | paused::POSTCOPY_FAILED) => Status::Migrating,
            (state::PAUSED, paused::STARTING_UP) => Status::Starting,
            (state::PAUSED, reason) => Status::Paused { is_io_error: reason == paused::IO_ERROR },
            (state::PM_SUSPENDED, _) if matches!(history, History::Continuous(Status::Hibernated)) => {
                Status::Hibernated
            }
            (state::PM_SUSPENDED, _) => Status::SuspendedToRam,
            (state::CRASHED, _) => Status::Panicked,
            (state::SHUT_OFF, _) => self.to_shut_off_status(history),
            _ => Status::Unrecognized,
        }
    }

    fn to_shut_off_status(self, history: History) -> Status {
        use History::{Continuous, Interrupted};
        match (self.reason, history) {
            (shut_off::MIGRATED, _)
            | (
                _,
                Continuous(Status::Migrating | Status::Migrated) | Interrupted(Status::Migrating | Status::Migrated),
            ) => Status::Migrated,
            // The flag is outdated only if events show that the guest has returned and stopped here since.
            _ if self.is_marked_migrated && !matches!(history, Continuous(Status::Off(Some(_)))) => Status::Migrated,
            (shut_off::SAVED, _) => Status::Saved,
            _ if self.has_managed_save_image => Status::Saved,
            (shut_off::SHUTDOWN, Continuous(Status::Hibernated) | Interrupted(Status::Hibernated)) => {
                Status::Hibernated
            }
            (shut_off::SHUTDOWN, _) => Status::Off(Some(StopCause::GuestShutdown)),
            (shut_off::DESTROYED, _) => Status::Off(Some(StopCause::PoweredOff)),
            (shut_off::CRASHED, _) => Status::Off(Some(StopCause::Crashed)),
            // The remaining reasons do not say how the guest stopped.
            (_, Continuous(known @ (Status::Saved | Status::Hibernated)))
            | (_, Interrupted(known @ (Status::Saved | Status::Hibernated)))
            | (shut_off::FAILED, Continuous(known @ Status::Off(_))) => known,
            _ if self.is_marked_unstarted => Status::Unstarted,
            _ => Status::Off(None),
        }
    }
}

impl Status {
    /// Returns the status after a lifecycle event. It is all that is known about a domain that no longer exists.
    pub fn apply_event(self, lifecycle: (i32, i32)) -> Status {
        match (lifecycle, self) {
            (event::STARTED_BY_MIGRATION | event::PAUSED_FOR_MIGRATION | event::PAUSED_FOR_POSTCOPY, _) => {
                Status::Migrating
            }
            ((event::STARTED | event::RESUMED, _), _) => Status::Running,
            (event::SUSPENDED_TO_DISK, _) | (event::STOPPED_BY_SHUTDOWN, Status::Hibernated) => Status::Hibernated,
            (event::STOPPED_BY_MIGRATION | event::UNDEFINED_BY_MIGRATION, _)
            | ((event::STOPPED, _), Status::Migrating | Status::Migrated) => Status::Migrated,
            (event::STOPPED_BY_SAVE, _) => Status::Saved,
            (event::STOPPED_BY_SHUTDOWN, _) => Status::Off(Some(StopCause::GuestShutdown)),
            (event::STOPPED_BY_DESTROY, _) => Status::Off(Some(StopCause::PoweredOff)),
            (event::STOPPED_BY_PANIC | event::STOPPED_BY_QEMU_FAILURE, _) => Status::Off(Some(StopCause::Crashed)),
            ((event::STOPPED, _), _) => Status::Off(None),
            _ => self,
        }
    }

    /// Returns true if the domain has a QEMU process.
    pub fn is_active(self) -> bool {
        !matches!(self, Status::Unstarted | Status::Saved | Status::Hibernated | Status::Migrated | Status::Off(_))
    }

    /// Returns true if the guest has run, and no longer has a QEMU process on this host.
    pub fn has_stopped(self) -> bool {
        !self.is_active() && self != Status::Unstarted
    }

    /// Returns the power state, the stop cause and the detail of a [`herdbook_actors::Vm`].
    pub fn to_power(self) -> (Power, Option<StopCause>, Option<&'static str>) {
        let suspended = |detail| (Power::Stopped, Some(StopCause::Suspended), Some(detail));
        match self {
            Status::Unstarted | Status::Starting => (Power::Starting, None, None),
            Status::Running | Status::Migrating => (Power::Running, None, None),
            Status::Paused { is_io_error: false } => suspended("paused"),
            Status::Paused { is_io_error: true } => suspended("paused after an I/O error"),
            Status::SuspendedToRam => suspended("suspended to RAM"),
            Status::Saved => suspended("saved"),
            Status::Hibernated => suspended("suspended to disk"),
            Status::Panicked => (Power::Stopped, None, Some("panicked, and its QEMU process still exists")),
            Status::Unrecognized => (Power::Unknown, None, Some("libvirt reports an unrecognized state")),
            Status::Migrated => (Power::Unknown, None, Some("migrated, and not found on another host of the pool")),
            Status::Off(None) => (Power::Stopped, None, Some("shut off for an unknown reason")),
            Status::Off(cause) => (Power::Stopped, cause, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POWERED_OFF: Status = Status::Off(Some(StopCause::PoweredOff));

    fn get_status(state: i32, reason: i32, history: History) -> Status {
        Observation { state, reason, ..Observation::default() }.to_status(history)
    }

    fn is_power_off(status: Status) -> bool {
        status.to_power().1.is_some_and(StopCause::is_power_off)
    }

    #[test]
    fn only_shutdown_destroy_and_crash_of_an_inactive_domain_are_a_power_off() {
        let pairs = (0..10).flat_map(|state| (0..20).map(move |reason| (state, reason)));
        let power_offs = pairs.filter(|&(state, reason)| is_power_off(get_status(state, reason, History::None)));
        assert_eq!(power_offs.collect::<Vec<_>>(), [(5, 1), (5, 2), (5, 3)]);
    }

    #[test]
    fn pause_for_a_libvirt_job_is_reported_as_running() {
        let is_running =
            |reason: &i32| get_status(state::PAUSED, *reason, History::None).to_power().0 == Power::Running;
        assert_eq!((0..20).filter(is_running).collect::<Vec<_>>(), [2, 3, 4, 8, 9, 12, 13]);
    }

    #[test]
    fn power_off_cause_survives_a_failed_start_but_not_a_lost_connection() {
        assert_eq!(get_status(state::SHUT_OFF, shut_off::FAILED, History::Continuous(POWERED_OFF)), POWERED_OFF);
        for reason in [0, shut_off::FAILED] {
            assert_eq!(get_status(state::SHUT_OFF, reason, History::Interrupted(POWERED_OFF)), Status::Off(None));
        }
    }

    #[test]
    fn migration_and_saved_memory_survive_a_daemon_restart() {
        for status in [Status::Migrated, Status::Saved, Status::Hibernated] {
            assert_eq!(get_status(state::SHUT_OFF, 0, History::Interrupted(status)), status);
        }
        let shut_off = Observation { state: state::SHUT_OFF, ..Observation::default() };
        assert_eq!(Observation { has_managed_save_image: true, ..shut_off }.to_status(History::None), Status::Saved);
    }

    #[test]
    fn no_shut_off_reason_overrides_evidence_of_a_migration() {
        for reason in 0..10 {
            for status in [Status::Migrating, Status::Migrated] {
                assert_eq!(get_status(state::SHUT_OFF, reason, History::Interrupted(status)), Status::Migrated);
            }
            let marked =
                Observation { state: state::SHUT_OFF, reason, is_marked_migrated: true, ..Observation::default() };
            assert_eq!(marked.to_status(History::None), Status::Migrated);
        }
    }

    #[test]
    fn stop_during_a_migration_or_after_hibernation_is_not_a_power_off() {
        for detail in 0..10 {
            let migrating = Status::Running.apply_event(event::STARTED_BY_MIGRATION);
            assert_eq!(migrating.apply_event((event::STOPPED, detail)), Status::Migrated);
        }
        assert_eq!(POWERED_OFF.apply_event(event::UNDEFINED_BY_MIGRATION), Status::Migrated);
        let hibernated = Status::Running.apply_event(event::SUSPENDED_TO_DISK).apply_event(event::STOPPED_BY_SHUTDOWN);
        assert_eq!(
            get_status(state::SHUT_OFF, shut_off::SHUTDOWN, History::Continuous(hibernated)),
            Status::Hibernated
        );
    }
}
