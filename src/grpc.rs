//! What tonic asks of a transport: a source of connections for a server, and a connector for a channel.

use std::pin::Pin;
use std::task::{self, Poll};

use hyper_util::rt::TokioIo;
use tonic::transport::server::Connected;

use crate::{Address, Error, Handle, Listener, Peer, Stream};

impl Connected for Stream {
    /// A service finds its caller with `request.extensions().get::<Peer>()`.
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer()
    }
}

/// The accepted streams, for tonic's `serve_with_incoming`. They end when the worker does.
impl futures_core::Stream for Listener {
    type Item = Result<Stream, Error>;

    fn poll_next(
        self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
    ) -> Poll<Option<Self::Item>> {
        // A listener's error is final, and tonic would ask again for ever.
        Pin::new(&mut self.accept()).poll(context).map(|stream| stream.ok().map(Ok))
    }
}

/// Opens the streams of a tonic channel: give it to `Endpoint::connect_with_connector`.
///
/// The endpoint's URI is sent with each request, and plays no part in finding the server.
#[derive(Clone, Debug)]
pub struct Connector {
    handle: Handle,
    server: Server,
    port: u16,
}

#[derive(Clone, Debug)]
enum Server {
    At(Address),
    Listening(String),
}

impl Connector {
    /// For the [`Listener`] on `port` of the worker at `address`.
    pub fn new(handle: &Handle, address: &Address, port: u16) -> Self {
        Self { handle: handle.clone(), server: Server::At(address.clone()), port }
    }

    /// For the [`Listener`] on `port` of whichever worker [listens](Handle::listen) at `host_port`.
    /// Unlike an address, that outlasts a restart of the server.
    pub fn dial(handle: &Handle, host_port: &str, port: u16) -> Self {
        Self { handle: handle.clone(), server: Server::Listening(host_port.to_owned()), port }
    }

    async fn open(self) -> Result<TokioIo<Stream>, Error> {
        let peer = match &self.server {
            Server::At(address) => self.handle.peer(address).await?,
            Server::Listening(host_port) => self.handle.dial(host_port).await.result?.peer,
        };
        self.handle.open_stream(peer, self.port).await.map(TokioIo::new)
    }
}

impl<Uri> tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Stream>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        Box::pin(self.clone().open())
    }
}
