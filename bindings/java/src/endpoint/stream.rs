//! `NativeStream`. Java lets one thread read at a time, and one write.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use jni::JNIEnv;
use jni::objects::{JByteArray, JByteBuffer, JString};
use jni::sys::{jboolean, jint, jlong};
use selvedge::Stream;

use super::{Endpoint, wakes};
use crate::boundary::{Result, guard};
use crate::memory::Bytes;
use crate::object::Object;

/// What `pollRead` and `pollWrite` give when they have to wait.
const WAITING: jint = -1;
/// An array cannot be held during a wait, so this much goes through the stack instead.
const STAGED: usize = 256;

pub(super) struct Open {
    pub stream: Stream,
    pub endpoint: Arc<Endpoint>,
}

fn at_once(attempt: impl FnOnce(&mut Context<'_>) -> Poll<io::Result<usize>>) -> io::Result<usize> {
    match attempt(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => Ok(0),
    }
}

fn read(env: &mut JNIEnv<'_>, mut stream: &Stream, buffer: &Bytes<'_>) -> Result<usize> {
    let (mut stage, mut staged) = ([0; STAGED], 0);
    if stream.available() == 0 {
        staged = stream.read(&mut stage[..buffer.len().min(STAGED)])?;
    }
    Ok(buffer.fill(env, |buffer| {
        let (first, rest) = buffer.split_at_mut(staged);
        first.copy_from_slice(&stage[..staged]);
        if rest.is_empty() || stream.available() == 0 {
            return Ok(staged);
        }
        let more = at_once(|task| stream.poll_read(task, rest));
        // The next read meets the error again.
        if staged == 0 { more } else { Ok(staged + more.unwrap_or(0)) }
    })??)
}

fn write(env: &mut JNIEnv<'_>, mut stream: &Stream, bytes: &Bytes<'_>) -> Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        let mut stage = [0];
        done += bytes
            .view(env, |bytes| {
                stage[0] = bytes[done];
                at_once(|task| stream.poll_write(task, &bytes[done..]))
            })?
            .and_then(|queued| if queued > 0 { Ok(queued) } else { stream.write(&stage) })?;
    }
    Ok(())
}

/// Waits for at least one byte, and gives 0 at the end.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_read(
    env: JNIEnv,
    this: Object,
    array: JByteArray,
    offset: jint,
    length: jint,
) -> jint {
    guard(env, |env| {
        let buffer = Bytes::new(env, JByteBuffer::default(), array, offset, length)?;
        let open = this.get::<Open>(env)?;
        Ok(read(env, &open.stream, &buffer)? as jint)
    })
}

/// Waits until every byte is queued.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_write(
    env: JNIEnv,
    this: Object,
    array: JByteArray,
    offset: jint,
    length: jint,
) {
    guard(env, |env| {
        let bytes = Bytes::new(env, JByteBuffer::default(), array, offset, length)?;
        let open = this.get::<Open>(env)?;
        write(env, &open.stream, &bytes)
    })
}

/// Reads or writes what it can without waiting.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_poll(
    env: JNIEnv,
    this: Object,
    future_id: jlong,
    writes: jboolean,
    direct: JByteBuffer,
    array: JByteArray,
    offset: jint,
    length: jint,
) -> jint {
    guard(env, |env| {
        let Open { stream, .. } = &*this.get(env)?;
        let bytes = Bytes::new(env, direct, array, offset, length)?;
        let moved = if writes == 0 {
            bytes
                .fill(env, |buffer| wakes::poll(future_id, |task| stream.poll_read(task, buffer)))?
        } else {
            bytes
                .view(env, |bytes| wakes::poll(future_id, |task| stream.poll_write(task, bytes)))?
        };
        Ok(moved.transpose()?.map_or(WAITING, |count| count as jint))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_pollFlush(
    env: JNIEnv,
    this: Object,
    future_id: jlong,
) -> jboolean {
    guard(env, |env| {
        let Open { stream, .. } = &*this.get(env)?;
        Ok(wakes::poll(future_id, |task| stream.poll_flush(task)).transpose()?.is_some().into())
    })
}

/// 0 is no limit.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_setReadTimeout(
    env: JNIEnv,
    this: Object,
    milliseconds: jint,
) {
    guard(env, |env| {
        let timeout = (milliseconds > 0).then(|| Duration::from_millis(milliseconds as u64));
        this.get::<Open>(env).map(|open| open.stream.set_read_timeout(timeout))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_available(env: JNIEnv, this: Object) -> jint {
    guard(env, |env| Ok(this.get::<Open>(env)?.stream.available() as jint))
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_peer(env: JNIEnv, this: Object) -> jlong {
    guard(env, |env| Ok(this.get::<Open>(env)?.stream.peer().to_bits() as jlong))
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_path<'a>(
    env: JNIEnv<'a>,
    this: Object,
) -> JString<'a> {
    guard(env, |env| {
        let open = this.get::<Open>(env)?;
        open.endpoint.path(env, open.stream.peer())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_shutdown(
    env: JNIEnv,
    this: Object,
    output: jboolean,
) {
    guard(env, |env| {
        let how = if output == 0 { Shutdown::Read } else { Shutdown::Write };
        Ok(this.get::<Open>(env)?.stream.shutdown(how)?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_reset(env: JNIEnv, this: Object) {
    guard(env, |env| Ok(this.take::<Open>(env)?.map_or(Ok(()), |open| open.stream.abort())?))
}
