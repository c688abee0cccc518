//! Opens the sockets that connections start on. All are non-blocking and close on exec.

use std::io::IoSlice;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::{fmt, io};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendFlags, SocketAddrAny, SocketAddrUnix,
    SocketFlags, SocketType, sockopt,
};
use selvedge_core::memory::Span;

use crate::Config;
use crate::identity::WorkerId;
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

    pub fn tcp(&self) -> Option<SocketAddr> {
        if let Self::Tcp(address) = self { Some(*address) } else { None }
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
    pub fn connect(&self, source: Option<IpAddr>) -> io::Result<Watched> {
        let (socket, address) = self.open()?;
        if let Some(source) = source {
            net::bind(&socket, &SocketAddr::new(source, 0))?;
        }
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

/// A TCP connection's two addresses, as this side sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ends {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

impl Ends {
    /// Those of a Unix socket.
    pub const NONE: Self = {
        let none = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);
        Self { local: none, remote: none }
    };

    pub fn of(socket: impl AsFd) -> io::Result<Self> {
        let remote = net::getpeername(&socket)?.ok_or(Errno::NOTCONN)?.try_into()?;
        // A listener for both families has IPv4 addresses in IPv6's form.
        let [local, remote] = [local_address(socket)?, remote].map(|mut address: SocketAddr| {
            address.set_ip(address.ip().to_canonical());
            address
        });
        Ok(Self { local, remote })
    }

    pub fn is_loopback(self) -> bool {
        self.local.ip().is_loopback() && self.remote.ip().is_loopback()
    }

    /// Whether the two connections take the same path.
    pub fn is_twin_of(self, other: Self) -> bool {
        (self.local.ip(), self.remote.ip()) == (other.local.ip(), other.remote.ip())
    }
}

impl fmt::Display for Ends {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {} to {}", self.local, self.remote)
    }
}

fn count_of(result: isize) -> Result<usize, Errno> {
    usize::try_from(result)
        .map_err(|_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
}

/// A message of these parts, which are laid out as `iovec`s.
fn message_of(parts: &[Span]) -> libc::msghdr {
    // SAFETY: it is a struct of integers and pointers.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (parts.as_ptr().cast_mut().cast(), parts.len() as _);
    message
}

/// As [`send`], for bytes that others may be changing.
///
/// # Safety
/// The parts must be valid for reading.
#[inline]
pub(crate) unsafe fn send_spans(socket: BorrowedFd<'_>, parts: &[Span]) -> Result<usize, Errno> {
    let (socket, flags) = (socket.as_raw_fd(), libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT);
    // SAFETY: the caller keeps the parts readable. These are no cancellation points, as libc's own would be.
    count_of(unsafe {
        match parts {
            [only] => libc::syscall(
                libc::SYS_sendto,
                socket,
                only.as_ptr(),
                only.len(),
                flags,
                0_usize,
                0_usize,
            ),
            _ => libc::syscall(libc::SYS_sendmsg, socket, &message_of(parts), flags),
        }
    } as isize)
}

/// Fills the parts in turn with what has come.
///
/// # Safety
/// They must be valid for writing.
#[inline]
pub(crate) unsafe fn receive_spans(socket: BorrowedFd<'_>, parts: &[Span]) -> Result<usize, Errno> {
    let (socket, flags) = (socket.as_raw_fd(), libc::MSG_DONTWAIT);
    // SAFETY: the caller keeps the parts writable.
    count_of(unsafe {
        match parts {
            [only] => libc::syscall(
                libc::SYS_recvfrom,
                socket,
                only.as_ptr(),
                only.len(),
                flags,
                0_usize,
                0_usize,
            ),
            _ => libc::syscall(libc::SYS_recvmsg, socket, &mut message_of(parts), flags),
        }
    } as isize)
}

/// Takes what it can without waiting.
#[inline]
pub(crate) fn send(socket: BorrowedFd<'_>, parts: &[IoSlice<'_>]) -> Result<usize, Errno> {
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    match parts {
        [only] => net::send(socket, only, flags),
        _ => net::sendmsg(socket, parts, &mut SendAncillaryBuffer::default(), flags),
    }
}
