//! Collects the output of a long-running command.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;

/// The lines that a command has printed, each with the time at which it was read.
#[derive(Default)]
pub struct OutputLog(Arc<Mutex<Vec<(Instant, String)>>>);

impl OutputLog {
    /// Starts `command`, which must be one that ends with the cluster.
    pub fn record_output(&self, mut command: Command) {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = self.0.clone();
        thread::spawn(move || {
            for line in BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok) {
                lines.lock().push((Instant::now(), line));
            }
            child.wait()
        });
    }

    pub fn get_lines(&self) -> Vec<(Instant, String)> {
        self.0.lock().clone()
    }
}
