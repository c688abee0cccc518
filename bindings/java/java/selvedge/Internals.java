package selvedge;

import java.io.IOException;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;

/** Reaches the JDK's private members, and opens none of its packages to the program. */
final class Internals {
    static final MethodHandles.Lookup LOOKUP;
    /** Of the JDK's own steps at shutdown. */
    private static final int LAST_SLOT = 9;

    static {
        NativeObject.requireLibrary();
        LOOKUP = trustedLookup();
    }

    private Internals() {}

    static Object call(MethodHandle member, Object... arguments) throws IOException {
        try {
            return member.invokeWithArguments(arguments);
        } catch (IOException failure) {
            throw failure;
        } catch (Throwable failure) {
            throw unchecked(failure);
        }
    }

    /** The program's own hooks, which may use its sockets, have all ended by then. It may never run. */
    static void runAfterShutdownHooks(Runnable action) {
        MethodType type = MethodType.methodType(void.class, int.class, boolean.class, Runnable.class);
        try {
            call(LOOKUP.findStatic(LOOKUP.findClass("java.lang.Shutdown"), "add", type), LAST_SLOT, true, action);
        } catch (ReflectiveOperationException | IOException | InternalError | IllegalStateException refusal) {
            // Another copy of this jar has the slot, or the JVM is past it.
        }
    }

    /** For what a handle throws, when its method declares nothing. */
    static RuntimeException unchecked(Throwable failure) {
        if (failure instanceof Error error) {
            throw error;
        }
        return failure instanceof RuntimeException known ? known : new IllegalStateException(failure);
    }

    private static native MethodHandles.Lookup trustedLookup();
}
