//! Runs a test on each transport, executor and way of driving.

use std::future;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{self, Wake, Waker};
use std::time::Duration;

use selvedge::{Context, Driver, Engine, Handle, Peer, Transport};
use tokio::runtime::Builder;

use crate::needs;

/// It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn context_for(transports: &str) -> Context {
    let builder = Context::builder().force("transports", transports).force("devices", "lo");
    // Workers that sleep at once have the most wake-ups to miss.
    builder.force("spin", 0).force("pin", "off").build().unwrap()
}

pub fn on_each_transport(test: impl Fn(&Context, Transport)) {
    for transport in [Transport::Shm, Transport::Uring, Transport::Epoll] {
        if needs::transport(transport) {
            println!("on {transport}");
            test(&context_for(transport.name()), transport);
        }
    }
}

pub fn on_tokio(test: impl AsyncFn(&Context, Transport)) {
    on_each_transport(|context, transport| {
        for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
            let runtime = builder.worker_threads(2).enable_all().build().unwrap();
            println!("  {:?}", runtime.handle().runtime_flavor());
            runtime.block_on(async {
                tokio::select! {
                    // First, or the timer's wake-up would make up for one that was lost.
                    biased;
                    () = tokio::time::sleep(PATIENCE) => panic!("the test hangs"),
                    () = test(context, transport) => {}
                }
            });
        }
    });
}

/// Two linked workers.
pub struct Pair {
    pub client: Handle,
    pub server: Handle,
    pub to_server: Peer,
}

impl Pair {
    pub async fn link(client: Handle, server: Handle, transport: Transport) -> Self {
        let to_server = client.peer(server.address()).await.unwrap();
        client.connect(to_server).await.result.unwrap();
        assert_eq!(client.path(to_server).await.unwrap().unwrap().transport, transport);
        Self { client, server, to_server }
    }

    pub async fn on_engine(engine: &Engine, transport: Transport) -> Self {
        Self::link(engine.handles()[0].clone(), engine.handles()[1].clone(), transport).await
    }
}

pub fn with_pairs_on_tokio(test: impl AsyncFn(Pair)) {
    on_tokio(async |context, transport| {
        println!("    engine");
        let engine = Engine::with_threads(context, 2).unwrap();
        test(Pair::on_engine(&engine, transport).await).await;
        println!("    drivers");
        test(Pair::link(spawn_driver(context).0, spawn_driver(context).0, transport).await).await;
    });
}

/// What a driver's task has been doing.
#[derive(Default)]
pub struct Activity {
    pub polls: AtomicUsize,
    wakes: AtomicUsize,
    /// The count of wakes at the start of the last poll that has ended.
    wakes_served: AtomicUsize,
}

impl Activity {
    pub fn is_asleep(&self) -> bool {
        self.wakes.load(SeqCst) == self.wakes_served.load(SeqCst)
    }
}

struct CountingWaker(Arc<Activity>, Waker);

impl Wake for CountingWaker {
    fn wake(self: Arc<Self>) {
        self.0.wakes.fetch_add(1, SeqCst);
        self.1.wake_by_ref();
    }
}

pub fn spawn_driver(context: &Context) -> (Handle, Arc<Activity>) {
    let driver = Driver::new(context.worker().unwrap());
    let (handle, activity) = (driver.handle(), Arc::<Activity>::default());
    let (mut run, seen) = (Box::pin(driver.run_on_tokio()), activity.clone());
    tokio::spawn(future::poll_fn(move |context| {
        let waker = Arc::new(CountingWaker(seen.clone(), context.waker().clone())).into();
        let wakes = seen.wakes.load(SeqCst);
        let poll = run.as_mut().poll(&mut task::Context::from_waker(&waker));
        seen.polls.fetch_add(1, SeqCst);
        seen.wakes_served.store(wakes, SeqCst);
        poll
    }));
    (handle, activity)
}

/// Bytes that differ from those of any nearby seed or offset.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251 + seed) as u8).collect()
}
