//! Tasks that never have to wait, beside others on the same thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use selvedge::{Active, Context, Engine, Transport};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Builder;
use tokio::time::sleep;

use crate::rig::{PATIENCE, Pair, spawn_driver};

/// A driver on a runtime of one thread is the client, and an engine the server.
fn on_one_thread(test: impl AsyncFn(&Pair)) {
    for transport in [Transport::Shm, Transport::Epoll] {
        let builder = Context::builder().force("transports", transport.name());
        // Polls so long that a busy machine does not make them fail.
        let builder = builder.force("devices", "lo").force("pin", "off").force("spin", "20ms");
        let context = builder.build().unwrap();
        let engine = Engine::new(&context).unwrap();
        let echo = engine.handle().set_handler(1, |responder, message| {
            _ = message.promise_reply().map(|caller| responder.reply(caller, &[]));
        });
        echo.wait().unwrap();
        Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let (client, driver) = spawn_driver(&context);
            test(&Pair::link(client, engine.handle(), transport).await).await;
            // The driver stops polling too.
            let start = Instant::now();
            while !driver.is_asleep() || {
                let before = driver.polls.load(SeqCst);
                sleep(Duration::from_millis(30)).await;
                driver.polls.load(SeqCst) != before
            } {
                assert!(start.elapsed() < PATIENCE, "the driver never sleeps");
                sleep(Duration::from_millis(1)).await;
            }
        });
    }
}

/// Repeats `step` until a task that needs tokio's timers has had many turns.
async fn beside_a_bystander(mut step: impl AsyncFnMut()) {
    let bystander = tokio::spawn(async {
        for _ in 0..30 {
            sleep(Duration::from_millis(1)).await;
        }
    });
    let start = Instant::now();
    while !bystander.is_finished() {
        assert!(start.elapsed() < PATIENCE, "the bystander starves");
        step().await;
    }
}

#[test]
fn a_task_that_calls_or_sends_without_pause_lets_others_run() {
    on_one_thread(async |Pair { client, to_server, .. }| {
        let call = async || client.call(Active::new(*to_server, 1), Vec::new()).await;
        beside_a_bystander(async || _ = call().await.result.unwrap()).await;
        let send = async || client.send_active(Active::new(*to_server, 1), Vec::new()).await;
        beside_a_bystander(async || _ = send().await.result.unwrap()).await;
    });
}

#[test]
fn a_stream_that_is_always_ready_uses_up_its_tasks_budget() {
    const BYTES: usize = 2000;
    on_one_thread(async |Pair { client, server, to_server }| {
        let listener = server.bind(1).await.unwrap();
        let mut near = client.open_stream(*to_server, 1).await.unwrap();
        let mut far = listener.accept().await.unwrap();
        let turns = Arc::new(AtomicUsize::new(0));
        let counted = turns.clone();
        let bystander = tokio::spawn(async move {
            loop {
                counted.fetch_add(1, SeqCst);
                tokio::task::yield_now().await;
            }
        });
        // tokio allows a task 128 calls in a turn.
        for _ in 0..BYTES {
            near.write_u8(1).await.unwrap();
        }
        assert!(turns.load(SeqCst) >= BYTES / 128 / 2);
        while far.available() < BYTES {
            tokio::task::yield_now().await;
        }
        turns.store(0, SeqCst);
        for _ in 0..BYTES {
            assert_eq!(far.read_u8().await.unwrap(), 1);
        }
        assert!(turns.load(SeqCst) >= BYTES / 128 / 2);
        bystander.abort();
    });
}
