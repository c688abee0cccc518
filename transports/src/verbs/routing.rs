//! Asks the kernel whether it has a route for a RoCE address.
//!
//! It routes RoCE by source address and interface, so each rail may have a table of its own. A socket
//! cannot tell: once it is bound to an interface, the kernel takes every address for a neighbour.

use std::net::IpAddr;
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_LEN: usize = 16;
/// Asks for the table's own entry, so that there is an error if it has none.
const FIB_MATCH: u32 = 0x2000;

pub(super) struct Routes(Option<OwnedFd>);

impl Routes {
    pub fn open() -> Self {
        let open = || {
            net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)
        };
        Self(crate::stdio::open(open).ok())
    }

    /// No packet is sent.
    pub fn lead(&self, from: IpAddr, interface_index: u32, to: IpAddr) -> bool {
        let Some(socket) = &self.0 else { return false };
        let mut answer = [0; HEADER_LEN];
        // The kernel has answered by the time that the send returns, and discards what is not read.
        net::send(socket, &request(from, interface_index, to), SendFlags::empty()).is_ok()
            && net::recv(socket, &mut answer, RecvFlags::DONTWAIT).is_ok()
            && answer[4..6] == libc::RTM_NEWROUTE.to_ne_bytes()
    }
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

/// An `nlmsghdr`, an `rtmsg` and its attributes, as rtnetlink(7) has them.
fn request(from: IpAddr, interface_index: u32, to: IpAddr) -> Vec<u8> {
    let (family, bits) = if to.is_ipv4() { (libc::AF_INET, 32) } else { (libc::AF_INET6, 128) };
    let mut body = vec![family as u8, bits, bits, 0, 0, 0, 0, 0];
    body.extend(FIB_MATCH.to_ne_bytes());
    for (kind, value) in [
        (libc::RTA_DST, octets(to)),
        (libc::RTA_SRC, octets(from)),
        (libc::RTA_OIF, interface_index.to_ne_bytes().into()),
    ] {
        body.extend([4 + value.len() as u16, kind].map(u16::to_ne_bytes).as_flattened());
        body.extend(value);
    }
    let len = ((HEADER_LEN + body.len()) as u32).to_ne_bytes();
    let purpose = [libc::RTM_GETROUTE, libc::NLM_F_REQUEST as u16].map(u16::to_ne_bytes);
    [&len, purpose.as_flattened(), &[0; 8], &body].concat()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Rail 0 has a table of its own, rail 1 a default route that is never the best, and rail 2 neither.
    const NETWORK: &str = "
        for n in 0 1 2 3; do
            ip link add rail$n index 1$n type veth peer name switch$n index 2$n
            ip address add 10.$n.1.1/31 dev rail$n
            ip link set rail$n up && ip link set switch$n up
        done
        ip rule add from 10.0.1.1 table 100
        ip route add 10.0.0.0/16 via 10.0.1.0 table 100
        ip route add default via 10.1.1.0 metric 200
        ip route add default via 10.3.1.0 metric 100";

    #[test]
    fn a_route_is_found_by_source_and_interface() {
        if std::env::var_os("HAS_RAILS").is_none() {
            let test = std::thread::current().name().unwrap().to_owned();
            let output = Command::new("unshare")
                .args(["--map-root-user", "--net", "sh", "-ec"])
                .args([&format!("{NETWORK}\nexec \"$@\""), "sh"])
                .arg(std::env::current_exe().unwrap())
                .args(["--exact", &test])
                .env("HAS_RAILS", "")
                .output()
                .unwrap();
            return assert!(
                String::from_utf8_lossy(&output.stdout).contains("1 passed"),
                "{output:?}"
            );
        }
        let routes = Routes::open();
        let leads = |rail: u8, to: [u8; 4]| {
            routes.lead([10, rail, 1, 1].into(), 10 + u32::from(rail), to.into())
        };
        assert_eq!([0, 1, 2].map(|rail| leads(rail, [10, rail, 2, 1])), [true, true, false]);
        assert!(!leads(0, [10, 1, 2, 1]), "its table has only its own rail");
    }
}
