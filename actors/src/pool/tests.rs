//! What a pool decides and reports that no scenario can see.

use serde_json::{Value, json};

use super::bench::Bench;
use super::*;
use crate::machine::{Call, End, Holdup, Sick, Standing, Symptom};
use crate::{Blueprint, Candidate, CreateReason, Edit, Layout, Name, PoolSpec, Span, WaitReason, digest};

impl Bench {
    fn new(replicas: u32, spec: Value) -> Bench {
        let mut bench = Bench::blank();
        bench.respec(spec);
        bench.hear(PoolObservation::Replicas { from: None, to: Some(replicas), edit: Edit::default() });
        bench.hear(PoolObservation::Sight(None));
        bench
    }

    fn stand(&mut self, machine: &Name, standing: Standing) {
        self.hear(PoolObservation::Standing { machine: machine.clone(), standing: Box::new(standing) });
    }

    fn decide(&mut self) -> Vec<PoolDecision> {
        std::iter::from_fn(|| self.decide_once()).collect()
    }

    fn creates(&mut self) -> Vec<Create> {
        self.decide()
            .into_iter()
            .filter_map(|decision| if let PoolDecision::Create(create) = decision { Some(*create) } else { None })
            .collect()
    }

    fn names(&mut self) -> Vec<Name> {
        self.creates().into_iter().map(|create| create.grant.identity.name).collect()
    }
}

fn ready() -> Standing {
    Standing { accepted: true, joined: true, ready_since: Some(Time(0)), ..Standing::default() }
}

fn stopped() -> Standing {
    let sick = Some(Sick { since: Stamp::default(), symptom: Symptom::VmStopped, record: 1 });
    Standing { sick, ready_since: None, ..ready() }
}

fn candidate(node: &str, zone: &str) -> Candidate {
    Candidate {
        node: node.into(),
        provider_id: format!("test://{node}").into(),
        zone: Some(zone.into()),
        held_by: None,
    }
}

#[test]
fn no_vm_is_made_while_a_node_is_left_to_adopt() {
    let mut bench = Bench::new(3, json!({"zones": ["a"]}));
    bench
        .hear(PoolObservation::Candidates { first: vec![candidate("x", "a"), candidate("y", "unlisted")], more: true });
    let adopted = bench.creates();
    let identities = adopted.iter().map(|create| &create.grant.identity);
    let identities: Vec<_> =
        identities.map(|identity| (&*identity.name, identity.serial, identity.zone.as_deref())).collect();
    assert_eq!(identities, [("x", 0, Some("a")), ("y", 1, None)]);
    assert!(
        adopted.iter().all(|create| create.grant.reason == CreateReason::Adopted && create.grant.existing.is_some())
    );
    assert_eq!(bench.pool.updated(), 2, "adopted machines count as new");

    bench.hear(PoolObservation::Candidates { first: Vec::new(), more: false });
    let made = bench.creates();
    assert_eq!((made.len(), &made[0].grant.existing), (1, &None));
    assert_eq!(made[0].counts, Counts { replicas: 3, live: 2, staying: 2, ready: 0 });
}

#[test]
fn the_join_clock_runs_from_the_outcome_of_a_create() {
    let mut bench = Bench::new(1, json!({"health": {"joinTimeout": "1m"}}));
    let name = bench.names().remove(0);
    let mut due_after = |at, observation| {
        bench.now = Time(at);
        bench.hear(observation);
        bench.pool.deadline(bench.now).map(|due| due.0)
    };
    let stands = |standing| PoolObservation::Standing { machine: name.clone(), standing: Box::new(standing) };
    let in_doubt = Holdup::Failing { call: Call::Create, message: "no answer".to_owned() };
    assert_eq!(due_after(5_000, PoolObservation::Sight(None)), None);
    assert_eq!(
        due_after(9_001, stands(Standing { holdup: Some(in_doubt.into()), ..Standing::default() })),
        Some(70_000)
    );
    assert_eq!(due_after(20_000, PoolObservation::Sight(None)), Some(80_000));
    assert_eq!(due_after(30_000, stands(Standing { accepted: true, ..Standing::default() })), Some(80_000));
    assert_eq!(due_after(40_000, PoolObservation::Sight(None)), Some(80_000));
}

#[test]
fn a_refused_adoption_backs_off_and_says_so() {
    let mut bench = Bench::new(1, json!({"zones": ["a"]}));
    let offer = PoolObservation::Candidates { first: vec![candidate("x", "unlisted")], more: false };
    bench.hear(offer.clone());
    let name = bench.names().remove(0);
    bench.stand(&name, Standing { end: Some(End::Refused { message: "no".to_owned() }), ..Standing::default() });
    bench.hear(offer);
    assert_eq!(bench.names(), [""; 0]);
    assert!(matches!(bench.pool.waits[&WaitReason::Backoff].1, Wait::Refused { zone: None, .. }));
    bench.now = bench.pool.deadline(bench.now).unwrap();
    assert_eq!((bench.now, bench.names(), bench.pool.deadline(Time(5000))), (Time(5000), vec![name], None));
}

#[test]
fn a_pool_is_settled_only_with_every_machine_ready_and_unmarked() {
    let mut bench = Bench::new(3, json!({}));
    let names = bench.names();
    bench.stand(&names[0], ready());
    bench.stand(&names[1], stopped());
    assert_eq!((bench.pool.is_settled(), bench.pool.unhealthy()), (false, 1));
    names.iter().for_each(|name| bench.stand(name, ready()));
    assert_eq!((bench.pool.is_settled(), bench.pool.unhealthy()), (true, 0));
    bench.stand(&names[0], Standing { marked: Some(1), ..ready() });
    assert!(!bench.pool.is_settled());
    bench.stand(&names[0], ready());
    bench.hear(PoolObservation::Deletion { deleting: true, cluster_gone: false });
    assert!(!bench.pool.is_settled());
}

#[test]
fn a_wait_has_a_deadline_only_if_there_is_a_remedy() {
    for (remedy, deadline) in [("Replace", Some(Time(300_000))), ("None", None)] {
        let mut bench = Bench::new(1, json!({"health": {"remedy": remedy}}));
        let name = bench.names().remove(0);
        bench.stand(&name, stopped());
        bench.decide();
        assert!(matches!(bench.pool.waits[&WaitReason::Timeout].1, Wait::Unhealthy { due, .. } if due == deadline));
    }
}

#[test]
fn a_remedy_under_the_brake_says_so() {
    let mut bench = Bench::new(1, json!({"health": {"remedy": "RestartFirst", "maxUnhealthy": 0}}));
    let name = bench.names().remove(0);
    bench.stand(&name, stopped());
    bench.decide();
    bench.now = bench.now + Span::minutes(5);
    assert!(matches!(&bench.decide()[0], PoolDecision::Restart { expiry, .. } if expiry.under_brake));
}

#[test]
fn the_hash_of_a_template_never_changes() {
    let shape = digest(json!({"b": [1, {"d": 2, "c": 3}], "a": "x"}));
    assert_eq!(shape, blake3::hash(br#"{"a":"x","b":[1,{"c":3,"d":2}]}"#).to_hex()[..12]);
    let blueprint = Blueprint { common: Layout { shape: "s".to_owned(), ..Layout::default() }, ..Blueprint::default() };
    let pinned = blake3::hash(br#"{"provider":"s","revision":"","userDataSecret":null}"#).to_hex();
    assert_eq!(*blueprint.template(&PoolSpec::default(), None), pinned[..12]);
}

/// Gives a pool's machines these standings, from the oldest, then lowers the count by one. Returns the victim's place.
fn scale_down(spec: Value, standings: &[Standing]) -> (usize, Choice) {
    let replicas = u32::try_from(standings.len()).unwrap();
    let mut bench = Bench::new(replicas, spec);
    let names = bench.names();
    names.iter().zip(standings).for_each(|(name, standing)| bench.stand(name, standing.clone()));
    bench.hear(PoolObservation::Replicas { from: Some(replicas), to: Some(replicas - 1), edit: Edit::default() });
    bench.now = Time(1000);
    let PoolDecision::Remove(remove) = bench.decide().remove(0) else { panic!("nothing is removed") };
    let Grounds::Chosen(choice) = remove.grounds else { panic!("{remove:?}") };
    (names.iter().position(|name| *name == remove.machine).unwrap(), choice)
}

#[test]
fn a_victim_names_the_test_that_decided() {
    use VictimTest::*;
    let (marked, joining) =
        (Standing { marked: Some(1), ..ready() }, Standing { accepted: true, ..Standing::default() });
    let mut later = stopped();
    later.sick.as_mut().unwrap().since.at = Time(1);
    for (spec, standings, victim, test) in [
        (json!({}), vec![stopped(), marked], 1, Some(Marked)),
        (json!({}), vec![joining.clone(), stopped()], 1, Some(Unhealthy)),
        (json!({}), vec![later, stopped()], 1, Some(UnhealthyLonger)),
        (json!({}), vec![stopped(), stopped()], 0, Some(Oldest)),
        (json!({}), vec![ready(), joining.clone()], 1, Some(NotJoined)),
        (json!({}), vec![joining.clone(), joining], 1, Some(NotJoinedNewer)),
        (json!({"zones": ["a", "b"]}), vec![Standing { kept: true, ..ready() }, ready(), ready()], 2, Some(FullerZone)),
        (json!({"victimOrder": "Newest"}), vec![ready(), ready()], 1, Some(Newest)),
        (json!({}), vec![ready()], 0, None),
    ] {
        let (chosen, choice) = scale_down(spec, &standings);
        assert_eq!((chosen, choice.test), (victim, test));
    }
    let (_, choice) = scale_down(json!({}), &vec![ready(); 9]);
    assert_eq!((choice.passed_over.len(), choice.others), (5, 3));
}

impl Bench {
    fn respec(&mut self, spec: Value) {
        let (spec, blueprint, edit) = (serde_json::from_value(spec).unwrap(), Blueprint::default(), Edit::default());
        self.hear(PoolObservation::Spec(Box::new(SpecSeen { spec, blueprint, edit })));
    }

    fn waits_of(&self, machine: &Name) -> Vec<WaitReason> {
        self.pool.waits_of(&self.pool.members[machine]).iter().map(Wait::reason).collect()
    }
}

#[test]
fn an_old_machine_goes_before_an_older_new_one() {
    let mut bench = Bench::new(2, json!({"zones": ["a", "b"]}));
    let names = bench.names();
    names.iter().for_each(|name| bench.stand(name, ready()));
    bench.respec(json!({"zones": ["a"], "rollout": {"maxSurge": 0}}));
    bench.hear(PoolObservation::Replicas { from: Some(2), to: Some(1), edit: Edit::default() });
    bench.now = Time(1000);
    let PoolDecision::Remove(remove) = bench.decide().remove(0) else { panic!("nothing is removed") };
    assert!(
        remove.machine == names[1]
            && matches!(remove.grounds, Grounds::Chosen(Choice { test: Some(VictimTest::Old), .. }))
    );
}

#[test]
fn each_machine_has_its_own_waits_and_every_wait_ends() {
    use WaitReason::*;
    let mut bench = Bench::new(4, json!({}));
    let names = bench.names();
    bench.respec(json!({"paused": true}));
    let standings = [ready(), stopped(), Standing { marked: Some(1), ..ready() }, Standing { kept: true, ..ready() }];
    names.iter().zip(standings).for_each(|(name, standing)| bench.stand(name, standing));
    bench.decide();
    let waits = |bench: &Bench| names.iter().map(|name| bench.waits_of(name)).collect::<Vec<_>>();
    assert_eq!(waits(&bench), [vec![], vec![Timeout, Paused], vec![Budget, Paused], vec![]]);
    assert!(bench.pool.waits.keys().eq(&[Paused, Budget, Timeout]));
    bench.respec(json!({"paused": true, "rollout": {"revision": "2"}}));
    assert_eq!((&waits(&bench)[0], &waits(&bench)[3]), (&vec![Budget, Paused], &vec![Kept, Paused]));

    bench.respec(json!({}));
    names.iter().for_each(|name| bench.stand(name, ready()));
    bench.decide();
    assert!(bench.pool.waits.is_empty());
}

#[test]
fn static_address_of_another_node_is_skipped() {
    let mut bench = Bench::new(0, json!({}));
    let [first, second, third] = [1, 2, 3].map(|host| std::net::Ipv4Addr::new(192, 0, 2, host));
    let networks = vec![crate::Network { name: "lan".to_owned(), ranges: vec![(first, third)] }];
    let blueprint = Blueprint { common: Layout { networks, ..Layout::default() }, ..Blueprint::default() };
    let spec = SpecSeen { spec: PoolSpec::default(), blueprint, edit: Edit::default() };
    bench.hear(PoolObservation::Spec(Box::new(spec)));
    bench.hear(PoolObservation::AddressesInUse(vec![first, third]));
    bench.hear(PoolObservation::Replicas { from: Some(0), to: Some(2), edit: Edit::default() });
    let addresses: Vec<_> = bench.creates().iter().map(|create| create.grant.identity.addresses["lan"]).collect();
    assert_eq!(addresses, [second]);
    assert!(bench.pool.waits.contains_key(&WaitReason::Addresses));
}

#[test]
fn vm_that_cannot_rejoin_from_a_blank_disk_is_replaced_and_not_restarted() {
    use crate::machine::RootState::{Discarded, Intact};
    let not_ready = Symptom::NodeNotReady(crate::Status::Unknown);
    for (has_token, root, symptom, expected) in [
        (true, Some(Intact), Symptom::VmStopped, "remove"),
        (true, Some(Discarded), not_ready.clone(), "remove"),
        (true, Some(Intact), not_ready, "restart"),
        (true, None, Symptom::VmStopped, "restart"),
        (false, Some(Discarded), Symptom::VmStopped, "restart"),
    ] {
        let health = json!({"remedy": "RestartFirst", "unhealthyTimeout": "0s"});
        let mut bench = Bench::new(1, json!({"health": health, "bootstrap": {"kubeadmToken": has_token}}));
        let name = bench.names().remove(0);
        let sick = Some(Sick { since: Stamp::default(), symptom, record: 1 });
        bench.stand(&name, Standing { sick, ephemeral_root: root, ..stopped() });
        let action = bench.decide().iter().find_map(|decision| Some(crate::replay::act(decision)?.0));
        assert_eq!(action, Some(expected), "{has_token} {root:?}");
    }
}

#[test]
fn four_of_seven_brake_a_cluster() {
    let trips = |unhealthy, staying| Tally { unhealthy, staying }.trips_the_brake();
    assert_eq!([trips(4, 7), trips(4, 8), trips(3, 3), trips(2, 2)], [true, false, true, false]);
}
