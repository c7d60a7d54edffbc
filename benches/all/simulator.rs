//! The simulator: a day with faults, and how cost grows with the size of a pool.

use std::fmt::Write;

use crate::measure::{command, row};

pub fn run() {
    let folder = tempfile::tempdir().unwrap();
    let play = |scenario: String| {
        std::fs::write(folder.path().join("s.yaml"), scenario).unwrap();
        command(folder.path(), "simulate s.yaml -o json")
    };
    let mut day = "pools: {workers: {replicas: 100, zones: [a, b, c]}}\nuntil: 24h\nsteps:\n".to_owned();
    for hour in 0..24 {
        let (vm, fault) = (4 * hour + 1, ["providerDown", "clusterDown", "controllerDown", "createsFail"][hour % 4]);
        writeln!(day, "- {{at: {hour}h10m, powerOff: {vm}}}\n- {{at: {hour}h20m, stopKubelet: {}}}", vm + 1).unwrap();
        writeln!(day, "- {{at: {hour}h22m, fault: {fault}, for: 10m}}").unwrap();
    }
    row("a day of 100 machines, with faults and a rollout", play(day + "- {at: 23h, template: v2}\n"));

    let [small, large] = [10_000, 100_000].map(|machines| {
        let scenario = format!(
            "pools: {{workers: {{replicas: {machines}, zones: [a, b, c], rollout: {{maxSurge: 25%}}, health: {{maxUnhealthy: 100%}}}}}}\n\
             steps: [{{at: 5m, powerOff: {{zone: a}}}}, {{at: 20m, template: v2}}, {{at: 50m, scale: 0}}]\n\
             until: 1h\nexpect: {{workers: {{live: 0}}}}\n"
        );
        let mut costs = [(); 3].map(|()| play(scenario.clone()));
        costs.sort_by_key(|cost| cost.time);
        row(&format!("{machines} machines: up, repair, rollout, down; median of 3"), costs[1]);
        costs[1]
    });
    let (time, memory) = (large.time.div_duration_f64(small.time), large.megabytes / small.megabytes);
    row("ten times the machines", format_args!("{time:.1}x the time, {memory:.1}x the memory"));
}
