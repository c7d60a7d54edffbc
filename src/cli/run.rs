//! `herdbook run`: the process around the controller.

use std::io::IsTerminal;
use std::process::ExitCode;

use tracing_subscriber::EnvFilter;

use super::BadInput;
use crate::controller;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: controller::Settings,
    #[command(flatten)]
    logging: Logging,
}

/// The flags of a process that runs until it is stopped.
#[derive(clap::Args)]
pub struct Logging {
    /// How logs are written to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// What is logged: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.logging.serve(controller::run(args.settings))
}

impl Logging {
    /// Runs the process inside an actix System, with these logs.
    pub fn serve(self, process: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<ExitCode> {
        // Libraries log each failed request again, and at times a body that holds a secret.
        let filter =
            EnvFilter::try_new(format!("off,herdbook={}", self.log_level)).map_err(|e| BadInput(e.to_string()))?;
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
        match self.log_format {
            LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
            LogFormat::Json => logs.json().flatten_event(true).init(),
        }
        // Each call and watch is a connection, and a container may start with room for only 1,024.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!(%error, "cannot raise the limit on open files");
        }
        // Only recovery from the journal is sure to give a sound state, so no task may die alone.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::exit(1);
        }));
        actix::System::new().block_on(process).map(|()| ExitCode::SUCCESS)
    }
}
