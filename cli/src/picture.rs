//! What the command's pictures share.

use std::path::Path;

use anyhow::{Context as _, Result};
use plotters::style::RGBColor;

/// Okabe and Ito's, which readers with colour blindness can tell apart.
const PALETTE: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(0, 0, 0),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
];

pub fn colour(index: usize) -> RGBColor {
    PALETTE[index % PALETTE.len()]
}

/// XML cannot hold control characters, even escaped.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

pub fn save(path: &Path, svg: &str) -> Result<()> {
    std::fs::write(path, svg)
        .with_context(|| format!("cannot write {path:?}; give --svg another file"))
}
