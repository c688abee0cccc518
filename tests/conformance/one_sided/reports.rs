//! What a region's owner is told of accesses.

use super::*;

impl Site {
    /// Drives both ends until the owner has a report, and gives it as its effects, length and immediate data.
    fn next_report(&mut self) -> ([bool; 3], u64, Option<u64>) {
        let is_own = self.is_own;
        let it =
            self.p.until_some(|p| if is_own { p.a.next_accessed() } else { p.b.next_accessed() });
        assert!(it.count == 1 && it.key == self.region.key() && it.peer == self.owner().0.other);
        ([it.reads, it.writes, it.is_atomic], it.len, it.immediate)
    }

    fn expect_no_report(&mut self) {
        self.p.flush_memory();
        self.owner().0.step_alone();
        assert_eq!(self.owner().0.next_accessed(), None);
    }
}

const READ: [bool; 3] = [true, false, false];
const WRITE: [bool; 3] = [false, true, false];

pub fn each_access_is_reported_once_and_after_it_has_taken_effect(link: Link) {
    for mut s in link.sites(LONG) {
        s.owner().0.report_accesses(Rights::ALL);
        let at = s.places();
        for len in [0, SHORT, SHORT + 1, 70_000, LONG] {
            let bytes = pattern(len as u64, len);
            let put = s.p.a.worker.put(at(0), bytes.clone(), 0);
            assert_eq!(s.next_report(), (WRITE, len as u64, None));
            assert!(contents(&s.region)[..len] == bytes);
            s.p.on_a(put).result.unwrap();
            s.p.succeed(|a| a.get(at(0), bytes, 0));
            assert_eq!(s.next_report(), (READ, len as u64, None));
        }
        let bytes = pattern(1, MAX_TRY_SEND);
        assert_eq!(s.p.verdict(|a| a.try_put(at(0), &bytes)), None);
        assert_eq!(s.next_report(), (WRITE, MAX_TRY_SEND as u64, None));
        assert!(contents(&s.region)[..MAX_TRY_SEND] == bytes);
        let pieces = [(0, 50), (5, 0)].map(|(local, remote)| Piece { local, remote, len: 5 });
        s.p.succeed(|a| a.put_list(at(0), vec![1; 10], pieces.to_vec(), 0));
        assert_eq!(s.next_report(), (WRITE, 10, None));
        s.p.fetch(at(0), Atomic::max(1_u32));
        assert_eq!(s.next_report(), ([true; 3], 4, None));
        let swap = ArrayAtomic::new(ArrayOp::CompareSwap, Scalar::U8).unwrap();
        s.p.succeed(|a| a.array_atomic(at(0), swap, vec![0; 6], 0));
        assert_eq!(s.next_report(), ([false, true, true], 3, None));
        assert!(s.p.run(|a| a.put(at(1), vec![0; LONG], 0)).result.is_err());
        s.expect_no_report();
    }
}

pub fn only_what_was_asked_for_and_immediate_data_are_reported(link: Link) {
    for mut s in link.sites(LONG) {
        s.owner().0.report_accesses(Rights::READ);
        let at = s.places();
        for len in [8, 8, LONG] {
            s.p.succeed(|a| a.put(at(0), vec![1; len], 0));
            s.p.succeed(|a| a.put(at(0).immediate(u64::MAX), vec![2; len], 0));
            assert_eq!(s.next_report(), (WRITE, len as u64, Some(u64::MAX)));
        }
        s.expect_no_report();
    }
}

pub fn an_owner_that_reads_no_reports_holds_its_peer_back_and_loses_none(link: Link) {
    const ALL: u64 = 1_000_000;
    let mut s = Site::new(link.pair(), Backing::Allocated, 8).attached();
    let (at, mut sent, mut refusals) = (s.places()(0), 0, 0);
    while refusals < 1000 {
        match s.p.a.try_put(at.immediate(sent).more(), &[]) {
            Ok(()) => (sent, refusals) = (sent + 1, 0),
            Err(_) => {
                refusals += 1;
                s.p.step();
            }
        }
        assert!(sent < ALL, "nothing held the peer back");
    }
    for data in 0..sent {
        let report =
            s.p.b.next_accessed().unwrap_or_else(|| s.p.until_some(|p| p.b.next_accessed()));
        assert_eq!(report.immediate, Some(data));
    }
}
