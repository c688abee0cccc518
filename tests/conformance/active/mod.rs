//! Active messages and calls, and the handlers that their tests share.
//!
//! A panic in a handler is caught, so handlers assert nothing: they report through channels.

pub mod backpressure;
pub mod calls;
pub mod delivery;
pub mod destinations;
pub mod ending;
pub mod handlers;
pub mod responding;
pub mod unanswered;

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use selvedge::*;

use crate::rig::*;

/// One length that is seen in place, and one that stays with its sender.
const BOTH: [usize; 2] = [SHORT, LONG];
/// The shortest that no link shows in place.
const BARELY_LONG: usize = (1 << 20) + 1;

/// Sets a handler, and gives what it returns each time.
fn handle<T: Send + 'static>(
    worker: &mut Worker,
    id: u16,
    mut handler: impl FnMut(&mut Responder<'_>, &ActiveMessage<'_>) -> T + Send + 'static,
) -> Receiver<T> {
    let (tell, told) = mpsc::channel();
    worker.set_handler(id, move |responder, message| _ = tell.send(handler(responder, message)));
    told
}

/// A continuation that passes its completion on.
fn report(tell: &Sender<Completion>) -> impl FnOnce(&mut Responder<'_>, Completion) + Send + use<> {
    let tell = tell.clone();
    move |_, completion| _ = tell.send(completion)
}

/// Sets a handler that receives every payload.
fn collect(worker: &mut Worker, id: u16) -> Receiver<Completion> {
    let (tell, told) = mpsc::channel();
    worker.set_handler(id, move |responder, message| responder.receive_vec(message, report(&tell)));
    told
}

/// Sets a handler that claims every payload.
fn claim_all(worker: &mut Worker, id: u16) -> Receiver<Claim> {
    handle(worker, id, |responder, message| responder.claim(message).unwrap())
}

/// Sets a handler that promises a reply to every call, and takes no payload.
fn defer(worker: &mut Worker, id: u16) -> Receiver<Caller> {
    handle(worker, id, |_, message| message.promise_reply().unwrap())
}

/// Sets a handler that replies to every call with its payload.
fn echo(worker: &mut Worker, id: u16) {
    worker.set_handler(id, |responder, message| {
        let caller = message.promise_reply().unwrap();
        responder.receive_vec(message, move |responder, done| {
            if done.result.is_ok() {
                responder.reply(caller, done.buffer).unwrap();
            }
        });
    });
}

/// The number in a header.
fn number(message: &ActiveMessage<'_>) -> u64 {
    u64::from_le_bytes(*message.header().first_chunk().unwrap())
}

impl End {
    fn at(&self, id: u16) -> Active<'static> {
        Active::new(self.other, id)
    }

    fn raise(&mut self, id: u16, payload: impl Into<Buffer>) -> Request {
        self.worker.send_active(self.at(id), payload, 0)
    }

    fn ask(&mut self, id: u16, payload: impl Into<Buffer>) -> Request {
        self.worker.call(self.at(id), payload, 0)
    }
}

impl Pair {
    /// The next thing that a handler reports.
    #[track_caller]
    fn next<T>(&mut self, told: &Receiver<T>) -> T {
        self.until_some(|_| match told.try_recv() {
            Err(TryRecvError::Empty) => None,
            result => Some(result.expect("the handler was dropped")),
        })
    }

    /// Checks that active messages and calls still work, at each length.
    #[track_caller]
    fn assert_unharmed(&mut self) {
        echo(&mut self.b, 999);
        for len in BOTH {
            let call = self.a.ask(999, pattern(999, len));
            check(self.on_a(call), 999, len);
        }
    }
}

/// Checks that a send or a call failed with `kind`, and handed back `pattern(seed, len)`.
#[track_caller]
fn check_returned(done: Completion, kind: ErrorKind, seed: u64, len: usize) -> Error {
    let error = done.result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(done.buffer.into_vec() == pattern(seed, len), "the payload did not come back");
    error
}
