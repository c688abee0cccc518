//! `NativeStream`. Java lets one thread read at a time, and one write.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use jni::JNIEnv;
use jni::objects::{JByteArray, JByteBuffer, JIntArray, JObjectArray, JString};
use jni::sys::{jboolean, jint, jlong};
use selvedge::{Interest, Stream};

use super::{Endpoint, wakes};
use crate::boundary::{Result, guard};
use crate::memory::Bytes;
use crate::object::Object;

/// What a read or a write gives when it has to wait.
const WAITING: jint = -1;

pub(super) struct Open {
    pub stream: Stream,
    pub endpoint: Arc<Endpoint>,
    /// For virtual threads that read, and that write. A stream knows a waker that it has already.
    wakers: [OnceLock<Waker>; 2],
}

impl Open {
    pub fn new(stream: Stream, endpoint: &Arc<Endpoint>) -> Arc<Self> {
        Arc::new(Self { stream, endpoint: endpoint.clone(), wakers: Default::default() })
    }
}

fn count(moved: io::Result<usize>) -> Result<jint> {
    match moved {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(WAITING),
        other => Ok(other? as jint),
    }
}

/// Reads or writes what it can, and asks for no wake-up. A read gives 0 at the end.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_attempt(
    env: JNIEnv,
    this: Object,
    writes: jboolean,
    direct: JByteBuffer,
    array: JByteArray,
    offset: jint,
    length: jint,
) -> jint {
    guard(env, |env| {
        let Open { stream, .. } = &*this.get(env)?;
        let bytes = Bytes::new(env, direct, array, offset, length)?;
        count(match writes {
            0 => bytes.fill(env, |buffer| stream.try_read(buffer))?,
            _ => bytes.view(env, |bytes| stream.try_write(bytes))?,
        })
    })
}

/// Writes what it can of several direct buffers. `bounds` has each one's offset and length.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_gather(
    env: JNIEnv,
    this: Object,
    buffers: JObjectArray,
    bounds: JIntArray,
) -> jint {
    guard(env, |env| {
        let Open { stream, .. } = &*this.get(env)?;
        let mut numbers = vec![0; env.get_array_length(&bounds)? as usize];
        env.get_int_array_region(&bounds, 0, &mut numbers)?;
        // Each reference keeps its buffer alive until this call returns.
        env.ensure_local_capacity(numbers.len() as jint)?;
        let mut parts = Vec::with_capacity(numbers.len() / 2);
        for (at, &[offset, length]) in (0..).zip(numbers.as_chunks().0) {
            let direct = env.get_object_array_element(&buffers, at)?.into();
            parts.push(Bytes::new(env, direct, JByteArray::default(), offset, length)?);
        }
        let slices: Vec<_> = parts.iter().filter_map(Bytes::direct).map(IoSlice::new).collect();
        count(stream.try_write_vectored(&slices))
    })
}

/// Blocks until a read or a write would not, and says whether that came in time.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_await(
    env: JNIEnv,
    this: Object,
    writes: jboolean,
    nanoseconds: jlong,
) -> jboolean {
    guard(env, |env| {
        let Open { stream, .. } = &*this.get(env)?;
        let timeout = super::timeout(nanoseconds);
        let is_ready =
            if writes == 0 { stream.wait_readable(timeout) } else { stream.wait_writable(timeout) };
        Ok(is_ready.into())
    })
}

/// Says whether it is ready for that. If not, `wake_id` is woken when it may be. Each direction
/// has to keep to one id.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_watch(
    env: JNIEnv,
    this: Object,
    writes: jboolean,
    wake_id: jlong,
) -> jboolean {
    guard(env, |env| {
        let Open { stream, wakers, .. } = &*this.get(env)?;
        let waker = wakers[usize::from(writes != 0)].get_or_init(|| wakes::waker(wake_id));
        let wanted = if writes == 0 { Interest::READABLE } else { Interest::WRITABLE };
        Ok((stream.poll_ready(wanted, waker) == wanted).into())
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
        let Open { stream, .. } = &*this.get(env)?;
        Ok(if output == 0 { stream.end_reads() } else { stream.shutdown(Shutdown::Write) }?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_end(env: JNIEnv, this: Object, may_reset: jboolean) {
    guard(env, |env| {
        let Open { stream, .. } = &*this.get(env)?;
        Ok(if may_reset == 0 { stream.shutdown(Shutdown::Both) } else { stream.hang_up() }?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeStream_reset(env: JNIEnv, this: Object) {
    guard(env, |env| Ok(this.take::<Open>(env)?.map_or(Ok(()), |open| open.stream.abort())?))
}
