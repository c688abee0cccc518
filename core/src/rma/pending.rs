//! What an access needs beyond its record, from its acceptance to its end.

use super::frames::ARRAY_WEIGHT;
use super::reports::report;
use super::{RmaOp, Verb};
use crate::link::Link;
use crate::memory::{Memory, Span};
use crate::piece::Checked;
use crate::port::Port;
use crate::remote::Pinned;
use crate::request::{Requests, Side, Slot};
use crate::segments::{MOST_PER_BATCH, Position, Segments};
use crate::{Error, Outcome};

pub(super) struct Pending {
    pub slot: Slot,
    /// Its offset is that of the segment which ends last, and `reach` is that one's length.
    pub op: RmaOp,
    pub reach: usize,
    pub segments: Segments,
    pub len: usize,
    pub is_list: bool,
    /// The region's owner is told of it.
    pub is_reported: bool,
    /// It takes more than one turn.
    pub is_long: bool,
    /// It is long, has begun and is in the backlog, so that others may pass it.
    pub is_passable: bool,
    /// How much has been written, posted or asked for. Of a get in frames, `filled` has come.
    pub sent: Position,
    pub filled: Position,
    /// That of the attachment under which it began.
    pub serial: Option<u32>,
    /// It has begun in frames, and so stays off the adapter.
    pub is_in_frames: bool,
    /// The kernel could read what it has asked for.
    pub can_be_rescued: bool,
    /// Counts the times that it has given up on what it asked for.
    pub round: u16,
    /// The registration that it is using, and the last segment for which one was looked for.
    pub pinned: Option<Pinned>,
    pub pinned_at: Option<usize>,
    /// How many runs of its work requests the adapter has yet to finish with.
    pub runs: usize,
    /// What it fails with once those have ended.
    pub error: Option<Error>,
}

impl Pending {
    pub fn new(slot: Slot, op: RmaOp, checked: Checked, is_list: bool, turn: usize) -> Self {
        let Checked { segments, len, furthest: (offset, reach) } = checked;
        Self {
            slot,
            op: RmaOp { offset, ..op },
            reach,
            is_long: len > turn || segments.len() > MOST_PER_BATCH,
            segments,
            len,
            is_list,
            is_reported: false,
            is_passable: false,
            sent: Position::default(),
            filled: Position::default(),
            serial: None,
            is_in_frames: false,
            can_be_rescued: false,
            round: 0,
            pinned: None,
            pinned_at: None,
            runs: 0,
            error: None,
        }
    }

    #[inline]
    pub fn is_all_sent(&self) -> bool {
        self.sent.done == self.len
    }

    /// Passes bytes that need no answer.
    #[inline]
    pub fn advance(&mut self, len: usize) {
        self.sent.advance(&self.segments, len);
        self.filled = self.sent;
    }

    /// How many segments of a get have been asked for, and have yet to come.
    pub fn asked(&self) -> usize {
        match self.op.verb {
            Verb::Get if self.sent.done > self.filled.done => self.sent.at - self.filled.at + 1,
            _ => 0,
        }
    }

    /// What a fetch or a list of puts adds to the count of what has been asked for.
    pub fn weight(&self) -> usize {
        if self.op.is_on_array() { ARRAY_WEIGHT } else { 1 }
    }

    /// What is known if it ends now, without having succeeded.
    pub fn outcome(&self) -> Outcome {
        let has_written = matches!(self.op.verb, Verb::Put(_)) && self.sent.done > 0;
        if has_written { Outcome::Unknown } else { Outcome::NotDone }
    }

    /// The one buffer that all its segments lie in, if there is one.
    pub fn whole(&self, memory: &impl Memory) -> Option<Span> {
        (memory.parts() == 1).then(|| memory.source(0)).filter(|it| !it.is_empty())
    }
}

/// Forgets an access that has succeeded.
#[inline]
pub(super) fn retire<L: Link>(port: &mut Port<L>, pendings: &mut Side<Pending>, side: u32) {
    let access = &pendings[side];
    access.op.count(&mut port.counters, access.len, access.is_list);
    if access.is_reported {
        report(port, &access.op, access.len, true);
        // The program may stop driving once it has the completion.
        port.set_busy(true);
    }
    pendings.remove(side);
}

/// Ends an access that is in no list, and that nothing but the link's loans refers to.
pub(super) fn finish<L: Link, M: Memory>(
    port: &mut Port<L>,
    (pendings, requests): (&mut Side<Pending>, &mut Requests<M>),
    slot: Slot,
    result: Result<(), Error>,
) {
    match result {
        Ok(()) => retire(port, pendings, requests[slot].side),
        Err(_) => _ = pendings.remove(requests[slot].side),
    }
    port.reclaim(&requests[slot]);
    requests.finish(slot, result);
}
