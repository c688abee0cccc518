//! A driver in tokio's reactor, which is edge-triggered: one missed wake-up is a hang.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use selvedge::{Address, Context, Envelope, ErrorKind, Handle, Peer, Selector, Transport, Worker};
use tokio::runtime::Builder;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use crate::needs;
use crate::rig::{Activity, PATIENCE, Pair, context_for, on_tokio, spawn_driver};

fn spawn_echo(handle: Handle) -> Address {
    let address = handle.address().clone();
    tokio::spawn(async move {
        loop {
            let done = handle.receive_vec(Selector::any()).await;
            let Ok(status) = done.result else { return };
            drop(handle.send(Envelope::new(status.peer, status.tag), done.buffer));
        }
    });
    address
}

/// A bare worker, for a thread outside the runtime.
struct Client {
    worker: Worker,
    server: Peer,
}

impl Client {
    fn new(context: &Context, server: &Address) -> Self {
        let mut worker = context.worker().unwrap();
        Self { server: worker.peer(server), worker }
    }

    fn round_trip(&mut self, number: u64) {
        let (mut echo, deadline) = ([0; 8], Instant::now() + PATIENCE);
        let envelope = Envelope::new(self.server, 0).deadline(deadline);
        self.worker.send_blocking(envelope, &number.to_le_bytes()).unwrap();
        self.worker.receive_blocking(Selector::any().deadline(deadline), &mut echo).unwrap();
        assert_eq!(u64::from_le_bytes(echo), number);
    }
}

/// Half of the rounds find the driver asleep. The others come while it is falling asleep.
fn bide(round: u64, driver: &Activity) {
    let start = Instant::now();
    if round.is_multiple_of(2) {
        while !driver.is_asleep() {
            assert!(start.elapsed() < PATIENCE, "the driver never sleeps");
            thread::sleep(Duration::from_micros(1));
        }
    } else {
        while start.elapsed() < Duration::from_nanos(round % 100 * 200) {}
    }
}

#[test]
fn every_message_wakes_a_sleepy_driver() {
    on_tokio(async |context, transport| {
        let (handle, activity) = spawn_driver(context);
        let mut client = Client::new(context, &spawn_echo(handle));
        let rounds = spawn_blocking(move || {
            for round in 0..2000 {
                bide(round, &activity);
                client.round_trip(round);
            }
            client.worker.path(client.server).unwrap().transport
        });
        assert_eq!(rounds.await.unwrap(), transport);
    });
}

#[test]
fn every_call_from_another_thread_wakes_a_sleepy_driver() {
    on_tokio(async |context, _| {
        let (handle, activity) = spawn_driver(context);
        let rounds = spawn_blocking(move || {
            for round in 0..1000 {
                bide(round, &activity);
                assert!(handle.probe(Selector::any()).wait().unwrap().is_none());
            }
        });
        rounds.await.unwrap();
    });
}

#[test]
fn a_crowd_that_connects_or_sends_at_once_is_all_served() {
    // More than the worker takes from its poller at a time.
    const CROWD: usize = 80;
    if !needs::that(rlimit::increase_nofile_limit(4096).unwrap() >= 4096, "4096 descriptors") {
        return;
    }
    on_tokio(async |context, _| {
        let (handle, activity) = spawn_driver(context);
        let server = spawn_echo(handle.clone());
        let (start, mut crowd) = (Arc::new(Barrier::new(CROWD)), JoinSet::new());
        for number in 0..CROWD {
            let (mut client, start) = (Client::new(context, &server), start.clone());
            crowd.spawn_blocking(move || {
                start.wait();
                client.round_trip(number as u64);
                // It stays, since its leaving would wake the driver for the others.
                client
            });
        }
        let mut served = crowd.join_all().await;

        // On one thread, the driver cannot run until all have sent, and so gets a single edge.
        while !activity.is_asleep() {
            sleep(Duration::from_millis(1)).await;
        }
        for Client { worker, server } in &mut served {
            worker.try_send(Envelope::new(*server, 0).channel(1), &[]).unwrap();
        }
        for _ in 0..CROWD {
            handle.receive_vec(Selector::any().channel(1)).await.result.unwrap();
        }
        spawn_blocking(move || drop(served)).await.unwrap();
    });
}

#[test]
fn a_driver_that_keeps_changing_threads_is_still_woken_once_it_has_left_io_uring() {
    if !needs::transport(Transport::Uring) {
        return;
    }
    let context = context_for("tcp");
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let (handle, activity) = runtime.block_on(async { spawn_driver(&context) });
    let server = runtime.block_on(async { spawn_echo(handle.clone()) });
    let mut client = Client::new(&context, &server);
    let to_client = handle.peer(client.worker.address());

    // Such a runtime's tasks run on whichever thread blocks on it.
    for _ in 0..20 {
        let (finish, finished) = tokio::sync::oneshot::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(|| runtime.block_on(finished));
            for round in 0..20 {
                bide(round, &activity);
                client.round_trip(round);
            }
            drop(finish);
        });
    }
    let path = runtime.block_on(async { handle.path(to_client.await?).await });
    assert_eq!(path.unwrap().unwrap().transport, Transport::Epoll);
}

#[test]
fn a_deadline_wakes_a_driver_that_has_no_traffic() {
    on_tokio(async |context, _| {
        let (handle, _) = spawn_driver(context);
        for micros in [0, 50, 500, 5000] {
            let deadline = Instant::now() + Duration::from_micros(micros);
            let done = handle.receive_vec(Selector::any().deadline(deadline)).await;
            assert_eq!(done.result.unwrap_err().kind(), ErrorKind::TimedOut);
            assert!(Instant::now() >= deadline);
        }
    });
}

#[test]
fn an_idle_driver_is_not_polled() {
    on_tokio(async |context, transport| {
        let ((client, one), (server, other)) = (spawn_driver(context), spawn_driver(context));
        let Pair { client, server, to_server } = Pair::link(client, server, transport).await;
        let listener = server.bind(0).await.unwrap();
        let _stream = client.open_stream(to_server, listener.port()).await.unwrap();
        let _waiting = (server.receive_vec(Selector::any()), listener.accept().await.unwrap());

        // A driver that spins, or that a timer keeps waking, is never left alone for so long.
        let polls = || one.polls.load(SeqCst) + other.polls.load(SeqCst);
        loop {
            let before = polls();
            sleep(Duration::from_millis(100)).await;
            if polls() == before && one.is_asleep() && other.is_asleep() {
                break;
            }
        }
        assert!(polls() < 1000, "{} polls to make one link and one stream", polls());
    });
}
