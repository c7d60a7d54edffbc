//! Uniform scale sets. Instances are made by raising the capacity and deleted by number, one write at a time.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use herdbook_actors::{Accepted, OwnedVm, VmRef};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;

use super::Place;
use super::arm::{Only, Operation, Progress};
use super::binding::{self, Job, OVERPROVISION_TAG, Plan, Verdict, Want, Write};
use super::error::{Error, Fault, Result};
use super::ledger::{Ledger, Owner};
use super::model::{Resource, ScaleSet};
use super::shared::Batch;

/// How often a set is read for one batch of creates, half a beat apart, before their result is called unknown.
const ROUNDS: usize = 16;

/// The calls that wait to write to one set.
#[derive(Default)]
pub struct Queue {
    turn: tokio::sync::Mutex<()>,
    binds: Batch<(Job, Option<String>), Option<Accepted>>,
    /// Held until a delete has ended, as Azure refuses a second one meanwhile. Creates need not wait that long.
    deleting: tokio::sync::Mutex<()>,
    deletes: Batch<VmRef, ()>,
}

/// One batch of creates under way.
struct Binding {
    jobs: Vec<Job>,
    custom_data: Option<String>,
    answers: Vec<Option<Result<Option<Accepted>>>>,
    /// The raise of the capacity, until it ends.
    raising: Option<Operation>,
    /// The capacity that was written. From then on an error does not mean that nothing was made.
    raised: Option<usize>,
}

impl Place {
    /// Gives a machine an instance. `custom_data` goes into the set's model if one must be made.
    pub(super) async fn bind(&self, queue: &Queue, job: Job, custom_data: Option<String>) -> Result<Option<Accepted>> {
        queue.binds.run((job, custom_data), &queue.turn, |jobs| self.bind_all(jobs)).await
    }

    async fn bind_all(&self, jobs: Vec<(Job, Option<String>)>) -> Vec<Result<Option<Accepted>>> {
        let (jobs, data): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        let (answers, custom_data) = (vec![None; jobs.len()], data.into_iter().flatten().next_back());
        let mut batch = Binding { jobs, custom_data, answers, raising: None, raised: None };
        let mut rest = Error::Unknown(format!("the scale set {} does not show its new instances yet", self.site));
        for round in (0..ROUNDS).rev() {
            match self.round(&mut batch, round == 0).await {
                Ok(_) if batch.answers.iter().all(Option::is_some) => break,
                Ok(pause) => sleep(pause).await,
                Err(error) if error.is_stale() => {}
                Err(error) => {
                    rest = error.doubt_if(batch.raised.is_some());
                    break;
                }
            }
        }
        // A repeated adoption may have been written by an earlier call, which this one could not check.
        let failed = |job: &Job| Err(rest.clone().doubt_if(job.repeat && job.want != Want::Any));
        batch.answers.into_iter().zip(&batch.jobs).map(|(answer, job)| answer.unwrap_or_else(|| failed(job))).collect()
    }

    /// Reads the set, makes at most one write, and says how long to wait before the next round.
    async fn round(&self, batch: &mut Binding, last: bool) -> Result<Duration> {
        let pause = self.account.arm.beat / 2;
        let failure = self.follow(batch).await?;
        let (set, instances) = self.read().await.map_err(Error::not_sent)?;
        // A set allows four writes a minute, so one binds all the new instances.
        if batch.raising.is_some() && Some(instances.len()) < set.sku.capacity && !last {
            return Ok(pause);
        }
        let open: Vec<usize> = (0..batch.jobs.len()).filter(|at| batch.answers[*at].is_none()).collect();
        let jobs: Vec<&Job> = open.iter().map(|at| &batch.jobs[*at]).collect();
        let Plan { verdicts, write } =
            binding::plan(&set, &instances, &Owner::of(&batch.jobs[0].tags), &jobs, Timestamp::now());

        if let Some(Write::Bind(tags)) = &write {
            self.account.change_set(&self.site, &set, &json!({"tags": tags})).await?;
        }
        for (at, verdict) in open.into_iter().zip(verdicts) {
            batch.answers[at] = match verdict {
                Verdict::Has(place) => {
                    let (instance, tags) = (&instances[place], batch.jobs[at].tags.clone());
                    let vm = Some(instance.describe(instance, &self.site, Some(&set), tags).vm);
                    Some(Ok(Some(Accepted { vm, note: Some(note(&set, instance, batch.raised)) })))
                }
                Verdict::Nothing => Some(Ok(None)),
                Verdict::Refused(cause) if failure.is_none() => Some(Err(self.refusal(&cause))),
                _ => failure.as_ref().map(|fault| Err(self.refusal(&format!("Azure failed with {fault}")))),
            };
        }
        match write.filter(|_| failure.is_none()) {
            Some(Write::StopOverprovisioning(tags)) => {
                let change = json!({"tags": tags, "properties": {"overprovision": false}});
                self.account.arm.finish(self.account.change_set(&self.site, &set, &change).await?).await?;
            }
            Some(Write::Raise(capacity, tags)) => {
                let mut change = json!({"tags": tags, "sku": {"capacity": capacity}});
                if let Some(data) = &batch.custom_data {
                    change["properties"] = json!({"virtualMachineProfile": {"osProfile": {"customData": data}}});
                }
                batch.raising = self.account.change_set(&self.site, &set, &change).await?;
                batch.raised = Some(capacity);
            }
            Some(Write::Bind(_)) => {}
            None => return Ok(pause),
        }
        Ok(Duration::ZERO)
    }

    /// Why the raise has failed, if it just has.
    async fn follow(&self, batch: &mut Binding) -> Result<Option<Fault>> {
        let Some(operation) = &mut batch.raising else { return Ok(None) };
        let progress = self.account.arm.progress(operation).await?;
        batch.raising.take_if(|_| progress != Progress::Running);
        Ok(match progress {
            // A later operation carries on the work of one that it preempts.
            Progress::Failed(fault) if fault.code != "OperationPreempted" => Some(fault),
            _ => None,
        })
    }

    /// The set and then its instances, as they are now.
    pub(super) async fn read(&self) -> Result<(ScaleSet, Vec<Resource>)> {
        let set = self.account.set(&self.site, Duration::ZERO).await?;
        let set = set.ok_or_else(|| self.refusal("it does not exist"))?;
        Ok((set, self.account.arm.list(&self.site.states()).await?.items))
    }

    pub(super) fn refusal(&self, cause: &str) -> Error {
        Error::Refused(format!("the scale set {}: {cause}", self.site))
    }

    /// `set` may be old: an entry of its ledger holds for as long as the instance exists.
    pub(super) async fn find_instance(&self, set: &ScaleSet, vm: &VmRef) -> Result<Option<(Resource, OwnedVm)>> {
        let mut set = set.clone();
        if number_of(&set, vm).is_none() {
            let Some(now) = self.account.set(&self.site, Duration::ZERO).await? else { return Ok(None) };
            set = now;
        }
        let ledger = Ledger::read(&set);
        let numbered = vm.id.as_ref().and_then(|id| id.split_once('/')?.0.parse().ok());
        let Some(number) = numbered.or(number_of(&set, vm)) else { return Ok(None) };
        let Some(instance) = self.account.vm(&self.site, &number.to_string()).await? else { return Ok(None) };
        let tags = super::recognise(vm, &instance, ledger.and_then(|ledger| ledger.tags_of(&instance)))?;
        Ok(tags.map(|tags| instance.describe(&instance, &self.site, Some(&set), tags)).map(|owned| (instance, owned)))
    }

    pub(super) async fn delete_instance(&self, queue: &Queue, vm: &VmRef) -> Result<()> {
        let work = async |vms: Vec<VmRef>| {
            self.delete_all(queue, &vms).await.unwrap_or_else(|error| vec![Err(error); vms.len()])
        };
        queue.deletes.run(vm.clone(), &queue.deleting, work).await
    }

    /// Azure lowers the capacity itself. Numbers are used again, so each is checked here, while no create is under way.
    async fn delete_all(&self, queue: &Queue, vms: &[VmRef]) -> Result<Vec<Result<()>>> {
        let turn = queue.turn.lock().await;
        let (set, instances) = self.read().await?;
        let ledger = Ledger::read(&set);
        let listed: HashMap<_, _> = instances
            .iter()
            .filter_map(|instance| {
                ledger.as_ref()?.tags_of(instance).map(|tags| (tags.machine.name.clone(), (instance, tags)))
            })
            .collect();
        let doomed = join_all(vms.iter().map(async |vm| -> Result<Option<String>> {
            let instance = match listed.get(&vm.machine) {
                Some((instance, tags)) => {
                    super::recognise(vm, instance, Some(tags.clone()))?.map(|_| (*instance).clone())
                }
                None => self.find_instance(&set, vm).await?.map(|(instance, _)| instance),
            };
            let Some(instance) = instance else { return Ok(None) };
            self.account.save_disks(&self.site, &instance).await?;
            Ok(Some(instance.name().to_owned()))
        }))
        .await;

        let numbers: Vec<&String> = doomed.iter().flatten().flatten().collect();
        let mut operation = None;
        if !numbers.is_empty() {
            let (path, body) = (format!("{}/delete", self.site.path()), json!({"instanceIds": numbers}));
            operation = self.account.arm.write(Method::POST, &path, Only::Always, Some(&body)).await?.operation();
        }
        drop(turn);
        let end = self.account.arm.finish(operation).await;
        Ok(doomed.into_iter().map(|number| number?.map_or(Ok(()), |_| end.clone())).collect())
    }
}

/// The instance number that the set's ledger has for a machine.
fn number_of(set: &ScaleSet, vm: &VmRef) -> Option<u64> {
    let ledger = Ledger::read(set)
        .filter(|Ledger { owner, .. }| owner.installation == vm.installation && owner.pool == vm.pool)?;
    ledger.machines.iter().find(|(_, machine)| machine.name == vm.machine).map(|((number, _), _)| *number)
}

fn note(set: &ScaleSet, instance: &Resource, raised: Option<usize>) -> String {
    let capacity = match raised {
        Some(capacity) => format!("whose capacity was raised to {capacity}"),
        None => format!("which already had it, at capacity {}", set.sku.capacity.unwrap_or_default()),
    };
    let turned_off = set.tags.as_ref().is_some_and(|tags| tags.contains_key(OVERPROVISION_TAG));
    let overprovision = if turned_off { "; herdbook has turned off the set's overprovision" } else { "" };
    let number = instance.name();
    format!("instance {number} of a Uniform scale set, {capacity}; Azure names the VM and its Node{overprovision}")
}
