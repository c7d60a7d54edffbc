//! 5,000 machines on a real API server: as 500 pools, and as one, beside 50,000 pods.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use crate::interfaces;
use crate::measure::{cpu_seconds, median, row};
use crate::stage::*;
use crate::support::*;

const PODS_ON_A_NODE: usize = 10;

#[tokio::main(flavor = "current_thread")]
pub async fn run() {
    for (pools, size) in [(500, 10), (1, 5000)] {
        println!("-- {pools} x {size} machines");
        let (lab, grpc) = (Lab::on(ControlPlane::start().await).await, format!("127.0.0.1:{}", free_port()));
        let kubevirt = stand_in(&lab).await;
        let mut herdbook = Herdbook::start_with(&lab, &["--autoscaler-listen", &grpc]).await;
        let pid = herdbook.process().pid();
        lab.pool("small", json!({"replicas": 1, "health": {"stoppedTimeout": "1s"}})).await;
        let victim = kubevirt.joined(1).await.remove(0);
        settled(&lab, "small", 1).await;

        let (names, cpu) = ((0..pools).map(|number| format!("p{number}")), cpu_seconds(pid));
        let autoscaling = json!({"min": 0, "max": 2 * size, "capacity": {"cpu": 4, "memory": "16Gi"}});
        let provider = json!({"kubevirt": {"virtualMachine": virtual_machine()}});
        let pool = json!({"spec": {"replicas": size, "autoscaling": autoscaling, "provider": provider}});
        let up = timed(async {
            let apply = async |name: String| drop(lab.apply(POOL, &name, pool.clone()).await);
            stream::iter(names.clone()).for_each_concurrent(CALLS, apply).await;
            let (late, reads) = tokio::join!(repair_under_load(&lab, &kubevirt, &victim), plain_reads(&lab));
            row(
                "a repair in another pool meanwhile is late by",
                format_args!("{late:.0?}; a plain read takes {reads:.0?}"),
            );
            for name in names {
                settled(&lab, &name, size).await;
            }
        });
        row("all ready", format_args!("{:.1?}", up.await));
        writes_when_quiet(&herdbook).await;
        row("CPU until the last write", format_args!("{:.1} s", cpu_seconds(pid) - cpu));
        row("memory", memory(pid));

        let (before, cpu) = (records(&herdbook).await, cpu_seconds(pid));
        let heartbeat = async |node: String| kubevirt.kubelets.heartbeat(&node).await;
        stream::iter(kubevirt.vms()).for_each_concurrent(CALLS, heartbeat).await;
        let cpu = cpu_seconds(pid) - cpu;
        row(
            "a heartbeat of every Node",
            format_args!("{cpu:.2} s of CPU, {} records", records(&herdbook).await - before),
        );

        let machines: Vec<String> = kubevirt.vms().into_iter().filter(|vm| vm.starts_with("p0-")).collect();
        if pools == 1 {
            with_pods(&lab, &kubevirt, &machines).await;
            row("memory with 50,000 pods", memory(pid));
        }
        let [.., one, other] = &machines[..] else { unreachable!("each pool has ten machines or more") };
        interfaces::time(&lab, &herdbook, &grpc, "p0", [one, other]).await;
    }
}

/// Asks the API server itself, whose watches lag by seconds under this load.
async fn repair_under_load(lab: &Lab, kubevirt: &KubeVirt, vm: &str) -> Duration {
    kubevirt.power_off(vm).await;
    timed(until(async || lab.get(VM, vm).await.is_none())).await.saturating_sub(Duration::from_secs(1))
}

/// How long the API server takes over one small call, while it is as busy as it is.
async fn plain_reads(lab: &Lab) -> Duration {
    let mut times = Vec::new();
    for _ in 0..5 {
        times.push(timed(async { drop(lab.object(POOL, "small").await) }).await);
        sleep(Duration::from_millis(200)).await;
    }
    median(times)
}

/// Puts pods on every Node, and has ten Nodes drained.
async fn with_pods(lab: &Lab, kubevirt: &KubeVirt, machines: &[String]) {
    // The played kubelets watch only the lab's namespace, so only the pods that are to be evicted are there.
    let elsewhere = lab.in_namespace("pods").await;
    let (victims, others) = machines.split_at(10);
    for (lab, nodes) in [(&elsewhere, others), (lab, victims)] {
        let pods = nodes.iter().flat_map(|node| (0..PODS_ON_A_NODE).map(move |number| (node, number)));
        let run = async |(node, number): (&String, usize)| {
            let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "app"}]});
            lab.try_create(POD, &format!("{node}-{number}"), json!({"spec": spec})).await.unwrap();
        };
        stream::iter(pods).for_each_concurrent(CALLS, run).await;
    }
    let drained = timed(async {
        let mark = json!({"metadata": {"annotations": {"herdbook.io/remove-machines": victims.join(",")}}});
        lab.patch(POOL, "p0", json!({"metadata": mark["metadata"], "spec": {"replicas": others.len()}})).await;
        until(async || victims.iter().all(|vm| kubevirt.deleted_at(vm).is_some())).await;
    });
    row("ten Nodes drained and deleted, with the 1 s wait for marks", format_args!("{:.1?}", drained.await));
    settled(lab, "p0", others.len()).await;
}
