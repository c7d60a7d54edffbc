//! The list of providers, and what can be said of a provider section with no cluster at hand.

use std::sync::Arc;

use herdbook_actors::{Blueprint, PoolKey};
use serde_json::{Map, Value, json};

use super::session::{Binder, binder, parse};
use super::{Driver, Setup};

/// Every provider.
pub(super) const KINDS: &[Kind] = &[
    // One line for each.
    Kind::of::<super::kubevirt::KubeVirt>(),
    Kind::of::<super::vsphere::Vsphere>(),
    Kind::of::<super::azure::Azure>(),
    Kind::of::<super::libvirt::Libvirt>(),
];

/// The operator's settings for providers, which no pool may choose. Each provider flattens its own in here.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ProviderFlags {
    #[command(flatten)]
    pub azure: super::azure::Flags,
}

/// A [`Driver`] with its types erased.
pub(super) struct Kind {
    pub name: &'static str,
    pub start: fn(&Setup) -> Arc<dyn Binder>,
    blueprint: fn(&PoolKey, &Value) -> Result<Blueprint, String>,
    schema: fn() -> Value,
}

impl Kind {
    const fn of<D: Driver>() -> Kind {
        Kind {
            name: D::NAME,
            start: binder::<D>,
            blueprint: |pool, written| {
                D::blueprint(pool, &parse::<D>(written)?, written)
                    .map_err(|fault| format!("spec.provider.{}: {fault}", D::NAME))
            },
            schema: crate::cluster::schema::structural::<D::Section>,
        }
    }
}

/// Checks a pool's `spec.provider`, and gives what the rules need to know of it. It calls nothing.
pub fn blueprint(pool: &PoolKey, provider: &Value) -> Result<Blueprint, String> {
    let (kind, written) = choose(provider)?;
    (kind.blueprint)(pool, &without_nulls(written))
}

/// One way of applying a file keeps its nulls and another drops them, which must not start a rollout.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, value)| !value.is_null());
            set.map(|(name, value)| (name.clone(), without_nulls(value))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        plain => plain.clone(),
    }
}

/// The provider that `spec.provider` names, and its section.
pub(super) fn choose(provider: &Value) -> Result<(&'static Kind, &Value), String> {
    let mut sections = provider.as_object().into_iter().flatten().filter(|(_, section)| !section.is_null());
    match (sections.next(), sections.next()) {
        (Some((name, section)), None) => match KINDS.iter().find(|kind| kind.name == name) {
            Some(kind) => Ok((kind, section)),
            None => Err(format!("spec.provider has {name:?}, but must have {}", exactly_one())),
        },
        _ => Err(format!("spec.provider must have {}", exactly_one())),
    }
}

fn exactly_one() -> String {
    format!("exactly one of {}", KINDS.iter().map(|kind| kind.name).collect::<Vec<_>>().join(", "))
}

/// The structural schema of `spec.provider`, for the CRD. It has no defaults, as one would start a rollout.
pub fn schema() -> Value {
    let properties: Map<String, Value> = KINDS.iter().map(|kind| (kind.name.to_owned(), (kind.schema)())).collect();
    let each = |test: fn(&str) -> String| KINDS.iter().map(|kind| test(kind.name)).collect::<Vec<_>>();
    json!({
        "description": format!("Where and how VMs are made: {}.", exactly_one()),
        "type": "object",
        "properties": properties,
        "x-kubernetes-validations": [
            {
                "rule": format!("[{}].exists_one(set, set)", each(|name| format!("has(self.{name})")).join(", ")),
                "message": format!("must have {}", exactly_one()),
            },
            {
                "rule": each(|name| format!("has(self.{name}) == has(oldSelf.{name})")).join(" && "),
                "message": "a pool cannot move to another provider, which would not know its VMs: make a new pool",
            },
        ],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_null_at_any_depth_shapes_no_machine() {
        let of = |metadata: Value, volume: Value| {
            let template = json!({"metadata": metadata, "spec": {"domain": {}, "volumes": [volume]}});
            blueprint(&PoolKey::new("default", "a"), &json!({"kubevirt": {"virtualMachine": {"template": template}}}))
        };
        let plain = of(json!({}), json!({"name": "root"})).unwrap();
        assert_eq!(of(json!({"creationTimestamp": null}), json!({"name": "root", "secret": null})).unwrap(), plain);
        assert_ne!(of(json!({}), json!({"name": "boot"})).unwrap(), plain);
    }
}
