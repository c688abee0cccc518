//! Each kind of transfer, as an endless flow between a side that leads and one that follows.

use selvedge::{Envelope, ErrorKind, Peer, Request, Selector, Worker};

use super::accesses::{Accesses, Lender, Owner, Visitor};
use super::active::{Handler, Sender};
use super::bytes::Bytes;
use super::collectives::Collectives;
use super::messages::Messages;
use super::{Flow, Kind, Part, assert_blames};
use crate::node::{Node, deadline};

/// For what the two sides tell each other about their flow.
const NOTES: u16 = 8;

/// An access has `true` if its region is mapped, or left to the adapter, where that can be done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transfer {
    Messages(Kind),
    Active,
    Calls,
    Stream,
    Puts(bool),
    Gets(bool),
    Atomics(bool),
    Revocations,
    Collectives,
}

pub const TRANSFERS: [Transfer; 17] = {
    use Transfer::*;
    [
        Messages(Kind::Inline),
        Messages(Kind::Eager),
        Messages(Kind::Streamed),
        Messages(Kind::ReadPlain),
        Messages(Kind::ReadShared),
        Messages(Kind::List),
        Active,
        Calls,
        Stream,
        Puts(true),
        Puts(false),
        Gets(true),
        Gets(false),
        Atomics(true),
        Atomics(false),
        Revocations,
        Collectives,
    ]
};

impl Transfer {
    /// Its place in [`TRANSFERS`], by which a step is told of it.
    pub fn index(self) -> usize {
        TRANSFERS.iter().position(|&one| one == self).unwrap()
    }

    /// This side's flow with its newest peer. It returns once the other side has its own.
    pub fn flow(self, me: &mut Node, leads: bool) -> Flow {
        let peer = me.peer();
        let part: Box<dyn Part> = match (self, leads) {
            (Self::Messages(kind), _) => {
                Box::new(Messages { is_sending: leads, kinds: vec![kind] })
            }
            (Self::Active | Self::Calls, true) => Box::new(Sender { calls: self == Self::Calls }),
            (Self::Active | Self::Calls, false) => Box::new(Handler::new(me.worker())),
            (Self::Stream, _) => Box::new(Bytes::new(me.worker(), peer, leads)),
            (Self::Puts(_) | Self::Gets(_) | Self::Atomics(_), true) => {
                Box::new(Accesses::new(self, me))
            }
            (Self::Puts(direct) | Self::Gets(direct) | Self::Atomics(direct), false) => {
                Box::new(Owner::new(self, direct, me.worker(), peer))
            }
            (Self::Revocations, true) => Box::<Lender>::default(),
            (Self::Revocations, false) => Box::<Visitor>::default(),
            (Self::Collectives, _) => Box::new(Collectives::new(me, leads)),
        };
        tell(me.worker(), peer, 0);
        hear(me.worker(), peer);
        Flow::new(peer, part, u64::MAX)
    }
}

pub fn tell(worker: &mut Worker, peer: Peer, number: u64) {
    let envelope = Envelope::new(peer, number).channel(NOTES).deadline(deadline());
    // If the peer has been killed, the flow says so.
    _ = worker.send_blocking(envelope, &[]).inspect_err(|error| assert_blames(error, peer));
}

/// For a peer that may be stopped. False if it has to be tried again.
pub fn try_tell(worker: &mut Worker, peer: Peer) -> bool {
    let sent = worker.try_send(Envelope::new(peer, 0).channel(NOTES), &[]);
    !sent.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

pub fn hear(worker: &mut Worker, peer: Peer) -> u64 {
    let selector = Selector::any().from(peer).channel(NOTES).deadline(deadline());
    worker.receive_blocking(selector, &mut []).unwrap().tag
}

/// The one operation of a side that needs none for its part. The peer's failure ends it.
pub fn await_note(worker: &mut Worker, peer: Peer) -> Request {
    worker.receive_vec(Selector::any().from(peer).channel(NOTES), 0)
}
