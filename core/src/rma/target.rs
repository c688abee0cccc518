//! The target's side of accesses that come in frames.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::fence;

use foldhash::HashMap;

use super::frames::MAX_ASKED;
use super::{Extent, RmaOp, Verb};
use crate::access::Signal;
use crate::frame::{Header, flag, kind, words};
use crate::link::{Link, Put};
use crate::memory::{Changing, Span, copy_once};
use crate::peer::Port;
use crate::{Atomic, RemoteKey, Rights, Violation};

/// The most data frames put on one link before the others get their turn.
const FRAMES_PER_TURN: usize = 256;
const BYTES_PER_TURN: usize = 1 << 20;

/// The regions that this worker's peers have attached to.
#[derive(Default)]
pub(crate) struct Exposed(HashMap<RemoteKey, (Span, Rights)>);

/// One peer's gets that have yet to be answered in full.
#[derive(Default)]
pub(crate) struct OwedGets(VecDeque<Get>);

struct Get {
    id: u64,
    /// What is left of it.
    op: RmaOp,
    done: usize,
    left: usize,
}

impl Exposed {
    /// Where the operation's offset is, if the whole operation is allowed.
    #[inline(always)]
    fn locate(&self, op: &RmaOp, len: usize) -> Result<*mut u8, Violation> {
        let found = self.0.get(&op.key);
        let found = found.filter(|&&(bytes, rights)| Extent::of(bytes, rights).allows(op, len));
        let (bytes, _) = found.ok_or("it tried an access that its key does not allow")?;
        Ok(bytes.as_ptr().wrapping_add(op.offset as usize))
    }

    /// # Safety
    /// `bytes` must be valid for all that `rights` allow, until the key is removed.
    pub unsafe fn insert(&mut self, key: RemoteKey, bytes: Span, rights: Rights) {
        self.0.insert(key, (bytes, rights));
    }

    pub fn remove(&mut self, key: RemoteKey) {
        self.0.remove(&key);
    }

    /// Carries out a put, a signal or an atomic, or queues a get.
    ///
    /// # Safety
    /// `body` must be valid for reading.
    #[inline(always)]
    pub unsafe fn on_access<L: Link>(
        &self,
        port: &mut Port<L>,
        owed: &mut OwedGets,
        (header, body): (Header, Span),
    ) -> Result<(), Violation> {
        // A put that stands for an RDMA write was never counted by its sender.
        if !header.has(flag::REMOTE) {
            port.counters.count_received(if header.kind() == kind::PUT { body.len() } else { 0 });
        }
        let op = |verb| RmaOp { key: RemoteKey(header.a), offset: header.b, verb };
        match header.kind() {
            kind::PUT => {
                let to = self.locate(&op(Verb::Put(None)), body.len())?;
                // The initiator's fence sends nothing, so other threads must see frames in order.
                fence(Release);
                // SAFETY: the caller vouches for `body`, and the destination lies in an exposed region.
                unsafe { copy_once(body.as_ptr(), to, body.len()) };
            }
            kind::SIGNAL => {
                // SAFETY: the caller vouches for `body`.
                let [add] = unsafe { words(body) }?;
                let signal = Signal { offset: header.b, add };
                let word = self.locate(&op(Verb::Put(Some(signal))), 0)?;
                // SAFETY: it is an aligned word of an exposed region.
                unsafe { Atomic::add(add).apply(word) };
            }
            kind::ATOMIC => {
                // SAFETY: the caller vouches for `body`.
                let [operand, expected, id] = unsafe { words(body) }?;
                let atomic = Atomic::decode(header.channel(), operand, expected);
                let atomic = atomic.ok_or("it asked for an unknown atomic")?;
                let word = self.locate(&op(Verb::Update(atomic)), 0)?;
                // SAFETY: it is an aligned word of an exposed region.
                let old = unsafe { atomic.apply(word) };
                if header.has(flag::CALL) {
                    port.control(Header::new(kind::FETCHED, id, old), None);
                }
            }
            _ => {
                // SAFETY: the caller vouches for `body`.
                let [id, len] = unsafe { words(body) }?;
                let left = usize::try_from(len).unwrap_or(usize::MAX);
                self.locate(&op(Verb::Get), left)?;
                // Cancelled ones no longer count against the initiator's own limit.
                if owed.0.len() >= 4 * MAX_ASKED {
                    return Err("it asks for gets and reads none");
                }
                owed.0.push_back(Get { id, op: op(Verb::Get), done: 0, left });
                port.set_busy(true);
            }
        }
        Ok(())
    }
}

impl OwedGets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Puts data frames on the link, and says whether there were any.
    pub fn answer<L: Link>(&mut self, port: &mut Port<L>, exposed: &Exposed) -> bool {
        let (mut frames, mut bytes) = (0, 0);
        while frames < FRAMES_PER_TURN
            && bytes < BYTES_PER_TURN
            && let Some(get) = self.0.front_mut()
        {
            let len = get.left.min(port.chunk());
            // A region goes only once its peers have detached, so this get was cancelled.
            let Ok(from) = exposed.locate(&get.op, len) else {
                self.0.pop_front();
                continue;
            };
            if get.done == 0 {
                // As for a put: its loads must not pass the accesses that came before it.
                fence(SeqCst);
            }
            // SAFETY: the bytes lie in an exposed region.
            let body = unsafe { Changing::new(Span::new(from, len)) };
            if port.put(Header::new(kind::DATA, get.id, get.done as u64), body, true) == Put::Full {
                break;
            }
            (get.done, get.left) = (get.done + len, get.left - len);
            get.op.offset += len as u64;
            (frames, bytes) = (frames + 1, bytes + len);
            if get.left == 0 {
                self.0.pop_front();
            } else if get.done % port.limits().turn() < len {
                self.0.rotate_left(1);
            }
        }
        frames > 0
    }
}
