package selvedge;

import java.util.concurrent.CompletableFuture;

/** Accepts the streams that peers open to one of an {@link Endpoint}'s ports. */
public final class AsyncListener implements AutoCloseable {
    private final NativeEndpoint worker;
    private final NativeListener listener;

    AsyncListener(NativeEndpoint worker, NativeListener listener) {
        this.worker = worker;
        this.listener = listener;
    }

    /** {@return the port that it is bound to} */
    public int port() {
        return listener.port;
    }

    /** {@return the next stream} */
    public CompletableFuture<AsyncStream> accept() {
        return NativeOpening.accept(listener, stream -> new AsyncStream(worker, stream));
    }

    /** Frees the port, and fails the accepts that wait. Accepted streams stay open. */
    @Override
    public void close() {
        listener.release();
    }
}
