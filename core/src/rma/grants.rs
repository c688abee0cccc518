//! The regions of this side's that one peer has attached to.

use foldhash::HashMap;

use crate::frame::{Header, kind};
use crate::link::Link;
use crate::memory::Span;
use crate::port::Port;
use crate::{RemoteKey, Rights, Violation, allows};

pub(super) const NOT_ALLOWED: Violation = "it tried an access that its key does not allow";

/// Finds the region that has taken over a revoked one's key, for a peer that has yet to hear of the
/// revocation and may have been given the key anew.
///
/// # Safety
/// The bytes that it shows must be valid during the visit, for all that their rights allow.
pub unsafe trait Heir: Send {
    /// Calls `visit` if there is such a region, and the peer may use it.
    fn visit(&self, visit: &mut dyn FnMut(Span, Rights));
}

enum Grant {
    /// The serial tells it from earlier regions that had its key.
    Open { bytes: Span, rights: Rights, serial: u32 },
    /// The peer has been shut out, and has yet to say that it knows.
    Revoked { has_lost_writes: bool, heir: Option<Box<dyn Heir>> },
}

#[derive(Default)]
pub(super) struct Grants {
    all: HashMap<RemoteKey, Grant>,
    last_serial: u32,
}

impl Grants {
    pub fn add(&mut self, key: RemoteKey, bytes: Span, rights: Rights) {
        self.last_serial = self.last_serial.wrapping_add(1);
        self.all.entry(key).or_insert(Grant::Open { bytes, rights, serial: self.last_serial });
    }

    /// Says whether it was open.
    pub fn revoke(&mut self, key: RemoteKey, heir: Option<Box<dyn Heir>>) -> bool {
        let open = self.all.get_mut(&key).filter(|it| matches!(it, Grant::Open { .. }));
        open.map(|grant| *grant = Grant::Revoked { has_lost_writes: false, heir }).is_some()
    }

    pub fn remove(&mut self, key: RemoteKey) {
        self.all.remove(&key);
    }

    /// The region and its rights, or `None` if it has been revoked.
    #[inline(always)]
    pub fn region(&self, key: RemoteKey) -> Result<Option<(Span, Rights)>, Violation> {
        match self.all.get(&key).ok_or(NOT_ALLOWED)? {
            &Grant::Open { bytes, rights, .. } => Ok(Some((bytes, rights))),
            Grant::Revoked { .. } => Ok(None),
        }
    }

    /// The same with its serial, for an access that needs `right`.
    #[inline(always)]
    pub fn find(&self, key: RemoteKey, right: Rights) -> Result<Option<(Span, u32)>, Violation> {
        match self.all.get(&key) {
            Some(&Grant::Open { bytes, rights, serial }) if allows(rights, right) => {
                Ok(Some((bytes, serial)))
            }
            Some(Grant::Revoked { .. }) => Ok(None),
            _ => Err(NOT_ALLOWED),
        }
    }

    pub fn is_open(&self, key: RemoteKey, serial: u32) -> bool {
        matches!(self.find(key, Rights(0)), Ok(Some((_, now))) if now == serial)
    }

    pub fn is_revoked(&self, key: RemoteKey) -> bool {
        matches!(self.all.get(&key), Some(Grant::Revoked { .. }))
    }

    pub fn heir(&self, key: RemoteKey) -> Option<&dyn Heir> {
        if let Grant::Revoked { heir, .. } = self.all.get(&key)? { heir.as_deref() } else { None }
    }

    #[inline]
    pub fn has_lost_writes(&self, key: RemoteKey) -> bool {
        matches!(self.all.get(&key), Some(Grant::Revoked { has_lost_writes: true, .. }))
    }

    /// Tells the peer, once, that a write which it counts as done has been dropped. No later one goes to an
    /// heir, since a signal must not arrive without its bytes.
    #[cold]
    pub fn drop_write<L: Link>(&mut self, port: &mut Port<L>, key: RemoteKey) {
        if let Some(grant @ Grant::Revoked { has_lost_writes: false, .. }) = self.all.get_mut(&key)
        {
            *grant = Grant::Revoked { has_lost_writes: true, heir: None };
            port.control(Header::new(kind::DROPPED, key.0, 0), None);
        }
    }

    pub fn trim(&mut self) {
        self.all.shrink_to_fit();
    }
}
