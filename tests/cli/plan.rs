//! `herdbook plan`.

use herdbook_actors::explain::{Plan, Why};
use herdbook_actors::machine::MachineObservation;
use herdbook_actors::pool::{PoolObservation, SpecSeen};
use herdbook_actors::{Annotation, Blueprint, Candidate, CreateReason, Edit, Event, Record};
use herdbook_journal::{MemoryDisk, Reader};
use serde_json::{Value, json};

use crate::folder::Folder;
use crate::reading::{append, append_all, ask};

const ONE_SICK: &str = "\
pools:
  workers: {replicas: 3, health: {remedy: None}}
steps:
  - {at: 5m, notReady: 2}
until: 10m
";

fn manifest(name: &str, spec: &str) -> String {
    format!("apiVersion: herdbook.io/v1alpha1\nkind: HerdPool\nmetadata: {{name: {name}}}\nspec: {spec}\n")
}

/// Each step as `WAVE ACTION REASON`.
fn steps(plan: &Value) -> Vec<String> {
    let line = |step: &Value| format!("{} {} {}", step["wave"], step["action"], step["reason"]).replace('"', "");
    plan["steps"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_plan_names_the_machines_that_then_really_go() {
    let folder = Folder::played(ONE_SICK);
    folder.write("pool.yaml", manifest("workers", "{replicas: 2, health: {remedy: None}, rollout: {revision: b}}"));
    let plan = &folder.json("plan -f pool.yaml --journal j -o json")["pools"][0];
    assert_eq!(
        steps(plan),
        ["1 remove Rollout", "2 create Rollout", "3 remove Rollout", "4 create Rollout", "5 remove Rollout"]
    );

    let applied = "  - {at: 10m, patch: {replicas: 2, rollout: {revision: b}}}\nuntil: 30m";
    folder.write("s.yaml", ONE_SICK.replace("until: 10m", applied));
    let mut vms = folder.json("simulate s.yaml -o json")["pools"]["workers"]["vms"].as_array().unwrap().clone();
    vms.retain(|vm| !vm["cordoned"].is_null());
    vms.sort_by_key(|vm| vm["cordoned"].as_f64().unwrap() as u64);
    let planned = plan["steps"].as_array().unwrap().iter().filter(|step| step["action"] == "remove");
    assert!(planned.map(|step| &step["machine"]).eq(vms.iter().map(|vm| &vm["name"])));
}

#[test]
fn a_count_alone_keeps_the_rest_of_the_spec() {
    let folder = Folder::played(ONE_SICK);
    let plan =
        |replicas: u32| folder.json(&format!("plan --replicas {replicas} --journal j -o json"))["pools"][0].clone();
    assert_eq!(steps(&plan(1)), ["1 remove ScaleDown", "1 remove ScaleDown"]);
    assert!(plan(1)["steps"][0]["text"].as_str().unwrap().contains("it was unhealthy"));
    assert_eq!(steps(&plan(4)), ["1 create ScaleUp"]);
    assert_eq!((steps(&plan(3)).len(), &plan(3)["waiting"][0]["reason"]), (0, &"Timeout".into()));
    assert_eq!(steps(&plan(1_000_000)).len(), 10_000);
    assert!(folder.error(2, "plan --replicas 1000001 --journal j").contains("at most 1000000"));
}

#[test]
fn every_pool_of_a_file_is_planned() {
    let folder = Folder::played(ONE_SICK);
    let documents = [
        manifest("fresh", "{replicas: 1}"),
        "kind: Secret\n".to_owned(),
        manifest("workers", "{replicas: 0, paused: true}"),
    ];
    folder.write("all.yaml", format!("\u{feff}{}", documents.join("---\n").replace('\n', "\r\n")));
    let text = folder.text("plan -f all.yaml --journal j");
    assert!(text.starts_with("default/fresh (new): 1 to create\n"), "{text}");
    assert!(text.contains("default/workers (once resumed): 3 to remove\n"), "{text}");
    assert!(folder.error(2, "plan -f s.yaml --journal j").contains("s.yaml: holds no HerdPool"));
}

fn candidate(node: &str, held_by: Option<&str>) -> Candidate {
    Candidate {
        node: node.into(),
        provider_id: format!("x://{node}").into(),
        zone: None,
        held_by: held_by.map(Into::into),
    }
}

#[test]
fn matching_nodes_are_adopted_before_any_create() {
    let folder = Folder::played(ONE_SICK);
    let spec = json!({"replicas": 3, "adopt": {"nodeSelector": {"old": "yes"}}});
    let plan = |candidates: &[Candidate]| {
        let query = json!({"pool": "fresh", "spec": spec, "candidates": candidates});
        json!(ask::<Plan>(&Reader::open(&folder.path("j")).unwrap(), &serde_json::from_value(query).unwrap()).unwrap())
    };
    let free = plan(&[candidate("b", None), candidate("a", None)]);
    assert_eq!(steps(&free), ["1 create Adopted", "1 create Adopted", "1 create ScaleUp"]);
    assert_eq!([&free["steps"][0]["machine"], &free["steps"][1]["machine"]], ["a", "b"]);
    let held = plan(&[candidate("a", None), candidate("b", Some("Cluster API"))]);
    assert_eq!((steps(&held).len(), &held["waiting"][0]["reason"]), (0, &json!("Foreign")));

    folder.write("pool.yaml", manifest("fresh", &spec.to_string()));
    assert!(folder.text("plan -f pool.yaml --journal j").contains("The Nodes that match spec.adopt are not known"));
}

/// Plans on a journal in which the pool has seen one thing more.
fn plan_after(observation: PoolObservation, plan: &Plan) -> Result<Value, String> {
    let (folder, journal) = (Folder::played(ONE_SICK), MemoryDisk::default().open());
    let last = append_all(&journal, folder.records());
    append(&journal, &Record { stream: "pool/default/workers".to_owned(), body: Event::PoolSaw(observation), ..last });
    ask(&journal.reader(), plan).map(|answer| json!(answer)).map_err(|error| error.to_string())
}

#[test]
fn a_paused_pool_is_planned_as_if_resumed() {
    let pause = Annotation { key: "herdbook.io/paused".into(), value: "true".into(), edit: Edit::default() };
    let query = Plan { replicas: Some(2), ..Plan::default() };
    let plan = plan_after(PoolObservation::PauseAnnotation(Some(Box::new(pause))), &query).unwrap();
    assert_eq!((steps(&plan), &plan["paused"]), (vec!["1 remove ScaleDown".to_owned()], &json!(true)));
}

#[test]
fn no_move_to_another_provider_is_planned() {
    let on = |provider: &str| Blueprint { provider: provider.into(), ..Blueprint::default() };
    let plan = |provider| {
        let seen = SpecSeen { spec: Default::default(), blueprint: on("kubevirt"), edit: Edit::default() };
        plan_after(PoolObservation::Spec(Box::new(seen)), &Plan { blueprint: Some(on(provider)), ..Plan::default() })
    };
    assert!(plan("kubevirt").is_ok());
    assert!(plan("vsphere").unwrap_err().contains("cannot move from kubevirt to vsphere"));
}

#[test]
fn no_create_is_planned_in_place_of_a_node_that_is_not_on_record() {
    let candidates = PoolObservation::Candidates { first: vec![candidate("a", None)], more: true };
    let plan = plan_after(candidates, &Plan { replicas: Some(6), ..Plan::default() }).unwrap();
    assert_eq!(steps(&plan), ["1 create Adopted"]);
    assert!(plan["notes"][0].as_str().unwrap().starts_with("More Nodes match"), "{plan}");
}

#[test]
fn an_adopted_vm_is_not_told_of_as_created() {
    let journal = MemoryDisk::default().open();
    for mut record in Folder::played(ONE_SICK).records() {
        if let Event::MachineSaw(MachineObservation::Granted(grant)) = &mut record.body {
            grant.reason = CreateReason::Adopted;
        }
        append(&journal, &record);
    }
    let why = json!(ask(&journal.reader(), &Why::default()).unwrap()).to_string();
    assert!(why.contains("taken over") && !why.contains("create accepted"), "{why}");
}
