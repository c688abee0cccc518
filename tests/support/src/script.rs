//! Runs a shell script on a host of its own, whose processes all end with it.

use std::io::Read;
use std::process::{Command, Stdio};

use crate::{needs, rank};

/// The script's own host is 192.0.2.1, and `$THERE` runs a command on 192.0.2.2.
pub const TWO_HOSTS: &str = r#"
    touch other; unshare --net=other true
    export THERE="nsenter --net=$PWD/other" SELVEDGE_DEVICES=wire SIZE=4
    ip link add wire type veth peer name wire netns "$PWD/other"
    ip address add 192.0.2.1/24 dev wire; ip link set wire up
    $THERE sh -c 'ip address add 192.0.2.2/24 dev wire; ip link set wire up; ip link set lo up'
    for on in "" "$THERE"; do until $on ip link show wire | grep -q "state UP"; do :; done; done
"#;

pub struct Ran {
    pub code: Option<i32>,
    /// Both outputs.
    pub output: String,
}

fn unshare() -> Vec<&'static str> {
    // SAFETY: the call has no arguments and cannot fail.
    let is_root = unsafe { libc::geteuid() == 0 };
    let user: &[&str] = if is_root { &[] } else { &["--user", "--map-root-user"] };
    [&["unshare", "--net", "--uts", "--pid", "--kill-child", "--mount-proc"], user].concat()
}

/// In the script `$RUN` is a rank. `None` if namespaces or one of `programs` cannot be had.
pub fn run(programs: &[&str], script: &str) -> Option<Ran> {
    let can_run = needs::command(&[unshare(), vec!["ip", "link", "set", "lo", "up"]].concat())
        && programs.iter().all(|program| needs::command(&["which", program]));
    can_run.then_some(())?;
    let folder = tempfile::tempdir().unwrap();
    let (mut reader, writer) = std::io::pipe().unwrap();
    // The limit only turns a hang into a failure.
    let mut child = Command::new("timeout")
        .args(["--signal=KILL", "180"])
        .args(unshare())
        .args(["bash", "-c", &format!("ip link set lo up; hostname localhost\n{script}\nexit")])
        .env_clear()
        .envs(std::env::vars().filter(|(name, _)| name.ends_with("PATH") || name == "HOME"))
        .envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")])
        .env("RUN", rank::command())
        .env("TMPDIR", folder.path())
        .current_dir(&folder)
        .stdin(Stdio::null())
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    let mut output = String::new();
    reader.read_to_string(&mut output).unwrap();
    let code = child.wait().unwrap().code().filter(|&code| code != 128 + libc::SIGKILL);
    assert!(code.is_some(), "it hangs: {output}");
    Some(Ran { code, output })
}

impl Ran {
    #[track_caller]
    pub fn says(&self, text: &str, times: usize) -> &Self {
        assert_eq!(self.output.matches(text).count(), times, "{text:?} in {}", self.output);
        self
    }

    /// Every rank passed, and the launcher had no complaint.
    #[track_caller]
    pub fn passes(&self, ranks: usize) -> &Self {
        assert_eq!(self.code, Some(0), "{}", self.output);
        self.says("this rank passed", ranks)
    }
}
