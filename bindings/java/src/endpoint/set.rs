//! `NativeSet`: the streams and acceptors that one Java thread waits for.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Wake, Waker};
use std::time::Instant;

use foldhash::HashMap;
use jni::JNIEnv;
use jni::objects::JIntArray;
use jni::sys::{jint, jlong};
use selvedge::{Interest, StreamSet, stdio};

use super::acceptor::Acceptor;
use super::stream::Open;
use crate::boundary::{guard, lock};
use crate::object::Object;

/// `SelectionKey`'s bits.
const OP_READ: jint = 1;
const OP_WRITE: jint = 4;
const OP_ACCEPT: jint = 16;
/// What `select` gives when the thread may sleep.
const ARMED: jint = -1;

/// The writing end of a pipe that the JDK's selector watches.
struct Doorbell(OwnedFd);

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        _ = rustix::io::write(&self.0, &[0]);
    }
}

struct Set {
    members: Mutex<Members>,
    /// Another thread wants the polling to end.
    is_nudged: AtomicBool,
}

struct Members {
    set: StreamSet,
    /// Weak, so that closing an acceptor frees its port before the next `select`.
    acceptors: HashMap<usize, (Weak<Acceptor>, Waker)>,
    /// Each ready key, and then its bits.
    found: Vec<jint>,
}

impl Members {
    fn find(&mut self) -> bool {
        let Self { set, acceptors, found } = self;
        set.take_ready(|key, ready| {
            let bit = |direction, bit| if ready.contains(direction) { bit } else { 0 };
            let bits = match acceptors.get(&key) {
                None => bit(Interest::READABLE, OP_READ) | bit(Interest::WRITABLE, OP_WRITE),
                Some((acceptor, waker)) if acceptor.upgrade().is_some_and(|it| it.watch(waker)) => {
                    // It stays ready until its streams have been taken.
                    waker.wake_by_ref();
                    OP_ACCEPT
                }
                Some(_) => return,
            };
            found.extend([key as jint, bits]);
        });
        !found.is_empty()
    }
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeSet_make(env: JNIEnv, this: Object, doorbell: jint) {
    guard(env, |env| {
        // SAFETY: Java keeps the descriptor open during this call.
        let doorbell = unsafe { BorrowedFd::borrow_raw(doorbell) };
        let waker = Arc::new(Doorbell(stdio::open(|| doorbell.try_clone_to_owned())?)).into();
        let (acceptors, found) = Default::default();
        let members = Mutex::new(Members { set: StreamSet::new(waker), acceptors, found });
        this.fill(env, Arc::new(Set { members, is_nudged: AtomicBool::new(false) }))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeSet_addStream(
    env: JNIEnv,
    this: Object,
    stream: Object,
) -> jint {
    guard(env, |env| {
        let (this, open) = (this.get::<Set>(env)?, stream.get::<Open>(env)?);
        Ok(lock(&this.members).set.insert(&open.stream) as jint)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeSet_addAcceptor(
    env: JNIEnv,
    this: Object,
    acceptor: Object,
) -> jint {
    guard(env, |env| {
        let (this, acceptor) = (this.get::<Set>(env)?, acceptor.get::<Acceptor>(env)?);
        let mut members = lock(&this.members);
        let (key, waker) = members.set.insert_waker(&acceptor.bound.1.handle);
        waker.wake_by_ref();
        members.acceptors.insert(key, (Arc::downgrade(&acceptor), waker));
        Ok(key as jint)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeSet_want(env: JNIEnv, this: Object, key: jint, bits: jint) {
    guard(env, |env| {
        let of = |bit, direction| if bits & bit != 0 { direction } else { Interest::NONE };
        let interest = of(OP_READ, Interest::READABLE) | of(OP_WRITE, Interest::WRITABLE);
        lock(&this.get::<Set>(env)?.members).set.set_interest(key as usize, interest);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeSet_remove(env: JNIEnv, this: Object, key: jint) {
    guard(env, |env| {
        let this = this.get::<Set>(env)?;
        let mut members = lock(&this.members);
        members.set.remove(key as usize);
        members.acceptors.remove(&(key as usize));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeSet_nudge(env: JNIEnv, this: Object) {
    guard(env, |env| this.get::<Set>(env).map(|it| it.is_nudged.store(true, Relaxed)))
}

/// Fills `ready` with each ready key and its bits, and gives the count of keys. With time to wait
/// it may poll first, and gives [`ARMED`] if that found nothing.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeSet_select(
    env: JNIEnv,
    this: Object,
    ready: JIntArray,
    nanoseconds: jlong,
) -> jint {
    guard(env, |env| {
        let this = this.get::<Set>(env)?;
        let mut members = lock(&this.members);
        members.found.clear();
        if !members.find() && nanoseconds > 0 {
            let end = super::timeout(nanoseconds).map(|timeout| Instant::now() + timeout);
            let is_done =
                || this.is_nudged.load(Relaxed) || end.is_some_and(|it| Instant::now() >= it);
            if !members.set.spin(is_done) && members.set.arm() {
                return Ok(ARMED);
            }
            members.find();
        }
        // Java has its own record of a wake-up, which it looks at next.
        if this.is_nudged.load(Relaxed) {
            this.is_nudged.store(false, Relaxed);
        }
        if !members.found.is_empty() {
            env.set_int_array_region(&ready, 0, &members.found)?;
        }
        Ok(members.found.len() as jint / 2)
    })
}

/// Sleeps beside the JDK's selector, whose epoll set `selector` is. It gives 1 if that has news, 0 if
/// not, and -1 if the thread has to sleep in that selector instead.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeSet_sleepBeside(
    env: JNIEnv,
    this: Object,
    selector: jint,
    nanoseconds: jlong,
) -> jint {
    guard(env, |env| {
        // SAFETY: Java closes that selector only between waits.
        let selector = unsafe { BorrowedFd::borrow_raw(selector) };
        let this = this.get::<Set>(env)?;
        let has_news = lock(&this.members).set.sleep_beside(selector, super::timeout(nanoseconds));
        Ok(has_news.map_or(-1, jint::from))
    })
}
