//! A handler that does as the input says.

use std::sync::{Arc, Mutex};

use selvedge::{Active, Caller, Claim, Envelope, Responder, Worker};

#[derive(Default)]
pub struct Desk {
    /// Each bit makes the handler do one more thing.
    pub plan: u8,
    pub claims: Vec<Claim>,
    pub callers: Vec<Caller>,
    /// Receives whose continuations have not run.
    pub receiving: usize,
}

pub fn install(worker: &mut Worker) -> Arc<Mutex<Desk>> {
    let desk = Arc::<Mutex<Desk>>::default();
    let shared = desk.clone();
    worker.set_handler(0, move |responder, message| {
        let (later, mut desk) = (shared.clone(), shared.lock().unwrap());
        let plan = desk.plan;
        let does = |bit: u8| plan >> bit & 1 != 0;
        assert!(message.payload().is_none_or(|payload| payload.len() == message.len()));
        std::hint::black_box([message.header(), message.payload().unwrap_or_default()].concat());

        let then = move |_: &mut Responder<'_>, _| later.lock().unwrap().receiving -= 1;
        desk.receiving += usize::from(does(0));
        match (does(0), does(1)) {
            (true, true) => responder.receive(message, vec![0; 150], then),
            (true, false) => responder.receive_vec(message, then),
            (false, true) => desk.claims.extend(responder.claim(message)),
            (false, false) => {}
        }
        let answer = || vec![0; if does(2) { 20_000 } else { 8 }];
        match does(3).then(|| message.promise_reply()).flatten() {
            Some(caller) if does(4) => desk.callers.push(caller),
            Some(caller) => _ = responder.reply(caller, answer()),
            None => {}
        }
        if does(5) {
            _ = responder.send(Envelope::new(message.peer(), 0), answer());
        }
        if does(6) {
            // To an id with no handler, or two of these would never stop.
            _ = responder.send_active(Active::new(message.peer(), 1), answer());
        }
    });
    desk
}
