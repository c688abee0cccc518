//! Wakes an `asyncio` loop's tasks from threads that do not have the interpreter's lock.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};

use crate::host::lock;

struct Rung {
    /// Readable while there are any numbers.
    descriptor: OwnedFd,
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
            _ = rustix::io::write(&self.0.descriptor, &1_u64.to_ne_bytes());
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
        let descriptor = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let rung = Rung {
            descriptor: descriptor.map_err(std::io::Error::from)?,
            numbers: Mutex::default(),
        };
        Ok(Self { rung: Arc::new(rung), tickets: Mutex::default() })
    }

    fn fileno(&self) -> RawFd {
        self.rung.descriptor.as_raw_fd()
    }

    /// The numbers that have rung since the last call.
    fn take(&self) -> Vec<u64> {
        _ = rustix::io::read(&self.rung.descriptor, &mut [0; 8]);
        std::mem::take(&mut lock(&self.rung.numbers))
    }
}
