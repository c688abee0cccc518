//! `NativeAcceptor`: a listener whose streams count as there once their greetings have come.

use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use jni::JNIEnv;
use jni::objects::JByteArray;
use jni::sys::jint;
use selvedge::{Interest, Stream};

use super::opening::Bound;
use super::stream::Open;
use crate::boundary::{Result, guard, lock};
use crate::object::Object;

/// Past this many clients that have not greeted, further ones wait in the listener's backlog.
const MOST_UNGREETED: usize = 1024;

struct Arrival {
    stream: Stream,
    /// What has come of it.
    greeting: Vec<u8>,
}

pub(super) struct Acceptor {
    pub bound: Arc<Bound>,
    greeting_len: usize,
    arrivals: Mutex<Vec<Arrival>>,
}

impl Arrival {
    /// Says whether the stream is still of use. If its greeting is not whole, `waker` will be woken.
    fn hear(&mut self, len: usize, waker: &Waker) -> bool {
        while self.greeting.len() < len
            && self.stream.poll_ready(Interest::READABLE, waker) == Interest::READABLE
        {
            let mut part = vec![0; len - self.greeting.len()];
            let Ok(count @ 1..) = self.stream.try_read(&mut part) else { return false };
            self.greeting.extend(&part[..count]);
        }
        true
    }
}

impl Acceptor {
    /// The place of a stream that has greeted. If there is none, `waker` will be woken.
    fn find(&self, arrivals: &mut Vec<Arrival>, waker: &Waker) -> Result<Option<usize>> {
        let len = self.greeting_len;
        arrivals.retain_mut(|arrival| arrival.hear(len, waker));
        let mut found = arrivals.iter().position(|arrival| arrival.greeting.len() == len);
        while found.is_none()
            && arrivals.len() < MOST_UNGREETED
            && let Poll::Ready(stream) =
                self.bound.0.poll_accept(&mut std::task::Context::from_waker(waker))
        {
            let mut arrival = Arrival { stream: stream?, greeting: Vec::new() };
            if arrival.hear(len, waker) {
                found = (arrival.greeting.len() == len).then_some(arrivals.len());
                arrivals.push(arrival);
            }
        }
        Ok(found)
    }

    /// Says whether taking a stream would not have to wait. If it would, `waker` will be woken.
    pub fn watch(&self, waker: &Waker) -> bool {
        !matches!(self.find(&mut lock(&self.arrivals), waker), Ok(None))
    }
}

impl Drop for Acceptor {
    /// As the kernel does with its backlog, it resets the clients that were never accepted.
    fn drop(&mut self) {
        lock(&self.arrivals).drain(..).for_each(|arrival| _ = arrival.stream.abort());
    }
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeAcceptor_make(
    env: JNIEnv,
    this: Object,
    listener: Object,
    greeting_len: jint,
) {
    guard(env, |env| {
        let (bound, greeting_len) = (listener.get(env)?, greeting_len as usize);
        this.fill(env, Arc::new(Acceptor { bound, greeting_len, arrivals: Mutex::default() }))
    })
}

/// Puts a stream in `stream` and gives its greeting, or gives null.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeAcceptor_take<'a>(
    env: JNIEnv<'a>,
    this: Object,
    stream: Object,
) -> JByteArray<'a> {
    guard(env, |env| {
        let acceptor = this.get::<Acceptor>(env)?;
        let mut arrivals = lock(&acceptor.arrivals);
        let Some(at) = acceptor.find(&mut arrivals, Waker::noop())? else {
            return Ok(JByteArray::default());
        };
        let Arrival { stream: taken, greeting } = arrivals.remove(at);
        drop(arrivals);
        stream.fill(env, Open::new(taken, &acceptor.bound.1))?;
        Ok(env.byte_array_from_slice(&greeting)?)
    })
}
