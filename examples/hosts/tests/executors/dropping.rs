//! Futures that `select!` and `timeout` drop.

use std::time::Duration;

use bytes::Bytes;
use selvedge::{Active, Envelope, Selector};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use crate::rig::{Pair, pattern, with_pairs_on_tokio};

/// Starts a future and drops it, ever later, until one ends in time. The other branch comes first,
/// so a future is dropped unpolled, while it is pending, and after it has its result.
async fn despite_drops<T>(mut start: impl AsyncFnMut() -> T) -> T {
    let mut turns = 0;
    loop {
        let interruption = async {
            for _ in 0..turns {
                yield_now().await;
            }
        };
        tokio::select! {
            biased;
            () = interruption => turns = 2 * turns + 1,
            result = start() => return result,
        }
    }
}

/// Most are eager, and the rest go by rendezvous.
fn length_of(index: usize) -> usize {
    if index % 25 == 7 { (1 << 20) + 1 } else { index * 37 % 3000 }
}

#[test]
fn receives_dropped_in_select_lose_and_reorder_nothing() {
    const COUNT: usize = 100;
    with_pairs_on_tokio(async |Pair { client, server, to_server }| {
        let sender = tokio::spawn(async move {
            for index in 0..COUNT {
                let envelope = Envelope::new(to_server, index as u64);
                drop(client.send(envelope, pattern(index, length_of(index))));
                yield_now().await;
            }
            client.flush(to_server).await.result.unwrap();
        });
        for index in 0..COUNT {
            let done = despite_drops(|| server.receive_vec(Selector::any())).await;
            assert_eq!(done.result.unwrap().tag, index as u64);
            assert!(done.buffer.into_vec() == pattern(index, length_of(index)), "message {index}");
        }
        sender.await.unwrap();
        assert!(server.probe(Selector::any()).await.unwrap().is_none());
    });
}

#[test]
fn accepts_dropped_in_select_lose_and_reorder_nothing() {
    const COUNT: u32 = 40;
    with_pairs_on_tokio(async |Pair { client, server, to_server }| {
        let listener = server.bind(0).await.unwrap();
        let port = listener.port();
        let opener = tokio::spawn(async move {
            for index in 0..COUNT {
                let mut stream = client.open_stream(to_server, port).await.unwrap();
                stream.write_u32(index).await.unwrap();
            }
        });
        for index in 0..COUNT {
            let mut stream = despite_drops(|| listener.accept()).await.unwrap();
            assert_eq!(stream.read_u32().await.unwrap(), index);
        }
        opener.await.unwrap();
    });
}

#[test]
fn stream_reads_and_writes_dropped_in_select_lose_and_reorder_nothing() {
    // More than the stream holds, so that writes wait too.
    let sent = Bytes::from(pattern(0, 3 << 20));
    with_pairs_on_tokio(async |Pair { client, server, to_server }| {
        let listener = server.bind(0).await.unwrap();
        let mut writer = client.open_stream(to_server, listener.port()).await.unwrap();
        let mut reader = listener.accept().await.unwrap();
        let write = async {
            let mut left = &sent[..];
            while !left.is_empty() {
                let piece = &left[..left.len().min(1 + left.len() % 90_001)];
                left = &left[despite_drops(async || writer.write(piece).await).await.unwrap()..];
            }
            despite_drops(async || AsyncWriteExt::shutdown(&mut writer).await).await.unwrap();
        };
        let read = async {
            let (mut received, mut room) = (Vec::new(), vec![0; 20_011]);
            loop {
                match despite_drops(async || reader.read(&mut room).await).await.unwrap() {
                    0 => return received,
                    len => received.extend(&room[..len]),
                }
            }
        };
        assert!(tokio::join!(write, read).1 == sent);
    });
}

#[test]
fn the_late_reply_to_a_call_that_timeout_dropped_reaches_no_other_call() {
    with_pairs_on_tokio(async |Pair { client, server, to_server }| {
        let (hold, mut held) = mpsc::unbounded_channel();
        let set = server
            .set_handler(1, move |_, message| _ = hold.send(message.promise_reply().unwrap()));
        set.await.unwrap();
        let call = || client.call(Active::new(to_server, 1), Vec::new());
        for index in [0, 1, 7, 8] {
            let (dropped, late) = (call(), held.recv().await.unwrap());
            timeout(Duration::from_millis(1), dropped).await.unwrap_err();
            let (next, timely) = (call(), held.recv().await.unwrap());
            server.reply(late, pattern(index + 1, length_of(index)));
            server.reply(timely, pattern(index, length_of(index)));
            let done = next.await;
            done.result.unwrap();
            assert!(done.buffer.into_vec() == pattern(index, length_of(index)), "call {index}");
        }
    });
}

#[test]
fn calls_dropped_at_any_stage_free_their_payloads_and_replies() {
    let (question, answer) =
        (Bytes::from(pattern(1, 1_100_000)), Bytes::from(pattern(2, 1_200_000)));
    with_pairs_on_tokio(async |Pair { client, server, to_server }| {
        let reply = answer.clone();
        let set = server.set_handler(1, move |responder, message| {
            let (caller, reply) = (message.promise_reply().unwrap(), reply.clone());
            responder.receive_vec(message, move |responder, done| {
                if done.result.is_ok() {
                    responder.reply(caller, reply).unwrap();
                }
            });
        });
        set.await.unwrap();
        let call = || client.call(Active::new(to_server, 1), question.clone());
        _ = timeout(Duration::ZERO, call()).await;
        let done = despite_drops(call).await;
        done.result.unwrap();
        assert!(done.buffer.into_vec() == answer);

        server.remove_handler(1).await.unwrap();
        while !(question.is_unique() && answer.is_unique()) {
            sleep(Duration::from_millis(1)).await;
        }
    });
}
