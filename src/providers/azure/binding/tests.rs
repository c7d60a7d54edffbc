use herdbook_actors::{Identity, PoolKey, machine_name};
use serde_json::json;

use super::*;

fn job(serial: u64, want: Want) -> Job {
    let name = machine_name("workers", 1, serial);
    let machine = Identity { name, serial, template: "0123456789ab".into(), ..Identity::default() };
    Job {
        tags: Tags { installation: "one".into(), pool: PoolKey::new("default", "workers"), machine },
        want,
        repeat: false,
    }
}

fn instance(number: u64, vm_id: &str) -> Resource {
    serde_json::from_value(json!({"id": format!("set/{number}"), "properties": {"vmId": vm_id}})).unwrap()
}

/// A set whose instances 0 to `bound` are the machines with those serials.
fn set(capacity: usize, bound: u64, state: &str) -> ScaleSet {
    let set =
        json!({"sku": {"capacity": capacity}, "properties": {"overprovision": false, "provisioningState": state}});
    let mut set: ScaleSet = serde_json::from_value(set).unwrap();
    let machines = (0..bound).map(|n| ((n, "aaaaaa".into()), job(n, Want::Any).tags.machine)).collect();
    set.tags = Ledger { owner: Owner::of(&job(0, Want::Any).tags), machines }.write(&set);
    set
}

fn planned(set: &ScaleSet, instances: &[Resource], jobs: &[Job]) -> Plan {
    plan(set, instances, &Owner::of(&jobs[0].tags), &jobs.iter().collect::<Vec<_>>(), NOW)
}

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// Adds the tag of a scale-out by `pending_count` instances at `NOW`.
fn add_scale_out(mut set: ScaleSet, pending_count: usize) -> ScaleSet {
    let scale_out = ScaleOut::new(set.sku.capacity.unwrap(), pending_count, NOW, None);
    set.tags.as_mut().unwrap().insert(SCALE_OUT_TAG.into(), scale_out.to_string());
    set
}

#[test]
fn a_short_list_neither_lowers_the_capacity_nor_forgets_a_machine() {
    let (set, one) = (set(3, 3, "Succeeded"), [instance(0, "aaaaaa")]);
    assert_eq!(planned(&set, &one, &[job(7, Want::Any)]), Plan { verdicts: vec![Verdict::Open], write: None });
    let jobs: Vec<Job> = (7..10).map(|serial| job(serial, Want::Any)).collect();
    let Some(Write::Raise(4, tags)) = planned(&set, &one, &jobs).write else { panic!("no raise to 4") };
    assert_eq!(tags["herdbook-machines-0"], set.tags.unwrap()["herdbook-machines-0"]);
}

#[test]
fn an_instance_that_reuses_a_number_is_not_the_old_machine() {
    let plan = planned(&add_scale_out(set(1, 1, "Succeeded"), 1), &[instance(0, "bbbbbb")], &[job(7, Want::Any)]);
    let Some(Write::Bind(tags)) = plan.write else { panic!("{plan:?}") };
    let name = machine_name("", 1, 7);
    assert_eq!(tags["herdbook-machines-0"], format!("0123456789ab 0:bbbbbb:{name}:7"));
}

#[test]
fn an_instance_asked_for_by_number_is_not_given_to_another() {
    let jobs = [job(1, Want::Any), job(2, Want::Numbered("0".into()))];
    let plan = planned(&add_scale_out(set(2, 0, "Succeeded"), 2), &[instance(0, "a"), instance(1, "b")], &jobs);
    assert_eq!(plan.verdicts, [Verdict::Has(1), Verdict::Has(0)]);
}

#[test]
fn spare_instances_of_overprovisioning_are_not_taken() {
    let plan =
        planned(&add_scale_out(set(1, 0, "Updating"), 1), &[instance(0, "a"), instance(1, "b")], &[job(1, Want::Any)]);
    assert_eq!(plan, Plan { verdicts: vec![Verdict::Open], write: None });
}

#[test]
fn capacity_left_by_a_failure_is_tried_again_but_never_for_more_than_was_asked() {
    let one = [job(1, Want::Any)];
    assert!(matches!(planned(&set(1, 0, "Failed"), &[], &one).write, Some(Write::Raise(1, _))));
    let plan = planned(&set(2, 0, "Failed"), &[], &one);
    assert!(matches!(plan, Plan { write: None, ref verdicts } if matches!(verdicts[..], [Verdict::Refused(_)])));
}

#[test]
fn no_instance_is_made_that_could_not_be_named() {
    let jobs: Vec<Job> = (0..600).map(|serial| job(serial, Want::Any)).collect();
    let plan = planned(&set(0, 0, "Succeeded"), &[], &jobs);
    let open = plan.verdicts.iter().filter(|verdict| **verdict == Verdict::Open).count();
    assert!((450..600).contains(&open), "{open}");
    assert!(matches!(plan.write, Some(Write::Raise(capacity, _)) if capacity == open));
}

#[test]
fn create_takes_instance_only_if_its_creation_time_is_within_the_scale_out() {
    for (offset_seconds, expected) in [(-301, false), (-300, true), (3600, true), (3601, false)] {
        let mut unbound = instance(0, "a");
        unbound.properties.time_created = Some((NOW + jiff::SignedDuration::from_secs(offset_seconds)).to_string());
        let plan = planned(&add_scale_out(set(1, 0, "Succeeded"), 1), &[unbound], &[job(1, Want::Any)]);
        assert_eq!(plan.verdicts == [Verdict::Has(0)], expected, "{offset_seconds}: {plan:?}");
    }
}

#[test]
fn create_takes_no_instance_if_more_appear_than_the_scale_out_added() {
    let instances = [instance(0, "a"), instance(1, "b")];
    let plan = planned(&add_scale_out(set(2, 0, "Succeeded"), 1), &instances, &[job(1, Want::Any)]);
    assert!(matches!(&plan.verdicts[..], [Verdict::Refused(cause)] if cause.contains("(0, 1)")), "{plan:?}");
}

#[test]
fn partial_binding_lowers_the_pending_count() {
    let plan = planned(&add_scale_out(set(3, 0, "Updating"), 3), &[instance(0, "a")], &[job(1, Want::Any)]);
    let Some(Write::Bind(tags)) = plan.write else { panic!("{plan:?}") };
    assert_eq!(tags[SCALE_OUT_TAG], "3:2:1799999700:1800003600");
}

#[test]
fn capacity_is_not_raised_during_a_scale_out_by_someone_else() {
    let jobs: Vec<Job> = (0..3).map(|serial| job(serial, Want::Any)).collect();
    assert_eq!(planned(&set(2, 0, "Creating"), &[], &jobs).write, None);
}

#[test]
fn scale_out_of_release_0_1_0_is_finished_only_at_its_own_capacity() {
    for (tag, expected) in [("2", Verdict::Has(1)), ("3", Verdict::Nothing)] {
        let mut set = set(2, 1, "Succeeded");
        set.tags.as_mut().unwrap().insert(SCALE_OUT_TAG.into(), tag.into());
        let plan = planned(&set, &[instance(0, "aaaaaa"), instance(1, "b")], &[job(1, Want::Earlier)]);
        assert_eq!(plan.verdicts, [expected]);
    }
}
