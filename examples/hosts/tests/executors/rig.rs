//! Runs a test on each transport, executor and way of driving.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{future, pin};

use selvedge::{Context, Driver, Engine, Handle, Peer, Transport};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Builder;

use crate::needs;

/// It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn on_each_transport(test: impl Fn(&Context, Transport)) {
    for transport in [Transport::Shm, Transport::Uring, Transport::Epoll] {
        if needs::transport(transport) {
            println!("on {transport}");
            let builder = Context::builder().force("transports", transport).force("devices", "lo");
            // Workers that sleep at once have the most wake-ups to miss.
            test(&builder.force("spin", 0).force("pin", "off").build().unwrap(), transport);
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
    /// Polls of the task, and of its descriptor.
    pub polls: AtomicUsize,
    /// The task last stopped because its descriptor was not readable.
    pub asleep: AtomicBool,
}

pub fn spawn_driver(context: &Context) -> (Handle, Arc<Activity>) {
    let driver = Driver::new(context.worker().unwrap());
    let (handle, activity) = (driver.handle(), Arc::<Activity>::default());
    let fd = driver.as_fd().try_clone_to_owned().unwrap();
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as tokio has it.
    let fd = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }.unwrap();
    let seen = activity.clone();
    tokio::spawn(async move {
        let mut run = pin::pin!(driver.run(|cx| {
            let readable = fd.poll_read_ready(cx).map_ok(|mut fd| fd.clear_ready());
            seen.polls.fetch_add(1, SeqCst);
            seen.asleep.store(readable.is_pending(), SeqCst);
            readable
        }));
        future::poll_fn(|cx| {
            seen.polls.fetch_add(1, SeqCst);
            seen.asleep.store(false, SeqCst);
            run.as_mut().poll(cx)
        })
        .await
    });
    (handle, activity)
}

/// Bytes that differ from those of any nearby seed or offset.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251 + seed) as u8).collect()
}
