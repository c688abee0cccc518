//! A program's streams with the peer that it cannot trust.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::task::{Context, Waker};

use selvedge::{Listener, NewStream, Peer, Stream, Worker};

use super::{STREAM_BUFFER, poll_once};
use crate::input::Input;

const PORT: u16 = 1;

pub struct Streams {
    listener: Listener,
    opens: Vec<NewStream>,
    open: Vec<Stream>,
}

impl Streams {
    pub fn new(worker: &mut Worker) -> Self {
        Self { listener: worker.bind(PORT).unwrap(), opens: Vec::new(), open: Vec::new() }
    }

    fn collect(&mut self) {
        self.open.extend(std::iter::from_fn(|| poll_once(&mut self.listener.accept())?.ok()));
        self.opens.retain_mut(|open| poll_once(open).map(|it| self.open.extend(it)).is_none());
        self.open.iter().for_each(|stream| stream.set_nonblocking(true));
    }

    pub fn act(&mut self, worker: &mut Worker, peer: Peer, input: &mut Input) {
        self.collect();
        let (action, task) = (input.below(10), &mut Context::from_waker(Waker::noop()));
        let Some(mut stream) = input.recent(&self.open).filter(|_| action != 0) else {
            return self.opens.push(worker.open_stream(peer, input.pick(&[PORT, PORT, PORT, 2])));
        };
        let mut bytes = vec![3; input.length()];
        let moved = match action {
            1 | 2 => stream.write(&bytes).ok(),
            3 | 4 => stream.read(&mut bytes).ok(),
            5 => stream.poll_write(task, &bytes).is_ready().then_some(0),
            6 => stream.poll_read(task, &mut bytes).is_ready().then_some(0),
            7 => stream.poll_flush(task).is_ready().then_some(0),
            8 => {
                let how = input.pick(&[Shutdown::Read, Shutdown::Write, Shutdown::Both]);
                stream.shutdown(how).ok().map(|()| 0)
            }
            _ => return drop(self.open.pop()),
        };
        assert!(moved.unwrap_or(0) <= bytes.len() && stream.available() <= STREAM_BUFFER);
    }

    /// For when the peer has ended. Nothing may wait for it any more.
    pub fn check_ended(&mut self) {
        self.collect();
        assert!(self.opens.is_empty(), "an open outlived its peer");
        for mut stream in &self.open {
            _ = stream.read(&mut [0; STREAM_BUFFER]);
            let read = stream.read(&mut [0]).map(|count| assert_eq!(count, 0, "it has no end"));
            assert!(stream.write(&[0]).is_err(), "a stream to an ended peer took a byte");
            let results = [read, stream.write(&[0]).map(drop), stream.flush()];
            let mut errors = results.iter().filter_map(|result| result.as_ref().err());
            assert!(errors.all(|error| error.kind() != ErrorKind::WouldBlock), "{results:?}");
        }
    }
}
