//! Answers one row's client. It prints its address, and then its processor time for each line read.

use std::io::{self, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use selvedge::Handle;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tonic::transport::Server;
use tonic::transport::server::{Router, TcpIncoming};

use crate::echo::Service;
use crate::echo::echo_server::EchoServer;
use crate::network::{ECHO, PORT, Side, processor_time};
use crate::rows::{LEN, Row, Work};

pub async fn run(row: &Row, side: Side) -> Result<()> {
    let selvedge = side.start(row)?;
    match &selvedge {
        Some((handle, _)) => serve_on_selvedge(row.work, handle).await?,
        None => serve_on_sockets(row.work).await?,
    }
    let report = |_| println!("{}", processor_time().as_nanos());
    Ok(tokio::task::spawn_blocking(move || io::stdin().lines().for_each(report)).await?)
}

async fn serve_on_sockets(work: Work) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    if let Work::Unary | Work::Download = work {
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        tokio::spawn(router().serve_with_incoming(incoming));
        return Ok(());
    }
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true)?;
            if let Some(time) = work.query_time() {
                let stream = stream.into_std()?;
                stream.set_nonblocking(false)?;
                thread::spawn(move || echo_blocking(stream, time));
            } else {
                tokio::spawn(echo(stream));
            }
        }
        io::Result::Ok(())
    });
    Ok(())
}

async fn serve_on_selvedge(work: Work, handle: &Handle) -> Result<()> {
    let handler = handle.set_handler(ECHO, |responder, message| {
        if let Some((caller, payload)) = message.promise_reply().zip(message.payload()) {
            _ = responder.reply(caller, payload);
        }
    });
    handler.await?;
    let listener = handle.bind(PORT).await?;
    println!("{}", handle.address().to_text());
    if let Work::Unary | Work::Download = work {
        tokio::spawn(router().serve_with_incoming(listener));
        return Ok(());
    }
    tokio::spawn(async move {
        while let Ok(stream) = listener.accept().await {
            if let Some(time) = work.query_time() {
                thread::spawn(move || echo_blocking(stream, time));
            } else {
                tokio::spawn(echo(stream));
            }
        }
    });
    Ok(())
}

fn router() -> Router {
    Server::builder().add_service(EchoServer::new(Service))
}

async fn echo(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = [0; 16 * LEN];
    while let count @ 1.. = stream.read(&mut buffer).await? {
        stream.write_all(&buffer[..count]).await?;
    }
    Ok(())
}

fn echo_blocking(mut stream: impl Read + Write, time: Duration) -> io::Result<()> {
    let mut buffer = [0; 16 * LEN];
    while let count @ 1.. = stream.read(&mut buffer)? {
        let start = Instant::now();
        while start.elapsed() < time {}
        stream.write_all(&buffer[..count])?;
    }
    Ok(())
}
