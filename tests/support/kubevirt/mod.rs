//! Plays KubeVirt in one namespace: each VirtualMachine boots at once, and its kubelet joins.

mod admission;
mod guest;

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, stream};
use herdbook::cluster::watch::{Change, Selection, watch};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::{Kubelets, Lab, VM, VMI, eventually, name_of};
use guest::{Guest, Prompt};

/// The least spec of a VirtualMachine that KubeVirt would run, as a pool gives it.
pub fn virtual_machine() -> Value {
    json!({"template": {"spec": {
        "domain": {"memory": {"guest": "1Gi"}, "devices": {"disks": [{"name": "root", "disk": {"bus": "virtio"}}]}},
        "volumes": [{"name": "root", "containerDisk": {"image": "registry.example.com/node:v1"}}],
    }}})
}

/// How much of KubeVirt is played.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fidelity {
    /// Finalizers, VMIs and the VM's status.
    Full,
    /// Only the VM's `status.printableStatus`. The cheapest.
    StatusOnly,
    /// Only VMIs.
    InstancesOnly,
}

/// Dropping it fails the test if KubeVirt would have refused one of the VMs.
pub struct KubeVirt {
    pub kubelets: Kubelets,
    world: Arc<World>,
    _task: JoinSet<()>,
}

struct World {
    lab: Lab,
    kubelets: Kubelets,
    fidelity: Fidelity,
    /// Bounds the calls under way.
    turns: Semaphore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The VMs that exist, by name.
    guests: HashMap<String, UnboundedSender<Prompt>>,
    created: Vec<String>,
    deleted: BTreeMap<String, Instant>,
    peak: usize,
    joins_held: bool,
    deletes_held: bool,
    no_provider_ids: bool,
    start_failure: Option<String>,
    objections: Vec<String>,
}

impl KubeVirt {
    pub async fn start(lab: &Lab) -> KubeVirt {
        KubeVirt::start_with(lab, Kubelets::start(lab), Fidelity::Full).await
    }

    /// The kubelets may be those of another cluster.
    pub async fn start_with(lab: &Lab, kubelets: Kubelets, fidelity: Fidelity) -> KubeVirt {
        let (turns, state) = (Semaphore::new(32), Mutex::default());
        let world = Arc::new(World { lab: lab.clone(), kubelets: kubelets.clone(), fidelity, turns, state });
        let mut task = JoinSet::new();
        let (watching, is_watching) = tokio::sync::oneshot::channel();
        task.spawn(world.clone().run(watching));
        is_watching.await.unwrap();
        KubeVirt { kubelets, world, _task: task }
    }

    /// The VMs that exist, also those being deleted, oldest first.
    pub fn vms(&self) -> Vec<String> {
        let state = self.world.state.lock();
        state.created.iter().filter(|name| state.guests.contains_key(*name)).cloned().collect()
    }

    /// Every VM that was ever made, oldest first.
    pub fn created(&self) -> Vec<String> {
        self.world.state.lock().created.clone()
    }

    /// Every VM whose deletion has begun, in that order.
    pub fn deleted(&self) -> Vec<String> {
        let mut deleted: Vec<_> = self.world.state.lock().deleted.clone().into_iter().collect();
        deleted.sort_by_key(|(_, at)| *at);
        deleted.into_iter().map(|(name, _)| name).collect()
    }

    /// When a VM's deletion was first seen.
    pub fn deleted_at(&self, vm: &str) -> Option<Instant> {
        self.world.state.lock().deleted.get(vm).copied()
    }

    /// The most VMs that existed at once.
    pub fn peak(&self) -> usize {
        self.world.state.lock().peak
    }

    /// Waits until exactly that many VMs exist, each with a running kubelet, and gives them oldest first.
    pub async fn joined(&self, count: usize) -> Vec<String> {
        eventually(&format!("{count} VMs have joined"), async || {
            let vms = self.vms();
            if vms.len() == count && vms.iter().all(|vm| self.kubelets.is_running(vm)) { Ok(vms) } else { Err(vms) }
        })
        .await
    }

    /// As `virtctl stop` does under `Always`. The Node still says Ready, until `kubelets.silence`.
    pub async fn power_off(&self, vm: &str) {
        self.kubelets.stop(vm);
        self.world.lab.patch(VM, vm, json!({"spec": {"runStrategy": "Halted", "running": null}})).await;
    }

    pub async fn power_on(&self, vm: &str) {
        self.world.lab.patch(VM, vm, json!({"spec": {"runStrategy": "Always"}})).await;
    }

    /// The guest shuts itself down. Under `Always` it is started again.
    pub fn shut_down_guest(&self, vm: &str) {
        self.kubelets.stop(vm);
        self.world.prompt(vm, Prompt::ShutDown);
    }

    /// The VM's host is drained, and KubeVirt signals so on the VMI.
    pub async fn ask_to_leave_host(&self, vm: &str) {
        self.world.lab.patch(VMI, vm, json!({"status": {"evacuationNodeName": "host"}})).await;
    }

    /// While held, VMs run and no kubelet starts.
    pub fn hold_joins(&self, held: bool) {
        self.world.state.lock().joins_held = held;
        self.world.prompt_all();
    }

    /// While held, a deleted VM keeps running under its finalizer. It needs [`Fidelity::Full`].
    pub fn hold_deletes(&self, held: bool) {
        self.world.state.lock().deletes_held = held;
        self.world.prompt_all();
    }

    /// From now on, the first start of each VM fails with `message`.
    pub fn fail_first_starts(&self, message: &str) {
        self.world.state.lock().start_failure = Some(message.to_owned());
    }

    /// From now on Nodes register with no provider ID, as where no cloud controller runs.
    pub fn omit_provider_ids(&self) {
        self.world.state.lock().no_provider_ids = true;
    }
}

impl Drop for KubeVirt {
    fn drop(&mut self) {
        let objections = &self.world.state.lock().objections;
        assert!(objections.is_empty() || std::thread::panicking(), "KubeVirt would refuse: {objections:?}");
    }
}

impl World {
    async fn run(self: Arc<World>, watching: tokio::sync::oneshot::Sender<()>) {
        let changes = |kind| watch::<Value>(self.lab.client.clone(), Selection::all(self.lab.path(kind)));
        let mut changes = pin!(stream::select(changes(VM).map(Ok), changes(VMI).map(Err)));
        let (mut guests, mut watching) = (JoinSet::new(), Some(watching));
        while let Some(change) = changes.next().await {
            match change {
                Ok(Change::Listed(vms)) => {
                    let listed: Vec<String> = vms.iter().map(name_of).collect();
                    let known: Vec<String> = self.state.lock().guests.keys().cloned().collect();
                    known.iter().filter(|name| !listed.contains(name)).for_each(|name| self.vm_gone(name));
                    vms.into_iter().for_each(|vm| self.vm_seen(vm, &mut guests));
                    watching.take().map(|watching| watching.send(()));
                }
                Ok(Change::Applied(vm)) => self.vm_seen(vm, &mut guests),
                Ok(Change::Deleted(vm)) => self.vm_gone(&name_of(&vm)),
                Err(Change::Deleted(vmi)) => {
                    self.prompt(&name_of(&vmi), Prompt::InstanceGone(vmi["metadata"]["uid"].clone()));
                }
                _ => {}
            }
            while guests.try_join_next().is_some() {}
        }
    }

    fn vm_seen(self: &Arc<World>, vm: Value, guests: &mut JoinSet<()>) {
        let (name, mut state) = (name_of(&vm), self.state.lock());
        state.objections.extend(admission::objection(&vm["spec"]).map(|objection| format!("{name} {objection}")));
        if vm["metadata"]["deletionTimestamp"].is_string() {
            state.deleted.entry(name.clone()).or_insert_with(Instant::now);
        }
        if let Some(guest) = state.guests.get(&name) {
            let _ = guest.send(Prompt::Changed(vm));
            return;
        }
        let (guest, prompts) = unbounded_channel();
        guests.spawn(Guest::new(self.clone(), vm).run(prompts));
        state.guests.insert(name.clone(), guest);
        state.created.push(name);
        state.peak = state.peak.max(state.guests.len());
    }

    fn vm_gone(&self, name: &str) {
        let mut state = self.state.lock();
        state.guests.remove(name);
        state.deleted.entry(name.to_owned()).or_insert_with(Instant::now);
    }

    fn prompt(&self, name: &str, prompt: Prompt) {
        self.state.lock().guests.get(name).map(|guest| guest.send(prompt));
    }

    fn prompt_all(&self) {
        for guest in self.state.lock().guests.values() {
            let _ = guest.send(Prompt::Look);
        }
    }
}
