package selvedge;

import java.nio.ByteBuffer;
import java.util.concurrent.CompletableFuture;

/** A stream. One thread may read at a time, and one may write. */
final class NativeStream extends NativeObject {
    private static final int WAITING = -1;

    private volatile boolean isClosed;

    /** Gives the number of bytes read, or -1 at the end. */
    Pending<Integer> readSome(ByteBuffer buffer) {
        Span span = Span.toFill(buffer);
        Lease lease = Lease.on(buffer);
        return Pending.start(new Pending.Work<>() {
            private int count;

            @Override
            public boolean advance(long futureId) throws SelvedgeException {
                count = span.length() == 0 ? 0 : poll(futureId, false, span, 0);
                requireOpen();
                return count != WAITING;
            }

            @Override
            public Integer result() {
                buffer.position(buffer.position() + count);
                return count == 0 && span.length() > 0 ? -1 : count;
            }

            @Override
            public void end() {
                lease.end();
            }
        });
    }

    /** The position follows the bytes that have been queued, whatever comes of the rest. */
    Pending<Integer> writeAll(ByteBuffer bytes) {
        Span span = Span.toSend(bytes);
        Lease lease = Lease.on(bytes);
        return Pending.start(new Pending.Work<>() {
            private int done;

            @Override
            public boolean advance(long futureId) throws SelvedgeException {
                for (requireOpen(); done < span.length(); requireOpen()) {
                    int count = poll(futureId, true, span, done);
                    if (count == WAITING) {
                        return false;
                    }
                    done += count;
                    bytes.position(bytes.position() + count);
                }
                return true;
            }

            @Override
            public Integer result() {
                return done;
            }

            @Override
            public void end() {
                lease.end();
            }
        });
    }

    CompletableFuture<Void> flush() {
        return Pending.start(new Pending.Work<Void>() {
            @Override
            public boolean advance(long futureId) throws SelvedgeException {
                return pollFlush(futureId);
            }

            @Override
            public Void result() {
                return null;
            }
        });
    }

    /** Wakes whoever waits. It holds on to the stream, and so to its worker, until that drains. */
    CompletableFuture<Void> close() {
        isClosed = true;
        try {
            shutdown(true);
            shutdown(false);
        } catch (SelvedgeException closedBefore) {
            return CompletableFuture.completedFuture(null);
        }
        return flush().whenComplete((drained, failure) -> release());
    }

    /** Wakes whoever waits, discards what is queued, and gives the peer a reset. */
    void abort() {
        isClosed = true;
        reset();
    }

    boolean isClosed() {
        return isClosed;
    }

    private void requireOpen() throws SelvedgeException {
        if (isClosed) {
            throw new SelvedgeException(SelvedgeException.Kind.CLOSED, "the stream has been closed");
        }
    }

    private int poll(long futureId, boolean writes, Span span, int from) throws SelvedgeException {
        return poll(futureId, writes, span.direct(), span.array(), span.offset() + from,
                span.length() - from);
    }

    /** Waits for at least one byte, and gives 0 at the end. */
    native int read(byte[] array, int offset, int length) throws SelvedgeException;

    /** Waits until every byte is queued. */
    native void write(byte[] array, int offset, int length) throws SelvedgeException;

    native void setReadTimeout(int milliseconds) throws SelvedgeException;

    native int available() throws SelvedgeException;

    native long peer() throws SelvedgeException;

    native String path() throws SelvedgeException;

    native void shutdown(boolean output) throws SelvedgeException;

    /** Empties it too. */
    private native void reset();

    private native int poll(long futureId, boolean writes,
            ByteBuffer direct, byte[] array, int offset, int length) throws SelvedgeException;

    private native boolean pollFlush(long futureId) throws SelvedgeException;
}
