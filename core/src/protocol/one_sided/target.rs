//! The target's side of accesses that come in frames.

use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::fence;

use foldhash::HashMap;

use super::launch::MAX_READING;
use super::{Deed, Extent, Verb};
use crate::access::Signal;
use crate::frame::{Header, flag, kind};
use crate::link::{Link, Put};
use crate::memory::{Changing, Memory, Span, copy_once};
use crate::protocol::dispatch::own_words;
use crate::protocol::{Protocol, Violation};
use crate::{Atomic, RemoteKey, Rights};

/// The most data frames put on one link before the others get their turn.
const FRAMES_PER_TURN: usize = 256;
const BYTES_PER_TURN: usize = 1 << 20;

/// The regions that this worker's peers have attached to.
#[derive(Default)]
pub(in crate::protocol) struct Exposed(HashMap<RemoteKey, (Span, Rights)>);

pub(super) struct Get {
    id: u64,
    /// What is left of it.
    deed: Deed,
    done: usize,
    left: usize,
}

impl Exposed {
    /// Where the deed's offset is, if the whole deed is allowed.
    #[inline(always)]
    fn locate(&self, deed: &Deed, len: usize) -> Result<*mut u8, Violation> {
        let found = self.0.get(&deed.key);
        let found = found.filter(|&&(bytes, rights)| Extent::of(bytes, rights).allows(deed, len));
        let (bytes, _) = found.ok_or("it tried an access that its key does not allow")?;
        Ok(bytes.as_ptr().wrapping_add(deed.offset as usize))
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// # Safety
    /// `bytes` must be valid for all that `rights` allow, until the key is concealed.
    pub unsafe fn expose(&mut self, key: RemoteKey, bytes: Span, rights: Rights) {
        self.exposed.0.insert(key, (bytes, rights));
    }

    pub fn conceal(&mut self, key: RemoteKey) {
        self.exposed.0.remove(&key);
    }

    pub(in crate::protocol) fn on_access(
        &mut self,
        slot: u32,
        header: Header,
        body: Span,
    ) -> Result<(), Violation> {
        let state = &mut self.peers[slot];
        if !state.may_send_more {
            return Err("it tried an access after closing");
        }
        state.count_received(if header.kind() == kind::PUT { body.len() } else { 0 });
        let deed = |verb| Deed { key: RemoteKey(header.a), offset: header.b, verb };
        match header.kind() {
            kind::PUT => {
                let to = self.exposed.locate(&deed(Verb::Put(None)), body.len())?;
                // The initiator's fence sends nothing, so other threads must see frames in order.
                fence(Release);
                // SAFETY: the link keeps the body readable, and the room lies in an exposed region.
                unsafe { copy_once(body.as_ptr(), to, body.len()) };
            }
            kind::SIGNAL => {
                let [add] = own_words(body)?;
                let signal = Signal { offset: header.b, add };
                let word = self.exposed.locate(&deed(Verb::Put(Some(signal))), 0)?;
                // SAFETY: it is an aligned word of an exposed region.
                unsafe { Atomic::add(add).apply(word) };
            }
            kind::ATOMIC => {
                let [operand, expected, id] = own_words(body)?;
                let atomic = Atomic::decode(header.channel(), operand, expected);
                let atomic = atomic.ok_or("it asked for an unknown atomic")?;
                let word = self.exposed.locate(&deed(Verb::Update(atomic)), 0)?;
                // SAFETY: it is an aligned word of an exposed region.
                let old = unsafe { atomic.apply(word) };
                if header.has(flag::CALL) {
                    self.control(slot, Header::new(kind::FETCHED, id, old), None);
                }
            }
            _ => {
                let [id, len] = own_words(body)?;
                let left = usize::try_from(len).unwrap_or(usize::MAX);
                self.exposed.locate(&deed(Verb::Get), left)?;
                // Cancelled ones no longer count against the initiator's own limit.
                if state.reach.gets.len() >= 4 * MAX_READING {
                    return Err("it asks for gets and reads none");
                }
                state.reach.gets.push_back(Get { id, deed: deed(Verb::Get), done: 0, left });
                self.stir(slot);
            }
        }
        Ok(())
    }

    /// Puts data frames on the link for a peer's gets, and says whether there were any.
    pub(in crate::protocol) fn answer_gets(&mut self, slot: u32) -> bool {
        let (state, mut frames, mut bytes) = (&mut self.peers[slot], 0, 0);
        while frames < FRAMES_PER_TURN
            && bytes < BYTES_PER_TURN
            && let (Some(get), Some(link)) = (state.reach.gets.front_mut(), &mut state.link)
        {
            let len = get.left.min(state.limits.chunk);
            // A region goes only once its peers have detached, so this get was cancelled.
            let Ok(from) = self.exposed.locate(&get.deed, len) else {
                state.reach.gets.pop_front();
                continue;
            };
            if get.done == 0 {
                // As for a put: its loads must not pass the accesses that came before it.
                fence(SeqCst);
            }
            // SAFETY: the bytes lie in an exposed region.
            let body = unsafe { Changing::new(Span::new(from, len)) };
            match link.put(Header::new(kind::DATA, get.id, get.done as u64), body, true) {
                Put::Full => break,
                put => state.held |= put == Put::Held,
            }
            (get.done, get.left) = (get.done + len, get.left - len);
            get.deed.offset += len as u64;
            (frames, bytes) = (frames + 1, bytes + len);
            if get.left == 0 {
                state.reach.gets.pop_front();
            }
        }
        frames > 0
    }
}
