//! What a recorded pool's stream holds. A stored format: add variants and defaulted fields, and rename nothing.

use serde::{Deserialize, Serialize};

use crate::machine::Symptom;
use crate::pool::{Choice, Contest};
use crate::record::is_default;
use crate::{Annotation, CreateReason, Edit, Name, Phase, RemovalReason, Span, Time};

/// Whose API an object is of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Api {
    ClusterApi,
    HyperShift,
    Gardener,
    Karpenter,
    #[default]
    Kubernetes,
    Provider,
}

/// Names an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id {
    pub api: Api,
    pub kind: Name,
    pub name: Name,
    pub namespace: Name,
}

/// What is seen of a recorded pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sighting {
    /// It comes first. `grace` is how long a surplus or a mark may last before it is a finding.
    RunBy {
        controller: Api,
        grace: Span,
    },
    /// `from` is the count that the group had.
    Group {
        group: Box<Group>,
        from: Option<u32>,
    },
    Machine {
        name: Name,
        facts: Box<Facts>,
        how: How,
    },
    /// The pool's Nodes that have no machine.
    Strays(Vec<Name>),
    Event {
        machine: Option<Name>,
        note: Box<Note>,
    },
}

/// How a change became known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum How {
    /// As it happened.
    #[default]
    Watched,
    /// From a list, after a gap.
    AfterGap,
    /// From the list in which its pool was first seen.
    AtFirst,
}

/// One of the objects that hold a pool's count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    pub id: Id,
    pub tier: Tier,
    /// Another group sets its count.
    pub owned: bool,
    pub replicas: Option<u32>,
    /// The write of `replicas`.
    pub edit: Edit,
    /// Its revision and its time of creation. The set with the highest has the present template.
    pub revision: (u64, i64),
    pub order: Order,
    /// Why a rollout runs, where the owner says.
    pub rollout: Option<String>,
    pub life: Life,
}

/// Counts are passed down these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Tier {
    Pool,
    Deployment,
    #[default]
    Set,
}

/// How the owner picks among machines that it takes for equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Name,
    Oldest,
    Newest,
    Cost,
    #[default]
    Unknown,
}

/// Whether an object is on its way out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Life {
    #[default]
    Present,
    Deleting,
    Gone,
    /// It stood in for a machine that has now shown an object of its own.
    Superseded,
}

/// What a machine's controller says of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub object: Id,
    pub uid: Name,
    /// Empty if it is in no set.
    pub set: Name,
    /// By the API server's clock, like `unready_since`.
    pub created: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<Name>,
    /// Its phase, and the conditions and taints that bear on a removal.
    #[serde(skip_serializing_if = "is_default")]
    pub evidence: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub stated: Option<Statement>,
    #[serde(skip_serializing_if = "is_default")]
    pub mark: Option<Box<Annotation>>,
    #[serde(skip_serializing_if = "is_default")]
    pub outdated: bool,
    /// These two are set only while it is unhealthy.
    #[serde(skip_serializing_if = "is_default")]
    pub allowance: Option<Allowance>,
    #[serde(skip_serializing_if = "is_default")]
    pub unready_since: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub life: Life,
}

/// What the owner shows of why a machine goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub reason: RemovalReason,
    /// The owner only leaves a trace, and does not say so.
    pub inferred: bool,
    /// It holds even if the count has just fallen.
    pub decisive: bool,
    pub text: String,
}

/// How long the owner's health check lets a machine be unhealthy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub check: String,
    pub timeout: Span,
}

/// A Kubernetes Event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub reason: String,
    pub message: String,
    /// Equal for Events that say the same again.
    pub digest: Name,
    /// Why its machine came, or goes, if it says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub came: Option<CreateReason>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub goes: Option<Statement>,
}

/// What a recorded machine's own stream knows of its object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Presence {
    pub provider_id: Option<Name>,
    pub life: Life,
}

/// A change of a group's count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// `KIND/NAME`.
    pub group: Name,
    pub from: Option<u32>,
    pub to: u32,
    pub by: Option<String>,
}

/// What the reason for a create or a delete rests on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Basis {
    Stated {
        text: String,
        inferred: bool,
    },
    Count(Step),
    /// `to` is the set with the present template; empty if the pool has no sets.
    Rollout {
        to: Name,
        note: Option<String>,
    },
    Replaces(Name),
    /// Its group had too many or too few machines, with no change of the count on record.
    Imbalance {
        has: usize,
        wants: u32,
    },
    GroupDeleted(Name),
    /// Its VM or its Node went first.
    Lost(Symptom),
    AlreadyThere {
        created: Option<i64>,
    },
    InGap,
    Nothing,
}

/// The grounds of a delete that another controller made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub controller: Api,
    pub basis: Basis,
    pub phase: Phase,
    pub mark: Option<Box<Annotation>>,
    /// Set if the owner chose among machines.
    pub order: Option<Order>,
    /// The first few machines that stayed, the unhealthy first, and how many more did.
    pub passed_over: Vec<(Name, Phase)>,
    pub others: usize,
    pub opinion: Option<Opinion>,
}

/// What herdbook's own rules would have done, with their default settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Opinion {
    Victim {
        machine: Name,
        choice: Choice,
    },
    /// `after` is how long the machine's clock had run, and `timeout` is unset if it was on none.
    Repair {
        after: Span,
        timeout: Option<Span>,
        braked: bool,
    },
}

/// Where the owner's conduct and herdbook's rules differ, and it matters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub since: Time,
    pub problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Problem {
    /// `leaving` is among `machines`, and `strays` are Nodes with no machine.
    Excess {
        asked: usize,
        machines: usize,
        leaving: usize,
        strays: usize,
    },
    /// `own` is herdbook's timeout.
    Unrepaired {
        machine: Name,
        symptom: Symptom,
        allowance: Option<Allowance>,
        own: Span,
    },
    /// `in_order`: the owner's order does put the removed machine first.
    WrongVictim {
        removed: Name,
        stayed: Name,
        symptom: Symptom,
        controller: Api,
        order: Order,
        in_order: bool,
    },
    MarkIgnored {
        machine: Name,
        mark: Box<Annotation>,
        controller: Api,
    },
    CountFight {
        group: Name,
        contest: Contest,
    },
}

impl Basis {
    /// Whether the reason is neither the owner's word nor a plain fact.
    pub fn is_inferred(&self) -> bool {
        !matches!(self, Basis::Stated { inferred: false, .. } | Basis::AlreadyThere { .. })
    }
}

impl Group {
    /// `KIND/NAME`, which is unique within its pool.
    pub fn key(&self) -> Name {
        format!("{}/{}", self.id.kind, self.id.name).into()
    }
}

impl Problem {
    /// Every value of [`Problem::kind`].
    pub const KINDS: [&str; 5] = ["Excess", "Unrepaired", "WrongVictim", "MarkIgnored", "CountFight"];

    pub fn kind(&self) -> &'static str {
        Problem::KINDS[match self {
            Problem::Excess { .. } => 0,
            Problem::Unrepaired { .. } => 1,
            Problem::WrongVictim { .. } => 2,
            Problem::MarkIgnored { .. } => 3,
            Problem::CountFight { .. } => 4,
        }]
    }

    pub fn machine(&self) -> Option<&Name> {
        match self {
            Problem::Unrepaired { machine, .. }
            | Problem::MarkIgnored { machine, .. }
            | Problem::WrongVictim { removed: machine, .. } => Some(machine),
            Problem::Excess { .. } | Problem::CountFight { .. } => None,
        }
    }

    /// `KIND` or `KIND of SUBJECT`. A pool has one open finding for each at most.
    pub fn key(&self) -> String {
        match (self, self.machine()) {
            (Problem::CountFight { group: subject, .. }, _) | (_, Some(subject)) => {
                Problem::key_of(self.kind(), subject)
            }
            _ => self.kind().to_owned(),
        }
    }

    pub(crate) fn key_of(kind: &str, subject: &str) -> String {
        format!("{kind} of {subject}")
    }

    /// Whether it is a state, which ends, as against an act.
    pub fn lasts(&self) -> bool {
        !matches!(self, Problem::WrongVictim { .. })
    }
}

impl Sighting {
    /// The machine that it is about.
    pub fn machine(&self) -> Option<&Name> {
        match self {
            Sighting::Machine { name, .. } => Some(name),
            Sighting::Event { machine, .. } => machine.as_ref(),
            _ => None,
        }
    }
}
