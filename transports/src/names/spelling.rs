//! Reads a host, or a `host:port`, in the spellings that `ssh` and `curl` take.

use std::ffi::{CString, c_char, c_int};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use crate::os_error::{explain, is_exhaustion};
use crate::stdio;

/// An error is a phrase that says what is wrong with the text.
type Parsed<T> = Result<T, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostName {
    /// The port is zero. Unlike an `IpAddr`, this holds an IPv6 zone.
    Ip(SocketAddr),
    /// `localhost` or a name under it, which always mean loopback (RFC 6761).
    Localhost,
    /// For the system's resolver, in lower case.
    Name(String),
}

impl HostName {
    /// Asks no name server.
    pub fn parse(text: &str) -> Parsed<Self> {
        let text = text.trim();
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if bare.contains("://") {
            return Err("it is a URL".into());
        }
        if bare.contains('@') {
            return Err("it has a user's name".into());
        }
        if bare.contains(':') { ipv6(bare).map(Self::Ip) } else { name_or_ipv4(bare) }
    }

    /// Whether that is certain without a lookup.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Ip(address) => address.ip().is_loopback(),
            Self::Localhost => true,
            Self::Name(_) => false,
        }
    }
}

/// The port follows the last colon, so an IPv6 address needs no brackets.
pub fn host_and_port(text: &str) -> Parsed<(HostName, u16)> {
    let text = text.trim();
    let split = || {
        let (host, port) = text.rsplit_once(':').ok_or("it has no port")?;
        let host = HostName::parse(host)?;
        let number = port.trim().parse();
        Ok((host, number.map_err(|_| format!("{port:?} is not a port from 0 to 65535"))?))
    };
    split().map_err(|why| match HostName::parse(text) {
        Ok(_) => "it has no port".into(),
        Err(whole) if text.contains("://") => whole,
        Err(_) => why,
    })
}

fn ipv6(text: &str) -> Parsed<SocketAddr> {
    let (digits, zone) = text.split_once('%').map_or((text, None), |(ip, zone)| (ip, Some(zone)));
    let ip: Ipv6Addr = digits
        .parse()
        .map_err(|_| format!("{digits:?} is no IPv6 address, and a name has no colon"))?;
    if let Some(mapped) = ip.to_ipv4_mapped() {
        return Ok((mapped, 0).into());
    }
    Ok(SocketAddrV6::new(ip, 0, 0, zone.map_or(Ok(0), zone_index)?).into())
}

/// A URL writes the percent sign as `%25`. A zone that exists as it is written comes first.
fn zone_index(zone: &str) -> Parsed<u32> {
    let index = interface_index(zone)
        .or_else(|cause| zone.strip_prefix("25").map_or(Err(cause), interface_index));
    index.map_err(|cause| match is_exhaustion(&cause) {
        true => format!("its zone cannot be looked up: {}", explain(cause)),
        false => format!("its zone, {zone:?}, is no interface's name or number on this host"),
    })
}

fn interface_index(zone: &str) -> io::Result<u32> {
    // Both calls open a socket.
    stdio::reserve();
    let (name, mut found) = (CString::new(zone)?, [0; libc::IF_NAMESIZE]);
    // SAFETY: the name is terminated.
    let index = match unsafe { libc::if_nametoindex(name.as_ptr()) } {
        0 => zone.parse().map_err(|_| io::Error::last_os_error())?,
        index => index,
    };
    // SAFETY: the buffer has the length that the call needs.
    let is_unknown = unsafe { libc::if_indextoname(index, found.as_mut_ptr()) }.is_null();
    if is_unknown { Err(io::Error::last_os_error()) } else { Ok(index) }
}

fn name_or_ipv4(text: &str) -> Parsed<HostName> {
    let is_foreign = |letter: &char| !(letter.is_alphanumeric() || "-._".contains(*letter));
    if let Some(letter) = text.chars().find(is_foreign) {
        return Err(format!("a host's name cannot have {letter:?}"));
    }
    let name = text.to_ascii_lowercase();
    let relative = name.strip_suffix('.').unwrap_or(&name);
    if let Some(ip) = ipv4(relative) {
        return Ok(HostName::Ip((ip, 0).into()));
    }
    match relative {
        "" => Err("it has no host".into()),
        _ if relative.split('.').any(str::is_empty) => Err(format!("{text:?} has a stray dot")),
        _ if relative.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') => {
            Err(format!("{text:?} is not an IPv4 address"))
        }
        _ if relative.rsplit('.').next() == Some("localhost") => Ok(HostName::Localhost),
        _ => Ok(HostName::Name(name)),
    }
}

/// Takes one to four parts, each decimal, octal or hexadecimal.
fn ipv4(text: &str) -> Option<Ipv4Addr> {
    unsafe extern "C" {
        fn inet_aton(text: *const c_char, address: *mut libc::in_addr) -> c_int;
    }
    let (text, mut address) = (CString::new(text).ok()?, libc::in_addr { s_addr: 0 });
    // SAFETY: the text is terminated, and the call writes one address.
    let is_valid = unsafe { inet_aton(text.as_ptr(), &mut address) } != 0;
    is_valid.then(|| address.s_addr.to_ne_bytes().into())
}
