//! How an operation ends.

use selvedge_core::Finished;

use crate::{Buffer, Error, Request, Status};

/// The end of an accepted operation. There is exactly one for each.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "it says whether the operation succeeded"]
pub struct Completion {
    /// What the call that started the operation returned.
    pub request: Request,
    /// The number that was given to that call. An [`Engine`](crate::Engine)'s are zero.
    pub token: u64,
    /// The message that was sent or received, or why the operation failed.
    pub result: Result<Status, Error>,
    /// The operation's buffer, whatever the result. A receive that got a message, whole or
    /// truncated, has set its length. Any other may have overwritten some of its bytes.
    pub buffer: Buffer,
    pub(crate) arrival: u64,
}

impl Completion {
    #[inline(always)]
    pub(crate) fn new(finished: Finished<Buffer>) -> Self {
        let Finished { request, token, result, memory, arrival } = finished;
        Self { request, token, result, buffer: memory, arrival }
    }

    /// The end of an operation that no worker accepted.
    pub(crate) fn refused(request: Option<Request>, error: Error, buffer: Buffer) -> Self {
        let request = request.unwrap_or(Request::from_bits(u64::MAX));
        Self { request, token: 0, result: Err(error), buffer, arrival: 0 }
    }
}
