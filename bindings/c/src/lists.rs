//! Puts and gets that have many places.

use std::ffi::{c_int, c_void};

use selvedge::{
    Access, AccessList, Buffer, Envelope, MAX_PIECES, Notify, Peer, Piece, Request, Worker,
};

use crate::access::{Target, selvedge_access_options_t};
use crate::arguments::{array, bytes};
use crate::error::{Failed, Result};
use crate::growable::{growable, read};
use crate::handles::{selvedge_peer_t, selvedge_request_t};
use crate::options::{Lists, check_reserved};
use crate::region::selvedge_remote_key_t;
use crate::worker::{selvedge_worker_t, start};

/// The most pieces in one list.
pub const SELVEDGE_MAX_PIECES: usize = 1048576;
const _: () = assert!(SELVEDGE_MAX_PIECES == MAX_PIECES);

/// One run of bytes in a list of puts or gets. It never grows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_piece_t {
    /// Where it starts in this process.
    data: *mut c_void,
    /// Where it starts in the region.
    offset: u64,
    /// Its length in bytes.
    len: usize,
}

/// A tagged message that a list's target gets only once every byte has landed.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_notification_t {
    /// The size of this struct.
    size: usize,
    /// Its tag.
    tag: u64,
    /// Its channel, up to SELVEDGE_MAX_CHANNEL.
    channel: u32,
    /// It must be 0.
    reserved: u32,
    /// Its payload, which is copied during the call. Optional.
    data: *const c_void,
    /// The payload's length.
    len: usize,
}

growable!(selvedge_notification_t: 5);

/// # Safety
/// The header's conventions, for a list that is read during the call and pieces that are lent.
unsafe fn list_of(
    peer: selvedge_peer_t,
    (pieces, count): (*const selvedge_piece_t, usize),
    notification: *const selvedge_notification_t,
) -> Result<AccessList> {
    if count > MAX_PIECES {
        return Err(Failed::invalid(format_args!(
            "a list has at most {MAX_PIECES} pieces; split these {count}"
        )));
    }
    // SAFETY: the caller keeps `count` pieces readable.
    let pieces = unsafe { array(pieces, count, "pieces")?.as_ref() };
    if let Some(at) = pieces.iter().position(|piece| piece.data.is_null() && piece.len > 0) {
        return Err(Failed::invalid(format_args!(
            "piece {at} has a length, and its `data` is NULL"
        )));
    }
    let piece = |it: &selvedge_piece_t| Piece {
        local: it.data.expose_provenance(),
        remote: it.offset,
        len: it.len,
    };
    // SAFETY: the caller lends the pieces' memory until the completion.
    let list = unsafe { AccessList::from_raw(pieces.iter().map(piece).collect()) };
    if notification.is_null() {
        return Ok(list);
    }
    // SAFETY: the caller keeps it readable for the size that it states, and its payload too.
    let (selvedge_notification_t { tag, channel, reserved, .. }, payload) =
        unsafe { read(notification).and_then(|it| Ok((it, bytes(it.data, it.len)?))) }?;
    check_reserved(reserved)?;
    let envelope =
        Envelope::new(Peer::from_bits(peer), tag).channel(channel.try_into().unwrap_or(u16::MAX));
    Ok(list.then_send(envelope, payload.to_vec()))
}

type Call = fn(&mut Worker, Access, Buffer, AccessList, Notify) -> Request;

/// # Safety
/// The header's conventions.
unsafe fn start_list(
    worker: &mut Worker,
    (call, token): (Call, u64),
    (peer, key, options): (
        selvedge_peer_t,
        selvedge_remote_key_t,
        *const selvedge_access_options_t,
    ),
    (pieces, notification): ((*const selvedge_piece_t, usize), *const selvedge_notification_t),
) -> Result<Request> {
    // SAFETY: the caller follows the conventions.
    let (target, list) = unsafe {
        (
            Target::new((peer, key, 0), options, Lists::Refused)?,
            list_of(peer, pieces, notification)?,
        )
    };
    let notify = target.notify(worker, token)?;
    Ok(call(worker, target.access, Buffer::default(), list, notify))
}

/// Starts the writes of up to SELVEDGE_MAX_PIECES pieces, with one completion, one time limit and one
/// cancellation. The array is copied during the call, and the pieces' bytes are lent as for selvedge_put.
///
/// Pieces land in any order, and a signal or the optional `notification` follows them all. The completion's
/// `len` is the sum of theirs. One bad piece fails the list before any moves.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_put_list(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    pieces: *const selvedge_piece_t,
    count: usize,
    notification: *const selvedge_notification_t,
    options: *const selvedge_access_options_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    // SAFETY: the header's conventions.
    start(worker, request, |state| unsafe {
        start_list(
            &mut state.worker,
            (Worker::put_list, token),
            (peer, key, options),
            ((pieces, count), notification),
        )
    })
}

/// The same for reads. The optional `notification` is sent once every byte is here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_get_list(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    key: selvedge_remote_key_t,
    pieces: *const selvedge_piece_t,
    count: usize,
    notification: *const selvedge_notification_t,
    options: *const selvedge_access_options_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    // SAFETY: the header's conventions.
    start(worker, request, |state| unsafe {
        start_list(
            &mut state.worker,
            (Worker::get_list, token),
            (peer, key, options),
            ((pieces, count), notification),
        )
    })
}
