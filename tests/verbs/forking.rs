//! A program that forks or starts other programs keeps its links, and lends them to nobody.

use std::io::Read;
use std::process::Command;

use crate::node::Node;
use crate::rig::adapters;
use crate::streams::{exchange, exchange_with_newest};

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

#[test]
fn another_program_inherits_no_descriptor_of_the_adapter() {
    let Some(fabric) = adapters() else { return };
    let (mut parent, _peer) = fabric.pair("");
    parent.run(|_| {
        let list = |whose: String| {
            let listed = Command::new("ls").args(["-l", &format!("/proc/{whose}/fd")]).output();
            String::from_utf8(listed.unwrap().stdout).unwrap()
        };
        assert!(list(std::process::id().to_string()).contains("infiniband"));
        let inherited = list("self".into());
        assert!(!inherited.contains("infiniband"), "{inherited}");
    });
}
