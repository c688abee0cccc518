package selvedge;

import java.io.IOException;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;

/** Reaches the JDK's private members, and opens none of its packages to the program. */
final class Internals {
    static final MethodHandles.Lookup LOOKUP;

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

    /** For what a handle throws, when its method declares nothing. */
    static RuntimeException unchecked(Throwable failure) {
        if (failure instanceof Error error) {
            throw error;
        }
        return failure instanceof RuntimeException known ? known : new IllegalStateException(failure);
    }

    private static native MethodHandles.Lookup trustedLookup();
}
