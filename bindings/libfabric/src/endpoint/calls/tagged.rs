//! `fi_ops_tagged`

use std::ffi::c_void;

use libc::iovec;

use super::{Descriptor, Ep, INJECTED, Label, incoming, outgoing};
use crate::abi::*;
use crate::boundary::posted;
use crate::object::table;
use crate::parts::Parts;

table!(pub TABLE = [
    receive, receive_list, receive_with, send, send_list, send_with, inject, send_data, inject_data,
]);

fn label_of(msg: &MsgTagged) -> Label {
    let &MsgTagged { addr: address, tag, ignore, data, context, .. } = msg;
    Label { address, tag, ignore, data, context }
}

unsafe extern "C" fn receive(
    ep: Ep,
    buf: *mut c_void,
    len: usize,
    _: Descriptor,
    from: u64,
    tag: u64,
    ignore: u64,
    context: Context,
) -> isize {
    // SAFETY: the program lends its buffer until the operation ends.
    let parts = unsafe { Parts::one(buf, len) };
    posted(|| {
        super::receive(
            ep,
            FI_TAGGED,
            parts,
            Label { tag, ignore, ..Label::new(from, context) },
            ep.rx_flags() & FI_COMPLETION,
        )
    })
}

unsafe extern "C" fn receive_list(
    ep: Ep,
    iov: *const iovec,
    _: Descriptor,
    count: usize,
    from: u64,
    tag: u64,
    ignore: u64,
    context: Context,
) -> isize {
    // SAFETY: the program lends its buffers until the operation ends.
    let parts = unsafe { Parts::list(iov, count) };
    posted(|| {
        super::receive(
            ep,
            FI_TAGGED,
            parts?,
            Label { tag, ignore, ..Label::new(from, context) },
            ep.rx_flags() & FI_COMPLETION,
        )
    })
}

unsafe extern "C" fn receive_with(ep: Ep, msg: &MsgTagged, flags: u64) -> isize {
    // SAFETY: the program lends its buffers until the operation ends.
    let parts = unsafe { Parts::list(msg.msg_iov, msg.iov_count) };
    posted(|| super::receive(ep, FI_TAGGED, parts?, label_of(msg), incoming(flags)?))
}

unsafe extern "C" fn send(
    ep: Ep,
    buf: *mut c_void,
    len: usize,
    _: Descriptor,
    to: u64,
    tag: u64,
    context: Context,
) -> isize {
    // SAFETY: the program lends its buffer until the operation ends.
    let parts = unsafe { Parts::one(buf, len) };
    posted(|| {
        super::send(ep, FI_TAGGED, parts, Label { tag, ..Label::new(to, context) }, ep.tx_flags())
    })
}

unsafe extern "C" fn send_list(
    ep: Ep,
    iov: *const iovec,
    _: Descriptor,
    count: usize,
    to: u64,
    tag: u64,
    context: Context,
) -> isize {
    // SAFETY: the program lends its buffers until the operation ends.
    let parts = unsafe { Parts::list(iov, count) };
    posted(|| {
        super::send(ep, FI_TAGGED, parts?, Label { tag, ..Label::new(to, context) }, ep.tx_flags())
    })
}

unsafe extern "C" fn send_with(ep: Ep, msg: &MsgTagged, flags: u64) -> isize {
    // SAFETY: the program lends its buffers until the operation ends.
    let parts = unsafe { Parts::list(msg.msg_iov, msg.iov_count) };
    posted(|| super::send(ep, FI_TAGGED, parts?, label_of(msg), outgoing(flags)?))
}

unsafe extern "C" fn inject(ep: Ep, buf: *mut c_void, len: usize, to: u64, tag: u64) -> isize {
    // SAFETY: the program lends its buffer until the operation ends.
    let parts = unsafe { Parts::one(buf, len) };
    posted(|| super::send(ep, FI_TAGGED, parts, Label { tag, ..Label::new(to, 0) }, INJECTED))
}

unsafe extern "C" fn send_data(
    ep: Ep,
    buf: *mut c_void,
    len: usize,
    _: Descriptor,
    data: u64,
    to: u64,
    tag: u64,
    context: Context,
) -> isize {
    // SAFETY: the program lends its buffer until the operation ends.
    let parts = unsafe { Parts::one(buf, len) };
    let label = Label { tag, data, ..Label::new(to, context) };
    posted(|| super::send(ep, FI_TAGGED, parts, label, ep.tx_flags() | FI_REMOTE_CQ_DATA))
}

unsafe extern "C" fn inject_data(
    ep: Ep,
    buf: *mut c_void,
    len: usize,
    data: u64,
    to: u64,
    tag: u64,
) -> isize {
    // SAFETY: the program lends its buffer until the operation ends.
    let parts = unsafe { Parts::one(buf, len) };
    let label = Label { tag, data, ..Label::new(to, 0) };
    posted(|| super::send(ep, FI_TAGGED, parts, label, INJECTED | FI_REMOTE_CQ_DATA))
}
