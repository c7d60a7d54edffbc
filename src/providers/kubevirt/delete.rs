//! Deletes a VM and its user data.

use herdbook_actors::{CallError, VmRef};
use jiff::{SignedDuration, Timestamp};

use super::objects::{Instance, VirtualMachine};
use super::site::{Site, VMS};
use super::watches::Watched;
use super::{create, disks};
use crate::providers::Pool;

/// KubeVirt's default for `terminationGracePeriodSeconds`.
const DEFAULT_GRACE_PERIOD_SECONDS: i64 = 30;
/// How long after its grace period a terminating VM counts as stuck.
const TERMINATION_MARGIN: SignedDuration = SignedDuration::from_mins(2);

/// The watch's copy saves reading the VM, as the server refuses the delete if the copy is out of date.
pub async fn delete(site: &Site, pool: &Pool, vm: &VmRef, watched: Option<Watched>) -> Result<(), CallError> {
    if let Some(Watched { vm: copy, has_instance }) = watched
        && copy.metadata.deletion_timestamp.is_none()
    {
        if copy.has_user_data_secret() {
            create::delete_user_data(site, vm).await?;
        }
        // Nothing would guard a copy of the instance, into which a disk may just have been plugged.
        let instance = if has_instance { site.instance(&copy).await? } else { None };
        if disks::are_all_own(&copy, instance.as_ref()) && site.delete_unchanged(VMS, &copy.metadata).await? {
            return Ok(());
        }
    }
    let found = site.find(vm).await?;
    if found.as_ref().map_or(create::has_user_data(pool), |found| found.has_user_data_secret()) {
        create::delete_user_data(site, vm).await?;
    }
    let Some(found) = found else { return Ok(()) };
    let instance = site.instance(&found).await?;
    if found.metadata.deletion_timestamp.is_none() {
        disks::prepare_deletion(site, &found, instance.as_ref()).await?;
        site.delete(VMS, &found.metadata).await?;
    }
    // The delete has taken effect, so a failure from here on is not a refusal.
    disks::finish_deletion(site, &found).await.map_err(CallError::unknown)?;
    check_termination(&found, instance.as_ref(), Timestamp::now()).map_err(CallError::refused)
}

/// Fails if `vm` has been terminating for longer than its grace period allows, with the cause and the remedy.
fn check_termination(vm: &VirtualMachine, instance: Option<&Instance>, now: Timestamp) -> Result<(), String> {
    let Some(deleted_at) = vm.metadata.deletion_timestamp else { return Ok(()) };
    // Kubernetes deletes the pods of an unreachable host by itself, possibly long before the VM is deleted.
    let ready = instance.and_then(|instance| instance.status.find_condition("Ready"));
    let pod_deleted_at =
        ready.filter(|ready| ready.reason == "PodTerminating").and_then(|ready| ready.last_transition_time);
    let since = pod_deleted_at.map_or(deleted_at, |pod_deleted_at| pod_deleted_at.min(deleted_at));
    let grace_period = instance.and_then(|instance| instance.spec.termination_grace_period_seconds);
    let grace_period = grace_period.unwrap_or(DEFAULT_GRACE_PERIOD_SECONDS);
    if now.duration_since(since) <= SignedDuration::from_secs(grace_period).saturating_add(TERMINATION_MARGIN) {
        return Ok(());
    }
    let cause = match instance.map(|instance| &instance.status.node_name).filter(|host| !host.is_empty()) {
        Some(host) => format!(
            "its instance on the host {host} has outlived its grace period of {grace_period}s. If that host is down, \
             make sure that it is powered off, and give its Node the taint node.kubernetes.io/out-of-service"
        ),
        None => format!("check the controllers of its finalizers ({})", vm.metadata.finalizers.join(", ")),
    };
    Err(format!("the VirtualMachine {} is stuck terminating since {since}: {cause}", vm.metadata.name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::providers::kubevirt::objects::parse_object;

    #[test]
    fn termination_is_stuck_only_after_the_grace_period_and_margin() {
        let deleted_at = Timestamp::UNIX_EPOCH;
        let vm = parse_object(&json!({"metadata": {"deletionTimestamp": deleted_at, "finalizers": ["example.com/a"]}}));
        let instance =
            parse_object(&json!({"spec": {"terminationGracePeriodSeconds": 600}, "status": {"nodeName": "host-1"}}));
        for (instance, limit_seconds, expected) in [(Some(&instance), 720, "host-1"), (None, 150, "example.com/a")] {
            let check_after =
                |seconds| check_termination(&vm, instance, deleted_at + SignedDuration::from_secs(seconds));
            assert_eq!(check_after(limit_seconds), Ok(()));
            assert!(check_after(limit_seconds + 1).unwrap_err().contains(expected));
        }
    }
}
