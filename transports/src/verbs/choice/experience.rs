//! What earlier handshakes have shown of which ports reach each other. It only changes the order of
//! the tries, so it does no harm when the fabric changes.

use std::collections::HashMap;
use std::net::Ipv6Addr;

use super::MAX_PORTS;
use crate::verbs::table::PortInfo;

const MOST_HOSTS: usize = 1 << 16;

/// The hash of a host's boot id.
pub(crate) type HostId = [u8; 8];

#[derive(Default)]
pub(crate) struct Experience {
    /// This side's GID and the other's, oldest first.
    failures: HashMap<HostId, Vec<[Ipv6Addr; 2]>>,
    /// Some host was reached on one rail after it was not across two, so the next is likely the same.
    rails_are_isolated: bool,
}

impl Experience {
    pub fn note_failure(&mut self, host: HostId, [ours, theirs]: [&PortInfo; 2]) {
        if self.failures.len() >= MOST_HOSTS {
            self.failures.clear();
        }
        let failures = self.failures.entry(host).or_default();
        failures.retain(|&pair| pair != [ours.gid, theirs.gid]);
        failures.drain(..failures.len().saturating_sub(2 * MAX_PORTS));
        failures.push([ours.gid, theirs.gid]);
    }

    /// `missed_across` says whether this handshake first tried a pair on two rails.
    pub fn note_success(&mut self, host: HostId, pair: [&PortInfo; 2], missed_across: bool) {
        let [ours, theirs] = pair;
        if let Some(failures) = self.failures.get_mut(&host) {
            failures.retain(|&pair| pair != [ours.gid, theirs.gid]);
        }
        self.rails_are_isolated =
            ours.rail == theirs.rail && (self.rails_are_isolated || missed_across);
    }

    pub fn has_failed(&self, host: HostId, [ours, theirs]: [&PortInfo; 2]) -> bool {
        self.failures.get(&host).is_some_and(|all| all.contains(&[ours.gid, theirs.gid]))
    }

    pub fn prefers_one_rail(&self, host: HostId) -> bool {
        self.rails_are_isolated || self.failures.get(&host).is_some_and(|all| !all.is_empty())
    }
}
