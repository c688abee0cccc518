//! Finding peers, and ending links with them.

use std::ffi::{c_char, c_int, c_void};

use selvedge::{Address, Peer};

use crate::arguments::{self, array, required, store};
use crate::growable::{Place, growable};
use crate::worker::{State, selvedge_worker_t, start, with};

/// A worker's handle for one remote worker, whichever of the two dialled. It needs no freeing, and
/// means nothing to another worker. Once the peer has ended, it gives errors for good.
pub type selvedge_peer_t = u64;

/// Names an operation until its completion has been taken. It needs no freeing.
pub type selvedge_request_t = u64;

/// No real peer. In a receive or a probe it stands for any, and in a status for none.
pub const SELVEDGE_ANY_PEER: selvedge_peer_t = u64::MAX;
/// No real request.
pub const SELVEDGE_NO_REQUEST: selvedge_request_t = u64::MAX;
/// The length of an address's `short_bytes`.
pub const SELVEDGE_SHORT_ADDRESS_LEN: usize = 64;
const _: () = assert!(SELVEDGE_SHORT_ADDRESS_LEN == Address::SHORT_LEN);

/// What a peer needs in order to reach a worker, in three forms, which last as long as the worker.
/// Treat it as a password: whoever has it can connect to every worker of the same context.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_address_t {
    /// The whole address.
    bytes: *const c_void,
    /// Its length, which varies.
    len: usize,
    /// The address in SELVEDGE_SHORT_ADDRESS_LEN bytes, with the best IP addresses that fit.
    short_bytes: *const c_void,
    /// The whole address as one word of text.
    text: *const c_char,
}

growable!(selvedge_address_t: 4);

/// Gives the worker's address, to pass to peers out of band.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_address(
    worker: Option<&selvedge_worker_t>,
    address: *mut selvedge_address_t,
    address_size: usize,
) -> c_int {
    with(worker, |State { worker, lent, address: forms, .. }| {
        // SAFETY: the header's conventions.
        let place = unsafe { Place::new(address, address_size, "address") }?;
        place.fill(*forms.get_or_insert_with(|| {
            let (own, loans) = (worker.address(), &mut lent.address);
            let bytes = own.to_bytes();
            selvedge_address_t {
                len: bytes.len(),
                bytes: loans.data(bytes),
                short_bytes: loans.data(own.to_short_bytes().into()),
                text: loans.text(own.to_text()),
            }
        }));
        Ok(())
    })
}

/// Gives the handle for the worker at an address in either byte form, which may be this worker.
///
/// The link is made on first use. The same address gives the same handle until that peer closes or
/// fails, and a new one afterwards. Padding after the address is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_peer_from_bytes(
    worker: Option<&selvedge_worker_t>,
    bytes: *const c_void,
    len: usize,
    peer: Option<&mut selvedge_peer_t>,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let address = Address::from_bytes(unsafe { array(bytes.cast(), len, "bytes")?.as_ref() })?;
        required(peer, "peer").map(|peer| *peer = state.worker.peer(&address).to_bits())
    })
}

/// The same, for an address's text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_peer_from_text(
    worker: Option<&selvedge_worker_t>,
    text: *const c_char,
    peer: Option<&mut selvedge_peer_t>,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let address: Address = unsafe { arguments::text(text, "text") }?.parse()?;
        required(peer, "peer").map(|peer| *peer = state.worker.peer(&address).to_bits())
    })
}

/// Makes the link to a peer now. It completes when the link is up, which needs the peer's progress.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_connect(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| Ok(state.worker.connect(Peer::from_bits(peer), token)))
}

/// Lets peers dial this worker at "host:port", where port 0 takes a free one. Returns the port.
///
/// The optional `bound` is set to the "host:port" that was bound, which lasts until the worker's
/// next selvedge_listen. Diallers need the same SELVEDGE_KEY. Without one, only loopback is served.
/// While a host's name is looked up, the call drives the worker as any blocking call does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_listen(
    worker: Option<&selvedge_worker_t>,
    host_port: *const c_char,
    bound: Option<&mut *const c_char>,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let socket = state.worker.listen(unsafe { arguments::text(host_port, "host_port") }?)?;
        store(bound, state.lent.bound.recall().text(socket));
        Ok(usize::from(socket.port()))
    })
}

/// Closes the ports that selvedge_listen opened. Links stay up.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_stop_listening(worker: Option<&selvedge_worker_t>) -> c_int {
    with(worker, |state| {
        state.worker.stop_listening();
        Ok(())
    })
}

/// Connects to the worker that listens at "host:port". The completion's `peer` is its handle.
/// A name is looked up on another thread. A listener on this host is reached by shared memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_dial(
    worker: Option<&selvedge_worker_t>,
    host_port: *const c_char,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| {
        // SAFETY: the header's conventions.
        Ok(state.worker.dial(unsafe { arguments::text(host_port, "host_port") }?, token))
    })
}

/// Completes once the peer's worker has every message whose send was started before this call and
/// did not fail. For a long message, that means that a receive has it.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_flush(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| Ok(state.worker.flush(Peer::from_bits(peer), token)))
}

/// Delivers what was sent to a peer, as selvedge_flush does, and ends the link and its streams.
/// Later sends fail on both sides. Short messages that the peer had sent can still be received.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_close(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    token: u64,
    request: Option<&mut selvedge_request_t>,
) -> c_int {
    start(worker, request, |state| Ok(state.worker.close(Peer::from_bits(peer), token)))
}
