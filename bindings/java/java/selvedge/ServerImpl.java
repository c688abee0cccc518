package selvedge;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.BindException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.SocketException;
import java.net.SocketImpl;
import java.net.SocketOption;
import java.net.StandardSocketOptions;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import selvedge.StreamAcceptor.Incoming;

/**
 * What a {@link ServerSocket} stands on. It announces itself to this host. Its TCP port is
 * Selvedge's if it is listed, and otherwise the JDK's, for ordinary clients.
 */
final class ServerImpl extends SocketImpl {
    private final Listing listing;
    /** On a listed port it is never bound, and only keeps the options. */
    private PlainSockets.Listener plain;
    private StreamAcceptor acceptor;
    private volatile int timeout;
    private final CompletableFuture<Void> closing = new CompletableFuture<>();
    // An accept takes whichever comes first, and leaves the other for the next.
    private CompletableFuture<Socket> nextPlain;
    private CompletableFuture<Incoming> nextIncoming;
    /** Kept, or each accept that times out would leave one hanging on the others. */
    private CompletableFuture<Object> either = CompletableFuture.completedFuture(null);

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
                listenAsListed();
            } else {
                listenForAll(backlog);
            }
        });
    }

    private void listenAsListed() throws IOException {
        try {
            acceptor = new StreamAcceptor();
            localport = acceptor.listen(address, localport);
        } catch (SelvedgeException failure) {
            closeAcceptor();
            throw (IOException) new BindException(failure.getMessage()).initCause(failure);
        }
        try {
            acceptor.announce(address, localport);
        } catch (SelvedgeException taken) {
            // Clients on this host dial the port instead, and still get shared memory.
        }
    }

    /** The announcement comes first, since a client that finds none stays on TCP. */
    private void listenForAll(int backlog) throws IOException {
        localport = plain.reserve(address, localport);
        try {
            // With that option, the kernel is to share the clients among several listeners.
            if (!plain.getOption(StandardSocketOptions.SO_REUSEPORT)) {
                acceptor = new StreamAcceptor();
                acceptor.announce(address, localport);
            }
        } catch (SelvedgeException failure) {
            closeAcceptor();
            PlainSockets.explain(new InetSocketAddress(address, localport), failure);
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
        Deadline deadline = new Deadline(timeout, "Accept timed out");
        Privilege.run(() -> {
            while (!handOver(client, deadline)) {
                deadline.await(eitherArrival());
            }
        });
    }

    private synchronized CompletableFuture<Object> eitherArrival() {
        boolean isUpToDate = !either.isDone();
        if (nextIncoming == null && acceptor != null && !closing.isDone()) {
            nextIncoming = acceptor.next();
            isUpToDate = false;
        }
        if (nextPlain == null && plain.isBound() && !closing.isDone()) {
            CompletableFuture<Socket> coming = nextPlain = new CompletableFuture<>();
            isUpToDate = false;
            Pending.POOL.execute(() -> {
                try {
                    coming.complete(plain.accept());
                } catch (IOException | RuntimeException failure) {
                    coming.completeExceptionally(failure);
                }
            });
        }
        if (!isUpToDate) {
            CompletableFuture<?>[] awaited = Stream.of(nextIncoming, nextPlain, closing)
                    .filter(future -> future != null)
                    .toArray(CompletableFuture<?>[]::new);
            either = CompletableFuture.anyOf(awaited).exceptionally(failure -> null);
        }
        return either;
    }

    /** Says whether anyone had arrived. */
    private synchronized boolean handOver(ClientImpl client, Deadline deadline) throws IOException {
        if (closing.isDone()) {
            throw Connection.closed();
        } else if (nextPlain != null && nextPlain.isDone()) {
            CompletableFuture<Socket> arrived = nextPlain;
            nextPlain = null;
            client.adopt(deadline.await(arrived));
            return true;
        } else if (nextIncoming != null && nextIncoming.isDone()) {
            CompletableFuture<Incoming> arrived = nextIncoming;
            nextIncoming = null;
            Incoming incoming = deadline.await(arrived);
            if (incoming != null) {
                client.adopt(incoming.stream(), incoming.greeting(), localport);
                return true;
            }
        }
        return false;
    }

    @Override
    protected synchronized void close() throws IOException {
        if (closing.isDone() || plain == null) {
            return;
        }
        closing.complete(null);
        closeAcceptor();
        // As the kernel does with its backlog, clients that were never accepted are reset.
        if (nextIncoming != null) {
            nextIncoming.thenAccept(incoming -> incoming.stream().abort());
        }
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
