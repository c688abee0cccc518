//! The conditions under which a verbs link has to keep its promises.

use crate::fabric::Fabric;
use crate::memlock::Limit;
use crate::rig::{Settings, cannot_run};
use crate::wire::Loss;

#[cfg_attr(not(any(feature = "verbs", feature = "rdma-sys")), allow(dead_code))]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hardship {
    None,
    PacketLoss,
    LittleLockedMemory,
}

impl Hardship {
    pub fn settings(self) -> Settings<'static> {
        match self {
            // The adapter retries after about an eighth of this.
            Self::PacketLoss => &[("peer_timeout", "2s")],
            _ => &[],
        }
    }

    pub fn run(self, test: impl FnOnce()) {
        let turn = if self == Self::None { Fabric::share() } else { Fabric::take_lab() };
        if let Err(what) = &turn {
            return cannot_run(&format!("it needs {what}"));
        }
        match self {
            Self::None => test(),
            Self::PacketLoss => {
                let loss = Loss::one_percent();
                test();
                // So many all get through by chance less than once in 10¹³ times.
                let packets = loss.packets();
                assert!(packets.dropped > 0 || packets.passed < 3000, "{packets:?}");
            }
            Self::LittleLockedMemory => {
                let _limit = Limit::new(64 << 10);
                test();
            }
        }
    }
}
