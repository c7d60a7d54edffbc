//! `herdbook simulate`, through the binary.

use serde_json::json;

use crate::folder::Folder;

const POWERED_OFF: &str = "\
pools:
  workers: {replicas: 1, health: {unhealthyTimeout: 30s}}
steps:
  - {at: 5m, powerOff: 1}
until: 10m
";

#[test]
fn json_says_what_the_world_saw() {
    let all = Folder::with(POWERED_OFF).json("simulate s.yaml -o json");
    let pool = &all["pools"]["workers"];
    assert_eq!((&all["failures"], &pool["createCalls"]), (&json!([]), &json!(2)));
    let first = json!({
        "n": 1, "name": pool["vms"][0]["name"], "zone": null, "template": "v1", "created": 0.0, "ready": 60.0,
        "cordoned": 331.0, "fenced": 331.0, "deleteSent": 331.0, "gone": 341.0, "restarts": 0, "reason": "ScaleUp",
        "removedReason": "Stopped",
    });
    assert_eq!(pool["vms"][0], first);
    let history = [(0.0, 1, 0), (60.0, 1, 1), (300.0, 1, 0), (341.0, 0, 0), (342.0, 1, 0), (402.0, 1, 1)];
    let history = history.map(|(time, live, ready)| json!({"time": time, "live": live, "ready": ready}));
    assert_eq!(pool["history"], json!(history));
    let has = |list: &str, item| pool[list].as_array().unwrap().contains(&item);
    assert!(has("waits", json!({"reason": "Timeout", "from": 301.0, "to": 331.0})), "{pool}");
    assert!(has("conditions", json!({"type": "Ready", "from": 402.0, "to": null})), "{pool}");
}

#[test]
fn the_seed_alone_sets_the_bytes() {
    let folder = Folder::with(&format!("{POWERED_OFF}world: {{callTime: 2s, newsDelay: 2s, syncTime: 1s}}"));
    let [first, again, other] = [1, 1, 2].map(|seed| folder.run(&format!("simulate s.yaml --seed {seed}")));
    assert_eq!(first, again);
    assert_ne!(first, other);
}

#[test]
fn each_failed_expectation_shows_the_wanted_and_the_actual() {
    let expect = "
expect:
  workers:
    ready: 2
    live: [2, 3]
    peak: 2
    created: 1
    createCalls: 1
    removed: {1: Unhealthy}
    zones: {a: 1}
    vms: {1: {gone: null, deleteSent: [1, 2.5], template: v2, reason: Rollout}, 2: {cordoned: 5}, 3: {restarts: 0}}
    at: [{time: 5m10s, ready: 1, waiting: Brake, condition: Paused}]
    readyFrom: {time: 2m, least: 1}
";
    let (status, out, _) = Folder::with(&format!("{POWERED_OFF}{expect}")).run("simulate s.yaml");
    let failures: Vec<&str> = out.lines().filter_map(|line| line.strip_prefix("FAILED workers: ")).collect();
    let wanted = [
        "ready: wanted 2, got 1",
        "live: wanted 2 to 3, got 1",
        "peak: wanted 2, got 1",
        "created: wanted 1, got 2",
        "createCalls: wanted 1, got 2",
        "removed: wanted {1: Unhealthy}, got {1: Stopped}",
        "zones.a: wanted 1, got 0",
        "vms.1.deleteSent: wanted 1 to 2.5, got 331",
        "vms.1.gone: wanted never, got 341",
        "vms.1.template: wanted v2, got v1",
        "vms.1.reason: wanted Rollout, got ScaleUp",
        "vms.2.cordoned: wanted 5, got never",
        "vms.3: wanted a VM, got only 2 VMs",
        "ready at 5m10s: wanted 1, got 0",
        "waiting at 5m10s: wanted Brake, got Timeout",
        "condition at 5m10s: wanted Paused, got Reconciling",
        "ready from 2m: wanted at least 1, got 0 at 5m",
    ];
    assert_eq!((status, failures), (1, wanted.to_vec()));
    let removal = out.lines().find(|line| line.contains("[Stopped]")).unwrap();
    assert!(
        removal.trim_start().starts_with("5m31s  herdbook  remove workers-") && removal.contains("(VM 1)"),
        "{out}"
    );
}

#[test]
fn bad_input_gets_its_place_and_status_2() {
    let folder = Folder::with(&POWERED_OFF.replace("30s", "30 secs"));
    let message = "herdbook: s.yaml:2: \"30 secs\" is not a duration; write it like 30s, 5m or 1h30m\n";
    assert_eq!(folder.run("simulate s.yaml"), (2, String::new(), message.to_owned()));
    for args in ["simulate missing.yaml", "simulate", "simulate s.yaml --chaos", "simulate --chaos --seeds 0"] {
        assert_eq!(folder.run(args).0, 2, "{args}");
    }
}

#[test]
fn a_step_after_the_end_gets_a_warning() {
    let (status, _, said) = Folder::with(&POWERED_OFF.replace("5m", "5h")).run("simulate s.yaml");
    assert_eq!((status, &*said), (0, "herdbook: the steps from 5h on are not played, as the run ends at 10m\n"));
}

#[test]
fn a_saved_journal_explains_the_run_and_is_never_overwritten() {
    let folder = Folder::with(POWERED_OFF);
    let name = &folder.json("simulate s.yaml --journal j -o json")["pools"]["workers"]["vms"][0]["name"];
    let why = folder.json(&format!("why {} --journal j -o json", name.as_str().unwrap()));
    let removed = &why["machines"][0]["removed"];
    assert_eq!((&removed["reason"], &removed["time"]), (&json!("Stopped"), &json!("2027-01-02T10:05:31Z")));
    let (status, _, errors) = folder.run("simulate s.yaml --journal j");
    assert!(status == 2 && errors.contains("already holds a journal"), "{errors}");
}

#[test]
fn a_short_storm_reports_what_it_reached() {
    let report = Folder::with("").json("simulate --chaos --seed 7 --seeds 3 -o json");
    assert_eq!((&report["seeds"], &report["failures"]), (&json!(3), &json!([])));
    assert!(report["reached"]["create"]["ScaleUp"].as_u64() > Some(0), "{report}");
    assert_ne!(report["unreached"], json!([]));
}
