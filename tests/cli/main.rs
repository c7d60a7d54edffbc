//! Tests through the binary that need no server.

mod certificates;
mod folder;
mod journal;
mod old_journals;
mod plan;
mod postmortem;
mod reading;
mod recorded;
mod replay;
mod simulate;
