//! What a worker can say about itself and its peers: events, paths, counters and snapshots.

use std::ffi::{c_char, c_int};

use selvedge::{Event, Method, Peer};

use crate::arguments::store;
use crate::error::{SELVEDGE_OK, code_of};
use crate::growable::{Place, growable};
use crate::handles::selvedge_peer_t;
use crate::stack::with_large_stack;
use crate::worker::{selvedge_worker_t, with};

/// An event: a link to the peer is up, whichever side dialled.
pub const SELVEDGE_EVENT_ARRIVED: i32 = 1;
/// An event: the link was closed in good order. Messages that had arrived can still be received.
pub const SELVEDGE_EVENT_CLOSED: i32 = 2;
/// An event: the peer died or could not be reached. Messages that had arrived can be received.
pub const SELVEDGE_EVENT_FAILED: i32 = 3;
/// An event: a lane or a queue pair was lost, and the link has gone on without it.
pub const SELVEDGE_EVENT_FAILOVER: i32 = 4;

/// A change in a peer's state.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_event_t {
    /// A SELVEDGE_EVENT_* value. Ignore those that you do not know.
    kind: i32,
    /// The code of a failure, and otherwise SELVEDGE_OK.
    error: i32,
    /// The peer that changed.
    peer: selvedge_peer_t,
    /// The cause of a failure or a failover, and otherwise NULL. It lasts until the worker's next
    /// selvedge_next_event.
    message: *const c_char,
}

/// How a peer is reached, and why. Its texts last until the worker's next selvedge_path.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_path_t {
    /// One line with the peer, the transport, and the reason for each better way that is not used.
    text: *const c_char,
    /// The peer as errors name it: its identity, host and process.
    peer_name: *const c_char,
    /// The transport on this side: "shm", "verbs", "uring", "epoll" or "local". Later releases may
    /// add others.
    transport: *const c_char,
    /// On verbs, this side's port and address, and otherwise NULL.
    adapter: *const c_char,
    /// The longest message that travels without waiting for its receive.
    eager_max: usize,
    /// How the longest messages travel from ordinary memory. For people, not for parsing.
    plain_method: *const c_char,
    /// How they travel from the memory of selvedge_buffer_new.
    shared_method: *const c_char,
}

/// The messages that have crossed a peer's link. selvedge_metrics_t also has streams and accesses.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_counters_t {
    /// Messages put on the link, eager and rendezvous.
    messages_sent: u64,
    /// The sum of their lengths.
    bytes_sent: u64,
    /// Those of them that went by rendezvous.
    rendezvous_sent: u64,
    /// Those that were short enough to go eagerly, but found no credit.
    sent_without_credit: u64,
    /// Messages that have arrived, whether or not a receive has taken them.
    messages_received: u64,
    /// The sum of their lengths.
    bytes_received: u64,
    /// Those of them that came by rendezvous.
    rendezvous_received: u64,
    /// Those that were copied, or read by RDMA, straight from the sender's buffer.
    received_directly: u64,
    /// Messages that arrived before any receive wanted them.
    arrived_unmatched: u64,
    /// Active messages that found no handler.
    unhandled: u64,
}

growable!(selvedge_event_t: 3, selvedge_path_t: 7, selvedge_counters_t: 10);

/// Takes the oldest event. Returns 1, or 0 if there is none.
/// The latest 65,536 are kept, so a program need not take any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_next_event(
    worker: Option<&selvedge_worker_t>,
    event: *mut selvedge_event_t,
    event_size: usize,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let place = unsafe { Place::new(event, event_size, "event") }?;
        let texts = state.lent.event.recall();
        let known =
            std::iter::from_fn(|| state.worker.next_event()).find_map(|event| match event {
                Event::Arrived { peer, .. } => {
                    Some((SELVEDGE_EVENT_ARRIVED, peer, SELVEDGE_OK, None))
                }
                Event::Closed { peer, .. } => {
                    Some((SELVEDGE_EVENT_CLOSED, peer, SELVEDGE_OK, None))
                }
                Event::Failed { peer, error, .. } => {
                    Some((SELVEDGE_EVENT_FAILED, peer, code_of(&error), Some(error.to_string())))
                }
                Event::Failover { peer, cause, .. } => {
                    Some((SELVEDGE_EVENT_FAILOVER, peer, SELVEDGE_OK, Some(cause)))
                }
                _ => None,
            });
        Ok(place.fill_if(known.map(|(kind, peer, error, cause)| selvedge_event_t {
            kind,
            error,
            peer: peer.to_bits(),
            message: texts.text_if(cause),
        })))
    })
}

/// Says how a peer is reached, and why. Returns 1, or 0 if the peer has had no link.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_path(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    path: *mut selvedge_path_t,
    path_size: usize,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let place = unsafe { Place::new(path, path_size, "path") }?;
        let texts = state.lent.path.recall();
        Ok(place.fill_if(state.worker.path(Peer::from_bits(peer)).map(|path| {
            let eager = path.sizes.iter().rfind(|range| range.plain == Method::Eager);
            let longest = path.sizes.last();
            selvedge_path_t {
                text: texts.text(&path),
                peer_name: texts.text(&path.peer_name),
                transport: texts.text(path.transport),
                adapter: texts.text_if(path.adapter.as_ref()),
                eager_max: eager.map_or(0, |range| range.to.unwrap_or(usize::MAX)),
                plain_method: texts.text_if(longest.map(|range| range.plain)),
                shared_method: texts.text_if(longest.map(|range| range.shared)),
            }
        })))
    })
}

/// Says what has crossed a peer's link. Returns 1, or 0 if the peer is unknown or ended long ago.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_counters(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    counters: *mut selvedge_counters_t,
    counters_size: usize,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let place = unsafe { Place::new(counters, counters_size, "counters") }?;
        let counted = state.worker.counters(Peer::from_bits(peer));
        Ok(place.fill_if(counted.map(|counted| selvedge_counters_t {
            messages_sent: counted.messages_sent,
            bytes_sent: counted.bytes_sent,
            rendezvous_sent: counted.rendezvous_sent,
            sent_without_credit: counted.sent_without_credit,
            messages_received: counted.messages_received,
            bytes_received: counted.bytes_received,
            rendezvous_received: counted.rendezvous_received,
            received_directly: counted.received_directly,
            arrived_unmatched: counted.arrived_unmatched,
            unhandled: counted.unhandled,
        })))
    })
}

/// Says what the worker is doing and waiting for, as `selvedge inspect` does: as text for people,
/// and as one line of JSON. Either may be NULL. They last until the worker's next
/// selvedge_snapshot.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_snapshot(
    worker: Option<&selvedge_worker_t>,
    text: Option<&mut *const c_char>,
    json: Option<&mut *const c_char>,
) -> c_int {
    with(worker, |state| {
        // The counts of a peer are large, and some builds copy them through several frames.
        with_large_stack(|| {
            let (snapshot, texts) = (state.worker.snapshot(), state.lent.snapshot.recall());
            store(text, texts.text(&snapshot));
            store(json, texts.text(snapshot.to_json()));
        });
        Ok(())
    })
}
