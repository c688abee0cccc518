//! Error codes, and the failures that give them.

use std::ffi::{CStr, c_char, c_int};
use std::{fmt, io};

use selvedge::{Error, ErrorKind};

use crate::last_error::{self, Last, c_string};

/// Success.
pub const SELVEDGE_OK: c_int = 0;
/// The call cannot go on without waiting. Drive the worker, and try again.
pub const SELVEDGE_ERROR_WOULD_BLOCK: c_int = -1;
/// The message was longer than the room for it. The status has its true length.
pub const SELVEDGE_ERROR_TRUNCATED: c_int = -2;
/// The operation was cancelled. The status's `outcome` says how far it got.
pub const SELVEDGE_ERROR_CANCELLED: c_int = -3;
/// The time ran out. The status's `outcome` says how far the operation got.
pub const SELVEDGE_ERROR_TIMED_OUT: c_int = -4;
/// The sender cancelled the message after it was matched or claimed.
pub const SELVEDGE_ERROR_WITHDRAWN: c_int = -5;
/// The peer closed the link or the stream in good order.
pub const SELVEDGE_ERROR_PEER_CLOSED: c_int = -6;
/// The peer died, could no longer be reached, or broke the protocol.
pub const SELVEDGE_ERROR_PEER_FAILED: c_int = -7;
/// No link to the peer could be made, or nothing is bound to a stream's port.
pub const SELVEDGE_ERROR_UNREACHABLE: c_int = -8;
/// The peer answered, but turned this side away.
pub const SELVEDGE_ERROR_REFUSED: c_int = -9;
/// An argument cannot be used.
pub const SELVEDGE_ERROR_INVALID_INPUT: c_int = -10;
/// A setting has a name or a value that cannot be used.
pub const SELVEDGE_ERROR_INVALID_SETTING: c_int = -11;
/// Memory could not be allocated.
pub const SELVEDGE_ERROR_OUT_OF_MEMORY: c_int = -12;
/// The operating system refused something else that was needed.
pub const SELVEDGE_ERROR_SYSTEM: c_int = -13;
/// No handler took the active message's payload, or none replied to the call.
pub const SELVEDGE_ERROR_DECLINED: c_int = -14;
/// The object is in another call, as a worker is while its handlers run.
pub const SELVEDGE_ERROR_IN_USE: c_int = -15;
/// A fault in the library. A worker that gives this can only be freed.
pub const SELVEDGE_ERROR_INTERNAL: c_int = -16;
/// A one-sided operation has a key, a range or an alignment that is wrong, or lacks the right.
pub const SELVEDGE_ERROR_DENIED: c_int = -17;
/// This side closed the link, shut the stream, or freed the listener or the worker.
pub const SELVEDGE_ERROR_CLOSED: c_int = -18;
/// The stream was cut short: its other end aborted it, never accepted it, or left in mid-write.
/// Later releases may add codes below this one.
pub const SELVEDGE_ERROR_RESET: c_int = -19;

/// What a code means, in a few words. The text is static, and there is one for any number.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_strerror(code: c_int) -> *const c_char {
    meaning(code).as_ptr()
}

/// The cause and remedy of this thread's latest failed call, or "" if none has failed.
/// The text lasts until another call fails on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_last_error() -> *const c_char {
    last_error::text()
}

fn meaning(code: c_int) -> &'static CStr {
    match code {
        SELVEDGE_OK.. => c"success",
        SELVEDGE_ERROR_WOULD_BLOCK => {
            c"the call would have to wait; drive the worker and try again"
        }
        SELVEDGE_ERROR_TRUNCATED => c"the message was longer than the room for it",
        SELVEDGE_ERROR_CANCELLED => c"the operation was cancelled",
        SELVEDGE_ERROR_TIMED_OUT => c"the time ran out",
        SELVEDGE_ERROR_WITHDRAWN => c"the sender cancelled the message",
        SELVEDGE_ERROR_PEER_CLOSED => c"the peer closed the link or stream",
        SELVEDGE_ERROR_CLOSED => c"this side closed the link, stream, listener or worker",
        SELVEDGE_ERROR_RESET => c"the peer reset the stream",
        SELVEDGE_ERROR_PEER_FAILED => c"the peer failed",
        SELVEDGE_ERROR_UNREACHABLE => c"the peer or port cannot be reached",
        SELVEDGE_ERROR_REFUSED => c"the peer turned this side away",
        SELVEDGE_ERROR_INVALID_INPUT => c"an argument cannot be used",
        SELVEDGE_ERROR_INVALID_SETTING => c"a setting cannot be used",
        SELVEDGE_ERROR_OUT_OF_MEMORY => c"memory could not be allocated",
        SELVEDGE_ERROR_SYSTEM => c"the operating system refused something that was needed",
        SELVEDGE_ERROR_DECLINED => c"the peer's handler declined the message",
        SELVEDGE_ERROR_IN_USE => c"the object is in another call",
        SELVEDGE_ERROR_INTERNAL => c"a fault in the Selvedge library",
        SELVEDGE_ERROR_DENIED => c"the region does not allow that access",
        _ => c"not an error code of this Selvedge library",
    }
}

pub(crate) fn code_of(error: &Error) -> c_int {
    code_of_kind(error.kind())
}

pub(crate) fn code_of_kind(kind: ErrorKind) -> c_int {
    match kind {
        ErrorKind::WouldBlock => SELVEDGE_ERROR_WOULD_BLOCK,
        ErrorKind::Truncated => SELVEDGE_ERROR_TRUNCATED,
        ErrorKind::Cancelled => SELVEDGE_ERROR_CANCELLED,
        ErrorKind::TimedOut => SELVEDGE_ERROR_TIMED_OUT,
        ErrorKind::Withdrawn => SELVEDGE_ERROR_WITHDRAWN,
        ErrorKind::Closed => SELVEDGE_ERROR_CLOSED,
        ErrorKind::Reset => SELVEDGE_ERROR_RESET,
        ErrorKind::PeerClosed => SELVEDGE_ERROR_PEER_CLOSED,
        ErrorKind::PeerFailed => SELVEDGE_ERROR_PEER_FAILED,
        ErrorKind::Unreachable => SELVEDGE_ERROR_UNREACHABLE,
        ErrorKind::Refused => SELVEDGE_ERROR_REFUSED,
        ErrorKind::InvalidInput => SELVEDGE_ERROR_INVALID_INPUT,
        ErrorKind::InvalidSetting => SELVEDGE_ERROR_INVALID_SETTING,
        ErrorKind::OutOfMemory => SELVEDGE_ERROR_OUT_OF_MEMORY,
        ErrorKind::System => SELVEDGE_ERROR_SYSTEM,
        ErrorKind::Declined => SELVEDGE_ERROR_DECLINED,
        ErrorKind::Denied => SELVEDGE_ERROR_DENIED,
        _ => SELVEDGE_ERROR_INTERNAL,
    }
}

/// A failure that has been recorded as the thread's last error. Only its code is left to return.
pub(crate) struct Failed(pub c_int);

pub(crate) type Result<T> = std::result::Result<T, Failed>;

impl Failed {
    fn recording(code: c_int, last: Last) -> Self {
        last.record();
        Self(code)
    }

    #[cold]
    pub fn new(code: c_int, text: impl fmt::Display) -> Self {
        Self::recording(code, Last::Text(c_string(text)))
    }

    #[cold]
    pub fn invalid(text: impl fmt::Display) -> Self {
        Self::new(SELVEDGE_ERROR_INVALID_INPUT, text)
    }

    #[cold]
    pub fn would_block() -> Self {
        Self::recording(
            SELVEDGE_ERROR_WOULD_BLOCK,
            Last::Fixed(meaning(SELVEDGE_ERROR_WOULD_BLOCK)),
        )
    }
}

impl From<Error> for Failed {
    #[cold]
    fn from(error: Error) -> Self {
        Self::recording(code_of(&error), Last::Unformatted(error))
    }
}

impl From<io::Error> for Failed {
    #[cold]
    fn from(error: io::Error) -> Self {
        error
            .downcast::<Error>()
            .map_or_else(|other| Self::new(SELVEDGE_ERROR_SYSTEM, other), Self::from)
    }
}
