package selvedge;

import java.io.IOException;
import java.net.SocketTimeoutException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** A socket's time limit. As with the JDK's sockets, an interrupt does not end a wait. */
final class Deadline {
    private final long start = System.nanoTime();
    private final long limit;
    private final String complaint;

    /** 0 is no limit. */
    Deadline(long milliseconds, String complaint) {
        limit = milliseconds == 0 ? Long.MAX_VALUE : TimeUnit.MILLISECONDS.toNanos(milliseconds);
        this.complaint = complaint;
    }

    long nanosecondsLeft() {
        return limit - (System.nanoTime() - start);
    }

    /** The future goes on after a timeout. */
    <T> T await(CompletableFuture<T> future) throws IOException {
        boolean wasInterrupted = false;
        try {
            while (true) {
                try {
                    return future.get(nanosecondsLeft(), TimeUnit.NANOSECONDS);
                } catch (InterruptedException interrupt) {
                    wasInterrupted = true;
                }
            }
        } catch (TimeoutException timeout) {
            throw new SocketTimeoutException(complaint);
        } catch (ExecutionException failure) {
            if (failure.getCause() instanceof SecurityException denied) {
                throw denied;
            }
            throw failure.getCause() instanceof IOException cause ? cause : new IOException(failure);
        } finally {
            if (wasInterrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }
}
