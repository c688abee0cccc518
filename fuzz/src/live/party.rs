//! A worker, and a ledger of the operations that it has accepted.

use selvedge::{Context, Event, Request, Worker};

pub enum Promise {
    /// It ends once its peer has, if not before.
    Ends,
    /// It names no peer, and may wait until it is cancelled.
    MayWait,
    /// It succeeds, with these bytes in its buffer.
    Gives(Vec<u8>),
}

pub struct Pending {
    pub request: Request,
    pub promise: Promise,
    token: u64,
}

pub struct Party {
    pub worker: Worker,
    pub context: Context,
    pub pending: Vec<Pending>,
    /// The peers' ends.
    pub partings: Vec<Event>,
    last_token: u64,
}

impl Party {
    pub fn new(context: &Context) -> Self {
        let (worker, context) = (context.worker().unwrap(), context.clone());
        Self { worker, context, pending: Vec::new(), partings: Vec::new(), last_token: 0 }
    }

    pub fn start(&mut self, promise: Promise, start: impl FnOnce(&mut Worker, u64) -> Request) {
        self.last_token += 1;
        let request = start(&mut self.worker, self.last_token);
        assert!(self.pending.iter().all(|it| it.request != request), "two share a request");
        self.pending.push(Pending { request, promise, token: self.last_token });
    }

    /// Says whether there was any work.
    pub fn turn(&mut self) -> bool {
        let worked = self.worker.progress();
        while let Some(done) = self.worker.next_completion() {
            let at = self.pending.iter().position(|it| it.request == done.request);
            let Pending { promise, token, .. } = self.pending.remove(at.expect("it ended twice"));
            assert_eq!(done.token, token);
            if let Promise::Gives(bytes) = promise {
                done.result.expect("an honest peer's operation failed");
                assert!(done.buffer.into_vec() == bytes, "an honest peer's bytes were changed");
            }
        }
        let events = std::iter::from_fn(|| self.worker.next_event());
        self.partings.extend(events.filter(|event| !matches!(event, Event::Arrived { .. })));
        worked
    }

    pub fn owes_honest_peer(&self) -> bool {
        self.pending.iter().any(|it| matches!(it.promise, Promise::Gives(_)))
    }
}
