//! What the benchmarks on a real API server share.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::sleep;

use crate::measure::megabytes;
use crate::support::*;

/// As many as the controller has under way.
pub const CALLS: usize = 32;

pub async fn until(mut done: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !done().await {
        assert!(start.elapsed() < Duration::from_mins(10), "the benchmark is stuck");
        sleep((start.elapsed() / 100).clamp(Duration::from_millis(1), Duration::from_millis(50))).await;
    }
}

pub async fn timed(work: impl Future<Output = ()>) -> Duration {
    let start = Instant::now();
    work.await;
    start.elapsed()
}

pub async fn stand_in(lab: &Lab) -> KubeVirt {
    KubeVirt::start_with(lab, Kubelets::start(lab), Fidelity::StatusOnly).await
}

pub async fn scale(lab: &Lab, pool: &str, replicas: usize) {
    lab.patch(POOL, pool, json!({"spec": {"replicas": replicas}})).await;
}

pub async fn settled(lab: &Lab, pool: &str, replicas: usize) {
    until(async || {
        let pool = lab.object(POOL, pool).await;
        let (status, seen) = (&pool["status"], &pool["metadata"]["generation"]);
        status["observedGeneration"] == *seen
            && status["readyReplicas"] == replicas
            && condition(&pool, "Ready")["status"] == "True"
    })
    .await;
}

/// Powers a VM off, in a pool whose `stoppedTimeout` is one second, and gives how long after that it was deleted.
pub async fn repair(kubevirt: &KubeVirt, vm: &str) -> Duration {
    kubevirt.power_off(vm).await;
    let deadline = Instant::now() + Duration::from_secs(1);
    until(async || kubevirt.deleted_at(vm).is_some()).await;
    kubevirt.deleted_at(vm).unwrap() - deadline
}

/// Waits until no write but Lease renewals has come for a while, and gives how many there were in all.
pub async fn writes_when_quiet(herdbook: &Herdbook) -> usize {
    let count = || herdbook.writes().iter().filter(|write| write.resource != "leases").count();
    let mut last = count();
    loop {
        sleep(Duration::from_secs(4)).await;
        if std::mem::replace(&mut last, count()) == last {
            return last;
        }
    }
}

pub async fn records(herdbook: &Herdbook) -> u64 {
    herdbook.read_json(&["journal", "verify"]).await["lastRecord"].as_u64().unwrap()
}

pub fn memory(pid: u32) -> String {
    let [now, peak, own] = ["VmRSS", "VmHWM", "RssAnon"].map(|field| megabytes(pid, field).unwrap());
    format!("{now:.0} MB ({own:.0} without its code), {peak:.0} MB at the peak")
}
