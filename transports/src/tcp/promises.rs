//! Has a send complete only once the peer's kernel has room for it, on whichever lanes it takes.
//!
//! The peer is also taken to have some room after the last byte that it has acknowledged. That is all
//! there is to go by where the kernel does not report windows. Offsets are those of the link's bytes.

use std::time::Duration;

use selvedge_core::MAX_TRY_SEND;
use selvedge_core::frame::{HEADER_LEN, Header, kind};
use selvedge_core::lanes::{Connection, Lanes};

use super::connection::Socket;

const FLOOR: usize = 32 << 10;
/// Left free behind each message, for the control frames and the close that follow it.
const SLACK: usize = 1 << 10;
/// A sleeper looks at the window again after this long, and then ever more seldom.
const FIRST_RECHECK: Duration = Duration::from_micros(200);
/// From here on only the peer's acknowledgement wakes it.
const LAST_RECHECK: Duration = Duration::from_millis(500);

const _: () = assert!(need(MAX_TRY_SEND) <= FLOOR);

/// The room that a frame waits for. A longer one than a try-send may overhang the window, since
/// windows grow only as bytes arrive, and its send completes later.
const fn need(body_len: usize) -> usize {
    HEADER_LEN + SLACK + if body_len < MAX_TRY_SEND { body_len } else { MAX_TRY_SEND }
}

/// Whether the frame's operation ends with no answer from the peer.
fn completes_locally(kind: u8) -> bool {
    matches!(
        kind,
        kind::EAGER
            | kind::EAGER_ACKED
            | kind::ACTIVE
            | kind::PUT
            | kind::ATOMIC
            | kind::ARRAY_ATOMIC
            | kind::BYTES
    )
}

/// How many more bytes would fit, up to `most`, on the lane that takes a body of `len`.
#[inline]
fn room(lanes: &mut Lanes<Socket>, len: usize, most: usize) -> usize {
    let (vouched, batched) = (FLOOR.saturating_sub(lanes.unacknowledged()), lanes.batched());
    if most <= vouched {
        return most;
    }
    let reported = lanes.connection_for(len).map_or(0, |socket| socket.room(batched + most));
    reported.saturating_sub(batched).max(vouched)
}

/// How many more bytes of short frames fit, without asking the kernel.
fn known_room(lanes: &mut Lanes<Socket>) -> usize {
    let (vouched, batched) = (FLOOR.saturating_sub(lanes.unacknowledged()), lanes.batched());
    lanes
        .connection_for(0)
        .map_or(0, |socket| socket.known_room())
        .saturating_sub(batched)
        .max(vouched)
}

#[derive(Default)]
pub(super) struct Promises {
    /// The end of the last frame that completes locally.
    end: u64,
    /// Each lane knows how far that reaches in its own bytes.
    is_marked: bool,
    /// A lane has been lost since they last did.
    is_replaying: bool,
    is_covered: bool,
    /// Short frames are known to have room up to this offset.
    open_to: u64,
    /// The room that a refused frame waits for, or 0.
    wanted: usize,
    /// How many times a sleeper has looked again, and how wide the windows were then.
    rechecks: u32,
    rechecked_at: u64,
    /// The worker is going, and takes on nothing more.
    is_sealed: bool,
}

impl Promises {
    pub fn new() -> Self {
        Self { is_marked: true, is_covered: true, ..Self::default() }
    }

    #[inline(always)]
    pub fn admits(&mut self, lanes: &mut Lanes<Socket>, header: Header, len: usize) -> bool {
        len <= MAX_TRY_SEND && lanes.end() + need(len) as u64 <= self.open_to
            || self.ask_about(lanes, header, len)
    }

    #[inline(never)]
    fn ask_about(&mut self, lanes: &mut Lanes<Socket>, header: Header, len: usize) -> bool {
        // Any other frame may take room that was counted on.
        self.open_to = 0;
        match header.kind() {
            // These count as done once they are taken, so their senders cut them to `frame_room`.
            kind::PUT | kind::BYTES => {
                self.has_room(lanes, len, need(len)) && Self::frame_room(lanes, len) == len
            }
            kind if completes_locally(kind) => self.has_room(lanes, len, need(len)),
            kind::DATA => {
                // The sends before a long frame must not have to wait for room for that too.
                let is_apart = self.is_marked || len <= FLOOR || lanes.flush() && self.mark(lanes);
                // A long payload would otherwise keep the window full, and starve the refused frame.
                is_apart
                    && !self.is_sealed
                    && (self.wanted == 0 || self.has_room(lanes, 0, self.wanted))
            }
            _ => true,
        }
    }

    /// The longest body of at most `most` bytes that fits the window whole.
    #[inline]
    pub fn frame_room(lanes: &mut Lanes<Socket>, most: usize) -> usize {
        room(lanes, most, need(0) + most).saturating_sub(need(0))
    }

    /// Whether any frame would be admitted.
    #[inline]
    pub fn admits_any(&mut self, lanes: &mut Lanes<Socket>) -> bool {
        self.has_room(lanes, 0, need(MAX_TRY_SEND))
    }

    #[inline]
    fn has_room(&mut self, lanes: &mut Lanes<Socket>, len: usize, need: usize) -> bool {
        let fits = !self.is_sealed && room(lanes, len, need) == need;
        self.wanted = if fits { 0 } else { need };
        let known = (fits && len <= MAX_TRY_SEND).then(|| known_room(lanes));
        self.open_to = known.map_or(0, |room| lanes.end() + room as u64);
        fits
    }

    /// Notes the frame that the lanes have just taken.
    #[inline]
    pub fn note_put(&mut self, lanes: &Lanes<Socket>, header: Header) {
        // These two are never refused, since each is part of an access that has been admitted.
        if completes_locally(header.kind()) || matches!(header.kind(), kind::SIGNAL | kind::REPORT)
        {
            self.note_promise(lanes);
        }
    }

    #[inline]
    pub fn note_promise(&mut self, lanes: &Lanes<Socket>) {
        (self.end, self.is_marked, self.is_covered) = (lanes.end(), false, false);
    }

    /// What the lost lane had goes again on the others.
    pub fn note_loss(&mut self, lanes: &Lanes<Socket>) {
        self.open_to = 0;
        if self.end > lanes.acknowledged() {
            (self.is_marked, self.is_replaying, self.is_covered) = (false, true, false);
        }
    }

    /// The lanes must have taken everything. It gives true.
    fn mark(&mut self, lanes: &mut Lanes<Socket>) -> bool {
        lanes.all_mut().iter_mut().for_each(|lane| lane.connection.window.promise_all());
        (self.is_marked, self.is_replaying) = (true, false);
        true
    }

    /// Whether every frame so far may complete. The lanes must have taken everything.
    #[inline]
    pub fn are_covered(&mut self, lanes: &mut Lanes<Socket>) -> bool {
        // A write adds bytes of its own.
        self.open_to = 0;
        if !self.is_marked {
            self.mark(lanes);
        }
        self.is_covered = self.is_covered
            || self.end <= lanes.acknowledged() + FLOOR as u64
            || lanes.all_mut().iter_mut().all(|lane| lane.connection.covers_promises());
        self.is_covered
    }

    /// Whether a frame or a completion waits for a window to open.
    pub fn is_awaited(&self) -> bool {
        self.wanted > 0 || !self.is_covered
    }

    /// Whether only the peer's own word is likely to open the window.
    pub fn is_narrow(lanes: &Lanes<Socket>) -> bool {
        lanes.all().iter().all(|lane| lane.connection.window.widest() < FLOOR as u64)
    }

    /// When a sleeper should look again. No event tells of a window that the peer's kernel opens.
    pub fn next_recheck(&mut self, lanes: &Lanes<Socket>) -> Option<Duration> {
        let edges = lanes.all().iter().map(|lane| lane.connection.window.edge());
        let width = lanes.acknowledged() + edges.sum::<u64>();
        if std::mem::replace(&mut self.rechecked_at, width) != width {
            self.rechecks = 0;
        }
        let after = Some(FIRST_RECHECK * (1 << self.rechecks)).filter(|&it| it <= LAST_RECHECK);
        after.inspect(|_| self.rechecks += 1)
    }

    pub fn seal(&mut self) {
        (self.is_sealed, self.open_to) = (true, 0);
    }

    /// The bytes of completed sends that the peer's host has room for, and is not known to have.
    pub fn in_flight(&mut self, lanes: &mut Lanes<Socket>) -> u64 {
        let unacknowledged = self.end.saturating_sub(lanes.acknowledged());
        if self.is_replaying && lanes.flush() {
            self.mark(lanes);
        }
        if self.is_replaying || lanes.all().iter().any(|lane| lane.connection.is_broken()) {
            return unacknowledged;
        }
        let on_lanes = lanes.all_mut().iter_mut().map(|lane| {
            if !self.is_marked {
                lane.connection.window.promise_all();
            }
            lane.connection.in_flight()
        });
        on_lanes.sum::<Option<u64>>().unwrap_or(FLOOR as u64).min(unacknowledged)
    }
}
