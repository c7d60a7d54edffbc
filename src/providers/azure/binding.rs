//! The rule for a Uniform scale set: given what Azure holds, which instance each machine gets, and the next write.
//!
//! It depends on nothing but that, so a create can be repeated, or killed at any point.

use std::collections::{BTreeMap, HashMap};

use herdbook_actors::{Name, Tags};
use jiff::Timestamp;

use super::ledger::{Key, Ledger, Owner, key};
use super::model::{AzureTags, Resource, ScaleSet};
use super::scale_out::{SCALE_OUT_TAG, ScaleOut, UnboundInstances};

/// The tags by which AKS and Cluster API mark the sets that they manage.
const MANAGERS: [&str; 2] = ["aks-managed-", "sigs.k8s.io_cluster-api-provider-azure_cluster_"];

/// A machine that needs an instance.
#[derive(Clone, Debug)]
pub struct Job {
    pub tags: Tags,
    pub want: Want,
    pub repeat: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Want {
    /// One that herdbook has created and that no machine has, or else a new one.
    Any,
    /// The one that an earlier call made for it, if there is one.
    Earlier,
    /// The one with this number.
    Numbered(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The instance at this place in the list is the machine's, once the plan's write is made.
    Has(usize),
    /// No earlier call has made one.
    Nothing,
    Refused(String),
    /// Ask again after the write, or after a while.
    Open,
}

#[derive(Debug, PartialEq)]
pub enum Write {
    /// Changes only the tags.
    Bind(AzureTags),
    StopOverprovisioning(AzureTags),
    /// Never below the capacity that was read.
    Raise(usize, AzureTags),
}

#[derive(Debug, PartialEq)]
pub struct Plan {
    /// One for each job.
    pub verdicts: Vec<Verdict>,
    pub write: Option<Write>,
}

/// All jobs are of `owner`.
pub fn plan(set: &ScaleSet, instances: &[Resource], owner: &Owner, jobs: &[&Job], now: Timestamp) -> Plan {
    let mut draft = match Draft::new(set, instances, owner) {
        Ok(draft) => draft,
        Err(cause) => {
            let verdict =
                |job: &&Job| if job.want == Want::Earlier { Verdict::Nothing } else { Verdict::Refused(cause.clone()) };
            return Plan { verdicts: jobs.iter().map(verdict).collect(), write: None };
        }
    };
    let mut verdicts = vec![Verdict::Open; jobs.len()];
    let before = draft.ledger.machines.len();
    // An instance that is asked for by number must not go to a machine that would take any.
    let mut order: Vec<usize> = (0..jobs.len()).collect();
    order.sort_by_key(|at| (!matches!(jobs[*at].want, Want::Numbered(_)), jobs[*at].tags.machine.serial));
    for at in order {
        verdicts[at] = draft.serve(jobs[at]);
    }
    // The tag of a scale-out that created nothing must not claim the instances of someone else's.
    let has_stale_tag = draft.scale_out.is_some() && draft.is_scale_out_finished() && !set.is_busy();
    let write = if draft.ledger.machines.len() > before || has_stale_tag {
        draft.build_tags().map(Write::Bind)
    } else {
        draft.grow(jobs, &mut verdicts, now)
    };
    Plan { verdicts, write }
}

/// The tag by which another controller marks `set` as its own.
pub fn find_manager_tag(set: &ScaleSet) -> Option<&String> {
    set.tags.as_ref()?.keys().find(|name| MANAGERS.iter().any(|prefix| name.starts_with(prefix)))
}

struct Draft<'a> {
    set: &'a ScaleSet,
    instances: &'a [Resource],
    capacity: usize,
    /// The instances that are not being deleted.
    live: usize,
    scale_out: Option<ScaleOut>,
    ledger: Ledger,
    /// Each machine of the ledger, and where in the list its instance is.
    bound: HashMap<Name, Option<usize>>,
    unbound: UnboundInstances,
}

impl<'a> Draft<'a> {
    fn new(set: &'a ScaleSet, instances: &'a [Resource], owner: &Owner) -> Result<Draft<'a>, String> {
        let capacity = set.sku.capacity.ok_or("Azure does not say what its capacity is")?;
        let ledger = Ledger::read(set).filter(|ledger| ledger.owner == *owner || capacity + instances.len() > 0);
        if let Some(other) = ledger.as_ref().filter(|ledger| ledger.owner != *owner) {
            return Err(format!("it belongs to {}, and a Uniform set serves one pool", other.owner));
        }
        let scale_out = ledger.as_ref().and_then(|ledger| ScaleOut::read(set, ledger));
        let mut ledger = ledger.unwrap_or_else(|| Ledger::new(owner));

        let mut listed: BTreeMap<Key, usize> =
            instances.iter().enumerate().filter_map(|(at, instance)| Some((key(instance)?, at))).collect();
        let live = listed.values().filter(|at| !instances[**at].is_deleting()).count();
        // Only a list that accounts for the whole capacity shows that an instance is gone.
        if live >= capacity {
            ledger.machines.retain(|key, _| listed.contains_key(key));
        }
        let bound = ledger.machines.iter().map(|(key, machine)| (machine.name.clone(), listed.remove(key))).collect();
        let unbound = UnboundInstances::classify(instances, &ledger, scale_out.as_ref());
        Ok(Draft { set, instances, capacity, live, scale_out, ledger, bound, unbound })
    }

    fn count_pending(&self) -> usize {
        self.scale_out.as_ref().map_or(0, |scale_out| scale_out.pending_count)
    }

    /// Returns true if every instance of the capacity is listed, and none of the scale-out is left without a machine.
    fn is_scale_out_finished(&self) -> bool {
        self.unbound.created.is_empty() && self.live >= self.capacity
    }

    /// The set's tags with the new bindings and what remains of the scale-out.
    fn build_tags(&self) -> Option<AzureTags> {
        let mut tags = self.ledger.write(self.set)?;
        match self.scale_out.as_ref().filter(|_| self.count_pending() > 0 && !self.is_scale_out_finished()) {
            Some(scale_out) => tags.insert(SCALE_OUT_TAG.into(), scale_out.to_string()),
            None => tags.remove(SCALE_OUT_TAG),
        };
        Some(tags)
    }

    fn serve(&mut self, Job { tags, want, .. }: &Job) -> Verdict {
        if let Some(place) = self.bound.get(&tags.machine.name) {
            return place.map_or(Verdict::Open, Verdict::Has);
        }
        let manager = find_manager_tag(self.set);
        let UnboundInstances { created, unmanaged } = &self.unbound;
        let awaits_instances = self.live < self.capacity && self.count_pending() > 0 && !self.set.has_failed();
        let key = match (want, manager) {
            (Want::Numbered(number), _) => {
                match unmanaged.keys().chain(created.keys()).find(|(free, _)| number.parse() == Ok(*free)) {
                    Some(key) => key.clone(),
                    None => return Verdict::Refused(format!("it has no instance {number} that is not yet a machine")),
                }
            }
            (Want::Earlier, _) if self.scale_out.is_none() || manager.is_some() => return Verdict::Nothing,
            (_, Some(tag)) => {
                return Verdict::Refused(format!("its tag {tag} says that another controller manages it"));
            }
            // Azure is about to delete some of these, and does not say which.
            _ if self.live > self.capacity && self.set.is_busy() => return Verdict::Open,
            _ => match created.keys().next() {
                Some(key) => key.clone(),
                None if *want == Want::Any => {
                    let cause = self.unbound.describe_unmanaged().filter(|_| !awaits_instances);
                    return cause.map_or(Verdict::Open, Verdict::Refused);
                }
                None if self.live < self.capacity && self.set.is_busy() => return Verdict::Open,
                None => return Verdict::Nothing,
            },
        };
        self.ledger.machines.insert(key.clone(), tags.machine.clone());
        if self.ledger.write(self.set).is_none() {
            self.ledger.machines.remove(&key);
            return Verdict::Refused(FULL.into());
        }
        let place = self.unbound.created.remove(&key);
        if let Some(scale_out) = self.scale_out.as_mut().filter(|_| place.is_some()) {
            scale_out.pending_count -= 1;
        }
        let place = place.or_else(|| self.unbound.unmanaged.remove(&key));
        self.bound.insert(tags.machine.name.clone(), place);
        place.map_or(Verdict::Open, Verdict::Has)
    }

    /// The write that makes instances for the machines that still have none.
    fn grow(&self, jobs: &[&Job], verdicts: &mut [Verdict], now: Timestamp) -> Option<Write> {
        let needs = |at: &usize| jobs[*at].want == Want::Any && !self.bound.contains_key(&jobs[*at].tags.machine.name);
        let mut needy: Vec<usize> = (0..jobs.len()).filter(needs).filter(|at| verdicts[*at] == Verdict::Open).collect();
        // Instances that someone else has requested may not be listed yet.
        let has_other_scale_out =
            self.set.is_busy() && self.capacity > self.ledger.machines.len() + self.count_pending();
        let has_unbound = !self.unbound.created.is_empty() || !self.unbound.unmanaged.is_empty();
        if needy.is_empty() || has_unbound || has_other_scale_out {
            return None;
        }
        let counts: Vec<usize> = (1..=needy.len()).collect();
        let room = counts.partition_point(|count| self.has_room(needy[..*count].iter().map(|at| jobs[*at])));
        needy.drain(room..).for_each(|at| verdicts[at] = Verdict::Refused(FULL.into()));

        let mut tags = self.ledger.write(self.set).filter(|_| room > 0)?;
        let wanted = self.live + room;
        // A failed operation can leave capacity with no instances behind it. Writing it again has Azure try again.
        let hollow = self.set.has_failed() && self.instances.len() < self.capacity;
        if self.set.properties.overprovision != Some(false) {
            tags.insert(OVERPROVISION_TAG.into(), "turned off".into());
            Some(Write::StopOverprovisioning(tags))
        } else if wanted > self.capacity || hollow && wanted == self.capacity {
            tags.insert(SCALE_OUT_TAG.into(), ScaleOut::new(wanted, room, now, self.scale_out.as_ref()).to_string());
            Some(Write::Raise(wanted, tags))
        } else {
            let (capacity, live) = (self.capacity, self.live);
            let cause = format!("it has failed with a capacity of {capacity} and {live} instances: make the two agree");
            needy.into_iter().filter(|_| hollow).for_each(|at| verdicts[at] = Verdict::Refused(cause.clone()));
            None
        }
    }

    /// No instance may be made that the ledger cannot take.
    fn has_room<'j>(&self, jobs: impl Iterator<Item = &'j Job>) -> bool {
        // Azure skips numbers, so leave each one more digit.
        let first = self
            .ledger
            .machines
            .keys()
            .next_back()
            .map_or(0, |(last, _)| last.saturating_mul(10))
            .clamp(1000, u64::MAX / 2);
        let mut ledger = self.ledger.clone();
        ledger.machines.extend((first..).zip(jobs).map(|(n, job)| ((n, "000000".into()), job.tags.machine.clone())));
        let mut set = self.set.clone();
        set.tags
            .get_or_insert_default()
            .extend([OVERPROVISION_TAG, SCALE_OUT_TAG].map(|name| (name.into(), String::new())));
        ledger.write(&set).is_some()
    }
}

/// Says that herdbook has turned the set's overprovisioning off. It is written by the same call, so that the journal
/// hears of it whatever becomes of that create.
pub const OVERPROVISION_TAG: &str = "herdbook-overprovision";

const FULL: &str = "its 50 tags have no room to name another machine: use a second pool, or a Flexible set";

#[cfg(test)]
mod tests;
