//! The handshake's messages. All have one length, so that reading one never takes what follows.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use selvedge_core::remote::RemotePlace;

use crate::address::MAX_IPS;
use crate::identity::{Proof, WorkerId};
pub use crate::path::Reasons;
use crate::verbs::{Fabric, MAX_PORTS, PortInfo, Terms};

pub const LEN: usize = 512;
pub const MAGIC: [u8; 4] = *b"SELV";
const MAX_TEXT: usize = 400;
/// Where two reasons, or a reason and much else, share a message.
const MAX_NO_SHM: usize = 160;
const MAX_NO_VERBS: usize = 300;
const MAX_HOST: usize = 128;

pub type Bytes = [u8; LEN];
pub type Nonce = [u8; 16];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Hello(Hello),
    Challenge {
        version: u16,
        features: u64,
        nonce: Nonce,
        id: WorkerId,
        /// TLS comes next, since one side or the other wants it.
        encrypts: bool,
    },
    Proof {
        profile: Profile,
        proof: Proof,
    },
    /// Opens the Unix socket of a link on shm.
    Join {
        attempt_id: u64,
        proof: Proof,
    },
    Joined {
        proof: Proof,
    },
    /// This connection is to carry the frames.
    Tcp(Reasons),
    /// The acceptor does not have the link that a lane was dialled for.
    NoLink,
    Ready,
    Go,
    /// The two workers have a link already.
    Duplicate,
    /// The acceptor has no descriptor to spare until its other handshakes end.
    Busy,
    /// `wrong_worker` means that the dialler was looking for someone else.
    Refuse {
        wrong_worker: bool,
        reason: String,
    },
    /// The dialler's RDMA ports, best first.
    Ports(Vec<PortInfo>),
    /// One end of a queue pair. `choice` is a place in the dialler's list.
    Pair {
        choice: u8,
        terms: Terms,
        no_shm: String,
    },
    /// The acceptor's probe has crossed.
    Crossed,
    NoVerbs {
        failed: bool,
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub versions: [u16; 2],
    pub features: u64,
    pub nonce: Nonce,
    pub from: WorkerId,
    /// The worker whose address the dialler has, or `None` if it dialled a `host:port`.
    pub to: Option<WorkerId>,
    pub wants_tls: bool,
    /// The link that this is a further lane of, or zero.
    pub link: u64,
}

/// What a side says of itself once it is authenticated.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub shm: bool,
    pub tcp: bool,
    pub verbs: bool,
    /// Departed peers' messages fill its budget, so the link starts with no credit towards it.
    pub is_full: bool,
    /// The connection is to make a new queue pair for a link, and not a lane.
    pub wants_pair: bool,
    pub kernel: [u8; 8],
    /// The acceptor's number for this handshake, which the join quotes.
    pub attempt_id: u64,
    /// Used only to name the peer.
    pub pid: u32,
    pub host: String,
    /// Its own end of this connection, which differs from what the other side sees behind a NAT or a proxy.
    pub local: Option<SocketAddr>,
    /// Where it takes further lanes.
    pub port: u16,
    pub ips: Vec<IpAddr>,
}

fn ip_bytes(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

fn place_bytes(place: RemotePlace) -> Vec<u8> {
    [&place.address.to_le_bytes()[..], &place.key.to_le_bytes()].concat()
}

fn port_info_bytes(port_info: &PortInfo) -> Vec<u8> {
    let PortInfo { fabric, gid, prefix_len, lid, manager_lid, pkey, mtu, gbps, .. } = *port_info;
    let flags = u8::from(port_info.needs_global) | u8::from(port_info.is_named) << 1;
    let PortInfo { rank, distance, rail, .. } = *port_info;
    let small = [fabric as u8, flags, prefix_len, mtu.ilog2() as u8, rank, distance, rail];
    let wide = [lid, manager_lid, pkey, gbps].map(u16::to_le_bytes);
    [&gid.octets()[..], &small, wide.as_flattened()].concat()
}

fn terms_bytes(terms: &Terms) -> Vec<u8> {
    let Terms { pair_number, sequence, index, buffer, max_message, window, reads, .. } = *terms;
    let wide = [pair_number, sequence, index, buffer, max_message].map(u32::to_le_bytes);
    let places = [terms.epoch, terms.probe_page].map(place_bytes).concat();
    let small = [window, reads[0], reads[1], terms.is_relaxed.into()];
    [&port_info_bytes(&terms.port_info), wide.as_flattened(), &small, &places].concat()
}

fn text_bytes(text: &str, most: usize) -> Vec<u8> {
    let end = (0..=text.len().min(most)).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    [&(end as u16).to_le_bytes(), &text.as_bytes()[..end]].concat()
}

impl Message {
    pub fn encode(&self) -> Bytes {
        let fields = match self {
            Self::Hello(Hello {
                versions: [low, high],
                features,
                nonce,
                from,
                to,
                wants_tls,
                link,
            }) => [
                &[1][..],
                &low.to_le_bytes(),
                &high.to_le_bytes(),
                &features.to_le_bytes(),
                nonce,
                &from.0,
                &[to.is_some().into()],
                &to.unwrap_or_default().0,
                &[(*wants_tls).into()],
                &link.to_le_bytes(),
            ]
            .concat(),
            Self::Challenge { version, features, nonce, id, encrypts } => {
                let encrypts = [(*encrypts).into()];
                [&[2][..], &version.to_le_bytes(), &features.to_le_bytes(), nonce, &id.0, &encrypts]
                    .concat()
            }
            Self::Proof {
                profile:
                    Profile {
                        shm,
                        tcp,
                        verbs,
                        is_full,
                        wants_pair,
                        kernel,
                        attempt_id,
                        pid,
                        host,
                        local,
                        port,
                        ips,
                    },
                proof,
            } => [
                &[3][..],
                proof,
                &[u8::from(*shm)
                    | u8::from(*tcp) << 1
                    | u8::from(*verbs) << 2
                    | u8::from(*is_full) << 3
                    | u8::from(*wants_pair) << 4],
                kernel,
                &attempt_id.to_le_bytes(),
                &pid.to_le_bytes(),
                &text_bytes(host, MAX_HOST),
                &local.map_or([0; 16], |local| ip_bytes(local.ip())),
                &local.map_or(0, |local| local.port()).to_le_bytes(),
                &port.to_le_bytes(),
                &[ips.len() as u8],
                ips.iter().map(|&ip| ip_bytes(ip)).collect::<Vec<_>>().as_flattened(),
            ]
            .concat(),
            Self::Join { attempt_id, proof } => {
                [&[4][..], proof, &attempt_id.to_le_bytes()].concat()
            }
            Self::NoLink => vec![16],
            Self::Tcp(Reasons { no_shm, no_verbs, verbs_failed }) => [
                &[15][..],
                &text_bytes(no_shm, MAX_NO_SHM),
                &text_bytes(no_verbs, MAX_NO_VERBS),
                &[(*verbs_failed).into()],
            ]
            .concat(),
            Self::Joined { proof } => [&[5][..], proof].concat(),
            Self::Ready => vec![6],
            Self::Go => vec![7],
            Self::Duplicate => vec![8],
            Self::Refuse { wrong_worker, reason } => {
                [&[9, (*wrong_worker).into()][..], &text_bytes(reason, MAX_TEXT)].concat()
            }
            Self::Ports(port_infos) => {
                let head = [10, port_infos.len() as u8];
                head.into_iter().chain(port_infos.iter().flat_map(port_info_bytes)).collect()
            }
            Self::Pair { choice, terms, no_shm } => {
                [vec![11, *choice], terms_bytes(terms), text_bytes(no_shm, MAX_NO_SHM)].concat()
            }
            Self::Crossed => vec![12],
            Self::Busy => vec![14],
            Self::NoVerbs { failed, reason } => {
                [vec![13, (*failed).into()], text_bytes(reason, MAX_TEXT)].concat()
            }
        };
        let mut bytes = [0; LEN];
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[4..][..fields.len()].copy_from_slice(&fields);
        bytes
    }

    /// Bytes after the last field are ignored, so that later releases can add fields.
    pub fn decode(bytes: &Bytes) -> Option<Self> {
        let mut fields = Fields(bytes.strip_prefix(&MAGIC)?);
        Some(match fields.byte()? {
            1 => Self::Hello(Hello {
                versions: [u16::from_le_bytes(fields.take()?), u16::from_le_bytes(fields.take()?)],
                features: u64::from_le_bytes(fields.take()?),
                nonce: fields.take()?,
                from: WorkerId(fields.take()?),
                to: (fields.byte()? != 0).then_some(WorkerId(fields.take()?)),
                wants_tls: fields.byte()? != 0,
                link: u64::from_le_bytes(fields.take()?),
            }),
            2 => Self::Challenge {
                version: u16::from_le_bytes(fields.take()?),
                features: u64::from_le_bytes(fields.take()?),
                nonce: fields.take()?,
                id: WorkerId(fields.take()?),
                encrypts: fields.byte()? != 0,
            },
            3 => {
                let (proof, transports) = (fields.take()?, fields.byte()?);
                let profile = Profile {
                    shm: transports & 1 != 0,
                    tcp: transports & 2 != 0,
                    verbs: transports & 4 != 0,
                    is_full: transports & 8 != 0,
                    wants_pair: transports & 16 != 0,
                    kernel: fields.take()?,
                    attempt_id: u64::from_le_bytes(fields.take()?),
                    pid: u32::from_le_bytes(fields.take()?),
                    host: fields.text(MAX_HOST)?,
                    local: Some(SocketAddr::new(fields.ip()?, u16::from_le_bytes(fields.take()?)))
                        .filter(|local| local.port() != 0),
                    port: u16::from_le_bytes(fields.take()?),
                    ips: fields.ips()?,
                };
                Self::Proof { profile, proof }
            }
            4 => {
                Self::Join { proof: fields.take()?, attempt_id: u64::from_le_bytes(fields.take()?) }
            }
            5 => Self::Joined { proof: fields.take()? },
            6 => Self::Ready,
            7 => Self::Go,
            8 => Self::Duplicate,
            9 => Self::Refuse { wrong_worker: fields.byte()? != 0, reason: fields.text(MAX_TEXT)? },
            10 => {
                let count = fields.byte().filter(|&count| usize::from(count) <= MAX_PORTS)?;
                Self::Ports((0..count).map(|_| fields.port_info()).collect::<Option<_>>()?)
            }
            11 => Self::Pair {
                choice: fields.byte()?,
                terms: fields.terms()?,
                no_shm: fields.text(MAX_NO_SHM)?,
            },
            12 => Self::Crossed,
            13 => Self::NoVerbs { failed: fields.byte()? != 0, reason: fields.text(MAX_TEXT)? },
            14 => Self::Busy,
            15 => Self::Tcp(Reasons {
                no_shm: fields.text(MAX_NO_SHM)?,
                no_verbs: fields.text(MAX_NO_VERBS)?,
                verbs_failed: fields.byte()? != 0,
            }),
            16 => Self::NoLink,
            _ => return None,
        })
    }
}

/// The part of a proof message that its proof covers: all that follows the proof.
pub(super) fn signed_part(bytes: &Bytes) -> &[u8] {
    &bytes[MAGIC.len() + 1 + size_of::<Proof>()..]
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    fn byte(&mut self) -> Option<u8> {
        self.take().map(u8::from_le_bytes)
    }

    fn ip(&mut self) -> Option<IpAddr> {
        self.take::<16>().map(|bytes| Ipv6Addr::from(bytes).to_canonical())
    }

    fn ips(&mut self) -> Option<Vec<IpAddr>> {
        let count = self.byte().filter(|&count| usize::from(count) <= MAX_IPS)?;
        (0..count).map(|_| self.ip()).collect()
    }

    fn place(&mut self) -> Option<RemotePlace> {
        let address = u64::from_le_bytes(self.take()?);
        Some(RemotePlace::new(address, u32::from_le_bytes(self.take()?)))
    }

    fn port_info(&mut self) -> Option<PortInfo> {
        let gid = self.take::<16>()?.into();
        let [fabric, flags, prefix_len, mtu, rank, distance, rail] = self.take()?;
        let mut wide = || self.take().map(u16::from_le_bytes);
        Some(PortInfo {
            fabric: *[Fabric::InfiniBand, Fabric::RoceV1, Fabric::RoceV2]
                .get(usize::from(fabric))?,
            gid,
            prefix_len,
            lid: wide()?,
            manager_lid: wide()?,
            pkey: wide()?,
            mtu: 1 << mtu.clamp(8, 15),
            gbps: wide()?,
            needs_global: flags & 1 != 0,
            is_named: flags & 2 != 0,
            rank,
            distance,
            rail,
        })
    }

    fn terms(&mut self) -> Option<Terms> {
        let port_info = self.port_info()?;
        let mut wide = || self.take().map(u32::from_le_bytes);
        Some(Terms {
            port_info,
            pair_number: wide()?,
            sequence: wide()?,
            index: wide()?,
            buffer: wide()?,
            max_message: wide()?,
            window: self.byte()?,
            reads: self.take()?,
            is_relaxed: self.byte()? != 0,
            epoch: self.place()?,
            probe_page: self.place()?,
        })
    }

    /// A peer's words end up in logs and terminals, so they may not hold control characters.
    fn text(&mut self, most: usize) -> Option<String> {
        let len = usize::from(u16::from_le_bytes(self.take()?));
        let (text, rest) = self.0.split_at_checked(len).filter(|_| len <= most)?;
        self.0 = rest;
        Some(str::from_utf8(text).ok()?.replace(char::is_control, "?"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_reads_back() {
        let (id, proof) = (WorkerId([1; 16]), [2; 32]);
        let hello = Hello {
            versions: [1, 3],
            features: 9,
            nonce: [4; 16],
            from: id,
            to: None,
            wants_tls: true,
            link: 11,
        };
        let host = "é".repeat(MAX_HOST / 2);
        let profile = Profile {
            shm: true,
            tcp: false,
            verbs: true,
            is_full: true,
            wants_pair: true,
            kernel: [5; 8],
            attempt_id: 6,
            pid: 7,
            host,
            local: "10.0.0.1:80".parse().ok(),
            port: 8,
            ips: vec!["fd00::1".parse().unwrap(); MAX_IPS],
        };
        let (no_shm, no_verbs) = ("s".repeat(MAX_NO_SHM), "v".repeat(MAX_NO_VERBS));
        let reasons = Reasons { no_shm: no_shm.clone(), no_verbs, verbs_failed: true };
        let port_info = PortInfo {
            fabric: Fabric::RoceV2,
            gid: "fd00::7".parse().unwrap(),
            prefix_len: 64,
            lid: 1,
            manager_lid: 2,
            pkey: 0x8003,
            mtu: 1024,
            gbps: 400,
            needs_global: false,
            is_named: true,
            rank: 4,
            distance: 5,
            rail: 6,
        };
        let terms = Terms {
            port_info,
            pair_number: 1,
            sequence: 2,
            index: 3,
            buffer: 4,
            window: 5,
            reads: [6, 7],
            is_relaxed: true,
            max_message: 8,
            epoch: RemotePlace::new(9, 10),
            probe_page: RemotePlace::new(11, 12),
        };
        for message in [
            Message::Hello(Hello { to: Some(WorkerId([8; 16])), ..hello.clone() }),
            Message::Hello(hello),
            Message::Challenge { version: 1, features: 2, nonce: [3; 16], id, encrypts: true },
            Message::Proof { profile, proof },
            Message::Join { attempt_id: 1, proof },
            Message::Tcp(reasons),
            Message::NoLink,
            Message::Ports(vec![port_info; MAX_PORTS]),
            Message::Pair { choice: 3, terms, no_shm },
            Message::Crossed,
            Message::NoVerbs { failed: true, reason: "none".into() },
            Message::Joined { proof },
            Message::Ready,
            Message::Go,
            Message::Duplicate,
            Message::Busy,
            Message::Refuse { wrong_worker: true, reason: "no".into() },
        ] {
            assert_eq!(Message::decode(&message.encode()), Some(message));
        }
    }

    #[test]
    fn a_peers_text_is_cut_to_fit_and_cannot_steer_a_terminal() {
        let refusal = |reason: String| Message::Refuse { wrong_worker: false, reason };
        let sent = refusal(format!("\x1b[2J\n{}", "é".repeat(LEN)));
        assert_eq!(
            Message::decode(&sent.encode()),
            Some(refusal(format!("?[2J?{}", "é".repeat(197))))
        );
    }
}
