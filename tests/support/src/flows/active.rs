//! Active messages and calls, short and long in turn.

use std::sync::mpsc::{Receiver, TryRecvError, channel};

use selvedge::{Active, Buffer, Error, Peer, Request, Status, Worker};

use super::transfers::await_note;
use super::{Part, assert_blames};
use crate::node::payload;

const ID: u16 = 1;

fn payload_of(number: u64) -> Vec<u8> {
    payload(number, [8, 9000, 300_001][number as usize % 3])
}

pub struct Sender {
    pub calls: bool,
}

impl Part for Sender {
    fn start(&mut self, worker: &mut Worker, peer: Peer, number: u64) -> Request {
        let header = number.to_le_bytes();
        let active = Active::new(peer, ID).header(&header);
        match self.calls {
            true => worker.call(active, payload_of(number), 0),
            false => worker.send_active(active, payload_of(number), 0),
        }
    }

    /// A call's reply is its payload again.
    fn check(&mut self, number: u64, _: Status, buffer: Buffer) {
        assert!(buffer.into_vec() == payload_of(number), "message {number} is damaged");
    }
}

/// The worker would catch a handler's panic, so each payload's verdict is passed out.
pub struct Handler {
    verdicts: Receiver<Result<bool, Error>>,
    errors: Vec<Error>,
}

impl Handler {
    pub fn new(worker: &mut Worker) -> Self {
        let ((judge, verdicts), mut numbers) = (channel(), 0_u64..);
        worker.set_handler(ID, move |responder, message| {
            let (number, caller) = (numbers.next().unwrap(), message.promise_reply());
            let (is_in_order, judge) = (message.header() == number.to_le_bytes(), judge.clone());
            responder.receive_vec(message, move |responder, done| {
                let bytes = done.buffer.into_vec();
                _ = judge
                    .send(done.result.clone().map(|_| is_in_order && bytes == payload_of(number)));
                if let (Some(caller), Ok(_)) = (caller, done.result) {
                    _ = responder.reply(caller, bytes);
                }
            });
        });
        Self { verdicts, errors: Vec::new() }
    }
}

impl Part for Handler {
    fn start(&mut self, worker: &mut Worker, peer: Peer, _: u64) -> Request {
        await_note(worker, peer)
    }

    fn tend(&mut self, _: &mut Worker) -> u64 {
        let verdicts = self.verdicts.try_iter();
        let landed = verdicts.filter_map(|one| one.map_err(|error| self.errors.push(error)).ok());
        landed.inspect(|&is_good| assert!(is_good, "a message is damaged")).count() as u64
    }

    fn mourn(&mut self, worker: &mut Worker, peer: Peer) {
        worker.remove_handler(ID);
        worker.progress();
        self.tend(worker);
        self.errors.iter().for_each(|error| assert_blames(error, peer));
        let rest = self.verdicts.try_recv();
        assert!(matches!(rest, Err(TryRecvError::Disconnected)), "a continuation has yet to run");
    }
}
