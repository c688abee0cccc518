package selvedge;

import java.io.InterruptedIOException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;

/** Carries the library's wake-ups into Java, on one thread. Each has the id of what it is for. */
final class Wakes {
    /** Says whether something is ready. If it is not, the library will hand back the id. */
    interface Watch {
        boolean isReady(long id) throws SelvedgeException;
    }

    /** No id: it ends the thread. */
    private static final long LAST_WAKE = 0;
    private static final AtomicLong LAST_ID = new AtomicLong();
    private static final Map<Long, Runnable> WAITING = new ConcurrentHashMap<>();

    static {
        NativeObject.requireLibrary();
        Threads.daemon("selvedge-futures", Wakes::serve).start();
        // The JVM's exit would wait 300 ms for a thread that is inside the library.
        Internals.runAfterShutdownHooks(() -> wake(LAST_WAKE));
    }

    private Wakes() {}

    static long newId() {
        return LAST_ID.incrementAndGet();
    }

    /** {@code action} must not wait. */
    static void add(long id, Runnable action) {
        WAITING.put(id, action);
    }

    static void remove(long id) {
        WAITING.remove(id);
    }

    /** Waits as a virtual thread has to, outside the library. It may return early. */
    static void park(long id, Watch watch, long nanoseconds)
            throws SelvedgeException, InterruptedIOException {
        Thread thread = Thread.currentThread();
        add(id, () -> LockSupport.unpark(thread));
        try {
            if (!watch.isReady(id)) {
                LockSupport.parkNanos(nanoseconds);
            }
        } finally {
            remove(id);
        }
        Threads.heedInterrupt();
    }

    private static void serve() {
        for (long id = next(); id != LAST_WAKE; id = next()) {
            Runnable action = WAITING.get(id);
            if (action != null) {
                action.run();
            }
        }
    }

    private static native long next();

    private static native void wake(long id);
}
