//! The receiving of active messages, and their ping-pong.
//!
//! The handler uses the session's slots. That is sound because it is removed when its pass is over,
//! and after an error the session is only dropped, its worker first.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Result, anyhow, bail};
use selvedge::{Active, ActiveMessage, Completion, Event, Peer, Responder, Worker};

use super::control::Pass;
use super::memory::{View, check, fill};
use super::rally::{self, Rally};
use super::session::{Session, can_try};
use super::traffic::{HANDLER, cut_short, whole};

/// What a handler shares with the loop that waits for it. Both run on the worker's thread.
struct Arrivals {
    peer: Peer,
    pass: Pass,
    incoming: View,
    outgoing: View,
    /// The incoming slots that no checked payload is landing in.
    free: Mutex<Vec<usize>>,
    whole: AtomicU64,
    failure: OnceLock<anyhow::Error>,
}

impl Arrivals {
    /// Sets a handler for messages that are numbered from `first`, in steps of `step`.
    fn expect<const ANSWERS: bool>(
        session: &mut Session,
        peer: Peer,
        pass: Pass,
        (first, step): (u64, u64),
    ) -> Arc<Self> {
        let arrivals = Arc::new(Self {
            peer,
            pass,
            incoming: session.incoming.view(),
            outgoing: session.outgoing.view(),
            free: Mutex::new((0..session.incoming.count).collect()),
            whole: AtomicU64::new(0),
            failure: OnceLock::new(),
        });
        let (shared, mut number) = (arrivals.clone(), first);
        session.worker.set_handler(HANDLER, move |responder, message| {
            match message.payload() {
                Some(bytes) => shared.note(shared.accept::<ANSWERS>(responder, bytes, number)),
                None => shared.fetch::<ANSWERS>(responder, message, number),
            }
            number += step;
        });
        arrivals
    }

    /// Chooses where a long payload lands. Only unchecked ones overlap.
    #[inline(never)]
    fn fetch<const ANSWERS: bool>(
        self: &Arc<Self>,
        responder: &mut Responder<'_>,
        message: &ActiveMessage<'_>,
        number: u64,
    ) {
        let slot = if self.pass.verify { self.free.lock().unwrap().pop() } else { Some(0) };
        let shared = self.clone();
        let then = move |responder: &mut Responder<'_>, landed: Completion| {
            shared.note(landed.result.map_err(Into::into).and_then(|status| {
                let bytes = landed.buffer.as_slice().expect("the buffer is not a list");
                shared.accept::<ANSWERS>(responder, &bytes[..status.len], number)
            }));
            if shared.pass.verify {
                shared.free.lock().unwrap().extend(slot);
            }
        };
        match slot {
            // SAFETY: see the top of this file.
            Some(slot) => responder.receive(message, unsafe { self.incoming.lend(slot) }, then),
            // The sender may start a message before this side has checked the one that it replaces.
            None => responder.receive_vec(message, then),
        }
    }

    #[inline(always)]
    fn accept<const ANSWERS: bool>(
        &self,
        responder: &mut Responder<'_>,
        bytes: &[u8],
        number: u64,
    ) -> Result<()> {
        if bytes.len() != self.pass.size {
            return Err(cut_short(self.pass.size, bytes.len()));
        }
        if self.pass.verify {
            check(bytes, number)?;
        }
        if ANSWERS { self.answer(responder, number + 1) } else { Ok(()) }
    }

    #[inline(always)]
    fn answer(&self, responder: &mut Responder<'_>, number: u64) -> Result<()> {
        let mut outgoing = self.outgoing;
        // SAFETY: the peer has the last answer, or it would not have sent again.
        let bytes = unsafe { outgoing.bytes(0) };
        if self.pass.verify {
            fill(bytes, number);
        }
        let active = Active::new(self.peer, HANDLER);
        if bytes.len() <= selvedge::MAX_TRY_SEND {
            return Ok(responder.send_active(active, &*bytes)?);
        }
        // SAFETY: see the top of this file.
        Ok(responder.send_active(active, unsafe { self.outgoing.lend(0) })?)
    }

    #[inline(always)]
    fn note(&self, result: Result<()>) {
        match result {
            // One thread counts, so it needs no locked instruction.
            Ok(()) => self.whole.store(self.whole.load(Relaxed) + 1, Relaxed),
            Err(error) => _ = self.failure.set(error),
        }
    }

    /// Drives the worker until `count` messages have arrived whole, and gives how many have.
    #[inline(always)]
    fn reach(&self, worker: &mut Worker, count: u64) -> Result<u64> {
        while self.whole.load(Relaxed) < count {
            if let Some(error) = self.failure.get() {
                return Err(anyhow!("{error:#}"));
            }
            // No receive is posted, so only an event tells that the peer has gone.
            match worker.next_event() {
                None => _ = worker.wait(None),
                Some(Event::Failed { peer, error, .. }) if peer == self.peer => {
                    return Err(error.into());
                }
                Some(Event::Closed { peer, .. }) if peer == self.peer => {
                    bail!("the other side has left")
                }
                Some(_) => {}
            }
        }
        Ok(self.whole.load(Relaxed))
    }
}

/// The leading side of the ping-pong. The other is all in its handler.
struct Asking<'a> {
    session: &'a mut Session,
    answers: &'a Arrivals,
    tries: bool,
}

impl Rally for Asking<'_> {
    type Sending = bool;

    #[inline(always)]
    fn serve(&mut self, number: u64) -> Result<bool> {
        self.session.serve::<true>(self.answers.peer, &self.answers.pass, number, self.tries)
    }

    #[inline(always)]
    fn take(&mut self, number: u64, sending: bool) -> Result<()> {
        if sending {
            whole(self.session.next(), &self.answers.pass)?;
        }
        self.answers.reach(&mut self.session.worker, number / 2 + 1).map(drop)
    }
}

pub fn ping(session: &mut Session, peer: Peer, pass: Pass, trips: &mut Vec<u64>) -> Result<()> {
    let answers = Arrivals::expect::<false>(session, peer, pass, (1, 2));
    let tries = can_try(&session.worker, peer, pass.size);
    rally::ping(Asking { session, answers: &answers, tries }, pass.count, trips)?;
    session.worker.remove_handler(HANDLER);
    Ok(())
}

/// Takes a whole pass, answering each message or none, and gives how many arrived whole.
#[inline(never)]
pub fn receive<const ANSWERS: bool>(session: &mut Session, peer: Peer, pass: Pass) -> Result<u64> {
    let arrivals = Arrivals::expect::<ANSWERS>(session, peer, pass, (0, 1 + u64::from(ANSWERS)));
    // Not sooner, since a message that finds no handler is lost.
    session.say_ready(peer)?;
    let arrived = arrivals.reach(&mut session.worker, pass.count)?;
    if ANSWERS {
        // The last answer may still be using its slot, and has no completion.
        let flush = session.worker.flush(peer, 0);
        session.worker.wait_for(flush).result?;
    }
    session.worker.remove_handler(HANDLER);
    Ok(arrived)
}
