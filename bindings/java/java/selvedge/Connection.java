package selvedge;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.SocketException;
import java.net.SocketTimeoutException;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.ReentrantLock;

/** A stream that reads, writes and fails as one of the JDK's sockets does. */
final class Connection {
    /** TCP takes one write after the peer has closed, and TLS for one relies on that. */
    private static final int LONGEST_UNHEARD_WRITE = 64 << 10;
    private static final String RESET = "Connection reset";

    private final NativeStream stream;
    private final ReentrantLock reading = new ReentrantLock();
    private final ReentrantLock writing = new ReentrantLock();
    private volatile boolean isInputShut;
    private volatile boolean isOutputShut;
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
            return length == 0 ? 0 : Connection.this.read(buffer, offset, length);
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
            if (length > 0) {
                Connection.this.write(bytes, offset, length);
            }
        }
    };

    Connection(NativeStream stream) {
        this.stream = stream;
    }

    private int read(byte[] buffer, int offset, int length) throws IOException {
        reading.lock();
        try {
            requireOpen();
            int count = isInputShut ? 0 : stream.read(buffer, offset, length);
            if (count > 0) {
                return count;
            }
            requireOpen();
            return -1;
        } catch (SelvedgeException failure) {
            throw translate(failure, RESET);
        } finally {
            reading.unlock();
        }
    }

    private void write(byte[] bytes, int offset, int length) throws IOException {
        writing.lock();
        try {
            requireOpen();
            stream.write(bytes, offset, length);
        } catch (SelvedgeException failure) {
            boolean isByPeer = failure.kind() == SelvedgeException.Kind.PEER_CLOSED
                    && !isOutputShut && !stream.isClosed();
            boolean isForgiven = isByPeer && !hasWrittenUnheard && length <= LONGEST_UNHEARD_WRITE;
            hasWrittenUnheard = true;
            if (!isForgiven) {
                throw translate(failure);
            }
        } finally {
            writing.unlock();
        }
    }

    int available() throws IOException {
        try {
            requireOpen();
            return isInputShut ? 0 : stream.available();
        } catch (SelvedgeException failure) {
            throw translate(failure);
        }
    }

    void setReadTimeout(int milliseconds) throws SocketException {
        try {
            stream.setReadTimeout(milliseconds);
        } catch (SelvedgeException failure) {
            throw closed();
        }
    }

    /** The stream itself would fail the peer's writes, so it is shut only to wake a reader. */
    void shutdownInput() throws IOException {
        isInputShut = true;
        if (reading.tryLock()) {
            reading.unlock();
        } else {
            shutdown(false);
        }
    }

    void shutdownOutput() throws IOException {
        isOutputShut = true;
        shutdown(true);
    }

    private void shutdown(boolean isOutput) throws IOException {
        try {
            stream.shutdown(isOutput);
        } catch (SelvedgeException failure) {
            throw translate(failure);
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

    /** The future is done once what was written has left. */
    CompletableFuture<Void> close() {
        return stream.close();
    }

    void abort() {
        stream.abort();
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
            case TIMED_OUT -> new SocketTimeoutException("Read timed out");
            case CLOSED, PEER_CLOSED -> new SocketException(ifLinkClosed);
            case PEER_FAILED, RESET -> new SocketException(RESET);
            default -> new SocketException(failure.getMessage());
        };
        translated.initCause(failure);
        return translated;
    }
}
