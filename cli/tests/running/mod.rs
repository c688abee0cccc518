//! Runs the command, and reads what it prints.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

pub fn selvedge(args: &str, variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_selvedge"));
    let inherited = std::env::vars().filter(|(name, _)| name.starts_with("SELVEDGE_"));
    inherited.for_each(|(name, _)| _ = command.env_remove(name));
    command.args(args.split_whitespace()).envs(variables.iter().copied());
    command
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

pub fn succeeds(args: &str, variables: &[(&str, &str)]) -> (String, String) {
    let Output { status, stdout, stderr } = selvedge(args, variables).output().unwrap();
    assert!(status.success(), "{args}: {}", text(stderr));
    (text(stdout), text(stderr))
}

pub fn fails(args: &str, variables: &[(&str, &str)]) -> String {
    let Output { status, stdout, stderr } = selvedge(args, variables).output().unwrap();
    assert!(matches!(status.code(), Some(1 | 2)) && stdout.is_empty(), "{args}: {status}");
    text(stderr)
}

/// Runs it as `| head` would end up doing, with a standard output that has no reader.
pub fn unread(args: &str) -> Output {
    let (_, writer) = std::io::pipe().unwrap();
    selvedge(args, &[]).stdout(writer).output().unwrap()
}

pub fn objects(args: &str, variables: &[(&str, &str)]) -> Vec<Value> {
    succeeds(args, variables).0.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|item| item["name"] == name).unwrap()
}

/// `selvedge bench --listen` on loopback.
pub struct Listener {
    pub child: Child,
    pub address: String,
}

impl Listener {
    pub fn start(variables: &[(&str, &str)]) -> Self {
        let mut command = selvedge("bench --listen localhost:0", variables);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(child.stderr.as_mut().unwrap()).lines().next();
        Self { child, address: said.unwrap().unwrap().replace("listening on ", "") }
    }

    pub fn assert_ends_well(&mut self) {
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
