//! The handshake's messages. All have one length, so that reading one never takes what follows.

use crate::identity::{Proof, WorkerId};

pub const LEN: usize = 512;
pub const MAGIC: [u8; 4] = *b"SELV";
const MAX_TEXT: usize = 400;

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
    },
    Proof {
        profile: Profile,
        proof: Proof,
    },
    /// Opens the socket that will carry the link. `no_shm` says why, if it is TCP.
    Join {
        ticket: u64,
        proof: Proof,
        no_shm: String,
    },
    Joined {
        proof: Proof,
    },
    Ready,
    Go,
    /// The two workers have a link already.
    Duplicate,
    /// `wrong_worker` means that the dialler was looking for someone else.
    Refuse {
        wrong_worker: bool,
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
}

/// What a side says of itself once it is authenticated.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub shm: bool,
    pub tcp: bool,
    pub kernel: [u8; 8],
    /// The acceptor's number for this handshake, which the join quotes.
    pub ticket: u64,
    /// Used only to name the peer.
    pub pid: u32,
    pub host: String,
}

fn text_bytes(text: &str) -> Vec<u8> {
    let end = (0..=text.len().min(MAX_TEXT)).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    [&(end as u16).to_le_bytes(), &text.as_bytes()[..end]].concat()
}

impl Message {
    pub fn encode(&self) -> Bytes {
        let fields = match self {
            Self::Hello(Hello { versions: [low, high], features, nonce, from, to }) => [
                &[1][..],
                &low.to_le_bytes(),
                &high.to_le_bytes(),
                &features.to_le_bytes(),
                nonce,
                &from.0,
                &[to.is_some().into()],
                &to.unwrap_or_default().0,
            ]
            .concat(),
            Self::Challenge { version, features, nonce, id } => {
                [&[2][..], &version.to_le_bytes(), &features.to_le_bytes(), nonce, &id.0].concat()
            }
            Self::Proof { profile: Profile { shm, tcp, kernel, ticket, pid, host }, proof } => [
                &[3][..],
                proof,
                &[u8::from(*shm) | u8::from(*tcp) << 1],
                kernel,
                &ticket.to_le_bytes(),
                &pid.to_le_bytes(),
                &text_bytes(host),
            ]
            .concat(),
            Self::Join { ticket, proof, no_shm } => {
                [&[4][..], proof, &ticket.to_le_bytes(), &text_bytes(no_shm)].concat()
            }
            Self::Joined { proof } => [&[5][..], proof].concat(),
            Self::Ready => vec![6],
            Self::Go => vec![7],
            Self::Duplicate => vec![8],
            Self::Refuse { wrong_worker, reason } => {
                [&[9, (*wrong_worker).into()][..], &text_bytes(reason)].concat()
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
            }),
            2 => Self::Challenge {
                version: u16::from_le_bytes(fields.take()?),
                features: u64::from_le_bytes(fields.take()?),
                nonce: fields.take()?,
                id: WorkerId(fields.take()?),
            },
            3 => {
                let (proof, transports) = (fields.take()?, fields.byte()?);
                let profile = Profile {
                    shm: transports & 1 != 0,
                    tcp: transports & 2 != 0,
                    kernel: fields.take()?,
                    ticket: u64::from_le_bytes(fields.take()?),
                    pid: u32::from_le_bytes(fields.take()?),
                    host: fields.text()?,
                };
                Self::Proof { profile, proof }
            }
            4 => Self::Join {
                proof: fields.take()?,
                ticket: u64::from_le_bytes(fields.take()?),
                no_shm: fields.text()?,
            },
            5 => Self::Joined { proof: fields.take()? },
            6 => Self::Ready,
            7 => Self::Go,
            8 => Self::Duplicate,
            9 => Self::Refuse { wrong_worker: fields.byte()? != 0, reason: fields.text()? },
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

    /// A peer's words end up in logs and terminals, so they may not hold control characters.
    fn text(&mut self) -> Option<String> {
        let len = usize::from(u16::from_le_bytes(self.take()?));
        let (text, rest) = self.0.split_at_checked(len).filter(|_| len <= MAX_TEXT)?;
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
        let hello = Hello { versions: [1, 3], features: 9, nonce: [4; 16], from: id, to: None };
        let profile =
            Profile {
                shm: true, tcp: false, kernel: [5; 8], ticket: 6, pid: 7, host: "né".into()
            };
        for message in [
            Message::Hello(Hello { to: Some(WorkerId([8; 16])), ..hello.clone() }),
            Message::Hello(hello),
            Message::Challenge { version: 1, features: 2, nonce: [3; 16], id },
            Message::Proof { profile, proof },
            Message::Join { ticket: 1, proof, no_shm: "why".into() },
            Message::Joined { proof },
            Message::Ready,
            Message::Go,
            Message::Duplicate,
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
