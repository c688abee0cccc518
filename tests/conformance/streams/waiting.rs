//! Blocking, timeouts, and the wakers of a stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::*;

const SLEEPY: Settings = &[("stream_buffer", "4KiB"), ("spin", "0")];
const BRIEFLY: Duration = Duration::from_millis(10);

fn make_blocking(stream: &Stream, timeout: Duration) {
    stream.set_nonblocking(false);
    stream.set_read_timeout(Some(timeout));
    stream.set_write_timeout(Some(timeout));
}

pub fn bare_workers_that_sleep_for_every_byte_miss_none(link: Link) {
    let Pair { mut a, mut b, .. } = link.pair_with(SLEEPY);
    let lengths = || (0..300).map(|round| if round % 50 == 7 { 5 * RING + 1 } else { 1 });
    let listener = b.bind(1).unwrap();
    let echo = std::thread::spawn(move || {
        let stream = listener.accept().wait_on(&mut b, Some(PATIENCE)).unwrap();
        make_blocking(&stream, PATIENCE);
        let mut driven = stream.driven_by(&mut b);
        for mut room in lengths().map(|len| vec![0; len]) {
            driven.read_exact(&mut room).unwrap();
            driven.write_all(&room).unwrap();
        }
        assert_eq!(driven.read(&mut [0]).unwrap(), 0);
    });
    let stream = a.worker.open_stream(a.other, 1).wait_on(&mut a, Some(PATIENCE)).unwrap();
    make_blocking(&stream, PATIENCE);
    for (seed, len) in (0..).zip(lengths()) {
        let (mut driven, mut room) = (stream.driven_by(&mut a), vec![0; len]);
        driven.write_all(&pattern(seed, len)).unwrap();
        driven.read_exact(&mut room).unwrap();
        assert!(room == pattern(seed, len));
    }
    drop(stream);
    a.step_until_finished(echo);
}

pub fn timeouts_end_reads_and_writes_and_lose_nothing(link: Link) {
    #[track_caller]
    fn assert_times_out(attempt: impl FnOnce() -> io::Result<usize>) {
        let start = Instant::now();
        assert_eq!(attempt().unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert!(start.elapsed() >= BRIEFLY);
    }
    let mut p = link.pair_with(SMALL_RINGS);
    let (a, b) = p.stream();
    let queued = p.fill(&a, 2 * RING);
    make_blocking(&a.clone(), BRIEFLY);
    assert_times_out(|| (&a).read(&mut [0]));
    assert_times_out(|| (&a).write(&[0]));
    assert_times_out(|| a.driven_by(&mut p.a).read(&mut [0]));
    assert_times_out(|| a.driven_by(&mut p.a).write(&[0]));
    assert_eq!([(&a).read(&mut []).unwrap(), (&a).write(&[]).unwrap()], [0; 2]);
    a.clone().set_nonblocking(true);
    assert!(unless_blocked(a.driven_by(&mut p.a).read(&mut [0])).is_none());
    p.carry(&b, &a, SHORT);
    drop(a);
    p.expect_rest(&b, &queued, Ok(()));
}

#[derive(Default)]
struct Flag(AtomicBool);

impl task::Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Release);
    }
}

/// Checks that what `cause` does at `a` calls the waker of a poll at `b`, and ends `b`'s wait.
#[track_caller]
fn assert_wakes(
    p: &mut Pair,
    mut is_ready: impl FnMut(&mut task::Context) -> bool,
    cause: impl FnOnce(&mut End),
) {
    let flag = Arc::new(Flag::default());
    let waker = flag.clone().into();
    assert!(!is_ready(&mut task::Context::from_waker(&waker)));
    while p.b.wait(Some(Duration::ZERO)) {}
    cause(&mut p.a);
    let has_woken = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let give_up = far() + BRIEFLY;
            while !has_woken.load(Ordering::Acquire) && Instant::now() < give_up {
                p.a.step();
                std::thread::yield_now();
            }
        });
        while !flag.0.load(Ordering::Acquire) {
            assert!(p.b.wait(Some(PATIENCE)), "no news came");
        }
        has_woken.store(true, Ordering::Release);
    });
}

pub fn streams_and_calls_that_were_quiet_for_long_still_work(link: Link) {
    let mut p = link.pair_with(SLEEPY);
    let (a, b) = p.stream();
    let queued = p.fill(&b, 2 * RING);
    let (tell, callers) = std::sync::mpsc::channel();
    p.b.set_handler(1, move |_, message| _ = tell.send(message.promise_reply()));
    let call = p.a.worker.call(Active::new(p.a.other, 1), Vec::new(), 0);
    p.stay_quiet();
    let write = |_: &mut End| assert_eq!(write_some(&a, b"x"), 1);
    assert_wakes(&mut p, |cx| b.poll_read(cx, &mut [0]).is_ready(), write);
    p.b.reply(callers.try_recv().unwrap().unwrap(), pattern(1, LONG)).unwrap();
    check(p.on_a(call), 1, LONG);
    drop(b);
    p.expect_rest(&a, &queued, Ok(()));
}

pub fn whatever_makes_a_stream_ready_calls_its_waker_and_is_news(link: Link) {
    let mut p = link.pair_with(SLEEPY);
    let listener = p.b.bind(1).unwrap();
    let (mut accept, mut opened) = (listener.accept(), None);
    let open = |a: &mut End| opened = Some(a.worker.open_stream(a.other, 1));
    assert_wakes(&mut p, |cx| Pin::new(&mut accept).poll(cx).is_ready(), open);
    let (a, b) = (p.resolve(opened.unwrap()).unwrap(), p.resolve(accept).unwrap());

    let is_readable = |cx: &mut task::Context| b.poll_read(cx, &mut [0]).is_ready();
    let is_writable = |cx: &mut task::Context| b.poll_write(cx, &[0]).is_ready();
    assert_wakes(&mut p, is_readable, |_| assert_eq!(write_some(&a, b"x"), 1));
    assert_eq!((&b).read(&mut [0]).unwrap(), 1);
    assert_wakes(&mut p, is_readable, |_| a.shutdown(Shutdown::Write).unwrap());
    p.fill(&b, 2 * RING);
    assert_wakes(&mut p, is_writable, |_| assert_eq!(read_some(&a, &mut Vec::new()), None));
    p.fill(&b, 2 * RING);
    assert_wakes(&mut p, is_writable, |_| a.shutdown(Shutdown::Read).unwrap());

    let (_a, b) = p.stream();
    assert_wakes(&mut p, |cx| b.poll_read(cx, &mut [0]).is_ready(), |a| _ = a.close_other());
}

pub fn a_waker_that_panics_harms_nothing(link: Link) {
    struct Panics(Arc<Flag>);
    impl task::Wake for Panics {
        fn wake(self: Arc<Self>) {
            self.0.clone().wake();
            panic!("this waker panics on purpose");
        }
    }
    let mut p = link.pair();
    let ((a, mut b), flag) = (p.stream(), Arc::new(Flag::default()));
    let waker = Arc::new(Panics(flag.clone())).into();
    assert!(b.poll_read(&mut task::Context::from_waker(&waker), &mut [0]).is_pending());
    assert_eq!(write_some(&a, b"x"), 1);
    p.until(|_| flag.0.load(Ordering::Acquire));
    assert_eq!(b.read(&mut [0; 2]).unwrap(), 1);
    p.carry(&a, &b, LONG);
}
