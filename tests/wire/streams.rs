//! Streams that are not mapped.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use crate::far_end::{FarEnd, drive, frame};
use crate::words;

const BUFFER: u64 = 4096;
const FAR_ID: u64 = 44;

#[test]
fn a_worker_opens_writes_within_the_window_and_ends() {
    let mut far = FarEnd::new();
    let mut opening = far.worker.open_stream(far.peer, 0x102);
    let open = far.hear();
    assert_eq!(open, frame(66, open.a, 0, &words([BUFFER])).channel(0x102));
    far.say(frame(67, open.a, FAR_ID, &words([BUFFER])));
    let mut stream = drive(&mut far.worker, |_| opening.wait_timeout(Duration::ZERO).ok());

    stream.write_all(&[1; BUFFER as usize]).unwrap();
    assert_eq!(far.hear(), frame(69, FAR_ID, 0, &[1; BUFFER as usize]));
    stream.driven_by(&mut far.worker).write_all(b"beyond").unwrap();
    far.say(frame(70, open.a, BUFFER + 2, &[]));
    assert_eq!(far.hear(), frame(69, FAR_ID, 0, b"be"));
    far.say(frame(70, open.a, 2 * BUFFER, &[]));
    assert_eq!(far.hear(), frame(69, FAR_ID, 0, b"yond"));
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(far.hear(), frame(71, FAR_ID, 0, &[]));
}

#[test]
fn a_worker_refuses_accepts_moves_the_window_and_stops() {
    let mut far = FarEnd::new();
    let open = || frame(66, FAR_ID, 0, &words([BUFFER])).channel(5);
    far.say(open());
    assert_eq!(far.hear(), frame(68, FAR_ID, 0, &words([1])));

    let listener = far.worker.bind(5).unwrap();
    far.say(open());
    let accept = far.hear();
    assert_eq!(accept, frame(67, FAR_ID, accept.b, &words([BUFFER])));
    let (stream, mut room) = (listener.accept().wait().unwrap(), [0; BUFFER as usize]);
    far.say(frame(69, accept.b, 0, &[1; BUFFER as usize]));
    stream.driven_by(&mut far.worker).read_exact(&mut room).unwrap();
    assert_eq!(room, [1; BUFFER as usize]);
    assert_eq!(far.hear(), frame(70, FAR_ID, 2 * BUFFER, &[]));
    stream.shutdown(Shutdown::Read).unwrap();
    assert_eq!(far.hear(), frame(72, FAR_ID, 0, &[]));
}

#[test]
fn a_reset_is_a_stop_and_an_end_that_say_so() {
    let mut far = FarEnd::new();
    let listener = far.worker.bind(5).unwrap();
    let [(aborted, _), (reset, id)] = [(); 2].map(|()| {
        far.say(frame(66, FAR_ID, 0, &words([BUFFER])).channel(5));
        let id = far.hear().b;
        (listener.accept().wait().unwrap(), id)
    });
    aborted.abort().unwrap();
    assert_eq!([far.hear(), far.hear()], [72, 71].map(|kind| frame(kind, FAR_ID, 1, &[])));
    far.say(frame(71, id, 1, &[]));
    let error = reset.driven_by(&mut far.worker).read(&mut [0]).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
}
