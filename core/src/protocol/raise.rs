//! Frames that only the layer above can deal with: active messages, and its own.
//!
//! Such a frame stays at the head of its link until that layer comes for it. So handlers run at
//! one known point, and never in the middle of a send or a cancellation that reads the link.
//!
//! A handler reads its frame in place, unless the frame is in the ring of another user's process.
//! Such a frame is copied out first.

use std::mem::MaybeUninit;

use super::{BATCH, Protocol};
use crate::active::NoReply;
use crate::copy::copy;
use crate::frame::{Header, kind};
use crate::link::{Incoming, Link, SHORT_BODY};
use crate::memory::{Memory, Span};
use crate::{ActiveMessage, Peer, Violation, cold, out_of_line};

/// What the protocol raises frames to. Neither call may end a link.
pub trait Above<L: Link, M: Memory> {
    /// If not, an active message stays on its link, with all that is behind it.
    const RUNS_HANDLERS: bool = true;

    /// Gives the reason if no handler saw the message through.
    fn on_active(
        &mut self,
        protocol: &mut Protocol<L, M>,
        message: &ActiveMessage<'_>,
    ) -> Option<NoReply>;

    /// # Safety
    /// `body` must be valid for reading. A peer may be changing it.
    unsafe fn on_frame(
        &mut self,
        protocol: &mut Protocol<L, M>,
        peer: Peer,
        frame: (Header, Span),
    ) -> Result<(), Violation>;
}

/// It has had work, and may have more.
const IN_USE: u8 = 1;
/// It is wanted once.
const SUMMONED: u8 = 2;

#[derive(Default)]
pub(super) struct Raising {
    /// Why the layer above has to run after a poll. While there is no reason it costs one test.
    reasons: u8,
    /// A frame is being looked at where it lies, so no link may be read.
    is_lending: bool,
    /// An active message was left on its link, by a caller that runs no handlers.
    has_left_active: bool,
    slots: Vec<u32>,
    /// Peers whose deferred handlers can run, at the next serving.
    resumed: Vec<u32>,
    /// The body of a frame that could change where it lies.
    copy: Vec<u8>,
}

impl Raising {
    #[inline(always)]
    pub fn is_lending(&self) -> bool {
        self.is_lending
    }

    #[inline(always)]
    pub fn use_above(&mut self) {
        self.reasons |= IN_USE;
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    #[inline(always)]
    pub fn needs_above(&self) -> bool {
        self.raising.reasons != 0
    }

    /// Has the layer above served after each poll.
    pub fn use_above(&mut self) {
        self.raising.use_above();
    }

    pub fn summon_above(&mut self) {
        self.raising.reasons |= SUMMONED;
    }

    #[inline(always)]
    pub fn take_summons(&mut self) -> bool {
        let is_summoned = self.raising.reasons & SUMMONED != 0;
        if is_summoned {
            self.raising.reasons &= !SUMMONED;
        }
        is_summoned
    }

    #[inline(always)]
    pub(super) fn raise(&mut self, slot: u32) {
        if !std::mem::replace(&mut self.peers[slot].is_raised, true) {
            self.raising.slots.push(slot);
            self.raising.use_above();
        }
    }

    /// Whether servings that ran no handlers have left any to run, since this was last asked.
    #[inline]
    pub fn take_work_for_handlers(&mut self) -> bool {
        std::mem::take(&mut self.raising.has_left_active) || !self.raising.resumed.is_empty()
    }

    /// Has a peer's deferred handlers run at the next serving.
    pub(super) fn resume(&mut self, slot: u32) {
        if !std::mem::replace(&mut self.peers[slot].is_resumed, true) {
            self.raising.resumed.push(slot);
        }
    }

    #[inline(never)]
    fn serve_resumed(&mut self, above: &mut impl Above<L, M>) -> bool {
        self.raising.is_lending = true;
        for slot in std::mem::take(&mut self.raising.resumed) {
            let state = &mut self.peers[slot];
            if std::mem::take(&mut state.is_resumed) && state.active_window.has_deferred() {
                // The program is about to hear that an ended peer has gone, so its turn has no limit.
                let most = if state.lifecycle.has_ended() { usize::MAX } else { BATCH };
                self.run_deferred(slot, (most, false), above);
            }
        }
        self.raising.is_lending = false;
        true
    }

    /// Gives the raised frames to `above`, and says whether there were any. With `just_one` it
    /// does not look for a link's second, which could cost a cache miss while the program waits.
    #[inline(always)]
    pub fn serve_raised<A: Above<L, M>>(&mut self, just_one: bool, above: &mut A) -> bool {
        let any =
            (A::RUNS_HANDLERS && !self.raising.resumed.is_empty() && self.serve_resumed(above))
                | !self.raising.slots.is_empty();
        while let Some(slot) = self.raising.slots.pop() {
            self.raising.is_lending = true;
            let served = self.serve_link(slot, if just_one { 1 } else { BATCH }, above);
            self.raising.is_lending = false;
            if let Err(violation) = served {
                self.expel(slot, violation);
            }
        }
        any | self.reap_internal()
    }

    #[inline(always)]
    fn serve_link<A: Above<L, M>>(
        &mut self,
        slot: u32,
        most: usize,
        above: &mut A,
    ) -> Result<(), Violation> {
        let state = &mut self.peers[slot];
        state.is_raised = false;
        state.port.note_step();
        if !state.lifecycle.is_open() {
            return Ok(());
        }
        for _ in 0..most {
            let port = &mut self.peers[slot].port;
            let (header, body) = match port.peek() {
                Incoming::Frame(header, body) => (header, body),
                Incoming::Ended => {
                    // A glance would only raise a frame that has ended the link again.
                    port.set_busy(true);
                    break;
                }
                Incoming::Nothing | Incoming::Bulk(_) => break,
            };
            let [first, a, b] = header.words();
            // The first branch is the second with its tests decided, and so with few values to keep.
            // SAFETY: the link keeps the body readable until it is consumed.
            let is_served = unsafe {
                if header.kind() == kind::ACTIVE && body.len() <= SHORT_BODY {
                    self.serve_frame(slot, header, body, above)
                } else {
                    let (protocol, above) = (&mut *self, &mut *above);
                    out_of_line(move || {
                        protocol.serve_frame(slot, Header::from_words([first, a, b]), body, above)
                    })
                }
            }?;
            if !is_served {
                break;
            }
        }
        Ok(())
    }

    /// False if the frame at the head of a link stays there.
    ///
    /// # Safety
    /// `body` must be that frame's.
    #[inline(always)]
    unsafe fn serve_frame<A: Above<L, M>>(
        &mut self,
        slot: u32,
        header: Header,
        body: Span,
        above: &mut A,
    ) -> Result<bool, Violation> {
        let (state, is_active) = (&mut self.peers[slot], header.kind() <= kind::ACTIVE_RTS);
        if !header.is_raised() {
            return Ok(false);
        }
        if is_active && !A::RUNS_HANDLERS {
            self.raising.has_left_active = true;
            return Ok(false);
        }
        if header.kind() != kind::ACTIVE {
            state.port.check_controls()?;
        }
        if is_active && (state.is_overloaded || state.active_window.has_deferred()) {
            cold();
            let [first, a, b] = header.words();
            // SAFETY: the link keeps the body readable until it is consumed.
            if unsafe { self.defer(slot, Header::from_words([first, a, b]), body) }? {
                self.peers[slot].port.consume(header);
                return Ok(true);
            }
            // With no memory to defer it in, the handlers run now, and their replies may fail.
            self.run_deferred(slot, (usize::MAX, true), above);
        }
        // A short frame leaves its link first, so that an answer can take its place there.
        let (mut lifted, leaves) =
            (MaybeUninit::<[u64; SHORT_BODY / 8]>::uninit(), body.len() <= SHORT_BODY);
        let port = &mut self.peers[slot].port;
        let body = if leaves {
            // SAFETY: the link keeps the body readable, and `lifted` is long enough.
            unsafe { copy(body.as_ptr(), lifted.as_mut_ptr().cast(), body.len()) };
            port.consume(header);
            Span::new(lifted.as_mut_ptr().cast(), body.len())
        } else if !is_active || port.link().is_some_and(|link| link.has_steady_frames()) {
            body
        } else {
            // With no memory for the copy, the frame stays on the link until there is.
            let Some(copy) = self.copy_out(body) else { return Ok(false) };
            copy
        };
        if is_active {
            // SAFETY: no link is read meanwhile, so the bytes stay as they are until consumed.
            let frame = (header, unsafe { body.as_slice() });
            let rts = self.accept_active(slot, frame)?;
            self.run_handler(slot, frame, rts.as_ref(), above);
        } else {
            // SAFETY: the body is the copy, or the link keeps it readable until it is consumed.
            unsafe { above.on_frame(self, self.peers[slot].peer, (header, body)) }?;
        }
        if !leaves {
            self.peers[slot].port.consume(header);
        }
        Ok(true)
    }

    #[inline(never)]
    fn copy_out(&mut self, body: Span) -> Option<Span> {
        let buffer = &mut self.raising.copy;
        buffer.try_reserve(body.len().saturating_sub(buffer.len())).ok()?;
        buffer.resize(buffer.len().max(body.len()), 0);
        // SAFETY: the link keeps the body readable, and the buffer is long enough.
        unsafe { copy(body.as_ptr(), buffer.as_mut_ptr(), body.len()) };
        Some(Span::of(&buffer[..body.len()]))
    }
}
