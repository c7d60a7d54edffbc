//! One pool from its creation to its deletion, starting from the two guests and the Deployment of `local-cluster up`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;
use std::{fs, thread};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::Step;
use crate::cluster::{LocalCluster, get_condition, get_elements, get_name, get_string};
use crate::waiting::{wait_for, wait_until};

pub const STEPS: &[Step] = &[
    ("pool_scales_up_and_runs_a_deployment", pool_scales_up_and_runs_a_deployment),
    ("suspended_guest_is_not_fenced", suspended_guest_is_not_fenced),
    ("powered_off_guest_is_fenced_and_replaced", powered_off_guest_is_fenced_and_replaced),
    ("scale_down_removes_guest_with_stopped_kubelet", scale_down_removes_guest_with_stopped_kubelet),
    ("marked_guest_is_replaced_although_count_matches", marked_guest_is_replaced_although_count_matches),
    ("rollout_honors_disruption_budget_across_restarts", rollout_honors_disruption_budget_across_restarts),
    ("pool_deletion_leaves_nothing_and_replay_agrees", pool_deletion_leaves_nothing_and_replay_agrees),
];

const POOL: &str = "herdpool/workers";
/// `health.fenceAfter` in `deploy/local/pool.yaml`.
const FENCE_AFTER: SignedDuration = SignedDuration::from_secs(5);
const STOPPED_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

fn pool_scales_up_and_runs_a_deployment(cluster: &LocalCluster) {
    cluster.run_kubectl(&["apply", "--filename=tests/guests/manifests/stateful-set.yaml"]);
    cluster.run_kubectl(&["scale", POOL, "--replicas=3"]);
    let machines = cluster.wait_for_pool("workers", 3);

    assert_eq!(cluster.list_domains(), machines);
    assert_domain_ceiling(cluster, 0, 3);
    for machine in &machines {
        let node = cluster.get_object(&["node", machine]);
        let domain_uuid = cluster.run_command(&["virsh", "domuuid", machine]);
        assert_eq!(node["status"]["nodeInfo"]["systemUUID"], domain_uuid.trim());
        assert_eq!(node["spec"]["providerID"], format!("libvirt://{}", domain_uuid.trim()));
        assert_eq!(explain_machine(cluster, machine)["created"]["reason"], "ScaleUp");
    }

    let requests = cluster.list_objects(&["certificatesigningrequests"]);
    let mut users: BTreeSet<String> = requests.iter().map(|request| get_string(&request["spec"]["username"])).collect();
    users.retain(|user| user.starts_with("system:bootstrap:"));
    assert_eq!(users.len(), 3, "each kubelet must use its own bootstrap token: {users:?}");
    wait_until_tokens_are_deleted(cluster);

    for pod in cluster.wait_for_pods("web", 2, None).iter().map(get_name) {
        assert_eq!(cluster.run_kubectl(&["exec", &pod, "--", "wget", "-qO-", "127.0.0.1"]).trim(), pod);
    }

    let mut page = TcpStream::connect(("127.0.0.1", cluster.page_port)).unwrap();
    page.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
    page.write_all(b"GET /api/v1/state HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    page.read_to_string(&mut response).unwrap();
    assert!(machines.iter().all(|machine| response.contains(machine)), "{response}");
}

fn suspended_guest_is_not_fenced(cluster: &LocalCluster) {
    set_stopped_timeout(cluster, SignedDuration::from_hours(1));
    let pod = wait_for_stateful_pod(cluster, None);
    let machine = get_string(&pod["spec"]["nodeName"]);

    cluster.run_command(&["virsh", "suspend", &machine]);
    wait_until("the suspended machine is Unhealthy", || explain_machine(cluster, &machine)["phase"] == "Unhealthy");
    thread::sleep(2 * FENCE_AFTER.unsigned_abs());
    cluster.run_command(&["virsh", "resume", &machine]);
    wait_until("the resumed machine is Ready", || explain_machine(cluster, &machine)["phase"] == "Ready");

    assert_eq!(find_fence_decision(&list_timeline_entries(cluster, &machine)), None);
    assert_eq!(wait_for_stateful_pod(cluster, None)["metadata"]["uid"], pod["metadata"]["uid"]);
}

fn powered_off_guest_is_fenced_and_replaced(cluster: &LocalCluster) {
    set_stopped_timeout(cluster, STOPPED_TIMEOUT);
    let machine = get_string(&wait_for_stateful_pod(cluster, None)["spec"]["nodeName"]);
    let start_count = cluster.list_domains_at_each_start().len();

    cluster.run_command(&["virsh", "destroy", &machine]);
    wait_for_stateful_pod(cluster, Some(&machine));
    cluster.wait_for_pods("web", 2, Some(&machine));
    let explanation = wait_for_removal(cluster, &machine, "Stopped");
    assert_replaced(cluster, &explanation, 3);
    assert_domain_ceiling(cluster, start_count, 3);

    let entries = list_timeline_entries(cluster, &machine);
    let power_off = entries.iter().find(|entry| get_string(&entry["text"]).contains("powered off"));
    let powered_off_at = get_time(power_off.expect("the timeline has no power-off"));
    let fence = find_fence_decision(&entries).expect("the timeline has no decision to fence");
    // Each upper bound separates the timer from the next one that could have caused the decision.
    let fence_delay = get_time(fence).duration_since(powered_off_at);
    assert!((FENCE_AFTER..STOPPED_TIMEOUT).contains(&fence_delay), "fenced after {fence_delay:#}");
    let removal_delay = get_time(&explanation["removed"]).duration_since(powered_off_at);
    assert!((STOPPED_TIMEOUT..2 * STOPPED_TIMEOUT).contains(&removal_delay), "removed after {removal_delay:#}");

    let text = cluster.run_command(&["herdbook", "why", &machine]);
    eprintln!("{text}");
    assert!(text.contains("powered off") && text.contains("force-deleted") && !text.contains("0 pods"));
}

fn scale_down_removes_guest_with_stopped_kubelet(cluster: &LocalCluster) {
    let pod = wait_for_stateful_pod(cluster, None);
    let machine = get_string(&pod["spec"]["nodeName"]);
    // By age alone, another machine is the victim.
    let is_newest = explain_machine(cluster, &machine)["created"]["reason"] == "Replacement";
    let victim_order = if is_newest { "Oldest" } else { "Newest" };
    cluster.patch_spec(POOL, json!({"victimOrder": victim_order, "health": {"unhealthyTimeout": "1h"}}));

    cluster.start_node_script("stop-kubelet", &machine, "busybox killall -STOP kubelet");
    wait_until("its Node is not Ready", || explain_machine(cluster, &machine)["phase"] == "Unhealthy");
    // The container outlives its kubelet, so its pod must not be replaced before the VM is powered off.
    wait_for_heartbeat(cluster, &pod);
    cluster.run_kubectl(&["scale", POOL, "--replicas=2"]);

    let explanation = wait_for_removal(cluster, &machine, "ScaleDown");
    assert!(get_string(&explanation["removed"]["text"]).contains("unhealthy"), "{explanation:#}");
    assert_eq!(get_elements(&explanation["removed"]["passedOver"]).len(), 2, "{explanation:#}");
    assert_eq!(cluster.wait_for_pool("workers", 2), cluster.list_domains());
    wait_for_stateful_pod(cluster, Some(&machine));
    cluster.wait_for_pods("web", 2, Some(&machine));
}

fn marked_guest_is_replaced_although_count_matches(cluster: &LocalCluster) {
    let machine = get_string(&wait_for_stateful_pod(cluster, None)["spec"]["nodeName"]);
    let start_count = cluster.list_domains_at_each_start().len();

    cluster.run_command(&["herdbook", "remove", &machine]);
    let explanation = wait_for_removal(cluster, &machine, "Marked");
    assert_replaced(cluster, &explanation, 2);
    assert_domain_ceiling(cluster, start_count, 2);
    wait_for_stateful_pod(cluster, Some(&machine));
}

fn rollout_honors_disruption_budget_across_restarts(cluster: &LocalCluster) {
    let old_machines = cluster.wait_for_pool("workers", 2);
    let old_pods: BTreeSet<String> = cluster.wait_for_pods("web", 2, None).iter().map(get_name).collect();
    let start_count = cluster.list_domains_at_each_start().len();
    let pod_event_count = cluster.list_pod_events().len();
    let budget = json!({"minAvailable": 2, "selector": {"matchLabels": {"app": "web"}}});
    cluster.apply_object(
        &json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "keep-web"}, "spec": budget}),
    );

    cluster.patch_spec(POOL, json!({"rollout": {"revision": "2"}}));
    wait_until("a new guest boots", || {
        cluster.run_command(&["virsh", "list", "--state-running", "--name"]).split_whitespace().count() == 3
    });
    cluster.run_script(&["kill", "herdbook"]);
    cluster.run_script(&["start", "herdbook"]);

    wait_until("`why` names the budget that blocks a drain", || {
        cluster.query_herdbook(&["why", "workers"])["waiting"].to_string().contains("keep-web")
    });
    cluster.run_script(&["kill", "libvirtd"]);
    wait_until("the pool waits for libvirtd", || {
        get_elements(&cluster.query_herdbook(&["why", "workers"])["waiting"])
            .iter()
            .any(|wait| wait["reason"] == "Blind")
    });
    cluster.run_script(&["start", "libvirtd"]);
    cluster.run_script(&["kill", "herdbook"]);
    cluster.run_script(&["start", "herdbook"]);
    assert_eq!(cluster.wait_for_pods("web", 2, None).iter().map(get_name).collect::<BTreeSet<_>>(), old_pods);

    cluster.patch_spec("pdb/keep-web", json!({"minAvailable": 1}));
    for machine in &old_machines {
        wait_for_removal(cluster, machine, "Rollout");
    }
    let new_machines = cluster.wait_for_pool("workers", 2);
    assert_eq!(cluster.list_domains(), new_machines);
    for machine in &new_machines {
        assert_eq!(explain_machine(cluster, machine)["created"]["reason"], "Rollout");
    }
    assert_domain_ceiling(cluster, start_count, 3);
    cluster.wait_for_pods("web", 2, None);
    wait_for_stateful_pod(cluster, None);
    assert_pods_were_evicted(cluster, &old_pods);
    assert_one_web_pod_always_ran(cluster, pod_event_count);
}

fn pool_deletion_leaves_nothing_and_replay_agrees(cluster: &LocalCluster) {
    cluster.run_kubectl(&["delete", "pdb/keep-web", "--ignore-not-found"]);
    let last_machines = cluster.list_domains();
    let list_pod_uids = || -> BTreeSet<String> {
        cluster.list_objects(&["pods"]).iter().map(|pod| get_string(&pod["metadata"]["uid"])).collect()
    };
    let last_pod_uids = list_pod_uids();
    cluster.delete_pool("workers");
    // A VM that is deleted before its kubelet has deleted the evicted pods leaves them terminating.
    assert!(list_pod_uids().is_disjoint(&last_pod_uids), "a drained pod outlived its machine");
    for machine in &last_machines {
        wait_for_removal(cluster, machine, "PoolDeleted");
    }

    assert_eq!(cluster.list_domains(), BTreeSet::new());
    let volumes = fs::read_dir(cluster.state_directory.join("pool")).unwrap();
    assert_eq!(volumes.map(|volume| volume.unwrap().file_name()).collect::<Vec<_>>(), ["node.qcow2"]);
    wait_until("no Node or HerdMachine is left", || cluster.list_objects(&["nodes,herdmachines"]).is_empty());
    wait_until_tokens_are_deleted(cluster);

    // Three from the scale-up, two replacements, and two from the rollout.
    let all_domains: BTreeSet<String> = cluster.list_domains_at_each_start().into_iter().flatten().collect();
    assert_eq!(all_domains.len(), 7, "{all_domains:?}");
    let explanations = cluster.query_herdbook(&["why", "workers"]);
    let explanations = get_elements(&explanations["machines"]);
    assert_eq!(explanations.iter().map(|machine| get_string(&machine["name"])).collect::<BTreeSet<_>>(), all_domains);
    for explanation in explanations {
        for decision in ["created", "removed"] {
            assert!(!get_elements(&explanation[decision]["causes"]).is_empty(), "{decision}: {explanation:#}");
        }
    }
    let replay = cluster.query_herdbook(&["replay"]);
    assert!(replay["difference"].is_null() && replay["decisions"].as_u64() >= Some(14), "{replay:#}");
    assert_stateful_pods_never_overlapped(cluster);

    cluster.run_script(&["down"]);
    assert!(!cluster.state_directory.exists());
    assert!(TcpStream::connect(("127.0.0.1", cluster.page_port)).is_err(), "the page is still served");
}

/// Waits until herdbook has seen the new timeout.
fn set_stopped_timeout(cluster: &LocalCluster, timeout: SignedDuration) {
    cluster.patch_spec(POOL, json!({"health": {"stoppedTimeout": format!("{}s", timeout.as_secs())}}));
    cluster.wait_for_pool("workers", 3);
}

fn explain_machine(cluster: &LocalCluster, machine: &str) -> Value {
    cluster.query_herdbook(&["why", machine])["machines"][0].take()
}

fn list_timeline_entries(cluster: &LocalCluster, machine: &str) -> Vec<Value> {
    get_elements(&cluster.query_herdbook(&["timeline", machine])["entries"]).to_vec()
}

fn find_fence_decision(entries: &[Value]) -> Option<&Value> {
    entries.iter().find(|entry| get_string(&entry["text"]).starts_with("fence its Node"))
}

fn get_time(entry: &Value) -> Timestamp {
    get_string(&entry["time"]).parse().unwrap()
}

fn wait_until_tokens_are_deleted(cluster: &LocalCluster) {
    let arguments = ["secrets", "--namespace=kube-system", "--field-selector=type=bootstrap.kubernetes.io/token"];
    wait_until("the bootstrap tokens are deleted", || cluster.list_objects(&arguments).is_empty());
}

/// Waits until the machine is gone, checks the reason of its removal, and returns its entry of `why`.
fn wait_for_removal(cluster: &LocalCluster, machine: &str, expected_reason: &str) -> Value {
    let explanation = wait_for(&format!("{machine} is gone"), || {
        Some(explain_machine(cluster, machine)).filter(|explanation| !explanation["gone"].is_null())
    });
    assert_eq!(explanation["removed"]["reason"], expected_reason, "{explanation:#}");
    assert!(!cluster.list_domains().contains(machine), "the domain {machine} still exists");
    explanation
}

/// Waits until the pool has `count` machines again, one of which `why` gives as the replacement of the removed one.
fn assert_replaced(cluster: &LocalCluster, removed_machine: &Value, count: usize) {
    let machines = cluster.wait_for_pool("workers", count);
    assert_eq!(cluster.list_domains(), machines);
    let mut explanations = machines.iter().map(|machine| explain_machine(cluster, machine));
    let replacement = explanations.find(|explanation| explanation["replaces"] == removed_machine["name"]);
    assert_eq!(replacement.expect("no machine replaces the removed one")["created"]["reason"], "Replacement");
}

/// Checks the most domains that libvirt had at any start of a domain after the first `skipped_start_count`.
#[track_caller]
fn assert_domain_ceiling(cluster: &LocalCluster, skipped_start_count: usize, ceiling: usize) {
    let starts = cluster.list_domains_at_each_start().split_off(skipped_start_count);
    assert_eq!(starts.iter().map(BTreeSet::len).max(), Some(ceiling), "{starts:?}");
}

/// Waits until the StatefulSet's pod is Ready outside `excluded_node` and its process runs, and returns the pod.
fn wait_for_stateful_pod(cluster: &LocalCluster, excluded_node: Option<&str>) -> Value {
    let pod = cluster.wait_for_pods("database", 1, excluded_node).remove(0);
    wait_for_heartbeat(cluster, &pod);
    pod
}

fn wait_for_heartbeat(cluster: &LocalCluster, pod: &Value) {
    let earlier_count = cluster.heartbeats.get_lines().len();
    wait_until("the StatefulSet's pod sends a heartbeat", || {
        cluster.heartbeats.get_lines()[earlier_count..].iter().any(|(_, uid)| pod["metadata"]["uid"] == *uid)
    });
}

/// If two copies ran at once, their heartbeats alternate.
fn assert_stateful_pods_never_overlapped(cluster: &LocalCluster) {
    let mut uids: Vec<String> = cluster.heartbeats.get_lines().into_iter().map(|(_, uid)| uid).collect();
    uids.dedup();
    // The pod moved in the power-off, the scale-down, the removal of the marked machine, and the rollout.
    assert!(uids.len() >= 5, "{uids:?}");
    assert_eq!(uids.iter().collect::<BTreeSet<_>>().len(), uids.len(), "two copies ran at once: {uids:?}");
}

/// Checks that each pod went through the eviction API, and that its kubelet stopped it before its VM was deleted.
fn assert_pods_were_evicted(cluster: &LocalCluster, pod_names: &BTreeSet<String>) {
    for name in pod_names {
        let events = wait_for(&format!("the deletion of {name} is watched"), || {
            let mut events = cluster.list_pod_events();
            events.retain(|event| get_name(&event.pod) == *name);
            events.last()?.is_deletion.then_some(events)
        });
        let mut reasons = events.iter().map(|event| &get_condition(&event.pod, "DisruptionTarget")["reason"]);
        assert!(reasons.any(|reason| reason == "EvictionByEvictionAPI"), "{name} was not evicted");
        let status = &events.last().unwrap().pod["status"];
        assert!(status["containerStatuses"][0]["state"]["terminated"].is_object(), "{name}: {status:#}");
    }
}

fn assert_one_web_pod_always_ran(cluster: &LocalCluster, skipped_event_count: usize) {
    let mut is_running_by_name = BTreeMap::new();
    for (index, event) in cluster.list_pod_events().iter().enumerate() {
        let metadata = &event.pod["metadata"];
        if metadata["labels"]["app"] == "web" {
            let is_terminating = event.is_deletion || !metadata["deletionTimestamp"].is_null();
            is_running_by_name
                .insert(get_name(&event.pod), !is_terminating && event.pod["status"]["phase"] == "Running");
        }
        let is_any_running = is_running_by_name.values().any(|is_running| *is_running);
        assert!(index < skipped_event_count || is_any_running, "no pod of web ran after this event: {:#}", event.pod);
    }
}
