//! Linked progress threads, and the smallest executor.

use std::future::poll_fn;
use std::io::Read;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{self, Poll, Wake};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use selvedge::*;

pub use crate::pattern::{check, pattern};

pub const SHORT: usize = 48;
pub const LONG: usize = 1_500_001;
/// Only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const TRANSPORTS: [&str; 3] = ["shm", "tcp", "epoll"];

pub type Settings<'a> = &'a [(&'a str, &'a str)];

pub fn builder(transports: &str) -> Builder {
    Context::builder().force("transports", transports).force("devices", "lo").force("pin", "off")
}

pub const SLEEPY: Settings = &[("stream_buffer", "4KiB"), ("spin", "0")];

pub fn context_with(transports: &str, settings: Settings) -> Context {
    println!("on {transports}");
    let builder = builder(transports).force("linger", "50ms");
    settings.iter().fold(builder, |all, (name, value)| all.force(name, value)).build().unwrap()
}

/// Two linked progress threads.
pub struct Pair {
    pub engine: Engine,
    pub context: Context,
    pub a: Handle,
    pub b: Handle,
    pub to_b: Peer,
}

impl Pair {
    pub fn new(transports: &str) -> Self {
        Self::with(transports, &[])
    }

    fn with(transports: &str, settings: Settings) -> Self {
        let context = context_with(transports, settings);
        let engine = Engine::with_threads(&context, 2).unwrap();
        let (a, b) = (engine.handles()[0].clone(), engine.handles()[1].clone());
        let to_b = block_on(a.peer(b.address())).unwrap();
        block_on(a.connect(to_b)).result.unwrap();
        // Either end may be the last to have the link.
        assert!(matches!(block_on(b.next_event()), Ok(Event::Arrived { .. })));
        Self { engine, context, a, b, to_b }
    }

    pub fn on_each_transport(test: impl Fn(Self)) {
        Self::on_each_transport_with(&[], test);
    }

    pub fn on_each_transport_with(settings: Settings, test: impl Fn(Self)) {
        TRANSPORTS.into_iter().for_each(|transports| test(Self::with(transports, settings)));
    }

    /// `a`'s end of a new stream, and `b`'s.
    pub fn stream(&self) -> (Stream, Stream) {
        stream_between(&self.a, &self.b)
    }

    /// Sends `len` copies of `byte`.
    pub fn put(&self, byte: u8, len: usize) -> Operation {
        self.a.send(Envelope::new(self.to_b, 1), vec![byte; len])
    }

    /// Returns once `b` has heard of all that was sent.
    pub fn settle(&self) {
        drop(self.a.send(Envelope::new(self.to_b, 0).channel(9), Vec::new()));
        block_on(self.b.receive_vec(Selector::any().channel(9))).result.unwrap();
    }

    #[track_caller]
    pub fn expect(&self, byte: u8, len: usize) {
        let done = block_on(self.b.receive_vec(Selector::tag(1)));
        assert_eq!(done.result.unwrap().len, len);
        assert!(done.buffer.into_vec() == vec![byte; len], "message {byte} is not next");
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The smallest executor. A wake that is lost fails the test.
#[track_caller]
pub fn block_on<F: Future>(future: F) -> F::Output {
    let (mut future, waker) = (pin!(future), Arc::new(Unpark(thread::current())).into());
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut task::Context::from_waker(&waker)) {
            return value;
        }
        let start = Instant::now();
        thread::park_timeout(PATIENCE);
        assert!(start.elapsed() < PATIENCE, "nothing woke the future");
    }
}

#[track_caller]
pub fn eventually(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::yield_now();
    }
}

#[track_caller]
pub fn until_done<T>(operation: &Operation<T>) {
    eventually(|| operation.is_done());
}

/// Runs `job` as a future's waker, which is to say on the handle's progress thread.
pub fn on_progress_thread<T: Send + 'static>(
    handle: &Handle,
    job: impl FnOnce() -> T + Send + 'static,
) -> T {
    struct Job(Mutex<Option<Box<dyn FnOnce() + Send>>>);
    impl Wake for Job {
        fn wake(self: Arc<Self>) {
            self.0.lock().unwrap().take().unwrap()();
        }
    }
    let (report, result) = mpsc::channel();
    let waker = Arc::new(Job(Mutex::new(Some(Box::new(move || _ = report.send(job())))))).into();
    let mut receive = handle.receive_vec(Selector::any().channel(77));
    assert!(Pin::new(&mut receive).poll(&mut task::Context::from_waker(&waker)).is_pending());
    receive.cancel();
    result.recv_timeout(PATIENCE).unwrap()
}

pub fn reply_with_the_payload(responder: &mut Responder<'_>, message: &ActiveMessage<'_>) {
    let caller = message.promise_reply().unwrap();
    responder.receive_vec(message, move |responder, done| _ = responder.reply(caller, done.buffer));
}

pub fn echo(handle: &Handle, id: u16) {
    block_on(handle.set_handler(id, reply_with_the_payload)).unwrap();
}

/// A wake that is lost then fails the test.
pub fn patient(stream: Stream) -> Stream {
    stream.set_read_timeout(Some(PATIENCE));
    stream.set_write_timeout(Some(PATIENCE));
    stream
}

pub fn stream_between(a: &Handle, b: &Handle) -> (Stream, Stream) {
    let (to_b, listener) = (block_on(a.peer(b.address())).unwrap(), block_on(b.bind(0)).unwrap());
    let [near, far] = [a.open_stream(to_b, listener.port()), listener.accept()].map(block_on);
    (patient(near.unwrap()), patient(far.unwrap()))
}

#[track_caller]
pub fn rest_of(mut stream: &Stream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

async fn write_all(stream: &Stream, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        bytes = &bytes[poll_fn(|cx| stream.poll_write(cx, bytes)).await.unwrap()..];
    }
    poll_fn(|cx| stream.poll_flush(cx)).await.unwrap();
}

pub async fn echo_bytes(stream: &Stream) {
    let mut room = [0; 1000];
    while let count @ 1.. = poll_fn(|cx| stream.poll_read(cx, &mut room)).await.unwrap() {
        write_all(stream, &room[..count]).await;
    }
}

/// Checks round trips to `echo_bytes`. Some overfill a ring of 4 KiB.
pub async fn ping(stream: &Stream, rounds: u64) {
    for round in 0..rounds {
        let sent = pattern(round, if round % 20 == 7 { 6000 } else { 1 });
        write_all(stream, &sent).await;
        let (mut room, mut filled) = (vec![0; sent.len()], 0);
        while filled < room.len() {
            let count = poll_fn(|cx| stream.poll_read(cx, &mut room[filled..])).await.unwrap();
            assert!(count > 0, "the echo ended");
            filled += count;
        }
        assert!(room == sent);
    }
}
