//! A program that has closed its standard descriptors, and still prints.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;

use selvedge::{Engine, Transport};

use crate::descriptors::open_descriptors;
use crate::node::Node;
use crate::process::Process;
use crate::tour;

on_each!(none_of_the_librarys_takes_a_standard_number => shm, uring, epoll);

fn close_all(_: &mut Node) {
    // SAFETY: nothing owns the standard descriptors.
    (0..3).for_each(|fd| _ = unsafe { libc::close(fd) });
}

fn print_to(fd: i32) -> Result<isize, i32> {
    // SAFETY: the text has that length.
    match unsafe { libc::write(fd, c"progress".as_ptr().cast(), 8) } {
        -1 => Err(std::io::Error::last_os_error().raw_os_error().unwrap()),
        count => Ok(count),
    }
}

/// Each is still closed, or is a pipe that acts as if it were.
fn check(_: &mut Node) {
    for fd in 0..3 {
        let found = std::fs::metadata(format!("/proc/self/fd/{fd}"));
        assert!(found.is_err() || found.unwrap().file_type().is_fifo(), "{fd} is taken");
        assert_eq!(print_to(fd), Err(libc::EBADF), "{fd}");
    }
}

/// They are closed anew before each step, so each kind of descriptor finds them free.
fn none_of_the_librarys_takes_a_standard_number(transport: Transport) {
    let mut sides = [(); 2].map(|()| {
        let mut side = Process::under(&[]);
        side.run(close_all);
        tour::furnished(side, &format!("devices=lo pin=on transports={transport}"))
    });
    let steps: [fn(&mut Process, &mut Process); 6] = [
        |a, _| _ = a.listen("127.0.0.1"),
        Process::link,
        tour::stream,
        tour::region,
        |a, _| _ = a.run(|_| std::mem::forget(tour::context().worker().unwrap())),
        |a, _| _ = a.run(|_| std::mem::forget(Engine::new(tour::context()).unwrap())),
    ];
    for step in steps {
        for side in &mut sides {
            side.run(check);
            side.run(close_all);
        }
        let [a, b] = &mut sides;
        step(a, b);
    }
    sides.iter_mut().for_each(|side| _ = side.run(check));
}

/// So a peer's file is safe in the instant between its arrival and its move to a higher number.
#[test]
fn a_shared_file_cannot_be_printed_to() {
    tour::furnished(Process::under(&[]), "devices=lo").run(|_| {
        let is_shared = |fd: &i32| {
            let target = std::fs::read_link(format!("/proc/self/fd/{fd}")).unwrap();
            target.to_string_lossy().starts_with("/memfd:selvedge")
        };
        let files: Vec<_> = open_descriptors().into_iter().filter(is_shared).collect();
        assert!(files.len() >= 3, "the buffers, the doorbell and the region: {files:?}");
        files.into_iter().for_each(|fd| assert_eq!(print_to(fd), Err(libc::EPERM)));
    });
}

#[test]
fn the_program_can_still_put_a_file_there() {
    let mut host = Process::under(&[]);
    host.run(close_all);
    let mut host = host.with_worker("devices=lo");
    host.run(|_| {
        let log = File::create("/dev/null").unwrap();
        // SAFETY: nothing owns the standard descriptors.
        assert_eq!(unsafe { libc::dup2(log.as_raw_fd(), 1) }, 1);
    });
    let mut peer = Process::new("");
    host.link(&mut peer);
    host.talk(&mut peer);
    host.run(|me| {
        me.worker = None;
        assert_eq!(print_to(1), Ok(8));
    });
}
