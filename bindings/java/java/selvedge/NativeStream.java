package selvedge;

import java.io.InterruptedIOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** A stream. One thread may read at a time, and one may write. */
final class NativeStream extends NativeObject {
    private static final int WAITING = -1;
    /** The most buffers that one call into the library gathers. */
    private static final int MOST_GATHERED = 64;
    /** Short heap buffers are copied together, up to this much, so that they travel together. */
    private static final int LONGEST_COPY = 16 << 10;

    /** Virtual threads that wait to read have this id, and those that wait to write its negative. */
    private final long wakeId = Wakes.newId();
    private volatile boolean isClosed;
    /** Null unless its worker is one of those that are shared, and last for good. It is set before the program has the stream. */
    UrgentData.End urgent;

    /** Reads what has come into the buffers in turn, and gives -1 at the end. It never waits. */
    long scatter(ByteBuffer[] buffers, int from, int to) throws SelvedgeException {
        long total = 0;
        for (int at = from; at < to; at++) {
            int room = buffers[at].remaining();
            // An error or the end must not hide the bytes that this call has read.
            if (room == 0 || total > 0 && available() == 0) {
                continue;
            }
            int count = move(false, buffers[at]);
            if (count <= 0) {
                return count == 0 && total == 0 ? -1 : total;
            }
            if (urgent != null) {
                count = urgent.sift(buffers[at], count);
            }
            total += count;
            if (count < room) {
                break;
            }
        }
        return total;
    }

    /** Queues some of what remains of the buffers, or nothing if there is no room. It never waits. */
    long gather(ByteBuffer[] buffers, int from, int to) throws SelvedgeException {
        int first = from;
        while (first + 1 < to && !buffers[first].hasRemaining()) {
            first++;
        }
        int end = first;
        while (end < to && end - first < MOST_GATHERED && buffers[end].isDirect()) {
            end++;
        }
        ByteBuffer head = buffers[first];
        boolean isAlone = first + 1 == to || head.remaining() >= LONGEST_COPY;
        if (end == first + 1 || head.hasArray() && isAlone) {
            return Math.max(0, move(true, head));
        }
        int count;
        if (end > first) {
            count = gatherDirect(Arrays.copyOfRange(buffers, first, end));
        } else {
            byte[] copy = Buffers.peek(buffers, first, to, LONGEST_COPY);
            count = attempt(true, null, copy, 0, copy.length);
        }
        Buffers.advance(buffers, first, to, count);
        return Math.max(0, count);
    }

    private int gatherDirect(ByteBuffer[] buffers) throws SelvedgeException {
        int[] bounds = new int[2 * buffers.length];
        List<Lease> leases = new ArrayList<>(buffers.length);
        try {
            for (int at = 0; at < buffers.length; at++) {
                leases.add(ArenaLease.on(buffers[at]));
                bounds[2 * at] = buffers[at].position();
                bounds[2 * at + 1] = buffers[at].remaining();
            }
            return gather(buffers, bounds);
        } finally {
            leases.forEach(Lease::end);
        }
    }

    /** For a buffer that is direct or has an array. It moves the position. */
    private int move(boolean writes, ByteBuffer buffer) throws SelvedgeException {
        int start = buffer.position();
        int count;
        if (buffer.isDirect()) {
            Lease lease = ArenaLease.on(buffer);
            try {
                count = attempt(writes, buffer, null, start, buffer.remaining());
            } finally {
                lease.end();
            }
        } else {
            count = attempt(writes, null, buffer.array(), buffer.arrayOffset() + start, buffer.remaining());
        }
        buffer.position(start + Math.max(0, count));
        return count;
    }

    /** Waits until a read or a write may get further, or for that long. */
    void awaitReady(boolean writes, long nanoseconds) throws SelvedgeException, InterruptedIOException {
        if (Threads.isVirtual()) {
            Wakes.park(writes ? -wakeId : wakeId, id -> watch(writes, id), nanoseconds);
        } else {
            await(writes, nanoseconds);
        }
    }

    /** If so, a write takes at least one byte, or fails. */
    boolean isWritable() throws SelvedgeException {
        return await(true, 0);
    }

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

    /**
     * Wakes whoever waits. It holds on to the stream, and so to its worker, until that drains. If
     * it {@code mayReset}, unread bytes give the peer a reset in place of the end.
     */
    CompletableFuture<Void> close(boolean mayReset) {
        return shut(mayReset) ? flush().whenComplete((drained, failure) -> release())
                : CompletableFuture.completedFuture(null);
    }

    /** The same where nobody waits for that and the worker lasts for good. */
    void closeAndForget(boolean mayReset) {
        shut(mayReset);
        release();
    }

    private boolean shut(boolean mayReset) {
        isClosed = true;
        try {
            end(mayReset);
            return true;
        } catch (SelvedgeException closedBefore) {
            return false;
        }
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

    private native int attempt(boolean writes, ByteBuffer direct, byte[] array, int offset, int length)
            throws SelvedgeException;

    private native int gather(ByteBuffer[] buffers, int[] bounds) throws SelvedgeException;

    private native boolean await(boolean writes, long nanoseconds) throws SelvedgeException;

    private native boolean watch(boolean writes, long id) throws SelvedgeException;

    native int available() throws SelvedgeException;

    native long peer() throws SelvedgeException;

    native String path() throws SelvedgeException;

    native void shutdown(boolean output) throws SelvedgeException;

    private native void end(boolean mayReset) throws SelvedgeException;

    /** Empties it too. */
    private native void reset();

    private native int poll(long futureId, boolean writes,
            ByteBuffer direct, byte[] array, int offset, int length) throws SelvedgeException;

    private native boolean pollFlush(long futureId) throws SelvedgeException;
}
