package selvedge;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.SocketException;
import java.net.SocketImpl;
import java.net.SocketOption;
import java.net.SocketTimeoutException;
import java.net.UnknownHostException;
import java.nio.channels.DatagramChannel;
import java.util.Set;
import java.util.concurrent.TimeUnit;

/**
 * What a {@link Socket} stands on: a stream, or under the agent perhaps plain TCP.
 *
 * <p>There is always one of the JDK's sockets too. Beside a stream it is never connected, and only
 * keeps the local port and the options.
 */
final class ClientImpl extends SocketImpl {
    /** A listener that is stopped cannot answer, where its kernel would. */
    private static final int UPGRADE_MILLISECONDS = 2000;

    private final Listing listing;
    private final Dialler dialler = new Dialler();
    private volatile Socket plain;
    private volatile Connection connection;
    private volatile InetAddress localAddress;

    ClientImpl(Listing listing) {
        this.listing = listing;
    }

    @Override
    protected void create(boolean isStream) throws IOException {
        if (!isStream) {
            throw new SocketException("this socket carries only streams; use a DatagramSocket");
        }
        Privilege.run(() -> plain = PlainSockets.socket());
    }

    @Override
    protected void bind(InetAddress host, int wanted) throws IOException {
        plain.bind(new InetSocketAddress(host, wanted));
        localport = plain.getLocalPort();
    }

    @Override
    protected void connect(String host, int remotePort) throws IOException {
        connect(new InetSocketAddress(host, remotePort), 0);
    }

    @Override
    protected void connect(InetAddress host, int remotePort) throws IOException {
        connect(new InetSocketAddress(host, remotePort), 0);
    }

    @Override
    protected void connect(SocketAddress remote, int milliseconds) throws IOException {
        Privilege.run(() -> reach(remote, milliseconds));
    }

    private void reach(SocketAddress remote, int milliseconds) throws IOException {
        InetSocketAddress target = (InetSocketAddress) remote;
        if (!target.isUnresolved() && target.getAddress().isAnyLocalAddress()) {
            target = new InetSocketAddress(InetAddress.getLocalHost(), target.getPort());
        }
        Deadline deadline = new Deadline(milliseconds, "Connect timed out");
        try {
            NativeStream stream = open(target, deadline, milliseconds);
            if (stream == null) {
                long left = Math.max(1, TimeUnit.NANOSECONDS.toMillis(deadline.nanosecondsLeft()));
                plain.connect(remote, milliseconds == 0 ? 0 : (int) left);
                adopt(plain);
            } else {
                greet(stream, target);
            }
        } catch (IOException failure) {
            close();
            throw failure;
        }
    }

    /** Null if the target is to be reached by plain TCP. */
    private NativeStream open(InetSocketAddress target, Deadline deadline, int milliseconds)
            throws IOException {
        if (listing.hasRemote(target)) {
            if (target.isUnresolved()) {
                throw new UnknownHostException(target.getHostName());
            }
            NativeStream announced = dialler.openAnnounced(target, deadline);
            return announced == null ? dialler.dial(target, deadline) : announced;
        }
        try {
            // Half of the time is kept for TCP.
            int half = milliseconds == 0 ? Integer.MAX_VALUE : milliseconds / 2 + 1;
            int limit = Math.min(half, UPGRADE_MILLISECONDS);
            Deadline upgrade = new Deadline(limit, "the listener did not answer");
            return target.isUnresolved() ? null : dialler.openAnnounced(target, upgrade);
        } catch (IOException failure) {
            PlainSockets.explain(target, failure);
            return null;
        }
    }

    private void greet(NativeStream stream, InetSocketAddress target) throws IOException {
        attach(stream);
        boolean isChosen = plain.isBound() && !plain.getLocalAddress().isAnyLocalAddress();
        localAddress = isChosen ? plain.getLocalAddress() : sourceFor(target);
        if (!plain.isBound()) {
            bind(localAddress, 0);
        }
        address = target.getAddress();
        port = target.getPort();
        connection.output.write(
                new Greeting(new InetSocketAddress(localAddress, localport), address).toBytes());
    }

    /** Asks the routing table, and sends nothing. */
    private static InetAddress sourceFor(InetSocketAddress target) throws IOException {
        try (DatagramChannel route = DatagramChannel.open()) {
            return ((InetSocketAddress) route.connect(target).getLocalAddress()).getAddress();
        }
    }

    private void attach(NativeStream stream) throws IOException {
        connection = new Connection(stream);
        // If the socket was closed meanwhile, this throws.
        connection.setReadTimeout(plain.getSoTimeout());
    }

    /** Becomes a connection of plain TCP's. */
    void adopt(Socket connected) {
        plain = connected;
        address = connected.getInetAddress();
        port = connected.getPort();
        localport = connected.getLocalPort();
    }

    /** Becomes a stream that a listener has accepted. */
    void adopt(NativeStream stream, Greeting greeting, int listenersPort) throws IOException {
        if (plain == null) {
            create(true);
        }
        attach(stream);
        address = greeting.client().getAddress();
        port = greeting.client().getPort();
        localAddress = greeting.server();
        localport = listenersPort;
    }

    Path path() throws IOException {
        if (connection == null) {
            throw new SocketException("Socket is not connected");
        }
        return connection.path();
    }

    @Override
    protected InputStream getInputStream() throws IOException {
        return connection == null ? plain.getInputStream() : connection.input;
    }

    @Override
    protected OutputStream getOutputStream() throws IOException {
        return connection == null ? plain.getOutputStream() : connection.output;
    }

    @Override
    protected int available() throws IOException {
        return connection == null ? plain.getInputStream().available() : connection.available();
    }

    @Override
    protected void shutdownInput() throws IOException {
        if (connection == null) {
            plain.shutdownInput();
        } else {
            connection.shutdownInput();
        }
    }

    @Override
    protected void shutdownOutput() throws IOException {
        if (connection == null) {
            plain.shutdownOutput();
        } else {
            connection.shutdownOutput();
        }
    }

    @Override
    protected synchronized void close() throws IOException {
        dialler.abort();
        if (plain == null) {
            return;
        }
        int linger = connection == null || plain.isClosed() ? -1 : plain.getSoLinger();
        plain.close();
        if (linger == 0) {
            connection.abort();
        } else if (connection != null) {
            var drained = connection.close();
            try {
                if (linger > 0) {
                    new Deadline(TimeUnit.SECONDS.toMillis(linger), "").await(drained);
                }
            } catch (SocketTimeoutException | SelvedgeException undelivered) {
                // The JDK's close does not report it either.
            }
        }
    }

    @Override
    protected boolean supportsUrgentData() {
        return connection == null;
    }

    @Override
    protected void sendUrgentData(int data) throws IOException {
        plain.sendUrgentData(data);
    }

    @Override
    public void setOption(int option, Object value) throws SocketException {
        switch (option) {
            case SO_TIMEOUT -> plain.setSoTimeout((Integer) value);
            case SO_LINGER -> plain.setSoLinger(value instanceof Integer, value instanceof Integer s ? s : 0);
            case TCP_NODELAY -> plain.setTcpNoDelay((Boolean) value);
            case SO_KEEPALIVE -> plain.setKeepAlive((Boolean) value);
            case SO_OOBINLINE -> plain.setOOBInline((Boolean) value);
            case SO_REUSEADDR -> plain.setReuseAddress((Boolean) value);
            case SO_SNDBUF -> plain.setSendBufferSize((Integer) value);
            case SO_RCVBUF -> plain.setReceiveBufferSize((Integer) value);
            case IP_TOS -> plain.setTrafficClass((Integer) value);
            default -> throw new SocketException("Unknown option " + option);
        }
        if (option == SO_TIMEOUT && connection != null) {
            connection.setReadTimeout((Integer) value);
        }
    }

    @Override
    public Object getOption(int option) throws SocketException {
        return switch (option) {
            case SO_TIMEOUT -> plain.getSoTimeout();
            case SO_LINGER -> plain.getSoLinger();
            case TCP_NODELAY -> plain.getTcpNoDelay();
            case SO_KEEPALIVE -> plain.getKeepAlive();
            case SO_OOBINLINE -> plain.getOOBInline();
            case SO_REUSEADDR -> plain.getReuseAddress();
            case SO_SNDBUF -> plain.getSendBufferSize();
            case SO_RCVBUF -> plain.getReceiveBufferSize();
            case IP_TOS -> plain.getTrafficClass();
            case SO_BINDADDR -> localAddress == null ? plain.getLocalAddress() : localAddress;
            default -> throw new SocketException("Unknown option " + option);
        };
    }

    @Override
    protected <T> void setOption(SocketOption<T> option, T value) throws IOException {
        plain.setOption(option, value);
    }

    @Override
    protected <T> T getOption(SocketOption<T> option) throws IOException {
        return plain.getOption(option);
    }

    @Override
    protected Set<SocketOption<?>> supportedOptions() {
        return plain.supportedOptions();
    }

    @Override
    protected void listen(int backlog) throws IOException {
        throw new SocketException("a client's socket cannot listen");
    }

    @Override
    protected void accept(SocketImpl client) throws IOException {
        throw new SocketException("a client's socket cannot accept");
    }
}
