//! Reads the parts that all controllers' objects have. A field of another type than expected counts as absent.

use std::collections::BTreeMap;

use herdbook_actors::recorded::*;
use herdbook_actors::{Annotation, Name, RemovalReason, Span, Status, clip};
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::objects::{Meta, parsed};
use crate::providers::is_object_name;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Raw<'a> {
    #[serde(default)]
    pub api_version: String,
    #[serde(default)]
    pub kind: String,
    #[serde(borrow)]
    pub metadata: Meta<'a>,
    #[serde(default)]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

/// A condition of an object's status.
#[derive(Clone, Copy)]
pub struct Condition<'a>(&'a Value);

/// A text that is there and not empty.
pub fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

pub fn name(value: &Value) -> Option<Name> {
    text(value).map(|text| clipped(text.to_owned()).into())
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// In milliseconds since the Unix epoch.
pub fn time(text: Option<&str>) -> Option<i64> {
    Some(text?.parse::<jiff::Timestamp>().ok()?.as_millisecond())
}

pub fn span(value: &Value) -> Option<Span> {
    text(value)?.parse().ok()
}

/// On one line, and short enough to keep.
pub fn clipped(text: String) -> String {
    let mut line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    clip(&mut line);
    line
}

/// The owner's own word on why a machine goes.
pub fn stated(reason: RemovalReason, text: String) -> Statement {
    Statement { reason, inferred: false, decisive: true, text: clipped(text) }
}

/// A trace of why a machine goes, which a fall of the count outweighs.
pub fn hinted(reason: RemovalReason, text: String) -> Statement {
    Statement { inferred: true, decisive: false, ..stated(reason, text) }
}

pub fn selector(value: &Value) -> Selector {
    let labels = value["matchLabels"].as_object().into_iter().flatten().map(|(key, value)| Requirement {
        key: key.clone(),
        values: vec![value.as_str().unwrap_or_default().to_owned()],
        negated: false,
    });
    let expressions = items(&value["matchExpressions"]).iter().map(|expression| Requirement {
        key: text(&expression["key"]).unwrap_or_default().to_owned(),
        values: items(&expression["values"]).iter().filter_map(Value::as_str).map(str::to_owned).collect(),
        negated: matches!(text(&expression["operator"]), Some("NotIn" | "DoesNotExist")),
    });
    Selector(labels.chain(expressions).collect())
}

impl Raw<'_> {
    pub fn id(&self, api: Api) -> Id {
        Source::new(api, &self.kind).id(&self.metadata.namespace, &self.metadata.name)
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        parsed(self.metadata.labels)
    }

    pub fn created(&self) -> Option<i64> {
        time(self.metadata.creation_timestamp.as_deref())
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The API server takes any text for an owner's name, and that name can become a pool's.
    pub fn owners(&self) -> Vec<Owner> {
        let all: Vec<Owner> = parsed(self.metadata.owner_references);
        all.into_iter().filter(|owner| is_object_name(&owner.name)).collect()
    }

    /// The name of its owner of this kind.
    pub fn owner(&self, kind: &str) -> Option<String> {
        self.owners().into_iter().find(|owner| owner.kind == kind).map(|owner| owner.name)
    }

    /// Cluster API keeps its present conditions in one of three places, by version.
    pub fn condition(&self, kind: &str) -> Option<Condition<'_>> {
        let status = &self.status;
        let lists = [&status["v1beta2"], status, &status["deprecated"]["v1beta1"]];
        let mut all = lists.into_iter().flat_map(|list| items(&list["conditions"]));
        all.find(|condition| condition["type"] == kind).map(Condition)
    }

    pub fn condition_if(&self, kind: &str, status: Status) -> Option<Condition<'_>> {
        self.condition(kind).filter(|condition| condition.status() == status)
    }

    pub fn mark(&self, key: &str, counts: impl Fn(&str) -> bool) -> Option<Box<Annotation>> {
        let mut mark = self.metadata.annotation(key, counts)?;
        clip(&mut mark.value);
        Some(Box::new(mark))
    }

    /// It as a group with the count `spec.replicas`. `revision` is the annotation that orders sets.
    pub fn group(&self, api: Api, tier: Tier, revision: &str) -> Group {
        let revision = self.metadata.annotations.get(revision).and_then(|revision| revision.parse().ok());
        Group {
            id: self.id(api),
            tier,
            replicas: self.spec["replicas"].as_u64().and_then(|replicas| replicas.try_into().ok()),
            edit: self.metadata.edit(&["spec", "replicas"]),
            revision: (revision.unwrap_or(0), self.created().unwrap_or(0)),
            life: if self.is_deleting() { Life::Deleting } else { Life::Present },
            ..Group::default()
        }
    }

    /// With a set's selector, unless that would take every machine.
    pub fn group_object(&self, home: Home, group: Group) -> GroupObject {
        let selector =
            Some(selector(&self.spec["selector"])).filter(|found| group.tier == Tier::Set && !found.0.is_empty());
        GroupObject { home, group, selector, marks: Vec::new(), instances: Vec::new() }
    }

    pub fn machine(&self) -> MachineObject {
        MachineObject {
            name: self.metadata.name.clone(),
            uid: self.metadata.uid.clone(),
            labels: self.labels(),
            created: self.created(),
            provider_id: name(&self.spec["providerID"]),
            deleting: self.is_deleting(),
            ..MachineObject::default()
        }
    }
}

impl<'a> Condition<'a> {
    pub fn status(self) -> Status {
        match text(&self.0["status"]) {
            Some("True") => Status::True,
            Some("False") => Status::False,
            _ => Status::Unknown,
        }
    }

    pub fn reason(self) -> &'a str {
        text(&self.0["reason"]).unwrap_or_default()
    }

    fn detail(self) -> Option<String> {
        let parts: Vec<&str> = ["reason", "message"].into_iter().filter_map(|part| text(&self.0[part])).collect();
        (!parts.is_empty()).then(|| clipped(parts.join(": ")))
    }

    /// `TYPE=STATUS (REASON: MESSAGE)`.
    pub fn describe(self) -> String {
        let detail = self.detail().map(|detail| format!(" ({detail})")).unwrap_or_default();
        format!("{}={:?}{detail}", text(&self.0["type"]).unwrap_or_default(), self.status())
    }

    /// Of a Node's Ready condition, or a copy of it.
    pub fn health(self) -> NodeHealth {
        let failing = (self.status() != Status::True).then_some(self);
        NodeHealth {
            ready: self.status(),
            trouble: failing.and_then(Condition::detail),
            since: failing.and_then(|failing| time(text(&failing.0["lastTransitionTime"]))),
        }
    }
}
