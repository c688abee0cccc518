//! Reads settings' values as people type them. An error says what is wrong, or is empty.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use selvedge_transports::logging::LevelFilter;
use selvedge_transports::names::HostName;
use selvedge_transports::{EagerMax, Encryption};

use crate::Transport;

const MAX_TIME: Duration = Duration::from_secs(24 * 3600);
/// Far more than any machine has, and far from overflowing.
const MAX_SIZE: u64 = 1 << 50;
/// A socket's path has 107 bytes, and the name takes the rest.
const MAX_SOCKET_DIR: usize = 64;

type Parsed<T> = Result<T, String>;

pub(super) fn or_auto<T>(text: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    if text.eq_ignore_ascii_case("auto") { Ok(None) } else { parse(text).map(Some) }
}

pub(super) fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c == ';' || c.is_whitespace()).filter(|item| !item.is_empty())
}

pub(super) fn transports(text: &str) -> Parsed<Vec<Transport>> {
    let mut chosen = Vec::new();
    for word in list(&text.to_ascii_lowercase()) {
        match word {
            "all" | "auto" => chosen.extend(Transport::CHOICES),
            "tcp" => chosen.extend([Transport::Uring, Transport::Epoll]),
            "io_uring" | "io-uring" => chosen.push(Transport::Uring),
            _ => {
                let found = Transport::CHOICES.iter().find(|choice| choice.name() == word);
                chosen.push(*found.ok_or_else(|| format!("{word:?} is not a transport"))?);
            }
        }
    }
    if chosen.is_empty() { Err("it names none".into()) } else { Ok(chosen) }
}

pub(super) fn hosts(text: &str) -> Parsed<Vec<IpAddr>> {
    let mut ips = Vec::new();
    for host in list(text) {
        let found = HostName::parse(host).and_then(|host| host.resolve());
        ips.extend(found.map_err(|why| format!("{host:?}: {why}"))?.iter().map(|found| found.ip()));
    }
    match ips.iter().find(|ip| ip.is_unspecified()) {
        Some(ip) => Err(format!("no peer can dial {ip}")),
        None => Ok(ips),
    }
}

pub(super) fn ports(text: &str) -> Parsed<RangeInclusive<u16>> {
    let (low, high) = text.split_once(['-', ':', '–']).unwrap_or((text, text));
    match [low, high].map(|port| port.trim().parse::<u16>()) {
        [Ok(low @ 1..), Ok(high)] if low <= high => Ok(low..=high),
        _ => Err("ports go from 1 to 65535, the lower one first".into()),
    }
}

pub(super) fn socket_dir(text: &str) -> Parsed<PathBuf> {
    let path = std::path::absolute(text).map_err(|cause| cause.to_string())?;
    match path.as_os_str().len() {
        _ if !path.is_dir() => Err("there is no such folder".into()),
        len if len > MAX_SOCKET_DIR => Err(format!("its full path has {len} bytes")),
        _ => Ok(path),
    }
}

pub(super) fn size(text: &str) -> Parsed<usize> {
    let size =
        parse_size::Config::new().with_binary().parse_size(text).map_err(|_| String::new())?;
    usize::try_from(size).ok().filter(|_| size <= MAX_SIZE).ok_or("it is more than 1 PiB".into())
}

/// A size with no link's name may come first, and is for the links that are not named.
pub(super) fn eager_max(text: &str) -> Parsed<EagerMax> {
    let (mut links, mut others) = ([("shm", None), ("verbs", None), ("tcp", None)], None);
    // A size may have a space in it, so words are gathered from the right up to each `=`.
    let spaced = text.to_ascii_lowercase().replace([',', ';'], " ");
    let mut rest = spaced.trim();
    while let Some((before, value)) = rest.rsplit_once('=') {
        let before = before.trim_end();
        let (earlier, name) = before.rsplit_once(char::is_whitespace).unwrap_or(("", before));
        let link = links.iter_mut().find(|link| link.0 == name);
        let link = link.ok_or_else(|| format!("{name:?} is not shm, verbs or tcp"))?;
        link.1.get_or_insert(or_auto(value.trim(), size)?);
        rest = earlier.trim_end();
    }
    if !rest.is_empty() || !text.contains('=') {
        others = or_auto(rest, size)?;
    }
    let [shm, verbs, tcp] = links.map(|link| link.1.unwrap_or(others));
    Ok(EagerMax { shm, verbs, tcp })
}

/// Off is a size that nothing reaches.
pub(super) fn size_or_off(text: &str) -> Parsed<usize> {
    if switch(text) == Ok(false) { Ok(usize::MAX) } else { size(text) }
}

pub(super) fn stream_buffer(text: &str) -> Parsed<usize> {
    let size = Some(size(text)?).filter(|size| super::STREAM_BUFFERS.contains(size));
    size.map(usize::next_power_of_two).ok_or("it is out of range".into())
}

/// In decimal, or in hexadecimal after `0x`.
pub(super) fn number<T: TryFrom<u64> + PartialOrd>(text: &str, most: T) -> Parsed<T> {
    let number = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let number = T::try_from(number.map_err(|_| String::new())?);
    number.ok().filter(|number| *number <= most).ok_or("it is too large".into())
}

/// Tools print keys in hexadecimal, and some leave the `0x` out, so bare digits could mean either.
pub(super) fn pkey(text: &str) -> Parsed<u16> {
    if !text.to_ascii_lowercase().starts_with("0x") && text.len() > 1 {
        return Err("write it in hexadecimal, with 0x in front".into());
    }
    number(text, u16::MAX).and_then(|pkey| match pkey & 0x7FFF {
        0 => Err("no partition has the number zero".into()),
        _ => Ok(pkey),
    })
}

/// A bare number is seconds.
pub(super) fn time(text: &str, least: Duration) -> Parsed<Duration> {
    let time = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    match time.ok_or(String::new())? {
        time if time < least => Err("it is too short".into()),
        time if time > MAX_TIME => Err("it is more than a day".into()),
        time => Ok(time),
    }
}

/// For a time that is usually far below a second, where a bare number would be misread.
pub(super) fn time_with_unit(text: &str) -> Parsed<Duration> {
    match text.parse::<f64>() {
        Ok(count) if count != 0.0 => Err("it has no unit".into()),
        _ => time(text, Duration::ZERO),
    }
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" | "y" | "1" => Ok(true),
        "off" | "false" | "no" | "n" | "0" => Ok(false),
        _ => Err(String::new()),
    }
}

/// `on` is refused, since it could mean either of the two ways of having it on.
pub(super) fn encryption(text: &str) -> Parsed<Encryption> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(Encryption::Auto),
        "required" | "require" => Ok(Encryption::Required),
        _ if switch(text) == Ok(false) => Ok(Encryption::Off),
        _ => Err(String::new()),
    }
}

pub(super) fn level(text: &str) -> Parsed<LevelFilter> {
    let text = if text.eq_ignore_ascii_case("warning") { "warn" } else { text };
    text.parse().map_err(|_| String::new())
}
