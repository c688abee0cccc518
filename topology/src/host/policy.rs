//! The values of `SELVEDGE_PIN`.

use std::fmt;
use std::str::FromStr;

use super::cpu_list;

/// Whether and where to pin progress threads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Pin, unless every CPU is claimed or a quota leaves the process no cores of its own.
    Auto,
    /// Always pin, and spread evenly once every CPU is claimed.
    On,
    /// Never pin.
    Off,
    /// Like `On`, among these OS indexes. Their order breaks ties.
    Cpus(Vec<usize>),
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Policy, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Policy::Auto),
            "on" | "true" | "yes" => Ok(Policy::On),
            "off" | "false" | "no" => Ok(Policy::Off),
            list => cpu_list::parse(list).map(Policy::Cpus).ok_or_else(|| {
                let limit = cpu_list::MAX_CPUS;
                format!("expected auto, on, off, or a list of CPUs below {limit} such as 0,2,4-7")
            }),
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Policy::Auto => f.pad("auto"),
            Policy::On => f.pad("on"),
            Policy::Off => f.pad("off"),
            Policy::Cpus(cpus) => f.pad(&cpu_list::format(cpus)),
        }
    }
}
