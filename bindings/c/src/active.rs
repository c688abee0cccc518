//! Active messages, from the worker's side: handlers, sends, calls and replies.

use std::ffi::{c_int, c_void};
use std::ptr::null;

use selvedge::Caller;

use crate::arguments::{bytes, lent, required};
use crate::boundary::specialized;
use crate::handles::{selvedge_peer_t, selvedge_request_t};
use crate::options::{Lists, active, selvedge_active_options_t};
use crate::responder::{Argument, selvedge_caller_t, selvedge_responder_t};
use crate::worker::{selvedge_worker_t, start, with};

/// An active message, as its handler sees it. It and its bytes last until the handler returns.
/// The bytes may have any alignment.
#[repr(C)]
pub struct selvedge_active_message_t {
    /// The size of this struct in the library. Fields that lie past it are not there.
    size: usize,
    /// The sender.
    peer: selvedge_peer_t,
    /// The handler's id.
    id: u32,
    /// Zero for now. Ignore bits that you do not know.
    flags: u32,
    /// The header.
    header: *const c_void,
    /// Its length.
    header_len: usize,
    /// The payload, or NULL if it is still with the sender: then receive or claim it, or it is
    /// declined. It is never NULL if header and payload are within SELVEDGE_MAX_TRY_SEND.
    data: *const c_void,
    /// The payload's length, wherever it is.
    len: usize,
}

/// Handles an active message, inside whichever call is driving the worker.
///
/// Messages from one peer are handled in the order sent. Calls on the worker itself give
/// SELVEDGE_ERROR_IN_USE until it returns; `responder` has what a handler can do.
pub type selvedge_handler_t = Option<
    unsafe extern "C" fn(
        responder: *mut selvedge_responder_t,
        message: *const selvedge_active_message_t,
        argument: *mut c_void,
    ),
>;

/// Has `handler` called, with the optional `argument`, for each active message with this `id`.
/// It replaces an earlier handler, and stays until it is removed or the worker has been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_set_handler(
    worker: Option<&selvedge_worker_t>,
    id: u16,
    handler: selvedge_handler_t,
    argument: *mut c_void,
) -> c_int {
    with(worker, |state| {
        let handler = required(handler, "handler")?;
        let (argument, claims) = (Argument::new(argument), state.claims.clone());
        state.worker.set_handler(id, move |responder, message| {
            let seen = selvedge_active_message_t {
                size: size_of::<selvedge_active_message_t>(),
                peer: message.peer().to_bits(),
                id: message.id().into(),
                flags: 0,
                header: message.header().as_ptr().cast(),
                header_len: message.header().len(),
                data: message.payload().map_or(null(), |data| data.as_ptr().cast()),
                len: message.len(),
            };
            selvedge_responder_t::lend(responder, Some((message, &claims)), |responder| {
                // SAFETY: the program gave this function for these arguments.
                unsafe { handler(responder, &seen, argument.get()) }
            });
        });
        Ok(())
    })
}

/// Removes the handler for `id`, if there is one. Messages for it are then declined.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_remove_handler(worker: Option<&selvedge_worker_t>, id: u16) -> c_int {
    with(worker, |state| {
        state.worker.remove_handler(id);
        Ok(())
    })
}

/// Like selvedge_try_send, for the peer's handler `id`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_try_send_active(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    id: u16,
    data: *const c_void,
    len: usize,
    options: *const selvedge_active_options_t,
) -> c_int {
    specialized!(
        options == null(),
        with(worker, |state| {
            // SAFETY: the header's conventions.
            let (data, (active, _)) =
                unsafe { (bytes(data, len)?, active(peer, id, options, Lists::Refused)?) };
            Ok(state.worker.try_send_active(active, data)?)
        })
    )
}

/// Starts an active message of any length. A long one ends in SELVEDGE_ERROR_DECLINED if the
/// handler does not take it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_send_active(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    id: u16,
    data: *const c_void,
    len: usize,
    options: *const selvedge_active_options_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    specialized!(
        options == null(),
        start(worker, request, |state| {
            // SAFETY: the header's conventions.
            let (active, is_list) = unsafe { active(peer, id, options, Lists::Taken) }?;
            // SAFETY: the header's conventions.
            Ok(state.worker.send_active(active, unsafe { lent(data, len, is_list) }?, token))
        })
    )
}

/// Starts an active message that wants a reply, which is the completion's `data`.
/// It ends in SELVEDGE_ERROR_DECLINED if there is no handler, or the handler promises no reply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_call(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    id: u16,
    data: *const c_void,
    len: usize,
    options: *const selvedge_active_options_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| {
        // SAFETY: the header's conventions.
        let (active, is_list) = unsafe { active(peer, id, options, Lists::Taken) }?;
        // SAFETY: the header's conventions.
        Ok(state.worker.call(active, unsafe { lent(data, len, is_list) }?, token))
    })
}

/// Replies to a call after its handler has returned. It copies data of any length, never waits,
/// and has no completion. A reply to a call that has ended is discarded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_reply(
    worker: Option<&selvedge_worker_t>,
    caller: selvedge_caller_t,
    data: *const c_void,
    len: usize,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        Ok(state.worker.reply(Caller::from_bits(caller.bits), unsafe { bytes(data, len) }?)?)
    })
}

/// Ends a call that was promised a reply, with `SELVEDGE_ERROR_DECLINED`.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_decline(
    worker: Option<&selvedge_worker_t>,
    caller: selvedge_caller_t,
) -> c_int {
    with(worker, |state| {
        state.worker.decline(Caller::from_bits(caller.bits));
        Ok(())
    })
}
