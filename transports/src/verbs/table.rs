//! The adapters' tables, as plain data.

use std::net::{IpAddr, Ipv6Addr};
use std::{fmt, io};

/// A partition key's membership bit.
pub(super) const FULL_MEMBER: u16 = 0x8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    InfiniBand,
    RoceV1,
    RoceV2,
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Port {
    pub device: String,
    pub number: u8,
    pub is_active: bool,
    pub is_ethernet: bool,
    pub lid: u16,
    /// The subnet manager's LID.
    pub manager_lid: u16,
    /// An InfiniBand port that cannot route by LID alone, as a virtual function may be.
    pub needs_global: bool,
    pub mtu: u16,
    pub gbps: u16,
    pub max_message: u32,
    /// The one that the site has set for RoCE, or 0.
    pub traffic_class: u8,
    /// By index.
    pub pkeys: Vec<u16>,
    /// Without the table's holes.
    pub gids: Vec<Gid>,
    /// On InfiniBand, the IP interfaces that the port carries.
    pub interfaces: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Gid {
    pub index: u8,
    pub value: Ipv6Addr,
    pub fabric: Fabric,
    /// The kernel's number for the interface, which may be in another network namespace.
    pub interface_index: u32,
    /// The interface's name and the length of its subnet's prefix, if this namespace has it.
    pub interface: Option<(String, u8)>,
}

/// Reads a port's table of `len` GIDs, as far as an address handle's one-byte index reaches.
///
/// It asks for each entry by itself. Where libibverbs reads sysfs, a query of the whole table fails
/// if any entry belongs to another network namespace.
pub(super) fn read_gids(len: usize, query: impl Fn(u8) -> io::Result<Gid>) -> io::Result<Vec<Gid>> {
    let entries: Vec<_> = (0..=u8::MAX).take(len).map(query).collect();
    let is_unsupported = |entry: &io::Result<Gid>| {
        entry.as_ref().is_err_and(|cause| cause.raw_os_error() == Some(libc::EOPNOTSUPP))
    };
    if len > 0 && entries.iter().all(is_unsupported) {
        let text = "its GID table cannot be read; that needs rdma-core 32 or later";
        return Err(io::Error::other(text));
    }
    Ok(entries.into_iter().flatten().collect())
}

impl Port {
    /// As settings and messages write it.
    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.number)
    }
}

/// One port under one address, as a peer hears of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortInfo {
    pub fabric: Fabric,
    pub gid: Ipv6Addr,
    /// In bits of the IP address, on RoCE.
    pub prefix_len: u8,
    pub lid: u16,
    pub manager_lid: u16,
    pub pkey: u16,
    pub mtu: u16,
    pub gbps: u16,
    /// On InfiniBand, the port or the settings need a global header, so both sides use one.
    pub needs_global: bool,
    /// The user chose it, so it is tried even where no route is known.
    pub is_named: bool,
    /// Its place in `SELVEDGE_DEVICES`.
    pub rank: u8,
    /// From the worker's CPU. Lower is nearer.
    pub distance: u8,
    /// Its place among its host's ports of the same kind and speed.
    pub rail: u8,
}

impl PortInfo {
    /// What the GID stands for on RoCE.
    pub(crate) fn ip(&self) -> IpAddr {
        self.gid.to_canonical()
    }
}

impl fmt::Display for PortInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fabric {
            Fabric::InfiniBand => write!(f, "InfiniBand, LID {}", self.lid),
            fabric => write!(f, "{fabric}, {}", self.ip()),
        }
    }
}

/// A port, with what only its own side needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Candidate {
    pub port_info: PortInfo,
    pub device: String,
    pub port: u8,
    pub gid_index: u8,
    pub interface_index: u32,
    pub pkey_index: u16,
    pub traffic_class: u8,
    pub max_message: u32,
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} ({}, GID {})", self.device, self.port, self.port_info, self.gid_index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The indexes that are found in a table whose entries give these errors, or 0 for none.
    fn found_in(table: &[i32]) -> io::Result<Vec<u8>> {
        let (value, fabric) = (Ipv6Addr::LOCALHOST, Fabric::RoceV2);
        let query = |index| match table[usize::from(index)] {
            0 => Ok(Gid { index, value, fabric, interface_index: 1, interface: None }),
            error => Err(io::Error::from_raw_os_error(error)),
        };
        Ok(read_gids(table.len(), query)?.iter().map(|gid| gid.index).collect())
    }

    #[test]
    fn holes_and_other_namespaces_entries_hide_no_other_gid() {
        assert_eq!(found_in(&[libc::ENODEV, 0, libc::ENODATA, libc::EINVAL, 0]).unwrap(), [1, 4]);
        assert!(found_in(&[libc::ENODEV; 4]).unwrap().is_empty());
        assert_eq!(found_in(&[0; 1024]).unwrap().len(), 256);
    }

    #[test]
    fn only_a_library_without_the_call_is_blamed() {
        assert!(found_in(&[libc::EOPNOTSUPP; 4]).unwrap_err().to_string().contains("rdma-core"));
    }
}
