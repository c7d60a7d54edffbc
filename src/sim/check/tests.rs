//! Plants bugs between the actors and the world, and sees that the storm catches each.

use std::sync::Arc;

use async_trait::async_trait;
use herdbook_actors::pool::PoolDecision;
use herdbook_actors::{
    Accepted, Amount, CallError, Cluster, Decided, DrainContext, Event, FenceResult, Name, NewVm, News, Node, NodeRef,
    Obstacle, OwnedVm, Papers, PoolKey, PoolSpec, Provider, Restart, Setup, Span, Status, StopCause, View, VmRef,
};
use herdbook_journal::{Draft, MemoryDisk};

use super::{Invariant, Violation};
use crate::sim::driver::Wiring;
use crate::sim::world::INSTALLATION;
use crate::sim::{Scenario, run_wired, storm};
use crate::yaml::Source;

const SEEDS: u64 = 1000;

fn violation(scenario: &Scenario, wiring: Wiring, invariant: Invariant) -> Option<Violation> {
    let run = run_wired(scenario, scenario.seed, wiring).unwrap();
    run.violations.into_iter().find(|violation| violation.invariant == invariant)
}

/// The first storm in which the bug breaks the invariant, with these words.
#[track_caller]
fn caught(wiring: Wiring, invariant: Invariant, words: &str) -> Scenario {
    let catches =
        |scenario: &Scenario| violation(scenario, wiring, invariant).is_some_and(|it| it.text.contains(words));
    let scenario = (0..SEEDS).map(storm::scenario).find(catches).expect("no storm caught the bug");
    assert_eq!(violation(&scenario, Wiring::default(), invariant), None, "it breaks without the bug too");
    scenario
}

fn hearing(news: fn(&mut Vec<News>)) -> Wiring {
    Wiring { news, ..Wiring::default() }
}

fn starting(setup: fn(&mut Setup)) -> Wiring {
    Wiring { setup, ..Wiring::default() }
}

fn specs(news: &mut [News], change: fn(&mut PoolSpec)) {
    for news in news {
        if let News::Pool { seen, .. } = news {
            change(&mut seen.spec);
        }
    }
}

fn nodes(news: &mut [News], change: fn(&mut Node)) {
    for news in news {
        match news {
            News::Node { node, .. } => change(node),
            News::Nodes { nodes, .. } => nodes.iter_mut().for_each(change),
            _ => {}
        }
    }
}

#[test]
fn a_surge_that_is_not_allowed() {
    caught(hearing(|news| specs(news, |spec| spec.replacement.max_surge += 1)), Invariant::Ceiling, "ceiling");
}

#[test]
fn sick_nodes_taken_for_ready() {
    caught(hearing(|news| nodes(news, |node| node.ready = Status::True)), Invariant::SickFirst, "stayed");
}

#[test]
fn a_timeout_cut_short() {
    let wiring = hearing(|news| specs(news, |spec| spec.health.unhealthy_timeout = Span::seconds(20)));
    caught(wiring, Invariant::TrueReason, "within the timeout");
}

#[test]
fn no_brake() {
    let wiring = hearing(|news| specs(news, |spec| spec.health.max_unhealthy = Amount::Percent(100)));
    caught(wiring, Invariant::TrueReason, "brakeTimeout");
}

#[test]
fn a_rollout_past_its_budget() {
    let wiring = hearing(|news| specs(news, |spec| spec.rollout.max_unavailable = Amount::Count(2)));
    caught(wiring, Invariant::TrueReason, "ready of at least");
}

#[test]
fn a_keep_ignored() {
    let wiring = hearing(|news| news.retain(|news| !matches!(news, News::Card(card) if card.flags.keep.is_some())));
    caught(wiring, Invariant::Kept, "is kept");
}

#[test]
fn a_pause_ignored() {
    caught(hearing(|news| specs(news, |spec| spec.paused = false)), Invariant::Held, "paused");
}

#[test]
fn an_outage_ignored() {
    let wiring = hearing(|news| news.retain(|news| !matches!(news, News::VmsLost { .. })));
    caught(wiring, Invariant::Held, "the provider was down");
}

#[test]
fn another_installations_nodes_taken_over() {
    let wiring = hearing(|news| {
        nodes(news, |node| node.papers.iter_mut().for_each(|it| it.tags.installation = INSTALLATION.into()));
    });
    caught(wiring, Invariant::Ownership, "another installation");
}

#[test]
fn decisions_that_never_reach_the_disk() {
    caught(starting(|setup| setup.journal = MemoryDisk::default().open()), Invariant::DurableFirst, "no durable");
}

#[test]
fn a_pool_one_short() {
    let wiring = hearing(|news| specs(news, |spec| spec.replicas = spec.replicas.map(|count| count.saturating_sub(1))));
    caught(wiring, Invariant::Converges, "VMs of");
}

#[test]
fn a_pool_that_churns_for_ever() {
    let wiring = hearing(|news| specs(news, |spec| spec.health.join_timeout = Span::millis(500)));
    caught(wiring, Invariant::StaysStill, "still changes");
}

#[test]
fn a_decision_that_the_rules_did_not_make() {
    let forge = |setup: &mut Setup| {
        let body = Event::PoolDecided(Decided { rules: 1, after: 0, decision: PoolDecision::BrakeOff });
        let (at, wall) = (setup.journal.head().at, (setup.wall_clock)());
        let draft = Draft { stream: "pool/default/other", keys: &[], at, wall, causes: &[], body: &body };
        setup.journal.append(draft).unwrap();
    };
    caught(starting(forge), Invariant::Replays, "BrakeOff");
}

#[test]
fn a_create_repeated_as_a_first_try() {
    // Only a watch that is slower than the repeat leaves a create in doubt for so long.
    let text = "{pools: {a: {replicas: 1}}, world: {noticeTime: 10s}, until: 1m, invariants: true, \
                steps: [{at: 0s, fault: createRepliesLost, for: 1s}]}";
    let scenario = Scenario::read(&Source::new("", text)).unwrap();
    assert!(
        violation(&scenario, starting(|setup| Faulty::plant(setup, Bug::NeverRepeats)), Invariant::OneVm).is_some()
    );
    assert_eq!(violation(&scenario, Wiring::default(), Invariant::OneVm), None);
}

#[test]
fn a_drain_that_skips_the_pods() {
    caught(starting(|setup| Faulty::plant(setup, Bug::SkipsPods)), Invariant::Drained, "had a pod");
}

fn report_as_powered_off(owned: &mut OwnedVm) {
    owned.vm.stop_cause = owned.vm.stop_cause.map(|_| StopCause::PoweredOff);
}

#[test]
fn checker_reports_fence_of_suspended_guest() {
    let news = |events: &mut Vec<News>| {
        for event in events {
            if let News::Vm(owned) = event {
                report_as_powered_off(owned);
            }
        }
    };
    let wiring = Wiring { news, setup: |setup| Faulty::plant(setup, Bug::ReportsStopsAsPowerOffs) };
    caught(wiring, Invariant::SafeFence, "suspended");
}

#[test]
fn checker_reports_fence_of_running_guest() {
    let wiring = hearing(|events| {
        for event in events {
            if let News::Vm(owned) = event
                && owned.vm.power == herdbook_actors::Power::Unknown
            {
                let (pool, machine) = (owned.tags.pool.clone(), owned.tags.machine.name.clone());
                *event = News::VmDestroyed { pool, machine, id: owned.vm.id.clone() };
            }
        }
    });
    caught(wiring, Invariant::SafeFence, "running");
}

#[test]
fn checker_reports_overridden_budget() {
    let text = include_str!("../../../tests/cases/not-ready-in-blocked-drain.yaml");
    assert_violation(text, starting(|setup| Faulty::plant(setup, Bug::HidesBudgets)), Invariant::BudgetHonoured);
}

#[test]
fn checker_reports_eviction_of_protected_pod() {
    caught(
        starting(|setup| Faulty::plant(setup, Bug::EvictsProtectedPods)),
        Invariant::BudgetHonoured,
        "was protected",
    );
}

#[test]
fn checker_reports_cordon_left_after_cancellation() {
    caught(starting(|setup| Faulty::plant(setup, Bug::NeverUncordons)), Invariant::Tidy, "is cordoned");
}

#[test]
fn checker_reports_rollout_onto_uninitialized_nodes() {
    let text = include_str!("../../../tests/cases/j1-rollout-waits-for-usable-nodes.yaml");
    assert_violation(text, hearing(|news| nodes(news, |node| node.taint_keys.clear())), Invariant::TrueReason);
}

#[test]
fn checker_reports_emptied_zone() {
    // With no surge the rules keep no zone.
    let wiring = hearing(|news| specs(news, |spec| spec.rollout.max_surge = Amount::Count(0)));
    assert_violation(include_str!("../../../tests/cases/rollout-empties-zone.yaml"), wiring, Invariant::ZoneKept);
}

#[test]
fn checker_reports_timeout_that_ran_during_long_outage() {
    let text = include_str!("../../../tests/cases/h1-long-outage-restarts-timeouts.yaml");
    let wiring = hearing(|news| specs(news, |spec| spec.health.unhealthy_timeout = Span::seconds(1)));
    assert_violation(text, wiring, Invariant::TrueReason);
}

#[track_caller]
fn assert_violation(text: &str, wiring: Wiring, invariant: Invariant) {
    let scenario = Scenario { invariants: true, ..Scenario::read(&Source::new("", text)).unwrap() };
    assert!(violation(&scenario, wiring, invariant).is_some(), "{invariant:?} was not reported");
    assert_eq!(violation(&scenario, Wiring::default(), invariant), None);
}

#[test]
fn dead_nodes_left() {
    caught(starting(|setup| Faulty::plant(setup, Bug::KeepsNodes)), Invariant::Tidy, "is left");
}

#[test]
fn a_panic() {
    caught(starting(|setup| Faulty::plant(setup, Bug::Panics)), Invariant::KeepsRunning, "panicked");
}

#[test]
fn a_failure_shrinks_to_a_file_that_fails_in_the_same_way() {
    let wiring = hearing(|news| specs(news, |spec| spec.paused = false));
    let fails = |scenario: &Scenario| violation(scenario, wiring, Invariant::Held).is_some();
    let large = caught(wiring, Invariant::Held, "paused");
    let text = storm::shrink(large.clone(), fails).to_yaml();
    let small = Scenario::read(&Source::new("shrunk.yaml", &*text)).unwrap();
    assert!(fails(&small), "{text}");
    assert!(large.steps.len() > 3 && small.steps.len() <= 2 && small.pools.len() == 1, "{text}");
}

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    NeverRepeats,
    SkipsPods,
    KeepsNodes,
    Panics,
    EvictsProtectedPods,
    HidesBudgets,
    NeverUncordons,
    ReportsStopsAsPowerOffs,
}

/// Passes on each call but the one with the bug.
struct Faulty {
    bug: Bug,
    provider: Arc<dyn Provider>,
    cluster: Arc<dyn Cluster>,
}

impl Faulty {
    fn plant(setup: &mut Setup, bug: Bug) {
        let faulty = Arc::new(Faulty { bug, provider: setup.provider.clone(), cluster: setup.cluster.clone() });
        (setup.provider, setup.cluster) = (faulty.clone(), faulty);
    }
}

#[async_trait]
impl Provider for Faulty {
    fn watch(&self, pool: &PoolKey, sites: Vec<Name>) {
        self.provider.watch(pool, sites);
    }

    async fn create(&self, vm: &NewVm) -> Result<Accepted, CallError> {
        assert!(self.bug != Bug::Panics, "a planted panic");
        self.provider.create(&NewVm { repeat: vm.repeat && self.bug != Bug::NeverRepeats, ..vm.clone() }).await
    }

    async fn look_up(&self, vm: &VmRef) -> Result<Option<OwnedVm>, CallError> {
        let mut found = self.provider.look_up(vm).await?;
        found.iter_mut().filter(|_| self.bug == Bug::ReportsStopsAsPowerOffs).for_each(report_as_powered_off);
        Ok(found)
    }

    async fn restart(&self, vm: &VmRef, how: Restart) -> Result<(), CallError> {
        self.provider.restart(vm, how).await
    }

    async fn delete(&self, vm: &VmRef) -> Result<(), CallError> {
        self.provider.delete(vm).await
    }
}

#[async_trait]
impl Cluster for Faulty {
    async fn cordon(&self, node: &NodeRef, papers: &Papers) -> Result<(), CallError> {
        self.cluster.cordon(node, papers).await
    }

    async fn drain(&self, node: &NodeRef, context: &mut DrainContext) -> Result<Option<Obstacle>, CallError> {
        context.waits_for_protected_pods &= self.bug != Bug::EvictsProtectedPods;
        match (self.bug, self.cluster.drain(node, context)) {
            (Bug::SkipsPods, _) => Ok(None),
            (Bug::HidesBudgets, pass) => {
                Ok(pass.await?.map(|_| Obstacle::Terminating { pod: "default/app".to_owned(), finalizers: Vec::new() }))
            }
            (_, pass) => pass.await,
        }
    }

    async fn uncordon(&self, node: &NodeRef) -> Result<(), CallError> {
        if self.bug == Bug::NeverUncordons { Ok(()) } else { self.cluster.uncordon(node).await }
    }

    async fn has_protected_pod(&self, node: &NodeRef) -> Result<bool, CallError> {
        self.cluster.has_protected_pod(node).await
    }

    async fn fence(&self, node: &NodeRef) -> Result<FenceResult, CallError> {
        self.cluster.fence(node).await
    }

    async fn check_fenced_pods_deleted(&self, node: &NodeRef) -> Result<(), CallError> {
        self.cluster.check_fenced_pods_deleted(node).await
    }

    async fn unfence(&self, node: &NodeRef) -> Result<(), CallError> {
        self.cluster.unfence(node).await
    }

    async fn delete_node(&self, node: &NodeRef) -> Result<(), CallError> {
        if self.bug == Bug::KeepsNodes { Ok(()) } else { self.cluster.delete_node(node).await }
    }

    fn show(&self, pool: &PoolKey, view: View) {
        self.cluster.show(pool, view);
    }
}
