package selvedge;

import java.util.concurrent.CompletableFuture;

/** A stream that is being opened or accepted. */
final class NativeOpening extends NativeObject {
    /** Makes the future's value. */
    interface Wrapper<T> {
        T wrap(NativeStream stream) throws SelvedgeException;
    }

    private NativeOpening() {}

    static <T> CompletableFuture<T> accept(NativeListener listener, Wrapper<T> wrapper) {
        NativeOpening opening = new NativeOpening();
        return Pending.start(() -> {
            opening.accept(listener);
            return opening.work(wrapper);
        });
    }

    static <T> CompletableFuture<T> open(
            NativeEndpoint endpoint, long peer, int port, Wrapper<T> wrapper) {
        NativeOpening opening = new NativeOpening();
        return Pending.start(() -> {
            opening.open(endpoint, peer, port);
            return opening.work(wrapper);
        });
    }

    private <T> Pending.Work<T> work(Wrapper<T> wrapper) {
        NativeStream stream = new NativeStream();
        return new Pending.Work<>() {
            @Override
            public boolean advance(long futureId) throws SelvedgeException {
                return poll(futureId, stream);
            }

            @Override
            public T result() throws SelvedgeException {
                return wrapper.wrap(stream);
            }

            @Override
            public void end() {
                release();
            }
        };
    }

    private native void accept(NativeListener listener) throws SelvedgeException;

    private native void open(NativeEndpoint endpoint, long peer, int port) throws SelvedgeException;

    private native boolean poll(long futureId, NativeStream stream) throws SelvedgeException;
}
