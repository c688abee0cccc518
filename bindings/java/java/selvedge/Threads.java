package selvedge;

import java.io.InterruptedIOException;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;

/** The binding's own threads, and what it has to know of the program's. */
final class Threads {
    /** Grows as needed, so a program's callback may wait for another future. */
    static final Executor POOL = Executors.newCachedThreadPool(job -> daemon("selvedge-pool", job));
    /** Null on a JDK that has no virtual threads. */
    private static final Class<?> VIRTUAL = virtualThreadClass();

    private Threads() {}

    static Thread daemon(String name, Runnable job) {
        // Otherwise it would keep the permissions of whichever code happened to need it first.
        return Privilege.get(() -> {
            Thread thread = new Thread(null, job, name, 0, false);
            thread.setDaemon(true);
            return thread;
        });
    }

    /** If so, a wait inside the library would pin its carrier. */
    static boolean isVirtual() {
        return VIRTUAL != null && VIRTUAL.isInstance(Thread.currentThread());
    }

    /** An interrupt ends a virtual thread's wait on a socket, and the JDK then closes the socket. */
    static void heedInterrupt() throws InterruptedIOException {
        if (isVirtual() && Thread.currentThread().isInterrupted()) {
            throw new InterruptedIOException();
        }
    }

    private static Class<?> virtualThreadClass() {
        try {
            return Class.forName("java.lang.BaseVirtualThread");
        } catch (ClassNotFoundException absent) {
            return null;
        }
    }
}
