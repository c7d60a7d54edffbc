//! One of several controllers around a log in PostgreSQL: it follows, takes over, and leads.
//!
//! The Lease chooses the leader, and the database's epoch fences the last one. Only a replica that can use the
//! database asks for the Lease or renews it, so one that is cut off makes way.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use axum::http::StatusCode;
use axum::routing::get;
use herdbook_actors::Inbox;
use herdbook_journal::{Head, Journal, Mark, Seq};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::{Controller, HANDOVER, hand_on};
use crate::autoscaler::Autoscaler;
use crate::cluster::lease::{Lease, Tenure};
use crate::housekeeping::{self, RetentionFlag};
use crate::postgres::{Committer, Comparison, Database, Duty, Link, LogName, PACE, Standing, Superseded, catch_up};
use crate::server::{Readiness, Site};

/// How long a replica that lacks the Lease's head leaves the Lease to one that may have it.
const DEFERENCE: Duration = Duration::from_secs(5);

struct Replica<'a> {
    controller: &'a Controller,
    database: Database,
    name: LogName,
    standing: Standing,
}

/// Why a replica's round is over.
enum End {
    Stopped,
    Failed(anyhow::Error),
    /// It may lead no more, and goes back to following.
    Deposed(String),
    Superseded(Superseded),
}

/// Runs until `stop` resolves or the replica's own journal fails.
pub(super) async fn run(
    controller: &Controller,
    lease: Lease,
    database: Database,
    autoscaler: Option<Autoscaler>,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let Controller { settings, home, installation, journal, .. } = controller;
    let mut lease = lease.among_replicas(&replica_id(&settings.journal)?);
    let name = LogName {
        installation: installation.to_string(),
        lease: format!("{}/{}", home.default_namespace(), settings.reach.lease),
    };
    let replica = Replica { controller, database, name, standing: Standing::default() };
    let _servers = settings.listeners.start(&replica.site(lease.tenure()), home)?;
    tracing::info!(%installation, "started as a standby");
    controller.problems.iter().for_each(|cause| tracing::warn!(cause, "this replica's copy was damaged"));

    let end = tokio::select! {
        biased;
        () = stop => End::Stopped,
        error = journal.failed() => End::Failed(error.into()),
        end = replica.serve(&mut lease, autoscaler) => end,
    };
    // A refused commit also fails the journal and the actors, and either may be heard of first.
    let end = match (end, replica.standing.ended()) {
        (End::Failed(_), Some(cause)) => End::Deposed(cause),
        (end, _) => end,
    };
    let closed = replica.close(matches!(end, End::Stopped)).await;
    if matches!(end, End::Stopped | End::Failed(_)) && replica.standing.has_led() && has_written(journal) {
        hand_on(lease, journal).await;
    }
    match end {
        End::Stopped => return closed,
        End::Failed(error) => return Err(error),
        End::Deposed(cause) => tracing::warn!(cause, "leads no more, and starts again as a standby"),
        End::Superseded(superseded) => {
            let aside = superseded.start_afresh(&settings.journal)?;
            tracing::warn!(aside = %aside.display(), "this replica's copy does not lead to the log's history, and is built anew");
        }
    }
    Err(start_again())
}

impl Replica<'_> {
    fn link(&self) -> Link {
        Link::new(self.database.clone(), self.name.clone())
    }

    /// A standby is ready, so that a rolling update goes on. `/leaderz` tells it from the leader.
    fn site(&self, tenure: Tenure) -> Site {
        let (standing, as_leader) = (self.standing.clone(), self.controller.readiness(tenure.clone()));
        let readiness: Readiness = Arc::new(move || match standing.trouble() {
            Some(trouble) => Err(trouble),
            None if standing.has_led() => as_leader(),
            None => Ok(()),
        });
        let standing = self.standing.clone();
        let leads = move || standing.has_led() && tenure.is_held() && standing.trouble().is_none();
        let (metrics, standing) = (self.controller.metrics.clone(), self.standing.clone());
        metrics.add_flag("leader", "1 on the replica that acts", leads.clone());
        metrics
            .add_flag("postgres_up", "1 while this replica can use PostgreSQL", move || standing.trouble().is_none());
        let leader = async move || match leads() {
            true => (StatusCode::OK, "ok\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "this replica does not lead\n"),
        };
        let open = metrics.routes().route("/leaderz", get(leader));
        Site { open, ..Site::live(self.controller.journal.reader(), readiness) }
    }

    async fn serve(&self, lease: &mut Lease, autoscaler: Option<Autoscaler>) -> End {
        let (mut link, journal) = (self.link(), &self.controller.journal);
        let turning_away = async {
            match &autoscaler {
                Some(autoscaler) => autoscaler.turn_away().await,
                None => std::future::pending().await,
            }
        };
        let promotion = tokio::select! {
            promotion = self.stand_by(&mut link, lease) => promotion,
            never = turning_away => match never {},
        };
        let (epoch, noted, gap) = match promotion {
            Ok(promotion) => promotion,
            Err(end) => return end,
        };
        let lead = || {
            journal.take_over(epoch, Arc::new(Committer::new(self.link(), epoch, self.standing.clone())?))?;
            anyhow::Ok(())
        };
        if let Err(error) = lead() {
            return End::Failed(error);
        }
        self.standing.begin_to_lead();
        tracing::info!(epoch, record = journal.head().seq, "took over");
        let tenure = lease.tenure();
        // The old head stays on the Lease until any gap is on record.
        let head = || if has_written(journal) { journal.durable_head().mark() } else { noted };
        tokio::select! {
            cause = self.keep(lease, head) => End::Deposed(cause),
            cause = self.watch(&mut link, epoch) => End::Deposed(cause),
            error = self.controller.act(tenure, gap, autoscaler) => End::Failed(error),
        }
    }

    /// Follows until this replica has the Lease, a new epoch and the whole log. Gives that epoch, the head that the
    /// Lease had, and why records may be missing.
    async fn stand_by(&self, link: &mut Link, lease: &mut Lease) -> Result<(u64, Mark, Option<String>), End> {
        let (nobody, _mail) = Inbox::new();
        let snapshots = housekeeping::keep(self.controller.journal.clone(), nobody, RetentionFlag::default());
        let noted = tokio::select! {
            noted = self.contend(lease) => noted.unwrap_or(Head::default().mark()),
            superseded = self.follow(link) => return Err(End::Superseded(superseded)),
            () = snapshots => unreachable!("housekeeping runs for as long as it is awaited"),
        };
        let tenure = lease.tenure();
        let (epoch, gap) = tokio::select! {
            cause = self.keep(lease, || noted) => return Err(End::Deposed(cause)),
            () = tenure.lapsed() => return Err(End::Deposed("the Lease ran out before it could take over".to_owned())),
            promoted = self.promote(link) => promoted.map_err(End::Superseded)?,
        };
        Ok((epoch, noted, gap.or_else(|| self.controller.lacks(noted))))
    }

    async fn follow(&self, link: &mut Link) -> Superseded {
        let mut was_ahead = false;
        loop {
            let compared = link.ask(async |log| catch_up(log, &self.controller.journal).await).await;
            match self.standing.note(Duty::Read, compared) {
                Some(Comparison::Superseded(superseded)) => return superseded,
                Some(Comparison::Ahead(last)) if !std::mem::replace(&mut was_ahead, true) => {
                    tracing::warn!(last, "the log in PostgreSQL ends before this replica's copy");
                }
                Some(Comparison::InStep) => was_ahead = false,
                _ => {}
            }
            sleep(PACE).await;
        }
    }

    /// The wait for the Lease starts over after an outage of the database, so the leader has time to resume.
    async fn contend(&self, lease: &mut Lease) -> Option<Mark> {
        loop {
            self.standing.until_usable(true).await;
            let acquire = async {
                if lease.noted_head().await.ok().flatten().is_some_and(|noted| self.controller.lacks(noted).is_some()) {
                    sleep(DEFERENCE).await;
                }
                lease.acquire().await
            };
            tokio::select! {
                noted = acquire => return noted,
                () = self.standing.until_usable(false) => {}
            }
        }
    }

    /// Fences the last leader, and then makes the journal and the log the same.
    async fn promote(&self, link: &mut Link) -> Result<(u64, Option<String>), Superseded> {
        let (journal, mut gap) = (&self.controller.journal, None);
        loop {
            let attempt = link.ask(async |log| {
                let epoch = log.raise_epoch(journal.head().epoch).await?;
                match catch_up(log, journal).await? {
                    Comparison::InStep => {}
                    Comparison::Ahead(last) => {
                        gap = self.gap_behind(last);
                        log.fill(epoch, last, &journal.reader()).await?;
                    }
                    Comparison::Superseded(superseded) => return Ok(Err(superseded)),
                }
                ensure!(journal.head().epoch < epoch, "another process is writing to the log");
                Ok(Ok(epoch))
            });
            match self.standing.note(Duty::Read, attempt.await) {
                Some(promoted) => return promoted.map(|epoch| (epoch, gap)),
                None => sleep(PACE).await,
            }
        }
    }

    /// Why records may be missing, where the log ends at `last` and this replica has more. Another may have had more
    /// still. An empty log is a new one, which is as whole as the journal that fills it.
    fn gap_behind(&self, last: Seq) -> Option<String> {
        let Controller { journal, problems, .. } = self.controller;
        let own = journal.head().seq;
        match last {
            0 => (!problems.is_empty()).then(|| problems.join("; ")),
            _ => Some(format!("PostgreSQL went back in time to record {last}, and was refilled up to record {own}")),
        }
    }

    /// Renews the Lease while the database can be used, until another has it.
    async fn keep(&self, lease: &mut Lease, head: impl Fn() -> Mark) -> String {
        let holder = lease.keep_while(|| self.standing.trouble().is_none().then(&head)).await;
        format!("lost the Lease to {holder:?}")
    }

    /// Lets a leader with nothing to commit notice an outage, a successor or a loss of records. Gives either of the last.
    async fn watch(&self, link: &mut Link, epoch: u64) -> String {
        loop {
            let committed = self.controller.journal.durable_head().seq;
            let found = self.standing.note(Duty::Read, link.ask(async |log| log.position().await).await);
            if let Some(found) = found.filter(|found| found.epoch != epoch || found.last.seq < committed) {
                return found.against(epoch);
            }
            sleep(PACE).await;
        }
    }

    /// Only a leader that stops cleanly has something to commit, and it does not wait out an outage for that.
    async fn close(&self, cleanly: bool) -> anyhow::Result<()> {
        let (journal, notes_stop) = (self.controller.journal.clone(), cleanly && self.standing.has_led());
        let mut closing =
            spawn_blocking(move || if notes_stop { housekeeping::close(&journal) } else { journal.close() });
        let closed = tokio::select! {
            closed = &mut closing => closed,
            () = sleep(if notes_stop { HANDOVER } else { Duration::ZERO }) => {
                self.standing.end("herdbook stopped before PostgreSQL answered");
                closing.await
            }
        };
        Ok(closed??)
    }
}

/// Whether a record of the leader's own epoch is durable.
fn has_written(journal: &Journal) -> bool {
    journal.durable_head().epoch == journal.epoch()
}

/// Tells apart two pods of one name, as when a StatefulSet replaces one whose node is only cut off.
fn replica_id(journal: &Path) -> anyhow::Result<String> {
    let path = journal.join("replica");
    if let Some(id) = std::fs::read_to_string(&path).ok().filter(|id| !id.is_empty()) {
        return Ok(id);
    }
    let id = format!("{:08x}", getrandom::u32().context("the system gives no random numbers")?);
    std::fs::write(&path, &id).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(id)
}

/// Replaces the program with itself, so that no task, cache or connection of a former leader lives on.
fn start_again() -> anyhow::Error {
    let exec = |program| std::process::Command::new(program).args(std::env::args_os().skip(1)).exec();
    anyhow!(std::env::current_exe().map_or_else(|error| error, exec)).context("cannot start again")
}
