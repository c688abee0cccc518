//! `NativeRank`: what the MPJ Express device stands on.

mod device;
mod label;
mod ranks;
mod shared;

use std::sync::{Arc, LazyLock};

use device::{BUFFERED_MAX, Condition, Device, Outgoing};
use jni::JNIEnv;
use jni::objects::{JByteArray, JByteBuffer, JIntArray};
use jni::sys::{jboolean, jint, jlong};
use label::Summary;
use selvedge::{Context, Status};
use shared::{DeviceGuard, SharedDevice, finalized};

use crate::boundary::{Result, guard};
use crate::memory::Bytes;
use crate::object::Object;

/// Threads take turns with the worker, and an io_uring would have to be made anew for each.
static CONTEXT: LazyLock<Result<Context>> = LazyLock::new(|| {
    let builder = Context::builder().set("log", "warn").set("transports", "shm,verbs,epoll");
    // A rank waits while its peer unpacks and packs, which for 1 MiB can outlast the usual polling.
    Ok(builder.set("eager_max", BUFFERED_MAX).set("spin", "1ms").build()?)
});

fn shared(env: &mut JNIEnv<'_>, this: &Object<'_>) -> Result<Arc<SharedDevice>> {
    this.get(env).map_err(|_| finalized())
}

fn wait_or_poll(
    shared: &SharedDevice,
    waits: jboolean,
    condition: Condition,
) -> Result<DeviceGuard<'_>> {
    if waits != 0 {
        return shared.wait_for(condition);
    }
    let mut locked = shared.lock();
    locked.device()?.progress();
    Ok(locked)
}

/// In the order of `NativeRank`'s indexes.
fn describe(device: &Device, status: Option<Status>) -> [jint; 6] {
    let Some(Status { peer, tag, immediate, len, .. }) = status else { return [1, 0, 0, 0, 0, 0] };
    let Summary { kind, count, .. } = Summary::from_bits(immediate);
    [1, device.ranks.rank(peer).unwrap_or(-1), tag as jint, len as jint, kind.into(), count]
}

/// Gives the rank and the number of ranks in `place`.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeRank_join(env: JNIEnv, this: Object, place: JIntArray) {
    guard(env, |env| {
        let device = Device::join(&CONTEXT.clone()?)?;
        let Device { ranks, .. } = &device;
        env.set_int_array_region(&place, 0, &[ranks.own as jint, ranks.count() as jint])?;
        this.fill(env, SharedDevice::start(device)?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeRank_leave(env: JNIEnv, this: Object) {
    guard(env, |env| {
        this.take::<SharedDevice>(env)?.inspect(|shared| shared.end());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeRank_send(
    env: JNIEnv,
    this: Object,
    to: jint,
    context: jint,
    tag: jint,
    is_synchronous: jboolean,
    direct: JByteBuffer,
    array: JByteArray,
    offset: jint,
    length: jint,
    objects: JByteArray,
) -> jlong {
    guard(env, |env| {
        let outgoing = Outgoing {
            to,
            tag: label::tag(context, tag),
            section: Bytes::new(env, direct, array, offset, length)?,
            objects: (!objects.is_null()).then(|| env.convert_byte_array(&objects)).transpose()?,
            is_synchronous: is_synchronous != 0,
        };
        Ok(shared(env, &this)?.lock().device()?.send(env, outgoing)? as jlong)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeRank_receive(
    env: JNIEnv,
    this: Object,
    from: jint,
    context: jint,
    tag: jint,
    direct: JByteBuffer,
    offset: jint,
    length: jint,
) -> jlong {
    guard(env, |env| {
        let destination = Bytes::new(env, direct, JByteArray::default(), offset, length)?;
        let shared = shared(env, &this)?;
        let mut locked = shared.lock();
        let device = locked.device()?;
        let wanted = device.selector(from, context, tag)?;
        Ok(device.receive(env, wanted, &destination)? as jlong)
    })
}

/// Fills `report` if the transfer has finished, and gives any objects that it received.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeRank_collect<'a>(
    env: JNIEnv<'a>,
    this: Object,
    id: jlong,
    waits: jboolean,
    report: JIntArray,
) -> JByteArray<'a> {
    guard(env, |env| {
        let shared = shared(env, &this)?;
        let mut locked = wait_or_poll(&shared, waits, Condition::Transfer(id as u64))?;
        let device = locked.device()?;
        let Some(transfer) = device.take(id as u64)? else { return Ok(JByteArray::default()) };
        let description = describe(device, transfer.status);
        drop(locked);
        env.set_int_array_region(&report, 0, &description)?;
        let objects = transfer.objects.map(|objects| env.byte_array_from_slice(&objects));
        Ok(objects.transpose()?.unwrap_or_default())
    })
}

/// Fills `report` if there is such a message.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeRank_probe(
    env: JNIEnv,
    this: Object,
    from: jint,
    context: jint,
    tag: jint,
    waits: jboolean,
    report: JIntArray,
) {
    guard(env, |env| {
        let shared = shared(env, &this)?;
        let wanted = shared.lock().device()?.selector(from, context, tag)?;
        let mut locked = wait_or_poll(&shared, waits, Condition::Message(wanted))?;
        let device = locked.device()?;
        if let found @ Some(_) = device.probe(wanted)? {
            env.set_int_array_region(&report, 0, &describe(device, found))?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeRank_cancel(
    env: JNIEnv,
    this: Object,
    id: jlong,
) -> jboolean {
    guard(env, |env| Ok(shared(env, &this)?.lock().device()?.cancel(id as u64).into()))
}
