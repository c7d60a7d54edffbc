//! `herdbook replay`, with and without `--set`.

use herdbook_actors::pool::PoolDecision;
use herdbook_actors::{Event, HerdEvent, Record, RemovalReason};
use herdbook_journal::{Hash, MemoryDisk};
use serde_json::{Value, json};

use crate::folder::Folder;
use crate::reading::append;

/// One Node is NotReady for three minutes, and another for good.
const TWO_FAULTS: &str = "\
pools:
  workers: {replicas: 3}
  calm: {replicas: 3}
steps:
  - {at: 5m, notReady: 1}
  - {at: 8m, heal: 1}
  - {at: 20m, notReady: 2}
  - {at: 40m, scale: 2}
until: 1h
";

/// The journal has no record between the fault and the stop.
const QUIET_END: &str = "pools: {workers: {replicas: 3}}\nsteps: [{at: 5m, notReady: 1}]\nuntil: 9m";

fn difference(folder: &Folder, args: &str) -> Value {
    let (status, out, errors) = folder.run(&format!("replay -o json {args}"));
    let difference = serde_json::from_str::<Value>(&out).expect(&errors)["difference"].clone();
    assert_eq!(status, i32::from(!difference.is_null()), "{out}");
    difference
}

/// Copies the journal `j` to `forged` with a sound chain, changing each record on the way.
fn forge(folder: &Folder, mut change: impl FnMut(&mut Record)) {
    let journal = MemoryDisk::default().open();
    for mut record in folder.records() {
        change(&mut record);
        append(&journal, &record);
    }
    journal.reader().copy_to(&folder.path("forged"), |_| ()).unwrap();
}

#[test]
fn a_decision_that_the_rules_do_not_give_is_shown_with_both_sides() {
    let folder = Folder::played(TWO_FAULTS);
    assert!(folder.text("replay --journal j").starts_with("No difference: "));
    forge(&folder, |record| {
        if let Event::PoolDecided(decided) = &mut record.body
            && let PoolDecision::Remove(remove) = &mut decided.decision
        {
            (remove.reason, decided.rules) = (RemovalReason::Stopped, 7);
        }
    });
    let found = difference(&folder, "--journal forged");
    assert_eq!(found["time"], "2027-01-02T10:25:00Z");
    assert_eq!((&found["recorded"]["reason"], &found["recorded"]["rules"]), (&json!("Stopped"), &json!(7)));
    assert_eq!(
        (&found["derived"]["reason"], &found["derived"]["rules"]),
        (&json!("Unhealthy"), &json!(herdbook_actors::RULES_VERSION))
    );
    assert_eq!(difference(&folder, "--journal forged --pool calm"), Value::Null);
}

#[test]
fn what_if_finds_the_first_removal_that_would_have_differed() {
    let folder = Folder::played(TWO_FAULTS);
    let vms = folder.json("simulate s.yaml -o json")["pools"]["workers"]["vms"].clone();
    let what_if = |setting: &str| difference(&folder, &format!("--journal j --set {setting}"));
    let gist = |found: Value| {
        [&found["time"], &found["machine"], &found["recorded"]["reason"], &found["derived"]["reason"]].map(Value::clone)
    };
    let expect = |time: &str, vm: usize, recorded: Option<&str>, derived: Option<&str>| {
        [json!(format!("2027-01-02T{time}Z")), vms[vm - 1]["name"].clone(), json!(recorded), json!(derived)]
    };

    // The first is at a deadline that never was, where the journal has no record.
    assert_eq!(gist(what_if("health.unhealthyTimeout=2m")), expect("10:07:00", 1, None, Some("Unhealthy")));
    assert_eq!(gist(what_if("spec.health.unhealthyTimeout=4m")), expect("10:24:00", 2, None, Some("Unhealthy")));
    assert_eq!(gist(what_if("health.remedy=None")), expect("10:25:00", 2, Some("Unhealthy"), None));
    assert_eq!(gist(what_if("victimOrder=Newest")), expect("10:40:01", 4, Some("ScaleDown"), Some("ScaleDown")));
    for harmless in ["health.unhealthyTimeout=300s", "health.joinTimeout=2m", "rollout.revision=2", "zones=[a]"] {
        assert_eq!(what_if(harmless), Value::Null, "{harmless}");
    }
    assert_eq!(what_if("health.unhealthyTimeout=2m --pool calm"), Value::Null);
    assert_eq!(what_if("replicas=2 --pool calm")["recorded"]["reason"], "ScaleUp");
    assert!(
        folder.run("replay --journal j --set health.remedy=None").1.contains("History after that point is unknown")
    );
}

#[test]
fn what_if_counts_the_quiet_time_before_the_stop() {
    let folder = Folder::played(QUIET_END);
    assert_eq!(difference(&folder, "--journal j --set health.unhealthyTimeout=3m")["time"], "2027-01-02T10:08:00Z");
    assert_eq!(difference(&folder, "--journal j --set health.unhealthyTimeout=4m30s"), Value::Null);
    folder.text("journal export recent --journal j --since 10:06");
    assert_eq!(
        difference(&folder, "--journal recent --set health.unhealthyTimeout=3m")["time"],
        "2027-01-02T10:08:00Z"
    );
}

#[test]
fn what_if_counts_the_time_around_a_pruning_only_if_herdbook_ran() {
    for (running, expected) in [(true, json!("2027-01-02T10:08:00Z")), (false, Value::Null)] {
        let (folder, disk) = (Folder::played(QUIET_END), MemoryDisk::default());
        let (mut records, journal) = (folder.records(), disk.open());
        let stop = records.pop().unwrap();
        // These would show by themselves that herdbook ran.
        while records.pop_if(|record| record.body == Event::Herd(HerdEvent::Heartbeat)).is_some() {}
        records.iter().for_each(|record| append(&journal, record));
        let pruned = HerdEvent::Pruned { before: 0, checkpoint: Hash::default() };
        append(&if running { journal } else { disk.open() }, &Record { body: Event::Herd(pruned), ..stop });
        disk.reader().copy_to(&folder.path("pruned"), |_| ()).unwrap();
        assert_eq!(difference(&folder, "--journal pruned --set health.unhealthyTimeout=3m")["time"], expected);
    }
}

#[test]
fn what_if_lets_a_decision_be_two_seconds_sooner_and_no_later() {
    let folder = Folder::played(TWO_FAULTS);
    for (timeout, same) in [("4m57s999ms", false), ("4m58s", true), ("5m1ms", false)] {
        let found = difference(&folder, &format!("--journal j --set health.unhealthyTimeout={timeout}"));
        assert_eq!(found.is_null(), same, "{timeout}: {found}");
    }
}

#[test]
fn a_journal_that_is_replayed_on_several_threads_is_replayed_whole() {
    let pools = "pools: {a: {replicas: 2000}, b: {replicas: 2000}, c: {replicas: 2000}}";
    let folder = Folder::played(&format!("{pools}\nsteps: [{{at: 5m, powerOff: 1, pool: b}}]\nuntil: 12m"));
    let count = |args: &str| folder.json(&format!("replay --journal j -o json{args}"))["decisions"].as_u64().unwrap();
    assert_eq!(count(""), count(" --pool a") + count(" --pool b") + count(" --pool c"));
    assert!(folder.json("journal verify j -o json")["lastRecord"].as_u64().unwrap() > 50_000);
    assert_eq!(difference(&folder, "--journal j --set health.stoppedTimeout=1m")["pool"], "b");
}

#[test]
fn a_setting_that_cannot_be_answered_is_refused() {
    let folder = Folder::played(TWO_FAULTS);
    for (args, cause) in [
        ("--set health.unhealthyTimout=2m", "unknown field `unhealthyTimout`"),
        ("--set health.unhealthyTimeout=soon", "is not a duration"),
        ("--set replicas", "write it like"),
        ("--set provider.kubevirt.namespace=x", "only its hash"),
        ("--set autoscaling.min=9 --set autoscaling.max=3", "is above"),
        ("--pool wrokers", "no record of a pool"),
    ] {
        let error = folder.error(2, &format!("replay --journal j {args}"));
        assert!(error.contains(cause), "{error}");
    }
}
