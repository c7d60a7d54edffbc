//! The command line: one file for each command or family of commands.

mod crds;
pub mod demo;
mod doctor;
mod exit;
mod journal;
mod log;
mod progress;
pub mod read;
mod record;
mod report;
mod rotation;
mod run;
mod simulate;
mod steer;
mod ui;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

pub use exit::BadInput;

/// A Kubernetes node-pool controller that can prove why it did what it did.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Plays four incidents in the simulator and explains them; needs no cluster
    Demo(demo::Args),
    /// Runs the controller, in the cluster that kubectl would find
    Run(Box<run::Args>),
    /// Journals pools that another controller runs, and writes nothing to the cluster
    Record(Box<record::Args>),
    /// Prints the CustomResourceDefinitions
    Crds,
    /// Checks the cluster, the CRDs, the rights and each pool's provider, and says what to fix
    Doctor(Box<doctor::Args>),
    /// Stops all creates, restarts, evictions and deletes of a pool, until it is resumed
    Pause(steer::PauseArgs),
    /// Ends a pause
    Resume(steer::Pools),
    /// Marks a machine, so that it is drained and deleted
    Remove(steer::RemoveArgs),
    /// Shows each pool, what it waits for, and the machines that are not ready
    Status(read::state::StatusArgs),
    /// Says why machines came and went, and what is waited for
    Why(read::why::Args),
    /// Lists what was seen, decided and done, in order
    Timeline(read::timeline::Args),
    /// Shows the pools and machines as herdbook saw them at one moment
    State(read::state::StateArgs),
    /// Shows what changed between two moments
    Diff(read::diff::Args),
    /// Lists where a recorded controller falls short of herdbook's rules
    Findings(read::findings::Args),
    /// Writes a postmortem of a period, as Markdown or as one HTML file
    Report(report::Args),
    /// Serves the web page for a journal
    Ui(ui::Args),
    /// Derives every decision again, or asks "what if"; exit 1 if one differs
    Replay(read::replay::Args),
    /// Shows what applying a HerdPool would do now, and changes nothing
    Plan(read::plan::Args),
    /// Checks, copies out, restores or shortens a journal
    #[command(subcommand)]
    Journal(journal::Command),
    /// Runs a scenario on virtual time, with no cluster; exit 1 if its expectations fail
    Simulate(simulate::Args),
    /// Prints the completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    crate::pem::install_crypto_provider();
    exit::status(Cli::parse().command.run())
}

/// Whether kubectl has started it, under the name `kubectl-herdbook`.
fn is_kubectl_plugin() -> bool {
    std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("kubectl-herdbook"))
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Command::Demo(args) => demo::run(&args),
            Command::Run(args) => run::run(*args),
            Command::Doctor(args) => doctor::run(*args),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "herdbook", &mut script);
                Ok(std::io::stdout().write_all(&script).map(|()| ExitCode::SUCCESS)?)
            }
            Command::Record(args) => record::run(*args),
            Command::Findings(args) => read::findings::run(args),
            Command::Crds => crds::run(),
            Command::Pause(args) => steer::pause(&args),
            Command::Resume(pools) => steer::resume(&pools),
            Command::Remove(args) => steer::remove(&args),
            Command::Status(args) => read::state::status(args),
            Command::Why(args) => read::why::run(args),
            Command::Timeline(args) => read::timeline::run(args),
            Command::State(args) => read::state::state(args),
            Command::Diff(args) => read::diff::run(args),
            Command::Report(args) => report::run(args),
            Command::Ui(args) => ui::run(args),
            Command::Replay(args) => read::replay::run(args),
            Command::Plan(args) => read::plan::run(args),
            Command::Journal(command) => journal::run(command),
            Command::Simulate(args) => simulate::run(&args),
        }
    }
}
