use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use super::*;

const KEY: u64 = 1;
const TEXT: &[u8] = b"not to be lost";

/// A ring, a socket with a receive queued on it, and that socket's other end.
fn receiving() -> Option<(Uring, TcpStream, TcpStream)> {
    let made = Uring::new().inspect_err(|why| {
        assert!(std::env::var_os("CI").is_none(), "CI is set, and {why}");
        // The harness would hide `eprintln!` for a test that passes.
        _ = writeln!(io::stderr(), "SKIPPED a test of the ring: {why}");
    });
    let (mut uring, listener) = (made.ok()?, TcpListener::bind("127.0.0.1:0").unwrap());
    let writer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (reader, _) = listener.accept().unwrap();
    uring.request(&reader, KEY, Job::Receive).unwrap();
    Some((uring, reader, writer))
}

fn deliver(mut writer: &TcpStream, reader: &TcpStream) {
    writer.write_all(TEXT).unwrap();
    reader.peek(&mut [0]).unwrap();
}

fn assert_unread(mut reader: &TcpStream) {
    let mut bytes = [0; TEXT.len()];
    reader.set_nonblocking(true).unwrap();
    reader.read_exact(&mut bytes).expect("the ring took the bytes");
    assert_eq!(bytes, TEXT);
}

fn on_another_thread<T: Send>(step: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(step).join().unwrap())
}

#[test]
fn a_receive_that_runs_after_the_drop_takes_no_bytes_and_writes_none() {
    let Some((mut uring, reader, writer)) = receiving() else { return };
    uring.enter().unwrap();
    deliver(&writer, &reader);
    // These stand for a kernel that is slow to close the ring, and for the addresses' next user.
    let closing = descriptor_of(&uring.ring).try_clone_to_owned().unwrap();
    let pool = std::mem::replace(&mut uring.pool, Mapping::private(1).unwrap());
    drop(uring);
    let (fd, flags) = (closing.as_raw_fd(), EnterFlags::GETEVENTS.bits());
    // SAFETY: nothing is submitted, and the pool is still mapped, and this test's alone.
    let (entered, first) = unsafe {
        let entered = libc::syscall(libc::SYS_io_uring_enter, fd, 0, 0, flags, 0_usize, 0_usize);
        (entered, pool.base().read())
    };
    assert_eq!((entered, first), (0, 0));
    assert_unread(&reader);
}

#[test]
fn bytes_behind_a_full_completion_queue_outlast_a_trim_and_a_move() {
    let Some((mut uring, reader, writer)) = receiving() else { return };
    for _ in 0..2 * COMPLETIONS {
        uring.request(&reader, KEY + 1, Job::Cancel).unwrap();
    }
    deliver(&writer, &reader);
    while reader.set_nonblocking(true).and_then(|()| reader.peek(&mut [0])).is_ok() {
        uring.enter().unwrap();
    }
    let received = on_another_thread(|| {
        loop {
            uring.trim();
            let Completed { buffer, result, .. } = uring.next()?;
            if let Some(buffer) = buffer {
                break Some(uring.received(buffer, result as usize).to_vec());
            }
        }
    });
    assert_eq!(received.as_deref(), Some(TEXT));
}

#[test]
fn a_request_that_missed_its_submission_never_runs() {
    let Some((mut uring, reader, writer)) = receiving() else { return };
    on_another_thread(|| uring.submit_or_retire());
    // From here on, the descriptor's number could be anyone's.
    deliver(&writer, &reader);
    assert!(uring.enter().is_err() && !uring.is_on_its_thread());
    assert_unread(&reader);
}
