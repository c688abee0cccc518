//! Tells Java's one waiting thread which futures are worth another try.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use jni::JNIEnv;
use jni::objects::JClass;
use jni::sys::jlong;

use crate::boundary::{guard, lock};

static WOKEN: Mutex<VecDeque<jlong>> = Mutex::new(VecDeque::new());
static HAS_WOKEN: Condvar = Condvar::new();

/// Wakes what `Wakes` has under this id.
struct FutureWaker(jlong);

impl Wake for FutureWaker {
    fn wake(self: Arc<Self>) {
        lock(&WOKEN).push_back(self.0);
        HAS_WOKEN.notify_one();
    }
}

pub fn waker(id: jlong) -> Waker {
    Arc::new(FutureWaker(id)).into()
}

/// `None` if it has to wait. `future_id` then comes out of `Wakes.next`.
pub fn poll<T>(future_id: jlong, attempt: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Option<T> {
    match attempt(&mut Context::from_waker(&waker(future_id))) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_Wakes_next(env: JNIEnv) -> jlong {
    guard(env, |_| {
        let woken = HAS_WOKEN.wait_while(lock(&WOKEN), |woken| woken.is_empty());
        Ok(woken.unwrap_or_else(PoisonError::into_inner).pop_front().expect("it has one"))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_Wakes_wake(env: JNIEnv, _: JClass, id: jlong) {
    guard(env, |_| {
        waker(id).wake();
        Ok(())
    })
}
