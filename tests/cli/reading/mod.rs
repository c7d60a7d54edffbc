//! The commands that read a journal, and the API behind them.

mod answers;
mod api;
mod commands;
mod page;
mod report;
mod transcripts;

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use herdbook::server::{Server, Site};
use herdbook::sim::{self, Run, Scenario};
use herdbook::yaml::Source;
use herdbook_actors::Record;
use herdbook_actors::explain::{Library, Query, QueryError, Scope};
use herdbook_journal::{Draft, Journal, Reader};
use jiff::tz::TimeZone;
use serde_json::Value;
use tempfile::TempDir;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn play(source: &Source) -> Run {
    let scenario = Scenario::read(source).unwrap();
    sim::run(&scenario, scenario.seed).unwrap()
}

fn play_case(name: &str) -> Run {
    play(&Source::open(&in_repository(&format!("tests/cases/{name}.yaml"))).unwrap())
}

fn play_text(scenario: &str) -> Run {
    play(&Source::new("the test's scenario", scenario))
}

pub fn records(journal: &Reader) -> Vec<Record> {
    journal.scan(1).collect::<Result<_, _>>().unwrap()
}

pub fn append<T: serde::Serialize>(journal: &Journal, record: &herdbook_journal::Record<T>) {
    let herdbook_journal::Record { stream, keys, at, wall, causes, body, .. } = record;
    journal.append(Draft { stream, keys, at: *at, wall: *wall, causes, body }).unwrap();
}

/// Appends `records` to `journal`, and returns the last one.
pub fn append_all(journal: &Journal, mut records: Vec<herdbook_actors::Record>) -> herdbook_actors::Record {
    records.iter().for_each(|record| append(journal, record));
    records.pop().unwrap()
}

pub fn ask<Q: Query>(journal: &Reader, query: &Q) -> Result<Q::Answer, QueryError> {
    Library::finished(journal.clone()).ask(query, Scope::All, TimeZone::UTC)
}

fn serve(site: Site) -> (Server, String) {
    let server = Server::start("127.0.0.1:0".parse().unwrap(), site).unwrap();
    let url = format!("http://{}", server.address());
    (server, url)
}

#[derive(Debug, PartialEq)]
struct Printed {
    status: i32,
    out: String,
    err: String,
}

fn herdbook(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_herdbook"));
    command.args(args).env("TZ", "UTC");
    command
}

fn printed(command: &mut Command) -> Printed {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Printed { status: output.status.code().unwrap(), out, err }
}

/// One journal in every form that readers take: a directory, an export and a server.
struct Sources {
    folder: TempDir,
    url: String,
    _server: Server,
}

impl Sources {
    fn of(journal: &Reader) -> Sources {
        let folder = TempDir::new().unwrap();
        journal.copy_to(&folder.path().join("directory"), |_| {}).unwrap();
        journal.export(File::create(folder.path().join("export")).unwrap(), None, |_| {}).unwrap();
        let (_server, url) = serve(Site::of(Library::finished(journal.clone())));
        Sources { folder, url, _server }
    }

    /// What the command prints, which must be the same from every source.
    fn run_in(&self, zone: &str, args: &[&str]) -> Printed {
        let from = |flag, place: &OsStr| printed(herdbook(args).arg(flag).arg(place).env("TZ", zone));
        let served = from("--server", self.url.as_ref());
        for form in ["directory", "export"] {
            assert_eq!(from("--journal", self.folder.path().join(form).as_ref()), served, "{args:?} on the {form}");
        }
        served
    }

    fn run(&self, args: &[&str]) -> Printed {
        self.run_in("UTC", args)
    }

    fn json(&self, args: &[&str]) -> Value {
        let printed = self.run(&[args, &["-o", "json"]].concat());
        serde_json::from_str(&printed.out).unwrap_or_else(|error| panic!("{error}: {printed:?}"))
    }
}
