package selvedge;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.nio.channels.SelectableChannel;
import java.nio.channels.SelectionKey;
import java.util.concurrent.locks.ReentrantLock;

/** A blocking accept's wait for clients of either kind, for server sockets and channels alike. */
final class Arrivals {
    /** Gives a client if one has come, and otherwise null. It never waits, and need not ask the kernel in vain. */
    interface Taker<T> {
        T take(boolean mayHavePlain) throws IOException;
    }

    /** Threads that accept take turns. */
    private final ReentrantLock turn = new ReentrantLock();
    /** Held while {@link #waiter} is in use. */
    private final ReentrantLock waiting = new ReentrantLock();
    /** Null until there has been a wait. */
    private volatile Waiter waiter;
    private final boolean isInterruptible;
    private volatile boolean isClosed;
    /** Whether the last wait found the JDK's channel ready. Guarded by {@link #turn}. */
    private boolean isPlainReady;

    /** A channel's wait ends at an interrupt, and a socket's only on a virtual thread. */
    Arrivals(boolean isInterruptible) {
        this.isInterruptible = isInterruptible;
    }

    /** Either source may be null. Each call has to give the same ones. */
    <T> T await(Taker<T> taker, StreamAcceptor acceptor, SelectableChannel plain, Deadline deadline)
            throws IOException {
        deadline.lock(turn, isInterruptible);
        boolean wasInterrupted = false;
        try {
            while (true) {
                if (waiter != null) {
                    waiter.reset();
                }
                if (isClosed) {
                    throw Connection.closed();
                }
                // A wait that has a limit may end before it has looked.
                T taken = taker.take(isPlainReady || deadline != Deadline.NONE);
                isPlainReady = false;
                if (taken != null) {
                    return taken;
                }
                // A selector would not sleep with the flag set.
                wasInterrupted |= Thread.interrupted();
                if (wasInterrupted && (isInterruptible || Threads.isVirtual())) {
                    throw new InterruptedIOException();
                }
                sleep(acceptor, plain, deadline.requireLeft());
            }
        } finally {
            turn.unlock();
            if (wasInterrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    private void sleep(StreamAcceptor acceptor, SelectableChannel plain, long nanoseconds) throws IOException {
        waiting.lock();
        try {
            if (isClosed) {
                return;
            } else if (waiter != null) {
                waiter.await(nanoseconds);
                return;
            }
            // A wake-up may have come before there was anything to wake, so the caller looks again.
            Waiter made = new Waiter();
            try {
                if (acceptor != null) {
                    made.watch(acceptor.source(), ops -> {});
                }
                if (plain != null) {
                    made.watch(plain, SelectionKey.OP_ACCEPT, ops -> isPlainReady = true);
                }
            } catch (IOException failure) {
                made.close();
                throw failure;
            }
            waiter = made;
        } finally {
            waiting.unlock();
        }
    }

    /** Has the taker asked again. */
    void wake() {
        Waiter current = waiter;
        if (current != null) {
            current.wake();
        }
    }

    /** Ends every wait. On return nothing here holds the port. */
    void close() throws IOException {
        isClosed = true;
        wake();
        waiting.lock();
        try {
            if (waiter != null) {
                waiter.close();
            }
        } finally {
            waiting.unlock();
        }
    }
}
