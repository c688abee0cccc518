//! Selvedge as an external libfabric provider. docs/libfabric.md says what it offers.
//!
//! # Individual calls
//!
//! - An inject that finds no buffer space returns `-FI_EAGAIN`. After 100 ms of such refusals, or
//!   1 s if there is no link yet, the provider copies it instead, because the receiver may be
//!   waiting for a later message. It keeps up to 64 MiB of copies, and sends them during later
//!   progress. An injected write or atomic is counted once it has taken effect, and an invalid one
//!   still gets an error entry.
//! - Reads, writes and atomics return `-FI_EAGAIN` while 65,536 are outstanding.
//! - `fi_cancel` ends only a receive that no message has matched.
//! - `fi_close` on an endpoint discards its sends, but waits up to `SELVEDGE_LINGER` for copied
//!   injects. If a copied inject or a completed send may have been lost, the call fails, although
//!   the endpoint is closed.
//! - `fi_close` returns `-FI_EBUSY` for an object from which an open object was created, or to
//!   which one is bound. Only a domain may outlive its fabric, as Open MPI 5 needs.
//! - A multi-receive buffer is released when less than `FI_OPT_MIN_MULTI_RECV` remains, which is
//!   16 KiB by default. It takes one message at a time, so a long message whose sender stalls
//!   delays the others.
//! - A scalable endpoint's contexts are separate senders. A directed receive names one context, in
//!   the form that `fi_rx_addr` gives, and `FI_SOURCE` reports senders in that form.
//! - A blocking wait, such as `fi_cq_sread`, polls for 100 µs before it sleeps, whatever
//!   `SELVEDGE_SPIN` says.
//! - One idle poll in 1,024 yields the processor, and far more do while another thread wants it, so
//!   that a job with more ranks than cores still advances.
//! - Every call into the provider fits on a 16 KiB stack. libfabric itself needs more when it loads
//!   its providers, in the first `fi_getinfo`.
//!
//! # Implementation
//!
//! A domain is a `Context`. An endpoint, or one context index of a scalable endpoint, is an
//! `EndpointWorker`: a `Worker` with its own lock. Reading a queue or a counter makes progress on
//! the workers that are bound to it. A read takes plain completions straight from a worker, and
//! while they keep coming it makes progress only once in each kernel tick. With automatic progress TCP uses epoll, because an `io_uring`
//! belongs to one thread.
//!
//! Messages, regions, reads, writes and atomics map onto the library's own, and consecutive writes
//! to one region share a `flush_region`. A denied access is retried once after a round trip,
//! because its key may belong to a new region by then.
//!
//! `abi/` declares libfabric's structures, so building needs no libfabric. A test compares them
//! with the headers.
//!
//! libfabric's inline functions jump straight into this library's tables. So every `extern "C"`
//! function here has the same safety contract: its arguments are as libfabric's manual requires,
//! and its first is an object of the kind whose table it is in.

mod abi;
mod addresses;
mod bell;
mod boundary;
mod completions;
mod counter;
mod counts;
mod domain;
mod endpoint;
mod events;
mod fabric;
mod getinfo;
mod limits;
mod loader;
mod lock;
mod memory;
mod names;
mod object;
mod parts;
mod queue;
mod regions;
// The library's own rules, which are no part of its public interface.
#[path = "../../../transports/src/signals.rs"]
mod signals;
#[path = "../../../transports/src/stack.rs"]
mod stack;
mod ties;
mod waiting;
mod worker;

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use loader::Loader;

/// Of the provider, its fabric and its domain.
const NAME: &CStr = c"selvedge";

/// `struct fi_provider`
#[repr(C)]
struct Provider {
    version: u32,
    fi_version: u32,
    /// libfabric writes here.
    context: [usize; 4],
    name: *const c_char,
    getinfo: *const (),
    fabric: *const (),
    cleanup: extern "C" fn(),
}

/// Objects belong to the program, and the library is never unloaded.
extern "C" fn clean_up() {}

/// What libfabric calls when it has loaded the library.
#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut c_void {
    let Some(loader) = Loader::get() else {
        boundary::complain("libfabric.so.1 is not loaded; use a program that links it dynamically");
        return null_mut();
    };
    let number = |digits: &str| digits.parse::<u32>().unwrap_or(0);
    let provider = Provider {
        version: number(env!("CARGO_PKG_VERSION_MAJOR")) << 16
            | number(env!("CARGO_PKG_VERSION_MINOR")),
        // libfabric passes over a provider that is older than the program's request.
        fi_version: loader.version(),
        context: [0; 4],
        name: NAME.as_ptr(),
        getinfo: getinfo::get_info as _,
        fabric: fabric::open as _,
        cleanup: clean_up,
    };
    let provider = Box::into_raw(Box::new(provider)).cast();
    // SAFETY: it is one, and is never freed.
    unsafe { loader.define_variables(provider) };
    provider
}
