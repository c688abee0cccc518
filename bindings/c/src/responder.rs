//! What a handler can do with its worker.

use std::ffi::{c_int, c_void};

use selvedge::{ActiveMessage, Caller, Responder};

use crate::arguments::{bytes, lent, required};
use crate::boundary::{Answer, Exclusive, answer};
use crate::error::{Failed, Result};
use crate::growable::Place;
use crate::handles::{Claims, selvedge_claim_t, selvedge_peer_t};
use crate::loans::Loans;
use crate::options::{Lists, active, envelope, selvedge_active_options_t, selvedge_send_options_t};
use crate::status::{deliver, selvedge_status_t};

/// Names a call that awaits its reply. Copy it freely; it needs no freeing.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_caller_t {
    /// Its meaning is the library's own.
    pub(crate) bits: [u64; 2],
}

/// All that a callback can do with its worker, until it returns. Its sends copy data of any length,
/// never wait, and have no completion.
pub struct selvedge_responder_t {
    _opaque: [u8; 0],
}

/// What a pointer to a [`selvedge_responder_t`] really points to. C has no lifetimes to give it.
type Lent<'a, 'r, 'm> = Exclusive<Scope<'a, 'r, 'm>>;

struct Scope<'a, 'r, 'm> {
    responder: &'a mut Responder<'r>,
    /// Only a handler has one.
    handling: Option<(&'a ActiveMessage<'m>, &'a Claims)>,
}

impl selvedge_responder_t {
    #[inline(always)]
    pub(crate) fn lend(
        responder: &mut Responder<'_>,
        handling: Option<(&ActiveMessage<'_>, &Claims)>,
        callback: impl FnOnce(*mut Self),
    ) {
        let lent: Lent = Exclusive::new(Scope { responder, handling });
        callback((&raw const lent).cast_mut().cast());
    }
}

/// # Safety
/// Unless it is null, `responder` must have been given to a callback that has not returned.
#[inline(always)]
unsafe fn with<A: Answer>(
    responder: *mut selvedge_responder_t,
    body: impl FnOnce(&mut Scope<'_, '_, '_>) -> Result<A>,
) -> c_int {
    // SAFETY: `responder` is null or a running callback's, and `body` can keep nothing with these
    // lifetimes.
    let lent = unsafe { responder.cast::<Lent>().as_ref() };
    answer(
        #[inline(always)]
        || required(lent, "responder")?.enter(body),
    )
}

impl<'a, 'm> Scope<'a, '_, 'm> {
    fn handling(&self) -> Result<(&'a ActiveMessage<'m>, &'a Claims)> {
        self.handling.ok_or_else(|| {
            Failed::invalid("this callback has no active message; make this call in the handler")
        })
    }
}

/// The program's pointer for a callback.
pub(crate) struct Argument(*mut c_void);

// SAFETY: it is only handed back, on whichever thread the program has moved the worker to.
unsafe impl Send for Argument {}

impl Argument {
    pub fn new(pointer: *mut c_void) -> Self {
        Self(pointer)
    }

    pub fn get(&self) -> *mut c_void {
        self.0
    }
}

/// Hears how a selvedge_responder_receive ended. The rules for a handler apply, and `status` lasts
/// until it returns. Fields that lie past `status_size` are not there.
pub type selvedge_received_t = Option<
    unsafe extern "C" fn(
        responder: *mut selvedge_responder_t,
        status: *const selvedge_status_t,
        status_size: usize,
        argument: *mut c_void,
    ),
>;

/// Sends a tagged message from a callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_responder_send(
    responder: *mut selvedge_responder_t,
    peer: selvedge_peer_t,
    tag: u64,
    data: *const c_void,
    len: usize,
    options: *const selvedge_send_options_t,
) -> c_int {
    // SAFETY: the header's conventions.
    unsafe {
        with(responder, |scope| {
            let (envelope, _) = envelope(peer, tag, options, Lists::Refused)?;
            Ok(scope.responder.send(envelope, bytes(data, len)?)?)
        })
    }
}

/// Sends an active message from a callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_responder_send_active(
    responder: *mut selvedge_responder_t,
    peer: selvedge_peer_t,
    id: u16,
    data: *const c_void,
    len: usize,
    options: *const selvedge_active_options_t,
) -> c_int {
    // SAFETY: the header's conventions.
    unsafe {
        with(responder, |scope| {
            let (active, _) = active(peer, id, options, Lists::Refused)?;
            Ok(scope.responder.send_active(active, bytes(data, len)?)?)
        })
    }
}

/// In a handler: promises to reply, now or later. Returns 1 and fills `caller`, or returns 0 if
/// the message is not a call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_responder_promise_reply(
    responder: *mut selvedge_responder_t,
    caller: Option<&mut selvedge_caller_t>,
) -> c_int {
    let ask = |scope: &mut Scope| {
        let place = required(caller, "caller")?;
        Ok(scope
            .handling()?
            .0
            .promise_reply()
            .map(|caller| place.bits = caller.to_bits())
            .is_some())
    };
    // SAFETY: the header's conventions.
    unsafe { with(responder, ask) }
}

/// Replies to a call from a callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_responder_reply(
    responder: *mut selvedge_responder_t,
    caller: selvedge_caller_t,
    data: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the header's conventions.
    unsafe {
        with(responder, |scope| {
            Ok(scope.responder.reply(Caller::from_bits(caller.bits), bytes(data, len)?)?)
        })
    }
}

/// In a handler: receives the message's payload, long or short, into `data`.
///
/// `flags` is SELVEDGE_FLAG_LIST or 0. If this succeeds, `then` is called exactly once, with the
/// optional `argument`: after the handler returns, and at the latest when the worker is freed.
/// Until then, keep `data` valid and do not touch it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_responder_receive(
    responder: *mut selvedge_responder_t,
    data: *mut c_void,
    len: usize,
    flags: u32,
    then: selvedge_received_t,
    argument: *mut c_void,
) -> c_int {
    let receive = |scope: &mut Scope| {
        let (message, _) = scope.handling()?;
        let (then, argument) = (required(then, "then")?, Argument::new(argument));
        // SAFETY: the header's conventions.
        let buffer = unsafe { lent(data, len, Lists::Taken.check(flags, 0)?) }?;
        scope.responder.receive(message, buffer, move |responder, completion| {
            let (mut status, mut texts) = (selvedge_status_t::EMPTY, Loans::default());
            // SAFETY: the place is used up at once.
            deliver(completion, unsafe { Place::whole(&mut status) }, &mut texts);
            selvedge_responder_t::lend(responder, None, |responder| {
                // SAFETY: the program gave this function for these arguments.
                unsafe { then(responder, &status, size_of_val(&status), argument.get()) }
            });
        });
        Ok(())
    };
    // SAFETY: the header's conventions.
    unsafe { with(responder, receive) }
}

/// In a handler: sets the message's payload aside, for a later receive on the worker with `claim`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_responder_claim(
    responder: *mut selvedge_responder_t,
    claim: Option<&mut selvedge_claim_t>,
) -> c_int {
    let set_aside = |scope: &mut Scope| {
        let (place, (message, claims)) = (required(claim, "claim")?, scope.handling()?);
        *place = claims.add(scope.responder.claim(message)?);
        Ok(())
    };
    // SAFETY: the header's conventions.
    unsafe { with(responder, set_aside) }
}
