//! Peers that are killed, stopped, or in a hurry to leave.

use std::time::{Duration, Instant};

use selvedge::{Envelope, Error, ErrorKind, Event, Selector, Transport};

use crate::node::{Node, payload};
use crate::process::{Process, assert_has, pair};

on_each! {
    an_idle_peer_is_killed,
    a_peer_is_killed_while_we_sleep,
    a_peer_is_killed_in_an_eager_stream,
    a_sender_is_killed_in_a_rendezvous,
    a_receiver_is_killed_in_a_rendezvous,
    a_peer_is_killed_with_our_sends_backed_up,
    a_stopped_peer_is_not_dead,
    a_sender_that_leaves_at_once_is_still_heard
    => shm, uring, epoll
}

const LONG: usize = 32 << 20;

/// The survivor's first peer is a bystander, and its newest is the victim.
struct Scene {
    survivor: Process,
    bystander: Process,
    victim: Process,
}

impl Scene {
    fn new(transport: Transport) -> Self {
        let (mut survivor, mut bystander) = pair(transport);
        let mut victim = Process::on(transport);
        survivor.link(&mut victim);
        // This has to outlive the victim.
        survivor.run(|me| {
            let selector = Selector::tag(7).channel(1);
            let request = me.worker().receive_vec(selector, 0);
            me.pending.push(request);
        });
        bystander.run(|me| me.send(me.peer(), 1, 100).unwrap());
        Self { survivor, bystander, victim }
    }

    /// Kills the victim during the survivor's step, and checks that only the victim is lost.
    fn kill(mut self) {
        let killed_at = Instant::now();
        self.victim.signal(libc::SIGKILL);
        self.survivor.finish();
        println!("the survivor's step ended {:?} after the kill", killed_at.elapsed());
        self.bystander.run(|me| {
            let envelope = Envelope::new(me.peer(), 7).channel(1);
            me.worker().send_blocking(envelope, b"alive").unwrap();
        });
        self.survivor.run(|me| {
            let (peer, error) = me.event(|event| match event {
                Event::Failed(peer, error) => Some((peer, error)),
                _ => None,
            });
            assert_eq!(peer, me.peer());
            assert_blames_victim(me, error);
            let error = me.send(peer, 0, 8).unwrap_err();
            assert_blames_victim(me, error);
            me.peers.pop();
            assert_eq!(me.outcome(me.pending[0]).unwrap().peer, me.peer());
            me.receive(me.peer(), 1, 100).unwrap();
        });
        self.survivor.talk(&mut self.bystander);
    }
}

#[track_caller]
fn assert_blames_victim(me: &Node, error: Error) {
    assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerFailed, Some(me.peer())), "{error}");
    assert_has(&error.to_string(), &[&format!("pid {} ", me.get::<i32>("pid"))]);
}

fn an_idle_peer_is_killed(transport: Transport) {
    let mut scene = Scene::new(transport);
    scene.survivor.run(|me| me.busy = true);
    scene.victim.run(|me| (0..20).for_each(|tag| me.send(me.peer(), tag, 500).unwrap()));
    scene.victim.signal(libc::SIGKILL);
    scene.victim.await_death();
    // It only polls, so nothing wakes it to the news.
    scene.survivor.begin(|me| {
        let never = Selector::tag(99).from(me.peer());
        let error = std::iter::repeat_with(|| me.worker().probe(never)).find_map(Result::err);
        assert_blames_victim(me, error.unwrap());
        (0..20).for_each(|tag| me.receive(me.peer(), tag, 500).unwrap());
    });
    scene.kill();
}

fn a_peer_is_killed_while_we_sleep(transport: Transport) {
    let mut scene = Scene::new(transport);
    scene.survivor.begin(|me| {
        let error = me.receive(me.peer(), 0, 8).unwrap_err();
        assert_blames_victim(me, error);
    });
    // Long enough for the links to be trimmed, after which no timer is left.
    std::thread::sleep(Duration::from_secs(1));
    scene.survivor.await_state('S');
    scene.kill();
}

fn a_peer_is_killed_in_an_eager_stream(transport: Transport) {
    let mut scene = Scene::new(transport);
    scene.victim.begin(|me| (0..u64::MAX).for_each(|tag| me.send(me.peer(), tag, 300).unwrap()));
    scene.survivor.run(|me| (0..5000).for_each(|tag| me.receive(me.peer(), tag, 300).unwrap()));
    scene.survivor.begin(|me| {
        let error = (5000..u64::MAX).find_map(|tag| me.receive(me.peer(), tag, 300).err());
        assert_blames_victim(me, error.unwrap());
    });
    scene.kill();
}

fn send_long_messages(me: &mut Node) {
    let (envelope, bytes) = (Envelope::new(me.peer(), 0), payload(0, LONG));
    let sends = std::iter::repeat_with(|| me.worker().send_blocking(envelope, &bytes));
    let error = sends.filter_map(Result::err).next().unwrap();
    assert_blames_victim(me, error);
}

fn a_sender_is_killed_in_a_rendezvous(transport: Transport) {
    let mut scene = Scene::new(transport);
    scene.victim.begin(send_long_messages);
    scene.survivor.run(|me| me.receive(me.peer(), 0, LONG).unwrap());
    scene.survivor.begin(|me| {
        let error = std::iter::repeat_with(|| me.receive(me.peer(), 0, LONG)).find_map(Result::err);
        assert_blames_victim(me, error.unwrap());
    });
    std::thread::sleep(Duration::from_millis(3));
    scene.kill();
}

fn a_receiver_is_killed_in_a_rendezvous(transport: Transport) {
    let mut scene = Scene::new(transport);
    scene.survivor.begin(send_long_messages);
    scene.victim.run(|me| me.receive(me.peer(), 0, LONG).unwrap());
    scene.victim.begin(|me| (0..u64::MAX).for_each(|_| me.receive(me.peer(), 0, LONG).unwrap()));
    std::thread::sleep(Duration::from_millis(3));
    scene.kill();
}

fn a_peer_is_killed_with_our_sends_backed_up(transport: Transport) {
    let mut scene = Scene::new(transport);
    scene.victim.stop();
    scene.survivor.run(|me| {
        let peer = me.peer();
        for tag in 0..5000 {
            let request = me.worker().send(Envelope::new(peer, tag).synchronous(), vec![1; 64], 0);
            me.pending.push(request);
        }
        let ends = [me.worker().flush(peer, 0), me.worker().close(peer, 0)];
        me.pending.extend(ends);
    });
    scene.survivor.begin(|me| {
        for request in me.pending.split_off(1) {
            let error = me.outcome(request).unwrap_err();
            assert_blames_victim(me, error);
        }
    });
    scene.kill();
}

fn a_stopped_peer_is_not_dead(transport: Transport) {
    let settings = format!("transports={transport} peer_timeout=2s");
    let (mut a, mut b) = (Process::new(&settings), Process::new(&settings));
    a.link(&mut b);
    // A long message that has been matched closes a TCP window, which must not count as silence.
    a.run(|me| {
        let envelope = Envelope::new(me.peer(), 1).channel(1);
        let request = me.worker().send(envelope, payload(1, LONG), 0);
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
    b.stop();
    a.run(|me| {
        let (peer, when) = (me.peer(), Instant::now() + Duration::from_secs(5));
        let requests = [
            me.worker().receive_vec(Selector::any().from(peer), 0),
            me.worker().send(Envelope::new(peer, 2).channel(2), payload(2, 1 << 20), 0),
            me.worker().send(Envelope::new(peer, 3).channel(2).synchronous(), vec![3], 0),
            me.worker().flush(peer, 0),
        ];
        requests.iter().for_each(|&request| me.worker().set_deadline(request, when));
        for request in requests {
            let error = me.worker().wait_for(request).result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
            assert!(Instant::now() >= when);
        }
    });
    b.signal(libc::SIGCONT);
    a.begin(|me| _ = me.outcome(me.pending[0]).unwrap());
    b.run(|me| {
        let request = me.pending[0];
        assert!(me.worker().wait_for(request).buffer.into_vec() == payload(1, LONG));
    });
    a.finish();
    a.talk(&mut b);
}

fn a_sender_that_leaves_at_once_is_still_heard(transport: Transport) {
    // What fits in the link needs nothing of the receiver.
    let (mut sender, mut receiver) = pair(transport);
    receiver.stop();
    sender.run(|me| {
        (0..20).for_each(|tag| me.send(me.peer(), tag, 500).unwrap());
        me.worker = None;
    });
    sender.end();
    receiver.signal(libc::SIGCONT);
    receiver.run(|me| {
        (0..20).for_each(|tag| me.receive(me.peer(), tag, 500).unwrap());
        assert_eq!(me.receive(me.peer(), 0, 0).unwrap_err().kind(), ErrorKind::PeerClosed);
    });

    // The rest is waited for, and so is the link itself.
    let mut sender = Process::new(&format!("transports={transport} linger=60s"));
    receiver.meet(&sender).run(|me| me.busy = true);
    sender.meet(&receiver).begin(|me| {
        for tag in 0..200 {
            let envelope = Envelope::new(me.peer(), tag);
            me.worker().send(envelope, payload(tag, tag as usize * 1000), 0);
        }
        me.worker = None;
        std::process::exit(0);
    });
    std::thread::sleep(Duration::from_millis(300));
    receiver.run(|me| {
        for tag in 0..200 {
            std::thread::sleep(Duration::from_millis(1));
            me.receive(me.peer(), tag, tag as usize * 1000).unwrap();
        }
    });
}
