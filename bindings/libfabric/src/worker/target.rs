//! The target's side of reads, writes and atomics: the handler that checks and performs them.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, SeqCst};
use std::sync::atomic::fence;
use std::sync::mpsc::Sender;

use foldhash::HashMap;
use selvedge::{ActiveMessage, Envelope, Peer, Responder};

use super::bindings::Counters;
use super::rma_header::{HANDLER, Opcode, RmaHeader};
use super::transfers::{Deferred, Transfer};
use super::{REPLIES, State};
use crate::abi::*;
use crate::arithmetic::{self, Family};
use crate::boundary::{Result, complain, ensure, slice};
use crate::limits;
use crate::memory::{Region, Regions};

/// Past this many regions a worker forgets them all, so that closed ones do not pile up.
const MOST_KNOWN: usize = 1024;

struct Target {
    regions: Arc<Regions>,
    /// Spares each access the domain's lock.
    known: HashMap<u64, Arc<Region>>,
    counters: Counters,
    deferred: Sender<Deferred>,
    old_values: Vec<u8>,
    unanswered_denials: u64,
}

pub fn cause_of(number: c_int) -> &'static str {
    match number {
        libc::EKEYREJECTED => "the target has no region with that key; it may have closed it",
        libc::EACCES => "the access is outside its region, or the region was not registered for it",
        _ => "the target could not perform the access; check that both sides run the same release",
    }
}

pub fn reply_to(peer: Peer, header: &RmaHeader, error: Option<c_int>) -> Envelope {
    let envelope = Envelope::new(peer, header.reply_tag).channel(REPLIES);
    error.map_or(envelope, |number| envelope.immediate(number as u64))
}

/// The kind and direction of an access, as its target reports it.
pub fn flags_of(opcode: Opcode) -> u64 {
    opcode.kind() | if opcode.reads() { FI_REMOTE_READ } else { FI_REMOTE_WRITE }
}

#[inline]
pub fn count(opcode: Opcode, region: &Region, counters: &Counters) {
    let of_region = region.counter.get().filter(|_| opcode.writes());
    of_region.into_iter().chain(counters.of(flags_of(opcode))).for_each(|it| it.count(true));
}

impl State {
    /// Sets the handler afresh, with the present counters.
    pub(super) fn serve_accesses(&mut self) {
        let mut target = Target {
            regions: self.regions.clone(),
            known: HashMap::default(),
            counters: self.bindings.counters.clone(),
            deferred: self.transfers.deferred(),
            old_values: Vec::new(),
            unanswered_denials: 0,
        };
        self.worker.set_handler(HANDLER, move |responder, message| {
            if let Some(header) = RmaHeader::decode(message.header())
                && let Err(number) = target.serve(responder, message, header)
            {
                target.deny(responder, message.peer(), &header, number);
            }
        });
    }
}

impl Target {
    #[inline(always)]
    fn serve(
        &mut self,
        responder: &mut Responder,
        message: &ActiveMessage,
        header: RmaHeader,
    ) -> Result {
        let RmaHeader { opcode, key, len, .. } = header;
        let region = match self.known.get(&key).filter(|region| region.is_open()) {
            Some(region) => region,
            None => learn(&mut self.known, &self.regions, key)?,
        };
        let right = |is_needed, right| if is_needed { right } else { 0 };
        let rights =
            right(opcode.reads(), FI_REMOTE_READ) | right(opcode.writes(), FI_REMOTE_WRITE);
        let start = region.locate(header.address, len, rights)?;
        let peer = message.peer();
        let later = |claim| {
            let transfer = Transfer { peer, header, region: region.clone() };
            _ = self.deferred.send(Deferred::Transfer(transfer, start.expose_provenance(), claim));
            Ok(())
        };
        // The order that is offered has to hold for the program's other threads too.
        fence(AcqRel);
        let answer: &[u8] = match (opcode, message.payload()) {
            (Opcode::Write, _) if message.len() != len => return Err(libc::EINVAL),
            (Opcode::Write, Some(bytes)) => {
                // SAFETY: the region is open, and allows this range.
                unsafe { write(bytes, start) };
                &[]
            }
            (Opcode::Write, None) => {
                return later(Some(responder.claim(message).map_err(|_| libc::EIO)?));
            }
            (Opcode::Read, _) if len <= limits::INJECT => {
                // Only this keeps a load behind an earlier write's store.
                fence(SeqCst);
                // SAFETY: the same.
                unsafe { slice(start, len) }
            }
            (Opcode::Read, _) => return later(None),
            (Opcode::Atomic { family, datatype, op }, arguments) => {
                let size = arithmetic::element_size(family, datatype, op)?;
                let sets = usize::from(opcode.writes()) + usize::from(family == Family::Comparing);
                ensure(len <= limits::ATOMIC && len.is_multiple_of(size), libc::EINVAL)?;
                let arguments =
                    arguments.filter(|it| it.len() == sets * len).ok_or(libc::EINVAL)?;
                self.old_values.clear();
                // SAFETY: the same.
                unsafe {
                    arithmetic::update(
                        (datatype, op, size),
                        (start, len),
                        arguments,
                        &mut self.old_values,
                    )
                };
                if opcode.reads() { &self.old_values } else { &[] }
            }
        };
        if header.reply_tag != 0 {
            _ = responder.send(reply_to(peer, &header, None), answer);
        }
        count(opcode, region, &self.counters);
        if header.data.is_some() {
            _ = self.deferred.send(Deferred::Report(peer, header));
        }
        Ok(())
    }

    #[cold]
    fn deny(&mut self, responder: &mut Responder, peer: Peer, header: &RmaHeader, number: c_int) {
        if header.reply_tag != 0 {
            _ = responder.send(reply_to(peer, header, Some(number)), &[]);
            return;
        }
        self.unanswered_denials += 1;
        if self.unanswered_denials.is_power_of_two() {
            let (count, cause) = (self.unanswered_denials, cause_of(number));
            complain(format_args!("a peer's inject was dropped ({count} so far): {cause}"));
        }
    }
}

#[cold]
fn learn<'a>(
    known: &'a mut HashMap<u64, Arc<Region>>,
    regions: &Regions,
    key: u64,
) -> Result<&'a Arc<Region>> {
    let region = regions.find(key).ok_or(libc::EKEYREJECTED)?;
    if known.len() >= MOST_KNOWN {
        known.clear();
    }
    Ok(known.entry(key).insert_entry(region).into_mut())
}

/// A word is stored once. `memcpy` may store it twice, and undo the owner's answer to the first.
///
/// # Safety
/// `to` must have room for the bytes.
#[inline(always)]
unsafe fn write(bytes: &[u8], to: *mut u8) {
    // SAFETY: `to` is writable for `bytes.len()`, and each arm's word is that long.
    unsafe {
        match bytes.len() {
            8 => write_word::<u64>(bytes, to),
            4 => write_word::<u32>(bytes, to),
            2 => write_word::<u16>(bytes, to),
            1 => write_word::<u8>(bytes, to),
            len => to.copy_from_nonoverlapping(bytes.as_ptr(), len),
        }
    }
}

/// The store is volatile, so that the compiler cannot turn it back into a `memcpy`.
///
/// # Safety
/// `W` must be an integer as long as `bytes`, and `to` must have room for it.
#[inline(always)]
unsafe fn write_word<W: Copy>(bytes: &[u8], to: *mut u8) {
    #[repr(C, packed)]
    struct Unaligned<W>(W);
    // SAFETY: `bytes` is one `W` long, `to` is writable for one, and neither need be aligned.
    unsafe {
        to.cast::<Unaligned<W>>().write_volatile(bytes.as_ptr().cast::<Unaligned<W>>().read());
    }
}
