//! Powers on and resets a VM.
//!
//! A reset keeps the launcher pod, and with it the writable layer of an ephemeral disk. A cold start makes a new
//! instance, by the writes that KubeVirt's own `start` and `restart` subresources come down to.

use herdbook_actors::{CallError, Restart};
use serde_json::json;

use super::objects::{Instance, Object, VirtualMachine};
use super::site::{INSTANCES, Site, VMS};
use crate::cluster::api;

/// `has_single_use_token`: the VM's user data holds a bootstrap token that was revoked when its Node joined.
pub async fn restart(
    site: &Site,
    vm: &VirtualMachine,
    how: Restart,
    has_single_use_token: bool,
) -> Result<(), CallError> {
    let instance = site.instance(vm).await?;
    let is_live = vm.strategy() != "Halted" && instance.as_ref().is_some_and(|instance| !instance.has_ended());
    if is_live && how == Restart::PowerOn {
        return Ok(());
    }
    let mut reset_error = String::new();
    if is_live && instance.as_ref().is_some_and(can_reset) {
        match site.reset_instance(&vm.metadata.name).await {
            // KubeVirt before 1.5 has no such subresource, and a kubeconfig may lack the permission.
            Err(error) if matches!(api::code(&error), Some(403 | 404)) => {
                reset_error = format!("; the reset subresource failed: {}", api::cause(&error));
            }
            result => return result.map_err(api::call_error),
        }
    }
    if has_single_use_token && vm.has_ephemeral_root() {
        return Err(CallError::refused(format!(
            "a new instance of the VirtualMachine {} would start with blank disks and a revoked bootstrap token, so \
             its Node could not rejoin{reset_error}",
            vm.metadata.name
        )));
    }
    start_new_instance(site, vm, instance).await
}

/// A reset neither resumes a paused guest nor stops the deletion of an instance.
fn can_reset(instance: &Instance) -> bool {
    instance.status.phase == "Running"
        && instance.metadata.deletion_timestamp.is_none()
        && instance.status.find_condition("Paused").is_none_or(|paused| paused.status != "True")
}

/// Replaces `instance`, if there is one, with a new one.
pub async fn start_new_instance(site: &Site, vm: &VirtualMachine, instance: Option<Instance>) -> Result<(), CallError> {
    match vm.strategy() {
        "Halted" if vm.spec.running.is_some() => set_spec(site, vm, json!({"running": true})).await,
        "Halted" => set_spec(site, vm, json!({"runStrategy": "Always"})).await,
        "Always" => match instance {
            Some(instance) => site.delete(INSTANCES, &instance.metadata).await,
            None => Ok(()),
        },
        "RerunOnFailure" | "Manual" => {
            let stop = instance.map(|instance| json!({"action": "Stop", "uid": instance.metadata.uid}));
            site.request_changes(vm, stop.into_iter().chain([json!({"action": "Start"})]).collect()).await
        }
        other => Err(CallError::refused(format!("KubeVirt does not restart a VM whose runStrategy is {other}"))),
    }
}

async fn set_spec(site: &Site, vm: &VirtualMachine, spec: serde_json::Value) -> Result<(), CallError> {
    site.patch::<Object>(VMS, &vm.metadata, json!({"spec": spec})).await.map(drop)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use axum::Router;
    use http::{Method, StatusCode, Uri};
    use parking_lot::Mutex;

    use super::*;
    use crate::providers::kubevirt::objects::parse_object;

    const RESET: &str = "PUT /apis/subresources.kubevirt.io/v1/namespaces/n/virtualmachineinstances/a/reset";
    const DELETE: &str = "DELETE /apis/kubevirt.io/v1/namespaces/n/virtualmachineinstances/a";

    /// A real API server cannot serve KubeVirt's subresources without virt-api, so this test uses a mock.
    #[tokio::test]
    async fn reset_keeps_the_instance_and_never_wipes_a_vm_that_cannot_rejoin() {
        // The reply to a reset, whether the guest is paused, the root volume; the writes and whether the call succeeds.
        let cases = [
            (200, "False", "containerDisk", &[RESET][..], true),
            (404, "False", "dataVolume", &[RESET, DELETE], true),
            (403, "False", "containerDisk", &[RESET], false),
            (500, "False", "dataVolume", &[RESET], false),
            (200, "True", "dataVolume", &[DELETE], true),
            (200, "True", "containerDisk", &[], false),
        ];
        for case @ (reset_status, paused, root, expected_writes, expected_ok) in cases {
            let writes = Arc::new(Mutex::new(Vec::new()));
            let recorded = writes.clone();
            let server = Router::new().fallback(async move |method: Method, uri: Uri| {
                recorded.lock().extend((method != Method::GET).then(|| format!("{method} {}", uri.path())));
                let status = json!({"phase": "Running", "conditions": [{"type": "Paused", "status": paused}]});
                match method {
                    Method::PUT => (StatusCode::from_u16(reset_status).unwrap(), String::new()),
                    _ => (StatusCode::OK, json!({"metadata": {"name": "a"}, "status": status}).to_string()),
                }
            });
            let site = Site { client: kube::Client::new(server, "n"), namespace: "n".to_owned(), name: "n".into() };
            let volumes = json!([{root: {}}, {"cloudInitNoCloud": {"secretRef": {"name": "a-userdata"}}}]);
            let vm = json!({"metadata": {"name": "a"}, "spec": {"template": {"spec": {"volumes": volumes}}}});
            let result = restart(&site, &parse_object(&vm), Restart::Reset, true).await;
            assert_eq!(*writes.lock(), expected_writes, "{case:?}");
            assert_eq!(result.is_ok(), expected_ok, "{case:?}: {result:?}");
        }
    }
}
