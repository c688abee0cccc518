package selvedge;

import static java.lang.invoke.MethodType.methodType;

import java.io.IOException;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.SocketImpl;

/**
 * The JDK's own sockets, even once the agent has taken over their constructors.
 *
 * <p>A channel's socket would need no reflection, but an interrupt closes it.
 */
final class PlainSockets {
    private record Members(MethodHandle platformImpl, MethodHandle socksImpl, MethodHandle bind,
            MethodHandle localPort, MethodHandle listen) {}

    /** Null without the agent. */
    private static volatile Members jdk;

    /** A server socket that can, under the agent, take its port before it takes clients. */
    static final class Listener extends ServerSocket {
        private final SocketImpl impl;
        private volatile boolean isListening;

        private Listener() throws IOException {
            impl = null;
        }

        private Listener(SocketImpl impl) {
            super(impl);
            this.impl = impl;
        }

        /** Gives the port. The kernel refuses its clients until {@link #listen}. */
        int reserve(InetAddress host, int port) throws IOException {
            // Any option makes the descriptor.
            getReuseAddress();
            Internals.call(jdk.bind(), impl, host, port);
            return (Integer) Internals.call(jdk.localPort(), impl);
        }

        void listen(int backlog) throws IOException {
            Internals.call(jdk.listen(), impl, backlog);
            isListening = true;
        }

        @Override
        public boolean isBound() {
            return isListening;
        }
    }

    private PlainSockets() {}

    static void bypassFactories() throws ReflectiveOperationException {
        MethodHandles.Lookup lookup = Internals.LOOKUP;
        Class<?> impl = SocketImpl.class;
        jdk = new Members(
                lookup.findStatic(impl, "createPlatformSocketImpl", methodType(impl, boolean.class)),
                lookup.findConstructor(
                        Class.forName("java.net.SocksSocketImpl"), methodType(void.class, impl)),
                lookup.findVirtual(impl, "bind", methodType(void.class, InetAddress.class, int.class)),
                lookup.findVirtual(impl, "getLocalPort", methodType(int.class)),
                lookup.findVirtual(impl, "listen", methodType(void.class, int.class)));
    }

    static Socket socket() throws IOException {
        if (jdk == null) {
            return new Socket();
        }
        Object platform = Internals.call(jdk.platformImpl(), false);
        return new Socket((SocketImpl) Internals.call(jdk.socksImpl(), platform)) {};
    }

    /** For the deprecated constructors that make a socket of UDP's, which later JDKs refuse. */
    static Socket datagramSocket() throws IOException {
        Socket socket = socket();
        try {
            var type = methodType(void.class, boolean.class);
            Internals.call(Internals.LOOKUP.findVirtual(Socket.class, "createImpl", type), socket, false);
        } catch (ReflectiveOperationException missing) {
            throw new IOException("this socket carries only streams; use a DatagramSocket", missing);
        }
        return socket;
    }

    static Listener listener() throws IOException {
        return jdk == null
                ? new Listener()
                : new Listener((SocketImpl) Internals.call(jdk.platformImpl(), true));
    }

    static void explain(SocketAddress address, Throwable cause) {
        System.getLogger("selvedge").log(
                System.Logger.Level.WARNING, address + " stays on plain TCP: " + cause.getMessage());
    }
}
