//! What herdbook keeps of each kind of object. The rest is skipped while parsing.
//!
//! Each type reads whatever the API server can hold, so that one odd object does not cost the view of all.

mod card;
mod meta;
mod node;
mod pool;

pub use card::{CardCondition, CardObject, CardStatus};
pub use meta::{Meta, Versioned, paper_annotations, parsed};
pub use node::{AnnotationOwner, NodeObject, NodeTaint};
pub use pool::{NodeInfo, PoolCondition, PoolObject, PoolStatus, Waiting};
