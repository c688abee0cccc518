//! Agreement on a version, and the proofs that both sides know the secret. No I/O happens here.
//!
//! The dialler proves first, so that a stranger who connects learns nothing about a key.

use super::message::{Bytes, Hello, Message, Nonce, Profile, signed_part};
use crate::Key;
use crate::identity::LinkKey;
use crate::identity::Proof;
pub use crate::identity::WorkerId;

/// The lowest and highest versions of the wire format that this release speaks.
pub const VERSIONS: [u16; 2] = [2, 2];
/// Optional parts of the format. Both sides use those that both have; none is defined yet.
const FEATURES: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Dialler,
    Acceptor,
}

impl Role {
    pub(super) fn other(self) -> Self {
        if self == Self::Dialler { Self::Acceptor } else { Self::Dialler }
    }
}

/// `link` is that of a further lane, or zero.
pub fn hello(
    from: WorkerId,
    (to, link): (Option<WorkerId>, u64),
    wants_tls: bool,
    nonce: Nonce,
) -> Bytes {
    let hello = Hello { versions: VERSIONS, features: FEATURES, nonce, from, to, wants_tls, link };
    Message::Hello(hello).encode()
}

fn describe([low, high]: [u16; 2]) -> String {
    if low == high { format!("version {low}") } else { format!("versions {low} to {high}") }
}

/// The two opening messages and the secret, to which every later proof is tied.
pub struct Session {
    key: Key,
    pub role: Role,
    pub peer: WorkerId,
    /// What this side's profile said, which the link has to keep to.
    pub(super) is_full: bool,
    /// The link that this is a further lane of, or zero.
    pub link: u64,
    pub encrypts: bool,
    /// The TLS session's exported key, so that a proof is no good in any other. Zeros without TLS.
    pub exported_key: [u8; 32],
    hello: Box<Bytes>,
    challenge: Box<Bytes>,
}

impl Session {
    /// The acceptor's start. The error is the reason to give the dialler.
    pub fn accept(
        hello: &Bytes,
        key: Key,
        id: WorkerId,
        wants_tls: bool,
        nonce: Nonce,
    ) -> Result<Self, String> {
        let Some(Message::Hello(Hello {
            versions: [low, high],
            from,
            wants_tls: is_asked,
            link,
            ..
        })) = Message::decode(hello)
        else {
            return Err("a connection has to start with a hello".into());
        };
        let [our_low, our_high] = VERSIONS;
        let version = high.min(our_high);
        if version < low.max(our_low) {
            return Err(format!(
                "the dialler speaks wire {}, and the listener {}; upgrade the older Selvedge",
                describe([low, high]),
                describe(VERSIONS)
            ));
        }
        let encrypts = wants_tls | is_asked;
        let challenge =
            Message::Challenge { version, features: FEATURES, nonce, id, encrypts }.encode();
        let (hello, challenge) = (Box::new(*hello), Box::new(challenge));
        Ok(Self {
            key,
            role: Role::Acceptor,
            peer: from,
            is_full: false,
            link,
            encrypts,
            exported_key: [0; 32],
            hello,
            challenge,
        })
    }

    /// The dialler's start, or `None` if the challenge does not answer its hello.
    pub fn dial(hello: &Bytes, challenge: &Bytes, key: Key) -> Option<Self> {
        let (
            Message::Hello(Hello { to, wants_tls, link, .. }),
            Message::Challenge { version, id, encrypts, .. },
        ) = (Message::decode(hello)?, Message::decode(challenge)?)
        else {
            return None;
        };
        let fits = (VERSIONS[0]..=VERSIONS[1]).contains(&version) && to.is_none_or(|to| to == id);
        (fits && (encrypts || !wants_tls)).then_some(Self {
            key,
            role: Role::Dialler,
            peer: id,
            is_full: false,
            link,
            encrypts,
            exported_key: [0; 32],
            hello: Box::new(*hello),
            challenge: Box::new(*challenge),
        })
    }

    pub fn challenge(&self) -> &Bytes {
        &self.challenge
    }

    fn parts<'a>(&'a self, by: Role, what: &'a [u8]) -> [&'a [u8]; 5] {
        let label: &[u8] = if by == Role::Dialler { b"selvedge dial" } else { b"selvedge take" };
        [label, &*self.hello, &*self.challenge, &self.exported_key, what]
    }

    /// This side's proof message.
    pub fn prove(&self, profile: Profile) -> Bytes {
        let unsigned =
            Message::Proof { profile: profile.clone(), proof: Proof::default() }.encode();
        let proof = self.key.sign(&self.parts(self.role, signed_part(&unsigned)));
        Message::Proof { profile, proof }.encode()
    }

    /// The other side's profile, if its proof message holds.
    pub fn check(&self, bytes: &Bytes) -> Option<Profile> {
        let Message::Proof { profile, proof } = Message::decode(bytes)? else { return None };
        let parts = self.parts(self.role.other(), signed_part(bytes));
        self.key.verify(&parts, &proof).then_some(profile)
    }

    /// Ties a Unix socket to this session.
    pub(super) fn prove_join(&self) -> Proof {
        self.key.sign(&self.parts(self.role, &[]))
    }

    pub(super) fn check_join(&self, proof: &Proof) -> bool {
        self.key.verify(&self.parts(self.role.other(), &[]), proof)
    }

    pub fn link_key(&self) -> LinkKey {
        let secret =
            self.key.sign(&[b"selvedge lane", &*self.hello, &*self.challenge, &self.exported_key]);
        LinkKey::new(secret)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: [WorkerId; 2] = [WorkerId([1; 16]), WorkerId([2; 16])];

    fn sessions(dialler_key: &[u8], nonce: u8) -> (Session, Session) {
        let hello = hello(IDS[0], (Some(IDS[1]), 0), false, [7; 16]);
        let acceptor =
            Session::accept(&hello, Key::new(b"right"), IDS[1], false, [nonce; 16]).unwrap();
        (Session::dial(&hello, acceptor.challenge(), Key::new(dialler_key)).unwrap(), acceptor)
    }

    #[test]
    fn only_the_right_key_in_this_session_and_direction_proves_anything() {
        let profile = Profile { pid: 5, ..Profile::default() };
        let (dialler, acceptor) = sessions(b"right", 0);
        let proof = dialler.prove(profile.clone());
        assert_eq!(acceptor.check(&proof), Some(profile.clone()));
        assert_eq!(dialler.check(&acceptor.prove(profile.clone())), Some(profile.clone()));

        assert_eq!(dialler.check(&proof), None, "reflected");
        assert_eq!(sessions(b"right", 1).1.check(&proof), None, "replayed");
        assert_eq!(acceptor.check(&sessions(b"wrong", 0).0.prove(profile)), None, "wrong key");
        for at in 0..proof.len() {
            let mut changed = proof;
            changed[at] ^= 1;
            assert_eq!(acceptor.check(&changed), None, "byte {at} changed");
        }
        assert!(acceptor.check_join(&dialler.prove_join()));
        assert!(!dialler.check_join(&dialler.prove_join()));
        let relayed = Session { exported_key: [1; 32], ..acceptor };
        assert_eq!(relayed.check(&proof), None, "relayed into another TLS session");
    }

    #[test]
    fn a_dialler_that_wants_tls_takes_no_challenge_without() {
        let [wanting, stripped] =
            [true, false].map(|wants| hello(IDS[0], (None, 0), wants, [7; 16]));
        for (heard, is_taken) in [(wanting, true), (stripped, false)] {
            let acceptor = Session::accept(&heard, Key::default(), IDS[1], false, [0; 16]).unwrap();
            assert_eq!(
                Session::dial(&wanting, acceptor.challenge(), Key::default()).is_some(),
                is_taken
            );
        }
    }

    #[test]
    fn a_later_release_is_met_at_the_highest_common_version_or_told_why_not() {
        let accept = |versions| {
            let hello = Hello {
                versions,
                features: !0,
                nonce: [0; 16],
                from: IDS[0],
                to: None,
                wants_tls: false,
                link: 0,
            };
            Session::accept(&Message::Hello(hello).encode(), Key::default(), IDS[1], false, [0; 16])
        };
        let challenge = Message::decode(accept([1, 9]).unwrap().challenge());
        assert!(matches!(challenge, Some(Message::Challenge { version: 2, features: 0, .. })));
        assert!(accept([3, 9]).err().unwrap().contains("versions 3 to 9"));
    }
}
