//! One VirtualMachine, kept as KubeVirt's controller would keep it.

use std::sync::Arc;
use std::time::Duration;

use herdbook::cluster::api;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::{Fidelity, World};
use crate::support::{VM, VMI, name_of};

const FINALIZER: &str = "kubevirt.io/virtualMachineControllerFinalize";

pub enum Prompt {
    Changed(Value),
    /// The VMI with this UID was deleted.
    InstanceGone(Value),
    ShutDown,
    Look,
}

pub struct Guest {
    world: Arc<World>,
    name: String,
    vm: Value,
    /// The UID of the VMI, or null where none is written, while the guest runs.
    running: Option<Value>,
    /// The run strategy that was last acted on. Another one starts the VM.
    strategy: String,
    start_due: bool,
    stop_due: bool,
    joined: bool,
}

impl Guest {
    pub fn new(world: Arc<World>, vm: Value) -> Guest {
        let (name, strategy) = (name_of(&vm), String::new());
        Guest { world, name, vm, running: None, strategy, start_due: false, stop_due: false, joined: false }
    }

    /// Ends when the VM is gone.
    pub async fn run(mut self, mut prompts: UnboundedReceiver<Prompt>) {
        loop {
            // A conflict or an outage passes.
            let prompt = if self.step().await.is_ok() {
                prompts.recv().await
            } else {
                tokio::time::timeout(Duration::from_millis(200), prompts.recv()).await.unwrap_or(Some(Prompt::Look))
            };
            match prompt {
                Some(Prompt::Changed(vm)) if version(&vm) > version(&self.vm) => self.vm = vm,
                Some(Prompt::InstanceGone(uid)) => self.stop_due |= self.running == Some(uid),
                Some(Prompt::ShutDown) => self.stop_due = true,
                Some(_) => {}
                None => break,
            }
        }
        let _ = self.report_shutdown().await;
        let _ = self.stop().await;
    }

    async fn step(&mut self) -> kube::Result<()> {
        let world = self.world.clone();
        let _turn = world.turns.acquire().await;
        if self.vm["metadata"]["deletionTimestamp"].is_string() {
            if !world.state.lock().deletes_held {
                self.report_shutdown().await?;
                self.stop().await?;
                self.set_finalizer(false).await?;
            }
            return Ok(());
        }
        if world.fidelity == Fidelity::Full {
            self.set_finalizer(true).await?;
        }
        let start_failure = world.state.lock().start_failure.clone();
        if let Some(message) = start_failure.filter(|_| self.strategy.is_empty()) {
            // KubeVirt writes `status.runStrategy` only once a VMI has existed.
            let failure = json!({"type": "Failure", "status": "True", "reason": "FailedCreate", "message": message});
            return self.update_status(json!({"printableStatus": "Stopped", "conditions": [failure]})).await;
        }
        self.set_power().await?;
        let (joins_held, no_provider_ids) = {
            let state = world.state.lock();
            (state.joins_held, state.no_provider_ids)
        };
        if self.running.is_some() && !self.joined && !joins_held {
            let provider_id = (!no_provider_ids).then(|| format!("kubevirt://{}", self.name));
            world.kubelets.try_join(&self.name, provider_id.as_deref()).await?;
            self.joined = true;
        }
        Ok(())
    }

    async fn set_power(&mut self) -> kube::Result<()> {
        let by_running = if self.vm["spec"]["running"] == true { "Always" } else { "Halted" };
        let strategy = self.vm["spec"]["runStrategy"].as_str().unwrap_or(by_running).to_owned();
        let requests = self.vm["status"]["stateChangeRequests"].as_array().cloned().unwrap_or_default();
        if !requests.is_empty() {
            self.write_status(json!({"stateChangeRequests": null})).await?;
        }
        let requested = |action| requests.iter().any(|request| request["action"] == action);
        self.stop_due |= strategy == "Halted" || requested("Stop");
        self.start_due |= requested("Start") || (strategy != self.strategy && strategy != "Manual");
        self.strategy = strategy;
        if self.stop_due {
            self.report_shutdown().await?;
            self.stop().await?;
            self.stop_due = false;
            self.show_status().await?;
        }
        if self.running.is_none() && self.strategy != "Halted" && (self.start_due || self.strategy == "Always") {
            self.running = Some(self.start().await?);
        }
        self.start_due = false;
        self.show_status().await
    }

    async fn start(&self) -> kube::Result<Value> {
        if self.world.fidelity == Fidelity::StatusOnly {
            return Ok(Value::Null);
        }
        let (template, uid) = (&self.vm["spec"]["template"], &self.vm["metadata"]["uid"]);
        let owner =
            json!({"apiVersion": VM.api_version, "kind": VM.kind, "name": self.name, "uid": uid, "controller": true});
        let instance = json!({
            "metadata": {"labels": template["metadata"]["labels"], "ownerReferences": [owner]},
            "spec": template["spec"],
            "status": {"phase": "Running", "nodeName": "host"},
        });
        Ok(self.world.lab.try_apply(VMI, &self.name, instance).await?["metadata"]["uid"].clone())
    }

    /// Sets the final phase of the VMI, as virt-handler does when the guest has shut down.
    async fn report_shutdown(&self) -> kube::Result<()> {
        if !self.running.as_ref().is_some_and(Value::is_string) {
            return Ok(());
        }
        self.world.kubelets.stop(&self.name);
        match self.world.lab.try_patch(VMI, &self.name, json!({"status": {"phase": "Succeeded"}})).await {
            Err(error) if api::code(&error) != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    async fn stop(&mut self) -> kube::Result<()> {
        if self.running.is_some() {
            self.world.kubelets.stop(&self.name);
        }
        if self.running.as_ref().is_some_and(Value::is_string) {
            match self.world.lab.try_delete(VMI, &self.name).await {
                Err(error) if api::code(&error) != Some(404) => return Err(error),
                _ => {}
            }
        }
        (self.running, self.joined) = (None, false);
        Ok(())
    }

    async fn show_status(&mut self) -> kube::Result<()> {
        let running = self.running.is_some();
        let printable = if running { "Running" } else { "Stopped" };
        let status = match self.world.fidelity {
            Fidelity::Full => json!({"printableStatus": printable, "ready": running, "runStrategy": self.strategy}),
            Fidelity::StatusOnly => json!({"printableStatus": printable}),
            Fidelity::InstancesOnly => return Ok(()),
        };
        self.update_status(status).await
    }

    /// Writes the fields of `status` if one of them differs.
    async fn update_status(&mut self, status: Value) -> kube::Result<()> {
        if status.as_object().unwrap().iter().any(|(field, value)| self.vm["status"][field] != *value) {
            self.write_status(status).await?;
        }
        Ok(())
    }

    async fn write_status(&mut self, status: Value) -> kube::Result<()> {
        self.write(&format!("{}/status", self.name), json!({"status": status})).await
    }

    async fn set_finalizer(&mut self, wanted: bool) -> kube::Result<()> {
        let mut finalizers = self.vm["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        if finalizers.contains(&json!(FINALIZER)) == wanted {
            return Ok(());
        }
        finalizers.retain(|finalizer| finalizer != FINALIZER);
        finalizers.extend(wanted.then(|| json!(FINALIZER)));
        self.write(&self.name.clone(), json!({"metadata": {"finalizers": finalizers}})).await
    }

    /// Only on the version that was acted on, so that no change by another writer is passed over.
    async fn write(&mut self, target: &str, mut patch: Value) -> kube::Result<()> {
        patch["metadata"]["resourceVersion"] = self.vm["metadata"]["resourceVersion"].clone();
        self.vm = self.world.lab.try_patch(VM, target, patch).await?;
        Ok(())
    }
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}
