//! Reads, writes and atomics, as the library's gets, puts and array atomics.

use selvedge::{ArrayAtomic, Buffer, Completion, ErrorKind, Peer, Piece, RemoteKey, Request};
use slab::Slab;

use super::State;
use super::bindings::record;
use super::operations::ACCESS;
use crate::abi::*;
use crate::boundary::{Result, ensure};
use crate::completions::Failure;
use crate::limits;
use crate::parts::{KeptParts, Parts};

/// A key that no region is likely to have. Asking about it takes a round trip.
const NO_KEY: u64 = 0x9c1f_63b2_d7a4_58e0;

#[derive(Clone, Copy)]
pub enum Opcode {
    Write,
    Read,
    Update(ArrayAtomic),
    Fetch(ArrayAtomic),
}

impl Opcode {
    /// Its kind and its direction.
    #[inline(always)]
    fn flags(self) -> u64 {
        match self {
            Self::Write => FI_RMA | FI_WRITE,
            Self::Read => FI_RMA | FI_READ,
            Self::Update(_) => FI_ATOMIC | FI_WRITE,
            Self::Fetch(_) => FI_ATOMIC | FI_READ,
        }
    }
}

/// One of them, as the program gave it.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub opcode: Opcode,
    pub peer: u64,
    pub remote: RmaIov,
    pub source: Parts<'a>,
    pub compared: Parts<'a>,
    pub result: Parts<'a>,
    pub data: u64,
    pub context: Context,
    pub flags: u64,
}

/// libfabric lets a key be used again as soon as its region is closed, so a denial may come from what this
/// side remembers of an earlier region. It stands only once the target has been asked afresh.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    First,
    /// Any answer of the target's comes behind the revocations that it has sent.
    CatchingUp,
    Attaching,
    Second,
}

struct Pending {
    opcode: Opcode,
    place: selvedge::Access,
    target: (Peer, RemoteKey),
    /// The target's, in the address vector.
    address: u64,
    context: Context,
    flags: u64,
    /// What its copy of an inject takes.
    cost: usize,
    /// Where a fetch's old values go, and the length of those or of a read.
    result: (KeptParts, usize),
    is_scattered: bool,
    stage: Stage,
    request: Option<Request>,
    /// Its buffer, between the two tries.
    buffer: Buffer,
}

#[derive(Default)]
pub struct Accesses {
    pending: Slab<Pending>,
    /// An ended fetch's buffer.
    spare: Vec<u8>,
}

impl Accesses {
    /// Those in these directions that have none of the flags `spared`.
    pub fn requests(&self, directions: u64, spared: u64) -> Vec<Request> {
        let chosen = self
            .pending
            .iter()
            .filter(|(_, it)| it.flags & directions != 0 && it.flags & spared == 0);
        chosen.filter_map(|(_, it)| it.request).collect()
    }
}

impl State {
    #[inline(always)]
    pub fn access(&mut self, access: Access) -> Result {
        let Access { opcode, remote, source, context, peer: address, .. } = access;
        let flags = access.flags | opcode.flags();
        let is_short = source.len() <= limits::INJECT;
        ensure(is_short || flags & FI_INJECT == 0, libc::EMSGSIZE)?;
        if self.landing.is_overdue() {
            self.progress();
        }
        let route = self.peers.get(&mut self.worker, address)?;
        let target @ (peer, key) = (route.peer, RemoteKey::from_bits(remote.key));
        if route.rechecks > 0
            || self.is_ordered && !route.order.admits(&mut self.worker, peer, flags)
        {
            return self.refuse();
        }
        let mut place = selvedge::Access::new(peer, key, self.regions.offset_of(&remote));
        if flags & FI_REMOTE_CQ_DATA != 0 {
            place = place.immediate(access.data);
        }
        let awaits_landing = flags & FI_WRITE != 0 && self.bindings.awaits_landing(flags);
        if awaits_landing {
            place = place.acknowledged();
        }
        if is_short && flags & FI_WRITE != 0 {
            // One that counts as done may not wait for a progress.
            let may_wait = awaits_landing && flags & FI_MORE != 0;
            let (place, scratch) = (if may_wait { place.more() } else { place }, &mut self.scratch);
            let tried = match opcode {
                Opcode::Update(atomic) => {
                    self.worker.try_array_atomic(place, atomic, source.bytes(scratch))
                }
                _ => self.worker.try_put(place, source.bytes(scratch)),
            };
            match tried {
                Ok(()) => {
                    route.refused_since = None;
                    route.order.note(flags);
                    self.see_landed(target, (context, flags), awaits_landing);
                    return Ok(());
                }
                Err(error) if error.kind() == ErrorKind::Denied => {}
                Err(error) if flags & FI_INJECT != 0 => {
                    self.judge_refusal(address, flags, error)?
                }
                Err(_) => {}
            }
        }
        self.queue_access(&Access { flags, ..access }, place, target)
    }

    #[inline(never)]
    fn queue_access(
        &mut self,
        access: &Access,
        place: selvedge::Access,
        target: (Peer, RemoteKey),
    ) -> Result {
        let &Access { opcode, source, result, context, flags, peer: address, .. } = access;
        if self.accesses.pending.len() >= limits::ACCESSES {
            return self.refuse();
        }
        let (mut cost, mut kept) = (0, KeptParts::NONE);
        let buffer = match opcode {
            Opcode::Read => result.lend(),
            Opcode::Write if flags & FI_INJECT == 0 => source.lend(),
            Opcode::Write | Opcode::Update(_) => {
                let copy;
                (copy, cost) = self.spill(source, flags);
                copy
            }
            Opcode::Fetch(_) => {
                let mut operands = std::mem::take(&mut self.accesses.spare);
                operands.clear();
                source.append_to(&mut operands);
                // A load has none of its own.
                operands.resize(access.remote.len, 0);
                access.compared.append_to(&mut operands);
                kept = result.keep();
                operands.into()
            }
        };
        self.peers.route(address).into_iter().for_each(|route| route.order.note(flags));
        let slot = self.accesses.pending.insert(Pending {
            opcode,
            place,
            target,
            address,
            context,
            flags,
            cost,
            result: (kept, access.remote.len),
            is_scattered: matches!(result, Parts::Many(_)),
            stage: Stage::First,
            request: None,
            buffer: Buffer::default(),
        });
        self.start_access(slot, buffer);
        // A denial has to be known before the next access, which may not pass the second try.
        self.take_completions();
        Ok(())
    }

    fn start_access(&mut self, slot: usize, buffer: Buffer) {
        let (access, token) = (&mut self.accesses.pending[slot], slot as u64 | ACCESS);
        access.request = Some(match access.opcode {
            Opcode::Write => self.worker.put(access.place, buffer, token),
            // Programs flush with an empty read, and an empty get would end at once.
            Opcode::Read if self.is_ordered && access.result.1 == 0 => {
                self.worker.flush_memory(Some(access.target.0), token)
            }
            Opcode::Read if access.is_scattered => {
                let whole = Piece { local: 0, remote: 0, len: access.result.1 };
                self.worker.get_list(access.place, buffer, vec![whole], token)
            }
            Opcode::Read => self.worker.get(access.place, buffer, token),
            Opcode::Update(atomic) => self.worker.array_atomic(access.place, atomic, buffer, token),
            Opcode::Fetch(atomic) => self.worker.array_fetch(access.place, atomic, buffer, token),
        });
    }

    pub(super) fn advance_access(
        &mut self,
        slot: usize,
        Completion { result, buffer, .. }: Completion,
    ) {
        let (access, token) = (&mut self.accesses.pending[slot], slot as u64 | ACCESS);
        let (peer, key) = access.target;
        let is_denied = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Denied);
        let failure = match (access.stage, result) {
            (Stage::First, _) if is_denied => {
                (access.stage, access.buffer) = (Stage::CatchingUp, buffer);
                access.request =
                    Some(self.worker.attach(peer, RemoteKey::from_bits(NO_KEY), token));
                return self
                    .peers
                    .route(access.address)
                    .into_iter()
                    .for_each(|it| it.rechecks += 1);
            }
            (Stage::CatchingUp, result) if is_denied || result.is_ok() => {
                (access.stage, access.request) =
                    (Stage::Attaching, Some(self.worker.attach(peer, key, token)));
                return;
            }
            (Stage::Attaching, Ok(_)) => {
                access.stage = Stage::Second;
                let (address, buffer) = (access.address, std::mem::take(&mut access.buffer));
                self.peers
                    .route(address)
                    .into_iter()
                    .for_each(|it| it.rechecks = it.rechecks.saturating_sub(1));
                return self.start_access(slot, buffer);
            }
            (Stage::Attaching, Err(error)) => Some(Failure::of_region(&error)),
            (_, result) => result.err().map(|error| Failure::of(&error)),
        };
        let Pending { opcode, target, address, context, flags, cost, result, stage, .. } =
            self.accesses.pending.remove(slot);
        self.spilled -= cost;
        if let Some(route) = self.peers.route(address) {
            route.order.note_end(flags);
            let was_rechecking = matches!(stage, Stage::CatchingUp | Stage::Attaching);
            route.rechecks = route.rechecks.saturating_sub(was_rechecking.into());
        }
        match (opcode, failure) {
            (Opcode::Write | Opcode::Update(_), None) => {
                self.see_landed(target, (context, flags), self.bindings.awaits_landing(flags));
            }
            (Opcode::Fetch(_), None) => {
                self.accesses.spare = buffer.into_vec();
                result.0.parts().fill(&self.accesses.spare[..result.1]);
                self.bindings.complete(flags, record(context, flags, None));
            }
            (_, failure) => self.bindings.complete(flags, record(context, flags, failure)),
        }
    }
}
