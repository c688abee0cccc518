//! The adapters' tables, as plain data.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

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

impl Port {
    /// As settings and messages write it.
    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.number)
    }
}

/// One port under one address, as a peer hears of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outlet {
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
}

impl Outlet {
    /// What the GID stands for on RoCE.
    pub(crate) fn ip(&self) -> IpAddr {
        self.gid.to_canonical()
    }
}

impl fmt::Display for Outlet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fabric {
            Fabric::InfiniBand => write!(f, "InfiniBand, LID {}", self.lid),
            fabric => write!(f, "{fabric}, {}", self.ip()),
        }
    }
}

/// An outlet, with what only its own side needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Candidate {
    pub outlet: Outlet,
    pub device: String,
    pub port: u8,
    pub gid_index: u8,
    pub pkey_index: u16,
    pub max_message: u32,
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} ({}, GID {})", self.device, self.port, self.outlet, self.gid_index)
    }
}
