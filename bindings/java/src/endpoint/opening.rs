//! `NativeListener` and `NativeOpening`: streams that are about to be.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jni::JNIEnv;
use jni::sys::{jboolean, jint, jlong};
use selvedge::{ErrorKind, Listener, NewStream};

use super::stream::Open;
use super::{Endpoint, peer, wakes};
use crate::boundary::{Fault, Result, guard, lock};
use crate::object::Object;

pub(super) struct Bound(pub Listener, pub Arc<Endpoint>);
struct Opening(Mutex<NewStream>, Arc<Endpoint>);

fn port(number: jint) -> Result<u16> {
    let invalid = |_| Fault::invalid(format!("{number} is not a port; give one from 0 to 65535"));
    number.try_into().map_err(invalid)
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeListener_bind(
    env: JNIEnv,
    this: Object,
    endpoint: Object,
    number: jint,
) -> jint {
    guard(env, |env| {
        let endpoint = endpoint.get::<Endpoint>(env)?;
        let listener = endpoint.handle.bind(port(number)?).wait()?;
        let bound = listener.port();
        this.fill(env, Arc::new(Bound(listener, endpoint)))?;
        Ok(bound.into())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeOpening_accept(env: JNIEnv, this: Object, listener: Object) {
    guard(env, |env| {
        let Bound(listener, endpoint) = &*listener.get(env)?;
        this.fill(env, Arc::new(Opening(Mutex::new(listener.accept()), endpoint.clone())))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeOpening_open(
    env: JNIEnv,
    this: Object,
    endpoint: Object,
    to: jlong,
    number: jint,
) {
    guard(env, |env| {
        let endpoint = endpoint.get::<Endpoint>(env)?;
        let stream = endpoint.handle.open_stream(peer(to), port(number)?);
        this.fill(env, Arc::new(Opening(Mutex::new(stream), endpoint)))
    })
}

/// Says whether the stream has come, and then puts it in `stream`.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeOpening_poll(
    env: JNIEnv,
    this: Object,
    future_id: jlong,
    stream: Object,
) -> jboolean {
    guard(env, |env| {
        let Opening(coming, endpoint) = &*this.get(env)?;
        let Some(came) = wakes::poll(future_id, |task| Pin::new(&mut *lock(coming)).poll(task))
        else {
            return Ok(false.into());
        };
        stream.fill(env, Open::new(came?, endpoint))?;
        Ok(true.into())
    })
}

/// The same, after blocking for up to that long.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeOpening_await(
    env: JNIEnv,
    this: Object,
    nanoseconds: jlong,
    stream: Object,
) -> jboolean {
    guard(env, |env| {
        let Opening(coming, endpoint) = &*this.get(env)?;
        let came = lock(coming).wait_timeout(super::timeout(nanoseconds).unwrap_or(Duration::MAX));
        if came.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut) {
            return Ok(false.into());
        }
        stream.fill(env, Open::new(came?, endpoint))?;
        Ok(true.into())
    })
}
