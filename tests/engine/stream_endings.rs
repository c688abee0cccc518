//! Whatever ends a stream wakes the threads that wait on it.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use selvedge::*;

use crate::alone::this_test_alone;
use crate::rig::*;

type Ending = Result<usize, io::ErrorKind>;

/// Blocks two readers and a writer on a stream, lets `interrupt` act, and gives how they ended.
fn interrupted(mut stream: &Stream, interrupt: impl FnOnce()) -> ([Ending; 2], io::ErrorKind) {
    stream.write_all(&[0; 4096]).unwrap();
    thread::scope(|scope| {
        let read = move || { stream }.read(&mut [0]).map_err(|error| error.kind());
        let readers = [scope.spawn(read), scope.spawn(read)];
        let writer = scope.spawn(move || stream.write_all(&[0; 100_000]).unwrap_err().kind());
        // Time to fall asleep. The result has to be the same if they have not.
        thread::sleep(Duration::from_millis(10));
        let start = std::time::Instant::now();
        interrupt();
        let endings = (readers.map(|reader| reader.join().unwrap()), writer.join().unwrap());
        assert!(start.elapsed() < PATIENCE / 2, "only their timeouts woke them");
        endings
    })
}

#[test]
fn a_shutdown_at_either_end_wakes_blocked_readers_and_writers() {
    Pair::on_each_transport_with(SLEEPY, |p| {
        for end in 0..2 {
            let ends = <[Stream; 2]>::from(p.stream());
            let endings = interrupted(&ends[0], || ends[end].shutdown(Shutdown::Both).unwrap());
            assert_eq!(endings, ([Ok(0); 2], io::ErrorKind::BrokenPipe));
        }
    });
}

#[test]
fn an_abort_at_either_end_fails_blocked_readers_and_writers() {
    Pair::on_each_transport_with(SLEEPY, |p| {
        for (end, kind) in [(0, io::ErrorKind::BrokenPipe), (1, io::ErrorKind::ConnectionReset)] {
            let ends = <[Stream; 2]>::from(p.stream());
            let endings = interrupted(&ends[0], || ends[end].abort().unwrap());
            assert_eq!(endings, ([Err(kind); 2], kind));
        }
    });
}

#[test]
fn a_dropped_engine_wakes_blocked_readers_and_writers() {
    Pair::on_each_transport_with(SLEEPY, |p| {
        let (a, _b) = p.stream();
        let (reads, write) = interrupted(&a, || drop(p));
        assert!(reads.iter().all(|read| !matches!(read, Ok(1..))), "{reads:?}");
        assert_eq!(write, io::ErrorKind::BrokenPipe);
    });
}

/// Writes to two streams, and then stays until it is killed or its parent has gone.
fn be_the_victim(transports: &str, parent: &str) {
    let engine = Engine::new(&context_with(transports, SLEEPY)).unwrap();
    let handle = engine.handle();
    let peer = block_on(handle.peer(&parent.parse().unwrap())).unwrap();
    let streams = [(); 2].map(|()| block_on(handle.open_stream(peer, 1)).unwrap());
    (&streams[0]).write_all(&pattern(1, 3000)).unwrap();
    _ = io::stdin().read(&mut [0]);
}

#[test]
fn a_killed_peer_resets_its_streams_after_the_bytes_that_had_arrived() {
    if let Ok(task) = std::env::var("VICTIM") {
        let (transports, parent) = task.split_once(' ').unwrap();
        return be_the_victim(transports, parent);
    }
    for transports in TRANSPORTS {
        let engine = Engine::new(&context_with(transports, SLEEPY)).unwrap();
        let listener = block_on(engine.handle().bind(1)).unwrap();
        let mut command = this_test_alone();
        command.env("VICTIM", format!("{transports} {}", engine.handle().address().to_text()));
        let mut victim = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let [mut unread, idle] = [(); 2].map(|()| patient(block_on(listener.accept()).unwrap()));
        eventually(|| unread.available() == 3000);

        let reset = io::ErrorKind::ConnectionReset;
        assert_eq!(interrupted(&idle, || victim.kill().unwrap()), ([Err(reset); 2], reset));
        victim.wait().unwrap();
        let mut bytes = Vec::new();
        let error = unread.read_to_end(&mut bytes).unwrap_err();
        assert!(bytes == pattern(1, 3000));
        let cause = error.get_ref().unwrap().downcast_ref::<Error>().unwrap();
        assert_eq!((cause.kind(), cause.peer()), (ErrorKind::PeerFailed, Some(unread.peer())));
    }
}

#[test]
fn a_dropped_engine_ends_accepts_and_refuses_opens() {
    let Pair { engine, a, b, to_b, .. } = Pair::new("shm");
    let listener = block_on(b.bind(1)).unwrap();
    let accept = listener.accept();
    let blocked = thread::spawn(move || block_on(accept));
    drop(engine);
    assert!(blocked.join().unwrap().is_err());
    assert!(block_on(listener.accept()).is_err() && block_on(a.open_stream(to_b, 1)).is_err());
    assert!(block_on(b.bind(2)).is_err());
}

#[test]
fn a_dropped_engine_still_delivers_what_was_written() {
    for transports in TRANSPORTS {
        let context = builder(transports).force("linger", "60s").build().unwrap();
        let (writer, reader) = (Engine::new(&context).unwrap(), Engine::new(&context).unwrap());
        let (mut a, b) = stream_between(&writer.handle(), &reader.handle());
        let reading = thread::spawn(move || rest_of(&b));
        a.write_all(&pattern(1, 3 * LONG)).unwrap();
        drop(writer);
        assert!(reading.join().unwrap() == pattern(1, 3 * LONG));
    }
}

#[test]
fn hanging_up_delivers_what_is_queued_and_resets_only_if_bytes_are_unread() {
    Pair::on_each_transport(|pair| {
        for has_unread in [false, true] {
            let ((mut near, mut far), mut heard) = (pair.stream(), Vec::new());
            if has_unread {
                far.write_all(b"?").unwrap();
                assert!(near.wait_readable(Some(PATIENCE)));
            }
            near.write_all(&pattern(1, 500_000)).unwrap();
            near.hang_up().unwrap();
            let end = far.read_to_end(&mut heard).err().map(|error| error.kind());
            assert_eq!(end, has_unread.then_some(std::io::ErrorKind::ConnectionReset));
            assert!(heard == pattern(1, 500_000));
        }
    });
}

#[test]
fn a_write_that_would_block_does_not_turn_a_clean_close_into_a_reset() {
    Pair::on_each_transport_with(SLEEPY, |pair| {
        let ((near, far), mut total) = (pair.stream(), 0);
        while let Ok(count) = near.try_write(&[7; 1024]) {
            total += count;
        }
        let closing = pair.a.close(pair.to_b);
        assert_eq!(rest_of(&far).len(), total);
        drop(closing);
    });
}

#[test]
fn ending_reads_wakes_a_reader_and_lets_the_peer_write_on() {
    Pair::on_each_transport(|pair| {
        let (near, mut far) = pair.stream();
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| rest_of(&near));
            std::thread::sleep(std::time::Duration::from_millis(5));
            near.end_reads().unwrap();
            assert_eq!(reader.join().unwrap(), b"");
        });
        far.write_all(b"late").unwrap();
        eventually(|| near.available() == 4);
    });
}
