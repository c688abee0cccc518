//! Loom's models of the ring, the doorbell and the sleep protocol, on both ends of a real link.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use selvedge_core::body::Body;
use selvedge_core::frame::{Header, kind};
use selvedge_core::link::{Incoming, Link, Put, Take};
use selvedge_core::memory::Span;

use super::arena::Arena;
use super::ring::{MAX_BODY, REPORT_SLOTS};
use super::{Barrier, Doorbell, Half, ShmLink};
use crate::Config;
use crate::atomics::AtomicU8;
use crate::atomics::model::{check, escape_membarrier, race, spawn, touch, unobserved};
use crate::poller::{Poller, Watched};

const STAMP: (&str, &str) = ("producer.rs", "first | stamp, Release");
const PEEK: (&str, &str) = ("consumer.rs", "fn arrival ... load(Acquire)");
const ARRIVAL: (&str, &str) = ("reply_slot.rs", "load(Acquire)");
const TAKE: (&str, &str) = ("consumer.rs", "fn take_while ... load(Acquire)");
const REPORT: (&str, &str) = ("consumer.rs", "pack(), Release");
const READ_REPORT: (&str, &str) = ("producer.rs", "fn read_report ... load(Acquire)");
const SLEEPERS_FENCE: (&str, &str) = ("barrier.rs", "fence(Ordering::SeqCst)");
const WAKERS_FENCE: (&str, &str) = ("signal.rs", "fn claim ... fence(SeqCst)");
const MEMBARRIER: (&str, &str) = ("barrier.rs", "::GlobalExpedited");
const COMPILER_FENCE: (&str, &str) = ("signal.rs", "compiler_fence(SeqCst)");

const SHORT: usize = 8;
/// Too long for the reply slot too.
const LONG: usize = 200;
/// Each end's bit on its doorbell.
const KEY: usize = 70;

/// A body of that length, which only loom sees being written.
#[derive(Clone, Copy)]
struct Traced(usize);

impl Body for Traced {
    fn size(self) -> usize {
        self.0
    }

    fn contiguous(&self) -> Option<&[u8]> {
        None
    }

    unsafe fn copy_to(self, buffer: *mut u8) {
        // SAFETY: it lies in the link's mapping, which the model keeps.
        unsafe { touch(buffer, true) };
    }
}

struct End {
    link: ShmLink,
    doorbell: Doorbell,
    has_membarrier: bool,
    sent: u64,
    received: u64,
}

impl End {
    /// Two ends that have finished their handshake, and are not part of any worker yet.
    fn unlisted() -> [Self; 2] {
        let (near, far) = UnixStream::pair().unwrap();
        let (dialler, file) = Half::create(&near).unwrap();
        let listener = Half::open(&file, &far).unwrap();
        let [(near_bell, near_file), (far_bell, far_file)] =
            [(); 2].map(|()| Doorbell::create().unwrap());
        let arena = Arc::new(Arena::new().unwrap());
        [(dialler, near, near_bell, far_file), (listener, far, far_bell, near_file)].map(
            |(half, socket, doorbell, theirs)| {
                let socket = Watched::open(|| socket.try_clone().map(OwnedFd::from)).unwrap();
                let link = ShmLink::new(half, socket, &[theirs], &arena, &Config::default());
                Self { link: link.unwrap(), doorbell, has_membarrier: false, sent: 0, received: 0 }
            },
        )
    }

    fn enlist(&mut self, has_membarrier: bool) {
        self.has_membarrier = has_membarrier;
        let barrier = Barrier { available: has_membarrier };
        self.link.enlist(&Poller::new().unwrap(), KEY as u64, barrier, None).unwrap();
    }

    /// A producer and a consumer that have been busy for so long that neither asks for fences,
    /// if it can do without.
    fn busy(have_membarrier: [bool; 2]) -> [Self; 2] {
        let mut ends = Self::unlisted();
        for (end, has_membarrier) in ends.iter_mut().zip(have_membarrier) {
            end.enlist(has_membarrier);
            if has_membarrier {
                end.link.ours().wants.0.disarm(false);
            }
        }
        ends
    }

    /// The same, after each has lately tried to sleep.
    fn fencing() -> [Self; 2] {
        Self::busy([true; 2]).map(|mut end| {
            assert!(end.link.arm());
            end.link.disarm();
            end
        })
    }

    fn put(&mut self, len: usize) -> bool {
        let header = Header::new(kind::EAGER, self.sent + 1, !self.sent);
        let is_put = self.link.put(header, Traced(len), false) == Put::Sent;
        self.sent += u64::from(is_put);
        is_put
    }

    fn read(received: &mut u64, header: Header, body: Span) -> Take {
        assert_eq!((header.kind(), header.a, header.b), (kind::EAGER, *received + 1, !*received));
        // SAFETY: it lies in the link's mapping, which the model keeps.
        unsafe { touch(body.as_ptr(), false) };
        *received += 1;
        Take::Yes
    }

    /// Takes a frame, if there is one.
    fn peek(&mut self) -> bool {
        let Incoming::Frame(header, body) = self.link.peek() else { return false };
        Self::read(&mut self.received, header, body);
        self.link.consume(header);
        true
    }

    /// Parks as a worker does. False if `finds_work`, its last look, says so.
    fn park(&mut self, finds_work: impl FnOnce(&mut Self) -> bool) -> bool {
        assert!(Barrier::run(self.link.arm()));
        let is_busy = finds_work(self);
        if is_busy {
            self.link.disarm();
        }
        !is_busy
    }

    fn is_woken(&mut self) -> bool {
        let mut bits = Vec::new();
        self.doorbell.answer(|bit| bits.push(bit));
        self.link.read_socket() && bits == [KEY]
    }
}

fn putting(mut producer: End, lengths: &'static [usize]) -> impl FnOnce() -> End {
    move || {
        if !producer.has_membarrier {
            escape_membarrier();
        }
        lengths.iter().for_each(|&len| _ = producer.put(len));
        producer
    }
}

#[test]
fn loom_finds_no_frame_that_is_peeked_before_it_is_whole() {
    check(&[STAMP, PEEK], || {
        let [producer, mut consumer] = swapped(End::busy([true; 2]));
        let (producer, ()) = race(putting(producer, &[SHORT, LONG]), || while consumer.peek() {});
        while consumer.peek() {}
        assert_eq!(consumer.received, producer.sent);
    });
}

#[test]
fn loom_finds_no_frame_that_is_taken_before_it_is_whole() {
    check(&[STAMP, TAKE], || {
        let [producer, mut consumer] = swapped(End::busy([true; 2]));
        let End { link, received, .. } = &mut consumer;
        let mut take = || link.take_while(8, |header, body| End::read(received, header, body));
        let (_producer, ()) = race(putting(producer, &[SHORT, SHORT, LONG]), &mut take);
        take();
        assert_eq!(consumer.received, 3);
    });
}

/// The turn is the dialler's at first, so this one's frames all take the ring.
fn swapped([dialler, acceptor]: [End; 2]) -> [End; 2] {
    [acceptor, dialler]
}

#[test]
fn loom_finds_no_frame_in_the_reply_slot_that_is_torn_or_out_of_order() {
    check(&[STAMP, ARRIVAL], || {
        let [producer, mut consumer] = End::busy([true; 2]);
        let frames = putting(producer, &[LONG, SHORT, SHORT]);
        let (_producer, ()) = race(frames, || while consumer.peek() {});
        while consumer.peek() {}
        assert_eq!(consumer.received, 3);
    });
}

#[test]
fn loom_finds_no_answer_that_is_written_over_a_question_too_soon() {
    check(&[STAMP, ARRIVAL], || {
        let [mut asker, mut answerer] = End::busy([true; 2]);
        let ask = move || {
            if asker.put(SHORT) && asker.peek() {
                assert!(asker.put(SHORT));
            }
            asker
        };
        let (asker, _) = race(ask, || answerer.peek() && answerer.put(SHORT));
        while answerer.peek() {}
        assert_eq!(answerer.received, asker.sent);
    });
}

/// Fills the ring, and leaves the consumer one frame short of its next report.
fn fill([mut producer, mut consumer]: [End; 2], len: usize) -> [End; 2] {
    while producer.put(len) {}
    if len == SHORT {
        (1..REPORT_SLOTS).for_each(|_| assert!(consumer.peek()));
    }
    assert!(!producer.link.has_room());
    [producer, consumer]
}

#[test]
fn loom_finds_no_slot_that_is_reused_while_it_is_read() {
    check(&[REPORT, READ_REPORT], || {
        let [mut producer, mut consumer] = fill(End::busy([true; 2]), SHORT);
        // Every freed slot is written, but loom hears only of the one that is read last.
        let refill = move || {
            let has_room = producer.link.has_room();
            if has_room {
                unobserved(|| (1..REPORT_SLOTS).for_each(|_| assert!(producer.put(SHORT))));
                assert!(producer.put(SHORT));
            }
            producer
        };
        let (mut producer, _) = race(refill, || assert!(consumer.peek()));
        assert!(producer.sent - consumer.received == 1024 || producer.link.has_room());
    });
}

#[test]
fn loom_finds_no_long_body_that_is_overwritten_while_it_is_read() {
    check(&[REPORT, READ_REPORT], || {
        let [producer, mut consumer] = fill(End::busy([true; 2]), MAX_BODY);
        let full = producer.sent;
        let (mut producer, _) = race(putting(producer, &[MAX_BODY]), || assert!(consumer.peek()));
        assert!(producer.sent > full || producer.put(MAX_BODY));
    });
}

/// The consumer parks whenever it finds nothing, while two frames come.
fn sleep_through_frames([producer, mut consumer]: [End; 2]) {
    let sleep = || while !consumer.park(End::peek) {};
    let (producer, ()) = race(putting(producer, &[SHORT, SHORT]), sleep);
    assert!(consumer.received == producer.sent || consumer.is_woken(), "it sleeps on a frame");
}

#[test]
fn loom_finds_no_frame_that_a_sleeper_misses_after_a_membarrier() {
    let needs = [MEMBARRIER, COMPILER_FENCE];
    check(&needs, || sleep_through_frames(End::busy([true; 2])));
}

#[test]
fn loom_finds_no_frame_that_a_sleeper_misses_while_its_producer_fences() {
    check(&[SLEEPERS_FENCE, WAKERS_FENCE], || sleep_through_frames(End::fencing()));
}

#[test]
fn loom_finds_no_frame_that_a_sleeper_misses_if_it_has_no_membarrier() {
    check(&[SLEEPERS_FENCE, WAKERS_FENCE], || sleep_through_frames(End::busy([true, false])));
}

#[test]
fn loom_finds_no_frame_that_a_sleeper_misses_if_its_producer_has_no_membarrier() {
    check(&[SLEEPERS_FENCE, WAKERS_FENCE], || sleep_through_frames(End::busy([false, true])));
}

#[test]
fn loom_finds_no_frame_that_is_missed_as_a_worker_with_no_membarrier_takes_its_link() {
    check(&[SLEEPERS_FENCE, WAKERS_FENCE], || {
        let [mut producer, mut consumer] = End::unlisted();
        producer.enlist(true);
        let start = || {
            consumer.enlist(false);
            consumer.park(End::peek)
        };
        let (_producer, is_parked) = race(putting(producer, &[SHORT]), start);
        assert!(!is_parked || consumer.link.read_socket(), "it sleeps on a frame");
    });
}

fn sleep_until_room(ends: [End; 2]) {
    let [mut producer, mut consumer] = fill(ends, SHORT);
    let take = move || (consumer.peek(), consumer);
    let (_consumer, is_parked) = race(take, || producer.park(|end| end.link.has_room()));
    assert!(!is_parked || producer.is_woken(), "it sleeps on room");
}

#[test]
fn loom_finds_no_room_that_a_sleeper_misses() {
    check(&[MEMBARRIER, COMPILER_FENCE], || sleep_until_room(End::busy([true; 2])));
    check(&[SLEEPERS_FENCE, WAKERS_FENCE], || sleep_until_room(End::fencing()));
}

#[test]
fn loom_finds_no_ring_of_a_doorbell_that_is_lost_or_overtakes_its_news() {
    // The summary's orderings keep it from passing its word, which is beyond loom.
    let lines = ["1 << bit, Release", "words[word].swap"];
    check(&lines.map(|line| ("doorbell.rs", line)), || {
        let shared = Arc::new((Doorbell::create().unwrap().0, [0; 2].map(AtomicU8::new)));
        let [first, second] = [0, 1].map(|number| {
            let shared = shared.clone();
            move || {
                shared.1[number].store(1, Relaxed);
                shared.0.ring(KEY + number);
            }
        });
        let ((doorbell, news), mut answered) = (&*shared, Vec::new());
        let mut answer = || {
            if doorbell.is_rung() {
                doorbell.answer(|bit| answered.push((bit, news[bit - KEY].load(Relaxed))));
            }
        };
        race(first, || {
            let second = spawn(second);
            answer();
            second.join().unwrap();
        });
        answer();
        answered.sort_unstable();
        assert_eq!(answered, [(KEY, 1), (KEY + 1, 1)]);
    });
}
