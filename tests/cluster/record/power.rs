//! Plain Nodes, and the power of their VMs.

use serde_json::json;

use super::owners::node;
use super::*;
use crate::support::azure::{Azure, CLIENT_SECRET, COMPUTE};

#[tokio::test]
async fn power_events_of_each_provider_join_the_timeline() {
    let lab = Lab::new().await;
    let (vcenter, azure) = (Vcenter::start(&lab).await, Azure::start(&lab).await);
    let name = |suffix: &str| format!("{}-{suffix}", lab.namespace);
    let mut vm = virtual_machine();
    vm["runStrategy"] = json!("Always");
    lab.apply(VM, &name("kubevirt"), json!({"spec": vm})).await;
    lab.patch(VM, &format!("{}/status", name("kubevirt")), json!({"status": {"printableStatus": "Running"}})).await;
    azure.world().add_vm("plain", json!({}));
    azure.world().add_set("set", "Uniform", 1, json!({}));
    let plain = azure.world().vm("plain").provider_id();
    let ids = [
        ("kubevirt", format!("kubevirt://{}", name("kubevirt"))),
        ("vsphere", vcenter.provider_id("DC0_H0_VM0").await),
        ("azure", plain),
        ("instance", format!("azure://{COMPUTE}/virtualMachineScaleSets/set/virtualMachines/0")),
    ];
    let label = format!("example.com/{}", lab.namespace);
    for (suffix, id) in &ids {
        let mut node = node(id);
        node["metadata"] = json!({"labels": {&label: "plain"}});
        lab.try_create(NODE, &name(suffix), node).await.unwrap();
    }

    let mut herdbook = recorder(&lab, documented_rights()).await;
    herdbook.namespaces = vec![lab.namespace.clone()];
    herdbook.flags = azure.flags();
    herdbook.flags.extend([
        format!("--pool-label={label}"),
        "--azure-identity=secret".to_owned(),
        format!("--vsphere-server={}", vcenter.url),
        format!("--vsphere-ca-file={}", herdbook.scratch.write("vcenter.pem", &vcenter.authority).display()),
    ]);
    let variables = [
        ("VSPHERE_USERNAME", Vcenter::USER),
        ("VSPHERE_PASSWORD", Vcenter::PASSWORD),
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_CLIENT_ID", "client"),
        ("AZURE_CLIENT_SECRET", CLIENT_SECRET),
    ];
    herdbook.environment = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    herdbook.restart().await;
    let told = async |suffix: &str, text: &str| {
        eventually(&format!("the timeline of {suffix} has {text:?}"), async || {
            let timeline = herdbook.read(&["timeline", &name(suffix)]).await;
            if timeline.contains(text) { Ok(()) } else { Err(timeline) }
        })
        .await;
    };
    for (suffix, _) in &ids {
        told(suffix, "its VM is running").await;
    }
    for (suffix, kind) in [("azure", "vm"), ("instance", "vmss")] {
        let story = story(&herdbook, &name(suffix), |_| true).await;
        assert_eq!((&story["kind"], &story["pool"]), (&json!(kind), &json!("plain")));
    }

    lab.patch(VM, &name("kubevirt"), json!({"spec": {"runStrategy": "Halted"}})).await;
    vcenter.admin("power-off", "DC0_H0_VM0").await;
    azure.world().vm("plain").power = Some("deallocated");
    told("kubevirt", "its VM was powered off by").await;
    told("vsphere", "its VM was powered off").await;
    told("azure", "its VM was powered off (deallocated)").await;

    vcenter.admin("power-on", "DC0_H0_VM0").await;
    vcenter.admin("suspend", "DC0_H0_VM0").await;
    azure.world().vm("plain").hibernation = Some("Hibernated");
    told("vsphere", "its VM was suspended").await;
    told("azure", "its VM was suspended (hibernated)").await;

    assert!(azure.writes().is_empty() && herdbook.writes().is_empty());
    assert!(vcenter.calls().await.iter().all(|call| !call.ends_with("_Task")));
    herdbook.assert_never_wrote([Vcenter::PASSWORD, CLIENT_SECRET]);
}
