//! Turns a socket into an authenticated link. docs/wire-format.md has the exchange.

mod accept;
mod attempt;
pub mod auth;
mod channel;
mod connector;
mod dial;
mod join;
mod lanes;
mod leftovers;
mod listeners;
pub mod message;
mod named;
mod shortage;
mod verbs;

pub(crate) use connector::{Connector, Established, Goal, Outcome};
