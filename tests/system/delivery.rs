//! A send that has completed reaches its receiver, or the end of the worker says that it may not.

use selvedge::{Active, ErrorKind, Transport};

use crate::namespaces::{Hosts, settings_for};
use crate::node::Node;
use crate::process::{Process, assert_has};
use crate::{needs, ordeals};

on_each!(completed_sends_reach_a_receiver_that_outlasts_the_linger => shm, uring, epoll);
on_each! {
    a_worker_that_ends_behind_a_cut_says_that_sends_may_be_lost,
    a_kernel_that_will_not_tell_of_its_queue_is_not_taken_to_have_sent_it
    => uring, epoll
}

fn completed_sends_reach_a_receiver_that_outlasts_the_linger(transport: Transport) {
    let start = |more: &str| Process::new(&format!("transports={transport} {more}"));
    ordeals::outrun(&start, &start);
}

fn a_worker_that_ends_behind_a_cut_says_that_sends_may_be_lost(transport: Transport) {
    let Some(hosts) = Hosts::new() else { return };
    let settings = format!("peer_timeout=2s linger=0 {}", settings_for(transport));
    let (mut sender, mut receiver) = (hosts.start(0, &settings), hosts.start(1, &settings));
    sender.link(&mut receiver);
    sender.run(|me| me.busy = true);
    hosts.ip(1, "link set wire down");
    assert_has(&sender.run(send_and_finish), &["TimedOut", &format!("pid {} ", receiver.pid)]);
}

fn send_and_finish(me: &mut Node) {
    (0..20).for_each(|tag| me.send(me.peer(), tag, 1000).unwrap());
    let finished = me.worker.take().unwrap().finish();
    me.say(format!("{finished:?}"));
}

/// As gVisor's will not.
fn a_kernel_that_will_not_tell_of_its_queue_is_not_taken_to_have_sent_it(transport: Transport) {
    let strace =
        ["strace", "-f", "-qq", "-o/dev/null", "-etrace=ioctl", "-einject=ioctl:error=ENOTTY"];
    if !needs::command(&[&strace[..], &["true"]].concat()) {
        return;
    }
    for is_stopped in [false, true] {
        let settings = format!("devices=lo transports={transport} linger=0");
        let timeout = if is_stopped { "2s" } else { "60s" };
        let mut sender =
            Process::under(&strace).with_worker(&format!("{settings} peer_timeout={timeout}"));
        let mut receiver = Process::new(&settings);
        sender.link(&mut receiver);
        // More than the peer is taken to have room for.
        receiver.run(|me| me.worker().set_handler(1, |_, _| {}));
        sender.run(|me| {
            let to = Active::new(me.peer(), 1);
            let sends = [(); 20].map(|()| me.worker().send_active(to, vec![0; 100_000], 0));
            sends.into_iter().for_each(|send| _ = me.outcome(send).unwrap());
        });
        if is_stopped {
            receiver.stop();
            sender.run(|me| {
                me.send(me.peer(), 0, 0).unwrap();
                let error = me.worker.take().unwrap().finish().unwrap_err();
                assert_eq!(error.kind(), ErrorKind::TimedOut);
            });
        } else {
            assert_eq!(sender.run(send_and_finish), "Ok(())");
            receiver.run(|me| (0..20).for_each(|tag| me.receive(me.peer(), tag, 1000).unwrap()));
        }
    }
}
