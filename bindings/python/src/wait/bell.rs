//! Wakes an `asyncio` loop's tasks from threads that do not have the interpreter's lock.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use pyo3::prelude::*;
use selvedge::EventFd;

use crate::host::lock;

struct Rung {
    /// Readable while there are any numbers.
    descriptor: EventFd,
    numbers: Mutex<Vec<u64>>,
}

struct Ringer(Arc<Rung>, u64);

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        let mut numbers = lock(&self.0.numbers);
        numbers.push(self.1);
        let is_first = numbers.len() == 1;
        drop(numbers);
        if is_first {
            self.0.descriptor.ring();
        }
    }
}

/// A waker, and the number by which the loop knows its task.
pub struct Ticket {
    pub waker: Waker,
    pub number: u64,
}

#[derive(Default)]
struct Tickets {
    /// Last in, first out: a task that waits alone keeps one waker, by which the engine knows it.
    spare: Vec<Ticket>,
    made: u64,
}

/// One for each event loop.
#[pyclass(frozen, name = "_Bell", module = "selvedge._native")]
pub struct Bell {
    rung: Arc<Rung>,
    tickets: Mutex<Tickets>,
}

impl Bell {
    pub fn lend(&self) -> Ticket {
        let tickets = &mut *lock(&self.tickets);
        tickets.spare.pop().unwrap_or_else(|| {
            tickets.made += 1;
            let waker = Arc::new(Ringer(self.rung.clone(), tickets.made)).into();
            Ticket { waker, number: tickets.made }
        })
    }

    pub fn take_back(&self, ticket: Ticket) {
        lock(&self.tickets).spare.push(ticket);
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let rung = Rung { descriptor: EventFd::new()?, numbers: Mutex::default() };
        Ok(Self { rung: Arc::new(rung), tickets: Mutex::default() })
    }

    fn fileno(&self) -> RawFd {
        self.rung.descriptor.as_fd().as_raw_fd()
    }

    /// The numbers that have rung since the last call.
    fn take(&self) -> Vec<u64> {
        self.rung.descriptor.drain();
        std::mem::take(&mut lock(&self.rung.numbers))
    }
}
