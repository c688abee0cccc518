//! Work that is a future: it is cancelled by dropping it, and the binding keeps its timeout.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use selvedge::ErrorKind;

use super::Work;
use crate::memory::release_returned;
use crate::{Object, error};

enum Stage<T> {
    Running(Pin<Box<dyn Future<Output = T> + Send>>),
    Ready(T),
    TimedOut,
    Cancelled,
}

pub struct Awaited<T, F> {
    stage: Stage<T>,
    /// For errors, as in "the timeout passed for …".
    name: &'static str,
    give_up: Option<Instant>,
    convert: Option<F>,
}

impl<T, F: FnOnce(Python<'_>, T) -> Object> Awaited<T, F> {
    pub fn new(
        name: &'static str,
        give_up: Option<Instant>,
        future: impl Future<Output = T> + Send + 'static,
        convert: F,
    ) -> Self {
        Self { stage: Stage::Running(Box::pin(future)), name, give_up, convert: Some(convert) }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl<T, F> Work for Awaited<T, F>
where
    T: Send + 'static,
    F: FnOnce(Python<'_>, T) -> Object + Send + 'static,
{
    fn has_ended(&mut self) -> bool {
        !matches!(self.stage, Stage::Running(_))
    }

    fn poll(&mut self, context: &mut task::Context<'_>) -> bool {
        if let Stage::Running(future) = &mut self.stage {
            if let Poll::Ready(output) = future.as_mut().poll(context) {
                self.stage = Stage::Ready(output);
            } else if self.give_up.is_some_and(|when| when <= Instant::now()) {
                self.stage = Stage::TimedOut;
            }
        }
        self.has_ended()
    }

    fn wait(&mut self, most: Duration) -> bool {
        // The engine knows a lone waiter by its waker, and lets that one poll the worker.
        thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
        let mut end = None;
        while !WAKER.with(|waker| self.poll(&mut task::Context::from_waker(waker))) {
            let now = Instant::now();
            let end = *end.get_or_insert(now + most);
            if now >= end {
                return false;
            }
            thread::park_timeout(
                end.min(self.give_up.unwrap_or(end)).saturating_duration_since(now),
            );
        }
        true
    }

    fn give_up(&self) -> Option<Instant> {
        self.give_up
    }

    fn cancel(&mut self) {
        if !self.has_ended() {
            self.stage = Stage::Cancelled;
        }
    }

    fn abandon(&mut self) {
        self.cancel();
    }

    fn let_go(&mut self) {
        self.cancel();
    }

    fn finish(&mut self, py: Python<'_>) -> Object {
        let name = self.name;
        let result =
            match (std::mem::replace(&mut self.stage, Stage::Cancelled), self.convert.take()) {
                (Stage::Ready(output), Some(convert)) => convert(py, output),
                (Stage::TimedOut, _) => {
                    Err(error::new(ErrorKind::TimedOut, format!("the timeout passed for {name}")))
                }
                _ => Err(error::new(ErrorKind::Cancelled, format!("{name} was cancelled"))),
            };
        release_returned(py);
        result
    }
}

/// Does what blocks on a thread of its own. `work` can ask whether its result is still wanted.
pub fn on_thread<T: Send + 'static>(
    work: impl FnOnce(&dyn Fn() -> bool) -> T + Send + 'static,
) -> PyResult<impl Future<Output = T> + Send> {
    let (sender, receiver) = flume::bounded(1);
    thread::Builder::new().spawn(move || _ = sender.send(work(&|| !sender.is_disconnected())))?;
    Ok(async move { receiver.into_recv_async().await.expect("the thread does not panic") })
}
