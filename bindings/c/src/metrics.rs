//! What a worker has done so far, as a struct and as Prometheus text.

use std::ffi::{c_char, c_int};
use std::time::Duration;

use selvedge::Peer;
use selvedge::metrics::{Counts, Traffic};

use crate::arguments::required;
use crate::error::code_of_kind;
use crate::growable::{Place, growable};
use crate::handles::selvedge_peer_t;
use crate::worker::{selvedge_worker_t, with};

/// The operations of one kind. Bytes are payload, and count in the direction in which they travel.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_traffic_t {
    /// Operations that this side began.
    sent: u64,
    /// Operations that the peer began.
    received: u64,
    /// Bytes that went to the peer.
    bytes_sent: u64,
    /// Bytes that came from it. A get is sent, and its bytes are received.
    bytes_received: u64,
}

/// What a worker has done with one peer, or with all. No figure ever goes down. An access counts at
/// its target only if it comes in frames, and then once for each frame.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_metrics_t {
    /// Tagged messages.
    tagged: selvedge_traffic_t,
    /// Active messages that want no reply.
    active: selvedge_traffic_t,
    /// Those that want one.
    calls: selvedge_traffic_t,
    /// The answers to calls, refusals included.
    replies: selvedge_traffic_t,
    /// The program's writes to streams, and its reads from them.
    streams: selvedge_traffic_t,
    /// Puts.
    puts: selvedge_traffic_t,
    /// Gets.
    gets: selvedge_traffic_t,
    /// Atomics, on words and arrays.
    atomics: selvedge_traffic_t,
    /// Lists of puts or gets.
    lists: selvedge_traffic_t,
    /// The messages that collectives are made of.
    collectives: selvedge_traffic_t,
    /// Failed operations by their codes, as in errors[-SELVEDGE_ERROR_TIMED_OUT]. errors[0] is the sum.
    errors: [u64; 32],
    /// Streams that this side opened.
    streams_opened: u64,
    /// Streams that the peer opened.
    streams_accepted: u64,
    /// How often sending stopped for lack of credit.
    credit_stalls: u64,
    /// For how many nanoseconds in all.
    credit_wait_ns: u64,
    /// Short messages that went by rendezvous, since the peer had no more credit to give.
    sent_without_credit: u64,
    /// Messages that arrived before any receive wanted them.
    unexpected: u64,
    /// Active messages and calls that found no handler.
    unhandled: u64,
    /// How often a link went on after losing a lane or a queue pair.
    failovers: u64,
    /// Nanoseconds since the worker was made. This and the rest are 0 for one peer.
    uptime_ns: u64,
    /// Links that have come up, whichever side dialled.
    peers_arrived: u64,
    /// Peers that have died or could not be reached.
    peers_failed: u64,
    /// Collectives that have succeeded on this rank.
    collectives_completed: u64,
}

growable!(selvedge_metrics_t: 84);

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn convert(counts: &Counts) -> selvedge_metrics_t {
    let traffic = |Traffic { sent, received, bytes_sent, bytes_received, .. }| selvedge_traffic_t {
        sent,
        received,
        bytes_sent,
        bytes_received,
    };
    let mut errors = [0; 32];
    errors[0] = counts.errors.total();
    for (kind, _, count) in counts.errors.by_kind() {
        errors[code_of_kind(kind).unsigned_abs() as usize] += count;
    }
    selvedge_metrics_t {
        tagged: traffic(counts.tagged),
        active: traffic(counts.active),
        calls: traffic(counts.calls),
        replies: traffic(counts.replies),
        streams: traffic(counts.streams),
        puts: traffic(counts.puts),
        gets: traffic(counts.gets),
        atomics: traffic(counts.atomics),
        lists: traffic(counts.lists),
        collectives: traffic(counts.collectives),
        errors,
        streams_opened: counts.streams_opened,
        streams_accepted: counts.streams_accepted,
        credit_stalls: counts.credit_stalls,
        credit_wait_ns: nanoseconds(counts.credit_wait),
        sent_without_credit: counts.sent_without_credit,
        unexpected: counts.unexpected,
        unhandled: counts.unhandled,
        failovers: counts.failovers,
        uptime_ns: 0,
        peers_arrived: 0,
        peers_failed: 0,
        collectives_completed: 0,
    }
}

/// Says what the worker has done so far, with all the peers that it has had.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_metrics(
    worker: Option<&selvedge_worker_t>,
    metrics: *mut selvedge_metrics_t,
    metrics_size: usize,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let place = unsafe { Place::new(metrics, metrics_size, "metrics") }?;
        let all = state.worker.metrics();
        place.fill(selvedge_metrics_t {
            uptime_ns: nanoseconds(all.uptime),
            peers_arrived: all.peers_arrived,
            peers_failed: all.peers_failed,
            collectives_completed: all.collectives_completed,
            ..convert(&all.total)
        });
        Ok(())
    })
}

/// Says what it has done with one peer. Returns 1, or 0 if the peer is unknown or has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_peer_metrics(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    metrics: *mut selvedge_metrics_t,
    metrics_size: usize,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let place = unsafe { Place::new(metrics, metrics_size, "metrics") }?;
        Ok(place.fill_if(state.worker.peer_metrics(Peer::from_bits(peer)).as_ref().map(convert)))
    })
}

/// Gives the metrics of the worker and of its 64 busiest peers, as a page of Prometheus's text
/// format. It lasts until the worker's next selvedge_metrics_to_prometheus.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_metrics_to_prometheus(
    worker: Option<&selvedge_worker_t>,
    text: Option<&mut *const c_char>,
) -> c_int {
    with(worker, |state| {
        let text = required(text, "text")?;
        *text = state.lent.prometheus.recall().text(state.worker.metrics().to_prometheus());
        Ok(())
    })
}
