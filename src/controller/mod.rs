//! The running controller: the actors and their adapters on one thread, under the Lease.

mod lease_guard;
mod reach;
mod replica;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use herdbook_actors::{Inbox, Name, News};
use herdbook_journal::{Journal, Mark, Opened, Options};
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};

use crate::autoscaler::{Autoscaler, AutoscalerFlags, Board};
use crate::cluster::lease::{Lease, Tenure};
use crate::cluster::{Mirror, api, observer, preflight, views};
use crate::housekeeping::{self, RetentionFlag};
use crate::metrics::Metrics;
use crate::postgres::PostgresFlag;
use crate::server::{ListenFlags, Readiness, Site};
use crate::warnings::Warnings;
use lease_guard::LeaseGuard;
pub use reach::{Reach, dns_label};

/// How long a controller that is stopping tries to hand the Lease on.
const HANDOVER: Duration = Duration::from_secs(2);
/// Under load this saves most syncs of the journal, and adds little to a reaction.
const PACE: Duration = Duration::from_millis(25);

/// The operator's settings.
#[derive(clap::Args)]
pub struct Settings {
    /// The directory of the journal, which is made if it is missing
    #[arg(long, value_name = "DIR")]
    pub journal: PathBuf,
    #[command(flatten)]
    pub postgres: PostgresFlag,
    #[command(flatten)]
    pub listeners: ListenFlags,
    #[command(flatten)]
    pub retention: RetentionFlag,
    #[command(flatten)]
    pub reach: Reach,
    /// Set a condition on each pool outside --namespace that no other controller watches
    #[arg(long, requires = "namespaces")]
    pub report_unmanaged_pools: bool,
    #[command(flatten)]
    pub autoscaler: AutoscalerFlags,
}

/// Runs until SIGTERM or SIGINT, or until it may act no more. It must run inside an actix System.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping");
    };
    let database = settings.postgres.database()?;
    let autoscaler = Autoscaler::bind(&settings.autoscaler).await?;
    let (controller, mut lease) = tokio::select! {
        prepared = Controller::prepare(settings) => prepared?,
        () = stop() => return Ok(()),
    };
    if let Some(database) = database {
        return replica::run(&controller, lease, database, autoscaler, stop()).await;
    }
    let journal = controller.journal.clone();
    tracing::info!(installation = %controller.installation, "started");
    let site = Site::live(journal.reader(), controller.readiness(lease.tenure()));
    let site = Site { open: controller.metrics.clone().routes(), ..site };
    let _servers = controller.settings.listeners.start(&site, &controller.home)?;

    let outcome = tokio::select! {
        error = controller.lead(&mut lease, autoscaler) => Err(error),
        () = stop() => Ok(()),
    };
    // No call is made without a record, so after this nothing acts.
    let closed = if outcome.is_ok() { housekeeping::close(&journal) } else { journal.close() };
    hand_on(lease, &journal).await;
    outcome.and(closed.map_err(Into::into))
}

async fn hand_on(lease: Lease, journal: &Journal) {
    if let Err(error) = api::within(HANDOVER, lease.release(journal.durable_head().mark())).await {
        tracing::warn!(cause = api::cause(&error), "cannot hand the Lease on; it runs out by itself");
    }
}

struct Controller {
    settings: Settings,
    home: Client,
    installation: Name,
    journal: Journal,
    /// What opening the journal found wrong.
    problems: Vec<String>,
    mirror: Arc<Mirror>,
    metrics: Arc<Metrics>,
}

impl Controller {
    /// Checks the cluster and opens the journal.
    async fn prepare(settings: Settings) -> anyhow::Result<(Controller, Lease)> {
        let (home, address) = api::find_cluster().await?;
        preflight::check_cluster(&home, &address).await?;
        preflight::check_startup_permissions(&home, &settings.reach.namespaces, &settings.reach.lease).await?;
        let installation = settings.reach.installation(&home).await?;
        let lease =
            Lease::new(&home, &settings.reach.lease, identity(&settings.journal)?, settings.reach.namespaces.clone());
        let noted =
            lease.noted_head().await.map_err(|error| anyhow!("cannot read the Lease: {}", api::cause(&error)))?;
        // A replica's copy may well be behind. It is compared once it has caught up.
        let noted = noted.filter(|_| !settings.postgres.is_given());
        let Opened { journal, problems } = housekeeping::open(
            &settings.journal,
            Options { noted, ..Options::new(&*installation) },
            &settings.retention,
        )?;
        let problems = problems.iter().map(ToString::to_string).collect();
        let (mirror, metrics) = (Arc::default(), Metrics::new(&journal, &settings.journal));
        Ok((Controller { settings, home, installation, journal, problems, mirror, metrics }, lease))
    }

    fn readiness(&self, tenure: Tenure) -> Readiness {
        let mirror = self.mirror.clone();
        Arc::new(move || match (tenure.is_held(), mirror.is_open()) {
            (false, _) => Err("herdbook does not hold its Lease".to_owned()),
            (true, false) => Err("the HerdPools are not in view".to_owned()),
            (true, true) => Ok(()),
        })
    }

    /// Waits for the Lease, then acts until something ends that.
    async fn lead(&self, lease: &mut Lease, autoscaler: Option<Autoscaler>) -> anyhow::Error {
        let gap = self.gap(lease.acquire().await);
        let (name, tenure) = (&self.settings.reach.lease, lease.tenure());
        tokio::select! {
            holder = lease.keep(|| self.journal.durable_head().mark()) => {
                anyhow!("lost the Lease {name} to {holder:?}, and so acts no more")
            }
            error = self.act(tenure, gap, autoscaler) => error,
        }
    }

    /// Runs the actors and their adapters, while the caller keeps the Lease.
    async fn act(&self, tenure: Tenure, gap: Option<String>, autoscaler: Option<Autoscaler>) -> anyhow::Error {
        tracing::info!(lease = self.settings.reach.lease, "holding the Lease");
        if let Some(cause) = &gap {
            tracing::error!(cause, "the journal lacks records; machines that it does not know are adopted");
        }
        let Controller { settings, home, installation, journal, mirror, .. } = self;
        let (inbox, mail) = Inbox::new();
        let warnings = Warnings::default();
        let providers =
            Arc::new(settings.reach.providers(home, installation, inbox.clone()).with_warnings(warnings.clone()));
        let board = Arc::new(Board::default());
        let guard = Arc::new(LeaseGuard {
            tenure: tenure.clone(),
            providers: providers.clone(),
            mirror: mirror.clone(),
            board: board.clone(),
        });
        let actors = herdbook_actors::Setup {
            installation: installation.clone(),
            journal: journal.clone(),
            gap: gap.clone(),
            provider: guard.clone(),
            cluster: guard,
            mail,
            wall_clock: Box::new(|| jiff::Timestamp::now().as_millisecond()),
            random: Box::new(|| getrandom::u32().expect("the system gives random numbers")),
            pace: PACE,
        };
        let observer = observer::Setup {
            home: home.clone(),
            installation: installation.clone(),
            namespaces: settings.reach.namespaces.clone(),
            tenure,
            mirror: mirror.clone(),
            providers,
            board: board.clone(),
            metrics: self.metrics.clone(),
            warnings: warnings.clone(),
        };
        let autoscaling = async {
            match autoscaler {
                Some(autoscaler) => autoscaler.serve(board, mirror.clone(), home.clone()).await,
                None => std::future::pending().await,
            }
        };
        let unmanaged_pools = async {
            if settings.report_unmanaged_pools {
                views::report_unmanaged_pools(home, &settings.reach.namespaces, &settings.reach.lease).await;
            }
        };
        let adapters = async {
            tokio::join!(
                observer::run(observer, inbox.clone()),
                views::write(mirror, home.clone(), gap, &warnings),
                housekeeping::keep(journal.clone(), inbox.clone(), settings.retention.clone()),
                housekeeping::monitor_volume(&settings.journal, &warnings),
                tick(&inbox),
                unmanaged_pools,
            );
            unreachable!("the adapters run for as long as they are awaited")
        };
        tokio::select! {
            ended = herdbook_actors::run(actors) => {
                ended.map_or_else(anyhow::Error::from, |()| anyhow!("the actors have stopped")).context("acts no more")
            }
            never = autoscaling => match never {},
            never = adapters => never,
        }
    }

    /// Why records may be missing. Another controller can have written on since the journal was opened.
    fn gap(&self, noted: Option<Mark>) -> Option<String> {
        if !self.problems.is_empty() {
            return Some(self.problems.join("; "));
        }
        self.lacks(noted?)
    }

    /// Says so, if the journal does not pass through a head that was noted on the Lease.
    fn lacks(&self, noted: Mark) -> Option<String> {
        let reader = self.journal.reader();
        let holds = noted.seq < reader.first() || reader.head_at(noted.seq).is_ok_and(|head| head.mark() == noted);
        (!holds).then(|| format!("another journal has reached record {}", noted.seq))
    }
}

/// The host and the journal's path. The journal's lock lets only one living process have both.
fn identity(journal: &Path) -> anyhow::Result<String> {
    let host = hostname::get().context("cannot read the host's name")?;
    let path = std::path::absolute(journal).context("cannot use the journal's path")?;
    Ok(format!("{}:{}", host.display(), path.components().collect::<PathBuf>().display()))
}

async fn tick(inbox: &Inbox) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        inbox.send(News::Tick).await;
    }
}
