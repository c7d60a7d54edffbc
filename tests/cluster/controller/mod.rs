//! `herdbook run` on a real API server, with KubeVirt and the kubelets played by the stand-in.

mod connections;
mod crds;
mod drains;
mod evidence;
mod fencing;
mod full_volume;
mod guests;
mod kubeconfigs;
mod leases;
mod main_job;
mod namespaces;
mod starting;
mod steering;
mod views;
mod workloads;

use serde_json::{Value, json};

use crate::support::*;

/// A controller with the pool `workers`, all of whose machines are ready.
struct Farm {
    lab: Lab,
    kubevirt: KubeVirt,
    herdbook: Herdbook,
    /// The first machines, oldest first.
    machines: Vec<String>,
}

impl Farm {
    async fn start(spec: Value) -> Farm {
        let lab = Lab::new().await;
        let (kubevirt, herdbook) = (KubeVirt::start(&lab).await, Herdbook::start(&lab).await);
        let count = spec["replicas"].as_u64().unwrap() as usize;
        lab.pool("workers", spec).await;
        let machines = kubevirt.joined(count).await;
        let farm = Farm { lab, kubevirt, herdbook, machines };
        farm.settled(count).await;
        farm
    }

    /// Waits until that many machines are ready and every view shows it.
    async fn settled(&self, count: usize) -> Vec<String> {
        self.lab.pool_ready("workers", count).await;
        let machines = self.kubevirt.joined(count).await;
        eventually("the HerdMachines are those that are ready", async || {
            let cards = self.lab.list(MACHINE).await;
            cards.len() == count && cards.iter().all(|card| card["status"]["phase"] == "Ready")
        })
        .await;
        for machine in &machines {
            shows(&self.lab, NODE, machine, "/metadata/annotations/herdbook.io~1joined", json!("true")).await;
        }
        machines
    }

    async fn scale(&self, replicas: usize) {
        self.lab.kubectl(&["scale", "herdpool/workers", &format!("--replicas={replicas}")]).await;
    }

    async fn annotate(&self, kind: Kind, name: &str, key: &str, value: &str) {
        self.lab.patch(kind, name, json!({"metadata": {"annotations": {key: value}}})).await;
    }

    /// Waits until a machine's VM, Node and HerdMachine are gone.
    async fn gone(&self, machine: &str) {
        for kind in [VM, NODE, MACHINE] {
            eventually(&format!("the {} is gone", kind.kind), async || self.lab.get(kind, machine).await.is_none())
                .await;
        }
    }

    /// Waits until `why` says all of these.
    async fn why_says(&self, name: &str, texts: &[&str]) {
        eventually(&format!("why says {texts:?}"), async || {
            let why = self.herdbook.read(&["why", name]).await;
            if texts.iter().all(|text| why.contains(text)) { Ok(()) } else { Err(why) }
        })
        .await;
    }

    async fn removal_reason(&self, machine: &str) -> Value {
        self.herdbook.read_json(&["why", machine]).await["machines"][0]["removed"]["reason"].take()
    }

    /// The controller's writes so far, but for those of its Lease and its questions about rights.
    fn writes(&self) -> Vec<Write> {
        let counts = |write: &Write| !["leases", "selfsubjectaccessreviews"].contains(&&*write.resource);
        self.herdbook.writes().into_iter().filter(counts).collect()
    }

    /// Fails if any VM is made or deleted for a while.
    async fn stands_still(&self, seconds: u64) {
        let calls = || (self.kubevirt.created(), self.kubevirt.deleted());
        let before = calls();
        throughout(seconds, "no VM is made or deleted", async || calls() == before).await;
    }
}

/// Waits until an object has this value at a JSON pointer; null for none.
async fn shows(lab: &Lab, kind: Kind, name: &str, pointer: &str, value: Value) {
    eventually(&format!("{pointer} of the {} {name} is {value}", kind.kind), async || {
        let found = lab.get(kind, name).await.map(|object| object.pointer(pointer).cloned().unwrap_or_default());
        if found.as_ref() == Some(&value) { Ok(()) } else { Err(found) }
    })
    .await;
}

async fn has_event(lab: &Lab, reason: &str, text: &str) {
    let is_it = |event: &Value| event["reason"] == reason && event["message"].as_str().unwrap().contains(text);
    eventually(&format!("an Event {reason} says {text:?}"), async || lab.list(EVENT).await.iter().any(is_it)).await;
}
