//! Plays a peer against a live worker. The input changes, drops, repeats and forges its frames.

use std::collections::VecDeque;

use selvedge::Peer;
use selvedge::sim::{self, Cable, Conditions, SimLink};
use selvedge_core::frame::Header;
use selvedge_core::link::{Incoming, Limits, Link, Put};
use selvedge_core::memory::Span;
use selvedge_core::segments::{Batch, Segment};

use crate::input::{Frame, Input, names_in};
use crate::live::{Meddler, Party, Scene, party};

/// Neither has direct copies or RDMA, which would follow the input's addresses.
const AS_A_SOCKET: Conditions = Conditions {
    limits: Limits { eager_max: 1000, chunk: 4096 },
    capacity: 64,
    delay: 0,
    batches: true,
    direct_chunk: None,
    read_chunk: None,
};
const CRAMPED: Conditions = Conditions {
    limits: Limits { eager_max: 64, chunk: 1000 },
    capacity: 2,
    batches: false,
    ..AS_A_SOCKET
};

/// The far end of one worker's link.
struct Tap {
    link: SimLink,
    cable: Cable,
    /// Frames on their way to that worker.
    queue: VecDeque<Frame>,
}

impl Tap {
    fn on(party: &mut Party, other: &Party, conditions: Conditions) -> (Self, Peer) {
        let ([near, link], cable) = sim::pair(conditions, 0);
        let peer = party.worker.link_simulated(other.worker.address(), near);
        (Self { link, cable, queue: VecDeque::new() }, peer)
    }

    fn take(&mut self) -> Option<Frame> {
        self.link.poll();
        match self.link.peek() {
            Incoming::Frame(header, body) => {
                // SAFETY: the link keeps the body until it is consumed.
                let body = unsafe { body.as_slice() }.to_vec();
                self.link.consume(header);
                Some((header, body))
            }
            Incoming::Bulk(header) => {
                let mut body = vec![0; header.body_len()];
                let room = Segment { local: Span::new(body.as_mut_ptr(), body.len()), offset: 0 };
                // SAFETY: the room is a vector's.
                let count = unsafe { self.link.read_bulk(Some(Batch::of(&room))) }.unwrap_or(0);
                body.truncate(count);
                Some((header, body))
            }
            Incoming::Nothing | Incoming::Ended => None,
        }
    }

    fn deliver(&mut self) {
        while let Some((header, body)) = self.queue.front()
            && self.link.put(*header, &body[..], false) != Put::Full
        {
            self.queue.pop_front();
        }
    }
}

struct Relay {
    victim: Tap,
    rogue: Tap,
    heard: Vec<u64>,
    /// The last frame that the rogue sent.
    last: Option<Frame>,
    /// The victim's frames are left on its link.
    is_deaf: bool,
    says_goodbye: bool,
}

impl Relay {
    fn listen(&mut self) {
        while let Some((header, body)) = (!self.is_deaf).then(|| self.victim.take()).flatten() {
            self.heard.extend(names_in(header, &body));
            self.rogue.queue.push_back((header, body));
        }
        while let Some(frame) = self.rogue.take() {
            self.victim.queue.push_back(self.last.insert(frame).clone());
        }
    }
}

fn change((header, body): &mut Frame, heard: &[u64], input: &mut Input) {
    let (mut words, body_words) = (header.words(), body.len() / 8);
    match input.below(5) {
        0 => words[0] ^= 1 << input.below(32),
        at @ (1 | 2) => words[at] = input.instead_of(words[at], heard),
        3 if body_words > 0 => {
            // Counted from the end, where an active RTS has its words.
            let at = body.len() - 8 * (1 + input.below(body_words.min(4)));
            let word = body[at..].first_chunk_mut().unwrap();
            *word = input.instead_of(u64::from_le_bytes(*word), heard).to_le_bytes();
        }
        _ => body.resize(input.length(), 1),
    }
    *header = Header::from_words(words);
}

impl Meddler for Relay {
    const HAS_SOCKETS: bool = false;

    fn carry(&mut self) {
        self.listen();
        self.victim.deliver();
        self.rogue.deliver();
    }

    fn meddle(&mut self, input: &mut Input) {
        self.listen();
        let queue = &mut self.victim.queue;
        let (action, at) = (input.below(12), input.below(queue.len().max(1)));
        match (action, queue.get_mut(at)) {
            (0, _) => self.is_deaf ^= true,
            (1, _) => queue.extend(self.last.clone()),
            (2, Some(_)) => _ = queue.remove(at),
            (3, Some(_)) => queue.swap(0, at),
            (4..8, Some(frame)) => change(frame, &self.heard, input),
            _ => queue.insert(at, input.frame(&self.heard)),
        }
    }

    fn kill(mut self, leave: impl FnOnce()) {
        leave();
        if self.says_goodbye {
            self.carry();
        } else {
            self.victim.cable.cut();
        }
    }
}

pub fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let (conditions, says_goodbye) = (input.pick(&[AS_A_SOCKET, CRAMPED]), input.byte() >= 128);
    let [mut victim, mut rogue, mut honest] = [0, 1, 2].map(party);

    let ([near, far], _) = sim::pair(AS_A_SOCKET, 0);
    let honest_peers = [
        victim.worker.link_simulated(honest.worker.address(), near),
        honest.worker.link_simulated(victim.worker.address(), far),
    ];
    let (victims_tap, to_rogue) = Tap::on(&mut victim, &rogue, conditions);
    let (rogues_tap, to_victim) = Tap::on(&mut rogue, &victim, conditions);
    let relay = Relay {
        victim: victims_tap,
        rogue: rogues_tap,
        heard: Vec::new(),
        last: None,
        is_deaf: false,
        says_goodbye,
    };
    Scene::play(victim, (rogue, [to_rogue, to_victim]), (honest, honest_peers), relay, input);
}
