//! What must hold of every answer: it agrees with the simulated world, whatever its pages, and stays within its scope.

use std::collections::BTreeSet;

use herdbook_actors::explain::{Diff, State, Story, Timeline, When, Why};
use herdbook_actors::{Event, Fleet, HerdEvent};
use herdbook_journal::MemoryDisk;
use serde_json::json;

use super::*;

/// The items under `field` of every page.
fn paged<Q: Query>(journal: &Reader, mut query: Value, field: &str, limit: usize) -> Vec<Value> {
    let (library, mut items) = (Library::finished(journal.clone()), Vec::new());
    query["limit"] = json!(limit);
    loop {
        let typed: Q = serde_json::from_value(query.clone()).unwrap();
        let page = json!(library.ask(&typed, Scope::All, TimeZone::UTC).unwrap());
        assert!(page[field].as_array().unwrap().len() <= limit);
        items.extend(page[field].as_array().unwrap().clone());
        query["after"] = page["next"].clone();
        if page["next"].is_null() {
            return items;
        }
    }
}

fn named(name: &str) -> Why {
    Why { name: Some(name.to_owned()), ..Why::default() }
}

#[test]
fn why_agrees_with_the_world_in_every_case() {
    let files = in_repository("tests/cases").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut explained = 0;
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "yaml")) {
        let run = play(&Source::open(&file).unwrap());
        let everything = ask(&run.journal, &Why { limit: Some(10_000), ..Why::default() }).unwrap();
        let vms: Vec<_> = run.outcome.pools.values().flat_map(|pool| &pool.vms).collect();
        // A journal that was lost has forgotten machines, and knows others only as adopted.
        if everything.machines.iter().any(|story| story.created.reason == "Adopted") {
            continue;
        }
        let by_story = |story: &Story| {
            (story.name.clone(), story.created.reason.clone(), story.removed.as_ref().map(|it| it.reason.clone()))
        };
        let told: BTreeSet<_> =
            everything.machines.iter().filter(|it| it.provider_id.is_some()).map(by_story).collect();
        let reasons = vms.iter().map(|vm| (vm.name.clone(), vm.reason.unwrap(), vm.removed_reason));
        let seen = reasons.map(|(name, came, went)| (name, came.to_string(), went.map(|went| went.to_string())));
        assert_eq!(told, seen.collect(), "{}", file.display());
        for story in everything.machines {
            let decisions = story.removed.iter().chain(&story.restarts).chain([&story.created]);
            assert!(decisions.into_iter().all(|decision| !decision.causes.is_empty()), "{story:#?}");
            assert_eq!(ask(&run.journal, &named(&story.name)).unwrap().machines, [story]);
            explained += 1;
        }
    }
    assert!(explained > 150, "{explained}");
}

#[test]
fn a_list_tells_long_lives_and_many_machines_as_each_is_told_alone() {
    let flaps = (1..=200).map(|hour| format!("{{at: {hour}h, notReady: 1}}, {{at: {hour}h1m, heal: 1}}, "));
    let steps: String = flaps.collect();
    let scenario = format!(
        "{{pools: {{a: {{replicas: 2}}}}, until: 203h, steps: [{steps}{{at: 201h, scale: 300}}, {{at: 202h, scale: 0}}]}}"
    );
    let journal = play_text(&scenario).journal;
    let listed = ask(&journal, &Why { limit: Some(1000), ..Why::default() }).unwrap().machines;
    assert_eq!((listed.len(), listed[0].events.len()), (300, 20));
    for story in listed.into_iter().step_by(37) {
        assert_eq!(ask(&journal, &named(&story.name)).unwrap().machines, [story]);
    }
}

#[test]
fn the_size_of_a_page_changes_no_answer() {
    fn alike<Q: Query>(journal: &Reader, query: Value, field: &str) -> Vec<Value> {
        let whole = paged::<Q>(journal, query.clone(), field, 10_000);
        assert!(whole.len() > 2, "{query}");
        assert_eq!(paged::<Q>(journal, query.clone(), field, 2), whole, "{query}");
        whole
    }
    let journal = play_text(
        "{pools: {a: {replicas: 5}, b: {replicas: 3}}, world: {quota: 7}, until: 20m,
          steps: [{at: 3m, scale: 1}, {at: 5m, destroy: all, pool: b}, {at: 9m, scale: 4}]}",
    )
    .journal;
    let oldest = alike::<Why>(&journal, json!({}), "machines");
    let newest = alike::<Why>(&journal, json!({"newest": true}), "machines");
    assert!(oldest.len() == newest.len() && oldest.iter().all(|story| newest.contains(story)));
    assert!(alike::<Why>(&journal, json!({"all": true}), "machines").len() > oldest.len());
    alike::<Why>(&journal, json!({"name": "a", "since": "10:02"}), "machines");
    alike::<Why>(&journal, json!({"removed": true, "newest": true}), "machines");
    assert_eq!(alike::<Timeline>(&journal, json!({"all": true}), "entries").len() as u64, journal.head().seq);
    alike::<Timeline>(&journal, json!({"name": oldest[0]["name"]}), "entries");
    assert_eq!(alike::<Timeline>(&journal, json!({"tail": 5}), "entries").len(), 5);
    assert_eq!(alike::<State>(&journal, json!({"at": "10:02"}), "machines").len(), 7);
    alike::<Diff>(&journal, json!({"from": "10:02"}), "machines");
}

#[test]
fn no_answer_shows_another_namespace() {
    let run = play_text(
        "{pools: {open: {replicas: 2}, hush: {replicas: 2}}, until: 9m,
          steps: [{at: 3m, scale: 1, pool: hush, by: hush-writer}, {at: 4m, scale: 1}, {at: 8m, powerOff: all, pool: hush}]}",
    );
    let journal = MemoryDisk::default().open();
    let mut hidden = 0;
    for mut record in records(&run.journal) {
        for name in record.keys.iter_mut().chain([&mut record.stream]) {
            *name = name.replace("default/hush", "private/hush");
        }
        // No rule names a cause in another namespace, but a journal could.
        match &record.body {
            _ if record.stream.contains("hush") => hidden = record.seq,
            Event::PoolDecided(_) => record.causes.push(hidden),
            _ => {}
        }
        append(&journal, &record);
    }
    let library = Library::finished(journal.reader());
    let [open, hush] = ["open", "hush"].map(|pool| run.outcome.pools[pool].vms[0].name.to_string());
    let answers = |scope: Scope| {
        fn text<Q: Query>(library: &Library, scope: &Scope, query: Value) -> String {
            let answer = library.ask(&serde_json::from_value::<Q>(query).unwrap(), scope.clone(), TimeZone::UTC);
            answer.map_or_else(|error| error.to_string(), |answer| json!(answer).to_string())
        }
        [
            text::<Why>(&library, &scope, json!({})),
            text::<Why>(&library, &scope, json!({"name": open})),
            text::<Why>(&library, &scope, json!({"name": hush[5..]})),
            text::<Why>(&library, &scope, json!({"name": "hsuh"})),
            text::<Timeline>(&library, &scope, json!({"all": true})),
            text::<Timeline>(&library, &scope, json!({"name": open, "all": true})),
            text::<State>(&library, &scope, json!({})),
            text::<State>(&library, &scope, json!({"pool": "none"})),
            text::<Diff>(&library, &scope, json!({"from": "@1"})),
        ]
    };
    let scope = Scope::All.narrowed(Some("default"));
    for (all, scoped) in answers(Scope::All).into_iter().zip(answers(scope.clone())) {
        assert!(all.contains("hush"), "this question would show nothing anyway: {all}");
        assert!(!scoped.contains("hush") && !scoped.contains("private"), "{scoped}");
    }
    let refusal = library.ask(&named(&hush), scope.clone(), TimeZone::UTC);
    assert!(matches!(refusal, Err(QueryError::NotFound(_))));
    assert!(matches!(library.inquiry(scope.clone(), TimeZone::UTC).whole_journal(), Err(QueryError::Forbidden)));
    assert!(!scope.narrowed(Some("private")).allows("private"));
}

#[test]
fn a_machine_long_gone_is_explained_without_reading_the_rest() {
    let (run, journal) = (play_case("incident-healthy-node-removed"), MemoryDisk::default().open());
    let mut filler = super::append_all(&journal, records(&run.journal));
    (filler.stream, filler.keys) = ("pool/other/other".to_owned(), Vec::new());
    (0..10_000).for_each(|_| append(&journal, &filler));
    let (stream, at, wall) = (&filler.stream, filler.at, filler.wall);
    journal.append(Draft { stream, keys: &[], at, wall, causes: &[], body: &"not an event" }).unwrap();

    let gone = named(&run.outcome.pools["workers"].vms[2].name);
    assert_eq!(ask(&journal.reader(), &gone).unwrap().machines, ask(&run.journal, &gone).unwrap().machines);
    assert!(matches!(ask(&journal.reader(), &Why::default()), Err(QueryError::Journal(_))));
}

#[test]
fn a_pruned_beginning_and_a_gap_are_said() {
    let (run, journal) = (play_case("incident-healthy-node-removed"), MemoryDisk::default().open());
    let mut last = super::append_all(&journal, records(&run.journal));
    (last.stream, last.body) = ("herd".into(), Event::Herd(HerdEvent::Gap { cause: "a backup was restored".into() }));
    append(&journal, &last);
    let reader = journal.reader();
    let cut = reader.seq_at(reader.head_at(1).unwrap().wall + 120_000).unwrap();
    let state = Fleet::at(&reader, cut).unwrap().encode();
    let checkpoint = reader.checkpoint(cut, &state, |record| record.stream.starts_with("machine/"), |_| {}).unwrap();
    let mut export = Vec::new();
    reader.export(&mut export, Some(&checkpoint), |_| {}).unwrap();
    let pruned = Reader::from_export(export).unwrap();

    for newest in [false, true] {
        let answer = ask(&pruned, &Why { newest, ..named("workers") }).unwrap();
        assert_eq!(answer.machines.len(), 4);
        assert!(answer.machines.iter().all(|it| it.created.reason == "ScaleUp" && it.created.text.contains("pruned")));
        let removed = answer.machines.iter().find_map(|story| story.removed.as_ref()).unwrap();
        assert_eq!(removed.causes[0].text, "replicas 4 → 3, written by kubectl");
        let [pruning, gap] = &answer.journal.notes[..] else { panic!("{:?}", answer.journal.notes) };
        assert!(pruning.contains("was pruned") && gap.contains("may be missing: a backup was restored"));
    }
    let early = ask(&pruned, &State { at: Some(When::Record(3)), ..State::default() });
    assert!(matches!(early, Err(QueryError::BadInput(message)) if message.contains("pruned")));
    assert!(!ask(&pruned, &Timeline { since: "1d".parse().ok(), ..Timeline::default() }).unwrap().entries.is_empty());
}

#[test]
fn each_life_of_a_name_has_its_story() {
    let run = play_text(
        "{pools: {workers: {replicas: 1}}, until: 9m, steps: [{at: 3m, deletePool: true}, {at: 5m, createPool: true}]}",
    );
    let lives = ask(&run.journal, &named(&run.outcome.pools["workers"].vms[0].name)).unwrap().machines;
    let summary: Vec<_> = lives.iter().map(|life| (life.created.reason.as_str(), life.phase.is_some())).collect();
    assert_eq!(summary, [("ScaleUp", false), ("Adopted", true)]);
    assert_eq!(ask(&run.journal, &Why::default()).unwrap().machines, lives);
}

#[test]
fn the_status_of_a_pool_names_no_deadline_that_is_held() {
    for (steps, hold) in [
        ("{at: 5m, notReady: 1}, {at: 6m, patch: {paused: true}}", "until the pool is resumed"),
        ("{at: 5m, notReady: all}", "for the brake"),
    ] {
        let journal = play_text(&format!("{{pools: {{p: {{replicas: 3}}}}, steps: [{steps}], until: 7m}}")).journal;
        let fleet = Fleet::at(&journal, journal.head().seq).unwrap();
        let view = format!("{:?}", fleet.pools["default/p"].pool.view(0, fleet.last.at, &|_| String::new()));
        assert!(view.contains(&format!("its remedy waits {hold}")) && !view.contains("runs out"), "{view}");
    }
}
