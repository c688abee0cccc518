//! `selvedge mpj`: starts an MPJ Express program on Selvedge's device.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context as _, Result, bail, ensure};

use crate::run;

pub const EXAMPLES: &str = "\
Examples:
  selvedge mpj -n 4 -cp classes org.example.Solver --steps 100
  selvedge mpj -n 4 -Xmx2g -cp solver.jar org.example.Solver
  mpiexec -n 64 -hosts a,b selvedge mpj -cp solver.jar org.example.Solver";

const DEBIAN_MPJ_HOME: &str = "/usr/share/mpj";
/// Debian's mpj.jar needs it, and looks for it in the wrong place.
const DEBIAN_LOG4J: &str = "/usr/share/java/log4j-1.2.jar";
/// The options of `java` whose value is the next word.
const WITH_VALUES: [&str; 8] = [
    "--add-exports",
    "--add-modules",
    "--add-opens",
    "--add-reads",
    "--enable-native-access",
    "--module-path",
    "--patch-module",
    "-p",
];

#[derive(clap::Args)]
pub struct Options {
    /// How many ranks to start on this host. Without it, this is one rank of another launcher's
    #[arg(short = 'n', long, value_name = "N", value_parser = run::ranks, allow_negative_numbers = true)]
    ranks: Option<usize>,
    #[command(flatten)]
    care: run::Care,
    /// As for `java`: -cp CLASSPATH and any other options, the main class, and its arguments
    #[arg(
        value_name = "JAVA",
        required = true,
        trailing_var_arg = true,
        allow_hyphen_values = true
    )]
    words: Vec<OsString>,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let home = setting("MPJ_HOME").map_or(DEBIAN_MPJ_HOME.into(), PathBuf::from);
    let command = java_command(&home, &options.words)?;
    // SAFETY: this process has only one thread.
    unsafe { env::set_var("MPJ_HOME", home) };
    let Some(ranks) = options.ranks else {
        let cause = Command::new(&command[0]).args(&command[1..]).exec();
        bail!("cannot start {:?}: {cause}; install Java 17 or later, or set JAVA_HOME", command[0]);
    };
    run::run(&run::Options { ranks, care: options.care, command })
}

fn setting(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn java_command(home: &Path, words: &[OsString]) -> Result<Vec<OsString>> {
    let java = setting("JAVA_HOME").map_or("java".into(), |it| Path::new(&it).join("bin/java"));
    let (mut command, mut words) = (vec![java.into_os_string()], words.iter().cloned());
    let mut programs_path = setting("CLASSPATH").unwrap_or_else(|| ".".into());
    let main = loop {
        let word = words.next().context("name the program's main class after the options")?;
        let mut value = || words.next().with_context(|| format!("{word:?} needs a value"));
        match &*word.to_string_lossy() {
            "-cp" | "-classpath" | "--class-path" => programs_path = value()?,
            "-jar" => bail!("instead of -jar FILE, write -cp FILE and the main class"),
            "-n" | "--ranks" | "--no-bind" | "--grace" => {
                bail!("write {word:?} before -cp and Java's other options")
            }
            "-np" => bail!("write -n for the number of ranks"),
            name if WITH_VALUES.contains(&name) => command.extend([word.clone(), value()?]),
            name if name.starts_with("--class-path=") => {
                programs_path = name["--class-path=".len()..].into();
            }
            name if name.starts_with('-') => command.push(word),
            _ => break word,
        }
    };
    let mpj = home.join("lib/mpj.jar");
    ensure!(
        mpj.is_file(),
        "there is no {}; install libmpj-java, or set MPJ_HOME to the folder of MPJ Express 0.44",
        mpj.display()
    );
    // Ours is first, so that its device is found instead of the one for Myrinet.
    let path = [our_jar()?.into(), programs_path, mpj.into(), DEBIAN_LOG4J.into()];
    command.extend(["-cp".into(), path.join(OsStr::new(":")), "selvedge.MpjMain".into(), main]);
    command.extend(words);
    Ok(command)
}

/// Beside the command in a checkout, and in `share` under an install prefix.
fn our_jar() -> Result<PathBuf> {
    let command = env::current_exe().context("cannot find the command's own folder")?;
    let places =
        ["selvedge.jar", "../share/java/selvedge.jar"].map(|it| command.with_file_name(it));
    places.iter().find(|jar| jar.is_file()).cloned().with_context(|| {
        let [beside, installed] = places.each_ref().map(|jar| jar.display());
        format!("there is no {beside} or {installed}; bindings/java/build makes it")
    })
}
