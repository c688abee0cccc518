package selvedge;

import java.io.IOException;
import java.nio.channels.ClosedByInterruptException;
import java.nio.channels.SelectableChannel;
import java.util.concurrent.CompletableFuture;

/**
 * Lets go of a channel's blocking lock while a call blocks.
 *
 * <p>The streams of {@code Channels} hold that lock through each read and write. From Java 19 they
 * spare the JDK's own channels, so programs read and write at once, and would deadlock on ours.
 */
final class Unlocked {
    private static final boolean IS_EXPECTED = Runtime.version().feature() >= 19;

    private Unlocked() {}

    static boolean isDue(SelectableChannel channel) {
        return IS_EXPECTED && channel.isBlocking() && Thread.holdsLock(channel.blockingLock());
    }

    /** Only waiting on a monitor lets go of it, so another thread makes the call. */
    static long make(SelectableChannel channel, ClientChannel.Call call) throws IOException {
        Object lock = channel.blockingLock();
        CompletableFuture<Long> result = new CompletableFuture<>();
        Threads.POOL.execute(() -> {
            try {
                result.complete(call.make());
            } catch (IOException | RuntimeException | Error failure) {
                result.completeExceptionally(failure);
            }
            synchronized (lock) {
                lock.notifyAll();
            }
        });
        boolean wasInterrupted = false;
        while (!result.isDone()) {
            try {
                lock.wait();
            } catch (InterruptedException interrupt) {
                // This ends the call, which has to be done with its buffer before this returns.
                wasInterrupted = true;
                channel.close();
            }
        }
        if (wasInterrupted) {
            Thread.currentThread().interrupt();
            throw new ClosedByInterruptException();
        } else if (result.handle((count, failure) -> failure).join() instanceof RuntimeException unchecked) {
            throw unchecked;
        }
        return Deadline.NONE.await(result);
    }
}
