//! The readers on the journal of a pool that another controller runs.

use herdbook_actors::machine::Symptom;
use herdbook_actors::pool::{PoolDecision, PoolObservation};
use herdbook_actors::recorded::{Api, FINDINGS_KEY, Finding, INSTALLATION, Problem, Sighting};
use herdbook_actors::{Decided, Event, RULES_VERSION, Record, Span, StreamId, Time};
use herdbook_journal::MemoryDisk;
use serde_json::json;

use crate::folder::Folder;
use crate::reading::append;

/// Holds as `recorded` a pool whose one machine has had a finding, which is over.
fn recorded() -> Folder {
    let folder = Folder::played("pools: {workers: {replicas: 1}}\nuntil: 5m");
    let (records, journal) = (folder.records(), MemoryDisk::new(INSTALLATION).open());
    records.iter().for_each(|record| append(&journal, record));
    let last = records.last().unwrap();
    let stream = &records.iter().find(|record| record.stream.starts_with("machine/")).unwrap().stream;
    let machine = StreamId::split(stream).unwrap().1.into();
    let problem = Problem::Unrepaired { machine, symptom: Symptom::VmStopped, allowance: None, own: Span::ZERO };
    let decided = |decision| Event::PoolDecided(Decided { rules: RULES_VERSION, after: 0, decision });
    let run_by = Sighting::RunBy { controller: Api::ClusterApi, grace: Span::ZERO };
    let (over, finding) = (problem.key(), Box::new(Finding { since: Time(last.at), problem }));
    for (body, keys) in [
        (Event::PoolSaw(PoolObservation::Recorded(run_by)), vec![]),
        (decided(PoolDecision::Finding(finding)), vec![stream.clone(), FINDINGS_KEY.to_owned()]),
        (decided(PoolDecision::FindingOver(over)), vec![FINDINGS_KEY.to_owned()]),
    ] {
        append(&journal, &Record { stream: "pool/default/workers".to_owned(), keys, body, ..last.clone() });
    }
    journal.reader().copy_to(&folder.path("recorded"), |_| ()).unwrap();
    folder
}

#[test]
fn nothing_is_foreseen_of_another_controller() {
    let folder = recorded();
    for command in ["plan --replicas 5", "replay --set health.unhealthyTimeout=2m"] {
        assert!(folder.error(2, &format!("{command} --journal recorded")).contains("another controller"), "{command}");
    }
    folder.write(
        "pool.yaml",
        "apiVersion: herdbook.io/v1alpha1\nkind: HerdPool\nmetadata: {name: workers}\nspec: {replicas: 2}",
    );
    assert!(folder.text("plan -f pool.yaml --journal recorded").starts_with("default/workers (new): 2 to create"));
}

#[test]
fn a_live_machine_keeps_its_findings_past_a_checkpoint_and_none_opens_again() {
    let folder = recorded();
    folder.text("journal export recent --journal recorded --since 10:06");
    let events =
        |journal: &str| folder.json(&format!("why --journal {journal} -o json"))["machines"][0]["events"].take();
    assert!(events("recorded").to_string().contains("finding Unrepaired"), "{}", events("recorded"));
    assert_eq!(events("recent"), events("recorded"));
    assert_eq!(folder.json("findings --open --journal recent -o json")["findings"], json!([]));
}

#[test]
fn only_a_recorded_journal_is_said_to_have_no_findings() {
    let folder = recorded();
    assert!(folder.text("findings --open --journal recorded").starts_with("No findings."));
    assert!(folder.error(2, "findings --journal j").contains("`herdbook record`"));
}
