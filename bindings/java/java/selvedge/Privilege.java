package selvedge;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.JarURLConnection;
import java.net.SocketPermission;
import java.security.AccessController;
import java.security.PrivilegedAction;
import java.security.PrivilegedActionException;
import java.security.PrivilegedExceptionAction;
import java.security.ProtectionDomain;
import java.util.jar.JarFile;

/**
 * How the binding lives with a security manager.
 *
 * <p>{@code Socket} and {@code ServerSocket} ask the program's policy before they connect, listen
 * or hand over a client. What lies beneath them is trusted, as the JDK's own implementation is.
 */
@SuppressWarnings("removal")
final class Privilege {
    /** Work that may fail as I/O does. */
    interface Action {
        void run() throws IOException;
    }

    private static final int FIRST_JDK_WITHOUT_MANAGER = 24;

    private Privilege() {}

    /** Runs an action with this jar's permissions, whatever its caller has. */
    static void run(Action action) throws IOException {
        try {
            AccessController.doPrivileged((PrivilegedExceptionAction<Void>) () -> {
                action.run();
                return null;
            });
        } catch (PrivilegedActionException failure) {
            throw (IOException) failure.getException();
        }
    }

    static <T> T get(PrivilegedAction<T> action) {
        return AccessController.doPrivileged(action);
    }

    /** For what can reach, and be reached from, any address. */
    static void checkAnySocket() {
        SecurityManager manager = System.getSecurityManager();
        if (manager != null) {
            manager.checkPermission(new SocketPermission("*", "connect,listen,accept"));
        }
    }

    // A channel has to ask the policy itself, where a socket's own class does.

    static void checkConnect(InetSocketAddress target) {
        SecurityManager manager = System.getSecurityManager();
        if (manager != null) {
            manager.checkConnect(target.getAddress().getHostAddress(), target.getPort());
        }
    }

    static void checkListen(int port) {
        SecurityManager manager = System.getSecurityManager();
        if (manager != null) {
            manager.checkListen(port);
        }
    }

    static void checkAccept(InetSocketAddress client) {
        SecurityManager manager = System.getSecurityManager();
        if (manager != null) {
            manager.checkAccept(client.getAddress().getHostAddress(), client.getPort());
        }
    }

    /** Null if the classes share their jar with others, which must not share their trust. */
    static JarFile ownJar() throws IOException {
        if (!(Privilege.class.getResource("Privilege.class").openConnection()
                instanceof JarURLConnection connection)) {
            return null;
        }
        connection.setUseCaches(false);
        JarFile jar = connection.getJarFile();
        boolean isOwn = jar.stream().map(entry -> entry.getName()).allMatch(name ->
                !name.endsWith(".class") || name.startsWith("selvedge/") || name.startsWith("xdev/mxdev/"));
        if (isOwn) {
            return jar;
        }
        jar.close();
        return null;
    }

    /**
     * Exempts this jar from a policy that the program installs later, and that cannot know of it.
     * On the boot class path it would be exempt too, but could not see MPJ Express.
     */
    static void trustOwnJar() throws IOException, ReflectiveOperationException {
        if (System.getSecurityManager() != null
                || Runtime.version().feature() >= FIRST_JDK_WITHOUT_MANAGER) {
            return;
        }
        try (JarFile jar = ownJar()) {
            if (jar != null) {
                Internals.call(
                        Internals.LOOKUP.findSetter(ProtectionDomain.class, "hasAllPerm", boolean.class),
                        Privilege.class.getProtectionDomain(), true);
            }
        }
    }
}
