//! The sockets that a worker listens on.

use std::fs::Permissions;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use selvedge_core::{Error, ErrorKind, error};

use super::leftovers;
use crate::identity::WorkerId;
use crate::os_error::{explain, is_exhaustion, system_error};
use crate::poller::{Poller, Token, Watched};
use crate::socket::{self, Endpoint};
use crate::{Config, Host};

/// How long listeners rest when the process is out of descriptors, so that they do not spin.
const PAUSE: Duration = Duration::from_millis(100);

/// What a dialler has to know to get in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Door {
    /// The secret in the worker's address.
    Address,
    /// The shared key.
    Named,
}

struct Listener {
    socket: Watched,
    endpoint: Endpoint,
    door: Door,
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Endpoint::File(path) = &self.endpoint {
            _ = std::fs::remove_file(path);
        }
    }
}

pub(crate) struct Listeners {
    poller: Poller,
    /// The worker's own come first, so that their numbers outlast `close_named`.
    all: Vec<Listener>,
    paused_until: Option<Instant>,
}

impl Listeners {
    pub(super) fn new(poller: Poller) -> Self {
        Self { poller, all: Vec::new(), paused_until: None }
    }

    /// Gives the port, if it is a TCP socket.
    fn open(&mut self, endpoint: Endpoint, door: Door) -> io::Result<u16> {
        let mut listener = Listener { socket: endpoint.listen()?, endpoint, door };
        if let Endpoint::File(path) = &listener.endpoint {
            // The folder's rights and the handshake decide who gets in, and not the umask.
            std::fs::set_permissions(path, Permissions::from_mode(0o666))?;
        }
        listener.socket.watch(
            &self.poller,
            Token::Listener(self.all.len() as u64),
            EventFlags::IN,
        )?;
        let port = socket::local_address(&listener.socket).map_or(0, |address| address.port());
        self.all.push(listener);
        Ok(port)
    }

    /// Says whether peers on this host have somewhere to connect.
    pub(super) fn open_unix(&mut self, id: WorkerId, config: &Config) -> Result<bool, Error> {
        config.socket_dir.iter().for_each(|folder| leftovers::remove(folder));
        for endpoint in Endpoint::unix(id, config) {
            match (self.open(endpoint.clone(), Door::Address), endpoint) {
                (Ok(_), _) => {}
                (Err(cause), _) if is_exhaustion(&cause) => {
                    return Err(system_error("listen", cause));
                }
                (Err(cause), Endpoint::File(path)) => {
                    let text = format!(
                        "cannot listen at {} ({cause}); set SELVEDGE_SOCKET_DIR to a folder that \
                         exists and can be written",
                        path.display()
                    );
                    return Err(error::new(ErrorKind::InvalidSetting, text));
                }
                (Err(cause), _) => {
                    crate::note!(Warn, "cannot listen for peers on this host: {cause}")
                }
            }
        }
        Ok(!self.all.is_empty())
    }

    /// Gives the port, or zero if this host has no network to listen on.
    pub(super) fn open_tcp(&mut self, host: &Host, ips: &[IpAddr]) -> Result<u16, Error> {
        // Diallers that share this loopback interface use its IPv4 address, whatever else it has.
        let local_only = ips.iter().all(IpAddr::is_loopback);
        let everywhere = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
        let ips: &[IpAddr] = if local_only { &[Ipv4Addr::LOCALHOST.into()] } else { &everywhere };
        let ports = host.config.ports.clone().unwrap_or(0..=0);
        let mut last = io::Error::from(io::ErrorKind::AddrNotAvailable);
        for &ip in ips {
            for port in ports.clone() {
                match self.open(Endpoint::Tcp((ip, port).into()), Door::Address) {
                    Ok(port) => return Ok(port),
                    Err(cause) => last = cause,
                }
                if !matches!(last.raw_os_error(), Some(libc::EADDRINUSE | libc::EACCES)) {
                    break;
                }
            }
        }
        if is_exhaustion(&last) {
            return Err(system_error("listen", last));
        }
        if host.config.ports.is_some() {
            let text = format!(
                "no port from {} to {} can be used ({last}); each worker needs one, so widen \
                 SELVEDGE_PORT_RANGE",
                ports.start(),
                ports.end()
            );
            return Err(error::new(ErrorKind::InvalidSetting, text));
        }
        crate::note!(
            Warn,
            "cannot listen on TCP, so no peer can dial this worker that way: {last}; is the loopback interface up?"
        );
        Ok(0)
    }

    /// Listens at each of a name's addresses that this host has, on one port.
    pub(super) fn open_named(
        &mut self,
        text: &str,
        mut addresses: Vec<SocketAddr>,
    ) -> Result<SocketAddr, Error> {
        let (before, mut first, mut failure) = (self.all.len(), None::<SocketAddr>, None);
        addresses.sort_unstable();
        addresses.dedup();
        for mut address in addresses {
            first.inspect(|first| address.set_port(first.port()));
            match self.open(Endpoint::Tcp(address), Door::Named) {
                Ok(port) => {
                    address.set_port(port);
                    first.get_or_insert(address);
                }
                Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {
                    self.all.truncate(before);
                    (first, failure) = (None, Some(cause));
                    break;
                }
                Err(cause) => failure = Some(cause),
            }
        }
        first.ok_or_else(|| {
            let os_error = failure.as_ref().and_then(io::Error::raw_os_error);
            let cause = failure.map_or("the name has no address".into(), explain);
            let text = format!(
                "cannot listen on {:?}: {cause}; choose a free port, and an address of this host",
                text.trim()
            );
            error::system(os_error, text)
        })
    }

    pub(super) fn close_named(&mut self) {
        self.all.retain(|listener| listener.door != Door::Named);
    }

    /// A new socket, its door, and its dialler's IP address unless it is a Unix socket.
    pub(super) fn accept(&self, number: u64) -> Result<(Watched, Door, Option<IpAddr>), Errno> {
        let listener = self.all.get(number as usize).ok_or(Errno::AGAIN)?;
        socket::accept(&listener.socket).map(|(socket, from)| (socket, listener.door, from))
    }

    pub(super) fn pause(&mut self, now: Instant) {
        self.all.iter_mut().for_each(|listener| listener.socket.unwatch());
        self.paused_until = Some(now + PAUSE);
    }

    pub(super) fn paused_until(&self) -> Option<Instant> {
        self.paused_until
    }

    pub(super) fn resume(&mut self, now: Instant) {
        if self.paused_until.take_if(|until| *until <= now).is_none() {
            return;
        }
        let watch = |(listener, number): (&mut Listener, u64)| {
            listener.socket.watch(&self.poller, Token::Listener(number), EventFlags::IN)
        };
        if self.all.iter_mut().zip(0..).try_for_each(watch).is_err() {
            self.pause(now);
        }
    }
}
