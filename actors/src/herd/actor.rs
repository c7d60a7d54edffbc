//! The actor of a machine or a pool. It alone writes its stream and changes its state.

use std::cell::{Ref, RefCell};
use std::marker::PhantomData;
use std::rc::Rc;

use actix::{Actor, Addr, Context, Handler, Message};
use herdbook_journal::{Draft, Error, Journal, Seq};

use super::STALL;
use super::clock::Clock;
use crate::machine::Machine;
use crate::pool::Pool;
use crate::{Decided, Event, HerdEvent, RULES_VERSION, Stamp, Stream, StreamId, Time, Verdict};

pub type MachineActor = StreamActor<Machine>;
pub type PoolActor = StreamActor<Pool>;

/// Appends records at the time of the turn.
pub struct Scribe {
    pub journal: Journal,
    pub clock: Clock,
}

impl Scribe {
    pub fn new(journal: Journal, clock: Clock) -> Scribe {
        Scribe { journal, clock }
    }

    /// Gives the time of a new turn, which was due at `deadline` at the latest, and notes what the clocks have done.
    pub fn begin_turn(&self, deadline: Option<Time>) -> Result<Time, Error> {
        let (step, now) = (self.clock.tick(), self.clock.now());
        if let Some(late) = deadline.map(|due| now - due).filter(|late| *late > STALL) {
            self.note(HerdEvent::Stalled { late })?;
        }
        if let Some(by) = step {
            self.note(HerdEvent::ClockStepped { by })?;
        }
        Ok(now)
    }

    pub fn note(&self, event: HerdEvent) -> Result<Stamp, Error> {
        self.append(&StreamId::Herd.to_string(), &[], &[], &Event::Herd(event))
    }

    fn append(&self, stream: &str, keys: &[String], causes: &[Seq], body: &Event) -> Result<Stamp, Error> {
        let at = self.clock.now();
        let seq = self.journal.append(Draft { stream, keys, at: at.0, wall: self.clock.wall(), causes, body })?;
        tracing::debug!(record = seq, stream, event = ?body);
        Ok(Stamp { seq, at })
    }
}

pub struct StreamActor<S> {
    stream: String,
    state: Rc<RefCell<S>>,
    scribe: Rc<Scribe>,
}

/// What an actor's state must be, for its messages to be sent.
pub trait Hosted: Stream<Observation: Clone + Send, Decision: Clone + Send> + Unpin + 'static {
    /// Returns a number of decisions at one instant that only a loop in the rules can reach.
    fn get_decision_limit(&self) -> usize;
}

impl Hosted for Machine {
    fn get_decision_limit(&self) -> usize {
        100
    }
}

impl Hosted for Pool {
    fn get_decision_limit(&self) -> usize {
        // A recorded pool decides once for each machine that the other controller has made, however many.
        if self.recorded.is_some() { usize::MAX } else { 10_000 + 10 * (self.members.len() + self.gaps.len()) }
    }
}

impl<S: Hosted> Actor for StreamActor<S> {
    type Context = Context<Self>;
}

/// Record this, and fold it.
struct Hear<S: Hosted> {
    observation: S::Observation,
    cause: Option<Seq>,
}

impl<S: Hosted> Message for Hear<S> {
    type Result = Result<(), Error>;
}

impl<S: Hosted> Handler<Hear<S>> for StreamActor<S> {
    type Result = Result<(), Error>;

    fn handle(&mut self, Hear { observation, cause }: Hear<S>, _: &mut Context<Self>) -> Self::Result {
        let mut state = self.state.borrow_mut();
        let keys = state.keys(&observation);
        let stamp = self.scribe.append(&self.stream, &keys, cause.as_slice(), &S::saw(observation.clone()))?;
        state.observe(stamp, &observation);
        Ok(())
    }
}

/// Decide all that there is to decide now.
struct Decide<S>(PhantomData<fn() -> S>);

impl<S: Hosted> Message for Decide<S> {
    type Result = Result<Vec<(Seq, S::Decision)>, Error>;
}

impl<S: Hosted> Handler<Decide<S>> for StreamActor<S> {
    type Result = Result<Vec<(Seq, S::Decision)>, Error>;

    fn handle(&mut self, _: Decide<S>, _: &mut Context<Self>) -> Self::Result {
        let mut state = self.state.borrow_mut();
        let (mut decisions, limit) = (Vec::new(), state.get_decision_limit());
        while let Some(Verdict { decision, causes }) = state.decide(self.scribe.clock.now()) {
            assert!(decisions.len() < limit, "the rules of {} made {limit} decisions at one instant", self.stream);
            let decided = Decided { rules: RULES_VERSION, after: state.last_record(), decision: decision.clone() };
            let keys = state.decision_keys(&decision);
            let stamp = self.scribe.append(&self.stream, &keys, &causes, &S::decided(decided))?;
            state.commit(stamp, &decision);
            decisions.push((stamp.seq, decision));
        }
        Ok(decisions)
    }
}

/// An actor's address, and a look at its state. The actor stops when this is dropped.
pub struct Handle<S: Hosted> {
    address: Addr<StreamActor<S>>,
    state: Rc<RefCell<S>>,
    scribe: Rc<Scribe>,
}

/// A look at an actor's state that can be taken along.
pub struct Peephole<S>(Rc<RefCell<S>>);

impl<S> Peephole<S> {
    pub fn state(&self) -> Ref<'_, S> {
        self.0.borrow()
    }
}

const ALIVE: &str = "an actor stops only by a panic while its address is held";

impl<S: Hosted> Handle<S> {
    pub fn start(stream: &StreamId, state: S, scribe: &Rc<Scribe>) -> Handle<S> {
        let state = Rc::new(RefCell::new(state));
        let address = StreamActor { stream: stream.to_string(), state: state.clone(), scribe: scribe.clone() }.start();
        Handle { address, state, scribe: scribe.clone() }
    }

    pub fn state(&self) -> Ref<'_, S> {
        self.state.borrow()
    }

    pub fn peephole(&self) -> Peephole<S> {
        Peephole(self.state.clone())
    }

    /// Has the observation recorded, unless it would change nothing. Says whether it was.
    pub async fn hear(&self, observation: S::Observation, cause: Option<Seq>) -> Result<bool, Error> {
        let is_news = self.state().is_news(&observation, self.scribe.clock.now());
        if is_news {
            self.address.send(Hear { observation, cause }).await.expect(ALIVE)?;
        }
        Ok(is_news)
    }

    pub async fn decide(&self) -> Result<Vec<(Seq, S::Decision)>, Error> {
        self.address.send(Decide(PhantomData)).await.expect(ALIVE)
    }
}
