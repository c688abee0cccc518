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

    /** Blocks for up to that long first, which spares a quick answer its way through other threads. */
    static CompletableFuture<NativeStream> open(
            NativeEndpoint endpoint, long peer, int port, long nanoseconds) throws SelvedgeException {
        NativeOpening opening = new NativeOpening();
        opening.open(endpoint, peer, port);
        NativeStream stream = new NativeStream();
        boolean isLeft = false;
        try {
            isLeft = nanoseconds == 0 || !opening.await(nanoseconds, stream);
        } finally {
            if (!isLeft) {
                opening.release();
            }
        }
        return isLeft ? Pending.start(opening.work(late -> late)) : CompletableFuture.completedFuture(stream);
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

    private native boolean await(long nanoseconds, NativeStream stream) throws SelvedgeException;

    private native boolean poll(long futureId, NativeStream stream) throws SelvedgeException;
}
