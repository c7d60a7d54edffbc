//! A folder in which to run the binary.

use std::path::PathBuf;
use std::process::Command;

use herdbook_actors::Record;
use herdbook_journal::Reader;
use serde_json::Value;
use tempfile::TempDir;

/// It holds the scenario as `s.yaml`.
pub struct Folder(pub TempDir);

impl Folder {
    pub fn with(scenario: &str) -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        folder.write("s.yaml", scenario);
        folder
    }

    /// Also holds the scenario's journal, as `j`.
    pub fn played(scenario: &str) -> Folder {
        let folder = Folder::with(scenario);
        folder.text("simulate s.yaml --journal j");
        folder
    }

    /// Those of the journal `j`.
    pub fn records(&self) -> Vec<Record> {
        crate::reading::records(&Reader::open(&self.path("j")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// The exit status, standard output and standard error.
    pub fn run(&self, args: &str) -> (i32, String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_herdbook"));
        command.env_clear().env("TZ", "UTC").env("KUBECONFIG", "/dev/null");
        let output = command.args(args.split(' ')).current_dir(&self.0).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    /// The output of a command that must succeed.
    pub fn text(&self, args: &str) -> String {
        let (status, out, errors) = self.run(args);
        assert_eq!(status, 0, "{args}: {out}{errors}");
        out
    }

    pub fn json(&self, args: &str) -> Value {
        serde_json::from_str(&self.text(args)).unwrap()
    }

    /// The message of a command that must end with this status.
    pub fn error(&self, status: i32, args: &str) -> String {
        let (actual, out, errors) = self.run(args);
        assert_eq!(actual, status, "{args}: {out}{errors}");
        errors
    }
}
