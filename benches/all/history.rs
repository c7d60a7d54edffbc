//! Every reader, on a tiny journal and on two of ten million records.

use std::fmt::Write;
use std::path::Path;
use std::time::Instant;

use herdbook::server::{Server, Site};
use herdbook_actors::explain::Library;
use herdbook_actors::{Event, Fleet, RULES_VERSION, Record, StreamId};
use herdbook_journal::{Journal, Reader};

use crate::measure::{command, median, row};

const POOLS: usize = 20;
const MACHINES: usize = 250;
/// Each pool is rolled once a day, which makes 100,000 machines in all.
const DAYS: usize = 20;
/// How often in a day each pool's Nodes are NotReady for a minute.
const FLAPS: usize = 18;

pub fn run() {
    // Making a large journal takes minutes, so each is kept between runs of the same rules.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("history-{RULES_VERSION}"));
    std::fs::create_dir_all(&folder).unwrap();
    let tiny = include_str!("../../examples/postmortem.yaml").to_owned();
    for (journal, scenario) in [("tiny", tiny), ("rollouts", rollouts()), ("tides", tides())] {
        if !folder.join(journal).exists() {
            std::fs::write(folder.join("s.yaml"), scenario).unwrap();
            row("making the journal", command(&folder, &format!("simulate s.yaml -o json --journal {journal}")));
        }
        read(&folder, journal);
    }
}

fn rollouts() -> String {
    let mut text = format!("until: {}h\npools:\n", 24 * DAYS);
    for pool in 0..POOLS {
        writeln!(text, "  p{pool}: {{replicas: {MACHINES}, zones: [a, b, c], rollout: {{maxSurge: 10%}}}}").unwrap();
    }
    text += "steps:\n";
    for (day, pool) in (0..DAYS).flat_map(|day| (0..POOLS).map(move |pool| (day, pool))) {
        let start = 24 * 60 * day + pool;
        writeln!(text, "- {{at: {start}m, template: v{}, pool: p{pool}}}", day + 1).unwrap();
        for flap in 0..FLAPS {
            let at = start + 60 + 70 * flap;
            writeln!(text, "- {{at: {at}m, notReady: all, pool: p{pool}}}").unwrap();
            writeln!(text, "- {{at: {}m, heal: all, pool: p{pool}}}", at + 1).unwrap();
        }
    }
    text
}

/// Many small pools and short lives: 400 pools go from 2 machines to 42 and back, each day for four weeks.
fn tides() -> String {
    let mut text = format!("until: {}h\npools:\n", 24 * 28);
    (0..400).for_each(|pool| writeln!(text, "  team{pool}: {{replicas: 2}}").unwrap());
    text += "steps:\n";
    for (day, pool) in (0..28).flat_map(|day| (0..400).map(move |pool| (day, pool))) {
        let start = 24 * 60 * day + 1 + 3 * pool;
        writeln!(text, "- {{at: {start}m, scale: 42, pool: team{pool}}}").unwrap();
        writeln!(text, "- {{at: {}m, scale: 2, pool: team{pool}}}", start + 200).unwrap();
    }
    text
}

fn read(folder: &Path, journal: &str) {
    let start = Instant::now();
    let opened = Journal::open_existing(&folder.join(journal)).unwrap();
    let records = opened.head().seq;
    let fleet = Fleet::at(&opened.reader(), records).unwrap();
    println!(
        "-- {records} records, {} machines live",
        fleet.pools.values().map(|flock| flock.machines.len()).sum::<usize>()
    );
    row("opening the journal and recovering the state", format_args!("{:>8.3} s", start.elapsed().as_secs_f64()));
    row("bytes on disk for each record", opened.disk_bytes() / records);
    opened.close().unwrap();

    let reader = Reader::open(&folder.join(journal)).unwrap();
    let finishes =
        |record: &Record| matches!(&record.body, Event::MachineDecided(step) if step.decision.call().is_none());
    let gone = reader.scan(records / 2).map(Result::unwrap).find(finishes).unwrap().stream;
    let (pool, gone) = StreamId::split(&gone).unwrap();
    // Just before a snapshot, where there is the most to fold.
    let worst = (records / 2 / Fleet::SNAPSHOT_INTERVAL * Fleet::SNAPSHOT_INTERVAL).max(records / 4) - 1;
    let quick = [
        format!("why {gone}"),
        format!("timeline {gone}"),
        "why --removed --since 6h".to_owned(),
        "status".to_owned(),
        format!("state --at @{worst}"),
        format!("diff @{worst} @{}", (worst + 10_000).min(records)),
        "timeline --since 1h".to_owned(),
        "report --since 6h".to_owned(),
        format!("why {pool}"),
        format!("plan {pool} --replicas 1"),
    ];
    let whole = ["replay", "replay --set health.joinTimeout=19m", "journal verify", "journal export copy"];
    for arguments in &quick {
        let mut costs = [(); 3].map(|()| command(folder, &format!("{arguments} --journal {journal}")));
        costs.sort_by_key(|cost| cost.time);
        row(arguments, costs[1]);
    }
    for arguments in whole {
        let cost = command(folder, &format!("{arguments} --journal {journal}"));
        row(
            arguments,
            format_args!("{cost} {:>6.2} million records/s", records as f64 / cost.time.as_secs_f64() / 1e6),
        );
    }

    #[expect(deprecated, reason = "as in the binary")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let serve = || Server::start("127.0.0.1:0".parse().unwrap(), Site::of(Library::finished(reader.clone()))).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let paths = format!(
        "chart state why?name={gone} timeline?tail=100 diff?from=@{worst}&to=@{} findings report?since=6h \
         report-html?since=6h plan?pool={pool}&replicas=1 verify export",
        (worst + 10_000).min(records)
    );
    for path in paths.split(' ') {
        let first_answer = |()| {
            let server = serve();
            let (start, request) = (Instant::now(), client.get(format!("http://{}/api/v1/{path}", server.address())));
            runtime.block_on(async { request.send().await?.error_for_status()?.bytes().await }).unwrap();
            start.elapsed()
        };
        let name = path.split('?').next().unwrap();
        let times = if matches!(name, "verify" | "export") { 1 } else { 3 };
        let time = median(vec![(); times].into_iter().map(first_answer).collect());
        row(&format!("GET {name}, on a fresh server"), format_args!("{:>8.3} s", time.as_secs_f64()));
    }
    let server = serve();
    crate::page::time(&format!("http://{}/", server.address()));
}
