//! What a create makes, and what a delete may remove.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::support::{read_seed_file, stdout_of};

#[tokio::test]
async fn volumes_are_a_private_overlay_and_a_seed_with_the_whole_user_data() {
    let Fixture { lab, libvirtd, mut rig } = Fixture::start().await;
    // Longer than one packet of an upload.
    let user_data = format!("#cloud-config\n# {}\n", "é".repeat(200_000));
    lab.secret("join", json!({"userdata": user_data})).await;
    let image = "it's <a> & b.qcow2";
    libvirtd.run_virsh("vol-create-as nodes base.qcow2 8M --format qcow2").await;
    std::fs::rename(libvirtd.pool_directory.join("base.qcow2"), libvirtd.pool_directory.join(image)).unwrap();
    let provider =
        libvirtd.build_provider(json!({"image": image, "diskSize": "1Gi", "networks": [{"bridge": "nodes0"}]}));
    rig.set_spec(json!({"provider": provider, "bootstrap": {"userDataSecret": {"name": "join"}}}));
    let owned = rig.running(MACHINE).await;

    let [overlay, seed] = libvirtd.list_created_volumes().try_into().unwrap();
    assert_eq!([&overlay, &seed].map(|path| path.metadata().unwrap().permissions().mode() & 0o777), [0o600; 2]);
    let overlay_xml = libvirtd.run_virsh(&format!("vol-dumpxml {}", overlay.display())).await;
    assert!(overlay_xml.contains(">1073741824</capacity>") && overlay_xml.contains("b.qcow2</path>"), "{overlay_xml}");
    for tree in ["norock", "ecma119"] {
        assert!(read_seed_file(&seed, tree, "user-data").await == user_data, "the user data differs in {tree}");
    }
    let meta_data: Value = serde_json::from_str(&read_seed_file(&seed, "norock", "meta-data").await).unwrap();
    assert_eq!(meta_data, json!({"instance-id": owned.vm.id, "local-hostname": MACHINE}));
    assert_eq!(owned.vm.provider_id, format!("libvirt://{}", libvirtd.run_virsh(&format!("domuuid {MACHINE}")).await));
}

#[tokio::test]
async fn create_does_not_overwrite_a_domain_of_the_same_name() {
    let Fixture { libvirtd, rig, .. } = Fixture::start().await;
    libvirtd.define_foreign_domain(MACHINE, "").await;
    let definition = libvirtd.run_virsh(&format!("dumpxml {MACHINE}")).await;
    for repeat in [false, true] {
        assert_refused(rig.providers.create(&NewVm { repeat, ..rig.new_vm(MACHINE) }).await, "already exists");
    }
    assert_eq!(libvirtd.run_virsh(&format!("dumpxml {MACHINE}")).await, definition);
    assert_eq!(libvirtd.list_created_volumes().len(), 0);

    // The machine's own domain conflicts with a create when an earlier define was delayed. That must not free its slot.
    rig.running("delayed").await;
    let result = rig.providers.create(&rig.new_vm("delayed")).await;
    assert!(matches!(result, Err(CallError::Unknown { .. })), "{result:?}");
}

#[tokio::test]
async fn clone_with_copied_metadata_is_not_owned_and_protects_the_volumes_that_it_uses() {
    let (fixture, owned) = Fixture::start_with_vm().await;
    let Fixture { libvirtd, rig, .. } = &fixture;
    let xml = libvirtd.run_virsh(&format!("dumpxml --inactive {MACHINE}")).await;
    let xml = xml.replace(&format!("<uuid>{}</uuid>", owned.vm.id), "").replace(&format!(">{MACHINE}<"), ">clone<");
    let clone_uuid =
        libvirtd.run_virsh(&format!("define {}; domuuid clone", libvirtd.write_file("clone.xml", &xml))).await;
    assert_eq!(rig.providers.look_up(&VmRef { id: Some(clone_uuid.into()), ..vm_ref(&owned) }).await, Ok(None));

    let assert_delete_is_blocked = async |user: &str| {
        let error = rig.providers.delete(&vm_ref(&owned)).await.unwrap_err().to_string();
        assert!(error.contains(&format!("in use by {user}")), "{error}");
        assert_eq!(libvirtd.list_created_volumes().len(), 2);
    };
    assert_delete_is_blocked("domain clone").await;
    libvirtd.run_virsh("undefine clone").await;
    // libvirt does not know of this overlay until its storage pool is refreshed.
    let mut qemu_img = tokio::process::Command::new("qemu-img");
    qemu_img.args(["create", "-f", "qcow2", "-F", "qcow2", "-b"]).arg(&libvirtd.list_created_volumes()[0]);
    stdout_of(qemu_img.arg(libvirtd.pool_directory.join("derived.qcow2"))).await;
    assert_delete_is_blocked("volume derived.qcow2").await;

    libvirtd.run_virsh("vol-delete --pool nodes derived.qcow2").await;
    rig.providers.delete(&vm_ref(&owned)).await.unwrap();
    fixture.assert_host_is_empty().await;
    assert!(libvirtd.pool_directory.join("halt.img").exists());
}

#[tokio::test]
async fn volumes_of_a_domain_that_someone_else_removed_are_deleted_only_by_a_delete_call() {
    let Fixture { lab, libvirtd, rig } = Fixture::start().await;
    let mut removed = Vec::new();
    for (name, commands) in [("persistent", ["destroy", "undefine"]), ("transient", ["undefine", "destroy"])] {
        removed.push(vm_ref(&rig.running(name).await));
        libvirtd.run_virsh(&commands.map(|command| format!("{command} {name}")).join("; ")).await;
        rig.until("the VM is reported as destroyed", |heard| heard.destroyed.contains(&name.into())).await;
    }
    assert_holds_for(2, "the volumes exist", async || libvirtd.list_created_volumes().len() == 4).await;

    rig.providers.delete(&removed[0]).await.unwrap();
    assert_eq!(libvirtd.list_created_volumes().len(), 2);
    let restarted = create_pool(&lab, libvirtd.build_provider(json!({})));
    restarted.providers.delete(&removed[1]).await.unwrap();
    assert_eq!(libvirtd.list_created_volumes().len(), 0);
}

/// Starts a create, and cancels it once `volume_count` volumes exist. Returns providers that know nothing of it.
async fn interrupt_create(Fixture { lab, libvirtd, rig }: &Fixture, volume_count: usize) -> Rig {
    let new_vm = rig.new_vm(MACHINE);
    let mut create = rig.providers.create(&new_vm);
    // The create is not polled while the condition is checked, so it advances by at most one call in between.
    while libvirtd.list_created_volumes().len() < volume_count || libvirtd.list_domains().await.is_empty() {
        assert!(futures::poll!(&mut create).is_pending());
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
    start_pool(lab, libvirtd.build_provider(json!({}))).await
}

#[tokio::test]
async fn interrupted_create_is_not_stopped_and_is_repeated_or_deleted_without_leftovers() {
    let fixture = Fixture::start().await;
    for (volume_count, is_repeated) in [(0, true), (1, true), (2, true), (1, false)] {
        let rig = interrupt_create(&fixture, volume_count).await;
        let (installation, pool, site) = ("one".into(), rig.pool.clone(), rig.new_vm(MACHINE).site);
        let reference = VmRef { installation, pool, machine: MACHINE.into(), site, id: None };
        assert_eq!(rig.providers.look_up(&reference).await.unwrap().unwrap().vm.power, Power::Starting);
        assert_eq!(rig.heard().vms.len(), 0);

        if is_repeated {
            let repeat = NewVm { repeat: true, ..rig.new_vm(MACHINE) };
            wait_until("the create is repeated", async || rig.providers.create(&repeat).await).await;
            rig.until_power(MACHINE, Power::Running).await;
            assert_eq!(fixture.libvirtd.list_created_volumes().len(), 2);
            assert!(!rig.heard().powers.contains(&Power::Stopped) && rig.heard().destroyed.is_empty());
        }
        wait_until("the delete succeeds", async || rig.providers.delete(&reference).await).await;
        fixture.assert_host_is_empty().await;
    }
}

#[tokio::test]
async fn unusable_image_or_user_data_is_refused_before_anything_is_created() {
    let mut fixture = Fixture::start().await;
    fixture.libvirtd.run_virsh("vol-create-as nodes large.qcow2 1G --format qcow2").await;
    let cases = [
        (json!({"image": "absent.qcow2"}), "image absent.qcow2 does not exist in storage pool nodes"),
        (json!({"storagePool": "absent"}), "Storage pool not found"),
        (json!({"image": "large.qcow2", "diskSize": "512Mi"}), "less than the 1073741824 bytes of image"),
    ];
    for (patch, expected) in cases {
        fixture.patch_section(patch);
        assert_refused(fixture.rig.providers.create(&fixture.rig.new_vm(MACHINE)).await, expected);
    }
    fixture.lab.secret("join", json!({"userdata": r#"{"ignition": {}}"#})).await;
    let provider = fixture.libvirtd.build_provider(json!({}));
    fixture.rig.set_spec(json!({"provider": provider, "bootstrap": {"userDataSecret": {"name": "join"}}}));
    assert_refused(fixture.rig.providers.create(&fixture.rig.new_vm(MACHINE)).await, "Ignition");
    fixture.assert_host_is_empty().await;

    // libvirt does not list a file that was copied into the pool until the pool is refreshed.
    let directory = &fixture.libvirtd.pool_directory;
    std::fs::copy(directory.join("halt.img"), directory.join("copied.img")).unwrap();
    fixture.patch_section(json!({"image": "copied.img"}));
    fixture.rig.running(MACHINE).await;
}

#[tokio::test]
async fn retained_disks_are_those_that_herdbook_did_not_create() {
    let (Fixture { libvirtd, rig, .. }, owned) = Fixture::start_with_vm().await;
    let path = libvirtd.pool_directory.join("data.img").display().to_string();
    libvirtd.run_virsh(&format!("vol-create-as nodes data.img 1M; attach-disk {MACHINE} {path} vdc")).await;
    assert_eq!(rig.providers.list_retained_disks(&vm_ref(&owned)).await, Ok(vec![path]));
}
