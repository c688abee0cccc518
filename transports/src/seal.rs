//! Hides a short message under a key: HMAC-SHA-256 in counter mode, and then a MAC of the result.
//!
//! A sealed message is a random nonce, the masked bytes, and the MAC. Only a job's meeting at
//! `MASTER_ADDR` uses it, and it is here because it needs the key's private calls.

use selvedge_core::Error;

use crate::Key;
use crate::identity::{Proof, random};
use crate::os_error::system_error;

const NONCE_LEN: usize = 16;
const MASK: &[u8] = b"selvedge mask";
const SEAL: &[u8] = b"selvedge seal";

impl Key {
    pub fn seal(&self, plain: &[u8]) -> Result<Vec<u8>, Error> {
        let nonce = random::<NONCE_LEN>().map_err(|e| system_error("get random bytes", e))?;
        let mut sealed = [&nonce[..], &self.mask(&nonce, plain)].concat();
        sealed.extend(self.sign(&[SEAL, &sealed]));
        Ok(sealed)
    }

    /// `None` if it was sealed under another key, or has been changed.
    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (signed, proof) = sealed.split_last_chunk()?;
        let (nonce, masked) = signed.split_first_chunk()?;
        self.verify(&[SEAL, signed], proof).then(|| self.mask(nonce, masked))
    }

    fn mask(&self, nonce: &[u8; NONCE_LEN], bytes: &[u8]) -> Vec<u8> {
        let blocks = bytes.chunks(size_of::<Proof>()).zip(0_u64..);
        let masked = blocks.flat_map(|(block, index)| {
            let pad = self.sign(&[MASK, nonce, &index.to_le_bytes()]);
            block.iter().zip(pad).map(|(byte, pad)| byte ^ pad)
        });
        masked.collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn only_an_unchanged_message_opens_and_only_under_its_key() {
        let key = Key::new(b"right");
        let sealed = key.seal(&[7; 70]).unwrap();
        assert_eq!(key.open(&sealed).unwrap(), [7; 70]);
        assert_eq!(Key::new(b"wrong").open(&sealed), None);
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert_eq!((key.open(&changed), key.open(&sealed[..at])), (None, None));
        }
    }

    #[test]
    fn equal_bytes_never_look_alike() {
        let sealed = [(); 2].map(|()| Key::new(b"key").seal(&[7; 96]).unwrap()).concat();
        assert_eq!(sealed.chunks(16).collect::<HashSet<_>>().len(), sealed.len() / 16);
    }
}
