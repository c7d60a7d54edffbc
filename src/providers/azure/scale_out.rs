//! The evidence that herdbook created an instance of a Uniform scale set.
//!
//! Azure does not report which request created an instance. So the write that raises the capacity also sets a tag:
//!
//! ```text
//! herdbook-growing-to = CAPACITY:PENDING:FROM:UNTIL
//! ```
//! PENDING is the number of instances that the scale-out adds and that have no machine yet. FROM and UNTIL bound their
//! `timeCreated`, in seconds since the Unix epoch.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use jiff::Timestamp;

use super::ledger::{Key, Ledger, key};
use super::model::{Resource, ScaleSet};

pub const SCALE_OUT_TAG: &str = "herdbook-growing-to";
const MAX_CLOCK_SKEW_SECONDS: i64 = 300;
const MAX_CREATION_DELAY_SECONDS: i64 = 3600;
const MAX_NAMED_INSTANCES: usize = 10;

/// A raise of the capacity whose instances do not all have a machine yet.
#[derive(Clone, Debug, PartialEq)]
pub struct ScaleOut {
    capacity: usize,
    pub pending_count: usize,
    creation_times: RangeInclusive<i64>,
}

impl ScaleOut {
    /// `previous` is an unfinished scale-out, whose instances `pending_count` includes.
    pub fn new(capacity: usize, pending_count: usize, now: Timestamp, previous: Option<&ScaleOut>) -> ScaleOut {
        let from = now.as_second() - MAX_CLOCK_SKEW_SECONDS;
        let unexpired = previous.filter(|previous| previous.creation_times.contains(&now.as_second()));
        let from = unexpired.map_or(from, |previous| from.min(*previous.creation_times.start()));
        ScaleOut { capacity, pending_count, creation_times: from..=now.as_second() + MAX_CREATION_DELAY_SECONDS }
    }

    pub fn read(set: &ScaleSet, ledger: &Ledger) -> Option<ScaleOut> {
        let mut fields = set.tags.as_ref()?.get(SCALE_OUT_TAG)?.split(':');
        let capacity: usize = fields.next()?.parse().ok()?;
        let (pending_count, creation_times) = match fields.collect::<Vec<_>>()[..] {
            [count, from, until] => (count.parse().ok()?, from.parse().ok()?..=until.parse().ok()?),
            // Release 0.1.0 wrote only the capacity.
            [] if set.sku.capacity == Some(capacity) => (capacity.saturating_sub(ledger.machines.len()), 0..=i64::MAX),
            _ => return None,
        };
        Some(ScaleOut { capacity, pending_count, creation_times })
    }
}

impl fmt::Display for ScaleOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ScaleOut { capacity, pending_count, creation_times } = self;
        write!(f, "{capacity}:{pending_count}:{}:{}", creation_times.start(), creation_times.end())
    }
}

/// The instances that have no machine and are not being deleted, each with its index in the list of instances.
pub struct UnboundInstances {
    /// Created by the scale-out. Only these may be given to a create.
    pub created: BTreeMap<Key, usize>,
    /// Of any other or of uncertain origin. Only an adoption may take these.
    pub unmanaged: BTreeMap<Key, usize>,
}

impl UnboundInstances {
    pub fn classify(instances: &[Resource], ledger: &Ledger, scale_out: Option<&ScaleOut>) -> UnboundInstances {
        let live = instances.iter().enumerate().filter(|(_, instance)| !instance.is_deleting());
        let keyed = live.filter_map(|(index, instance)| Some((key(instance)?, index)));
        let (mut created, mut unmanaged): (BTreeMap<_, _>, BTreeMap<_, _>) =
            keyed.filter(|(key, _)| !ledger.machines.contains_key(key)).partition(|(_, index)| {
                let time = instances[*index].get_creation_time().map(Timestamp::as_second);
                scale_out.is_some_and(|scale_out| time.is_none_or(|time| scale_out.creation_times.contains(&time)))
            });
        // Someone else scaled the set at the same time, and nothing tells their instances from herdbook's.
        if scale_out.is_some_and(|scale_out| created.len() > scale_out.pending_count) {
            unmanaged.append(&mut created);
        }
        UnboundInstances { created, unmanaged }
    }

    /// Names the unmanaged instances and the ways to resolve them. `None` if there are none.
    pub fn describe_unmanaged(&self) -> Option<String> {
        let named = self.unmanaged.keys().take(MAX_NAMED_INSTANCES).map(|(number, _)| number.to_string());
        let numbers = named.collect::<Vec<_>>().join(", ");
        let rest = match self.unmanaged.len() {
            0 => return None,
            1..=MAX_NAMED_INSTANCES => String::new(),
            count => format!(" and {} more", count - MAX_NAMED_INSTANCES),
        };
        Some(format!(
            "it has instances that are not machines of this pool ({numbers}{rest}), so herdbook does not scale it out: \
             adopt them with spec.adopt, delete them, or restore the set's herdbook-* tags if they were removed"
        ))
    }
}
