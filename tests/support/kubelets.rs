//! Plays the kubelets of one test's machines, and the node controller, whatever the provider.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use herdbook::cluster::api;
use herdbook::cluster::watch::{Change, Selection, watch};
use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{BUDGET, Lab, NODE, POD, name_of};

/// A running kubelet ends the evicted pods of the lab's namespace. A stopped one leaves its Node and pods as they are.
#[derive(Clone)]
pub struct Kubelets {
    lab: Lab,
    running: Arc<Mutex<BTreeSet<String>>>,
    _task: Arc<JoinSet<()>>,
}

impl Kubelets {
    pub fn start(lab: &Lab) -> Kubelets {
        let (running, mut task) = (Arc::default(), JoinSet::new());
        task.spawn(end_evicted_pods(lab.clone(), Arc::clone(&running)));
        Kubelets { lab: lab.clone(), running, _task: Arc::new(task) }
    }

    /// Starts a kubelet, which registers its Node or makes it Ready again.
    pub async fn join(&self, node: &str, provider_id: Option<&str>) {
        self.try_join(node, provider_id).await.unwrap();
    }

    pub(super) async fn try_join(&self, node: &str, provider_id: Option<&str>) -> kube::Result<()> {
        let ready = node_condition("Ready", "True", "KubeletReady");
        let object = json!({
            "metadata": {"labels": {"kubernetes.io/hostname": node}},
            "spec": {"providerID": provider_id},
            "status": {"conditions": [ready], "capacity": {"cpu": "2", "memory": "4Gi", "pods": "110"}},
        });
        match self.lab.try_create(NODE, node, object).await {
            Err(error) if api::code(&error) == Some(409) => self.report(node, ready).await?,
            created => created?,
        };
        self.running.lock().insert(node.to_owned());
        Ok(())
    }

    pub fn is_running(&self, node: &str) -> bool {
        self.running.lock().contains(node)
    }

    /// The kubelet stops, and nobody has noticed yet: its Node still says Ready.
    pub fn stop(&self, node: &str) {
        self.running.lock().remove(node);
    }

    /// The kubelet stops, and the node controller sets Ready to Unknown.
    pub async fn silence(&self, node: &str) {
        self.stop(node);
        self.report(node, node_condition("Ready", "Unknown", "NodeStatusUnknown")).await.unwrap();
    }

    /// Sets one condition of a Node, such as `("Ready", "False")`.
    pub async fn set_condition(&self, node: &str, kind: &str, status: &str) {
        self.report(node, node_condition(kind, status, "SetByTest")).await.unwrap();
    }

    /// Posts a Node's status with nothing new but the time.
    pub async fn heartbeat(&self, node: &str) {
        self.report(node, json!({"type": "Ready", "lastHeartbeatTime": Timestamp::now()})).await.unwrap();
    }

    async fn report(&self, node: &str, condition: Value) -> kube::Result<Value> {
        let (path, patch) =
            (format!("{}/{node}/status", self.lab.path(NODE)), json!({"status": {"conditions": [condition]}}));
        self.lab.send(Method::PATCH, &path, "strategic-merge-patch+json", &patch).await
    }

    /// Runs a ready pod with the label `app: NAME`.
    pub async fn run_pod(&self, node: &str, name: &str) {
        let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "app"}]});
        self.lab.apply(POD, name, json!({"metadata": {"labels": {"app": name}}, "spec": spec})).await;
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        self.lab.patch(POD, &format!("{name}/status"), json!({"status": status})).await;
    }

    /// Makes or changes a PodDisruptionBudget over that pod, which allows so many evictions.
    pub async fn budget(&self, name: &str, pod: &str, allowed: u32) {
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": pod}}});
        let budget = self.lab.apply(BUDGET, name, json!({"spec": spec})).await;
        let status = json!({
            "observedGeneration": budget["metadata"]["generation"],
            "disruptionsAllowed": allowed,
            "currentHealthy": 1 + allowed,
            "desiredHealthy": 1,
            "expectedPods": 1 + allowed,
        });
        self.lab.patch(BUDGET, &format!("{name}/status"), json!({"status": status})).await;
    }
}

fn node_condition(kind: &str, status: &str, reason: &str) -> Value {
    let now = Timestamp::now();
    json!({"type": kind, "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now})
}

async fn end_evicted_pods(lab: Lab, running: Arc<Mutex<BTreeSet<String>>>) {
    let mut changes = pin!(watch::<Value>(lab.client.clone(), Selection::all(lab.path(POD))));
    while let Some(change) = changes.next().await {
        let pods = match change {
            Change::Listed(pods) => pods,
            Change::Applied(pod) => vec![pod],
            Change::Deleted(_) | Change::Lost(_) => continue,
        };
        for pod in pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string()) {
            if running.lock().contains(pod["spec"]["nodeName"].as_str().unwrap_or_default()) {
                // The pod may be gone already.
                let _ = advance_termination(&lab, pod).await;
            }
        }
    }
}

/// A kubelet first reports a terminal phase, and deletes the pod only after it has unmounted the pod's volumes.
///
/// Tests simulate containers that are slow to stop with a finalizer: they run until it is removed. A real kubelet
/// ignores finalizers.
async fn advance_termination(lab: &Lab, pod: &Value) -> kube::Result<()> {
    if pod["metadata"]["finalizers"].is_array() {
        return Ok(());
    }
    let name = name_of(pod);
    if matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed")) {
        return lab.try_delete(POD, &name).await.map(drop);
    }
    let status = json!({"phase": "Succeeded", "conditions": [{"type": "Ready", "status": "False"}]});
    let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status});
    let path = format!("{}/{name}/status", lab.path(POD));
    lab.send(Method::PATCH, &path, "strategic-merge-patch+json", &patch).await.map(drop)
}
