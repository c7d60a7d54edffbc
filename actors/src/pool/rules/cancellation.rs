//! D1, cancelling: a removal whose reason no longer applies ends before the VM is deleted.

use super::Ruling;
use crate::Verdict;
use crate::pool::{CancelCause, Pool, PoolDecision};

pub fn decide_cancellation(pool: &Pool) -> Ruling {
    let last_victim = || pool.index.cancellable_scale_downs.last().filter(|_| pool.missing() > 0);
    let (order, machine) = pool.index.cancellable.first().or_else(last_victim)?;
    let member = pool.members.get(machine)?;
    let ((reason, _), cause) = member.leaving.zip(pool.index.find_cancel_cause(member))?;
    let evidence = match cause {
        CancelCause::BelowReplicas => pool.count.record,
        CancelCause::NoLongerOld => pool.template_record,
        CancelCause::Kept | CancelCause::Unmarked => 0,
    };
    Some(Verdict::new(PoolDecision::CancelRemoval { machine: machine.clone(), reason, cause }, [*order, evidence]))
}
