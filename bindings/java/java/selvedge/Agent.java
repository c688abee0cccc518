package selvedge;

import java.io.IOException;
import java.lang.instrument.Instrumentation;
import java.util.jar.JarFile;

/** {@code -javaagent:selvedge.jar}: gives every socket the chance of a stream. */
final class Agent {
    private Agent() {}

    @SuppressWarnings("removal")
    public static void premain(String options, Instrumentation instrumentation) {
        if (options != null && !options.isBlank()) {
            refuse("the agent takes no options; list endpoints with -D" + Listing.PROPERTY
                    + "=HOST:PORT,...");
        }
        try {
            // A security manager that is there already trusts only the boot class path.
            if (System.getSecurityManager() != null) {
                try (JarFile jar = Privilege.ownJar()) {
                    if (jar != null) {
                        instrumentation.appendToBootstrapClassLoaderSearch(jar);
                    }
                }
            }
            // By name, since a class that the boot loader has is no longer of this package.
            Class.forName("selvedge.Takeover");
        } catch (IOException | ClassNotFoundException failure) {
            refuse("cannot read the agent's jar: " + failure);
        }
    }

    /** An exception from an agent would abort the JVM with a crash report. */
    static void refuse(String text) {
        System.err.println("selvedge: " + text);
        System.exit(1);
    }
}
