//! A run as people read it: the steps, what the world did, what herdbook decided, and the calls that followed.

use std::io::Write;

use herdbook_actors::explain::{Entry, describe};
use herdbook_actors::machine::MachineObservation;
use herdbook_actors::pool::{Blindness, PoolDecision, Wait};
use herdbook_actors::{Event, Obstacle, Power, Status, Time, printable};
use jiff::tz::TimeZone;

use super::ledger::records;
use super::world::{CallKind, VmState, World};
use super::{Run, Scenario, Seconds};

/// Who a line is about, in the order in which they act within one instant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Voice {
    Step,
    World,
    Decision,
    Call,
}

type Line = (Seconds, Voice, String);

impl Run {
    /// Writes the timeline, and then how each pool ended.
    pub fn write_timeline(&self, scenario: &Scenario, out: &mut dyn Write) -> anyhow::Result<()> {
        let mut lines: Vec<Line> = steps(scenario).chain(changes(&self.world)).chain(calls(&self.world)).collect();
        lines.extend(decisions(&self.world)?);
        lines.sort_by_key(|(time, voice, _)| (*time, *voice));
        for (time, voice, text) in lines.iter().take_while(|(time, ..)| *time <= self.world.now) {
            let voice = ["step", "world", "herdbook", "call"][*voice as usize];
            writeln!(out, "{time:>11}  {voice:<8}  {}", printable(text))?;
        }
        writeln!(out)?;
        for (name, pool) in &self.outcome.pools {
            let end = pool.census_at(self.world.now);
            let removed = pool.vms.iter().filter(|vm| vm.removed_reason.is_some()).count();
            write!(out, "{name} at {}: {} ready, {} live; ", self.world.now, end.ready, end.live)?;
            writeln!(out, "peak {}, {} created, {removed} removed", pool.peak(), pool.vms.len())?;
        }
        Ok(())
    }
}

fn steps(scenario: &Scenario) -> impl Iterator<Item = Line> {
    scenario.steps.iter().map(|step| (step.at.into(), Voice::Step, step.to_string()))
}

fn changes(world: &World) -> impl Iterator<Item = Line> {
    let of_vms = world.vms.iter().flat_map(|vm| {
        vm.state.changes().windows(2).filter_map(|pair| {
            let text = format!("{} {}", world.label(&vm.facts.name), change(&pair[0].1, &pair[1].1)?);
            Some((pair[1].0, Voice::World, text))
        })
    });
    let ended_faults = world.faults.changes().windows(2).filter_map(|pair| {
        let (fault, _) = pair[0].1.iter().find(|active| !pair[1].1.contains(active))?;
        Some((pair[1].0, Voice::World, format!("{fault} ends")))
    });
    let kills = world.lives.iter().filter_map(|life| life.to).filter(|killed| *killed < world.now);
    of_vms.chain(ended_faults).chain(kills.map(|killed| (killed, Voice::World, "herdbook is killed".to_owned())))
}

fn change(before: &VmState, after: &VmState) -> Option<&'static str> {
    let ready = |state: &VmState| state.node.as_ref().map(|node| node.ready);
    Some(match (after.power, ready(after)) {
        _ if after.gone != before.gone => "is gone",
        (Power::Running, _) if before.power != after.power => "runs",
        (Power::Stopped, _) if after.suspended && !before.suspended => "is suspended",
        (Power::Stopped, _) if before.power != after.power => "is stopped",
        (Power::Failed, _) if before.power != after.power => "has failed",
        (_, now) if now == ready(before) => return None,
        (_, Some(Status::True)) => "has a Ready Node",
        (_, Some(Status::False)) => "has a Node with Ready=False",
        (_, Some(Status::Unknown)) => "has a Node with Ready=Unknown",
        (_, None) => return None,
    })
}

/// Only those that had an effect. The others show as waits.
fn calls(world: &World) -> impl Iterator<Item = Line> {
    world.calls.iter().filter(|call| call.changed.is_some()).map(|call| {
        let verb = match call.kind {
            CallKind::Create { .. } => "create",
            CallKind::Restart => "restart",
            CallKind::Delete => "delete",
            CallKind::Cordon => "cordon",
            CallKind::Evict => "evict the pod of",
            CallKind::DeleteNode => "delete the Node of",
            CallKind::Uncordon => "uncordon",
            CallKind::Fence => "fence",
            CallKind::Unfence => "unfence",
        };
        (call.arrived, Voice::Call, format!("{verb} {}", world.label(&call.name)))
    })
}

fn decisions(world: &World) -> anyhow::Result<Vec<Line>> {
    let mut lines = Vec::new();
    for record in records(world) {
        let (_, time, record) = record?;
        if !is_worth_a_line(&record.body) {
            continue;
        }
        let show = |moment: Time| Seconds(moment.0.saturating_sub(record.at).saturating_add(time.0)).to_string();
        let Entry { pool, machine, reason, .. } = Entry::of(&record, &TimeZone::UTC);
        let mut text = describe(&record, &show);
        match (machine, pool) {
            (Some(machine), _) if text.contains(&machine) => text = text.replacen(&machine, &world.label(&machine), 1),
            (Some(machine), _) => text = format!("{}: {text}", world.label(&machine)),
            (None, Some(pool)) if world.pools.len() > 1 => text = format!("{pool}: {text}"),
            (None, _) => {}
        }
        text.extend(reason.map(|reason| format!(" [{reason}]")));
        lines.push((time, Voice::Decision, text));
    }
    Ok(lines)
}

fn is_worth_a_line(event: &Event) -> bool {
    match event {
        Event::Herd(herdbook_actors::HerdEvent::Heartbeat) => false,
        Event::Herd(_) | Event::MachineSaw(MachineObservation::Found(_)) => true,
        // Each boot, drain and start has these, and the other lines tell of them.
        Event::PoolDecided(decided) => !matches!(
            decided.decision,
            PoolDecision::WaitOver(_)
                | PoolDecision::Wait(
                    Wait::Joining { .. }
                        | Wait::Blind(Blindness::Starting)
                        | Wait::Drain { obstacle: Obstacle::Terminating { .. }, .. }
                )
        ),
        _ => false,
    }
}
