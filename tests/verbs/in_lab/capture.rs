//! What the lab's adapters really put on the wire.

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, FromRawFd};

const UDP: u8 = 17;
const ROCE_PORT: [u8; 2] = 4791_u16.to_be_bytes();

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Packet {
    pub source: IpAddr,
    pub traffic_class: u8,
}

fn parse(ip: &[u8; 64]) -> Option<Packet> {
    let (protocol, udp, source, traffic_class) = match ip[0] >> 4 {
        4 => (ip[9], &ip[20..], <[u8; 4]>::try_from(&ip[12..16]).ok()?.into(), ip[1]),
        6 => {
            let source = <[u8; 16]>::try_from(&ip[8..24]).ok()?.into();
            (ip[6], &ip[40..], source, ip[0] << 4 | ip[1] >> 4)
        }
        _ => return None,
    };
    (protocol == UDP && udp[2..4] == ROCE_PORT).then_some(Packet { source, traffic_class })
}

/// The distinct kinds among the first RoCE packets that cross the wire while `work` runs.
pub fn packets_during(work: impl FnOnce()) -> Vec<Packet> {
    let kind = libc::SOCK_DGRAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // SAFETY: the descriptor is new, and the address is as long as the call is told.
    let mut socket = unsafe {
        let fd = libc::socket(libc::AF_PACKET, kind, 0);
        assert!(fd >= 0);
        let socket = File::from_raw_fd(fd);
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
            sll_ifindex: libc::if_nametoindex(c"lab0".as_ptr()) as i32,
            ..std::mem::zeroed()
        };
        let len = size_of_val(&address) as u32;
        assert_eq!(libc::bind(socket.as_raw_fd(), (&raw const address).cast(), len), 0);
        socket
    };
    work();
    let (mut packets, mut head) = (Vec::new(), [0; 64]);
    while socket.read(&mut head).is_ok() {
        packets.extend(parse(&head));
    }
    packets.sort();
    packets.dedup();
    packets
}
