//! Whether memory stays flat under churn: a simulated year, and half an hour on a real API server.

use std::fmt::Write;
use std::time::{Duration, Instant};

use herdbook_actors::Fleet;
use herdbook_journal::Reader;
use serde_json::json;
use tokio::time::sleep_until;

use crate::measure::{command, row};
use crate::stage::*;
use crate::support::*;

const ROUND: Duration = Duration::from_secs(15);
const ROUNDS: u32 = 120;

pub fn run() {
    simulated_year();
    half_an_hour();
}

/// The simulator's own memory holds the journal and the world's past, so this measures the actors' state.
fn simulated_year() {
    let folder = tempfile::tempdir().unwrap();
    let mut year =
        "pools: {workers: {replicas: 100, zones: [a, b, c], rollout: {maxSurge: 25%}}}\nuntil: 8760h\nsteps:\n"
            .to_owned();
    for day in 0..365 {
        let fault = ["providerDown", "clusterDown", "controllerDown", "createsFail", "newNodesNeverJoin"][day % 5];
        let rollout = format!("template: v{}", day / 7 + 1);
        let steps = ["scale: 150", &format!("fault: {fault}, for: 30m"), "powerOff: {zone: a}", &rollout, "scale: 100"];
        for (hour, step) in [8, 10, 10, 14, 20].into_iter().zip(steps) {
            writeln!(year, "- {{at: {}h, {step}}}", 24 * day + hour).unwrap();
        }
    }
    std::fs::write(folder.path().join("s.yaml"), year + "expect: {workers: {ready: 100}}\n").unwrap();
    row("simulating a year", command(folder.path(), "simulate s.yaml -o json --journal year"));
    let reader = Reader::open(&folder.path().join("year")).unwrap();
    let records = || reader.scan::<serde::de::IgnoredAny>(1).map(Result::unwrap);
    let start = records().next().unwrap().at;
    for days in [5, 30, 180, 360] {
        let last = records().take_while(|record| record.at < start + days * 86_400_000).last().unwrap().seq;
        let bytes = serde_json::to_vec(&Fleet::at(&reader, last).unwrap()).unwrap().len();
        row(
            &format!("the actors' state after {days} days and {last} records"),
            format_args!("{} kB as JSON", bytes / 1000),
        );
    }
}

/// Each round grows a pool from 100 to 150, has two VMs powered off and replaced, and shrinks it again.
#[tokio::main(flavor = "current_thread")]
async fn half_an_hour() {
    let lab = Lab::on(ControlPlane::start().await).await;
    let (kubevirt, mut herdbook) = (stand_in(&lab).await, Herdbook::start(&lab).await);
    lab.pool("workers", json!({"replicas": 100, "health": {"stoppedTimeout": "1s"}})).await;
    let start = Instant::now();
    for round in 1..=ROUNDS {
        scale(&lab, "workers", 150).await;
        settled(&lab, "workers", 150).await;
        for vm in kubevirt.vms().iter().rev().take(2) {
            repair(&kubevirt, vm).await;
        }
        scale(&lab, "workers", 100).await;
        settled(&lab, "workers", 100).await;
        sleep_until((start + round * ROUND).into()).await;
        if round % 20 == 0 {
            let (minutes, made) = (start.elapsed().as_secs() / 60, kubevirt.created().len());
            let so_far = format!("after {minutes} min, {made} machines and {} records", records(&herdbook).await);
            row(&so_far, memory(herdbook.process().pid()));
        }
    }
}
