//! herdbook's records, rules and actors. Nothing here knows Kubernetes' API, HTTP or a provider.

mod amount;
mod blueprint;
pub mod explain;
mod fleet;
mod herd;
pub mod machine;
mod names;
mod outside;
pub mod plan;
pub mod pool;
mod reasons;
mod record;
pub mod recorded;
pub mod replay;
mod spec;
mod text;
mod time;
mod view;
mod wording;

pub use amount::*;
pub use blueprint::*;
pub use fleet::*;
pub use herd::{MachineActor, PoolActor, Setup, run};
pub use names::*;
pub use outside::*;
pub use reasons::*;
pub use record::*;
pub use spec::*;
pub use text::{clip, printable, printable_json};
pub use time::*;
pub use wording::{ShowTime, writer_name};
