//! tonic serves gRPC over Selvedge, to a tonic client in another process. The service and its
//! generated client are unchanged. The server is restarted on the way, and the channel recovers.
//!
//! ```sh
//! cargo run --release -p selvedge-hosts --example grpc
//! ```

mod echo;

use std::{env, io};

use anyhow::{Context as _, Result, bail, ensure};
use echo::echo_client::EchoClient;
use echo::echo_server::EchoServer;
use echo::{Blob, Order, Service};
use selvedge::{Connector, Context, Driver, Handle};
use selvedge_hosts::Process;
use tonic::transport::{Channel, Endpoint, Server};

/// The worker's own port for the service, which is not TCP's.
const PORT: u16 = 50051;

#[tokio::main]
async fn main() -> Result<()> {
    let driver = Driver::new(Context::new()?.worker()?);
    let handle = driver.handle();
    tokio::spawn(driver.run_on_tokio());
    match env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => run_client(handle).await,
        [role, host_port] if role == "serve" => run_server(handle, host_port).await,
        _ => bail!("grpc takes no arguments"),
    }
}

/// Serves until standard input closes.
async fn run_server(handle: Handle, host_port: &str) -> Result<()> {
    let incoming = handle.bind(PORT).await?;
    println!("{}", handle.listen(host_port).await?);
    let end = tokio::task::spawn_blocking(|| io::read_to_string(io::stdin()));
    let server = Server::builder().add_service(EchoServer::new(Service));
    Ok(server.serve_with_incoming_shutdown(incoming, async { _ = end.await }).await?)
}

async fn run_client(handle: Handle) -> Result<()> {
    let mut server = Process::start(&["serve", "127.0.0.1:0"])?;
    let host_port = server.hear()?;

    let connector = Connector::dial(&handle, &host_port, PORT);
    let channel = Endpoint::from_static("http://echo").connect_with_connector(connector).await?;
    let mut client = EchoClient::new(channel);

    let peer = handle.dial(&host_port).await.result?.peer;
    println!("the client reaches {}", handle.path(peer).await?.context("no link")?);
    check(&mut client).await?;

    drop(server);
    let failure = client.repeat(Blob::default()).await.err().context("a dead server answered")?;
    println!("with the server killed: {:?}", failure.code());

    let mut server = Process::start(&["serve", &host_port])?;
    server.hear()?;
    check(&mut client).await?;
    drop(client);
    Ok(tokio::task::spawn_blocking(|| server.finish()).await??)
}

async fn check(client: &mut EchoClient<Channel>) -> Result<()> {
    for len in [0, 64, 3 << 20] {
        let bytes = echo::pattern(len);
        let answer = client.repeat(Blob { bytes: bytes.clone() }).await?.into_inner();
        ensure!(answer.bytes == bytes, "the answer to {len} bytes is wrong");
    }
    let (order, mut total) = (Order { count: 100, len: 100_000 }, 0);
    let expected = echo::pattern(order.len);
    let mut blobs = client.download(order).await?.into_inner();
    while let Some(blob) = blobs.message().await? {
        ensure!(blob.bytes == expected, "a blob is wrong");
        total += blob.bytes.len();
    }
    println!("3 right answers, and {total} right bytes in a stream");
    Ok(())
}
