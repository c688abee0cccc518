//! A peer that does nothing for much longer than the peer timeout.

use std::time::{Duration, Instant};

use selvedge::{
    Access, Atomic, Envelope, ErrorKind, Event, Job, RemoteKey, Request, Selector, Team, Transport,
};

use super::operations::start_every_operation;
use super::{Start, count_from};
use crate::node::{Node, payload};
use crate::process::Process;

const SETTINGS: &str = "peer_timeout=2s";
const BRIEFLY: Duration = Duration::from_millis(20);
const UNKNOWN_KEY: u64 = 1;

/// `STALL_SECONDS` lengthens it.
pub fn stall(start: Start) {
    let mut pairs = [true, false].map(|is_stopped| {
        let (mut a, mut b) = (start(SETTINGS), start(SETTINGS));
        a.link(&mut b);
        close_the_window(&mut a, &mut b);
        if is_stopped {
            b.stop();
        }
        (a, b)
    });
    let until = Instant::now() + Duration::from_secs(count_from("STALL_SECONDS", 5) as u64);
    for (a, b) in &mut pairs {
        a.run(give_up_every_operation);
        let mut stranger = start(SETTINGS);
        stranger.meet(b).run(give_up_on_the_handshake);
    }
    std::thread::sleep(until.saturating_duration_since(Instant::now()));
    for (mut a, mut b) in pairs {
        a.run(give_up_every_operation);
        b.signal(libc::SIGCONT);
        a.begin(|me| _ = me.outcome(me.pending[0]).unwrap());
        b.run(|me| {
            let (request, len) = (me.pending[0], more_than_a_link_holds(me));
            assert!(me.worker().wait_for(request).buffer.into_vec() == payload(1, len));
        });
        a.finish();
        a.talk(&mut b);
        b.stop();
        a.run(|me| {
            let events: Vec<_> = std::iter::from_fn(|| me.worker().next_event()).collect();
            assert!(matches!(events[..], [Event::Arrived { .. }]), "{events:?}");
            let peer = me.peer();
            let close = me.worker().close(peer, 0);
            assert_times_out(me, vec![("close", close)]);
        });
    }
}

fn more_than_a_link_holds(me: &mut Node) -> usize {
    if me.path().transport == Transport::Verbs { 1 << 20 } else { 32 << 20 }
}

/// Leaves `a` sending a message that `b` has matched, and `b` computing. On TCP that closes the
/// window, which must not count as silence.
pub fn close_the_window(a: &mut Process, b: &mut Process) {
    a.run(|me| {
        let (envelope, len) = (Envelope::new(me.peer(), 1).channel(1), more_than_a_link_holds(me));
        let request = me.worker().send(envelope, payload(1, len), 0);
        me.pending.push(request);
        me.busy = true;
        me.send(me.peer(), 0, 8).unwrap();
    });
    b.run(|me| {
        me.receive(me.peer(), 0, 8).unwrap();
        let request = me.worker().receive_vec(Selector::tag(1).channel(1), 0);
        me.pending.push(request);
        me.worker().progress();
        me.busy = true;
    });
    a.run(|me| {
        while me.worker().wait(Some(BRIEFLY)) && me.worker().progress() {}
        me.busy = false;
    });
}

/// The last goes first, since a flush that no longer waits for anything may succeed.
#[track_caller]
fn assert_times_out(me: &mut Node, requests: Vec<(&str, Request)>) {
    for (name, request) in requests.into_iter().rev() {
        let when = Instant::now() + BRIEFLY / 10;
        me.worker().set_deadline(request, when);
        let result = me.worker().wait_for(request).result;
        assert_eq!(result.map_err(|error| error.kind()).err(), Some(ErrorKind::TimedOut), "{name}");
        assert!(Instant::now() >= when, "{name} ended early");
    }
}

fn start_all(me: &mut Node) -> Vec<(&'static str, Request)> {
    let (peer, addresses) = (me.peer(), vec![me.worker().address().clone(), me.get("address")]);
    let team = Team::new(me.worker(), &Job::new(0, addresses).unwrap()).unwrap();
    let mut all = start_every_operation(me.worker(), peer, RemoteKey::from_bits(UNKNOWN_KEY));
    all.push(("barrier", me.worker().barrier(&team, 0)));
    all
}

fn give_up_every_operation(me: &mut Node) {
    let all = start_all(me);
    assert_times_out(me, all);
    for (name, request) in start_all(me).into_iter().rev() {
        me.worker().progress();
        me.worker().cancel(request);
        let kind = me.worker().wait_for(request).result.map_err(|error| error.kind()).err();
        assert_eq!(kind, Some(ErrorKind::Cancelled), "{name}");
    }

    let (peer, soon) = (me.peer(), || Instant::now() + BRIEFLY / 10);
    let to = || Envelope::new(peer, 0).channel(3).deadline(soon());
    let from = || Selector::any().from(peer).channel(3).deadline(soon());
    let at = || Access::new(peer, RemoteKey::from_bits(UNKNOWN_KEY), 0).deadline(soon());
    let worker = me.worker();
    let blocking = [
        worker.send_blocking(to().synchronous(), &[1]).err(),
        worker.receive_blocking(from(), &mut []).err(),
        worker.probe_blocking(from()).err(),
        worker.put_blocking(at(), &[1]).err(),
        worker.get_blocking(at(), &mut [0]).err(),
        worker.fetch_blocking(at(), Atomic::add(1_u64)).err(),
        worker.open_stream(peer, 1).wait_on(worker, Some(BRIEFLY)).err(),
    ];
    let kinds = blocking.map(|error| error.map(|error| error.kind()));
    assert_eq!(kinds, [Some(ErrorKind::TimedOut); 7]);
}

fn give_up_on_the_handshake(me: &mut Node) {
    let peer = me.peer();
    let connect = me.worker().connect(peer, 0);
    let mut all = start_every_operation(me.worker(), peer, RemoteKey::from_bits(UNKNOWN_KEY));
    all.push(("connect", connect));
    assert_times_out(me, all);
}
