//! Moves the world along tokio's paused clock, and starts and kills the actors.

use std::future::pending;
use std::sync::Arc;

use anyhow::Context;
use herdbook_actors::{FleetError, Inbox, News, Setup, Span};
use herdbook_journal::Journal;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::task::JoinHandle;
use tokio::time::sleep_until;

use super::Seconds;
use super::port::{Port, Stage};
use super::world::{INSTALLATION, World};

/// Calls and news that go round this often for each VM within one instant would never end.
const MAX_TURNS: usize = 10_000;

/// What lies between the world and the actors. Tests of the checker plant their bugs here.
#[derive(Clone, Copy)]
pub struct Wiring {
    pub news: fn(&mut Vec<News>),
    pub setup: fn(&mut Setup),
}

impl Default for Wiring {
    fn default() -> Wiring {
        Wiring { news: |_| (), setup: |_| () }
    }
}

/// One life of herdbook. Dropping it is the kill.
struct Process {
    life: Option<usize>,
    inbox: Inbox,
    task: JoinHandle<Result<(), FleetError>>,
}

impl Drop for Process {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Runs all that happens up to and at `until`. Also says why herdbook broke down, if it did.
pub fn play(world: World, until: Seconds, seed: u64, wiring: Wiring) -> anyhow::Result<(World, Option<String>)> {
    let stage = Stage::new(world);
    let idle = stage.clone();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        // The journal does not announce appends, so look for them before time moves on.
        .on_thread_park(move || idle.sync_if_needed())
        .build()
        .context("cannot start the simulator's runtime")?;
    let driver = Driver { stage: stage.clone(), wiring, ids: ChaCha8Rng::seed_from_u64(!seed), process: None };
    let breakdown = actix::System::with_tokio_rt(|| runtime).block_on(driver.drive(until)).err();
    let world = std::mem::replace(&mut *stage.world(), World::new(&super::Scenario::default(), 0));
    Ok((world, breakdown))
}

struct Driver {
    stage: Arc<Stage>,
    wiring: Wiring,
    ids: ChaCha8Rng,
    process: Option<Process>,
}

impl Driver {
    /// This is the runtime's main future, which is polled before any actor. So at each instant the world moves first.
    async fn drive(mut self, until: Seconds) -> Result<(), String> {
        let stage = self.stage.clone();
        let (mut instant, mut turns) = (stage.now(), 0);
        while stage.now() <= until {
            turns = if std::mem::replace(&mut instant, stage.now()) == instant { turns + 1 } else { 0 };
            if turns > MAX_TURNS * (1 + stage.world().vms.len()) {
                return Err("herdbook calls without end, and lets no time pass".to_owned());
            }
            self.turn().await;
            let next = stage.world().next_event().filter(|next| *next <= until).unwrap_or(until + Span::millis(1));
            tokio::select! {
                biased;
                end = self.end_of_process() => return Err(end),
                () = stage.stirred.notified() => {}
                () = sleep_until(stage.start() + Span::from(next).into()) => {}
            }
        }
        stage.world().end(until);
        Ok(())
    }

    async fn turn(&mut self) {
        let (journal, life, mut news) = {
            let mut world = self.stage.world();
            world.advance(self.stage.now());
            (world.start_controller(), world.life(), world.news())
        };
        self.process.take_if(|process| process.life != life);
        if let Some(journal) = journal {
            self.start(journal, life);
        }
        (self.wiring.news)(&mut news);
        if let Some(process) = self.process.as_ref().filter(|_| !news.is_empty()) {
            process.inbox.send_all(news).await;
        }
    }

    fn start(&mut self, journal: Journal, life: Option<usize>) {
        let (inbox, mail) = Inbox::new();
        let (stage, mut ids) = (self.stage.clone(), ChaCha8Rng::from_rng(&mut self.ids));
        let port = Arc::new(Port { stage: stage.clone(), life });
        let mut setup = Setup {
            installation: INSTALLATION.into(),
            journal,
            gap: None,
            provider: port.clone(),
            cluster: port,
            mail,
            wall_clock: Box::new(move || stage.world().wall_clock(stage.now())),
            random: Box::new(move || ids.next_u32()),
            pace: std::time::Duration::ZERO,
        };
        (self.wiring.setup)(&mut setup);
        self.process = Some(Process { life, inbox, task: actix::spawn(herdbook_actors::run(setup)) });
    }

    async fn end_of_process(&mut self) -> String {
        let Some(process) = &mut self.process else { return pending().await };
        match (&mut process.task).await {
            Ok(Ok(())) => "herdbook stopped by itself".to_owned(),
            Ok(Err(error)) => format!("herdbook stopped: {error}"),
            Err(_) => "herdbook panicked".to_owned(),
        }
    }
}
