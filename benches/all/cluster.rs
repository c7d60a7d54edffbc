//! The controller on a real API server, beside the floor: a plain client that makes and deletes the same VMs.

use std::time::Duration;

use futures::{StreamExt, stream};
use herdbook::cluster::watch::{Selection, list};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::measure::{cpu_seconds, median, row};
use crate::stage::*;
use crate::support::*;

const MACHINES: usize = 1000;

/// The times to make them all, and to delete them all. It has herdbook's account, as an administrator's calls skip
/// RBAC, the fair queues and the audit log. If `careful`, it first cordons each Node and looks for its pods.
async fn floor(lab: &Lab, careful: bool) -> (Duration, Duration) {
    let kubevirt = stand_in(lab).await;
    let lab = Lab { client: Herdbook::prepare(lab).await.account.client(), ..lab.clone() };
    let names = || stream::iter((0..MACHINES).map(|number| format!("floor-{number}")));
    let mut spec = virtual_machine();
    spec["runStrategy"] = json!("Always");
    let up = timed(async {
        let create = async |name: String| drop(lab.try_create(VM, &name, json!({"spec": spec})).await.unwrap());
        names().for_each_concurrent(CALLS, create).await;
        until(async || kubevirt.vms().iter().filter(|vm| kubevirt.kubelets.is_running(vm)).count() == MACHINES).await;
    });
    let delete = async |name: String| {
        if careful {
            lab.patch(NODE, &name, json!({"spec": {"unschedulable": true}})).await;
            let pods = Selection { fields: Some(format!("spec.nodeName={name}")), ..Selection::all("/api/v1/pods") };
            list::<Value>(&lab.client, &pods).await.unwrap();
        }
        lab.delete(VM, &name).await;
        lab.delete(NODE, &name).await;
    };
    (up.await, timed(names().for_each_concurrent(CALLS, delete)).await)
}

#[tokio::main(flavor = "current_thread")]
pub async fn run() {
    let lab = Lab::on(ControlPlane::start().await).await;
    let (floor_up, floor_down) = floor(&lab, false).await;
    let (_, careful_down) = floor(&lab, true).await;
    let (kubevirt, mut herdbook) = (stand_in(&lab).await, Herdbook::start(&lab).await);
    lab.pool("workers", json!({"replicas": 0, "health": {"stoppedTimeout": "1s"}})).await;
    settled(&lab, "workers", 0).await;
    let against =
        |time: Duration, floor| format!("{time:.1?}, {:.2}x the floor of {floor:.1?}", time.div_duration_f64(floor));
    let per_machine = |writes| format!("{:.2}", writes as f64 / MACHINES as f64);

    let pids = [herdbook.process().pid(), lab.plane.api_server_pid()];
    let (writes, cpu) = (writes_when_quiet(&herdbook).await, pids.map(cpu_seconds));
    scale(&lab, "workers", MACHINES).await;
    row("0 to 1,000, all ready", against(timed(settled(&lab, "workers", MACHINES)).await, floor_up));
    row("API writes for each machine created", per_machine(writes_when_quiet(&herdbook).await - writes));
    let (own, server) = (cpu_seconds(pids[0]) - cpu[0], cpu_seconds(pids[1]) - cpu[1]);
    row("CPU until the last write", format_args!("{own:.2} s, {:.3} of the API server's {server:.1} s", own / server));
    row("memory", memory(pids[0]));

    let (mut reactions, mut repairs, mut restarts) = (Vec::new(), Vec::new(), Vec::new());
    let one_more = async || {
        let before = kubevirt.created().len();
        scale(&lab, "workers", kubevirt.vms().len() + 1).await;
        until(async || kubevirt.created().len() > before).await;
    };
    for _ in 0..9 {
        reactions.push(timed(one_more()).await);
        settled(&lab, "workers", kubevirt.vms().len()).await;
        sleep(Duration::from_millis(300)).await;
    }
    row("replicas + 1 until the VM exists, median of 9", format_args!("{:.1?}", median(reactions)));
    let count = kubevirt.vms().len();
    for vm in &kubevirt.vms()[..5] {
        repairs.push(repair(&kubevirt, vm).await);
        sleep(Duration::from_millis(500)).await;
        settled(&lab, "workers", count).await;
    }
    row("power-off + timeout until the VM is deleted, median of 5", format_args!("{:.1?}", median(repairs)));
    for more in 1..=3 {
        herdbook.kill();
        scale(&lab, "workers", count + more).await;
        let before = kubevirt.created().len();
        herdbook.spawn();
        restarts.push(timed(until(async || kubevirt.created().len() > before)).await);
        settled(&lab, "workers", count + more).await;
    }
    row("start after kill -9 until the first VM, median of 3", format_args!("{:.1?}", median(restarts)));

    scale(&lab, "workers", MACHINES).await;
    settled(&lab, "workers", MACHINES).await;
    let writes = writes_when_quiet(&herdbook).await;
    let down = timed(async {
        scale(&lab, "workers", 0).await;
        until(async || kubevirt.vms().is_empty()).await;
        settled(&lab, "workers", 0).await;
        until(async || lab.list(NODE).await.is_empty()).await;
    });
    let down = down.await;
    row("1,000 to 0, VMs and Nodes gone, with the 1 s wait for marks", against(down, floor_down));
    row("the same, against a client that cordons and looks for pods", against(down, careful_down));
    row("API writes for each machine deleted", per_machine(writes_when_quiet(&herdbook).await - writes));
}
