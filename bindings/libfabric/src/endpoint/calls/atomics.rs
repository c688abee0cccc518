//! `fi_ops_atomic`

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use libc::iovec;

use super::arithmetic::{Family, translate};
use super::{Descriptor, Ep, INJECTED, Label, outgoing};
use crate::abi::*;
use crate::boundary::{Result, checked, ensure, posted, slice};
use crate::limits;
use crate::object::table;
use crate::parts::Parts;
use crate::worker::{Access, Opcode};

table!(pub TABLE = [
    update, update_list, update_with, inject, fetch, fetch_list, fetch_with,
    compare, compare_list, compare_with, can_update, can_fetch, can_compare,
]);

/// Some of the program's buffers, measured in elements.
#[derive(Clone, Copy)]
enum Elements {
    One(*mut c_void, usize),
    List(*const Ioc, usize),
}

use Elements::{List, One};

impl Elements {
    /// # Safety
    /// As for `Parts::list`.
    unsafe fn parts(self, size: usize, scratch: &mut Vec<iovec>) -> Result<Parts<'_>> {
        let one;
        let list = match self {
            One(addr, count) => {
                one = [Ioc { addr, count }];
                &one
            }
            // SAFETY: the caller keeps `count` entries at `list` readable during the call.
            List(list, count) => unsafe { slice(list, count) },
        };
        ensure(list.iter().all(|part| part.count <= limits::ATOMIC), libc::EMSGSIZE)?;
        if let [Ioc { addr, count }] = *list {
            // SAFETY: the caller keeps these `count` elements valid while the operation uses them.
            return Ok(unsafe { Parts::one(addr, count * size) });
        }
        scratch.extend(list.iter().map(|it| iovec { iov_base: it.addr, iov_len: it.count * size }));
        // SAFETY: `scratch` stays borrowed, and the caller keeps its buffers valid while in use.
        unsafe { Parts::list(scratch.as_ptr(), scratch.len()) }
    }
}

/// The operands, then where any results go, and then any values to compare with.
#[derive(Clone, Copy)]
enum Arguments {
    Plain(Elements),
    Fetching(Elements, Elements),
    Comparing(Elements, Elements, Elements),
}

use Arguments::{Comparing, Fetching, Plain};

/// # Safety
/// The program must lend its results until the operation ends, and the rest during the call.
unsafe fn start(
    ep: Ep,
    arguments: Arguments,
    (addr, key): (u64, u64),
    (datatype, op): (c_int, c_int),
    label: Label,
    flags: u64,
) -> isize {
    let none = List(std::ptr::null(), 0);
    let (family, operands, results, compared) = match arguments {
        Plain(operands) => (Family::Plain, operands, none, none),
        Fetching(_, results) if op == FI_ATOMIC_READ => (Family::Fetching, none, results, none),
        Fetching(operands, results) => (Family::Fetching, operands, results, none),
        Comparing(operands, results, compared) => (Family::Comparing, operands, results, compared),
    };
    posted(|| {
        let (atomic, size) = translate(family, datatype, op)?;
        let opcode =
            if family == Family::Plain { Opcode::Update(atomic) } else { Opcode::Fetch(atomic) };
        let [first, second, third] = &mut <[Vec<_>; 3]>::default();
        // SAFETY: the program lends the results until the operation ends, and the rest for the call.
        let (source, result, compared) = unsafe {
            (
                operands.parts(size, first)?,
                results.parts(size, second)?,
                compared.parts(size, third)?,
            )
        };
        let len = if op == FI_ATOMIC_READ { result.len() } else { source.len() };
        ensure(len <= limits::ATOMIC, libc::EMSGSIZE)?;
        ensure(family == Family::Plain || result.len() >= len, libc::EINVAL)?;
        ensure(family != Family::Comparing || compared.len() == len, libc::EINVAL)?;
        let (remote, Label { address: peer, data, context, .. }) =
            (RmaIov { addr, len, key }, label);
        let access =
            Access { opcode, peer, remote, source, compared, result, data, context, flags };
        ep.worker.with(|state| state.access(access))
    })
}

/// # Safety
/// As for `start`.
unsafe fn start_with(ep: Ep, arguments: Arguments, msg: &MsgAtomic, flags: u64) -> isize {
    let flags = match ensure(msg.rma_iov_count == 1, libc::EINVAL).and(outgoing(flags)) {
        Ok(flags) => flags,
        Err(number) => return -number as isize,
    };
    let label = Label { data: msg.data, ..Label::new(msg.addr, msg.context) };
    // SAFETY: there is one remote range, and the program lends its buffers as `start` requires.
    unsafe {
        let RmaIoc { addr, key, .. } = *msg.rma_iov;
        start(ep, arguments, (addr, key), (msg.datatype, msg.op), label, flags)
    }
}

unsafe extern "C" fn update(
    ep: Ep,
    buf: *mut c_void,
    count: usize,
    _: Descriptor,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    let (arguments, label) = (Plain(One(buf, count)), Label::new(peer, context));
    // SAFETY: the call's contract.
    unsafe { start(ep, arguments, (addr, key), (datatype, op), label, ep.tx_flags()) }
}

unsafe extern "C" fn update_list(
    ep: Ep,
    list: *const Ioc,
    _: Descriptor,
    count: usize,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    let (arguments, label) = (Plain(List(list, count)), Label::new(peer, context));
    // SAFETY: the call's contract.
    unsafe { start(ep, arguments, (addr, key), (datatype, op), label, ep.tx_flags()) }
}

unsafe extern "C" fn update_with(ep: Ep, msg: &MsgAtomic, flags: u64) -> isize {
    let arguments = Plain(List(msg.msg_iov, msg.iov_count));
    // SAFETY: the call's contract.
    unsafe { start_with(ep, arguments, msg, flags) }
}

unsafe extern "C" fn inject(
    ep: Ep,
    buf: *mut c_void,
    count: usize,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
) -> isize {
    let (arguments, label) = (Plain(One(buf, count)), Label::new(peer, 0));
    // SAFETY: the call's contract.
    unsafe { start(ep, arguments, (addr, key), (datatype, op), label, INJECTED) }
}

unsafe extern "C" fn fetch(
    ep: Ep,
    buf: *mut c_void,
    count: usize,
    _: Descriptor,
    result: *mut c_void,
    _: Descriptor,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    let (arguments, label) =
        (Fetching(One(buf, count), One(result, count)), Label::new(peer, context));
    // SAFETY: the call's contract.
    unsafe { start(ep, arguments, (addr, key), (datatype, op), label, ep.tx_flags()) }
}

unsafe extern "C" fn fetch_list(
    ep: Ep,
    list: *const Ioc,
    _: Descriptor,
    count: usize,
    results: *const Ioc,
    _: Descriptor,
    result_count: usize,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    let (arguments, label) =
        (Fetching(List(list, count), List(results, result_count)), Label::new(peer, context));
    // SAFETY: the call's contract.
    unsafe { start(ep, arguments, (addr, key), (datatype, op), label, ep.tx_flags()) }
}

unsafe extern "C" fn fetch_with(
    ep: Ep,
    msg: &MsgAtomic,
    results: *const Ioc,
    _: Descriptor,
    result_count: usize,
    flags: u64,
) -> isize {
    let arguments = Fetching(List(msg.msg_iov, msg.iov_count), List(results, result_count));
    // SAFETY: the call's contract.
    unsafe { start_with(ep, arguments, msg, flags) }
}

unsafe extern "C" fn compare(
    ep: Ep,
    buf: *mut c_void,
    count: usize,
    _: Descriptor,
    compared: *mut c_void,
    _: Descriptor,
    result: *mut c_void,
    _: Descriptor,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    let (arguments, label) = (
        Comparing(One(buf, count), One(result, count), One(compared, count)),
        Label::new(peer, context),
    );
    // SAFETY: the call's contract.
    unsafe { start(ep, arguments, (addr, key), (datatype, op), label, ep.tx_flags()) }
}

unsafe extern "C" fn compare_list(
    ep: Ep,
    list: *const Ioc,
    _: Descriptor,
    count: usize,
    compared: *const Ioc,
    _: Descriptor,
    compared_count: usize,
    results: *const Ioc,
    _: Descriptor,
    result_count: usize,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: Context,
) -> isize {
    let (arguments, label) = (
        Comparing(List(list, count), List(results, result_count), List(compared, compared_count)),
        Label::new(peer, context),
    );
    // SAFETY: the call's contract.
    unsafe { start(ep, arguments, (addr, key), (datatype, op), label, ep.tx_flags()) }
}

unsafe extern "C" fn compare_with(
    ep: Ep,
    msg: &MsgAtomic,
    compared: *const Ioc,
    _: Descriptor,
    compared_count: usize,
    results: *const Ioc,
    _: Descriptor,
    result_count: usize,
    flags: u64,
) -> isize {
    let arguments = Comparing(
        List(msg.msg_iov, msg.iov_count),
        List(results, result_count),
        List(compared, compared_count),
    );
    // SAFETY: the call's contract.
    unsafe { start_with(ep, arguments, msg, flags) }
}

type Count<'a> = Option<&'a mut MaybeUninit<usize>>;

fn can(family: Family, datatype: c_int, op: c_int, most: Count) -> c_int {
    checked(|| {
        let (_, size) = translate(family, datatype, op)?;
        most.map(|most| most.write(limits::ATOMIC / size));
        Ok(())
    })
}

extern "C" fn can_update(_: Ep, datatype: c_int, op: c_int, most: Count) -> c_int {
    can(Family::Plain, datatype, op, most)
}

extern "C" fn can_fetch(_: Ep, datatype: c_int, op: c_int, most: Count) -> c_int {
    can(Family::Fetching, datatype, op, most)
}

extern "C" fn can_compare(_: Ep, datatype: c_int, op: c_int, most: Count) -> c_int {
    can(Family::Comparing, datatype, op, most)
}

/// `fi_query_atomic`
pub extern "C" fn query(
    _domain: *const Fid,
    datatype: c_int,
    op: c_int,
    attr: &mut MaybeUninit<AtomicAttr>,
    flags: u64,
) -> c_int {
    checked(|| {
        let family = match flags {
            0 => Family::Plain,
            FI_FETCH_ATOMIC => Family::Fetching,
            FI_COMPARE_ATOMIC => Family::Comparing,
            _ if flags & FI_TAGGED != 0 => return Err(libc::ENOSYS),
            _ => return Err(FI_EBADFLAGS),
        };
        let (_, size) = translate(family, datatype, op)?;
        attr.write(AtomicAttr { count: limits::ATOMIC / size, size });
        Ok(())
    })
}
