//! Clones, and all that can come between a clone and a running VM.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

pub fn guestinfo(vm: &Value, key: &str) -> String {
    assert_eq!(vm["extraConfig"][format!("guestinfo.{key}.encoding")], "base64");
    let encoded = vm["extraConfig"][format!("guestinfo.{key}")].as_str().unwrap();
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

impl Rig {
    pub(super) async fn bootstrap(&mut self, user_data: &str) {
        self.lab.secret("join", json!({"userdata": user_data})).await;
        self.spec.bootstrap = serde_json::from_value(json!({"userDataSecret": {"name": "join"}})).unwrap();
    }

    pub(super) async fn create_with_address(&self, zone: Option<&str>, network: &str) -> Value {
        let mut order = self.order("w1", zone);
        order.tags.machine.addresses.insert(network.into(), [192, 0, 2, 11].into());
        self.providers.create(&order).await.unwrap();
        assert_eq!(self.providers.look_up(&self.unseen("w1")).await.unwrap().unwrap().tags, order.tags);
        self.vcenter.vm("w1").await
    }

    /// Starts a clone that does not end, and kills herdbook.
    async fn crash_during_clone(&mut self) {
        self.vcenter.once("CloneVM_Task", "hold", "").await;
        tokio::select! {
            outcome = self.try_create("w1", false) => panic!("the create ended with {outcome:?}"),
            () = eventually("the clone runs", async || self.vcenter.count("CloneVM_Task").await == 1) => {}
        }
        self.restart();
    }
}

pub fn static_network(name: &str) -> Value {
    json!({"name": name, "addresses": ["192.0.2.10-192.0.2.40/24"], "gateway": "192.0.2.1", "nameservers": ["192.0.2.2"]})
}

#[tokio::test]
async fn a_vm_gets_its_zones_placement_its_size_its_address_and_cloud_init_data() {
    let mut rig = Rig::new().await;
    rig.bootstrap("#cloud-config\n# @HERDBOOK_PROVIDER_ID@ <&>").await;
    let networks = json!([static_network("DC0_DVPG0"), {"name": "/DC0/network/VM Network"}]);
    let zone = json!({"name": "b", "resourcePool": "/DC0/host/DC0_C1/Resources", "datastore": "LocalDS_1", "networks": networks});
    rig.edit(json!({"cpus": 4, "memory": "8Gi", "diskSize": "40Gi", "zones": [zone]}));

    let vm = rig.create_with_address(Some("b"), "DC0_DVPG0").await;
    let facts = json!([vm["power"], vm["cluster"], vm["cpus"], vm["memoryMiB"], vm["disks"]]);
    assert_eq!(facts, json!(["poweredOn", "DC0_C1", 4, 8192, [{"file": "[LocalDS_1] w1/w1.vmdk", "kib": 40 << 20}]]));
    let cards = vm["cards"].as_array().unwrap();
    assert_eq!(cards.iter().map(|card| &card["network"]).collect::<Vec<_>>(), ["DC0_DVPG0", "VM Network"]);
    assert_eq!(guestinfo(&vm, "userdata"), format!("#cloud-config\n# {} <&>", rig.vcenter.provider_id("w1").await));
    let ethernets = json!({
        "net0": {
            "match": {"macaddress": cards[0]["mac"]},
            "dhcp4": false,
            "addresses": ["192.0.2.11/24"],
            "routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1"}],
            "nameservers": {"addresses": ["192.0.2.2"]},
        },
        "net1": {"match": {"macaddress": cards[1]["mac"]}, "dhcp4": true},
    });
    assert_eq!(
        serde_json::from_str::<Value>(&guestinfo(&vm, "metadata")).unwrap(),
        json!({"instance-id": "w1", "local-hostname": "w1", "redact": ["userdata"], "network": {"version": 2, "ethernets": ethernets}})
    );
}

#[tokio::test]
async fn ignition_gets_its_address_as_kernel_arguments() {
    let mut rig = Rig::new().await;
    let ignition = r#"{"ignition": {"version": "3.4.0"}}"#;
    rig.bootstrap(ignition).await;
    rig.edit(json!({"networks": [static_network("VM Network")]}));

    let vm = rig.create_with_address(None, "VM Network").await;
    let config: Value = serde_json::from_str(&guestinfo(&vm, "ignition.config.data")).unwrap();
    assert_eq!(config["ignition"], json!({"version": "3.4.0"}));
    assert_eq!(vm["extraConfig"]["guestinfo.userdata"], Value::Null);
    let mac = vm["cards"][0]["mac"].as_str().unwrap();
    assert_eq!(
        vm["extraConfig"]["guestinfo.afterburn.initrd.network-kargs"],
        format!("ifname=net0:{mac} ip=192.0.2.11::192.0.2.1:255.255.255.0:w1:net0:none nameserver=192.0.2.2")
    );
}

#[tokio::test]
async fn what_is_missing_is_named_before_anything_is_cloned() {
    let mut rig = Rig::new().await;
    let faults = [
        (json!({"template": "/DC0/vm/ubuntu"}), r#"the template "/DC0/vm/ubuntu" is not found"#),
        (json!({"folder": "/DC0/vm/workers"}), r#"the folder "/DC0/vm/workers" is not found"#),
        (json!({"resourcePool": "/DC0/host/DC0_C0"}), "is a ClusterComputeResource, not a ResourcePool"),
        (json!({"datastore": "fast"}), r#"the datastore "fast" is not found"#),
        (json!({"networks": [{"name": "lan"}]}), r#"the network "lan" is not found"#),
        (json!({"diskSize": "8Mi"}), "cannot shrink"),
    ];
    for (edit, cause) in faults {
        rig.edit(edit);
        assert_refused(rig.try_create("w1", false).await, cause);
    }
    rig.spec.bootstrap = serde_json::from_value(json!({"userDataSecret": {"name": "join"}})).unwrap();
    rig.edit(json!({}));
    assert_refused(rig.try_create("w1", false).await, "/join does not exist");
    assert_eq!(rig.vcenter.count("CloneVM_Task").await, 0);
}

#[tokio::test]
async fn a_failed_step_leaves_nothing_behind_and_never_shows() {
    let mut rig = Rig::new().await;
    rig.watch().await;
    let failures = [
        ("CloneVM_Task", "fault", "NoPermission"),
        ("CloneVM_Task", "fail-task", "NoDiskSpace"),
        ("CloneVM_Task", "fail-task-late", "HostCommunication"),
        ("ReconfigVM_Task", "fail-task", "InvalidVmConfig"),
        ("PowerOnVM_Task", "fail-task", "InsufficientResourcesFault"),
    ];
    for (method, act, fault) in failures {
        rig.vcenter.once(method, act, fault).await;
        assert_refused(rig.try_create("w1", false).await, fault);
        assert_eq!(rig.vcenter.vms().await.len(), 0, "{method} {act}");
        assert!(!rig.vcenter.has_file("[LocalDS_0] w1/w1.vmdk").await);
    }
    assert_eq!(rig.vcenter.count("ReconfigVM_Task").await, 2, "a failed VM is deleted with no update first");
    let made = rig.create("w2").await;
    assert_eq!(Some(rig.change().await.id), made.id);
}

#[tokio::test]
async fn a_failed_vm_that_cannot_be_destroyed_keeps_its_slot() {
    let rig = Rig::new().await;
    rig.vcenter.once("PowerOnVM_Task", "fail-task", "InsufficientResourcesFault").await;
    rig.vcenter.once("Destroy_Task", "fail-task", "FileLocked").await;
    assert_in_doubt(rig.try_create("w1", false).await, "its VM is still there");
}

#[tokio::test]
async fn a_create_that_lost_any_reply_is_finished_by_its_repeat() {
    let mut rig = Rig::new().await;
    for (machine, method) in [("w1", "CloneVM_Task"), ("w2", "ReconfigVM_Task"), ("w3", "PowerOnVM_Task")] {
        rig.vcenter.once(method, "lose-reply", "").await;
        assert_in_doubt(rig.try_create(machine, false).await, "");
        rig.restart();
        assert_eq!(rig.try_create(machine, true).await.unwrap().vm.unwrap().power, Power::Running, "{method}");
        rig.vcenter.admin("power-off", machine).await;
        assert_eq!(rig.try_create(machine, true).await.unwrap().vm.unwrap().power, Power::Stopped, "{method}");
    }
    assert_eq!(rig.vcenter.count("CloneVM_Task").await, 3);
}

#[tokio::test]
async fn a_name_that_is_taken_is_refused_and_its_vm_left_alone() {
    let rig = Rig::new().await;
    rig.vcenter.admin_with("copy", "DC0_H0_VM0", "w1").await;
    assert_refused(rig.try_create("w1", false).await, "the name w1 is taken");
    rig.vcenter.once("FindChild", "empty", "").await;
    assert_refused(rig.try_create("w1", false).await, "DuplicateName");
    assert_eq!(rig.providers.look_up(&rig.unseen("w1")).await, Ok(None));
    rig.providers.delete(&rig.unseen("w1")).await.unwrap();
    assert_eq!(rig.vcenter.vm("w1").await["power"], "poweredOff");
}

#[tokio::test]
async fn a_clone_of_an_earlier_process_is_never_not_found_and_never_made_twice() {
    let mut rig = Rig::new().await;
    rig.crash_during_clone().await;
    rig.vcenter.once("QueryEvents", "empty", "").await;
    assert_in_doubt(rig.providers.look_up(&rig.unseen("w1")).await, "may be cloning w1");
    assert_eq!(rig.providers.look_up(&rig.unseen("w2")).await, Ok(None));
    assert_in_doubt(rig.providers.look_up(&rig.unseen("w1")).await, "still running");

    let release = async {
        throughout(1, "there is one clone", async || rig.vcenter.count("CloneVM_Task").await == 1).await;
        rig.vcenter.order("release-clones", json!({})).await;
    };
    let (made, _) = tokio::join!(rig.try_create("w1", true), release);
    assert_eq!(made.unwrap().vm.unwrap().power, Power::Running);
    assert_eq!(rig.vcenter.count("CloneVM_Task").await, 1);
}

#[tokio::test]
async fn a_clone_that_failed_unwatched_is_refused_with_its_cause() {
    let mut rig = Rig::new().await;
    rig.crash_during_clone().await;
    assert_in_doubt(rig.providers.look_up(&rig.unseen("w1")).await, "still running");
    rig.vcenter.order("release-clones", json!({"fault": "NoDiskSpace"})).await;
    assert_refused(rig.try_create("w1", true).await, "NoDiskSpace");
}

#[tokio::test]
async fn a_clone_that_never_ends_is_cancelled_at_the_join_timeout_or_deleted_when_it_shows() {
    let mut rig = Rig::new().await;
    rig.spec.health.join_timeout = Span::seconds(1);
    rig.edit(json!({}));
    rig.watch().await;
    rig.vcenter.always("CloneVM_Task", "hold", "").await;
    let given_up = rig.try_create("w1", false).await;
    assert_refused(given_up, "RequestCanceled");

    rig.vcenter.always("CancelTask", "fault", "NotSupported").await;
    assert_in_doubt(rig.try_create("w2", false).await, "still running");
    assert_in_doubt(rig.providers.look_up(&rig.unseen("w2")).await, "still running");
    assert_in_doubt(rig.providers.delete(&rig.unseen("w2")).await, "still running");
    rig.vcenter.order("release-clones", json!({})).await;
    assert_eq!(rig.change().await.power, Power::Stopped);
    rig.providers.delete(&rig.unseen("w2")).await.unwrap();
    assert_eq!(rig.vcenter.vms().await.len(), 0);
}

#[tokio::test]
async fn only_an_unowned_vm_in_the_pools_folder_is_adopted() {
    let mut rig = Rig::new().await;
    let adopt = async |rig: &Rig, machine, provider_id: &str| {
        rig.providers.create(&NewVm { existing: Some(provider_id.into()), ..rig.order(machine, None) }).await
    };
    rig.create("w1").await;
    assert_refused(adopt(&rig, "a", &rig.vcenter.provider_id("w1").await).await, "is the machine w1");
    assert_refused(adopt(&rig, "a", &rig.vcenter.provider_id("DC0_C0_RP0_VM0").await).await, "is a template");
    assert_refused(adopt(&rig, "a", "kubevirt://a").await, "has no VM");

    rig.vcenter.admin_with("move", "DC0_H0_VM0", "nodes").await;
    rig.edit(json!({"folder": "/DC0/vm/nodes"}));
    assert_refused(adopt(&rig, "a", &rig.vcenter.provider_id("DC0_H0_VM1").await).await, "is not under /DC0/vm/nodes");

    rig.vcenter.admin_with("bios-uuid", "DC0_H0_VM0", "00112233-4455-6677-8899-aabbccddeeff").await;
    rig.watch().await;
    let as_the_guest_reads_it = "vsphere://33221100-5544-7766-8899-AABBCCDDEEFF";
    let adopted = adopt(&rig, "a", as_the_guest_reads_it).await.unwrap().vm.unwrap();
    assert_eq!((&*adopted.provider_id, adopted.power), (as_the_guest_reads_it, Power::Running));
    assert_eq!(rig.change().await, adopted);
    assert_eq!(adopt(&rig, "a", as_the_guest_reads_it).await.unwrap().vm, Some(adopted));
}

#[tokio::test]
async fn requests_need_only_documented_privileges() {
    let mut rig = Rig::new().await;
    rig.create("plain").await;
    assert_eq!(rig.vcenter.order("needed-privileges", json!({})).await["VApp.ApplicationConfig"], Value::Null);

    rig.vcenter.admin("add-vapp-config", "DC0_C0_RP0_VM0").await;
    rig.edit(json!({"diskSize": "40Gi", "networks": [{"name": "VM Network"}]}));
    rig.create("full").await;
    let needed = rig.vcenter.order("needed-privileges", json!({})).await;
    assert_eq!(needed.as_object().unwrap().len(), 3, "{needed}");
    for privilege in needed.as_object().unwrap().keys() {
        assert!(include_str!("../../../docs/vsphere.md").contains(privilege), "{privilege} is not documented");
    }
}
