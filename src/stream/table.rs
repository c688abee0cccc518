//! A worker's streams, and whose turn it is on each link.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use foldhash::HashMap;
use selvedge_core::frame::{Header, kind};
use selvedge_core::memory::Span;
use selvedge_core::{Parting, Violation};
use selvedge_transports::Bypass;
use selvedge_transports::fork::{Birth, lock};

use super::ends::{Ends, Summons};
use super::opening::Openings;
use super::pump::{Pump, Turn, ending_in};
use super::spares::Spares;
use super::totals::Sum;
use crate::buffer::Protocol;
use crate::settings::Tuning;
use crate::sharing::SharedWorker;
use crate::snapshot::StreamState;
use crate::{Peer, Waker};

/// The most that one link is given before the others, and the program, get their turn.
const FRAMES_PER_TURN: usize = 256;
const BYTES_PER_TURN: usize = 256 << 10;

pub(super) struct Entry {
    pub ends: Arc<Ends>,
    /// The peer's name for the stream.
    pub remote: u64,
    /// A mapped stream has none.
    pub pump: Option<Pump>,
    pub is_in_line: bool,
}

impl Entry {
    fn take_turn(&mut self, protocol: &mut Protocol) -> Turn {
        let Self { ends, remote, pump, .. } = self;
        if let Some(pump) = pump {
            return pump.send(protocol, ends);
        }
        // The peer's task may be waiting. Asking afterwards would miss a later shutdown's wake-up.
        let after = if ends.is_shut() { Turn::Done } else { Turn::Idle };
        let is_put = protocol.carry(ends.peer, Header::new(kind::WAKE, *remote, 0), &[]);
        if is_put { after } else { Turn::LinkFull }
    }
}

/// The streams that wait for one link.
#[derive(Default)]
struct Line {
    turns: VecDeque<u64>,
    /// Those whose bytes the link may still hold.
    unflushed: Vec<Arc<Ends>>,
}

pub(crate) struct Streams {
    pub(super) entries: BTreeMap<(Peer, u64), Entry>,
    pub(super) openings: Openings,
    pub(super) spares: Spares,
    pub(super) summons: Arc<Summons>,
    pub(super) capacity: usize,
    pub(super) sum: Sum,
    pub(super) peer_sums: HashMap<Peer, Sum>,
    lines: HashMap<Peer, Line>,
    /// The peers whose lines are not empty.
    waiting: Vec<Peer>,
    /// Spare capacity to take the summons into.
    summoned: Vec<(Peer, u64)>,
}

impl Streams {
    pub fn new(tuning: &Tuning, bypass: Bypass, waker: Waker, birth: Birth) -> Self {
        let (streams, has_any, shared) = Default::default();
        let summons = Summons { streams, has_any, waker, shared, birth, spin: tuning.spin, bypass };
        Self {
            entries: BTreeMap::new(),
            openings: Openings::default(),
            spares: Spares::default(),
            summons: Arc::new(summons),
            capacity: tuning.stream_buffer,
            sum: Sum::default(),
            peer_sums: HashMap::default(),
            lines: HashMap::default(),
            waiting: Vec::new(),
            summoned: Vec::new(),
        }
    }

    /// Lets the streams' own threads and tasks drive the worker.
    pub fn share(&mut self, shared: Arc<dyn SharedWorker>) {
        self.summons.shared.get_or_init(|| shared);
    }

    pub fn survey(&self) -> Vec<StreamState> {
        let state = |Entry { ends, .. }: &Entry| StreamState {
            peer: ends.peer,
            port: ends.port,
            available: ends.incoming.unread(),
            queued: ends.outgoing.unread(),
            capacity: ends.outgoing.capacity(),
        };
        self.entries.values().map(state).collect()
    }

    /// Says whether there was any work.
    #[inline(always)]
    pub fn serve(&mut self, protocol: &mut Protocol) -> bool {
        self.is_in_use() && self.serve_each(protocol)
    }

    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        !(self.entries.is_empty() && self.waiting.is_empty() && self.openings.is_empty())
            || self.spares.expiry().is_some()
    }

    #[inline(never)]
    fn serve_each(&mut self, protocol: &mut Protocol) -> bool {
        let mut worked = false;
        if self.summons.has_any.load(Acquire) && self.summons.has_any.swap(false, AcqRel) {
            let mut summoned = std::mem::take(&mut self.summoned);
            std::mem::swap(&mut summoned, &mut lock(&self.summons.streams));
            summoned.drain(..).for_each(|key| self.answer(protocol, key));
            (self.summoned, worked) = (summoned, true);
        }
        self.spares.tend(protocol.noted_time());
        worked |= self.send_opens(protocol);
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|&peer| self.serve_line(protocol, peer, &mut worked));
        self.waiting = waiting;
        worked
    }

    /// Looks at a stream whose program has done something that the worker has to pass on.
    fn answer(&mut self, protocol: &mut Protocol, key: (Peer, u64)) {
        let Some(Entry { ends, pump, .. }) = self.entries.get_mut(&key) else { return };
        ends.is_summoning.swap(false, AcqRel);
        pump.iter_mut().for_each(|pump| pump.report(protocol, ends));
        self.line_up(key);
    }

    fn line_up(&mut self, key @ (peer, id): (Peer, u64)) {
        let Some(entry) = self.entries.get_mut(&key).filter(|entry| !entry.is_in_line) else {
            return;
        };
        let line = self.lines.entry(peer).or_default();
        if line.turns.is_empty() && line.unflushed.is_empty() {
            self.waiting.push(peer);
        }
        line.turns.push_back(id);
        entry.is_in_line = true;
    }

    /// Gives each stream a frame in turn. False once none waits for the link.
    fn serve_line(&mut self, protocol: &mut Protocol, peer: Peer, worked: &mut bool) -> bool {
        let Some(line) = self.lines.get_mut(&peer) else { return false };
        if !protocol.can_carry(peer) {
            return true;
        }
        line.note_flushed(protocol);
        *worked = true;
        let (mut frames, mut bytes) = (0, 0);
        while frames < FRAMES_PER_TURN
            && bytes < BYTES_PER_TURN
            && let Some(id) = line.turns.pop_front()
            && let Some(entry) = self.entries.get_mut(&(peer, id))
        {
            match entry.take_turn(protocol) {
                Turn::Sent(count) => {
                    (frames, bytes) = (frames + 1, bytes + count);
                    line.turns.push_back(id);
                    line.unflushed.push(entry.ends.clone());
                    wake_writers(protocol, &entry.ends);
                }
                Turn::LinkFull => {
                    line.turns.push_front(id);
                    break;
                }
                Turn::Done => {
                    entry.ends.meters.report();
                    self.entries
                        .remove(&(peer, id))
                        .into_iter()
                        .for_each(|it| self.spares.retire(it.ends));
                    protocol.let_go(peer);
                }
                Turn::Idle => entry.is_in_line = false,
            }
        }
        if !line.unflushed.is_empty() && protocol.can_carry(peer) {
            line.note_flushed(protocol);
        }
        !(line.turns.is_empty() && line.unflushed.is_empty())
    }

    /// # Safety
    /// `body` must be valid for reading.
    pub unsafe fn on_frame(
        &mut self,
        protocol: &mut Protocol,
        peer: Peer,
        (header, body): (Header, Span),
    ) -> Result<(), Violation> {
        if matches!(header.kind(), kind::OPEN | kind::ACCEPT | kind::REFUSE) {
            // SAFETY: the caller keeps `body` readable until this returns.
            let [word] = unsafe { selvedge_core::words(body) }?;
            return self.on_greeting(protocol, peer, header, word);
        }
        // A stream that this side has done with may still be spoken of.
        let key = (peer, header.a);
        let Some(Entry { ends, pump, .. }) = self.entries.get_mut(&key) else { return Ok(()) };
        match (header.kind(), pump) {
            (kind::WAKE, None) => {
                ends.reading.tasks.wake();
                ends.writing.tasks.wake();
                protocol.make_news();
            }
            (kind::BYTES, Some(pump)) => {
                // SAFETY: the caller keeps `body` readable until this returns.
                unsafe { pump.on_bytes(ends, body) }?;
                wake_readers(protocol, ends);
                pump.report(protocol, ends);
            }
            (kind::END, Some(_)) => {
                ends.incoming.finish(ending_in(header));
                wake_readers(protocol, ends);
            }
            (kind::WINDOW, Some(pump)) => {
                pump.on_window(header.b);
                self.line_up(key);
            }
            (kind::STOP, Some(_)) => {
                // The reader may have had bytes that are not yet known to have left.
                ends.is_in_link.store(false, Release);
                ends.outgoing.stop(ending_in(header));
                ends.wake_all();
                protocol.make_news();
                self.line_up(key);
            }
            _ => return Err("it sent a frame for the other kind of stream"),
        }
        Ok(())
    }

    pub fn part(&mut self, protocol: &mut Protocol, peer: Peer, parting: Parting) {
        let (Parting::Closing(error) | Parting::Ended(error)) = &parting;
        self.openings.fail(protocol, peer, error);
        let theirs = (peer, 0)..=(peer, u64::MAX);
        if let Parting::Closing(_) = parting {
            self.entries.range(theirs).for_each(|(_, entry)| entry.ends.close(error.clone()));
        } else {
            while let Some((&key, entry)) = self.entries.range(theirs.clone()).next() {
                entry.ends.fail(error.clone());
                entry.ends.meters.report();
                self.entries.remove(&key);
            }
            self.peer_sums.remove(&peer);
            self.spares.forget(peer);
            let unflushed = self.lines.remove(&peer).into_iter().flat_map(|line| line.unflushed);
            unflushed.for_each(|ends| ends.fail(error.clone()));
        }
        protocol.make_news();
    }
}

impl Line {
    fn note_flushed(&mut self, protocol: &mut Protocol) {
        for ends in self.unflushed.drain(..) {
            ends.is_in_link.store(false, Release);
            wake_writers(protocol, &ends);
        }
    }
}

fn wake_readers(protocol: &mut Protocol, ends: &Ends) {
    if ends.reading.ring(ends.incoming.readers_bell(), || true) {
        protocol.make_news();
    }
}

fn wake_writers(protocol: &mut Protocol, ends: &Ends) {
    if ends.writing.ring(ends.outgoing.writers_bell(), || ends.outgoing.is_half_free()) {
        protocol.make_news();
    }
}
