//! Which ports are left for a further queue pair of a link.

use crate::verbs::table::Candidate;

/// From this speed one queue pair does not fill a port.
const TWO_PAIRS_FROM: u16 = 400;

/// This side's ports of a link's pairs, the main one first.
#[derive(Clone, Default)]
pub(crate) struct Occupied(Vec<Candidate>);

impl Occupied {
    pub fn by(ports: Vec<Candidate>) -> Self {
        Self(ports)
    }

    /// A port of another kind is of use only if it is faster. A much slower one is a management network's.
    fn admits(&self, candidate: &Candidate) -> bool {
        let Some(main) = self.0.first().map(|it| it.port_info) else { return true };
        let is_same =
            |it: &&Candidate| (&it.device, it.port) == (&candidate.device, candidate.port);
        let gbps = candidate.port_info.gbps;
        self.0.iter().filter(is_same).count() <= usize::from(gbps >= TWO_PAIRS_FROM)
            && (gbps > main.gbps
                || candidate.port_info.fabric == main.fabric && gbps * 3 > main.gbps)
    }

    pub fn leaves(&self, mut candidates: Vec<Candidate>) -> Result<Vec<Candidate>, String> {
        candidates.retain(|candidate| self.admits(candidate));
        match candidates.is_empty() {
            true => Err("the link uses every port of its kind".into()),
            false => Ok(candidates),
        }
    }
}
