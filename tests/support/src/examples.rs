//! Builds and starts the examples.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

pub const TRANSPORTS: [&str; 2] = ["shm", "tcp"];
/// It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

/// A folder of examples that have been built.
pub struct Examples(PathBuf);

/// `cargo test --test examples` builds no examples, and would find old ones or none.
pub fn build(examples: &[&str], has_default_features: bool) -> Examples {
    let this_test = env::current_exe().unwrap();
    let profile_folder = this_test.ancestors().nth(2).unwrap();
    let profile = profile_folder.file_name().unwrap().to_str().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    // For one package, the dependencies would have other features, and be built again.
    cargo.args(["build", "--quiet", "--workspace", "--bins", "--profile"]);
    cargo.arg(if profile == "debug" { "dev" } else { profile });
    cargo.args(examples.iter().flat_map(|example| ["--example", example]));
    cargo.arg("--target-dir").arg(profile_folder.parent().unwrap());
    cargo.args((!has_default_features).then_some("--no-default-features"));
    assert!(cargo.status().unwrap().success(), "the examples did not build");
    Examples(profile_folder.join("examples"))
}

/// An example that is running. Dropping it kills it.
pub struct Running {
    pub child: Child,
    /// Both of its outputs.
    lines: Receiver<String>,
}

impl Examples {
    /// Where an example is. The workspace's commands are one folder up.
    pub fn path_of(&self, example: &str) -> PathBuf {
        self.0.join(example)
    }

    pub fn start(&self, transport: &str, example: &str, args: &[&str]) -> Running {
        let (output, writer) = std::io::pipe().unwrap();
        let mut command = Command::new(self.path_of(example));
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"SELVEDGE_") {
                command.env_remove(name);
            }
        }
        command.args(args).env("SELVEDGE_DEVICES", "lo").env("SELVEDGE_TRANSPORTS", transport);
        command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer);
        let (sender, lines) = mpsc::channel();
        let mut output = BufReader::new(output).lines().map_while(Result::ok);
        thread::spawn(move || output.try_for_each(|line| sender.send(line)));
        Running { child: command.spawn().unwrap(), lines }
    }
}

impl Running {
    fn next_line(&self) -> Option<String> {
        let line = self.lines.recv_timeout(PATIENCE);
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "the example hangs");
        line.ok()
    }

    pub fn host_port(&self) -> String {
        let line = self.next_line().unwrap();
        line.strip_prefix("listening on ").unwrap_or_else(|| panic!("{line}")).into()
    }

    #[track_caller]
    pub fn ends(mut self, code: i32, saying: &str) -> String {
        let output = std::iter::from_fn(|| self.next_line()).collect::<Vec<_>>().join("\n");
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{output}");
        assert!(output.contains(saying), "{output}");
        output
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
