//! Gives every setting any text, from each origin, and reads back what it came to.
//!
//! The input is entries that end in byte 255. An entry's first byte picks a setting and an origin.
//! No name is looked up, and no path leads out of a folder of this target's own.

use std::cell::LazyCell;
use std::net::IpAddr;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use selvedge::{Context, Error, ErrorKind, Origin, Setting};
use selvedge_transports::logging::{LevelFilter, copy_to_stderr};

/// The weakest first.
const ORIGINS: [Origin; 3] = [Origin::Program, Origin::Environment, Origin::Forced];
const KEY: &str = "SELVEDGE_KEY";
const KEY_FILE: &str = "SELVEDGE_KEY_FILE";
const SOCKET_DIR: &str = "SELVEDGE_SOCKET_DIR";
const DAY: Duration = Duration::from_secs(24 * 3600);

static DEFAULTS: LazyLock<Vec<Reading>> = LazyLock::new(|| read(&[]).unwrap());

struct Entry<'a> {
    name: &'a str,
    value: String,
    origin: Origin,
}

impl Entry<'_> {
    /// Without the white space and the one pair of quotes that may surround it.
    fn text(&self) -> &str {
        let text = self.value.trim();
        match text.as_bytes() {
            [b'"', .., b'"'] | [b'\'', .., b'\''] => text[1..text.len() - 1].trim(),
            _ => text,
        }
    }
}

struct Reading {
    setting: Setting,
    /// The parsed value, written out again. For a key it is a fingerprint.
    meaning: String,
}

fn or_auto(value: Option<impl ToString>) -> String {
    value.map_or("auto".into(), |value| value.to_string())
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    // The comma keeps a device that is called "auto" a device.
    let text: String = items.into_iter().map(|item| item.to_string() + ",").collect();
    if text.is_empty() { "auto".into() } else { text }
}

fn time(time: Duration, least: Duration) -> String {
    assert!((least..=DAY).contains(&time), "{time:?} is out of range");
    format!("{}ns", time.as_nanos())
}

/// It also checks each value against the range that the manual gives.
fn read(entries: &[Entry]) -> Result<Vec<Reading>, Error> {
    let (mut builder, mut environment) = (Context::builder(), Vec::new());
    for Entry { name, value, origin } in entries {
        match origin {
            Origin::Program => builder = builder.set(name, value),
            Origin::Forced => builder = builder.force(name, value),
            _ => environment.push((*name, value.as_str())),
        }
    }
    let (values, settings) = builder.read_settings(&environment)?;
    copy_to_stderr(LevelFilter::Off);
    let (config, verbs, tuning) = (&values.config, values.config.verbs, &values.tuning);

    assert!(!config.transports.is_empty() && !config.advertise.iter().any(IpAddr::is_unspecified));
    assert!(config.ports.iter().all(|ports| !ports.is_empty() && *ports.start() > 0));
    assert!(config.socket_dir.iter().all(|dir| dir.is_dir() && dir.as_os_str().len() <= 64));
    assert!(verbs.service_level < 16 && verbs.pkey.is_none_or(|pkey| pkey & 0x7FFF != 0));
    let eager = config.eager_max;
    let eager = [("shm", eager.shm), ("verbs", eager.verbs), ("tcp", eager.tcp)];
    assert!(tuning.budget <= 1 << 50 && eager.iter().all(|link| link.1 <= Some(1 << 50)));
    assert!((12..=30).any(|power| tuning.stream_buffer == 1 << power));

    let ports = config.ports.as_ref().map(|ports| format!("{}-{}", ports.start(), ports.end()));
    let meaning = |name: &str| match name.trim_start_matches("SELVEDGE_") {
        "TRANSPORTS" => list(config.transports.iter().map(|transport| transport.name())),
        "DEVICES" => list(&config.devices),
        "ADVERTISE" => list(&config.advertise),
        "PORT_RANGE" => or_auto(ports.as_ref()),
        "SOCKET_DIR" => config.socket_dir.iter().map(|dir| dir.to_string_lossy()).collect(),
        "EAGER_MAX" => list(eager.map(|(link, size)| format!("{link}={}", or_auto(size)))),
        "KERNEL_COPY" => config.kernel_copy.to_string(),
        "CACHE_BYPASS" if config.cache_bypass == Some(usize::MAX) => "off".into(),
        "CACHE_BYPASS" => or_auto(config.cache_bypass.map(|size| format!("{size}B"))),
        "VERBS_GID_INDEX" => or_auto(verbs.gid_index),
        "VERBS_PKEY" => or_auto(verbs.pkey.map(|pkey| format!("{pkey:#x}"))),
        "VERBS_SERVICE_LEVEL" => verbs.service_level.to_string(),
        "VERBS_TRAFFIC_CLASS" => or_auto(verbs.traffic_class),
        "MEMORY_BUDGET" => tuning.budget.to_string(),
        "STREAM_BUFFER" => tuning.stream_buffer.to_string(),
        "PIN" => tuning.pin.to_string(),
        "SPIN" => or_auto(tuning.spin.map(|spin| time(spin, Duration::ZERO))),
        "PEER_TIMEOUT" => time(config.peer_timeout, Duration::from_secs(2)),
        "JOIN_TIMEOUT" => time(tuning.join_timeout, Duration::from_millis(1)),
        "LINGER" => time(tuning.linger, Duration::ZERO),
        "KEY" | "KEY_FILE" => format!("{:?}", config.key.as_ref().map(|key| key.derive::<8>(&[]))),
        "ENCRYPTION" => format!("{:?}", config.encryption).to_lowercase(),
        "ALLOW_KEYLESS" => config.allow_keyless.to_string(),
        "LOG" => values.log.to_string(),
        _ => panic!("the fuzz target has to be told how {name} is written"),
    };
    let reading = |setting: Setting| Reading { meaning: meaning(setting.name), setting };
    Ok(settings.into_iter().map(reading).collect())
}

fn is_key(name: &str) -> bool {
    [KEY, KEY_FILE].contains(&name)
}

fn has_only_ip_addresses(text: &str) -> bool {
    let items = text.split(|c: char| c == ',' || c == ';' || c.is_whitespace());
    let is_ip = |item: &str| item.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    text.eq_ignore_ascii_case("auto") || items.filter(|item| !item.is_empty()).all(is_ip)
}

/// The text to give a setting, unless the bytes could reach the resolver or another's files.
fn confined<'a>(name: &str, bytes: &[u8], folder: impl Fn() -> &'a Path) -> Option<String> {
    let text = String::from_utf8_lossy(bytes).into_owned();
    match name {
        "SELVEDGE_ADVERTISE" => has_only_ip_addresses(&text).then_some(text),
        SOCKET_DIR => (!text.contains("..")).then(|| format!("{}/{text}", folder().display())),
        KEY_FILE => {
            std::fs::write(folder().join("key"), bytes).unwrap();
            Some(folder().join("key").display().to_string())
        }
        _ => Some(text),
    }
}

fn is_refused_helpfully(error: &Error, entries: &[Entry]) {
    let text = error.to_string();
    assert_eq!(error.kind(), ErrorKind::InvalidSetting);
    assert!(entries.iter().any(|entry| text.starts_with(&format!("{} ", entry.name))), "{text}");
    assert!(text.contains("; set it to ") || text.contains("; unset one"), "{text}");
    assert!(!text.contains(char::is_control), "{text:?} could steer a terminal");
    assert!(!text.starts_with("SELVEDGE_KEY cannot") || text.contains("be \"(hidden)\""));
}

fn the_strongest_origin_wins(readings: &[Reading], entries: &[Entry]) {
    for (Reading { setting, meaning }, default) in readings.iter().zip(&*DEFAULTS) {
        let given = entries.iter().filter(|it| it.name == setting.name && !it.text().is_empty());
        match given.max_by_key(|entry| ORIGINS.iter().position(|&it| it == entry.origin)) {
            _ if setting.name == KEY => assert!(["", "(hidden)"].contains(&&*setting.value)),
            _ if setting.name == KEY_FILE => {}
            Some(it) => assert_eq!((&*setting.value, setting.origin), (it.text(), it.origin)),
            None => assert_eq!((setting, meaning), (&default.setting, &default.meaning)),
        }
    }
}

fn means_the_same(
    readings: &[Reading],
    rewrite: impl Fn(&Reading) -> Option<String>,
    what_changed: &str,
) {
    let rewritten = readings.iter().filter(|it| !is_key(it.setting.name)).filter_map(|it| {
        Some(Entry { name: it.setting.name, value: rewrite(it)?, origin: Origin::Program })
    });
    let entries: Vec<_> = rewritten.collect();
    for (before, after) in readings.iter().zip(read(&entries).expect(what_changed)) {
        if entries.iter().any(|entry| entry.name == after.setting.name) {
            assert_eq!(before.meaning, after.meaning, "{}: {what_changed}", after.setting.name);
        }
    }
}

/// With an empty value, so that it does nothing even if it is a setting's.
fn try_name(name: &str, origin: Origin) {
    match read(&[Entry { name, value: String::new(), origin }]) {
        Ok(readings) => the_strongest_origin_wins(&readings, &[]),
        Err(error) => {
            let text = error.to_string();
            assert_ne!(origin, Origin::Environment, "a stray variable is only warned of");
            assert!(text.contains("SELVEDGE_") && !text.contains(char::is_control), "{text:?}");
        }
    }
}

pub fn run(input: &[u8]) {
    let (folder, mut entries) = (LazyCell::new(|| tempfile::tempdir().unwrap()), Vec::new());
    for (&pick, bytes) in input.split(|&byte| byte == 255).filter_map(<[u8]>::split_first).take(4) {
        let origin = ORIGINS[usize::from(pick / 64) % ORIGINS.len()];
        let Some(known) = DEFAULTS.get(usize::from(pick % 32)) else {
            try_name(&String::from_utf8_lossy(bytes), origin);
            continue;
        };
        let name = known.setting.name;
        let value = confined(name, bytes, || folder.path());
        entries.extend(value.map(|value| Entry { name, value, origin }));
    }
    let readings = match read(&entries) {
        Ok(readings) => readings,
        Err(error) => return is_refused_helpfully(&error, &entries),
    };
    the_strongest_origin_wins(&readings, &entries);
    means_the_same(&readings, |it| Some(it.meaning.clone()), "it was written out again");
    let retype = |Reading { setting, .. }: &Reading| {
        let minds_case = ["SELVEDGE_DEVICES", SOCKET_DIR].contains(&setting.name);
        (!minds_case).then(|| format!(" {}\r\n", setting.value.to_ascii_uppercase()))
    };
    means_the_same(&readings, retype, "it was typed in capitals");
}
