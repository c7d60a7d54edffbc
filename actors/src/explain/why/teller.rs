//! From a machine's records, and those that they point to, to its story.

use std::collections::BTreeSet;

use herdbook_journal::Seq;

use super::life::Life;
use super::{Decision, Fact, PassedOver, Story};
use crate::explain::context::{Context, STRETCH, delays};
use crate::explain::entry::{classify, subject};
use crate::explain::line::{is_inferred, purpose};
use crate::explain::{QueryError, count, timestamp};
use crate::machine::{End, MachineDecision, MachineObservation};
use crate::pool::{Choice, Grounds, PoolDecision, PoolObservation, Remove, VictimTest, Wait, spec_key, successor_key};
use crate::{CreateReason, Decided, Event, Name, Phase, PoolKey, Record, RemovalReason, Span, StreamId, Time};

/// The most facts in one list. The latest are kept.
const MAX_FACTS: usize = 20;
/// A decision that comes this soon after it is due needs no excuse.
const PROMPT: Span = Span::seconds(2);

impl Story {
    /// Reads at once what the stories of these machines will look up by name.
    pub(super) fn prepare(context: &mut Context, streams: &[&str]) -> Result<(), QueryError> {
        let machines = streams.iter().filter_map(|stream| Some((stream, StreamId::split(stream)?)));
        let keys =
            machines.flat_map(|(stream, (pool, name))| [stream.to_string(), successor_key(pool, name), spec_key(pool)]);
        context.read_ahead(keys.collect())?;
        let mut replaced = Vec::new();
        for birth in streams.iter().filter_map(|stream| context.first_read_ahead(stream)) {
            if let Some((_, PoolDecision::Create(create))) = order(context, birth)?
                && let (CreateReason::Replacement, Some(old)) = (create.grant.reason, create.replaces)
                && let Some(StreamId::Machine(pool, _)) = StreamId::parse(&birth.stream)
            {
                replaced.push(StreamId::Machine(pool, old).to_string());
            }
        }
        context.read_ahead(replaced)
    }

    pub(super) fn tell(context: &Context, life: &Life) -> Result<Story, QueryError> {
        let (teller, machine) = (Teller { context, life }, &life.machine);
        let PoolKey { namespace, name: pool } = PoolKey::parse(life.pool()).unwrap_or_default();
        let (steps, mut events) = life.start();
        let (created, replaces) = teller.created(steps)?;
        let (restarts, removed) = (teller.restarts()?, teller.removed()?);
        let told: Vec<Seq> = restarts.iter().chain(&removed).flat_map(|d| &d.causes).map(|fact| fact.record).collect();
        events.retain(|event| !told.contains(&event.record));
        let finish = MachineDecision::Finish(End::Gone);
        let finishes = |record: &&Record| matches!(&record.body, Event::MachineDecided(d) if d.decision == finish);
        Ok(Story {
            name: machine.identity.name.clone(),
            namespace,
            pool,
            zone: machine.identity.zone.clone(),
            node: life.node.clone(),
            provider_id: machine.provider_id.clone(),
            kind: machine.vm.as_ref().and_then(|vm| vm.kind.clone()),
            phase: (!life.is_over()).then(|| machine.phase()),
            message: machine.message().filter(|_| !life.is_over()),
            had_vm: !life.never_had_a_vm(),
            gone: life.records.iter().rfind(finishes).filter(|_| life.is_over()).map(|record| timestamp(record.wall)),
            replaces,
            replaced_by: removed.as_ref().map(|removed| teller.successor(removed.record)).transpose()?.flatten(),
            created,
            restarts,
            removed,
            events: condensed(&events),
        })
    }
}

struct Teller<'a> {
    context: &'a Context<'a>,
    life: &'a Life,
}

impl Teller<'_> {
    /// A decision of which only the machine's own record is there.
    fn bare(&self, told: &Record, reason: impl ToString) -> Decision {
        let found = matches!(told.body, Event::MachineSaw(MachineObservation::Found(_)));
        let text = if found { self.life.fact(told).text } else { "the record of this decision was pruned".to_owned() };
        decision(told, reason.to_string(), text, Vec::new())
    }

    fn created(&self, steps: Vec<Fact>) -> Result<(Decision, Option<Name>), QueryError> {
        let birth = self.life.birth();
        let (created, replaces) = match (order(self.context, birth)?, &birth.body) {
            (Some((record, PoolDecision::Create(create))), _) => {
                let reason = create.grant.reason;
                let mut created = decision(&record, reason.to_string(), purpose(&create), self.causes(&record)?);
                // A rollout takes its time by design.
                let cause = created.causes.first().filter(|_| reason != CreateReason::Rollout).cloned();
                created.meanwhile = condensed(&self.delays(&record, cause, Span::ZERO)?);
                (created, create.replaces)
            }
            (_, Event::MachineSaw(MachineObservation::Granted(grant))) => (self.bare(birth, grant.reason), None),
            _ => (self.bare(birth, CreateReason::Adopted), None),
        };
        Ok((Decision { steps, ..created }, replaces))
    }

    fn restarts(&self) -> Result<Vec<Decision>, QueryError> {
        let ordered =
            |told: &&Record| matches!(told.body, Event::MachineSaw(MachineObservation::RestartOrdered { .. }));
        let restarts = latest(self.life.records.iter().filter(ordered).collect()).into_iter().map(|told| {
            Ok(match order(self.context, told)? {
                Some((record, PoolDecision::Restart { how, expiry, .. })) => {
                    decision(&record, format!("{how:?}"), expiry.to_string(), self.causes(&record)?)
                }
                _ => self.bare(told, "Restarted"),
            })
        });
        restarts.collect()
    }

    fn removed(&self) -> Result<Option<Decision>, QueryError> {
        let Some(told) = self.life.removal() else { return Ok(None) };
        let mut removed = match (order(self.context, told)?, &self.life.machine.removal) {
            (Some((record, PoolDecision::Remove(remove))), _) => self.removal(&record, &remove)?,
            (_, removal) => self.bare(told, removal.as_ref().map_or("Unknown", |removal| removal.reason.name())),
        };
        let (steps, holdups) = self.life.ending();
        removed.meanwhile.extend(holdups);
        removed.meanwhile.sort_by_key(|fact| fact.record);
        Ok(Some(Decision { steps: latest(steps), meanwhile: condensed(&removed.meanwhile), ..removed }))
    }

    fn removal(&self, record: &Record, remove: &Remove) -> Result<Decision, QueryError> {
        let mut removed = decision(record, remove.reason.to_string(), remove.describe(), self.causes(record)?);
        if let Grounds::Chosen(choice) = &remove.grounds {
            removed.text += &passed_over(choice);
            removed.other_candidates = choice.others;
            let spared = choice.passed_over.iter().map(|other| PassedOver {
                name: other.machine.clone(),
                phase: other.phase,
                text: format!("{}; {}", adjective(other.phase), spared_because(other.test)),
            });
            removed.passed_over = spared.collect();
        }
        match (&remove.grounds, remove.reason) {
            (Grounds::Recorded(account), _) => {
                let spared = |(name, phase): &(Name, Phase)| PassedOver {
                    name: name.clone(),
                    phase: *phase,
                    text: adjective(*phase),
                };
                removed.passed_over = account.passed_over.iter().map(spared).collect();
                removed.other_candidates = account.others;
            }
            (_, RemovalReason::Rollout) => removed.text.insert_str(0, "it was out of date; "),
            (_, RemovalReason::Vanished) => removed.text = "a machine whose VM is gone waits for no timeout".to_owned(),
            (Grounds::Expired(expiry), _) => {
                removed.meanwhile = self.delays(record, self.first_own_cause(record), expiry.timeout)?;
            }
            (_, RemovalReason::Marked) => {
                let mark = self.first_own_cause(record);
                removed.meanwhile = self.delays(record, mark.clone(), Span::ZERO)?;
                removed.meanwhile.extend(self.writes_around(record, mark.map_or(record.seq, |mark| mark.record))?);
            }
            _ => removed.meanwhile = self.delays(record, removed.causes.first().cloned(), Span::ZERO)?,
        }
        Ok(removed)
    }

    fn first_own_cause(&self, decision: &Record) -> Option<Fact> {
        self.life.records.iter().find(|own| decision.causes.contains(&own.seq)).map(|own| self.life.fact(own))
    }

    /// What held a decision back, if it came later after its cause than `allowed`: of waits, the last for each reason.
    fn delays(&self, decision: &Record, cause: Option<Fact>, allowed: Span) -> Result<Vec<Fact>, QueryError> {
        // One that seems early is so because the clock stepped back, which is worth telling too.
        let off_time = |cause: &Fact| {
            let (due, made) = (Time(cause.time.as_millisecond()) + allowed, Time(decision.wall));
            (made - due).max(due - made) > PROMPT
        };
        let Some(cause) = cause.filter(off_time) else { return Ok(Vec::new()) };
        let (kind, mut reasons, mut facts) = (classify(&decision.body).0, BTreeSet::new(), Vec::new());
        for record in self.context.between(&decision.stream, cause.record, decision.seq)?.iter().rev() {
            let bears_on_it = match &record.body {
                Event::PoolDecided(Decided { decision: PoolDecision::Wait(wait), .. }) => {
                    let own = subject(&record.body).is_none_or(|name| *name == *self.life.machine.identity.name);
                    delays(wait) == Some(kind) && own && reasons.insert(wait.reason())
                }
                _ => !writes_count(record) && !decision.causes.contains(&record.seq),
            };
            if bears_on_it {
                let text = match &record.body {
                    // Every plain replacement has this wait, so it gets few words.
                    Event::PoolDecided(Decided {
                        decision: PoolDecision::Wait(Wait::Ceiling { ceiling, .. }), ..
                    }) => {
                        format!("waiting for room under the pool's ceiling of {ceiling}")
                    }
                    _ => self.context.describe(record)?,
                };
                facts.push(Fact::of(record, text));
            }
        }
        facts.reverse();
        Ok(facts)
    }

    /// Who wrote the count between a mark and the machine's end, which is where writers fight.
    fn writes_around(&self, removal: &Record, mark: Seq) -> Result<Vec<Fact>, QueryError> {
        let end = if self.life.is_over() { self.life.machine.last_record } else { self.context.inquiry.now().seq };
        let around = self.context.between(&removal.stream, mark, end.min(removal.seq + 2 * STRETCH))?;
        let writes = around.iter().filter(|record| writes_count(record) && !removal.causes.contains(&record.seq));
        writes.map(|record| Ok(Fact::of(record, self.context.describe(record)?))).collect()
    }

    /// The causes of a decision; and where one is the removal of another machine, its causes too.
    fn causes(&self, decision: &Record) -> Result<Vec<Fact>, QueryError> {
        let (mut facts, mut open) = (Vec::new(), decision.causes.clone());
        while let Some(seq) = open.pop() {
            if let Some(own) = self.life.records.iter().find(|own| own.seq == seq) {
                facts.push(self.life.fact(own));
                // A Node record has a cause only if an edit of the spec changed how the Node is judged.
                if matches!(own.body, Event::MachineSaw(MachineObservation::Node(_))) {
                    open.extend(own.causes.iter().filter(|cause| **cause < seq));
                }
                continue;
            }
            let Some(record) = self.context.inquiry.record(seq)? else { continue };
            let text = match (&record.body, StreamId::split(&record.stream)) {
                (Event::PoolDecided(decided), _) => match &decided.decision {
                    PoolDecision::Remove(remove) => {
                        open.extend(
                            record.causes.iter().filter(|cause| **cause < seq && decision.causes.contains(&seq)),
                        );
                        format!("{} was removed ({})", remove.machine, remove.reason)
                    }
                    PoolDecision::Create(create) => format!("{} was created", create.grant.identity.name),
                    PoolDecision::Restart { how, .. } => format!("it was {how} by herdbook"),
                    _ => self.context.describe(&record)?,
                },
                (Event::MachineSaw(_), Some((_, other))) => {
                    let lives = Life::all(self.context, &record.stream)?;
                    match lives.iter().rfind(|life| life.birth().seq <= seq) {
                        Some(life) => format!("{other}: {}", life.fact(&record).text),
                        // A checkpoint keeps the cause, and not the rest of a machine that is gone.
                        None => format!("{other}: {}", self.context.describe(&record)?),
                    }
                }
                _ => self.context.describe(&record)?,
            };
            facts.push(Fact::of(&record, text));
        }
        facts.sort_by_key(|fact| std::cmp::Reverse(fact.record));
        Ok(facts)
    }

    /// The last machine that was granted in its place; earlier ones were refused.
    fn successor(&self, removal: Seq) -> Result<Option<Name>, QueryError> {
        let creates = self.context.by_key(&successor_key(self.life.pool(), &self.life.machine.identity.name))?;
        let last = creates.iter().rfind(|record| record.causes.contains(&removal));
        Ok(last.and_then(|record| subject(&record.body)).map(Name::from))
    }
}

/// The pool's decision that a machine's record passes on, unless it was pruned.
fn order(context: &Context, told: &Record) -> Result<Option<(Record, PoolDecision)>, QueryError> {
    let record = told.causes.first().map(|seq| context.inquiry.record(*seq)).transpose()?.flatten();
    Ok(record.and_then(|record| match &record.body {
        Event::PoolDecided(decided) => Some((record.clone(), decided.decision.clone())),
        _ => None,
    }))
}

fn decision(record: &Record, reason: String, text: String, causes: Vec<Fact>) -> Decision {
    Decision {
        reason,
        time: timestamp(record.wall),
        record: record.seq,
        inferred: matches!(&record.body, Event::PoolDecided(decided) if is_inferred(&decided.decision)),
        text,
        causes,
        passed_over: Vec::new(),
        other_candidates: 0,
        meanwhile: Vec::new(),
        steps: Vec::new(),
    }
}

fn writes_count(record: &Record) -> bool {
    matches!(record.body, Event::PoolSaw(PoolObservation::Replicas { .. }))
}

/// The latest facts, with a run of the same words told once, at its start.
fn condensed(facts: &[Fact]) -> Vec<Fact> {
    let runs = facts.chunk_by(|a, b| a.text == b.text).map(|run| match run {
        [first, _, ..] => Fact { text: format!("{} ({} times)", first.text, run.len()), ..first.clone() },
        _ => run[0].clone(),
    });
    latest(runs.collect())
}

fn latest<T>(mut items: Vec<T>) -> Vec<T> {
    items.split_off(items.len().saturating_sub(MAX_FACTS))
}

/// `; passed over 3 ready machines: a, b, c`
fn passed_over(choice: &Choice) -> String {
    let Some(first) = choice.passed_over.first() else { return String::new() };
    let alike = choice.passed_over.iter().all(|other| other.phase == first.phase) && choice.others == 0;
    let names = choice.passed_over.iter().map(|other| match other.phase {
        phase if alike || phase == Phase::Ready => other.machine.to_string(),
        phase => format!("{} ({})", other.machine, adjective(phase)),
    });
    let noun = if alike { format!("{} machine", adjective(first.phase)) } else { "machine".to_owned() };
    let rest = if choice.others > 0 { format!(" and {} more", choice.others) } else { String::new() };
    let total = count(choice.passed_over.len().saturating_add(choice.others), &noun);
    format!("; passed over {total}: {}{rest}", names.collect::<Vec<_>>().join(", "))
}

fn adjective(phase: Phase) -> String {
    format!("{phase:?}").to_lowercase()
}

fn spared_because(test: VictimTest) -> &'static str {
    match test {
        VictimTest::Marked => "it was not marked",
        VictimTest::Unhealthy => "an unhealthy machine goes first",
        VictimTest::UnhealthyLonger => "it had not been unhealthy for as long",
        VictimTest::NotJoined => "a machine that has not joined goes first",
        VictimTest::NotJoinedNewer => "it had been joining for longer",
        VictimTest::Cordoned => "its Node was not cordoned",
        VictimTest::NoProtectedPod => "it ran a pod that is protected from eviction",
        VictimTest::Old => "it had the present template",
        VictimTest::FullerZone => "its zone had fewer machines",
        VictimTest::Oldest => "it was newer",
        VictimTest::Newest => "it was older",
    }
}
