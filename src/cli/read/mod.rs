//! The commands that read a journal, and what they share.

pub mod diff;
pub mod findings;
pub mod output;
pub mod plan;
pub mod replay;
mod screen;
mod source;
pub mod state;
pub mod timeline;
pub mod why;

pub use output::{Format, Output, print_json};
pub use screen::Screen;
pub use source::{Connection, Source, cannot_open, refusal};

/// The flag `--pool`.
#[derive(clap::Args)]
struct OnlyPool {
    /// Only this pool: POOL or NAMESPACE/POOL
    #[arg(long)]
    pool: Option<String>,
}
