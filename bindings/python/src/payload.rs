//! A call's payload, and the read of it, which gives it back unless it succeeds.

use std::sync::Arc;
use std::task;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use selvedge::{Buffer, Claim, Handle, Selector};

use crate::Object;
use crate::host::Host;
use crate::memory::Loans;
use crate::wait::{Transfer, Work};

pub enum Payload {
    /// The worker has it. A long one waits at its sender.
    Claimed(Claim),
    /// A read had got it when its waiter left.
    Received(Vec<u8>),
}

impl Payload {
    pub fn discard(self, handle: &Handle) {
        if let Self::Claimed(claim) = self {
            // A receive with no room lets the sender go, and moves no bytes.
            drop(handle.receive(Selector::claimed(claim), Buffer::default()));
        }
    }
}

pub struct Reading<P> {
    transfer: Transfer,
    /// The payload, and the way to give it back. `None` once that is decided.
    borrowed: Option<(Payload, P)>,
    result: Py<PyAny>,
}

impl<P: FnOnce(Payload)> Reading<P> {
    /// The loans are for writing, and have room for the payload. A success gives `result`.
    pub fn start(
        host: &Arc<Host>,
        payload: Payload,
        loans: Loans,
        deadline: Option<Instant>,
        result: Py<PyAny>,
        put_back: P,
    ) -> Self {
        let transfer = match &payload {
            Payload::Claimed(claim) => {
                let selector = Selector::claimed(*claim);
                Transfer::new(host, loans, |handle, room| handle.receive(selector, room))
            }
            Payload::Received(bytes) => {
                let mut rest = &bytes[..];
                for view in loans.views() {
                    let part;
                    (part, rest) = rest.split_at(rest.len().min(view.len));
                    // SAFETY: the view is writable, no shorter than `part`, and not in the vector.
                    unsafe {
                        view.start.as_ptr().copy_from_nonoverlapping(part.as_ptr(), part.len())
                    };
                }
                Transfer::unless_ended(host, loans, |_, _| Ok(None))
            }
        };
        Self { transfer: transfer.until(deadline), borrowed: Some((payload, put_back)), result }
    }

    fn put_back(&mut self) {
        self.borrowed.take().into_iter().for_each(|(payload, put_back)| put_back(payload));
    }
}

impl<P: FnOnce(Payload) + Send + 'static> Work for Reading<P> {
    fn has_ended(&mut self) -> bool {
        self.transfer.has_ended()
    }

    fn poll(&mut self, context: &mut task::Context<'_>) -> bool {
        self.transfer.poll(context)
    }

    fn wait(&mut self, most: Duration) -> bool {
        self.transfer.wait(most)
    }

    fn give_up(&self) -> Option<Instant> {
        self.transfer.give_up()
    }

    fn cancel(&mut self) {
        self.transfer.cancel();
    }

    /// Undoing the receive, as for a tagged message, would give up the claim.
    fn abandon(&mut self) {
        self.transfer.cancel();
        if let Some(buffer) = self.transfer.disown()
            && let Some((payload, _)) = &mut self.borrowed
            && let Payload::Claimed(claim) = payload
        {
            let mut bytes = buffer.into_vec();
            bytes.truncate(claim.status().len);
            *payload = Payload::Received(bytes);
        }
        self.put_back();
    }

    fn let_go(&mut self) {
        self.abandon();
    }

    fn finish(&mut self, py: Python<'_>) -> Object {
        self.transfer.finish(py).inspect_err(|_| self.put_back())?;
        self.borrowed = None;
        Ok(self.result.clone_ref(py))
    }
}
