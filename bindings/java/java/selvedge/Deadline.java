package selvedge;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.net.SocketTimeoutException;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.Lock;

/** A socket's time limit. As with the JDK's sockets, an interrupt ends only a virtual thread's wait. */
final class Deadline {
    static final Deadline NONE = new Deadline(Long.MAX_VALUE, "");

    private final long start = System.nanoTime();
    private final long limit;
    private final String complaint;

    private Deadline(long nanoseconds, String complaint) {
        limit = nanoseconds;
        this.complaint = complaint;
    }

    /** 0 is no limit. */
    static Deadline after(long milliseconds, String complaint) {
        return milliseconds == 0 ? NONE : new Deadline(TimeUnit.MILLISECONDS.toNanos(milliseconds), complaint);
    }

    private long nanosecondsLeft() {
        return this == NONE ? limit : limit - (System.nanoTime() - start);
    }

    /** The nanoseconds that are left, if there are any. */
    long requireLeft() throws SocketTimeoutException {
        long left = nanosecondsLeft();
        if (left <= 0) {
            throw new SocketTimeoutException(complaint);
        }
        return left;
    }

    /** As a socket takes it, with 0 for no limit. */
    int millisecondsLeft() {
        return this == NONE ? 0 : (int) Math.max(1, TimeUnit.NANOSECONDS.toMillis(nanosecondsLeft()));
    }

    void lock(Lock lock, boolean isInterruptible) throws IOException {
        Wait<Boolean> turn = () -> lock.tryLock(nanosecondsLeft(), TimeUnit.NANOSECONDS);
        if (!lock.tryLock() && !persist(turn, isInterruptible)) {
            throw new SocketTimeoutException(complaint);
        }
    }

    /** The future goes on after a timeout. */
    <T> T await(CompletableFuture<T> future) throws IOException {
        return persist(() -> future.get(nanosecondsLeft(), TimeUnit.NANOSECONDS), false);
    }

    private interface Wait<T> {
        T run() throws InterruptedException, ExecutionException, TimeoutException;
    }

    private <T> T persist(Wait<T> wait, boolean isInterruptible) throws IOException {
        boolean wasInterrupted = false;
        try {
            while (true) {
                try {
                    return wait.run();
                } catch (InterruptedException interrupt) {
                    wasInterrupted = true;
                    if (isInterruptible || Threads.isVirtual()) {
                        throw new InterruptedIOException();
                    }
                }
            }
        } catch (TimeoutException timeout) {
            throw new SocketTimeoutException(complaint);
        } catch (CancellationException closed) {
            throw Connection.closed();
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
