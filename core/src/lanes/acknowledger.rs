//! Decides when the peer is told how much of its bytes have been received.

/// An acknowledgement rides on other frames once this much is untold.
const RIDES_FROM: u64 = 1 << 10;

#[derive(Default)]
pub(super) struct Acknowledger {
    told: u64,
    /// One is due as soon as this much has been received.
    asked_at: Option<u64>,
}

impl Acknowledger {
    pub fn ask_at(&mut self, offset: u64) {
        self.asked_at = Some(offset);
    }

    #[inline]
    pub fn is_due(&self, received: u64, every: usize) -> bool {
        received - self.told >= every as u64 || self.asked_at.is_some_and(|at| at <= received)
    }

    #[inline]
    pub fn may_ride(&self, received: u64) -> bool {
        self.is_due(received, RIDES_FROM as usize)
    }

    pub fn has_told_all(&self, received: u64) -> bool {
        self.told == received
    }

    #[inline]
    pub fn note_told(&mut self, received: u64) {
        self.told = received;
        self.asked_at.take_if(|at| *at <= received);
    }

    /// The last one may have been lost with a lane, so another is due at once.
    pub fn forget(&mut self) {
        self.told = 0;
        self.asked_at = Some(0);
    }
}
