//! What the standing watch reports.

use super::*;

async fn watched_vm() -> (Rig, VmRef) {
    let mut rig = Rig::new().await;
    let vm = rig.create("w1").await;
    assert_eq!(rig.watch().await, ["w1"]);
    (rig, vm)
}

impl Rig {
    /// On a busy machine the user's name can follow the stop.
    async fn stop_by_admin(&mut self) -> Vm {
        let mut vm = self.change().await;
        assert_eq!(vm.power, Power::Stopped);
        if vm.changed_by.is_none() {
            vm = self.change().await;
        }
        assert_eq!(vm.changed_by.as_deref(), Some("admin"));
        vm
    }
}

#[tokio::test]
async fn a_stop_names_its_user_and_a_restart_ends_it() {
    let (mut rig, vm) = watched_vm().await;
    for (act, detail) in [("power-off", None), ("suspend", Some("suspended"))] {
        rig.vcenter.admin(act, "w1").await;
        let stopped = rig.stop_by_admin().await;
        assert_eq!(stopped.detail.as_deref(), detail);
        assert_eq!(rig.providers.look_up(&vm).await.unwrap().unwrap().vm, stopped);

        rig.providers.restart(&vm, Restart::PowerOn).await.unwrap();
        let running = rig.change().await;
        assert_eq!((running.power, running.changed_by), (Power::Running, None));
    }
    rig.providers.restart(&vm, Restart::PowerOn).await.unwrap();
    rig.providers.restart(&vm, Restart::Reset).await.unwrap();
    assert_eq!(rig.vcenter.count("ResetVM_Task").await, 1);
}

#[tokio::test]
async fn a_stop_does_not_wait_for_its_event() {
    let (mut rig, _) = watched_vm().await;
    rig.vcenter.once("QueryEvents", "unavailable", "").await;
    rig.vcenter.admin("power-off", "w1").await;
    let first = rig.change().await;
    assert_eq!((first.power, first.changed_by), (Power::Stopped, None));
    rig.stop_by_admin().await;
}

#[tokio::test]
async fn a_migration_is_no_news_and_a_disconnected_host_is_unknown() {
    let (mut rig, _) = watched_vm().await;
    rig.vcenter.admin_with("migrate", "w1", "DC0_C1_H0").await;
    rig.vcenter.admin_with("connection", "w1", "disconnected").await;
    rig.vcenter.admin("power-off", "w1").await;
    let unknown = rig.change().await;
    assert_eq!((unknown.power, unknown.detail.as_deref()), (Power::Unknown, Some("host disconnected")));

    rig.vcenter.admin_with("bios-uuid", "w1", "").await;
    rig.vcenter.admin_with("connection", "w1", "inaccessible").await;
    let unreadable = rig.change().await;
    assert_eq!(unreadable, Vm { detail: Some("inaccessible".into()), ..unknown });
}

#[tokio::test]
async fn only_a_destroy_is_reported_as_one() {
    let mut rig = Rig::new().await;
    let [destroyed, unregistered] = [rig.create("w1").await, rig.create("w2").await];
    rig.vcenter.admin("power-off", "w1").await;
    rig.vcenter.admin("power-off", "w2").await;
    rig.watch().await;

    rig.vcenter.admin("destroy", "w1").await;
    let VmRef { pool, machine, id, .. } = destroyed;
    assert_eq!(rig.wait_for_removal().await, News::VmDestroyed { pool, machine, id: id.unwrap() });
    rig.vcenter.admin("unregister", "w2").await;
    assert_eq!(
        rig.wait_for_removal().await,
        News::VmMissing { pool: unregistered.pool, machine: unregistered.machine }
    );
}

#[tokio::test]
async fn a_vm_is_followed_into_another_folder() {
    let mut rig = Rig::new().await;
    let vm = rig.create("w1").await;
    rig.vcenter.admin_with("move", "w1", "elsewhere").await;
    assert_eq!(rig.providers.look_up(&vm).await.unwrap().unwrap().vm.power, Power::Running);
    assert_eq!(rig.watch().await, ["w1"]);
    rig.vcenter.admin("power-off", "w1").await;
    rig.stop_by_admin().await;
}

#[tokio::test]
async fn a_failed_watch_says_so_and_lists_again() {
    let (mut rig, _) = watched_vm().await;
    rig.vcenter.always("WaitForUpdatesEx", "unavailable", "").await;
    rig.vcenter.admin("power-off", "DC0_H0_VM0").await;
    assert!(rig.loss().await.contains("HTTP 503"));
    rig.vcenter.heal().await;
    assert_eq!(rig.list().await, ["w1"]);
}
