//! A stream as the standard library's traits see it.

use std::io::{self, IoSlice, IoSliceMut};

use super::Stream;
use super::attempt::{Flush, Read, ReadVectored, Write};
use super::ends::Ends;
use crate::Worker;

macro_rules! blocking {
    ($($stream:ty),*) => {$(
        impl io::Read for $stream {
            #[inline]
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.ends().block(None, Read::into(buffer))
            }

            fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                self.ends().block(None, ReadVectored(buffers))
            }
        }

        impl io::Write for $stream {
            #[inline]
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.write_vectored(&[IoSlice::new(bytes)])
            }

            #[inline]
            fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
                self.ends().block(None, Write(buffers))
            }

            fn flush(&mut self) -> io::Result<()> {
                self.ends().block(None, Flush).map(drop)
            }
        }
    )*};
}

blocking!(Stream, &Stream);

pub(super) struct Driven<'a> {
    pub ends: &'a Ends,
    pub worker: &'a mut Worker,
}

impl Driven<'_> {
    /// The peer may be waiting to hear of what was done, and the program may not drive again soon.
    fn run(&mut self, attempt: impl super::attempt::Attempt) -> io::Result<usize> {
        let result = self.ends.block(Some(self.worker), attempt);
        self.worker.progress();
        result
    }
}

impl io::Read for Driven<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.run(Read::into(buffer))
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.run(ReadVectored(buffers))
    }
}

impl io::Write for Driven<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.run(Write(buffers))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.run(Flush).map(drop)
    }
}
