//! The calls that move data. Each family's many forms come down to one call on the worker.

mod arithmetic;
mod atomics;
mod messages;
mod rma;
mod tagged;

pub use atomics::{TABLE as ATOMICS, query as query_atomic};
pub use messages::TABLE as MESSAGES;
pub use rma::TABLE as RMA;
pub use tagged::TABLE as TAGGED;

use super::Endpoint;
use crate::abi::*;
use crate::boundary::{Result, ensure};
use crate::getinfo::{RX_FLAGS, TX_FLAGS};
use crate::object::Object;
use crate::parts::Parts;
use crate::worker::{Message, SILENT};

type Ep<'a> = &'a Object<Endpoint>;
/// Local memory needs no registration, so these are ignored.
type Descriptor = *const std::ffi::c_void;

const INJECTED: u64 = FI_INJECT | SILENT;
const UNSUPPORTED: u64 = FI_MULTICAST | FI_TRIGGER | FI_FENCE | FI_COMMIT_COMPLETE;

/// The flags that matter to an outgoing call. Programs pass others that mean nothing there.
#[inline(always)]
fn outgoing(flags: u64) -> Result<u64> {
    ensure(flags & UNSUPPORTED == 0, FI_EBADFLAGS)?;
    Ok(flags & (TX_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE))
}

#[inline(always)]
fn incoming(flags: u64) -> Result<u64> {
    ensure(flags & UNSUPPORTED == 0, FI_EBADFLAGS)?;
    Ok(flags & (RX_FLAGS | FI_PEEK | FI_CLAIM | FI_DISCARD))
}

/// A send or a receive, but for its buffers and flags.
#[derive(Clone, Copy, Default)]
struct Label {
    address: u64,
    tag: u64,
    ignore: u64,
    data: u64,
    context: Context,
}

impl Label {
    #[inline(always)]
    fn new(address: u64, context: Context) -> Self {
        Self { address, context, ..Self::default() }
    }

    #[inline(always)]
    fn on(self, parts: Parts, flags: u64) -> Message {
        let Self { address, tag, ignore, data, context } = self;
        Message { parts, address, tag, ignore, data, context, flags }
    }
}

/// `kind` is `FI_MSG` or `FI_TAGGED`. Each form has its own copy, in which its flags are constants.
#[inline(always)]
fn send(ep: Ep, kind: u64, parts: Parts, label: Label, flags: u64) -> Result {
    ep.worker.with(
        #[inline(always)]
        |state| state.send(label.on(parts, flags | kind | FI_SEND)),
    )
}

#[inline(always)]
fn receive(ep: Ep, kind: u64, parts: Parts, label: Label, flags: u64) -> Result {
    let message = || label.on(parts, flags | kind | FI_RECV);
    let manner = flags & (FI_PEEK | FI_CLAIM | FI_DISCARD | FI_MULTI_RECV);
    ep.worker.with(
        #[inline(always)]
        |state| match (kind, manner) {
            (_, 0) | (FI_MSG, FI_MULTI_RECV) => state.receive(message()),
            _ if kind == FI_MSG || manner & FI_MULTI_RECV != 0 => Err(FI_EBADFLAGS),
            _ if manner & FI_PEEK != 0 => state.peek(message()),
            _ if manner & FI_CLAIM != 0 => state.receive_claimed(message()),
            _ => Err(FI_EBADFLAGS),
        },
    )
}
