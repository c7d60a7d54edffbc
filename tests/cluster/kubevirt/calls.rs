//! What is particular to KubeVirt in single calls.

use herdbook_actors::{CallError, NewVm, Power, Provider, Restart};
use serde_json::{Value, json};

use super::contract::Tenancy;
use super::{disk_owned_by, has_owner, tenant, with_disk};
use crate::contract::cases::Trial;
use crate::contract::{Rig, Subject, vm_ref};
use crate::support::*;

/// A pool of such VMs in herdbook's own cluster, and the account whose writes are its own.
pub async fn pool(lab: &Lab, virtual_machine: Value) -> (Rig, Account) {
    let account = tenant(lab).await;
    let mut rig = Rig::new(account.client(), "one", Default::default());
    rig.set_spec(json!({"provider": {"kubevirt": {"virtualMachine": virtual_machine}}}));
    rig.watch().await;
    (rig, account)
}

#[tokio::test]
async fn a_vm_costs_one_write_to_make_and_one_to_delete() {
    let lab = Lab::new().await;
    let _kubevirt = KubeVirt::start(&lab).await;
    let (rig, account) = pool(&lab, with_disk()).await;
    let made = rig.running(&lab.namespace).await;
    rig.providers.delete(&vm_ref(&made)).await.unwrap();
    rig.until("the watch tells of its end", |heard| heard.destroyed.len() == 1).await;

    let writes = || lab.plane.writes(&account).into_iter().map(|write| format!("{} {}", write.verb, write.resource));
    eventually("the delete is logged", async || writes().count() >= 2).await;
    assert_eq!(writes().collect::<Vec<_>>(), ["create virtualmachines", "delete virtualmachines"]);
}

#[tokio::test]
async fn a_stop_is_noticed_from_either_object_alone_and_names_its_writer() {
    for fidelity in [Fidelity::StatusOnly, Fidelity::InstancesOnly] {
        let lab = Lab::new().await;
        let kubevirt = KubeVirt::start_with(&lab, Kubelets::start(&lab), fidelity).await;
        let ((rig, _), name) = (pool(&lab, virtual_machine()).await, &lab.namespace);
        rig.running(name).await;
        assert!(!rig.heard().powers.contains(&Power::Stopped), "{fidelity:?}");
        kubevirt.power_off(name).await;
        assert_eq!(rig.until_power(name, Power::Stopped).await.vm.changed_by.as_deref(), Some("test"));
    }
}

#[tokio::test]
async fn a_guest_that_kubevirt_restarts_is_never_stopped() {
    let lab = Lab::new().await;
    let kubevirt = KubeVirt::start(&lab).await;
    let ((rig, _), name) = (pool(&lab, virtual_machine()).await, &lab.namespace);
    kubevirt.hold_joins(true);
    rig.running(name).await;
    eventually("the status is written", async || lab.object(VM, name).await["status"].is_object()).await;
    let before = rig.watch().await.powers.len();

    kubevirt.shut_down_guest(name);
    let heard =
        rig.until("it runs again", |heard| heard.powers[before..].ends_with(&[Power::Starting, Power::Running])).await;
    assert!(!heard.powers.contains(&Power::Stopped), "{:?}", heard.powers);
}

#[tokio::test]
async fn reset_without_the_subresource_starts_a_new_instance_under_each_run_strategy() {
    for strategy in ["Always", "RerunOnFailure", "Manual"] {
        let lab = Lab::new().await;
        let kubevirt = KubeVirt::start(&lab).await;
        let mut spec = virtual_machine();
        spec["runStrategy"] = json!(strategy);
        let ((rig, _), name) = (pool(&lab, spec).await, &lab.namespace);
        let made = rig.running(name).await;
        kubevirt.joined(1).await;
        let run = async || Some(lab.get(VMI, name).await?["metadata"]["uid"].take());
        let first = run().await;

        rig.providers.restart(&vm_ref(&made), Restart::Reset).await.unwrap();
        eventually("another instance runs", async || run().await.is_some_and(|uid| Some(uid) != first)).await;
        assert_eq!(lab.object(VM, name).await["spec"]["runStrategy"], strategy);
    }
}

#[tokio::test]
async fn only_the_disks_that_herdbook_made_go_with_a_vm() {
    let Trial { lab, subject, rig, name } = Trial::<Tenancy>::start().await;
    let (old, own_disk) = (format!("{name}-old"), format!("{name}-root"));
    let existing = Some(subject.unowned_vm(&old).await.into());
    let made = rig.running(&name).await;
    subject.kubevirt.joined(2).await;
    rig.providers.create(&NewVm { existing, ..rig.new_vm(&old) }).await.unwrap();
    let adopted = rig.until_power(&old, Power::Running).await;
    disk_owned_by(&lab, &name, &own_disk).await;
    disk_owned_by(&lab, &old, "root").await;

    subject.kubevirt.hold_deletes(true);
    for vm in [made, adopted] {
        rig.providers.delete(&vm_ref(&vm)).await.unwrap();
    }
    assert_eq!((has_owner(&lab, &own_disk).await, has_owner(&lab, "root").await), (true, false));
}

#[tokio::test]
async fn a_vm_that_loses_its_labels_or_tags_is_not_taken_for_gone() {
    let Trial { lab, rig, name, subject: _subject } = Trial::<Tenancy>::start().await;
    let made = rig.running(&name).await;
    lab.patch(VM, &name, json!({"metadata": {"labels": null, "annotations": null}})).await;
    let heard = rig.until("it is missing", |heard| heard.vms.is_empty()).await;
    assert_eq!(heard.destroyed.len(), 0);
    assert!(rig.providers.look_up(&vm_ref(&made)).await.unwrap_err().to_string().contains("annotations"));
}

#[tokio::test]
async fn somebody_elses_vm_or_secret_of_the_same_name_is_not_touched() {
    let mut trial = Trial::<Tenancy>::start().await;
    trial.set_user_data("#cloud-config\n").await;
    let Trial { lab, subject, rig, name } = &trial;
    subject.unowned_vm(name).await;
    lab.secret("b-userdata", json!({"a": "b"})).await;
    for machine in [name, "b"] {
        for repeat in [false, true] {
            let outcome = rig.providers.create(&NewVm { repeat, ..rig.new_vm(machine) }).await;
            assert!(
                matches!(&outcome, Err(CallError::Refused { message, .. }) if message.contains("exists")),
                "{outcome:?}"
            );
        }
    }
    assert_eq!((subject.vms().await, subject.parts().await), (1, 1));
    assert_eq!(lab.object(SECRET, "b-userdata").await["data"], json!({"a": "Yg=="}));
}

#[tokio::test]
async fn a_refusal_that_quotes_inline_user_data_is_not_passed_on() {
    let lab = Lab::new().await;
    let policies = "admissionregistration.k8s.io/v1";
    let quote = "'no: ' + object.spec.template.spec.volumes[0].cloudInitNoCloud.userData";
    let rule = json!({"apiGroups": ["kubevirt.io"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["virtualmachines"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": "false", "messageExpression": quote}],
    });
    lab.apply(Kind::global(policies, "ValidatingAdmissionPolicy"), &lab.namespace, json!({"spec": policy})).await;
    let binding = json!({"spec": {"policyName": lab.namespace, "validationActions": ["Deny"]}});
    lab.apply(Kind::global(policies, "ValidatingAdmissionPolicyBinding"), &lab.namespace, binding).await;
    let mut spec = virtual_machine();
    spec["template"]["spec"]["volumes"] = json!([{"name": "root", "cloudInitNoCloud": {"userData": "hunter2"}}]);
    eventually("the API server quotes it", async || {
        let probe = lab.try_create(VM, &uuid::Uuid::new_v4().to_string(), json!({"spec": spec})).await;
        probe.is_err_and(|error| error.to_string().contains("hunter2"))
    })
    .await;

    let (rig, _) = pool(&lab, spec).await;
    let error = rig.providers.create(&rig.new_vm("a")).await.unwrap_err().to_string();
    assert!(error.contains("422") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn vm_with_an_ephemeral_root_reports_each_new_instance() {
    let lab = Lab::new().await;
    let kubevirt = KubeVirt::start(&lab).await;
    let ((mut rig, _), name) = (pool(&lab, virtual_machine()).await, lab.namespace.as_str());
    lab.secret("join", json!({"userdata": "#cloud-config"})).await;
    let build_spec = |template| json!({"bootstrap": {"userDataSecret": {"name": "join"}}, "provider": {"kubevirt": {"virtualMachine": template}}});
    rig.set_spec(build_spec(with_disk()));
    assert_eq!(rig.running(&format!("{name}-disk")).await.vm.ephemeral_root, None);

    rig.set_spec(build_spec(virtual_machine()));
    let first = rig.running(name).await.vm.ephemeral_root.unwrap().instance_id.unwrap();
    kubevirt.joined(2).await;
    kubevirt.shut_down_guest(name);
    rig.until("the instance ID changes", |heard| {
        heard.vms[name].vm.ephemeral_root.clone().unwrap().instance_id.is_some_and(|id| id != first)
    })
    .await;
}
