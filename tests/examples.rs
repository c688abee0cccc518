//! Runs the examples as a user would, on shared memory and on TCP.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::LazyLock;

use selvedge_test_support::examples::{self, Examples, Running, TRANSPORTS};

static EXAMPLES: LazyLock<Examples> = LazyLock::new(|| {
    examples::build(
        &["file_copy", "gups", "halo", "hash_table", "ping_pong", "server"],
        cfg!(feature = "hwloc"),
    )
});
const MIB: usize = 1 << 20;

fn file_copy(transport: &str, verb: &str, host_port: &str, path: &Path) -> Running {
    EXAMPLES.start(transport, "file_copy", &[verb, host_port, path.to_str().unwrap()])
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn ping_pong_names_its_path_and_gives_a_mean() {
    for transport in TRANSPORTS {
        let output =
            EXAMPLES.start(transport, "ping_pong", &[]).ends(0, "mean of 10000 round trips");
        assert_eq!(output.contains(" by shm"), transport == "shm", "{output}");
    }
}

#[test]
fn the_servers_demonstration_serves_every_client() {
    for transport in TRANSPORTS {
        let output = EXAMPLES.start(transport, "server", &[]).ends(0, "(0 connected)");
        for news in [" arrived", " left", "echoes are right"] {
            assert_eq!(output.matches(news).count(), 4, "{output}");
        }
    }
}

#[test]
fn the_server_takes_clients_until_it_is_stopped() {
    for transport in TRANSPORTS {
        let server = EXAMPLES.start(transport, "server", &["listen", "127.0.0.1:0"]);
        let host_port = server.host_port();
        for together in [6, 1] {
            let client = |_| EXAMPLES.start(transport, "server", &["client", &host_port]);
            for client in (0..together).map(client).collect::<Vec<_>>() {
                client.ends(0, "all 19 echoes are right");
            }
        }
    }
}

#[test]
fn files_of_every_length_are_copied_exactly() {
    for transport in TRANSPORTS {
        for len in [0, 1, MIB, 40 * MIB + 7] {
            let (from, to) =
                (tempfile::NamedTempFile::new().unwrap(), tempfile::tempdir().unwrap());
            let bytes: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
            fs::write(&from, &bytes).unwrap();
            let dest = to.path().join("copy");
            let receiver = file_copy(transport, "receive", "127.0.0.1:0", &dest);
            let sender = file_copy(transport, "send", &receiver.host_port(), from.path());
            sender.ends(0, &format!("sent {len} bytes"));
            assert!(fs::read(&dest).unwrap() == bytes, "{len} bytes by {transport}");
            assert_eq!(names_in(to.path()), ["copy"]);
            receiver.ends(0, &format!("received {len} bytes"));
        }
    }
}

/// Gives a receiver and a sender that is midway through its standard input.
fn begin_copy(transport: &str, dest: &Path) -> (Running, Running) {
    let receiver = file_copy(transport, "receive", "127.0.0.1:0", dest);
    let sender = file_copy(transport, "send", &receiver.host_port(), "/dev/stdin".as_ref());
    // This is more than the sender holds, so the receiver has some by the time that it is written.
    let mut input = std::io::repeat(7).take(16 * MIB as u64);
    let mut pipe = sender.child.stdin.as_ref().unwrap();
    std::io::copy(&mut input, &mut pipe).and_then(|_| pipe.flush()).unwrap();
    (receiver, sender)
}

#[test]
fn a_sender_that_is_killed_leaves_no_file() {
    for transport in TRANSPORTS {
        let folder = tempfile::tempdir().unwrap();
        let (receiver, sender) = begin_copy(transport, &folder.path().join("copy"));
        drop(sender);
        receiver.ends(1, "the copy broke off");
        assert_eq!(names_in(folder.path()), [""; 0]);
    }
}

#[test]
fn a_receiver_that_is_killed_fails_the_sender() {
    for transport in TRANSPORTS {
        let folder = tempfile::tempdir().unwrap();
        let dest = folder.path().join("copy");
        let (receiver, mut sender) = begin_copy(transport, &dest);
        drop((receiver, sender.child.stdin.take()));
        sender.ends(1, "did not confirm");
        assert!(!dest.exists());
    }
}

#[test]
fn a_file_is_never_replaced_even_if_it_appears_during_the_copy() {
    for transport in TRANSPORTS {
        let folder = tempfile::tempdir().unwrap();
        let dest = folder.path().join("copy");
        let (receiver, mut sender) = begin_copy(transport, &dest);
        fs::write(&dest, "precious").unwrap();
        drop(sender.child.stdin.take());
        sender.ends(1, "did not confirm");
        receiver.ends(1, "cannot write");
        file_copy(transport, "receive", "127.0.0.1:0", &dest).ends(1, "exists");
        assert_eq!(fs::read(&dest).unwrap(), b"precious");
        assert_eq!(names_in(folder.path()), ["copy"]);
    }
}

#[track_caller]
fn assert_right_alone_and_as_a_job(example: &str) {
    let right = |ranks| format!("(ranks: {ranks}); the answer is right");
    let program = EXAMPLES.path_of(example);
    for transport in TRANSPORTS {
        EXAMPLES.start(transport, example, &[]).ends(0, &right("1"));
        for ranks in ["2", "5", "6"] {
            let args = ["run", "-n", ranks, "--", program.to_str().unwrap()];
            EXAMPLES.start(transport, "../selvedge", &args).ends(0, &right(ranks));
        }
    }
    EXAMPLES.start("pigeon", example, &[]).ends(1, "SELVEDGE_TRANSPORTS");
}

#[test]
fn gups_loses_no_update() {
    assert_right_alone_and_as_a_job("gups");
}

#[test]
fn halo_matches_the_serial_result() {
    assert_right_alone_and_as_a_job("halo");
}

#[test]
fn hash_table_holds_each_key_once() {
    assert_right_alone_and_as_a_job("hash_table");
}

#[test]
fn mistakes_are_explained() {
    let folder = tempfile::tempdir().unwrap();
    let missing = folder.path().join("missing/file");
    file_copy("shm", "send", "127.0.0.1:0", &missing).ends(1, "cannot read");
    file_copy("shm", "send", "127.0.0.1:0", folder.path()).ends(1, "is a folder");
    file_copy("shm", "receive", "127.0.0.1:0", &missing).ends(1, "cannot write");
    EXAMPLES.start("shm", "file_copy", &[]).ends(1, "usage");
    EXAMPLES.start("shm", "server", &["listen"]).ends(1, "usage");
    EXAMPLES.start("pigeon", "ping_pong", &[]).ends(1, "SELVEDGE_TRANSPORTS");
}
