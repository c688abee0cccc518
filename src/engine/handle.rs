//! A worker's calls, from any thread.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use selvedge_core::{claim_of, split_header};

use super::cell::Cell;
use super::mailbox::{Command, Slot, Start};
use super::operation::{Operation, Retire};
use super::shared::Shared;
use crate::polling::spin::Spin;
use crate::sharing::{BRIEF, SharedWorker};
use crate::snapshot::Snapshot;
use crate::stream::Door;
use crate::{
    Active, ActiveMessage, Address, Buffer, Caller, Claim, Completion, Counters, Envelope, Error,
    Event, Listener, NewStream, Path, Peer, Request, Responder, Selector, Status, Worker,
};

/// Submits operations to a worker that an [`Engine`](crate::Engine) or a [`Driver`](crate::Driver)
/// has. No call waits for a lock.
///
/// Calls from one thread take effect in order. Most are the [`Worker`] call of the same name, and
/// give an [`Operation`]. Peers belong to the worker, so clones
/// of a handle share them.
///
/// While the driver sleeps, a call that sends or receives up to 16 KiB, or a write to a stream,
/// makes progress briefly on the calling thread. After eight such calls in a row the driver is
/// woken, and takes the rest in batches.
///
/// In dense traffic, a task or thread that is the only waiter polls the worker itself, inside its
/// `poll` or `wait`. A task yields after 200 µs of such waits. If the waiter stops polling, the
/// driver takes over within a millisecond. If there are several waiters, or handlers have work, the
/// driver serves them and blocked threads help it. Handlers never run on a caller's thread.
///
/// Wakers, the logger, and the `Drop` of a buffer's owner or of a replaced handler may run inside
/// any call. Do not hold a lock that they take.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Shared>);

fn let_run(shared: &Shared, slot: &Slot) {
    drop(slot.close());
    shared.mailbox.recycle(slot.clone());
}

fn cancel(shared: &Shared, slot: &Slot) {
    if !slot.is_filled() {
        shared.submit(Command::Limit(slot.clone(), None));
    }
    let_run(shared, slot);
}

fn undo_receive(shared: &Shared, slot: &Slot) {
    if !slot.is_closed() {
        match (slot.close(), slot.claim.get()) {
            (None, _) => shared.submit(Command::Undo(slot.clone())),
            (Some(completion), claim) => {
                // The claim goes first: once the message is back, another thread may claim it.
                claim.into_iter().for_each(|&claim| shared.submit(Command::Unclaim(claim)));
                shared.submit(Command::PutBack(completion));
            }
        }
    }
    shared.mailbox.recycle(slot.clone());
}

impl Handle {
    pub(super) fn start(&self, start: Start) -> Operation {
        let retire = match start {
            Start::Receive(..) => undo_receive,
            Start::Call(..) | Start::Watch(..) | Start::Get(..) | Start::GetList(..) => cancel,
            _ => let_run,
        };
        let cell = self.0.mailbox.new_slot();
        if let Start::Receive(selector, _) = &start
            && let Some(claim) = claim_of(selector)
        {
            cell.claim.get_or_init(|| claim);
        }
        self.0.submit(Command::Start(start, cell.clone()));
        self.operation(cell, retire)
    }

    fn operation(&self, cell: Slot, retire: Retire<Completion>) -> Operation {
        let failed = |error| Completion::refused(None, error, Buffer::default());
        Operation { failed, cell, shared: self.0.clone(), retire }
    }

    pub(super) fn start_with(
        &self,
        start: impl FnOnce(&mut Worker, u64) -> Request + Send + 'static,
    ) -> Operation {
        self.start(Start::With(Box::new(start)))
    }

    pub(crate) fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Worker) -> Result<T, Error> + Send + 'static,
    ) -> Operation<Result<T, Error>> {
        let cell = Arc::<Cell<_>>::default();
        let answer = cell.clone();
        self.0.submit(Command::Errand(Box::new(move |worker| {
            drop(answer.fill(worker.and_then(question)))
        })));
        Operation::of_result(cell, &self.0, |_, _| {})
    }

    pub(super) fn tell(
        &self,
        errand: impl FnOnce(&mut Worker) + Send + 'static,
    ) -> Operation<Result<(), Error>> {
        self.ask(|worker| {
            errand(worker);
            Ok(())
        })
    }

    pub(crate) fn sharing(&self) -> (Arc<dyn SharedWorker>, Spin) {
        (self.0.clone(), self.0.mailbox.spin)
    }

    /// The worker's address.
    pub fn address(&self) -> &Address {
        &self.0.mailbox.address
    }

    /// See [`Worker::send`].
    pub fn send(&self, envelope: Envelope, buffer: impl Into<Buffer>) -> Operation {
        self.start(Start::Send(envelope, buffer.into()))
    }

    /// A [try-send](Worker::try_send) by the calling thread, which costs far less than an operation.
    ///
    /// False means that nothing was sent, and may be the answer every time, as while the driver is
    /// busy. Follow it with [`send`](Self::send), which also reports any error.
    #[inline]
    #[must_use = "false means that the message was not sent"]
    pub fn send_now(&self, envelope: Envelope, bytes: &[u8]) -> bool {
        bytes.len() <= BRIEF && self.0.send_now(&envelope, bytes)
    }

    /// See [`Worker::receive`].
    pub fn receive(&self, selector: Selector, buffer: impl Into<Buffer>) -> Operation {
        self.start(Start::Receive(selector, Some(buffer.into())))
    }

    /// See [`Worker::receive_vec`].
    #[doc(alias = "receive_alloc")]
    pub fn receive_vec(&self, selector: Selector) -> Operation {
        self.start(Start::Receive(selector, None))
    }

    /// A receive for a thread that is about to wait for it. With no buffer it makes a vector.
    ///
    /// A thread that waits alone, in dense traffic, polls for a few microseconds here. A message that
    /// comes in that time costs no [`Operation`]. Otherwise this gives one, which is under way.
    #[inline]
    pub fn receive_now(
        &self,
        selector: Selector,
        mut buffer: Option<Buffer>,
    ) -> Result<Completion, Operation> {
        let is_plain = claim_of(&selector).is_none();
        match is_plain.then(|| self.0.receive_as_leader(selector, &mut buffer)).flatten() {
            Some(led) => led.map_err(|slot| self.operation(slot, undo_receive)),
            None => Err(self.start(Start::Receive(selector, buffer))),
        }
    }

    /// See [`Worker::probe`].
    pub fn probe(&self, selector: Selector) -> Operation<Result<Option<Status>, Error>> {
        self.ask(move |worker| worker.probe(selector))
    }

    /// See [`Worker::claim`].
    pub fn claim(&self, selector: Selector) -> Operation<Result<Option<Claim>, Error>> {
        fn unclaim(
            worker: Result<&mut Worker, Error>,
            untaken: Option<Result<Option<Claim>, Error>>,
        ) {
            if let (Ok(worker), Some(Ok(Some(claim)))) = (worker, untaken) {
                worker.network.protocol.unclaim(claim);
            }
        }
        let cell = Arc::<Cell<_>>::default();
        let answer = cell.clone();
        self.0.submit(Command::Errand(Box::new(move |mut worker| {
            let claimed =
                worker.as_mut().map_err(|error| error.clone()).and_then(|w| w.claim(selector));
            unclaim(worker, answer.fill(claimed));
        })));
        let retire: Retire<_> = |shared, cell| {
            if let untaken @ Some(_) = cell.close() {
                shared.submit(Command::Errand(Box::new(|worker| unclaim(worker, untaken))));
            }
        };
        Operation::of_result(cell, &self.0, retire)
    }

    /// See [`Worker::set_handler`]. The handler runs on the thread that drives the worker.
    pub fn set_handler(
        &self,
        id: u16,
        handler: impl FnMut(&mut Responder<'_>, &ActiveMessage<'_>) + Send + 'static,
    ) -> Operation<Result<(), Error>> {
        self.tell(move |worker| worker.set_handler(id, handler))
    }

    /// See [`Worker::remove_handler`].
    pub fn remove_handler(&self, id: u16) -> Operation<Result<(), Error>> {
        self.tell(move |worker| worker.remove_handler(id))
    }

    /// See [`Worker::send_active`].
    pub fn send_active(&self, active: Active<'_>, payload: impl Into<Buffer>) -> Operation {
        let (active, header) = split_header(active);
        self.start(Start::Active(active, header, payload.into()))
    }

    /// See [`Worker::call`].
    pub fn call(&self, active: Active<'_>, payload: impl Into<Buffer>) -> Operation {
        let (active, header) = split_header(active);
        self.start(Start::Call(active, header, payload.into()))
    }

    /// See [`Worker::reply`]. It gives no [`Operation`], which spares each reply an allocation, so
    /// one that cannot be sent is dropped with no error. The payload is owned, since it changes
    /// threads.
    pub fn reply(&self, caller: Caller, payload: impl Into<Buffer>) {
        self.0.submit(Command::Reply(caller, payload.into()));
    }

    /// See [`Worker::decline`]. Like a reply, it gives no [`Operation`].
    pub fn decline(&self, caller: Caller) {
        drop(self.tell(move |worker| worker.decline(caller)));
    }

    /// See [`Worker::bind`].
    pub fn bind(&self, port: u16) -> Operation<Result<Listener, Error>> {
        self.ask(move |worker| worker.bind(port))
    }

    /// See [`Worker::open_stream`].
    pub fn open_stream(&self, peer: Peer, port: u16) -> NewStream {
        let door = Door::new(self.0.mailbox.birth, Some(self.0.clone()));
        self.0.submit(Command::Open(door.clone(), peer, port));
        NewStream::at(door)
    }

    /// See [`Worker::peer`].
    pub fn peer(&self, address: &Address) -> Operation<Result<Peer, Error>> {
        let address = address.clone();
        self.ask(move |worker| Ok(worker.peer(&address)))
    }

    /// See [`Worker::connect`].
    pub fn connect(&self, peer: Peer) -> Operation {
        self.start_with(move |worker, token| worker.connect(peer, token))
    }

    /// See [`Worker::listen`]. Later operations do not wait for a name to be looked up.
    pub fn listen(&self, host_port: &str) -> Operation<Result<SocketAddr, Error>> {
        let (host_port, cell) = (host_port.to_owned(), Arc::<Cell<_>>::default());
        let answer = cell.clone();
        let report = move |result| drop(answer.fill(result));
        self.0.submit(Command::Errand(Box::new(move |worker| match worker {
            Ok(worker) => worker.network.listen(&host_port, report),
            Err(error) => report(Err(error)),
        })));
        Operation::of_result(cell, &self.0, |_, _| {})
    }

    /// See [`Worker::stop_listening`].
    pub fn stop_listening(&self) -> Operation<Result<(), Error>> {
        self.tell(Worker::stop_listening)
    }

    /// See [`Worker::dial`].
    pub fn dial(&self, host_port: &str) -> Operation {
        let host_port = host_port.to_owned();
        self.start_with(move |worker, token| worker.dial(&host_port, token))
    }

    /// See [`Worker::flush`].
    pub fn flush(&self, peer: Peer) -> Operation {
        self.start_with(move |worker, token| worker.flush(peer, token))
    }

    /// See [`Worker::close`].
    pub fn close(&self, peer: Peer) -> Operation {
        self.start_with(move |worker, token| worker.close(peer, token))
    }

    /// Waits for the next event. Each goes to one waiter.
    pub fn next_event(&self) -> Operation<Result<Event, Error>> {
        let cell = Arc::<Cell<_>>::default();
        self.0.submit(Command::AwaitEvent(cell.clone()));
        let retire: Retire<_> = |shared, cell| {
            if let Some(Ok(event)) = cell.close() {
                shared.submit(Command::ReturnEvent(cell.place.load(Relaxed), event));
            }
        };
        Operation::of_result(cell, &self.0, retire)
    }

    /// See [`Worker::path`].
    pub fn path(&self, peer: Peer) -> Operation<Result<Option<Path>, Error>> {
        self.ask(move |worker| Ok(worker.path(peer)))
    }

    /// See [`Worker::counters`].
    pub fn counters(&self, peer: Peer) -> Operation<Result<Option<Counters>, Error>> {
        self.ask(move |worker| Ok(worker.counters(peer)))
    }

    /// See [`Worker::snapshot`].
    pub fn snapshot(&self) -> Operation<Result<Snapshot, Error>> {
        self.ask(|worker| Ok(worker.snapshot()))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(self.address()).finish()
    }
}
