//! Runs the command as a user would.

mod running;

use running::{Listener, fails, named, objects, succeeds, unread};
use serde_json::Value;

fn usable_transports() -> Vec<String> {
    let info = objects("info --json", &[]).remove(0);
    let usable =
        info["transports"].as_array().unwrap().iter().filter(|each| each["unusable"].is_null());
    usable.map(|each| each["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn info_gives_reasons_protocols_and_origins_and_hides_the_key() {
    let variables = [
        ("SELVEDGE_TRANSPORTS", "SHM, epoll"),
        ("SELVEDGE_EAGER_MAX", "4k"),
        ("SELVEDGE_KEY", "hunter2"),
    ];
    let info = objects("info --json", &variables).remove(0);
    let uring = named(&info["transports"], "uring");
    assert!(uring["unusable"].as_str().unwrap().contains("SELVEDGE_TRANSPORTS"));
    let shortest = &named(&info["transports"], "shm")["sizes"][0];
    assert_eq!((&shortest["to"], &shortest["plain"]), (&4096.into(), &"eager".into()));
    assert_eq!(named(&info["settings"], "SELVEDGE_EAGER_MAX")["origin"], "environment");
    assert_eq!(named(&info["settings"], "SELVEDGE_SPIN")["origin"], "default");
    assert!(info["topology"]["cores"].as_u64().unwrap() >= 1);

    let (page, _) = succeeds("info", &variables);
    assert!(page.contains("up to 4 KiB") && page.contains("(hidden)"), "{page}");
    assert!(!format!("{page}{info}").contains("hunter2"));
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let output = unread("info");
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn a_bad_setting_is_an_error_and_a_misspelt_one_is_warned_of_once() {
    let complaint = fails("info", &[("SELVEDGE_TRANSPORTS", "smh")]);
    assert!(complaint.contains("SELVEDGE_TRANSPORTS") && complaint.contains("shm, verbs"));

    let variables = [("SELVEDGE_SPINN", "1"), ("SELVEDGE_PORT", "tcp://127.0.0.1:80")];
    let (_, warnings) = succeeds("bench tag-rate --transport shm --json", &variables);
    assert_eq!(warnings.lines().count(), 1, "{warnings}");
    assert!(warnings.contains("did you mean SELVEDGE_SPIN?"), "{warnings}");
}

#[test]
fn bench_moves_checked_messages_over_every_usable_transport() {
    let rows = objects("bench tag-lat tag-bw --sizes 3,100k --verify --json", &[]);
    let mut expected = Vec::new();
    for transport in usable_transports() {
        for (test, unit) in [("tag-lat", "ns"), ("tag-bw", "GB/s")] {
            expected.extend([3, 102_400].map(|size| format!("{transport} {test} {size} {unit}")));
        }
    }
    let describe = |row: &Value| {
        assert!(row["value"].as_f64().unwrap() > 0.0 && row["verify"] == true, "{row}");
        assert_eq!(row["p99"].is_number(), row["test"] == "tag-lat", "{row}");
        format!("{} {} {} {}", row["transport"], row["test"], row["size"], row["unit"])
            .replace('"', "")
    };
    assert_eq!(rows.iter().map(describe).collect::<Vec<_>>(), expected);
}

/// The tests that are not of a bare worker's tagged messages, with their units.
const LAYERED: [(&str, &str); 6] = [
    ("am-lat", "ns"),
    ("am-rate", "M/s"),
    ("stream-lat", "ns"),
    ("stream-bw", "GB/s"),
    ("engine-lat", "ns"),
    ("overlap", "%"),
];

#[track_caller]
fn assert_runs_layered_tests(flags: &str, variables: &[(&str, &str)], transport: &str) {
    let tests = LAYERED.map(|(test, _)| test).join(",");
    let args = format!("bench {tests} --transport {transport} --json {flags}");
    let rows = objects(&args, variables);
    assert_eq!(rows.len(), LAYERED.len());
    for (row, (test, unit)) in rows.iter().zip(LAYERED) {
        assert!(
            row["test"] == test && row["unit"] == unit && row["transport"] == transport,
            "{row}"
        );
        assert_eq!(row["p99"].is_number(), unit == "ns", "{row}");
        assert_eq!(row["placement"].is_string(), !test.starts_with("am-"), "{row}");
        let value = row["value"].as_f64().unwrap();
        if test == "overlap" {
            assert!((0.0..=100.0).contains(&value), "{row}");
            assert!(row["compute"].as_u64().unwrap() >= row["transfer"].as_u64().unwrap(), "{row}");
        } else {
            assert!(value > 0.0, "{row}");
        }
    }
}

#[test]
fn handlers_streams_and_engines_move_long_checked_messages_beside_idle_peers() {
    assert_runs_layered_tests(
        "--sizes 100001 --verify --buffers shared --idle-peers 2",
        &[],
        "shm",
    );
}

#[test]
fn handlers_streams_and_engines_need_only_the_listeners_port() {
    let variables = [("SELVEDGE_DEVICES", "lo")];
    let mut listener = Listener::start(&variables);
    let flags = format!("--sizes 3 --connect {}", listener.address);
    assert_runs_layered_tests(&flags, &variables, "epoll");
    listener.assert_ends_well();
}

const ONE_SIDED: [(&str, &str); 6] = [
    ("put-lat", "ns"),
    ("put-rate", "M/s"),
    ("put-bw", "GB/s"),
    ("get-lat", "ns"),
    ("get-bw", "GB/s"),
    ("atomic-rate", "M/s"),
];

#[track_caller]
fn assert_measured(rows: &[Value], tests: &[(&str, &str)], threads: u64) {
    assert_eq!(rows.len(), tests.len());
    for (row, &(test, unit)) in rows.iter().zip(tests) {
        assert!(row["test"] == test && row["unit"] == unit && row["threads"] == threads, "{row}");
        assert!(row["value"].as_f64().unwrap() > 0.0, "{row}");
        assert_eq!(row["p99"].is_number(), test == "put-lat", "{row}");
        assert_eq!(row["placement"].is_string(), threads > 1, "{row}");
    }
}

#[test]
fn puts_gets_and_atomics_reach_a_mapped_region() {
    let tests = ONE_SIDED.map(|(test, _)| test).join(",");
    assert_measured(&objects(&format!("bench {tests} --transport shm --json"), &[]), &ONE_SIDED, 1);
}

#[test]
fn long_puts_and_gets_are_checked_over_tcp() {
    let args =
        "bench put-lat put-bw --transport epoll --sizes 100001 --buffers shared --verify --json";
    assert_measured(&objects(args, &[]), &[ONE_SIDED[0], ONE_SIDED[2]], 1);
}

#[test]
fn threads_run_the_tests_that_suit_them_and_need_only_the_listeners_port() {
    let variables = [("SELVEDGE_DEVICES", "lo")];
    let mut listener = Listener::start(&variables);
    let args = format!("bench --threads 3 --transport epoll --json --connect {}", listener.address);
    assert_measured(&objects(&args, &variables), &[1, 2, 4, 5].map(|test| ONE_SIDED[test]), 3);
    listener.assert_ends_well();
}

#[test]
fn two_threads_have_a_cpu_each() {
    let row = objects("bench put-rate --threads 2 --transport shm --json", &[]).remove(0);
    let places =
        row["placement"].as_str().unwrap().strip_prefix("this side's threads ran ").unwrap();
    let (first, second) = places.split_once(", ").unwrap();
    let has_one_cpu = rustix::thread::sched_getaffinity(None).unwrap().count() == 1;
    assert_eq!(first == second, has_one_cpu, "{row}");
}

#[test]
fn overlap_keeps_the_progress_thread_off_the_computing_cpu_and_says_so() {
    let (page, _) = succeeds("bench overlap --transport shm", &[]);
    let cpu_after = |words| page.split_once(words).expect(&page).1.split_once(',').unwrap().0;
    let computing = cpu_after("In overlap, the computation ran on CPU ");
    let has_one_cpu = rustix::thread::sched_getaffinity(None).unwrap().count() == 1;
    assert_eq!(cpu_after("its progress thread on CPU ") == computing, has_one_cpu, "{page}");
    assert!(page.contains("4 MiB"), "{page}");
}

#[test]
fn bench_prints_a_table_and_shows_progress() {
    let args = "bench TAG-RATE --transport SHM --sizes 0,1M --buffers shared --idle-peers 9";
    let (table, progress) = succeeds(args, &[]);
    let rows: Vec<Vec<&str>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows[0], ["test", "transport", "size", "result"]);
    assert_eq!([&rows[2][..4], &rows[2][5..]].concat(), ["tag-rate", "shm", "1", "MiB", "M/s"]);
    assert!(progress.contains("[2/2] tag-rate shm 1 MiB"), "{progress}");
}

#[test]
fn bench_plots_each_doubling_of_a_range_even_if_nobody_reads_its_output() {
    let folder = tempfile::tempdir().unwrap();
    let svg = folder.path().join("curves.svg");
    let args = "bench tag-lat tag-bw --transport shm,epoll --sizes 0..2,1K..5k --time 2ms --json";
    let sizes = objects(args, &[]).into_iter().take(6).map(|row| row["size"].as_u64().unwrap());
    assert_eq!(Vec::from_iter(sizes), [0, 1, 2, 1024, 2048, 4096]);

    let output = unread(&format!("{args} --svg {}", svg.display()));
    assert!(output.status.success(), "{output:?}");
    let picture = std::fs::read_to_string(&svg).unwrap();
    for label in ["tag-lat", "tag-bw", "shm", "epoll", "GB/s", "0 B", "1 KiB"] {
        assert!(picture.contains(&format!("\n{label}\n")), "{label}");
    }
    // An empty message has no bandwidth to draw.
    assert_eq!(picture.matches("<circle").count(), 2 * (6 + 5));
    let output = unread(&format!("{args} --svg {}/a", svg.display()));
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("--svg"));
}

#[test]
fn tune_prints_settings_that_the_library_takes() {
    let off = [("SELVEDGE_KERNEL_COPY", "off")];
    let (page, _) = succeeds("tune --transport shm,epoll --time 0", &off);
    let lines = page.lines().filter(|line| !line.starts_with('#'));
    let settings: Vec<_> = lines.map(|line| line.split_once('=').unwrap()).collect();
    let [("SELVEDGE_EAGER_MAX", eager), ("SELVEDGE_CACHE_BYPASS", _)] = settings[..] else {
        panic!("{page}");
    };
    let info = objects("info --json", &settings).remove(0);
    let [shm, tcp] = ["shm", "epoll"]
        .map(|name| named(&info["transports"], name)["sizes"][0]["to"].as_u64().unwrap() >> 10);
    assert_eq!(eager.replace("1MiB", "1024KiB"), format!("shm={shm}KiB,tcp={tcp}KiB"));
}

#[test]
fn every_subcommand_has_examples_and_is_completed_by_bash() {
    let (script, _) = succeeds("completions bash", &[]);
    let ask = "COMP_WORDS=(selvedge ''); COMP_CWORD=1; _selvedge selvedge '' selvedge";
    let program = format!("{script}\n{ask}; echo ${{COMPREPLY[*]}}");
    let output = std::process::Command::new("bash").args(["-c", &program]).output().unwrap();
    let words = String::from_utf8(output.stdout).unwrap();
    assert!(words.contains("info bench tune run"), "{words}");
    let has_own = |word: &&str| !(word.starts_with('-') || ["help", "torus"].contains(word));
    let others = ["", "torus allocate", "torus simulate"];
    for name in words.split_whitespace().filter(has_own).chain(others) {
        assert!(succeeds(&format!("{name} --help"), &[]).0.contains("Examples:"), "{name}");
    }
}

#[test]
fn a_forced_transport_is_never_replaced() {
    let no_adapter = [("SELVEDGE_DEVICES", "lo")];
    assert!(fails("bench --transport verbs", &no_adapter).contains("verbs is unusable"));
    let complaint = fails("bench --transport shm", &[("SELVEDGE_TRANSPORTS", "epoll")]);
    assert!(complaint.contains("SELVEDGE_TRANSPORTS"), "{complaint}");
    let variables = [("SELVEDGE_TRANSPORTS", "shm,epoll")];
    let rows = objects("bench tag-rate --transport epoll --json", &variables);
    assert_eq!(rows[0]["transport"], "epoll");
}

/// The folder that the loader tries first has a libibverbs that is no library.
#[cfg(all(feature = "verbs", not(feature = "rdma-sys")))]
#[test]
fn without_libibverbs_the_command_works_and_says_what_is_missing() {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-libibverbs");
    std::fs::create_dir_all(&folder).unwrap();
    for name in ["libibverbs.so", "libibverbs.so.1"] {
        std::fs::write(folder.join(name), "").unwrap();
    }
    let variables = [("LD_LIBRARY_PATH", folder.to_str().unwrap())];
    let info = objects("info --json", &variables).remove(0);
    let reason = named(&info["transports"], "verbs")["unusable"].as_str().unwrap();
    assert!(reason.contains("libibverbs"), "{reason}");
    assert!(fails("bench --transport verbs", &variables).contains(reason));
    let rows = objects("bench tag-lat --sizes 8 --verify --json --transport epoll", &variables);
    assert_eq!(rows[0]["transport"], "epoll");
}

#[test]
fn bad_arguments_name_the_choices() {
    assert!(fails("bench --sizes 8,lots", &[]).contains("8,4K,1M"));
    assert!(fails("bench --sizes 1M..8", &[]).contains("the smaller size first"));
    assert!(fails("bench --time 0", &[]).contains("1ms to 1h"));
    assert!(fails("tune --time soon", &[]).contains("such as 500ms"));
    assert!(fails("completions csh", &[]).contains("bash"));
    assert!(fails("bench --sizes 1T", &[]).contains("16 GiB"));
    assert!(fails("bench tag-late", &[]).contains("tag-lat, tag-rate, tag-bw"));
    assert!(fails("bench stream-bw --sizes 0", &[]).contains("1 or more"));
    assert!(fails("bench tag-rate --threads 2", &[]).contains("tag-rate runs on one thread"));
    assert!(fails("bench --threads 0", &[]).contains("1..=1024"));
    assert!(fails("bench --threads 2 --sizes 0", &[]).contains("1 or more"));
    assert!(fails("bench atomic-rate --sizes 4", &[]).contains("the size 8"));
    assert!(fails("bench --connect no-port", &[]).contains("HOST:PORT"));
}

#[test]
fn the_connecting_side_chooses_the_tests_and_needs_the_key() {
    let right = [("SELVEDGE_KEY", "right"), ("SELVEDGE_DEVICES", "lo")];
    let listening = [&right[..], &[("SELVEDGE_TRANSPORTS", "epoll")]].concat();
    let mut listener = Listener::start(&listening);

    let args = format!("bench tag-lat --sizes 8 --json --connect {}", listener.address);
    assert!(fails(&args, &[("SELVEDGE_KEY", "wrong"), right[1]]).contains("keys differ"));
    let (rows, skipped) = succeeds(&args, &right);
    assert!(rows.lines().count() == 1 && rows.contains(r#""transport":"epoll""#), "{rows}");
    assert!(skipped.contains("skipping shm: on the other side"), "{skipped}");
    listener.assert_ends_well();
}
