//! `NativeRank`: what the MPJ Express device stands on.

mod label;
mod ranks;
mod station;
mod turns;

use std::sync::{Arc, LazyLock};

use jni::JNIEnv;
use jni::objects::{JByteArray, JByteBuffer, JIntArray};
use jni::sys::{jboolean, jint, jlong};
use label::Summary;
use selvedge::{Context, Status};
use station::{BUFFERED_MAX, Outgoing, Station, Wish};
use turns::{Turn, Turns, finalized};

use crate::boundary::{Result, guard};
use crate::memory::Bytes;
use crate::object::Object;

/// Threads take turns with the worker, and an io_uring would have to be made anew for each.
static CONTEXT: LazyLock<Result<Context>> = LazyLock::new(|| {
    let builder = Context::builder().set("log", "warn").set("transports", "shm,verbs,epoll");
    Ok(builder.set("eager_max", BUFFERED_MAX).build()?)
});

fn turns(env: &mut JNIEnv<'_>, this: &Object<'_>) -> Result<Arc<Turns>> {
    this.get(env).map_err(|_| finalized())
}

fn wait_or_look(turns: &Turns, waits: jboolean, wish: Wish) -> Result<Turn<'_>> {
    if waits != 0 {
        return turns.wait_for(wish);
    }
    let mut turn = turns.enter();
    turn.station()?.progress();
    Ok(turn)
}

/// In the order of `NativeRank`'s indexes.
fn describe(station: &Station, status: Option<Status>) -> [jint; 6] {
    let Some(Status { peer, tag, immediate, len, .. }) = status else { return [1, 0, 0, 0, 0, 0] };
    let Summary { kind, count, .. } = Summary::from_bits(immediate);
    [1, station.ranks.rank(peer).unwrap_or(-1), tag as jint, len as jint, kind.into(), count]
}

/// Gives the rank and the number of ranks in `place`.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeRank_join(env: JNIEnv, this: Object, place: JIntArray) {
    guard(env, |env| {
        let station = Station::join(&CONTEXT.clone()?)?;
        let Station { ranks, .. } = &station;
        env.set_int_array_region(&place, 0, &[ranks.own as jint, ranks.count() as jint])?;
        this.fill(env, Turns::start(station)?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeRank_leave(env: JNIEnv, this: Object) {
    guard(env, |env| {
        this.take::<Turns>(env)?.inspect(|turns| turns.end());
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
        Ok(turns(env, &this)?.enter().station()?.send(env, outgoing)? as jlong)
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
        let room = Bytes::new(env, direct, JByteArray::default(), offset, length)?;
        let turns = turns(env, &this)?;
        let mut turn = turns.enter();
        let station = turn.station()?;
        let wanted = station.selector(from, context, tag)?;
        Ok(station.receive(env, wanted, &room)? as jlong)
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
        let turns = turns(env, &this)?;
        let mut turn = wait_or_look(&turns, waits, Wish::Transfer(id as u64))?;
        let station = turn.station()?;
        let Some(transfer) = station.take(id as u64)? else { return Ok(JByteArray::default()) };
        let description = describe(station, transfer.status);
        drop(turn);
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
        let turns = turns(env, &this)?;
        let wanted = turns.enter().station()?.selector(from, context, tag)?;
        let mut turn = wait_or_look(&turns, waits, Wish::Message(wanted))?;
        let station = turn.station()?;
        if let found @ Some(_) = station.probe(wanted)? {
            env.set_int_array_region(&report, 0, &describe(station, found))?;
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
    guard(env, |env| Ok(turns(env, &this)?.enter().station()?.cancel(id as u64).into()))
}
