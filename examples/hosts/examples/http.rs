//! `hyper` serves HTTP/1.1 over Selvedge's streams, to a `hyper` client in another process.
//!
//! ```sh
//! cargo run --release -p selvedge-hosts --example http
//! ```
//!
//! With the `tokio` feature a `Stream` goes wherever a `TcpStream` would.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, io};

use anyhow::{Context as _, Result, bail, ensure};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, client, server, service};
use hyper_util::rt::TokioIo;
use selvedge::{Context, Engine, Stream};
use selvedge_hosts::Process;
use tokio::task::JoinSet;

const PORT: u16 = 80;
const CONNECTIONS: usize = 4;
/// The bodies that each connection posts, one after another.
const LENGTHS: [usize; 5] = [0, 100, 5 << 20, 70_000, 1];

#[tokio::main]
async fn main() -> Result<()> {
    match env::args().nth(1).as_deref() {
        None => run_client().await,
        Some("serve") => run_server().await,
        Some(_) => bail!("http takes no arguments"),
    }
}

/// Serves until standard input closes.
async fn run_server() -> Result<()> {
    let engine = Engine::new(&Context::new()?)?;
    let listener = engine.handle().bind(PORT).await?;
    println!("{}", engine.handle().address().to_text());
    let mut end = tokio::task::spawn_blocking(|| io::read_to_string(io::stdin()));
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            stream = listener.accept() => drop(connections.spawn(serve(stream?))),
            _ = &mut end => break,
        }
    }
    // Dropping the engine would cut them off.
    connections.join_all().await;
    Ok(())
}

async fn serve(stream: Stream) {
    let served = AtomicUsize::new(0);
    let service = service::service_fn(|request| reverse(request, served.fetch_add(1, Relaxed)));
    let connection =
        server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    if let Err(error) = connection.await {
        eprintln!("a connection failed: {error:?}");
    }
}

/// Answers with the body backwards, and with how many requests its connection had before.
async fn reverse(request: Request<Incoming>, earlier: usize) -> Result<Response<Full<Bytes>>> {
    let mut body = Vec::from(request.into_body().collect().await?.to_bytes());
    body.reverse();
    Ok(Response::builder().header("earlier-requests", earlier).body(body.into())?)
}

async fn run_client() -> Result<()> {
    let mut server = Process::start(&["serve"])?;
    let engine = Engine::new(&Context::new()?)?;
    let handle = engine.handle();
    let peer = handle.peer(&server.hear()?.parse()?).await?;

    let mut connections = JoinSet::new();
    for number in 0..CONNECTIONS {
        connections.spawn(post_all(handle.open_stream(peer, PORT).await?, number));
    }
    println!("the client reaches {}", handle.path(peer).await?.context("no link")?);
    connections.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(server.finish()?)
}

async fn post_all(stream: Stream, number: usize) -> Result<()> {
    let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let connection = tokio::spawn(connection);

    let mut total = 0;
    for (earlier, len) in LENGTHS.into_iter().enumerate() {
        let body: Bytes = (0..len).map(|at| (at % 251 + number) as u8).collect();
        let request = Request::post("/reverse").header("host", "selvedge");
        sender.ready().await?;
        let response = sender.send_request(request.body(Full::new(body.clone()))?).await?;
        ensure!(response.status().is_success(), "the server says {}", response.status());
        ensure!(response.headers()["earlier-requests"] == earlier.to_string(), "no keep-alive");
        let answer = response.into_body().collect().await?.to_bytes();
        ensure!(answer.iter().eq(body.iter().rev()), "the answer to {len} bytes is wrong");
        total += answer.len();
    }
    drop(sender);
    connection.await??;
    println!("connection {number}: {} right answers, {total} bytes each way", LENGTHS.len());
    Ok(())
}
