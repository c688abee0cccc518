package selvedge;

import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.io.OutputStream;
import java.net.SocketException;
import java.nio.ByteBuffer;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;

/** A stream that reads, writes and fails as a TCP connection does, for sockets and channels alike. */
final class Connection {
    /** In place of a timeout, for a call that does not block. */
    static final int NO_WAIT = -1;
    /** TCP takes one write after the peer has closed, and TLS for one relies on that. */
    private static final int LONGEST_UNHEARD_WRITE = 64 << 10;
    private static final String RESET = "Connection reset";

    final NativeStream stream;
    private final ReentrantLock reading = new ReentrantLock();
    private final ReentrantLock writing = new ReentrantLock();
    private volatile boolean isInputShut;
    private volatile boolean isOutputShut;
    private volatile int readTimeout;
    private boolean hasWrittenUnheard;

    final InputStream input = new InputStream() {
        @Override
        public int read() throws IOException {
            byte[] one = new byte[1];
            return read(one, 0, 1) < 0 ? -1 : Byte.toUnsignedInt(one[0]);
        }

        @Override
        public int read(byte[] buffer, int offset, int length) throws IOException {
            Objects.checkFromIndexSize(offset, length, buffer.length);
            ByteBuffer[] room = {ByteBuffer.wrap(buffer, offset, length)};
            return length == 0 ? 0 : (int) Connection.this.read(room, 0, 1, readTimeout);
        }

        @Override
        public int available() throws IOException {
            return Connection.this.available();
        }
    };

    final OutputStream output = new OutputStream() {
        @Override
        public void write(int value) throws IOException {
            write(new byte[] {(byte) value}, 0, 1);
        }

        @Override
        public void write(byte[] bytes, int offset, int length) throws IOException {
            Objects.checkFromIndexSize(offset, length, bytes.length);
            Connection.this.write(new ByteBuffer[] {ByteBuffer.wrap(bytes, offset, length)}, 0, 1, true);
        }
    };

    Connection(NativeStream stream) {
        this.stream = stream;
    }

    /** Fills the buffers in turn, and gives -1 at the end. A timeout of 0 is none. */
    long read(ByteBuffer[] buffers, int from, int to, int milliseconds) throws IOException {
        reading.lock();
        try {
            Deadline deadline = null;
            while (true) {
                requireOpen();
                long count = isInputShut ? -1 : stream.scatter(buffers, from, to);
                if (count < 0) {
                    requireOpen();
                }
                if (count != 0 || milliseconds == NO_WAIT || Buffers.remaining(buffers, from, to) == 0) {
                    return count;
                } else if (deadline == null) {
                    deadline = Deadline.after(milliseconds, "Read timed out");
                }
                stream.awaitReady(false, deadline.requireLeft());
            }
        } catch (SelvedgeException failure) {
            throw translate(failure, RESET);
        } finally {
            reading.unlock();
        }
    }

    /** If it blocks, it writes all that remains of the buffers. */
    long write(ByteBuffer[] buffers, int from, int to, boolean blocks) throws IOException {
        long total = Buffers.remaining(buffers, from, to);
        long done = 0;
        writing.lock();
        try {
            for (requireOpen(); done < total; requireOpen()) {
                long count = stream.gather(buffers, from, to);
                done += count;
                if (stream.urgent != null) {
                    stream.urgent.noteWritten(count);
                }
                if (done == total || count == 0 && (!blocks || Buffers.remaining(buffers, from, to) == 0)) {
                    break;
                } else if (count == 0) {
                    stream.awaitReady(true, Long.MAX_VALUE);
                }
            }
            return done;
        } catch (SelvedgeException failure) {
            if (done > 0 && !blocks) {
                // The next write meets it again.
                return done;
            }
            forgive(failure, total);
            Buffers.advance(buffers, from, to, total - done);
            return total;
        } finally {
            writing.unlock();
        }
    }

    /** Where {@code SO_OOBINLINE} is kept. */
    void follow(UrgentData.Inline option) {
        if (stream.urgent != null) {
            stream.urgent.follow(option);
        }
    }

    void writeUrgent(int value, boolean blocks) throws IOException {
        UrgentData.End urgent = stream.urgent;
        if (urgent == null) {
            throw new SocketException("Urgent data not supported");
        }
        writing.lock();
        try {
            // A byte that has been announced has to follow, so the room comes first.
            for (requireOpen(); !stream.isWritable(); requireOpen()) {
                if (!blocks) {
                    throw new IOException("Socket buffer full");
                }
                stream.awaitReady(true, Long.MAX_VALUE);
            }
            try {
                urgent.announce();
            } catch (InterruptedIOException interrupt) {
                // Otherwise the peer would take the next ordinary byte for it.
                close(0);
                throw interrupt;
            }
            write(new ByteBuffer[] {ByteBuffer.wrap(new byte[] {(byte) value})}, 0, 1, true);
        } catch (SelvedgeException failure) {
            throw translate(failure);
        } finally {
            if (hasWrittenUnheard && !isOutputShut && !stream.isClosed()) {
                urgent.retract();
            }
            writing.unlock();
        }
    }

    /** Throws, unless TCP would have taken that write. */
    private void forgive(SelvedgeException failure, long length) throws IOException {
        boolean isByPeer = failure.kind() == SelvedgeException.Kind.PEER_CLOSED
                && !isOutputShut && !stream.isClosed();
        boolean isForgiven = isByPeer && !hasWrittenUnheard && length <= LONGEST_UNHEARD_WRITE;
        hasWrittenUnheard = true;
        if (!isForgiven) {
            throw translate(failure);
        }
    }

    int available() throws IOException {
        try {
            requireOpen();
            int count = isInputShut ? 0 : stream.available();
            return stream.urgent == null ? count : stream.urgent.readable(count);
        } catch (SelvedgeException failure) {
            throw translate(failure);
        }
    }

    /** For {@link #input}. */
    void setReadTimeout(int milliseconds) {
        readTimeout = milliseconds;
    }

    void shutdownInput() throws IOException {
        isInputShut = true;
        shutdown(false);
    }

    void shutdownOutput() throws IOException {
        isOutputShut = true;
        shutdown(true);
    }

    boolean isInputShut() {
        return isInputShut;
    }

    boolean isOutputShut() {
        return isOutputShut;
    }

    private void shutdown(boolean isOutput) throws IOException {
        try {
            stream.shutdown(isOutput);
        } catch (SelvedgeException failure) {
            // Another thread may have seen the flag, and closed the stream already.
            if (!stream.isClosed()) {
                throw translate(failure);
            }
        }
    }

    Path path() throws IOException {
        try {
            requireOpen();
            return new Path(stream.path());
        } catch (SelvedgeException failure) {
            throw translate(failure);
        }
    }

    /** As {@code SO_LINGER} says: 0 resets, more waits that long for the bytes to leave, and less does not wait. */
    void close(int lingerSeconds) {
        close(lingerSeconds, false);
    }

    /** With {@code mayReset}, unread bytes reset the peer. Otherwise the end goes first. */
    void close(int lingerSeconds, boolean mayReset) {
        if (stream.urgent != null) {
            stream.urgent.close();
        }
        if (lingerSeconds == 0) {
            stream.abort();
            return;
        } else if (lingerSeconds < 0 && stream.urgent != null) {
            stream.closeAndForget(mayReset);
            return;
        }
        var drained = stream.close(mayReset);
        try {
            if (lingerSeconds > 0) {
                Deadline.after(TimeUnit.SECONDS.toMillis(lingerSeconds), "").await(drained);
            }
        } catch (IOException undelivered) {
            // The JDK's close does not report it either.
        }
    }

    private void requireOpen() throws SocketException {
        if (stream.isClosed()) {
            throw closed();
        }
    }

    static SocketException closed() {
        return new SocketException("Socket closed");
    }

    private IOException translate(SelvedgeException failure) {
        return translate(failure, "Broken pipe");
    }

    /** Programs match on the JDK's messages, so ours is only the cause. */
    private IOException translate(SelvedgeException failure, String ifLinkClosed) {
        IOException translated = stream.isClosed() ? closed() : switch (failure.kind()) {
            case CLOSED, PEER_CLOSED -> new SocketException(ifLinkClosed);
            case PEER_FAILED, RESET -> new SocketException(RESET);
            default -> new SocketException(failure.getMessage());
        };
        translated.initCause(failure);
        return translated;
    }
}
