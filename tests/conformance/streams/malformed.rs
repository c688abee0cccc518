//! A peer that sends streams' frames at random, in no valid order.

use std::collections::VecDeque;

use quickcheck::{Arbitrary, Gen};
use selvedge::sim::{self, Conditions, SimLink};
use selvedge_core::frame::{Header, flag, kind};
use selvedge_core::link::{Incoming, Link as _};

use super::*;

const CASES: u64 = 1500;
const WAYS: [Shutdown; 3] = [Shutdown::Read, Shutdown::Write, Shutdown::Both];

/// The far end of a link, with no protocol behind it.
struct Babbler {
    link: SimLink,
    /// The worker's names for streams, which could not be guessed.
    ids: Vec<u64>,
    unanswered: VecDeque<u64>,
}

impl Babbler {
    fn listen(&mut self) {
        self.link.poll();
        while let Incoming::Frame(header, _) = self.link.peek() {
            match header.kind() {
                kind::OPEN => self.unanswered.push_back(header.a),
                kind::ACCEPT => self.ids.push(header.b),
                _ => {}
            }
            self.link.consume(header);
        }
    }

    /// Most frames have the right shape, or the link would end before any stream had begun.
    fn speak(&mut self, g: &mut Gen) {
        use kind::*;
        let kinds = [OPEN, OPEN, ACCEPT, ACCEPT, REFUSE, BYTES, BYTES, BYTES, WINDOW, END, STOP];
        let mut is_odd = || u8::arbitrary(g) % 128 == 7;
        let [odd_kind, odd_id, odd_flags, odd_body] = [(); 4].map(|()| is_odd());
        let kind =
            *g.choose(if odd_kind { &[WAKE, WAKE + 1, u8::MAX] } else { &kinds[..] }).unwrap();
        let mut id = *g.choose(&self.ids[self.ids.len().saturating_sub(3)..]).unwrap();
        if matches!(kind, ACCEPT | REFUSE) && !odd_id {
            let Some(oldest) = self.unanswered.pop_front() else { return };
            self.ids.push(oldest);
            id = oldest;
        }
        let word = *g.choose(&[0, 1, RING as u64, 1 << 30, u64::MAX]).unwrap();
        let body = match (kind, odd_body) {
            (BYTES, _) => vec![1; *g.choose(&[0, 1, 50, 300, 1000, RING / 2]).unwrap()],
            (OPEN | ACCEPT | REFUSE, false) => (RING as u64).to_le_bytes().into(),
            (_, false) => Vec::new(),
            (_, true) => word.to_le_bytes()[..*g.choose(&[3, 8]).unwrap()].into(),
        };
        let flags = if odd_flags { flag::MAPPED } else { 0 };
        let header = Header::new(kind, id, word).with_channel(1).with_flags(flags);
        _ = self.link.put(header, &body[..], false);
    }
}

pub fn a_peers_bad_stream_frames_end_its_own_streams_and_no_others(link: Link) {
    let mut p = link.pair_with(SMALL_RINGS);
    let (honest, listener) = (p.stream(), p.b.bind(1).unwrap());
    let address = p.contexts[0].worker().unwrap().address().clone();
    let (mut stream_count, mut expulsions) = (0, 0);
    for seed in 0..CASES {
        let g = &mut Gen::from_size_and_seed(100, seed);
        let ([ours, theirs], cable) = sim::pair(Conditions::from_seed(seed), seed);
        let peer = p.b.link_simulated(&address, ours);
        let mut babbler = Babbler { link: theirs, ids: vec![0], unanswered: VecDeque::new() };
        let (mut opens, mut streams) = (Vec::new(), Vec::new());
        for _ in 0..100 {
            let mut stream = g.choose(&streams);
            match u8::arbitrary(g) % 12 {
                0 => opens.push(p.b.open_stream(peer, 1)),
                1 => _ = stream.as_mut().map(|it: &mut &Stream| it.write(&[0; 3000])),
                2 => _ = stream.as_mut().map(|it| it.read(&mut [0; 3000])),
                3 => _ = stream.map(|it| it.shutdown(*g.choose(&WAYS).unwrap())),
                4..8 => babbler.speak(g),
                _ => p.b.step(),
            }
            babbler.listen();
            streams.extend(poll_once(&mut listener.accept()).map(Result::unwrap));
            opens.retain_mut(|open| poll_once(open).map(|it| streams.extend(it)).is_none());
        }
        if p.b.has_seen_a_failure() {
            expulsions += 1;
        } else {
            cable.cut();
            p.until(|p| p.b.has_seen_a_failure());
        }
        streams.extend(opens.into_iter().flat_map(|open| p.resolve(open)));
        for mut stream in &streams {
            _ = p.until_some(|_| read_some(stream, &mut Vec::new()));
            _ = p.until_some(|_| unless_blocked(stream.flush()));
            p.write_failure(stream);
        }
        stream_count += streams.len();
        p.carry(&honest.0, &honest.1, SHORT);
    }
    println!("{stream_count} streams began, and {expulsions} links were ended for bad frames");
    assert!(stream_count as u64 > 2 * CASES && (CASES / 10..CASES * 9 / 10).contains(&expulsions));
}
