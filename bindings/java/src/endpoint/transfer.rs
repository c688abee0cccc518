//! `NativeTransfer`: a send, a receive, a dial or a close that is under way.

use std::pin::Pin;
use std::sync::{Arc, Mutex};

use jni::JNIEnv;
use jni::objects::{JByteArray, JByteBuffer, JLongArray, JString};
use jni::sys::{jboolean, jint, jlong};
use selvedge::{Completion, Envelope, ErrorKind, Handle, Operation, Outcome, Selector};

use super::{Endpoint, peer, wakes};
use crate::boundary::{Result, guard, lock, text};
use crate::memory::{Bytes, Loan, try_with_capacity};
use crate::object::Object;

struct Transfer {
    /// Gone once it has completed.
    operation: Mutex<Option<Operation>>,
    _loan: Loan,
}

impl Transfer {
    fn withdraw(&self) -> Option<Completion> {
        lock(&self.operation).take().inspect(Operation::cancel).map(Operation::wait)
    }
}

impl Drop for Transfer {
    /// The loan outlasts the operation.
    fn drop(&mut self) {
        _ = self.withdraw();
    }
}

fn start(
    env: &mut JNIEnv<'_>,
    this: &Object<'_>,
    endpoint: &Object<'_>,
    loan: Loan,
    begin: impl FnOnce(&Handle) -> Operation,
) -> Result<()> {
    let operation = Mutex::new(Some(begin(&endpoint.get::<Endpoint>(env)?.handle)));
    this.fill(env, Arc::new(Transfer { operation, _loan: loan }))
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeTransfer_send(
    env: JNIEnv,
    this: Object,
    endpoint: Object,
    to: jlong,
    tag: jlong,
    direct: JByteBuffer,
    array: JByteArray,
    offset: jint,
    length: jint,
) {
    guard(env, |env| {
        let bytes = Bytes::new(env, direct, array, offset, length)?;
        // SAFETY: a `Transfer` keeps the loan.
        let (buffer, loan) = unsafe { bytes.lend_or_copy(env) }?;
        let envelope = Envelope::new(peer(to), tag as u64);
        start(env, &this, &endpoint, loan, |handle| handle.send(envelope, buffer))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeTransfer_receive(
    env: JNIEnv,
    this: Object,
    endpoint: Object,
    is_from_any: jboolean,
    from: jlong,
    tag: jlong,
    ignored: jlong,
    direct: JByteBuffer,
    array: JByteArray,
    offset: jint,
    length: jint,
) {
    guard(env, |env| {
        let bytes = Bytes::new(env, direct, array, offset, length)?;
        // SAFETY: a `Transfer` keeps the loan.
        let (buffer, loan) = match unsafe { bytes.lend(env) }? {
            Some(lent) => lent,
            None => (try_with_capacity(bytes.len())?.into(), None),
        };
        let selector = Selector::tag(tag as u64).ignore(ignored as u64);
        let selector = if is_from_any == 0 { selector.from(peer(from)) } else { selector };
        start(env, &this, &endpoint, loan, |handle| handle.receive(selector, buffer))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeTransfer_dial(
    env: JNIEnv,
    this: Object,
    endpoint: Object,
    host_port: JString,
) {
    guard(env, |env| {
        let host_port = text(env, &host_port)?;
        start(env, &this, &endpoint, None, |handle| handle.dial(&host_port))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeTransfer_closePeer(
    env: JNIEnv,
    this: Object,
    endpoint: Object,
    from: jlong,
) {
    guard(env, |env| start(env, &this, &endpoint, None, |handle| handle.close(peer(from))))
}

/// Says whether it has ended, and then gives its peer, tag and length in `status`. What a receive
/// got for an array is copied to `array`.
///
/// With `withdraws` it ends either way, and false means that it was cancelled.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeTransfer_poll(
    env: JNIEnv,
    this: Object,
    future_id: jlong,
    withdraws: jboolean,
    status: JLongArray,
    array: JByteArray,
    offset: jint,
) -> jboolean {
    guard(env, |env| {
        let transfer = this.get::<Transfer>(env)?;
        let completion = if withdraws == 0 {
            let mut held = lock(&transfer.operation);
            let poll = |it: &mut Operation| wakes::poll(future_id, |task| Pin::new(it).poll(task));
            held.as_mut().and_then(poll).inspect(|_| *held = None)
        } else {
            transfer.withdraw().filter(|completion| !was_cancelled(completion))
        };
        let Some(Completion { result, buffer, .. }) = completion else { return Ok(false.into()) };
        if !array.is_null() {
            let got = buffer.into_vec();
            let bytes = Bytes::new(env, JByteBuffer::default(), array, offset, got.len() as jint)?;
            bytes.fill(env, |destination| destination.copy_from_slice(&got))?;
        }
        let result = result?;
        let words = [result.peer.to_bits(), result.tag, result.len as u64];
        env.set_long_array_region(&status, 0, &words.map(|word| word as jlong))?;
        Ok(true.into())
    })
}

/// A send that may have arrived is not: its exception says so.
fn was_cancelled(completion: &Completion) -> bool {
    let error = completion.result.as_ref().err();
    error.is_some_and(|it| it.kind() == ErrorKind::Cancelled && it.outcome() == Outcome::NotDone)
}
