//! One peer's gets that have yet to be answered in full. They take turns.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use foldhash::HashMap;

use super::frames::MAX_ASKED;
use super::grants::{Grants, NOT_ALLOWED};
use super::table;
use super::target::deny;
use crate::frame::{Header, kind};
use crate::link::Link;
use crate::memory::Span;
use crate::port::Port;
use crate::segments::{Position, Segment, Segments};
use crate::{RemoteKey, Violation};

/// The most data frames put on one link before the others get their turn.
const FRAMES_PER_TURN: usize = 256;
const BYTES_PER_TURN: usize = 1 << 20;

struct Get {
    key: RemoteKey,
    /// That of its grant.
    serial: u32,
    /// Answers repeat it, so that the initiator can tell those that it has given up on.
    round: u16,
    places: Segments,
    /// Its `done` is the offset of the next answer.
    position: Position,
    end: usize,
}

#[derive(Default)]
pub(super) struct Answers {
    gets: HashMap<u64, Get>,
    /// A get that is withdrawn leaves its entry behind.
    turns: VecDeque<u64>,
    places: usize,
    /// An ended get's, for the next that has several places.
    spare: Vec<Segment>,
}

impl Answers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    /// Takes a Get frame, which may add to an earlier one, for a region with its grant's serial. It gives
    /// the length that is asked for.
    ///
    /// # Safety
    /// `body` must be valid for reading.
    #[inline]
    pub unsafe fn add(
        &mut self,
        (header, body): (Header, Span),
        (region, serial): (Span, u32),
    ) -> Result<usize, Violation> {
        let (key, id, round) = (RemoteKey(header.a), header.b, header.channel());
        let mut places = Segments::default();
        // SAFETY: the caller vouches for `body`.
        let (done, len) = unsafe { table::read(body, Some(region), |place| places.push(place)) }?;
        let done = done as usize;
        let end = done.checked_add(len).ok_or(NOT_ALLOWED)?;
        // Short gets that were cancelled no longer count against the initiator's own limit.
        self.places += places.len();
        if self.places.max(self.turns.len()) > 4 * MAX_ASKED {
            return Err("it asks for gets and reads none");
        }
        let new = Get {
            key,
            serial,
            round,
            places,
            position: Position { done, ..Position::default() },
            end,
        };
        match self.gets.entry(id) {
            Entry::Vacant(entry) => {
                entry.insert(new);
                self.turns.push_back(id);
            }
            Entry::Occupied(entry) => match entry.into_mut() {
                get if (get.key, get.serial, get.round, get.end) == (key, serial, round, done) => {
                    get.places.make_room(&mut self.spare);
                    get.places.drop_passed(&mut get.position);
                    new.places.iter().for_each(|&place| get.places.push(place));
                    get.end = end;
                }
                get => self.places -= std::mem::replace(get, new).left(),
            },
        }
        Ok(len)
    }

    pub fn remove(&mut self, id: u64) {
        let Some(get) = self.gets.remove(&id) else { return };
        self.places -= get.left();
        if let Segments::Many(places) = get.places {
            self.spare = places;
        }
    }

    /// Puts data frames on the link, and says whether there were any.
    pub fn send<L: Link>(&mut self, port: &mut Port<L>, grants: &Grants) -> bool {
        let (mut frames, mut bytes) = (0, 0);
        // As for a put: their loads must not pass the accesses that came before them.
        fence(SeqCst);
        while frames < FRAMES_PER_TURN
            && bytes < BYTES_PER_TURN
            && let Some(&id) = self.turns.front()
        {
            let mut is_over = true;
            match self.gets.get_mut(&id) {
                Some(get) if grants.is_open(get.key, get.serial) => {
                    let (Position { at, done, .. }, turn) = (get.position, port.limits().turn());
                    let batch = get.position.batch(&get.places, port.chunk());
                    let header = Header::new(kind::DATA, id, done as u64).with_channel(get.round);
                    // SAFETY: the places lie in a granted region, whose revocation takes them back.
                    if !unsafe { port.lend_batch(header, batch, get.key.0, true) } {
                        break;
                    }
                    let len = batch.len();
                    get.position.advance(&get.places, len);
                    self.places -= get.position.at - at;
                    (frames, bytes, is_over) = (frames + 1, bytes + len, done + len == get.end);
                    if !is_over && (done + len) % turn < len {
                        self.turns.rotate_left(1);
                    }
                }
                Some(_) => deny(port, id),
                None => {}
            }
            if is_over {
                self.remove(id);
                self.turns.pop_front();
            }
        }
        frames > 0 || port.has_controls()
    }

    pub fn trim(&mut self) {
        self.gets.shrink_to_fit();
        self.turns.shrink_to_fit();
        self.spare = Vec::new();
    }
}

impl Get {
    /// The places that it has yet to pass, counting the last.
    fn left(&self) -> usize {
        self.places.len() - self.position.at
    }
}
