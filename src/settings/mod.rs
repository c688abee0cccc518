//! Settles each setting's value from the defaults, the program and the environment.

mod key;
mod parse;
mod table;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use selvedge_core::error;
use selvedge_topology::host::Policy;
use selvedge_transports::logging::{self, LevelFilter};
use selvedge_transports::{Config, note};
use table::{KEY, KEY_FILE, LOG, Row, TABLE};

use crate::{Error, ErrorKind};

const PREFIX: &str = "SELVEDGE_";
const MAX_VALUE: usize = 8192;
pub(crate) const STREAM_BUFFERS: RangeInclusive<usize> = 4 << 10..=1 << 30;

/// Where a setting's value came from. Each overrides those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// Nobody set it.
    Default,
    /// [`Builder::set`](crate::Builder::set).
    Program,
    /// A `SELVEDGE_*` variable.
    Environment,
    /// [`Builder::force`](crate::Builder::force).
    Forced,
}

impl Origin {
    fn strength(self) -> u8 {
        match self {
            Self::Default => 0,
            Self::Program => 1,
            Self::Environment => 2,
            Self::Forced => 3,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Default => "default",
            Self::Program => "program",
            Self::Environment => "environment",
            Self::Forced => "forced",
        })
    }
}

/// One setting of a context.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// The name of its variable, such as `SELVEDGE_SPIN`.
    pub name: &'static str,
    /// The value as it was given, `(hidden)` for a secret, and empty if there is none.
    pub value: String,
    /// Who gave the value.
    pub origin: Origin,
    /// What the setting does.
    pub help: &'static str,
}

#[derive(Clone)]
pub(crate) struct Given {
    pub name: String,
    pub value: String,
    pub origin: Origin,
}

impl Given {
    /// An env-file leaves its quotes in the value. In a key they may be meant.
    fn text(&self) -> &str {
        let text = self.value.trim();
        let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
        inside('"').or(inside('\'')).filter(|_| self.name != KEY).map_or(text, str::trim)
    }
}

/// The settings that this crate acts on itself.
#[derive(Debug)]
pub struct Tuning {
    pub budget: usize,
    /// A power of two.
    pub stream_buffer: usize,
    pub pin: Policy,
    /// `None` leaves it to the worker.
    pub spin: Option<Duration>,
    pub linger: Duration,
    pub join_timeout: Duration,
}

#[derive(Debug)]
pub struct Values {
    pub config: Config,
    pub tuning: Tuning,
    pub log: LevelFilter,
}

fn invalid(text: String) -> Error {
    error::new(ErrorKind::InvalidSetting, text)
}

pub(crate) fn load(
    program: &[Given],
    environment: impl Iterator<Item = (OsString, OsString)>,
) -> Result<(Values, Vec<Setting>), Error> {
    let mut given = program.iter().map(with_full_name).collect::<Result<Vec<_>, _>>()?;
    let mut misspelt = Vec::new();
    for (name, value) in environment {
        let Some(name) = name.to_str() else { continue };
        if TABLE.iter().any(|row| row.name == name) {
            let value =
                value.into_string().map_err(|_| invalid(format!("{name} is not UTF-8 text")))?;
            given.push(Given { name: name.into(), value, origin: Origin::Environment });
        } else if let Some(meant) = nearest(name) {
            misspelt.push((name.to_owned(), meant));
        }
    }

    let config = Config::default();
    let tuning = Tuning {
        budget: 0,
        stream_buffer: 0,
        pin: Policy::Auto,
        spin: None,
        linger: Duration::ZERO,
        join_timeout: Duration::ZERO,
    };
    let mut values = Values { config, tuning, log: LevelFilter::Off };
    let mut settings: Vec<Setting> = TABLE.iter().map(|row| choose(row, &given)).collect();
    keep_one_key(&mut settings)?;
    for (row, setting) in TABLE.iter().zip(&mut settings) {
        apply(row, setting, &mut values)?;
    }

    if settings.iter().any(|setting| setting.name == LOG && setting.origin != Origin::Default) {
        logging::copy_to_stderr(values.log);
    }
    for (name, meant) in misspelt {
        note!(
            Warn,
            "{} is not a setting, and is ignored; did you mean {meant}?",
            name.escape_debug()
        );
    }
    Ok((values, settings))
}

fn with_full_name(given: &Given) -> Result<Given, Error> {
    let short = given.name.trim().to_ascii_uppercase().replace('-', "_");
    let name = format!("{PREFIX}{}", short.strip_prefix(PREFIX).unwrap_or(&short));
    if TABLE.iter().any(|row| row.name == name) {
        return Ok(Given { name, ..given.clone() });
    }
    let all = || TABLE.iter().map(|row| row.name).collect::<Vec<_>>().join(", ");
    let hint = nearest(&name).map_or_else(
        || format!("the settings are {}", all()),
        |meant| format!("did you mean {meant}?"),
    );
    Err(invalid(format!("{:?} is not a setting; {hint}", given.name)))
}

/// The setting that a name is probably a slip for.
fn nearest(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_uppercase();
    let typed = name.strip_prefix(PREFIX)?;
    // Kubernetes makes these for a service called selvedge.
    if typed == "PORT" {
        return None;
    }
    let distance = |row: &Row| {
        let real = &row.name[PREFIX.len()..];
        let slips = strsim::damerau_levenshtein(typed, real);
        let is_part = typed.len() > 3 && (real.starts_with(typed) || real.ends_with(typed));
        let is_longer = typed
            .strip_prefix(real)
            .is_some_and(|rest| !rest.contains("PORT") && !rest.contains("SERVICE"));
        (slips <= if real.len() <= 4 { 1 } else { 2 } || is_part || is_longer)
            .then_some((slips, row.name))
    };
    TABLE.iter().filter(|_| typed.len() < 64).filter_map(distance).min().map(|(_, name)| name)
}

/// An empty value counts as none, as shells and templates often leave one.
fn choose(row: &Row, given: &[Given]) -> Setting {
    let candidates =
        given.iter().filter(|given| given.name == row.name && !given.text().is_empty());
    let (value, origin) = (candidates.max_by_key(|given| given.origin.strength()))
        .map_or((row.default, Origin::Default), |given| (given.text(), given.origin));
    Setting { name: row.name, value: value.into(), origin, help: row.help }
}

/// A key and a key file are one setting in two forms, so the stronger origin wins.
fn keep_one_key(settings: &mut [Setting]) -> Result<(), Error> {
    let is_key = |setting: &&mut Setting| {
        [KEY, KEY_FILE].contains(&setting.name) && !setting.value.is_empty()
    };
    let mut keys: Vec<_> = settings.iter_mut().filter(is_key).collect();
    keys.sort_by_key(|setting| setting.origin.strength());
    if let [weaker, stronger] = &mut keys[..] {
        if weaker.origin == stronger.origin {
            return Err(invalid(format!("{KEY} and {KEY_FILE} are both set; unset one of them")));
        }
        (weaker.value, weaker.origin) = (String::new(), Origin::Default);
    }
    Ok(())
}

fn apply(row: &Row, setting: &mut Setting, values: &mut Values) -> Result<(), Error> {
    let (Row { name, takes, .. }, text) = (row, setting.value.as_str());
    if text.is_empty() {
        return Ok(());
    }
    if text.len() > MAX_VALUE {
        return Err(invalid(format!("{name} is longer than {MAX_VALUE} bytes; set it to {takes}")));
    }
    let applied = (row.apply)(values, text);
    if *name == KEY {
        setting.value = "(hidden)".into();
    }
    applied.map_err(|why| {
        let why = if why.is_empty() { why } else { format!(" ({why})") };
        invalid(format!("{name} cannot be {:?}{why}; set it to {takes}", setting.value))
    })
}
