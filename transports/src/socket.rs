//! Opens the sockets that connections start on. All are non-blocking and close on exec.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};

use crate::Config;
use crate::identity::WorkerId;
use crate::path::PEER_LEFT;
use crate::poller::Watched;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
pub(crate) const BACKLOG: i32 = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Endpoint {
    /// A Unix socket that has no file, and belongs to one network namespace.
    Abstract(String),
    File(PathBuf),
    Tcp(SocketAddr),
}

impl Endpoint {
    /// Where a worker listens for peers on its host.
    pub fn unix(worker: WorkerId, config: &Config) -> Vec<Self> {
        let name = worker.socket_name();
        let file = config.socket_dir.as_ref().map(|dir| Self::File(dir.join(&name)));
        [Self::Abstract(name)].into_iter().chain(file).collect()
    }

    pub fn is_unix(&self) -> bool {
        !matches!(self, Self::Tcp(_))
    }

    fn open(&self) -> io::Result<(Watched, SocketAddrAny)> {
        let address: SocketAddrAny = match self {
            Self::Abstract(name) => SocketAddrUnix::new_abstract_name(name.as_bytes())?.into(),
            Self::File(path) => SocketAddrUnix::new(path)?.into(),
            Self::Tcp(address) => (*address).into(),
        };
        let family = address.address_family();
        let socket = Watched::open(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))?;
        if !self.is_unix() {
            // The handshake writes twice in a row, and Nagle's algorithm would hold the second
            // message for a delayed acknowledgement. Accepted sockets inherit their listener's option.
            sockopt::set_tcp_nodelay(&socket, true)?;
        }
        Ok((socket, address))
    }

    /// Starts to connect. A Unix socket is connected on return.
    pub fn connect(&self) -> io::Result<Watched> {
        let (socket, address) = self.open()?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(cause) => Err(cause.into()),
        }
    }

    pub fn listen(&self) -> io::Result<Watched> {
        let (socket, address) = self.open()?;
        if !self.is_unix() {
            sockopt::set_socket_reuseaddr(&socket, true)?;
        }
        if address.address_family() == AddressFamily::INET6 {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        net::bind(&socket, &address)?;
        net::listen(&socket, BACKLOG)?;
        Ok(socket)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Abstract(_) => f.write_str("its Unix socket"),
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Tcp(address) => write!(f, "{address}"),
        }
    }
}

/// Accepts a connection, and gives the dialler's IP address if it has one.
pub(crate) fn accept(listener: impl AsFd) -> Result<(Watched, Option<IpAddr>), Errno> {
    let mut from = None;
    let socket = Watched::open(|| {
        let socket;
        (socket, from) = net::acceptfrom_with(&listener, FLAGS)?;
        Ok::<_, Errno>(socket)
    })?;
    let from = from.and_then(|from| SocketAddr::try_from(from).ok());
    Ok((socket, from.map(|from| from.ip().to_canonical())))
}

pub(crate) fn local_address(socket: impl AsFd) -> io::Result<SocketAddr> {
    Ok(net::getsockname(socket)?.try_into()?)
}

/// Has the kernel fail an idle socket within `timeout` of its peer's host falling silent.
pub(crate) fn watch_liveness(socket: impl AsFd, timeout: Duration) -> io::Result<()> {
    // The kernel counts in seconds, and gives up only when a probe falls due.
    // It takes no idle time above 32767 s.
    let seconds = timeout.as_secs().clamp(2, 3 * 32767);
    let interval = (seconds / 10).max(1);
    let limit = Duration::from_secs(seconds - interval) - Duration::from_millis(500);
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, Duration::from_secs((seconds / 3).max(1)))?;
    sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(interval))?;
    let limit = if seconds > 3 { limit - Duration::from_secs(interval) } else { limit };
    // This also bounds a connect, which must outlast one lost SYN.
    let limit = limit.max(Duration::from_millis(1500));
    Ok(sockopt::set_tcp_user_timeout(&socket, limit.as_millis() as u32)?)
}

/// What a link's idle connection says. Anything at all on it is news.
pub(crate) enum Parting {
    Left,
    Failed(String),
}

/// Reads an idle connection, and stops watching it once it has spoken.
pub(crate) fn read_idle(socket: &mut Watched, peer_timeout: Duration) -> Option<Parting> {
    let parting = match net::recv(&*socket, &mut [0; 1], RecvFlags::DONTWAIT) {
        Err(Errno::AGAIN | Errno::INTR) => return None,
        Ok((0, _)) => Parting::Left,
        Ok(_) => Parting::Failed("it sent bytes on its idle connection".into()),
        Err(cause) => Parting::Failed(describe_failure(cause, peer_timeout)),
    };
    socket.unwatch();
    Some(parting)
}

/// What a connection's error says about the peer, as a phrase.
pub(crate) fn describe_failure(cause: Errno, peer_timeout: Duration) -> String {
    match cause {
        Errno::CONNRESET | Errno::PIPE => PEER_LEFT.into(),
        Errno::TIMEDOUT | Errno::HOSTUNREACH | Errno::NETUNREACH => format!(
            "its host stopped answering for {} s, which SELVEDGE_PEER_TIMEOUT allows ({cause})",
            peer_timeout.as_secs()
        ),
        _ => format!("its connection failed ({cause})"),
    }
}
