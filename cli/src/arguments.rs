//! Values that several subcommands take.

use std::time::Duration;

use anyhow::{Context as _, Result};

/// A bare number is seconds, as in the settings.
pub fn time(text: &str) -> Result<Duration> {
    let text = text.trim().to_lowercase();
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    time.context("give a time such as 500ms or 2min (a bare number is seconds)")
}
