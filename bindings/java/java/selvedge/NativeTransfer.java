package selvedge;

import java.nio.ByteBuffer;
import java.util.concurrent.CompletableFuture;

/** A send, a receive, a dial or a close that is under way. */
final class NativeTransfer extends NativeObject {
    /** One of the native calls that begin a transfer. */
    interface Beginning {
        void begin(NativeTransfer transfer) throws SelvedgeException;
    }

    /** Makes the future's value. */
    interface Ending<T> {
        T of(long peer, long tag, int length);
    }

    private NativeTransfer() {}

    /** For one that has no buffer. */
    static <T> CompletableFuture<T> start(Beginning beginning, Ending<T> ending) {
        return start(beginning, null, Span.NONE, ending);
    }

    /** {@code destination} is a receive's part of {@code buffer}, or else {@link Span#NONE}. */
    static <T> CompletableFuture<T> start(
            Beginning beginning, ByteBuffer buffer, Span destination, Ending<T> ending) {
        NativeTransfer transfer = new NativeTransfer();
        long[] status = new long[3];
        Lease lease = Lease.on(buffer);
        Pending.Work<T> work = new Pending.Work<>() {
            @Override
            public boolean advance(long futureId) throws SelvedgeException {
                return transfer.poll(
                        futureId, false, status, destination.array(), destination.offset());
            }

            @Override
            public boolean withdraw() throws SelvedgeException {
                return !transfer.poll(0, true, status, destination.array(), destination.offset());
            }

            @Override
            public T result() {
                return ending.of(status[0], status[1], (int) status[2]);
            }

            @Override
            public void end() {
                transfer.release();
                lease.end();
            }
        };
        return Pending.start(() -> {
            try {
                beginning.begin(transfer);
            } catch (SelvedgeException | RuntimeException refusal) {
                work.end();
                throw refusal;
            }
            return work;
        });
    }

    native void send(NativeEndpoint endpoint, long peer, long tag,
            ByteBuffer direct, byte[] array, int offset, int length) throws SelvedgeException;

    native void receive(NativeEndpoint endpoint, boolean isFromAny, long peer, long tag, long ignored,
            ByteBuffer direct, byte[] array, int offset, int length) throws SelvedgeException;

    native void dial(NativeEndpoint endpoint, String hostPort) throws SelvedgeException;

    native void closePeer(NativeEndpoint endpoint, long peer) throws SelvedgeException;

    private native boolean poll(
            long futureId, boolean withdraws, long[] status, byte[] array, int offset)
            throws SelvedgeException;
}
