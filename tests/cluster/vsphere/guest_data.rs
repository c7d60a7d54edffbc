//! How a guest gets its static address, and how long its user data stays readable.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::creating::{guestinfo, static_network};
use super::*;

#[tokio::test]
async fn placeholders_give_the_address_prefix_gateway_and_mac_of_each_network() {
    let mut rig = Rig::new().await;
    rig.bootstrap("@HERDBOOK_ADDRESS@/@HERDBOOK_PREFIX@ @HERDBOOK_GATEWAY@ @HERDBOOK_MAC@ @HERDBOOK_MAC_1@").await;
    rig.edit(json!({"networks": [{"name": "VM Network"}, {"name": "DC0_DVPG0"}]}));
    assert_refused(rig.try_create("w1", false).await, "@HERDBOOK_ADDRESS@, which has no value");
    assert_eq!(rig.vcenter.count("CloneVM_Task").await, 0);

    rig.edit(json!({"networks": [static_network("VM Network"), {"name": "DC0_DVPG0"}]}));
    let vm = rig.create_with_address(None, "VM Network").await;
    let [first, second] = [0, 1].map(|index| vm["cards"][index]["mac"].as_str().unwrap());
    assert_eq!(guestinfo(&vm, "userdata"), format!("192.0.2.11/24 192.0.2.1 {first} {second}"));
}

#[tokio::test]
async fn ignition_config_gets_a_networkd_unit_and_keeps_its_own_files() {
    let own_hostname = json!({"path": "/etc/hostname", "contents": {"source": "data:,custom"}});
    for (version, files, (field, value)) in [
        ("3.4.0", json!([own_hostname]), ("overwrite", json!(true))),
        ("2.3.0", json!([]), ("filesystem", json!("root"))),
    ] {
        let mut rig = Rig::new().await;
        rig.bootstrap(&json!({"ignition": {"version": version}, "storage": {"files": files}}).to_string()).await;
        rig.edit(json!({"networks": [static_network("VM Network"), {"name": "DC0_DVPG0"}]}));
        let vm = rig.create_with_address(None, "VM Network").await;

        let config: Value = serde_json::from_str(&guestinfo(&vm, "ignition.config.data")).unwrap();
        let actual = config["storage"]["files"].as_array().unwrap();
        let find_file = |path: &str| actual.iter().find(|file| file["path"] == path).unwrap();
        let encode = |text: &str| format!("data:;base64,{}", BASE64_STANDARD.encode(text));
        let mac = vm["cards"][0]["mac"].as_str().unwrap();
        let expected = format!(
            "[Match]\nPermanentMACAddress={mac}\n\n[Network]\nAddress=192.0.2.11/24\nGateway=192.0.2.1\nDNS=192.0.2.2\n"
        );
        let unit = find_file("/etc/systemd/network/50-herdbook-net0.network");
        assert_eq!((&unit["contents"]["source"], &unit[field]), (&json!(encode(&expected)), &value));
        let hostname = if files == json!([]) { encode("w1\n") } else { "data:,custom".into() };
        assert_eq!((&find_file("/etc/hostname")["contents"]["source"], actual.len()), (&json!(hostname), 2));
    }
}

#[tokio::test]
async fn cloud_init_redacts_the_user_data_unless_it_is_needed_at_each_boot() {
    for (user_data, keep_user_data, expected) in [
        ("#cloud-config\nruncmd: [join]", None, json!(["userdata"])),
        ("#cloud-config\nruncmd: [join]", Some(true), Value::Null),
        ("#cloud-config\nbootcmd: [swapoff -a]", None, Value::Null),
        ("#cloud-config\nbootcmd: [swapoff -a]", Some(false), json!(["userdata"])),
    ] {
        let mut rig = Rig::new().await;
        rig.bootstrap(user_data).await;
        rig.edit(json!({"keepUserData": keep_user_data}));
        rig.create("w1").await;
        let metadata: Value = serde_json::from_str(&guestinfo(&rig.vcenter.vm("w1").await, "metadata")).unwrap();
        assert_eq!(metadata["redact"], expected, "{user_data} {keep_user_data:?}");
    }
}
