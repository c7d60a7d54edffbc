//! Template fields that identify one VM, and that every VM of a pool would share.
//!
//! A template that is exported from a live VM has them, as KubeVirt writes the firmware's UUID and serial into each spec.
//! The CRD refuses a new or changed value. The API server keeps accepting a stored one, for which the pool gets a warning.

use herdbook_actors::UNCHANGED_OR;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::providers::Pool;

const CONDITION: &str = "SharedIdentity";
/// Paths under `virtualMachine`, in which `*` stands for each item of a list.
const FIELDS: [&str; 3] = [
    "template.spec.domain.devices.interfaces.*.macAddress",
    "template.spec.domain.firmware.serial",
    "template.spec.domain.firmware.uuid",
];
const ADVICE: &str = "would be the same in every VM: remove it, and KubeVirt assigns each VM its own";
const DESCRIPTION: &str = "See the API reference of KubeVirt.";
/// The API server needs both bounds to estimate the cost of a rule. A value in a later item only gets the warning.
const CHECKED_ITEM_COUNT: usize = 32;
const MAX_VALUE_LENGTH: usize = 1024;

/// Returns the schema of `virtualMachine`, which accepts anything but a value in one of [`FIELDS`].
pub fn build_template_schema(_: &mut SchemaGenerator) -> Schema {
    let mut schema = json!({});
    for path in FIELDS {
        let field = path.rsplit('.').next().unwrap_or(path);
        let leaf = json!({
            "type": "string",
            "maxLength": MAX_VALUE_LENGTH,
            "description": "Must be unset, as every VM of the pool would have the same value.",
        });
        // The items of a list have no `oldSelf`, so their rule is on the list.
        let (rule_path, mut checked, rule) = match path.split_once(".*.") {
            Some((list_path, _)) => {
                let list = json!({"type": "array", "description": DESCRIPTION, "items": wrap_in_object(leaf, field)});
                (list_path, list, build_list_rule(field))
            }
            None => (path, leaf, format!("{UNCHANGED_OR}self == ''")),
        };
        checked["x-kubernetes-validations"] =
            json!([{"rule": rule, "optionalOldSelf": true, "message": format!("{field} {ADVICE}")}]);
        let nested = rule_path.rsplit('.').fold(checked, wrap_in_object);
        json_patch::merge(&mut schema, &nested);
    }
    let mut schema = Schema::try_from(schema).unwrap_or_default();
    schema.remove("description");
    schema
}

/// Returns a rule that each item's `field` is empty or unchanged. It uses indexes, because CEL can neither compare
/// items that have unknown fields nor bound the cost of iterating over an optional `oldSelf`.
fn build_list_rule(field: &str) -> String {
    let indexes: Vec<_> = (0..CHECKED_ITEM_COUNT).collect();
    format!(
        "{indexes:?}.all(i, i >= size(self) || self[i].?{field}.orValue('') == '' \
         || oldSelf.hasValue() && i < size(oldSelf.value()) && has(oldSelf.value()[i].{field}) \
         && oldSelf.value()[i].{field} == self[i].{field})"
    )
}

fn wrap_in_object(schema: Value, property: &str) -> Value {
    json!({
        "type": "object", "description": DESCRIPTION, "properties": {property: schema},
        "x-kubernetes-preserve-unknown-fields": true,
    })
}

/// Fails if `template` sets one of [`FIELDS`].
pub fn check_template(template: &Value) -> Result<(), String> {
    let set: Vec<&str> = FIELDS.into_iter().filter(|path| is_set(template, path)).collect();
    if set.is_empty() { Ok(()) } else { Err(format!("in virtualMachine, each of {} {ADVICE}", set.join(", "))) }
}

/// Sets or clears the pool's warning about `template`.
pub fn update_warning(pool: &Pool, template: &Value) {
    match check_template(template) {
        Ok(()) => pool.clear_warning(CONDITION),
        Err(message) => pool.set_warning(CONDITION, "FixedInTemplate", message),
    }
}

fn is_set(value: &Value, path: &str) -> bool {
    match path.split_once('.') {
        Some(("*", rest)) => value.as_array().is_some_and(|items| items.iter().any(|item| is_set(item, rest))),
        Some((field, rest)) => is_set(&value[field], rest),
        None => value[path].as_str().is_some_and(|text| !text.is_empty()),
    }
}
