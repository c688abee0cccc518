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
import java.net.StandardSocketOptions;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * What a {@link Socket} stands on: a stream, or under the agent perhaps plain TCP.
 *
 * <p>There is always one of the JDK's sockets too. Beside a stream it is never connected, and only
 * keeps the local port and the options.
 */
final class ClientImpl extends SocketImpl {
    private final Listing listing;
    private final AtomicBoolean isClosed = new AtomicBoolean();
    private boolean isDatagram;
    /** Asking the JDK's socket would have it make a descriptor, which an accepted one may never need. */
    private volatile boolean hasLinger;
    private volatile Dial dial;
    private volatile Socket plain;
    private volatile Connection connection;
    private volatile InetAddress localAddress;

    ClientImpl(Listing listing) {
        this.listing = listing;
    }

    @Override
    protected void create(boolean isStream) throws IOException {
        isDatagram = !isStream;
        Privilege.run(() -> plain = isStream ? PlainSockets.socket() : PlainSockets.datagramSocket());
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
        InetSocketAddress target = Ports.withoutWildcard((InetSocketAddress) remote);
        Deadline deadline = Deadline.after(milliseconds, "Connect timed out");
        try {
            dial = isDatagram ? null : Dial.start(listing, target, this::reservePort, milliseconds);
            if (isClosed.get()) {
                throw Connection.closed();
            }
            Connection made = dial == null ? null : deadline.await(dial.result);
            if (made == null) {
                plain.connect(remote, deadline.millisecondsLeft());
                adopt(plain);
            } else {
                attach(made, dial.local, target);
            }
        } catch (IOException failure) {
            close();
            if (dial != null) {
                dial.abandon();
            }
            throw failure;
        }
    }

    private InetSocketAddress reservePort(InetAddress source) throws IOException {
        if (!plain.isBound()) {
            bind(source, 0);
        }
        return new InetSocketAddress(plain.getLocalAddress(), localport);
    }

    private void attach(Connection made, InetSocketAddress local, InetSocketAddress remote) throws IOException {
        made.follow(plain::getOOBInline);
        connection = made;
        localAddress = local.getAddress();
        localport = local.getPort();
        address = remote.getAddress();
        port = remote.getPort();
        // If the socket was closed meanwhile, this throws.
        made.setReadTimeout(plain.getSoTimeout());
    }

    /** Becomes a connection of plain TCP's. */
    void adopt(Socket connected) {
        plain = connected;
        address = connected.getInetAddress();
        port = connected.getPort();
        localport = connected.getLocalPort();
    }

    /** Becomes a stream that a listener has accepted. */
    void adopt(StreamAcceptor.Incoming incoming, int listenersPort) throws IOException {
        Greeting greeting = incoming.greeting();
        try {
            if (plain == null) {
                create(true);
            }
            attach(incoming.connection(), new InetSocketAddress(greeting.server(), listenersPort), greeting.client());
        } catch (IOException failure) {
            incoming.connection().close(0);
            throw failure;
        }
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
    protected void close() throws IOException {
        if (isClosed.getAndSet(true) || plain == null) {
            return;
        }
        int linger = connection == null || !hasLinger || plain.isClosed() ? -1 : plain.getSoLinger();
        plain.close();
        if (connection != null) {
            connection.close(linger);
        } else if (dial != null) {
            dial.abandon();
        }
    }

    @Override
    protected boolean supportsUrgentData() {
        return true;
    }

    @Override
    protected void sendUrgentData(int data) throws IOException {
        if (connection == null) {
            plain.sendUrgentData(data);
        } else {
            connection.writeUrgent(data, true);
        }
    }

    @Override
    public void setOption(int option, Object value) throws SocketException {
        hasLinger |= option == SO_LINGER;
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
            case SO_BINDADDR -> localAddress == null || isClosed.get() ? plain.getLocalAddress() : localAddress;
            default -> throw new SocketException("Unknown option " + option);
        };
    }

    @Override
    protected <T> void setOption(SocketOption<T> option, T value) throws IOException {
        hasLinger |= option == StandardSocketOptions.SO_LINGER;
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
