//! Takes a worker's snapshot, for the program or for `selvedge inspect`.

use std::time::Instant;

use foldhash::HashMap;

use crate::Worker;
use crate::snapshot::{Oldest, PeerState, Pending, Snapshot, Unmatched};
use crate::team::channel;

impl Worker {
    /// Says what this worker is doing and waiting for. It makes no progress.
    ///
    /// It takes time in proportion to what is under way. Nothing is spent on it beforehand.
    pub fn snapshot(&mut self) -> Snapshot {
        let (now, teams) = (Instant::now(), self.guests.teams.survey());
        let collectives = teams.iter().flat_map(|team| &team.collectives);
        let above: HashMap<_, _> = collectives
            .map(|it| (it.request, (it.kind, "other ranks of its team")))
            .chain(self.guests.hosting.survey())
            .collect();

        let protocol = &mut self.network.protocol;
        let mut pending = Oldest::by(|pending: &Pending| pending.age);
        protocol.survey_pending(now, channel::QUEUE, |mut it| {
            if it.kind.is_empty() {
                let known = it.request.and_then(|request| above.get(&request));
                (it.kind, it.waits_for) = *known.unwrap_or(&("dial", "the listener's progress"));
            }
            pending.offer(it);
        });
        let mut unmatched = Oldest::by(|unmatched: &Unmatched| unmatched.age);
        protocol.survey_unmatched(now, |it| {
            if it.status.channel != channel::CHANNEL {
                unmatched.offer(it);
            }
        });
        let ((pending, pending_count), (unmatched, unmatched_count)) =
            (pending.finish(), unmatched.finish());

        let protocol = &self.network.protocol;
        let peers = protocol.survey_peers().map(|(peer, state, credit, error)| PeerState {
            peer,
            name: protocol.name(peer).into(),
            state,
            error: error.cloned(),
            path: self.path(peer),
            counters: self.counters(peer).unwrap_or_default(),
            credit,
        });
        Snapshot {
            worker: self.network.name(),
            peers: peers.collect(),
            pending,
            pending_count,
            unmatched,
            unmatched_count,
            completion_count: protocol.count_finished(),
            teams,
            // A forked child does not have the streams' memory.
            streams: if self.birth.is_inherited() {
                Vec::new()
            } else {
                self.guests.streams.survey()
            },
        }
    }

    #[cold]
    pub(super) fn answer_inspectors(&mut self) {
        let answer = self.snapshot().to_answer();
        self.network.inspectors.answer(answer);
    }
}
