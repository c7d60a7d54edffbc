//! The libvirt provider, against a real libvirtd and QEMU.

mod access;
mod contract;
mod hosts;
mod ownership;
mod power;

use herdbook_actors::{CallError, NewVm, OwnedVm, Power, Provider, Restart, StopCause, Vm, VmRef};
use serde_json::{Value, json};

use crate::contract::{Rig, vm_ref};
use crate::support::{Account, Lab, Libvirtd, assert_holds_for, wait_until};

const MACHINE: &str = "workers-a";

/// One host, and a pool that watches it through its Unix socket.
struct Fixture {
    lab: Lab,
    libvirtd: Libvirtd,
    rig: Rig,
}

impl Fixture {
    async fn start() -> Fixture {
        let (lab, libvirtd) = tokio::join!(Lab::new(), Libvirtd::start());
        let rig = start_pool(&lab, libvirtd.build_provider(json!({}))).await;
        Fixture { lab, libvirtd, rig }
    }

    async fn start_with_vm() -> (Fixture, OwnedVm) {
        let fixture = Fixture::start().await;
        let owned = fixture.rig.running(MACHINE).await;
        (fixture, owned)
    }

    fn patch_section(&mut self, patch: Value) {
        self.rig.set_spec(json!({"provider": self.libvirtd.build_provider(patch)}));
    }

    /// Restarts the daemon, and waits for the list that follows.
    async fn restart_daemon(&mut self) {
        self.libvirtd.kill_daemon().await;
        self.rig.until("the watch is lost", |heard| heard.lost.is_some()).await;
        self.libvirtd.start_daemon().await;
        self.rig.until("the VMs are listed again", |heard| heard.lost.is_none()).await;
    }

    async fn assert_host_is_empty(&self) {
        assert_eq!((self.libvirtd.list_domains().await, self.libvirtd.list_created_volumes()), (vec![], vec![]));
    }
}

/// Returns providers with empty caches, as after a restart of herdbook, and with no watch yet.
fn create_pool(lab: &Lab, provider: Value) -> Rig {
    let client = Account { namespace: lab.namespace.clone(), ..lab.plane.admin.clone() }.client();
    let mut rig = Rig::new(client, "one", Default::default());
    rig.set_spec(json!({"provider": provider}));
    rig
}

async fn start_pool(lab: &Lab, provider: Value) -> Rig {
    let rig = create_pool(lab, provider);
    rig.watch().await;
    rig
}

async fn look_up_vm(rig: &Rig, owned: &OwnedVm) -> Vm {
    rig.providers.look_up(&vm_ref(owned)).await.unwrap().unwrap().vm
}

/// Waits until the watch reports this state, and asserts that a look-up agrees.
async fn wait_for_state(rig: &Rig, owned: &OwnedVm, power: Power, stop_cause: Option<StopCause>) -> Vm {
    let get_state = |vm: &Vm| (vm.power, vm.stop_cause);
    let name = &owned.tags.machine.name;
    rig.until(&format!("{name} is {power:?} with the cause {stop_cause:?}"), |heard| {
        heard.vms.get(name).is_some_and(|reported| get_state(&reported.vm) == (power, stop_cause))
    })
    .await;
    let vm = look_up_vm(rig, owned).await;
    assert_eq!(get_state(&vm), (power, stop_cause));
    vm
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, CallError>, expected: &str) {
    assert!(matches!(&result, Err(CallError::Refused { message, .. }) if message.contains(expected)), "{result:?}");
}
