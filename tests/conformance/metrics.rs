//! Metrics count each kind of message and each failure once, and a worker's totals outlast its peers.

use std::io::Write;
use std::time::{Duration, Instant};

use selvedge::metrics::{Counts, Traffic};
use selvedge::*;

use crate::rig::*;
use crate::streams::read_some;

/// Each kind that has moved, with the operations sent and received, and then the bytes.
pub fn moved(counts: &Counts) -> Vec<(&'static str, [usize; 4])> {
    let used = counts.by_kind().filter(|&(_, it)| *it != Traffic::default());
    let figures = |it: &Traffic| [it.sent, it.received, it.bytes_sent, it.bytes_received];
    used.map(|(kind, it)| (kind, figures(it).map(|count| count as usize))).collect()
}

pub fn errors(counts: &Counts) -> Vec<(ErrorKind, u64)> {
    counts.errors.by_kind().filter(|it| it.2 > 0).map(|(kind, _, count)| (kind, count)).collect()
}

impl End {
    pub fn metrics_of_other(&self) -> Counts {
        self.peer_metrics(self.other).unwrap()
    }
}

pub fn each_kind_of_message_is_counted_once_on_each_side(link: Link) {
    let mut p = link.pair();
    let to_b = p.a.other;
    p.b.set_handler(1, |responder, message| {
        // It answers with twice as much, so that long replies are covered.
        let (caller, len) = (message.promise_reply(), message.len());
        responder.receive_vec(message, move |responder, _| {
            caller.inspect(|&caller| responder.reply(caller, vec![0; 2 * len]).unwrap());
        });
    });
    p.try_send(p.a.to(0), &[0; 5]);
    p.until(|p| p.b.counts().messages_received == 1);
    p.take(Selector::any()).result.unwrap();
    p.retry(|a| a.try_send_active(Active::new(to_b, 1).header(b"uncounted"), &[0; 7]));
    for len in [SHORT, LONG] {
        let (receive, send) = (p.b.get(1, len), p.a.put(1, vec![0; len]));
        let active = p.a.send_active(Active::new(to_b, 1), vec![0; len], 0);
        let call = p.a.call(Active::new(to_b, 1), vec![0; len], 0);
        p.on_b(receive).result.unwrap();
        [send, active, call].into_iter().for_each(|it| _ = p.on_a(it).result.unwrap());
    }
    let (mut near, far) = p.stream();
    near.write_all(&[0; 300]).unwrap();
    let mut got = Vec::new();
    p.until(|_| read_some(&far, &mut got).is_none() && got.len() == 300);

    let (a, b, both) = (p.a.metrics_of_other(), p.b.metrics_of_other(), SHORT + LONG);
    let sent = [
        ("tagged", [3, 0, 5 + both, 0]),
        ("active", [3, 0, 7 + both, 0]),
        ("call", [2, 0, both, 0]),
        ("reply", [0, 2, 0, 2 * both]),
        ("stream", [1, 0, 300, 0]),
    ];
    let mut received =
        sent.map(|(kind, [out, back, bytes, bytes_back])| (kind, [back, out, bytes_back, bytes]));
    // The reader chooses how many reads it takes.
    received[4].1[1] = b.streams.received.max(1) as usize;
    assert_eq!((moved(&a), moved(&b)), (sent.into(), received.into()));
    assert_eq!(
        [a.streams_opened, a.streams_accepted, b.streams_opened, b.streams_accepted],
        [1, 0, 0, 1]
    );
    assert_eq!([a.unexpected, b.unexpected, a.errors.total(), b.errors.total()], [0, 1, 0, 0]);
    assert_eq!((p.a.metrics().total, p.b.metrics().peers[0].counts), (a, b));
}

#[test]
fn a_failure_counts_once_by_its_kind_and_for_its_peer() {
    let mut p = Link::Shm.pair();
    let to_b = p.a.other;
    let declined = p.a.call(Active::new(to_b, 9), Vec::new(), 0);
    let (short, _) = (p.a.get(1, 1), p.b.put(1, vec![0; 2]));
    [declined, short].into_iter().for_each(|it| _ = p.on_a(it).result.unwrap_err());
    // A call is made of a send and a receive, and both are cut short.
    let late = p.a.call(Active::new(to_b, 9).deadline(Instant::now()), vec![0; LONG], 0);
    p.a.finish(late).result.unwrap_err();
    let from_any = p.a.get(2, 1);
    p.a.cancel(from_any);
    let envelope = p.a.to(0);
    p.a.try_send(envelope, &[0; MAX_TRY_SEND + 1]).unwrap_err();
    while p.a.try_send(envelope, &[0; 1000]).is_ok() {}

    let mut expected = vec![
        (ErrorKind::Truncated, 1),
        (ErrorKind::TimedOut, 1),
        (ErrorKind::Declined, 1),
        (ErrorKind::InvalidInput, 1),
    ];
    assert_eq!(errors(&p.a.metrics_of_other()), expected);
    expected.insert(1, (ErrorKind::Cancelled, 1));
    assert_eq!(errors(&p.a.metrics().total), expected);
    assert_eq!(p.b.metrics_of_other().unhandled, 1);
}

#[test]
fn a_wait_for_credit_is_timed_until_the_grant() {
    let mut p = Link::Shm.pair();
    let (envelope, start) = (p.a.to(0), Instant::now());
    while p.a.try_send(envelope, &[0; 1000]).is_ok() {}
    let stalled = Instant::now();
    std::thread::sleep(Duration::from_millis(2));
    let (least, during) = (stalled.elapsed(), p.a.metrics_of_other());
    assert!(during.credit_stalls == 1 && during.credit_wait >= least, "{during:?}");
    p.try_send(envelope, &[0; 1000]);
    let (after, most) = (p.a.metrics_of_other(), start.elapsed());
    assert!((during.credit_wait..=most).contains(&after.credit_wait), "{after:?}");
    assert_eq!(p.a.metrics().total, after, "the clock has stopped");
}

#[test]
fn running_out_of_active_credit_is_a_stall_too() {
    let mut p = Link::Shm.pair();
    let active = Active::new(p.a.other, 1);
    p.b.set_handler(1, |_, _| {});
    // A sender that makes no progress reads its grants only once its 2 MiB are spent.
    for _ in 0..2500 {
        p.a.try_send_active(active, &[0; 1000]).unwrap();
        p.b.step();
    }
    let counts = p.a.metrics_of_other();
    assert!(counts.credit_stalls == 1 && !counts.credit_wait.is_zero(), "{counts:?}");
    assert_eq!(p.a.metrics().total, counts, "the clock has stopped");
}

#[test]
fn totals_outlast_peers_whose_places_are_reused() {
    const PEERS: usize = 300;
    let mut end = Link::Shm.lone_end(&[]);
    let address = end.address().clone();
    for _ in 0..PEERS {
        end.other = end.peer(&address);
        let (send, receive) = (end.put(0, vec![0; 10]), end.get(0, 1));
        end.finish(send).result.unwrap();
        end.finish(receive).result.unwrap_err();
        let counts = end.metrics_of_other();
        assert_eq!((moved(&counts), counts.errors.total()), (vec![("tagged", [1, 1, 10, 10])], 1));
        let close = end.close_other();
        end.finish(close).result.unwrap();
        assert_eq!(end.peer_metrics(end.other), None);
    }
    let metrics = end.metrics();
    assert_eq!(moved(&metrics.total), [("tagged", [PEERS, PEERS, 10 * PEERS, 10 * PEERS])]);
    assert_eq!(errors(&metrics.total), [(ErrorKind::Truncated, PEERS as u64)]);
    assert_eq!((metrics.peers_arrived, metrics.peers_failed, metrics.peers.len()), (300, 0, 0));
}

#[test]
fn a_peer_that_fails_leaves_its_counts_in_the_totals_and_ends_its_stall() {
    let mut p = Link::Shm.pair();
    let (mut near, _far) = p.stream();
    near.write_all(&[0; 300]).unwrap();
    let envelope = p.a.to(0);
    while p.a.try_send(envelope, &[0; 1000]).is_ok() {}
    let (before, receive) =
        (p.a.metrics().total, p.a.worker.receive_vec(Selector::any().from(p.a.other), 0));
    p.fail_b();
    p.a.finish(receive).result.unwrap_err();
    let after = p.a.metrics();
    assert_eq!((moved(&after.total), after.peers_failed), (moved(&before), 1));
    assert_eq!(errors(&after.total), [(ErrorKind::PeerFailed, 1)]);
    assert_eq!(p.a.metrics().total, after.total);
}

#[test]
fn prometheus_text_escapes_names_and_has_only_the_busiest_peers() {
    let mut p = Link::Shm.pair();
    p.try_send(p.a.to(0), &[0; 5]);
    let (mut a, b) = (p.a.metrics(), p.b.metrics());
    let (mut quiet, link) = (a.peers[0].clone(), p.a.other.to_bits());
    (quiet.worker, quiet.counts) = ("quiet".into(), Counts::default());
    a.peers[0].name = "a \"b\" \\ c\n".into();
    a.peers.splice(..0, vec![quiet; 99]);

    let (own, peer) =
        (format!(r#"worker="{}""#, a.worker), format!(r#"peer="{}",link="{link:x}""#, b.worker));
    let page = metrics::to_prometheus(&[a, b]);
    for line in [
        format!(r#"selvedge_bytes_total{{{own},kind="tagged",direction="sent"}} 5"#),
        format!(r#"selvedge_errors_total{{{own},kind="timed_out"}} 0"#),
        format!(
            r#"selvedge_peer_operations_total{{{own},{peer},kind="tagged",direction="sent"}} 1"#
        ),
        format!(r#"selvedge_peer_info{{{own},{peer},name="a \"b\" \\ c\n"}} 1"#),
        format!("selvedge_peers_omitted{{{own}}} 36"),
        "# TYPE selvedge_bytes_total counter".into(),
        "# TYPE selvedge_peers gauge".into(),
    ] {
        assert_eq!(page.lines().filter(|it| *it == line).count(), 1, "{line} in\n{page}");
    }
    assert_eq!(page.matches(r#"peer="quiet""#).count(), 63);
}

#[test]
fn the_error_for_a_deadline_names_the_operation_and_its_peer() {
    let mut p = Link::Epoll.pair();
    let [own, theirs] = [0, 1].map(|end| p.contexts[end].allocate_region(8, Rights::ALL).unwrap());
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (b, a, port) = (p.a.other, &mut p.a.worker, silent.local_addr().unwrap().to_string());
    let (name, at) = (a.path(b).unwrap().peer_name, Access::new(b, theirs.key(), 0));
    let from_b = Selector::tag(7).from(b);
    for (request, peer, text) in [
        (
            a.receive_vec(from_b, 0),
            Some(b),
            format!("receive from {name}, tag 7 (0x7), channel 0,"),
        ),
        (a.receive_vec(Selector::any(), 0), None, "receive from any peer, any tag".into()),
        (a.send(Envelope::new(b, 8), vec![0; LONG], 0), Some(b), format!("send to {name}, tag 8 ")),
        (
            a.call(Active::new(b, 3), vec![1], 0),
            Some(b),
            format!(
                "call to {name}, handler 3, while it waited for its reply; it may have taken effect"
            ),
        ),
        (a.get(at, vec![0; 8], 0), Some(b), format!("get from {name} while")),
        (a.flush(b, 0), Some(b), format!("flush to {name} while")),
        (a.dial(&port, 0), None, format!("dial to {port}; it had no effect")),
        (a.watch(&own, 0, 1, 0), None, "watch on a word".into()),
    ] {
        a.set_deadline(request, Instant::now());
        let error = a.wait_for(request).result.unwrap_err();
        assert_eq!((error.kind(), error.peer()), (ErrorKind::TimedOut, peer));
        assert!(
            error.to_string().starts_with(&format!("the deadline passed for the {text}")),
            "{error}"
        );
    }
    let error = a.probe_blocking(from_b.deadline(Instant::now())).unwrap_err();
    assert!(
        error.to_string().contains(&format!("probe for a message from {name}, tag 7")),
        "{error}"
    );
    assert_eq!(errors(&a.metrics().total), [(ErrorKind::TimedOut, 9)]);
}
