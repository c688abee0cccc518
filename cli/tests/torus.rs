//! `selvedge torus`.

#[allow(dead_code)]
mod running;

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use running::{fails, objects, succeeds, unread};
use selvedge::fabric::{Fabric, Partition, Wiring};
use serde_json::Value;
use tempfile::TempDir;

fn file(folder: &TempDir, name: &str, bytes: impl AsRef<[u8]>) -> String {
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    path.to_str().unwrap().into()
}

/// From each job's submit time, run time and processors, on a machine of four.
fn log(jobs: &[(i64, i64, i64)]) -> String {
    let record =
        |&(submit, run, size): &_| format!("1 {submit} 0 {run} {size}{}\n", " -1".repeat(13));
    format!("; MaxProcs: 4\n{}", jobs.iter().map(record).collect::<String>())
}

fn simulate(args: &str) -> Vec<Value> {
    objects(&format!("torus simulate --json {args}"), &[])
}

fn figures<const N: usize>(args: &str, name: &str) -> [f64; N] {
    let runs = simulate(args);
    runs.iter().map(|run| run[name].as_f64().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

#[track_caller]
fn assert_refused(args: &str, part: &str) {
    let text = fails(&format!("torus {args}"), &[]);
    assert!(text.contains(part), "{args}: {text}");
}

#[test]
fn printed_partitions_are_sound_and_avoid_what_is_dead() {
    let args =
        "torus allocate --shape 4x2x2,3x3,2 --failed-unit 0,1,0 --failed-link 0,0,0-1,0,0 --json";
    let mut fabric = Fabric::new("8x4x4".parse().unwrap(), &Wiring::Skip).unwrap();
    fabric.fail_unit(4).unwrap();
    for number in [0, 13] {
        fabric.fail_link(number).unwrap();
    }
    for line in succeeds(args, &[]).0.lines() {
        fabric.claim(&line.parse::<Partition>().unwrap()).unwrap();
    }
    assert_eq!(fabric.partitions().map(|it| it.units().len()).sum::<usize>(), 16 + 9 + 2);
}

#[test]
fn the_text_has_units_links_and_switches() {
    let (text, _) = succeeds("torus allocate --machine 4 --wiring TORUS --size 2", &[]);
    for part in
        ["2 torus in 4", "Units: 2", "Links: 4", "Switches: 4", "1>2 5>0", "3 port 2  0 port 5"]
    {
        assert!(text.contains(part), "{part}: {text}");
    }
}

#[test]
fn a_users_wiring_is_used_and_its_name_stays_text_in_pictures() {
    let folder = TempDir::new().unwrap();
    let toml = "\u{feff}[[dimension]]\r\none_way = true\r\nlinks = [[0, 2], [2, 1], [1, 0]]\r\n\r\n\
                [[dimension]]\r\nwiring = \" Skip\"\r\n";
    let (wiring, svg) = (file(&folder, "<b>&.toml", toml), file(&folder, "out.svg", ""));
    let common = format!("--machine 3x2 --wiring {wiring} --svg {svg} --json");
    let assert_drawn = |part: &str| {
        let picture = fs::read_to_string(&svg).unwrap();
        assert!(picture.contains("&lt;b&gt;&amp;.toml") && picture.contains(part), "{picture}");
    };
    let partitions = objects(&format!("torus allocate --shape 3x2 {common}"), &[]);
    assert_eq!(partitions[0]["units"], serde_json::json!([0, 1, 4, 5, 2, 3]));
    assert_drawn("the line from 0,0, and 1 like it");
    assert_eq!(objects(&format!("torus simulate --jobs 50 {common}"), &[]).len(), 1);
    assert_drawn("offered load");
}

#[test]
fn a_job_overtakes_only_if_the_first_in_line_is_not_delayed() {
    let folder = TempDir::new().unwrap();
    // The second waits until 100. The third would delay it, and starts at 200. The last does not.
    let trace = file(&folder, "log", log(&[(0, 100, 3), (0, 100, 4), (0, 101, 1), (0, 100, 1)]));
    let run = &simulate(&format!("--trace {trace} --machine 4 --wiring flat"))[0];
    assert_eq!(run["mean_wait_s"], 75.0);
    assert_eq!(run["utilization"], 901.0 / (4.0 * 301.0));
    let slowdown = (1.0 + 2.0 + 301.0 / 101.0 + 1.0) / 4.0;
    assert!((run["bounded_slowdown"].as_f64().unwrap() - slowdown).abs() < 1e-9);
}

#[test]
fn two_tori_take_turns_on_a_ring_and_share_a_skip_line() {
    let folder = TempDir::new().unwrap();
    let trace = file(&folder, "log", log(&[(0, 100, 2), (0, 100, 2)]));
    let args = format!("--trace {trace} --machine 4 --wiring torus,skip");
    assert_eq!(figures(&args, "utilization"), [0.5, 1.0]);
    assert_eq!(figures(&format!("{args} --toroidal 0%"), "utilization"), [1.0, 1.0]);
}

#[test]
fn spare_links_bring_fat_tori_close_to_the_crossbar() {
    let args = "--jobs 1500 --shaping fat --wiring torus,skip,crossbar,flat";
    let [torus, skip, crossbar, flat] = figures(args, "utilization");
    assert!(skip > 1.3 * torus && (skip - crossbar).abs() < 0.03 && flat > skip, "{torus} {skip}");
}

#[test]
fn failures_reject_work_unless_links_are_spare_or_repaired() {
    let args = "--jobs 1000 --load 0.6 --failures 0.004 --wiring torus,skip";
    let [torus, skip] = figures(args, "rejected");
    assert!(torus > 0.25 && skip < 0.05, "{torus} {skip}");
    assert_eq!(figures(&format!("{args} --repair 12H"), "rejected"), [0.0, 0.0]);
    assert_eq!(simulate(args), simulate(args));
    assert_ne!(figures(&format!("{args} --seed 2"), "rejected"), [torus, skip]);
}

#[test]
fn a_replay_ends_although_links_fail_faster_than_jobs_can_run() {
    let folder = TempDir::new().unwrap();
    let trace = file(&folder, "log", log(&[(0, 100_000_000, 4)]));
    let args = format!("--trace {trace} --machine 4 --wiring torus --failures 1 --repair");
    assert_eq!(figures(&args, "rejected"), [1.0]);
}

#[test]
fn a_log_gives_one_result_however_it_was_saved() {
    let folder = TempDir::new().unwrap();
    let plain = log(&[(0, 100, 3), (50, 0, 1), (70, 20, 2), (60, 30, -1), (90, 9, 5), (10, 40, 1)]);
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(plain.as_bytes()).unwrap();
    let windows =
        format!("\u{feff}{}", plain.to_lowercase().replace('\n', " \r\n\r\n").replace(' ', "\t"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = [b"; Sch\xf6n\n", plain.trim_end().as_bytes()].concat();
    let replay = |bytes: &[u8]| {
        succeeds(&format!("torus simulate --json --trace {}", file(&folder, "log", bytes)), &[])
    };
    let (expected, notes) = replay(plain.as_bytes());
    assert!(expected.contains(r#""jobs":3,"skipped":3"#), "{expected}");
    for part in ["no run time (field 4), first on line 3", "no processors", "than MaxProcs"] {
        assert!(notes.contains(part), "{notes}");
    }
    for bytes in [&gzip.finish().unwrap(), windows.as_bytes(), &utf16, &latin1] {
        assert_eq!(replay(bytes).0, expected);
    }
    let (header, records) = plain.split_once('\n').unwrap();
    let further = records.replace('\n', " short 1:ppn=4 -1\n").replacen("short", "very short", 1);
    for text in [
        format!("{header}\n{further}"),
        format!("Jobs of May 2024\n\n{header}\nJob Number\tSubmit Time\tWait Time\n{records}"),
        format!("# id submit wait run cpus\n- s s s -\n{}", plain.replace(" 100 ", " \"100\" ")),
        plain.replace('\n', "\r"),
    ] {
        assert_eq!(replay(text.as_bytes()).0, expected, "{text}");
    }
}

#[test]
fn the_logs_machine_is_the_same_however_many_jobs_are_replayed() {
    let folder = TempDir::new().unwrap();
    let stated = log(&[(0, 100, 1), (0, 100, 1), (50, 100, 4)]);
    for text in [&stated, stated.split_once('\n').unwrap().1] {
        let args = format!("--trace {} --machine 4 --wiring flat", file(&folder, "log", text));
        assert_eq!(figures(&format!("{args} --jobs 2"), "utilization"), [0.5], "{text}");
    }
}

#[test]
fn a_closed_pipe_neither_loses_a_picture_nor_hides_a_failure_to_save_it() {
    let folder = TempDir::new().unwrap();
    let simulate = "simulate --jobs 20 --wiring torus";
    for args in ["allocate --size 4", simulate, &format!("{simulate} --json")] {
        assert!(unread(&format!("torus {args}")).status.success(), "{args}");
        let svg = file(&folder, "picture.svg", "");
        assert!(unread(&format!("torus {args} --svg {svg}")).status.success(), "{args}");
        assert!(fs::read_to_string(&svg).unwrap().contains("</svg>"), "{args}");
        assert!(!unread(&format!("torus {args} --svg {svg}/under")).status.success(), "{args}");
    }
}

#[test]
fn bad_files_are_explained() {
    let folder = TempDir::new().unwrap();
    let good = log(&[(0, 100, 3)]);
    for (bytes, part) in [
        (format!("{good}2 5 0 7\n").into_bytes(), "line 3: a record has 18 numbers"),
        (good.replace("100", "NaN").into_bytes(), "line 2: field 4 is \"NaN\""),
        (good.replace("100", "1e30").into_bytes(), "line 2: its times are past the limits"),
        (good.replace("100", "-1").into_bytes(), "no usable job"),
        (format!("{good}{}", log(&[(1, 2, 3)]).replace("1 1", "1 1 000")).into(), "19 fields"),
        (format!("{good}id submit wait\n").into_bytes(), "line 3: a record has 18 numbers"),
        (format!("row\tid\tsubmit\n{good}").into_bytes(), "the submit time in column 3"),
        (good.replace(": 4", ": 1,024").into_bytes(), "line 1: MaxProcs is \"1,024\""),
        (vec![0; 1 << 17], "line 1 has 64 KiB"),
        (vec![0x1f, 0x8b, 8], "cut short"),
    ] {
        assert_refused(&format!("simulate --trace {}", file(&folder, "log", bytes)), part);
    }
    for (toml, part) in [
        ("[[dimension]]\nlink = []", "line 2"),
        ("[[dimension]]\nwiring = 'star'", "give torus, ladder or skip"),
        ("[[dimension]]\nlinks = [[0, 1, 2]]", "exactly two positions"),
        ("[[dimension]]\nlinks = [[0, 9]]", "from 0 to 3"),
        ("[[dimension]]", "either `wiring`"),
    ] {
        let wiring = file(&folder, "wiring.toml", toml);
        assert_refused(&format!("allocate --machine 4 --size 2 --wiring {wiring}"), part);
    }
}

#[test]
fn bad_requests_are_explained() {
    for (args, part) in [
        ("allocate", "--shape"),
        ("allocate --shape 5x5", "however it is turned"),
        ("allocate --machine 8 --wiring torus --size 2,2", "partition 1"),
        ("allocate --size 2 --failed-unit 8,0,0", "coordinates to 7,3,3"),
        ("allocate --size 2 --failed-link 0-127", "no link"),
        ("allocate --size 2 --wiring skp", "not a wiring or a file"),
        ("simulate --toroidal 2", "from 0 to 1"),
        ("simulate --load 0", "from 0.01 to 10"),
        ("simulate --jobs 0", "from 1 to"),
        ("simulate --repair soon", "such as 36h"),
        ("simulate --repair 2", "with its unit"),
        ("simulate --machine 3x3 --wiring ladder", "even number"),
        ("simulate --trace /nonexistent", "cannot use the log"),
    ] {
        assert_refused(args, part);
    }
}
