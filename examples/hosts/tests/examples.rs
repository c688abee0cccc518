//! Runs the examples as a user would, on shared memory and on TCP.

#[allow(dead_code, reason = "the library's own examples need more of it")]
use std::sync::LazyLock;

use selvedge_test_support::examples::{self, Examples, TRANSPORTS};

static EXAMPLES: LazyLock<Examples> = LazyLock::new(|| {
    examples::build(
        &["block_cache", "dataflow", "grpc", "http", "key_value"],
        cfg!(feature = "hwloc"),
    )
});

/// Gives the example's output, once it has succeeded with `links` links on the right transport.
fn run(example: &str, transport: &str, links: usize) -> String {
    let output = EXAMPLES.start(transport, example, &[]).ends(0, " reaches ");
    let names: &[_] = if transport == "tcp" { &[" by uring", " by epoll"] } else { &[" by shm"] };
    let found: usize = names.iter().map(|name| output.matches(name).count()).sum();
    assert_eq!(found, links, "{output}");
    output
}

#[test]
fn timely_gives_the_same_answer_as_on_its_own_tcp() {
    for transport in TRANSPORTS {
        let output = run("dataflow", transport, 2 + 3 * 2);
        let answers = ["2", "3"].into_iter().flat_map(|processes| {
            ["selvedge", "tcp"].map(|network| {
                let (_, rest) =
                    output.split_once(&format!("{processes} processes on {network}: "))?;
                rest.split_once(" pairs in ")?.0.parse::<u64>().ok()
            })
        });
        let answers: Vec<u64> = answers.collect::<Option<_>>().expect(&output);
        assert!(answers[0] > 0 && answers == [answers[0]; 4], "{output}");
    }
}

#[test]
fn hyper_keeps_connections_alive_and_carries_long_bodies() {
    for transport in TRANSPORTS {
        let output = run("http", transport, 1);
        assert_eq!(output.matches("5 right answers, 5312981 bytes").count(), 4, "{output}");
        assert!(!output.contains("failed"), "{output}");
    }
}

#[test]
fn tonic_calls_and_streams_and_reaches_a_server_that_was_restarted() {
    for transport in TRANSPORTS {
        let output = run("grpc", transport, 1);
        assert_eq!(output.matches("3 right answers, and 10000000 right").count(), 2, "{output}");
    }
}

#[test]
fn the_key_value_client_runs_on_either_executor_and_a_driver_adds_no_thread() {
    for transport in TRANSPORTS {
        let output = run("key_value", transport, 4);
        assert_eq!(output.matches("every answer is right").count(), 4, "{output}");
        assert!(output.contains("tokio-driver: every answer is right; threads: 1\n"), "{output}");
        assert!(output.contains("tokio-engine: every answer is right; threads: 2\n"), "{output}");
        assert!(output.ends_with("server: 16 values; threads: 1"), "{output}");
    }
}

#[test]
fn the_block_cache_evicts_outlasts_a_stalled_client_and_is_restarted() {
    for transport in TRANSPORTS {
        let output =
            EXAMPLES.start(transport, "block_cache", &[]).ends(0, "stored again: 200 hits");
        for line in [
            "stored 200 blocks: 200 hits",
            "56 of the first are left",
            "stalled: 200 hits",
            "served again: 200 hits",
            "after a restart: 0 hits",
        ] {
            assert!(output.contains(line), "{output}");
        }
    }
}
