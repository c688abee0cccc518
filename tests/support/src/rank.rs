//! What a rank does. A suite calls it from a test named `every_join_gives_the_whole_job`.

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../../examples/ranks.rs"]
mod example;

use std::ffi::CStr;
use std::process::{Command, exit};
use std::{env, thread};

use selvedge::{Context, Job, Selector, Worker};

/// What a rank that fails leaves in C's buffer for standard output, from an exit handler.
pub const LAST_WORDS: &CStr = c"the rank's last words ";

extern "C" fn say_last_words() {
    // SAFETY: the text is terminated, and has no conversion.
    unsafe { libc::printf(LAST_WORDS.as_ptr()) };
}

/// The words that start a rank.
pub fn command() -> String {
    let program = env::current_exe().unwrap();
    format!("{} --exact every_join_gives_the_whole_job --nocapture", program.display())
}

fn number(name: &str) -> Option<usize> {
    env::var(name).ok().map(|text| text.parse().unwrap())
}

fn join(worker: &mut Worker) -> Job {
    Job::from_env(worker).unwrap_or_else(|error| {
        println!("{error:?}");
        exit(1)
    })
}

fn sockets_that_a_child_inherits() -> usize {
    let listing = Command::new("ls").args(["-l", "/proc/self/fd"]).output().unwrap().stdout;
    String::from_utf8(listing).unwrap().matches("socket:").count()
}

pub fn join_and_check() {
    let context = Context::builder().set("devices", "lo").build().unwrap();
    let mut worker = context.worker().unwrap();
    let inherited = sockets_that_a_child_inherits();
    if number("FAILING").is_some() {
        // SAFETY: the handler may run on any thread. Being registered first, it runs last.
        unsafe { libc::atexit(say_last_words) };
    }
    let job = join(&mut worker);
    let own_socket = usize::from(env::var_os("PMI_FD").is_some() && number("NESTED").is_none());
    assert!(sockets_that_a_child_inherits() <= inherited - own_socket);

    assert_eq!(job.size(), number("SIZE").unwrap_or(1));
    assert_eq!(job.address(job.rank()), Some(worker.address()));
    assert!(job.peer(&mut worker, job.size()).is_err());
    assert!(worker.probe(Selector::any()).unwrap().is_none());
    assert!(worker.next_event().is_none() && worker.next_completion().is_none());

    if let Some(failing) = number("FAILING") {
        while job.rank() != failing {
            thread::park();
        }
        exit(3);
    }
    for _ in 0..number("JOINS").unwrap_or(2) {
        thread::scope(|scope| _ = scope.spawn(|| example::greet(&context).unwrap()));
    }
    // The harness writes its own verdict in pieces, which other ranks' can come between.
    println!("this rank passed");
}
