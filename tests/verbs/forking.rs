//! A program that forks or starts other programs keeps its links, and lends them to nobody.

use std::fmt::Display;
use std::io::Read;
use std::process::Command;

use selvedge::{Address, Envelope, ErrorKind, Event, SharedBuffer};

use crate::flows::{Kind, exchange, exchange_with_newest};
use crate::forked::{fork, leave_idle_child};
use crate::node::{Node, deadline, payload};
use crate::process::context;
use crate::rig::{adapters, assert_on_verbs};

/// While the child lives, a page that the parent writes would be copied, and the adapter left
/// with the old one, unless the kernel or the library prevents it.
fn exchange_beside_a_child(me: &mut Node) {
    let (mut reader, writer) = std::io::pipe().unwrap();
    // SAFETY: this is the only thread that runs, so the child finds no lock held.
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop(writer);
        _ = reader.read(&mut [0]);
        // Unlike `_exit`, this runs the libraries' exit handlers.
        std::process::exit(0);
    }
    exchange_with_newest(me);
    drop(writer);
    let mut status = -1;
    // SAFETY: the call fills one valid integer.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
}

#[test]
fn links_work_while_a_forked_child_lives_and_after_it_exits() {
    let Some(fabric) = adapters() else { return };
    let (mut parent, mut peer) = fabric.pair("");
    exchange(&mut parent, &mut peer, 10);
    peer.begin(exchange_with_newest);
    parent.run(exchange_beside_a_child);
    peer.finish();
    exchange(&mut parent, &mut peer, 10);
}

/// The child has a link of its own to its parent's peer, and drops a buffer that is registered.
fn exchange_in_a_child(me: &mut Node) {
    let (address, peer) = (me.get::<Address>("address"), me.peer());
    let mut buffer = Some(context().allocate(Kind::ReadShared.len()).unwrap());
    let mut send = |buffer: &mut SharedBuffer| {
        buffer.copy_from_slice(&payload(1, Kind::ReadShared.len()));
        me.worker().send_blocking(Envelope::new(peer, 1).deadline(deadline()), buffer).unwrap();
    };
    send(buffer.as_mut().unwrap());
    fork(&mut || {
        buffer.take().unwrap().fill(0);
        let mut worker = context().worker().unwrap();
        let peers = vec![worker.peer(&address)];
        let mut me = Node { worker: Some(worker), peers, ..Node::default() };
        me.connect().unwrap();
        assert_on_verbs(&mut me);
        me.values.insert("count".into(), "5".into());
        exchange_with_newest(&mut me);
    })
    .join();
    send(buffer.as_mut().unwrap());
}

#[test]
fn a_child_opens_the_adapter_afresh_and_leaves_its_parents_registrations() {
    let Some(fabric) = adapters() else { return };
    let (mut parent, mut peer) = fabric.pair("");
    peer.set("count", 5).begin(|me| {
        let parent = me.peer();
        me.receive(parent, 1, Kind::ReadShared.len()).unwrap();
        let child = me.event(|event| match event {
            Event::Arrived { peer, .. } if peer != parent => Some(peer),
            _ => None,
        });
        me.peers.push(child);
        exchange_with_newest(me);
        me.receive(parent, 1, Kind::ReadShared.len()).unwrap();
    });
    parent.run(exchange_in_a_child);
    peer.finish();
}

#[test]
fn an_idle_child_does_not_hide_its_parents_death() {
    let Some(fabric) = adapters() else { return };
    let (mut parent, mut peer) = fabric.pair("");
    parent.run(|_| {
        leave_idle_child();
        fork(&mut || assert!(!descriptors_of(std::process::id()).contains("infiniband"))).join();
    });
    parent.signal(libc::SIGKILL);
    peer.run(|me| {
        assert_eq!(me.receive(me.peer(), 0, 8).unwrap_err().kind(), ErrorKind::PeerFailed);
    });
}

fn descriptors_of(whose: impl Display) -> String {
    let listed = Command::new("ls").args(["-l", &format!("/proc/{whose}/fd")]).output();
    String::from_utf8(listed.unwrap().stdout).unwrap()
}

#[test]
fn another_program_inherits_no_descriptor_of_the_adapter() {
    let Some(fabric) = adapters() else { return };
    let (mut parent, _peer) = fabric.pair("");
    parent.run(|_| {
        assert!(descriptors_of(std::process::id()).contains("infiniband"));
        let inherited = descriptors_of("self");
        assert!(!inherited.contains("infiniband"), "{inherited}");
    });
}
