package selvedge;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.lang.ref.Cleaner;
import java.nio.file.Files;
import java.nio.file.Path;

/**
 * Holds something of the JNI library's. It starts empty, and calls that find it empty throw.
 *
 * <p>The library reads {@code slot} from the object itself, which the call then keeps reachable.
 * That is why no order of calls can reach memory that has been freed.
 */
abstract class NativeObject {
    private static final Cleaner CLEANER = Cleaner.create();

    static {
        try {
            Privilege.run(NativeObject::loadLibrary);
        } catch (IOException error) {
            throw new UnsatisfiedLinkError("cannot load Selvedge's library: " + error
                    + "; install any library that this names, or set -Djava.io.tmpdir to a folder"
                    + " in which files can be written and executed");
        }
    }

    private final long slot;

    NativeObject() {
        long allocated = allocate();
        slot = allocated;
        CLEANER.register(this, () -> free(allocated));
    }

    /** Initializing this class loads it. */
    static void requireLibrary() {}

    /** Empties it. What it held lasts until the calls that are using it have returned. */
    final native void release();

    private static native long allocate();

    private static native void free(long slot);

    private static void loadLibrary() throws IOException {
        String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
        String name = "native/" + platform + "/libselvedge_jni.so";
        try (InputStream library = NativeObject.class.getResourceAsStream(name)) {
            if (library == null) {
                throw new UnsatisfiedLinkError("this selvedge.jar has no library for " + platform
                        + "; run bindings/java/build on such a machine, which must have Linux");
            }
            Path copy = Files.createTempFile("selvedge", ".so");
            try {
                // In pieces, since the program's heap may be smaller than the library.
                try (OutputStream file = Files.newOutputStream(copy)) {
                    library.transferTo(file);
                }
                System.load(copy.toString());
            } catch (UnsatisfiedLinkError error) {
                throw new IOException(error.getMessage(), error);
            } finally {
                Files.delete(copy);
            }
        }
    }
}
