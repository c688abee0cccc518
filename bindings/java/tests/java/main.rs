//! The jar in real JVMs: the programs in ../programs and the examples, each on a host of its own.

mod mpj;
mod sockets;

use selvedge_test_support::{needs, script};

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use script::Ran;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const JUNIT: &str = "/usr/share/java/junit4.jar";

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.current_dir(CRATE).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {}\n{text}", output.status);
}

/// Has the command, the jar, and `java-tests` with every other class. Cargo builds no `cdylib`
/// for tests.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let profile = folder.file_name().unwrap().to_str().unwrap().replace("debug", "dev");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.env("CARGO_TARGET_DIR", folder.parent().unwrap());
    // An example gives the dependencies the features that they have now, so none is built again.
    cargo.args(["build", "--workspace", "--lib", "--bins", "--example=ranks"]);
    succeed(cargo.args(["--profile", &profile]));
    succeed(Command::new(Path::new(CRATE).join("build")).arg("--from").arg(&folder));
    let javac = r#"javac -Xlint:all,-path -Werror -d "$0/java-tests" \
        -cp "$0/selvedge.jar:/usr/share/java/mpj.jar:$1" \
        tests/programs/*.java examples/*.java ../../benchmarks/java/*.java"#;
    succeed(Command::new("sh").args(["-c", javac]).arg(&folder).arg(JUNIT));
    folder
});

/// In the script, `selvedge` is the command, `$JAR` the jar and `$RUN` an MPJ rank, and the class
/// path is set.
fn run(programs: &[&str], script: &str) -> Option<Ran> {
    let has_java = needs::command(&["javac", "-version"])
        && needs::command(&["ls", JUNIT, "/usr/share/java/mpj.jar"]);
    let built = has_java.then(|| BUILT.to_str().unwrap().replace('\'', r"'\''"))?;
    let start = format!(
        r#"built='{built}'; JAR=$built/selvedge.jar
        export RUN='selvedge mpj -Xcheck:jni -XX:TieredStopAtLevel=1'
        export PATH=$built:$PATH CLASSPATH=$built/java-tests:{JUNIT}
        # A JVM locks a file there that is named by its pid, which other hosts' JVMs have too.
        mkdir -p /tmp/hsperfdata_root; mount -t tmpfs -o mode=755 none /tmp/hsperfdata_root
        java() {{ command java -Xcheck:jni -XX:TieredStopAtLevel=1 "$@"; }}"#
    );
    let ran = script::run(programs, &format!("{start}\n{script}"))?;
    ran.says("WARNING in native method", 0).says("WARNING: JNI", 0).says("Warning: Calling", 0);
    Some(ran)
}
