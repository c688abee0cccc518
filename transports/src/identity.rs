//! Secrets, and the public names that are derived from them.

use std::{fmt, io};

use data_encoding::HEXLOWER;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const SOCKET_PREFIX: &str = "selvedge-";

pub type Proof = [u8; 32];

/// Something that two sides prove that they both know.
#[derive(Clone, Default)]
pub struct Key(Vec<u8>);

impl Key {
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }

    fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        let mut mac = Hmac::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        parts.iter().for_each(|part| mac.update(part));
        mac
    }

    /// The first part is a label, and the rest have fixed lengths, so no two uses collide.
    pub(crate) fn sign(&self, parts: &[&[u8]]) -> Proof {
        self.mac(parts).finalize().into_bytes().into()
    }

    pub(crate) fn verify(&self, parts: &[&[u8]], proof: &Proof) -> bool {
        self.mac(parts).verify_slice(proof).is_ok()
    }

    pub fn derive<const N: usize>(&self, parts: &[&[u8]]) -> [u8; N] {
        let digest = self.sign(parts);
        std::array::from_fn(|i| digest[i])
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(hidden)")
    }
}

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

/// A worker's public name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkerId(pub [u8; 16]);

impl WorkerId {
    pub(crate) fn new(secret: &[u8; 16], worker: u32) -> Self {
        Self(Key::new(secret).derive(&[b"selvedge worker", &worker.to_le_bytes()]))
    }

    pub(crate) fn socket_name(&self) -> String {
        SOCKET_PREFIX.to_owned() + &HEXLOWER.encode(&self.0)
    }

    pub(crate) fn is_socket_name(name: &[u8]) -> bool {
        let id = name.strip_prefix(SOCKET_PREFIX.as_bytes()).map(|id| HEXLOWER.decode(id));
        matches!(id, Some(Ok(id)) if id.len() == size_of::<Self>())
    }
}

impl fmt::Display for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&HEXLOWER.encode(&self.0[..4]))
    }
}

/// Where this process runs. A part that cannot be read is all zeros, which proves nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Site {
    /// The same for all processes under one running kernel.
    pub kernel: [u8; 8],
    /// The same for all processes that share a loopback interface.
    pub network: [u8; 8],
}

impl Site {
    pub fn here() -> Self {
        let Ok(boot) = std::fs::read("/proc/sys/kernel/random/boot_id") else {
            return Self::default();
        };
        let boot = Key::new(&boot);
        let network = rustix::fs::stat("/proc/thread-self/ns/net")
            .map(|namespace| boot.derive(&[b"selvedge network", &namespace.st_ino.to_le_bytes()]));
        Self { kernel: boot.derive(&[b"selvedge kernel"]), network: network.unwrap_or_default() }
    }

    pub fn shares_loopback_with(&self, network: [u8; 8]) -> bool {
        self.network == network && network != [0; 8]
    }

    pub fn is_apart_from(&self, kernel: [u8; 8]) -> bool {
        self.kernel != kernel && ![self.kernel, kernel].contains(&[0; 8])
    }
}

/// What a link's further lanes name, and prove that they know.
#[derive(Clone)]
pub struct LinkKey {
    pub id: u64,
    secret: [u8; 32],
}

impl LinkKey {
    pub fn new(secret: [u8; 32]) -> Self {
        Self { id: u64::from_le_bytes(Key::new(&secret).derive(&[b"selvedge link"])) | 1, secret }
    }

    pub fn key(&self) -> Key {
        Key::new(&self.secret)
    }
}
