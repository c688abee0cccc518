package selvedge;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.SocketException;
import java.net.SocketImpl;
import java.net.SocketOption;
import java.net.StandardSocketOptions;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import selvedge.StreamAcceptor.Incoming;

/**
 * What a {@link ServerSocket} stands on. It announces itself to this host. Its TCP port is
 * Selvedge's if it is listed, and otherwise the JDK's, for ordinary clients.
 */
final class ServerImpl extends SocketImpl {
    private final Listing listing;
    /** On a listed port it is never bound, and only keeps the options. */
    private PlainSockets.Listener plain;
    private final Arrivals arrivals = new Arrivals(false);
    private volatile StreamAcceptor acceptor;
    private volatile int timeout;
    private boolean isClosed;
    /** The JDK's socket can only block, so a thread waits in it for the next ordinary client. */
    private CompletableFuture<Socket> nextPlain;

    ServerImpl(Listing listing) {
        this.listing = listing;
    }

    @Override
    protected synchronized void create(boolean isStream) throws IOException {
        Privilege.run(() -> plain = PlainSockets.listener());
    }

    /** A listed port is bound and listened on in one call, and {@link #listen} always comes next. */
    @Override
    protected synchronized void bind(InetAddress host, int wanted) {
        address = host;
        localport = wanted;
    }

    @Override
    protected synchronized void listen(int backlog) throws IOException {
        Privilege.run(() -> {
            if (listing.hasLocal(address, localport)) {
                acceptor = StreamAcceptor.listed(address, localport, Ports.hasIpv6());
                localport = acceptor.port();
            } else {
                listenForAll(backlog);
            }
        });
    }

    /** The announcement comes first, since a client that finds none stays on TCP. */
    private void listenForAll(int backlog) throws IOException {
        localport = plain.reserve(address, localport);
        // With that option, the kernel is to share the clients among several listeners.
        if (!plain.getOption(StandardSocketOptions.SO_REUSEPORT)) {
            acceptor = StreamAcceptor.beside(address, localport, Ports.hasIpv6());
        }
        try {
            plain.listen(backlog);
        } catch (IOException failure) {
            closeAcceptor();
            throw failure;
        }
    }

    private void closeAcceptor() {
        if (acceptor != null) {
            acceptor.close();
            acceptor = null;
        }
    }

    @Override
    protected void accept(SocketImpl accepted) throws IOException {
        if (!(accepted instanceof ClientImpl client)) {
            throw new SocketException("this server socket can accept only into a SelvedgeSocket");
        }
        Deadline deadline = Deadline.after(timeout, "Accept timed out");
        Privilege.run(() -> arrivals.await(unused -> handOver(client), acceptor, null, deadline));
    }

    /** Null unless someone had arrived. */
    private synchronized ClientImpl handOver(ClientImpl client) throws IOException {
        if (isClosed) {
            throw Connection.closed();
        } else if (nextPlain != null && nextPlain.isDone()) {
            CompletableFuture<Socket> arrived = nextPlain;
            nextPlain = null;
            client.adopt(Deadline.NONE.await(arrived));
            return client;
        } else if (nextPlain == null && plain.isBound()) {
            awaitPlain();
        }
        Incoming incoming = acceptor == null ? null : acceptor.take();
        if (incoming == null) {
            return null;
        }
        client.adopt(incoming, localport);
        return client;
    }

    private void awaitPlain() {
        CompletableFuture<Socket> coming = nextPlain = new CompletableFuture<>();
        Threads.POOL.execute(() -> {
            try {
                coming.complete(plain.accept());
            } catch (IOException | RuntimeException failure) {
                coming.completeExceptionally(failure);
            }
            arrivals.wake();
        });
    }

    @Override
    protected synchronized void close() throws IOException {
        if (isClosed || plain == null) {
            return;
        }
        isClosed = true;
        arrivals.close();
        closeAcceptor();
        plain.close();
        // The kernel keeps the port for as long as a thread is in accept.
        Socket unclaimed = nextPlain == null ? null : nextPlain.exceptionally(closed -> null).join();
        if (unclaimed != null) {
            unclaimed.setSoLinger(true, 0);
            unclaimed.close();
        }
    }

    @Override
    public void setOption(int option, Object value) throws SocketException {
        switch (option) {
            case SO_TIMEOUT -> {
                if ((Integer) value < 0) {
                    throw new IllegalArgumentException("timeout < 0");
                }
                timeout = (Integer) value;
            }
            case SO_REUSEADDR -> plain.setReuseAddress((Boolean) value);
            case SO_RCVBUF -> plain.setReceiveBufferSize((Integer) value);
            default -> throw new SocketException("Unknown option " + option);
        }
    }

    @Override
    public Object getOption(int option) throws SocketException {
        return switch (option) {
            case SO_TIMEOUT -> timeout;
            case SO_REUSEADDR -> plain.getReuseAddress();
            case SO_RCVBUF -> plain.getReceiveBufferSize();
            case SO_BINDADDR -> address;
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

    private static SocketException notAClient() {
        return new SocketException("a server socket has no connection");
    }

    @Override
    protected void connect(String host, int remotePort) throws IOException {
        throw notAClient();
    }

    @Override
    protected void connect(InetAddress host, int remotePort) throws IOException {
        throw notAClient();
    }

    @Override
    protected void connect(SocketAddress remote, int milliseconds) throws IOException {
        throw notAClient();
    }

    @Override
    protected InputStream getInputStream() throws IOException {
        throw notAClient();
    }

    @Override
    protected OutputStream getOutputStream() throws IOException {
        throw notAClient();
    }

    @Override
    protected int available() throws IOException {
        throw notAClient();
    }

    @Override
    protected void sendUrgentData(int data) throws IOException {
        throw notAClient();
    }
}
