//! A HerdMachine.

use std::collections::BTreeMap;

use herdbook_actors::{Card, Flags, Name, Papers};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::meta::{Meta, parsed};
use crate::cluster::keys;

/// What is kept of a HerdMachine.
#[derive(Clone, Debug)]
pub struct CardObject {
    pub namespace: Name,
    pub name: Name,
    pub uid: Name,
    pub version: String,
    pub deleting: bool,
    pub pool_label: Option<String>,
    /// Unset if they are damaged, or are those of a machine with another name or namespace.
    pub papers: Option<Papers>,
    pub flags: Flags,
    pub status: CardStatus,
}

/// What herdbook last saw of the machine. It follows within seconds, and editing it changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CardStatus {
    /// Creating, Joining, Ready, Unhealthy, Draining or Deleting.
    pub phase: String,
    /// Why it was created: ScaleUp, Replacement, Rollout, Overprovision or Adopted.
    #[serde(rename = "createReason")]
    pub create_reason: String,
    /// Why it is leaving, once that is decided.
    #[serde(rename = "removalReason")]
    pub removal_reason: Option<String>,
    /// The name of its Node, once it has joined.
    #[schemars(with = "Option<String>")]
    pub node: Option<Name>,
    /// The provider ID of its VM.
    #[serde(rename = "providerID")]
    #[schemars(with = "Option<String>")]
    pub provider_id: Option<Name>,
    /// Its zone, in a pool that has zones.
    #[schemars(with = "Option<String>")]
    pub zone: Option<Name>,
    /// The state of its VM, from when it has joined until it leaves: Starting, Running, Stopped, Unknown or Failed.
    pub power: Option<String>,
    /// Whether herdbook.io/keep protects it.
    pub kept: bool,
    /// What is wrong with it, or what its removal waits for.
    pub message: Option<String>,
    /// The condition Ready, for kubectl wait.
    pub conditions: Vec<CardCondition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CardCondition {
    /// Always Ready.
    #[serde(rename = "type")]
    pub kind: String,
    /// "True" in the phase Ready, else "False".
    pub status: String,
}

impl CardObject {
    /// What the actors hear of it.
    pub fn card(&self) -> Option<Card> {
        Some(Card { papers: self.papers.clone()?, flags: self.flags.clone() })
    }
}

impl<'de> Deserialize<'de> for CardObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<CardObject, D::Error> {
        #[derive(Deserialize)]
        struct Raw<'a> {
            #[serde(borrow)]
            metadata: Meta<'a>,
            status: Option<&'a RawValue>,
        }
        let Raw { metadata: meta, status } = Raw::deserialize(deserializer)?;
        // Otherwise whoever can write HerdMachines in one namespace could mark the machines of another.
        let own =
            |papers: &Papers| papers.tags.pool.namespace == meta.namespace && papers.tags.machine.name == meta.name;
        Ok(CardObject {
            deleting: meta.deletion_timestamp.is_some(),
            pool_label: parsed::<BTreeMap<String, String>>(meta.labels).remove(keys::POOL),
            papers: meta.papers().filter(own),
            flags: meta.flags(),
            status: parsed(status),
            namespace: meta.namespace,
            name: meta.name,
            uid: meta.uid,
            version: meta.resource_version,
        })
    }
}
