//! A record of what the programs did and saw, and the promises that it must satisfy.

use std::sync::LazyLock;

use selvedge_core::{Outcome, Status};

/// A message's index is its immediate data, so that even a probe can name it.
pub struct Message {
    pub from: usize,
    pub to: usize,
    pub channel: u16,
    pub tag: u64,
    pub len: usize,
    /// Its delivery was promised, by a synchronous send, a flush or a close.
    pub promised: bool,
    /// How the send ended. `Done` is success.
    pub outcome: Option<Outcome>,
    pub taker: Option<Wish>,
}

/// What a receive or a claim asked for, and when.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub node: usize,
    pub from: Option<usize>,
    pub channel: u16,
    pub tag: u64,
    pub ignore: u64,
    pub made_at: u64,
}

impl Wish {
    pub fn matches(&self, message: &Message) -> bool {
        (self.node, self.channel) == (message.to, message.channel)
            && self.from.is_none_or(|from| from == message.from)
            && (self.tag ^ message.tag) & !self.ignore == 0
    }
}

/// Random bytes, and their complements. Every payload is a slice of one, which keeps runs short.
pub static NOISE: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let mut bytes = vec![0; 1 << 18];
    fastrand::Rng::with_seed(0).fill(&mut bytes);
    [bytes.clone(), bytes.into_iter().map(|byte| !byte).collect()]
});

pub fn payload(id: usize, len: usize) -> &'static [u8] {
    &NOISE[0][id * 37 % (1 << 16)..][..len]
}

#[derive(Default)]
pub struct Ledger {
    pub messages: Vec<Message>,
    /// Wishes that were given up, and when. Each may have hidden a message until then.
    pub given_up: Vec<(Wish, u64)>,
    clock: u64,
}

impl Ledger {
    pub fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub fn give_up(&mut self, wish: Wish) {
        self.given_up.push((wish, self.clock + 1));
    }

    /// The message that `status` describes, which `wish` must have asked for.
    pub fn identify(&self, wish: &Wish, status: &Status) -> usize {
        let id = status.immediate.expect("every message has immediate data") as usize;
        let message = &self.messages[id];
        assert!(wish.matches(message), "{wish:?} got {status:?}");
        assert_eq!(
            (status.channel, status.tag, status.len),
            (message.channel, message.tag, message.len)
        );
        assert!(message.taker.is_none(), "message {id} came twice");
        id
    }

    /// A flush or a close, begun when there were `count` messages, has succeeded.
    pub fn promise(&mut self, from: usize, to: usize, count: usize) {
        for message in self.messages[..count].iter_mut().filter(|m| (m.from, m.to) == (from, to)) {
            assert!(message.outcome.is_some(), "a flush or close overtook a send");
            message.promised = true;
        }
    }

    pub fn check_delivery(&self, is_broken: impl Fn(usize, usize) -> bool) {
        for (id, message) in self.messages.iter().enumerate() {
            match message.outcome.expect("every send has ended") {
                Outcome::Done if message.promised || !is_broken(message.from, message.to) => {
                    assert!(message.taker.is_some(), "message {id} was sent and lost");
                }
                Outcome::NotDone => {
                    assert!(message.taker.is_none(), "message {id} was not sent, and yet came");
                }
                _ => {}
            }
        }
    }

    /// No receive may get a later message while an earlier one that fits goes to a later receive.
    pub fn check_order(&self) {
        let taken = || self.messages.iter().enumerate().filter_map(|(i, m)| Some((i, m, m.taker?)));
        for (second_id, second, early) in taken() {
            for (first_id, first, late) in taken().take_while(|&(id, ..)| id < second_id) {
                let hid = |(wish, at): &(Wish, u64)| wish.matches(first) && *at > early.made_at;
                let overtaken = first.from == second.from
                    && early.matches(first)
                    && early.made_at < late.made_at
                    && !self.given_up.iter().any(hid);
                assert!(!overtaken, "{early:?} got {second_id}, and {late:?} got {first_id}");
            }
        }
    }
}
