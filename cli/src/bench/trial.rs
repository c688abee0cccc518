//! The settings that a leader may impose on both sides, for one session.

use selvedge::Builder;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Trial {
    EagerMax(usize),
    CacheBypass(Option<usize>),
    KernelCopy(bool),
}

impl Trial {
    pub fn name(self) -> &'static str {
        match self {
            Self::EagerMax(_) => "SELVEDGE_EAGER_MAX",
            Self::CacheBypass(_) => "SELVEDGE_CACHE_BYPASS",
            Self::KernelCopy(_) => "SELVEDGE_KERNEL_COPY",
        }
    }

    /// It has no space, so that a shell takes it as it is.
    pub fn value(self) -> String {
        match self {
            Self::EagerMax(len) | Self::CacheBypass(Some(len)) => {
                crate::output::size(len).replace(' ', "")
            }
            Self::CacheBypass(None) | Self::KernelCopy(false) => "off".into(),
            Self::KernelCopy(true) => "on".into(),
        }
    }

    /// A side that has turned the kernel's copies off keeps them off.
    pub fn impose(self, builder: Builder) -> Builder {
        match self {
            Self::KernelCopy(true) => builder,
            _ => builder.force(self.name(), self.value()),
        }
    }
}
