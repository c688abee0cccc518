//! Chooses and ranks the IP addresses that a worker advertises.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::path::Path;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use selvedge_core::{Error, ErrorKind, error};

use crate::os_error::{is_exhaustion, system_error};
use crate::socket;
use crate::stack::with_large_stack;
use crate::stdio;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Interface {
    pub name: String,
    pub ip: IpAddr,
    pub prefix_len: u8,
    /// Megabits a second for an adapter, which may not know, and `None` for a bridge or the like.
    pub adapter_speed: Option<u32>,
}

impl Interface {
    pub fn has_in_subnet(&self, ip: IpAddr) -> bool {
        let differences = match (self.ip, ip) {
            (IpAddr::V4(own), IpAddr::V4(other)) => {
                u128::from(own.to_bits() ^ other.to_bits()) << 96
            }
            (IpAddr::V6(own), IpAddr::V6(other)) => own.to_bits() ^ other.to_bits(),
            _ => return false,
        };
        differences.leading_zeros() >= self.prefix_len.into()
    }
}

/// Addresses for documentation, which only a default route leads to.
const FAR_AWAY: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 1)),
];

/// The interfaces to advertise, best first. `rdma_ports` is asked only about a name that is no
/// interface's.
pub(crate) fn detect(
    devices: &[String],
    rdma_ports: impl FnOnce() -> Vec<String>,
) -> Result<Vec<Interface>, Error> {
    let found = if_addrs::get_if_addrs().or_else(|cause| {
        if is_exhaustion(&cause) {
            return Err(system_error("list network interfaces", cause));
        }
        crate::note!(Warn, "cannot list network interfaces ({cause}); set SELVEDGE_ADVERTISE");
        Ok(Vec::new())
    })?;
    let usable = found.into_iter().filter(|found| found.is_oper_up() || found.is_loopback());
    let described = usable.map(|found| {
        let folder = Path::new("/sys/class/net").join(&found.name);
        let speed = || std::fs::read_to_string(folder.join("speed")).ok()?.trim().parse().ok();
        let adapter_speed = speed().or(folder.join("device").exists().then_some(0));
        let is_virtual = folder.join("bridge").exists();
        Interface {
            ip: found.ip(),
            prefix_len: match &found.addr {
                if_addrs::IfAddr::V4(address) => address.prefixlen,
                if_addrs::IfAddr::V6(address) => address.prefixlen,
            },
            name: found.name,
            adapter_speed: adapter_speed.filter(|_| !is_virtual),
        }
    });
    let mut ranked = rank(described.collect(), devices, rdma_ports)?;
    if let Some(ip) =
        (ranked.len() > 1).then(|| FAR_AWAY.into_iter().find_map(source_for)).flatten()
    {
        keep_in_reach(&mut ranked, ip);
    }
    Ok(ranked)
}

/// Moves the address that has the default route so far up that even a short address has room for it.
fn keep_in_reach(ranked: &mut [Interface], ip: IpAddr) {
    let place = usize::from(ip.is_ipv4() || ranked[0].ip.is_ipv4());
    if let Some(at) = ranked.iter().position(|found| found.ip == ip).filter(|&at| at > place) {
        ranked[place..=at].rotate_right(1);
    }
}

/// Where to dial an advertised IP. A link-local one may lie behind any of this host's interfaces.
pub(crate) fn in_each_zone(ip: IpAddr, port: u16) -> Vec<SocketAddr> {
    match ip {
        IpAddr::V6(ip) if ip.is_unicast_link_local() => {
            indexes().into_iter().map(|zone| SocketAddrV6::new(ip, port, 0, zone).into()).collect()
        }
        _ => vec![(ip, port).into()],
    }
}

/// Of every interface. `if_addrs` leaves out one whose only address is link-local.
fn indexes() -> Vec<u32> {
    stdio::reserve();
    // SAFETY: the call takes nothing.
    let list = with_large_stack(|| unsafe { libc::if_nameindex() });
    if list.is_null() {
        return Vec::new();
    }
    // SAFETY: the list ends with an index of zero, and nothing after that is read.
    let index_at = |at| unsafe { (*list.add(at)).if_index };
    let indexes = (0..).map(index_at).take_while(|&index| index != 0).collect();
    // SAFETY: the list is not used again.
    unsafe { libc::if_freenameindex(list) };
    indexes
}

fn rank(
    mut all: Vec<Interface>,
    devices: &[String],
    rdma_ports: impl FnOnce() -> Vec<String>,
) -> Result<Vec<Interface>, Error> {
    // Such an address means nothing without a scope, which only the dialler's host could give.
    all.retain(|found| !matches!(found.ip, IpAddr::V6(ip) if ip.is_unicast_link_local()));
    let is = |found: &Interface, device: &String| found.name.eq_ignore_ascii_case(device);
    // Loopback may be down, as in a new namespace, and still means "this host only".
    let exists = |device: &String| {
        device.eq_ignore_ascii_case("lo") || all.iter().any(|found| is(found, device))
    };
    let (devices, others): (Vec<String>, Vec<String>) = devices.iter().cloned().partition(exists);
    let ports = if others.is_empty() { Vec::new() } else { rdma_ports() };
    let is_port = |name: &String| ports.iter().any(|port| names_port(name, port));
    if let Some(missing) = others.iter().find(|name| !is_port(name)) {
        let mut names: Vec<&str> = all.iter().map(|found| found.name.as_str()).collect();
        names.extend(ports.iter().map(String::as_str));
        names.sort_unstable();
        names.dedup();
        let text = format!(
            "SELVEDGE_DEVICES names {missing:?}, which is neither an RDMA port nor an interface \
             that is up and has an address; the choices here are: {}",
            names.join(", ")
        );
        return Err(error::new(ErrorKind::InvalidSetting, text));
    }
    let position = |found: &Interface| devices.iter().position(|device| is(found, device));
    all.retain(|found| position(found).is_some() || devices.is_empty() && !found.ip.is_loopback());
    all.sort_by_key(|found| (position(found), Reverse(found.adapter_speed), found.ip.is_ipv6()));
    Ok(all)
}

/// The address that the kernel would send from. It sends nothing.
pub(crate) fn source_for(ip: IpAddr) -> Option<IpAddr> {
    let family = if ip.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let open = || net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    let socket = stdio::open(open).ok()?;
    net::connect(&socket, &SocketAddr::new(ip, 9)).ok()?;
    socket::local_address(&socket).ok().map(|address| address.ip())
}

/// Whether `name` is `mlx5_0` or `mlx5_0:1`, for the port `mlx5_0:1`.
pub(crate) fn names_port(name: &str, port: &str) -> bool {
    let device = port.rsplit_once(':').map_or(port, |(device, _)| device);
    name.eq_ignore_ascii_case(device) || name.eq_ignore_ascii_case(port)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranked(devices: &[&str]) -> Result<Vec<String>, Error> {
        let host = [
            ("lo", "127.0.0.1", None),
            ("docker0", "172.17.0.1", None),
            ("eno1", "10.0.0.5", Some(1000)),
            ("ib0", "fe80::1", Some(100_000)),
            ("ib0", "fd00::5", Some(100_000)),
            ("ib0", "10.1.0.5", Some(100_000)),
        ];
        let all = host.map(|(name, ip, adapter_speed)| Interface {
            name: name.into(),
            ip: ip.parse().unwrap(),
            prefix_len: 24,
            adapter_speed,
        });
        let devices: Vec<String> = devices.iter().map(|name| name.to_string()).collect();
        let ports = || vec!["mlx5_0:1".into()];
        Ok(rank(all.to_vec(), &devices, ports)?.iter().map(|found| found.ip.to_string()).collect())
    }

    #[test]
    fn fast_adapters_come_first_and_bridges_last() {
        assert_eq!(ranked(&[]).unwrap(), ["10.1.0.5", "fd00::5", "10.0.0.5", "172.17.0.1"]);
    }

    #[test]
    fn named_devices_are_used_in_the_order_given() {
        assert_eq!(ranked(&["ENO1", "lo"]).unwrap(), ["10.0.0.5", "127.0.0.1"]);
    }

    #[test]
    fn naming_only_rdma_ports_leaves_the_interfaces_to_be_chosen() {
        assert_eq!(ranked(&["MLX5_0", "mlx5_0:1"]).unwrap(), ranked(&[]).unwrap());
        assert_eq!(ranked(&["mlx5_0", "eno1"]).unwrap(), ["10.0.0.5"]);
        assert!(ranked(&["mlx5_0:2"]).is_err());
    }

    #[test]
    fn loopback_can_be_named_while_it_is_down() {
        assert_eq!(rank(Vec::new(), &["lo".into()], Vec::new).unwrap(), []);
    }

    #[test]
    fn an_unknown_device_is_an_error_with_the_choices() {
        let text = ranked(&["eth9"]).unwrap_err().to_string();
        assert!(
            text.contains("\"eth9\"") && text.ends_with("docker0, eno1, ib0, lo, mlx5_0:1"),
            "{text}"
        );
    }
}
