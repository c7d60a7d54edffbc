//! The reading commands as scripts and people use them.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use herdbook_journal::MemoryDisk;
use serde_json::json;

use super::*;

#[test]
fn why_prints_the_json_that_scripts_depend_on() {
    let run = play_case("incident-healthy-node-removed");
    let (sources, vms) = (Sources::of(&run.journal), &run.outcome.pools["workers"].vms);
    let answer = sources.json(&["why", &vms[2].name]);
    let machine = &answer["machines"][0];
    for (path, expected) in [
        ("/name", json!(vms[2].name)),
        ("/namespace", json!("default")),
        ("/pool", json!("workers")),
        ("/zone", json!(null)),
        ("/node", json!(vms[2].name)),
        ("/created/reason", json!("ScaleUp")),
        ("/created/time", json!("2027-01-02T10:00:00Z")),
        ("/removed/reason", json!("ScaleDown")),
        ("/removed/inferred", json!(false)),
        ("/removed/causes/0/text", json!("replicas 4 → 3, written by kubectl")),
        ("/removed/passedOver/2/name", json!(vms[3].name)),
    ] {
        assert_eq!(machine.pointer(path), Some(&expected), "{path}");
    }
    assert!(machine["removed"]["causes"][0]["record"].as_u64() < machine["removed"]["record"].as_u64());
    assert_eq!(answer["waiting"], json!([]));
    assert_eq!(sources.json(&["why", &vms[0].name])["machines"][0].get("removed"), Some(&Value::Null));

    let provider_id = machine["providerID"].as_str().unwrap().to_uppercase().replace("://", ":///");
    for name in [provider_id, vms[2].name.to_uppercase(), format!("node/{}", vms[2].name)] {
        assert_eq!(sources.json(&["why", &name]), answer, "{name}");
    }
    for args in [&["why"][..], &["why", "workers"], &["why", "default/workers"]] {
        assert_eq!(sources.json(args)["machines"].as_array().unwrap().len(), 4);
    }
    assert_eq!(sources.run(&["why", "other/workers"]).status, 2);
    assert_eq!(sources.json(&["why", "-n", "other"])["machines"], json!([]));
}

#[test]
fn long_answers_are_put_together_from_pages() {
    let sources = Sources::of(&play_text("{pools: {workers: {replicas: 240}}, until: 70s}").journal);
    assert_eq!(sources.json(&["why"])["machines"].as_array().unwrap().len(), 240);
    let text = sources.run(&["why"]).out;
    assert!(text.contains("240 machines  created") && text.lines().count() < 24, "{text}");
    let timeline = sources.json(&["timeline", "--all"]);
    let entries = timeline["entries"].as_array().unwrap();
    assert!(entries.len() > 2000 && timeline["journal"]["lastRecord"] == entries.len());
}

#[test]
fn times_are_typed_and_shown_in_the_readers_zone() {
    let sources = Sources::of(&play_case("incident-powered-off-vm").journal);
    let state = sources.run_in("<+0530>-5:30", &["state", "--at", "15:35:20"]).out;
    assert!(state.starts_with("At 2027-01-02 15:35:20 +0530") && state.contains("runs out at 15:35:31"), "{state}");
    // The journal ends at 10:11:01, whenever this test runs.
    assert_eq!(sources.json(&["state", "--at", "5m41s"])["time"], "2027-01-02T10:05:20Z");
}

#[test]
fn text_from_the_cluster_stays_text() {
    let hostile = r#"{pools: {workers: {replicas: 2}}, until: 5m, steps: [{at: 2m, scale: 1, by: "\e[2J\n;=cmd()\u202e\u009b"}]}"#;
    let sources = Sources::of(&play_text(hostile).journal);
    for args in [&["why"][..], &["timeline"], &["timeline", "-o", "csv"], &["diff", "10:01"]] {
        let text = sources.run(args).out;
        assert!(text.contains(r"\u{1b}[2J\n;") && !text.contains(['\u{1b}', '\u{202e}']), "{args:?}: {text}");
    }
    for args in [&["why"][..], &["timeline"], &["status"], &["report"]] {
        let json = sources.run(&[args, &["-o", "json"]].concat()).out;
        assert!(!json.contains(['\u{9b}', '\u{202e}']), "{args:?}: {json}");
        assert!(sources.json(args).to_string().contains("\u{202e}\u{9b}"), "{args:?}: {json}");
    }
    let table = sources.run(&["timeline", "-o", "csv"]).out;
    let rows: Vec<_> = csv::Reader::from_reader(table.as_bytes()).records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), sources.json(&["timeline"])["entries"].as_array().unwrap().len());
    assert!(table.contains(";'=cmd()"));
}

#[test]
fn an_empty_journal_is_no_error() {
    let sources = Sources::of(&MemoryDisk::default().reader());
    for args in
        [&["status"][..], &["why"], &["timeline", "--since", "1h"], &["state", "--at", "10:00"], &["diff", "1h"]]
    {
        let printed = sources.run(args);
        assert!(printed.status == 0 && printed.out.ends_with("The journal is empty.\n"), "{args:?}: {printed:?}");
    }
}

#[test]
fn a_wrong_source_says_what_to_do() {
    let folder = TempDir::new().unwrap();
    let not_a_journal = printed(herdbook(["status", "--journal"]).arg(folder.path()));
    assert!(not_a_journal.status == 2 && not_a_journal.err.contains("is not a journal"), "{not_a_journal:?}");

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || drop(listener.accept()));
    let silent = printed(&mut herdbook(["status", "--server", &address]));
    assert!(silent.status == 1 && silent.err.contains(&address) && silent.err.contains("--journal"), "{silent:?}");
}

#[test]
fn follow_prints_each_new_record_once() {
    let (all, journal) = (records(&play_case("incident-powered-off-vm").journal), MemoryDisk::default().open());
    let (_server, url) = serve(Site::live(journal.reader(), Arc::new(|| Ok(()))));
    all[..10].iter().for_each(|record| append(&journal, record));
    let mut command = herdbook(["timeline", "--follow", "--all", "--tail", "3", "-o", "json", "--server", &url]);
    let mut follower = command.stdout(Stdio::piped()).spawn().unwrap();
    let (lines, (sender, heard)) = (BufReader::new(follower.stdout.take().unwrap()).lines(), mpsc::channel());
    std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let next =
        || serde_json::from_str::<Value>(&heard.recv_timeout(Duration::from_secs(60)).ok()?).ok()?["record"].as_u64();

    let mut numbers = vec![next(), next(), next()];
    for batch in all[10..30].chunks(4) {
        batch.iter().for_each(|record| append(&journal, record));
        numbers.extend(batch.iter().map(|_| next()));
    }
    follower.kill().and_then(|()| follower.wait()).unwrap();
    assert_eq!(numbers, (8..=30).map(Some).collect::<Vec<_>>());
}

#[test]
fn the_demo_explains_four_incidents_from_any_folder() {
    let folder = TempDir::new().unwrap();
    let demo = printed(herdbook(["demo"]).current_dir(&folder));
    assert_eq!((demo.status, demo.out.matches("$ herdbook why").count()), (0, 4), "{demo:?}");
    for words in [
        "kubectl scales the pool to 3",
        "passed over 3 ready machines",
        "was powered off",
        "by gardenlet, putting back",
        "more than 2 VMs",
    ] {
        assert!(demo.out.contains(words), "{words}: {}", demo.out);
    }
}
