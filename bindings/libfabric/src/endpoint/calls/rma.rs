//! `fi_ops_rma`

use std::ffi::c_void;

use libc::iovec;

use super::{Descriptor, Ep, INJECTED, Label, outgoing};
use crate::abi::*;
use crate::boundary::{Result, ensure, posted};
use crate::object::table;
use crate::parts::Parts;
use crate::worker::{Access, Opcode};

const READ: bool = true;
const WRITE: bool = false;

table!(pub TABLE = [
    one::<READ>, list::<READ>, with::<READ>, one::<WRITE>, list::<WRITE>, with::<WRITE>,
    inject, write_data, inject_data,
]);

#[inline(always)]
fn start<const READS: bool>(
    ep: Ep,
    parts: Parts,
    (addr, key): (u64, u64),
    label: Label,
    flags: u64,
) -> Result {
    let (opcode, source, result, flags) = if READS {
        (Opcode::Read, Parts::NONE, parts, flags & !FI_REMOTE_CQ_DATA)
    } else {
        (Opcode::Write, parts, Parts::NONE, flags)
    };
    let (remote, compared) = (RmaIov { addr, len: parts.len(), key }, Parts::NONE);
    let Label { address: peer, data, context, .. } = label;
    let access = Access { opcode, peer, remote, source, compared, result, data, context, flags };
    ep.worker.with(
        #[inline(always)]
        |state| state.access(access),
    )
}

unsafe extern "C" fn one<const READS: bool>(
    ep: Ep,
    buf: *mut c_void,
    len: usize,
    _: Descriptor,
    peer: u64,
    addr: u64,
    key: u64,
    context: Context,
) -> isize {
    // SAFETY: the program lends its buffer until the operation ends.
    let parts = unsafe { Parts::one(buf, len) };
    posted(|| start::<READS>(ep, parts, (addr, key), Label::new(peer, context), ep.tx_flags()))
}

unsafe extern "C" fn list<const READS: bool>(
    ep: Ep,
    iov: *const iovec,
    _: Descriptor,
    count: usize,
    peer: u64,
    addr: u64,
    key: u64,
    context: Context,
) -> isize {
    // SAFETY: the program lends its buffers until the operation ends.
    let parts = unsafe { Parts::list(iov, count) };
    posted(|| start::<READS>(ep, parts?, (addr, key), Label::new(peer, context), ep.tx_flags()))
}

unsafe extern "C" fn with<const READS: bool>(ep: Ep, msg: &MsgRma, flags: u64) -> isize {
    posted(|| {
        ensure(msg.rma_iov_count == 1, libc::EINVAL)?;
        // SAFETY: there is one remote range, and the program lends its buffers until the end.
        let (remote, parts) = unsafe { (*msg.rma_iov, Parts::list(msg.msg_iov, msg.iov_count)?) };
        ensure(parts.len() <= remote.len, libc::EINVAL)?;
        let label = Label { data: msg.data, ..Label::new(msg.addr, msg.context) };
        start::<READS>(ep, parts, (remote.addr, remote.key), label, outgoing(flags)?)
    })
}

unsafe extern "C" fn inject(
    ep: Ep,
    buf: *mut c_void,
    len: usize,
    peer: u64,
    addr: u64,
    key: u64,
) -> isize {
    // SAFETY: the program lends its buffer until the operation ends.
    let parts = unsafe { Parts::one(buf, len) };
    posted(|| start::<WRITE>(ep, parts, (addr, key), Label::new(peer, 0), INJECTED))
}

unsafe extern "C" fn write_data(
    ep: Ep,
    buf: *mut c_void,
    len: usize,
    _: Descriptor,
    data: u64,
    peer: u64,
    addr: u64,
    key: u64,
    context: Context,
) -> isize {
    // SAFETY: the program lends its buffer until the operation ends.
    let parts = unsafe { Parts::one(buf, len) };
    let label = Label { data, ..Label::new(peer, context) };
    posted(|| start::<WRITE>(ep, parts, (addr, key), label, ep.tx_flags() | FI_REMOTE_CQ_DATA))
}

unsafe extern "C" fn inject_data(
    ep: Ep,
    buf: *mut c_void,
    len: usize,
    data: u64,
    peer: u64,
    addr: u64,
    key: u64,
) -> isize {
    // SAFETY: the program lends its buffer until the operation ends.
    let parts = unsafe { Parts::one(buf, len) };
    let label = Label { data, ..Label::new(peer, 0) };
    posted(|| start::<WRITE>(ep, parts, (addr, key), label, INJECTED | FI_REMOTE_CQ_DATA))
}
