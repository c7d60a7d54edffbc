//! `record`: journals pools that other controllers run.
//!
//! All that it can do to a cluster is in [`discovery`] and [`crate::cluster::watch`], which only get, list and watch.

pub mod adapters;
mod discovery;
mod feeds;
mod power;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::StreamExt;
use herdbook_actors::recorded::{INSTALLATION, Recording, Report, Source, record};
use herdbook_actors::{Inbox, News, Span, printable};
use herdbook_journal::{Journal, Opened, Options};
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use self::adapters::WELL_KNOWN_POOL_LABELS;
use self::feeds::{Feeds, Plan, Sites};
use self::power::{Power, PowerFlags};
use crate::cli::BadInput;
use crate::cluster::{api, kubeconfig};
use crate::controller::dns_label;
use crate::housekeeping::{self, RetentionFlag};
use crate::metrics::Metrics;
use crate::server::{ListenFlags, Site};
use crate::warnings::Warnings;

/// How often the cluster is asked which kinds it has.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(2);
/// How many reports may wait for the actors.
const BACKLOG: usize = 1024;

/// The operator's settings.
#[derive(clap::Args)]
pub struct Settings {
    /// The directory of the journal, which is made if it is missing
    #[arg(long, value_name = "DIR")]
    journal: PathBuf,
    #[command(flatten)]
    listeners: ListenFlags,
    /// Watch only this namespace, and what has none [default: all]
    #[arg(long, short = 'n', value_name = "NAME", value_parser = dns_label)]
    namespace: Option<String>,
    /// The kubeconfig of the cluster that the Nodes are in [default: the machines' own cluster]
    #[arg(long, value_name = "FILE")]
    node_kubeconfig: Option<PathBuf>,
    /// The label that groups Nodes with no machine into pools; may be repeated [default: those of managed services]
    #[arg(long = "pool-label", value_name = "KEY", value_delimiter = ',')]
    pool_labels: Vec<String>,
    /// How long a surplus or a mark may last before it is a finding
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    grace: Span,
    #[command(flatten)]
    retention: RetentionFlag,
    #[command(flatten)]
    power: PowerFlags,
}

/// Runs until SIGTERM or SIGINT, or until the journal fails. It must run inside an actix System.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let power = Power::new(&settings.power).map_err(BadInput)?;
    let (sites, plan) = tokio::select! {
        found = find(&settings) => found?,
        () = stop() => return Ok(()),
    };
    let Opened { journal, problems } =
        housekeeping::open(&settings.journal, Options::new(INSTALLATION), &settings.retention)?;
    let problems: Vec<String> = problems.iter().map(ToString::to_string).collect();
    let ready = Arc::new(AtomicBool::new(false));
    let readiness = {
        let ready = ready.clone();
        move || ready.load(Ordering::Relaxed).then_some(()).ok_or("the first view is on its way".to_owned())
    };
    let site = Site {
        open: Metrics::new(&journal, &settings.journal).routes(),
        ..Site::live(journal.reader(), Arc::new(readiness))
    };
    let _servers = settings.listeners.start(&site, &sites.home)?;

    let (sender, reports) = mpsc::channel(BACKLOG);
    let recording = Recording {
        journal: journal.clone(),
        gap: (!problems.is_empty()).then(|| problems.join("; ")),
        reports,
        grace: settings.grace,
        wall_clock: Box::new(|| jiff::Timestamp::now().as_millisecond()),
    };
    let listening = async {
        let mut feeds = Feeds::new(sites.clone());
        let first = first_view(&mut feeds, plan).await;
        let power = power.start(&first, &mut feeds);
        // The actors take the second batch only once they are done with the first.
        for batch in [first, Vec::new()] {
            sender.send(batch).await?;
            drop(sender.reserve_many(BACKLOG).await?);
        }
        journal.durable(journal.head().seq).await?;
        ready.store(true, Ordering::Relaxed);
        tokio::try_join!(follow(feeds, &sites, power, &sender), keep_house(&journal, &settings.retention, &sender))?;
        anyhow::Ok(())
    };
    // A recorder writes no status, so its warnings are only logged.
    let warnings = Warnings::default();
    let outcome = tokio::select! {
        biased;
        ended = record(recording) => ended.context("records no more"),
        ended = listening => ended,
        () = housekeeping::monitor_volume(&settings.journal, &warnings) => Ok(()),
        () = stop() => Ok(()),
    };
    let closed = if outcome.is_ok() { housekeeping::close(&journal) } else { journal.close() };
    outcome.and(closed.map_err(Into::into))
}

async fn find(settings: &Settings) -> anyhow::Result<(Sites, Plan)> {
    let (home, address) = api::find_cluster().await?;
    let nodes = match &settings.node_kubeconfig {
        Some(path) => connect(path)?,
        None => home.clone(),
    };
    let given = settings.pool_labels.iter().cloned();
    let known = WELL_KNOWN_POOL_LABELS.into_iter().filter(|_| settings.pool_labels.is_empty()).map(str::to_owned);
    let sites = Sites { home, nodes, namespace: settings.namespace.clone(), pool_labels: given.chain(known).collect() };
    let unreachable =
        |error| anyhow!("cannot read the cluster at {address}: {}; check it with kubectl", api::cause(&error));
    let plan = sites.plan().await.map_err(unreachable)?;
    Ok((sites, plan))
}

fn connect(path: &Path) -> anyhow::Result<Client> {
    let refuse = |fault: &str| BadInput(format!("--node-kubeconfig {}: {fault}", path.display()));
    std::fs::File::open(path).map_err(|error| refuse(&error.to_string()))?;
    let config = kubeconfig::load_config_file(path).map_err(|error| refuse(&format!("the kubeconfig {error}")))?;
    Ok(api::client(config).map_err(|error| refuse(&error.to_string()))?)
}

/// What every kind says first. Each says something within the time limit of a request.
async fn first_view(feeds: &mut Feeds, plan: Plan) -> Vec<Report> {
    let mut awaited: BTreeSet<Source> = plan.keys().cloned().collect();
    let missing = plan.iter().filter(|(source, found)| found.is_none() && &*source.kind != "Pod Event");
    let missing: Vec<String> = missing.map(|(source, _)| source.to_string()).collect();
    if !missing.is_empty() {
        tracing::info!("the cluster has no {}; any that is installed later is found", missing.join(", "));
    }
    feeds.follow(plan);
    let mut batch = Vec::new();
    while !awaited.is_empty()
        && let Some(report) = feeds.next().await
    {
        if let Report::Listed(source, _) | Report::Absent(source) | Report::Lost(source, _) = &report {
            awaited.remove(source);
        }
        log(&report);
        batch.push(report);
    }
    batch
}

async fn follow(
    mut feeds: Feeds,
    sites: &Sites,
    power: power::Wanted,
    sender: &mpsc::Sender<Vec<Report>>,
) -> anyhow::Result<()> {
    let plans = futures::stream::repeat(()).filter_map(|()| async {
        tokio::time::sleep(DISCOVERY_INTERVAL).await;
        // The watches tell of an outage.
        sites.plan().await.ok()
    });
    let mut plans = std::pin::pin!(plans);
    loop {
        tokio::select! {
            Some(plan) = plans.next() => feeds.follow(plan),
            Some(report) = feeds.next() => {
                log(&report);
                power.note(&report);
                sender.send(vec![report]).await?;
            }
        }
    }
}

fn log(report: &Report) {
    match report {
        // Azure is listed anew at each poll.
        Report::Listed(source, objects) if &*source.kind != "azure" => {
            tracing::info!(found = objects.len(), "watching {source}");
        }
        Report::Lost(source, cause) => tracing::warn!("going on without {source}: {}", printable(cause)),
        _ => {}
    }
}

async fn keep_house(
    journal: &Journal,
    retention: &RetentionFlag,
    sender: &mpsc::Sender<Vec<Report>>,
) -> anyhow::Result<()> {
    let (inbox, mut mail) = Inbox::new();
    let pass_on = async {
        while let Some(batch) = mail.next().await {
            let notes =
                batch.into_iter().filter_map(|news| if let News::Note(note) = news { Some(note) } else { None });
            sender.send(notes.map(Report::Note).collect()).await?;
        }
        Ok(())
    };
    tokio::select! {
        () = housekeeping::keep(journal.clone(), inbox, retention.clone()) => Ok(()),
        ended = pass_on => ended,
    }
}
