//! Makes a random scenario of a seed. Pools are small and clocks short, so that things collide.

use std::ops::RangeInclusive;

use herdbook_actors::{Amount, Autoscaling, BadCondition, DeletionPolicy, PoolSpec, Remedy, Span, Status, VictimOrder};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::sim::Scenario;
use crate::sim::check::TIME_TO_SETTLE;
use crate::sim::scenario::{Action, Fault, Jump, Marker, Physics, Step, Vms};

const CONDITION: &str = "KernelDeadlock";
const ZONES: [&str; 3] = ["a", "b", "c"];
const WRITERS: [&str; 3] = ["kubectl", "flux", "cluster-autoscaler"];

const FAULTS: &[Fault] = &[
    Fault::ProviderDown,
    Fault::ProviderThrottled,
    Fault::ProviderListsNothing,
    Fault::LookUpsDenyVms,
    Fault::CreatesFail,
    Fault::DeletesFail,
    Fault::CreateRepliesLost,
    Fault::NewNodesNeverJoin,
    Fault::NewNodesUninitialized,
    Fault::NewVmsFail,
    Fault::ClusterDown,
    Fault::ControllerDown,
    Fault::ControllerDown,
    Fault::ControllerDown,
    Fault::JournalLost,
];

const VM_ACTIONS: &[fn(Vms) -> Action] = {
    use Action::*;
    &[
        Mark,
        Mark,
        Unmark,
        Keep,
        Unkeep,
        Abandon,
        PowerOff,
        PowerOff,
        Suspend,
        PowerOn,
        Destroy,
        Evict,
        Disconnect,
        Reconnect,
        StopKubelet,
        NotReady,
        NotReady,
        DeleteNode,
        SetCondition,
        Heal,
        Heal,
        BlockDrain,
        UnblockDrain,
        RequestEviction,
        CancelEviction,
        Cordon,
        StartMaintenance,
        Uncordon,
        Initialize,
        ProtectPod,
        UnprotectPod,
    ]
};

pub fn scenario(seed: u64) -> Scenario {
    let mut dice = Dice(ChaCha8Rng::seed_from_u64(seed));
    // The world draws its delays from the same seed.
    dice.0.set_stream(1);
    let names = &["workers", "batch", "web"][..dice.pick(&[1, 1, 1, 2, 2, 3])];
    let pools = names.iter().map(|name| (name.to_string(), dice.spec())).collect();
    let mut scenario = Scenario { pools, world: dice.physics(), seed, invariants: true, ..Scenario::default() };

    // Each storm leaves out some kinds of trouble, so that the others come often enough to meet.
    let faults: Vec<Fault> = FAULTS.iter().copied().filter(|_| dice.one_in(2)).collect();
    let vm_actions: Vec<_> = VM_ACTIONS.iter().copied().filter(|_| dice.one_in(2)).collect();
    let mut time = dice.pick(&[0, 10_000, 120_000, 120_000]);
    for _ in 0..dice.within(3..=24) {
        let longest_gap = dice.pick(&[0, 0, 1_500, 15_000, 90_000, 90_000, 600_000]);
        time += dice.moment(longest_gap);
        let pool = Some(dice.pick(names)).filter(|pool| *pool != names[0]).map(str::to_owned);
        let at = Span::millis(time);
        let steps = match dice.within(0..=9) {
            0..=2 if !faults.is_empty() => vec![dice.fault(at, &faults, &scenario.world)],
            3 if dice.one_in(4) => dice.generate_flapping(at),
            3..=6 if !vm_actions.is_empty() => vec![dice.vm_step(at, &vm_actions)],
            _ => dice.pool_steps(at),
        };
        scenario.steps.extend(steps.into_iter().map(|step| Step { pool: pool.clone(), ..step }));
    }
    scenario.steps.sort_by_key(|step| step.at);

    let ends = scenario.steps.iter().map(|step| step.at.as_millis() + step.lasting.map_or(0, Span::as_millis));
    let calm = Span::millis(ends.max().unwrap_or(0).unsigned_abs() + 60_000);
    let releases = dice.releases(&scenario.steps, calm);
    scenario.steps.extend(releases);
    // A kill that waits for herdbook's next steps may come a good while after its own.
    scenario.until = Span::millis((calm.as_millis() + TIME_TO_SETTLE.as_millis()).unsigned_abs() + 3_600_000);
    scenario
}

struct Dice(ChaCha8Rng);

impl Dice {
    fn within(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.0.random_range(range)
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.0.random_ratio(1, times)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.within(0..=choices.len() as u32 - 1) as usize].clone()
    }

    fn seconds(&mut self, choices: &[u64]) -> Span {
        Span::seconds(self.pick(choices))
    }

    /// Milliseconds, most often in round steps, which coincide with deadlines.
    fn moment(&mut self, most: u32) -> u64 {
        let (millis, grain) = (self.within(0..=most), self.pick(&[100, 1000, 1000, 10_000]));
        u64::from(if grain > most { millis } else { millis / grain * grain })
    }

    fn amount(&mut self) -> Amount {
        if self.one_in(3) { Amount::Percent(self.pick(&[0, 25, 50, 100])) } else { Amount::Count(self.within(0..=2)) }
    }

    fn zones(&mut self) -> Vec<String> {
        ZONES.iter().filter(|_| self.one_in(2)).map(|zone| zone.to_string()).collect()
    }

    fn remedy(&mut self) -> Remedy {
        self.pick(&[Remedy::Replace, Remedy::Replace, Remedy::RestartFirst, Remedy::RestartFirst, Remedy::None])
    }

    fn physics(&mut self) -> Physics {
        let mut physics = Physics::default();
        if self.one_in(2) {
            physics.create_time = self.seconds(&[0, 1, 20, 60]);
            physics.join_time = self.seconds(&[1, 40, 60]);
            physics.drain_time = self.seconds(&[0, 5, 45]);
            physics.delete_time = self.seconds(&[0, 10, 90]);
            physics.notice_time = self.seconds(&[0, 1, 5, 12]);
        }
        if !self.one_in(4) {
            physics.call_time = Span::millis(self.pick(&[0, 50, 2000]));
            physics.news_delay = Span::millis(self.pick(&[0, 50, 3000]));
            physics.sync_time = Span::millis(self.pick(&[0, 20, 500]));
            physics.repeat_news = self.one_in(2);
        }
        physics.quota = self.one_in(12).then(|| self.within(4..=12));
        physics.addresses = self.one_in(10).then(|| self.within(3..=8) as u16);
        physics
    }

    fn spec(&mut self) -> PoolSpec {
        let mut spec = PoolSpec { replicas: (!self.one_in(20)).then(|| self.within(1..=5)), ..PoolSpec::default() };
        if self.one_in(2) {
            spec.zones = self.zones();
            spec.victim_order = self.pick(&[VictimOrder::Oldest, VictimOrder::Newest]);
            spec.replacement.max_surge = self.within(0..=2);
        }
        if self.one_in(2) {
            (spec.rollout.max_surge, spec.rollout.max_unavailable) = (self.amount(), self.amount());
            spec.rollout.min_ready = self.seconds(&[0, 0, 30]);
        }
        if !self.one_in(4) {
            let health = &mut spec.health;
            health.unhealthy_timeout = self.seconds(&[0, 30, 60, 300]);
            health.stopped_timeout = self.one_in(3).then(|| self.seconds(&[0, 30, 600]));
            health.fence_after = self.one_in(2).then(|| self.seconds(&[0, 5, 60]));
            health.join_timeout = self.seconds(&[180, 300]);
            health.max_unhealthy = self.amount();
            health.brake_timeout = self.seconds(&[60, 600, 1800]);
            health.maintenance_timeout = self.seconds(&[600, 1800]);
            health.remedy = self.remedy();
            health.conditions = vec![BadCondition { kind: CONDITION.to_owned(), status: Status::True }];
        }
        spec.overprovision = self.pick(&[0, 0, 0, 0, 1, 2]);
        spec.drain.timeout = self.one_in(3).then(|| self.seconds(&[1, 60, 600]));
        spec.autoscaling = self.one_in(3).then(|| Autoscaling { min: self.within(0..=2), max: 8, capacity: [].into() });
        spec.deletion_policy = self.pick(&[DeletionPolicy::Retain, DeletionPolicy::Delete]);
        spec
    }

    fn fault(&mut self, at: Span, faults: &[Fault], physics: &Physics) -> Step {
        let fault = self.pick(faults);
        let longest = self.pick(&[2_000, 40_000, 300_000, 900_000, 3_600_000]);
        // A process does not start again before the calls of the last have arrived.
        let lasting =
            Span::millis(self.moment(longest)).max(if fault.kills() { physics.call_time } else { Span::ZERO });
        Step {
            lasting: Some(lasting),
            zone: (fault.takes_zone() && self.one_in(2)).then(|| self.pick(&ZONES).to_owned()),
            after: (fault.kills() && !self.one_in(4)).then(|| self.within(1..=25)),
            ..Step::new(at, Action::Fault(fault))
        }
    }

    fn vms(&mut self) -> Vms {
        match self.within(0..=9) {
            0 | 1 => Vms::All,
            2 => Vms::Zone(self.pick(&ZONES).to_owned()),
            3..=6 => Vms::Numbers((1..=12).filter(|_| self.one_in(3)).collect()),
            _ => Vms::Numbers(vec![self.within(1..=5)]),
        }
    }

    fn vm_step(&mut self, at: Span, actions: &[fn(Vms) -> Action]) -> Step {
        let mut step = Step::new(at, self.pick(actions)(self.vms()));
        match step.action {
            Action::Mark(_) => step.with = Some(self.pick(&[Marker::Herdbook, Marker::ClusterApi, Marker::Gardener])),
            Action::SetCondition(_) => step.kind = Some(CONDITION.to_owned()),
            _ => {}
        }
        step
    }

    /// Generates several short NotReady periods of one Node.
    fn generate_flapping(&mut self, at: Span) -> Vec<Step> {
        let (vms, unhealthy_ms) = (Vms::Numbers(vec![self.within(1..=5)]), self.pick(&[25_000, 55_000, 280_000]));
        let starts = (0..u64::from(self.within(2..=6)))
            .map(|index| at.as_millis().unsigned_abs() + index * (unhealthy_ms + 10_000));
        let build_period = |start| {
            [(start, Action::NotReady(vms.clone())), (start + unhealthy_ms, Action::Heal(vms.clone()))]
                .map(|(time, action)| Step::new(Span::millis(time), action))
        };
        starts.flat_map(build_period).collect()
    }

    fn pool_steps(&mut self, at: Span) -> Vec<Step> {
        let later = Span::millis(at.as_millis().unsigned_abs() + self.moment(240_000));
        let scale = |at, count, by: &str| Step { by: Some(by.to_owned()), ..Step::new(at, Action::Scale(count)) };
        let pair = |first, second| vec![Step::new(at, first), Step::new(later, second)];
        let action = match self.within(0..=19) {
            0..=5 => return vec![scale(at, Some(self.within(0..=6)), self.pick(&WRITERS))],
            6 => return vec![scale(at, None, self.pick(&WRITERS))],
            7 => {
                let (low, high) = (Some(self.within(1..=2)), Some(self.within(3..=5)));
                return vec![scale(at, low, WRITERS[1]), scale(at, high, WRITERS[2]), scale(later, low, WRITERS[1])];
            }
            8..=11 => Action::Template(format!("v{}", self.within(1..=3))),
            12 | 13 => patch(self.edit()),
            14 => patch(json!({"paused": true})),
            15 => return pair(patch(json!({"paused": true})), patch(json!({"paused": false}))),
            16 if self.one_in(2) => Action::DeletePool(true),
            16 => return pair(Action::DeletePool(true), Action::CreatePool(true)),
            17 => return pair(Action::ForeignNodes(2), Action::ForeignNodes(self.pick(&[0, 0, 0, 1]))),
            _ => Action::ClockJump(Jump(self.pick(&[-1, 1]) * self.pick(&[5_000, 600_000, 7_200_000]))),
        };
        vec![Step::new(at, action)]
    }

    fn edit(&mut self) -> Value {
        match self.within(0..=7) {
            0 | 1 => json!({"zones": self.zones()}),
            2 => json!({"overprovision": self.within(0..=2)}),
            3 => json!({"rollout": {"maxSurge": self.amount(), "maxUnavailable": self.amount()}}),
            4 => json!({"rollout": {"revision": format!("r{}", self.within(1..=2))}}),
            5 => json!({"health": {"remedy": self.remedy(), "unhealthyTimeout": self.seconds(&[30, 300])}}),
            6 => json!({"health": {"conditions": []}, "node": {"labels": {"team": "search"}}}),
            _ => json!({"replacement": {"maxSurge": self.within(0..=2)}, "drain": {"timeout": "2m"}}),
        }
    }

    /// Lifts most of what would hold a pool up for ever, so that most pools must reach their spec.
    fn releases(&mut self, steps: &[Step], at: Span) -> Vec<Step> {
        let mut releases = Vec::new();
        for step in steps {
            let action = match &step.action {
                Action::Keep(_) => Action::Unkeep(Vms::All),
                Action::BlockDrain(_) => Action::UnblockDrain(Vms::All),
                Action::ProtectPod(_) => Action::UnprotectPod(Vms::All),
                Action::PowerOff(_) | Action::Suspend(_) => Action::PowerOn(Vms::All),
                Action::Disconnect(_) => Action::Reconnect(Vms::All),
                Action::Patch(fields) if fields.contains_key("paused") => patch(json!({"paused": false})),
                _ => continue,
            };
            let release = Step { pool: step.pool.clone(), ..Step::new(at, action) };
            if !releases.contains(&release) && !self.one_in(8) {
                releases.push(release);
            }
        }
        releases
    }
}

fn patch(fields: Value) -> Action {
    Action::Patch(fields.as_object().cloned().unwrap_or_default())
}
