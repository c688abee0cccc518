//! Tests of the public interface between real processes, on each transport.

/// Makes one test for each transport out of a function that takes a [`Transport`].
macro_rules! on_each {
    ($($test:ident),+ => shm, $($tcp:ident),+) => {
        $(on_each!(@ $test: shm Shm, uring Uring, epoll Epoll);)+
    };
    ($($test:ident),+ => uring, epoll) => {
        $(on_each!(@ $test: uring Uring, epoll Epoll);)+
    };
    (@ $test:ident: $($name:ident $transport:ident),+) => {
        mod $test {
            $(#[test]
            fn $name() {
                if crate::needs::transport(selvedge::Transport::$transport) {
                    super::$test(selvedge::Transport::$transport);
                }
            })+
        }
    };
}

mod tour;

mod connecting;
mod containers;
mod crossing;
mod crowds;
mod cuts;
mod death;
mod delivery;
mod descriptors;
mod encryption;
mod failover;
mod forking;
mod inheriting;
mod injected;
mod keys;
mod limits;
mod logging;
mod manners;
mod memory;
mod moving;
mod names;
mod namespaces;
mod passive;
mod pinning;
mod regions;
mod relay;
mod seccomp;
mod shortage;
mod signals;
mod sleeping;
mod stdio;
mod stopped_sender;
mod strays;
mod system_calls;
mod transit;
mod turns;

use selvedge_test_support::{endless, flows, forked, needs, node, ordeals, process, usage};

#[test]
#[ignore = "not a test: the other tests' child processes start here"]
fn process_entry_point() {
    process::serve_parent();
}
