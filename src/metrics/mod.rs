//! Prometheus metrics. Like every reader they are folded from the journal, when asked for, so they cost the actors nothing.

mod tally;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use herdbook_actors::recorded::Problem;
use herdbook_actors::{Fleet, FleetError, Phase, Record, Time};
use herdbook_journal::{Journal, Seq};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use self::tally::{Labels, Tally, labels, seconds};
use crate::housekeeping::VolumeSpace;
use crate::server::Failure;

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PHASES: [Phase; 6] =
    [Phase::Creating, Phase::Joining, Phase::Ready, Phase::Unhealthy, Phase::Draining, Phase::Deleting];

/// A gauge's name and help, and whether it is 1.
type Flag = (&'static str, &'static str, Box<dyn Fn() -> bool + Send>);

pub struct Metrics {
    journal: Journal,
    journal_directory: PathBuf,
    /// Counters count what follows this record.
    start: Seq,
    /// Unset until the first scrape.
    folded: Mutex<Option<(Fleet, Tally)>>,
    flags: Mutex<Vec<Flag>>,
    /// The journal does not hold when a Node changed, only when herdbook heard of it.
    pub time_to_notice: Histogram,
}

impl Metrics {
    pub fn new(journal: &Journal, journal_directory: &Path) -> Arc<Metrics> {
        let (journal, start) = (journal.clone(), journal.durable_head().seq);
        Arc::new(Metrics {
            journal,
            journal_directory: journal_directory.to_owned(),
            start,
            folded: Mutex::default(),
            flags: Mutex::default(),
            time_to_notice: seconds(),
        })
    }

    /// Adds a gauge about the process itself, which the journal cannot tell.
    pub fn add_flag(&self, name: &'static str, help: &'static str, is_set: impl Fn() -> bool + Send + 'static) {
        self.flags.lock().push((name, help, Box::new(is_set)));
    }

    /// `/metrics`.
    pub fn routes(self: Arc<Metrics>) -> Router {
        // Anyone may scrape, so scrapes wait here and not each on a thread of its own.
        let turn = Arc::new(tokio::sync::Mutex::new(()));
        let scrape = async move || {
            let failed = |error: anyhow::Error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error);
            let turn = turn.lock_owned().await;
            let text = tokio::task::spawn_blocking(move || self.text().inspect(|_| drop(turn))).await;
            text.map_err(Into::into).flatten().map(|text| ([(header::CONTENT_TYPE, MEDIA_TYPE)], text)).map_err(failed)
        };
        Router::new().route("/metrics", get(scrape))
    }

    fn text(&self) -> anyhow::Result<String> {
        let mut folded = self.folded.lock();
        let (fleet, tally) = self.catch_up(folded.take()).map(|caught_up| folded.insert(caught_up))?;
        let mut registry = Registry::with_prefix("herdbook");
        register_pools(&mut registry, fleet);
        tally.sync_pool_series(fleet);
        tally.register(&mut registry);
        let help = "From a Node's Ready condition turning, by its own timestamp, until herdbook hears of it";
        registry.register("time_to_notice_seconds", help, self.time_to_notice.clone());

        for (name, help, is_set) in self.flags.lock().iter() {
            registry.register(*name, *help, ConstGauge::new(i64::from(is_set())));
        }

        let (commits, bytes) = (self.journal.commits(), self.journal.disk_bytes());
        registry.register("journal_records", "The number of the last durable record", ConstGauge::new(fleet.last.seq));
        registry.register("journal_bytes", "The size of the journal's files", ConstGauge::new(bytes));
        if let Ok(space) = VolumeSpace::measure_directory(&self.journal_directory) {
            let help = "Free space on the journal's volume, excluding the reserve file";
            registry.register("journal_volume_available_bytes", help, ConstGauge::new(space.available_bytes));
            let help = "The size of the journal's volume";
            registry.register("journal_volume_capacity_bytes", help, ConstGauge::new(space.capacity_bytes));
        }
        registry.register("journal_syncs", "Commits to the disk", ConstCounter::new(commits.count));
        registry.register(
            "journal_sync_seconds",
            "The time that they took",
            ConstCounter::new(commits.total.as_secs_f64()),
        );
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)?;
        Ok(text)
    }

    fn catch_up(&self, folded: Option<(Fleet, Tally)>) -> Result<(Fleet, Tally), FleetError> {
        let reader = self.journal.reader();
        let (mut fleet, mut tally) = match folded.filter(|(fleet, _)| fleet.last.seq + 1 >= reader.first()) {
            Some(folded) => folded,
            None => (Fleet::at(&reader, self.start.max(reader.first().saturating_sub(1)))?, Tally::default()),
        };
        for record in reader.scan(fleet.last.seq + 1) {
            let record: Record = record?;
            tally.count(&fleet, &record);
            fleet.apply(&record);
        }
        Ok((fleet, tally))
    }
}

fn register_pools(registry: &mut Registry, fleet: &Fleet) {
    let mut gauge = |name, help| {
        let family = Family::<Labels, Gauge>::default();
        registry.register(name, help, family.clone());
        move |labels: Labels, value: usize| _ = family.get_or_create(&labels).set(value as i64)
    };
    let desired = gauge("pool_desired_machines", "The count that stands");
    let machines = gauge("machines", "Machines by phase");
    let waiting = gauge("pool_waiting", "1 for each reason that a pool waits for");
    let condition = gauge("pool_condition", "1 while the pool's condition is true");
    let findings = gauge("findings_open", "The findings in a recorded pool that have not ended, by kind");
    let now = fleet.last.at + (Time(jiff::Timestamp::now().as_millisecond()) - Time(fleet.wall));
    for flock in fleet.pools.values() {
        let pool = &flock.pool;
        desired(labels(&pool.key, []), pool.replicas());
        for phase in PHASES {
            let count = flock.machines.values().filter(|machine| machine.phase() == phase).count();
            machines(labels(&pool.key, [("phase", &format!("{phase:?}"))]), count);
        }
        for (recorded, kind) in pool.recorded.iter().flat_map(|recorded| Problem::KINDS.map(|kind| (recorded, kind))) {
            let open = recorded.findings.values().filter(|(_, finding)| finding.problem.kind() == kind);
            findings(labels(&pool.key, [("kind", kind)]), open.count());
        }
        pool.waits.keys().for_each(|reason| waiting(labels(&pool.key, [("reason", reason.name())]), 1));
        for each in pool.conditions(now, &|_| String::new()) {
            condition(labels(&pool.key, [("type", each.kind)]), usize::from(each.status));
        }
    }
}
