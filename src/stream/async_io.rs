//! A stream as tokio's traits see it, and those of `futures-io`.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::Stream;

/// The two crates' traits differ in what they call the last step, and in `$more`. Each write goes
/// through `$charged`.
macro_rules! async_write {
    ($name:path, $charged:expr, $close:ident $(, $more:item)?) => {
        impl $name for Stream {
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                <Self as $name>::poll_write_vectored(self, context, &[IoSlice::new(bytes)])
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                buffers: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                $charged(context, |context| Stream::poll_write_vectored(&self, context, buffers))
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
mod on_tokio {
    use std::task::ready;

    use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

    use super::*;
    use crate::stream::attempt::Read;

    /// Charges the task's cooperative budget, so that a stream that is always ready lets others run.
    #[inline]
    fn charged<T>(
        context: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let budget = ready!(tokio::task::coop::poll_proceed(context));
        let result = ready!(poll(context));
        budget.made_progress();
        Poll::Ready(result)
    }

    async_write!(
        AsyncWrite,
        charged,
        poll_shutdown,
        fn is_write_vectored(&self) -> bool {
            true
        }
    );

    impl AsyncRead for Stream {
        fn poll_read(
            self: Pin<&mut Self>,
            context: &mut Context<'_>,
            buffer: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            // SAFETY: a read only ever writes bytes, so it uninitializes none.
            let read = Read::into_unfilled(unsafe { buffer.unfilled_mut() });
            charged(context, |context| self.ends().poll(context, read)).map_ok(|count| {
                // SAFETY: the read wrote that many.
                unsafe { buffer.assume_init(count) };
                buffer.advance(count);
            })
        }
    }
}

#[cfg(feature = "futures-io")]
mod on_futures {
    use futures_io::{AsyncRead, AsyncWrite};

    use super::*;

    fn uncharged<T>(context: &mut Context<'_>, poll: impl FnOnce(&mut Context<'_>) -> T) -> T {
        poll(context)
    }

    async_write!(AsyncWrite, uncharged, poll_close);

    impl AsyncRead for Stream {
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
