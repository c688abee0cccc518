//! The honest peer, whose traffic with the victim is checked byte by byte.

use std::io::{ErrorKind, Read, Write};

use selvedge::{Access, Active, Envelope, Peer, Region, Rights, Selector, Stream, Team};

use super::collectives::Honest;
use super::party::{Party, Promise};
use super::{patiently, poll_once, teams_of};

/// The kinds of traffic that `begin` knows.
pub const KINDS: usize = 7;
/// The victim's receives from any peer are on another.
const CHANNEL: u16 = 2;
const ECHO: u16 = 9;
const PORT: u16 = 9;
const REGION_LEN: usize = 1000;

fn pattern(start: usize, len: usize) -> Vec<u8> {
    (start..start + len).map(|at| (at % 251) as u8).collect()
}

fn unless_blocked(result: std::io::Result<usize>) -> usize {
    let is_blocked = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    if is_blocked { 0 } else { result.expect("an honest peer's stream failed") }
}

/// One direction of the stream.
#[derive(Default)]
struct Flow {
    wanted: usize,
    written: usize,
    read: usize,
}

/// Each pair has the victim's first.
pub struct Bystander {
    pub party: Party,
    peers: [Peer; 2],
    teams: [Team; 2],
    streams: [Stream; 2],
    flows: [Flow; 2],
    /// The victim's. Only this peer has its key.
    region: Region,
    serial: usize,
}

impl Bystander {
    pub fn new(victim: &mut Party, mut party: Party, peers: [Peer; 2]) -> Self {
        victim.worker.set_handler(ECHO, |responder, message| {
            let Some(caller) = message.promise_reply() else { return };
            responder.receive_vec(message, move |responder, got| {
                _ = responder.reply(caller, got.buffer);
            });
        });
        let listener = victim.worker.bind(PORT).unwrap();
        let (mut open, mut opened) = (party.worker.open_stream(peers[1], PORT), None);
        patiently("an open", || {
            _ = (party.turn(), victim.turn());
            opened = poll_once(&mut open);
            opened.is_some()
        });
        let streams = [poll_once(&mut listener.accept()), opened].map(|it| it.unwrap().unwrap());
        streams.iter().for_each(|stream| stream.set_nonblocking(true));
        let region =
            victim.context.register_region(&mut pattern(0, REGION_LEN), Rights::ALL).unwrap();
        let teams = teams_of([victim, &mut party]);
        Self { party, peers, teams, streams, flows: Default::default(), region, serial: 0 }
    }

    pub fn begin(&mut self, victim: &mut Party, kind: usize, len: usize) {
        self.serial += 1;
        let (bytes, parties) = (pattern(self.serial, len), [victim, &mut self.party]);
        let gives = |bytes: &[u8]| Promise::Gives(bytes.to_vec());
        match kind {
            from @ (0 | 1) => {
                let envelope = Envelope::new(self.peers[from], 0).channel(CHANNEL);
                let selector = Selector::tag(0).channel(CHANNEL).from(self.peers[1 - from]);
                parties[1 - from].start(gives(&bytes), |it, token| it.receive_vec(selector, token));
                parties[from].start(gives(&bytes), |it, token| it.send(envelope, bytes, token));
            }
            2 | 3 => self.flows[kind - 2].wanted += len,
            4 => {
                let active = Active::new(self.peers[1], ECHO);
                parties[1].start(gives(&bytes), |it, token| it.call(active, bytes, token));
            }
            5 => {
                let (access, len) = (Access::new(self.peers[1], self.region.key(), 0), len % 1000);
                let promise = gives(&pattern(0, len));
                parties[1].start(promise, |it, token| it.get(access, vec![0; len], token));
            }
            _ => {
                for (rank, party) in parties.into_iter().enumerate() {
                    let (team, call) = (&self.teams[rank], Honest::new(self.serial, rank, len));
                    party.start(gives(&call.result()), |it, token| call.start(it, team, token));
                }
            }
        }
    }

    pub fn turn(&mut self) -> bool {
        for (from, flow) in self.flows.iter_mut().enumerate().filter(|(_, it)| it.read < it.wanted)
        {
            let (mut writer, mut reader) = (&self.streams[from], &self.streams[1 - from]);
            let mut room = [0; 1000];
            let next = pattern(flow.written, room.len().min(flow.wanted - flow.written));
            flow.written += unless_blocked(writer.write(&next));
            let count = unless_blocked(reader.read(&mut room));
            assert!(room[..count] == pattern(flow.read, count), "an honest stream was changed");
            flow.read += count;
        }
        self.party.turn()
    }

    pub fn is_served_by(&self, victim: &Party) -> bool {
        let has_flowed = self.flows.iter().all(|flow| flow.read == flow.wanted);
        has_flowed && !self.party.owes_honest_peer() && !victim.owes_honest_peer()
    }

    pub fn check(&self) {
        let mut bytes = [0; REGION_LEN];
        self.region.read(0, &mut bytes).unwrap();
        assert!(bytes[..] == pattern(0, REGION_LEN), "a region was written without its key");
        assert!(self.party.partings.is_empty(), "{:?}", self.party.partings);
    }
}
