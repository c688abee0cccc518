//! The command on real or emulated RDMA adapters. `scripts/test` runs these where there are some.

#![cfg(any(feature = "verbs", feature = "rdma-sys"))]

#[allow(dead_code, reason = "the other tests of the command use the rest")]
mod running;

use selvedge_test_support::{fabric, needs};

use fabric::{Fabric, device, devices_setting};
use running::{Listener, named, objects, succeeds};
use serde_json::Value;

fn adapters() -> Option<Fabric> {
    Fabric::share().inspect_err(|what| _ = needs::that(false, what)).ok()
}

#[track_caller]
fn assert_checked_on_verbs(rows: &[Value], count: usize) {
    assert_eq!(rows.len(), count);
    for row in rows {
        assert!(row["transport"] == "verbs" && row["verify"] == true, "{row}");
        assert!(row["value"].as_f64().unwrap() > 0.0, "{row}");
    }
}

#[test]
fn info_names_the_adapters_and_the_protocols() {
    let Some(_fabric) = adapters() else { return };
    let info = objects("info --json", &[]).remove(0);
    let verbs = named(&info["transports"], "verbs");
    assert!(verbs["unusable"].is_null(), "{verbs}");
    assert_eq!(verbs["sizes"].as_array().unwrap().len(), 3, "{verbs}");
    let (page, warnings) = succeeds("info", &[]);
    for (text, method) in [(page, "RDMA read"), (verbs.to_string(), "rdma_read")] {
        assert!([device(0), device(1), method].iter().all(|it| text.contains(it)), "{text}");
    }
    assert_eq!(warnings, "");
}

#[test]
fn bench_verifies_the_tagged_tests_with_no_setting() {
    let Some(_fabric) = adapters() else { return };
    let args = "bench tag-lat tag-rate tag-bw --transport verbs --verify --json";
    assert_checked_on_verbs(&objects(args, &[]), 5);
}

#[test]
fn bench_verifies_handlers_and_streams() {
    let Some(_fabric) = adapters() else { return };
    let args = "bench am-lat stream-bw --transport verbs --sizes 20K --verify --json";
    assert_checked_on_verbs(&objects(args, &[]), 2);
}

#[test]
fn bench_verifies_puts_gets_and_atomics_from_two_threads() {
    let Some(_fabric) = adapters() else { return };
    assert_checked_on_verbs(
        &objects("bench --threads 2 --transport verbs --verify --json", &[]),
        4,
    );
}

#[test]
fn bench_verifies_the_librarys_buffers_between_two_commands() {
    let Some(_fabric) = adapters() else { return };
    let devices = [0, 1].map(devices_setting);
    let [ours, theirs] = [0, 1].map(|end| [("SELVEDGE_DEVICES", devices[end].as_str())]);
    let mut listener = Listener::start(&theirs);
    let args = "bench tag-bw --transport verbs --sizes 64K --buffers shared --verify --json";
    let rows = objects(&format!("{args} --connect {}", listener.address), &ours);
    assert_checked_on_verbs(&rows, 1);
    listener.assert_ends_well();
}
