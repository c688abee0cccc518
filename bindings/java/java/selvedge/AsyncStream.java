package selvedge;

import java.nio.ByteBuffer;
import java.nio.channels.ReadPendingException;
import java.nio.channels.WritePendingException;
import java.util.concurrent.CompletableFuture;

/** An ordered stream of bytes each way. Buffers and futures are as for {@link Endpoint}. */
public final class AsyncStream implements AutoCloseable {
    private final NativeStream stream;
    private final Peer peer;
    private final Object reading = new Object();
    private final Object writing = new Object();
    private Pending<Integer> lastRead;
    private Pending<Integer> lastWrite;

    AsyncStream(NativeEndpoint worker, NativeStream stream) throws SelvedgeException {
        this.stream = stream;
        peer = new Peer(worker, stream.peer());
    }

    /** {@return the other end} */
    public Peer peer() {
        return peer;
    }

    /**
     * Reads at least one byte, if there is room for it.
     *
     * @param buffer where the bytes go
     * @return their number, or -1 at the end
     * @throws ReadPendingException if the last read is not done
     */
    public CompletableFuture<Integer> read(ByteBuffer buffer) {
        synchronized (reading) {
            if (lastRead != null && !lastRead.isOver()) {
                throw new ReadPendingException();
            }
            return lastRead = stream.readSome(buffer);
        }
    }

    /**
     * Queues all the remaining bytes. If it ends early, the position tells how many were queued.
     *
     * @param bytes what to write
     * @return their number
     * @throws WritePendingException if the last write is not done
     */
    public CompletableFuture<Integer> write(ByteBuffer bytes) {
        synchronized (writing) {
            if (lastWrite != null && !lastWrite.isOver()) {
                throw new WritePendingException();
            }
            return lastWrite = stream.writeAll(bytes);
        }
    }

    /** {@return done once the ring, the adapter or the kernel has every byte that is queued} */
    public CompletableFuture<Void> flush() {
        return stream.flush();
    }

    /**
     * Ends this direction. The peer reads what was queued, and then the end.
     *
     * @throws SelvedgeException if the stream is closed
     */
    public void shutdownOutput() throws SelvedgeException {
        stream.shutdown(true);
    }

    /** Ends both directions, and fails a read or write that waits. What was queued still goes. */
    @Override
    public void close() {
        stream.close(false);
    }
}
