//! `NativeEndpoint`: a worker on a progress thread, for the asynchronous API and for sockets.

mod acceptor;
mod announcement;
mod metrics;
mod opening;
mod set;
mod stream;
mod transfer;
mod wakes;

use std::sync::{Arc, Mutex, Once, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use jni::JNIEnv;
use jni::objects::{JClass, JObjectArray, JString};
use jni::sys::{jint, jlong};
use selvedge::{Address, Context, Engine, Handle, Peer};

use crate::boundary::{Result, guard, lock, text};
use crate::object::Object;

/// Listeners and streams share it, so the thread lasts until the last of them is closed.
struct Endpoint {
    handle: Handle,
    engine: Mutex<Option<Engine>>,
}

impl Endpoint {
    fn stop(&self) {
        // Under the lock, so that a second caller also waits until the links have been closed.
        *lock(&self.engine) = None;
    }

    /// The transport's name, a space and the text, or null if the peer has had no link.
    fn path<'a>(&self, env: &JNIEnv<'a>, peer: Peer) -> Result<JString<'a>> {
        let path = self.handle.path(peer).wait()?;
        Ok(path
            .map(|path| env.new_string(format!("{} {path}", path.transport)))
            .transpose()?
            .unwrap_or_default())
    }
}

impl Drop for Endpoint {
    /// Closing the links may take as long as the linger, and the caller may be an event loop.
    fn drop(&mut self) {
        let Some(engine) = lock(&self.engine).take() else { return };
        let mut stopping = lock(&STOPPING);
        stopping.retain(|thread| !thread.is_finished());
        // With no thread to be had, the engine is dropped here.
        stopping.extend(thread::Builder::new().spawn(|| drop(engine)));
    }
}

static STOPPING: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());
static ENDPOINTS: Mutex<Vec<Weak<Endpoint>>> = Mutex::new(Vec::new());

/// Programs expect what they wrote to outlive them, as it does in the kernel's sockets. Unlike a
/// shutdown hook, this comes after the other hooks, which may be using their sockets.
extern "C" fn stop_all() {
    let endpoints = std::mem::take(&mut *lock(&ENDPOINTS));
    endpoints.iter().filter_map(Weak::upgrade).for_each(|endpoint| endpoint.stop());
    let stopping = std::mem::take(&mut *lock(&STOPPING));
    stopping.into_iter().for_each(|thread| _ = thread.join());
}

fn stop_at_exit(endpoint: &Arc<Endpoint>) {
    static REGISTER: Once = Once::new();
    // SAFETY: the function takes no argument, and the library is never unloaded.
    REGISTER.call_once(|| _ = unsafe { libc::atexit(stop_all) });
    let mut endpoints = lock(&ENDPOINTS);
    endpoints.retain(|other| other.strong_count() > 0);
    endpoints.push(Arc::downgrade(endpoint));
}

fn peer(bits: jlong) -> Peer {
    Peer::from_bits(bits as u64)
}

/// Java's longest time means none.
fn timeout(nanoseconds: jlong) -> Option<Duration> {
    (nanoseconds < jlong::MAX / 2).then(|| Duration::from_nanos(nanoseconds.max(0) as u64))
}

/// `settings` has each name and then its value.
fn context(env: &mut JNIEnv<'_>, settings: &JObjectArray<'_>) -> Result<Context> {
    let mut builder = Context::builder().set("log", "warn");
    for index in (0..env.get_array_length(settings)?).step_by(2) {
        let [name, value] = [index, index + 1].map(|index| {
            let string = JString::from(env.get_object_array_element(settings, index)?);
            let string = env.auto_local(string);
            text(env, &string)
        });
        builder = builder.set(&name?, value?);
    }
    Ok(builder.build()?)
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeEndpoint_checkEnvironment(env: JNIEnv) {
    guard(env, |_| Ok(Context::new().map(drop)?))
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeEndpoint_parseAddress<'a>(
    env: JNIEnv<'a>,
    _class: JClass,
    address: JString,
) -> JString<'a> {
    guard(env, |env| {
        let address: Address = text(env, &address)?.parse()?;
        Ok(env.new_string(address.to_text())?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeEndpoint_start(
    env: JNIEnv,
    this: Object,
    settings: JObjectArray,
) {
    guard(env, |env| {
        let engine = Engine::new(&context(env, &settings)?)?;
        let endpoint = Endpoint { handle: engine.handle(), engine: Mutex::new(Some(engine)) };
        let endpoint = Arc::new(endpoint);
        stop_at_exit(&endpoint);
        this.fill(env, endpoint)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeEndpoint_stop(env: JNIEnv, this: Object) {
    guard(env, |env| {
        this.take::<Endpoint>(env)?.inspect(|endpoint| endpoint.stop());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeEndpoint_address<'a>(
    env: JNIEnv<'a>,
    this: Object,
) -> JString<'a> {
    guard(env, |env| {
        let address = this.get::<Endpoint>(env)?.handle.address().to_text();
        Ok(env.new_string(address)?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeEndpoint_peer(
    env: JNIEnv,
    this: Object,
    address: JString,
) -> jlong {
    guard(env, |env| {
        let address = text(env, &address)?.parse()?;
        Ok(this.get::<Endpoint>(env)?.handle.peer(&address).wait()?.to_bits() as jlong)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeEndpoint_listen(
    env: JNIEnv,
    this: Object,
    host_port: JString,
) -> jint {
    guard(env, |env| {
        let host_port = text(env, &host_port)?;
        Ok(this.get::<Endpoint>(env)?.handle.listen(&host_port).wait()?.port().into())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeEndpoint_stopListening(env: JNIEnv, this: Object) {
    guard(env, |env| Ok(this.get::<Endpoint>(env)?.handle.stop_listening().wait()?))
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeEndpoint_path<'a>(
    env: JNIEnv<'a>,
    this: Object,
    to: jlong,
) -> JString<'a> {
    guard(env, |env| this.get::<Endpoint>(env)?.path(env, peer(to)))
}
