package selvedge;

import java.io.IOException;
import java.lang.reflect.Constructor;
import java.lang.reflect.Method;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketException;
import java.net.SocketImpl;

/**
 * The JDK's own sockets, even once the agent has taken over their constructors.
 *
 * <p>A channel's socket would need no reflection, but an interrupt closes it.
 */
final class PlainSockets {
    private static volatile Method platformImpl;
    private static volatile Constructor<?> socksImpl;

    private PlainSockets() {}

    /** Package {@code java.net} must have been opened. */
    static void bypassFactories() throws ReflectiveOperationException {
        Method platform = SocketImpl.class.getDeclaredMethod("createPlatformSocketImpl", boolean.class);
        Constructor<?> socks =
                Class.forName("java.net.SocksSocketImpl").getDeclaredConstructor(SocketImpl.class);
        platform.setAccessible(true);
        socks.setAccessible(true);
        socksImpl = socks;
        platformImpl = platform;
    }

    static Socket socket() throws SocketException {
        try {
            return platformImpl == null
                    ? new Socket()
                    : new Socket((SocketImpl) socksImpl.newInstance(platformImpl.invoke(null, false))) {};
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException(error);
        }
    }

    static ServerSocket serverSocket() throws IOException {
        try {
            return platformImpl == null
                    ? new ServerSocket()
                    : new ServerSocket((SocketImpl) platformImpl.invoke(null, true)) {};
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException(error);
        }
    }
}
