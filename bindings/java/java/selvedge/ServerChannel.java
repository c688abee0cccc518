package selvedge;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.net.Inet4Address;
import java.net.Inet6Address;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ProtocolFamily;
import java.net.ServerSocket;
import java.net.SocketAddress;
import java.net.SocketOption;
import java.net.SocketTimeoutException;
import java.net.StandardProtocolFamily;
import java.net.StandardSocketOptions;
import java.nio.channels.AlreadyBoundException;
import java.nio.channels.AsynchronousCloseException;
import java.nio.channels.ClosedByInterruptException;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.NotYetBoundException;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.channels.spi.SelectorProvider;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;

/**
 * A server socket channel under the agent. It announces itself to this host. Its TCP port is
 * Selvedge's if it is listed, and otherwise the JDK's, whose clients get the JDK's own channels.
 */
final class ServerChannel extends ServerSocketChannel implements Selectable {
    /** Then an ordinary client goes first. An accept that finds none costs as much as one that does. */
    private static final int MOST_STREAMS_IN_A_ROW = 16;

    /** It never blocks. On a listed port it is never bound, and only keeps the options. */
    final ServerSocketChannel plain;
    private final Listing listing;
    /** Null if the program has named none. */
    private final ProtocolFamily family;
    private final List<Key> keys = new CopyOnWriteArrayList<>();
    private final Arrivals arrivals = new Arrivals(true);
    /** Guards binding against closing. */
    private final Object lock = new Object();
    private volatile StreamAcceptor acceptor;
    private volatile boolean isListed;
    private volatile InetSocketAddress local;
    private volatile int streamsInARow;
    private ServerSocketAdaptor adaptor;

    ServerChannel(SelectorProvider provider, Listing listing, ServerSocketChannel plain, ProtocolFamily family)
            throws IOException {
        super(provider);
        this.listing = listing;
        this.plain = plain;
        this.family = family;
        plain.configureBlocking(false);
    }

    @Override
    public List<Key> keys() {
        return keys;
    }

    @Override
    public Sources sources() {
        StreamAcceptor own = acceptor;
        return new Sources(isListed ? null : plain, null, own == null ? null : own.source(), 0);
    }

    @Override
    public ServerSocketChannel bind(SocketAddress address, int backlog) throws IOException {
        synchronized (lock) {
            requireOpen();
            if (local != null) {
                throw new AlreadyBoundException();
            } else if (address instanceof InetSocketAddress given && isToBeListed(given)) {
                Privilege.checkListen(given.getPort());
                boolean isDual = family != StandardProtocolFamily.INET && Ports.hasIpv6();
                Privilege.run(() -> acceptor = StreamAcceptor.listed(given.getAddress(), given.getPort(), isDual));
                isListed = true;
                local = given;
            } else {
                // A client that comes before the announcement stays on TCP, so the slow part goes first.
                Privilege.run(Workers::prepareForListeners);
                plain.bind(address, backlog);
                Privilege.run(this::announce);
            }
        }
        keys.forEach(Key::touch);
        return this;
    }

    /** Whatever is wrong with an address is left for the JDK's channel to say. */
    private boolean isToBeListed(InetSocketAddress given) {
        InetAddress host = given.getAddress();
        return host != null && (family != StandardProtocolFamily.INET || host instanceof Inet4Address)
                && Privilege.get(() -> listing.hasLocal(host, given.getPort()));
    }

    private void announce() throws IOException {
        InetSocketAddress bound = (InetSocketAddress) plain.getLocalAddress();
        // With that option, the kernel is to share the clients among several listeners.
        if (!plain.getOption(StandardSocketOptions.SO_REUSEPORT)) {
            InetAddress host = bound.getAddress();
            acceptor = StreamAcceptor.beside(host, bound.getPort(), host instanceof Inet6Address);
        }
        local = bound;
    }

    @Override
    public SocketChannel accept() throws IOException {
        return accept(isBlocking() ? Deadline.NONE : null);
    }

    /** With no deadline it does not wait. */
    SocketChannel accept(Deadline deadline) throws IOException {
        requireOpen();
        if (local == null) {
            throw new NotYetBoundException();
        } else if (deadline == null) {
            return take(true);
        }
        // The selector that it sleeps in would displace the hook that begin() sets.
        try {
            if (Thread.currentThread().isInterrupted()) {
                throw new InterruptedIOException();
            }
            return arrivals.await(this::take, acceptor, isListed ? null : plain, deadline);
        } catch (SocketTimeoutException timeout) {
            throw timeout;
        } catch (InterruptedIOException interrupt) {
            close();
            throw new ClosedByInterruptException();
        } catch (IOException failure) {
            throw isOpen() ? failure : new AsynchronousCloseException();
        }
    }

    private SocketChannel take(boolean mayHavePlain) throws IOException {
        SocketChannel taken = null;
        if (streamsInARow >= MOST_STREAMS_IN_A_ROW) {
            streamsInARow = 0;
            taken = takePlain();
        }
        if (taken == null && (taken = takeStream()) != null) {
            streamsInARow++;
        }
        return taken == null && mayHavePlain ? takePlain() : taken;
    }

    private SocketChannel takePlain() throws IOException {
        return isListed ? null : plain.accept();
    }

    private SocketChannel takeStream() throws IOException {
        StreamAcceptor.Incoming incoming;
        try {
            incoming = acceptor == null ? null : acceptor.take();
        } catch (SelvedgeException failure) {
            requireOpen();
            throw failure;
        }
        if (incoming == null) {
            return null;
        }
        try {
            Privilege.checkAccept(incoming.greeting().client());
            return new ClientChannel(provider(), incoming, local.getPort());
        } catch (IOException | SecurityException refusal) {
            incoming.connection().close(-1);
            throw refusal;
        }
    }

    @Override
    public SocketAddress getLocalAddress() throws IOException {
        requireOpen();
        return isListed ? local : plain.getLocalAddress();
    }

    /** Null unless it is a listed port's. It outlasts a close. */
    InetSocketAddress listedAt() {
        return isListed ? local : null;
    }

    @Override
    public <T> ServerSocketChannel setOption(SocketOption<T> option, T value) throws IOException {
        plain.setOption(option, value);
        return this;
    }

    @Override
    public <T> T getOption(SocketOption<T> option) throws IOException {
        return plain.getOption(option);
    }

    @Override
    public Set<SocketOption<?>> supportedOptions() {
        return plain.supportedOptions();
    }

    @Override
    public ServerSocket socket() {
        synchronized (lock) {
            if (adaptor == null) {
                adaptor = Privilege.get(() -> new ServerSocketAdaptor(this));
            }
            return adaptor;
        }
    }

    @Override
    protected void implConfigureBlocking(boolean blocks) throws IOException {
        requireOpen();
    }

    @Override
    protected void implCloseSelectableChannel() throws IOException {
        synchronized (lock) {
            try (plain) {
                arrivals.close();
                if (acceptor != null) {
                    acceptor.close();
                }
            }
        }
    }

    private void requireOpen() throws ClosedChannelException {
        if (!isOpen()) {
            throw new ClosedChannelException();
        }
    }

    @Override
    public String toString() {
        return isListed && isOpen() ? getClass().getName() + "[" + local + "]" : plain.toString();
    }
}
