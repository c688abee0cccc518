//! Text for people.

use std::io::{self, Write};

use tabwriter::TabWriter;

pub fn size(bytes: usize) -> String {
    humansize::format_size(bytes, humansize::BINARY)
}

/// Prints rows in aligned columns. A cell cannot break out of its place, whatever it holds.
pub fn table<R: AsRef<[String]>>(rows: impl IntoIterator<Item = R>) -> io::Result<()> {
    let mut out = TabWriter::new(io::stdout().lock());
    for row in rows {
        let cells: Vec<_> =
            row.as_ref().iter().map(|cell| cell.replace(char::is_control, "?")).collect();
        writeln!(out, "{}", cells.join("\t").trim_end())?;
    }
    out.flush()
}

pub fn line(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}
