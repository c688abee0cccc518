package selvedge;

import static java.lang.invoke.MethodType.methodType;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.nio.ByteBuffer;

/**
 * Puts off what {@code Unsafe.invokeCleaner} frees or unmaps, until no operation uses it.
 *
 * <p>It takes the place of the cleaner's action for good, and counts that buffer's leases.
 */
final class CleanerLease implements Lease, Runnable {
    private record Members(Class<?> type, MethodHandle attachmentOf, MethodHandle cleanerOf,
            MethodHandle actionOf, MethodHandle setAction, MethodHandle nextOf) {}

    /** Null on a JDK whose buffers have no such cleaner. */
    private static final Members JDK = Privilege.get(CleanerLease::find);

    private final Runnable free;
    private int leases;
    private boolean isFreed;

    private CleanerLease(Runnable free) {
        this.free = free;
    }

    private static Members find() {
        try {
            MethodHandles.Lookup lookup = Internals.LOOKUP;
            Class<?> buffer = Class.forName("java.nio.DirectByteBuffer");
            Class<?> cleaner = Class.forName("jdk.internal.ref.Cleaner");
            return new Members(cleaner,
                    erased(lookup.findVirtual(buffer, "attachment", methodType(Object.class))),
                    erased(lookup.findVirtual(buffer, "cleaner", methodType(cleaner))),
                    erased(lookup.findGetter(cleaner, "thunk", Runnable.class)),
                    erased(lookup.findSetter(cleaner, "thunk", Runnable.class)),
                    erased(lookup.findGetter(cleaner, "next", cleaner)));
        } catch (ReflectiveOperationException missing) {
            return null;
        }
    }

    private static MethodHandle erased(MethodHandle handle) {
        return handle.asType(handle.type().generic());
    }

    static Lease on(ByteBuffer buffer) {
        try {
            Object cleaner = JDK == null ? null : JDK.cleanerOf().invoke(ownerOf(buffer));
            if (cleaner == null) {
                return NONE;
            }
            return (JDK.actionOf().invoke(cleaner) instanceof CleanerLease known ? known : install(cleaner))
                    .begin();
        } catch (Throwable failure) {
            throw Internals.unchecked(failure);
        }
    }

    /** A slice or a duplicate has no cleaner of its own. */
    private static Object ownerOf(ByteBuffer buffer) throws Throwable {
        return JDK.attachmentOf().invoke((Object) buffer) instanceof ByteBuffer owner ? owner : buffer;
    }

    private static CleanerLease install(Object cleaner) throws Throwable {
        // Before a cleaner runs, it takes this lock and makes itself its own next.
        synchronized (JDK.type()) {
            if (JDK.nextOf().invoke(cleaner) == cleaner) {
                throw freed();
            }
            Object action = JDK.actionOf().invoke(cleaner);
            CleanerLease lease =
                    action instanceof CleanerLease known ? known : new CleanerLease((Runnable) action);
            JDK.setAction().invoke(cleaner, lease);
            return lease;
        }
    }

    private static IllegalStateException freed() {
        return new IllegalStateException("the buffer has been freed");
    }

    private synchronized Lease begin() {
        if (isFreed) {
            throw freed();
        }
        leases++;
        return this;
    }

    @Override
    public synchronized void end() {
        if (--leases == 0 && isFreed) {
            free.run();
        }
    }

    @Override
    public synchronized void run() {
        isFreed = true;
        if (leases == 0) {
            free.run();
        }
    }
}
