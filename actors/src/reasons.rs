//! Why a machine came, why it went, and why a pool waits. Journaled: add variants, never rename them.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! reasons {
    ($(#[$doc:meta])* $name:ident: $($variant:ident),+) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name { $($variant),+ }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant),+];

            pub fn name(self) -> &'static str {
                match self { $($name::$variant => stringify!($variant)),+ }
            }

            pub fn parse(name: &str) -> Option<$name> {
                $name::ALL.iter().copied().find(|reason| reason.name() == name)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

reasons! {
    /// Why a machine came. Only a recorded pool gives `Unknown`, here and in the next.
    CreateReason: ScaleUp, Replacement, Rollout, Overprovision, Adopted, Unknown
}

reasons! {
    /// Why a machine went.
    RemovalReason: ScaleDown, Marked, Unhealthy, Stopped, Vanished, Evicted, NeverJoined, Rollout, Surplus, PoolDeleted,
        Unknown
}

impl RemovalReason {
    /// Returns true if the machine is removed because it has failed.
    pub fn is_remediation(self) -> bool {
        use RemovalReason::*;
        match self {
            Unhealthy | Stopped | Vanished | NeverJoined => true,
            ScaleDown | Marked | Evicted | Rollout | Surplus | PoolDeleted | Unknown => false,
        }
    }
}

reasons! {
    /// Why a pool is not yet as its spec asks.
    WaitReason: Blind, Paused, Foreign, Brake, Contested, Drain, Backoff, Addresses, Ceiling, Budget, Timeout, Kept
}
