//! Flow control: what a peer may send, so that what has to be kept for it is bounded.

mod active;
mod eager;
mod load;

pub(crate) use active::{ActiveCredit, ActiveWindow, Deferred};
pub(crate) use eager::{Budget, Credit, INLINE_PAYLOAD, Window, cost};
pub use eager::{CREDIT_FLOOR, MAX_RENDEZVOUS, MAX_TRY_SEND};
pub(crate) use load::{Charge, Load, OPERATION_COST, ReplyBudget};
