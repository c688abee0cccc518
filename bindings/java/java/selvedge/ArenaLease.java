package selvedge;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.reflect.Method;
import java.nio.Buffer;
import java.util.Arrays;

/** Has a buffer's {@code Arena} refuse to close, as it does during a channel's operation. */
final class ArenaLease implements Lease {
    /** Java 17's incubator has scopes and their handles, where later JDKs count. */
    private static final boolean HAS_HANDLES = Runtime.version().feature() == 17;
    private static final Method ACCESSOR =
            method(Buffer.class, Runtime.version().feature() < 19 ? "scope" : "session");
    private static final MethodHandle SESSION_OF = erased(ACCESSOR);
    private static final MethodHandle OWNER_OF = ofSession("ownerThread");
    /** Gives the handle, or null. */
    private static final MethodHandle ACQUIRE = ofSession(HAS_HANDLES ? "acquire" : "acquire0");
    private static final MethodHandle RELEASE = HAS_HANDLES
            ? ofSession("release")
            : MethodHandles.dropArguments(ofSession("release0"), 1, Object.class);

    private final Object session;
    private final Object handle;

    private ArenaLease(Object session, Object handle) {
        this.session = session;
        this.handle = handle;
    }

    static Lease on(Buffer buffer) {
        try {
            Object session = SESSION_OF.invoke(buffer);
            // Only a confined scope's own thread could release its handle.
            if (session == null || HAS_HANDLES && OWNER_OF.invoke(session) != null) {
                return NONE;
            }
            return new ArenaLease(session, ACQUIRE.invoke(session));
        } catch (Throwable failure) {
            throw Internals.unchecked(failure);
        }
    }

    @Override
    public void end() {
        try {
            RELEASE.invoke(session, handle);
        } catch (Throwable failure) {
            throw Internals.unchecked(failure);
        }
    }

    private static MethodHandle ofSession(String name) {
        return erased(method(ACCESSOR.getReturnType(), name));
    }

    private static Method method(Class<?> owner, String name) {
        return Arrays.stream(Privilege.get(owner::getDeclaredMethods))
                .filter(method -> method.getName().equals(name))
                .findAny()
                .orElseThrow(() -> new IllegalStateException("this JDK's " + owner + " has no " + name));
    }

    /** Takes and gives {@code Object}, since the JDK's types cannot be named here. */
    private static MethodHandle erased(Method method) {
        try {
            MethodHandle handle = Internals.LOOKUP.unreflect(method);
            return handle.asType(handle.type().generic());
        } catch (IllegalAccessException impossible) {
            throw new IllegalStateException(impossible);
        }
    }
}
