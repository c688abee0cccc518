//! The one error type. The constructors are free functions, so that users do not see them.

use std::sync::Arc;
use std::{fmt, io};

use crate::{Peer, Status};

/// Why an operation failed. Its text names the cause and, where there is one, the remedy.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    outcome: Outcome,
    /// Absent from the errors that a healthy program meets often, which then cost no allocation.
    detail: Option<Arc<Detail>>,
}

#[derive(Default)]
struct Detail {
    text: String,
    peer: Option<Peer>,
    status: Option<Status>,
    os_error: Option<i32>,
    /// The text ends with the outcome, which may change after it is made.
    tells_outcome: bool,
}

/// The class of an [`Error`], for programs to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A try-send found no link, room or credit. Make progress and try again.
    WouldBlock,
    /// The message was longer than the buffer. [`Error::status`] has its true length.
    Truncated,
    /// The operation was cancelled. [`Error::outcome`] says how far it got.
    Cancelled,
    /// The deadline passed. [`Error::outcome`] says how far the operation got.
    TimedOut,
    /// The sender cancelled the message after this receive had matched or claimed it.
    Withdrawn,
    /// No handler took an active message's payload, or replied to a call.
    Declined,
    /// A one-sided operation has a key, a range or an alignment that is wrong, or lacks the right.
    Denied,
    /// This side closed the link, stream or listener, or dropped the worker or engine.
    Closed,
    /// The peer closed the link or the stream in good order.
    PeerClosed,
    /// The peer died, could no longer be reached, or broke the protocol.
    PeerFailed,
    /// No link to the peer could be made, or nothing there listens for a stream.
    Unreachable,
    /// The peer answered, but turned this side away.
    Refused,
    /// An argument cannot be used.
    InvalidInput,
    /// A setting has a value that cannot be used.
    InvalidSetting,
    /// Memory could not be allocated.
    OutOfMemory,
    /// The operating system refused something else that was needed.
    System,
    /// A stream was cut short: its other end aborted it, never accepted it, or left in mid-write.
    /// Or a queue pair broke under an atomic that the adapters were carrying out. The link goes on.
    Reset,
}

/// How much of a failed operation took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It took effect: a truncated receive has used up its message.
    Done,
    /// It had no effect: no receive gets the message, or the receive used up none.
    NotDone,
    /// The peer may or may not have the message. If it has, it has all of it.
    Unknown,
}

impl Error {
    /// The error's class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// How much of the operation took effect.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The peer that the error is about.
    pub fn peer(&self) -> Option<Peer> {
        self.detail.as_ref()?.peer
    }

    /// The message that did not fit, with its true length.
    pub fn status(&self) -> Option<Status> {
        self.detail.as_ref()?.status
    }

    /// For [`System`](ErrorKind::System), the `errno` of the call that failed, if that is known.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.detail.as_ref()?.os_error
    }

    pub(crate) fn with_outcome(&self, outcome: Outcome) -> Self {
        Self { outcome, ..self.clone() }
    }
}

/// An error whose kind says all there is to say.
#[inline]
pub fn plain(kind: ErrorKind) -> Error {
    Error { kind, outcome: Outcome::NotDone, detail: None }
}

#[cold]
pub fn new(kind: ErrorKind, text: impl Into<String>) -> Error {
    detailed(kind, Detail { text: text.into(), ..Detail::default() })
}

#[cold]
pub fn about(peer: Peer, kind: ErrorKind, text: impl Into<String>) -> Error {
    detailed(kind, Detail { text: text.into(), peer: Some(peer), ..Detail::default() })
}

/// A refusal by the operating system, with its `errno` if it has one.
#[cold]
pub fn system(os_error: Option<i32>, text: impl Into<String>) -> Error {
    detailed(ErrorKind::System, Detail { text: text.into(), os_error, ..Detail::default() })
}

/// The error for a deadline. `operation` says which it was, as in "send to …".
#[cold]
pub fn overdue(peer: Option<Peer>, operation: &str) -> Error {
    let text = format!("the deadline passed for the {operation}");
    detailed(ErrorKind::TimedOut, Detail { text, peer, tells_outcome: true, ..Detail::default() })
}

#[cold]
pub(crate) fn truncated(status: Status, kept: usize) -> Error {
    let text = format!(
        "a message of {} bytes was cut to {kept}; give a larger buffer, probe for the length \
         first, or let the receive allocate",
        status.len
    );
    let detail =
        Detail { text, peer: Some(status.peer), status: Some(status), ..Detail::default() };
    Error { outcome: Outcome::Done, ..detailed(ErrorKind::Truncated, detail) }
}

/// The same error, for an operation that may have had some effect.
pub fn partly_done(error: &Error) -> Error {
    error.with_outcome(Outcome::Unknown)
}

/// Whether one side or the other closed, and nothing failed.
pub(crate) fn is_close(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Closed | ErrorKind::PeerClosed)
}

fn detailed(kind: ErrorKind, detail: Detail) -> Error {
    Error { kind, outcome: Outcome::NotDone, detail: Some(Arc::new(detail)) }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = match self.outcome {
            Outcome::Unknown => "it may have taken effect",
            Outcome::Done => "it took effect",
            Outcome::NotDone => "it had no effect",
        };
        match self.detail.as_deref() {
            Some(Detail { text, tells_outcome: true, .. }) => return write!(f, "{text}; {effect}"),
            Some(Detail { text, .. }) => return f.write_str(text),
            None => {}
        }
        match self.kind {
            ErrorKind::WouldBlock => {
                f.write_str("the link has no room or credit yet; make progress and try again")
            }
            ErrorKind::Cancelled => write!(f, "the operation was cancelled, and {effect}"),
            ErrorKind::Closed => write!(f, "the operation's worker was dropped, and {effect}"),
            ErrorKind::TimedOut => write!(f, "the operation's deadline passed, and {effect}"),
            ErrorKind::Withdrawn => {
                f.write_str("the sender cancelled the message after it was matched; receive again")
            }
            kind => write!(f, "{kind:?}"),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::WouldBlock => io::ErrorKind::WouldBlock,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Truncated => io::ErrorKind::InvalidData,
            ErrorKind::Closed | ErrorKind::PeerClosed => io::ErrorKind::BrokenPipe,
            ErrorKind::PeerFailed | ErrorKind::Reset => io::ErrorKind::ConnectionReset,
            ErrorKind::Unreachable => io::ErrorKind::ConnectionRefused,
            ErrorKind::Refused | ErrorKind::Denied => io::ErrorKind::PermissionDenied,
            ErrorKind::InvalidInput | ErrorKind::InvalidSetting => io::ErrorKind::InvalidInput,
            ErrorKind::OutOfMemory => io::ErrorKind::OutOfMemory,
            ErrorKind::Cancelled
            | ErrorKind::Withdrawn
            | ErrorKind::Declined
            | ErrorKind::System => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
