//! Finding peers, and ending links with them.

use std::ffi::{c_char, c_int, c_void};

use selvedge::{Address, Peer};

use crate::arguments::{self, array, required, store};
use crate::growable::Place;
use crate::handles::{selvedge_address_t, selvedge_peer_t, selvedge_request_t};
use crate::worker::{State, selvedge_worker_t, start, with};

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
