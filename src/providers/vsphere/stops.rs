//! Who stopped a VM and why, from vCenter's events.

use std::time::Duration;

use herdbook_actors::{StopCause, Vm};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{sleep, timeout};

use super::vim::{Element, Ref, Session};

const STARTS: &[&str] = &["VmPoweredOnEvent", "DrsVmPoweredOnEvent", "VmRestartedOnAlternateHostEvent"];
const STOPS: &[&str] = &["VmPoweredOffEvent", SUSPENDED];
const SUSPENDED: &str = "VmSuspendedEvent";
/// vSphere HA stopped the VM on an isolated host, in order to restart it on another.
const ISOLATION_STOPS: &[&str] = &["VmPowerOffOnIsolationEvent", "VmShutdownOnIsolationEvent"];
/// vSphere HA failed to restart the VM, and retries.
const FAILED_FAILOVERS: &[&str] = &["VmFailoverFailed", "NotEnoughResourcesToStartVmEvent"];
/// The power state stays `poweredOff` until the power-on task ends.
const STARTING: &str = "VmStartingEvent";
const FAILED_START: &str = "VmFailedToPowerOnEvent";
const SHUTDOWN_REQUEST: &str = "VmGuestShutdownEvent";
/// A request that the guest ignored for longer than this did not stop it.
const LONGEST_SHUTDOWN: SignedDuration = SignedDuration::from_mins(15);
/// An event can be written a moment after the change that it tells of.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(150);

/// A stop that is among the events.
#[derive(Debug, PartialEq)]
pub struct Stop {
    /// Unset when the guest shut down by itself.
    pub user: Option<String>,
    /// Unset while a power-on is in progress, or if the event is that of a suspend.
    cause: Option<StopCause>,
}

impl Stop {
    /// Sets `changed_by` and `stop_cause` of a stopped VM. The VM's properties take precedence: a VM with a `detail` is
    /// suspended, protected by HA or was killed, and no event makes that a power-off.
    pub fn apply_to(self, vm: &mut Vm) {
        vm.changed_by = self.user;
        vm.stop_cause = vm.stop_cause.or(self.cause.filter(|cause| vm.detail.is_none() || !cause.is_power_off()));
    }

    /// The stop that an earlier report of the VM holds, for when the events are not read again.
    pub fn from_previous(previous: &Vm) -> Stop {
        Stop { user: previous.changed_by.clone(), cause: previous.stop_cause.filter(|_| previous.detail.is_none()) }
    }
}

/// Queries the events of the stopped VM `vm` for its most recent stop. Returns `None` if the query fails, finds no such
/// event or exceeds `time_limit`; the caller then reports the VM as stopped without a user or a cause from events.
pub async fn find_stop_event(session: &Session, vm: &Ref, time_limit: Duration) -> Option<Stop> {
    let entity = Element::new("entity", [Element::link("entity", vm), Element::leaf("recursion", "self")]);
    let kinds =
        [STARTS, STOPS, ISOLATION_STOPS, FAILED_FAILOVERS, &[STARTING, FAILED_START, SHUTDOWN_REQUEST]].concat();
    let kinds = kinds.into_iter().map(|kind| Element::leaf("eventTypeId", kind));
    let filter: Vec<Element> = [entity].into_iter().chain(kinds).collect();
    let ask = async {
        for _ in 0..3 {
            if let Some(stop) = latest(&session.events(filter.clone()).await.ok()?) {
                return Some(stop);
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
        None
    };
    timeout(time_limit, ask).await.ok()?
}

fn latest(newest_first: &[Element]) -> Option<Stop> {
    let is_any = |event: &Element, kinds: &[&str]| kinds.iter().any(|kind| event.is(kind));
    let time = |event: &Element| event.text_at("createdTime")?.parse::<Timestamp>().ok();
    let since_start = newest_first.split(|event| is_any(event, STARTS)).next()?;
    let index = since_start.iter().position(|event| is_any(event, STOPS) || is_any(event, ISOLATION_STOPS))?;
    let stop = &since_start[index];
    let request = since_start.get(index + 1).filter(|event| {
        let delay = time(stop).zip(time(event)).map(|(stopped, asked)| stopped.duration_since(asked));
        event.is(SHUTDOWN_REQUEST) && delay.is_some_and(|delay| delay <= LONGEST_SHUTDOWN)
    });
    let is_isolated = since_start.iter().any(|event| is_any(event, ISOLATION_STOPS));
    let last_start = since_start[..index].iter().find(|event| is_any(event, &[STARTING, FAILED_START]));
    let cause = if is_isolated || since_start.iter().any(|event| is_any(event, FAILED_FAILOVERS)) {
        Some(StopCause::RestartPending)
    } else if stop.is(SUSPENDED) || last_start.is_some_and(|event| event.is(STARTING)) {
        None
    } else if request.is_some() {
        Some(StopCause::GuestShutdown)
    } else {
        Some(StopCause::PoweredOff)
    };
    let user = is_isolated.then_some("vSphere HA").or(stop.text_at("userName"));
    Some(Stop { user: user.or(request.and_then(|request| request.text_at("userName"))).map(str::to_owned), cause })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stop(newest_first: &[(&str, &str, &str)]) -> Option<Option<String>> {
        let event = |(kind, time, user): &(&str, &str, &str)| {
            let time = Element::leaf("createdTime", format!("2027-01-02T{time}:00Z"));
            Element::new("returnval", [time, Element::leaf("userName", user)]).of_class(kind)
        };
        latest(&newest_first.iter().map(event).collect::<Vec<_>>()).map(|stop| stop.user)
    }

    #[test]
    fn a_stop_before_the_last_start_explains_nothing() {
        assert_eq!(stop(&[("DrsVmPoweredOnEvent", "10:05", "a"), ("VmPoweredOffEvent", "10:00", "b")]), None);
    }

    #[test]
    fn a_guest_shutdown_is_put_down_to_a_recent_request_only() {
        let off = ("VmPoweredOffEvent", "10:16", "");
        assert_eq!(stop(&[off, (SHUTDOWN_REQUEST, "10:01", "admin")]), Some(Some("admin".into())));
        assert_eq!(stop(&[off, (SHUTDOWN_REQUEST, "10:00", "admin")]), Some(None));
        assert_eq!(stop(&[(SHUTDOWN_REQUEST, "10:01", "admin")]), None);
    }
}
