use selvedge_transports::EagerMax;

use super::*;
use crate::Transport;

fn load_with(
    program: &[(&str, &str, Origin)],
    variables: &[(&str, &str)],
) -> Result<(Values, Vec<Setting>), Error> {
    let given = |&(name, value, origin): &(&str, &str, _)| Given {
        name: name.into(),
        value: value.into(),
        origin,
    };
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
    load(&program.iter().map(given).collect::<Vec<_>>(), variables)
}

fn values(name: &str, value: &str) -> Values {
    load_with(&[], &[(name, value)]).unwrap().0
}

fn complaint(variables: &[(&str, &str)]) -> String {
    let error = load_with(&[], variables).expect_err("the value was accepted");
    assert_eq!(error.kind(), ErrorKind::InvalidSetting);
    error.to_string()
}

#[test]
fn values_are_read_as_people_type_them() {
    for text in ["65536", "64k", "64K", "64KiB", " 64 kb\r\n", "65_536", "0.0625M", "\"64k\"\r"] {
        assert_eq!(
            values("SELVEDGE_EAGER_MAX", text).config.eager_max.tcp,
            Some(65536),
            "{text:?}"
        );
    }
    for text in ["", " ", "''", "AUTO"] {
        assert_eq!(values("SELVEDGE_EAGER_MAX", text).config.eager_max.shm, None, "{text:?}");
    }
    for text in ["shm=1k,tcp=2k", "TCP = 2 KiB  Shm= 1024,", "2k; shm=1k; verbs=auto"] {
        let EagerMax { shm, verbs, tcp } = values("SELVEDGE_EAGER_MAX", text).config.eager_max;
        assert_eq!((shm, verbs, tcp), (Some(1024), None, Some(2048)), "{text:?}");
    }
    for (text, from) in [("Off", Some(usize::MAX)), ("4 KiB", Some(4096)), ("auto", None)] {
        assert_eq!(values("SELVEDGE_CACHE_BYPASS", text).config.cache_bypass, from, "{text:?}");
    }
    for text in ["90", "90s", "90 S", "1.5min", "1m 30s", "90000ms", "90 seconds"] {
        assert_eq!(
            values("SELVEDGE_PEER_TIMEOUT", text).config.peer_timeout.as_millis(),
            90_000,
            "{text:?}"
        );
    }
    for text in ["50us", "50µs", "0.05ms"] {
        assert_eq!(
            values("SELVEDGE_SPIN", text).tuning.spin.unwrap().as_nanos(),
            50_000,
            "{text:?}"
        );
    }
    for text in ["shm,uring,epoll", "SHM, Tcp,", "shm io_uring epoll\r"] {
        let expected = [Transport::Shm, Transport::Uring, Transport::Epoll];
        assert_eq!(values("SELVEDGE_TRANSPORTS", text).config.transports, expected, "{text:?}");
    }
    for text in ["7400-7410", "7400 - 7410", "7400:7410"] {
        assert_eq!(values("SELVEDGE_PORT_RANGE", text).config.ports, Some(7400..=7410), "{text:?}");
    }
    let advertised = values("SELVEDGE_ADVERTISE", "127.0.0.2, [::1]").config.advertise;
    assert_eq!(format!("{advertised:?}"), "[127.0.0.2, ::1]");
}

#[test]
fn rdma_numbers_are_read_in_either_base_and_kept_in_range() {
    for text in ["106", "0x6a", " 0X6A\r\n"] {
        assert_eq!(
            values("SELVEDGE_VERBS_TRAFFIC_CLASS", text).config.verbs.traffic_class,
            Some(106)
        );
        assert_eq!(values("SELVEDGE_VERBS_GID_INDEX", text).config.verbs.gid_index, Some(106));
    }
    assert_eq!(values("SELVEDGE_VERBS_SERVICE_LEVEL", "15").config.verbs.service_level, 15);
    assert_eq!(values("SELVEDGE_VERBS_PKEY", "0x80A1").config.verbs.pkey, Some(0x80A1));
    for (name, text, cause) in [
        ("SELVEDGE_VERBS_SERVICE_LEVEL", "16", "too large"),
        ("SELVEDGE_VERBS_GID_INDEX", "256", "too large"),
        ("SELVEDGE_VERBS_PKEY", "8001", "with 0x in front"),
        ("SELVEDGE_VERBS_PKEY", "0x8000", "zero"),
    ] {
        assert!(complaint(&[(name, text)]).contains(cause), "{name}={text}");
    }
}

#[test]
fn a_bad_value_names_the_variable_and_the_choices() {
    let free_text = ["SELVEDGE_DEVICES", "SELVEDGE_ADVERTISE", KEY];
    for row in TABLE.iter().filter(|row| !free_text.contains(&row.name)) {
        let text = complaint(&[(row.name, "/no/such\nthing")]);
        assert!(text.starts_with(row.name) && text.ends_with(row.takes), "{text}");
        assert!(!text.contains('\n'), "{text}");
    }
    for (name, value) in [
        ("SELVEDGE_PEER_TIMEOUT", "1s"),
        ("SELVEDGE_SPIN", "1"),
        ("SELVEDGE_SPIN", "-1"),
        ("SELVEDGE_SPIN", "inf"),
        ("SELVEDGE_LINGER", "1000years"),
        ("SELVEDGE_MEMORY_BUDGET", "15EiB"),
        ("SELVEDGE_PORT_RANGE", "9-1"),
        ("SELVEDGE_ADVERTISE", "0.0.0.0"),
        ("SELVEDGE_TRANSPORTS", ","),
        (KEY_FILE, "/dev/zero"),
        (KEY_FILE, "/dev/null"),
    ] {
        assert!(complaint(&[(name, value)]).starts_with(name), "{name}={value}");
    }
}

#[test]
fn the_environment_overrides_tuning_but_not_what_is_forced() {
    let program = [("spin", "1us", Origin::Program), ("Selvedge_Linger", "1s", Origin::Forced)];
    let variables = [("SELVEDGE_SPIN", "2us"), ("SELVEDGE_LINGER", "2s")];
    let (values, settings) = load_with(&program, &variables).unwrap();
    assert_eq!((values.tuning.spin.unwrap().as_micros(), values.tuning.linger.as_secs()), (2, 1));
    let origins = settings.iter().map(|s| s.origin).filter(|&origin| origin != Origin::Default);
    assert_eq!(origins.collect::<Vec<_>>(), [Origin::Environment, Origin::Forced]);
}

#[test]
fn a_key_is_never_shown() {
    let (values, settings) = load_with(&[], &[(KEY, "hunter2")]).unwrap();
    assert!(!format!("{settings:?} {:?}", values.config).contains("hunter2"));
    assert!(!complaint(&[(KEY, &"hunter2".repeat(700))]).contains("hunter2"));
    assert!(!complaint(&[(KEY, &"hunter2".repeat(7000))]).contains("hunter2"));
    assert!(complaint(&[(KEY, "a"), (KEY_FILE, "b")]).contains("both set"));
    assert!(load_with(&[("key_file", "/no/such", Origin::Program)], &[(KEY, "a")]).is_ok());
}

#[test]
fn slips_are_recognized_and_what_kubernetes_injects_is_left_alone() {
    for (typed, meant) in [
        ("SELVEDGE_TRANSPORT", "SELVEDGE_TRANSPORTS"),
        ("SELVEDGE_EAGERMAX", "SELVEDGE_EAGER_MAX"),
        ("SELVEDGE_TIMEOUT", "SELVEDGE_JOIN_TIMEOUT"),
        ("SELVEDGE_LOG_LEVEL", LOG),
        ("SELVEDGE_KYE", KEY),
        ("selvedge_spin", "SELVEDGE_SPIN"),
    ] {
        assert_eq!(nearest(typed), Some(meant), "{typed}");
    }
    for name in [
        "PORT",
        "PORT_80_TCP",
        "PORT_80_TCP_ADDR",
        "SERVICE_HOST",
        "SERVICE_PORT",
        "HOME",
        "LOG_PORT",
    ] {
        assert_eq!(nearest(&format!("SELVEDGE_{name}")), None, "{name}");
    }
    let error = load_with(&[("eagre_max", "1", Origin::Program)], &[]).unwrap_err();
    assert!(error.to_string().ends_with("did you mean SELVEDGE_EAGER_MAX?"), "{error}");
}

#[test]
fn the_reference_page_has_the_table() {
    let line = |row: &Row| {
        let default =
            if row.default.is_empty() { "none".into() } else { format!("`{}`", row.default) };
        format!("| `{}` | {default} | {} | {} |\n", row.name, row.help, row.takes)
    };
    let table: String = TABLE.iter().map(line).collect();
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md"));
    assert!(page.unwrap().contains(&table), "docs/settings.md should have:\n{table}");
}
