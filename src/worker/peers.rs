//! Finding peers, and ending links with them.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use crate::{Address, Counters, Error, Event, Path, Peer, Request, Worker};

impl Worker {
    /// What a peer needs in order to reach this worker.
    pub fn address(&self) -> &Address {
        self.network.address()
    }

    /// The handle for the worker at `address`, which may be this one.
    ///
    /// It costs no system call: the link is made on first use. The same address gives the same
    /// handle until that peer closes or fails, and a new one afterwards. If the peer came and went
    /// before the first call, and left messages, that call gives the handle to receive them by.
    pub fn peer(&mut self, address: &Address) -> Peer {
        if self.birth.is_inherited() {
            Peer::from_bits(u64::MAX - 1)
        } else {
            self.network.peer(address)
        }
    }

    /// Makes the link to a peer now. It completes when the link is up, which needs the peer's
    /// progress: a peer that is busy is waited for.
    pub fn connect(&mut self, peer: Peer, token: u64) -> Request {
        self.start(token, |network| network.protocol.connect(peer, token))
    }

    /// Lets peers [`dial`](Self::dial) this worker at `host:port`, and gives the address that was
    /// bound. Port 0 takes a free one. It can be called more than once.
    ///
    /// Diallers need the same `SELVEDGE_KEY`. Without a key, only loopback is served.
    ///
    /// While a host's name is looked up, this drives the worker as any blocking call does.
    ///
    /// The host is written as for `dial`. If it is this host's own name, and that name resolves
    /// only to loopback, as it does on Debian, the worker listens on every interface.
    pub fn listen(&mut self, host_port: &str) -> Result<SocketAddr, Error> {
        self.birth.check()?;
        let bound = self.begin_listening(host_port);
        if bound.get().is_none() {
            self.wait_until(None, |_| bound.get().is_some());
        }
        bound.wait().clone()
    }

    /// The result is there on return, or once the worker has heard that the lookup has ended.
    pub(crate) fn begin_listening(
        &mut self,
        host_port: &str,
    ) -> Arc<OnceLock<Result<SocketAddr, Error>>> {
        let bound = Arc::new(OnceLock::new());
        let report = bound.clone();
        self.network.listen(host_port, move |result| _ = report.set(result));
        bound
    }

    /// Closes the ports that [`listen`](Self::listen) opened. Links stay up.
    pub fn stop_listening(&mut self) {
        if !self.birth.is_inherited() {
            self.network.stop_listening();
        }
    }

    /// Connects to the worker that listens at `host:port`. The completion's
    /// [`Status::peer`](crate::Status::peer) is its handle.
    ///
    /// A name is looked up on another thread, so a slow name server holds up only this request. A
    /// listener on this host is reached by shared memory.
    ///
    /// The host is written as for `ssh` or `curl`. A name can be in any letter case, with or
    /// without a final dot. `localhost` and names such as `app.localhost` mean loopback, and are
    /// not looked up. IPv4 can be written as `10.0.0.7`, `127.1`, `0x7f.1`, `2130706433` or
    /// `[::ffff:10.0.0.7]`. IPv6 can be written as `[fd00::7]`, `[fe80::7%eth0]`, `[fe80::7%2]` or
    /// `[fe80::7%25eth0]`. The port follows the last colon, so the brackets are optional.
    ///
    /// A dial waits indefinitely for a peer that is busy, so set a deadline if that matters.
    /// Deadlines and cancellation also work during the name lookup. Two workers that dial each
    /// other at the same time end up with one link.
    pub fn dial(&mut self, host_port: &str, token: u64) -> Request {
        self.start(token, |network| network.dial(host_port, token))
    }

    /// Completes once the peer's worker has every message whose send was started before this call
    /// and did not fail. For a long message, that means that a receive has it.
    pub fn flush(&mut self, peer: Peer, token: u64) -> Request {
        self.start(token, |network| network.protocol.flush(peer, token))
    }

    /// Delivers what was sent to a peer, as [`flush`](Self::flush) does, and ends the link.
    ///
    /// Later sends fail on both sides. Short messages that the peer had sent can still be
    /// received. Long ones that no receive here has matched fail at their sender. Streams are shut
    /// both ways, and the close waits until the link has taken what they had queued.
    pub fn close(&mut self, peer: Peer, token: u64) -> Request {
        self.start(token, |network| network.protocol.close(peer, token))
    }

    /// Takes the oldest event. The latest 65,536 are kept, so a program need not take any.
    pub fn next_event(&mut self) -> Option<Event> {
        self.network.protocol.next_event()
    }

    /// How a peer is reached and why, once it has had a link.
    pub fn path(&self, peer: Peer) -> Option<Path> {
        self.network.path(peer)
    }

    /// The messages that have crossed a peer's link, or `None` if the peer ended long ago.
    /// [`peer_metrics`](Self::peer_metrics) also has streams and one-sided access.
    pub fn counters(&self, peer: Peer) -> Option<Counters> {
        self.network.protocol.counters(peer)
    }

    #[cfg(feature = "simulation")]
    #[doc(hidden)]
    pub fn link_simulated(&mut self, address: &Address, link: crate::sim::SimLink) -> Peer {
        self.network.link_simulated(address, link)
    }
}
