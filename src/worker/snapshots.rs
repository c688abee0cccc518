//! Takes a worker's snapshot, for the program or for `selvedge inspect`.

use std::time::Instant;

use foldhash::HashMap;

use crate::Worker;
use crate::snapshot::{Groups, Oldest, PeerState, Pending, Snapshot, Unmatched};
use crate::team::channel;

impl Worker {
    /// Says what this worker is doing and waiting for. It makes no progress.
    ///
    /// It takes time in proportion to what is under way. Nothing is spent on it beforehand.
    pub fn snapshot(&mut self) -> Snapshot {
        let (now, teams) = (Instant::now(), self.guests.teams.survey());
        let collectives = teams.iter().flat_map(|team| &team.collectives);
        let collectives: HashMap<_, _> = collectives.map(|it| (it.request, it.kind)).collect();

        self.network.protocol.note_time(now);
        let (protocol, mut pending_groups) = (&self.network.protocol, Groups::new());
        let mut pending = Oldest::by(|pending: &Pending| pending.age);
        protocol.survey_pending(now, channel::QUEUE, |mut it| {
            if it.kind.is_empty() {
                (it.kind, it.waits_for) = match it.request.and_then(|it| collectives.get(&it)) {
                    Some(&kind) => (kind, "other ranks of its team"),
                    None => ("dial", "the listener's progress"),
                };
                self.guests.hosting.describe(&self.network, &mut it);
            }
            pending_groups.offer(&it);
            pending.offer(it);
        });
        let mut unmatched = Oldest::by(|unmatched: &Unmatched| unmatched.age);
        let mut unmatched_groups = Groups::new();
        protocol.survey_unmatched(now, |it| {
            if it.status.channel != channel::CHANNEL {
                unmatched_groups.offer(&it);
                unmatched.offer(it);
            }
        });
        let ((pending, pending_count), (unmatched, unmatched_count)) =
            (pending.finish(), unmatched.finish());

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
            metrics: self.metrics(),
            pending_groups: pending_groups.finish(),
            unmatched_groups: unmatched_groups.finish(),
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
