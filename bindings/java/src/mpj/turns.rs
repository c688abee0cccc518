//! Lets any number of threads share a station.
//!
//! A thread that has to wait drives the worker itself, so a lone thread pays for no hand-over.
//! When another wants in, it parks, and whoever drives next wakes it once its wish has come true.
//! While the program makes no calls, a thread of ours drives, so that transfers go on.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::Duration;

use selvedge::Waker;

use super::station::{Station, Wish};
use crate::boundary::{Fault, Result, lock};

/// The program has to stay away for between one and two of these before our thread steps in.
const ABSENCE: Duration = Duration::from_millis(5);

pub struct Turns {
    state: Mutex<State>,
    /// Threads that are waiting for the lock, and have asked its holder to let go.
    knocking: AtomicUsize,
    waker: Waker,
    calls: AtomicU64,
}

struct State {
    station: Option<Station>,
    parked: Vec<(Thread, Wish)>,
}

pub struct Turn<'a> {
    turns: &'a Turns,
    state: MutexGuard<'a, State>,
}

impl Turns {
    pub fn start(station: Station) -> Result<Arc<Self>> {
        let turns = Arc::new(Self {
            waker: station.worker.waker(),
            state: Mutex::new(State { station: Some(station), parked: Vec::new() }),
            knocking: AtomicUsize::new(0),
            calls: AtomicU64::new(0),
        });
        let tended = turns.clone();
        thread::Builder::new().name("selvedge-mpj".into()).spawn(move || tended.tend())?;
        Ok(turns)
    }

    #[inline]
    pub fn enter(&self) -> Turn<'_> {
        let state = self.state.try_lock().unwrap_or_else(|_| {
            self.knocking.fetch_add(1, SeqCst);
            self.waker.wake();
            let state = lock(&self.state);
            self.knocking.fetch_sub(1, SeqCst);
            state
        });
        Turn { turns: self, state }
    }

    fn is_wanted(&self) -> bool {
        self.knocking.load(SeqCst) > 0
    }

    #[inline]
    pub fn wait_for(&self, wish: Wish) -> Result<Turn<'_>> {
        let mut turn = self.enter();
        loop {
            let State { station, parked } = &mut *turn.state;
            let station = station.as_mut().ok_or_else(finalized)?;
            station.take_news();
            let lucky = parked.iter().filter(|(_, wish)| station.is_settled(*wish));
            lucky.for_each(|(thread, _)| thread.unpark());
            if station.is_settled(wish) {
                return Ok(turn);
            } else if self.is_wanted() {
                turn = self.stand_aside(turn, wish);
            } else {
                station.worker.wait(None);
            }
        }
    }

    #[cold]
    fn stand_aside<'a>(&'a self, mut turn: Turn<'a>, wish: Wish) -> Turn<'a> {
        let this = thread::current();
        turn.state.parked.push((this.clone(), wish));
        drop(turn);
        thread::park();
        let mut turn = self.enter();
        turn.state.parked.retain(|(other, _)| other.id() != this.id());
        turn
    }

    fn tend(&self) {
        loop {
            let calls = self.calls.load(Relaxed);
            thread::sleep(ABSENCE);
            if self.calls.load(Relaxed) != calls {
                continue;
            }
            // It does not knock: a thread that is waiting inside drives well enough.
            let mut turn = Turn { turns: self, state: lock(&self.state) };
            let State { station: Some(station), parked } = &mut *turn.state else { return };
            while self.calls.load(Relaxed) == calls && parked.is_empty() && !self.is_wanted() {
                station.worker.wait(None);
                station.take_news();
            }
        }
    }

    /// Closes the links. Threads that still wait get an error.
    pub fn end(&self) {
        self.enter().state.station = None;
    }
}

impl Turn<'_> {
    #[inline]
    pub fn station(&mut self) -> Result<&mut Station> {
        self.state.station.as_mut().ok_or_else(finalized)
    }
}

impl Drop for Turn<'_> {
    /// Someone has to drive for those who are parked: a thread that knocks, or else one of them.
    #[inline]
    fn drop(&mut self) {
        self.turns.calls.store(self.turns.calls.load(Relaxed) + 1, Relaxed);
        if let Some((thread, _)) = self.state.parked.first()
            && !self.turns.is_wanted()
        {
            thread.unpark();
        }
    }
}

pub fn finalized() -> Fault {
    Fault::closed("MPI.Finalize has been called; call MPI.Init first")
}
