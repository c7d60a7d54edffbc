//! The time from a power-off until replacement pods exist, with `health.fenceAfter` and with Kubernetes' defaults.
//!
//! Run it with `tests/run --test guests -- --ignored benchmark`. docs/performance.md has the method and the figures.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::Step;
use crate::cluster::{LocalCluster, build_pool, get_string, is_ready, read_manifests};
use crate::waiting::wait_until;

pub const STEPS: &[Step] = &[("fencing", measure_fencing)];

const WORKLOADS: [(&str, &str); 2] =
    [("Deployment", "deploy/local/web.yaml"), ("StatefulSet", "tests/guests/manifests/stateful-set.yaml")];
const MEASURED_POOLS: [&str; 2] = ["fenced", "baseline"];
/// How long the run continues after the baseline's Deployment has recovered, for its StatefulSet to follow.
const EXTRA_OBSERVATION_TIME: Duration = Duration::from_secs(30);

fn measure_fencing(cluster: &LocalCluster) {
    // The spare runs the replacement pods. Without a Ready Node, Kubernetes would also evict nothing.
    for (name, fence_after) in [("fenced", Some("5s")), ("baseline", None), ("spare", None)] {
        // herdbook removes no machine during the run.
        let health = json!({"fenceAfter": fence_after, "stoppedTimeout": "1h", "unhealthyTimeout": "1h"});
        cluster.apply_object(&build_pool(name, json!({"replicas": 1, "health": health})));
    }
    let machines = MEASURED_POOLS.map(|pool| cluster.wait_for_pool(pool, 1).pop_first().unwrap());
    cluster.wait_for_pool("spare", 1);
    for pool in MEASURED_POOLS {
        WORKLOADS.into_iter().for_each(|(kind, path)| create_workload(cluster, pool, kind, path));
    }
    let mut original_uids = BTreeSet::new();
    for (pool, machine) in MEASURED_POOLS.iter().zip(&machines) {
        for (kind, _) in WORKLOADS {
            let pod = cluster.wait_for_pods(&format_app_name(pool, kind), 1, None).remove(0);
            assert_eq!(pod["spec"]["nodeName"], *machine);
            original_uids.insert(get_string(&pod["metadata"]["uid"]));
        }
    }

    // The clock starts before virsh does, and the fenced guest is powered off last, so its times are upper bounds.
    let powered_off_at = Instant::now();
    cluster.run_command(&["virsh", &format!("destroy {}; destroy {}", machines[1], machines[0])]);
    let get_delay = |pool: &str, kind: &str, requires_ready: bool| {
        let mut events = cluster.list_pod_events().into_iter();
        let replacement = events.find(|event| {
            event.pod["metadata"]["labels"]["app"] == format_app_name(pool, kind)
                && !original_uids.contains(&get_string(&event.pod["metadata"]["uid"]))
                && (!requires_ready || is_ready(&event.pod))
        });
        replacement.map(|event| event.received_at.duration_since(powered_off_at))
    };
    wait_until("the fenced pods are replaced", || {
        WORKLOADS.iter().all(|(kind, _)| get_delay("fenced", kind, true).is_some())
    });
    wait_until("the baseline's Deployment is replaced", || get_delay("baseline", "Deployment", true).is_some());
    std::thread::sleep(EXTRA_OBSERVATION_TIME);

    let elapsed_seconds = powered_off_at.elapsed().as_secs();
    let format_delay = |delay: Option<Duration>| {
        delay.map_or(format!("not within {elapsed_seconds} s"), |delay| format!("{:.1} s", delay.as_secs_f64()))
    };
    println!("{:10}{:13}{:20}Ready", "Pool", "Workload", "Created");
    for pool in MEASURED_POOLS {
        for (kind, _) in WORKLOADS {
            let [created, ready] =
                [false, true].map(|requires_ready| format_delay(get_delay(pool, kind, requires_ready)));
            println!("{pool:10}{kind:13}{created:20}{ready}");
        }
    }
    let fenced_delay = WORKLOADS.iter().filter_map(|(kind, _)| get_delay("fenced", kind, false)).max().unwrap();
    let speedup = get_delay("baseline", "Deployment", false).unwrap().div_duration_f64(fenced_delay);
    println!("Both pods exist after {}, {speedup:.0}x sooner (goal: 10 s, 35x)", format_delay(Some(fenced_delay)));
}

fn format_app_name(pool: &str, kind: &str) -> String {
    format!("{pool}-{}", kind.to_lowercase())
}

/// Creates a copy of the manifest at `path` with one pod, which prefers the Node of `pool`.
fn create_workload(cluster: &LocalCluster, pool: &str, kind: &str, path: &str) {
    let name = format_app_name(pool, kind);
    let in_pool = json!({"matchExpressions": [{"key": "herdbook.io/pool", "operator": "In", "values": [pool]}]});
    let preference =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": in_pool}]});
    let template = json!({
        "metadata": {"labels": {"app": name}},
        "spec": {"affinity": {"nodeAffinity": preference, "podAntiAffinity": null}},
    });
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": template});
    let mut workload = read_manifests(path).remove(0);
    json_patch::merge(&mut workload, &json!({"metadata": {"name": name}, "spec": spec}));
    cluster.apply_object(&workload);
}
