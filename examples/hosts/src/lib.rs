//! The examples' stand-in for a launcher.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

/// Another process of this program. Dropping it kills it.
///
/// Addresses hold a secret, so they go through its pipes: anyone can read a command line.
pub struct Process {
    name: String,
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Process {
    pub fn start(args: &[&str]) -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child = command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self { name: args.join(" "), child, output })
    }

    /// Writes a line to its standard input, and closes that.
    pub fn tell(&mut self, line: &str) -> io::Result<()> {
        writeln!(self.child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?, "{line}")
    }

    /// Writes a line to its standard input, and reads one from its standard output.
    pub fn ask(&mut self, line: &str) -> io::Result<String> {
        writeln!(self.child.stdin.as_ref().ok_or(io::ErrorKind::BrokenPipe)?, "{line}")?;
        self.hear()
    }

    /// Reads a line from its standard output.
    pub fn hear(&mut self) -> io::Result<String> {
        let line = (&mut self.output).lines().next();
        line.unwrap_or_else(|| Err(io::Error::other(format!("`{}` ended early", self.name))))
    }

    /// Closes its standard input, shows the rest of its output, and waits for it to succeed.
    pub fn finish(mut self) -> io::Result<()> {
        drop(self.child.stdin.take());
        io::copy(&mut self.output, &mut io::stdout())?;
        match self.child.wait()? {
            status if status.success() => Ok(()),
            status => Err(io::Error::other(format!("`{}` ended with {status}", self.name))),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
