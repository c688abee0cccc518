//! The rendezvous protocol, for messages whose payloads stay with their senders until they match.
//!
//! The sender puts an RTS. The receiver then copies the payload from the sender's memory, has its
//! adapter read it, or asks for it in frames with a CTS. Its FIN completes the send.

mod pull;
mod read;
mod receiver;
mod sender;

pub(crate) use receiver::{Receiver, Returned, Scope, Stripes, parse_rts};
pub(crate) use sender::Sender;
