//! A stream as the standard library's traits see it, and tokio's, and those of `futures-io`.

use std::io::{self, IoSlice, IoSliceMut};

use super::Stream;
use super::ends::Ends;
use super::waiting::{Flush, Read, ReadVectored, Write};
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
    fn run(&mut self, attempt: impl super::waiting::Attempt) -> io::Result<usize> {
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

#[cfg(any(feature = "tokio", feature = "futures-io"))]
mod asynchronous {
    use std::io::{self, IoSlice};
    use std::net::Shutdown;
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use crate::Stream;

    /// The two crates' traits differ only in what they call the last step, and in `$more`.
    macro_rules! async_write {
        ($name:path, $close:ident $(, $more:item)?) => {
            impl $name for Stream {
                fn poll_write(
                    self: Pin<&mut Self>,
                    context: &mut Context<'_>,
                    bytes: &[u8],
                ) -> Poll<io::Result<usize>> {
                    Stream::poll_write(&self, context, bytes)
                }

                fn poll_write_vectored(
                    self: Pin<&mut Self>,
                    context: &mut Context<'_>,
                    buffers: &[IoSlice<'_>],
                ) -> Poll<io::Result<usize>> {
                    Stream::poll_write_vectored(&self, context, buffers)
                }

                $($more)?

                /// As on a socket, it does not wait: queued bytes go anyway. hyper would take a
                /// peer that reads them and closes, while a flush is pending, for a broken exchange.
                fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                    Poll::Ready(Ok(()))
                }

                fn $close(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
                    Stream::poll_flush(&self, context)
                        .map(|flushed| flushed.and(Stream::shutdown(&self, Shutdown::Write)))
                }
            }
        };
    }

    #[cfg(feature = "tokio")]
    async_write!(
        tokio::io::AsyncWrite,
        poll_shutdown,
        fn is_write_vectored(&self) -> bool {
            true
        }
    );
    #[cfg(feature = "futures-io")]
    async_write!(futures_io::AsyncWrite, poll_close);

    #[cfg(feature = "tokio")]
    impl tokio::io::AsyncRead for Stream {
        fn poll_read(
            self: Pin<&mut Self>,
            context: &mut Context<'_>,
            buffer: &mut tokio::io::ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            // SAFETY: a read only ever writes bytes, so it uninitializes none.
            let read = super::Read::into_unfilled(unsafe { buffer.unfilled_mut() });
            self.ends().poll(context, read).map_ok(|count| {
                // SAFETY: the read wrote that many.
                unsafe { buffer.assume_init(count) };
                buffer.advance(count);
            })
        }
    }

    #[cfg(feature = "futures-io")]
    impl futures_io::AsyncRead for Stream {
        fn poll_read(
            self: Pin<&mut Self>,
            context: &mut Context<'_>,
            buffer: &mut [u8],
        ) -> Poll<io::Result<usize>> {
            Stream::poll_read(&self, context, buffer)
        }

        fn poll_read_vectored(
            self: Pin<&mut Self>,
            context: &mut Context<'_>,
            buffers: &mut [io::IoSliceMut<'_>],
        ) -> Poll<io::Result<usize>> {
            Stream::poll_read_vectored(&self, context, buffers)
        }
    }
}
