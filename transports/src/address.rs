//! A worker's address, and its forms as bytes and as text.

use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::{fmt, str};

use data_encoding::BASE32_NOPAD;
use selvedge_core::{Error, ErrorKind, error};

use crate::identity::{Key, WorkerId};

const VERSION: u8 = 1;
const PREFIX: &str = "selvedge:";
const LISTENS_FOR_SHM: u8 = 0x80;
const COUNT_MASK: u8 = 0x1F;
const FIXED_LEN: usize = 32;
const MAX_TEXT: usize = 4096;
/// The most IP addresses that an address carries.
pub(crate) const MAX_IPS: usize = 16;

/// Names a worker, says where it listens, and holds the secret that lets a peer in.
///
/// Pass it to peers out of band, as bytes or as text, and treat it as a password: whoever has it
/// can connect to every worker of the same context. `Debug` shows an identity derived from
/// the secret, and never the secret. Two addresses are equal if they name the same worker.
#[derive(Clone)]
pub struct Address {
    pub(crate) secret: [u8; 16],
    pub(crate) worker: u32,
    pub(crate) network: [u8; 8],
    pub(crate) listens_for_shm: bool,
    /// Zero if the worker does not listen on TCP.
    pub(crate) port: u16,
    /// Best first.
    pub(crate) ips: Vec<IpAddr>,
}

impl Address {
    /// The length of [`to_short_bytes`](Self::to_short_bytes).
    pub const SHORT_LEN: usize = 64;

    pub(crate) fn id(&self) -> WorkerId {
        WorkerId::new(&self.secret, self.worker)
    }

    /// The whole address. Its length varies, and may grow in later releases.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode(usize::MAX)
    }

    /// The address in a fixed length. If not all of its IP addresses fit, the best are kept.
    pub fn to_short_bytes(&self) -> [u8; Self::SHORT_LEN] {
        let bytes = self.encode(Self::SHORT_LEN);
        std::array::from_fn(|i| bytes.get(i).copied().unwrap_or(0))
    }

    /// The address as one word of letters and digits after `selvedge:`, for [`str::parse`].
    ///
    /// There is no `Display`, so that the secret does not reach a log by accident.
    pub fn to_text(&self) -> String {
        PREFIX.to_owned() + &BASE32_NOPAD.encode(&self.to_bytes()).to_ascii_lowercase()
    }

    fn encode(&self, most: usize) -> Vec<u8> {
        let mut bytes = vec![VERSION, if self.listens_for_shm { LISTENS_FOR_SHM } else { 0 }];
        bytes.extend(self.secret);
        bytes.extend(self.worker.to_le_bytes());
        bytes.extend(self.network);
        bytes.extend(self.port.to_le_bytes());
        for ip in &self.ips {
            let entry = match ip {
                IpAddr::V4(ip) => [&[4][..], &ip.octets()].concat(),
                IpAddr::V6(ip) => [&[16][..], &ip.octets()].concat(),
            };
            if bytes.len() + entry.len() <= most {
                bytes.extend(entry);
                bytes[1] += 1;
            }
        }
        bytes
    }

    /// Reads either byte form. Padding after the address is ignored.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        match bytes.first() {
            _ if bytes.starts_with(PREFIX.as_bytes()) => {
                Err(invalid("this is its text form, which `parse` reads"))
            }
            Some(&VERSION) | None => Self::decode(bytes).ok_or_else(|| invalid("it is cut short")),
            Some(version) => Err(invalid(&format!(
                "its version is {version}, and this release of Selvedge reads {VERSION}"
            ))),
        }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (fixed, mut rest) = bytes.split_at_checked(FIXED_LEN)?;
        let mut ips = Vec::new();
        for _ in 0..fixed[1] & COUNT_MASK {
            let (&len, tail) = rest.split_first()?;
            let (entry, tail) = tail.split_at_checked(len.into())?;
            // Later releases may add entries of other lengths.
            ips.extend(<[u8; 4]>::try_from(entry).map(IpAddr::from));
            ips.extend(<[u8; 16]>::try_from(entry).map(IpAddr::from));
            rest = tail;
        }
        ips.truncate(MAX_IPS);
        Some(Self {
            listens_for_shm: fixed[1] & LISTENS_FOR_SHM != 0,
            secret: *fixed[2..].first_chunk()?,
            worker: u32::from_le_bytes(*fixed[18..].first_chunk()?),
            network: *fixed[22..].first_chunk()?,
            port: u16::from_le_bytes(*fixed[30..].first_chunk()?),
            ips,
        })
    }
}

/// The same for all workers under one kernel and in one network namespace, if that is known.
pub fn host_of(address: &Address) -> Option<u64> {
    Some(u64::from_le_bytes(address.network)).filter(|&host| host != 0)
}

/// What makes two addresses equal. It is as secret as they are, and costs no cryptography.
#[inline]
pub fn identity_of(address: &Address) -> (u128, u32) {
    (u128::from_le_bytes(address.secret), address.worker)
}

/// The worker's public name, by which its links know it. It takes a hash.
pub fn id_of(address: &Address) -> WorkerId {
    address.id()
}

/// A key that only those who have all these addresses can know. Their order counts.
pub fn key_of<'a>(addresses: impl Iterator<Item = &'a Address>) -> Key {
    let mut bytes = Vec::new();
    for (secret, worker) in addresses.map(identity_of) {
        bytes.extend(secret.to_le_bytes());
        bytes.extend(worker.to_le_bytes());
    }
    Key::new(&Key::new(&bytes).sign(&[b"selvedge workers"]))
}

fn invalid(why: &str) -> Error {
    let text = format!("not a worker's address: {why}; pass on all that the worker gave");
    error::new(ErrorKind::InvalidInput, text)
}

impl str::FromStr for Address {
    type Err = Error;

    /// Letter case and white space, line breaks included, make no difference.
    fn from_str(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_TEXT {
            return Err(invalid(&format!("it is longer than {MAX_TEXT} characters")));
        }
        let text = text.trim_start_matches('\u{feff}').split_whitespace().collect::<String>();
        let text = text.to_ascii_lowercase();
        let body = text.strip_prefix(PREFIX).ok_or_else(|| {
            invalid(&format!("it does not start with `{PREFIX}` (for a host:port, use dial)"))
        })?;
        let bytes = BASE32_NOPAD.decode(body.to_ascii_uppercase().as_bytes());
        Self::from_bytes(&bytes.map_err(|_| invalid("it is cut short or has a wrong character"))?)
    }
}

impl PartialEq for Address {
    fn eq(&self, other: &Self) -> bool {
        (self.secret, self.worker) == (other.secret, other.worker)
    }
}

impl Eq for Address {}

impl Hash for Address {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Address({}, port {}, {:?})", self.id(), self.port, self.ips)
    }
}

#[cfg(test)]
mod tests {
    use quickcheck::{Gen, QuickCheck};

    use super::*;

    fn sample(mut ips: Vec<IpAddr>) -> Address {
        ips.truncate(MAX_IPS);
        let (secret, network) = ([0xAB; 16], [3; 8]);
        Address { secret, worker: 2, network, listens_for_shm: true, port: 0x1234, ips }
    }

    #[test]
    fn the_bytes_are_as_documented() {
        let expected = [&[1, 0x81][..], &[0xAB; 16], &[2, 0, 0, 0], &[3; 8], &[0x34, 0x12]];
        let expected = [&expected.concat()[..], &[4, 127, 0, 0, 1]].concat();
        assert_eq!(sample(vec![[127, 0, 0, 1].into()]).to_bytes(), expected);
    }

    #[test]
    fn every_form_reads_back_and_no_prefix_of_one_does() {
        fn holds(ips: Vec<IpAddr>) -> bool {
            let address = sample(ips);
            let (bytes, text) = (address.to_bytes(), address.to_text());
            let short = Address::from_bytes(&address.to_short_bytes()).unwrap();
            let typed = format!("\u{feff} {}\r\n{}\r\n", text[..20].to_uppercase(), &text[20..]);
            Address::from_bytes(&bytes).unwrap().to_bytes() == bytes
                && typed.parse::<Address>().unwrap().to_bytes() == bytes
                && (short == address && short.ips.first() == address.ips.first())
                && (0..text.len()).all(|end| text[..end].parse::<Address>().is_err())
        }
        let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(20, 1));
        check.quickcheck(holds as fn(Vec<IpAddr>) -> bool);
    }

    #[test]
    fn debug_hides_the_secret() {
        let address = sample(vec![]);
        assert_eq!(format!("{address:?}"), format!("Address({}, port 4660, [])", address.id()));
        assert!(!address.id().to_string().contains("abab"));
    }

    #[test]
    fn a_later_version_is_named() {
        let error = Address::from_bytes(&[2; 64]).unwrap_err();
        assert!(error.to_string().contains("its version is 2"), "{error}");
    }
}
