//! Turns errors and panics into Java exceptions.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use jni::JNIEnv;
use jni::objects::{JString, JThrowable};
use selvedge::ErrorKind;

pub type Result<T> = std::result::Result<T, Fault>;

/// What becomes a `SelvedgeException`.
#[derive(Clone, Debug)]
pub struct Fault {
    /// A constant of `SelvedgeException.Kind`.
    kind: &'static str,
    text: String,
}

impl Fault {
    pub fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        let kind = match kind {
            ErrorKind::Truncated => "TRUNCATED",
            ErrorKind::Cancelled => "CANCELLED",
            ErrorKind::TimedOut => "TIMED_OUT",
            ErrorKind::Withdrawn => "WITHDRAWN",
            ErrorKind::Closed => "CLOSED",
            ErrorKind::PeerClosed => "PEER_CLOSED",
            ErrorKind::PeerFailed => "PEER_FAILED",
            ErrorKind::Unreachable => "UNREACHABLE",
            ErrorKind::Refused => "REFUSED",
            ErrorKind::InvalidInput => "INVALID_INPUT",
            ErrorKind::InvalidSetting => "INVALID_SETTING",
            ErrorKind::OutOfMemory => "OUT_OF_MEMORY",
            ErrorKind::Reset => "RESET",
            _ => "SYSTEM",
        };
        Self { kind, text: text.into() }
    }

    pub fn invalid(text: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, text)
    }

    pub fn closed(text: &str) -> Self {
        Self::new(ErrorKind::Closed, text)
    }

    #[cold]
    fn throw(&self, env: &mut JNIEnv<'_>) -> jni::errors::Result<()> {
        if env.exception_check()? {
            return Ok(());
        }
        let (kind, text) = (env.new_string(self.kind)?, env.new_string(&self.text)?);
        let signature = "(Ljava/lang/String;Ljava/lang/String;)V";
        let arguments = [(&kind).into(), (&text).into()];
        let exception = env.new_object("selvedge/SelvedgeException", signature, &arguments)?;
        env.throw(JThrowable::from(exception))
    }
}

impl From<selvedge::Error> for Fault {
    fn from(error: selvedge::Error) -> Self {
        Self::new(error.kind(), error.to_string())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        let ours = error.get_ref().and_then(|inner| inner.downcast_ref::<selvedge::Error>());
        Self::new(ours.map_or(ErrorKind::System, selvedge::Error::kind), error.to_string())
    }
}

impl From<jni::errors::Error> for Fault {
    fn from(error: jni::errors::Error) -> Self {
        Self::invalid(error.to_string())
    }
}

/// Runs a native method's body. Java ignores the value that comes with an exception.
#[inline]
pub fn guard<'a, T: Default>(
    mut env: JNIEnv<'a>,
    body: impl FnOnce(&mut JNIEnv<'a>) -> Result<T>,
) -> T {
    let panicked =
        |_| Err(Fault { kind: "INTERNAL", text: "Selvedge panicked; please report it".into() });
    catch_unwind(AssertUnwindSafe(|| body(&mut env))).unwrap_or_else(panicked).unwrap_or_else(
        |fault| {
            // If this fails, the JVM has an exception of its own pending.
            _ = fault.throw(&mut env);
            T::default()
        },
    )
}

pub fn text(env: &mut JNIEnv<'_>, string: &JString<'_>) -> Result<String> {
    Ok(env.get_string(string)?.into())
}

/// A panic has been reported already, and must not stop the clean-up too.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
