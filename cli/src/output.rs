//! Text for people.

use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tabwriter::TabWriter;

static HAS_READER_GONE: AtomicBool = AtomicBool::new(false);

/// Whether a write has found standard output closed. Work that is only to be printed can then stop.
pub fn has_reader_gone() -> bool {
    HAS_READER_GONE.load(Relaxed)
}

/// A reader such as `head` has all that it wants, which is no failure.
fn forgive_closed_pipe(error: io::Error) -> io::Result<()> {
    if error.kind() != io::ErrorKind::BrokenPipe {
        return Err(error);
    }
    HAS_READER_GONE.store(true, Relaxed);
    Ok(())
}

pub fn size(bytes: usize) -> String {
    humansize::format_size(bytes, humansize::BINARY)
}

/// Prints rows in aligned columns. A cell cannot break out of its place, whatever it holds.
pub fn table<R: AsRef<[String]>>(rows: impl IntoIterator<Item = R>) -> io::Result<()> {
    let mut out = TabWriter::new(io::stdout().lock());
    let written = rows.into_iter().try_for_each(|row| {
        let cells: Vec<_> =
            row.as_ref().iter().map(|cell| cell.replace(char::is_control, "?")).collect();
        writeln!(out, "{}", cells.join("\t").trim_end())
    });
    written.and_then(|()| out.flush()).or_else(forgive_closed_pipe)
}

pub fn line(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}").or_else(forgive_closed_pipe)
}
