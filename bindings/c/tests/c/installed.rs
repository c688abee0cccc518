//! Installs everything, and uses it from the prefix alone: mostly C programs, through pkg-config.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::{ROOT, declared_functions, needs, output_of};

const TRANSPORTS: [&str; 2] = ["shm", "epoll"];
const STRICT: &str = "-Wall -Wextra -Werror -pedantic -g";
/// The sanitizer takes over malloc, so it also sees what the library leaks, or lends and frees.
const SANITIZED: &str = "-fsanitize=address,undefined -fno-sanitize-recover=all";
const SMALL_STACK: &str = "bindings/tests/small_stack.c -Wl,--wrap=main,--wrap=pthread_create";
const SHARED: &str = "$(pkg-config --cflags --libs selvedge)";
const STATIC: &str = "$(pkg-config --cflags --libs --static selvedge | \
                      sed 's/-lselvedge/-l:libselvedge.a/')";

/// Emptied by each run, and left for a look after a failure.
static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c");
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder.canonicalize().unwrap()
});

/// Staged under a relative DESTDIR, and then moved into place as a package would be.
static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let this_test = env::current_exe().unwrap();
    let profile_folder = this_test.ancestors().nth(2).unwrap();
    let profile = profile_folder.file_name().unwrap().to_str().unwrap();
    let mut install = install();
    install.env("CARGO_TARGET_DIR", profile_folder.parent().unwrap()).env("DESTDIR", "staged");
    install.args(["--prefix", "it's a prefix/", "--profile"]);
    install.arg(if profile == "debug" { "dev" } else { profile });
    // These give the dependencies the features that they have now, so that none is built again.
    install.args(["--", "--quiet", "--workspace", "--lib", "--bins", "--example=rust_ping_pong"]);
    if !cfg!(feature = "default") {
        install.arg("--no-default-features");
        install.args(cfg!(feature = "hwloc").then_some("--features=hwloc"));
        install.args(cfg!(feature = "verbs").then_some("--features=verbs"));
    }
    output_of(install.args(cfg!(feature = "rdma-sys").then_some("--features=rdma-sys")));

    let prefix = SCRATCH.join("it's a prefix");
    assert!(!prefix.exists(), "DESTDIR was ignored");
    fs::rename(SCRATCH.join("staged").join(prefix.strip_prefix("/").unwrap()), &prefix).unwrap();
    prefix
});

fn install() -> Command {
    let mut command = Command::new(format!("{ROOT}/scripts/install"));
    command.current_dir(&*SCRATCH);
    command
}

/// Builds the sources, which are a shell pattern within the checkout.
fn build(name: &str, sources: &str, flags: &str, libraries: &str) -> PathBuf {
    let program = SCRATCH.join(name);
    // pkg-config quotes its paths for a shell to read.
    let line = format!("eval \"cc {STRICT} {flags} {sources} {libraries}\" '-o \"$0\"'");
    let mut shell = Command::new("sh");
    shell.current_dir(ROOT).env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"));
    output_of(shell.arg("-c").arg(line).arg(&program));
    program
}

fn running(program: &Path, transport: &str) -> Command {
    let mut command = Command::new("timeout");
    // Some kernels randomize addresses more than the sanitizer can bear.
    let fixed = Command::new("setarch").args(["-R", "true"]).output();
    command.arg("120");
    if fixed.is_ok_and(|output| output.status.success()) {
        command.args(["setarch", "-R"]);
    }
    command.arg(program).env_clear().env("PATH", env::var_os("PATH").unwrap());
    // The optional plugin leaks memory in a library that it loads.
    command.env("HWLOC_PLUGINS_BLACKLIST", "hwloc_pci");
    command.env("LD_LIBRARY_PATH", PREFIX.join("lib"));
    command.env("SELVEDGE_DEVICES", "lo").env("SELVEDGE_TRANSPORTS", transport);
    command
}

fn symbols(file: &Path, options: &[&str]) -> BTreeSet<String> {
    let listing = output_of(Command::new("nm").arg("--just-symbols").args(options).arg(file));
    listing
        .lines()
        .filter(|line| !line.is_empty() && !line.ends_with(':'))
        .map(Into::into)
        .collect()
}

fn needs_shared_library(program: &Path) -> bool {
    output_of(Command::new("readelf").arg("--dynamic").arg(program)).contains("[libselvedge.so.0]")
}

fn assert_example_works(program: &Path, transport: &str) {
    let output = output_of(&mut running(program, transport));
    for client in 1..=3 {
        for line in [
            format!("server: hello from client {client}\n"),
            format!("client {client}: welcome\n"),
            format!("client {client}: its square is {}\n", client * client),
            format!("client {client}: its bytes add up to {}\n", client << 22),
        ] {
            assert!(output.contains(&line), "{transport}: no {line:?} in:\n{output}");
        }
    }
}

#[test]
fn the_example_runs_clean_under_the_sanitizers_with_the_shared_library() {
    let flags = format!("-std=c99 {SANITIZED}");
    let program = build("shared", "examples/c/event_loop.c", &flags, SHARED);
    assert!(needs_shared_library(&program));
    ["shm", "tcp"].iter().for_each(|transport| assert_example_works(&program, transport));
}

#[test]
fn the_example_runs_with_the_static_library() {
    let program = build("static", "examples/c/event_loop.c", "-std=c99", STATIC);
    assert!(!needs_shared_library(&program));
    assert_example_works(&program, "shm");
}

#[test]
fn every_function_keeps_its_promises_under_the_sanitizers() {
    let flags = format!("-std=c11 -pthread -Wno-unused-parameter {SANITIZED}");
    let program = build("api", "bindings/c/tests/api/*.c", &flags, SHARED);
    let untested = &declared_functions() - &symbols(&program, &["--undefined-only"]);
    assert!(untested.is_empty(), "add tests of these to bindings/c/tests/api: {untested:?}");
    for transport in TRANSPORTS {
        let output = output_of(running(&program, transport).arg(transport));
        assert!(output.ends_with(" tests passed\n") && !output.starts_with('0'), "{output}");
    }
}

#[test]
fn the_library_stays_loaded_for_a_lookup_that_outlives_its_worker() {
    // No name server can be reached from there.
    let own_host = ["unshare", "--map-root-user", "--net"];
    if needs::command(&[&own_host[..], &["true"]].concat()) {
        let headers = "$(pkg-config --cflags selvedge)";
        let program = build("unloading", "bindings/c/tests/c/unloading.c", "-pthread", headers);
        output_of(running(Path::new(own_host[0]), "shm").args(&own_host[1..]).arg(program));
    }
}

#[test]
fn every_function_is_clean_under_valgrind() {
    let flags = "-std=c11 -pthread -Wno-unused-parameter";
    let program = build("api-for-valgrind", "bindings/c/tests/api/*.c", flags, SHARED);
    // Where io_uring is allowed, `tcp` uses it.
    for transport in ["shm", "epoll", "tcp"] {
        let mut valgrind = running(Path::new("valgrind"), transport);
        valgrind.args(["--quiet", "--error-exitcode=1", "--fair-sched=yes"]);
        let output = output_of(valgrind.arg(&program).arg(transport));
        assert!(output.ends_with(" tests passed\n") && !output.starts_with('0'), "{output}");
    }
}

#[test]
fn every_function_works_on_the_stack_of_a_user_level_thread() {
    let flags = format!("-std=c11 -pthread -Wno-unused-parameter {SMALL_STACK}");
    let program = build("small-api", "bindings/c/tests/api/*.c", &flags, SHARED);
    for (transport, encryption) in [("shm", "auto"), ("epoll", "auto"), ("tcp", "required")] {
        let mut suite = running(&program, transport);
        let output = output_of(suite.arg(transport).env("SELVEDGE_ENCRYPTION", encryption));
        assert!(output.ends_with(" tests passed\n"), "{output}");
    }
}

#[test]
fn a_job_is_joined_on_the_stack_of_a_user_level_thread() {
    let own_host = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-c"];
    let set_up = "ip link set lo up && hostname localhost";
    if !needs::command(&[&own_host[..], &[set_up]].concat()) {
        return;
    }
    let program = build("small-job", "bindings/c/tests/c/job.c", SMALL_STACK, SHARED);
    for launch in [
        r#""$1" run -n 2 "$0""#,
        r#"mpiexec.mpich -pmi-port -n 2 "$0""#,
        r#"mpirun.openmpi --allow-run-as-root --oversubscribe -n 2 "$0""#,
        r#"export WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=29500
           RANK=1 "$0" & RANK=0 "$0" && wait $!"#,
    ] {
        // With verbs allowed, a handshake also loads libibverbs to look for adapters.
        for transports in ["shm", "verbs,tcp"] {
            let mut job = running(Path::new(own_host[0]), transports);
            job.args(&own_host[1..]).arg(format!("{set_up}; {launch}"));
            job.arg(&program).arg(PREFIX.join("bin/selvedge"));
            job.env("HOME", &*SCRATCH).env("SELVEDGE_LOG", "debug");
            let output = output_of(&mut job);
            assert_eq!(output.matches("the ranks add up to 1").count(), 2, "{launch}: {output}");
        }
    }
}

#[test]
fn the_manuals_programs_print_what_the_manual_says() {
    let manual = fs::read_to_string(format!("{ROOT}/docs/c.md")).unwrap();
    let blocks = manual.split("```c\n").skip(1).map(|rest| rest.split_once("```").unwrap());
    let programs: Vec<_> = blocks.filter(|(source, _)| source.contains("int main")).collect();
    assert_eq!(programs.len(), 2);
    for (source, after) in programs {
        fs::write(SCRATCH.join("manual.c"), source).unwrap();
        let program = build("manual", "'$0.c'", "-std=c99", SHARED);
        let output = output_of(&mut running(&program, "shm"));
        assert!(after.contains(&format!("It prints `{}`.", output.trim())), "{output}");
    }
}

#[test]
fn the_benchmark_compiles() {
    build("overhead.o", "bindings/c/overhead/main.c", "-c", "$(pkg-config --cflags selvedge)");
}

#[test]
fn both_libraries_export_the_headers_functions_and_nothing_else() {
    for (library, which) in [("libselvedge.so.0", "--dynamic"), ("libselvedge.a", "--extern-only")]
    {
        let exported = symbols(&PREFIX.join("lib").join(library), &["--defined-only", which]);
        assert_eq!(exported, declared_functions(), "{library}");
    }
}

#[test]
fn the_command_and_pkg_config_have_the_crates_version() {
    let version = env!("CARGO_PKG_VERSION");
    let said = output_of(Command::new(PREFIX.join("bin/selvedge")).arg("--version"));
    assert_eq!(said.trim(), format!("selvedge {version}"));
    let mut pkg_config = Command::new("pkg-config");
    pkg_config.env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"));
    assert_eq!(output_of(pkg_config.args(["--modversion", "selvedge"])).trim(), version);
}

#[test]
fn bash_completes_the_commands_words() {
    let script = r#"source "$0"; COMP_WORDS=(selvedge tu); COMP_CWORD=1
                    _selvedge selvedge tu selvedge; echo "${COMPREPLY[@]}""#;
    let completions = PREFIX.join("share/bash-completion/completions/selvedge");
    assert_eq!(output_of(Command::new("bash").args(["-c", script]).arg(completions)), "tune\n");
}

#[test]
fn libfabric_finds_the_provider() {
    let mut fi_info = running(Path::new("fi_info"), "shm");
    fi_info.env("FI_PROVIDER_PATH", PREFIX.join("lib/libfabric"));
    let output = output_of(fi_info.args(["--provider", "selvedge"]));
    assert!(output.contains("provider: selvedge\n"), "{output}");
}

#[test]
fn a_java_program_needs_only_the_jar() {
    let mut java = running(Path::new("java"), "shm");
    java.env_remove("LD_LIBRARY_PATH").arg("-cp").arg(PREFIX.join("share/java/selvedge.jar"));
    let output =
        output_of(java.arg(format!("{ROOT}/bindings/java/examples/Overlap.java")).arg("1"));
    assert!(output.contains(" by shm") && output.contains("overlapped"), "{output}");
}

#[test]
fn the_command_finds_the_jar() {
    let classes = SCRATCH.join("classes");
    let mut javac = Command::new("javac");
    javac.args(["-cp", "/usr/share/java/mpj.jar", "-d"]).arg(&classes);
    output_of(javac.arg(format!("{ROOT}/bindings/java/examples/Heat.java")));
    let mut selvedge = running(&PREFIX.join("bin/selvedge"), "shm");
    let output =
        output_of(selvedge.args(["mpj", "-n", "2", "-cp"]).arg(&classes).args(["Heat", "1"]));
    assert!(output.contains("2 ranks hold 1000 of heat"), "{output}");
}

#[test]
fn the_installer_explains_bad_arguments() {
    fs::write(SCRATCH.join("file"), "").unwrap();
    for (argument, words) in [
        ("--prefix", "needs a value"),
        ("--prefix=", "needs a value"),
        ("--prefix=a$b", "pkg-config cannot"),
        ("--prefix=file", "cannot write"),
        ("--prefx", "not an option"),
    ] {
        let output = install().arg(argument).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(words), "{argument}: {said}");
    }
}
