//! The states that some run has to reach, or the checks on them would mean nothing.

use std::cell::Cell;

macro_rules! sights {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Sight {
            $($name),*
        }

        impl Sight {
            pub const ALL: [Self; [$(Self::$name),*].len()] = [$(Self::$name),*];
        }
    };
}

sights! {
    // Messages.
    ArrivedUnmatched, OutOfCredit, Rendezvous, CopiedDirectly, ReadByRdma, Truncated, PutBack,
    MessageProbed, ClaimReceived, SynchronousSendDone, TrySendResumed, FlushDone, ParkedWhileFull,
    ActivePayloadLanded, CallAnswered, CreditGrew, CreditRecalled,
    // Giving up.
    SendCancelledNotDone, SendCancelledUnknown, ClaimGivenUp, Withdrawn, TimedOut,
    CancelAwaitedAdapter,
    // Links.
    CrossedConnects, CrossedCloses, CloseDone, CloseCancelled, Unreachable, FailedByCut,
    FailedByDeath, ReceivedFromTheDead, ReceivedAfterAnotherFailed, Striped,
    SurvivedLostLanes,
    SurvivedLostAdapter,
    // Accesses.
    AttachedByFrames, AttachedMapped, AttachedByKernel, RevocationForced, FlushDenied, ListStarted, AttachedByRdma, AttachedWithAdapterAtomics, PutDone, GetDone,
    UpdateDone, FetchDone, SignalSeen, CountedByTally, TryAccessResumed, WriteSeenAfterFence,
    GetSawFencedPut, FlushOfMemoryWaited, FlushOfAllFailed, DeniedByItsTerms, DeniedByRevocation,
    DeniedHalfway, AccessCancelledHalfway, AccessFailedWithItsPeer, RevocationWaited,
    RevocationOutlivedAPeer, KeyReused,
    // Streams.
    StreamWhole, StreamWaitedForRoom, StreamHeldAClose, StreamCutShort,
}

/// Those that one run has reached.
#[derive(Default)]
pub struct Sights(Cell<u128>);

impl Sights {
    pub fn see(&self, sight: Sight) {
        self.see_if(true, sight);
    }

    pub fn see_if(&self, is_reached: bool, sight: Sight) {
        self.0.set(self.0.get() | u128::from(is_reached) << sight as u32);
    }

    /// One or zero.
    pub fn count(&self, sight: Sight) -> u64 {
        (self.0.get() >> sight as u32) as u64 & 1
    }
}
