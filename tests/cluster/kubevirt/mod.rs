//! The KubeVirt provider, on a real API server with a stand-in for KubeVirt's controllers.

mod calls;
mod clones;
mod contract;
mod deleting;
mod fencing;
mod identity;
mod joining;
mod pools;
mod trust;

use serde_json::{Value, json};

use crate::support::*;

const DATA_VOLUME: Kind = Kind::namespaced("cdi.kubevirt.io/v1beta1", "DataVolume");

/// The chart's rules for KubeVirt, less one verb on VMs.
fn rights(without: &str) -> Value {
    let mut rules = chart_rules(&["kubevirt"]);
    for rule in rules.as_array_mut().unwrap().iter_mut().filter(|rule| rule["resources"][0] == "virtualmachines") {
        rule["verbs"].as_array_mut().unwrap().retain(|verb| verb != without);
    }
    rules
}

/// An account with no more than those rights in the lab's namespace, for a kubeconfig Secret.
async fn tenant(lab: &Lab) -> Account {
    let account = lab.service_account("tenant").await;
    let identify =
        json!({"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]});
    lab.grant_everywhere(&account, json!([identify])).await;
    set_rights(lab, &account, "").await;
    account
}

/// Waits until they apply.
async fn set_rights(lab: &Lab, account: &Account, without: &str) {
    lab.grant(account, rights(without)).await;
    let action =
        json!({"namespace": lab.namespace, "verb": "create", "group": "kubevirt.io", "resource": "virtualmachines"});
    let review = json!({"spec": {"user": account.user, "resourceAttributes": action}});
    let path = lab.path(Kind::global("authorization.k8s.io/v1", "SubjectAccessReview"));
    eventually("the rights apply", async || {
        lab.send(http::Method::POST, &path, "json", &review).await.unwrap()["status"]["allowed"]
            == (without != "create")
    })
    .await;
}

/// A VM that boots from a disk of its own, made from the template `root`.
fn with_disk() -> Value {
    let mut spec = virtual_machine();
    spec["template"]["spec"]["volumes"] = json!([{"name": "root", "dataVolume": {"name": "root"}}]);
    spec["dataVolumeTemplates"] = json!([{"metadata": {"name": "root"}, "spec": {"source": {"blank": {}}}}]);
    spec
}

/// Makes a DataVolume that would be collected with the VM.
async fn disk_owned_by(lab: &Lab, vm: &str, name: &str) {
    let uid = lab.object(VM, vm).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": VM.api_version, "kind": VM.kind, "name": vm, "uid": uid});
    lab.apply(DATA_VOLUME, name, json!({"metadata": {"ownerReferences": [owner]}, "spec": {}})).await;
}

async fn has_owner(lab: &Lab, disk: &str) -> bool {
    lab.object(DATA_VOLUME, disk).await["metadata"]["ownerReferences"][0].is_object()
}

async fn user_data_of(lab: &Lab, vm: &str) -> String {
    use base64::prelude::*;
    let volumes = lab.object(VM, vm).await["spec"]["template"]["spec"]["volumes"].take();
    let named =
        volumes.as_array().unwrap().iter().find_map(|volume| volume["cloudInitNoCloud"]["secretRef"]["name"].as_str());
    let secret = lab.object(SECRET, named.unwrap()).await;
    String::from_utf8(BASE64_STANDARD.decode(secret["data"]["userdata"].as_str().unwrap()).unwrap()).unwrap()
}
