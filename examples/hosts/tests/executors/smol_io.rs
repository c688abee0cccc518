//! The `futures-io` traits, on smol.

use std::io;
use std::os::fd::AsFd;

use selvedge::{Driver, Engine};
use smol::io::{AsyncReadExt, AsyncWriteExt};
use smol::{Async, LocalExecutor, Timer, future};

use crate::rig::{PATIENCE, Pair, on_each_transport, pattern};

/// The server starts its answer only at the end of the request. Each overfills the stream.
async fn ask_and_half_close(Pair { client, server, to_server }: Pair) {
    let (request, answer) = (pattern(1, (2 << 20) + 1), pattern(2, (3 << 20) + 2));
    let listener = server.bind(0).await.unwrap();
    let serve = async {
        let (mut stream, mut heard) = (listener.accept().await?, Vec::new());
        stream.read_to_end(&mut heard).await?;
        assert!(heard == request);
        stream.write_all(&answer).await?;
        stream.close().await.map(|()| stream)
    };
    let ask = async {
        let mut stream = client.open_stream(to_server, listener.port()).await?;
        stream.write_all(&request).await?;
        stream.close().await?;
        assert_eq!(stream.write(b"more").await.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
        let mut heard = Vec::new();
        stream.read_to_end(&mut heard).await.map(|_| heard)
    };
    assert!(future::try_zip(serve, ask).await.unwrap().1 == answer);
}

fn block_on(test: impl Future<Output = ()>) {
    let give_up = async {
        Timer::after(PATIENCE).await;
        panic!("the test hangs")
    };
    smol::block_on(future::or(give_up, test));
}

#[test]
fn a_half_closed_stream_still_brings_the_answer_on_an_engine() {
    on_each_transport(|context, transport| {
        let engine = Engine::with_threads(context, 2).unwrap();
        block_on(async { ask_and_half_close(Pair::on_engine(&engine, transport).await).await });
    });
}

#[test]
fn a_half_closed_stream_still_brings_the_answer_with_drivers() {
    on_each_transport(|context, transport| {
        let executor = LocalExecutor::new();
        let [client, server] = [(); 2].map(|()| {
            let driver = Driver::new(context.worker().unwrap());
            let handle = driver.handle();
            let fd = Async::new(driver.as_fd().try_clone_to_owned().unwrap()).unwrap();
            executor.spawn(driver.run(move |cx| fd.poll_readable(cx))).detach();
            handle
        });
        let test = async { ask_and_half_close(Pair::link(client, server, transport).await).await };
        block_on(executor.run(test));
    });
}
